"""The table of checks, and a plain note with the remedy for each that clearly fails."""

from __future__ import annotations

from typing import Any

import numpy as np

from npreg.errors import (
    ConvergenceWarning,
    LinkWarning,
    NpregWarning,
    RankWarning,
    SelectionWarning,
    SeparationWarning,
)
from npreg.fitting.selection.growth import can_grow
from npreg.formula.frame import Frame
from npreg.formula.table import Table
from npreg.formula.timeline import evident_order
from npreg.formula.unused import unused_factors
from npreg.inference.checks import MOST_LEVELS, Check, Checks
from npreg.inference.likeness import Likeness, clearest_likeness
from npreg.inference.shape_checks import contradicted, shape_checks
from npreg.inference.statistics import Statistics
from npreg.results import dependence_notes, shape_notes
from npreg.terms.options import Smooth

#: A note needs this p-value, which is this many standard errors on one side...
_CLEAR, _CLEAR_Z = 1e-3, 3.1

#: ...and an effect that matters: in the ratio of noise sds, the lag-1 correlation, the skew, the
#: kurtosis, the dispersion, the concurvity, and the share of its basis that a term uses.
_SD_RATIO, _CORRELATION, _SKEW, _KURTOSIS, _DISPERSION, _CONCURVITY, _FULL = (
    1.5,
    0.1,
    1,
    6,
    1.3,
    0.9,
    0.85,
)

#: A local fit that leaves too little negative correlation may only be biased. To be said to follow
#: the noise, it also needs this `redness`, which takes so many rows to measure.
_RED, _LEAST_SERIES = 2.5, 30

#: A correlation this far below 0 at a later lag marks a cycle, which AR(1) errors would only hide.
_SWING = 0.5

#: A variance for each level is advised only if the levels have this many rows on average.
_ROWS_A_LEVEL = 20

#: A correlation above this is the top of rho's range, give or take.
_RANDOM_WALK = 0.9989

_MOST_NAMES = 5


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES} more" * (len(names) > _MOST_NAMES)
    return ", ".join(names[:_MOST_NAMES]) + more


def lowered_message(label: str) -> str:
    return (
        f"{label}: some windows hold too few distinct points for the local polynomial, so its "
        "degree was lowered there."
    )


def fit_messages(frame: Frame, statistics: Statistics) -> dict[type[NpregWarning], list[str]]:
    """What went wrong in the fitting. These are warnings, and notes in the summary."""
    report, smoother = statistics.fit.report, statistics.smoother
    terms = listed([term.label for term in statistics.problem.smooths]) or "the model"
    separation, convergence, selection = [], [], []
    if report.separated:
        levels = [
            f"{k} = {frame.recipe.codings[k].levels[code]!r}" for k, code in report.separated_levels
        ]
        where = f"the outcomes where {listed(levels)}" if levels else "some outcomes"
        remedy = "Merge such a level with another, or leave its rows out."
        separation.append(
            f"Separation: {where} are predicted perfectly, so that estimates run off to infinity "
            "and their standard errors and tests mean nothing. "
            + (remedy if levels else "Drop or stiffen the term that splits the outcomes.")
        )
    elif not report.converged:
        convergence.append(f"IRLS did not converge for {terms}; try a stiffer fit or another link.")
    if not report.search_converged and not report.separated:
        convergence.append(
            f"The search for the smoothing did not converge for {terms}; see plot_selection()."
        )
    if not smoother.converged:
        convergence.append(
            f"Backfitting did not converge for {terms}, which can stand in for each other. Drop "
            "one, or widen the spans."
        )
    if report.rough:
        selection.append(
            f"The search for {listed([*dict.fromkeys(report.rough)])} ended at the rough end of "
            "its range, so the fit may follow the noise. See plot_selection(), or set df=."
        )
    if report.distinct_rows is not None:
        selection.append(
            f"Only {report.distinct_rows} of the {statistics.rows.survey.rows} rows are distinct. "
            "The smoothing was chosen with each counted once, since copies drive any criterion to "
            "the rough end; the standard errors still treat all the rows as independent."
        )
    return {
        SeparationWarning: separation,
        ConvergenceWarning: convergence,
        SelectionWarning: selection,
        LinkWarning: shape_notes.link_messages(statistics),
        RankWarning: list(map(lowered_message, smoother.lowered())),
    }


class Diagnosis:
    def __init__(self, frame: Frame, statistics: Statistics, is_sample: bool = False) -> None:
        """The sample of a Dask DataFrame is offered no remedy that needs all the rows."""
        self._is_sample = is_sample
        groups = {key for term in frame.smooths for key in term.groups}
        keys = tuple(key for key in frame.predictor_keys if key not in groups)
        self._frame, self._statistics, self._whole = frame, statistics, statistics.rows.whole
        given = statistics.dependence.timeline if statistics.dependence else self._whole.timeline
        time = given or evident_order(frame)
        self._checks = Checks(statistics, keys, time)
        self._shapes = shape_checks(statistics)
        self._is_gaussian = statistics.likelihood.name == "Gaussian"
        self._has_ar1 = self._whole.timeline is not None

    def table(self) -> dict[str, tuple[Any, ...]]:
        checks, rows = self._checks, {}
        undefined = Check(np.nan, np.nan, "the fit leaves no residuals")
        has_residuals = checks.residuals is not None
        if self._statistics.use_t:
            rows["constant variance"] = checks.spreads[None].check if has_residuals else undefined
        if self._whole.frequencies is None:  # rows that were counted up have no order
            rows["autocorrelation"] = checks.autocorrelation if has_residuals else undefined
        if self._is_gaussian:
            rows["normality"] = checks.normality[0] if has_residuals else undefined
        if has_residuals and checks.dispersion is not None:
            rows["overdispersion"] = checks.dispersion
        for label, basis in checks.bases.items():
            rows[f"basis size: {label}"] = Check(*basis.left_over[:2], "Zheng, on the residuals")
        for label, share in checks.concurvity.items():
            rows[f"concurvity: {label}"] = Check(share, np.nan, "share that other terms can fit")
        rows |= {f"shape: {label}": check for label, check in self._shapes.items()}
        return {name: tuple(check) for name, check in rows.items()}

    def likeness(self, table: Table) -> Likeness | None:
        """Of the residuals within the levels of a column of the data that the model leaves out."""
        residuals, statistics = self._checks.residuals, self._statistics
        if residuals is None or statistics.cov_type == "cluster":
            return None
        columns = (self._whole.columns[key] for key in self._frame.predictor_keys)
        numbers = [x for x in columns if x.ndim == 1 and x.dtype.kind == "f"]
        return clearest_likeness(residuals, unused_factors(self._frame, table), numbers)

    def notes(self, likeness: Likeness | None) -> list[str]:
        wrong = contradicted(self._statistics, self._shapes)
        shapes = list(shape_notes.notes(self._statistics, wrong))
        # The residuals of a wrong shape would fail other checks, whose remedies would not help.
        if self._checks.residuals is None or wrong:
            return shapes
        bases = map(self._basis, self._statistics.fit.written.splines)
        is_grouped = likeness is not None and self._checks.time is None  # which explains the order
        alike = (
            likeness and dependence_notes.likeness_note(likeness),
            None if is_grouped else self._serial(),
        )
        notes = [self._variance() or self._normality(), *alike, self._dispersion(), *bases]
        notes += dependence_notes.notes(self._frame, self._statistics, self._checks)
        return [note for note in [*shapes, *notes, self._concurvity()] if note]

    def _variance_term(self, key: str) -> str | None:
        """None for a predictor that may only name the rows or their groups."""
        values = self._whole.columns[key]
        if any(key in term.options.predictors for term in self._frame.smooths):
            return f"s({key})"
        counts = np.unique(values, return_counts=True)[1]
        if values.dtype.kind == "i" or len(counts) == 2:
            return key if len(counts) <= min(MOST_LEVELS, len(values) / _ROWS_A_LEVEL) else None
        is_number = self._frame.recipe.codings[key].kind == "number"
        return None if is_number and (values == np.round(values)).all() else f"s({key})"

    def _variance(self) -> str | None:
        if not self._is_gaussian or self._statistics.cov_type != "nonrobust":
            return None
        spreads = self._checks.spreads
        clear = [k for k, s in spreads.items() if s.check.pvalue < _CLEAR and s.ratio > _SD_RATIO]
        if None not in clear:
            return None
        keys = sorted(filter(None, clear), key=lambda key: -spreads[key].ratio)
        term = next(filter(None, map(self._variance_term, keys)), None)
        if self._statistics.likelihood.family is not None or self._statistics.variance is not None:
            term = None
        is_offered = term and not self._is_sample
        remedy = f"Model it with fit(variance={term!r}), or use" if is_offered else "Use"
        return (
            f"The noise variance is not constant (its sd varies by a factor of "
            f"{spreads[None].ratio:.1f}; Breusch-Pagan p < {_CLEAR}), so the bands are too wide in "
            "places and too narrow in others. "
            + (f"{remedy} weights=." if self._has_ar1 else f"{remedy} fit(cov_type='HC3').")
        )

    def _serial(self) -> str | None:
        checks = self._checks
        if self._whole.frequencies is not None:  # a table of counts has no order
            return None
        if dependence_notes.allows_for_order(self._statistics, checks):
            return None
        if self._statistics.likelihood.parameters.get("rho", 0) > _RANDOM_WALK:
            return (
                "rho is all but 1: the errors wander like a random walk, which the data cannot "
                "tell from a trend, so the level and its band mean little. Model the changes in "
                "the response instead."
            )
        least = max(_CORRELATION, _CLEAR_Z / np.sqrt(len(self._whole.y)))
        lag = f"lag 1: {checks.correlations[0]:.2f}"
        is_clear = checks.correlations[0] > least and checks.autocorrelation.pvalue < _CLEAR
        if checks.time is None:
            advice = "If the rows are sorted by a group, a place or a time, add that to the model."
            is_barred = self._statistics.problem.locals or self._is_sample
            if self._statistics.likelihood.family is None and not is_barred:
                advice += (
                    " Repeated measures in time can have AR(1) errors: see groups= and time= in "
                    "help(model.fit)."
                )
            return bool(is_clear) * (
                f"Neighbouring rows have similar residuals ({lag}), so the standard errors may be "
                f"too small. {advice}"
            )
        name = checks.time.name
        if is_clear and checks.correlations.min() < -max(_SWING, least):
            return (
                f"The residuals swing in a cycle along {name} ({lag}; lag "
                f"{checks.correlations.argmin() + 1}: {checks.correlations.min():.2f}), which the "
                "fit misses. Add a seasonal term, s(..., period=), or use s() with a larger K."
            )
        if is_clear:
            finding = f"The residuals show autocorrelation along {name} ({lag})"
        elif self._absorbs_noise(least):
            finding = f"The fit seems to follow autocorrelation along {name}"
        else:
            return None
        return (
            f"{finding}, so noise may be taken for signal and the bands are too narrow. "
            f"{self._serial_remedy()}."
        )

    def _serial_remedy(self) -> str:
        statistics, condition = self._statistics, "If the rows are a series in time"
        if self._has_ar1:
            return "AR(1) errors do not remove it: add a missing term, or thin the series"
        if self._is_sample:
            return f"{condition}, add a missing trend or season, or cluster them by period"
        if statistics.likelihood.family is not None:
            return f"{condition}, add a missing trend or season, or use cov_type='HAC'"
        terms = "s() terms with " * bool(statistics.problem.locals)
        instead = f" in place of {statistics.cov_type}" * (statistics.cov_type != "nonrobust")
        other = " with more lags" if statistics.cov_type == "HAC" else ""
        return f"{condition}, use {terms}fit(ar1=True){instead}, or cov_type='HAC'{other}"

    def _absorbs_noise(self, least: float) -> bool:
        """Each degree of freedom lowers the residuals' correlation by little more than 1 / n."""
        checks, edf, rows = self._checks, self._statistics.smoother.edf, len(self._whole.y)
        if self._has_ar1 or rows < _LEAST_SERIES or 2 * edf < _CORRELATION / 10 * rows:
            return False
        if not self._statistics.problem.locals:
            return checks.excess_correlation > least
        return checks.excess_correlation > _CORRELATION and checks.redness > _RED

    def _normality(self) -> str | None:
        if not self._is_gaussian or self._statistics.problem.robust_passes:
            return None
        check, skew, kurtosis = self._checks.normality
        # The test's own p-values are too small in small samples.
        if (abs(skew) < _SKEW and kurtosis < _KURTOSIS) or check.pvalue > _CLEAR**2:
            return None
        remedies = ["Transform the response"]
        if not self._has_ar1 and self._statistics.variance is None:
            remedies.append("choose a family=")
        if not (self._has_ar1 or self._is_sample) and self._statistics.likelihood.family is None:
            remedies.append("resist outliers with lo(..., robust=3)")
        return (
            f"The residuals are far from normal (skew {skew:.1f}, kurtosis {kurtosis:.1f}), so "
            f"intervals for new observations are unreliable. {', or '.join(remedies)}."
        )

    def _dispersion(self) -> str | None:
        check, statistics = self._checks.dispersion, self._statistics
        if check is None or not (check.pvalue < _CLEAR and check.statistic > _DISPERSION):
            return None
        written, is_reml = statistics.fit.written, statistics.fit.report.criterion == "reml"
        is_guarded = is_reml and not written.randoms and (written.is_open or not written.splines)
        is_misled = any(term.options.is_selected for term in written.smooths)
        is_misled &= not is_guarded and written.dependence is None
        harms = ["the standard errors are too small"]
        if statistics.cov_type != "nonrobust":
            harms = ["intervals for new observations are too narrow"]
        harms += ["the smoothing, which assumes a scale of 1, may follow the noise"] * is_misled
        remedy = {
            "poisson": "family='negative_binomial' or 'quasipoisson'",
            "binomial": "family='quasibinomial'",
        }.get(statistics.likelihood.key, "family='quasipoisson' or 'tweedie'")
        return (
            f"The data are overdispersed (Pearson chi2 / df = {check.statistic:.2f}), so "
            f"{' and '.join(harms)}. Use {remedy}."
        )

    def _basis(self, written: Smooth[Any]) -> str | None:
        check = self._checks.bases[written.label]
        is_full, is_open = check.edf > _FULL * check.size, can_grow(written)
        if written.is_automatic and is_open:  # its knots are thinned to what the fit uses
            is_full = is_full and check.has_signal_left
        is_limiting = is_full or (check.has_signal_left and not is_open)
        if not (written.options.is_selected and is_limiting and check.has_room):
            return None
        remedy = (
            "Give a larger K" + ("." if written.options.is_isotropic else ", or knots='quantile'.")
            if is_open
            else "Raise K, or leave it out so that it is chosen."
        )
        evidence = (
            "signal is left in the residuals" if check.has_signal_left else f"edf {check.edf:.1f}"
        )
        return (
            f"The basis of {written.label} is too small: K={check.size} limits the fit "
            f"({evidence}). {remedy}"
        )

    def _concurvity(self) -> str | None:
        tangled = [label for label, share in self._checks.concurvity.items() if share > _CONCURVITY]
        if not tangled:
            return None
        # A trend that follows correlated noise can mimic anything; that is the fault to mend.
        is_suspect = self._checks.time is not None and not self._has_ar1 and self._serial()
        remedy = "Mend the autocorrelation first" if is_suspect else "Drop or merge a term"
        for term in self._frame.smooths:
            if term.label in tangled and term.options.by and not term.by_origin:
                remedy += f", or write by=center({term.options.by})"
        return (
            f"Concurvity: the other terms can reproduce over {_CONCURVITY:.0%} of "
            f"{listed(tangled)}. Predictions are sound, but single terms and their tests are not. "
            f"{remedy}."
        )
