"""What the summary says."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from npreg.data.ranks import Sample
from npreg.fitting.quantiles import MANY_TIED
from npreg.results import dependence_notes
from npreg.results.notes import fit_messages, listed
from npreg.results.rendering import Block, SmoothSummary
from npreg.results.shape_notes import is_held_by_shape
from npreg.terms.knots import sizes
from npreg.terms.options import LocalOptions, Smooth

if TYPE_CHECKING:
    from npreg.results.results import SmoothResults

_CRITERIA = {"reml": "REML", "gcv": "GCV", "cv": "CV", "aicc": "AICc", "validation": "validation"}

#: A term with more coefficients or curves than this gets one row, to keep the summary to a screen.
_MOST_ROWS = 20

#: A quantile gets a note with fewer rows beyond it than this for each degree of freedom.
_ROWS_BEYOND = 2

#: Few maps are so many times as long as they are wide.
_UNLIKE = 10


def summarise(results: SmoothResults, alpha: float) -> SmoothSummary:
    problem = results.labelled_fit.statistics.problem
    kind = "Additive Model" if problem.smooths else "Parametric Model"
    if problem.randoms:
        kind = (
            "Additive Mixed Model" if len(problem.randoms) < len(problem.smooths) else "Mixed Model"
        )
    if problem.is_lone:
        kind = "Local Regression" if problem.locals else "Penalised Spline"
    parts = _facts(results), _blocks(results, alpha), _notes(results)
    return SmoothSummary(f"{kind} Results", results.formula, *parts)


def summarise_quantiles(fits: Mapping[float, SmoothResults], alpha: float) -> SmoothSummary:
    first, notes = next(iter(fits.values())), dict[str, list[str]]()
    facts = [
        ["Dep. Variable:", first.labelled_fit.response, "No. Observations:", _rows(first)],
        ["Smoothing:", _how_chosen(first), "Covariance Type:", first.cov_type],
    ]
    rows, blocks = [], []
    for q, own in fits.items():
        shares = own.labelled_fit.statistics.share_below, own.rsquared
        rows.append([f"{q:g}", f"{own.edf:.2f}", *(f"{share:.3f}" for share in shares)])
        for (title, *header), lines in _blocks(own, alpha):
            blocks.append(
                Block([f"q = {q:g}" + f": {title.lower()}" * bool(title), *header], lines)
            )
        for note in _notes(own):
            notes.setdefault(note, []).append(f"{q:g}")
    told = [f"q = {', '.join(qs)}: " * (len(qs) < len(fits)) + note for note, qs in notes.items()]
    overview = Block(["Quantile", "edf", "rows below", "loss explained"], rows)
    return SmoothSummary("Quantile Curves", first.formula, facts, [overview, *blocks], told)


def _blocks(results: SmoothResults, alpha: float) -> list[Block]:
    fixed = _coefficients(results, alpha), _factors(results), _smooths(results)
    return [block for block in (*fixed, _randoms(results, alpha)) if block.rows]


def _notes(results: SmoothResults) -> list[str]:
    fit = results.labelled_fit
    notes = [m for messages in fit_messages(fit.frame, fit.statistics).values() for m in messages]
    return notes + _remarks(results) + fit.notes


def _rows(results: SmoothResults) -> str:
    return f"{results.nobs} of {results.labelled_fit.frame.rows_given} rows"


def _number(value: float, digits: int = 5) -> str:
    if math.isnan(value):
        return "n/a"
    if math.isfinite(value) and 10**digits <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def _pvalue(value: float) -> str:
    if math.isnan(value):
        return "n/a"
    return "<0.001" if value < 0.0005 else f"{value:.3f}"


def _facts(results: SmoothResults) -> list[list[str]]:
    fit, family = results.labelled_fit, results.family
    frame, recipe, likelihood = fit.frame, fit.frame.recipe, fit.statistics.likelihood
    left = [
        ("Dep. Variable:", recipe.response_name),
        ("Family:", f"{likelihood.name} ({likelihood.link_name})"),
    ]
    if frame.modelled_level is not None and likelihood.key == "binomial":
        left.append(("Level modelled:", str(frame.modelled_level)))
    how = "estimated" if fit.statistics.fit.written.likelihood.estimates else "given"
    if likelihood.key == "multinomial":
        left.append(("Reference level:", str(fit.levels[0])))
    for name, value in likelihood.parameters.items() if family else ():
        title = {"q": "Quantile", "df": "Df of t"}.get(name, name.title())
        left.append((f"{title} ({how}):", _number(value, 4)))
    left += [
        ("No. Observations:", _rows(results)),
        ("Effective df:", f"{results.edf:.2f}"),
        ("Df Residuals:", f"{results.df_resid:.2f}"),
        ("Smoothing:", _how_chosen(results)),
        ("Covariance Type:", results.cov_type),
    ]
    is_plain = family is None
    right = [
        ("R-squared:" if is_plain else "Deviance explained:", f"{results.rsquared:.3f}"),
        ("Adj. R-squared:", f"{results.rsquared_adj:.3f}")
        if is_plain
        else ("Deviance:", _number(results.deviance)),
        ("Residual sd:", _residual_sd(results)) if is_plain else ("Scale:", _number(results.scale)),
        ("Log-Likelihood:", _number(results.llf)),
        ("AIC:", _number(results.aic)),
        ("BIC:", _number(results.bic)),
        ("GCV:", _number(results.gcv)),
    ]
    if likelihood.key == "quantile":  # it has no likelihood
        below = fit.statistics.share_below
        right = [("Loss explained:", f"{results.rsquared:.3f}"), ("Rows below:", f"{below:.3f}")]
    for title, values, column in [
        ("Offset:", frame.offset, recipe.offset_column),
        ("Exposure:", frame.log_exposure, recipe.exposure_column),
        ("Weights:", frame.weights, recipe.weights_column),
    ]:
        if values is not None:
            min(left, right, key=len).append((title, column or "as given"))
    if frame.frequencies is not None:
        min(left, right, key=len).append(
            ("Sum of frequencies:", f"{fit.statistics.observations:.0f}")
        )
    if results.rho is not None:
        left.append((f"AR(1) rho ({how}):", f"{results.rho:.3f}"))
        right.append(("Time order:", fit.time_name))
    for fact in dependence_notes.facts(fit.statistics):
        min(left, right, key=len).append(fact)
    if fit.variance is not None:
        left.append(
            ("Variance model:", fit.variance.frame.recipe.formula.partition("~")[2].strip())
        )
    if passes := fit.statistics.problem.robust_passes:
        left.append(("Robust re-fits:", str(passes)))
        right.append(("Rows of weight 0:", str(int((results.robustness_weights == 0).sum()))))
    return [[*a, *b] for a, b in zip_longest(left, right, fillvalue=("", ""))]


def _residual_sd(results: SmoothResults) -> str:
    if (variance := results.labelled_fit.variance) is None or variance.fitted_range is None:
        return _number(math.sqrt(results.scale))
    ends = np.array(variance.fitted_range) * results.scale / results.labelled_fit.reference
    return " to ".join(_number(math.sqrt(end), 3) for end in ends)


def _method(results: SmoothResults, term: Smooth[Any]) -> str:
    options, name = term.options, results.labelled_fit.statistics.fit.report.criterion
    if not options.is_selected:
        return "given" if options.df is None else "df"
    scales = results.labelled_fit.statistics.problem.noise_scales
    is_scaled = any(label in scales for label in (term.label, *term.curves))
    if is_scaled and (isinstance(options, LocalOptions) or name in ("gcv", "cv")):
        return "Cp"
    if isinstance(options, LocalOptions) and name != "validation":
        return (
            "plug-in" if options.select == "plugin" else _CRITERIA["cv" if name == "reml" else name]
        )
    return "UBRE" if name == "gcv" and not results.use_t else _CRITERIA[name]


def _how_chosen(results: SmoothResults) -> str:
    methods = dict.fromkeys(_method(results, term) for term in results.labelled_fit.frame.smooths)
    chosen = [method for method in methods if method != "given"]
    return f"chosen by {', '.join(chosen)}" if chosen else "as given" if methods else "none"


def _coefficients(results: SmoothResults, alpha: float) -> Block:
    letter = "t" if results.labelled_fit.statistics.is_studentised else "z"
    header, intervals = estimate_header("coef", letter, alpha), results.conf_int(alpha)
    terms = results.labelled_fit.frame.parametric.terms
    is_shown = [len(term.names) <= _MOST_ROWS for term in terms for _ in term.names]
    table = [
        results.params,
        results.bse,
        results.tvalues,
        results.pvalues,
        intervals[0],
        intervals[1],
    ]
    columns = (column[is_shown[: len(column)]] for column in [results.params.index, *table])
    return Block(header, estimate_rows(zip(*columns)))


def _interval_header(alpha: float) -> list[str]:
    return [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


def estimate_header(name: str, letter: str, alpha: float) -> list[str]:
    return ["", name, "std err", letter, f"P>|{letter}|", *_interval_header(alpha)]


def estimate_rows(table: Iterable[Any], missing: str = "aliased") -> list[list[str]]:
    return [
        [name, missing, *[""] * 5]
        if math.isnan(value)
        else [
            name,
            _number(value),
            _number(error, 3),
            _number(t, 3),
            _pvalue(p),
            _number(low, 4),
            _number(high, 4),
        ]
        for name, value, error, t, p, low, high in table
    ]


def _factors(results: SmoothResults) -> Block:
    rows = []
    if any(len(term.names) > 1 for term in results.labelled_fit.frame.parametric.terms):
        tests = results.wald_test_terms().itertuples()
        rows = [
            [label, str(df), _number(value, 4), _pvalue(p)]
            for label, df, value, p in tests
            if df > 1
        ]
    return Block(
        [
            "Term as a whole",
            "df",
            "F" if results.labelled_fit.statistics.is_studentised else "chi2",
            "p-value",
        ],
        rows,
    )


def _smooths(results: SmoothResults) -> Block:
    rows = []
    for term in results.labelled_fit.statistics.problem.smooths:
        if len(term.curves) > _MOST_ROWS:
            edf = sum(results.smooths[label].edf for label in term.curves)
            basis = _settings(results, term, next(iter(term.curves)))[0]
            rows.append([term.label, basis, f"{len(term.curves):,} curves", f"{edf:.2f}", "", ""])
        for label in term.curves if len(term.curves) <= _MOST_ROWS and not term.groups else ():
            edf, _, statistic, pvalue = results.terms.loc[label]
            tests = [f"{edf:.2f}", _number(statistic, 4), _pvalue(pvalue)]
            rows.append([label, *_settings(results, term, label), *tests])
    header = [
        "Smooth term",
        "basis",
        "smoothing",
        "edf",
        "F" if results.labelled_fit.statistics.is_studentised else "chi2",
        "p-value",
    ]
    return Block(header, rows)


def _randoms(results: SmoothResults, alpha: float) -> Block:
    rows, fit = [], results.labelled_fit
    for term in fit.statistics.problem.randoms:
        edf, _, statistic, pvalue = results.terms.loc[term.label]
        spread = [f"K={results.smooths[term.label].K}", "", ""]
        if not term.options.is_curve:
            ends = fit.variance_intervals(alpha)[term.label]
            spread = [_number(sd, 4) for sd in (results.variance_components[term.label], *ends)]
        tests = [f"{edf:.2f}", _number(statistic, 4), _pvalue(pvalue)]
        rows.append([term.label, f"{term.options.count:,}", *spread, *tests])
    shares = _interval_header(alpha)
    return Block(["Random effect", "levels", "sd", *shares, "edf", "LR", "p-value"], rows)


def _settings(results: SmoothResults, term: Smooth[Any], label: str) -> tuple[str, str]:
    options = term.options
    values: Any
    if isinstance(options, LocalOptions):
        name = "span" if options.nearest else "h"
        values = options.held_width.reshape(len(term.curves), -1)[term.curves[label] or 0]
        kernel = options.kernels[0] if len(set(options.kernels)) == 1 else "mixed"
        basis = f"{kernel}, degree {options.degree}"
        if options.k:
            return basis, f"k={options.k[(term.curves[label] or 0) % len(options.k)]}"
    else:
        name, values = "lam", np.atleast_1d(results.smooths[label].lam)
        basis = ", ".join(["K=" + "x".join(map(str, sizes(options))), *options.shape])
    shown = ",".join(f"{value:.{4 if len(values) == 1 else 2}g}" for value in values[:3])
    return basis, f"{name}={shown}{',...' * (len(values) > 3)}"


def _remarks(results: SmoothResults) -> list[str]:
    fit = results.labelled_fit
    remarks = list(fit.statistics.smoother.approximations)
    shrunk = [k for term in fit.statistics.problem.splines if term.shrinks for k in term.curves]
    shrunk = [label for label in shrunk if not is_held_by_shape(fit.statistics, label)]
    if gone := [label for label in shrunk if results.smooths[label].has_vanished]:
        remarks.append(
            f"shrink=True has taken {listed(gone)} out of the fit. A band that is then narrow "
            "reflects that choice, and does not rule out a small effect."
        )
    factors = [term.label for term in fit.frame.parametric.terms if len(term.names) > _MOST_ROWS]
    if factors:
        remarks.append(
            f"The coefficients of {listed(factors)} are in params, with bse and pvalues."
        )
    if curves := [term.label for term in fit.frame.smooths if len(term.curves) > _MOST_ROWS]:
        remarks.append(f"The edf and the test of each curve of {listed(curves)} are in terms.")
    if results.aliased:
        remarks.append(f"The data do not identify {listed(results.aliased)}; see aliased.")
    for label in fit.statistics.fit.report.requantiled:
        remarks.append(
            f"{label} has its knots at quantiles: its predictor is too skewed or clumped "
            "for even ones."
        )
    for term in fit.statistics.problem.randoms:
        for key in () if term.options.is_curve else term.options.predictors:
            low, high = fit.statistics.rows.survey.bounds[key]
            if max(low, -high) > high - low:
                remarks.append(
                    f"The lines of {term.label} fan out from {key} = 0, far from the data. "
                    f"Unless that is meant, write center({key})."
                )
    for plate in (term for term in fit.statistics.problem.splines if term.options.is_isotropic):
        ranges = [
            np.ptp(fit.statistics.rows.survey.bounds[key]) for key in plate.options.predictors
        ]
        if max(ranges) > _UNLIKE * min(ranges):
            remarks.append(
                f"{plate.label} takes its predictors to be in the same units, but their ranges "
                f"differ {max(ranges) / min(ranges):,.0f}-fold. If the units differ, write te()."
            )
    for term in fit.frame.smooths:
        if term.by_origin:
            remarks.append(
                f"{term.options.by} lies far from 0, so {term.label} multiplies its distance from "
                f"its mean, {term.by_origin:.10g}, and the other terms hold at that mean."
            )
    if (q := fit.statistics.likelihood.parameters.get("q")) is not None:
        beyond = min(q, 1 - q) * fit.statistics.observations
        remarks += [
            f"Only about {beyond:.0f} rows lie beyond this quantile, which is few for its "
            f"{results.edf:.1f} degrees of freedom, so its bands may be too narrow."
        ] * (beyond < _ROWS_BEYOND * results.edf)
        if fit.frame.has_rows and (tied := Sample(fit.frame.y, 1.0).tied()) > MANY_TIED:
            remarks.append(
                f"{tied:.0%} of the rows have the same response. A true quantile would jump from "
                "such a value, or turn sharply there. This curve is smooth, so its band is too "
                "narrow near the turn, and the share of rows below it need not be q. For a few "
                "ordered values, see family='ordinal'."
            )
    if getattr(fit.statistics.likelihood, "is_forced_quasi", False):
        remarks.append(
            "The response times its weight is not a count, so the scale is estimated, and there "
            "is no likelihood. For shares or rates of counts, give their totals as weights=."
        )
    return remarks
