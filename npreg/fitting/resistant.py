"""A first fit that outliers cannot pull, for likelihoods that must start near their optimum.

It is made of Gaussian fits, so that a tall peak of neighbouring rows is found as signal: the first
to a response whose tails are drawn in, and the rest to Huber's (1981) pseudo-observations.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.ranks import Sample
from npreg.fitting.pirls import Predictors
from npreg.fitting.problem import Location, Problem
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.likelihood import Likelihood
from npreg.terms.query import Query

if TYPE_CHECKING:
    from npreg.fitting.estimate import Fit

#: Values are taken as they are up to this many robust sds, which normal ones hardly ever pass.
_REACH = 4.0

#: The fits go on while the residuals' spread falls by this factor.
_QUIETER, _MOST_ROUNDS = 1.25, 8

#: Under a link that needs positive means, they start from at least this share of that of y.
_LEAST_MEAN = 0.01


def standardised(whole: Chunk, location: Array) -> Sample:
    return Sample((whole.y - location) * np.sqrt(whole.unit_weights), whole.counts, whole.y)


def resistant_location(
    problem: Problem, fit: Callable[[Problem], Fit], first: Array | None = None
) -> Location:
    """`first` is a location to go on from, at each row."""
    problem = problem.on_sample()
    whole, is_additive = problem.rows.whole, problem.likelihood.link_name == "identity"
    plain = replace(problem.without_shapes(), likelihood=Gaussian(), location=None)
    plain = replace(plain, dependence=None, noise_scales={})

    def shift(chunk: Chunk) -> Array | float:
        return chunk.offset if is_additive and chunk.offset is not None else 0.0

    def fitted(y: Array) -> Fit:
        return fit(replace(plain, rows=problem.rows.replaced(y=y, offset=None)))

    if first is None:
        y = Sample(whole.y - shift(whole), whole.counts, whole.y)
        unit = _REACH * y.spread or 1.0
        drawn_in = fitted(np.arcsinh((y.values - y.median) / unit)).smoother.fitted
        first = shift(whole) + y.median + unit * np.sinh(drawn_in)
    residuals, sds = standardised(whole, first), whole.unit_weights**-0.5
    for _ in range(_MOST_ROUNDS):
        spread, centre = residuals.spread, residuals.median
        clipped = residuals.values.clip(centre - _REACH * spread, centre + _REACH * spread)
        found = fitted(first + sds * clipped - shift(whole))
        first = found.smoother.fitted + shift(whole)
        residuals = standardised(whole, first)
        if not _QUIETER * residuals.spread < spread:
            break

    rule = light_rule(found)

    def at(chunk: Chunk) -> Array:
        return rule(chunk) + shift(chunk)

    return Location(at, found.held.smooths, found.smoother.edf, residuals.mean(first))


def light_rule(fit: Fit) -> Callable[[Chunk], Array]:
    """The fitted values at any chunk. For splines it holds no rows."""
    smoother, block, columns = fit.smoother, fit.smoother.block, fit.held.rows.sample.whole.columns
    if block is smoother:
        return partial(block.design.times_at, coefficients=block.coefficients)
    return lambda chunk: smoother.predict(
        Query(chunk.columns, len(chunk.y), is_training=chunk.columns is columns)
    )


def started(problem: Problem, location: Location) -> tuple[Likelihood, Predictors]:
    rows, whole, at = problem.rows.survey, problem.rows.sample.whole, location.at
    residuals = standardised(whole, at(whole))
    likelihood, shift = problem.likelihood.started(residuals, location.edf, rows.observations)
    least = _LEAST_MEAN * abs(rows.mean)

    def start(chunk: Chunk) -> list[Array]:
        means = at(chunk) + shift / np.sqrt(chunk.unit_weights)
        if likelihood.link_name != "identity":
            means = np.maximum(means, least)
        return [likelihood.link(means)]

    return likelihood, start
