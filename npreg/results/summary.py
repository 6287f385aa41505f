"""What the summary says."""

from __future__ import annotations

import math
from itertools import zip_longest
from typing import Any

from npreg.fitting import families, growth
from npreg.results.prediction import lowered_message
from npreg.results.rendering import Block, SmoothSummary
from npreg.terms.options import LocalOptions, Smooth

_CRITERIA = {"reml": "REML", "gcv": "GCV", "cv": "CV", "aicc": "AICc", "validation": "validation"}


def summarise(results: Any, alpha: float) -> SmoothSummary:
    blocks = [_coefficients(results, alpha), _factors(results), _smooths(results)]
    problem = results._problem
    kind = "Additive Model" if problem.smooths else "Parametric Model"
    if len(problem.smooths) == 1 and problem.parametric.is_constant:
        kind = "Local Regression" if problem.locals else "Penalised Spline"
    notes = [message for _, message in fit_messages(results)] + _remarks(results)
    notes += results._diagnostics.notes()
    return SmoothSummary(
        f"{kind} Results", results.formula, _facts(results), [b for b in blocks if b.rows], notes
    )


def _number(value: float, digits: int = 5) -> str:
    if math.isfinite(value) and 10**digits <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if value else "0"


def _pvalue(value: float) -> str:
    return "<0.001" if value < 0.0005 else f"{value:.3f}"


def _facts(results: Any) -> list[list[str]]:
    frame, family = results._frame, results.family
    link = "identity" if family is None else type(family.link).__name__.lower()
    left = [
        ("Dep. Variable:", str(results.endog.name)),
        ("Family:", f"{families.name(family)} ({link})"),
    ]
    if frame.modelled_level is not None and families.name(family) == "Binomial":
        left.append(("Level modelled:", str(frame.modelled_level)))
    if families.name(family) == "NegativeBinomial":
        how = "estimated" if results._fit.written.estimates_alpha else "given"
        left.append((f"Alpha ({how}):", _number(family.alpha, 4)))
    left += [
        ("No. Observations:", f"{results.nobs} of {frame.rows_given} rows"),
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
        ("Residual sd:", _number(math.sqrt(results.scale)))
        if is_plain
        else ("Scale:", _number(results.scale)),
        ("Log-Likelihood:", _number(results.llf)),
        ("AIC:", _number(results.aic)),
        ("BIC:", _number(results.bic)),
        ("GCV:", _number(results.gcv)),
    ]
    if results.rho is not None:
        how = "estimated" if results._fit.written.rho is None else "given"
        left.append((f"AR(1) rho ({how}):", f"{results.rho:.3f}"))
        right.append(("Time order:", results._problem.timeline.name))
    if results.variance_model is not None:
        left.append(("Variance model:", results.variance_model.formula.partition("~")[2].strip()))
    if passes := results._problem.robust_passes:
        left.append(("Robust re-fits:", str(passes)))
        right.append(("Rows of weight 0:", str(int((results.robustness_weights == 0).sum()))))
    return [[*a, *b] for a, b in zip_longest(left, right, fillvalue=("", ""))]


def _method(results: Any, term: Smooth[Any]) -> str:
    options, name = term.options, results._fit.report.criterion
    if not options.is_selected:
        return "given" if options.df is None else "df"
    if isinstance(options, LocalOptions) and name != "validation":
        return (
            "plug-in" if options.select == "plugin" else _CRITERIA["cv" if name == "reml" else name]
        )
    return "UBRE" if name == "gcv" and not results.use_t else _CRITERIA[name]


def _how_chosen(results: Any) -> str:
    methods = dict.fromkeys(_method(results, term) for term in results._fit.written.smooths)
    chosen = [method for method in methods if method != "given"]
    return f"chosen by {', '.join(chosen)}" if chosen else "as given" if methods else "none"


def _coefficients(results: Any, alpha: float) -> Block:
    letter, intervals = "t" if results.use_t else "z", results.conf_int(alpha)
    header = [
        "",
        "coef",
        "std err",
        letter,
        f"P>|{letter}|",
        f"[{alpha / 2:g}",
        f"{1 - alpha / 2:g}]",
    ]
    columns = zip(
        results.params, results.bse, results.tvalues, results.pvalues, intervals[0], intervals[1]
    )
    rows = [
        [name, "aliased", *[""] * 5]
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
        for name, (value, error, t, p, low, high) in zip(results.params.index, columns)
    ]
    return Block(header, rows)


def _factors(results: Any) -> Block:
    rows = []
    if any(len(term.names) > 1 for term in results._problem.parametric.terms):
        tests = results.wald_test_terms().itertuples()
        rows = [
            [label, str(df), _number(value, 4), _pvalue(p)]
            for label, df, value, p in tests
            if df > 1
        ]
    return Block(["Term as a whole", "df", "F" if results.use_t else "chi2", "p-value"], rows)


def _smooths(results: Any) -> Block:
    rows = []
    for term in results._problem.smooths:
        for label in term.curve_labels:
            edf, _, statistic, pvalue = results.terms.loc[label]
            tests = [f"{edf:.2f}", _number(statistic, 4), _pvalue(pvalue)]
            rows.append([label, *_settings(results, term, label), *tests])
    header = [
        "Smooth term",
        "basis",
        "smoothing",
        "edf",
        "F" if results.use_t else "chi2",
        "p-value",
    ]
    return Block(header, rows)


def _settings(results: Any, term: Smooth[Any], label: str) -> tuple[str, str]:
    options = term.options
    values: Any
    if isinstance(options, LocalOptions):
        name, values = "span" if options.nearest else "h", options.width
        kernel = options.kernels[0] if len(set(options.kernels)) == 1 else "mixed"
        basis = f"{kernel}, degree {options.degree}"
    else:
        name, values = "lam", results.smooths[label]._lams
        basis = "K=" + "x".join(map(str, growth.sizes(options)))
    shown = ",".join(f"{value:.{4 if len(values) == 1 else 2}g}" for value in values[:3])
    return basis, f"{name}={shown}{',...' * (len(values) > 3)}"


def fit_messages(results: Any) -> list[tuple[str, str]]:
    """What went wrong in the fitting, by kind. These are warnings, and notes in the summary."""
    report, problem, messages = results._fit.report, results._problem, []
    terms = ", ".join(term.label for term in problem.smooths) or "the model"
    if report.separated:
        messages.append((
            "separation",
            "Separation: some outcomes are predicted perfectly, so that estimates run off to "
            "infinity and their standard errors and tests mean nothing. Merge sparse levels, or "
            "drop or stiffen the term that splits the outcomes.",
        ))  # fmt: skip
    elif not report.converged:
        messages.append(
            (
                "convergence",
                f"IRLS did not converge for {terms}; try a stiffer fit or another link.",
            )
        )
    if not report.search_converged and not report.separated:
        messages.append(
            (
                "convergence",
                f"The search for lam did not converge for {terms}; see plot_selection().",
            )
        )
    if not results._smoother.converged:
        messages.append((
            "convergence",
            f"Backfitting did not converge for {terms}, which can stand in for each other. Drop "
            "one, or widen the spans.",
        ))  # fmt: skip
    if report.rough:
        messages.append((
            "selection",
            f"The search for {', '.join(dict.fromkeys(report.rough))} ended at the rough end of "
            "its range, so the fit may follow the noise. See plot_selection(), or set df=.",
        ))  # fmt: skip
    if report.distinct_rows is not None:
        messages.append((
            "selection",
            f"Only {report.distinct_rows} of the {results.nobs} rows are distinct. The smoothing "
            "was chosen with each counted once, since copies drive any criterion to the rough "
            "end; the standard errors still treat all the rows as independent.",
        ))  # fmt: skip
    return messages + [
        ("rank", lowered_message(label)) for label in results._smoother.lowered(problem.query)
    ]


def _remarks(results: Any) -> list[str]:
    remarks = list(results._smoother.approximations)
    if aliased := results.aliased:
        more = f" and {len(aliased) - 5} more" * (len(aliased) > 5)
        remarks.append(f"The data do not identify {', '.join(aliased[:5])}{more}; see aliased.")
    for label in results._fit.report.requantiled:
        remarks.append(
            f"{label} has its knots at quantiles: its predictor is too skewed for even ones."
        )
    return remarks
