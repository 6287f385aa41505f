"""Outcomes of 0 or 1, or proportions with their numbers of trials as weights."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.source import RowSource
from npreg.likelihoods.counts import count_fractions, log_ratio_term
from npreg.likelihoods.distributions import (
    Continuous,
    Distribution,
    Successes,
    UnevenSuccesses,
    beta_shapes,
)
from npreg.likelihoods.glm import EDGE, GLM

#: Log odds beyond this make no difference to a float, and their squares would overflow.
_FARTHEST = 300.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Binomial(GLM):
    key, family_class, canonical_link = "binomial", "Binomial", "Logit"
    scales = (1.0,)
    support = (
        "lie from 0 to 1. For two other codes write C(y); for counts, give the proportion, with "
        "weights= the number of trials"
    )

    is_binary: bool = False  # every y is 0 or 1
    has_trials: bool = False  # the weights are whole numbers, and not all 1

    def adapted(self, rows: RowSource) -> Self:
        def tally(chunk: Chunk) -> Array:
            weights = chunk.unit_weights
            flags = [weights != np.round(weights), weights != 1]
            return np.append(count_fractions(chunk), list(map(np.count_nonzero, flags)))

        proportions, fractions, broken, weighted = rows.reduce(tally).tolist()
        adapted = self._given_fractions(fractions)
        has_trials = weighted > 0 and not broken and not adapted.quasi
        return replace(adapted, is_binary=not proportions, has_trials=has_trials)

    def is_outside(self, y: Array) -> Array:
        return (y < 0) | (y > 1)

    def is_at_edge(self, eta: Array) -> Array:
        return np.abs(self.mean(eta) - 0.5) > 0.5 - EDGE

    def start(self, chunk: Chunk, mean: float) -> list[Array]:
        return super().start(chunk, 0.5)

    def _score(self, chunk: Chunk, eta: Array) -> tuple[Array, Array, Array]:
        """Under the logit link, in a form that keeps its digits however far out the mean is."""
        if self.link_name != "logit":
            return super()._score(chunk, eta)
        against = np.exp(np.clip(-eta, -_FARTHEST, _FARTHEST))
        mean = 1 / (1 + against)
        weighted = chunk.weights * mean
        return weighted * (against * chunk.y - (1 - chunk.y)), weighted * mean * against, mean

    def variance_slope(self, mean: Array) -> Any:
        return 1 - 2 * mean

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        if self.is_binary:
            return -2 * np.log(np.maximum(np.abs(1 - y - mean), 1e-300))
        return 2 * (log_ratio_term(y, mean) + log_ratio_term(1 - y, 1 - mean))

    def _units(self, chunk: Chunk, mean: Array) -> tuple[Array | None, Array | None]:
        """Cross-validation leaves out one trial, so that their grouping does not matter."""
        if not self.has_trials:
            return chunk.frequencies, None
        return chunk.weights, chunk.weights * chunk.y * (1 - chunk.y) / self.variance(mean)

    def log_peak(self, y: Array, weights: Array, scale: float) -> Array:
        from scipy.special import gammaln, xlogy

        wins, losses = weights * y, weights * (1 - y)
        ways = gammaln(weights + 1) - gammaln(wins + 1) - gammaln(losses + 1)
        return ways + xlogy(wins, y) + xlogy(losses, 1 - y)

    @property
    def _weighs_whole_counts(self) -> bool:
        return self.is_binary

    def copies(self, chunk: Chunk) -> Array | None:
        """Outcomes of 0 or 1 with whole weights are a table of counts."""
        return chunk.weights if self.is_binary and self.has_trials else chunk.frequencies

    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        trials = np.maximum(np.round(weights), 1)
        if not self.quasi or (self.is_binary and trials.max(initial=1) == 1):
            return Successes(mean, trials)
        if self.has_fractions:
            return Continuous("beta", *beta_shapes(mean, variance))
        return UnevenSuccesses(mean, variance, trials)
