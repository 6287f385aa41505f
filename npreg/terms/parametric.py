"""Parametric terms, held sparsely: an indicator of each row's cell times its numeric values."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from npreg.arrays import Array
from npreg.linalg.rows import Rows
from npreg.terms.query import Partial, Query


@dataclass(frozen=True, eq=False)
class ParametricTerm:
    """Patsy's columns are these rows times `coding`, give or take the `centres`.

    Numeric values are centred where the model's other columns can make up for it, so that a
    large origin costs no digits.
    """

    label: str
    names: tuple[str, ...]
    factors: tuple[str, ...]
    level_counts: tuple[int, ...]
    numerics: tuple[str, ...]
    coding: Array
    centres: tuple[Array, ...]  # for each of the numerics, one for each of its columns

    @property
    def size(self) -> int:
        return len(self.coding)

    @property
    def slots(self) -> int:
        return self.size // self.cells

    @property
    def keys(self) -> tuple[str, ...]:
        return self.factors + self.numerics

    def rows(self, query: Query, partial: Partial) -> Rows | None:
        orders, factor = partial
        if any(key not in self.numerics or order > 1 for key, order in orders.items()):
            return None
        values = np.ones((1, query.count))
        for key, centre in zip(self.numerics, self.centres):
            if key not in orders:
                values = row_products(values, query.columns[key] - centre[:, None])
            elif factor is not None:
                values, factor = row_products(values, factor), None
        rows = Rows.dense(values if factor is None else values * factor)
        if not self.factors:
            return rows
        cell = query.columns[self.factors[0]]
        for key, count in zip(self.factors[1:], self.level_counts[1:]):
            cell = cell * count + query.columns[key]
        return rows.shifted(cell * len(values))

    @property
    def cells(self) -> int:
        return math.prod(self.level_counts)


def row_products(left: Array, right: Array) -> Array:
    """Every product of a line of `left` and a line of `right`, the latter varying fastest."""
    right = np.atleast_2d(right)
    return (left[:, None] * right).reshape(len(left) * len(right), right.shape[1])


@dataclass(frozen=True, eq=False)
class ParametricPart:
    """``uncentre`` turns the coefficients of the centred columns into patsy's."""

    terms: tuple[ParametricTerm, ...]
    uncentre: Array

    @property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    @property
    def is_constant(self) -> bool:
        """Whether there is at most an intercept, which a lone smooth can carry."""
        return not any(term.keys for term in self.terms)

    @classmethod
    def intercept(cls) -> ParametricPart:
        term = ParametricTerm("Intercept", ("Intercept",), (), (), (), np.ones((1, 1)), ())
        return cls((term,), np.ones((1, 1)))
