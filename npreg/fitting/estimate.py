"""From a problem to a fit: place the knots, run PIRLS, grow the bases, and hold the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.data.source import is_in_memory
from npreg.fitting.backfitting.additive import Additive
from npreg.fitting.binned import binned
from npreg.fitting.design_effects import at_design_effects
from npreg.fitting.fitter import Fitter
from npreg.fitting.levelwise import Levelwise, is_levelwise
from npreg.fitting.lone_local import LoneLocal
from npreg.fitting.penalised import PenalisedFitter, penalised_term
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.piloted import needs_pilot, of_all_rows, started_from
from npreg.fitting.pirls import Outcome, Pirls, Predictors
from npreg.fitting.problem import Problem
from npreg.fitting.resistant import resistant_location, started
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.duplicates import without_copies
from npreg.fitting.selection.growth import Growth, can_grow
from npreg.fitting.selection.search import Choice, Trace
from npreg.fitting.shaped import check_shapes, with_shapes
from npreg.fitting.smoother import Smoother
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.likelihood import Information
from npreg.parallel import one_blas_thread
from npreg.terms.levels import local_term
from npreg.terms.options import SplineOptions

_GROWTH_ROUNDS = 12

#: One model is clearly better than another if -2 log L is lower by this: a Bayes factor of 150.
_CLEARLY_BETTER = 10.0

#: Under separation each step moves the linear predictor by about 1. Otherwise it has stopped.
_STILL_MOVING = 0.05


@dataclass(frozen=True, eq=False)
class Report:
    """How the fitting went."""

    criterion: str
    converged: bool = True  # PIRLS
    search_converged: bool = True
    separated: bool = False
    rough: tuple[str, ...] = ()
    distinct_rows: int | None = None  # if copied rows were merged to choose the smoothing
    requantiled: tuple[str, ...] = ()  # terms whose default knots gave way to quantiles
    separated_levels: tuple[tuple[str, int], ...] = ()  # factors and codes


@dataclass(frozen=True, eq=False)
class Fit:
    written: Problem
    held: Problem  # with every knot, lambda, span, bandwidth and family parameter filled in
    smoother: Smoother
    traces: Callable[[], list[Trace]]
    report: Report


def estimate(problem: Problem) -> Fit:
    return estimate_jointly([problem])[0]


@one_blas_thread  # its idle threads would spin against those of the passes over the rows
def estimate_jointly(problems: Sequence[Problem]) -> list[Fit]:
    """A fit for each linear predictor of one likelihood."""
    for problem in problems:
        _check(problem)
        check_shapes(problem)
    if is_in_memory(problems[0].rows):
        fits = _unconstrained(problems)
    elif problems[0].locals:
        return [binned(problems[0], estimate)]
    else:
        (problem,), rows = problems, problems[0].rows
        if rows.sample.survey.rows == rows.survey.rows:
            fit = of_all_rows(problem, _unconstrained([problem.on_sample()])[0])
        else:
            (fit,) = _unconstrained(problems)
        fits = [replace(fit, smoother=settled(fit.smoother, fit.held))]
    return _constrained(fits) if any(problem.shaped for problem in problems) else fits


def _constrained(fits: list[Fit]) -> list[Fit]:
    """With the shapes, at the smoothing and the family's parameters of the fits without them."""
    fitters = [with_shapes(fitter_for(fit.held), fit.smoother) for fit in fits]
    is_sound = fits[0].report.converged and not fits[0].report.separated
    start = partial(_predictors, [fit.smoother for fit in fits]) if is_sound else None
    return [_ended(fit, outcome) for fit, outcome in zip(fits, Pirls(fitters, start).run())]


def _unconstrained(problems: Sequence[Problem]) -> list[Fit]:
    is_selecting = any(t.options.is_selected for problem in problems for t in problem.smooths)
    if is_selecting and problems[0].dependence is not None and problems[0].validation is None:
        return at_design_effects(problems, _grow_series)
    copies = without_copies(problems) if is_selecting else None
    if copies is None:
        return _grow_series(problems)
    rows, times = copies
    chosen = _grow([replace(_with_spans(problem), rows=rows) for problem in problems])[0]
    final = _grow([_for_copies(problem, fit, times) for problem, fit in zip(problems, chosen)])[0]
    return [
        Fit(
            p,
            last.held,
            last.smoother,
            fit.traces,
            replace(fit.report, distinct_rows=rows.survey.rows),
        )
        for p, fit, last in zip(problems, chosen, final)
    ]


def _with_spans(problem: Problem) -> Problem:
    """In place of counts of neighbours, which hold only for all the rows."""
    counted = (local_term(t, problem.rows) for t in problem.locals if t.options.k is not None)
    spans = {t.smooth: np.hstack([part.options.held_width for part in t.parts]) for t in counted}
    return problem.with_smooths(
        {t.label: t.with_options(width=w, k=None) for t, w in spans.items()}
    )


def _for_copies(problem: Problem, chosen: Fit, times: int) -> Problem:
    """With the smoothing chosen on the distinct rows, and the penalties scaled to match."""
    smooths = tuple(
        held.with_options(lam=np.asarray(held.options.lam) * times)
        if isinstance(held.options, SplineOptions) and written.options.lam is None
        else held
        for written, held in zip(problem.smooths, chosen.held.smooths)
    )
    return replace(problem, smooths=smooths)


def _check(problem: Problem) -> None:
    survey, is_plain = problem.rows.survey, isinstance(problem.likelihood, Gaussian)
    for term in problem.splines:
        if survey.rows < (least := max(3, max(term.options.p) + 1)):
            raise ValueError(f"{term.label} needs at least {least} rows, and has {survey.rows}")
    for effect in problem.randoms:
        options, likelihood = effect.options, problem.likelihood
        is_single = options.count == survey.observations and not options.predictors
        is_free = problem.known_scale is None or not likelihood.is_exponential
        is_free &= survey.weight == survey.observations
        if (
            is_single
            and options.is_selected
            and (is_free or getattr(likelihood, "is_binary", False))
        ):
            raise ValueError(
                f"{effect.label} has a level for each row, so its effects cannot be told from the "
                "noise. Name a column whose labels repeat"
            )
    if problem.is_categorical and problem.locals:
        raise ValueError(
            f"{problem.locals[0].label} is a local term, which cannot be fitted to a response of "
            "several levels; use s() or te()"
        )
    if problem.is_categorical and Criterion.of(problem).name == "cv":
        raise ValueError("select='cv' is not for a response of several levels; use 'reml' or 'gcv'")
    robust = [term.label for term in problem.locals if term.options.robust]
    if robust and (problem.predictor or not is_plain):
        raise ValueError(f"{robust[0]}: robust= is for the mean of a Gaussian response")
    if problem.validation is not None:
        if not any(term.options.is_selected for term in problem.smooths):
            raise ValueError(
                "validation= chooses the smoothing, but none is left to choose; use pse()"
            )
        if not is_plain or (problem.locals and not (problem.is_lone or is_levelwise(problem))):
            raise ValueError(
                "validation= is for Gaussian models with one local term alone, or with splines and "
                "parametric terms; compare other fits by their pse()"
            )


def fitter_for(problem: Problem) -> Fitter:
    splines = list(map(penalised_term, problem.penalised))
    locals_: list[Any] = [local_term(term, problem.rows) for term in problem.locals]
    if not locals_:
        return PenalisedFitter(problem, splines)
    if is_levelwise(problem):
        return Levelwise(problem, locals_[0])
    return (
        LoneLocal(problem, locals_[0]) if problem.is_lone else Additive(problem, splines, locals_)
    )


def _grow_series(problems: Sequence[Problem]) -> list[Fit]:
    """From a small basis, AR(1) errors can pass for a wiggly signal. If the basis that independent
    errors call for explains the data better, start again from that one."""
    (fits, outcome, _), problem = _grow(problems), problems[0]
    likelihood = problem.likelihood
    if likelihood.theta_starts() and any(map(can_grow, problem.splines)):
        independent = replace(likelihood, rho=0.0, estimates=False)  # type: ignore[call-arg]
        _, rival_outcome, rival = _grow([replace(problem, likelihood=independent)])
        if rival_outcome.restricted() < outcome.restricted() - _CLEARLY_BETTER:
            return _grow(problems, rival)[0]
    return fits


def _grow(
    problems: Sequence[Problem], first: Growth | None = None
) -> tuple[list[Fit], Outcome, Growth]:
    written, pilot = problems, None
    if needs_pilot(problems[0]):
        (pilot,), _, first = _grow([problems[0].on_sample()])
        problems = [started_from(problems[0], pilot)]
    likelihood, start = problems[0].likelihood, problems[0].start
    if likelihood.needs_location:
        location = problems[0].location or resistant_location(problems[0], estimate)
        likelihood, own_start = started(problems[0], location)
        start = start or own_start
        problems = [
            replace(problems[0], likelihood=likelihood, location=location, pilot=location.smooths)
        ]
    if pilot and first:
        on_all = settled(pilot.smoother, replace(pilot.held, rows=problems[0].rows))
        growths = [first.continued(problems[0], pilot.smoother.block, on_all.block)]
    else:
        growths = [first.restarted(p) if first else Growth(p) for p in problems]
    for _ in range(_GROWTH_ROUNDS):
        fitters = [fitter_for(replace(g.placed(), likelihood=likelihood)) for g in growths]
        guesses = [growth.starts for growth in growths]
        outcomes = Pirls(fitters, start, guesses).run(any(g.is_pilot for g in growths))
        changed = [g.advance(o.smoother.block, o.likelihood) for g, o in zip(growths, outcomes)]
        if not any(changed):
            break
        if outcomes[0].converged and outcomes[0].last is None:
            start = partial(_predictors, [outcome.smoother for outcome in outcomes])
            likelihood = outcomes[0].likelihood
    placed = (fitter.problem for fitter in fitters)
    fits = [_hold(*parts) for parts in zip(written, growths, placed, outcomes)]
    return fits, outcomes[0], growths[0]


def _predictors(smoothers: list[Smoother], chunk: Chunk) -> list[Array]:
    first, *others = (smoother.predictors_at(chunk) for smoother in smoothers)
    return [chunk.plus_offset(first), *others]


def _hold(written: Problem, growth: Growth, placed: Problem, outcome: Outcome) -> Fit:
    choice, smoother = outcome.choice, outcome.smoother
    _check_noise(placed, choice)
    if (likelihood := outcome.likelihood).needs_location:
        whole = placed.rows.sample.whole
        likelihood.check(whole, likelihood.mean(whole.plus_offset(smoother.at(whole))))
    smooths = tuple(term.held_at(choice.values) for term in placed.smooths)
    held = replace(
        placed, smooths=smooths, likelihood=likelihood.held(), validation=None, start=None
    )
    report = Report(
        Criterion.of(placed).name,
        search_converged=choice.converged,
        rough=choice.rough,
        requantiled=growth.requantiled(),
    )
    return _ended(Fit(written, held, smoother, choice.traces, report), outcome)


def _ended(fit: Fit, outcome: Outcome) -> Fit:
    """With the smoother that PIRLS reached, and how it got there."""
    held, smoother = fit.held, outcome.smoother
    levels = None if outcome.last is None else _separation(held, outcome.last, smoother)
    report = replace(
        fit.report,
        converged=outcome.converged,
        separated=levels is not None or outcome.ran_off,
        separated_levels=levels or (),
    )
    if len(held.likelihood.scales) == 1:
        smoother = settled(smoother, held)
    return replace(fit, smoother=smoother, report=report)


def _check_noise(problem: Problem, choice: Choice) -> None:
    """A variance is a ratio to the noise's, and means nothing once that has run out of range."""
    estimated = [term for term in problem.randoms if term.options.is_selected]
    if not estimated or problem.known_scale is not None or not hasattr(choice.objective, "system"):
        return
    lowest = dict(zip(choice.objective.system.solver.lambdas, np.exp(choice.objective.low)))
    for term in estimated:
        name = term.parameter_labels()[0]
        if not term.options.is_curve and choice.values[name] < 1.01 * lowest[name]:
            raise ValueError(
                f"{term.label} leaves no noise: the response does not vary within its levels, but "
                "for the other terms. Keep one row for each level, and leave it out"
            )


def settled(smoother: Smoother, held: Problem) -> Smoother:
    """With a working problem that follows from the coefficients alone, as a loaded fit's does."""
    if not isinstance(smoother, PenalisedSmoother):
        return smoother
    design, solution, likelihood = smoother.design, smoother.solution, held.likelihood

    def working_at(chunk: Chunk) -> Working:
        etas = []
        if held.is_categorical:
            etas = [chunk.plus_offset(design.predictors_at(chunk, solution.coefficients))]
        elif not likelihood.is_quadratic:
            etas = [chunk.plus_offset(design.times_at(chunk, solution.coefficients))]
        return likelihood.linearise(chunk, etas, Information.EXPECTED).workings[0]

    return smoother.on(held, working_at)


def _separation(
    problem: Problem, last: Predictors, smoother: Smoother
) -> tuple[tuple[str, int], ...] | None:
    """If means at the edge of their range are still moving: the levels all of whose rows are."""
    bounds = problem.rows.survey.bounds
    factors = list(dict.fromkeys(key for t in problem.parametric.terms for key in t.factors))

    def tally(chunk: Chunk) -> tuple[Any, ...]:
        eta = last(chunk)[0]
        moves = np.atleast_2d(chunk.plus_offset(smoother.predictors_at(chunk)) - eta)
        is_moving = np.abs(moves).max(axis=0) > _STILL_MOVING
        is_at_edge = problem.likelihood.is_at_edge(eta)
        kinds = ~is_at_edge, is_at_edge & is_moving
        counts = [
            np.array(
                [np.bincount(chunk.columns[key], kind, int(bounds[key][1]) + 1) for kind in kinds]
            )
            for key in factors
        ]
        return kinds[1].sum(), *counts

    separated, *counts = problem.rows.reduce(tally)
    levels = (
        (key, int(code))
        for key, (inside, outside) in zip(factors, counts)
        for code in np.flatnonzero((inside == 0) & (outside > 0))
    )
    return tuple(levels) if separated else None
