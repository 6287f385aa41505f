"""Nested grids that sort rows into boxes without sorting them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.parallel import CHUNK_ROWS, chunks, compiled, map_threads

_MOST_CHILDREN = 32_768
#: A cell may be this much over its limit, so that it is not halved for a trifle.
SLACK = 1.05
# Odd amounts that keep round data off a boundary, where rounding would decide and units would show.
_OFF_WHOLE_FACTORS, _OFF_GRID_LINES = 0.0123, 1.7e-4
_ROWS_A_SUMMARY = 32  # each chunk keeps a summary of every cell, which fewer rows would not repay


def chunk_size(cells: int) -> int:
    """The rows in a chunk of a pass that summarises this many cells."""
    return max(2 * CHUNK_ROWS, _ROWS_A_SUMMARY * cells)


@dataclass(frozen=True)
class Cells:
    """A tree of boxes, each the tight bounds of its rows; a split box is an even grid of others."""

    columns: tuple[Array, ...]
    ids: Array  # the leaf of each row
    boxes: Array  # [cell] holds the number of rows, then the lower corner, then the upper
    first_child: Array  # 0 for a leaf
    factors: Array  # [cell, axis]: the shape of the grid of children

    @classmethod
    def root(cls, columns: tuple[Array, ...], lower: Array, upper: Array) -> Cells:
        count = len(columns[0])
        box = np.concatenate([[count], lower, upper])[None]
        factors = np.ones((1, len(columns)))
        return cls(columns, np.zeros(count, np.uint32), box, np.zeros(1, np.uint32), factors)

    @property
    def counts(self) -> Array:
        return self.boxes[:, 0]

    @property
    def lower(self) -> Array:
        return self.boxes[:, 1 : 1 + len(self.columns)]

    @property
    def upper(self) -> Array:
        return self.boxes[:, 1 + len(self.columns) :]

    @cached_property
    def leaves(self) -> Array:
        return np.flatnonzero((self.first_child == 0) & (self.counts > 0))

    def totals(self, values: Array) -> Array:
        """The sum of a value a row, in each leaf; 0 in the other cells."""
        return np.bincount(self.ids, values, len(self.boxes))

    def observations(self, frequencies: Array) -> Array:
        """The rows in each leaf, by their frequencies unless those are empty."""
        return self.totals(frequencies) if len(frequencies) else self.counts

    def widths(self, cells: Array) -> Array:
        return self.upper[cells] - self.lower[cells]

    def centres(self, cells: Array) -> Array:
        return np.ascontiguousarray((self.lower[cells] + self.widths(cells) / 2).T)

    def split(self, cells: Array, wanted: Array) -> Cells:
        """Divide each of `cells` by about `wanted` along each axis, as far as its rows warrant."""
        wanted = np.clip(wanted, 1, _MOST_CHILDREN)
        most = np.minimum(2 * self.counts[cells], _MOST_CHILDREN)
        logs = np.log(wanted)
        shrink = np.minimum(1, np.log(most) / logs.sum(axis=1))
        factors = np.ceil(np.exp(logs * shrink[:, None]) - _OFF_WHOLE_FACTORS)
        factors = np.maximum(factors, 1 + (logs > 0))
        children = factors.prod(axis=1).astype(np.intp)
        old, new = len(self.boxes), children.sum()
        first_child = np.append(self.first_child, np.zeros(new, np.uint32))
        first_child[cells] = old + np.cumsum(children) - children
        shapes = np.vstack([self.factors, np.ones((new, len(self.columns)))])
        shapes[cells] = factors
        grown = replace(self, first_child=first_child, factors=shapes)
        ids, boxes = grown.descend(self.columns, self.ids, measure_from=old)
        return replace(grown, ids=ids, boxes=np.vstack([self.boxes, boxes]))

    def refined(self, excess: Callable[[Cells, Array], Array]) -> Cells:
        """Split until ``excess(cells, leaves)``, each leaf's width over its limit, is at most 1."""
        cells, settled = self, 0
        while True:
            fresh = cells.leaves[cells.leaves >= settled]
            fresh = fresh[cells.widths(fresh).max(axis=1) > 0]
            ratios = excess(cells, fresh) if len(fresh) else np.empty((0, 1))
            wide = ratios.max(axis=1) > SLACK
            if not wide.any():
                return cells
            settled = len(cells.boxes)
            cells = cells.split(fresh[wide], ratios[wide])

    def locate(self, points: Array) -> tuple[Array, Array]:
        """The leaf of each new point, and whether the point lies within that leaf's box."""
        columns = tuple(np.ascontiguousarray(axis) for axis in points)
        ids = self.descend(columns, np.zeros(points.shape[1], np.uint32), len(self.boxes))[0]
        inside: Any = (self.lower[ids] <= points.T) & (self.upper[ids] >= points.T)
        return ids, inside.all(axis=1)

    def descend(
        self, columns: tuple[Array, ...], start: Array, measure_from: int
    ) -> tuple[Array, Array]:
        dimension = len(columns)
        widths = self.upper - self.lower
        factors = self.factors[: len(widths)]
        per_unit = np.divide(factors, widths, out=np.zeros_like(widths), where=widths > 0)
        grids = np.stack([self.lower, per_unit, factors], axis=2)
        ids = np.empty_like(start)
        empty = np.repeat([0, np.inf, -np.inf], [1, dimension, dimension])

        def route(rows: slice) -> Array:
            boxes = np.tile(empty, (len(self.first_child) - measure_from, 1))
            part = tuple(column[rows] for column in columns)
            _route(part, start[rows], self.first_child, grids, measure_from, ids[rows], boxes)
            return boxes

        size = chunk_size(len(self.first_child) - measure_from)
        parts = np.array(list(map_threads(route, chunks(len(ids), size))))
        counts, lower, upper = np.split(parts, [1, 1 + dimension], axis=2)
        return ids, np.hstack([counts.sum(axis=0), lower.min(axis=0), upper.max(axis=0)])


@compiled
def _route(
    columns: tuple[Array, ...],
    start: Array,
    first_child: Array,
    grids: Array,
    measure_from: int,
    ids: Array,
    boxes: Array,
) -> None:
    dimension = len(columns)
    for i in range(len(start)):
        cell = start[i]
        while first_child[cell]:
            place = 0
            for axis in range(dimension):
                step = (columns[axis][i] - grids[cell, axis, 0]) * grids[cell, axis, 1]
                step += _OFF_GRID_LINES
                step = step if step > 0.0 else 0.0
                last = grids[cell, axis, 2] - 1
                place = place * (int(last) + 1) + int(step if step < last else last)
            cell = np.uint32(first_child[cell] + place)
        ids[i] = cell
        if cell >= measure_from:
            box = np.uint64(cell - measure_from)
            boxes[box, 0] += 1
            for axis in range(dimension):
                value = columns[axis][i]
                low, high = boxes[box, 1 + axis], boxes[box, 1 + dimension + axis]
                boxes[box, 1 + axis] = value if value < low else low
                boxes[box, 1 + dimension + axis] = value if value > high else high
