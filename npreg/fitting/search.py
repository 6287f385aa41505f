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
    evaluate: Evaluate, grid: Array, tolerance: float | None, criterion: Criterion | None = None
) -> Path:
    """Scan the grid, then close in on the best minimum by parabolas, unless `tolerance` is None.

    Ties go to the smoother fit. A minimum at the criterion's cap on the edf gives way to any other
    that is not much worse, since GCV and CV often dip again near interpolation.
    """
    seen = dict(zip(grid.tolist(), zip(*(values.tolist() for values in evaluate(grid)))))
    for rounds_left in range(12, -1, -1):
        points = sorted(seen)
        losses, edfs = map(list, zip(*(seen[point] for point in points)))
        minima = [_vertex(points, losses, i) for i in _local_minima(losses)]
        if criterion is not None:
            lowest, cap = min(losses), criterion.edf_cap - 1e-9
            clear = [
                m for m in minima if edfs[max(m.place - 1, 0)] < cap or edfs[m.place] < 0.8 * cap
            ]
            minima = [m for m in clear if m.loss < lowest + criterion.rows] or minima
        target = min(reversed(minima), key=lambda minimum: minimum.loss)
        move = abs(target.point - points[target.place])
        if tolerance is None or target.width == 0:
            break
        if move < tolerance and target.width < 3 * tolerance**0.5:
            break
        step = max(move / 3, target.width / 30, tolerance)
        low, high = points[target.place - 1], points[target.place + 1]
        fresh = [
            p for p in (target.point - step, target.point, target.point + step) if low < p < high
        ]
        fresh = [p for p in fresh if abs(p - points[target.place]) > tolerance / 2]
        if not fresh or not rounds_left:
            break
        seen |= zip(fresh, zip(*(values.tolist() for values in evaluate(np.array(fresh)))))
    best = min((minimum.place for minimum in reversed(minima)), key=losses.__getitem__)
    return Path(np.array(points), np.array(losses), np.array(edfs), best)


class _Minimum(NamedTuple):
    place: int
    point: float
    loss: float
    width: float  # of the bracket; 0 if there is nothing to refine


def _local_minima(losses: list[float]) -> list[int]:
    noise = 1e-9 + 1e-13 * abs(min(losses))
    padded = [np.inf, *losses, np.inf]
    found = [
        i for i, loss in enumerate(losses) if padded[i] + noise >= loss < padded[i + 2] - noise
    ]
    return found or [len(losses) - 1]


def _vertex(points: list[float], losses: list[float], i: int) -> _Minimum:
    if 0 < i < len(points) - 1 and np.isfinite(losses[i - 1] + losses[i + 1]):
        left, right = points[i] - points[i - 1], points[i + 1] - points[i]
        fall, rise = (losses[i - 1] - losses[i]) / left, (losses[i + 1] - losses[i]) / right
        if fall * left > 1e-8:
            curvature = (fall + rise) / (left + right)
            shift = (fall * right - rise * left) / (2 * (fall + rise))
            gain = min(curvature * shift**2, fall * left, rise * right)
            return _Minimum(i, points[i] + shift, losses[i] - gain, left + right)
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
        raise ValueError(
            f"{label}: df={wanted:g} is out of reach; on these data this term's df runs from "
            f"{least:.2f} to {most:.2f}"
        )
    if not least < wanted < most:
        return high if wanted <= least else low
    return float(brentq(lambda point: edf(point) - wanted, low, high, xtol=1e-9))
