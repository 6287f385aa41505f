"""Degrees of freedom beside random effects, whose variances rest on their levels, not on the rows.

A variance v that was estimated is taken as a multiple of chi-squared on 2 / var(log v) degrees of
freedom (Satterthwaite 1946; Giesbrecht and Burns 1985). Its slope in a log lambda is -V S_j V / V.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.linalg.rows import Rows

#: With more levels than this, t is normal to within 0.3%.
MOST_LEVELS = 500


class Uncertainty(NamedTuple):
    lams: dict[str, float]  # of the random effects that count
    covariance: Array  # of their logarithms, and then that of the scale


class Satterthwaite:
    def __init__(self, block: PenalisedSmoother, uncertainty: Uncertainty, most: float) -> None:
        """`most` is the degrees of freedom that the other terms leave."""
        self._covariance, self._most = uncertainty.covariance, most
        self._posterior = block.solution.posterior
        self._slopes = [block.prior_share({name: lam}) for name, lam in uncertainty.lams.items()]

    def of_rows(self, rows: Rows) -> Array:
        variances = np.maximum(self._posterior.of_rows(rows), 1e-300)
        return self._freedom([slope.of_rows(rows) / variances for slope in self._slopes])

    def of_combinations(self, combinations: Array) -> Array:
        lines = combinations.T
        variances = np.maximum((lines * (self._posterior @ lines)).sum(axis=0), 1e-300)
        return self._freedom([(lines * (s @ lines)).sum(axis=0) / variances for s in self._slopes])

    def _freedom(self, shares: list[Array]) -> Array:
        slopes = np.array([*shares, -np.ones_like(shares[0])])
        spread = np.einsum("ji,jk,ki->i", slopes, self._covariance, slopes)
        return np.clip(2 / np.maximum(spread, 1e-300), 1, max(self._most, 1))

    def of_test(self, combinations: Array) -> float:
        """Of the F with the same mean as the uncorrelated squares (Fai and Cornelius 1996)."""
        variances, vectors = np.linalg.eigh(combinations @ (self._posterior @ combinations.T))
        lines = combinations.T @ vectors / np.sqrt(np.maximum(variances, 1e-300))
        # These axes do not depend on how the hypothesis was written.
        shares = [lines.T @ (slope @ lines) for slope in self._slopes]
        axes = np.linalg.eigh(np.sum(shares, axis=0))[1]
        each = self._freedom([(axes * (own @ axes)).sum(axis=0) for own in shares])
        if each.min() <= 2:
            return float(each.min())
        mean = (each / (each - 2)).sum()
        return float(2 * mean / (mean - len(each)))
