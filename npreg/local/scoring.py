"""Stand-ins for the rows on which a candidate bandwidth is scored, at a cost free of n."""

from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.local.approximation import for_dimension, guide_for
from npreg.local.cells import Cells
from npreg.local.points import NOTHING, Points
from npreg.local.polynomial import LocalPolynomial
from npreg.local.predictors import Predictors
from npreg.local.sources import CellSources, RowSources, coarsen, width_limit

# The width of a cell as a share of the window. Coarser than for fits, as errors average out.
_SHARE_FOR_LINES, _SHARE_FOR_CURVES, _SHARE_FOR_SURFACES = 1 / 3, 1 / 8, 0.4
# Each reading of the rows goes this much finer than needed, by dimension, to serve the narrower
# candidates that follow. Cells on a line are so cheap that the first puts thousands in a window.
_AHEAD, _FIRST_CELLS_A_WINDOW = (8, 4, 2), 4000
_CELLS_CHECKED = 256  # a sample of them, from the sparsest to the fullest


class _Reading(NamedTuple):
    """The rows, as finely as any candidate has needed them."""

    cells: Cells | None  # None once the points are the rows themselves
    points: Points
    guide: Points

    def resolves(self, polynomial: LocalPolynomial, share: float) -> bool:
        if self.cells is None:
            return True
        leaves = self.cells.leaves
        checked = leaves[
            np.argsort(self.cells.counts[leaves])[:: 1 + len(leaves) // _CELLS_CHECKED]
        ]
        return bool(width_limit(polynomial, self.guide, share)(self.cells, checked).max() <= 1)


class ScoringPoints:
    """The rows are read once, into cells finer than needed; each candidate coarsens those.

    Row i may be the mean of ``units[i]`` observations of equal weight, its frequency included,
    whose weighted sum of squares about ``y[i]`` is ``scatter[i]``.
    """

    def __init__(
        self,
        predictors: Predictors,
        weights: Array,
        y: Array,
        exact: bool,
        units: Array | None = None,
        scatter: Array | None = None,
    ) -> None:
        self._predictors, self._weights, self._y, self._exact = predictors, weights, y, exact
        self._tallies = predictors.tallies._replace(
            units=NOTHING if units is None else np.asarray(units, float),
            within=NOTHING if scatter is None else scatter,
        )
        self._reading: _Reading | None = None

    @cached_property
    def rows(self) -> Points:
        return RowSources(self._predictors, self._weights, self._tallies).points(self._y)

    def __call__(self, polynomial: LocalPolynomial) -> Points:
        if self._exact:
            return self.rows
        share = _SHARE_FOR_LINES if polynomial.degree < 2 else _SHARE_FOR_CURVES
        share = share if self._predictors.dimension == 1 else _SHARE_FOR_SURFACES
        if self._reading is None or not self._reading.resolves(polynomial, share):
            self._reading = self._read(polynomial, share)
        return coarsen(polynomial, self._reading.points, self._reading.guide, share)

    def _read(self, polynomial: LocalPolynomial, share: float) -> _Reading:
        known, guide = self._predictors, guide_for(polynomial)
        share /= for_dimension(_AHEAD, known.dimension)
        if self._reading is not None and self._reading.cells is not None:
            cells = self._reading.cells
        else:
            cells = Cells.root(known.columns, known.lower, known.upper)
            share = 1 / _FIRST_CELLS_A_WINDOW if known.dimension == 1 else share
        cells = cells.refined(width_limit(polynomial, guide, share))
        if 2 * known.dimension * len(cells.leaves) > known.count:
            return _Reading(None, self.rows, guide)
        sources = CellSources(cells, self._weights, self._y, self._tallies)
        return _Reading(cells, sources.points(self._y), guide)
