"""Penalised least squares with several diagonal penalties, and its derivatives in log lambda.

With diagonal penalties a Cholesky factor is accurate for any lambda. The derivatives follow Wood
(2011, JRSS B 73), and cost O(p**2) each once the inverse is known.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from npreg.arrays import Array
from npreg.caching import cached_property


class Slopes(NamedTuple):
    """A gradient and Hessian in the log lambdas."""

    gradient: Array
    hessian: Array


@dataclass(frozen=True, eq=False)
class DenseSystem:
    gram: Array  # X'WX
    moment: Array  # X'Wy
    total: float  # y'Wy
    penalties: Array  # [lambda, coefficient]
    ridge: Array  # just enough to outweigh the rounding in the gram


def product(left: Array, right: Array) -> Array:
    """A matrix product in scipy's BLAS: as the factors use: numpy's has threads of its own."""
    return blas.dgemm(1.0, right.T, left.T).T if left.size and right.size else left @ right


def _times(matrix: Array, vector: Array) -> Array:
    return np.einsum("ij,j->i", matrix, vector)


class DenseFit:
    """Raises LinAlgError if the system is singular."""

    def __init__(self, system: DenseSystem, lams: Array) -> None:
        self.system, self.lams = system, lams
        self._parts = lams[:, None] * system.penalties
        self.penalty = self._parts.sum(axis=0)
        hessian = system.gram.copy()
        hessian.flat[:: len(hessian) + 1] += self.penalty + system.ridge
        self.factor, failed = lapack.dpotrf(hessian.T, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("the penalised system is singular")
        self.coefficients: Array = lapack.dpotrs(self.factor, system.moment)[0]

    @cached_property
    def inverse(self) -> Array:
        upper = lapack.dpotri(self.factor)[0]
        full = np.ascontiguousarray(upper + upper.T)
        full.flat[:: len(full) + 1] /= 2
        return full

    @cached_property
    def rss(self) -> float:
        system, b = self.system, self.coefficients
        return system.total - float(b @ (2 * system.moment - _times(system.gram, b)))

    @property
    def penalised_rss(self) -> float:
        return self.rss + float(self.penalty @ self.coefficients**2)

    @cached_property
    def edfs(self) -> Array:
        """Each coefficient's share of the trace."""
        return 1 - self.inverse.diagonal() * (self.penalty + self.system.ridge)

    @property
    def log_det_ratio(self) -> float:
        """log|X'WX + S| - log|S|, the latter over the penalised coefficients."""
        penalty = self.penalty[self.penalty > 0]
        return float(2 * np.log(self.factor.diagonal()).sum() - np.log(penalty).sum())

    @cached_property
    def shrinkage(self) -> Array:
        """V S V: the Bayesian covariance less the frequentist one."""
        return product(self.inverse * self.penalty, self.inverse)

    @cached_property
    def _pulls(self) -> Array:
        return self._parts * self.coefficients

    @cached_property
    def _moves(self) -> Array:
        """The derivative of the coefficients in each log lambda."""
        return -product(self._pulls, self.inverse)

    def linear_slopes(self, vector: Array) -> Slopes:
        """Of ``vector @ coefficients``."""
        gradient = self._moves @ vector
        cross = (self._parts * _times(self.inverse, vector)) @ self._moves.T
        return Slopes(gradient, np.diag(gradient) - cross - cross.T)

    def penalised_rss_slopes(self) -> Slopes:
        gradient = self._pulls @ self.coefficients
        return Slopes(gradient, np.diag(gradient) + 2 * self._pulls @ self._moves.T)

    def rss_slopes(self) -> Slopes:
        gradient, hessian = self.linear_slopes(-2 * self.penalty * self.coefficients)
        return Slopes(
            gradient, hessian + 2 * product(self._moves, self.system.gram) @ self._moves.T
        )

    def log_det_slopes(self) -> Slopes:
        shares = self._parts / np.where(self.penalty > 0, self.penalty, 1)
        gradient = self._parts @ self.inverse.diagonal() - shares.sum(axis=1)
        squares = product(self._parts, self.inverse**2) @ self._parts.T
        return Slopes(gradient, np.diag(gradient) - squares + shares @ shares.T)

    def edf_slopes(self) -> Slopes:
        frequentist = self.inverse - self.shrinkage
        gradient = -self._parts @ frequentist.diagonal()
        squares = product(self._parts, self.inverse * frequentist) @ self._parts.T
        return Slopes(gradient, np.diag(gradient) + 2 * squares)


def independent_columns(gram: Array, tolerance: float = 1e-12) -> Array:
    """Whether each column adds a direction to the independent columns before it."""
    size = len(gram)
    factor = np.zeros((size, size))
    kept = np.zeros(size, bool)
    for j in range(size):
        column = gram[j:, j] - _times(factor[j:, :j], factor[j, :j])
        if column[0] > tolerance * gram[j, j]:
            kept[j], factor[j:, j] = True, column / np.sqrt(column[0])
    return kept
