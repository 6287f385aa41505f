"""Stand-ins for the rows on which a candidate bandwidth is scored, at a cost free of n."""

import numpy as np

from npreg.arrays import Array
from npreg.local.approximation import guide_for
from npreg.local.cells import Cells
from npreg.local.points import Points
from npreg.local.polynomial import LocalPolynomial
from npreg.local.predictors import Predictors
from npreg.local.sources import CellSources, RowSources, coarsen, width_limit


class ScoringPoints:
    """The rows are read once, into cells finer than needed; each candidate coarsens those."""

    def __init__(self, predictors: Predictors, weights: Array, y: Array, exact: bool) -> None:
        self._predictors, self._weights, self._y = predictors, weights, y
        self._cells = Cells.root(predictors.columns, predictors.lower, predictors.upper)
        self._finest: Points | None = None
        self._guide: Points | None = None
        self._rows = RowSources(predictors, weights).points(y) if exact else None
        self._exact = exact

    def __call__(self, polynomial: LocalPolynomial) -> Points:
        if self._exact:
            assert self._rows is not None
            return self._rows
        dimension = self._predictors.dimension
        share = (1 / 3 if polynomial.degree < 2 else 1 / 8) if dimension == 1 else 0.4
        if self._guide is None:
            self._guide = guide_for(polynomial)
        if self._finest is None or not self._resolves(polynomial, share):
            self._refine(polynomial, share)
        assert self._finest is not None
        return coarsen(polynomial, self._finest, self._guide, share)

    def _resolves(self, polynomial: LocalPolynomial, share: float) -> bool:
        if self._finest is self._rows:
            return True
        assert self._guide is not None
        leaves = self._cells.leaves
        widest = leaves[np.argsort(self._cells.counts[leaves])[:: 1 + len(leaves) // 256]]
        return bool(width_limit(polynomial, self._guide, share)(self._cells, widest).max() <= 1)

    def _refine(self, polynomial: LocalPolynomial, share: float) -> None:
        known = self._predictors
        if self._finest is not None:
            self._guide = guide_for(polynomial)
        assert self._guide is not None
        ahead = {1: 4000 * share if self._finest is None else 8, 2: 4}.get(known.dimension, 2)
        self._cells = self._cells.refined(width_limit(polynomial, self._guide, share / ahead))
        if 2 * known.dimension * len(self._cells.leaves) > known.count:
            self._finest = self._rows = RowSources(known, self._weights).points(self._y)
        else:
            self._finest = CellSources(self._cells, self._weights, self._y).points(self._y)
