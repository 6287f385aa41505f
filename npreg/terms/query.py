"""What is asked of a model: a value or a derivative, of all of it or one term, at some points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array, Columns
from npreg.data.chunk import Chunk


class PartialDerivative(NamedTuple):
    """`factor` times the derivative of these orders by column; no orders means the value."""

    orders: dict[str, int]
    factor: Array | None = None


VALUE = (PartialDerivative({}),)


@dataclass(frozen=True, eq=False)
class Query:
    """The sum of the `derivatives` at each row of `columns`."""

    columns: Columns
    count: int
    derivatives: tuple[PartialDerivative, ...] = VALUE
    term: str | None = None  # None for the whole linear predictor
    level: int | None = None  # of the term's by= factor; None for all
    is_training: bool = False  # whether the points are all the rows of the fit
    from_zero: bool = False  # whether a parametric term counts from 0, and not from its mean
    excluded: frozenset[str] = frozenset()  # the terms that are left out of the whole
    #: By random term with levels that the fit has not seen: a number that tells those apart.
    newcomers: Columns = field(default_factory=dict)
    #: Of a categorical fit: the level or linear predictor that is asked about. The inference turns
    #: that into `loads`: for each of the `derivatives`, the share of each predictor at each point.
    outcome: int | None = None
    loads: tuple[Array, ...] = ()

    @classmethod
    def at(cls, chunk: Chunk) -> Query:
        return cls(chunk.columns, len(chunk.y), is_training=chunk.place is None)

    @classmethod
    def stacked(cls, queries: Sequence[Query]) -> Query:
        """The points of each in turn. They must ask the same of them."""
        first, derivatives = queries[0], []
        if len(queries) == 1:
            return first
        for parts in zip(*(query.derivatives for query in queries)):
            factors: list[Any] = [part.factor for part in parts]
            factor = None if factors[0] is None else np.concatenate(factors, axis=-1)
            derivatives.append(PartialDerivative(parts[0].orders, factor))
        columns = {k: np.concatenate([q.columns[k] for q in queries], -1) for k in first.columns}
        count = sum(query.count for query in queries)
        newcomers = {
            k: np.concatenate([q.newcomers.get(k, np.zeros(q.count, np.uint64)) for q in queries])
            for query in queries
            for k in query.newcomers
        }
        return replace(
            first,
            columns=columns,
            count=count,
            derivatives=tuple(derivatives),
            is_training=False,
            newcomers=newcomers,
            loads=tuple(map(np.hstack, zip(*(query.loads for query in queries)))),
        )

    @property
    def is_value(self) -> bool:
        first = self.derivatives[0]
        return len(self.derivatives) == 1 and not first.orders and first.factor is None

    @property
    def is_fit(self) -> bool:
        """Whether the answer is the fitted values."""
        is_whole = self.term is None and not (self.excluded or self.loads or self.from_zero)
        return self.is_training and self.is_value and is_whole

    def concerns(self, label: str) -> bool:
        return self.term in (None, label) and label not in self.excluded

    def take(self, rows: slice | Array) -> Query:
        if isinstance(rows, slice) and rows == slice(0, self.count):
            return self
        return replace(
            self,
            columns={key: column[..., rows] for key, column in self.columns.items()},
            count=len(range(self.count)[rows]) if isinstance(rows, slice) else len(rows),
            derivatives=tuple(
                PartialDerivative(orders, None if factor is None else factor[..., rows])
                for orders, factor in self.derivatives
            ),
            is_training=False,
            newcomers={label: own[rows] for label, own in self.newcomers.items()},
            loads=tuple(own[:, rows] for own in self.loads),
        )

    def points(self, keys: tuple[str, ...]) -> Array:
        return np.array([self.columns[key] for key in keys])
