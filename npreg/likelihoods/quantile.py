"""A quantile of the response, by a smooth pinball loss (Fasiolo et al. 2021).

With r the residual times the root of its weight, the loss has the slope

    psi(r) = expit(r / width) - (1 - tilt),

which is the pinball loss's as the width goes to 0 and the tilt to q. It is no likelihood, but is
calibrated to act as one: over the mean of psi', it has the curvature of a sum of squares, and its
scale is the variance of its score. The posterior covariance is then the sandwich.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.ranks import Sample
from npreg.likelihoods.distributions import Distribution
from npreg.likelihoods.glm import OwnFamily
from npreg.likelihoods.likelihood import Moments
from npreg.rounding import rounding

#: The loss is rounded over a window of quantiles about q. It is Hall and Sheather's (1988), for the
#: rows that each degree of freedom has, and the width is this share of its length.
_WINDOW_SHARE = 0.4

#: Where values are tied across that window, the width is this share of their spread.
_LEAST_WIDTH = 0.01

#: The tilt rests on a plain quantile of the residuals, which is noisier than a rounded one. So many
#: of the fit's degrees of freedom are given its variance. Both constants were set by simulation.
_SHARP_DF = 2.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantile(OwnFamily):
    key, title, links = "quantile", "Quantile", ("identity",)
    needs_location = True

    quasi: bool = True
    q: float = 0.5
    width: float = 1.0
    tilt: float = 0.5
    density: float = 1.0  # the mean of psi'
    score_variance: float = 1.0  # of psi over that

    @property
    def known_scale(self) -> float:
        return self.score_variance

    @property
    def parameters(self) -> dict[str, float]:
        return {"q": self.q}

    def started(self, residuals: Sample, edf: float, observations: float) -> tuple[Self, float]:
        """The tilt takes away the bias of the rounding: it leaves the share q of rows below."""
        from scipy.special import expit, ndtri

        q, centre = self.q, float(residuals.quantiles(self.q))
        if self.is_held:
            return self, centre
        z, rows = ndtri(q), observations / edf
        reach = (1.5 * math.exp(-(z**2)) / (2 * math.pi) / (2 * z**2 + 1) / rows) ** (1 / 3)
        window = np.array([max(q - reach, q / 2), min(q + reach, (1 + q) / 2)])
        low, high = residuals.quantiles(window)
        least = max(_LEAST_WIDTH * residuals.spread, rounding(0, centre), 1e-50)
        width = max(_WINDOW_SHARE * (high - low), least)
        above = expit((residuals.values - centre) / width)
        share, slopes = residuals.mean(above), above * (1 - above) / width
        density = residuals.mean(slopes)
        # Huber's (1981, section 7.6) correction, for few rows in the window.
        correction = 1 + residuals.mean((slopes / density - 1) ** 2) / rows
        variance = residuals.mean((above - share) ** 2) * (correction / density) ** 2
        sharp = q * (1 - q) * ((high - low) / np.ptp(window)) ** 2
        variance = max(variance + max(sharp - variance, 0) * min(_SHARP_DF / edf, 1), width**2)
        # The rounding moves a curve off a tied response by about the width, however many rows.
        variance += rows * (width * residuals.tied(low, high)) ** 2
        calibrated = replace(self, width=width, tilt=1 - share, density=density)
        return replace(calibrated, score_variance=variance), centre

    def _step(self, eta: Array) -> Array | float:
        return super()._step(self.width)

    def _sizes(self, chunk: Chunk, mean: Array) -> Array:
        return (chunk.y - mean) * np.sqrt(chunk.unit_weights) / self.width

    def _score(self, chunk: Chunk, eta: Array) -> tuple[Array, Array, Array]:
        psi = np.tanh(self._sizes(chunk, eta) / 2) / 2 + (self.tilt - 0.5)
        return chunk.counts * np.sqrt(chunk.unit_weights) * psi / self.density, chunk.weights, eta

    def _deviances(self, chunk: Chunk, mean: Array) -> Array:
        sizes, tilt = self._sizes(chunk, mean), self.tilt
        least = -tilt * math.log(tilt) - (1 - tilt) * math.log1p(-tilt)
        losses = np.logaddexp(0, sizes) - (1 - tilt) * sizes - least
        return 2 * self.width / self.density * losses

    def variance(self, mean: Any) -> Any:
        return np.nan * mean

    def pearson_residuals(self, chunk: Chunk, mean: Array) -> Array:
        """Only the side on which a row lies is modelled."""
        return (self.q - (chunk.y < mean)) * (self.known_scale / (self.q * (1 - self.q))) ** 0.5

    def chances(self, chunk: Chunk, mean: Array, scale: Any) -> tuple[Array, Array]:
        return np.where(chunk.y < mean, 0, self.q), np.where(chunk.y < mean, self.q, 1)

    def moments(self, chunk: Chunk, mean: Array, scale: float) -> Moments:
        share = np.full(len(mean), self.q)
        return Moments(mean, 1.0 * (chunk.y < mean), share, share * (1 - share), np.ones(len(mean)))

    def quantiles(self, levels: Array, mean: Array, variance: Array, weights: Array) -> Array:
        return np.full((len(levels), len(mean)), np.nan)

    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        raise ValueError(
            "a quantile fit does not model the whole distribution of a response, so it cannot draw "
            "one; sample() draws the curve, and fit(q=[...]) gives more quantiles"
        )
