"""B-spline bases on given knots, continued linearly outside them or wrapped around a period."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from npreg.arrays import Array
from npreg.linalg.rows import Rows
from npreg.parallel import compiled


class Basis:
    """The B-splines of one degree whose polynomial pieces meet at `knots`.

    A cyclic basis has the period ``knots[-1] - knots[0]``.
    """

    def __init__(self, knots: Array, degree: int, cyclic: bool = False) -> None:
        self.knots = knots
        self.degree = degree
        self.cyclic = cyclic
        self.size = len(knots) - 1 + (0 if cyclic else degree)
        self._pieces = polynomial_pieces(self.padded_knots(degree), degree)
        # The interval at each point of an even grid, so that most lookups need no search.
        # Steps serve to bin rows by quantile, so their knots are crowded.
        cells = max(1024, len(knots) * (1 if degree else 4))
        grid = knots[0] + np.arange(cells + 1) * ((knots[-1] - knots[0]) / cells)
        self._guide = knots[1:-1].searchsorted(grid, "right").astype(np.uint32)

    def padded_knots(self, extra: int) -> Array:
        """The knots with `extra` more at each end."""
        knots = self.knots
        if self.cyclic:
            turns, place = np.divmod(np.arange(-extra, len(knots) + extra), len(knots) - 1)
            return knots[place] + turns * (knots[-1] - knots[0])
        steps = np.arange(1, extra + 1)
        before = knots[0] - (knots[1] - knots[0]) * steps[::-1]
        return np.concatenate([before, knots, knots[-1] + (knots[-1] - knots[-2]) * steps])

    def rows(self, x: Array, deriv: int = 0) -> Rows:
        """The basis functions, or a derivative of them, at each x."""
        if self.cyclic:
            x = wrap(x, self.knots[0], self.knots[-1] - self.knots[0])
        pieces = self._pieces
        for _ in range(deriv):
            widths = np.diff(self.knots)
            per_width = 1 / np.concatenate([widths[:1], widths, widths[-1:]])
            powers = np.arange(self.degree + 1)
            pieces = np.roll(pieces * powers, -1, axis=2) * per_width[:, None, None]
        shape = (self.degree + 1, len(x))
        rows = Rows(np.empty(shape, np.uint32), np.empty(shape))
        _evaluate(x, self.knots, self._guide, pieces, (0,) * shape[0], *rows)
        if self.cyclic:
            np.remainder(rows.columns, np.uint32(self.size), out=rows.columns)
        return rows


def wrap(x: Array, start: float, period: float) -> Array:
    """Move each x by whole periods into the one that begins at `start`."""
    return start + np.clip(x - start - period * np.floor((x - start) / period), 0, period)


def checked_knots(knots: ArrayLike) -> Array:
    values = np.array(knots, dtype=float)
    if values.ndim != 1 or len(values) < 2:
        raise ValueError("knots must be a sequence of at least 2 numbers")
    if not np.isfinite(values).all() or not (np.diff(values) > 0).all():
        raise ValueError("knots must be finite and strictly increasing")
    return values


def linear_basis(x: ArrayLike, knots: ArrayLike) -> Any:
    """Evaluate the piecewise linear basis that ``s(x, degree=1)`` uses.

    Parameters
    ----------
    x : array_like
        The points. Outside the knots the basis continues linearly, as the fits do.
    knots : array_like
        Strictly increasing. Basis function j is 1 at knot j and 0 at the others.

    Returns
    -------
    scipy.sparse.csr_array
        The matrix A, with a row for each point and a column for each knot.

    Examples
    --------
    >>> import npreg
    >>> npreg.linear_basis([0.5, 3], knots=[0, 1, 3]).toarray()
    array([[0.5, 0.5, 0. ],
           [0. , 0. , 1. ]])
    """
    points = np.array(x, dtype=float, ndmin=1)
    if points.ndim != 1 or not np.isfinite(points).all():
        raise ValueError("x must be a sequence of finite numbers")
    basis = Basis(checked_knots(knots), degree=1)
    return basis.rows(points).to_sparse(basis.size)


@compiled
def polynomial_pieces(padded: Array, degree: int) -> Array:
    """Coefficients [piece, function, power] in each interval's own coordinate from 0 to 1.

    The recursion is de Boor's (1972), applied to polynomials. The first and last pieces are the
    tangents at the ends, in the coordinate of the interval next to them.
    """
    intervals = len(padded) - 2 * degree - 1
    pieces = np.zeros((intervals + 2, degree + 1, max(degree, 1) + 1))
    for interval in range(intervals):
        piece = pieces[interval + 1]
        j = interval + degree
        width = padded[j + 1] - padded[j]
        piece[0, 0] = 1.0
        for order in range(1, degree + 1):
            for function in range(order - 1, -1, -1):
                left, right = padded[j + function + 1 - order], padded[j + function + 1]
                start, slope = (padded[j] - left) / (right - left), width / (right - left)
                for power in range(order, -1, -1):
                    rising = start * piece[function, power]
                    if power > 0:
                        rising += slope * piece[function, power - 1]
                    piece[function + 1, power] += rising
                    piece[function, power] -= rising
    for function in range(degree + 1):
        for power in range(2):
            pieces[0, function, power] = pieces[1, function, power]
        for power in range(degree + 1):
            pieces[-1, function, 0] += (1 - power) * pieces[-2, function, power]
            pieces[-1, function, 1] += power * pieces[-2, function, power]
    return pieces


@compiled
def _evaluate(
    x: Array,
    knots: Array,
    guide: Array,
    pieces: Array,
    slots: tuple[int, ...],  # only its length matters: it makes the degree a compiled constant
    columns: Array,
    values: Array,
) -> None:
    one = np.uint64(1)
    first, last = knots[0], knots[len(knots) - 1]
    last_cell = len(guide) - 2.0
    cells_per_unit = (last_cell + 1) / (last - first)
    for i in range(len(x)):
        point = x[i]
        cell = np.uint64(np.int64(min(max((point - first) * cells_per_unit, 0.0), last_cell)))
        low, high = np.uint64(guide[cell]), np.uint64(guide[cell + one])
        while low < high:
            middle = (low + high + one) >> one
            above = point >= knots[middle]
            low, high = (middle, high) if above else (low, middle - one)
        t = (point - knots[low]) / (knots[low + one] - knots[low])
        piece = low + np.uint64(point >= first) + np.uint64(point > last)
        for slot in range(len(slots)):
            value = pieces[piece, slot, len(slots) - 1]
            for power in range(len(slots) - 2, -1, -1):
                value = value * t + pieces[piece, slot, power]
            columns[slot, i] = low + np.uint64(slot)
            values[slot, i] = value
