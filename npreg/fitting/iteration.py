"""The loops around a weighted fit: none, robustness weights, AR(1) errors or IRLS."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from npreg.arrays import Array
from npreg.fitting.criteria import Criterion
from npreg.fitting.dense_block import DenseBlock
from npreg.fitting.irls import irls
from npreg.fitting.problem import Problem, Working
from npreg.fitting.search import Choice, minimise
from npreg.fitting.smoother import Fitter, Outcome, Smoother
from npreg.parallel import progress, vectorised


def iterate(problem: Problem, fitter: Fitter, criterion: Criterion) -> Outcome:
    if problem.family is not None:
        return irls(problem, fitter, criterion)
    if problem.timeline is not None and problem.rho is None:
        assert isinstance(fitter, DenseBlock)
        problem = replace(problem, rho=_estimate_rho(problem, fitter))
    working = problem.working(problem.weights, problem.less_offset(problem.y))
    choice = fitter.choose(working, criterion)
    if not problem.robust_passes:
        return Outcome(problem, choice, fitter.smoother(working, choice))
    if any(term.options.is_selected for term in problem.smooths):
        for _ in range(2):
            choice = fitter.choose(_robust_fit(problem, fitter, working, choice).working, criterion)
    return Outcome(problem, choice, _robust_fit(problem, fitter, working, choice))


def _robust_fit(problem: Problem, fitter: Fitter, working: Working, choice: Choice) -> Smoother:
    """Bisquare re-fits (Cleveland 1979). The last checks its approximation afresh."""
    smoother = fitter.smoother(working, choice)
    y, passes = working.response, problem.robust_passes
    negligible = 1e-7 * np.ptp(y) + 1e-14 * abs(working.mean)
    for done in range(1, passes + 1):
        sizes = np.abs(y - smoother.fitted)
        limit = 6 * _median(sizes)
        if limit <= negligible:
            return smoother if done < 3 else fitter.smoother(smoother.working, choice)
        reweighted = Working(_bisquare(sizes, limit, problem.weights), y)
        smoother = fitter.smoother(reweighted, choice, smoother if done < passes else None)
    return smoother


def _median(values: Array) -> float:
    """numpy's own partitions twice, without vector instructions."""
    half = len(values) // 2
    parted = np.partition(values, half)
    return float(parted[half] if len(values) % 2 else (parted[:half].max() + parted[half]) / 2)


@vectorised
def _bisquare(sizes: Array, limit: float, weights: Array) -> Array:
    """In place, with R's cut-offs. The floor leaves a window of outliers its ordinary fit."""
    for i in range(len(sizes)):
        u = sizes[i] / limit
        sizes[i] = weights[i] * (1e-30 if u > 0.999 else (1 - u * u) ** 2 if u > 0.001 else 1.0)
    return sizes


def _estimate_rho(problem: Problem, block: DenseBlock) -> float:
    """By REML, with the lambdas chosen anew at each rho."""
    criterion, y = Criterion("reml", len(problem.y)), problem.less_offset(problem.y)

    def evaluate(points: Array) -> tuple[Array, Array]:
        losses = []
        for rho in progress(np.tanh(points), len(points), "estimating rho"):
            working = replace(problem, rho=float(rho)).working(problem.weights, y)
            losses.append(block.reml(working, block.choose(working, criterion)))
        return np.array(losses), np.zeros(len(points))

    grid = np.array([-2.5, -0.6, 0.0, 0.5, 1.0, 1.6, 2.4, 3.8])
    return float(np.tanh(minimise(evaluate, grid, 2e-3).optimum))
