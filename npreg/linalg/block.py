"""The block solver: its cost is linear in the levels of one factor.

The columns of each level are eliminated first, which leaves a small dense Schur complement for the
border (Henderson 1975; Bates, Maechler, Bolker and Walker 2015).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.linalg.block_coordinates import BlockCoordinates
from npreg.linalg.covariance import Covariance
from npreg.linalg.dense import cholesky
from npreg.linalg.diagonal import DiagonalSolution, DiagonalSystem
from npreg.linalg.grouped import (
    CACHED_COORDINATES,
    Arrow,
    Layout,
    LowRank,
    accumulate_arrow,
    blockwise,
    eliminate,
    group_products,
)
from npreg.linalg.rows import Rows, add_block
from npreg.linalg.solver import Solver
from npreg.linalg.spaces import Block
from npreg.parallel import chunks, map_threads, one_blas_thread


class BlockSolver(Solver):
    coordinates: BlockCoordinates
    threads = one_blas_thread

    def __init__(self, blocks: Sequence[Block], centre: float, layout: Layout) -> None:
        """No row may have columns in two groups, and blocks at the same place in their groups have
        the same space. `centre` is as for the dense solver."""
        super().__init__(blocks, centre)
        (_, size, positions), grouped, self.layout = layout, layout.grouped, layout
        self._slots = np.where(positions < grouped, positions % size, positions - grouped + size)
        border = int(np.count_nonzero(positions >= grouped))
        self._shape = grouped + border + 1, size + border + 1
        self.entries = self._shape[0] * self._shape[1]

    def summarise(self, rows: Rows, weights: Array, response: Array) -> Array:
        half, centred = np.zeros(self._shape), response - self.centre
        (rows, sparse), positions = rows.dense_last(), self.layout.positions
        accumulate_arrow(*rows, sparse, weights, centred, positions, self._slots, half)
        for columns, block in rows.dense_grams(sparse, weights):
            slots = self._slots[columns]  # a product stands in the row of its earlier slot
            add_block(
                half, positions[columns], slots, block * (1 + np.sign(slots - slots[:, None]))
            )
        return half

    def gram(self, summary: Array) -> Arrow:
        (groups, size, positions), grouped = self.layout, self.layout.grouped
        blocks, corner = summary[:grouped, :size].reshape(groups, size, size), summary[grouped:-1]
        corner, cross = corner[:, size:-1], np.ascontiguousarray(summary[:grouped, size:-1])
        return Arrow(blocks + blocks.transpose(0, 2, 1), cross, corner + corner.T, positions)

    @one_blas_thread
    def system(self, summary: Array, plain: Array | None = None) -> BlockSystem:
        gram, moment = self.gram(summary), summary[self.layout.positions, -1]
        if self.vanishing is None:
            first = gram if plain is None else self.gram(plain)
            self.coordinates = BlockCoordinates(self.blocks, self.lambdas, first, self.layout)
        system = BlockSystem(self, self.coordinates, gram, moment, summary[-1, -1])
        system.low_rank = self._shape[1]
        return system


class BlockSystem(DiagonalSystem):
    def factorised(self, lams: Array) -> BlockSolution:
        return BlockSolution(self, lams)


class BlockSolution(DiagonalSolution):
    """With L L' a group's block of X'WX + S, it keeps L^-1, and L^-1 times the cross block."""

    coordinates: BlockCoordinates

    def factorise(self, added: Array) -> float:
        gram, coordinates = self.system.inner_gram, self.coordinates
        grouped, is_kept = len(gram.cross), coordinates.is_kept
        own = np.where(is_kept[:grouped], added[:grouped], np.inf).reshape(len(gram.blocks), -1)
        self._roots = np.zeros_like(gram.blocks)
        self._cross, self._is_kept = np.empty_like(gram.cross), is_kept[grouped:]

        def eliminated(groups: slice, rows: slice) -> tuple[float, Array]:
            log_det = eliminate(gram.blocks[groups], own[groups], self._roots[groups])
            self._cross[rows] = cross = blockwise(self._roots[groups], gram.cross[rows])
            return log_det, cross.T @ cross

        log_dets, explained = zip(*self._by_groups(eliminated))
        schur = (gram.corner - sum(explained)) * np.outer(*[self._is_kept] * 2)
        border, root = np.where(self._is_kept, added[grouped:], 1), coordinates.root[:, grouped:]
        self._factor, rest = cholesky(schur, border, root, self.weights[len(added) :])
        return float(sum(log_dets) + rest)

    def _by_groups(self, work: Callable[[slice, slice], Any]) -> list[Any]:
        """On as many groups at a time as the cache holds, and their coordinates."""
        roots, size = self._roots, self._roots.shape[1]

        def run(part: slice) -> Any:
            return work(part, slice(part.start * size, part.stop * size))

        return list(map_threads(run, chunks(len(roots), 1 + CACHED_COORDINATES // size)))

    def _back(self, own: Array) -> Array:
        return blockwise(self._roots.transpose(0, 2, 1), own)

    def times(self, right: Array) -> Array:
        own, border = np.split(right, [len(self._cross)])
        own = blockwise(self._roots, own)
        border = lapack.dpotrs(self._factor, border - self._cross.T @ own)[0]
        border[~self._is_kept] = 0
        return np.concatenate([self._back(own - self._cross @ border), border])

    @cached_property
    def _rooted(self) -> LowRank:
        """R V R'."""
        border = lapack.dtrtri(self._factor)[0] * self._is_kept
        side = np.empty((len(self.inner), len(border)))

        def fill(groups: slice, rows: slice) -> None:
            own = blockwise(self._roots[groups].transpose(0, 2, 1), self._cross[rows])
            np.matmul(own, -border, out=side[rows])

        self._by_groups(fill)
        side[len(self._cross) :] = border
        side, lower = self.coordinates.rooted(side), self._roots.transpose(0, 2, 1)
        return LowRank(group_products(lower, lower), side, side)

    @cached_property
    def _bias(self) -> LowRank:
        """R V S V R'."""
        rooted, size = self._rooted, self._roots.shape[1]
        blocks = self.weights[: len(self._cross)].reshape(-1, size, 1) * np.eye(size)
        return rooted.around(blocks, self.weights[:, None] * rooted.left)

    @cached_property
    def variances(self) -> Array:
        return self._rooted.diagonal()

    @cached_property
    def biases(self) -> Array:
        return self._bias.diagonal()

    def traces(self) -> Array:
        return self._rooted.traces(self._rooted, self.parts)

    def bias_traces(self) -> Array:
        return self._rooted.traces(self._bias, self.parts)

    @cached_property
    def posterior(self) -> Covariance:
        return Covariance(one_blas_thread(lambda: self.coordinates.in_columns(self._rooted)))

    @property
    def shrinkage(self) -> Covariance:
        return Covariance(lambda: self.coordinates.in_columns(self._bias))
