"""The global minimum along one smoothing parameter, on a log scale from rough to smooth."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.newton import loss_noise

_MOST_ROUNDS = 15

#: A minimum below this share of the cap on the edf is one of the criterion, and not of the cap.
_CLEAR_OF_CAP = 0.8

#: A batch of points is this many times finer than the last, and lies at these steps from a vertex.
_ZOOM, _BATCH = 16, range(-3, 4)

#: The polished vertex of points h apart is out by well under h**4 over this.
_VERTEX_ERROR = 8


class Found(NamedTuple):
    point: float
    loss: float
    edf: float


class _Minimum(NamedTuple):
    place: int
    point: float
    loss: float
    reach: float  # to the nearer point of its parabola; 0 if there is nothing to refine


def minimise(
    evaluate: Callable[[Array], tuple[Array, Array]],
    grid: Array,
    tolerance: float | None,
    criterion: Criterion,
    is_batched: bool = False,
) -> Found:
    """Scan the grid, then close in on the best minimum by parabolas, unless `tolerance` is None.

    `evaluate` gives the losses and the edfs at some points. If it `is_batched`, it is smooth, and
    several points cost little more than one. Ties go to the smoother fit. A minimum at the cap on
    the edf gives way to any other that is not much worse.
    """
    seen: list[tuple[float, float, float]] = []
    fresh, cap = grid.tolist(), criterion.edf_cap
    for _ in range(_MOST_ROUNDS):
        seen = sorted([*seen, *zip(fresh, *(v.tolist() for v in evaluate(np.array(fresh))))])
        points, losses, edfs = zip(*seen)
        minima = [_vertex(points, losses, i) for i in local_minima(losses)]
        bearable = min(losses) + criterion.rows
        minima = [
            m
            for m in minima
            if m.loss < bearable
            and (edfs[max(m.place - 1, 0)] < cap or edfs[m.place] < _CLEAR_OF_CAP * cap)
        ] or minima
        target = min(reversed(minima), key=lambda minimum: minimum.loss)
        if tolerance is None or not target.reach:
            break
        low, middle, high = points[target.place - 1 : target.place + 2]
        move = target.point - middle
        if is_batched:
            if ((high - low) / 2) ** 4 < _VERTEX_ERROR * tolerance:
                return Found(_polished(points, losses, target), target.loss, edfs[target.place])
            step = max(abs(move) / 4, target.reach / _ZOOM)
            # Points that nearly coincide would differ only by their rounding.
            fresh = [middle + (round(move / step) + k) * step for k in _BATCH]
        elif abs(move) >= tolerance:
            fresh = [target.point]
        elif target.reach**2 > 4 * tolerance:  # too wide a parabola to be trusted
            fresh = [middle + np.copysign(target.reach / 8, move)]
        else:
            break
        apart = tolerance / 4
        fresh = [p for p in fresh if low + apart < p < high - apart and abs(p - middle) > apart]
        if not fresh:
            break
    best = min(reversed(minima), key=lambda minimum: losses[minimum.place])
    return Found(*seen[best.place])


def _polished(points: tuple[float, ...], losses: tuple[float, ...], vertex: _Minimum) -> float:
    """Two Newton steps on the polynomial through a batch of points, by divided differences."""
    around = slice(max(vertex.place + _BATCH.start, 0), vertex.place + _BATCH.stop)
    nodes, table, point = points[around], list(losses[around]), vertex.point
    for order in range(1, len(nodes)):
        for i in range(len(nodes) - 1, order - 1, -1):
            table[i] = (table[i] - table[i - 1]) / (nodes[i] - nodes[i - order])
    for _ in range(2):
        value = slope = half_curvature = 0.0
        for node, difference in zip(reversed(nodes), reversed(table)):
            half_curvature = slope + (point - node) * half_curvature
            slope, value = value + (point - node) * slope, difference + (point - node) * value
        if not abs(slope) < half_curvature * vertex.reach:
            return vertex.point
        point -= slope / (2 * half_curvature)
    return point


def local_minima(losses: tuple[float, ...]) -> list[int]:
    noise, padded = 10 * loss_noise(min(losses)), [np.inf, *losses, np.inf]
    sides = enumerate(zip(padded, losses, padded[2:]))
    return [i for i, (a, b, c) in sides if a + noise >= b < c - noise] or [len(losses) - 1]


def _vertex(points: tuple[float, ...], losses: tuple[float, ...], i: int) -> _Minimum:
    """Of the parabola through the nearest points or, if that misses the bracket, its ends."""
    if 0 < i < len(points) - 1 and losses[i - 1] - losses[i] > 100 * loss_noise(0):
        around = [j for j in (i - 1, i + 1, i - 2, i + 2) if 0 <= j < len(points)]
        nearest = sorted(around, key=lambda j: abs(points[j] - points[i]))
        for j, k in (nearest[:2], around[:2]):
            a, b = points[j] - points[i], points[k] - points[i]
            slope_a, slope_b = (losses[j] - losses[i]) / a, (losses[k] - losses[i]) / b
            curvature = (slope_b - slope_a) / (b - a)
            if 0 < curvature < np.inf:
                shift = (a - slope_a / curvature) / 2
                if points[i - 1] < points[i] + shift < points[i + 1]:
                    gain = min(curvature * shift**2, *(losses[m] - losses[i] for m in around[:2]))
                    return _Minimum(i, points[i] + shift, losses[i] - gain, min(abs(a), abs(b)))
    return _Minimum(i, points[i], losses[i], 0.0)
