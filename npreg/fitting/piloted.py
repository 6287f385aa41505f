"""A fit to rows that are costly to pass over goes on from a pilot fit to their sample."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.source import is_in_memory
from npreg.fitting.problem import Problem
from npreg.fitting.selection.growth import can_grow

if TYPE_CHECKING:
    from npreg.fitting.estimate import Fit


def needs_pilot(problem: Problem) -> bool:
    """To learn its bases, or to save passes. A family's own parameters settle a little differently
    from another start, so they take the steps that they would in memory."""
    if is_in_memory(problem.rows):
        return False
    likelihood = problem.likelihood
    if likelihood.needs_location or any(can_grow(t) or t.options.adaptive for t in problem.splines):
        return True
    return not likelihood.is_quadratic and not len(likelihood.theta)


def of_all_rows(problem: Problem, fit: Fit) -> Fit:
    """From the fit to a sample that is all there is."""
    held = replace(fit.held, rows=problem.rows, dependence=problem.dependence)
    return replace(fit, written=problem, held=held)


def started_from(problem: Problem, pilot: Fit) -> Problem:
    likelihood, block = problem.likelihood, pilot.smoother.block
    problem = replace(problem, location=pilot.held.location)
    if likelihood.is_quadratic or not pilot.report.converged or pilot.report.separated:
        return problem
    assert block is not None
    design, coefficients = block.design, block.coefficients

    def start(chunk: Chunk) -> list[Array]:
        return [chunk.plus_offset(design.predictors_at(chunk, coefficients))]

    # A free scale starts afresh, and what was learned beside it could then be at a false mode.
    if likelihood.free_scale is None:
        own = {"estimates": likelihood.estimates, "is_held": likelihood.is_held}
        likelihood = replace(pilot.held.likelihood, **own)
    return replace(problem, start=start, likelihood=likelihood)
