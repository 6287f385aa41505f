"""Counts, or rates with their exposures as weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from npreg.arrays import Array
from npreg.data.source import RowSource
from npreg.likelihoods.counts import count_fractions, log_ratio_term, stirling_error
from npreg.likelihoods.glm import EDGE, GLM
from npreg.likelihoods.tweedie import compound_quantiles

#: Amounts with exact zeros count as sums of a Poisson number of exponential variables.
_POWER_OF_AMOUNTS = 1.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Poisson(GLM):
    key, family_class, canonical_link = "poisson", "Poisson", "Log"
    scales, support = (1.0,), "be 0 or more"

    is_rate: bool = False  # each y is a count over its weight
    has_zeros: bool = False

    def adapted(self, rows: RowSource) -> Self:
        rates, fractions = rows.reduce(count_fractions).tolist()
        is_rate, has_zeros = rates > 0 and not fractions, bool(rows.survey.y_bounds[0] == 0)
        return replace(self._given_fractions(fractions), is_rate=is_rate, has_zeros=has_zeros)

    def is_outside(self, y: Array) -> Array:
        return y < 0

    def is_at_edge(self, eta: Array) -> Array:
        return self.mean(eta) < EDGE

    def variance_slope(self, mean: Array) -> Any:
        return 1.0

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (log_ratio_term(y, mean) - y + mean)

    def log_peak(self, y: Array, weights: Array, scale: float) -> Array:
        """A rate has the likelihood of its count. Other weights are powers, as in statsmodels."""
        y, powers = (y * weights, 1.0) if self.is_rate else (y, weights)
        return powers * np.where(y > 0, -np.log(2 * np.pi * y) / 2 - stirling_error(y), 0)

    def quantiles(self, levels: Array, mean: Array, variance: Array, weights: Array) -> Array:
        """Of a negative binomial count with these moments; a binomial one if they are too tight."""
        from scipy import stats

        if self.has_fractions and self.has_zeros:
            return compound_quantiles(levels, mean, variance, _POWER_OF_AMOUNTS)
        if self.has_fractions:
            return super().quantiles(levels, mean, variance, weights)
        count, chance = mean * weights, mean / (variance * weights)
        wide, tight = np.minimum(chance, 1 - 1e-9), chance > 1 + 1e-9
        found = stats.nbinom.ppf(levels[:, None], count * wide / (1 - wide), wide)
        if tight.any():
            trials = np.ceil(count / (1 - 1 / chance))[tight]
            found[:, tight] = stats.binom.ppf(levels[:, None], trials, count[tight] / trials)
        return found / weights
