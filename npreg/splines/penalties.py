"""Roughness penalties: the integral of a squared derivative, as a sum of squares."""

import math
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from npreg.arrays import Array
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Space
from npreg.splines.basis import Basis, checked_knots, polynomial_pieces


def penalty_root(basis: Basis, order: int, stiffness: Array | None = None) -> Rows:
    """Rows R for which ``|R b|**2`` is the penalty of the function with coefficients b.

    ``stiffness[0]`` weighs each knot interval. A cubic's second derivative may have a second row of
    weights, for the square of the third.
    """
    knots = basis.knots
    if basis.degree > 1:
        return _diagonal_rows(_exact_root(basis, order, stiffness), basis.size)
    if basis.cyclic:
        margin = max(order, 1)
        stencil, delta = _differences(basis.padded_knots(margin)[margin - 1 :], order)
        once = slice(1, basis.size + 1)
        root = stencil[:, once] * np.sqrt(delta[once] * np.ptp(knots) / delta[once].sum())
    else:
        stencil, delta = _differences(knots, order)
        root = stencil * np.sqrt(delta)
    if stiffness is not None:  # at the middle of each difference
        middles = np.arange(root.shape[1]) + (order - 1) / 2
        root *= np.exp(np.interp(middles, np.arange(len(knots) - 1), np.log(stiffness[0])) / 2)
    return _diagonal_rows(root, basis.size)


def _diagonal_rows(band: Array, size: int) -> Rows:
    """Row i holds ``band[:, i]`` from column i on, wrapping round after `size` columns."""
    columns = np.arange(len(band), dtype=np.uint32)[:, None] + np.arange(band.shape[1])
    return Rows((columns % size).astype(np.uint32), np.ascontiguousarray(band))


def _differentiate(stencil: Array, factor: Array) -> Array:
    wider = np.zeros((len(stencil) + 1, len(factor)))
    wider[1:] = stencil[:, 1:]
    wider[:-1] -= stencil[:, :-1]
    return wider * factor


def _differences(knots: Array, order: int) -> tuple[Array, Array]:
    """The band of `order`! times the divided differences, and the length each stands for."""
    stencil = np.ones((1, len(knots)))
    lengths = knots[1:] - knots[:-1]
    if order == 0:
        lengths = (np.append(lengths, 0) + np.append(0, lengths)) / 2
    for step in range(1, order + 1):
        stencil = _differentiate(stencil, step / (knots[step:] - knots[:-step]))
        if step > 1:
            lengths = (lengths[1:] + lengths[:-1]) / 2
    return stencil, lengths * ((knots[-1] - knots[0]) / lengths.sum())


def derivative_stencil(basis: Basis, order: int) -> Array:
    """The band of the map from a spline's coefficients to those of its derivative."""
    degree, padded = basis.degree, basis.padded_knots(basis.degree)
    stencil = np.ones((1, len(padded) - degree - 1))
    for step in range(1, order + 1):
        spans = padded[degree + 1 : -step] - padded[step : -degree - 1]
        stencil = _differentiate(stencil, (degree + 1 - step) / spans)
    return stencil


def _exact_root(basis: Basis, order: int, stiffness: Array | None) -> Array:
    """The derivative is a spline of lower degree, whose square is integrated exactly.

    Its mass matrix is factored apart from the differences, so that the root has no more rows than
    its rank, and rounding cannot penalise a polynomial however large lambda is.
    """
    from scipy.linalg import cholesky_banded

    degree, stencil, widths = basis.degree, derivative_stencil(basis, order), np.diff(basis.knots)
    slots, intervals = degree - order + 1, len(widths)
    pieces = polynomial_pieces(basis.padded_knots(slots - 1), slots - 1)[1:-1]
    powers = np.arange(pieces.shape[2])
    integrals = pieces @ (1 / (1 + powers + powers[:, None])) @ pieces.transpose(0, 2, 1)
    local = integrals.T * (widths if stiffness is None else widths * stiffness[0])
    if stiffness is not None and len(stiffness) > 1:
        local += np.array([[[1.0], [-1.0]], [[-1.0], [1.0]]]) * (stiffness[1] / widths)
    mass = np.zeros((slots, stencil.shape[1]))
    for slot in range(slots):
        mass[: slots - slot, slot : slot + intervals] += local[slot, slot:]
    factor = cholesky_banded(mass, lower=True, check_finite=False)
    root = np.zeros((degree + 1, stencil.shape[1]))
    for slot in range(slots):
        count = stencil.shape[1] - slot
        root[slot : slot + order + 1, :count] += factor[slot, :count] * stencil[:, slot:]
    return root


def derivative_matrix(knots: ArrayLike, p: int) -> tuple[Any, Array]:
    """The finite-difference derivative and weights behind the piecewise linear penalty.

    For values f at the knots, ``sum(delta * (D @ f)**2)`` approximates the integral of the squared
    p-th derivative. Polynomials of degree below p have no penalty, on uneven knots too.

    Parameters
    ----------
    knots : array_like
        K strictly increasing numbers.
    p : int
        The order of the derivative, from 0 to K - 1.

    Returns
    -------
    D : scipy.sparse.csr_array
        K - p rows, each p! times a divided difference.
    delta : numpy.ndarray
        The weight of each row. They sum to the range of the knots.

    Examples
    --------
    >>> import numpy as np
    >>> import npreg
    >>> knots = np.array([0, 1, 3, 4, 8])
    >>> D, delta = npreg.derivative_matrix(knots, 2)
    >>> print(round(delta @ (D @ knots**2) ** 2, 9))
    32.0
    """
    values = checked_knots(knots)
    if not isinstance(p, Integral) or not 0 <= p < len(values):
        raise ValueError(f"p must be a whole number from 0 to {len(values) - 1}, not {p!r}")
    stencil, delta = _differences(values, int(p))
    return _diagonal_rows(stencil, len(values)).to_sparse(len(values)), delta


def curve_space(basis: Basis, order: int, stiffness: Array | None = None) -> Space:
    """The basis under the penalty on its derivative of this order."""
    free = min(order, 1) if basis.cyclic else order
    length = basis.knots[-1] - basis.knots[0]
    # The gentlest shape that is penalised is about half a cosine wave.
    softest = (np.pi / length) ** (2 * order) * length / basis.size
    if stiffness is not None:  # springs in series
        softest *= length / (np.diff(basis.knots) / stiffness[0]).sum()
    null_space = _polynomial_coefficients(basis, free)
    constant = null_space[:, 0] if free else None
    return Space(null_space, (penalty_root(basis, order, stiffness),), (softest,), constant)


def _polynomial_coefficients(basis: Basis, count: int) -> Array:
    """Columns proportional to the coefficients of 1, x, x**2, ... (Marsden's identity)."""
    knots = basis.padded_knots(basis.degree)
    scaled = (knots - basis.knots[0]) * (2 / (basis.knots[-1] - basis.knots[0])) - 1
    inner = [scaled[1 + shift :][: basis.size] for shift in range(basis.degree)]
    columns = np.ones((count, basis.size))
    for k in range(1, count):
        factors = [inner * k] if basis.degree == 1 else combinations(inner, k)
        columns[k] = sum(map(math.prod, factors))
    return columns.T
