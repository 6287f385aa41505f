"""The one global search along a smoothing parameter, on a log scale from rough to smooth."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.fitting.criteria import Criterion

#: From points to their losses and edfs.
Evaluate: TypeAlias = Callable[[Array], tuple[Array, Array]]


class Path(NamedTuple):
    points: Array
    losses: Array
    edfs: Array
    best: int

    @property
    def optimum(self) -> float:
        return float(self.points[self.best])


class Trace(NamedTuple):
    """The candidates for one smoothing parameter, with any others at their chosen values."""

    label: str
    parameter: str  # "log_lam", "span" or "h"
    criterion: str
    values: Array
    edfs: Array
    scores: Array
    chosen: int

    @classmethod
    def of(cls, path: Path, label: str, parameter: str, criterion: Criterion) -> Trace:
        values = path.points if parameter == "log_lam" else np.exp(path.points)
        name = "ubre" if criterion.known_scale and criterion.name == "gcv" else criterion.name
        scores = criterion.score(path.losses, path.edfs)
        return cls(
            label, parameter, name, values, path.edfs + criterion.other_edf, scores, path.best
        )


@dataclass(frozen=True, eq=False)
class Choice:
    values: dict[str, Array]  # by term: its lambdas, span or bandwidths
    traces: Callable[[], list[Trace]] = list
    converged: bool = True
    rough: tuple[str, ...] = ()  # the terms whose search ended at the rough end of its range
    memory: Any = field(default=None, repr=False)  # lets the next search start from this one

    def distance(self, other: Choice) -> float:
        tiny = np.finfo(float).tiny
        gaps = [np.log((v + tiny) / (other.values[k] + tiny)) for k, v in self.values.items()]
        return max((float(np.abs(gap).max()) for gap in gaps), default=0.0)


def minimise(
    evaluate: Evaluate,
    grid: Array,
    tolerance: float | None,
    criterion: Criterion | None = None,
    in_threes: bool = False,
) -> Path:
    """Scan the grid, then close in on the best minimum by parabolas, unless `tolerance` is None.

    Ties go to the smoother fit. A minimum at the criterion's cap on the edf gives way to any other
    that is not much worse, since GCV and CV often dip again near interpolation. `in_threes` takes
    fewer and wider steps, for functions that evaluate several points at the price of one.
    """
    seen: dict[float, tuple[float, float]] = {}
    fresh = grid.tolist()
    for _ in range(15):
        seen |= zip(fresh, zip(*(values.tolist() for values in evaluate(np.array(fresh)))))
        points = sorted(seen)
        losses, edfs = map(list, zip(*(seen[point] for point in points)))
        minima = [_vertex(points, losses, i) for i in _local_minima(losses)]
        if criterion is not None:
            bearable, cap = min(losses) + criterion.rows, criterion.edf_cap
            clear = [
                m for m in minima if edfs[max(m.place - 1, 0)] < cap or edfs[m.place] < 0.8 * cap
            ]
            minima = [m for m in clear if m.loss < bearable] or minima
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
    return Path(np.array(points), np.array(losses), np.array(edfs), best)


class _Minimum(NamedTuple):
    place: int
    point: float
    loss: float
    reach: float  # to the nearer point of its parabola; 0 if there is nothing to refine


def _local_minima(losses: list[float]) -> list[int]:
    noise = 1e-9 + 1e-13 * abs(min(losses))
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


def along(
    evaluate: Callable[[Array], tuple[float, float]], origin: Array, axis: int | Array
) -> Evaluate:
    """A function of a vector as a function of one coordinate, or of a step in a direction."""

    def evaluate_line(points: Array) -> tuple[Array, Array]:
        vectors = np.tile(origin, (len(points), 1))
        if isinstance(axis, np.ndarray):
            vectors += points[:, None] * axis
        else:
            vectors[:, axis] = points
        losses, edfs = np.array([evaluate(vector) for vector in vectors]).T
        return losses, edfs

    return evaluate_line


def solve_for_edf(
    edf: Callable[[float], float], wanted: float, low: float, high: float, label: str
) -> float:
    """The point between `low` and `high` at which the falling `edf` is the wanted one."""
    from scipy.optimize import brentq

    most, least = edf(low), edf(high)
    if not least - 0.02 <= wanted <= most + 0.02:
        bound = f"at least {least:.2f}" if wanted < least else f"at most {most:.2f}"
        raise ValueError(f"{label}: df={wanted:g} is out of reach; here this term's df is {bound}")
    if not least < wanted < most:
        return high if wanted <= least else low
    return float(brentq(lambda point: edf(point) - wanted, low, high, xtol=1e-9))
