"""The design matrix of a model, made a chunk of rows at a time and never held whole."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.problem import Whitening
from npreg.linalg.rows import Rows
from npreg.parallel import CHUNK_ROWS, fill_chunks, run_chunks, sum_chunks
from npreg.terms.local import LocalTerm
from npreg.terms.parametric import ParametricTerm
from npreg.terms.query import Query
from npreg.terms.spline import SplineTerm

Piece: TypeAlias = ParametricTerm | SplineTerm | LocalTerm


class Design:
    def __init__(self, pieces: Sequence[Piece], training: Query) -> None:
        self.pieces, self.training = pieces, training
        *self.starts, self.width = accumulate((piece.size for piece in pieces), initial=0)
        slots = sum(piece.slots for piece in pieces)
        self.chunk_rows = max(2048, min(CHUNK_ROWS, 6 * CHUNK_ROWS // slots))

    def rows(self, query: Query) -> Rows:
        return self._training_rows if query is self.training else self._build(query)

    @cached_property
    def _training_rows(self) -> Rows:
        """Only reached when all the rows are one chunk."""
        return self._build(self.training)

    def _parts(self, query: Query) -> Iterator[tuple[int, Rows]]:
        """Each piece's rows, with the column at which it starts."""
        for piece, start in zip(self.pieces, self.starts):
            if query.part is None or query.part.term == piece.label:
                for partial in query.partials:
                    if (rows := piece.rows(query, partial)) is not None:
                        yield start, rows

    def _build(self, query: Query) -> Rows:
        parts = []
        for start, rows in self._parts(query):
            if start:
                np.add(rows.columns, np.uint32(start), out=rows.columns)
            parts.append(rows)
        return Rows.add(parts) if parts else Rows.dense(np.zeros((1, query.count)))

    def each_row(self, query: Query, function: Callable[[Rows], Array]) -> Array:
        def on_chunk(chunk: slice) -> Array:
            return function(self.rows(query.take(chunk)))

        return fill_chunks(on_chunk, query.count, self.chunk_rows)

    def sum_rows(self, function: Callable[[Rows, slice], Array], summary_size: int) -> Array:
        """Merge the summaries of the training rows. Large summaries get large chunks."""

        def on_chunk(chunk: slice) -> Array:
            return function(self.rows(self.training.take(chunk)), chunk)

        size = max(self.chunk_rows, min(summary_size // 4, 4 * self.chunk_rows))
        return sum_chunks(on_chunk, self.training.count, size)

    def times(self, query: Query, coefficients: Array) -> Array:
        if query is self.training and query.count <= self.chunk_rows:
            return self.rows(query).times(coefficients)
        product = np.zeros(query.count)

        def add_chunk(chunk: slice) -> None:
            for start, rows in self._parts(query.take(chunk)):
                rows.times(coefficients[start:], add_to=product[chunk])

        run_chunks(add_chunk, query.count, self.chunk_rows)
        return product

    def transposed_times(self, vector: Array) -> Array:
        width = self.width
        return self.sum_rows(lambda rows, chunk: rows.transposed_times(vector[chunk], width), width)

    def gram(
        self,
        weights: Array,
        response: Array,
        centre: float = 0.0,
        whitening: Whitening | None = None,
    ) -> Array:
        """[Z y]'W[Z y] with y centred. A whitening stands in for the weights."""

        def summarise(rows: Rows, chunk: slice) -> Array:
            y = response[chunk] - centre
            if whitening is None:
                return rows.gram(weights[chunk], y, self.width)
            previous, own, lag = (values[chunk] for values in whitening)
            before = self.rows(self.training.take(previous))
            white = Rows.add([rows.scaled(own), before.scaled(lag)])
            y = own * y + lag * (response[previous] - centre)
            return white.gram(np.ones(len(y)), y, self.width)

        half = self.sum_rows(summarise, self.width**2)
        return half + half.T

    def place(self, label: str, level: int = 0) -> slice:
        """The columns of one curve of a smooth term."""
        for piece, start in zip(self.pieces, self.starts):
            if piece.label == label and not isinstance(piece, ParametricTerm):
                return slice(
                    start + level * piece.curve_size, start + (level + 1) * piece.curve_size
                )
        raise KeyError(label)
