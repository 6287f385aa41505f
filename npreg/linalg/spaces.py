"""How a term describes its coefficients to a solver: penalties, null space and constraints."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.linalg.rows import Rows

#: A direction's share of a sum of penalties below which the share is rounding.
_NO_SHARE = 1e-14

#: A line may stand far clearer of the noise than any bend. So that it is then left unshrunk, the
#: search for its lambda reaches down as if its penalty were this hard.
_HARDEST_SHRINKAGE = 1e8


class Eigenbasis(NamedTuple):
    """Coefficient vectors, the unpenalised ones first, and the penalties in those coordinates.

    Penalty j is diag(``diagonals[j]``) plus ``root.T @ diag(loadings[j]) @ root``. The root has
    rows only if the penalties cannot all be made diagonal at once.
    """

    vectors: Array
    diagonals: Array
    root: Array
    loadings: Array

    @classmethod
    def diagonal(cls, vectors: Array, diagonals: Array) -> Eigenbasis:
        root, loadings = np.empty((0, vectors.shape[1])), np.empty((len(diagonals), 0))
        return cls(vectors, diagonals, root, loadings)


@dataclass(frozen=True, eq=False)
class Space:
    """The coefficients b of one curve. Penalty j is ``|roots[j] b|**2``; they may overlap."""

    null_space: Array  # its columns span what no penalty touches; with no roots, all that is fitted
    roots: tuple[Rows, ...] = ()
    softest: tuple[float, ...] = ()  # about the least positive eigenvalue of each penalty
    constant: Array | None = None  # of the function 1, first in the null space, to centre by
    margins: tuple[Space, ...] = ()  # of a tensor product, whose penalties are theirs in turn
    #: From the sums of the basis functions over the rows, to a matrix C for which C b = 0.
    constraints: Callable[[Array], Array] | None = None
    diagonalised: Eigenbasis | None = None  # if the term knows it already

    @cached_property
    def hardest(self) -> list[float]:
        """About the greatest eigenvalue of each penalty: its greatest diagonal entry."""
        return [np.bincount(r.columns.ravel(), r.values.ravel() ** 2).max() for r in self.roots]

    @cached_property
    def free_eigenbasis(self) -> Eigenbasis:
        if self.diagonalised is not None:
            return self.diagonalised
        if not self.roots:
            return Eigenbasis.diagonal(self.null_space, np.empty((0, self.null_space.shape[1])))
        if not self.margins:
            return self._diagonalise(np.empty((0, len(self.null_space))))
        bases = [margin.free_eigenbasis for margin in self.margins]
        diagonals = np.array(list(product(*(basis.diagonals[0] for basis in bases)))).T
        return Eigenbasis.diagonal(reduce(np.kron, (basis.vectors for basis in bases)), diagonals)

    def eigenbasis(self, sums: Array) -> Eigenbasis:
        if self.constraints is None:
            return self.free_eigenbasis
        return self._diagonalise(self.constraints(sums))

    def _diagonalise(self, constraints: Array) -> Eigenbasis:
        """The null space is split off exactly, so that no lambda, however large, can reach it."""
        from scipy.linalg import null_space, orth

        free, size = self.null_space, len(self.null_space)
        forbidden = orth(constraints.T) if len(constraints) else constraints.T
        if len(constraints) and free.size:
            free = np.linalg.qr(free)[0]
            free = free @ null_space(np.vstack([forbidden.T @ free, 0 * free[:1]]), 1e-9)
        known = np.hstack([free, forbidden])
        frame = np.linalg.qr(known, mode="complete")[0] if known.size else np.eye(size)
        free, rest = frame[:, : free.shape[1]], frame[:, known.shape[1] :]
        units = np.array(self.hardest)
        roots = [root.to_dense(size) @ rest / unit**0.5 for root, unit in zip(self.roots, units)]
        left, singular, rotation = np.linalg.svd(np.vstack(roots), full_matrices=False)
        singular, rest = np.maximum(singular, 1e-16 * singular[0]), rest @ rotation.T
        loadings = np.repeat(np.diag(units), list(map(len, roots)), axis=1)
        if len(roots) == 2:  # the generalised SVD makes two penalties diagonal at once
            turn = np.linalg.svd(left[: len(roots[0])])[2].T
            rest, shares = rest / singular @ turn, np.sign(loadings) @ (left @ turn) ** 2
            lengths = np.linalg.norm(rest, axis=0)
            rest, diagonals = rest / lengths, shares * (shares > _NO_SHARE) / lengths**2
        else:
            diagonals = np.tile(singular**2 * (len(roots) == 1), (len(roots), 1))
        vectors, padding = np.hstack([free, rest]), ((0, 0), (free.shape[1], 0))
        diagonals = np.pad(diagonals * units[:, None], padding)
        if len(roots) <= 2:
            return Eigenbasis.diagonal(vectors, diagonals)
        return Eigenbasis(vectors, diagonals, np.pad(left * singular, padding), loadings)


@dataclass(frozen=True, eq=False)
class ShrunkSpace(Space):
    """Another space with one more penalty, after which only a constant to centre by is free."""

    plain: Space | None = None

    @classmethod
    def of(cls, plain: Space, parts: Array) -> ShrunkSpace:
        """The orthonormal rows of `parts` measure the free directions that the constraints leave,
        but for that constant."""
        null_space = plain.null_space[:, : int(plain.constant is not None)]
        roots, softest = (*plain.roots, Rows.dense(parts.T)), (*plain.softest, 1.0)
        return cls(null_space, roots, softest, plain.constant, (), plain.constraints, plain=plain)

    @cached_property
    def hardest(self) -> list[float]:
        assert self.plain is not None
        return [*self.plain.hardest, _HARDEST_SHRINKAGE]

    def eigenbasis(self, sums: Array) -> Eigenbasis:
        """Adding free directions to the others changes none of the plain penalties, and takes
        them out of the new one."""
        assert self.plain is not None
        vectors, diagonals, root, loadings = self.plain.eigenbasis(sums)
        parts, is_free = self.roots[-1].values.T, np.vstack([diagonals, root]).any(axis=0) == 0
        is_free[0] &= self.constant is None or self.constraints is not None
        free = vectors[:, is_free] @ np.linalg.inv(parts @ vectors[:, is_free])
        vectors = vectors - free @ (parts @ vectors)
        vectors[:, is_free] = free
        diagonals, loadings = np.vstack([diagonals, is_free]), np.pad(loadings, ((0, 1), (0, 0)))
        return Eigenbasis(vectors, diagonals, root, loadings)


class Block(NamedTuple):
    """A run of the design's columns. Penalties that name the same lambda share it."""

    label: str
    place: slice
    space: Space  # the levels of a by= factor have the same one, and are centred alike
    lambdas: tuple[str, ...] = ()  # one for each root
    copies: int = 1  # of the space, side by side. With a penalty, they are random effects
    kept: Array | None = None  # the columns that a treatment coding fits, in its order

    def repeated(self, basis: Eigenbasis) -> Eigenbasis:
        """From the eigenbasis of one copy."""
        if self.copies == 1:
            return basis
        vectors = np.kron(np.eye(self.copies), basis.vectors)
        diagonals, kept = np.tile(basis.diagonals, self.copies), self.kept
        if kept is not None:
            vectors, diagonals = vectors[:, kept], diagonals[:, kept]
        return Eigenbasis.diagonal(vectors, diagonals)
