"""From a problem to a fit: place the knots, choose the smoothing, grow the bases, and hold it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from npreg.fitting import growth
from npreg.fitting.additive import Additive
from npreg.fitting.banded_block import BandedBlock
from npreg.fitting.criteria import Criterion
from npreg.fitting.dense_block import DenseBlock
from npreg.fitting.duplicates import without_copies
from npreg.fitting.iteration import iterate
from npreg.fitting.lack_of_fit import ResidualBins
from npreg.fitting.lone_local import LoneLocal
from npreg.fitting.problem import Problem, Working
from npreg.fitting.search import Choice, Trace
from npreg.fitting.smoother import Fitter, Outcome, Smoother
from npreg.terms.local import LocalTerm
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.spline import SplineTerm, place_knots

_GROWTH_ROUNDS = 12
_MOST_COEFFICIENTS_COMPARED = 1500


@dataclass(frozen=True, eq=False)
class Report:
    """How the fitting went."""

    criterion: str
    converged: bool = True  # IRLS
    search_converged: bool = True
    separated: bool = False
    rough: tuple[str, ...] = ()
    distinct_rows: int | None = None  # if copied rows were merged to choose the smoothing
    requantiled: tuple[str, ...] = ()  # terms whose default knots gave way to quantiles


@dataclass(frozen=True, eq=False)
class Fit:
    written: Problem
    held: Problem  # with every knot, lambda, span, bandwidth, rho and alpha filled in
    smoother: Smoother
    traces: Callable[[], list[Trace]]
    report: Report


def estimate(problem: Problem) -> Fit:
    _check(problem)
    is_selecting = any(term.options.is_selected for term in problem.smooths)
    copies = without_copies(problem) if is_selecting else None
    if copies is None:
        return _grow(problem) if problem.timeline is None else _grow_series(problem)
    merged, times = copies
    chosen = _grow(merged)
    smooths = [
        held.with_options(lam=held.options.lam * (times if written.options.lam is None else 1))
        if isinstance(held.options, SplineOptions) and held.options.lam is not None
        else held
        for written, held in zip(problem.smooths, chosen.held.smooths)
    ]
    final = _grow(replace(problem, smooths=tuple(smooths)))
    report = replace(chosen.report, distinct_rows=len(merged.y))
    return Fit(problem, final.held, final.smoother, chosen.traces, report)


def assemble(held: Problem, working: Working) -> Smoother:
    """The smoother of a held problem. Every fit ends in this same calculation."""
    fitter = _fitter(held)
    return fitter.smoother(working, fitter.choose(working, Criterion("reml", len(held.y))))


def _check(problem: Problem) -> None:
    size = abs(problem.y[:: 1 + len(problem.y) // 1000]).max()
    if size and not 1e-60 < size < 1e60:
        raise ValueError(f"the response is of size {size:.0e}, so its squares overflow; rescale it")
    for term in problem.splines:
        if len(problem.y) < (least := max(3, max(term.options.p) + 1)):
            raise ValueError(f"{term.label} needs at least {least} rows, and has {len(problem.y)}")
    robust = [term.label for term in problem.locals if term.options.robust]
    if robust and problem.family is not None:
        raise ValueError(f"{robust[0]}: robust= is for a Gaussian response")
    if problem.timeline is not None and (problem.family is not None or problem.locals):
        cause = (
            f"{problem.locals[0].label} is a local term" if problem.locals else "it has a family"
        )
        raise ValueError(
            f"ar1= is for Gaussian models of splines and parametric terms, but {cause}"
        )
    if problem.validation is not None:
        if not any(term.options.is_selected for term in problem.smooths):
            raise ValueError(
                "validation= chooses the smoothing, but none is left to choose; use pse()"
            )
        if problem.family is not None or (problem.locals and not _is_lone(problem)):
            raise ValueError(
                "validation= is for Gaussian models with one local term alone, or with splines and "
                "parametric terms; compare other fits by their pse()"
            )


def _is_lone(problem: Problem) -> bool:
    return len(problem.smooths) == 1 and problem.parametric.is_constant


def _fitter(problem: Problem) -> Fitter:
    splines = [SplineTerm(term) for term in problem.splines]
    locals_ = [LocalTerm(term, problem.columns) for term in problem.locals]
    if _is_lone(problem) and locals_:
        return LoneLocal(locals_[0])
    if _is_lone(problem) and splines[0].is_banded and not (problem.family or problem.timeline):
        return BandedBlock(problem, splines[0])
    return Additive(problem, splines, locals_) if locals_ else DenseBlock(problem, splines)


def _grow_series(problem: Problem) -> Fit:
    """From a small basis, AR(1) errors can pass for a wiggly signal. If the basis that independent
    errors call for explains the data better, start again from that one."""
    fit = _grow(problem)
    if problem.rho is None and any(map(growth.can_grow, problem.splines)):
        independent = _grow(replace(problem, timeline=None))
        if is_clearly_better(independent, fit):
            return _grow(problem, independent.held.splines)
    return fit


def is_clearly_better(fit: Fit, rival: Fit) -> bool:
    """By REML, for Gaussian spline models that differ in their bases and their errors."""
    losses = []
    for held in (fit.held, rival.held):
        terms = [SplineTerm(term) for term in held.splines]
        if sum(term.size for term in terms) > _MOST_COEFFICIENTS_COMPARED:
            return False
        block, working = (
            DenseBlock(held, terms),
            held.working(held.weights, held.less_offset(held.y)),
        )
        losses.append(block.reml(working, block.choose(working, Criterion.of(held))))
    return losses[0] < losses[1] - 10


def _grow(problem: Problem, start: Sequence[Smooth[SplineOptions]] = ()) -> Fit:
    criterion = Criterion.of(problem)
    sized = {term.label: growth.first_size(term) for term in problem.splines}
    for term in start:
        if growth.can_grow(written := sized[term.label]):
            sized[term.label] = written.with_options(K=tuple(growth.sizes(term.options)))
    growing = {term.label: 0.0 for term in problem.splines if growth.can_grow(term)}
    bins = {label: ResidualBins(sized[label], problem.columns) for label in growing}
    misfit = None
    for _ in range(_GROWTH_ROUNDS):
        placed = {label: place_knots(term, problem.columns) for label, term in sized.items()}
        current = replace(problem, smooths=tuple(placed.get(t.label, t) for t in problem.smooths))
        fitter = _fitter(current)
        outcome = iterate(current, fitter, criterion)
        larger = {}
        for term in problem.splines:
            if term.label in growing:
                check = growth.check_basis(placed[term.label], bins[term.label], outcome.smoother)
                # If the last step gained nothing, what is left is not this term's to fit.
                if check.edf > 1.03 * growing[term.label] or check.crowding > 1:
                    is_banded = isinstance(fitter, BandedBlock)
                    step = growth.grown(term, sized[term.label], check, problem, is_banded)
                    if step is not None:
                        larger[term.label], growing[term.label] = step, check.edf
        if not larger:
            break
        before, misfit = misfit, growth.Misfit.of(outcome.problem, outcome.smoother)
        if before is not None and misfit.chases_noise(before, len(problem.y)):
            break
        sized |= larger
    requantiled = [t.label for t in problem.splines if _rules(t) != _rules(sized[t.label])]
    return _finish(problem, outcome, criterion, tuple(requantiled))


def _rules(term: Smooth[SplineOptions]) -> list[str]:
    return [rule for rule in term.options.knots if isinstance(rule, str)]


def _finish(
    written: Problem, outcome: Outcome, criterion: Criterion, requantiled: tuple[str, ...]
) -> Fit:
    choice = outcome.choice
    smooths = tuple(_hold(term, choice) for term in outcome.problem.smooths)
    held = replace(outcome.problem, smooths=smooths, estimates_alpha=False, validation=None)
    report = Report(
        criterion.name,
        outcome.converged,
        choice.converged,
        outcome.separated,
        choice.rough,
        requantiled=requantiled,
    )
    return Fit(written, held, outcome.smoother, choice.traces, report)


def _hold(term: Smooth[Any], choice: Choice) -> Smooth[Any]:
    if isinstance(term.options, SplineOptions):
        return term.with_options(lam=choice.values[term.label], df=None, log_lam=None)
    return term.with_options(width=choice.values[term.label], df=None)
