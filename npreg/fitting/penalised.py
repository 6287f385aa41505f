"""Parametric terms and splines as one penalised least-squares problem, for any solver."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.data.source import RowSource, add
from npreg.errors import SingularError
from npreg.fitting.design import Design
from npreg.fitting.fitter import Step, WorkingRule
from npreg.fitting.layout import block_layout
from npreg.fitting.penalised_smoother import PenalisedSmoother, leverage_of
from npreg.fitting.problem import Problem
from npreg.fitting.selection.by_term import search_by_term
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.lambdas import LambdaObjective, WeightEffect
from npreg.fitting.selection.search import Choice
from npreg.fitting.smoother import Smoother, spare
from npreg.likelihoods.categorical import Categorical
from npreg.limits import (
    LEAST_SQUARES,
    MAX_BAND_REACH,
    MAX_BLOCK_ENTRIES,
    MAX_DENSE_COEFFICIENTS,
    MAX_LAMBDAS,
)
from npreg.linalg.banded import BandedSolver
from npreg.linalg.block import BlockSolver
from npreg.linalg.dense import DenseSolver
from npreg.linalg.grouped import Layout
from npreg.linalg.rows import Rows
from npreg.linalg.solver import Solver, System
from npreg.parallel import dot
from npreg.rounding import rounding_squares
from npreg.terms.local import LocalTerm
from npreg.terms.options import Smooth
from npreg.terms.parametric import ParametricPart, ParametricTerm
from npreg.terms.query import VALUE, Query
from npreg.terms.random import RandomTerm
from npreg.terms.spline import SplineTerm

AnyTerm: TypeAlias = SplineTerm | RandomTerm | LocalTerm

#: How the weights move with the fit is an effect of relative size p / n. With this many rows to a
#: coefficient it moves the fit by under a thousandth of a standard error, and is left out.
_WEIGHT_EFFECT_ROWS = 2000


class Reduced(NamedTuple):
    system: System
    working_at: WorkingRule
    weight_effect: WeightEffect | None


def penalised_term(smooth: Smooth[Any]) -> SplineTerm | RandomTerm:
    return RandomTerm(smooth) if smooth.groups else SplineTerm(smooth)


def band_reach(problem: Problem, terms: Sequence[AnyTerm]) -> int | None:
    """For the banded solver, how many knots lie between a row and the one before it in time. None
    unless there is a lone spline, on which AR(1) errors tie no distant rows together."""
    if not (problem.is_lone and isinstance(terms[0], SplineTerm) and terms[0].is_banded):
        return None

    def widest(chunk: Chunk) -> list[int]:
        rows = terms[0].rows(Query.at(chunk), *VALUE)
        assert chunk.timeline is not None and rows is not None
        first = rows.columns[0].astype(np.intp)
        return [int(np.abs(first - first[chunk.timeline.previous()]).max())]

    reach = max(problem.rows.reduce(widest)) if "rho" in problem.likelihood.parameters else 0
    return reach if reach <= MAX_BAND_REACH else None


def design_and_solver(
    problem: Problem,
    terms: Sequence[AnyTerm],
    reach: int | None,
    layout_of: Callable[[Design, RowSource], Layout | None] = block_layout,
) -> tuple[Design, Solver]:
    parametric = problem.parametric
    if reach is not None:
        design = Design(ParametricPart((), np.empty((0, 0))), terms)
        blocks, slots = list(design.blocks.values()), terms[0].slots
        return design, BandedSolver(blocks, problem.centre, slots, reach, parametric.has_intercept)
    design = Design(parametric, terms)
    layout = layout_of(design, problem.rows)
    _check_size(design, layout, "rho" in problem.likelihood.parameters)
    blocks, centre = list(design.blocks.values()), problem.centre * parametric.has_intercept
    solver = BlockSolver(blocks, centre, layout) if layout else DenseSolver(blocks, centre)
    if len(solver.lambdas) > MAX_LAMBDAS:
        raise ValueError(
            f"the model has {len(solver.lambdas):,} smoothing parameters, past the limit of "
            f"{MAX_LAMBDAS:,}. The curves of fs(x, g) share theirs, at any number of levels"
        )
    return design, solver


def _check_size(design: Design, layout: Layout | None, has_ar1: bool) -> None:
    grouped, size, positions = (layout.grouped, *layout[1:]) if layout else (0, 0, None)
    starts = design.starts if positions is None else positions[design.starts]
    border = [term for term, start in zip(design.terms, starts) if start >= grouped]
    if (width := sum(term.size for term in border)) > MAX_DENSE_COEFFICIENTS:
        largest = max(border, key=lambda term: term.size)
        raise ValueError(
            f"the model has {width:,} coefficients{' beside its largest factor' * bool(layout)}, "
            f"{largest.size:,} of them in {largest.label}, past the limit of "
            f"{MAX_DENSE_COEFFICIENTS:,}. Lower K or merge levels; only a lone s() or the levels "
            "of one factor can be more"
            + ", and with ar1= only along an unbroken time, or with that factor as groups="
            * has_ar1
        )
    if grouped * (size + width) > MAX_BLOCK_ENTRIES:
        largest = max(design.terms, key=lambda term: term.size)
        raise ValueError(
            f"the {grouped:,} coefficients of {largest.label} and the terms in its levels, times "
            f"the {size + width:,} that each meets, are past the limit of {MAX_BLOCK_ENTRIES:,}. "
            "Lower K, merge levels or drop a term"
        )


class PenalisedFitter:
    is_penalised = True

    def __init__(self, problem: Problem, terms: Sequence[AnyTerm]) -> None:
        """Of a local term, only the polynomial that it reproduces is fitted here."""
        self.problem = problem
        self.design, self.solver = design, solver = design_and_solver(
            problem, terms, band_reach(problem, terms)
        )
        splines = (term for term in terms if not isinstance(term, LocalTerm))
        settings = {s.name: s for term in splines for s in term.smooth.settings()}
        self._settings = [settings[name] for name in solver.lambdas]
        self._is_zero = np.array([setting.held == 0 for setting in self._settings], bool)
        # Large summaries get large chunks.
        rows = design.chunk_rows
        self.chunk_rows = max(rows, min(solver.entries // 4, 4 * rows))

    def linear_predictor(self, chunk: Chunk, position: Array) -> Array:
        return self.design.predictors_at(chunk, position)

    def summariser(
        self, criterion: Criterion, previous: Choice | None
    ) -> Callable[[Chunk, Working], Any]:
        design, solver, is_first = self.design, self.solver, self.solver.vanishing is None
        sensitivity = None
        is_small = self.problem.rows.survey.rows < _WEIGHT_EFFECT_ROWS * design.width
        if previous and previous.objective and is_small and not criterion.needs_rows:
            system, lams = previous.objective.system, self._lams(previous)
            is_reml = criterion.name == "reml"
            sensitivity = system.solve(lams).posterior if is_reml else system.shrinkage(lams)

        def of_rows(rows: Rows, working: Working) -> tuple[Any, Any]:
            weights, response, effect = working.weights, working.response, np.zeros(())
            if sensitivity is not None and working.weight_slopes is not None:
                loads = working.weight_slopes * sensitivity.of_rows(rows)
                effect = rows.transposed_times(loads, design.width)
            if working.whitening is not None:
                previous, own, lag = working.whitening
                rows = Rows.add([rows.scaled(own), rows.take(previous).scaled(lag)])
                response = working.whiten(response - solver.centre) + solver.centre
                weights = np.ones(len(own))
            return solver.summarise(rows, weights, response), effect

        def summarise(chunk: Chunk, working: Working) -> tuple[Any, ...]:
            parts = (of_rows(*part) for part in design.least_squares(chunk, working))
            sums, effect = functools.reduce(add, parts)
            return sums, self._plain(chunk, working) if is_first else 0, effect

        return summarise

    def _plain(self, chunk: Chunk, working: Working) -> Any:
        """The summary under the prior weights, by which curves are centred; 0 if it is the same."""
        design, summarise, likelihood = self.design, self.solver.summarise, self.problem.likelihood
        if isinstance(likelihood, Categorical):
            return sum(
                summarise(design.mixed(chunk, loads), share * chunk.weights, chunk.y)
                for loads, share in likelihood.even_parts(chunk)
            )
        if working.weights is chunk.weights and working.whitening is None:
            return 0
        return summarise(design.at(chunk), chunk.weights, working.response)

    def reduce(self, summary: Any, working_at: WorkingRule, position: Array | None) -> Reduced:
        (sums, plain, effect), is_first = summary, self.solver.vanishing is None
        system = self.solver.system(sums, plain if np.ndim(plain) else None)
        if is_first:
            self._check_rows(system)
        has_effect = np.ndim(effect) and position is not None
        weight_effect = WeightEffect(effect, effect @ position) if has_effect else None
        return Reduced(system, working_at, weight_effect)

    def reduce_working(self, working: Working) -> Reduced:
        """For a working problem that is at hand."""
        return self.reduce_by(working.at)

    def reduce_by(self, working_at: WorkingRule) -> Reduced:
        summarise = self.summariser(Criterion("reml", 0), None)
        summary = self.problem.rows.reduce(lambda c: summarise(c, working_at(c)), self.chunk_rows)
        return self.reduce(summary, working_at, None)

    def _check_rows(self, system: System) -> None:
        rows, free = (
            self.problem.rows.survey.observations,
            system.unpenalised(self._is_zero & False),
        )
        squares, free = system.gram.diagonal(), -(-free // (self.design.parametric.predictors or 1))
        for term in (t for t in self.design.terms if isinstance(t, ParametricTerm) and t.keys):
            own = squares[self.design.blocks[term.label].place]
            if np.isinf(own).any() or ((own > 0) & (own < LEAST_SQUARES)).any():
                raise ValueError(f"the squares of {term.label} do not fit in a float; rescale it")
        if free == 0 == len(self._settings):
            raise ValueError(f"{self._terms} is zero on every row")
        if rows <= free and (self.problem.smooths or rows < 2):
            raise ValueError(f"{self._terms} needs more than {rows:g} rows: at least {free + 1}")

    @property
    def _terms(self) -> str:
        return " + ".join(term.label for term in self.design.terms)

    def _lams(self, choice: Choice) -> Array:
        return np.array([choice.values[name] for name in self.solver.lambdas])

    def _rounding(self, system: System) -> float:
        weight = system.gram.diagonal()[slice(None) if isinstance(self.solver, BandedSolver) else 0]
        return rounding_squares(system.total, float(np.sum(weight)) or 1.0, self.solver.centre)

    def _objective(self, reduced: Reduced, criterion: Criterion) -> LambdaObjective:
        system = reduced.system
        criterion = criterion.given(self._rounding(system), system.unpenalised(self._is_zero))
        error = partial(self._prediction_error, reduced, criterion)
        return LambdaObjective(system, criterion, reduced.weight_effect, error)

    def _prediction_error(self, reduced: Reduced, criterion: Criterion, lams: Array) -> float:
        """The sum of squares that the criteria cv and validation judge a fit by."""
        design, solution = self.design, reduced.system.solve(lams)
        if criterion.validation is not None:
            query, y = criterion.validation
            return float(((y - design.times(query, solution.coefficients)) ** 2).sum())
        posterior = solution.posterior

        def left_out(chunk: Chunk) -> float:
            working, fitted = (
                reduced.working_at(chunk),
                design.at(chunk).times(solution.coefficients),
            )
            units = 1.0 if working.units is None else working.units
            left = spare(leverage_of(design, posterior, chunk, working) / units)
            # Where nothing else predicts a row, the mean stands in, so that the row still counts.
            errors = working.response - np.where(np.isnan(left), self.solver.centre, fitted)
            squares = working.weights * errors**2 + (
                0 if working.scatter is None else working.scatter
            )
            return float((squares / np.nan_to_num(left, nan=1) ** 2).sum())

        return self.problem.rows.reduce(left_out, design.chunk_rows)

    def choose(
        self,
        reduced: Reduced,
        criterion: Criterion,
        previous: Choice | None,
        is_global: bool = False,
    ) -> Choice:
        if all(setting.held is not None for setting in self._settings):
            choice, likelihood = Choice.held(self._settings), self.problem.likelihood
            if len(likelihood.theta) and not likelihood.is_quadratic:  # for the `WeightEffect`
                choice = replace(choice, objective=self._objective(reduced, criterion))
            return choice
        start = None if previous is None or is_global else self._lams(previous)
        with self.solver.threads:
            objective = partial(self._objective, reduced)
            return search_by_term(objective, criterion, self._settings, start)

    def smoother(
        self, reduced: Reduced, choice: Choice, like: Smoother | None = None
    ) -> PenalisedSmoother:
        try:
            with self.solver.threads:
                solution = reduced.system.solve(self._lams(choice))
        except np.linalg.LinAlgError:
            raise SingularError(f"the data cannot tell the terms of {self._terms} apart") from None
        return PenalisedSmoother(
            self.problem, self.design, solution, reduced.working_at, self.solver
        )

    def restricted(self, reduced: Reduced, criterion: Criterion, choice: Choice) -> float:
        with self.solver.threads:
            return self._objective(reduced, criterion).restricted(self._lams(choice))

    def metric(self, reduced: Reduced, move: Array) -> Array:
        return reduced.system.gram @ move

    def step(self, reduced: Reduced, smoother: Smoother, position: Array) -> Step:
        system, move = reduced.system, smoother.position - position
        allowance = -2 * dot(move, system.score(smoother.position))
        return Step(dot(move, system.gram @ move), allowance, self._rounding(system))
