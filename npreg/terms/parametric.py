"""Parametric terms, held sparsely: an indicator of each row's cell times its numeric values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.linalg.matrices import dense, matrices
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Block, Space
from npreg.terms.query import PartialDerivative, Query
from npreg.terms.term import Grouping

#: What a pseudo-inverse leaves in place of a zero, relative to its other entries.
_NO_SHARE = 1e-13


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
    coding: Any  # sparse, in a model with a factor of many levels
    centres: tuple[Array, ...]  # for each of the numerics, one for each of its columns
    predictor: int = 0  # the linear predictor that it is in

    @property
    def size(self) -> int:
        return self.coding.shape[0]

    @property
    def slots(self) -> int:
        return self.size // self.cells

    @property
    def keys(self) -> tuple[str, ...]:
        return self.factors + self.numerics

    def rows(self, query: Query, derivative: PartialDerivative) -> Rows | None:
        orders, factor = derivative
        if any(key not in self.numerics or order > 1 for key, order in orders.items()):
            return None
        values = np.ones((1, query.count))
        for key, centre in zip(self.numerics, self.centres):
            if key not in orders:
                origin = 0.0 if query.from_zero else centre[:, None]
                values = row_products(values, query.columns[key] - origin)
            elif factor is not None:
                values, factor = row_products(values, factor), None
        rows = Rows.dense(values if factor is None else values * factor)
        return rows.shifted(self._cell_at(query.columns) * len(values)) if self.factors else rows

    def _cell_at(self, columns: Columns) -> Array:
        cell = columns[self.factors[0]]
        for key, count in zip(self.factors[1:], self.level_counts[1:]):
            cell = cell * count + columns[key]
        return cell

    @cached_property
    def _kept(self) -> Array | None:
        """Under a treatment coding, the column of the rows that each of patsy's is."""
        if self.cells == 1:
            return None
        parameters, columns = self.coding.T.nonzero()
        is_treatment = (
            len(columns) == len(self.names) == self.coding.sum() and self.coding.max() == 1
        )
        return columns[parameters.argsort()] if is_treatment else None

    @property
    def grouping(self) -> Grouping | None:
        if self._kept is None:
            return None
        return Grouping(self.factors, np.arange(self.cells), self._cell_at)

    @property
    def decoder(self) -> Any:
        """From the coefficients of the rows to those of the coding."""
        return np.linalg.pinv(dense(self.coding)) if self._kept is None else self.coding.T

    def blocks(self, start: int) -> list[Block]:
        place = slice(start, start + self.size)
        if self._kept is None:
            return [Block(self.label, place, Space(dense(self.coding)))]
        return [Block(self.label, place, Space(np.eye(self.slots)), (), self.cells, self._kept)]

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
    uncentre: Any
    predictors: int = 0  # how many linear predictors share the design, if the response has levels

    @cached_property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.names]

    @property
    def is_constant(self) -> bool:
        """Whether there is at most an intercept, which a lone smooth can carry."""
        return not any(term.keys for term in self.terms)

    @property
    def has_intercept(self) -> bool:
        return any(not term.keys for term in self.terms)

    @cached_property
    def parameter_map(self) -> Any:
        """From the coefficients of the terms' rows to patsy's parameters."""
        if not self.terms:
            return self.uncentre
        kind = matrices(not isinstance(self.uncentre, np.ndarray))
        return self.uncentre @ kind.block_diag([term.decoder for term in self.terms])

    def uncentred(self, label: str) -> Rows:
        """From the same coefficients to those of one term's rows when they count from 0."""
        (term,) = (term for term in self.terms if term.label == label)
        first = self.names.index(term.names[0])
        shares = term.coding @ self.parameter_map[first : first + len(term.names)]
        if isinstance(shares, np.ndarray):
            shares *= np.abs(shares) > _NO_SHARE * np.abs(shares).max(axis=0)
        return Rows.of(shares)

    def constant(self) -> ParametricPart:
        """The terms of the null model."""
        if not self.predictors:
            return self.intercept()
        terms = tuple(term for term in self.terms if not term.keys)
        return ParametricPart(terms, np.eye(len(terms)), self.predictors)

    @classmethod
    def intercept(cls) -> ParametricPart:
        term = ParametricTerm("Intercept", ("Intercept",), (), (), (), np.array([[1.0]]), ())
        return cls((term,), np.array([[1.0]]))
