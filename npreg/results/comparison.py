"""Tests between nested models that stay valid when the smoothing was chosen from the data.

A selected fit has already looked for whatever it is then credited with, so its F test rejects too
often. The larger model is therefore also fitted at a ladder of fixed smoothings, which the data
have not chosen, and all the F tests are merged by the Cauchy combination (Liu and Xie 2020).
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from npreg.fitting import families
from npreg.fitting.estimate import estimate
from npreg.fitting.problem import Problem
from npreg.fitting.widths import widest
from npreg.parallel import dot
from npreg.results.statistics import FitStatistics
from npreg.terms.local import LocalTerm
from npreg.terms.options import LocalOptions, Smooth
from npreg.terms.parametric import ParametricPart
from npreg.terms.spline import SplineTerm

_RUNGS = 4
_LOOKS = 3  # about how many independent fits a search amounts to


class Comparison(NamedTuple):
    df: float
    statistic: float
    pvalue: float


def compare(
    results: FitStatistics,
    parametric: ParametricPart,
    smooths: tuple[Smooth[Any], ...],
    selected: list[str],
    columns: dict[str, Any] | None = None,
) -> Comparison:
    """Test the fit against the model of these terms. `selected` names its terms that were chosen
    from the data and are not among them."""
    full = replace(results._problem, columns=(columns or {}) | results._problem.columns)
    if full.robust_passes:
        plain = [t.with_options(robust=0) if t in full.locals else t for t in full.smooths]
        full = replace(full, y=results._mean + results._pseudo_errors, smooths=tuple(plain))
        smooths = tuple(
            t.with_options(robust=0) if isinstance(t.options, LocalOptions) else t for t in smooths
        )
        results = _refit(results, full)
    if not parametric.terms:
        parametric = ParametricPart.intercept()
    null = _refit(results, replace(full, parametric=parametric, smooths=smooths))
    own = _f_test(null, results)
    if not selected or own.pvalue < 1e-12:
        return own._replace(
            pvalue=min(own.pvalue * (_LOOKS * (1 + _RUNGS) if selected else 1), 1.0)
        )
    curves = null._smoother.test_freedom
    unshared = [
        term
        for term in smooths
        if term.label in selected or term.label not in results._frame.term_keys
    ]
    replaced = sum(curves[label].edf for term in unshared for label in term.curve_labels)
    pvalues = [_LOOKS * own.pvalue]
    for rung in range(_RUNGS):
        try:
            terms = [
                _at_rung(t, full, rung, replaced) if t.label in selected else t
                for t in full.smooths
            ]
            larger = _refit(results, replace(full, smooths=tuple(terms)))
        except ValueError:  # rougher than these data allow
            break
        if larger._smoother.reference_df > 0.6 * results.nobs:
            break
        pvalues.append(_f_test(null, larger).pvalue)
    usable = np.clip([p for p in pvalues if not np.isnan(p)], 1e-300, 0.9)
    if not len(usable):
        return own
    return own._replace(pvalue=float(np.arctan2(1, np.mean(1 / np.tan(np.pi * usable))) / np.pi))


def _refit(results: FitStatistics, problem: Problem) -> FitStatistics:
    frame = replace(results._frame, y=problem.y)
    return FitStatistics(frame, estimate(problem), results.cov_type)


def _at_rung(term: Smooth[Any], problem: Problem, rung: int, replaced: float) -> Smooth[Any]:
    if not isinstance(term.options, LocalOptions):
        least = max(SplineTerm(term).null_dimension, replaced + 1)
        return term.with_options(lam=None, df=least + (0.7, 2.5, 6, 14)[rung])
    top = widest(LocalTerm(term, problem.columns))
    if term.options.nearest:
        return term.with_options(width=top / 2**rung)
    return term.with_options(width=top / 3 / 2 ** (rung / len(top)))


def _f_test(null: FitStatistics, larger: FitStatistics) -> Comparison:
    """Cleveland and Devlin's (1988) F test, with tr(2S - S'S) for the degrees of freedom."""
    df = larger._smoother.reference_df - null._smoother.reference_df
    df_resid = larger.nobs - larger._smoother.reference_df
    gain = max(null.deviance - larger.deviance, 0.0)
    if df < 1e-6 or df_resid < 1e-6:
        return Comparison(max(df, 0.0), np.nan, np.nan)
    scale = dot(larger._pearson, larger._pearson) / df_resid if larger.use_t else 1.0
    if larger.cov_type == "HC3":
        # The noise that matters is that of the rows on which the larger model gains its freedom.
        shares = np.maximum(larger._smoother.leverage - null._smoother.leverage, 1e-12)
        scale = (
            dot(shares, larger._noise.variances * larger._smoother.working.weights) / shares.sum()
        )
    if gain <= larger._rounding:
        return Comparison(df, 0.0, 1.0)
    wald = gain / scale if scale > 0 else np.inf
    # Directions that are only partly fitted vary less than whole ones would. Satterthwaite's
    # correction needs their mean share, which is close to the ratio of the two kinds of df.
    share = min(float(np.clip(1 - (_shrunken(larger) - _shrunken(null)) / df, 0.5, 1)), df)
    pvalue = larger._tail(wald / share, df / share, df_resid)
    return Comparison(df, wald / df if larger.use_t else wald, float(pvalue))


def _shrunken(results: FitStatistics) -> float:
    return sum(curve.reference - curve.edf for curve in results._smoother.test_freedom.values())


def anova(*results: Any) -> pd.DataFrame:
    """Compare nested fits of the same response, each with the one before it.

    Without smooth terms this is the usual F or likelihood-ratio test. Where the larger model's
    smoothing was selected, the p-value allows for that.

    Parameters
    ----------
    *results : SmoothResults
        Two or more, on the same rows, usually from the smallest model up.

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
    if len(results) < 2 or not all(isinstance(result, FitStatistics) for result in results):
        raise ValueError("anova() takes two or more fits, as in anova(small.fit(), large.fit())")
    tests = [Comparison(np.nan, np.nan, np.nan), *map(_step, results, results[1:])]
    sizes = [(r.edf, r.df_resid, r.deviance, r.aic) for r in results]
    return pd.DataFrame(
        [size + test for size, test in zip(sizes, tests)],
        index=pd.Index([result.formula for result in results], name="model"),
        columns=["edf", "df_resid", "deviance", "aic", "df_diff", "statistic", "pvalue"],
    )


def _step(first: FitStatistics, second: FitStatistics) -> Comparison:
    _check_comparable(first, second)

    def size(results: FitStatistics) -> tuple[int, float]:
        written = results._fit.written
        flexible = {key for term in written.smooths for key in term.keys}
        return len(flexible) + len(results._frame.predictor_keys), results.edf

    small, large = sorted([first, second], key=size)
    _check_nested(small, large)
    held = {term.label: term for term in large._problem.smooths}
    chosen = {term.label: term for term in large._fit.written.smooths if term.options.is_selected}
    same = {
        t.label
        for t in small._fit.written.smooths
        if t.label in chosen and t.matches(chosen[t.label])
    }
    shared = tuple(held[t.label] if t.label in same else t for t in small._problem.smooths)
    new = [label for label in chosen if label not in same]
    return compare(large, small._problem.parametric, shared, new, small._problem.columns)


def _check_nested(small: FitStatistics, large: FitStatistics) -> None:
    """Exactly for parametric models; a smooth can come near any function of its predictors."""
    missing = [name for name in small.sources if name not in large.sources]
    if not missing and not large._problem.smooths:
        fitted = small._smoother.fitted
        gap = np.abs(large._smoother.predict(large._problem.query, fitted) - fitted).max()
        missing = ["terms"] * bool(gap > 1e-5 * np.ptp(fitted) + 1e-10 * np.abs(fitted).max())
    if missing:
        raise ValueError(
            f"the fits are not nested: {small.formula!r} has {missing[0]}, which "
            f"{large.formula!r} lacks. Compare them by aic"
        )


def _check_comparable(first: FitStatistics, second: FitStatistics) -> None:
    a, b = first._frame, second._frame
    if len(a.y) != len(b.y):
        raise ValueError(
            f"the fits use different rows ({len(a.y)} and {len(b.y)}); drop the rows that are "
            "missing for either before fitting both"
        )
    pairs: dict[str, Any] = {
        "responses or rows": (a.y, b.y),
        "weights": (a.weights, b.weights),
        "offsets": (a.offset, b.offset),
    }
    for what, (left, right) in pairs.items():
        if not np.array_equal(left, right):
            raise ValueError(f"the fits have different {what}, so they cannot be compared")
    kinds = {
        (families.name(r.family), type(getattr(r.family, "link", None))) for r in (first, second)
    }
    if len(kinds) > 1:
        raise ValueError("the fits have different families or links, so they cannot be compared")
    if (first.rho is None) != (second.rho is None):
        raise ValueError("only one of the fits has ar1=, so they cannot be compared")
