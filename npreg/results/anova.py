"""The table that compares nested fits."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from npreg.inference.coefficients import Test
from npreg.inference.comparison import combined, compare, smoothed_like, without_robustness
from npreg.results.labelled import LabelledFit
from npreg.results.quantiles import QuantileResults
from npreg.results.results import SmoothResults
from npreg.rounding import rounding
from npreg.terms.query import Query


def anova(*results: Any) -> pd.DataFrame:
    """Compare nested fits of the same response, each with the one before it.

    Without smooth terms this is the usual F or likelihood-ratio test. Where the larger model's
    smoothing was selected, the p-value allows for that. The test follows the `cov_type` of the
    larger fit; without smooth terms it is then the Wald test.

    Parameters
    ----------
    *results : SmoothResults
        Two or more, on the same rows, usually from the smallest model up. Some may be statsmodels'
        OLS, WLS or GLM fits from formulas.

    Returns
    -------
    pandas.DataFrame
        A row a fit: `edf`, `df_resid`, `deviance`, `aic`, and for the step to it `df_diff`,
        `statistic` (F, or chi-squared if the scale is known) and `pvalue`.

    Examples
    --------
    >>> import npreg
    >>> mcycle = npreg.datasets.load("mcycle")
    >>> line, curve = (npreg.smooth(f, mcycle).fit() for f in ["accel ~ times", "accel ~ s(times)"])
    >>> print(npreg.anova(line, curve)["pvalue"].iloc[-1] < 1e-10)
    True
    """
    if any(isinstance(result, QuantileResults) for result in results):
        raise ValueError("anova() compares one quantile at a time, as in anova(a[0.9], b[0.9])")
    own = [result for result in results if isinstance(result, SmoothResults)]
    if len(results) < 2 or not own:
        raise ValueError("anova() takes two or more fits, as in anova(small.fit(), large.fit())")
    results = tuple(r if isinstance(r, SmoothResults) else _refitted(r, own[0]) for r in results)
    fits = [result.labelled_fit for result in results]
    tests = [Test(np.nan, np.nan, np.nan), *map(_step, fits, fits[1:])]
    sizes = [(r.edf, r.df_resid, r.deviance, r.aic) for r in results]
    return pd.DataFrame(
        [size + test for size, test in zip(sizes, tests)],
        index=pd.Index([result.formula for result in results], name="model"),
        columns=["edf", "df_resid", "deviance", "aic", "df_diff", "statistic", "pvalue"],
    )


def _refitted(result: Any, like: Any) -> SmoothResults:
    """A statsmodels fit, as the same fit of ours."""
    model: Any = getattr(result, "model", None)
    if type(model).__name__ not in ("OLS", "WLS", "GLM") or not hasattr(model.data, "frame"):
        raise ValueError(
            "anova() takes fits by npreg, and by statsmodels' ols, wls or glm from a formula, as "
            f"in anova(small.fit(), large.fit()); not {type(result).__name__}"
        )
    data = pd.DataFrame(model.data.frame)
    data = data.iloc[np.delete(np.arange(len(data)), getattr(model.data, "missing_row_idx", []))]
    options = {"weights": model.weights} if type(model).__name__ == "WLS" else {}
    if type(model).__name__ == "GLM":
        shifts: Any = [getattr(model, name, None) for name in ("offset", "exposure")]
        shifts, family = [shift for shift in shifts if shift is not None], model.family
        options = {"weights": model.var_weights, "freq_weights": model.freq_weights}
        options = {name: values for name, values in options.items() if (values != 1).any()}
        options |= {"family": family, "offset": sum(shifts) if shifts else None}
    formula = getattr(model.formula, "formula", model.formula)
    groups = {"groups": result.cov_kwds["groups"]} if result.cov_type == "cluster" else None
    lags = {"maxlags": result.cov_kwds["maxlags"]} if result.cov_type == "HAC" else None
    refit = like.model.from_formula(formula, data, eval_env={}, **options)
    return refit.fit(cov_type=result.cov_type, cov_kwds=groups or lags)


def _step(first: LabelledFit, second: LabelledFit) -> Test:
    _check_comparable(first, second)

    def size(fit: LabelledFit) -> tuple[int, float]:
        flexible = {key for term in fit.frame.smooths for key in term.keys}
        smoother, randoms = fit.statistics.smoother, fit.statistics.problem.randoms
        # Random effects give up what a new term takes, so they count by their number.
        edf = smoother.edf - sum(smoother.curves[term.label].edf - 1 for term in randoms)
        return len(flexible) + len(fit.frame.predictor_keys), edf

    small, large = sorted([first, second], key=size)
    if large.frame.term_keys.keys() < small.frame.term_keys.keys():  # a term can lower the edf
        small, large = large, small
    _check_nested(small, large)
    known = {term.label for term in small.frame.smooths}
    if added := [term for term in large.statistics.problem.randoms if term.label not in known]:
        if large.frame.term_keys.keys() - small.frame.term_keys.keys() != {t.label for t in added}:
            raise ValueError(
                f"the larger fit adds {added[0].label} and other kinds of term at once; test the "
                "random effects in one step and the rest in another"
            )
        return large.variance_tests.test(*added)
    new = [term for term in large.frame.smooths if term.label not in known]
    is_addition = set(large.frame.term_keys) == {*small.frame.term_keys, *(t.label for t in new)}
    if large.statistics.problem.randoms and is_addition and len(new) == 1:
        tests = [Test(*large.term_tests[label][1:]) for label in new[0].curves]
        df = sum(test.df for test in tests)
        statistic = sum(t.statistic * (t.df / df if large.statistics.use_t else 1) for t in tests)
        return combined(Test(df, statistic, np.nan), [test.pvalue for test in tests])
    chosen = {term.label: term for term in large.frame.smooths if term.options.is_selected}
    same = [
        t.label for t in small.frame.smooths if t.label in chosen and t.matches(chosen[t.label])
    ]
    larger = large.statistics
    if same and any(term.main_effects for term in new):  # so they keep the smaller fit's smoothing
        larger = smoothed_like(larger, small.statistics.problem, same)
    held = {term.label: term for term in larger.problem.smooths}
    null = small.statistics.problem.with_smooths({label: held[label] for label in same})
    return compare(without_robustness(larger), null, [k for k in chosen if k not in same])


def _check_nested(small: LabelledFit, large: LabelledFit) -> None:
    """Exactly for parametric models; a smooth can come near any function of its predictors."""
    missing = [name for name in small.frame.sources if name not in large.frame.sources]
    labels = {term.label for term in large.frame.smooths}
    missing += [t.label for t in small.frame.smooths if t.groups and t.label not in labels]
    if (large.levels or large.is_partitioned) and not large.frame.smooths:
        missing += [label for label in small.frame.term_keys if label not in large.frame.term_keys]
    elif not missing and not large.frame.smooths:
        fitted, statistics = small.statistics.smoother.fitted, large.statistics
        gaps = statistics.smoother.predict(Query.at(statistics.rows.whole), fitted) - fitted
        missing = ["terms"] * bool(gaps.std() > rounding(np.ptp(fitted), np.abs(fitted).max()))
    if missing:
        raise ValueError(
            f"the fits are not nested: {small.frame.recipe.formula!r} has {missing[0]}, which "
            f"{large.frame.recipe.formula!r} lacks. Compare them by aic"
        )


def _check_comparable(first: LabelledFit, second: LabelledFit) -> None:
    sources = [fit.statistics.fit.written.rows for fit in (first, second)]
    (a, b), (one, other) = (rows.sample.whole for rows in sources), (r.survey for r in sources)
    if one.rows != other.rows:
        raise ValueError(
            f"the fits use different rows ({one.rows} and {other.rows}); drop the rows that are "
            "missing for either before fitting both"
        )
    likelihoods = [fit.statistics.likelihood for fit in (first, second)]
    pairs: dict[str, Any] = {
        "responses or rows": (a.y, b.y),
        "weights": ([a.weights, a.unit_weights], [b.weights, b.unit_weights]),
        "offsets": (a.offset, b.offset),
        "quantiles": [k.parameters.get("q", 0) for k in likelihoods],
        "families or links": [(k.name, k.link_name) for k in likelihoods],
    }
    if first.is_partitioned or second.is_partitioned:  # their samples have different witnesses
        sums = {"responses or rows": "mean", "weights": "weight", "offsets": "mean_offset"}
        pairs |= {k: [f"{getattr(s, name):.9e}" for s in (one, other)] for k, name in sums.items()}
    for what, (left, right) in pairs.items():
        if not np.array_equal(left, right):
            advice = "; compare them by aic" if what == "families or links" else ""
            raise ValueError(f"the fits have different {what}, so they cannot be tested{advice}")
    if (a.timeline is None) != (b.timeline is None):
        raise ValueError("only one of the fits has ar1=, so they cannot be compared")
