"""Shares strictly between 0 and 1, of variance mean (1 - mean) / (1 + phi) (Ferrari and
Cribari-Neto 2004). A row's weight multiplies its precision, phi."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.data.source import RowSource
from npreg.likelihoods.distributions import Continuous, Distribution, beta_shapes
from npreg.likelihoods.glm import OwnFamily
from npreg.parallel import compiled, dot

#: The range of phi at a typical weight. Past the top, the log density is lost in its own rounding.
_LEAST_PRECISION, _MOST_PRECISION = 1e-2, 1e8

#: The logit of the likeliest mean of one share is found by so many of Newton's steps, to rounding.
_NEWTON_STEPS = 12

#: Stirling's series are good to 1e-13 from here on.
_ASYMPTOTIC = 10.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Beta(OwnFamily):
    key, title, scales = "beta", "Beta", (1.0,)
    links = ("logit", "probit", "cloglog", "loglog", "cauchit")
    support = (
        "lie strictly between 0 and 1. For shares that reach 0 or 1, use family='quasibinomial'; "
        "divide percentages by 100"
    )

    phi: float = 1.0
    typical_weight: float = 1.0

    @property
    def parameters(self) -> dict[str, float]:
        return {"phi": self.phi}

    @property
    def theta(self) -> Array:
        return np.log([self.phi * self.typical_weight][: self.estimates])

    def with_theta(self, theta: Array) -> Self:
        precision = float(np.clip(np.exp(theta[0]), _LEAST_PRECISION, _MOST_PRECISION))
        return replace(self, phi=precision / self.typical_weight)

    def adapted(self, rows: RowSource) -> Self:
        """From the precision that matches the variance of all of y."""
        survey = rows.survey
        squares = rows.reduce(lambda chunk: dot(chunk.weights, (chunk.y - survey.mean) ** 2))
        precision = survey.mean * (1 - survey.mean) * survey.weight / max(squares, 1e-200) - 1
        weighted = replace(self, typical_weight=survey.weight / survey.observations)
        return weighted.with_theta(np.log([max(precision, 1)]))

    def is_outside(self, y: Array) -> Array:
        return (y <= 0) | (y >= 1)

    def variance(self, mean: Any) -> Any:
        return self.variance_at(mean, 1.0, 1.0)

    def variance_at(self, mean: Any, scale: Any, weights: Any) -> Any:
        return mean * (1 - mean) / (1 + self.phi * weights)

    def _score(self, chunk: Chunk, eta: Array) -> tuple[Array, Array, Array]:
        mean, sizes = self.mean(eta), self.phi * chunk.unit_weights
        slope = sizes * self.family.link.inverse_deriv(eta)
        centre, spread = _logit_moments(mean, sizes)
        gap, counted = np.log(chunk.y / (1 - chunk.y)) - centre, chunk.counts * slope
        return counted * gap, np.maximum(counted * slope * spread, 1e-300), mean

    def _log_density(self, y: Array, mean: Array, weights: Array) -> Array:
        from scipy.special import betaln

        wins, losses = self.phi * weights * mean, self.phi * weights * (1 - mean)
        return (wins - 1) * np.log(y) + (losses - 1) * np.log1p(-y) - betaln(wins, losses)

    def _deviance(self, chunk: Chunk, mean: Array) -> float:
        """All of -2 log L, since its least value takes an iteration to find."""
        return -2 * chunk.total(self._log_density(chunk.y, mean, chunk.unit_weights))

    def normaliser(self, chunk: Chunk, working: Working) -> float:
        return 0.0

    def log_peak(self, y: Array, weights: Array, scale: float) -> Array:
        """At the mean under which logit(y) is expected."""
        sizes, target = self.phi * weights, np.log(y / (1 - y))
        logits = np.log(
            (sizes * y + 1 / (1 + abs(target))) / (sizes * (1 - y) + 1 / (1 + abs(target)))
        )
        for _ in range(_NEWTON_STEPS):
            mean = 1 / (1 + np.exp(-logits))
            centre, spread = _logit_moments(mean, sizes)
            logits += np.clip((target - centre) / (spread * sizes * mean * (1 - mean)), -1, 1)
        return self._log_density(y, 1 / (1 + np.exp(-logits)), weights)

    def _deviances(self, chunk: Chunk, mean: Array) -> Array:
        y, weights = chunk.y, chunk.unit_weights
        return 2 * (self.log_peak(y, weights, 1.0) - self._log_density(y, mean, weights))

    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        return Continuous("beta", *beta_shapes(mean, variance))


@compiled
def _logit_moments(mean: Array, sizes: Array) -> Array:
    """The mean and the variance of the logit of a beta variable: a difference of digamma functions,
    and a sum of trigamma functions. scipy's trigamma would take most of a fit's time."""
    found = np.zeros((2, len(mean)))
    for i in range(len(mean)):
        ratio = 1.0
        for sign in (1.0, -1.0):
            x = max(sizes[i] * (mean[i] if sign > 0 else 1 - mean[i]), 1e-100)
            while x < _ASYMPTOTIC:
                r = 1 / x
                found[0, i], found[1, i], x = found[0, i] - sign * r, found[1, i] + r * r, x + 1
            r = 1 / x
            s, ratio = r * r, ratio * (x if sign > 0 else r)
            series = 1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132)))
            found[0, i] -= sign * (r / 2 + s * series)
            series = 1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * 5 / 66)))
            found[1, i] += r + s / 2 + r * s * series
        found[0, i] += math.log(ratio)
    return found
