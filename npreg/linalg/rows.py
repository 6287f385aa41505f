"""Design matrices with a fixed number of non-zero entries a row, and their products."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.parallel import compiled

#: From so many neighbouring columns on, the products of a run of slots are left to BLAS.
_DENSE_RUN = 24


class Rows(NamedTuple):
    """Row i is the sum over slots of ``values[slot, i]`` in column ``columns[slot, i]``."""

    columns: Array
    values: Array

    @classmethod
    def dense(cls, values: Array) -> Rows:
        """Slot j is column j in every row."""
        columns = np.empty(values.shape, np.uint32)
        columns[:] = np.arange(len(values))[:, None]
        return cls(columns, np.ascontiguousarray(values))

    @classmethod
    def of(cls, matrix: Any) -> Rows:
        """Of a dense or sparse matrix that has few entries in each row."""
        rows, columns = matrix.nonzero()
        slots = np.arange(len(rows)) - rows.searchsorted(rows)
        shape = slots.max(initial=0) + 1, matrix.shape[0]
        found = cls(np.zeros(shape, np.uint32), np.zeros(shape))
        if len(rows):
            found.columns[slots, rows], found.values[slots, rows] = columns, matrix[rows, columns]
        return found

    @classmethod
    def add(cls, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        columns, values = zip(*parts)
        return cls(np.concatenate(columns), np.concatenate(values))

    def scaled(self, factor: Array | float) -> Rows:
        return Rows(self.columns, self.values * factor)

    def shifted(self, offset: Array | int) -> Rows:
        return Rows(self.columns + np.asarray(offset, np.uint32), self.values)

    def take(self, rows: Array) -> Rows:
        return Rows(self.columns.take(rows, axis=1), self.values.take(rows, axis=1))

    def contiguous(self, slots: int, width: int) -> Rows:
        """The same rows, each as a run of `slots` neighbouring columns."""
        first = np.minimum(self.columns.min(axis=0), np.uint32(width - slots))
        values = Rows(self.columns - first, self.values).to_dense(slots)
        return Rows.dense(values.T).shifted(first)

    def times_matrix(self, matrix: Rows) -> Rows:
        return Rows.add([matrix.take(c).scaled(v) for c, v in zip(self.columns, self.values)])

    def kronecker(self, other: Rows, other_width: int) -> Rows:
        """The row-wise Kronecker product; the columns of `other` vary fastest."""
        shape = (len(self.values) * len(other.values), self.values.shape[1])
        columns = self.columns[:, None] * np.uint32(other_width) + other.columns
        return Rows(columns.reshape(shape), (self.values[:, None] * other.values).reshape(shape))

    def times(self, coefficients: Array, add_to: Array | None = None) -> Array:
        product = np.zeros(self.values.shape[1]) if add_to is None else add_to
        _multiply(self.columns, self.values, coefficients, product)
        return product

    def transposed_times(self, vector: Array, width: int) -> Array:
        product = np.zeros(width)
        _scatter(self.columns, self.values, vector, product)
        return product

    def gram(self, weights: Array, response: Array, width: int) -> Array:
        """A matrix U for which U + U' is [Z y]'W[Z y]. Such matrices add over chunks."""
        half = np.zeros((width + 1, width + 1))
        rows, sparse = self.dense_last()
        _accumulate_gram(*rows, sparse, weights, response, half)
        for columns, block in rows.dense_grams(sparse, weights):
            add_block(half, columns, columns, block)
        return half

    def dense_last(self) -> tuple[Rows, int]:
        """The same rows with any long runs of neighbouring columns last, and the slots before."""
        columns, slots = self.columns, len(self.columns)
        if slots < _DENSE_RUN or not _in_long_runs(columns[:, :1]).any():
            return self, slots
        is_dense = _in_long_runs(columns)
        sparse, order = slots - int(is_dense.sum()), np.argsort(is_dense, kind="stable")
        is_last = is_dense[sparse:].all()
        return self if is_last else Rows(columns[order], self.values[order]), sparse

    def dense_groups(self, sparse: int) -> Iterator[tuple[Any, Array, Array]]:
        """Each set of rows whose later slots have the same columns; those, and their values."""
        columns, values = self.columns[sparse:], self.values[sparse:]
        if not columns.size:
            return
        starts = columns[np.append(True, ~_follows(columns))]
        if (starts == starts[:, :1]).all():
            yield slice(None), columns[:, 0].astype(np.intp), values
            return
        order = np.lexsort(starts)
        for own in np.split(order, 1 + np.flatnonzero(np.diff(starts[:, order]).any(axis=0))):
            yield own, columns[:, own[0]].astype(np.intp), values.take(own, axis=1)

    def dense_grams(self, sparse: int, weights: Array) -> Iterator[tuple[Array, Array]]:
        """Some columns, and half of the weighted products of the later slots in them."""
        for own, columns, values in self.dense_groups(sparse):
            if (halves := weights[own] / 2).min() < 0:
                yield columns, (values * halves) @ values.T
            else:  # half of the work
                scaled = values * np.sqrt(halves)
                yield columns, scaled @ scaled.T

    def bilinear(self, entries: Array, stride: int, other: Rows) -> Array:
        """The diagonal of Z M Z_other', where M[a, b] is ``entries[a * stride + b]``."""
        diagonal = np.empty(self.values.shape[1])
        rows, sparse = self.dense_last() if other is self else (self, len(self.values))
        _bilinear(*rows, sparse, entries, stride, *(rows if other is self else other), diagonal)
        for own, columns, values in rows.dense_groups(sparse):
            block = entries[columns[:, None] * stride + columns]
            diagonal[own] += np.einsum("ij,ij->j", block @ values, values)
        return diagonal

    def to_sparse(self, width: int) -> Any:
        from scipy import sparse

        slots, count = self.values.shape
        starts = np.arange(count + 1) * slots
        entries = (self.values.T.flatten(), self.columns.T.ravel().astype(np.intp), starts)
        matrix = sparse.csr_array(entries, shape=(count, width))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return matrix

    def to_dense(self, width: int) -> Array:
        count = self.values.shape[1]
        cells = self.columns + np.arange(count) * width
        return np.bincount(cells.ravel(), self.values.ravel(), count * width).reshape(count, width)


def _follows(columns: Array) -> Array:
    """Whether each slot but the first has, in every row, the column after the previous slot's."""
    return (np.diff(columns, axis=0) == 1).all(axis=1)


def _in_long_runs(columns: Array) -> Array:
    runs = np.append(0, np.cumsum(~_follows(columns)))
    return np.bincount(runs)[runs] >= _DENSE_RUN


def add_block(matrix: Array, rows: Array, columns: Array, block: Array) -> None:
    """Rows and columns may repeat."""
    np.add.at(
        matrix.reshape(-1), (rows[:, None] * matrix.shape[1] + columns).ravel(), block.ravel()
    )


@compiled
def _multiply(columns: Array, values: Array, coefficients: Array, product: Array) -> None:
    for slot in range(values.shape[0]):
        for i in range(values.shape[1]):
            product[i] += values[slot, i] * coefficients[columns[slot, i]]


@compiled
def _scatter(columns: Array, values: Array, vector: Array, product: Array) -> None:
    for i in range(values.shape[1]):
        for slot in range(values.shape[0]):
            product[columns[slot, i]] += values[slot, i] * vector[i]


@compiled
def _accumulate_gram(
    columns: Array, values: Array, sparse: int, weights: Array, response: Array, half: Array
) -> None:
    """Without the products among the slots from `sparse` on."""
    slots, count = values.shape
    last = half.shape[0] - 1
    column = np.empty(slots, np.uint32)
    value = np.empty(slots)
    squares = 0.0
    for i in range(count):
        for a in range(slots):
            column[a] = columns[a, i]
            value[a] = values[a, i]
        weight, y = weights[i], response[i]
        for a in range(slots):
            row = column[a]
            weighted = weight * value[a]
            for b in range(min(a, sparse)):
                half[row, column[b]] += weighted * value[b]
            if a < sparse:
                half[row, row] += 0.5 * weighted * value[a]
            half[last, row] += weighted * y
        squares += weight * y * y
    half[last, last] += 0.5 * squares


@compiled
def _bilinear(
    columns: Array,
    values: Array,
    sparse: int,
    entries: Array,
    stride: int,
    other_columns: Array,
    other_values: Array,
    diagonal: Array,
) -> None:
    for i in range(values.shape[1]):
        total = 0.0
        for a in range(values.shape[0]):
            start = np.uint64(columns[a, i]) * np.uint64(stride)
            inner = 0.0
            for b in range(other_values.shape[0] if a < sparse else sparse):
                inner += entries[start + other_columns[b, i]] * other_values[b, i]
            total += values[a, i] * inner
        diagonal[i] = total
