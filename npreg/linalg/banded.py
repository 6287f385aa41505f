"""The banded solver: one block whose rows and penalties span few columns, at O(K) a lambda.

The stacked rows [X; sqrt(lambda) R] are factored by rotations, because a Cholesky factor of
X'X + lambda R'R loses the data as lambda and K grow.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.linalg import givens
from npreg.linalg.covariance import WORK_ENTRIES, Band, Covariance
from npreg.linalg.inverse import inverse_band
from npreg.linalg.rows import Rows
from npreg.linalg.solver import Freedom, Measures, Solver, System, Wanted
from npreg.linalg.spaces import Block
from npreg.parallel import chunks, map_threads

#: Lambda = 0 stands for this share of the first lambda that matters. Less would be rounding.
_VANISHING = 1e-11

#: From this many coefficients on, a sweep is worth two threads.
_THREADED_SIZE = 2000

#: The step in log lambda for differences of the inverse, whose error is then about 1e-5.
_STEP = 0.01


class BandedSolver(Solver):
    def __init__(
        self, blocks: Sequence[Block], centre: float, slots: int, reach: int, has_intercept: bool
    ) -> None:
        """A row has `slots` neighbouring columns, or `reach` more once it has been whitened. The
        curve carries the intercept, so that the system stays banded."""
        (self.block,), space = blocks, blocks[0].space
        super().__init__(blocks, 0.0 if space.constant is None else centre)
        self.size, self.reach, self.slots = len(space.null_space), reach, slots + reach
        self.entries = 16 * self.size
        self.is_split = has_intercept and space.constant is not None
        depth = max(len(root.values) for root in space.roots)
        self.width = max(self.slots, depth)
        parts = [
            (root.columns[0], root.values, np.full(root.values.shape[1], self.lambdas.index(name)))
            for root, name in zip(space.roots, self.block.lambdas)
        ]
        self.roots: Sequence[Array] = parts[0]
        if len(parts) > 1:
            padded = [(f, np.pad(v, ((0, depth - len(v)), (0, 0))), j) for f, v, j in parts]
            joined = [np.hstack(column) for column in zip(*padded)]
            self.roots = [column.take(joined[0].argsort(), axis=-1) for column in joined]

    def _no_rows(self) -> Array:
        return np.zeros((self.size - self.slots + 1, self.slots + 1, self.slots + 1))

    def summarise(self, rows: Rows, weights: Array, response: Array) -> Array:
        if self.reach or len(rows.values) > self.slots:
            rows = rows.contiguous(self.slots, self.size)
        grams, first, slots = self._no_rows(), rows.columns[0], (0,) * self.slots
        givens.accumulate(first, rows.values, weights, response, self.centre, slots, grams)
        return grams

    def gram(self, summary: Array) -> Band:
        upper = np.zeros((self.size, self.width))
        for slot in range(self.slots):
            upper[slot : slot + len(summary), : self.slots - slot] += summary[:, slot, slot:-1]
        return Band(upper)

    def system(self, summary: Array, plain: Array | None = None) -> BandedSystem:
        if self.vanishing is None:
            self._plain = summary if plain is None else plain
        return BandedSystem(self, summary)

    def mean_row(self) -> Array:
        sums = self.gram(self._plain) @ np.ones(self.size)
        return sums / sums.sum()

    @cached_property
    def _pinned(self) -> tuple[_Stack, float]:
        """Rows P that pin the null space N: log|S| is then log|S + P'P| - 2 log|P N|."""
        null = self.block.space.null_space
        if null.size:
            null = np.hstack([null[:, :1], np.linalg.qr(null)[0][:, 1:]])
        pins, grams = np.linspace(0, self.size - 1, null.shape[1]).astype(int), self._no_rows()
        intervals = np.minimum(pins, len(grams) - 1)
        grams[intervals, pins - intervals, pins - intervals] = 1
        return _Stack(self, grams), 2 * np.linalg.slogdet(null[pins])[1]

    def _log_det(self, lams: Array) -> Array:
        stack, pinned = self._pinned
        return np.log(stack.factor(lams)[0][: self.size, 0]).sum(axis=0) - pinned

    @cached_property
    def _unit_log_det(self) -> Array:
        return self._log_det(np.ones((1, 1)))

    def log_det(self, lams: Array) -> Array:
        """log|S| over the penalised directions, at each row of `lams`."""
        if len(self.lambdas) > 1:
            return self._log_det(lams)
        rank = self.size - self.block.space.null_space.shape[1]
        return self._unit_log_det + rank * np.log(lams[:, 0])


class _Sweep(NamedTuple):
    """Fits at several sets of lambdas, which are the last axis."""

    factor: Array
    coefficients: Array
    inverse: Array  # [row, k] is entry (row, row + k)
    rss: Array
    penalised_rss: Array


class _Stack:
    """The data, reduced to a few rows an interval, among the rows of the penalties."""

    def __init__(self, solver: BandedSolver, grams: Array) -> None:
        self._size, self._width = solver.size, solver.width
        *self._rows, self._unexplained = givens.stack_rows(grams, *solver.roots)

    def factor(self, lams: Array) -> tuple[Array, Array, Array]:
        shape = (self._size + self._width, self._width, len(lams))
        factor, rotated = np.zeros(shape), np.zeros((shape[0], shape[2]))
        penalised_rss = np.full(len(lams), self._unexplained)
        givens.rotate(*self._rows, np.ascontiguousarray(lams.T), factor, rotated, penalised_rss)
        return factor, rotated, penalised_rss

    def sweep(self, lams: Array) -> _Sweep:
        factor, coefficients, penalised_rss = self.factor(lams)
        rss = np.full(len(lams), self._unexplained)
        givens.back_substitute(factor, coefficients)
        givens.add_residuals(*self._rows, coefficients, rss)
        factor = factor[: self._size]
        return _Sweep(factor, coefficients[: self._size], inverse_band(factor), rss, penalised_rss)


class BandedSystem(System):
    gram: Band
    is_batched = True

    def __init__(self, solver: BandedSolver, summary: Array) -> None:
        moment = np.zeros(solver.size)
        for slot in range(solver.slots):
            moment[slot : slot + len(summary)] += summary[:, slot, -1]
        super().__init__(solver, solver.gram(summary), moment, summary[:, -1, -1].sum(), _VANISHING)
        self.solver, self._stack = solver, _Stack(solver, summary)
        self._folded_gram = 2 * self.gram.upper
        self._folded_gram[:, 0] = self.gram.diagonal()

    def unpenalised(self, is_zero: Array) -> int:
        return self.solver.size if is_zero.all() else self.solver.block.space.null_space.shape[1]

    def sweep(self, lams: Array) -> _Sweep:
        return self._stack.sweep(self.bounded(lams))

    def traces(self, bands: Array) -> Array:
        """tr(X'WX M) for each symmetric M, given as its upper band."""
        return np.einsum("jk,jk...->...", self._folded_gram, bands)

    def measure(self, lams: Array, wanted: Wanted) -> Measures:
        solver = self.solver

        def sweep(lanes: slice) -> Array:
            fits = self.sweep(lams[lanes])
            log_det = linear = 0 * fits.rss
            if wanted.log_det:
                log_det = np.log(fits.factor[:, 0]).sum(axis=0)
                log_det -= solver.log_det(self.bounded(lams[lanes]))
            if wanted.linear is not None:
                linear = np.einsum("j,jl->l", wanted.linear, fits.coefficients + solver.centre)
            edf = self.traces(fits.inverse)
            return np.array([fits.rss, fits.penalised_rss, edf, log_det, linear])

        if solver.size < _THREADED_SIZE:
            return Measures(*sweep(slice(None)))
        lanes = chunks(len(lams), min(max(1, WORK_ENTRIES // solver.size), -(-len(lams) // 2)))
        return Measures(*np.hstack(list(map_threads(sweep, lanes, "choosing lambda"))))

    def trace(self, lams: Array, label: str) -> float:
        return float(self.traces(self.sweep(lams[None]).inverse)[0])

    def solve(self, lams: Array) -> BandedSolution:
        return BandedSolution(self, lams)

    def shrinkage(self, lams: Array) -> Covariance:
        """V S V is minus the derivative of V in the log of a factor common to all the lambdas."""
        inverse = self.sweep(lams * np.exp([[-_STEP], [_STEP]])).inverse
        return Covariance(lambda: Band((inverse[:, :, 0] - inverse[:, :, 1]) / (2 * _STEP)))

    def score(self, coefficients: Array) -> Array:
        return self.moment - self.gram @ (coefficients - self.solver.centre)


class BandedSolution:
    binding = None

    def __init__(self, system: BandedSystem, lams: Array) -> None:
        self._system, self._solver, self._lams = system, system.solver, lams
        self._fit, self.gram = system.sweep(lams[None]), system.gram
        self.coefficients = self._fit.coefficients[:, 0] + self._solver.centre
        self.dropped: dict[str, Array] = {}
        self.concurvity: dict[str, float] = {}

    @cached_property
    def band_factor(self) -> Array:
        band = self._fit.factor[:, :, 0].copy()
        pivots, band[:, 0] = band[:, :1].copy(), 1
        return band * np.sqrt(pivots)

    @cached_property
    def posterior(self) -> Covariance:
        return banded_posterior(self._fit.inverse[:, :, 0], self.band_factor)

    @cached_property
    def edf(self) -> float:
        if not self._lams.any():
            return float(self._solver.size - len(self.aliased))
        return float(self._system.traces(self._fit.inverse)[0])

    @cached_property
    def reference_df(self) -> float:
        shrinkage = self._system.shrinkage(self._lams).entries
        assert isinstance(shrinkage, Band)
        return self.edf + max(float(self._system.traces(shrinkage.upper)), 0.0)

    @property
    def curves(self) -> dict[str, Freedom]:
        constant = int(self._solver.is_split)
        return {
            self._solver.block.label: Freedom(self.edf - constant, self.reference_df - constant)
        }

    @cached_property
    def means(self) -> Array | None:
        return self._solver.mean_row() if self._solver.is_split else None

    @cached_property
    def aliased(self) -> list[str]:
        """Their pivots vanish with lambda: a hundred times the lambda makes over ten times each."""
        if self._lams.any():
            return []
        least = self._system.bounded(self._lams)
        pivots = self._system.sweep(least * np.array([[1.0], [100.0]])).factor[:, 0]
        columns = np.flatnonzero(pivots[:, 1] > 10 * pivots[:, 0])
        return [f"{self._solver.block.label}[{column}]" for column in columns]


def banded_posterior(inverse: Array, factor: Array) -> Covariance:
    """From the upper bands of the inverse itself and of the Cholesky factor."""
    from scipy.linalg import cho_solve_banded

    solve = partial(cho_solve_banded, (factor.T, True), check_finite=False)
    return Covariance(lambda: Band(inverse), solve)
