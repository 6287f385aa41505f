"""The shapes that a curve can be held to, as linear inequalities on its coefficients."""

from __future__ import annotations

from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.limits import MAX_SHAPED_SIZE
from npreg.linalg.inequalities import Cone
from npreg.linalg.rows import Rows
from npreg.splines.basis import Basis
from npreg.splines.penalties import derivative_stencil
from npreg.terms import validation as check
from npreg.terms.knots import sizes
from npreg.terms.options import SplineOptions

#: The derivative that each shape bounds, and its sign.
_SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}

#: The slope of a cubic is bounded by its control points on so many parts of each knot interval.
#: They exclude a monotone curve only where its slope dips to within h**2 f''' / 128 of 0.
_PARTS = 4


def checked_shape(shape: Any, options: SplineOptions) -> tuple[str, ...]:
    """The names, with that of the slope first."""
    given = list(shape) if check.is_sequence(shape) else [shape]
    names = {check.one_of("shape", name, list(_SHAPES)) for name in given}
    ordered = tuple(name for name in _SHAPES if name in names)
    if not names or len(signs(ordered)) < len(given):
        raise ValueError(
            "shape takes 'increasing' or 'decreasing', 'convex' or 'concave', or a list with one "
            f"of each pair; not {shape!r}"
        )
    if options.period[0]:
        raise ValueError(
            f"shape= and period= cannot be combined: a cycle that is {ordered[0]} is a constant"
        )
    if (size := sizes(options)[0]) > MAX_SHAPED_SIZE:
        raise ValueError(
            f"with shape=, K={size:,} is past the limit of {MAX_SHAPED_SIZE}; leave K and knots "
            "out, and they are chosen"
        )
    return ordered


def signs(shape: tuple[str, ...]) -> dict[int, int]:
    """By the order of the derivative."""
    return dict(_SHAPES[name] for name in shape)


def cone(options: SplineOptions) -> Cone:
    """Beyond the knots a curve keeps the slope that it has at them, and so its shape too."""
    basis, wanted = Basis(np.asarray(options.knots[0]), options.degree[0]), signs(options.shape)
    slope, bend = wanted.get(1, 0), wanted.get(2, 0)
    if not bend:
        rows = slope * _slopes(basis)
    else:
        # A spline of degree 2 or less rises just where its coefficients do. Once the slope is
        # monotone, only one end of it can have the wrong sign.
        slopes = Rows.dense(derivative_stencil(basis, 1)).shifted(np.arange(basis.size - 1))
        rows = bend * np.diff(slopes.to_dense(basis.size), axis=0)
        if slope:
            rows = np.vstack([rows, slope * _slopes(basis)[0 if slope == bend else -1]])
    # Greville's abscissae are the coefficients of a straight line.
    windows = np.lib.stride_tricks.sliding_window_view
    line = windows(basis.padded_knots(basis.degree)[1:-1] - basis.knots[0], basis.degree).mean(1)
    line = (line - line.mean()) / np.ptp(line)
    rows /= np.abs(rows).sum(axis=1)[:, None]
    return Cone(slice(0, basis.size), rows, 3 * slope * line + bend * line**2)


def _slopes(basis: Basis) -> Array:
    """Rows, from left to right, whose least and greatest values enclose the slope."""
    knots = basis.knots
    if basis.degree < 3:
        points = knots if basis.degree == 2 else (knots[1:] + knots[:-1]) / 2
        return basis.rows(points, 1).to_dense(basis.size)
    ends = np.interp(np.arange(_PARTS * (len(knots) - 1) + 1) / _PARTS, range(len(knots)), knots)
    first, second = (basis.rows(ends, order).to_dense(basis.size) for order in (1, 2))
    inner = first[:-1] + np.diff(ends)[:, None] / 2 * second[:-1]
    return np.vstack([first[0], inner, first[-1]])
