"""Estimates with their pointwise, simultaneous and prediction bands, as labelled tables."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.errors import LinkWarning, warn
from npreg.inference.functionals import Functional
from npreg.likelihoods.gaussian import Gaussian
from npreg.results.requests import Request

_COLUMNS = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper", "obs_ci_lower", "obs_ci_upper"]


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
        estimates: Functional,
        asked: Request,
        is_mean: bool,
        banded: Callable[[], Functional],
        unbiased: Callable[[], Functional] | None,
        new_weights: Callable[[], Array] | None,
    ) -> None:
        """Unless they are for the mean, the estimates are already on the scale to be shown."""
        self._estimates, self._asked, self._make_banded = estimates, asked, banded
        self._likelihood = estimates.statistics.likelihood if is_mean else Gaussian()
        self._unbiased, self._new_weights = unbiased, new_weights

    def _shown(self) -> pd.DataFrame:
        try:
            return self.summary_frame().dropna(axis=1, how="all")
        except ValueError:  # a model of the variance lacks a column
            return pd.concat([self.predicted_mean, self.se_mean, self.conf_int()], axis=1).set_axis(
                _COLUMNS[:4], axis=1
            )

    def __repr__(self) -> str:
        return repr(self._shown())

    def _repr_html_(self) -> str:
        return self._shown().to_html(max_rows=pd.get_option("display.max_rows"))

    def _series(self, values: Array) -> pd.Series:
        return pd.Series(self._asked.spread(values), index=self._asked.index, copy=True)

    @cached_property
    def banded(self) -> Functional:
        """The engine's record of the estimates, for npreg's own functions. It may change."""
        return self._make_banded()

    @cached_property
    def _mean(self) -> Array:
        mean = self._likelihood.mean(self._estimates.values)
        if (beyond := self._likelihood.is_outside(mean)).any():
            message = f"At {beyond.sum()} points the link gives an impossible mean, so it is NaN."
            warn(LinkWarning, [f"{message} The log link has no such points."])
        return np.where(beyond, np.nan, mean)

    @cached_property
    def _errors(self) -> Array:
        if self._likelihood.family is None:
            return self.banded.errors
        slopes = self._likelihood.mean_slopes(self._estimates.values)[0]
        slopes = np.where(np.isnan(slopes) & np.isfinite(self._mean), 0, slopes)  # inf / inf
        return self.banded.errors * np.abs(slopes)

    @property
    def predicted_mean(self) -> pd.Series:
        """The estimates."""
        return self._series(self._mean)

    @property
    def se_mean(self) -> pd.Series:
        """Their standard errors."""
        return self._series(self._errors)

    @property
    def se_obs(self) -> pd.Series:
        """The standard errors of new observations; NaN for a derivative, contrast or average."""
        if self._new_weights is None:
            return self._series(self._mean * np.nan)
        return self._series(np.sqrt(self._observation_variance(self._new_weights())))

    def _observation_variance(self, weights: Array) -> Array:
        scale = self._estimates.statistics.predictive_scale
        with np.errstate(all="ignore"):
            return self._likelihood.variance_at(self._mean, scale, weights) + self._errors**2

    def conf_int(
        self, alpha: float = 0.05, obs: bool = False, simultaneous: bool = False
    ) -> pd.DataFrame:
        """The band for the mean or, with `obs`, for a new observation."""
        band = self._observation_band(alpha) if obs else self._mean_band(alpha, simultaneous)
        return pd.DataFrame({"lower": self._series(band[0]), "upper": self._series(band[1])})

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
        columns = map(self._asked.spread, [self._mean, self._errors, *bands])
        return pd.DataFrame(dict(zip(_COLUMNS, columns)), index=self._asked.index)

    def _mean_band(self, alpha: float, simultaneous: bool) -> tuple[Array, Array]:
        lower, upper = self.banded.band(alpha, simultaneous)
        if simultaneous and self._unbiased is not None:
            # Somewhere the bias is large, so the band must also hold one that is free of it.
            unbiased = self._unbiased().band(alpha, True)
            lower, upper = np.fmin(lower, unbiased[0]), np.fmax(upper, unbiased[1])
        return self._likelihood.mean_band(self._estimates.values, lower, upper)

    def _observation_band(self, alpha: float) -> tuple[Array, Array]:
        statistics, mean = self._estimates.statistics, self._mean
        if self._new_weights is None:
            return mean * np.nan, mean * np.nan
        weights, critical = self._new_weights(), statistics.critical(alpha)
        with np.errstate(all="ignore"):
            variance = self._observation_variance(weights)
            if self._likelihood.name == "Gaussian":  # Student's t allows for the estimated scale
                return mean - critical * np.sqrt(variance), mean + critical * np.sqrt(variance)
            levels = np.array([alpha / 2, 1 - alpha / 2])
            lower, upper = self._likelihood.quantiles(levels, mean, variance, weights)
        return lower, upper
