"""Penalised least squares with one banded penalty, at O(K) for each lambda.

The stacked rows [A; sqrt(lambda) D] are factored by square-root-free Givens rotations (Gentleman
1973), because a Cholesky factor of A'A + lambda D'D loses the data as lambda and K grow. Several
lambdas share a sweep, as the last axis of each array, which fills the vector registers.
"""

from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.linalg.inverse import inverse_band
from npreg.linalg.rows import Rows
from npreg.parallel import chunks, compiled, map_threads

#: lambda = 0 is taken as a limit: this much penalty picks the smoothest least-squares fit.
VANISHING_PENALTY = 1e-11
_KNOTS_A_SWEEP = 4_000_000


class BandedFits(NamedTuple):
    """Fits at several lambdas. The factor is R = diag(sqrt(pivots)) U, with U unit triangular."""

    factor: Array  # [row, 0] is the pivot, [row, k] is U[row, row + k]
    coefficients: Array
    inverse: Array  # [row, k] is entry (row, row + k) of the inverse of R'R
    rss: Array
    penalised_rss: Array
    edf: Array


def interval_grams(rows: Rows, weights: Array, response: Array, centre: float, size: int) -> Array:
    """[Z y]'W[Z y] of the rows in each knot interval (upper triangles), with y centred."""
    slots = len(rows.values)
    grams = np.zeros((size - slots + 1, slots + 1, slots + 1))
    _accumulate(rows.columns[0], rows.values, weights, response, centre, (0,) * slots, grams)
    return grams


def gram_band(grams: Array, width: int) -> Array:
    """The upper band of Z'WZ from the interval grams."""
    intervals, slots = len(grams), grams.shape[1] - 1
    band = np.zeros((intervals + slots - 1, width))
    for slot in range(slots):
        band[slot : slot + intervals, : slots - slot] += grams[:, slot, slot:slots]
    return band


class BandedSystem:
    """The data, reduced to interval grams, stacked on the root of the penalty."""

    def __init__(self, grams: Array, root: Rows) -> None:
        self.width = max(grams.shape[1] - 1, len(root.values))
        self.gram = gram_band(grams, self.width)
        self.size = len(self.gram)
        self._folded_gram = 2 * self.gram
        self._folded_gram[:, 0] = self.gram[:, 0]
        self.total = float(grams[:, -1, -1].sum())
        self.penalty_diagonal = np.bincount(root.columns.ravel(), root.values.ravel() ** 2)
        *self._stack, self._unexplained = _stack_rows(grams, root.columns[0], root.values)
        seen = self.gram[:, 0] > 1e-6 * self.gram[:, 0].max()
        #: A lambda at which the penalty begins to weigh as much as the data, somewhere.
        self.onset = float(self.gram[seen, 0].mean() / self.penalty_diagonal.max())

    def fit(self, lams: Array) -> BandedFits:
        lams = np.minimum(np.maximum(lams, VANISHING_PENALTY * self.onset), 1e90 * self.onset)
        shape = (self.size + self.width, self.width, len(lams))
        factor, coefficients = np.zeros(shape), np.zeros((shape[0], shape[2]))
        rss, penalised_rss = np.full((2, len(lams)), self._unexplained)
        _rotate(*self._stack, lams, factor, coefficients, penalised_rss)
        _back_substitute(factor, coefficients)
        _add_residuals(*self._stack, coefficients, rss)
        factor = factor[: self.size]
        inverse = inverse_band(factor)
        edf = np.einsum("jk,jkl->l", self._folded_gram, inverse)
        return BandedFits(factor, coefficients[: self.size], inverse, rss, penalised_rss, edf)

    def summarise(self, lams: Array, with_determinant: bool = False) -> Array:
        """Rows of rss, penalised rss, edf and (if asked) log|A'WA + lambda Q|, by lambda."""

        def sweep(lanes: slice) -> Array:
            fits = self.fit(lams[lanes])
            logs = np.log(fits.factor[:, 0]).sum(axis=0) if with_determinant else 0 * fits.edf
            return np.array([fits.rss, fits.penalised_rss, fits.edf, logs])

        lanes = max(1, _KNOTS_A_SWEEP // self.size)
        if self.size > 2000:
            lanes = min(lanes, -(-len(lams) // 2))
        return np.hstack(list(map_threads(sweep, chunks(len(lams), lanes), "choosing lambda")))

    def aliased(self) -> Array:
        """The columns that depend on those before them: their pivots vanish with lambda."""
        pivots = self.fit(VANISHING_PENALTY * self.onset * np.array([1.0, 100.0])).factor[:, 0]
        return np.flatnonzero(pivots[:, 1] > 10 * pivots[:, 0])


def solve(factor: Array, right_sides: Array) -> Array:
    """(R'R)^-1 times the columns of `right_sides`, for the factor at one lambda."""
    from scipy.linalg import cho_solve_banded

    return cho_solve_banded((cholesky_band(factor).T, True), right_sides, check_finite=False)


def cholesky_band(factor: Array) -> Array:
    """The upper band of the Cholesky factor R."""
    band = factor.copy()
    band[:, 0] = 1
    return band * np.sqrt(factor[:, :1])


@compiled
def _accumulate(
    first: Array,
    values: Array,
    weights: Array,
    response: Array,
    centre: float,
    slots: tuple[int, ...],
    grams: Array,
) -> None:
    last = len(slots)
    for i in range(len(first)):
        interval, weight, y = first[i], weights[i], response[i] - centre
        for a in range(last):
            weighted = weight * values[a, i]
            for b in range(a, last):
                grams[interval, a, b] += weighted * values[b, i]
            grams[interval, a, last] += weighted * y
        grams[interval, last, last] += weight * y * y


@compiled
def _stack_rows(
    grams: Array, root_first: Array, root: Array
) -> tuple[Array, Array, Array, Array, float]:
    """Weighted rows in order of their first column; weight -1 marks a row of the penalty.

    Each interval's gram is split by a pivoted LDL', which finds its rank safely.
    """
    intervals, slots = grams.shape[0], grams.shape[1] - 1
    most = intervals * slots + len(root_first)
    first = np.empty(most, np.int64)
    rows = np.zeros((most, max(slots, root.shape[0])))
    weights, targets = np.empty(most), np.zeros(most)
    work = np.empty((slots + 1, slots + 1))
    count = penalty_row = 0
    unexplained = 0.0
    for column in range(intervals + slots):
        if column < intervals:
            trace = 0.0
            for a in range(slots + 1):
                for b in range(a, slots + 1):
                    work[a, b] = work[b, a] = grams[column, a, b]
                trace += work[a, a] if a < slots else 0.0
            for _ in range(slots):
                pivot = 0
                for a in range(slots):
                    pivot = a if work[a, a] > work[pivot, pivot] else pivot
                weight = work[pivot, pivot]
                if weight <= 2e-14 * trace:
                    break
                first[count], weights[count] = column, weight
                targets[count] = work[pivot, slots] / weight
                for a in range(slots):
                    rows[count, a] = work[pivot, a] / weight
                for a in range(slots + 1):
                    scaled = weight * (rows[count, a] if a < slots else targets[count])
                    for b in range(slots + 1):
                        work[a, b] -= scaled * (rows[count, b] if b < slots else targets[count])
                count += 1
            unexplained += max(work[slots, slots], 0.0)
        while penalty_row < len(root_first) and root_first[penalty_row] == column:
            first[count], weights[count] = column, -1.0
            for a in range(root.shape[0]):
                rows[count, a] = root[a, penalty_row]
            count += 1
            penalty_row += 1
    return first[:count], rows[:count], weights[:count], targets[:count], unexplained


@compiled
def _rotate(
    first: Array,
    rows: Array,
    weights: Array,
    targets: Array,
    lams: Array,
    factor: Array,
    rotated: Array,
    left_over: Array,
) -> None:
    width, lanes = rows.shape[1], len(lams)
    row = np.empty((width, lanes))
    weight, target = np.empty(lanes), np.empty(lanes)
    keep, take = np.empty(lanes), np.empty(lanes)
    for r in range(len(first)):
        for k in range(width):
            for lane in range(lanes):
                row[k, lane] = rows[r, k]
        for lane in range(lanes):
            weight[lane] = lams[lane] if weights[r] < 0 else weights[r]
            target[lane] = targets[r]
        for k in range(width):
            j = np.uint64(first[r] + k)
            for lane in range(lanes):
                old, weighted = factor[j, 0, lane], weight[lane] * row[k, lane]
                new = old + weighted * row[k, lane]
                reciprocal = 1 / new if new > 0 else 0.0
                keep[lane] = old * reciprocal if new > 0 else 1.0
                take[lane] = weighted * reciprocal
                factor[j, 0, lane] = new
            for lane in range(lanes):
                incoming, old = target[lane], rotated[j, lane]
                target[lane] = incoming - row[k, lane] * old
                rotated[j, lane] = keep[lane] * old + take[lane] * incoming
                weight[lane] *= keep[lane]
            for offset in range(1, width - k):
                later = np.uint64(k + offset)
                for lane in range(lanes):
                    incoming, old = row[later, lane], factor[j, offset, lane]
                    row[later, lane] = incoming - row[k, lane] * old
                    factor[j, offset, lane] = keep[lane] * old + take[lane] * incoming
        for lane in range(lanes):
            left_over[lane] += weight[lane] * target[lane] ** 2


@compiled
def _back_substitute(factor: Array, coefficients: Array) -> None:
    size, width, lanes = factor.shape
    for row in range(size - width - 1, -1, -1):
        j = np.uint64(row)
        for k in range(1, width):
            for lane in range(lanes):
                coefficients[j, lane] -= factor[j, k, lane] * coefficients[np.uint64(row + k), lane]


@compiled
def _add_residuals(
    first: Array, rows: Array, weights: Array, targets: Array, coefficients: Array, rss: Array
) -> None:
    residual = np.empty(len(rss))
    for r in range(len(first)):
        if weights[r] < 0:
            continue
        for lane in range(len(rss)):
            residual[lane] = targets[r]
        for k in range(rows.shape[1]):
            for lane in range(len(rss)):
                residual[lane] -= rows[r, k] * coefficients[np.uint64(first[r] + k), lane]
        for lane in range(len(rss)):
            rss[lane] += weights[r] * residual[lane] ** 2
