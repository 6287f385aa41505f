"""The loops of the banded solver: square-root-free Givens rotations (Gentleman 1973).

Several sets of lambdas share a sweep, as the last axis of each array, which fills the vector
registers. ``factor[row, 0]`` is a pivot and ``factor[row, k]`` is U[row, row + k], for U'DU.
"""

import numpy as np

from npreg.arrays import Array
from npreg.parallel import compiled

#: A pivot below this share of its own column's sum of squares is rounding.
_NO_PIVOT = 2e-14


@compiled
def accumulate(
    first: Array,
    values: Array,
    weights: Array,
    response: Array,
    centre: float,
    slots: tuple[int, ...],
    grams: Array,
) -> None:
    """Add each row to the upper triangle of [X z]'W[X z] for the interval that it lies in."""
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
def stack_rows(
    grams: Array, root_first: Array, root: Array, root_lambda: Array
) -> tuple[Array, Array, Array, Array, float]:
    """Weighted rows in order of their first column; weight -1 - j marks a row of penalty j.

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
            for a in range(slots + 1):
                for b in range(a, slots + 1):
                    work[a, b] = work[b, a] = grams[column, a, b]
            for _ in range(slots):
                pivot, weight = 0, 0.0
                for a in range(slots):
                    if work[a, a] > max(weight, _NO_PIVOT * grams[column, a, a]):
                        pivot, weight = a, work[a, a]
                if weight == 0:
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
            first[count], weights[count] = column, -1.0 - root_lambda[penalty_row]
            for a in range(root.shape[0]):
                rows[count, a] = root[a, penalty_row]
            count += 1
            penalty_row += 1
    return first[:count], rows[:count], weights[:count], targets[:count], unexplained


@compiled
def rotate(
    first: Array,
    rows: Array,
    weights: Array,
    targets: Array,
    lams: Array,
    factor: Array,
    rotated: Array,
    left_over: Array,
) -> None:
    """Fold each row into the factor. ``lams[j, lane]`` weighs the rows of penalty j."""
    width, lanes = rows.shape[1], lams.shape[1]
    row = np.empty((width, lanes))
    weight, target = np.empty(lanes), np.empty(lanes)
    keep, take = np.empty(lanes), np.empty(lanes)
    for r in range(len(first)):
        for k in range(width):
            for lane in range(lanes):
                row[k, lane] = rows[r, k]
        penalty = np.uint64(max(-1 - weights[r], 0))
        for lane in range(lanes):
            weight[lane] = lams[penalty, lane] if weights[r] < 0 else weights[r]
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
def back_substitute(factor: Array, coefficients: Array) -> None:
    size, width, lanes = factor.shape
    for row in range(size - width - 1, -1, -1):
        j = np.uint64(row)
        for k in range(1, width):
            for lane in range(lanes):
                coefficients[j, lane] -= factor[j, k, lane] * coefficients[np.uint64(row + k), lane]


@compiled
def add_residuals(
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
