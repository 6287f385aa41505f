"""Checks of a fit's assumptions on its residuals. None of them fits another model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.series import Timeline
from npreg.fitting.backfitting.additive import BackfitSmoother
from npreg.fitting.selection.growth import BasisCheck, check_basis
from npreg.inference.statistics import Statistics
from npreg.parallel import dot
from npreg.rounding import rounding
from npreg.terms.knots import distinct_values
from npreg.terms.query import Query

#: The test of constant variance uses an even subsample of at most these rows, these many levels of
#: a factor, and the groups that have at least so many rows.
_MOST_ROWS, MOST_LEVELS, _LEAST_GROUP = 50_000, 12, 5

_MOST_LAGS = 10

#: Cycles of fewer rows than this are taken for noise. Their spectrum is pooled in so many bands.
_SHORT_CYCLE, _BANDS = 8, 12

#: A residual is standardised as if its row kept at least this share of its variance.
_LEAST_SPARE = 1e-3


class Check(NamedTuple):
    statistic: float
    pvalue: float
    test: str


class Spread(NamedTuple):
    """How the size of the residuals goes with some predictors."""

    check: Check
    ratio: float  # of the greatest sd to the least, among quarters or levels


class Checks:
    def __init__(
        self, statistics: Statistics, keys: tuple[str, ...], time: Timeline | None
    ) -> None:
        """`keys` are the predictors. Without a `time`, the rows are taken as they stand."""
        self._statistics, self._keys, self.time = statistics, keys, time

    @cached_property
    def residuals(self) -> Array | None:
        """Standardised; None if the fit is perfect, so that they would be rounding."""
        statistics = self._statistics
        whole, (low, high) = statistics.rows.whole, statistics.rows.survey.y_bounds
        floor = rounding(high - low, max(-low, high))
        if not statistics.df_resid > 2 or np.abs(statistics.errors).max() <= floor:
            return None
        scaled = statistics.pearson_residuals
        if statistics.robustness is not None:
            scaled = statistics.pseudo_errors * np.sqrt(whole.unit_weights)
        scaled /= np.sqrt(np.maximum(1 - statistics.smoother.leverage / whole.counts, _LEAST_SPARE))
        spread = np.sqrt(whole.total(self._centred(scaled) ** 2) / whole.observations)
        return np.divide(scaled, spread, out=scaled) if spread > 0 else None

    def _centred(self, values: Array) -> Array:
        return values - self._statistics.rows.whole.total(values) / self._statistics.observations

    @cached_property
    def spreads(self) -> dict[str | None, Spread]:
        """By predictor, and under None for all of them and the fit together.

        This is Koenker's form of the Breusch-Pagan test, on quadratics in the ranks. Importing
        statsmodels' would double the time of a short script.
        """
        assert self.residuals is not None
        whole = self._statistics.rows.whole
        columns, count = whole.columns, int(whole.observations)
        rows = np.arange(0, count, 1 + count // _MOST_ROWS)
        if whole.frequencies is not None:
            rows = np.cumsum(whole.frequencies).searchsorted(rows, "right")
        regressors: list[Array] = []
        squares, spreads = self.residuals[rows] ** 2, {}
        lines: dict[str | None, Array] = {
            key: columns[key] for key in self._keys if columns[key].ndim == 1
        }
        for key, values in {**lines, None: self._statistics.mean}.items():
            if values.dtype.kind == "i":
                groups = values[rows]
                own = [groups == level for level in range(1, min(groups.max() + 1, MOST_LEVELS))]
            else:
                _, places, ties = np.unique(values[rows], return_inverse=True, return_counts=True)
                ranks = (np.cumsum(ties) - (ties - 1) / 2)[places] / len(places)
                groups, own = (ranks * 3.999).astype(np.intp), [ranks - 0.5, (ranks - 0.5) ** 2]
            counts, regressors = np.bincount(groups), regressors + own
            means = (np.bincount(groups, squares) / np.maximum(counts, 1))[counts >= _LEAST_GROUP]
            ratio = np.sqrt(means.max() / max(means.min(), 1e-12)) if len(means) else 1.0
            spreads[key] = Spread(
                _breusch_pagan(squares, regressors if key is None else own), ratio
            )
        return spreads | {
            None: spreads[None]._replace(ratio=max(s.ratio for s in spreads.values()))
        }

    def _correlations(self, values: Array, lags: int) -> Array:
        series = (values if self.time is None else values[self.time.order]) - values.mean()
        products = [dot(series[lag:], series[:-lag]) for lag in range(1, lags + 1)]
        return np.array(products) / dot(series, series)

    @cached_property
    def correlations(self) -> Array:
        assert self.residuals is not None
        return self._correlations(self.residuals, max(1, min(_MOST_LAGS, len(self.residuals) // 5)))

    @cached_property
    def autocorrelation(self) -> Check:
        from statsmodels.tsa.stattools import q_stat

        statistics, pvalues = q_stat(self.correlations, self._statistics.rows.survey.rows)
        name = "the rows" if self.time is None else self.time.name
        return Check(statistics[-1], pvalues[-1], f"Ljung-Box, {len(pvalues)} lags along {name}")

    @cached_property
    def _white_noise(self) -> tuple[Array, Array]:
        """Independent noise, and the residuals that this smoother leaves of it."""
        smoother, whole = self._statistics.smoother, self._statistics.rows.whole
        noise = np.random.default_rng(0).standard_normal(len(smoother.fitted))
        is_plain = self._statistics.robustness is None
        root = np.sqrt(smoother.working.weights if is_plain else whole.weights)
        return noise, noise - root * smoother.predict(Query.at(whole), noise / root)

    @cached_property
    def excess_correlation(self) -> float:
        """At lag 1, over what this smoother leaves of independent noise (Durbin and Watson 1950).

        A rough trend absorbs correlated noise, and leaves residuals that look independent, where
        those of independent noise would be negatively correlated.
        """
        noise, left = (self._correlations(values, 1)[0] for values in self._white_noise)
        return float(self.correlations[0] - (left - noise))

    @cached_property
    def redness(self) -> float:
        """How steeply the noise's spectrum falls over short cycles, in standard errors.

        Bias correlates the residuals too, but only over the signal's own, longer cycles. The log
        periodogram, less the smoother's gain, is regressed on cos(frequency) (Bloomfield 1973).
        """
        from scipy.special import polygamma

        assert self.residuals is not None and self.time is not None
        count, order = len(self.residuals), self.time.order
        short = np.arange(count // _SHORT_CYCLE + 1, count // 2 + 1)
        bands = np.array_split(short, min(_BANDS, len(short)))
        spectra = (np.abs(np.fft.rfft(v[order])) ** 2 for v in (self.residuals, *self._white_noise))
        found, noise, left = (
            np.log([power[b].mean() + 1e-300 for b in bands]) for power in spectra
        )
        cosines = np.cos([2 * np.pi * band.mean() / count for band in bands])
        cosines -= cosines.mean()
        error = np.sqrt(polygamma(1, len(short) / len(bands)) * (cosines @ cosines))
        return float(cosines @ (found - left + noise) / error)

    @cached_property
    def normality(self) -> tuple[Check, float, float]:
        """With the skew and the kurtosis."""
        from scipy.special import chdtrc

        assert self.residuals is not None
        z, whole = self._centred(self.residuals), self._statistics.rows.whole
        skew, kurtosis = (whole.total(z * z * w) / whole.observations for w in (z, z * z))
        statistic = whole.observations / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
        return Check(statistic, chdtrc(2, statistic), "Jarque-Bera"), skew, kurtosis

    @cached_property
    def dispersion(self) -> Check | None:
        from scipy.special import chdtrc

        statistics = self._statistics
        likelihood = statistics.likelihood
        is_binary = getattr(likelihood, "is_binary", False)
        if statistics.use_t or is_binary or not likelihood.is_exponential:
            return None
        df, squares = statistics.df_resid, statistics.pearson
        return Check(squares / df, chdtrc(df, squares), "Pearson / df")

    @cached_property
    def bases(self) -> dict[str, BasisCheck]:
        block, rows = self._statistics.smoother.block, self._statistics.rows
        terms = self._statistics.problem.splines
        return {t.label: check_basis(t, distinct_values(t, rows), block) for t in terms if block}

    @cached_property
    def concurvity(self) -> dict[str, float]:
        smoother = self._statistics.smoother
        block = smoother.proxy.whole if isinstance(smoother, BackfitSmoother) else smoother.block
        if block is None or len(block.design.terms) < 2 + block.design.parametric.has_intercept:
            return {}
        if any(term.predictor for term in block.problem.smooths):  # its copies would count
            return {}
        return {
            label: block.solution.concurvity[label]
            for label in block.curves
            if label in block.solution.concurvity
        }


def _breusch_pagan(squares: Array, regressors: list[Array]) -> Check:
    from scipy.special import chdtrc

    design, centred = (
        np.array([np.ones(len(squares)), *regressors], float),
        squares - squares.mean(),
    )
    moments = design @ centred
    slopes, _, rank, _ = np.linalg.lstsq(design @ design.T, moments, rcond=1e-10)
    statistic = len(squares) * (slopes @ moments) / max(dot(centred, centred), 1e-300)
    return Check(statistic, chdtrc(rank - 1, max(statistic, 0)), "Breusch-Pagan")
