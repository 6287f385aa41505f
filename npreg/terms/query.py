"""What is asked of a fitted model: a value or derivative, of all of it or of one curve."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array, Columns


class Partial(NamedTuple):
    """`factor` times the derivative of these orders by column; no orders means the value."""

    orders: dict[str, int]
    factor: Array | None = None


class Part(NamedTuple):
    term: str
    level: int | None = None  # of a by= factor; None for all


@dataclass(frozen=True, eq=False)
class Query:
    """The sum of the `partials` at each row of `columns`."""

    columns: Columns
    count: int
    partials: tuple[Partial, ...] = (Partial({}),)
    part: Part | None = None
    is_training: bool = False

    @property
    def is_value(self) -> bool:
        first = self.partials[0]
        return len(self.partials) == 1 and not first.orders and first.factor is None

    def take(self, rows: slice | Array) -> Query:
        if isinstance(rows, slice) and rows == slice(0, self.count):
            return self
        count = len(range(self.count)[rows]) if isinstance(rows, slice) else len(rows)
        return replace(
            self,
            columns={key: column[..., rows] for key, column in self.columns.items()},
            count=count,
            partials=tuple(
                Partial(orders, None if factor is None else factor[..., rows])
                for orders, factor in self.partials
            ),
            is_training=False,
        )

    def points(self, keys: tuple[str, ...]) -> Array:
        return np.array([self.columns[key] for key in keys])
