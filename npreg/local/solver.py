"""The compiled local polynomial solver (Cleveland and Devlin 1988; Fan and Gijbels 1996).

Every local fit, exact or approximate, at data or at new points, comes through `solve_targets`.
"""

import math
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.local.kernels import GAUSSIAN, RECTANGULAR, apply_kernel
from npreg.parallel import vectorised

#: The rows of the solver's output.
VALUE, INFLUENCE, VARIANCE, LOWERED = range(4)

GAUSSIAN_REACH = 8.6  # beyond it, weights are below the rounding of the largest
_GAUSSIAN_REACH_SQUARED = 74.0
_GAUSSIAN_UNDERFLOW = 38.6  # beyond it, weights are below the least float
_FURTHEST = 100.0  # a cap on the squared distance in an influence, which would overflow
_NEXT_FLOAT = 1.2e-16  # a relative step that always reaches it
_CLOSE = 4.0  # a squared distance within which the usual reach is enough
_RANK_TOLERANCE = 1e-14  # a monomial with less of its squared norm left is collinear
# A monomial is a spike when it reaches the target this many times more thinly supported than its
# parent, and on its own adds this many observations' worth of variance.
_SPIKE_GAIN, _SPIKE_VARIANCE = 20.0, 16.0


class Polynomial(NamedTuple):
    """Monomial k is monomial ``parents[k]`` times coordinate ``axes[k]``."""

    exponents: Array
    parents: Array
    axes: Array


class Window(NamedTuple):
    kernels: Array  # a code for each axis
    radial: bool  # one kernel of the distance, in place of a product over the axes
    ties: Array  # for each axis, the gap below which two values count as equal
    lower: Array  # the box that holds the data
    upper: Array


class Data(NamedTuple):
    x: Array
    weights: Array
    y: Array
    counts: Array  # the rows that each point stands for; empty if they are the rows
    noise: Array  # the variance of each y; empty if the variance of the fit is not wanted
    is_sorted: bool  # by the first axis


class Targets(NamedTuple):
    """The estimate wanted is the sum over r of ``factors[r]`` times derivative ``orders[r]``."""

    x: Array
    bandwidths: Array
    omitted: Array  # the data point that each target leaves out, or -1
    orders: Array
    factors: Array


@vectorised
def lower_bound(values: Array, limit: float) -> int:
    """How many of the sorted values lie below the limit."""
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if values[middle] < limit else (low, middle)
    return low


@vectorised
def _find_window(
    x: Array,
    start: int,
    stop: int,
    radial: bool,
    centre: Array,
    reach: Array,
    omitted: int,
    metric: Array,
    index: Array,
) -> int:
    """List the points from `start` to `stop` that are within reach, and return their number."""
    size = stop - start
    for axis in range(len(centre)):
        run, origin, scale = x[axis][start:], centre[axis], 1 / reach[axis]
        for i in range(size):
            squared, known = ((run[i] - origin) * scale) ** 2, metric[i] if axis else 0.0
            metric[i] = known + squared if radial else squared if squared > known else known
    if start <= omitted < stop:
        metric[omitted - start] = 2.0
    count = np.uint64(0)
    for i in range(size):
        index[count] = start + i
        count += np.uint64(metric[i] < 1.0)
    return int(np.int64(count))


@vectorised
def _window_of(source: Array, start: int, index: Array, count: int, spare: Array) -> Array:
    """The window's values: a view if they run on from `start`, or gathered if that is -1."""
    if start >= 0:
        return source[start:]
    for i in range(count):
        spare[i] = source[index[i]]
    return spare


# One plain loop to a function: within a larger body, LLVM leaves them unvectorised.


@vectorised
def _place(x: Array, origin: float, scale: float, out: Array, count: int) -> None:
    for i in range(count):
        out[i] = (x[i] - origin) * scale


@vectorised
def _multiply(left: Array, right: Array, out: Array, count: int) -> None:
    for i in range(count):
        out[i] = left[i] * right[i]


@vectorised
def _add_squares(values: Array, out: Array, count: int) -> None:
    for i in range(count):
        out[i] += values[i] * values[i]


@vectorised
def _add_multiple(share: float, values: Array, out: Array, count: int) -> None:
    for i in range(count):
        out[i] += share * values[i]


@vectorised
def _weigh_row(row: Array, weights: Array, y: Array, count: int) -> float:
    value = 0.0
    for i in range(count):
        weighted = row[i] * weights[i]
        row[i] = weighted
        value += weighted * y[i]
    return value


@vectorised
def _sweep(
    column: Array,
    level: float,
    slope: float,
    known: Array,
    weights: Array,
    following: Array,
    count: int,
) -> float:
    product = 0.0
    for i in range(count):
        left = column[i] - level - slope * known[i]
        column[i] = left
        product += weights[i] * left * following[i]
    return product


@vectorised
def _weigh_pooled(code: int, squared: Array, source: Array, weights: Array, count: int) -> float:
    """Far from all data, Gaussian weights are relative to the nearest point's, so that they cannot
    all underflow. Its squared distance is then returned, and otherwise 0."""
    nearest, close = 0.0, 0
    if code == GAUSSIAN:
        for i in range(count):
            close += squared[i] < _CLOSE
        if count and not close:
            nearest = 1e300
            for i in range(count):
                nearest = squared[i] if squared[i] < nearest else nearest
            for i in range(count):
                squared[i] -= nearest
    apply_kernel(code, squared, source, weights, count)
    return nearest


@vectorised
def _standardise(
    u: Array, weights: Array, count: int, total: float, least: float
) -> tuple[float, float]:
    """In place; that keeps the monomials well conditioned. Returns the mean and the scale, which
    is 0 if the spread is below `least`."""
    mean = squares = 0.0
    for i in range(count):
        mean += weights[i] * u[i]
    mean /= total
    for i in range(count):
        squares += weights[i] * (u[i] - mean) ** 2
    spread = math.sqrt(squares / total)
    scale = 1 / spread if spread > least else 0.0
    for i in range(count):
        u[i] = (u[i] - mean) * scale
    return mean, scale


@vectorised
def _orthogonalise(
    k: int,
    is_centred: bool,
    basis: Array,
    weights: Array,
    count: int,
    at_target: Array,
    norms: Array,
) -> tuple[float, float]:
    """Modified Gram-Schmidt on monomial k, with the same steps on its values `at_target`.

    Returns the squared norms that are left and that were removed. Row 0 of `basis`, the constant,
    is never stored; each pass subtracts one projection and finds the next.
    """
    column, product, removed = basis[k], 0.0, 0.0
    if not is_centred:
        for i in range(count):
            product += weights[i] * column[i]
    for j in range(k):
        share = product / norms[j] if norms[j] > 0 else 0.0
        removed += share * product
        at_target[0, k] -= share * at_target[0, j]
        at_target[1, k] -= share * at_target[1, j]
        level, slope, known = (0.0, share, basis[j]) if j else (share, 0.0, weights)
        if j + 1 < k:
            product = _sweep(column, level, slope, known, weights, basis[j + 1], count)
        elif share:
            _add_multiple(-share, known, column, count)
    product = 0.0
    for i in range(count):
        product += weights[i] * column[i] * column[i]
    return product, removed


@vectorised
def _row_weight(weights: Array, rows: Array, count: int, total: float) -> float:
    """The weight of a typical row in the window."""
    squares = 0.0
    for i in range(count):
        squares += weights[i] * weights[i] / (rows[i] if len(rows) else 1.0)
    return squares / total


@vectorised
def _monomial_derivative(
    exponents: Array, k: int, orders: Array, r: int, place: Array, per_unit: Array
) -> float:
    value = 1.0
    for axis in range(len(place)):
        for step in range(orders[r, axis]):
            value *= (exponents[k, axis] - step) * per_unit[axis]
        for _ in range(exponents[k, axis] - orders[r, axis]):
            value *= place[axis]
    return value


@vectorised
def solve_targets(
    data: Data,
    window: Window,
    polynomial: Polynomial,
    targets: Targets,
    first: int,
    stop: int,
    work: Array,
    index: Array,
    out: Array,
    loads: Array,
    rows: Array,
) -> None:
    """Fit at targets `first` to `stop`. `out` is left as it is where the window is empty.

    If `rows` has a row for each target, it receives the smoother's rows. If it has only one, it
    receives their sum, weighted by `loads`.
    """
    x, prior, y, counts, noise, is_sorted = data
    kernels, radial, ties, lower, upper = window
    exponents, parents, axes = polynomial
    centres, bandwidths, omitted, orders, factors = targets
    dimension, terms, leading = len(x), len(parents), x[0]
    # Rows 1 to d of the basis are the coordinates, which are also the linear monomials.
    weights, scratch, row, basis = work[0], work[1], work[2], work[2:]
    centre, reach = np.empty(dimension), np.empty(dimension)
    place, per_unit = np.zeros(dimension), np.zeros(dimension)
    at_target, norms = np.empty((2, terms)), np.empty(terms)
    for target in range(first, stop):
        if len(loads) and loads[target] == 0:
            continue
        gaussian_reach, flat, interior = GAUSSIAN_REACH, False, True
        start, count, nearest = 0, 0, 0.0
        for _ in range(2):
            for axis in range(dimension):
                h, centre[axis] = bandwidths[axis, target], centres[axis, target]
                interior = interior and lower[axis] < centre[axis] < upper[axis]
                if kernels[axis] == GAUSSIAN:
                    reach[axis] = max(h * gaussian_reach, ties[axis])
                else:
                    reach[axis] = (
                        h + 2 * ties[axis] if flat else max(h - ties[axis], ties[axis] / 2)
                    )
            start = lower_bound(leading, centre[0] - reach[0]) if is_sorted else 0
            ahead = max(reach[0], _NEXT_FLOAT * abs(centre[0]))
            end = lower_bound(leading, centre[0] + ahead) if is_sorted else len(prior)
            count = end - start
            if not is_sorted or dimension > 1 or omitted[target] >= 0:
                count = _find_window(
                    x, start, end, radial, centre, reach, omitted[target], scratch, index
                )
                start = -1
            source, pooled = _window_of(prior, start, index, count, weights), -1
            for axis in range(dimension):
                u, origin, scale = basis[1 + axis], centre[axis], 1 / bandwidths[axis, target]
                run = _window_of(x[axis], start, index, count, row)
                is_pooled = radial or kernels[axis] == GAUSSIAN
                squared, adds = (scratch, pooled >= 0) if is_pooled else (row, False)
                _place(run, origin, scale, u, count)
                if adds:
                    _add_squares(u, squared, count)
                else:
                    _multiply(u, u, squared, count)
                if is_pooled:
                    pooled = RECTANGULAR if flat else kernels[axis]
                else:
                    apply_kernel(kernels[axis], squared, source, weights, count)
                    source = weights
            if pooled >= 0:
                nearest = _weigh_pooled(pooled, scratch, source, weights, count)
            if count and nearest == 0:
                break
            # Look further for a Gaussian. Nearest neighbours that are all tied share equally.
            further = math.sqrt(nearest + _GAUSSIAN_REACH_SQUARED)
            gaussian_reach = further if count else _GAUSSIAN_UNDERFLOW
            flat = radial and kernels[0] != GAUSSIAN
        total = 0.0
        for i in range(count):
            total += weights[i]
        if total <= 0:
            continue

        for axis in range(dimension if terms > 1 else 0):
            h = bandwidths[axis, target]
            mean, scale = _standardise(basis[1 + axis], weights, count, total, ties[axis] / h)
            place[axis], per_unit[axis] = -mean * scale, scale / h
        for k in range(terms):
            at_target[0, k] = _monomial_derivative(exponents, k, exponents, 0, place, per_unit)
            at_target[1, k] = 0.0
            for r in range(len(orders)):
                slope = _monomial_derivative(exponents, k, orders, r, place, per_unit)
                at_target[1, k] += factors[r, target] * slope
            if k > dimension:
                _multiply(basis[parents[k]], basis[1 + axes[k]], basis[k], count)

        # A monomial that the data do not support gets norm 0, and no part in the fit.
        norms[0], influence, lowered = total, 1 / total, False
        row[:count] = at_target[1, 0] / total
        for k in range(1, terms):
            norm, removed = _orthogonalise(
                k, k <= dimension, basis, weights, count, at_target, norms
            )
            parent, norms[k] = parents[k], 0.0
            if norms[parent] > 0 and norm > _RANK_TOLERANCE * (norm + removed):
                gain, inherited = (
                    at_target[0, k] ** 2 / norm,
                    at_target[0, parent] ** 2 / norms[parent],
                )
                is_spike = interior and gain > _SPIKE_GAIN**2 * max(inherited, 1 / total)
                if is_spike:
                    own = (
                        _window_of(counts, start, index, count, scratch) if len(counts) else counts
                    )
                    is_spike = gain * _row_weight(weights, own, count, total) > _SPIKE_VARIANCE
                if not is_spike:
                    norms[k], influence = norm, influence + gain
            lowered = lowered or norms[k] == 0
            share = at_target[1, k] / norm if norms[k] else 0.0
            _add_multiple(share, basis[k], row, count)

        value = _weigh_row(row, weights, _window_of(y, start, index, count, scratch), count)
        out[VALUE, target], out[LOWERED, target] = value, lowered
        rescaling = math.exp(min(nearest, _FURTHEST) / 2) if nearest else 1
        out[INFLUENCE, target] = influence * rescaling
        if len(noise):
            variance, variances = 0.0, _window_of(noise, start, index, count, scratch)
            for i in range(count):
                variance += row[i] * row[i] * variances[i]
            out[VARIANCE, target] = variance
        if len(rows):
            line, load = (0, loads[target]) if len(loads) else (target, 1.0)
            for i in range(count):
                rows[line, start + i if start >= 0 else index[i]] += load * row[i]
