"""A term's rows pooled into cells, so that its basis can be judged from sums that add."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.source import RowSource
from npreg.parallel import compiled
from npreg.splines.basis import Basis, wrap
from npreg.terms.options import Smooth
from npreg.terms.random import level_at

#: A row that is as near to a second site, to this share, lies between two patches.
_BETWEEN = 1e-6


class Cells:
    """`count` bins along each predictor, in each level of a factor. They share out its distinct
    `values`, so that rows at one value are never parted."""

    def __init__(
        self, term: Smooth[Any], rows: RowSource, values: Sequence[Array], count: int
    ) -> None:
        self._term, self._rows, self._values = term, rows, values
        self.shape = (term.level_count, *(count,) * len(values))
        self._locators = [_locator(own, count) for own in values]

    def positions(self, chunk: Chunk, margin: int) -> Array:
        """The predictor, within one period if it has one."""
        options = self._term.options
        x, period = chunk.columns[options.predictors[margin]], options.period[margin]
        return wrap(x, self._values[margin][0], period) if period else x

    def sums(self, lines: Callable[[Chunk], Sequence[Array]]) -> Array:
        return self._rows.reduce(lambda chunk: self.sums_in(chunk, lines(chunk)))

    def sums_in(self, chunk: Chunk, lines: Sequence[Array]) -> Array:
        """Of each of the `lines`, which have a value for each row. They are the first axis."""
        term = self._term
        cells = chunk.columns[term.keys[-1]] if term.levels else None
        cells = level_at(term.options, chunk.columns) if term.groups else cells
        cells = None if cells is None else cells.astype(np.uint32)
        for margin, (basis, bins) in enumerate(self._locators):
            own = bins.take(basis.rows(self.positions(chunk, margin)).columns[0])
            cells = own if cells is None else cells * self.shape[-1] + own
        sums = np.zeros((len(lines), math.prod(self.shape)))
        for line, total in zip(lines, sums):
            _add(cells, line, total)
        return sums.reshape(-1, *self.shape)


def multipliers(term: Smooth[Any], chunk: Chunk) -> Array | None:
    """Of the curve, if by= is a number."""
    return None if term.is_centred else chunk.columns[term.options.by] - term.by_origin


def patch_sums(
    term: Smooth[Any],
    rows: RowSource,
    sites: Sequence[Array],
    lines: Callable[[Chunk], Sequence[Array]],
) -> tuple[Array, ...]:
    """For each set of sites, sums like those of `Cells` over the rows nearest to each site. No axis
    has a part in that. The rows that lie between patches come last."""
    from scipy.spatial import KDTree

    trees = list(map(KDTree, sites))

    def summarise(chunk: Chunk) -> tuple[Array, ...]:
        points = np.column_stack([chunk.columns[key] for key in term.options.predictors])
        levels, found, sums = chunk.columns[term.keys[-1]] if term.levels else 0, lines(chunk), []
        for tree in trees:
            (distances, nearest), shape = tree.query(points, 2), (term.level_count, tree.n + 1)
            is_inside = distances[:, 0] < (1 - _BETWEEN) * distances[:, 1]
            cells = levels * shape[1] + np.where(is_inside, nearest[:, 0], tree.n)
            totals = [np.bincount(cells, line, math.prod(shape)) for line in found]
            sums.append(np.reshape(totals, (-1, *shape)))
        return tuple(sums)

    return rows.reduce(summarise)


def _locator(values: Array, count: int) -> tuple[Basis, Array]:
    """A basis whose intervals are the bins that hold any values, and the number of each."""
    filled = min(count, len(values))
    firsts = -(-np.arange(filled) * len(values) // filled)
    edges = np.concatenate(
        [values[:1], values[firsts[1:]] / 2 + values[firsts[1:] - 1] / 2, values[-1:]]
    )
    return Basis(edges, 0), (firsts * count // len(values)).astype(np.uint32)


@compiled
def _add(cells: Array, values: Array, totals: Array) -> None:
    for i in range(len(cells)):
        totals[cells[i]] += values[i]
