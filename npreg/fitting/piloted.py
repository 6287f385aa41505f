"""A fit to rows that are costly to pass over. Their sample is fitted first: it settles the bases
that the formula leaves open, and gives PIRLS its start. The smoothing is chosen on all the rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.fitting.problem import Problem
from npreg.fitting.selection.growth import ROOM_CUBIC, can_grow
from npreg.limits import MAX_SHAPED_SIZE
from npreg.terms.knots import sizes
from npreg.terms.options import Smooth

if TYPE_CHECKING:
    from npreg.fitting.estimate import Fit

#: More rows resolve more. Each knot interval is split into as many as theory asks, times this.
_HEADROOM = 1.5

#: The most coefficients that the splitting gives a term: a lone curve, and any other.
_MOST_ALONE, _MOST_BESIDE = 20_000, 600


def piloted(problem: Problem, fit: Callable[[Problem], Fit]) -> Fit:
    rows, likelihood = problem.rows, problem.likelihood
    ratio = rows.survey.rows / rows.sample.survey.rows
    is_open = any(can_grow(term) or term.options.adaptive for term in problem.penalised)
    if ratio > 1 and likelihood.is_quadratic and not is_open:
        return fit(problem)
    pilot = fit(problem.on_sample())
    held, smoother = pilot.held, pilot.smoother
    if ratio == 1:  # the sample is all there is
        return replace(
            pilot, written=problem, held=replace(held, rows=rows, dependence=problem.dependence)
        )
    begun = replace(problem, location=held.location)
    if pilot.report.converged and not pilot.report.separated and not likelihood.is_quadratic:
        block = smoother.block
        assert block is not None
        design, coefficients = block.design, block.coefficients

        def start(chunk: Chunk) -> list[Array]:
            return [chunk.plus_offset(design.predictors_at(chunk, coefficients))]

        learned = replace(
            held.likelihood, estimates=likelihood.estimates, is_held=likelihood.is_held
        )
        # A free scale starts afresh, and what was learned beside it can then be at a false mode.
        learned = learned if likelihood.free_scale is None else likelihood
        begun = replace(begun, start=start, likelihood=learned)
    most, terms = _MOST_ALONE if problem.is_lone else _MOST_BESIDE, {}
    for written, own in zip(problem.smooths, held.smooths):
        if can_grow(written) or written.options.adaptive:
            terms[written.label] = _on_basis(written, own)
    growing = [term.label for term in problem.splines if can_grow(term)]
    terms |= {label: _split(terms[label], ratio, most) for label in growing}
    while True:
        found = fit(begun.with_smooths(terms))
        curves = found.smoother.curves
        larger = {
            term.label: split
            for term in map(terms.__getitem__, growing)
            if max(curves[k].edf for k in term.curves) > ROOM_CUBIC * math.prod(sizes(term.options))
            if (split := _split(term, 1, most)) is not term
        }
        if not larger:
            return replace(found, written=problem)
        terms |= larger


def _on_basis(written: Smooth[Any], fitted: Smooth[Any]) -> Smooth[Any]:
    """With the other's basis and penalty, and its own way to set the smoothing."""
    own = {name: getattr(written.options, name) for name in ("lam", "df", "log_lam")}
    return fitted.with_options(**own)


def _split(term: Smooth[Any], ratio: float, most: int) -> Smooth[Any]:
    """For `ratio` times the rows. The best knot spacing goes as n**(-1 / (2 degree + 2 + d))."""
    options, dimension = term.options, len(term.options.predictors)
    if options.is_isotropic:  # whose every function costs every row
        return term
    room = min(most // len(term.curves), MAX_SHAPED_SIZE if options.shape else most)
    wanted = math.ceil(_HEADROOM * ratio ** (1 / (2 * min(options.degree) + 2 + dimension)))
    parts = min(wanted, int((room / math.prod(sizes(options))) ** (1 / dimension)))
    if parts < 2:
        return term
    knots = tuple(
        np.interp(np.arange(parts * (len(own) - 1) + 1) / parts, np.arange(len(own)), own)
        for own in options.knots
    )
    stiffness = tuple(own.repeat(parts, axis=1) for own in options.stiffness)
    return term.with_options(K=(None,) * dimension, knots=knots, stiffness=stiffness)
