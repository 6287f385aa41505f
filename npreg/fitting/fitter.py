"""What PIRLS asks of the terms of one linear predictor, whichever way they are solved."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.data.source import CACHED_ROWS
from npreg.fitting.problem import Problem
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.search import Choice
from npreg.fitting.selection.widths import choose_width, widest
from npreg.fitting.smoother import Smoother
from npreg.local.robust import bisquare_weights
from npreg.parallel import dot
from npreg.rounding import rounding, rounding_squares
from npreg.terms.levels import LevelsTerm
from npreg.terms.local import LocalTerm

#: The working problem on any chunk of the rows.
WorkingRule: TypeAlias = Callable[[Chunk], Working]

#: With robustness weights, the smoothing is chosen again this many times.
_ROBUST_CHOICES = 2


class Step(NamedTuple):
    """A move from a position to a smoother's, in the metric of the working weights."""

    size: float  # its sum of squares
    allowance: float  # the least by which the penalty falls along it, since that is convex
    rounding: float  # the size that rounding alone would give it


class Fitter(Protocol):
    """`reduced` is a working problem, in whatever form `reduce` gave it."""

    problem: Problem
    chunk_rows: int
    #: Whether the fit maximises a penalised likelihood, so that Laplace's approximation holds.
    is_penalised: bool

    def linear_predictor(self, chunk: Chunk, position: Array) -> Array: ...

    def summariser(
        self, criterion: Criterion, previous: Choice | None
    ) -> Callable[[Chunk, Working], Any]:
        """What a pass computes of each chunk. The summaries add."""

    def reduce(self, summary: Any, working_at: WorkingRule, position: Array | None) -> Any: ...

    def choose(
        self, reduced: Any, criterion: Criterion, previous: Choice | None, is_global: bool = False
    ) -> Choice:
        """Search from a previous choice, unless there is none or the search is to be global."""

    def smoother(self, reduced: Any, choice: Choice, like: Smoother | None = None) -> Smoother:
        """The fit at a choice. It may reuse the approximation of a smoother that it is `like`."""

    def restricted(self, reduced: Any, criterion: Criterion, choice: Choice) -> float:
        """-2 log of the restricted likelihood."""

    def step(self, reduced: Any, smoother: Smoother, position: Array) -> Step: ...

    def metric(self, reduced: Any, move: Array) -> Array:
        """Its product with `move` is the weighted sum of squares by which the fit moves."""


def working_on(working: Working, rows: Array | slice) -> Working:
    if isinstance(rows, slice):
        return working
    units, scatter = (v if v is None else v[rows] for v in (working.units, working.scatter))
    return Working(working.weights[rows], working.response[rows], units=units, scatter=scatter)


def merged(choices: Sequence[Choice]) -> Choice:
    return Choice(
        {name: value for choice in choices for name, value in choice.values.items()},
        lambda: [trace for choice in choices for trace in choice.traces()],
        all(choice.converged for choice in choices),
        tuple(label for choice in choices for label in choice.rough),
    )


class RowwiseFitter:
    """For local terms, which need every row: the reduced problem is the working problem itself."""

    is_penalised = False

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        is_given = problem.likelihood.is_quadratic  # so that nothing need be computed or joined
        self.chunk_rows = problem.rows.survey.rows if is_given else CACHED_ROWS
        self._widths: dict[str, Choice] = {}
        self._local_rows = problem.rows.survey.rows * len(problem.locals)

    @abstractmethod
    def plain_choice(
        self, working: Working, criterion: Criterion, previous: Choice | None, is_global: bool
    ) -> Choice:
        """`choose`, without robustness weights."""

    def widths(
        self, term: LocalTerm | LevelsTerm, working: Working, criterion: Criterion, is_global: bool
    ) -> Choice:
        """Each level is judged on its own rows, which bear their share of the other terms' edf."""
        choices = []
        for part, rows in zip(term.parts, term.members):
            own, count = criterion, part.predictors.observations
            if part is not term:
                share = count / criterion.rows
                # Added to a level's squares, a share of the whole deviance could outweigh them.
                gap = share * (criterion.scale is not None)
                own = replace(
                    criterion,
                    rows=count,
                    other_edf=share * criterion.other_edf,
                    deviance=gap * criterion.deviance,
                    working_rss=gap * criterion.working_rss,
                )
            choices.append(self.width(part, working_on(working, rows), own, is_global))
        return merged(choices)

    def width(
        self, term: LocalTerm, working: Working, criterion: Criterion, is_global: bool
    ) -> Choice:
        """The working problem of a rough GLM flatters it, so that choosing at every step can run
        away to separation. By default the widest fit settles first, and the choice is made on its
        working problem."""
        is_default = criterion.name == "reml" and term.options.is_selected
        if is_global or not is_default or self.problem.likelihood.family is None:
            self._widths[term.label] = choose_width(term, working, criterion, self._local_rows)
        elif term.label not in self._widths:
            return Choice(dict(zip(term.smooth.parameter_labels(), widest(term).tolist())))
        return self._widths[term.label]

    @abstractmethod
    def plain_smoother(self, working: Working, choice: Choice, like: Smoother | None) -> Smoother:
        """`smoother`, without robustness weights."""

    def linear_predictor(self, chunk: Chunk, position: Array) -> Array:
        return chunk.own(position)

    def summariser(
        self, criterion: Criterion, previous: Choice | None
    ) -> Callable[[Chunk, Working], Any]:
        return lambda chunk, working: [working]

    def reduce(self, summary: list[Working], working_at: WorkingRule, position: Any) -> Working:
        if len(summary) == 1:
            return summary[0]
        fields = zip(*((w.weights, w.response, None, None, w.units, w.scatter) for w in summary))
        joined: list[Any] = [None if parts[0] is None else np.hstack(parts) for parts in fields]
        return Working(*joined)

    def choose(
        self,
        reduced: Working,
        criterion: Criterion,
        previous: Choice | None,
        is_global: bool = False,
    ) -> Choice:
        choice, problem = self.plain_choice(reduced, criterion, previous, is_global), self.problem
        if problem.robust_passes and any(term.options.is_selected for term in problem.smooths):
            for _ in range(_ROBUST_CHOICES):
                robust = self.smoother(reduced, choice).working
                choice = self.plain_choice(robust, criterion, None, True)
        return choice

    def smoother(self, reduced: Working, choice: Choice, like: Smoother | None = None) -> Smoother:
        """With bisquare re-fits (Cleveland 1979), of which the last checks its approximation anew.

        As in R, residuals are judged without the prior weights; but with those of a variance model.
        """
        smoother, passes = self.plain_smoother(reduced, choice, like), self.problem.robust_passes
        whole, y = self.problem.rows.whole, reduced.response
        if not passes:
            return smoother
        negligible, windows = rounding(np.ptp(y), reduced.mean), smoother.windows
        for done in range(1, passes + 1):
            sizes = y - smoother.fitted
            np.abs(sizes, out=sizes)
            if reduced.weights is not whole.weights:
                sizes *= np.sqrt(reduced.weights / whole.weights)
            if (weights := bisquare_weights(sizes, negligible, windows, whole.frequencies)) is None:
                return self.plain_smoother(smoother.working, choice, None)
            robust = replace(reduced, weights=np.multiply(weights, reduced.weights, out=weights))
            smoother = self.plain_smoother(robust, choice, smoother if done < passes else None)
        return smoother

    def restricted(self, reduced: Working, criterion: Criterion, choice: Choice) -> float:
        """With no determinant to restrict it by, this is the plain likelihood."""
        return criterion.restricted(criterion.working_rss)

    def metric(self, reduced: Working, move: Array) -> Array:
        return move * reduced.weights

    def step(self, reduced: Working, smoother: Smoother, position: Array) -> Step:
        # By the size of the fit: the response is huge, to no effect, where a weight vanishes.
        move, centred = smoother.fitted - position, smoother.fitted - reduced.mean
        pull, squares = move * reduced.weights, reduced.sum_of_squares(centred)
        floor = rounding_squares(squares, reduced.total_weight, reduced.mean)
        return Step(dot(pull, move), -2 * dot(pull, reduced.response - smoother.fitted), floor)
