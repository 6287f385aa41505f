"""A model's data as arrays, and the weighted least-squares problems that fitting it comes to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.parallel import dot
from npreg.terms.options import LocalOptions, Smooth, SplineOptions
from npreg.terms.parametric import ParametricPart
from npreg.terms.query import Query


class Whitening(NamedTuple):
    """Row i becomes ``own[i]`` times itself plus ``lag[i]`` times row ``previous[i]``."""

    previous: Array
    own: Array
    lag: Array


class Timeline(NamedTuple):
    """The rows in order of time, and the whole steps from each to the next; inf between series."""

    order: Array
    steps: Array
    name: str

    def whitening(self, rho: float, weights: Array) -> Whitening:
        previous, correlation = np.zeros(len(weights), np.intp), np.zeros(len(weights))
        previous[self.order[1:]], correlation[self.order[1:]] = self.order[:-1], rho**self.steps
        innovation, root = np.sqrt(1 - correlation**2), np.sqrt(weights)
        return Whitening(previous, root / innovation, -correlation * root[previous] / innovation)


class Validation(NamedTuple):
    query: Query
    y: Array  # less any offset
    weights: Array


@dataclass(frozen=True, eq=False)
class Problem:
    columns: Columns
    y: Array
    weights: Array
    offset: Array | None
    parametric: ParametricPart
    smooths: tuple[Smooth[Any], ...]
    family: Any = None  # a statsmodels family; None for Gaussian with the identity link
    estimates_alpha: bool = False  # of a negative binomial family
    timeline: Timeline | None = None  # given for AR(1) errors
    rho: float | None = None  # None, with a timeline, to estimate it
    validation: Validation | None = None

    @cached_property
    def query(self) -> Query:
        return Query(self.columns, len(self.y), is_training=True)

    @property
    def splines(self) -> list[Smooth[SplineOptions]]:
        return [term for term in self.smooths if isinstance(term.options, SplineOptions)]

    @property
    def locals(self) -> list[Smooth[LocalOptions]]:
        return [term for term in self.smooths if isinstance(term.options, LocalOptions)]

    @property
    def robust_passes(self) -> int:
        return max((term.options.robust for term in self.locals), default=0)

    def less_offset(self, values: Array) -> Array:
        return values if self.offset is None else values - self.offset

    def plus_offset(self, values: Array) -> Array:
        return values if self.offset is None else values + self.offset

    def working(self, weights: Array, response: Array) -> Working:
        if self.timeline is None or self.rho is None:
            return Working(weights, response)
        return Working(weights, response, self.timeline.whitening(self.rho, weights))


@dataclass(frozen=True, eq=False)
class Working:
    """A response to smooth, and the precision of its noise up to a common scale."""

    weights: Array
    response: Array
    whitening: Whitening | None = None  # includes the weights
    weight_slopes: Array | None = None  # how each weight moves with its linear predictor

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def mean(self) -> float:
        return dot(self.weights, self.response) / self.total_weight

    def whiten(self, values: Array) -> Array:
        if self.whitening is None:
            return np.sqrt(self.weights) * values
        previous, own, lag = self.whitening
        return own * values + lag * values[previous]

    def precision_times(self, values: Array) -> Array:
        if self.whitening is None:
            return self.weights * values
        (previous, own, lag), white = self.whitening, self.whiten(values)
        return own * white + np.bincount(previous, lag * white, len(values))

    def sum_of_squares(self, values: Array) -> float:
        return dot(values, self.precision_times(values))
