"""The dense solver: any blocks, at O(p**3) for each set of lambdas."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.linalg.coordinates import DenseCoordinates
from npreg.linalg.covariance import Covariance
from npreg.linalg.diagonal import DiagonalSolution, DiagonalSystem
from npreg.linalg.rows import Rows
from npreg.linalg.solver import Solver
from npreg.linalg.spaces import Block
from npreg.parallel import one_blas_thread


class DenseSolver(Solver):
    coordinates: DenseCoordinates
    threads = one_blas_thread

    def __init__(self, blocks: Sequence[Block], centre: float) -> None:
        """If `centre` is not 0, the first column is the intercept."""
        super().__init__(blocks, centre)
        self.width = blocks[-1].place.stop
        self.entries = self.width**2

    def summarise(self, rows: Rows, weights: Array, response: Array) -> Array:
        return rows.gram(weights, response - self.centre, self.width)

    def gram(self, summary: Array) -> Array:
        return summary[:-1, :-1] + summary[:-1, :-1].T

    @one_blas_thread
    def system(self, summary: Array, plain: Array | None = None) -> DenseSystem:
        if self.vanishing is None:
            gram = self.gram(summary if plain is None else plain)
            self.coordinates = DenseCoordinates(self.blocks, self.lambdas, gram)
        moment, total = summary[-1, :-1], 2 * summary[-1, -1]
        return DenseSystem(self, self.coordinates, self.gram(summary), moment, total)


class DenseSystem(DiagonalSystem):
    def factorised(self, lams: Array) -> DenseSolution:
        return DenseSolution(self, lams)


def cholesky(matrix: Array, added: Array, root: Array, weights: Array) -> tuple[Array, float]:
    """The upper factor of matrix + diag(added) + root' diag(weights) root, and the log determinant
    of that, which is NaN if it is not definite. The matrix is overwritten."""
    matrix.flat[:: len(matrix) + 1] += added
    if len(root):
        matrix += (root.T * weights) @ root
    factor, failed = lapack.dpotrf(matrix.T, overwrite_a=True)
    return factor, np.nan if failed else 2 * np.log(factor.diagonal()).sum()


class DenseSolution(DiagonalSolution):
    coordinates: DenseCoordinates

    def factorise(self, added: Array) -> float:
        gram, root = self.system.inner_gram.copy(), self.coordinates.root
        self._factor, log_det = cholesky(gram, added, root, self.weights[len(added) :])
        return log_det

    def times(self, right: Array) -> Array:
        return lapack.dpotrs(self._factor, right)[0]

    @cached_property
    def _inverse(self) -> Array:
        upper = lapack.dpotri(self._factor)[0]
        full = np.ascontiguousarray(upper + upper.T)
        full.flat[:: len(full) + 1] /= 2
        return full

    @cached_property
    def _rooted(self) -> Array:
        """R V R'."""
        return self.coordinates.rooted(self.coordinates.rooted(self._inverse).T)

    @property
    def variances(self) -> Array:
        return self._rooted.diagonal()

    @cached_property
    def biases(self) -> Array:
        return self._rooted**2 @ self.weights

    def traces(self) -> Array:
        return self.parts @ self._rooted**2 @ self.parts.T

    def bias_traces(self) -> Array:
        rooted = self._rooted
        return self.parts @ (rooted * ((rooted * self.weights) @ rooted)) @ self.parts.T

    def _in_columns(self, matrix: Array) -> Covariance:
        transform = self.coordinates.transform
        return Covariance(one_blas_thread(lambda: transform @ matrix @ transform.T))

    @cached_property
    def posterior(self) -> Covariance:
        return self._in_columns(self._inverse)

    @property
    def shrinkage(self) -> Covariance:
        half = self.coordinates.rooted(self._inverse)
        return self._in_columns((half.T * self.weights) @ half)
