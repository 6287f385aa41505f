"""Approximate edf and variances for a backfitted model, at a cost linear in n.

Each local term is replaced by an unpenalised spline of about its own edf, which captures how it
competes with the other terms. Then what the spline gives alone is swapped for what the local
smoother gives alone. With lines for splines, this is the rule of Chambers and Hastie (1992).
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Working
from npreg.fitting.backfitting.equations import AnyComponent, LevelComponents
from npreg.fitting.fitter import working_on
from npreg.fitting.levelwise import LevelSmoothers, level_problems
from npreg.fitting.penalised import PenalisedFitter, penalised_term
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.problem import Problem
from npreg.fitting.selection.search import Choice
from npreg.fitting.smoother import Noise, Smoother
from npreg.linalg.solver import Freedom
from npreg.linalg.spaces import Block, Space
from npreg.terms.constructors import s, te
from npreg.terms.knots import place_knots
from npreg.terms.levels import LevelsTerm
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.parametric import ParametricPart
from npreg.terms.query import Query
from npreg.terms.spline import SplineTerm

#: The most coefficients of a stand-in, and of all those of one factor, to keep the proxy small.
_LARGEST, _LARGEST_IN_ALL = 125, 1000


class _Unpenalised(SplineTerm):
    """One level's stand-in. It has no lambda, so that many levels cost the solver nothing more."""

    is_banded = False

    def blocks(self, start: int) -> list[Block]:
        columns = np.eye(self.size)
        columns[:, 0] = 1  # the hat functions add up to the constant
        space = Space(columns, constant=columns[:, 0])
        return [Block(self.label, slice(start, start + self.size), space)]


def level_stand_ins(term: LevelsTerm, problem: Problem, edfs: Iterable[float]) -> LevelsTerm:
    """A spline of about each of these edfs, with knots on its own level's rows."""
    most, levels = _largest_level(term.smooth), level_problems(problem, term)
    splines = (stand_in(own.smooths[0], edf, own, most) for own, edf in zip(levels, edfs))
    return term.with_parts(list(map(_Unpenalised, splines)))


def _largest_level(term: Smooth[Any]) -> int:
    return min(_LARGEST, _LARGEST_IN_ALL // len(term.curves))


class BackfitProxy:
    def __init__(self, problem: Problem, choice: Choice, components: list[AnyComponent]) -> None:
        self._problem, self._components = problem, components
        self._working = working = components[0].smoother.working
        self._terms: dict[str, Any] = {
            c.term.label: level_stand_ins(c.term, problem, (s.edf for s in c.smoother.levels))
            if isinstance(c, LevelComponents)
            else SplineTerm(stand_in(c.term.smooth, c.smoother.edf, problem))
            for c in components
        }
        zeros = (name for term in self._terms.values() for name in term.smooth.parameter_labels())
        self._choice = Choice(choice.values | dict.fromkeys(zeros, 0.0))
        self.whole = self.with_terms({}, working)
        self._swaps = [(c, self._alone(self._terms[c.term.label])) for c in components]

    @cached_property
    def stand_ins(self) -> dict[str, Smooth[SplineOptions]]:
        """As terms that any problem can have. Those with by= then share their knots."""
        return {
            smooth.label: stand_in(smooth, edf, self._problem, _largest_level(smooth))
            for c in self._components
            for smooth, edf in [(c.term.smooth, c.smoother.edf / len(c.term.parts))]
        }

    def _fit(self, problem: Problem, terms: list[Any], working: Working) -> PenalisedSmoother:
        fitter = PenalisedFitter(replace(problem, smooths=tuple(t.smooth for t in terms)), terms)
        return fitter.smoother(fitter.reduce_working(working), self._choice)

    def with_terms(self, changed: dict[str, Any], working: Working) -> PenalisedSmoother:
        """The whole model, with other stand-ins for some of its local terms."""
        terms = [*map(penalised_term, self._problem.penalised), *(self._terms | changed).values()]
        return self._fit(self._problem, terms, working)

    def _alone(self, term: SplineTerm | LevelsTerm) -> Smoother:
        working, problem = self._working, self._problem
        if not isinstance(term, LevelsTerm):
            return self._fit(
                replace(problem, parametric=ParametricPart.intercept()), [term], working
            )
        parts = zip(level_problems(problem, term), term.parts, term.members)
        levels = [self._fit(own, [part], working_on(working, rows)) for own, part, rows in parts]
        return LevelSmoothers(term, levels, working)

    def _swapped(self, measure: Callable[[Smoother], Any]) -> Any:
        swaps = (measure(component.smoother) - measure(alone) for component, alone in self._swaps)
        return sum(swaps, measure(self.whole))

    @cached_property
    def leverage(self) -> Array:
        return np.clip(self._swapped(lambda smoother: smoother.leverage), 0, 1)

    @cached_property
    def reference_df(self) -> float:
        return self._swapped(lambda smoother: smoother.reference_df)

    @property
    def spent_df(self) -> float:
        return self.reference_df

    @cached_property
    def curves(self) -> dict[str, Freedom]:
        curves = dict(self.whole.curves)
        for component, alone in self._swaps:
            for label, own in component.smoother.curves.items():
                change = np.subtract(own, alone.curves[label])
                curves[label] = Freedom(*np.add(curves[label], change).tolist())
        return curves

    def _spread(self, measure: str, query: Query, noise: Noise) -> Array:
        total = getattr(self.whole, measure)(query, noise)
        whole = replace(query, term=None)
        for component, alone in self._swaps:
            if component.concerns(query):
                total += getattr(component.smoother, measure)(whole, noise)
                total -= getattr(alone, measure)(whole, noise)
        return total

    def variance(self, query: Query, noise: Noise) -> Array:
        return np.maximum(self._spread("variance", query, noise), 0)

    def covariance(self, query: Query, noise: Noise) -> Array:
        return self._spread("covariance", query, noise)

    def coefficient_covariance(self, combinations: Array, noise: Noise) -> Array:
        """Of parametric and spline coefficients, which stand first in both designs."""
        padded = np.zeros((len(combinations), self.whole.design.width))
        shared = min(combinations.shape[1], padded.shape[1])
        padded[:, :shared] = combinations[:, :shared]
        return self.whole.coefficient_covariance(padded, noise)


def stand_in(
    term: Smooth[Any], edf: float, problem: Problem, most: int = _LARGEST
) -> Smooth[SplineOptions]:
    """An unpenalised piecewise linear spline in the same predictors, of about this edf."""
    keys = term.options.predictors
    size = max(2, round(min(max(edf, 0), most) ** (1 / len(keys))))
    make: Any = s if len(keys) == 1 else te
    options = make(*keys, K=size, degree=1, p=min(2, size - 1), knots="quantile", lam=0)
    options = replace(options, by=term.options.by)
    return place_knots(Smooth(term.label, options, term.levels), problem.rows)
