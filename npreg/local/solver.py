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

_GAUSSIAN_REACH = 8.6  # beyond it, weights are below the rounding of the largest
_GAUSSIAN_UNDERFLOW = 38.6
_RANK_TOLERANCE = 1e-14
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
def _take(source: Array, index: Array, count: int, contiguous: bool, out: Array) -> None:
    if contiguous:
        run = source[index[0] :]
        for i in range(count):
            out[i] = run[i]
    else:
        for i in range(count):
            out[i] = source[index[i]]


@vectorised
def _inner(weights: Array, left: Array, right: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += weights[i] * left[i] * right[i]
    return total


@vectorised
def _find_window(
    data: Data, radial: bool, centre: Array, reach: Array, omitted: int, metric: Array, index: Array
) -> tuple[int, bool]:
    """List the points within reach. Returns their number, and whether they are consecutive."""
    start, stop = 0, len(data.weights)
    if data.is_sorted:
        start = lower_bound(data.x[0], centre[0] - reach[0])
        stop = lower_bound(data.x[0], centre[0] + reach[0])
    size = stop - start
    if data.is_sorted and len(centre) == 1 and omitted < 0:
        for i in range(size):
            index[i] = start + i
        return size, size > 0
    for i in range(size):
        metric[i] = 0.0
    for axis in range(len(centre)):
        run, origin, scale = data.x[axis][start:], centre[axis], 1 / reach[axis]
        for i in range(size):
            squared = ((run[i] - origin) * scale) ** 2
            larger = squared if squared > metric[i] else metric[i]
            metric[i] = metric[i] + squared if radial else larger
    if start <= omitted < stop:
        metric[omitted - start] = 2.0
    count = np.uint64(0)
    for i in range(size):
        index[count] = start + i
        count += np.uint64(metric[i] < 1.0)
    return int(np.int64(count)), False


@vectorised
def _weigh(
    window: Window, flat: bool, u: Array, squared: Array, weights: Array, count: int
) -> float:
    """Apply the kernels. Gaussian weights are relative to the nearest point's, so that they cannot
    all underflow; its squared distance is returned."""
    pooled = window.kernels[0] if window.radial else GAUSSIAN
    any_pooled = False
    for axis in range(len(u)):
        if not window.radial and window.kernels[axis] != GAUSSIAN:
            for i in range(count):
                squared[i] = u[axis, i] * u[axis, i]
            apply_kernel(window.kernels[axis], squared, weights, count)
    for axis in range(len(u)):
        if window.radial or window.kernels[axis] == GAUSSIAN:
            for i in range(count):
                squared[i] = u[axis, i] * u[axis, i] + (squared[i] if any_pooled else 0.0)
            any_pooled = True
    nearest = 0.0
    if any_pooled and pooled == GAUSSIAN:
        nearest = 1e300
        for i in range(count):
            nearest = squared[i] if squared[i] < nearest else nearest
        for i in range(count):
            squared[i] -= nearest
    if any_pooled:
        apply_kernel(RECTANGULAR if flat else pooled, squared, weights, count)
    return nearest


@vectorised
def _orthogonalise(
    polynomial: Polynomial,
    u: Array,
    weights: Array,
    count: int,
    interior: bool,
    basis: Array,
    at_target: Array,
    norms: Array,
) -> bool:
    """Modified Gram-Schmidt on the monomials, with the same steps on their values `at_target`.

    A monomial that the data do not support gets norm 0. Returns whether there was one.
    """
    lowered = False
    for k in range(1, len(norms)):
        parent, axis = polynomial.parents[k], polynomial.axes[k]
        for i in range(count):
            basis[k, i] = basis[parent, i] * u[axis, i]
    for k in range(1, len(norms)):
        column, parent = basis[k], polynomial.parents[k]
        removed = 0.0
        for j in range(k):
            if norms[j] > 0:
                share = _inner(weights, basis[j], column, count) / norms[j]
                removed += share * share * norms[j]
                for i in range(count):
                    column[i] -= share * basis[j, i]
                at_target[0, k] -= share * at_target[0, j]
                at_target[1, k] -= share * at_target[1, j]
        norm = _inner(weights, column, column, count)
        usable = norms[parent] > 0 and norm > _RANK_TOLERANCE * (norm + removed)
        if usable and interior:
            gain = at_target[0, k] ** 2 / norm
            inherited = max(at_target[0, parent] ** 2 / norms[parent], 1 / norms[0])
            if gain > _SPIKE_GAIN**2 * inherited:
                typical_weight = _inner(weights, weights, basis[0], count) / norms[0]
                usable = gain * typical_weight < _SPIKE_VARIANCE
        norms[k] = norm if usable else 0.0
        lowered = lowered or not usable
    return lowered


@vectorised
def _differentiate_monomials(
    exponents: Array, orders: Array, factor: float, place: Array, per_unit: Array, out: Array
) -> None:
    for k in range(len(exponents)):
        value = factor
        for axis in range(len(place)):
            for step in range(orders[axis]):
                value *= (exponents[k, axis] - step) * per_unit[axis]
            for _ in range(exponents[k, axis] - orders[axis]):
                value *= place[axis]
        out[k] += value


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
    dimension, terms = len(data.x), len(polynomial.parents)
    weights, scratch, row = work[0], work[1], work[2]
    u, basis = work[3 : 3 + dimension], work[3 + dimension :]
    centre, reach = np.empty(dimension), np.empty(dimension)
    place, per_unit = np.empty(dimension), np.empty(dimension)
    at_target, norms = np.empty((2, terms)), np.empty(terms)
    for target in range(first, stop):
        if len(loads) and loads[target] == 0:
            continue
        gaussian_reach, flat, interior = _GAUSSIAN_REACH, False, True
        count, contiguous, nearest = 0, False, 0.0
        for _ in range(2):
            for axis in range(dimension):
                h, tie = targets.bandwidths[axis, target], window.ties[axis]
                centre[axis] = targets.x[axis, target]
                interior = interior and window.lower[axis] < centre[axis] < window.upper[axis]
                if window.kernels[axis] == GAUSSIAN:
                    reach[axis] = max(h * gaussian_reach, tie)
                else:
                    reach[axis] = h + 2 * tie if flat else max(h - tie, 0.5 * tie)
            count, contiguous = _find_window(
                data, window.radial, centre, reach, targets.omitted[target], scratch, index
            )
            _take(data.weights, index, count, contiguous, weights)
            for axis in range(dimension):
                _take(data.x[axis], index, count, contiguous, u[axis])
                origin, scale = centre[axis], 1 / targets.bandwidths[axis, target]
                for i in range(count):
                    u[axis, i] = (u[axis, i] - origin) * scale
            nearest = _weigh(window, flat, u, scratch, weights, count)
            if count and nearest < 4.0:
                break
            # Look further for a Gaussian. Nearest neighbours that are all tied share equally.
            gaussian_reach = math.sqrt(nearest + 74.0) if count else _GAUSSIAN_UNDERFLOW
            flat = window.radial and window.kernels[0] != GAUSSIAN
        for i in range(count):
            basis[0, i] = 1.0
        norms[0] = _inner(weights, basis[0], basis[0], count)
        if norms[0] <= 0:
            continue

        # Coordinates standardised within the window keep the monomials well conditioned.
        for axis in range(dimension):
            mean = _inner(weights, u[axis], basis[0], count) / norms[0]
            for i in range(count):
                u[axis, i] -= mean
            spread = math.sqrt(_inner(weights, u[axis], u[axis], count) / norms[0])
            h = targets.bandwidths[axis, target]
            scale = 1 / spread if spread * h > window.ties[axis] else 0.0
            for i in range(count):
                u[axis, i] *= scale
            place[axis], per_unit[axis] = -mean * scale, scale / h
        for k in range(terms):
            at_target[0, k] = at_target[1, k] = 0.0
        exponents = polynomial.exponents
        _differentiate_monomials(exponents, exponents[0], 1.0, place, per_unit, at_target[0])
        for r in range(len(targets.orders)):
            orders, factor = targets.orders[r], targets.factors[r, target]
            _differentiate_monomials(exponents, orders, factor, place, per_unit, at_target[1])
        lowered = _orthogonalise(polynomial, u, weights, count, interior, basis, at_target, norms)

        influence = 0.0
        for k in range(terms):
            if norms[k] > 0:
                influence += at_target[0, k] ** 2 / norms[k]
                share = at_target[1, k] / norms[k]
                for i in range(count):
                    row[i] = share * basis[k, i] * weights[i] + (row[i] if k else 0.0)
        _take(data.y, index, count, contiguous, scratch)
        out[VALUE, target] = _inner(row, scratch, basis[0], count)
        out[INFLUENCE, target] = influence * math.exp(min(nearest, 100.0) / 2)
        out[LOWERED, target] = lowered
        if len(data.noise):
            _take(data.noise, index, count, contiguous, scratch)
            out[VARIANCE, target] = _inner(row, row, scratch, count)
        if len(rows):
            destination, load = (rows[0], loads[target]) if len(loads) else (rows[target], 1.0)
            for i in range(count):
                destination[index[i]] += load * row[i]
