"""Symmetric matrices whose columns fall into groups that meet only through a few others.

Their rows stand in a padded order: `size` places for each group, and then the border. `positions`
gives the place of each of a design's columns, and is None for vectors that are in that order.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.linalg.rows import Rows
from npreg.parallel import compiled, run_chunks, sum_chunks

#: Products over more coordinates than this go in pieces, whose temporaries stay in the cache.
CACHED_COORDINATES = 8192


class Layout(NamedTuple):
    groups: int
    size: int
    positions: Array

    @property
    def grouped(self) -> int:
        """The number of places before the border."""
        return self.groups * self.size


def probed_blocks(times: Callable[[Array], Array], layout: Layout) -> Array:
    """The diagonal blocks of a matrix that ties no two groups together: a product for each slot."""
    (groups, size, positions), inside = layout, layout.positions < layout.grouped
    probes = (positions[:, None] % size == np.arange(size)) & inside[:, None]
    found = padded(times(probes.astype(float))[inside], positions[inside], layout.grouped)
    return found.reshape(groups, size, size)


def blocks_of(matrix: Any, layout: Layout) -> Array:
    """The diagonal blocks of a dense or a sparse matrix over the design's columns."""
    from scipy import sparse

    entries, blocks = sparse.coo_array(matrix), np.zeros((layout.grouped, layout.size))
    rows, columns = layout.positions[entries.row], layout.positions[entries.col]
    own = (rows < layout.grouped) & (rows // layout.size == columns // layout.size)
    blocks[rows[own], columns[own] % layout.size] = entries.data[own]
    return blocks.reshape(layout.groups, layout.size, layout.size)


def blockwise(blocks: Array, right: Array) -> Array:
    """A block-diagonal matrix, or one block for all, times the rows of a vector or a matrix."""
    stacked = right.reshape(len(right) // blocks.shape[-1], blocks.shape[-1], right[:1].size)
    product = blocks * stacked if blocks.shape[-2:] == (1, 1) else blocks @ stacked
    return product.reshape(len(stacked) * blocks.shape[-2], *right.shape[1:])


def group_products(left: Array, right: Array) -> Array:
    """Group by group, left times the transpose of right. BLAS gains nothing on single rows."""
    if left.shape[1] == 1:
        return np.einsum("gik,gjk->gij", left, right)
    product = np.empty((len(left), left.shape[1], right.shape[1]))

    def fill(part: slice) -> None:
        np.matmul(left[part], right[part].transpose(0, 2, 1).copy(), out=product[part])

    run_chunks(fill, len(left), 1 + CACHED_COORDINATES // left.shape[1])
    return product


def padded(values: Array, positions: Array | None, length: int) -> Array:
    if positions is None:
        return values
    spread = np.zeros((length, *values.shape[1:]))
    spread[positions] = values
    return spread


@dataclass(frozen=True, eq=False)
class Arrow:
    """[[diag(blocks), cross], [cross', corner]]: X'WX, when no row belongs to two groups."""

    blocks: Array
    cross: Array
    corner: Array
    positions: Array | None = None

    def diagonal(self) -> Array:
        diagonal = np.append(self.blocks.diagonal(0, 1, 2), self.corner.diagonal())
        return diagonal if self.positions is None else diagonal[self.positions]

    def __matmul__(self, right: Array) -> Array:
        right = padded(right, self.positions, sum(self.cross.shape))
        own, border = right[: len(self.cross)], right[len(self.cross) :]
        upper = blockwise(self.blocks, own) + self.cross @ border
        product = np.concatenate([upper, self.cross.T @ own + self.corner @ border])
        return product if self.positions is None else product[self.positions]

    def __getitem__(self, square: tuple[slice, slice]) -> Array:
        """Of columns that lie in one group, or in the border."""
        assert self.positions is not None
        places, grouped = self.positions[square[0]], len(self.cross)
        if places[0] >= grouped:
            return self.corner[np.ix_(places - grouped, places - grouped)]
        group, slots = np.divmod(places, self.blocks.shape[1])
        return self.blocks[group[0]][np.ix_(slots, slots)]


@dataclass(frozen=True, eq=False)
class LowRank:
    """diag(blocks, 0) + left right': the inverse of an `Arrow`, and what is made from it."""

    blocks: Array
    left: Array
    right: Array
    positions: Array | None = None

    @property
    def _grouped(self) -> int:
        return self.blocks.shape[0] * self.blocks.shape[1]

    def diagonal(self) -> Array:
        diagonal = np.einsum("ij,ij->i", self.left, self.right)
        diagonal[: self._grouped] += self.blocks.diagonal(0, 1, 2).ravel()
        return diagonal if self.positions is None else diagonal[self.positions]

    def __matmul__(self, right: Array) -> Array:
        right = padded(right, self.positions, len(self.left))
        product = self.left @ (self.right.T @ right)
        product[: self._grouped] += blockwise(self.blocks, right[: self._grouped])
        return product if self.positions is None else product[self.positions]

    def around(self, blocks: Array, times_left: Array) -> LowRank:
        """V M V, from the diagonal `blocks` of M and M times `left`. It is right everywhere if M
        ties no two groups together, and otherwise wherever a row in one group can reach."""
        moved = np.zeros_like(times_left)
        moved[: self._grouped] = blockwise(self.blocks, times_left[: self._grouped])
        left = np.hstack([moved + self.right @ (self.left.T @ times_left), self.right])
        right = np.hstack([self.right, moved])
        return LowRank(self.blocks @ blocks @ self.blocks, left, right, self.positions)

    @property
    def layout(self) -> Layout:
        assert self.positions is not None
        return Layout(len(self.blocks), self.blocks.shape[1], self.positions)

    def projected(self, directions: Array, constraints: Array) -> LowRank:
        """P V P', for P = I - directions constraints."""
        if not len(constraints):
            return self
        shared = self @ constraints.T
        left = np.hstack([self.left, directions, shared])
        right = np.hstack([self.right, directions @ (constraints @ shared) - shared, -directions])
        return LowRank(self.blocks, left, right)

    def traces(self, other: LowRank, parts: Array) -> Array:
        """tr(S_j V S_k W), for the diagonal matrices S in the rows of `parts`."""
        supports = list(map(np.flatnonzero, parts))

        def product(mine: Array, theirs: Array, own: Array, part: Array) -> Array:
            def share(piece: slice) -> Array:
                rows = own[piece]
                root, scaled = np.sqrt(part[rows])[:, None], mine.take(rows, axis=0)
                scaled *= root
                return scaled.T @ (scaled if theirs is mine else theirs[rows] * root)

            return sum_chunks(share, len(own), CACHED_COORDINATES).ravel()

        def weighted(mine: Array, theirs: Array) -> Array:
            return np.array([product(mine, theirs, *each) for each in zip(supports, parts)])

        lefts = rights = weighted(self.left, other.left)
        if not (self.left is self.right and other.left is other.right):
            rights = weighted(self.right, other.right)
        mine = self.low_rank_blocks()
        theirs = mine if other is self else other.low_rank_blocks()
        within, own = (self.blocks + mine) * other.blocks + self.blocks * theirs, self._grouped
        return lefts @ rights.T + parts[:, :own] @ blockwise(within, parts[:, :own].T)

    def low_rank_blocks(self) -> Array:
        shape = (*self.blocks.shape[:2], self.left.shape[1])
        left, right = (side[: self._grouped].reshape(shape) for side in (self.left, self.right))
        return group_products(left, right)

    def of_rows(self, rows: Rows, other: Rows) -> Array:
        diagonal = np.empty(rows.values.shape[1])
        blocks = self.blocks.reshape(self._grouped, -1)
        _bilinear(*rows, *other, self.positions, blocks, self.left, self.right, diagonal)
        return diagonal


@compiled
def _bilinear(
    columns: Array,
    values: Array,
    other_columns: Array,
    other_values: Array,
    positions: Array,
    blocks: Array,
    left: Array,
    right: Array,
    diagonal: Array,
) -> None:
    (grouped, size), rank = blocks.shape, left.shape[1]
    mine, theirs = np.empty(rank), np.empty(rank)
    for i in range(values.shape[1]):
        total = 0.0
        for k in range(rank):
            mine[k] = theirs[k] = 0.0
        for b in range(other_values.shape[0]):
            place, value = positions[other_columns[b, i]], other_values[b, i]
            for k in range(rank):
                theirs[k] += value * right[place, k]
        for a in range(values.shape[0]):
            place, value = positions[columns[a, i]], values[a, i]
            for k in range(rank):
                mine[k] += value * left[place, k]
            if place < grouped:
                first = place - place % size
                for b in range(other_values.shape[0]):
                    slot = positions[other_columns[b, i]] - first
                    if 0 <= slot < size:
                        total += value * blocks[place, slot] * other_values[b, i]
        for k in range(rank):
            total += mine[k] * theirs[k]
        diagonal[i] = total


@compiled
def accumulate_arrow(
    columns: Array,
    values: Array,
    sparse: int,
    weights: Array,
    response: Array,
    positions: Array,
    slots: Array,
    half: Array,
) -> None:
    """As `Rows.gram`, but a row of `half` has only its own group's columns, the border and y."""
    count, last = values.shape[0], half.shape[1] - 1
    # Unsigned places in a flat array spare the tests for negative ones, and half of the time.
    flat, stride, end = half.reshape(-1), np.uint64(half.shape[1]), np.uint64(last)
    start, slot, value = np.empty(count, np.uint64), np.empty(count, np.uint64), np.empty(count)
    squares = 0.0
    for i in range(values.shape[1]):
        for a in range(count):
            start[a], slot[a] = np.uint64(positions[columns[a, i]]) * stride, slots[columns[a, i]]
            value[a] = values[a, i]
        weight, y = weights[i], response[i]
        for a in range(count):
            weighted, own_start, own_slot = weight * value[a], start[a], slot[a]
            for b in range(min(a, sparse)):
                place = own_start + slot[b] if own_slot <= slot[b] else start[b] + own_slot
                flat[place] += weighted * value[b]
            if a < sparse:
                flat[own_start + own_slot] += 0.5 * weighted * value[a]
            flat[own_start + end] += weighted * y
        squares += weight * y * y
    half[half.shape[0] - 1, last] += squares


@compiled
def eliminate(blocks: Array, added: Array, roots: Array) -> float:
    """The inverse L^-1 of each Cholesky factor of block + diag(added); returns the log determinant.

    An infinite addition leaves a coordinate out. The result is NaN if a block is not definite.
    """
    size, log_det = blocks.shape[1], 0.0
    lower = np.empty((size, size))
    for g in range(len(blocks)):
        for i in range(size):
            pivot = blocks[g, i, i] + added[g, i]
            for j in range(i):
                entry = blocks[g, i, j]
                for k in range(j):
                    entry -= lower[i, k] * lower[j, k]
                lower[i, j] = entry * roots[g, j, j]
                pivot -= lower[i, j] ** 2
            if not pivot > 0:
                return np.nan
            if pivot < np.inf:
                log_det += np.log(pivot)
            roots[g, i, i] = 1.0
            for k in range(i):
                for j in range(k + 1):
                    roots[g, i, j] -= lower[i, k] * roots[g, k, j]
            scale = 1 / np.sqrt(pivot)
            for j in range(i + 1):
                roots[g, i, j] *= scale
    return log_det
