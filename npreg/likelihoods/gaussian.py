"""Normal errors about the linear predictor, independent or AR(1)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.likelihoods.distributions import Continuous, Distribution
from npreg.likelihoods.likelihood import Information, Likelihood, Linearised

#: arctanh(rho) from -0.99 to 0.999. A rough trend with little correlation and a smooth one with
#: much can each be a maximum of the restricted likelihood.
_RHO_STARTS = (-2.5, -0.6, 0.0, 0.5, 1.0, 1.6, 2.4, 3.8)


@dataclass(frozen=True, eq=False, kw_only=True)
class Gaussian(Likelihood):
    key = "gaussian"
    is_quadratic = True

    rho: float | None = None  # for rows with a timeline
    given_scale: float | None = None  # as the working response of a binomial model has

    @property
    def known_scale(self) -> float | None:
        return self.given_scale

    @property
    def parameters(self) -> dict[str, float]:
        return {} if self.rho is None else {"rho": self.rho}

    @property
    def theta(self) -> Array:
        return np.arctanh([self.rho or 0.0][: self.estimates])

    def with_theta(self, theta: Array) -> Self:
        return replace(self, rho=math.tanh(np.clip(theta[0], _RHO_STARTS[0], _RHO_STARTS[-1])))

    def theta_starts(self) -> list[Array]:
        return [np.array([start]) for start in _RHO_STARTS if self.estimates]

    def link(self, mean: Any) -> Any:
        return mean

    def mean(self, eta: Array) -> Array:
        return eta

    def mean_slopes(self, eta: Array) -> tuple[Array, Array]:
        return np.ones(len(eta)), np.zeros(len(eta))

    def variance(self, mean: Array) -> Any:
        return 1.0

    def start(self, chunk: Chunk, mean: float) -> list[Array]:
        return [chunk.y]

    def working(self, chunk: Chunk, weights: Array) -> Working:
        timeline, y = chunk.timeline, chunk.less_offset(chunk.y)
        if timeline is None or self.rho is None:
            return Working(weights, y, units=chunk.frequencies)
        return Working(weights, y, timeline.whitening(self.rho, weights))

    def linearise(
        self, chunk: Chunk, etas: list[Array], information: Information, leverage: Any = 0.0
    ) -> Linearised:
        return Linearised([self.working(chunk, chunk.weights)])

    def normaliser(self, chunk: Chunk, working: Working) -> float:
        """The log determinant of the correlation matrix."""
        if working.whitening is None:
            return 0.0
        return float(np.log(working.weights / working.whitening.own**2).sum())

    def pearson_residuals(self, chunk: Chunk, mean: Array) -> Array:
        return self.working(chunk, chunk.unit_weights).whiten(chunk.y - mean)

    deviance_residuals = pearson_residuals

    def quantile_residuals(
        self, chunk: Chunk, mean: Array, scale: Any, random: np.random.Generator
    ) -> Array:
        return self.pearson_residuals(chunk, mean) / np.sqrt(scale or np.inf)

    def saturated(self, chunk: Chunk, scale: float) -> float:
        correlation = self.normaliser(chunk, self.working(chunk, chunk.weights))
        return chunk.total(np.log(2 * np.pi * scale / chunk.unit_weights)) + correlation

    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        return Continuous("norm", loc=mean, scale=np.sqrt(variance))
