"""Curves with a shape: the smoothing is chosen without it, and the model is then refitted with it.

So a fit that has the shape anyway is left as it is, and no search meets the kinks that inequalities
put in a criterion. Each step of the refit solves the working problem under the inequalities.
"""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from npreg.fitting.design import Design
from npreg.fitting.fitter import Fitter
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.problem import Problem
from npreg.fitting.smoother import Smoother
from npreg.limits import MAX_BLOCK_ENTRIES, MAX_DENSE_COEFFICIENTS
from npreg.linalg.constrained import constrained
from npreg.linalg.inequalities import Cone, columns_of
from npreg.terms.shapes import cone, signs


def check_shapes(problem: Problem) -> None:
    for term in problem.shaped:
        if problem.locals:
            raise ValueError(
                f"{term.label}: shape= cannot be combined with a local term, such as "
                f"{problem.locals[0].label}. Write that as s() or te()"
            )
        if (by := term.options.by) is None or term.levels:
            continue
        if problem.rows.survey.bounds[by][0] < term.by_origin or by in term.options.predictors:
            raise ValueError(
                f"{term.label}: times {by}, a curve that is {' and '.join(term.options.shape)} "
                "would not stay so. With shape=, by= takes a factor, or another number that is "
                "never negative, and not far from 0 for its spread"
            )


def cones(problem: Problem, design: Design) -> dict[str, Cone]:
    """By curve."""
    return {
        label: own._replace(place=design.blocks[label].place)
        for term in problem.shaped
        for own in [cone(term.options)]
        for label in term.curves
    }


def with_shapes(fitter: Fitter, free: Smoother) -> Fitter:
    """`free` is the same problem's fit without them."""
    problem, block = fitter.problem, free.block
    if not problem.shaped or block is None:
        return fitter
    for term in problem.shaped:
        # The directions of a curve are its constant, its slope, and so on.
        order = min(signs(term.options.shape))
        for label in term.curves:
            if max(block.solution.dropped.get(label, []), default=0) < order:
                continue
            gram, place = cast(Any, block.solution.gram), block.design.blocks[label].place
            if np.linalg.matrix_rank(gram[place, place]) > order:  # or its own rows lack it
                raise ValueError(
                    f"{label}: shape= needs the curve's {('slope', 'bend')[order - 1]}, which the "
                    "data cannot tell from the other terms. Drop the term that repeats it, such as "
                    f"{term.options.predictors[0]} itself"
                )
    own = list(cones(problem, block.design).values())
    size, width = len(columns_of(own)), block.design.width
    if size > MAX_DENSE_COEFFICIENTS or size * width > MAX_BLOCK_ENTRIES:
        raise ValueError(
            f"the curves with shape= have {size:,} of the model's {width:,} coefficients, past the "
            f"limit of {min(MAX_DENSE_COEFFICIENTS, MAX_BLOCK_ENTRIES // width):,}. Lower K"
        )
    return cast(Fitter, _Shaped(fitter, own))


class _Shaped:
    """Any fitter of splines. The smoothing must be held."""

    def __init__(self, fitter: Fitter, cones: list[Cone]) -> None:
        self._fitter, self._cones = fitter, cones

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_fitter"), name)

    def smoother(self, *arguments: Any) -> PenalisedSmoother:
        free = self._fitter.smoother(*arguments)
        assert isinstance(free, PenalisedSmoother)
        solution = constrained(free.solution, self._cones, free.solver.blocks)
        return PenalisedSmoother(free.problem, free.design, solution, free.working_at, free.solver)
