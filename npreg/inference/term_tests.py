"""For each smooth term, the test that it is zero."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.errors import SingularError
from npreg.fitting.backfitting.additive import BackfitSmoother
from npreg.fitting.backfitting.proxy import stand_in
from npreg.fitting.estimate import estimate
from npreg.fitting.levelwise import LevelwiseSmoother
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.inference.coefficients import Test
from npreg.inference.comparison import compare, refit, smoothed_like, without_robustness
from npreg.inference.level_tests import backfitted_tests, separate_tests
from npreg.inference.smooth_tests import smooth_tests
from npreg.inference.statistics import Statistics
from npreg.linalg.covariance import Band
from npreg.parallel import one_blas_thread
from npreg.terms.options import Smooth

#: Wood's test needs the leading eigenvectors of a curve's covariance. They come from subspace
#: iteration, so often, on twice the test's rank and so many more; unless all are as cheap to find.
_ITERATIONS, _SPARE_DIRECTIONS = 6, 30

#: An iteration costs K times the square of the directions. There are no more than this allows, and
#: no fewer than that, as long as they have at most so many entries in all (128 MB).
_MOST_WORK, _LEAST_DIRECTIONS, _MOST_ENTRIES = 1e8, 64, 16_000_000

#: Eigenvalues below this share of the largest are rounding.
_NO_VARIANCE = 1e-13

#: The most coefficients of the spline that stands in for a backfitted term that is being tested.
_LARGEST_STAND_IN = 600


def term_tests(statistics: Statistics) -> dict[str, Test]:
    problem, written = statistics.problem, statistics.fit.written
    tests: dict[str, Test] = {}
    for spline in problem.splines:
        own = _smoothed_without(statistics, spline)
        if problem.randoms and statistics.cov_type == "nonrobust":
            tests |= smooth_tests(own, spline)
        else:
            tests |= {label: _wood_test(own, label) for label in spline.curves}
    if isinstance(statistics.smoother, LevelwiseSmoother):
        return separate_tests(statistics)
    plain = without_robustness(statistics) if problem.locals else statistics
    for term, as_written in zip(problem.locals, written.locals):
        if term.levels:
            tests |= backfitted_tests(plain, term.label, as_written.options.is_selected)
            continue
        tests[term.label] = _local_test(plain, term, [term.label] * as_written.options.is_selected)
    return {label: tests[label] for t in problem.smooths if not t.groups for label in t.curves}


def _smoothed_without(statistics: Statistics, term: Smooth[Any]) -> Statistics:
    """The fit in which to test an interaction. Between correlated predictors its free directions
    can stand in for the bends of the main effects, which selection then smooths away. So, as in a
    score test, their smoothing is chosen under the null hypothesis."""
    problem, margins = statistics.problem, set(term.options.predictors)
    effects = {
        t.label: t
        for t in statistics.fit.written.splines
        if term.main_effects and set(t.options.predictors) < margins and t.options.is_selected
    }
    if not effects:
        return statistics
    others = tuple(effects.get(t.label, t) for t in problem.smooths if t.label != term.label)
    null = estimate(replace(problem, smooths=others)).held
    return smoothed_like(statistics, null, list(effects))


def _local_test(statistics: Statistics, term: Smooth[Any], selected: list[str]) -> Test:
    """Beside other terms it is made on the working response, with splines standing in for the local
    terms, which costs no backfitting. The others' fits are taken off the response first."""
    smoother, problem = statistics.smoother, statistics.problem
    if not isinstance(smoother, BackfitSmoother):
        return compare(statistics, replace(problem, smooths=()), selected)

    def spline(edf: float) -> Smooth[Any]:
        return stand_in(term, edf, problem, _LARGEST_STAND_IN)

    own = [component.term.label for component in smoother.components].index(term.label)
    response = smoother.working.response - smoother.parts.sum(axis=0) + smoother.parts[own]
    tested = {term.label: spline(smoother.components[own].smoother.reference_df)}
    linear = problem.working_model(replace(smoother.working, response=response))
    linear = linear.with_smooths(smoother.proxy.stand_ins | tested)
    null = replace(linear, smooths=tuple(t for t in linear.smooths if t.label != term.label))
    least = 2 ** len(term.keys)
    try:
        full = refit(statistics, linear)
        return compare(full, null, selected, lambda _, times: spline(least << times))
    except SingularError:  # of the stand-ins, though the model itself could be fitted
        return Test(np.nan, np.nan, np.nan)


@one_blas_thread
def _wood_test(statistics: Statistics, label: str) -> Test:
    """Wood (2013, Biometrika 100): a Wald test through a pseudo-inverse of fractional rank."""
    smoother = statistics.smoother
    assert smoother.block is not None
    rank = smoother.curves[label].reference
    rows, is_cut_short = _leading_combinations(smoother.block, label, rank)
    covariance, curve = (
        statistics.spread(smoother.coefficient_covariance, rows),
        rows @ smoother.block.coefficients,
    )
    if not np.isfinite(covariance).all() or not len(rows):
        return Test(rank, np.nan, np.nan)
    if curve @ curve <= statistics.negligible:
        return Test(rank, 0.0, 1.0)
    variances, directions = np.linalg.eigh(covariance)
    available = int((variances > _NO_VARIANCE * variances[-1]).sum())
    if available == 0:
        return Test(rank, np.inf, 0.0)
    z = (curve @ directions)[::-1][:available] / np.sqrt(variances[::-1][:available])
    rank = float(np.clip(rank, 1, np.inf if is_cut_short else available))
    chosen = 0.0
    if statistics.dependence is not None:  # half of its degrees of freedom are kept
        rank = min(rank, max(statistics.dependence.freedom // 2, 1))
        # A lambda that was chosen from so few units costs one more, once it has bent the curve.
        term = next(t for t in statistics.fit.written.splines if label in t.curves)
        chosen = term.options.is_selected * float(np.clip(smoother.curves[label].edf - 1, 0, 1))
    whole, fraction, z = int(rank), rank % 1, np.pad(z, (0, int(rank) + 1))
    wald = z[:whole] @ z[:whole] + fraction * z[whole] ** 2
    cross = np.sqrt(2 * fraction * (1 - fraction)) * z[whole - 1] * z[whole]
    # The sign of the cross term is arbitrary, so both are averaged.
    pvalue = statistics.curve_tail(np.array([wald - cross, wald + cross]), rank + chosen).mean()
    return Test(rank, wald / rank if statistics.is_studentised else wald, float(pvalue))


def _leading_combinations(block: PenalisedSmoother, label: str, rank: float) -> tuple[Array, bool]:
    """Combinations of the coefficients that give a curve's coordinates in functions that are
    orthonormal on the rows; and whether their cost cut those short. They always span the fitted
    curve, so that the test then loses nothing of it, and errs on the safe side."""
    solution, place = block.solution, block.design.blocks[label].place
    size, means = place.stop - place.start, solution.means
    whole: Any = solution.gram
    gram = whole if isinstance(whole, Band) else whole[place, place]

    def combinations(basis: Array) -> Array:
        weighted = gram @ basis
        values, vectors = np.linalg.eigh(basis.T @ weighted)
        kept = values > 10 * _NO_VARIANCE * values[-1]
        rows = np.zeros((kept.sum(), block.design.width))
        rows[:, place] = (weighted @ (vectors[:, kept] / np.sqrt(values[kept]))).T
        return rows if means is None else rows - np.outer(rows.sum(axis=1), means)

    def centred(coefficients: Array) -> Array:
        own = coefficients[place] if means is None else coefficients - means @ coefficients
        return own / np.maximum(np.linalg.norm(own, axis=0), 1e-300)

    wanted = 2 * math.ceil(rank) + _SPARE_DIRECTIONS
    affordable = max(_LEAST_DIRECTIONS, int(math.sqrt(_MOST_WORK / size)))
    count = min(wanted, affordable, _MOST_ENTRIES // size)
    if size <= affordable:
        return combinations(np.eye(size)), False
    basis = np.random.default_rng(0).standard_normal((size, count))
    for _ in range(_ITERATIONS):
        basis = centred(solution.posterior @ combinations(basis).T)
    return combinations(np.c_[basis, centred(solution.coefficients)]), count < wanted
