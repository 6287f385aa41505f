"""The best linear forecast under AR(1) errors (Goldberger 1962)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.inference.functionals import Functional
from npreg.linalg.covariance import Covariance
from npreg.linalg.rows import Rows
from npreg.terms.query import Query


@dataclass(frozen=True, eq=False, kw_only=True)
class Carried(Functional):
    """x'b + c (y - z'b), for the last row z of a series. Its error comes from x - c z."""

    rows: Rows

    @classmethod
    def of(cls, plain: Functional, last: Array, shares: Array) -> Carried:
        statistics, block = plain.statistics, plain.statistics.smoother.block
        assert block is not None
        before = block.design.rows(Query.at(statistics.rows.whole).take(last))
        rows = Rows.add([block.design.rows(plain.query), before.scaled(-shares)])
        values = plain.values + shares * statistics.errors[last]
        return cls(statistics, plain.query, values, rows=rows)

    def combinations(self, points: Array) -> Any:
        return self.rows.take(points).to_sparse(len(self.statistics.smoother.position))

    def _spread(self, measure: Callable[[PenalisedSmoother, Covariance], Array]) -> Array:
        statistics, learning = self.statistics, self._adaptation
        block, noises = statistics.smoother.block, [statistics.noise]
        assert block is not None
        parts = map(block.full_covariance, noises + ([learning.noise] if learning else []))
        return np.sum([scale * measure(block, covariance) for scale, covariance in parts], axis=0)

    @cached_property
    def errors(self) -> Array:
        variances = self._spread(lambda block, own: block.row_variances(own, self.rows, False))
        return np.sqrt(np.maximum(variances, 0))

    def covariance(self, points: Array) -> Array:
        def between(block: PenalisedSmoother, covariance: Covariance) -> Array:
            rows = self.rows.take(points).to_dense(block.design.width)
            return rows @ (covariance @ rows.T)

        return self._spread(between)
