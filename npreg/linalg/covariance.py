"""Symmetric matrices over a design's columns, dense or banded, and the sandwich for any meat."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.linalg.grouped import Arrow, Layout, LowRank, blocks_of, padded, probed_blocks
from npreg.linalg.rows import Rows
from npreg.parallel import chunks, progress

#: Dense work arrays hold about this many numbers, which is 32 MB.
WORK_ENTRIES = 4_000_000


class Band:
    """A symmetric matrix whose entry (i, i + k) is ``upper[i, k]``."""

    def __init__(self, upper: Array) -> None:
        self.upper = upper

    def diagonal(self) -> Array:
        return self.upper[:, 0]

    def __matmul__(self, right: Array) -> Array:
        upper = self.upper if right.ndim == 1 else self.upper[:, :, None]
        product = upper[:, 0] * right
        for k in range(1, upper.shape[1]):
            product[:-k] += upper[:-k, k] * right[k:]
            product[k:] += upper[:-k, k] * right[:-k]
        return product


Matrix: TypeAlias = Array | Band | Arrow | LowRank


class Covariance:
    """A matrix that multiplies vectors, and knows its entries wherever one row can reach."""

    def __init__(
        self, entries: Callable[[], Matrix], times: Callable[[Array], Array] | None = None
    ) -> None:
        self._entries, self._times = entries, times

    @cached_property
    def entries(self) -> Matrix:
        return self._entries()

    def __matmul__(self, right: Array) -> Array:
        return self.entries @ right if self._times is None else self._times(right)

    @cached_property
    def _strided(self) -> tuple[Array, int]:
        """Entry (a, b) stands at ``a * stride + b``."""
        if isinstance(self.entries, np.ndarray):
            return self.entries.ravel(), len(self.entries)
        assert isinstance(self.entries, Band)
        size, width = self.entries.upper.shape
        both = np.zeros((size, 2 * width - 1))
        for k, diagonal in enumerate(self.entries.upper.T):
            both[:, width - 1 + k], both[k:, width - 1 - k] = diagonal, diagonal[: size - k]
        return both.ravel()[width - 1 :], 2 * width - 2

    def of_rows(self, rows: Rows, other: Rows | None = None) -> Array:
        """The variance of each row's combination, or its covariance with the other's."""
        if isinstance(self.entries, LowRank):
            return self.entries.of_rows(rows, other or rows)
        return rows.bilinear(*self._strided, other or rows)


class Ties(Protocol):
    def __matmul__(self, right: Array) -> Array: ...

    def blocks(self, layout: Layout) -> Array:
        """Its diagonal blocks."""


class Tied(NamedTuple):
    """Any dense or sparse matrix, as `Ties`."""

    matrix: Any

    def __matmul__(self, right: Array) -> Array:
        return self.matrix @ right

    def blocks(self, layout: Layout) -> Array:
        return blocks_of(self.matrix, layout)


def sandwich(
    posterior: Covariance,
    gram: Matrix,
    meat: Callable[[Array], Array],
    prior: float,
    ties: Ties | None = None,
) -> Covariance:
    """V M V + prior (V - V G V): the sampling variance, plus the expected squared bias.

    `meat` multiplies by M, the variance of X'Wz. `prior` is the scale of the noise, or 0 to leave
    the bias out. With M = prior G this is the Bayesian covariance, prior V. `ties` is a further
    part of M, which may join columns that no one row joins.
    """

    def untied(right: Array) -> Array:
        return meat(right) - prior * (gram @ right)

    def middle(right: Array) -> Array:
        return untied(right) if ties is None else untied(right) + ties @ right

    def times(right: Array) -> Array:
        solved = posterior @ right
        return prior * solved + posterior @ middle(solved)

    def of_groups(pattern: LowRank) -> LowRank:
        layout = pattern.layout
        blocks = probed_blocks(untied, layout) + (0 if ties is None else ties.blocks(layout))
        product = middle(pattern.left[layout.positions])
        found = pattern.around(blocks, padded(product, layout.positions, len(pattern.left)))
        found.left[:, : pattern.left.shape[1]] += prior * pattern.left
        return replace(found, blocks=found.blocks + prior * pattern.blocks)

    def entries() -> Matrix:
        pattern = posterior.entries
        if isinstance(pattern, LowRank):
            return of_groups(pattern)
        if not isinstance(pattern, Band):
            return np.ascontiguousarray(times(np.eye(len(pattern.diagonal()))))
        upper, size = np.zeros_like(pattern.upper), len(pattern.upper)
        blocks = chunks(size, 1 + WORK_ENTRIES // size)
        for block in progress(blocks, len(blocks), "variance"):
            columns = times(np.eye(size, block.stop - block.start, -block.start))
            for k in range(upper.shape[1]):
                diagonal = np.diagonal(columns, -block.start - k)
                upper[block.start : block.start + len(diagonal), k] = diagonal
        return Band(upper)

    return Covariance(entries, times)
