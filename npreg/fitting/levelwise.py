"""A local fit for each level of a factor: a smoother matrix that is block diagonal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Chunk, Working
from npreg.fitting.fitter import RowwiseFitter, merged, working_on
from npreg.fitting.lone_local import LocalTermSmoother, LoneLocal
from npreg.fitting.penalised import PenalisedFitter
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.pirls import Pirls
from npreg.fitting.problem import Problem, Validation
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.duplicates import without_copies
from npreg.fitting.selection.search import Choice
from npreg.fitting.smoother import Noise, Smoother
from npreg.linalg.covariance import Covariance
from npreg.linalg.solver import Freedom
from npreg.local.smoother import LocalSmoother
from npreg.parallel import dot, progress
from npreg.terms.levels import LevelsTerm
from npreg.terms.local import LocalTerm
from npreg.terms.parametric import ParametricPart
from npreg.terms.query import Query

_MOST_NAMES = 5  # of levels, in one message


def is_levelwise(problem: Problem) -> bool:
    """Whether the model is one local term with by=, beside nothing but its levels' own means."""
    terms, smooths = problem.parametric.terms, problem.smooths
    if len(smooths) != 1 or not (problem.locals and smooths[0].levels):
        return False
    if any(term.numerics for term in terms):
        return False
    columns, by = problem.rows.whole.columns, smooths[0].keys[-1]
    seen = np.zeros(len(smooths[0].levels), np.intp)
    for key in {key for term in terms for key in term.factors} - {by}:
        seen[columns[by]] = columns[key]
        if (seen[columns[by]] != columns[key]).any():
            return False
    return True


def level_problems(problem: Problem, term: LevelsTerm) -> list[Problem]:
    """Each level's part, alone on its rows."""
    alone = replace(problem, parametric=ParametricPart.intercept(), validation=None)
    problems = [
        replace(alone, rows=r, smooths=(p.smooth,)) for r, p in zip(term.sources, term.parts)
    ]
    if (whole := problem.dependence) is not None:
        problems = [replace(p, dependence=whole.take(r)) for p, r in zip(problems, term.members)]
    if problem.validation is not None:
        query, y = problem.validation
        samples = {level: Validation(own, y[at]) for level, at, own in term.split(query)}
        for level, part in enumerate(term.parts):
            if level not in samples:
                raise ValueError(f"the validation sample has no row for {part.label}")
            problems[level] = replace(problems[level], validation=samples[level])
    return problems


class Levelwise(RowwiseFitter):
    """The levels share only the likelihood's own parameters, and any model of the variance."""

    def __init__(self, problem: Problem, term: LevelsTerm) -> None:
        super().__init__(problem)
        self.term = term
        self._levels = list(map(LoneLocal, level_problems(problem, term), term.parts))

    def choose(
        self,
        reduced: Working,
        criterion: Criterion,
        previous: Choice | None,
        is_global: bool = False,
    ) -> Choice:
        likelihood = self.problem.likelihood
        if self.term.options.is_held or likelihood.estimates or len(likelihood.scales) > 1:
            return super().choose(reduced, criterion, previous, is_global)
        return self._separate_choice

    @cached_property
    def _separate_choice(self) -> Choice:
        """Where they share nothing, each chooses just as a model of its rows alone would."""
        choices = []
        for level in progress(self._levels, len(self._levels), f"choosing {self.term.label}"):
            if self.term.options.is_selected and (copies := without_copies([level.problem])):
                rows = copies[0]
                level = LoneLocal(
                    replace(level.problem, rows=rows), LocalTerm(level.term.smooth, rows)
                )
            choices.append(Pirls([level]).run()[0].choice)
        return merged(choices)

    def plain_choice(
        self, working: Working, criterion: Criterion, previous: Choice | None, is_global: bool
    ) -> Choice:
        return self.widths(self.term, working, criterion, is_global)

    def _each(self, method: Any, working: Working, choice: Choice, like: Any) -> list[Any]:
        likes = like.levels if like else [None] * len(self._levels)
        parts = zip(self._levels, self.term.members, likes)
        return [method(level, working_on(working, rows), choice, own) for level, rows, own in parts]

    def plain_smoother(self, working: Working, choice: Choice, like: Smoother | None) -> Smoother:
        levels = self._each(LoneLocal.plain_smoother, working, choice, like)
        return LevelwiseSmoother(self.problem, self.term, levels, working)

    def smoother(self, reduced: Working, choice: Choice, like: Smoother | None = None) -> Smoother:
        """A robust fit judges each level's residuals by their own scale."""
        levels = self._each(LoneLocal.smoother, reduced, choice, like)
        if self.problem.robust_passes:
            reduced = replace(reduced, weights=self.term.joined(s.working.weights for s in levels))
        return LevelwiseSmoother(self.problem, self.term, levels, reduced)


class LevelSmoothers(Smoother):
    """A smoother for each level, side by side."""

    def __init__(self, term: LevelsTerm, levels: Sequence[Any], working: Working) -> None:
        self.term, self.levels, self.working = term, levels, working

    @classmethod
    def local(
        cls, term: LevelsTerm, working: Working, choice: Choice, like: Any = None
    ) -> LevelSmoothers:
        parts = zip(term.parts, term.members, like.levels if like else [None] * len(term.parts))
        levels = [LocalTermSmoother(p, working_on(working, r), choice, own) for p, r, own in parts]
        return cls(term, levels, working)

    @cached_property
    def fitted(self) -> Array:
        return self.term.joined(level.fitted for level in self.levels)

    @property
    def leverage(self) -> Array:
        return self.term.joined(level.leverage for level in self.levels)

    @property
    def edf(self) -> float:
        return sum(level.edf for level in self.levels)

    @property
    def reference_df(self) -> float:
        return sum(level.reference_df for level in self.levels)

    @property
    def spent_df(self) -> float:
        return sum(level.spent_df for level in self.levels)

    @cached_property
    def curves(self) -> dict[str, Freedom]:
        return {label: own for level in self.levels for label, own in level.curves.items()}

    @property
    def local_fits(self) -> dict[str, LocalSmoother]:
        return {level.term.label: level.local for level in self.levels}

    @property
    def windows(self) -> list[tuple[Any, LocalSmoother]]:
        return list(zip(self.term.members, self.local_fits.values()))

    def leave_one_out(self, chunk: Chunk) -> Array:
        return chunk.own(self.term.joined(level.local.leave_one_out() for level in self.levels))

    def predict(self, query: Query, response: Array | None = None) -> Array:
        def answer(level: int, own: Query) -> Array:
            y = None if response is None else response[self.term.members[level]]
            return self.levels[level].predict(own, y)

        return self.term.at_points(query, answer)

    def _noise(self, noise: Noise, level: int) -> Noise:
        return noise.take(self.term.members[level])

    def variance(self, query: Query, noise: Noise) -> Array:
        return self.term.at_points(
            query, lambda level, own: self.levels[level].variance(own, self._noise(noise, level))
        )

    def covariance(self, query: Query, noise: Noise) -> Array:
        if noise.clustering is not None:  # a cluster may reach into several levels
            return self.dependent_spread(query, noise, is_full=True)
        covariance = np.zeros((query.count, query.count))
        for level, places, own in self.term.split(query):
            block = self.levels[level].covariance(own, self._noise(noise, level))
            covariance[np.ix_(places, places)] = block
        return covariance

    def matrix(self, query: Query) -> Array:
        return self.term.matrix(query, lambda level, own: self.levels[level].matrix(own))

    def transposed(self, loads: Array) -> Array:
        parts = zip(self.levels, self.term.members)
        return self.term.joined(level.transposed(loads[rows]) for level, rows in parts)

    def lowered(self, query: Query | None = None) -> list[str]:
        asked: dict[int, Query | None] = dict.fromkeys(range(len(self.levels)))
        if query is not None:
            asked = {level: own for level, _, own in self.term.split(query)}
        names = [name for level, own in asked.items() for name in self.levels[level].lowered(own)]
        if len(names) <= _MOST_NAMES:
            return names
        return [f"{', '.join(names[:_MOST_NAMES])} and {len(names) - _MOST_NAMES} more"]

    @property
    def approximations(self) -> list[str]:
        notes = ((s.term.label, note) for s in self.levels for note in s.approximations)
        return list({note.replace(label, self.term.label) for label, note in notes})


class LevelwiseSmoother(LevelSmoothers):
    """The whole of a model. Its parametric terms share out the mean of each level's fit."""

    def __init__(
        self, problem: Problem, term: LevelsTerm, levels: Sequence[Any], working: Working
    ) -> None:
        super().__init__(term, levels, working)
        self._problem = problem

    @cached_property
    def block(self) -> PenalisedSmoother:
        fitter = PenalisedFitter(replace(self._problem, smooths=()), [])
        reduced = fitter.reduce_working(Working(self.working.weights, self.fitted))
        return fitter.smoother(reduced, Choice({}))

    @cached_property
    def _to_coefficients(self) -> Array:
        """From the weighted total of each level's fit."""
        firsts = np.array([rows[0] for rows in self.term.members])
        design = self.block.dense_rows(Query.at(self._problem.rows.whole).take(firsts))
        return self.block.solution.posterior @ design.T

    @cached_property
    def _loads(self) -> Array:
        """Of each row's response in its level's total."""
        return self.transposed(self.working.weights)

    def _total_variances(self, noise: Noise) -> Array:
        given = noise.variances
        squares = self._loads * (noise.scale / self.working.weights if given is None else given)
        return np.array([dot(squares[rows], self._loads[rows]) for rows in self.term.members])

    def coefficient_covariance(self, combinations: Array, noise: Noise) -> Array:
        shares = combinations @ self._to_coefficients
        if noise.clustering is not None:
            root = noise.root(self._by_row(shares), self.working.weights)
            return root.T @ root
        return (shares * self._total_variances(noise)) @ shares.T

    def predict(self, query: Query, response: Array | None = None) -> Array:
        if query.concerns(self.term.label):
            return super().predict(query, response)
        if response is not None:
            response = self.predict(Query.at(self._problem.rows.whole), response)
        return self.block.predict(query, response)

    def variance(self, query: Query, noise: Noise) -> Array:
        if query.concerns(self.term.label):
            return super().variance(query, noise)
        whole = self.coefficient_covariance(np.eye(self.block.design.width), noise)
        return np.maximum(self.block.design.each_row(query, Covariance(lambda: whole).of_rows), 0)

    def covariance(self, query: Query, noise: Noise) -> Array:
        if query.concerns(self.term.label):
            return super().covariance(query, noise)
        return self.coefficient_covariance(self.block.dense_rows(query), noise)

    def matrix(self, query: Query) -> Array:
        if query.concerns(self.term.label):
            return super().matrix(query)
        return self._by_row(self.block.dense_rows(query) @ self._to_coefficients)

    def _by_row(self, shares: Array) -> Array:
        """From the weights of the levels' totals to those of the rows' responses."""
        return shares[:, self._problem.rows.whole.columns[self.term.by]] * self._loads

    def lowered(self, query: Query | None = None) -> list[str]:
        return super().lowered(query) if query is None or query.concerns(self.term.label) else []
