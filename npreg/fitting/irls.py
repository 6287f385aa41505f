"""Penalised IRLS, or local scoring (Hastie and Tibshirani 1990), choosing the smoothing as it goes.

Far from the optimum the steps are Fisher's. Near it they are Newton's, whose weights belong in the
Laplace approximation that REML maximises.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.fitting import families
from npreg.fitting.criteria import Criterion
from npreg.fitting.dense_block import DenseBlock
from npreg.fitting.families import Linearised
from npreg.fitting.problem import Problem, Working
from npreg.fitting.search import Choice
from npreg.fitting.smoother import Fitter, Noise, Outcome, Smoother
from npreg.parallel import dot, progress

_MOST_ITERATIONS = 150


def irls(problem: Problem, fitter: Fitter, criterion: Criterion) -> Outcome:
    rows, family = len(problem.y), problem.family
    criterion = replace(criterion, known_scale=families.has_known_scale(family))
    is_dense = isinstance(fitter, DenseBlock)
    # A choice that is still moving after this many steps is cycling, and is held.
    choosing = 100 if is_dense and not criterion.needs_rows else 6
    eta, step = _start(problem)
    choice: Choice | None = None
    smoother: Smoother | None = None
    is_near = rechecked = converged = False
    for iteration in progress(range(_MOST_ITERATIONS), None, "iterating"):
        working = _working(problem, step)
        scale = 1.0 if criterion.known_scale else max(step.deviance / rows, 1e-24 * step.size)
        if choice is None or iteration < choosing:
            adapted = _adapted(criterion, problem, step, scale) if is_near else criterion
            choice = fitter.choose(working, adapted, choice)
        smoother = fitter.smoother(working, choice, smoother)
        move = problem.plus_offset(smoother.fitted) - eta
        change = dot(move * step.weights, move) / scale  # in squared standard errors
        is_near = is_near or (iteration > 0 and change < 0.02 * rows)
        eta, step = _advance(problem, eta, move, step, is_near and is_dense, is_first=not iteration)
        if problem.estimates_alpha and iteration:
            variances = smoother.variance(problem.query, Noise()) if is_dense else 0 * eta
            family = families.improve_alpha(
                problem.family, problem.y, problem.weights, eta, variances
            )
            change += np.log(family.alpha / problem.family.alpha) ** 2
            problem = replace(problem, family=family)
            step = _linearise(problem, eta, is_near and is_dense)
        converged = iteration > 0 and change < 1e-11 * (rows + 100)
        if choice.memory is not None and is_near and not rechecked:
            # The weights have settled: look once more for a better basin.
            choice, rechecked = replace(choice, memory=choice.memory._replace(is_start=False)), True
        elif converged:
            break
    assert choice is not None
    smoother = fitter.smoother(_working(problem, _linearise(problem, eta, False)), choice)
    separated = _is_separated(family, eta, problem.plus_offset(smoother.fitted))
    return Outcome(problem, choice, smoother, converged, separated)


def _linearise(problem: Problem, eta: Array, newton: bool) -> Linearised:
    return families.linearise(problem.family, problem.y, problem.weights, eta, newton)


def _working(problem: Problem, step: Linearised) -> Working:
    return Working(step.weights, problem.less_offset(step.response), None, step.weight_slopes)


def _start(problem: Problem) -> tuple[Array, Linearised]:
    family = problem.family
    with np.errstate(all="ignore"):
        eta = family.link(family.starting_mu(problem.y) + 1e-3 * (not problem.y.any()))
    step = _linearise(problem, eta, False)
    if not np.isfinite(step.deviance + step.working_rss):
        raise ValueError(f"the {type(family.link).__name__} link cannot start from this response")
    return eta, step


def _adapted(criterion: Criterion, problem: Problem, step: Linearised, scale: float) -> Criterion:
    """The criterion in terms of the deviance, which is near the working rss plus a constant."""
    rows = criterion.rows
    if criterion.name == "reml":
        rows = families.effective_rows(problem.family, problem.weights, scale)
    return replace(criterion, rows=rows, rss_shift=step.deviance - step.working_rss)


def _advance(
    problem: Problem, eta: Array, move: Array, step: Linearised, newton: bool, is_first: bool
) -> tuple[Array, Linearised]:
    """Halve the move until the means are valid and the penalised deviance has not risen.

    The penalty is convex, and the normal equations give its slope at the end of the move, so it
    falls by at least `allowance` on the way.
    """
    allowance = -2 * dot(move * step.weights, step.response - eta - move)
    rounding = 1e-9 * (step.deviance + 1e-9 * step.size)
    for halvings in range(60):
        share = 0.5**halvings
        trial = _linearise(problem, target := eta + share * move, newton)
        has_risen = trial.deviance > step.deviance + share * allowance + rounding
        if np.isfinite(trial.deviance + trial.working_rss) and (is_first or not has_risen):
            return target, trial
    raise ValueError(
        f"the fit leaves the range of the {families.name(problem.family)} family under the "
        f"{type(problem.family.link).__name__} link; try another link, such as the log"
    )


def _is_separated(family: Any, eta: Array, next_eta: Array) -> bool:
    """Means at the edge of their range, which a further step would push on."""
    if not families.has_known_scale(family):
        return False
    mu = families.mean(family, eta)
    edge = np.minimum(mu, 1 - mu) if families.name(family) == "Binomial" else mu
    return bool(((edge < 1e-6) & (np.abs(next_eta - eta) > 0.05)).any())
