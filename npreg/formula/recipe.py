"""Applying a learned formula to new data."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from npreg.arrays import Array, Columns
from npreg.formula.coding import Coding, label_texts
from npreg.formula.differences import derivative
from npreg.formula.expression import Expression
from npreg.formula.probes import check_new_data
from npreg.formula.table import Table
from npreg.formula.values import Values, as_numbers, evaluate, read


class NewRows(NamedTuple):
    table: Table
    complete: Array  # the positions of the rows that have every value
    columns: Columns  # on those rows


def refuse_infinite(column: Array, name: str, table: Table, rows: Array | None = None) -> None:
    infinite = np.atleast_2d(np.isinf(column)).any(axis=0)
    if infinite.any():
        first = np.argmax(infinite)
        raise ValueError(
            f"{name} is infinite in {table.row_name(first if rows is None else rows[first])}"
        )


def per_row(given: Any, what: str, table: Table) -> Array:
    """Weights or an offset, from a column's name or from one value a row."""
    if isinstance(given, str):
        if given not in table:
            raise ValueError(
                f"the data have no column {given!r}, named as {what}; "
                "for an expression, pass its values"
            )
        given, what = table[given], f"{what} ({given})"
    values = as_numbers(read(table.as_column(given, what), what, table), what, table)
    if values.kind != "number" or values.data.ndim != 1:
        raise ValueError(f"{what} must be one number a row")
    return values.data


def log_exposure(exposure: Array, table: Table, rows: Array | None = None) -> Array:
    if (exposure <= 0).any():
        first = np.argmax(exposure <= 0)
        raise ValueError(
            f"exposure must be above 0, but is {exposure[first]:g} in "
            f"{table.row_name(first if rows is None else rows[first])}"
        )
    return np.log(exposure)


@dataclass(frozen=True, eq=False)
class Recipe:
    formula: str
    response: str
    expressions: Mapping[str, Expression]
    codings: Mapping[str, Coding]
    weights_column: str | None
    offset_column: str | None
    exposure_column: str | None = None

    def apply(self, data: Any, keys: Iterable[str]) -> NewRows:
        """Only `data` is read. A column named by an expression's own text stands for its value."""
        table = data if isinstance(data, Table) else Table(data)
        columns = {key: self._column(key, table, table.__getitem__) for key in dict.fromkeys(keys)}
        missing = np.zeros(table.count, bool)
        for key, column in columns.items():
            refuse_infinite(column, key, table)
            missing |= (
                column < 0
                if column.dtype.kind == "i"
                else np.atleast_2d(np.isnan(column)).any(axis=0)
            )
        complete = np.flatnonzero(~missing)
        return NewRows(table, complete, {k: c.take(complete, axis=-1) for k, c in columns.items()})

    def _column(self, key: str, table: Table, column: Callable[[Any], Any]) -> Array:
        return self.codings[key].encode(self._values(key, table, column), key, table)

    def identities(self, key: str, rows: NewRows) -> Array:
        """A factor's codes, but a hash of the label for each level that the fit has not seen."""
        codes = rows.columns[key].astype(np.uint64)
        if (is_unseen := codes == len(self.codings[key].levels)).any():
            labels = label_texts(self._values(key, rows.table, rows.table.__getitem__))
            codes[is_unseen] = pd.util.hash_array(labels[rows.complete[is_unseen]])
        return codes

    def _values(self, key: str, table: Table, column: Callable[[Any], Any]) -> Values:
        expression, is_group = self.expressions[key], self.codings[key].is_open
        absent = [name for name in expression.columns if name not in table]
        stands_in = key in table and not expression.is_column
        if absent and not stands_in:
            raise ValueError(f"the new data have no column {absent[0]!r}")
        try:
            if absent:
                values = read(table[key], key, table, is_group)
            else:
                values = evaluate(expression, column, table, as_labels=is_group)
                check_new_data(expression, column, table, values)
        except ValueError:
            raise
        except Exception as error:
            raise ValueError(f"{key} cannot be evaluated on the new data: {error}") from error
        return values

    def keys_using(self, name: str, keys: Iterable[str]) -> list[str]:
        return [key for key in dict.fromkeys(keys) if name in self.expressions[key].columns]

    def slope(self, key: str, name: str, rows: NewRows) -> Array:
        """The derivative of an expression in one of its columns."""
        table = rows.table

        def at(moved: Array) -> Array:
            series = pd.Series(moved, index=table.index)
            return self._column(key, table, lambda other: series if other == name else table[other])

        return derivative(at, per_row(name, name, table)).take(rows.complete, axis=-1)

    @property
    def response_name(self) -> str:
        """Without a C() that only lists its levels."""
        columns = self.expressions[self.response].columns
        is_listed = re.match(r"C\((\w+|Q\([^()]*\)), ?(levels ?=|\[)", self.response) and columns
        return str(columns[0]) if is_listed else self.display_name(self.response)

    def display_name(self, key: str) -> str:
        """The column's own name, where the expression is just Q('...')."""
        expression = self.expressions[key]
        return str(expression.columns[0]) if expression.is_column else key
