"""The per-row values and the scalar statistics of a fit, written once for every smoother."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting import families
from npreg.fitting.estimate import Fit, estimate
from npreg.fitting.smoother import Noise
from npreg.formula.frame import Frame
from npreg.parallel import dot
from npreg.terms.parametric import ParametricPart


class FitStatistics:
    """Per-row values are Series on the index of the rows used, in input order."""

    def __init__(self, frame: Frame, fit: Fit, cov_type: str) -> None:
        self._frame, self._fit = frame, fit
        self._problem, self._smoother = fit.held, fit.smoother
        self.cov_type = cov_type

    def _series(self, values: Array, name: str | None = None) -> pd.Series:
        return pd.Series(values, index=self._frame.index, name=name, copy=True)

    @property
    def formula(self) -> str:
        """The formula, as given."""
        return self._frame.recipe.formula

    @property
    def family(self) -> Any:
        """The statsmodels family, with any estimated alpha; None for a plain Gaussian fit."""
        return self._problem.family

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return len(self._frame.y)

    @property
    def endog(self) -> pd.Series:
        """The response on the rows used."""
        recipe = self._frame.recipe
        return self._series(self._frame.y, recipe.display_name(recipe.response))

    @property
    def predictors(self) -> pd.DataFrame:
        """The value of each predictor expression on the rows used."""
        return self._decoded(self._frame.columns, self._frame.predictor_keys, self._frame.index)

    @property
    def sources(self) -> list[str]:
        """The columns of the data that the predictors are computed from."""
        expressions = (self._frame.recipe.expressions[key] for key in self._frame.predictor_keys)
        return list(dict.fromkeys(name for found in expressions for name in found.columns))

    @property
    def parametric_terms(self) -> dict[str, str]:
        """For each parametric term of a single predictor, its column in `predictors`."""
        frame = self._frame
        return {
            term.label: frame.recipe.display_name(term.keys[0])
            for term in frame.parametric.terms
            if len(term.keys) == 1 and frame.columns[term.keys[0]].ndim == 1
        }

    @property
    def has_offset(self) -> bool:
        """Whether the model has an offset."""
        return self._frame.offset is not None

    def _decoded(self, columns: dict[str, Array], keys: Any, index: Any = None) -> pd.DataFrame:
        recipe = self._frame.recipe
        values = {
            recipe.display_name(key): recipe.codings[key].decode(columns[key])
            for key in keys
            if columns[key].ndim == 1
        }
        return pd.DataFrame(values, index=index, copy=False)

    @cached_property
    def _mean(self) -> Array:
        return families.mean(self.family, self._problem.plus_offset(self._smoother.fitted))

    @cached_property
    def _errors(self) -> Array:
        return self._frame.y - self._mean

    @cached_property
    def fittedvalues(self) -> pd.Series:
        """Sy; for other families, the fitted mean."""
        return self._series(self._mean)

    @cached_property
    def resid(self) -> pd.Series:
        """The response less the fitted values."""
        return self._series(self._errors)

    @cached_property
    def _pearson(self) -> Array:
        problem = self._problem
        if self.family is None and problem.timeline is not None:
            return self._smoother.working.whiten(self._errors)
        if self.family is None and np.all(problem.weights == 1):
            return self._errors
        variances = 1.0 if self.family is None else self.family.variance(self._mean)
        return self._errors * np.sqrt(problem.weights / np.maximum(variances, 1e-300))

    @property
    def resid_pearson(self) -> pd.Series:
        """Residuals that share the variance `scale`: weighted, and whitened under ``ar1=``."""
        return self._series(self._pearson)

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed root of each row's share of the deviance."""
        if self.family is None:
            return self._series(self._pearson)
        return self._series(self.family.resid_dev(self._frame.y, self._mean, self._problem.weights))

    @property
    def resid_working(self) -> pd.Series:
        """Residuals on the scale of the linear predictor."""
        return self._series(self._smoother.working.response - self._smoother.fitted)

    @property
    def leverage(self) -> pd.Series:
        """The diagonal of S."""
        return self._series(self._smoother.leverage)

    @cached_property
    def _left_out(self) -> Array:
        errors = self._smoother.leave_one_out()
        if self.family is None:
            return errors
        eta = self._problem.plus_offset(self._smoother.working.response - errors)
        return self._frame.y - families.mean(self.family, eta)

    @cached_property
    def resid_loo(self) -> pd.Series:
        """Leave-one-out residuals, at the same smoothing; NaN where no other row is in reach."""
        return self._series(self._left_out)

    @property
    def edf(self) -> float:
        """The trace of S, intercept included."""
        return float(self._smoother.edf)

    @property
    def df_resid(self) -> float:
        """n - tr S for splines; n - 2 tr S + tr S'S with a local term."""
        return max(float(self._smoother.df_resid), 0.0)

    @cached_property
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        if self.family is None:
            return dot(self._pearson, self._pearson)
        return dot(self._errors * self._problem.weights, self._errors)

    @cached_property
    def deviance(self) -> float:
        """The family's deviance; `ssr` for a Gaussian fit."""
        if self.family is None:
            return self.ssr
        return float(self.family.deviance(self._frame.y, self._mean, self._problem.weights))

    @property
    def use_t(self) -> bool:
        """Whether intervals and tests allow for an estimated scale."""
        return not families.has_known_scale(self.family)

    @cached_property
    def _robustness(self) -> Array | None:
        if not self._problem.robust_passes:
            return None
        weights = self._smoother.working.weights / self._problem.weights
        return np.where(weights < 1e-20, 0, weights)

    @property
    def robustness_weights(self) -> pd.Series:
        """The bisquare weights of the last robust re-fit; all 1 without ``robust=``."""
        return self._series(np.ones(self.nobs) if self._robustness is None else self._robustness)

    @cached_property
    def _pseudo_errors(self) -> Array:
        """Cleveland's pseudo-residuals: least squares on them acts as the robust fit does."""
        if self._robustness is None:
            return self._errors
        root = np.sqrt(self._robustness)
        return self._errors * self._robustness / max((root * (5 * root - 4)).mean(), 0.1)

    @cached_property
    def scale(self) -> float:
        """The noise variance at weight 1: ``ssr / df_resid``.

        A robust fit uses its pseudo-residuals, as R does. Other families use Pearson's estimate,
        or 1 if they are binomial, Poisson or negative binomial.
        """
        if not self.use_t:
            return 1.0
        errors = self._pearson
        if self._robustness is not None:
            errors = self._pseudo_errors * np.sqrt(self._problem.weights)
        return dot(errors, errors) / self.df_resid if self.df_resid > 1e-6 else math.nan

    def _squared_errors(self, prior_weights: Array) -> Array:
        """Estimates of each row's noise variance at weight 1, for a model of the variance."""
        errors = self._pearson / np.sqrt(self._problem.weights)
        if self._robustness is not None:
            errors = np.minimum(np.abs(errors), 4 * np.sqrt(self.scale / self._problem.weights))
        squares = prior_weights * errors**2 / np.maximum(1 - self._smoother.leverage, 0.05)
        if not squares.mean() > 0:
            raise ValueError("the fit is perfect, so there is no variance to model")
        return np.maximum(squares, 1e-6 * np.median(squares) or 1e-9 * squares.mean())

    @cached_property
    def _noise(self) -> Noise:
        if self.cov_type == "HC3":
            errors = self._smoother.working.response - self._smoother.fitted
            errors = errors if self._robustness is None else self._pseudo_errors
            spare = np.maximum(1 - self._smoother.leverage, 1e-6)
            return Noise(self.scale, (errors / spare) ** 2)
        if self._robustness is not None:
            return Noise(self.scale, self.scale / self._problem.weights)
        return Noise(self.scale)

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of the intercept alone, with any offset."""
        problem, y = self._problem, self._frame.y
        if self.family is not None:
            mean = np.full(len(y), np.average(y, weights=problem.weights))
            if problem.offset is not None:
                null = estimate(replace(problem, parametric=ParametricPart.intercept(), smooths=()))
                mean = families.mean(self.family, null.smoother.fitted + problem.offset)
            with np.errstate(all="ignore"):
                return float(self.family.deviance(y, mean, problem.weights))
        y = problem.less_offset(y)
        working = problem.working(problem.weights, y)
        precision = working.precision_times(np.ones(len(y)))
        centred = y - y[0]
        centred -= dot(precision, centred) / precision.sum()
        return working.sum_of_squares(centred if self._has_constant else y)

    @cached_property
    def _rounding(self) -> float:
        """A weighted sum of squares that rounding alone could produce."""
        working = self._smoother.working
        spread = 1e-10 * np.ptp(working.response) + 1e-14 * abs(working.mean)
        return float(working.total_weight * spread**2) if self.family is None else 1e-20

    @property
    def _has_constant(self) -> bool:
        problem = self._problem
        return bool(problem.smooths) or any(not term.numerics for term in problem.parametric.terms)

    @property
    def rsquared(self) -> float:
        """The share of the deviance that the fit explains; NaN for a constant response."""
        return 1 - self.deviance / self.null_deviance if self.null_deviance > 0 else math.nan

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the degrees of freedom."""
        if self.df_resid < 1e-6:
            return math.nan
        return 1 - (1 - self.rsquared) * (self.nobs - self._has_constant) / self.df_resid

    @cached_property
    def llf(self) -> float:
        """The log-likelihood at the fit, as statsmodels' OLS, WLS and GLM define it."""
        weights, n = self._problem.weights, self.nobs
        if self.family is not None:
            y, trials = self._frame.y, 0.0
            if families.name(self.family) == "Binomial" and ((y > 0) & (y < 1)).any():
                trials = families.log_binomial_coefficients(y, weights)
            with np.errstate(all="ignore"):
                return float(self.family.loglike(y, self._mean, weights, scale=self.scale)) + trials
        if self.ssr == 0:
            return math.inf
        whitening = self._smoother.working.whitening
        log_root = np.log(weights).sum() / 2 if whitening is None else np.log(whitening.own).sum()
        return float(log_root - n / 2 * (math.log(2 * math.pi * self.ssr / n) + 1))

    @property
    def aic(self) -> float:
        """``-2 llf + 2 edf``. As in statsmodels, and unlike R, the scale is not counted."""
        return -2 * self.llf + 2 * self.edf

    @property
    def bic(self) -> float:
        """``-2 llf + log(n) edf``."""
        return -2 * self.llf + math.log(self.nobs) * self.edf

    @property
    def gcv(self) -> float:
        """``n deviance / (n - edf)**2``."""
        left = self.nobs - self.edf
        return self.nobs * self.deviance / left**2 if left > 1e-6 else math.nan

    @cached_property
    def cv(self) -> float:
        """The weighted mean of `resid_loo` squared. The mean predicts a row that has none."""
        y, weights = self._frame.y, self._problem.weights
        errors = np.where(
            np.isnan(self._left_out), y - np.average(y, weights=weights), self._left_out
        )
        return dot(weights * errors, errors) / self.nobs

    @property
    def rho(self) -> float | None:
        """The AR(1) coefficient of the errors, under ``ar1=``."""
        return self._problem.rho

    @property
    def converged(self) -> bool:
        """Whether the search for the smoothing, IRLS and backfitting all converged."""
        report = self._fit.report
        return report.converged and report.search_converged and self._smoother.converged

    def _critical(self, alpha: float) -> float:
        from scipy.special import ndtri, stdtrit

        if not 0 < alpha < 1:
            raise ValueError(f"alpha must lie between 0 and 1, such as 0.05, not {alpha!r}")
        return float(stdtrit(self.df_resid, 1 - alpha / 2) if self.use_t else ndtri(1 - alpha / 2))

    def _tail(self, statistic: Any, df: Any, df_resid: float | None = None) -> Any:
        """The p-value of a Wald or deviance statistic on `df` degrees of freedom."""
        from scipy.special import chdtrc, fdtrc

        if not self.use_t:
            return chdtrc(df, statistic)
        return fdtrc(df, self.df_resid if df_resid is None else df_resid, statistic / df)
