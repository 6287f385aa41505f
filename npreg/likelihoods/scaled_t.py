"""Errors that are sigma times Student's t, so that an outlier hardly pulls the fit (Lange, Little
and Taylor 1989). The scale is sigma**2, and as the degrees of freedom grow the deviance becomes the
sum of squares."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.ranks import Sample
from npreg.data.source import RowSource
from npreg.likelihoods.distributions import Continuous, Distribution
from npreg.likelihoods.glm import OwnFamily
from npreg.rounding import rounding

#: The least degrees of freedom are mgcv's, and leave a variance. The excess over them has a range.
_LEAST_DF, _EXCESS = 3.0, (1e-3, 1e3)

#: Sigma is at least this many times the rounding of a sum of squares.
_LEAST_NOISE = 100.0


@dataclass(frozen=True, eq=False, kw_only=True)
class ScaledT(OwnFamily):
    key, title, links = "t", "Scaled t", ("identity", "log", "inverse")
    has_own_scale = needs_location = True

    df: float = 4.0
    sigma: float = 1.0
    least_sigma: float = 0.0

    @property
    def parameters(self) -> dict[str, float]:
        return {"df": self.df, "sigma": self.sigma}

    @property
    def free_scale(self) -> float:
        return self.sigma**2

    @property
    def theta(self) -> Array:
        return np.log([self.df - _LEAST_DF, self.sigma][: 2 * self.estimates])

    def with_theta(self, theta: Array) -> Self:
        excess, sigma = np.exp(theta).tolist()
        df = _LEAST_DF + float(np.clip(excess, *_EXCESS))
        return replace(self, df=df, sigma=max(sigma, self.least_sigma))

    def adapted(self, rows: RowSource) -> Self:
        y, weight = (
            Sample(rows.sample.whole.y, rows.sample.whole.counts),
            rows.survey.weight / rows.survey.observations,
        )
        least = _LEAST_NOISE * rounding(y.spread, y.median) * weight**0.5
        return replace(self, least_sigma=least or 1e-50)

    def check(self, chunk: Chunk, mean: Array) -> None:
        is_exact = self._squares(chunk, mean) < _LEAST_NOISE**2
        if self.estimates and self.sigma < 2 * self.least_sigma and not is_exact.all():
            raise ValueError(
                f"{chunk.total(1.0 * is_exact) / chunk.observations:.0%} of the responses can be "
                "fitted exactly, so the t likelihood has no maximum: sigma runs to 0, and the rest "
                "become outliers. Use another family"
            )

    def started(self, residuals: Sample, edf: float, observations: float) -> tuple[Self, float]:
        sigma = max(residuals.spread, self.least_sigma) if self.estimates else self.sigma
        return replace(self, sigma=sigma), residuals.median

    def _step(self, eta: Array) -> Array | float:
        return super()._step(self.sigma if self.link_name == "identity" else eta)

    def variance(self, mean: Any) -> Any:
        return self.df / (self.df - 2) + 0 * mean

    def _squares(self, chunk: Chunk, mean: Array) -> Array:
        return chunk.unit_weights * ((chunk.y - mean) / self.sigma) ** 2

    def _score(self, chunk: Chunk, eta: Array) -> tuple[Array, Array, Array]:
        mean, slope = self.mean(eta), self.family.link.inverse_deriv(eta)
        pull = (self.df + 1) * chunk.weights * slope
        score = pull * (chunk.y - mean) / (self.df + self._squares(chunk, mean))
        return score, np.maximum(pull * slope / (self.df + 3), 1e-300), mean

    def _stable(self, chunk: Chunk, mean: Array, expected: Array) -> Array:
        """The EM algorithm's, under which a fit that an outlier has pulled comes back at once."""
        return expected * (self.df + 3) / (self.df + self._squares(chunk, mean))

    def _deviances(self, chunk: Chunk, mean: Array) -> Array:
        return self.sigma**2 * (self.df + 1) * np.log1p(self._squares(chunk, mean) / self.df)

    def log_peak(self, y: Array, weights: Array, scale: float) -> Array:
        ratio = math.lgamma((self.df + 1) / 2) - math.lgamma(self.df / 2)
        return ratio + np.log(weights / (math.pi * self.df * scale)) / 2

    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        spread = np.sqrt(variance / self.variance(mean))
        return Continuous("t", np.full(len(mean), self.df), loc=mean, scale=spread)
