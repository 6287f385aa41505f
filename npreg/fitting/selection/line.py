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


class Found(NamedTuple):
    point: float
    loss: float
    edf: float


def minimise(
    evaluate: Callable[[Array], tuple[Array, Array]],
    grid: Array,
    tolerance: float | None,
    criterion: Criterion,
    in_threes: bool = False,
) -> Found:
    """Scan the grid, then close in on the best minimum by parabolas, unless `tolerance` is None.

    `evaluate` gives the losses and the edfs at some points.

    Ties go to the smoother fit. A minimum at the criterion's cap on the edf gives way to any other
    that is not much worse, since GCV and CV often dip again near interpolation. `in_threes` takes
    fewer and wider steps, for functions that evaluate several points at the price of one.
    """
    seen: dict[float, tuple[float, float]] = {}
    fresh = grid.tolist()
    for _ in range(_MOST_ROUNDS):
        seen |= zip(fresh, zip(*(values.tolist() for values in evaluate(np.array(fresh)))))
        points = sorted(seen)
        losses, edfs = map(list, zip(*(seen[point] for point in points)))
        minima = [_vertex(points, losses, i) for i in _local_minima(losses)]
        bearable, cap = min(losses) + criterion.rows, criterion.edf_cap
        minima = [
            m
            for m in minima
            if m.loss < bearable
            and (edfs[max(m.place - 1, 0)] < cap or edfs[m.place] < _CLEAR_OF_CAP * cap)
        ] or minima
        target = min(reversed(minima), key=lambda minimum: minimum.loss)
        if tolerance is None or not target.reach:
            break
        move = target.point - points[target.place]
        if abs(move) < tolerance:
            if target.reach < 2 * tolerance**0.5:
                break
            move = np.copysign(target.reach / 8, move)  # too wide a parabola to be trusted
        step = max(abs(move) / 3, tolerance) * in_threes
        low, middle, high = points[target.place - 1 : target.place + 2]
        fresh = sorted({p for k in (-1, 0, 1) if low < (p := middle + move + k * step) < high})
        if not fresh:
            break
    best = min((minimum.place for minimum in reversed(minima)), key=losses.__getitem__)
    return Found(points[best], losses[best], edfs[best])


class _Minimum(NamedTuple):
    place: int
    point: float
    loss: float
    reach: float  # to the nearer point of its parabola; 0 if there is nothing to refine


def _local_minima(losses: list[float]) -> list[int]:
    noise = 10 * loss_noise(min(losses))
    padded = [np.inf, *losses, np.inf]
    found = [
        i for i, loss in enumerate(losses) if padded[i] + noise >= loss < padded[i + 2] - noise
    ]
    return found or [len(losses) - 1]


def _vertex(points: list[float], losses: list[float], i: int) -> _Minimum:
    """Of the parabola through the nearest points or, if that misses the bracket, its ends."""
    if 0 < i < len(points) - 1 and losses[i - 1] - losses[i] > 1e-8:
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
