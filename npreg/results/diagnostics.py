"""Checks on the residuals, and a plain note with the remedy for each that clearly fails."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting import families, growth
from npreg.fitting.concurvity import concurvity
from npreg.fitting.estimate import estimate, is_clearly_better
from npreg.fitting.lack_of_fit import ResidualBins
from npreg.formula.timeline import time_order
from npreg.parallel import dot
from npreg.results.statistics import FitStatistics

#: A note needs this p-value, and an effect large enough to matter.
_CLEAR = 1e-3
_MOST_ROWS_FOR_VARIANCE = 50_000
_MOST_ROWS_FOR_REFIT = 10_000


class Check(NamedTuple):
    statistic: float
    pvalue: float
    test: str


class Diagnostics:
    def __init__(self, results: FitStatistics) -> None:
        self._results, self._problem = results, results._problem
        self._is_gaussian = families.name(results.family) == "Gaussian"

    @cached_property
    def _residuals(self) -> Array | None:
        """Standardised; None if the fit is perfect, so that they would be rounding."""
        results = self._results
        floor = 1e-9 * np.ptp(results._frame.y) + 1e-14 * np.abs(results._mean).max()
        if not results.df_resid > 2 or np.abs(results._errors).max() <= floor:
            return None
        pearson = results._pearson
        if results._robustness is not None:
            pearson = results._pseudo_errors * np.sqrt(self._problem.weights)
        scaled = pearson / np.sqrt(np.maximum(1 - results._smoother.leverage, 1e-3))
        spread = scaled.std()
        return np.divide(scaled, spread, out=scaled) if spread > 0 else None

    @cached_property
    def _variance(self) -> tuple[Check, float, str]:
        """The check, the ratio of the largest to the smallest sd, and the predictor behind it.

        This is Koenker's form of the Breusch-Pagan test, on quadratics in the ranks of the
        predictors and the fit. Importing statsmodels' would double the time of a short script.
        """
        from scipy.special import chdtrc

        assert self._residuals is not None
        frame, step = self._results._frame, 1 + len(self._residuals) // _MOST_ROWS_FOR_VARIANCE
        squares = self._residuals[::step] ** 2
        columns, ratios = [np.ones(len(squares))], {}
        candidates = {key: frame.columns[key] for key in frame.predictor_keys} | {
            "": self._results._mean
        }
        for key, values in candidates.items():
            if values.ndim > 1:
                continue
            if values.dtype.kind == "i":
                groups = values[::step]
                columns += [groups == level for level in range(1, min(groups.max() + 1, 12))]
            else:
                ranks = pd.Series(values[::step]).rank(pct=True).to_numpy()
                groups = (ranks * 3.999).astype(np.intp)
                columns += [ranks - 0.5, (ranks - 0.5) ** 2]
            counts = np.bincount(groups)
            means = np.bincount(groups, squares)[counts > 4] / counts[counts > 4]
            ratios[key] = np.sqrt(means.max() / max(means.min(), 1e-12)) if len(means) else 1.0
        design, centred = np.array(columns, dtype=float), squares - squares.mean()
        slopes, _, rank, _ = np.linalg.lstsq(design @ design.T, design @ centred, rcond=1e-10)
        statistic = len(squares) * (slopes @ design @ centred) / max(centred @ centred, 1e-300)
        check = Check(statistic, chdtrc(rank - 1, max(statistic, 0)), "Breusch-Pagan")
        return check, max(ratios.values()), max(ratios, key=lambda key: ratios[key] * bool(key))

    @cached_property
    def _correlations(self) -> tuple[Array, str]:
        assert self._residuals is not None
        order, _, name = self._problem.timeline or time_order(self._results._frame)
        series = self._residuals[order] - self._residuals.mean()
        lags = range(1, 1 + max(1, min(10, len(series) // 5)))
        return np.array([dot(series[lag:], series[:-lag]) for lag in lags]) / dot(
            series, series
        ), name

    @cached_property
    def _autocorrelation(self) -> Check:
        from statsmodels.tsa.stattools import q_stat

        correlations, name = self._correlations
        statistics, pvalues = q_stat(correlations, self._results.nobs)
        return Check(
            statistics[-1], pvalues[-1], f"Ljung-Box, {len(correlations)} lags along {name}"
        )

    @cached_property
    def _normality(self) -> Check:
        from statsmodels.stats.stattools import jarque_bera

        statistic, pvalue, _, _ = jarque_bera(self._residuals)
        return Check(statistic, pvalue, "Jarque-Bera")

    @cached_property
    def _dispersion(self) -> Check | None:
        from scipy.special import chdtrc

        results, y = self._results, self._results._frame.y
        if results.use_t or (
            families.name(results.family) == "Binomial" and np.isin(y, [0, 1]).all()
        ):
            return None
        squares = dot(results._pearson, results._pearson)
        return Check(squares / results.df_resid, chdtrc(results.df_resid, squares), "Pearson / df")

    @cached_property
    def _bases(self) -> dict[str, growth.BasisCheck]:
        smoother = self._results._smoother
        return {
            t.label: growth.check_basis(t, ResidualBins(t, self._problem.columns), smoother)
            for t in self._problem.splines
        }

    @cached_property
    def _concurvity(self) -> dict[str, float]:
        return concurvity(self._results._smoother)

    def table(self) -> pd.DataFrame:
        rows = {}
        undefined = Check(np.nan, np.nan, "the fit leaves no residuals")
        has_residuals = self._residuals is not None
        if self._results.use_t:
            rows["constant variance"] = self._variance[0] if has_residuals else undefined
        rows["autocorrelation"] = self._autocorrelation if has_residuals else undefined
        if self._is_gaussian:
            rows["normality"] = self._normality if has_residuals else undefined
        if has_residuals and self._dispersion is not None:
            rows["overdispersion"] = self._dispersion
        for label, check in self._bases.items():
            left = check.left_over
            rows[f"basis size: {label}"] = Check(
                left.statistic, left.pvalue, "Zheng, on the residuals"
            )
        for label, share in self._concurvity.items():
            rows[f"concurvity: {label}"] = Check(share, np.nan, "share that other terms can fit")
        return pd.DataFrame.from_dict(rows, "index", columns=Check._fields)

    def notes(self) -> list[str]:
        if self._residuals is None:
            return []
        variance = self._variance_note()
        serial = self._autocorrelation_note() or self._absorbed_noise_note()
        notes = [
            variance,
            serial,
            None if variance else self._normality_note(),
        ]
        if (check := self._dispersion) and check.pvalue < _CLEAR and check.statistic > 1.3:
            is_count = families.name(self._results.family) == "Poisson"
            remedy = "family='negative_binomial'" if is_count else "fit(cov_type='HC3')"
            if self._results.cov_type != "HC3":
                notes.append(
                    f"The data are overdispersed (Pearson chi2 / df = {check.statistic:.2f}), so "
                    f"the standard errors are too small. Use {remedy}."
                )
        notes += map(self._basis_note, self._results._fit.written.splines)
        # A trend that follows correlated noise can mimic anything; that is the fault to mend.
        tangled = [label for label, share in self._concurvity.items() if share > 0.9]
        if tangled and not serial:
            notes.append(
                "Concurvity: the other terms can reproduce over 90% of "
                f"{' and of '.join(tangled)}. Predictions are sound, but single terms and their "
                "tests are not. Drop or merge a term."
            )
        return [note for note in notes if note]

    def _variance_note(self) -> str | None:
        results = self._results
        if not self._is_gaussian or results.cov_type == "HC3":
            return None
        check, ratio, key = self._variance
        if not (check.pvalue < _CLEAR and ratio > 1.5):
            return None
        is_factor = key and results._frame.recipe.codings[key].kind == "category"
        term = key if is_factor or not key else f"s({key})"
        remedy = f"Model it with fit(variance={term!r}), or use" if key else "Use"
        alternative = " fit(cov_type='HC3')" if results.rho is None else " weights="
        return (
            f"The noise variance is not constant (its sd varies by a factor of {ratio:.1f}; "
            "Breusch-"
            f"Pagan p = {check.pvalue:.1g}), so the bands are too wide in places and too narrow in "
            f"others. {remedy}{alternative}."
        )

    def _autocorrelation_note(self) -> str | None:
        correlations, name = self._correlations
        threshold = max(0.1, 3.1 / np.sqrt(self._results.nobs))
        if correlations[0] < threshold or self._autocorrelation.pvalue > _CLEAR:
            return None
        remedy = "If that order is time, use fit(ar1=True)"
        if self._results.rho is not None:
            remedy = "AR(1) errors do not remove it: add a missing term, or thin the series"
        elif self._problem.family is not None:
            remedy = "If that order is time, add a smooth of time, or thin the series"
        elif self._problem.locals:
            remedy = "If that order is time, use s() terms with fit(ar1=True)"
        return (
            f"The residuals show autocorrelation along {name} (lag 1: {correlations[0]:.2f}), so "
            f"noise may be taken for signal and the bands are too narrow. {remedy}."
        )

    def _absorbed_noise_note(self) -> str | None:
        """A trend can follow correlated noise so closely that its residuals look independent."""
        results, problem = self._results, self._results._fit.written
        is_rough = max(15, results.nobs / 50) < results.edf and results.nobs <= _MOST_ROWS_FOR_REFIT
        if not is_rough or problem.family or problem.locals or problem.timeline:
            return None
        timeline = time_order(results._frame)
        time = timeline.name.partition(" within ")[0]
        if not any(time in term.keys and term.options.is_selected for term in problem.splines):
            return None
        try:
            serial = estimate(replace(problem, timeline=timeline, validation=None))
        except ValueError:  # too large for the dense solver
            return None
        rival = FitStatistics(results._frame, serial, "nonrobust")
        if rival.edf > 0.7 * results.edf or not is_clearly_better(serial, results._fit):
            return None
        return (
            f"The fit seems to follow autocorrelation along {time}: AR(1) errors (rho "
            f"{rival.rho:.2f}) describe the data better, with {rival.edf:.0f} edf in place of "
            f"{results.edf:.0f}. Use fit(ar1=True)."
        )

    def _normality_note(self) -> str | None:
        assert self._residuals is not None
        if not self._is_gaussian or self._problem.robust_passes:
            return None
        z = self._residuals - self._residuals.mean()
        skew, kurtosis = dot(z * z, z) / len(z), dot(z * z, z * z) / len(z)
        if (abs(skew) < 1 and kurtosis < 6) or self._normality.pvalue > _CLEAR**2:
            return None
        return (
            f"The residuals are far from normal (skew {skew:.1f}, kurtosis {kurtosis:.1f}), so "
            "intervals for new observations are unreliable. Transform the response, choose a "
            "family=, or resist outliers with lo(..., robust=3)."
        )

    def _basis_note(self, written: Any) -> str | None:
        check = self._bases[written.label]
        is_full = check.edf > 0.85 * check.size
        if not written.options.is_selected or not (check.has_signal_left or is_full):
            return None
        if not check.has_room:
            return None
        if growth.can_grow(written) and not is_full:
            return None
        remedy = "Raise K, or leave it out so that it is chosen."
        if growth.can_grow(written):
            remedy = "Give a larger K, or knots='quantile'."
        evidence = (
            "signal is left in the residuals" if check.has_signal_left else f"edf {check.edf:.1f}"
        )
        return (
            f"The basis of {written.label} is too small: K={check.size} limits the fit "
            f"({evidence}). {remedy}"
        )
