"""The design matrix of a model, made a chunk of rows at a time and never held whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Chunk, Working
from npreg.data.coupling import Coupled
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Block
from npreg.parallel import CHUNK_ROWS, fill_chunks, run_chunks
from npreg.terms.parametric import ParametricPart
from npreg.terms.query import Query
from npreg.terms.spline import SplineTerm
from npreg.terms.term import Term

#: A chunk of the design holds about this many entries, and at least this many rows.
_CHUNK_ENTRIES, _LEAST_ROWS = 6 * CHUNK_ROWS, 2048


class Design:
    def __init__(
        self, parametric: ParametricPart, smooths: Sequence[Term], predictor: int = 0
    ) -> None:
        """The rows are those of one linear `predictor`, unless a query says otherwise."""
        self.parametric, self.terms = parametric, [*parametric.terms, *smooths]
        self._smooths, self._predictor = smooths, predictor
        described: list[Any] = [getattr(term, "smooth", term) for term in self.terms]
        self._owners = [term.predictor for term in described]
        *self.starts, self.width = accumulate((term.size for term in self.terms), initial=0)
        slots = sum(term.slots for term in self.terms)
        self.chunk_rows = max(_LEAST_ROWS, min(CHUNK_ROWS, _CHUNK_ENTRIES // slots))
        self._built: WeakKeyDictionary[Chunk, Rows] = WeakKeyDictionary()

    @cached_property
    def blocks(self) -> dict[str, Block]:
        found = (term.blocks(start) for term, start in zip(self.terms, self.starts))
        return {block.label: block for blocks in found for block in blocks}

    @cached_property
    def _others(self) -> list[Design]:
        counts = range(1, self.parametric.predictors)
        return [Design(self.parametric, self._smooths, predictor) for predictor in counts]

    def of(self, predictor: int) -> Design:
        return self._others[predictor - 1] if predictor else self

    def _parts(self, query: Query, terms: Sequence[Term]) -> Iterator[tuple[int, Rows]]:
        """Each term's rows, with the column at which they start."""
        for term, start, owner in zip(terms, self.starts, self._owners):
            is_asked = query.loads or query.term or owner == self._predictor
            for k, derivative in enumerate(query.derivatives):
                if not (is_asked and query.concerns(term.label)):
                    continue
                if (rows := term.rows(query, derivative)) is None:
                    continue
                rows = rows.scaled(query.loads[k][owner]) if query.loads else rows
                if query.from_zero and term in self.parametric.terms:
                    yield 0, rows.times_matrix(self.parametric.uncentred(term.label))
                else:
                    yield start, rows

    def rows(self, query: Query) -> Rows:
        parts = []
        for start, rows in self._parts(query, self.terms):
            if start:
                np.add(rows.columns, np.uint32(start), out=rows.columns)
            parts.append(rows)
        return Rows.add(parts) if parts else Rows.dense(np.zeros((1, query.count)))

    def at(self, chunk: Chunk) -> Rows:
        """They are kept for as long as the chunk is."""
        if (rows := self._built.get(chunk)) is None:
            rows = self._built[chunk] = self.rows(Query.at(chunk))
        return rows

    def mixed(self, chunk: Chunk, loads: Array) -> Rows:
        """Of a combination of the linear predictors, which has a line of `loads` for each."""
        used = [j for j, line in enumerate(loads) if line.any()] or [0]
        return Rows.add([self.of(j).at(chunk).scaled(loads[j]) for j in used])

    def least_squares(self, chunk: Chunk, working: Working) -> Iterator[tuple[Rows, Working]]:
        """A working problem as rows of the design, each with a weight and a response."""
        if not isinstance(working, Coupled):
            yield self.at(chunk), working
            return
        for part in working.parts:
            response = part.of(working.etas) + part.residuals
            own = Working(part.weights, response, weight_slopes=part.weight_slopes)
            yield self.mixed(chunk, part.loads), own

    def predictors_at(self, chunk: Chunk, coefficients: Array) -> Array:
        """The linear predictor; or if the response has levels, a line for each."""
        lines = [
            self.of(j).at(chunk).times(coefficients) for j in range(self.parametric.predictors)
        ]
        return np.array(lines) if lines else self.at(chunk).times(coefficients)

    def each_row(self, query: Query, function: Callable[[Rows], Array]) -> Array:
        def on_chunk(chunk: slice) -> Array:
            return function(self.rows(query.take(chunk)))

        return fill_chunks(on_chunk, query.count, self.chunk_rows)

    def times(self, query: Query, coefficients: Array) -> Array:
        product, terms, own = np.zeros(query.count), list(self.terms), {}
        for i, (term, start) in enumerate(zip(self.terms, self.starts)):
            if isinstance(term, SplineTerm):
                terms[i], own[start] = term.folded(coefficients[start:])

        def add_chunk(chunk: slice) -> None:
            for start, rows in self._parts(query.take(chunk), terms):
                rows.times(own.get(start, coefficients[start:]), add_to=product[chunk])

        run_chunks(add_chunk, query.count, self.chunk_rows)
        return product

    def times_at(self, chunk: Chunk, coefficients: Array) -> Array:
        """Term by term, unless the rows are at hand."""
        rows = self._built.get(chunk)
        return (
            self.times(Query.at(chunk), coefficients) if rows is None else rows.times(coefficients)
        )
