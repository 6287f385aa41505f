"""A term that has a part of its own for each level of a factor, on that level's rows alone."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.source import InMemory, RowSource
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Block
from npreg.terms.local import LocalTerm, check_rows
from npreg.terms.options import LocalOptions, Smooth
from npreg.terms.query import PartialDerivative, Query


def local_term(smooth: Smooth[LocalOptions], source: RowSource) -> LocalTerm | LevelsTerm:
    return (LevelsTerm if smooth.levels else LocalTerm)(smooth, source)


def members_of(codes: Array, levels: int) -> list[Array]:
    """The places of each level's rows."""
    order = np.argsort(codes.astype(np.min_scalar_type(levels)), kind="stable")  # a radix sort
    return np.split(order, np.cumsum(np.bincount(codes, minlength=levels))[:-1])


class LevelsTerm:
    """Each part has its own columns, and is centred on its own rows."""

    grouping = None

    def __init__(self, smooth: Smooth[LocalOptions], source: RowSource) -> None:
        self.smooth, self.label, self.options = smooth, smooth.label, smooth.options
        self.by, whole = smooth.keys[-1], source.whole
        self.members = members_of(whole.columns[self.by], len(smooth.levels))
        whole = replace(whole, columns={k: whole.columns[k] for k in self.options.predictors})
        curves = smooth.by_level()
        for curve, rows in zip(curves, self.members):
            check_rows(curve, len(rows))
        self.sources = [InMemory(whole.take(rows)) for rows in self.members]
        self.parts: Sequence[Any] = list(map(LocalTerm, curves, self.sources))

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def slots(self) -> int:
        return max(part.slots for part in self.parts)

    def _starts(self, first: int) -> list[int]:
        return list(accumulate((part.size for part in self.parts), initial=first))

    def with_parts(self, parts: Sequence[Any]) -> LevelsTerm:
        """Other terms, on the same rows."""
        other = copy.copy(self)
        other.parts = parts
        return other

    def split(self, query: Query) -> Iterator[tuple[int, Array, Query]]:
        """Each level that is asked about, the places of its points, and the query of its part."""
        is_training, keys = query.is_training, self.options.predictors
        members = (
            self.members if is_training else members_of(query.columns[self.by], len(self.parts))
        )
        bare = replace(query, columns={k: query.columns[k] for k in keys if not is_training})
        for level, places in enumerate(members):
            if len(places) and query.level in (None, level):
                own, term = bare.take(places), query.term and self.parts[level].label
                columns = self.sources[level].whole.columns if is_training else own.columns
                yield (
                    level,
                    places,
                    replace(own, columns=columns, term=term, level=None, is_training=is_training),
                )

    def at_points(self, query: Query, answer: Callable[[int, Query], Array]) -> Array:
        """One value a point, from its level's answer."""
        values = np.zeros(query.count)
        for level, places, own in self.split(query):
            values[places] = answer(level, own)
        return values

    def matrix(self, query: Query, answer: Callable[[int, Query], Array]) -> Array:
        """A row a point and a column a row of the fit, which is 0 outside the point's level."""
        rows = np.zeros((query.count, sum(map(len, self.members))))
        for level, places, own in self.split(query):
            rows[np.ix_(places, self.members[level])] = block = answer(level, own)
            rows[places[np.isnan(block[:, 0])]] = np.nan
        return rows

    def joined(self, values: Any) -> Array:
        """One value a row of the fit, from those of each level in turn."""
        whole = np.empty(sum(map(len, self.members)))
        for rows, own in zip(self.members, values):
            whole[rows] = own
        return whole

    def rows(self, query: Query, derivative: PartialDerivative) -> Rows | None:
        if not derivative.orders.keys() <= set(self.options.predictors):
            return None
        rows, starts = Rows.dense(np.zeros((self.slots, query.count))), self._starts(0)
        for level, places, own in self.split(replace(query, derivatives=(derivative,))):
            columns, values = self.parts[level].rows(own, *own.derivatives)
            rows.columns[: len(values), places] = columns + np.uint32(starts[level])
            rows.values[: len(values), places] = values
        return rows

    def blocks(self, start: int) -> list[Block]:
        placed = zip(self.parts, self._starts(start))
        return [block for part, first in placed for block in part.blocks(first)]
