"""Coordinates in which curves are centred, penalties are diagonal, and everything is identified."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.linalg.matrices import block_diag
from npreg.linalg.spaces import Block, Eigenbasis, Space

#: A column repeats earlier ones if they leave less than this share of its sum of squares.
_REPEATED = 1e-12

#: What centring leaves of a constant column, as a share of its sum of squares.
VANISHED = 1e-14


class Coordinates(ABC):
    """The design's coefficients are T c, and the penalty is the sum over rows r of
    ``(lams @ loadings)[r] * (R c)[r]**2``, where R is the identity stacked on `root`.

    A penalty identifies whatever it touches, so only unpenalised directions can be redundant. Those
    that repeat earlier ones are dropped: parametric terms come first, and so they keep theirs.
    """

    loadings: Array
    root: Array
    is_free: Array
    is_kept: Any = True
    places: dict[str, Array]  # of each block's coordinates
    dropped: dict[str, Array]  # among each block's own directions
    shared: dict[str, float]  # what a sum to 0 over the levels adds to each block's edf

    @abstractmethod
    def pushed(self, inner: Array) -> Array:
        """T times coordinates."""

    @abstractmethod
    def pulled(self, vector: Array) -> Array:
        """T' times a vector."""

    @abstractmethod
    def gram(self, gram: Any) -> Any:
        """T' X'WX T."""

    def rooted(self, matrix: Array) -> Array:
        """R times a vector or a matrix."""
        return np.concatenate([matrix, self.root @ matrix]) if len(self.root) else matrix

    def unrooted(self, matrix: Array) -> Array:
        """R' times a matrix."""
        size = len(self.is_free)
        return matrix[:size] + self.root.T @ matrix[size:] if len(self.root) else matrix

    def less(self, values: Array) -> Array:
        """1 for each coordinate, less a value for each row of R, which its own block bears."""
        size = len(self.is_free)
        left = self.is_kept - values[:size]
        if len(self.root):
            left -= np.bincount((self.root != 0).argmax(axis=1), values[size:], size)
        return left

    def log_det(self, lams: Array) -> tuple[float, Array]:
        """log|S| over the penalised directions, and the hat matrix of the weighted `root`."""
        weights = lams @ self.loadings
        diagonal, weights = weights[: len(self.is_free)], weights[len(self.is_free) :]
        log_det = float(np.log(diagonal[diagonal > 0]).sum())
        if not len(weights):
            return log_det, np.empty((0, 0))
        order = np.argsort(-weights)  # Householder's QR is accurate with the heavy rows first
        rows = (self.root[:, self.root.any(axis=0)] * np.sqrt(weights)[:, None])[order]
        frame, triangle = np.linalg.qr(rows)
        frame = frame[np.argsort(order)]
        return log_det + 2 * np.log(np.abs(triangle.diagonal())).sum(), frame @ frame.T


class DenseCoordinates(Coordinates):
    def __init__(self, blocks: Sequence[Block], lambdas: list[str], gram: Array) -> None:
        levels = by_space(blocks)
        of_one = {space: centred(space, own, gram) for space, own in levels.items()}
        bases = [block.repeated(of_one[block.space]) for block in blocks]
        # Row j says which of a block's penalties have lambda j.
        owners = [np.eye(len(lambdas))[:, list(map(lambdas.index, b.lambdas))] for b in blocks]
        transform = block_diag([basis.vectors for basis in bases])
        diagonals = np.hstack([owner @ basis.diagonals for owner, basis in zip(owners, bases)])
        root = block_diag([basis.root for basis in bases])

        is_free: Any = ~diagonals.any(axis=0) & ~root.any(axis=0)
        free, kept = transform[:, is_free], ~is_free
        free_gram = free.T @ gram @ free
        varies = free_gram.diagonal() > VANISHED * (free**2).T @ gram.diagonal()
        kept[is_free] = independent_columns(free_gram * np.outer(varies, varies))

        sizes = [basis.vectors.shape[1] for basis in bases]
        own = dict(zip((b.label for b in blocks), np.split(np.arange(len(kept)), np.cumsum(sizes))))
        shared = np.zeros(len(kept))
        for siblings in levels.values():
            # If an earlier term has what the levels' directions add up to, theirs sum to 0.
            for alike in np.array([own[block.label] for block in siblings]).T:
                if len(alike) < 2 or kept[alike].sum() != len(alike) - 1:
                    continue
                earlier = transform[:, np.flatnonzero((is_free & kept)[: alike[0]])]
                columns = np.c_[earlier, transform[:, alike].sum(axis=1)]
                if not independent_columns(columns.T @ gram @ columns)[-1]:
                    transform[:, alike[kept[alike]]] -= transform[:, alike[~kept[alike]]]
                    shared[alike] = ~kept[alike] - 1 / len(alike)
        self.shared = {label: shared[places].sum() for label, places in own.items()}
        self.transform = np.ascontiguousarray(transform[:, kept])
        self.root, self.is_free = root[:, kept], is_free[kept]
        extra = [owner @ basis.loadings for owner, basis in zip(owners, bases)]
        self.loadings = np.hstack([diagonals[:, kept], *extra])
        self.dropped = {label: np.flatnonzero(~kept[places]) for label, places in own.items()}
        renumbered = np.cumsum(kept) - 1
        self.places = {label: renumbered[places[kept[places]]] for label, places in own.items()}

    def pushed(self, inner: Array) -> Array:
        return self.transform @ inner

    def pulled(self, vector: Array) -> Array:
        return vector @ self.transform

    def gram(self, gram: Array) -> Array:
        return self.transform.T @ gram @ self.transform


def by_space(blocks: Sequence[Block]) -> dict[Space, list[Block]]:
    levels: dict[Space, list[Block]] = {}
    for block in blocks:
        levels.setdefault(block.space, []).append(block)
    return levels


def centred(space: Space, levels: list[Block], gram: Any) -> Eigenbasis:
    """Over the rows of all the levels, as mgcv does. Subtracting constants changes no penalty."""
    if space.constant is None:
        return space.eigenbasis(np.ones(len(space.null_space)))
    sums = np.sum([gram[block.place, block.place] @ space.constant for block in levels], axis=0)
    basis = space.eigenbasis(sums)
    vectors = basis.vectors - np.outer(
        space.constant, sums @ basis.vectors / (sums @ space.constant)
    )
    if space.constraints is None:
        vectors[:, 0] = space.constant
    return basis._replace(vectors=vectors)


def independent_columns(gram: Array, squares: Array | None = None) -> Array:
    """Whether each column adds a direction to the independent columns before it, in one matrix or
    in each of a stack. If other columns have been taken out, `squares` is the diagonal before."""
    factor, kept = np.zeros(gram.shape), np.zeros(gram.shape[:-1], bool)
    floors = _REPEATED * (gram.diagonal(0, -2, -1) if squares is None else squares)
    for j in range(gram.shape[-1]):
        column = gram[..., j:, j] - (factor[..., j:, :j] @ factor[..., j, :j, None])[..., 0]
        kept[..., j] = is_new = column[..., 0] > floors[..., j]
        factor[..., j:, j] = column / np.sqrt(np.where(is_new, column[..., 0], np.inf))[..., None]
    return kept
