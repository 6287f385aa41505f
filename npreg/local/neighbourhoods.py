"""The two rules for how far a local fit reaches: a fixed bandwidth, or the nearest neighbours."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.local.points import Points
from npreg.local.predictors import Predictors
from npreg.local.solver import lower_bound
from npreg.parallel import run_chunks, vectorised

_COUNT_ROUNDING = 1e-6  # points can hold fractions of rows, whose sums fall just short
_SPAN_ROUNDING = 1e-5  # as in R, so that 0.29 of 100 rows is 29
_CHUNK_DISTANCES = 200_000, 50_000_000  # enough to be worth a thread, and few enough to interrupt
_NEAR, _FAR, _EVERYWHERE = 1.3, 3.0, 1e150  # reaches tried; the first two times the last radius
_THIN_RING, _MOST_PASSES = 30, 30  # passes stop at a ring of 1 / 30 of the neighbours


@dataclass(frozen=True)
class FixedBandwidth:
    kernels: tuple[str, ...]
    h: tuple[float, ...]
    radial = False

    def bandwidths(self, predictors: Predictors, points: Points, at: Array) -> Array:
        return np.repeat(np.maximum(self.h, predictors.ties)[:, None], at.shape[1], axis=1)


@dataclass(frozen=True)
class NearestNeighbours:
    kernels: tuple[str, ...]
    span: float
    normalize: bool
    radial = True

    def axis_scales(self, predictors: Predictors) -> Array:
        scaled = self.normalize and predictors.dimension > 1
        return predictors.scales if scaled else np.ones(predictors.dimension)

    def bandwidths(self, predictors: Predictors, points: Points, at: Array) -> Array:
        """The reach along each axis, with the rows counted through `points`."""
        wanted = neighbour_count(self.span, predictors.observations)
        scales = self.axis_scales(predictors)[:, None]
        radii = np.empty(at.shape[1])
        if predictors.dimension == 1:
            line, total = predictors.sorted_columns[0], predictors.observations
            _radii_on_a_line(line, predictors.ranks, total, wanted, at[0], radii)
        else:
            origin = predictors.lower[:, None]
            x, centres = (
                (points.x - origin) / scales,
                np.ascontiguousarray((at - origin).T / scales.T),
            )
            known = (x, points.counts, points.is_sorted, wanted - _COUNT_ROUNDING)
            fewest, most = (distances // x.shape[1] for distances in _CHUNK_DISTANCES)
            size = max(1, min(max(len(radii) // 2, fewest), most))
            run_chunks(lambda rows: _radii(*known, centres[rows], radii[rows]), len(radii), size)
        # A span above 1 widens the squared distance to the furthest point, as in R.
        radii *= math.sqrt(max(self.span, 1.0))
        return np.maximum(radii, (predictors.ties / scales[:, 0]).max()) * scales


Neighbourhood: TypeAlias = FixedBandwidth | NearestNeighbours


def neighbour_count(span: float, rows: int) -> int:
    return min(rows, math.floor(rows * span + _SPAN_ROUNDING))


@vectorised
def _ranked(x: Array, ranks: Array | None, k: int) -> float:
    """Item k of the sorted values, with each repeated as often as its frequency."""
    if ranks is None:
        return x[k]
    return x[lower_bound(ranks, k + 0.5)]


@vectorised
def _radii_on_a_line(
    x: Array, ranks: Array | None, total: int, wanted: int, centres: Array, radii: Array
) -> None:
    for target in range(len(centres)):
        centre = centres[target]
        low, high = 0, total - wanted
        while low < high:
            middle = (low + high) >> 1
            first, beyond = _ranked(x, ranks, middle), _ranked(x, ranks, middle + wanted)
            low, high = (middle + 1, high) if centre - first > beyond - centre else (low, middle)
        first, last = _ranked(x, ranks, low), _ranked(x, ranks, low + wanted - 1)
        radii[target] = max(centre - first, last - centre)


@vectorised
def _rows_within(squared: Array, counts: Array, size: int, limit: float) -> float:
    rows = 0.0
    for i in range(size):
        rows += counts[i] * (squared[i] <= limit)
    return rows


@vectorised
def _radii(
    x: Array, counts: Array, is_sorted: bool, wanted: float, centres: Array, radii: Array
) -> None:
    """Counting passes, which vectorise where a quickselect would branch, narrow the search to a
    thin ring. The last target's radius is the first guess."""
    squared, ring = np.empty(len(counts)), np.empty(len(counts))
    previous = 0.0
    for target in range(len(centres)):
        centre = centres[target]
        for reach in (_NEAR * previous, _FAR * previous, _EVERYWHERE):
            start = lower_bound(x[0], centre[0] - reach) if is_sorted else 0
            size = lower_bound(x[0], centre[0] + reach) - start if is_sorted else len(counts)
            for axis in range(len(centre)):
                run, origin = x[axis][start:], centre[axis]
                for i in range(size):
                    squared[i] = (run[i] - origin) ** 2 + (squared[i] if axis else 0.0)
            own, high = counts[start:], 0.99 * reach * reach
            rows_high = _rows_within(squared, own, size, high)
            if rows_high >= wanted:
                break
        if reach == _EVERYWHERE:
            high = 0.0
            for i in range(size):
                high = squared[i] if squared[i] > high else high
        low, rows_low = -1e-300, 0.0
        for step in range(_MOST_PASSES):
            if rows_high - rows_low < wanted / _THIN_RING:
                break
            # Aim a little to the far side, so that both ends close in.
            side = 1 if rows_high - wanted > wanted - rows_low else -1
            share = (wanted * (1 + side / 100) - rows_low) / (rows_high - rows_low)
            limit = low + (high - low) * (min(max(share, 0.02), 0.98) if step % 3 < 2 else 0.5)
            rows = _rows_within(squared, own, size, limit)
            if rows >= wanted:
                high, rows_high = limit, rows
            else:
                low, rows_low = limit, rows
        kept = 0
        for i in range(size):
            if (squared[i] > low) & (squared[i] <= high):
                squared[kept], ring[kept] = squared[i], own[i]
                kept += 1
        radii[target] = previous = math.sqrt(_select(squared, ring, kept, wanted - rows_low))


@vectorised
def _select(values: Array, counts: Array, size: int, wanted: float) -> float:
    """The least value with `wanted` rows at or below it. The arrays are overwritten."""
    while True:
        pivot, below, equal = values[size // 2], 0.0, 0.0
        for i in range(size):
            below += counts[i] * (values[i] < pivot)
            equal += counts[i] * (values[i] == pivot)
        if below < wanted <= below + equal:
            return pivot
        side, kept = (-1.0 if below >= wanted else 1.0), 0
        wanted -= 0.0 if side < 0 else below + equal
        for i in range(size):
            values[kept], counts[kept] = values[i], counts[i]
            kept += (values[i] - pivot) * side > 0
        if kept == 0:
            return pivot
        size = kept
