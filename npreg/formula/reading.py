"""Evaluating a formula's expressions on a table, and choosing the rows that the model uses."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from patsy import PatsyError

from npreg.arrays import Array
from npreg.formula.expression import Expression, column_reader
from npreg.formula.outcomes import CATEGORICAL
from npreg.formula.probes import learn_checks
from npreg.formula.recipe import log_exposure, per_row, refuse_infinite
from npreg.formula.syntax import FormulaError, SmoothCall, Syntax
from npreg.formula.table import Table
from npreg.formula.values import Values, as_numbers, check_is_not_misread, evaluate, read
from npreg.terms.validation import is_sequence, one_of

#: The options that give a value for each row.
BY_ROW = ("weights", "offset", "exposure", "freq_weights")


class Selection(NamedTuple):
    """The options of a model that choose and weigh its rows, as the user gave them."""

    weights: Any = None
    offset: Any = None
    exposure: Any = None
    freq_weights: Any = None
    subset: Any = None
    missing: str = "drop"

    def by_row(self) -> dict[str, Any]:
        return dict(zip(BY_ROW, self))


class Usable(NamedTuple):
    values: dict[str, Values]  # of each expression, on those rows
    by_row: dict[str, Array]  # likewise, with the log of the exposure
    rows: Array | None  # None for all


class Reader:
    """Evaluates every expression of the formula, as the kind of value that its place needs."""

    def __init__(
        self,
        syntax: Syntax,
        table: Table,
        scope: Mapping[str, Any],
        family: str,
        learned: Mapping[str, Expression] | None = None,
        count: int | None = None,
    ) -> None:
        """Expressions that are `learned` already stay as they are. A variable in the scope that
        has `count` values, by default one a row, counts as a column."""
        self.syntax, self.table, self.column = syntax, table, column_reader(table, scope)
        self._computed: dict[str, Values] = {}
        self._family, self._scope, self._learns = family, scope, learned is None
        self.groups = {key for call in syntax.smooths for key in call.groups}
        self.modelled_level: bool | None = None
        self.expressions = dict(learned or {})
        for key, origin in () if learned else syntax.origins.items():
            try:
                self.expressions[key] = Expression(key, table.names, scope, count or table.count)
            except (NameError, ValueError) as error:
                raise FormulaError(str(error), origin) from None

    def usable(self, selection: Selection, may_be_empty: bool = False) -> Usable:
        table, missing = self.table, one_of("missing", selection.missing, ["drop", "raise"])
        wanted, given = (
            _subset_mask(selection.subset, table, self._scope),
            selection.by_row().items(),
        )
        extras = {k: Values("number", per_row(v, k, table)) for k, v in given if v is not None}
        for what in extras.keys() & {"weights", "freq_weights"}:
            wanted = _without_zeros(extras[what].data, _named(what, selection), wanted, table)
        values = self.evaluate(wanted)
        rows = _usable_rows([*values.items(), *extras.items()], wanted, missing, self, may_be_empty)
        used = table.mask(rows)
        if (
            self._learns
            and used is not None
            and any(e.transforms for e in self.expressions.values())
        ):
            values = self.evaluate(used)
        if rows is not None:
            values = {key: value.take(rows) for key, value in values.items()}
            extras = {what: value.take(rows) for what, value in extras.items()}
        by_row = {what: value.data for what, value in extras.items()}
        if "exposure" in by_row:
            by_row["exposure"] = log_exposure(by_row["exposure"], table, rows)
        if "freq_weights" in by_row and (broken := by_row["freq_weights"] % 1 > 0).any():
            where = table.row_name(np.argmax(broken) if rows is None else rows[np.argmax(broken)])
            raise ValueError(
                f"freq_weights must be whole numbers, but is not in {where}; see weights="
            )
        return Usable(values, by_row, rows)

    def evaluate(self, wanted: Array | None) -> dict[str, Values]:
        return {key: self._evaluate(key, wanted) for key in self.expressions}

    def learn_checks(self, used: Array | None) -> None:
        for key, values in self._computed.items():
            learn_checks(self.expressions[key], self.column, self.table, values, used)

    def _evaluate(self, key: str, wanted: Array | None) -> Values:
        expression, origin = self.expressions[key], self.syntax.origins[key]
        is_group = key in self.groups
        if expression.is_column and not is_group:
            numbers = self.table.plain_numbers(expression.columns[0])
            if numbers is not None:  # they suit every place
                return Values("number", numbers)
        is_response, smooths = key == self.syntax.response, self.syntax.smooths
        users = [call for call in smooths if key in call.predictors]
        is_smoothed = bool(users)
        try:
            values = evaluate(expression, self.column, self.table, wanted, self._learns, is_group)
            if is_smoothed:
                _refuse_labels(values, key, users[0], self.table)
        except PatsyError as error:
            raise FormulaError(error.message, origin) from error
        except ValueError as error:
            raise FormulaError(str(error), origin) from None
        except Exception as error:
            raise FormulaError(f"{type(error).__name__}: {error}", origin) from error
        if not expression.is_column and not is_group:
            self._computed[key] = values
        if values.data.ndim > 1 and (is_response or any(key in call.keys for call in smooths)):
            raise FormulaError(f"{key} has several columns, where one is needed", origin)
        if is_response and self._family in CATEGORICAL:
            return values
        if is_response and values.is_boolean:
            self.modelled_level = True
            return as_numbers(values, key, self.table)
        if is_smoothed or (is_response and self._family != "binomial"):
            return as_numbers(values, key, self.table)
        check_is_not_misread(values, key, self.table)
        return values

    def refuse_undefined(self, key: str, missing: Array) -> None:
        """The log of a negative number is a fault in the formula, not a missing value."""
        expression = self.expressions.get(key)
        if expression is None or expression.is_column or expression.transforms:
            return
        for name in expression.columns:
            missing = missing & ~read(self.column(name), str(name), self.table).missing()
        faults: list[object] = []
        if missing.any():
            with np.errstate(
                all="ignore", invalid="call", call=lambda *fault: faults.append(fault)
            ):
                expression.evaluate(self.column, self.table.index)
        if faults:
            raise ValueError(
                f"{key} is undefined in {self.table.first_row(missing)}; use subset= to leave such "
                "rows out"
            )


def _refuse_labels(values: Values, key: str, call: SmoothCall, table: Table) -> None:
    """Levels may look like numbers, as identifiers do, with no distance between them."""
    if values.kind != "category" or values.is_boolean:
        return
    name = key[2:-1].partition(",")[0] if key.startswith("C(") else key
    remedy = {
        "re": f"For groups within groups write re({name}, within={call.arguments[0]})",
        "fs": "The groups come last, as in fs(x, g)",
    }.get(
        call.function,
        f"For an effect of each level write C({name}) or re({name}), and for a curve in each, "
        f"by={name} or fs(x, {name})",
    )
    if values.is_text:
        check_is_not_misread(values, key, table)
        if values.levels.astype(str).str.match(r"\W*\d").any():  # a stray word among numbers
            return
    what = "holds text" if values.is_text else "is categorical"
    raise ValueError(
        f"{key} {what}, and {call.label} needs numbers or times. {remedy}. If its levels are "
        "measurements, convert it first, as with .astype(float)"
    )


def _subset_mask(subset: Any, table: Table, scope: Mapping[str, Any]) -> Array | None:
    if subset is None:
        return None
    if isinstance(subset, str | Expression):
        try:
            expression: Any = subset
            if isinstance(subset, str):
                expression = Expression(subset, table.names, scope, table.count)
            subset = expression.evaluate(column_reader(table, scope), table.index)
            subset = getattr(subset, "array", subset)  # it is in the order of the rows
        except (NameError, SyntaxError) as error:
            raise ValueError(f"subset={subset!r} cannot be evaluated: {error}") from None
        except ValueError as error:
            hint = "; join conditions as in (x > 0) & (z < 1)" * ("truth value" in str(error))
            raise ValueError(f"subset cannot be evaluated{hint or f': {error}'}") from None
    if not is_sequence(subset):
        raise ValueError("subset must be one boolean a row, index labels, or a condition as text")
    if (
        pd.api.types.infer_dtype(subset) == "boolean"
        or str(getattr(subset, "dtype", "")) == "Boolean"
    ):
        return read(table.as_column(subset, "subset"), "subset", table).data == 1
    labels = pd.Index(subset)
    if not labels.isin(table.index).all():
        raise ValueError(f"subset names {labels[~labels.isin(table.index)][0]}, not in the index")
    if labels.has_duplicates and table.index.is_unique:
        raise ValueError("subset repeats a label; for a mask, give booleans")
    return table.index.isin(labels)


def _named(what: str, selection: Selection) -> str:
    given = getattr(selection, what)
    return f"{what}={given!r}" if isinstance(given, str) else what


def _without_zeros(weights: Array, what: str, wanted: Array | None, table: Table) -> Array | None:
    if table.count and weights.min() > 0:
        return wanted
    wanted = np.ones(table.count, bool) if wanted is None else wanted
    if (negative := wanted & (weights < 0)).any():
        raise ValueError(f"{what} must not be negative, as in {table.first_row(negative)}")
    return wanted & (weights != 0)


def _usable_rows(
    named: list[tuple[str, Values]],
    wanted: Array | None,
    missing: str,
    reader: Reader,
    may_be_empty: bool,
) -> Array | None:
    table = reader.table
    incomplete = [(key, values) for key, values in named if not values.is_complete()]
    if wanted is None and not incomplete and table.count:
        return None
    wanted = np.ones(table.count, bool) if wanted is None else wanted
    usable, losses = wanted.copy(), []
    for key, values in incomplete:
        gaps = wanted & values.missing()
        reader.refuse_undefined(key, gaps)
        if missing == "raise" and gaps.any():
            raise ValueError(f"{key} is missing in {table.first_row(gaps)}, and missing='raise'")
        usable &= ~gaps
        losses.append(f"{key} is missing in {gaps.sum()}")
    rows = np.flatnonzero(usable)
    if not len(rows) and not may_be_empty:
        terms = " + ".join(call.label for call in reader.syntax.smooths) or "the model"
        reasons = f" ({', '.join(losses)})" if losses else ""
        raise ValueError(
            f"{terms} needs at least 3 rows, but 0 of {table.count} are usable{reasons}"
        )
    for key, values in incomplete:
        if values.kind == "number":
            refuse_infinite(values.data.take(rows, axis=-1), key, table, rows)
    return None if len(rows) == table.count else rows
