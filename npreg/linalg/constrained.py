"""Any solver's solution, under inequalities.

Near the data the fit is then linear, with the active inequalities as equations. Its degrees of
freedom are that smoother's (Meyer and Woodroofe 2000). The posterior stays the unconstrained one,
since which inequalities are active is itself uncertain.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.linalg.covariance import Covariance
from npreg.linalg.inequalities import Cone, Projection, units
from npreg.linalg.rows import Rows
from npreg.linalg.solver import Binding, Freedom, Solution
from npreg.linalg.spaces import Block

#: A correlation between two curves that is only rounding.
_UNCORRELATED = 1e-10


def constrained(free: Solution, cones: Sequence[Cone], blocks: Sequence[Block]) -> Solution:
    covariance = free.posterior @ units(cones, len(free.coefficients))
    projection = Projection(cones, covariance, _UNCORRELATED)
    weights, held = projection.solve(free.coefficients[projection.columns, None])
    if not weights.any():
        return free
    coefficients = free.coefficients + projection.basis @ weights[:, 0]
    return cast(Solution, _Constrained(free, coefficients, projection.basis @ held, blocks))


class _Constrained:
    def __init__(
        self, free: Solution, coefficients: Array, directions: Array, blocks: Sequence[Block]
    ) -> None:
        self._free, self._directions, self._blocks = free, directions, blocks
        self.coefficients = coefficients

    def __getattr__(self, name: str) -> Any:
        if name not in vars(Solution):  # such as one solver's own rss, which would be the free one
            raise AttributeError(name)
        return getattr(self._free, name)

    @cached_property
    def binding(self) -> Binding:
        return Binding(self._directions, self._free.coefficients, self._losses[1])

    @cached_property
    def _losses(self) -> tuple[Array, dict[str, float]]:
        """From the diagonals of F and 2F - FF, where F = V G loses P = H H'G."""
        free, held = self._free, self._directions
        if not held.size:
            return np.zeros((2, len(held))), {}
        pulls = free.gram @ held
        fitted = free.posterior @ pulls
        own = (held * pulls).sum(axis=1)
        squares = (fitted - held @ (held.T @ pulls)) * pulls + held * (free.gram @ fitted)
        losses = np.array([own, 2 * own - squares.sum(axis=1)])
        return losses, {block.label: float(own[block.place].sum()) for block in self._blocks}

    @cached_property
    def curves(self) -> dict[str, Freedom]:
        places, losses = {block.label: block.place for block in self._blocks}, self._losses[0]
        return {
            label: Freedom(*np.maximum(own - losses[:, places[label]].sum(axis=1), 0).tolist())
            for label, own in self._free.curves.items()
        }

    @property
    def edf(self) -> float:
        return self._free.edf - float(self._losses[0][0].sum())

    @property
    def reference_df(self) -> float:
        return self._free.reference_df - float(self._losses[0][1].sum())


class _Pinned(Covariance):
    """V - H H'. It has products and the variances of rows, but no `entries` of its own."""

    def __init__(self, posterior: Covariance, directions: Array) -> None:
        self._posterior, self._lines = posterior, np.ascontiguousarray(directions.T)

    def __matmul__(self, right: Array) -> Array:
        return self._posterior @ right - self._lines.T @ (self._lines @ right)

    def of_rows(self, rows: Rows, other: Rows | None = None) -> Array:
        lost = (rows.times(line) * (other or rows).times(line) for line in self._lines)
        return self._posterior.of_rows(rows, other) - sum(lost)


def responsiveness(solution: Solution) -> Covariance:
    """How the coefficients move with X'Wz: the posterior, but for any active inequalities."""
    binding = solution.binding
    return _Pinned(solution.posterior, binding.directions) if binding else solution.posterior
