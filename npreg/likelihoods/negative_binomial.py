"""Counts whose variance is mean + alpha mean**2."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.data.source import RowSource
from npreg.likelihoods.counts import count_fractions, log_ratio_term, stirling_error
from npreg.likelihoods.poisson import Poisson

#: The least excess of the variance over Poisson's, at the greatest count; and the greatest alpha.
_LEAST_EXCESS, _MOST_ALPHA = 1e-6, 1e4


@dataclass(frozen=True, eq=False, kw_only=True)
class NegativeBinomial(Poisson):
    key, family_class, canonical_link = "negative_binomial", "NegativeBinomial", ""

    least_alpha: float = 0.0

    @property
    def parameters(self) -> dict[str, float]:
        return {"alpha": self.family.alpha}

    @property
    def theta(self) -> Array:
        return np.log([self.family.alpha][: self.estimates])

    def with_theta(self, theta: Array) -> Self:
        alpha = float(np.clip(math.exp(theta[0]), self.least_alpha, _MOST_ALPHA))
        return replace(self, family=type(self.family)(self.family.link, alpha, check_link=False))

    def adapted(self, rows: RowSource) -> Self:
        rates, fractions = rows.reduce(count_fractions).tolist()
        least = _LEAST_EXCESS / (rows.survey.y_bounds[1] or 1)
        return replace(self, least_alpha=least, is_rate=rates > 0 and not fractions)

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        size = 1 / self.family.alpha
        return 2 * (log_ratio_term(y, mean) - (y + size) * np.log1p((y - mean) / (mean + size)))

    def _log_peak_over_poisson(self, y: Array, weights: Array) -> Array:
        """A rate's count is the sum of `weights` counts, and so is negative binomial too."""
        summed, powers = (weights, 1.0) if self.is_rate else (1.0, weights)
        y, size = y * summed, summed / self.family.alpha
        return powers * (stirling_error(y + size) - stirling_error(size) - np.log1p(y / size) / 2)

    def log_peak(self, y: Array, weights: Array, scale: float) -> Array:
        return super().log_peak(y, weights, scale) + self._log_peak_over_poisson(y, weights)

    def normaliser(self, chunk: Chunk, working: Working) -> float:
        if self.is_rate:
            return super().normaliser(chunk, working)
        values, places = np.unique(chunk.y, return_inverse=True)
        peaks = self._log_peak_over_poisson(values, np.bincount(places, chunk.weights))
        return -2 * float(peaks.sum())
