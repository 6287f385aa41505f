"""Any statsmodels family, through its link, variance and deviance.

Each file beside this one adds what a family knows beyond those. A `quasi` family has only those,
and an estimated scale (Wedderburn 1974).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.likelihoods.distributions import Continuous, Distribution
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.likelihood import Information, Likelihood, Linearised

#: The step in eta for differences of the score. It balances their bias and their rounding.
_STEP = 1e-4

#: The observed information can be negative. It is kept above this share of the expected.
_LEAST_INFORMATION = 1e-3

#: A mean this near to an end of its range may be running off to it.
EDGE = 1e-6


@dataclass(frozen=True, eq=False, kw_only=True)
class GLM(Likelihood):
    key = "glm"
    #: The name of statsmodels' class, and of its canonical link.
    family_class: ClassVar[str] = "Family"
    canonical_link: ClassVar[str] = ""

    quasi: bool = False
    # For a family of counts:
    has_fractions: bool = False  # some y, even times its weight, is not a count
    is_forced_quasi: bool = False  # for that reason alone

    @property
    def name(self) -> str:
        return "Quasi-" * self.quasi + type(self.family).__name__

    @property
    def known_scale(self) -> float | None:
        return None if self.quasi else self.scales[0]

    def _given_fractions(self, fractions: int) -> Self:
        """Only counts have the scale 1."""
        is_forced = fractions > 0 and not self.quasi
        quasi = self.quasi or is_forced
        return replace(self, quasi=quasi, has_fractions=fractions > 0, is_forced_quasi=is_forced)

    def link(self, mean: Any) -> Any:
        with np.errstate(all="ignore"):
            if self.link_name.lower() == "log":  # statsmodels' takes a mean under 2e-16 for 2e-16
                return np.log(np.maximum(mean, np.finfo(float).tiny))
            return self.family.link(mean)

    def mean(self, eta: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.family.link.inverse(eta)

    def mean_band(self, eta: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        """A power link holds on the estimate's own side of 0, where it has its pole or its turn."""
        if getattr(self.family.link, "power", 1) != 1:
            lower = np.where(eta >= 0, np.maximum(lower, 0.0), lower)
            upper = np.where((eta < 0) & (upper >= 0), -0.0, upper)
        ends = self.mean(lower), self.mean(upper)
        return np.minimum(*ends), np.maximum(*ends)

    def _step(self, eta: Any) -> Array | float:
        """Under a power link, eta has the units of the response."""
        if not hasattr(self.family.link, "power"):
            return _STEP
        return _STEP * np.where(eta == 0, 1, np.abs(eta))

    def mean_slopes(self, eta: Array) -> tuple[Array, Array]:
        step, slope = self._step(eta), self.family.link.inverse_deriv
        with np.errstate(all="ignore"):
            return slope(eta), (slope(eta + step) - slope(eta - step)) / (2 * step)

    def variance(self, mean: Any) -> Any:
        return self.family.variance(mean)

    def variance_slope(self, mean: Array) -> Any:
        """Needed only for a canonical link."""
        raise NotImplementedError

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return self.family.resid_dev(y, mean) ** 2

    @property
    def is_canonical(self) -> bool:
        return type(self.family.link).__name__ == self.canonical_link

    def start(self, chunk: Chunk, mean: float) -> list[Array]:
        """Halfway to the mean, which is inside the range unless every response is at its end."""
        return [self.link((chunk.y + (mean or 1e-3)) / 2)]

    def _score(self, chunk: Chunk, eta: Array) -> tuple[Array, Array, Array]:
        """The score, the expected information and the mean."""
        mean, slope = self.family.link.inverse(eta), self.family.link.inverse_deriv(eta)
        ratio = chunk.weights * slope / np.maximum(self.variance(mean), 1e-300)  # it may underflow
        return ratio * (chunk.y - mean), np.maximum(ratio * slope, 1e-300), mean

    def linearise(
        self, chunk: Chunk, etas: list[Array], information: Information, leverage: Any = 0.0
    ) -> Linearised:
        (eta,), slopes = etas, None
        with np.errstate(all="ignore"):
            score, weights, mean = self._score(chunk, eta)
            if information is Information.OBSERVED and self.is_canonical:
                slopes = weights * self.variance_slope(mean)
            elif information is Information.STABLE:
                weights = self._stable(chunk, mean, weights)
            elif information is Information.OBSERVED:
                step = self._step(eta)
                above, below = (self._score(chunk, eta + k * step)[0] for k in (1, -1))
                observed, least = (below - above) / (2 * step), _LEAST_INFORMATION * weights
                slopes = np.where(observed > least, (2 * score - above - below) / step**2, 0)
                weights = np.fmax(observed, least)
            deviance = self._deviance(chunk, mean)
            response = chunk.less_offset(eta + score / weights)
            working = Working(weights, response, None, slopes, *self._units(chunk, mean))
        return Linearised([working], math.nan if self.is_outside(mean).any() else deviance)

    def _stable(self, chunk: Chunk, mean: Array, expected: Array) -> Array:
        return expected

    def _deviances(self, chunk: Chunk, mean: Array) -> Array:
        """Of one observation in each row."""
        return chunk.unit_weights * self.unit_deviance(chunk.y, mean)

    def _deviance(self, chunk: Chunk, mean: Array) -> float:
        return chunk.total(self._deviances(chunk, mean))

    def _units(self, chunk: Chunk, mean: Array) -> tuple[Array | None, Array | None]:
        return chunk.frequencies, None

    def pearson_residuals(self, chunk: Chunk, mean: Array) -> Array:
        variance = self.variance_at(mean, 1.0, chunk.unit_weights)
        return (chunk.y - mean) / np.sqrt(np.maximum(variance, 1e-300))

    def deviance_residuals(self, chunk: Chunk, mean: Array) -> Array:
        with np.errstate(all="ignore"):
            squares = np.maximum(self._deviances(chunk, mean), 0)
        return np.sign(chunk.y - mean) * np.sqrt(squares)

    @property
    def _weighs_whole_counts(self) -> bool:
        """Whether y is a count as it stands, so that its weight is no exposure or trials."""
        return False

    def chances(self, chunk: Chunk, mean: Array, scale: Any) -> tuple[Array, Array]:
        if self._weighs_whole_counts:
            scale = scale / chunk.unit_weights if self.quasi else scale
            chunk = Chunk({}, chunk.y, np.ones(len(mean)))
        return super().chances(chunk, mean, scale)

    def saturated(self, chunk: Chunk, scale: float) -> float:
        if self.quasi:
            return math.nan
        with np.errstate(all="ignore"):
            return -2 * chunk.total(self.log_peak(chunk.y, chunk.unit_weights, scale))

    def log_peak(self, y: Array, weights: Array, scale: float) -> Array:
        """The log density of each y when it is its own mean."""
        return self.family.loglike_obs(y, y, weights, scale)

    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        """The gamma distribution, where nothing more is known."""
        return Continuous("gamma", mean**2 / variance, scale=variance / mean)


class LinkedGaussian(GLM):
    key, family_class = "linked_gaussian", "Gaussian"
    distribution = Gaussian.distribution


class Family(NamedTuple):
    """Stands for a family that statsmodels lacks."""

    name: str
    link: Any  # statsmodels'


class OwnFamily(GLM):
    """Not an exponential family, so it gives its own score and deviance."""

    title: ClassVar[str]
    links: ClassVar[tuple[str, ...]]  # the default first
    is_exponential = False

    @property
    def name(self) -> str:
        return self.title
