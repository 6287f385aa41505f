"""The dense solver's coordinates: curves centred, penalties diagonal, and everything identified."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from npreg.arrays import Array
from npreg.linalg.spaces import Block, Eigenbasis, Space

#: A column repeats earlier ones if they leave less than this share of its sum of squares.
_REPEATED = 1e-12

#: What centring leaves of a constant column, as a share of its sum of squares.
_VANISHED = 1e-14


class Coordinates:
    """The design's coefficients are ``transform @ c``, and the penalty is the sum over rows r of
    ``(lams @ loadings)[r] * (R c)[r]**2``, where R is the identity stacked on `root`.

    A penalty identifies whatever it touches, so only unpenalised directions can be redundant. Those
    that repeat earlier ones are dropped: parametric terms come first, and so they keep theirs.
    """

    def __init__(self, blocks: Sequence[Block], lambdas: list[str], gram: Array) -> None:
        levels: dict[Space, list[Block]] = {}
        for block in blocks:
            levels.setdefault(block.space, []).append(block)
        centred = {space: _centred(space, own, gram) for space, own in levels.items()}
        bases = [centred[block.space] for block in blocks]
        # Row j says which of a block's penalties have lambda j.
        owners = [np.eye(len(lambdas))[:, list(map(lambdas.index, b.lambdas))] for b in blocks]
        transform = block_diag(*(basis.vectors for basis in bases))
        diagonals = np.hstack([owner @ basis.diagonals for owner, basis in zip(owners, bases)])
        root = block_diag(*(basis.root for basis in bases))

        is_free = ~diagonals.any(axis=0) & ~root.any(axis=0)
        free, kept = transform[:, is_free], ~is_free
        free_gram = free.T @ gram @ free
        varies = free_gram.diagonal() > _VANISHED * (free**2).T @ gram.diagonal()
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
        #: What that sharing adds to each block's degrees of freedom.
        self.shared = {label: shared[places].sum() for label, places in own.items()}
        self.transform = np.ascontiguousarray(transform[:, kept])
        self.root, self.is_free = root[:, kept], is_free[kept]
        extra = [owner @ basis.loadings for owner, basis in zip(owners, bases)]
        self.loadings = np.hstack([diagonals[:, kept], *extra])
        self.dropped = {label: np.flatnonzero(~kept[places]) for label, places in own.items()}
        renumbered = np.cumsum(kept) - 1
        self.places = {label: renumbered[places[kept[places]]] for label, places in own.items()}

    def rooted(self, matrix: Array) -> Array:
        """R times a vector or a matrix."""
        return np.concatenate([matrix, self.root @ matrix]) if len(self.root) else matrix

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


def _centred(space: Space, levels: list[Block], gram: Array) -> Eigenbasis:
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


def independent_columns(gram: Array) -> Array:
    """Whether each column adds a direction to the independent columns before it."""
    size = len(gram)
    factor = np.zeros((size, size))
    kept = np.zeros(size, bool)
    for j in range(size):
        column = gram[j:, j] - factor[j:, :j] @ factor[j, :j]
        if column[0] > _REPEATED * gram[j, j]:
            kept[j], factor[j:, j] = True, column / np.sqrt(column[0])
    return kept
