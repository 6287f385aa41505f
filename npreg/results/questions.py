"""Turning a user's new data, term label and derivative into a query of the smoother."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.errors import ExtrapolationWarning, warn
from npreg.formula.frame import Frame
from npreg.formula.recipe import NewRows, per_row, refuse_infinite
from npreg.formula.table import Table
from npreg.terms.options import LocalOptions, Smooth
from npreg.terms.query import Part, Partial, Query


class Question(NamedTuple):
    query: Query
    index: pd.Index
    rows: NewRows | None  # None for the rows of the fit

    @property
    def complete(self) -> Array | None:
        return None if self.rows is None else self.rows.complete

    def per_row(self, given: Any, what: str, frame: Frame) -> Array:
        """Weights or an offset for the complete rows."""
        table = Table({"row": frame.y}) if self.rows is None else self.rows.table
        values = per_row(given, what, table)
        refuse_infinite(values, what, table)
        return values if self.rows is None else values[self.rows.complete]


def find_part(frame: Frame, label: str) -> tuple[Part, tuple[str, ...]]:
    """The part with this label, and the expressions that it needs."""
    parts = {t.label: (Part(t.label), t.keys) for t in frame.parametric.terms if t.keys}
    for term in frame.smooths:
        for level, curve in enumerate(term.curve_labels):
            parts[curve] = Part(term.label, level), term.keys
        parts[term.label] = Part(term.label), term.keys
    if label not in parts:
        raise ValueError(f"the model has no term {label!r}; it has {', '.join(map(repr, parts))}")
    return parts[label]


def ask(
    frame: Frame, training: Query, newdata: Any, deriv: Any, label: str | None = None
) -> Question:
    part, keys = (None, frame.predictor_keys) if label is None else find_part(frame, label)
    orders = _orders(frame, keys, deriv)
    if newdata is None and part is None and not orders:
        return Question(training, frame.index, None)
    rows = None if newdata is None else frame.recipe.apply(newdata, keys)
    partials = _partials(frame, keys, orders, rows)
    for term in frame.smooths:
        if part is None or part.term == term.label:
            _check_degree(term, partials)
    if rows is None:
        return Question(
            Query(frame.columns, training.count, partials, part, True), frame.index, None
        )
    warn(ExtrapolationWarning, _outside(frame, rows, part))
    return Question(Query(rows.columns, len(rows.complete), partials, part), rows.table.index, rows)


def _orders(frame: Frame, keys: tuple[str, ...], deriv: Any) -> dict[str, int]:
    """The wanted orders by column, or by the text of an expression."""
    recipe = frame.recipe
    numeric = [key for key in keys if recipe.codings[key].kind != "category"]
    columns = list(
        dict.fromkeys(name for key in numeric for name in recipe.expressions[key].columns)
    )
    given = deriv if isinstance(deriv, Mapping) else {columns[0] if columns else "": deriv}
    if any(not isinstance(order, Integral) or order < 0 for order in given.values()):
        raise ValueError(
            f"deriv must be a whole number, or a dict of them by predictor, not {deriv!r}"
        )
    orders = {name: int(order) for name, order in given.items() if order}
    if orders and given is not deriv and len(columns) > 1:
        raise ValueError(
            f"with several predictors, name one, as in deriv={{{columns[0]!r}: {deriv}}}"
        )
    for name in orders:
        if name not in columns and name not in numeric:
            raise ValueError(f"deriv names {name!r}, but the numeric predictors are {columns}")
    return orders


def _partials(
    frame: Frame, keys: tuple[str, ...], orders: dict[str, int], rows: NewRows | None
) -> tuple[Partial, ...]:
    recipe = frame.recipe
    numeric = [key for key in keys if recipe.codings[key].kind != "category"]
    users = {name: recipe.keys_using(name, numeric) or [name] for name in orders}
    is_direct = all(
        len(found) == 1 and (found[0] == name or recipe.expressions[found[0]].is_column)
        for name, found in users.items()
    )
    if is_direct:
        return (Partial({users[name][0]: order for name, order in orders.items()}),)
    if sum(orders.values()) > 1 or rows is None:
        name, found = next(iter(users.items()))
        raise ValueError(
            f"{name} enters the model through {', '.join(found)}; the chain rule is applied for "
            "first derivatives, and needs newdata"
        )
    ((name, found),) = users.items()
    return tuple(
        Partial(
            {key: 1}, None if recipe.expressions[key].is_column else recipe.slope(key, name, rows)
        )
        for key in found
    )


def _check_degree(term: Smooth[Any], partials: tuple[Partial, ...]) -> None:
    options = term.options
    for orders, _ in partials:
        if not orders.keys() <= set(term.keys):
            continue
        own = [orders.get(key, 0) for key in options.predictors]
        needed = sum(own) if isinstance(options, LocalOptions) else max(own)
        if np.any(
            (needed if isinstance(options, LocalOptions) else np.array(own))
            > np.array(options.degree)
        ):
            remedy = f"refit with degree={needed} or more" if needed <= 3 else "3 is the highest"
            raise ValueError(f"{term.label} has no derivative of order {needed}: {remedy}")


def _outside(frame: Frame, rows: NewRows, part: Part | None) -> list[str]:
    messages = []
    for term in frame.smooths:
        if part is not None and part.term != term.label:
            continue
        periods = getattr(term.options, "period", [None] * len(term.keys))
        for key, period in zip(term.options.predictors, periods):
            low, high = frame.bounds(key)
            slack = 1e-9 * (high - low) + 8 * np.spacing(max(abs(low), abs(high)))
            x = rows.columns[key]
            count = np.count_nonzero((x < low - slack) | (x > high + slack))
            if count and not period:
                ends = frame.recipe.codings[key].decode(np.array([low, high]))
                first, last = (f"{end:g}" if isinstance(end, float) else end for end in ends)
                how = (
                    "is extrapolated"
                    if isinstance(term.options, LocalOptions)
                    else "goes on linearly"
                )
                messages.append(
                    f"{count} of {len(x)} points lie outside the range of {key} in the fit "
                    f"({first} to {last}); {term.label} {how} there."
                )
    return messages
