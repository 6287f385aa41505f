"""For each level of a local term with by=, the test that its curve is zero."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from npreg.fitting.backfitting.additive import BackfitSmoother
from npreg.fitting.backfitting.proxy import level_stand_ins
from npreg.fitting.levelwise import level_problems
from npreg.inference.coefficients import Test
from npreg.inference.comparison import combined, compare, refit, without_robustness
from npreg.inference.statistics import Statistics
from npreg.parallel import one_blas_thread, progress
from npreg.terms.levels import LevelsTerm

#: A selected curve is tested at so many sizes at least, each twice the last.
_LEAST_DOUBLINGS = 4


def separate_tests(statistics: Statistics) -> dict[str, Test]:
    """With no other term, each is the test on that level's rows alone, against their own noise."""
    problem, tests = statistics.problem, {}
    is_selected = statistics.fit.written.locals[0].options.is_selected
    levels = level_problems(problem, LevelsTerm(problem.locals[0], problem.rows))
    for level in progress(levels, len(levels), "testing the levels"):
        label, plain = level.smooths[0].label, without_robustness(refit(statistics, level))
        tests[label] = compare(plain, replace(level, smooths=()), [label] * is_selected)
    return tests


@one_blas_thread
def backfitted_tests(statistics: Statistics, label: str, is_selected: bool) -> dict[str, Test]:
    """Wald tests of splines that stand in for the levels' fits, so that one solution tests them
    all. As in `compare`, a selected smoothing gives way to fixed ones that double."""
    smoother = statistics.smoother
    assert isinstance(smoother, BackfitSmoother)
    place = [component.term.label for component in smoother.components].index(label)
    own: Any = smoother.components[place].smoother
    response = smoother.working.response - smoother.parts.sum(axis=0) + smoother.parts[place]
    working = replace(smoother.working, response=response)

    def tests_at(edfs: Any) -> list[Test]:
        term = level_stand_ins(own.term, statistics.problem, edfs)
        fit = smoother.proxy.with_terms({label: term}, working)
        matrix, tests = statistics.spread(fit.coefficient_covariance, np.eye(fit.design.width)), []
        gram = np.asarray(fit.solution.gram)
        for part in term.parts:
            at = fit.design.blocks[part.label].place
            curve, df = fit.coefficients[at], round(fit.curves[part.label].edf)
            if not df or not np.isfinite(statistics.scale):
                tests.append(Test(df, np.nan, np.nan))
            elif curve @ gram[at, at] @ curve <= statistics.negligible:
                tests.append(Test(df, 0.0, 1.0))
            else:
                variances, directions = (v[..., -df:] for v in np.linalg.eigh(matrix[at, at]))
                wald = float(((curve @ directions) ** 2 / np.maximum(variances, 1e-200)).sum())
                statistic = wald / df if statistics.is_studentised else wald
                tests.append(Test(df, statistic, float(statistics.curve_tail(wald, df))))
        return tests

    edfs = [level.reference_df for level in own.levels]
    tests = tests_at(edfs)
    if is_selected:
        least = 2 ** len(own.term.options.predictors)
        halves = np.array([len(rows) / 2 for rows in own.term.members])
        doublings = max(_LEAST_DOUBLINGS, 1 + int(np.ceil(np.log2(max(edfs) / least))))
        fixed = [tests_at(np.minimum(least << times, halves)) for times in range(doublings)]
        tests = [combined(t, [f.pvalue for f in each]) for t, each in zip(tests, zip(*fixed))]
    return dict(zip(own.curves, tests))
