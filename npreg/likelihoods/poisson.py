"""Counts, or rates with their exposures as weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from npreg.arrays import Array
from npreg.data.source import RowSource
from npreg.likelihoods.compound import CompoundPoisson
from npreg.likelihoods.counts import count_fractions, log_ratio_term, stirling_error
from npreg.likelihoods.distributions import Distribution, Events
from npreg.likelihoods.glm import EDGE, GLM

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

    @property
    def _weighs_whole_counts(self) -> bool:
        return not self.is_rate and not self.has_fractions

    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        if self.has_fractions and self.has_zeros:
            return CompoundPoisson(mean, variance, _POWER_OF_AMOUNTS)
        if self.has_fractions:
            return super().distribution(mean, variance, weights)
        return Events(mean, variance, weights)
