"""Projection on cones of coefficients, in the metric of their covariance.

Under the posterior V, the projection of the penalised least-squares fit is the fit under the
inequalities. Its dual is a non-negative least-squares problem (Lawson and Hanson 1974, chapter 23)
that needs only V's columns for the constrained curves, so it is the same for every solver.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array

#: Eigenvalues of a correlation matrix are raised to this share of the largest, which is rounding.
_LEAST_VARIANCE = 1e-15

#: An inequality may fail by this share of the coefficients, which is the rounding in testing it.
_ROUNDING = 4e-16

#: Lawson and Hanson's method ends in theory. This many steps a constraint is ample in practice.
_STEPS = 30


class Cone(NamedTuple):
    """The coefficients b of one curve for which ``rows @ b >= 0``."""

    place: slice
    rows: Array  # the sizes of each one's entries add to 1
    inside: Array  # a b that meets every inequality strictly


def columns_of(cones: Sequence[Cone]) -> Array:
    return np.r_[tuple(cone.place for cone in cones)]


def units(cones: Sequence[Cone], width: int) -> Array:
    """A covariance times this is what a `Projection` needs of it."""
    return np.asarray(np.arange(width)[:, None] == columns_of(cones), float)


def whitening(covariance: Array, columns: Array) -> tuple[Array, Array]:
    """From some columns of a covariance: how every coefficient moves with independent standard
    normals that make up those ones, the most telling first; and the map from those ones to them."""
    own = covariance[columns]
    sds = np.sqrt(np.maximum(own.diagonal(), max(_LEAST_VARIANCE**2 * own.max(), 1e-200)))
    values, vectors = np.linalg.eigh(own / np.outer(sds, sds))
    lengths = np.sqrt(np.maximum(values[::-1], _LEAST_VARIANCE * max(values[-1], 1)))
    vectors = vectors[:, ::-1]
    vectors *= np.copysign(1, np.arange(1, len(own) + 1) ** 0.5 @ vectors)  # as any BLAS would
    whitener = (vectors / lengths).T / sds
    root = covariance @ whitener.T
    root[columns] = sds[:, None] * vectors * lengths
    return root, whitener


class _Group(NamedTuple):
    members: Array  # among the cones' columns
    whitener: Array
    normals: Array  # of the inequalities, whitened: a unit column each

    def multipliers(self, point: Array) -> Array:
        """The whitened point plus ``normals @ multipliers`` is its projection (Moreau 1962)."""
        from scipy.optimize import nnls

        size = np.abs(point).max()
        return size * nnls(self.normals, -point / size, maxiter=_STEPS * len(self.normals.T))[0]


class Projection:
    """A point moves by ``basis`` times its weights, in its other coefficients too."""

    def __init__(self, cones: Sequence[Cone], covariance: Array, coupling: float) -> None:
        """`covariance` has the cones' columns alone. The cost grows as the cube of the curves that
        are projected together, so only correlations above `coupling` join them."""
        from scipy.linalg import block_diag
        from scipy.sparse.csgraph import connected_components

        self._cones, self.columns = cones, columns_of(cones)
        counts, size = [len(cone.inside) for cone in cones], len(self.columns)
        self._starts, own = np.cumsum([0, *counts[:-1]]), covariance[self.columns]
        sds = np.sqrt(np.maximum(own.diagonal(), 0))
        joined = np.abs(own) > coupling * np.outer(sds, sds)
        for axis in (0, 1):
            joined = np.logical_or.reduceat(joined, self._starts, axis)
        count, labels = connected_components(joined)
        self.basis, self._groups = np.zeros((len(covariance), size + len(cones))), []
        for label in range(count):
            is_member = labels.repeat(counts) == label
            members, columns = np.flatnonzero(is_member), self.columns[is_member]
            root, whitener = whitening(covariance[:, members], columns)
            root[self.columns[~is_member]] = 0
            rows = block_diag(*(cone.rows for cone, own in zip(cones, labels) if own == label))
            normals = (rows @ root[columns]).T
            normals = np.ascontiguousarray(normals / np.linalg.norm(normals, axis=0))
            self._groups.append(_Group(members, whitener, normals))
            self.basis[:, members] = root
        for j, cone in enumerate(cones, size):
            self.basis[cone.place, j] = cone.inside

    def _shortfalls(self, points: Array) -> Array:
        """For each cone and point: the multiple of `inside` that would mend it, or 0."""
        found = []
        for cone, own in zip(self._cones, np.split(points, self._starts[1:])):
            gaps = -(cone.rows @ own) - _ROUNDING * np.abs(own).max(axis=0)
            found.append((gaps / (cone.rows @ cone.inside)[:, None]).max(axis=0, initial=0))
        return np.array(found)

    def solve(self, points: Array) -> tuple[Array, Array]:
        """For points as columns: their weights; and orthonormal weights that span the directions in
        which the inequalities hold the last one."""
        size, is_outside = len(points), self._shortfalls(points) > 0
        weights = np.zeros((self.basis.shape[1], points.shape[1]))
        held = [weights[:, :0]]
        for group in self._groups:
            is_moved = np.asarray(is_outside[np.isin(self._starts, group.members)].any(axis=0))
            if not is_moved.any():
                continue
            whitened = group.whitener @ points[np.ix_(group.members, is_moved)]
            multipliers = np.transpose([group.multipliers(point) for point in whitened.T])
            weights[np.ix_(group.members, is_moved)] = group.normals @ multipliers
            active = group.normals[:, is_moved[-1] & (multipliers[:, -1] > 0)]
            held.append(np.zeros((len(weights), active.shape[1])))
            held[-1][group.members] = np.linalg.qr(active)[0]
        # What the rounding in an ill-conditioned metric leaves undone.
        weights[size:] = self._shortfalls(points + self.basis[self.columns] @ weights)
        return weights, np.hstack(held)
