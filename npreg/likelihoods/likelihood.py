"""What the engine asks of a distribution."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.data.ranks import Sample
from npreg.data.source import RowSource
from npreg.likelihoods.distributions import Distribution

#: A chance nearer to 1 than this is lost in rounding. Both tails end there, near 8 sd.
_RAREST = 1e-15


class Information(Enum):
    """Which curvature of the log-likelihood becomes the working weights."""

    STABLE = "one that is safe far from the optimum"
    OBSERVED = "Newton's, which belongs in the Laplace approximation"
    EXPECTED = "Fisher's, which gives the standard errors"


class Linearised(NamedTuple):
    workings: list[Working]  # one for each linear predictor
    deviance: float | None = None  # NaN if a mean is not valid; None if it is the working rss


class Moments(NamedTuple):
    """Values whose means the fit foretells, to be checked in bins."""

    place: Array  # by which they are binned
    y: Array
    mean: Array
    variance: Array
    weight: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Likelihood(ABC):
    """Its fields are all its state: a saved fit holds them under its `key`."""

    key: ClassVar[str]
    #: One entry for each linear predictor: the scale of its working response, or None if unknown.
    scales: ClassVar[tuple[float | None, ...]] = (None,)
    #: Whether the working problem is the same at every linear predictor, so that one step fits.
    is_quadratic: ClassVar[bool] = False
    #: Whether the score is linear in y, so that the likeliest constant is the mean of y.
    is_exponential: ClassVar[bool] = True
    #: Whether `free_scale` is the scale, since no sum of squares would estimate it.
    has_own_scale: ClassVar[bool] = False
    #: Whether it must be `started` from a resistant fit.
    needs_location: ClassVar[bool] = False
    #: What a valid response must do, after "must".
    support: ClassVar[str] = "be finite"

    family: Any = None  # statsmodels' object, which has the link; None for a plain Gaussian
    estimates: bool = False  # whether the family's own parameters are to be estimated
    is_held: bool = False  # whether they all stay as they are

    @property
    def name(self) -> str:
        return "Gaussian" if self.family is None else type(self.family).__name__

    @property
    def link_name(self) -> str:
        return "identity" if self.family is None else type(self.family.link).__name__.lower()

    @property
    def known_scale(self) -> float | None:
        return self.scales[0]

    @property
    def free_scale(self) -> float | None:
        """The scale, if it has no closed form and so is one of theta."""
        return None

    def with_scale(self, scale: float) -> Self:
        """A first value for a `free_scale`."""
        return self

    @property
    def parameters(self) -> dict[str, float]:
        """The family's own, by the names that users see."""
        return {}

    @property
    def is_canonical(self) -> bool:
        """Whether the observed information is the expected one."""
        return True

    @property
    def theta(self) -> Array:
        """Those that are being estimated, on a scale where a step of 1 is large but sane."""
        return np.empty(0)

    def with_theta(self, theta: Array) -> Self:
        """Theta is brought within its bounds."""
        return self

    def theta_starts(self) -> list[Array]:
        """Values to scan first, if the restricted likelihood can have several maxima."""
        return []

    def held(self) -> Self:
        return replace(self, estimates=False, is_held=True)

    def occurrences(self, chunk: Chunk) -> Array:
        """How much each row counts in an average over the rows."""
        return chunk.counts * np.ones(len(chunk.y))

    def adapted(self, rows: RowSource) -> Self:
        """With whatever it must learn from the response before fitting."""
        return self

    def started(self, residuals: Sample, edf: float, observations: float) -> tuple[Self, float]:
        """With what it learns from the weighted residuals of that fit, and where among them its
        own fit is to start."""
        raise NotImplementedError

    def check(self, chunk: Chunk, mean: Array) -> None:  # noqa: B027
        """Refuse a fit that was `started`, and has run off to where it means nothing."""

    def is_outside(self, y: Array) -> Array:
        """Which responses, or means, the family cannot have."""
        return np.zeros(len(y), bool)

    def is_at_edge(self, eta: Array) -> Array:
        """Which means are all but at an end of their range, as they are under separation."""
        return np.zeros(len(eta), bool)

    @abstractmethod
    def link(self, mean: Any) -> Any: ...

    @abstractmethod
    def mean(self, eta: Array) -> Array: ...

    def fitted(self, eta: Array) -> Array:
        """The fitted values, from all of a row's linear predictors."""
        return self.mean(eta)

    def errors(self, y: Array, mean: Array) -> Array:
        return y - mean

    def mean_band(self, eta: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        """From a band for the linear predictor, about its estimate `eta`."""
        return lower, upper

    @abstractmethod
    def mean_slopes(self, eta: Array) -> tuple[Array, Array]:
        """The first two derivatives of the mean in the linear predictor."""

    @abstractmethod
    def variance(self, mean: Array) -> Any:
        """At scale 1 and weight 1."""

    def variance_at(self, mean: Any, scale: Any, weights: Any) -> Any:
        return scale * self.variance(mean) / weights

    @abstractmethod
    def start(self, chunk: Chunk, mean: float) -> list[Array]:
        """First values of the linear predictors, offset included. `mean` is that of all of y."""

    @abstractmethod
    def linearise(
        self, chunk: Chunk, etas: list[Array], information: Information, leverage: Any = 0.0
    ) -> Linearised:
        """Weights w, and the response eta + score / w, for each linear predictor.

        With several, `leverage` is what the last fit of the first gave each row.
        """

    def normaliser(self, chunk: Chunk, working: Working) -> float:
        """As much of `saturated` as depends on theta."""
        return self.saturated(chunk, self.free_scale or 1.0)

    @abstractmethod
    def pearson_residuals(self, chunk: Chunk, mean: Array) -> Array:
        """Of one observation in each row. They share the variance `scale`."""

    @abstractmethod
    def deviance_residuals(self, chunk: Chunk, mean: Array) -> Array: ...

    @abstractmethod
    def saturated(self, chunk: Chunk, scale: float) -> float:
        """-2 log L with each mean at its y. Adding deviance / scale gives -2 log L of a fit."""

    @abstractmethod
    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        """Of a new response with these moments. The weights are its trials, or its exposure."""

    def quantiles(self, levels: Array, mean: Array, variance: Array, weights: Array) -> Array:
        """Of a new response of this mean and variance, a row a level."""
        return self.distribution(mean, variance, weights).quantiles(levels)

    def _varying(self, mean: Array, scale: Any, weights: Array) -> tuple[Array, Distribution]:
        """The rows whose response is neither impossible nor certain, and its distribution there."""
        variance = self.variance_at(mean, scale, weights)
        rows = np.isfinite(mean) & ~self.is_outside(mean) & (variance > 0) & (variance < np.inf)
        for side in (-np.inf, np.inf):  # statsmodels keeps a variance above 0 at the range's ends
            rows &= ~self.is_outside(np.nextafter(mean, side))
        return rows, self.distribution(mean[rows], variance[rows], weights[rows])

    def draws(self, mean: Array, scale: Any, weights: Any, random: np.random.Generator) -> Array:
        """Independent new responses, of the shape that the arguments broadcast to.

        They have the `variance_at` these values, as far as their range allows.
        A mean that the family cannot have gives NaN.
        """
        arrays = np.broadcast_arrays(mean, scale, weights)
        mean, scale, weights = (np.asarray(array, float).ravel() for array in arrays)
        with np.errstate(all="ignore"):
            rows, distribution = self._varying(mean, scale, weights)
            found = np.where(self.is_outside(mean) | ~(scale / weights < np.inf), np.nan, mean)
            drawn = distribution.draws(random)
        # A positive response can underflow to 0.
        found[rows] = np.where(self.is_outside(drawn), np.finfo(float).tiny, drawn)
        return found.reshape(arrays[0].shape)

    def moments(self, chunk: Chunk, mean: Array, scale: float) -> Moments:
        variance = self.variance_at(mean, scale, chunk.weights)
        return Moments(mean, chunk.y, mean, variance, chunk.weights)

    def copies(self, chunk: Chunk) -> Array | None:
        """How many observations each row stands for, unless it is always one."""
        return chunk.frequencies

    def quantile_residuals(
        self, chunk: Chunk, mean: Array, scale: Any, random: np.random.Generator
    ) -> Array:
        """Standard normal under the model (Dunn and Smyth 1996): the normal quantile of each y's
        place in its distribution, drawn evenly from the step there if it has one."""
        from scipy.special import ndtri

        below, upto = self.chances(chunk, mean, scale)
        places = below + random.random(len(chunk.y)) * (upto - below)
        return ndtri(np.clip(places, _RAREST, 1 - _RAREST))

    def chances(self, chunk: Chunk, mean: Array, scale: Any) -> tuple[Array, Array]:
        """Of a response below each y, and of one at or below it."""
        below, upto = np.zeros(len(mean)), np.ones(len(mean))
        with np.errstate(all="ignore"):
            rows, distribution = self._varying(mean, scale, chunk.unit_weights)
            below[rows], upto[rows] = distribution.chances(chunk.y[rows])
        return below, upto
