"""Local terms backfitted against the penalised block.

This is the modified backfitting of Buja, Hastie and Tibshirani (1989): the polynomials that a
local term reproduces are fitted in the block, and the term smooths what is left. Overlapping terms
then stay identified. The equations are linear, so GMRES solves them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.levelwise import LevelSmoothers
from npreg.fitting.lone_local import LocalTermSmoother
from npreg.parallel import progress
from npreg.terms.query import Query

#: Relative residuals of the equations: on few rows, and on many, where local fits are approximate.
_TOLERANCE, _LOOSE_TOLERANCE, _MANY_ROWS = 1e-10, 1e-7, 20_000
_RESTARTS, _SWEEPS_A_RESTART = 6, 15


class Component:
    """A local smoother less its weighted projection on its own polynomials: (I - P) S."""

    def __init__(self, smoother: LocalTermSmoother, training: Query) -> None:
        self.smoother, self.term, self._training = smoother, smoother.term, training

    def polynomials(self, query: Query) -> Array:
        parts = [self.term.rows(query, partial) for partial in query.derivatives]
        return sum(
            (p.values for p in parts if p is not None), np.zeros((self.term.size, query.count))
        )

    @cached_property
    def training_polynomials(self) -> Array:
        return self.polynomials(self._training)

    @cached_property
    def projector(self) -> Array:
        """From values on the rows to the coefficients of their polynomial."""
        root = np.sqrt(self.smoother.working.weights)
        weighted = self.training_polynomials * root
        inverse = np.linalg.pinv(np.einsum("ai,bi->ab", weighted, weighted), 1e-13, hermitian=True)
        return np.einsum("ab,bi->ai", inverse, weighted * root)

    def concerns(self, query: Query) -> bool:
        return query.concerns(self.term.label)

    def predict(self, query: Query, response: Array) -> Array:
        on_rows = self.smoother.predict(self._training, response)
        coefficients = np.einsum("ai,i->a", self.projector, on_rows)
        if query.is_fit:
            return on_rows - np.einsum("a,ai->i", coefficients, self.training_polynomials)
        values = self.smoother.predict(replace(query, term=None), response)
        return values - coefficients @ self.polynomials(query)

    def apply(self, response: Array) -> Array:
        return self.predict(self._training, response)

    def transposed(self, loads: Array) -> Array:
        shares = np.einsum("ai,i->a", self.training_polynomials, loads)
        return self.smoother.transposed(loads - np.einsum("a,ai->i", shares, self.projector))

    @cached_property
    def _projected_rows(self) -> Array:
        return np.array([self.smoother.transposed(row) for row in self.projector])

    def matrix(self, query: Query) -> Array:
        rows = self.smoother.matrix(query)
        rows -= self.polynomials(query).T @ self._projected_rows
        return rows


class LevelComponents:
    """A component for each level. They share no row, so that one step of a sweep fits them all."""

    def __init__(self, smoother: LevelSmoothers) -> None:
        self.smoother, self.term = smoother, smoother.term
        trainings = (Query.at(source.whole) for source in self.term.sources)
        self._levels = list(zip(map(Component, smoother.levels, trainings), self.term.members))

    def concerns(self, query: Query) -> bool:
        return query.concerns(self.term.label)

    def predict(self, query: Query, response: Array) -> Array:
        def answer(level: int, own: Query) -> Array:
            component, rows = self._levels[level]
            return component.predict(own, response[rows])

        return self.term.at_points(query, answer)

    def apply(self, response: Array) -> Array:
        return self.term.joined(level.apply(response[rows]) for level, rows in self._levels)

    def transposed(self, loads: Array) -> Array:
        return self.term.joined(level.transposed(loads[rows]) for level, rows in self._levels)

    def matrix(self, query: Query) -> Array:
        return self.term.matrix(query, lambda level, own: self._levels[level][0].matrix(own))


AnyComponent: TypeAlias = Component | LevelComponents


class Backfit(NamedTuple):
    parts: Array  # the fit of each smoother after the first
    converged: bool


@np.errstate(over="ignore", invalid="ignore")  # a step that runs away is found by its sums
def backfit(
    smoothers: Sequence[Callable[[Array], Array]],
    responses: Sequence[Array],
    start: Array | None = None,
    tolerance: float = 0.0,
) -> Backfit:
    """Solve ``f[j] = smoothers[j](responses[j] - sum of the other f)`` for all j."""
    from scipy.sparse.linalg import LinearOperator, gmres

    shape = (len(smoothers) - 1, len(responses[0]))
    ticks = progress(range(10**6), None, "backfitting")

    def sweep(flat: Array, targets: Sequence[Array | float]) -> Array:
        next(ticks)
        parts = flat.reshape(shape).copy()
        total = parts.sum(axis=0)
        total += smoothers[0](targets[0] - total)
        for part, smoother, target in zip(parts, smoothers[1:], targets[1:]):
            total -= part
            part[:] = smoother(target - total)
            total += part
        return parts.ravel()

    size, zeros = shape[0] * shape[1], [0.0] * len(smoothers)
    system = LinearOperator((size, size), lambda flat: flat - sweep(flat, zeros), dtype=float)
    solution, failed = gmres(
        system,
        sweep(np.zeros(size), responses),
        None if start is None else start.ravel(),
        rtol=max(tolerance, _TOLERANCE if shape[1] <= _MANY_ROWS else _LOOSE_TOLERANCE),
        atol=1e-13 * float(np.linalg.norm(responses[-1])),
        restart=_SWEEPS_A_RESTART,
        maxiter=_RESTARTS,
    )
    return Backfit(solution.reshape(shape), not failed)
