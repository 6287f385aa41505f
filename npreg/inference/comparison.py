"""Tests between nested models that stay valid when the smoothing was chosen from the data.

A selected fit has already looked for whatever it is then credited with, so its F test rejects too
often. The larger model is therefore tested at fixed smoothings that double its degrees of freedom
(after Baraud, Huet and Laurent 2003), and the p-values are merged by the Cauchy combination (Liu
and Xie 2020), which holds however they are correlated.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.dependence import Clustering
from npreg.fitting.estimate import estimate
from npreg.fitting.problem import Problem
from npreg.fitting.selection.widths import widest
from npreg.inference.coefficients import Test, wald_test
from npreg.inference.statistics import NO_DF, Statistics
from npreg.parallel import dot
from npreg.terms.local import LocalTerm
from npreg.terms.options import LocalOptions, Smooth
from npreg.terms.spline import SplineTerm

#: There are at least these many smoothings. They go on until they are as rough as the selected one,
#: or spend this share of the rows, past which too few are left to estimate the noise.
_LEAST_DOUBLINGS, _MOST_SPENT = 4, 0.6

#: A search tries fewer fits than there are rows, which gives a Bonferroni bound. Below this, that
#: bound is the answer, and nothing need be refitted.
_BEYOND_DOUBT = 1e-10

#: A p-value near 1 would cancel a small one in the Cauchy combination.
_GREATEST_PVALUE = 0.9

#: More clusters than this are merged for a test between smooth fits, which smooths each in turn.
_MOST_BUNDLES = 60

#: The fixed smoothing of a term at each doubling.
Doubling = Callable[[Smooth[Any], int], Smooth[Any]]


def refit(like: Statistics, problem: Problem) -> Statistics:
    return Statistics(estimate(problem), like.cov_type)


def smoothed_like(statistics: Statistics, other: Problem, labels: list[str]) -> Statistics:
    """The same model, with these terms as another fit holds them."""
    problem = statistics.problem.with_smooths(
        {t.label: t for t in other.smooths if t.label in labels}
    )
    scales = problem.noise_scales | {k: v for k, v in other.noise_scales.items() if k in labels}
    fit = estimate(replace(problem, noise_scales=scales))
    return Statistics(replace(fit, written=statistics.fit.written), statistics.cov_type)


def without_robustness(statistics: Statistics) -> Statistics:
    """The plain fit to a robust fit's pseudo-values (Cleveland, Grosse and Shyu 1992)."""
    if not statistics.problem.robust_passes:
        return statistics
    rows = statistics.rows.replaced(y=statistics.mean + statistics.pseudo_errors)
    return refit(statistics, replace(_plain(statistics.problem), rows=rows))


def _plain(problem: Problem) -> Problem:
    return problem.with_smooths({t.label: t.with_options(robust=0) for t in problem.locals})


def compare(
    larger: Statistics, smaller: Problem, selected: list[str], doubling: Doubling | None = None
) -> Test:
    """Test a plain fit against the terms of a smaller problem, on the larger one's rows. `selected`
    names the larger one's terms that were chosen from the data, and are not among the smaller's."""
    full = larger.problem
    rows = full.rows
    if smaller.rows.sample.whole.columns.keys() - rows.sample.whole.columns.keys():
        rows = rows.replaced(columns=smaller.rows.whole.columns | rows.whole.columns)
    parametric = smaller.parametric if smaller.parametric.terms else full.parametric.constant()
    null = refit(
        larger, _plain(replace(full, rows=rows, parametric=parametric, smooths=smaller.smooths))
    )
    own = _f_test(null, larger)
    if not selected:
        return own
    if own.pvalue * larger.observations < _BEYOND_DOUBT:
        return own._replace(pvalue=own.pvalue * larger.observations)
    shared = {term.label for term in full.smooths} - set(selected)
    replaced = [label for t in smaller.smooths if t.label not in shared for label in t.curves]
    start = sum(null.smoother.test_freedom[label].edf for label in replaced)
    doubling = doubling or (lambda term, times: _doubled(term, times, full, start))
    pvalues, spent = [], 0.0
    for times in count():
        try:
            terms = {t.label: doubling(t, times) for t in full.smooths if t.label in selected}
            fixed = refit(larger, full.with_smooths(terms))
        except ValueError:  # rougher than the data or the basis allow
            break
        before, spent = spent, _spent(fixed)
        if spent > _MOST_SPENT * larger.observations:
            break
        pvalues.append(_f_test(null, fixed).pvalue)
        is_rough_enough = spent >= _spent(larger) or spent < before + 1
        if times + 1 >= _LEAST_DOUBLINGS and is_rough_enough:
            break
    return combined(own, pvalues)


def _spent(statistics: Statistics) -> float:
    """The reference df of all but the random effects."""
    smoother, terms = statistics.smoother, statistics.problem.randoms
    return smoother.reference_df - sum(smoother.curves[term.label].reference for term in terms)


def combined(own: Test, pvalues: list[float]) -> Test:
    """A test, with the Cauchy combination of these p-values for its own."""
    usable = np.clip([p for p in pvalues if not np.isnan(p)], 1e-300, _GREATEST_PVALUE)
    if not len(usable):
        return own
    return own._replace(pvalue=float(np.arctan2(1, np.mean(1 / np.tan(np.pi * usable))) / np.pi))


def _doubled(term: Smooth[Any], times: int, problem: Problem, replaced: float) -> Smooth[Any]:
    """A spline gets 1, 2, 4... degrees of freedom more than it has anyway. A window halves."""
    if not isinstance(term.options, LocalOptions):
        term = replace(term, shrinks=False)
        free = SplineTerm(term).space.null_space.shape[1]
        if term.main_effects:  # which have taken most of those directions
            free = len(replace(term, shrinks=True).shrunk_powers)
        least = max(free, replaced + 1)
        return term.with_options(lam=None, df=least + 2**times)
    top = widest(LocalTerm(term, problem.rows))
    if term.options.nearest:
        return term.with_options(width=top / 2**times)
    # A third of the widest bandwidth is about as wide as a span of 1.
    return term.with_options(width=top / 3 / 2 ** (times / len(top)))


def _f_test(null: Statistics, larger: Statistics) -> Test:
    """Cleveland and Devlin's (1988) F test, with tr(2S - S'S) for the degrees of freedom."""
    df = larger.smoother.reference_df - null.smoother.reference_df
    df_resid = larger.observations - larger.smoother.reference_df
    gain = max(null.deviance - larger.deviance, 0.0)
    if is_mixed := bool(larger.problem.randoms):
        gain, df, df_resid = _marginal_gain(null, larger)
    if df < NO_DF or df_resid < NO_DF:
        return Test(max(df, 0.0), np.nan, np.nan)
    if gain <= larger.negligible:
        return Test(df, 0.0, 1.0)
    shared = _shared(null, larger) if is_mixed else []
    is_parametric = all(len(s.problem.smooths) == len(shared) for s in (larger, null))
    if larger.problem.is_categorical and larger.cov_type != "nonrobust":
        raise ValueError(
            f"anova() cannot compare categorical fits under cov_type={larger.cov_type!r}; see "
            "wald_test_terms(), wald_test() and terms"
        )
    is_parametric &= not larger.problem.is_categorical
    if is_parametric and (larger.cov_type != "nonrobust" or is_mixed):
        return wald_test(larger, _restrictions(null, larger, round(df)))
    if larger.clusters == 1:  # as one level of a local term can have
        return Test(df, np.nan, np.nan)
    if larger.dependence is not None:
        return _dependent_test(null, larger, df)
    scale = larger.pearson / df_resid if larger.use_t and not is_mixed else larger.scale
    if larger.cov_type != "nonrobust":
        scale = _noise_of_gain(null, larger)
    wald = gain / scale if scale > 0 else np.inf
    # Directions that are only partly fitted vary less than whole ones would. Satterthwaite's
    # correction needs their mean share, which is close to the ratio of the two kinds of df.
    share = 1.0 if is_mixed else 1 - (_shrunken(larger) - _shrunken(null)) / df
    share = min(float(np.clip(share, 0.5, 1)), df)
    pvalue = larger.tail(wald / share, df / share, df_resid)
    return Test(df, wald / df if larger.use_t else wald, float(pvalue))


def _noise_of_gain(null: Statistics, larger: Statistics) -> float:
    """That of the rows on which the larger model gains its freedom."""
    own, other, smoother = larger.smoother.leverage, null.smoother.leverage, larger.smoother
    variances: Any = larger.noise.variances

    def summarise(chunk: Chunk) -> Array:
        shares = np.maximum(chunk.own(own) - chunk.own(other), 1e-12)
        noise = chunk.own(variances) * smoother.working_at(chunk).weights
        return np.array([dot(shares, noise), shares.sum()])

    return float(np.divide(*larger.rows.reduce(summarise)))


def _shared(null: Statistics, larger: Statistics) -> list[Smooth[Any]]:
    known = {term.label: term for term in null.problem.penalised}
    return [t for t in larger.problem.penalised if t.label in known and t.matches(known[t.label])]


def _marginal_gain(null: Statistics, larger: Statistics) -> tuple[float, float, float]:
    """Random effects are part of the errors. So the fits are compared by their penalised deviances,
    whose difference is expected to be the edf that the terms they do not share have gained."""
    shared = _shared(null, larger)

    def measures(statistics: Statistics) -> Array:
        smoother, block, terms = (
            statistics.smoother,
            statistics.smoother.block,
            statistics.problem.penalised,
        )
        assert block is not None
        lams: dict[str, Any] = {
            setting.name: setting.held for t in terms for setting in t.settings()
        }
        penalty = block.coefficients @ block.own_priors(lams)(block.coefficients)
        edf = smoother.edf - sum(smoother.curves[k].edf for term in shared for k in term.curves)
        return np.array([-statistics.deviance - penalty, edf])

    gain, df = measures(larger) - measures(null)
    block, df_resid = larger.smoother.block, larger.df_resid
    added = [label for t in larger.problem.splines if t not in shared for label in t.curves]
    if block is not None and larger.satterthwaite is not None and added:
        own = np.zeros(block.design.width)
        own[np.r_[tuple(block.design.blocks[label].place for label in added)]] = 1
        curves = own * (block.solution.gram @ (own * block.coefficients))
        df_resid = larger.satterthwaite.of_test(curves[None]) if curves.any() else df_resid
    return max(gain, 0.0), df, df_resid


def _restrictions(null: Statistics, larger: Statistics, count: int) -> Array:
    """Combinations of the larger fit's coefficients that are 0 just where the null model holds."""
    block: Any = larger.smoother.block
    plain = null.smoother
    design, rows = block.design, []
    sizes, is_fixed = np.sqrt(block.solution.gram.diagonal()), np.ones(design.width)
    is_fixed[sum(term.size for term in design.parametric.terms) :] = 0

    def left_by_null(coefficients: Array) -> Array:
        values = block.on_rows(coefficients)
        fitted = plain.smoothed(null.rows, lambda chunk: chunk.own(values)[None])
        return null.rows.map(lambda c: plain.working_at(c).weights * (c.own(values) - fitted(c)[0]))

    for mix in np.random.default_rng(0).standard_normal((count, design.width)):
        rows.append(
            block.moment(left_by_null(is_fixed * (block.solution.posterior @ (sizes * mix))))
        )
    combinations = is_fixed * np.array(rows)  # made uncorrelated, so that the test loses no digits
    values, vectors = np.linalg.eigh(combinations @ (block.solution.posterior @ combinations.T))
    return (vectors / np.sqrt(values)).T @ combinations


def _dependent_test(null: Statistics, larger: Statistics, df: float) -> Test:
    """The squared distance between the two fits, over what the errors of each cluster alone would
    make it. Its degrees of freedom are Satterthwaite's (Rao and Scott 1984), so that no estimated
    covariance is inverted. Of two ways of clustering, the less significant counts."""
    from scipy.special import fdtrc

    assert larger.dependence is not None
    working_at = larger.smoother.working_at

    def products_of_gaps(responses: Callable[[Chunk], Array]) -> Array:
        own, other = (s.smoother.smoothed(s.rows, responses) for s in (larger, null))

        def summarise(chunk: Chunk) -> Array:
            gaps = np.array(list(map(working_at(chunk).whiten, own(chunk) - other(chunk))))
            return gaps @ gaps.T

        return larger.rows.reduce(summarise)

    def by_bundle(bundles: Clustering, errors: Any, chunk: Chunk) -> Array:
        return chunk.own(errors) * (chunk.own(bundles.codes) == np.arange(bundles.units)[:, None])

    squares, tests = products_of_gaps(lambda chunk: working_at(chunk).response[None]).item(), []
    for way, noise in zip(larger.dependence.ways, larger.noises):
        bundles = way.bundled(_MOST_BUNDLES)  # runs of a series stand for clusters
        products = products_of_gaps(partial(by_bundle, bundles, noise.errors))
        ratio = squares / products.trace()
        freedom = products.trace() ** 2 / (products**2).sum()
        tests.append(Test(df, ratio, float(fdtrc(freedom, bundles.units - 1, ratio))))
    worst = max(tests, key=lambda test: test.pvalue)
    return worst if larger.is_studentised else worst._replace(statistic=worst.statistic * df)


def _shrunken(statistics: Statistics) -> float:
    return sum(curve.reference - curve.edf for curve in statistics.smoother.test_freedom.values())
