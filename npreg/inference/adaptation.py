"""What learning a curve's penalty adds to the variance of the fit.

The posterior V is a sampling variance plus V S V, the squared bias that the penalty S leads one to
expect (Nychka 1988). A learned S is an estimate, from about as many numbers as the curve has
degrees of freedom, and it errs towards features that the noise has hidden. So V S V counts again,
in inverse proportion to that edf. Slopes and ends, whose error is more bias, gain the most; a
straight line gains nothing.
"""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.smoother import Noise
from npreg.inference.statistics import Statistics
from npreg.linalg.rows import Rows
from npreg.terms.query import Query

#: The edf at which a learned curve's expected squared bias counts twice. Set by simulation.
ADAPTATION_DF = 18.0

#: Beyond this edf it adds under 1% to a standard error, at a cost that grows as the square.
_NEGLIGIBLE = 400.0

_KNOWN: WeakKeyDictionary[Statistics, Adaptation | None] = WeakKeyDictionary()


class Adaptation:
    """V R'R V, where R'R is the sum of the learned penalties, each with its factor."""

    def __init__(self, block: PenalisedSmoother, factors: dict[str, float]) -> None:
        from scipy import sparse
        from scipy.sparse.linalg import aslinearoperator

        design, roots = block.design, []
        self._block, self._learned_columns = block, 0
        for label, factor in factors.items():
            own = design.blocks[label]
            root = own.space.roots[0].shifted(own.place.start).scaled(np.sqrt(factor))
            roots.append(root.to_sparse(design.width))
            self._learned_columns += own.place.stop - own.place.start
        self._root = sparse.vstack(roots, format="csr")
        # R'R is never formed: its rounding, times a large lambda, would reach the straight line.
        product = aslinearoperator(self._root.T) @ aslinearoperator(self._root)
        self.noise = Noise(bayesian=False, meat=product)

    @cached_property
    def _half(self) -> Array:
        """R V."""
        return np.ascontiguousarray((self._block.solution.posterior @ self._root.T.toarray()).T)

    def variance(self, query: Query) -> Array:
        """By the cheaper route: a product for every column, or only for the learned ones."""
        design = self._block.design
        if design.width**2 <= self._learned_columns * (2 * design.width + query.count):
            return self._block.variance(query, self.noise)
        half = self._half

        def squares(rows: Rows) -> Array:
            return sum((rows.times(line) ** 2 for line in half), np.zeros(1))

        return design.each_row(query, squares)

    def covariance(self, query: Query) -> Array:
        return self._block.covariance(query, self.noise)


def adaptation(statistics: Statistics) -> Adaptation | None:
    """One for each fit. None if there is nothing to add."""
    if statistics not in _KNOWN and (block := statistics.smoother.block) is not None:
        curves = (s for t in statistics.problem.splines if t.is_learned for s in t.settings())
        scales, scale = statistics.problem.noise_scales, statistics.noises[0].scale
        # A penalty is learned before any shape takes degrees of freedom from its curve.
        lost = block.solution.binding.lost if block.solution.binding else {}
        factors = {
            setting.curve: scales.get(setting.term, scale)
            * setting.held
            * ADAPTATION_DF
            / max(edf, 1)
            for setting in curves
            if setting.held and not setting.is_shrinkage
            if (edf := 1 + block.curves[setting.curve].edf + lost.get(setting.curve, 0))
            < _NEGLIGIBLE
        }
        _KNOWN[statistics] = Adaptation(block, factors) if factors else None
    return _KNOWN.get(statistics)
