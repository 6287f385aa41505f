"""The block solver's coordinates: the dense solver's, found without a matrix of all the columns."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from npreg.arrays import Array
from npreg.linalg.coordinates import (
    VANISHED,
    Coordinates,
    DenseCoordinates,
    by_space,
    centred,
    independent_columns,
)
from npreg.linalg.grouped import Arrow, Layout, LowRank, blockwise, eliminate, padded
from npreg.linalg.matrices import block_diag
from npreg.linalg.spaces import Block, Space

#: A coordinate has no part in a relation among the columns if its share is below this.
_NO_PART = 1e-6


class BlockCoordinates(Coordinates):
    """Every group has the same transform, and a coordinate that is not `is_kept` stays at 0.

    The border ends in one such, so that it is never empty.
    """

    def __init__(
        self, blocks: Sequence[Block], lambdas: list[str], gram: Arrow, layout: Layout
    ) -> None:
        self._layout, positions = layout, layout.positions
        inside = [block for block in blocks if positions[block.place.start] < layout.grouped]
        border = _border([b for b in blocks if positions[b.place.start] >= layout.grouped])
        outer = DenseCoordinates(border, lambdas, gram.corner)
        self._border = np.pad(outer.transform, ((0, 0), (0, 1)))
        every, loadings = self._place(inside, lambdas, gram)
        self._grouped = start = loadings.shape[1]
        size = len(outer.is_free)
        self.loadings = np.hstack([loadings, np.insert(outer.loadings, size, 0, axis=1)])
        self.root = np.pad(outer.root, ((0, 0), (start, 1)))
        for label, places in outer.places.items():
            gone = outer.dropped[label]
            every[label] = np.insert(start + places, gone - np.arange(len(gone)), start + size)
        self.shared = dict.fromkeys(every, 0.0) | outer.shared
        order = np.concatenate([every[block.label] for block in blocks])
        self.is_kept = np.zeros(start + size + 1, bool)
        self.is_kept[order], self.is_kept[-1] = True, False
        self.is_free = self.is_kept & np.r_[~loadings.any(axis=0), outer.is_free, False]
        self._directions, self._constraints = np.empty((start + size + 1, 0)), self.root[:0]
        if self.is_free[:start].any():
            relations = self._identify(gram, order)
            for siblings in by_space(inside).values():
                self._share(siblings, every, relations)
        every = {block.label: every[block.label] for block in blocks}
        self.dropped = {k: np.flatnonzero(~self.is_kept[places]) for k, places in every.items()}
        self.places = {k: places[self.is_kept[places]] for k, places in every.items()}

    def _place(
        self, inside: list[Block], lambdas: list[str], gram: Arrow
    ) -> tuple[dict[str, Array], Array]:
        """Find a group's transform. Returns each block's coordinates, and the penalties on all."""
        groups, size, positions = self._layout
        bases = {space: centred(space, own, gram) for space, own in by_space(inside).items()}
        firsts = {b.label: positions[b.place][:: len(b.space.null_space)] for b in inside}
        vectors = {
            slot: bases[block.space].vectors
            for block in inside
            for slot in np.flatnonzero(np.bincount(firsts[block.label] % size))
        }
        slots, offsets = sorted(vectors), np.zeros(size, np.intp)
        self._group = block_diag([vectors[slot] for slot in slots])
        offsets[slots[1:]] = np.cumsum([vectors[slot].shape[1] for slot in slots[:-1]])
        width = self._group.shape[1]
        every, loadings = {}, np.zeros((len(lambdas), groups * width))
        for block in inside:
            (group, slot), basis = np.divmod(firsts[block.label], size), bases[block.space]
            places = (group * width + offsets[slot])[:, None] + np.arange(basis.vectors.shape[1])
            for name, diagonal in zip(block.lambdas, basis.diagonals):
                loadings[lambdas.index(name), places] += diagonal
            every[block.label] = places.ravel()[slice(None) if block.kept is None else block.kept]
        return every, loadings

    def _identify(self, gram: Arrow, order: Array) -> dict[int, Array]:
        """Drop each unpenalised coordinate that repeats earlier ones in this `order`.

        For those whose relation reaches beyond one group, it returns that relation.
        """
        inner, start = self.gram(gram), self._grouped
        is_free = self.is_free[:start].reshape(len(inner.blocks), -1)
        uncentred = gram.blocks.diagonal(0, 1, 2) @ self._group**2
        varies = is_free & (inner.blocks.diagonal(0, 1, 2) > VANISHED * uncentred)
        slots = np.flatnonzero(is_free.any(axis=0))
        own = (inner.blocks * varies[:, None] * varies[:, :, None])[:, slots][:, :, slots]
        varies[:, slots] = independent_columns(own)
        self.is_kept[:start] &= (varies | ~is_free).ravel()
        roots, outer = np.zeros_like(inner.blocks), np.flatnonzero(self.is_free[start:])
        eliminate(inner.blocks, np.where(varies, 0, np.inf), roots)
        cross, corner = blockwise(roots, inner.cross[:, outer]), inner.corner[np.ix_(outer, outer)]
        schur = corner - cross.T @ cross
        is_new = independent_columns(schur, corner.diagonal())
        weights = np.eye(len(outer))[:, ~is_new]
        weights[is_new] = -np.linalg.solve(schur[is_new][:, is_new], schur[is_new][:, ~is_new])
        null = np.zeros((len(self.is_kept), weights.shape[1]))
        null[:start] = -blockwise(roots.transpose(0, 2, 1), cross @ weights)
        null[start + outer] = weights
        # Gaussian elimination from the end finds the last coordinate of each relation.
        lengths, pivots = np.sqrt(inner.diagonal().clip(0))[order, None], []
        for done in range(null.shape[1]):
            sizes = np.abs(null[order, done:]) * lengths
            sizes /= sizes.max(axis=0)
            last = np.flatnonzero(sizes.max(axis=1) > _NO_PART)[-1]
            best, pivot = done + sizes[last].argmax(), int(order[last])
            relation, null[:, best] = null[:, best] / null[pivot, best], null[:, done]
            null -= np.outer(relation, null[pivot])
            null[:, done] = relation
            pivots.append(pivot)
        self.is_kept[pivots] = False
        self.is_free &= self.is_kept
        return dict(zip(pivots, null.T))

    def _share(
        self, siblings: list[Block], every: dict[str, Array], relations: dict[int, Array]
    ) -> None:
        """If an earlier term has what the levels' directions add up to, theirs sum to 0."""
        if len(siblings) < 2:
            return
        for alike in np.array([every[block.label] for block in siblings]).T:
            relation = relations.get(alike[-1])
            if relation is not None and np.allclose(relation[alike], 1):
                mean = np.bincount(alike, minlength=len(relation)) / len(alike)
                self._directions = np.c_[self._directions, relation]
                self._constraints = np.vstack([self._constraints, mean])
                for block in siblings:
                    self.shared[block.label] += (block is siblings[-1]) - 1 / len(alike)

    def _transformed(self, inner: Array) -> Array:
        own, border = np.split(inner, [self._grouped])
        return np.concatenate([blockwise(self._group, own), self._border @ border])

    def pushed(self, inner: Array) -> Array:
        shared = inner - self._directions @ (self._constraints @ inner)
        return self._transformed(shared)[self._layout.positions]

    def pulled(self, vector: Array) -> Array:
        grouped = self._layout.grouped
        vector = padded(vector, self._layout.positions, grouped + len(self._border))
        inner = np.append(
            blockwise(self._group.T, vector[:grouped]), vector[grouped:] @ self._border
        )
        return inner - inner @ self._directions @ self._constraints

    def gram(self, gram: Arrow) -> Arrow:
        group, border = self._group, self._border
        blocks = gram.blocks * group**2 if group.size == 1 else group.T @ gram.blocks @ group
        cross = blockwise(group.T, gram.cross @ border)
        return Arrow(blocks, cross, border.T @ gram.corner @ border)

    def in_columns(self, rooted: LowRank) -> LowRank:
        size, group = len(self.is_kept), self._group
        inner = LowRank(rooted.blocks, rooted.left[:size], rooted.right[:size])
        inner = inner.projected(self._directions, self._constraints)
        left = right = self._transformed(inner.left)
        if rooted.left is not rooted.right or len(self._constraints):
            right = self._transformed(inner.right)
        blocks = inner.blocks * group**2 if group.size == 1 else group @ inner.blocks @ group.T
        return LowRank(blocks, left, right, self._layout.positions)


def _border(blocks: list[Block]) -> list[Block]:
    """Renumbered from 0."""
    renumbered, start = [Block("", slice(0, 0), Space(np.empty((0, 0))))], 0
    for block in blocks:
        stop = start + block.place.stop - block.place.start
        renumbered.append(block._replace(place=slice(start, stop)))
        start = stop
    return renumbered
