"""Pointwise, simultaneous and prediction bands around estimates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.errors import LinkWarning, warn
from npreg.fitting import families
from npreg.results.statistics import FitStatistics
from npreg.terms.query import Query

_DRAWS, _SEED = 10_000, 20_240_229
_MOST_POINTS = 1000


@dataclass(frozen=True, eq=False)
class Estimates:
    """Values on the scale of the linear predictor, for the rows of new data that are complete."""

    results: FitStatistics
    query: Query
    values: Array
    index: pd.Index
    complete: Array | None
    widening: float = 1.0  # of the bands, for a bandwidth that was chosen from these data
    bias_ratio: float = 0.0  # the typical bias, in standard errors

    def spread(self, values: Array) -> Array:
        """One value for every row, with NaN for the incomplete."""
        if self.complete is None:
            return values
        everywhere = np.full(len(self.index), np.nan)
        everywhere[self.complete] = values
        return everywhere

    @cached_property
    def errors(self) -> Array:
        return np.sqrt(self.results._smoother.variance(self.query, self.results._noise))

    def band(self, alpha: float, simultaneous: bool) -> tuple[Array, Array]:
        critical = self._simultaneous_critical(alpha) if simultaneous else self._critical(alpha)
        reach = self.widening * critical * self.errors
        return self.values - reach, self.values + reach

    def _critical(self, alpha: float) -> float:
        """Allowing for a known ratio of bias to sd (Armstrong and Kolesar 2020)."""
        from scipy.special import chndtrix

        critical = self.results._critical(alpha)
        if self.bias_ratio:
            critical *= np.sqrt(
                chndtrix(1 - alpha, 1, self.bias_ratio**2) / chndtrix(1 - alpha, 1, 0)
            )
        return critical

    def _simultaneous_critical(self, alpha: float) -> float:
        """The quantile of the largest standardised error over the points, by seeded simulation
        (Ruppert, Wand and Carroll 2003)."""
        results, pointwise = self.results, self._critical(alpha)
        usable = np.flatnonzero(self.errors > 0)
        if len(usable) < 2:
            return pointwise
        # In order of the predictors, so that the order of the rows does not change the draws.
        usable = usable[
            np.lexsort(np.vstack([self.values, *self.query.columns.values()])[:, usable])
        ]
        most = int(np.clip(20 * results.edf, 200, _MOST_POINTS))
        usable = usable[np.linspace(0, len(usable) - 1, min(most, len(usable))).astype(np.intp)]
        covariance = results._smoother.covariance(self.query.take(usable), results._noise)
        errors = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
        kept = values > 1e-5
        root = vectors[:, kept] * np.sqrt(values[kept])
        root *= np.sign(np.arange(1, len(root) + 1) ** 0.5 @ root)
        random = np.random.default_rng(_SEED)
        chi = (
            np.sqrt(random.chisquare(results.df_resid, _DRAWS) / results.df_resid)
            if results.use_t
            else 1
        )
        peaks = np.abs(root[:, ::-1] @ random.standard_normal((kept.sum(), _DRAWS))).max(axis=0)
        return max(float(np.quantile(peaks / chi, 1 - alpha)), pointwise)


class Prediction:
    """Estimates with their standard errors, from `SmoothResults.get_prediction`.

    Examples
    --------
    >>> import npreg
    >>> fit = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit()
    >>> list(fit.get_prediction({"times": [20]}).summary_frame())
    ['mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper', 'obs_ci_lower', 'obs_ci_upper']
    """

    def __init__(
        self,
        estimates: Estimates,
        family: Any,
        new_weights: Callable[[], Array] | None,
        corrected: Callable[[], Estimates] | None,
    ) -> None:
        """`family` is None where the estimates are already on the scale to be shown."""
        self._estimates, self._family = estimates, family
        self._new_weights, self._corrected = new_weights, corrected

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(self._estimates.spread(values), index=self._estimates.index, copy=True)

    @cached_property
    def _mean(self) -> Array:
        mean = families.mean(self._family, self._estimates.values)
        if (
            self._family is not None
            and (beyond := families.outside_support(self._family, mean)[0]).any()
        ):
            message = f"At {beyond.sum()} points the link gives an impossible mean, so it is NaN."
            warn(LinkWarning, [f"{message} The log link has no such points."])
            mean[beyond] = np.nan
        return mean

    @cached_property
    def _errors(self) -> Array:
        if self._family is None:
            return self._estimates.errors
        with np.errstate(all="ignore"):
            slopes = self._family.link.inverse_deriv(self._estimates.values)
        slopes = np.where(np.isnan(slopes) & np.isfinite(self._mean), 0, slopes)  # inf / inf
        return self._estimates.errors * np.abs(slopes)

    @property
    def predicted_mean(self) -> pd.Series:
        """The estimates."""
        return self._series(self._mean)

    @property
    def se_mean(self) -> pd.Series:
        """Their standard errors."""
        return self._series(self._errors)

    def conf_int(
        self, alpha: float = 0.05, obs: bool = False, simultaneous: bool = False
    ) -> pd.DataFrame:
        """The band for the mean or, with `obs`, for a new observation."""
        lower, upper = (
            self._observation_band(alpha) if obs else self._mean_band(alpha, simultaneous)
        )
        return pd.DataFrame({"lower": self._series(lower), "upper": self._series(upper)})

    def summary_frame(self, alpha: float = 0.05, simultaneous: bool = False) -> pd.DataFrame:
        """The estimates and their bands.

        Parameters
        ----------
        alpha : float
            One less the coverage.
        simultaneous : bool
            Widen the band for the mean so that it covers at all these points at once. It is
            simulated from a fixed seed. For a local fit it also allows for the bias.

        Returns
        -------
        pandas.DataFrame
            `mean`, `mean_se`, `mean_ci_lower`, `mean_ci_upper`, `obs_ci_lower` and
            `obs_ci_upper`. The last two are pointwise, and NaN for a derivative.
        """
        bands = [*self._mean_band(alpha, simultaneous), *self._observation_band(alpha)]
        names = [
            "mean",
            "mean_se",
            "mean_ci_lower",
            "mean_ci_upper",
            "obs_ci_lower",
            "obs_ci_upper",
        ]
        columns = map(self._estimates.spread, [self._mean, self._errors, *bands])
        return pd.DataFrame(dict(zip(names, columns)), index=self._estimates.index)

    def _mean_band(self, alpha: float, simultaneous: bool) -> tuple[Array, Array]:
        lower, upper = self._estimates.band(alpha, simultaneous)
        if simultaneous and self._corrected is not None:
            # Somewhere the bias is large, so the band must also hold one that is free of it.
            unbiased = self._corrected().band(alpha, True)
            lower, upper = np.fmin(lower, unbiased[0]), np.fmax(upper, unbiased[1])
        if self._family is None:
            return lower, upper
        if getattr(self._family.link, "power", 1) < 0:
            lower = np.maximum(lower, 0.0)  # past 0 such a link has no finite mean
        ends = families.mean(self._family, lower), families.mean(self._family, upper)
        return np.minimum(*ends), np.maximum(*ends)

    def _observation_band(self, alpha: float) -> tuple[Array, Array]:
        results, mean = self._estimates.results, self._mean
        if self._new_weights is None:
            return mean * np.nan, mean * np.nan
        weights = self._new_weights()
        with np.errstate(all="ignore"):
            shape = 1.0 if results.family is None else results.family.variance(mean)
            variance = results.scale * shape / weights + self._errors**2
            if families.name(results.family) == "Gaussian":
                reach = results._critical(alpha) * np.sqrt(variance)
                return mean - reach, mean + reach
            return _quantiles(families.name(results.family), mean, variance, weights, alpha)


def _quantiles(
    family: str, mean: Array, variance: Array, weights: Array, alpha: float
) -> tuple[Array, Array]:
    """Of the family's natural predictive distribution with this mean and variance."""
    from scipy import stats

    levels = np.array([[alpha / 2], [1 - alpha / 2]])
    if family == "Binomial":
        trials = np.maximum(np.round(weights), 1)
        return tuple(stats.binom.ppf(levels, trials, mean) / trials)
    if family in ("Poisson", "NegativeBinomial"):
        chance = np.minimum(mean / (variance * weights), 1 - 1e-9)
        return tuple(
            stats.nbinom.ppf(levels, mean * weights * chance / (1 - chance), chance) / weights
        )
    return tuple(stats.gamma.ppf(levels, mean**2 / variance, scale=variance / mean))
