"""The best linear forecast under AR(1) errors (Goldberger 1962)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.inference.functionals import Functional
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

    @cached_property
    def errors(self) -> Array:
        statistics, block = self.statistics, self.statistics.smoother.block
        assert block is not None
        scale, covariance = block.full_covariance(statistics.noise)
        variances = block.row_variances(covariance, self.rows, is_near=False)
        return np.sqrt(scale * self._adaptation * np.maximum(variances, 0))

    def covariance(self, points: Array) -> Array:
        statistics, block = self.statistics, self.statistics.smoother.block
        assert block is not None
        rows = self.rows.take(points).to_dense(block.design.width)
        return block.coefficient_covariance(rows, statistics.noise) * self._adaptation
