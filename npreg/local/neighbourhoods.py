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


@dataclass(frozen=True)
class FixedBandwidth:
    kernels: tuple[str, ...]
    h: tuple[float, ...]
    radial = False

    def bandwidths(self, predictors: Predictors, points: Points, at: Array) -> Array:
        return np.repeat(np.array(self.h)[:, None], at.shape[1], axis=1)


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
        wanted = neighbour_count(self.span, predictors.count)
        scales = self.axis_scales(predictors)[:, None]
        radii = np.empty(at.shape[1])
        if predictors.dimension == 1:
            _radii_on_a_line(predictors.sorted_columns[0], wanted, at[0], radii)
        else:
            origin = predictors.lower[:, None]
            x, centres = (
                (points.x - origin) / scales,
                np.ascontiguousarray((at - origin).T / scales.T),
            )
            known = (x, points.counts, points.is_sorted, wanted - 1e-6)
            size = max(1, 1_000_000 // x.shape[1])
            run_chunks(lambda rows: _radii(*known, centres[rows], radii[rows]), len(radii), size)
        # A span above 1 widens the squared distance to the furthest point, as in R.
        radii *= math.sqrt(max(self.span, 1.0))
        return np.maximum(radii, (predictors.ties / scales[:, 0]).max()) * scales


Neighbourhood: TypeAlias = FixedBandwidth | NearestNeighbours


def neighbour_count(span: float, rows: int) -> int:
    return min(rows, math.floor(rows * span + 1e-5))


@vectorised
def _radii_on_a_line(x: Array, wanted: int, centres: Array, radii: Array) -> None:
    for target in range(len(centres)):
        centre = centres[target]
        low, high = 0, len(x) - wanted
        while low < high:
            middle = (low + high) >> 1
            slide_right = centre - x[middle] > x[middle + wanted] - centre
            low, high = (middle + 1, high) if slide_right else (low, middle)
        radii[target] = max(centre - x[low], x[low + wanted - 1] - centre)


@vectorised
def _tally(squared: Array, counts: Array, size: int, limit: float) -> tuple[float, float, float]:
    """The rows within the limit, the largest distance among them, and the smallest beyond."""
    rows, inside, outside = 0.0, 0.0, 1e300
    for i in range(size):
        value = squared[i]
        rows += counts[i] if value <= limit else 0.0
        below, above = (value, 1e300) if value <= limit else (0.0, value)
        inside = below if below > inside else inside
        outside = above if above < outside else outside
    return rows, inside, outside


@vectorised
def _radii(
    x: Array, counts: Array, is_sorted: bool, wanted: float, centres: Array, radii: Array
) -> None:
    """Selection by counting passes, which vectorise where a quickselect would branch."""
    squared = np.empty(len(counts))
    previous = 0.0
    for target in range(len(centres)):
        centre = centres[target]
        whole = 1e150
        for reach in (1.5 * previous, 4 * previous, whole):
            start = lower_bound(x[0], centre[0] - reach) if is_sorted else 0
            size = lower_bound(x[0], centre[0] + reach) - start if is_sorted else len(counts)
            for axis in range(len(centre)):
                run = x[axis][start:]
                for i in range(size):
                    squared[i] = (run[i] - centre[axis]) ** 2 + (squared[i] if axis else 0.0)
            rows_high, high, _ = _tally(squared, counts[start:], size, 0.99 * reach * reach)
            if rows_high >= wanted:
                break
        rows_low, low, step = 0.0, 0.0, 0
        while low < high:
            share = (wanted - rows_low) / (rows_high - rows_low) if step % 4 < 3 else 0.5
            limit = low + share * (high - low)
            rows, inside, outside = _tally(
                squared, counts[start:], size, limit if limit < high else low
            )
            if rows >= wanted:
                rows_high, high = rows, inside
            else:
                rows_low, low = rows, outside
            step += 1
        radii[target] = previous = math.sqrt(high)
