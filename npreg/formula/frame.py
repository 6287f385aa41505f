"""Learning a formula on its data: evaluate on all rows, drop rows once, then learn the rest."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment, PatsyError

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.data.chunk import Chunk
from npreg.data.series import Timeline
from npreg.errors import LevelWarning, warn
from npreg.formula.coding import Coding
from npreg.formula.contrasts import build_parametric
from npreg.formula.expression import Expression, column_reader, evaluate_option
from npreg.formula.outcomes import CATEGORICAL, outcome_coding
from npreg.formula.overlap import with_level_effects, without_overlap
from npreg.formula.probes import learn_checks
from npreg.formula.recipe import NewRows, Recipe, log_exposure, per_row, refuse_infinite
from npreg.formula.syntax import CONSTRUCTORS, FormulaError, SmoothCall, Syntax, parse
from npreg.formula.table import Table
from npreg.formula.values import (
    Values,
    as_numbers,
    check_is_not_misread,
    evaluate,
    read,
)
from npreg.terms.options import Smooth
from npreg.terms.parametric import ParametricPart
from npreg.terms.random import with_levels
from npreg.terms.stacking import for_each_level, with_thresholds
from npreg.terms.validation import is_sequence, one_of
from npreg.zones import feels_clock_changes, follows_the_clock

_MOST_LOOK_ALIKES = 5  # that one warning shows

#: These put no array in a term's options, which therefore cannot change, and fits can share them.
_PLAIN_OPTIONS = {"K", "degree", "p", "df", "select", "by", "kernel", "robust"}


@dataclass(frozen=True, eq=False)
class Frame:
    """The clean data of a model, on the rows that it uses."""

    recipe: Recipe
    index: pd.Index
    rows_given: int
    positions: Array | None  # of the rows used among those given; None for all
    columns: Columns
    y: Array
    weights: Array | None
    offset: Array | None
    parametric: ParametricPart
    smooths: tuple[Smooth[Any], ...]
    modelled_level: Any = None  # of a boolean or two-level response
    log_exposure: Array | None = None
    frequencies: Array | None = None

    @property
    def has_rows(self) -> bool:
        """False for a fit that was saved without them."""
        return len(self.y) > 0

    def chunk(self, timeline: Timeline | None = None) -> Chunk:
        factors = [values for values in (self.weights, self.frequencies) if values is not None]
        shifts = [values for values in (self.offset, self.log_exposure) if values is not None]
        weights = reduce(np.multiply, factors) if factors else np.ones(len(self.y))
        offset = reduce(np.add, shifts) if shifts else None
        return Chunk(self.columns, self.y, weights, offset, self.frequencies, timeline)

    @cached_property
    def term_keys(self) -> dict[str, tuple[str, ...]]:
        """The expressions of each term, by its label."""
        return {t.label: t.keys for t in self.smooths} | {
            t.label: t.keys for t in self.parametric.terms
        }

    @cached_property
    def predictor_keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(key for keys in self.term_keys.values() for key in keys))

    @property
    def sources(self) -> list[str]:
        expressions = (self.recipe.expressions[key] for key in self.predictor_keys)
        return list(dict.fromkeys(name for found in expressions for name in found.columns))

    def complete_rows(self, data: Any) -> NewRows:
        """The rows of a validation sample that have every value, and no weight of 0."""
        rows = self.recipe.apply(data, [self.recipe.response, *self.predictor_keys])
        if (name := self.recipe.weights_column) in rows.table:
            counted = np.flatnonzero(per_row(name, "weights", rows.table)[rows.complete] > 0)
            columns = {key: column.take(counted, axis=-1) for key, column in rows.columns.items()}
            rows = NewRows(rows.table, rows.complete[counted], columns)
        if not len(rows.complete):
            raise ValueError("the validation sample has no complete row")
        return rows

    def with_terms(self, terms: str, table: Table, scope: Mapping[str, Any]) -> Frame:
        """Another right-hand side, on these same rows of the data."""
        formula = f"{self.recipe.response} ~ {terms.strip().removeprefix('~').strip()}"
        frame = build_frame(formula, table, scope, subset=table.mask(self.positions))
        if len(frame.y) < len(self.y):
            raise ValueError(
                f"{terms} is missing in {len(self.y) - len(frame.y)} of the model's rows"
            )
        return frame


def capture_scope(eval_env: Any, depth: int) -> Mapping[str, Any]:
    """The variables that the caller `depth` frames above this function's caller can see."""
    if isinstance(eval_env, Mapping):
        return eval_env
    if eval_env == -1:
        return {}
    return EvalEnvironment.capture(eval_env, reference=depth + 1).namespace


def build_frame(
    formula: str,
    table: Table,
    scope: Mapping[str, Any],
    *,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    frequencies: Any = None,
    subset: Any = None,
    missing: str = "drop",
    family: str = "",
) -> Frame:
    """The response may be a factor if the `family` is binomial, ordinal or multinomial."""
    one_of("missing", missing, ["drop", "raise"])
    syntax = parse(formula)
    reader = _Reader(syntax, table, scope, family)
    wanted = _subset_mask(subset, table, scope)
    given = {
        "weights": weights,
        "offset": offset,
        "exposure": exposure,
        "freq_weights": frequencies,
    }
    extras = {k: Values("number", per_row(v, k, table)) for k, v in given.items() if v is not None}
    for what in extras.keys() & {"weights", "freq_weights"}:
        wanted = _without_zeros(extras[what].data, what, wanted, table)
    values = reader.evaluate(wanted)
    named = [*values.items(), *extras.items()]
    rows = _usable_rows(named, wanted, missing, reader)
    used = table.mask(rows)
    if used is not None and any(e.transforms for e in reader.expressions.values()):
        values = reader.evaluate(used)
    reader.learn_checks(used)
    if rows is not None:
        values = {key: value.take(rows) for key, value in values.items()}
        extras = {what: value.take(rows) for what, value in extras.items()}

    codings = {key: Coding.learn(value) for key, value in values.items()}
    codings |= {key: replace(codings[key], is_open=True) for key in reader.groups}
    smooths = tuple(_smooth(call, codings, scope) for call in syntax.smooths)
    if clocked := _on_the_local_clock(smooths, codings, values):
        codings |= {key: Coding.learn(values[key], by_the_clock=True) for key in clocked}
        smooths = tuple(_smooth(call, codings, scope) for call in syntax.smooths)
    if family in CATEGORICAL:
        key = syntax.response
        codings[key] = outcome_coding(key, values[key], codings[key], family == "ordinal")
    warn(LevelWarning, _look_alike_messages(codings, values))
    columns = {key: codings[key].encode(value, key, table) for key, value in values.items()}
    y = _response(syntax.response, columns[syntax.response], codings[syntax.response], family)
    contrasts = {key: value.factor.contrast for key, value in values.items() if value.factor}
    names = (name if isinstance(name, str) else None for name in (weights, offset, exposure))
    by_row = {what: value.data for what, value in extras.items()}
    if exposure is not None:
        by_row["exposure"] = log_exposure(by_row["exposure"], table, rows)
    if frequencies is not None and (broken := by_row["freq_weights"] % 1 > 0).any():
        where = table.row_name(np.argmax(broken) if rows is None else rows[np.argmax(broken)])
        raise ValueError(f"freq_weights must be whole numbers, but is not in {where}; see weights=")
    smooths = tuple(
        with_levels(t, tuple(len(codings[key].levels) for key in t.groups), columns)
        if t.groups
        else t
        for t in smooths
    )
    terms = with_level_effects(syntax.parametric, smooths, columns)
    response = codings[syntax.response]
    recipe = Recipe(formula, syntax.response, reader.expressions, codings, *names)
    parametric = build_parametric(terms, columns, codings, contrasts)
    smooths = without_overlap(smooths, codings, columns)
    if family == "ordinal":
        parametric = with_thresholds(parametric, response.levels)
    elif family == "multinomial":
        suffixes = [f"[{recipe.response_name}={k}]" for k in response.levels[1:]]
        parametric, smooths = for_each_level(parametric, smooths, suffixes)
    return Frame(
        recipe,
        table.index if rows is None else table.index[rows],
        table.count,
        rows,
        columns,
        y,
        by_row.get("weights"),
        by_row.get("offset"),
        parametric,
        smooths,
        response.levels[1] if response.levels else reader.modelled_level,
        by_row.get("exposure"),
        by_row.get("freq_weights"),
    )


class _Reader:
    """Evaluates every expression of the formula, as the kind of value that its place needs."""

    def __init__(self, syntax: Syntax, table: Table, scope: Mapping[str, Any], family: str) -> None:
        self.syntax, self.table, self.column = syntax, table, column_reader(table, scope)
        self._computed: dict[str, Values] = {}
        self._family = family
        self.groups = {key for call in syntax.smooths for key in call.groups}
        self.modelled_level: bool | None = None
        self.expressions = {}
        for key, origin in syntax.origins.items():
            try:
                self.expressions[key] = Expression(key, table.names, scope, table.count)
            except (NameError, ValueError) as error:
                raise FormulaError(str(error), origin) from None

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
            values = evaluate(expression, self.column, self.table, wanted, True, is_group)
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
    if isinstance(subset, str):
        try:
            expression = Expression(subset, table.names, scope, table.count)
            subset = expression.evaluate(column_reader(table, scope), table.index)
            subset = getattr(subset, "array", subset)  # it is in the order of the rows
        except (NameError, SyntaxError) as error:
            raise ValueError(f"subset={subset!r} cannot be evaluated: {error}") from None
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


def _without_zeros(weights: Array, what: str, wanted: Array | None, table: Table) -> Array | None:
    if table.count and weights.min() > 0:
        return wanted
    wanted = np.ones(table.count, bool) if wanted is None else wanted
    if (negative := wanted & (weights < 0)).any():
        raise ValueError(f"{what} must not be negative, as in {table.first_row(negative)}")
    return wanted & (weights != 0)


def _usable_rows(
    named: list[tuple[str, Values]], wanted: Array | None, missing: str, reader: _Reader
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
    if not len(rows):
        terms = " + ".join(call.label for call in reader.syntax.smooths) or "the model"
        reasons = f" ({', '.join(losses)})" if losses else ""
        raise ValueError(
            f"{terms} needs at least 3 rows, but 0 of {table.count} are usable{reasons}"
        )
    for key, values in incomplete:
        if values.kind == "number":
            refuse_infinite(values.data.take(rows, axis=-1), key, table, rows)
    return None if len(rows) == table.count else rows


def _on_the_local_clock(
    smooths: tuple[Smooth[Any], ...], codings: dict[str, Coding], values: dict[str, Values]
) -> set[str]:
    """The zoned times that have a daily or weekly cycle, which moves when the clocks change."""
    if not any(coding.zone for coding in codings.values()):
        return set()
    cycles = [
        (key, period)
        for term in smooths
        for key, period in zip(term.options.predictors, getattr(term.options, "period", ()))
        if period and codings[key].zone and not codings[key].is_calendar
    ]
    clocked = {key for key, period in cycles if follows_the_clock(period)}
    for key, period in cycles:
        if key in clocked and feels_clock_changes(period) and not follows_the_clock(period):
            dates = values[key].data
            if (dates.tz_localize(None) - dates.tz_convert(None)).nunique() > 1:
                raise ValueError(
                    f"{key} has one cycle that follows the local clock, and one of {period:g} days "
                    f"that does not. Write {key}.dt.tz_convert('UTC') in the second"
                )
    return clocked


def _look_alike_messages(codings: dict[str, Coding], values: dict[str, Values]) -> list[str]:
    messages = []
    for key, coding in codings.items():
        is_listed = getattr(values[key].factor, "levels", None) is not None
        is_text = values[key].kind == "category" and values[key].levels.dtype.kind not in "biufmM"
        if is_text and not is_listed and (alike := coding.look_alikes()):
            shown = "; ".join(" and ".join(map(ascii, s)) for s in alike[:_MOST_LOOK_ALIKES])
            messages.append(
                f"{key} has levels that look like one, and are fitted apart: {shown}. Clean them "
                "if they are the same; if not, list the levels in C(..., levels=[...])."
            )
    return messages


def _response(key: str, column: Array, coding: Coding, family: str) -> Array:
    if coding.kind == "date":
        raise ValueError(f"the response {key} holds dates; subtract an origin from it")
    if family == "binomial" and coding.levels and len(coding.levels) != 2:
        shown = ", ".join(map(repr, coding.levels[:6]))
        raise ValueError(
            f"a binomial response needs 2 levels; {key} has {len(coding.levels)}: {shown}"
            + ". For more, use family='ordinal' or 'multinomial'" * (len(coding.levels) > 2)
        )
    return column.astype(float, copy=False)


def _smooth(call: SmoothCall, codings: dict[str, Coding], scope: Mapping[str, Any]) -> Smooth[Any]:
    margins = [codings[key] for key in call.predictors]
    try:
        options = {
            name: text
            if name in ("by", "within")
            else _in_days(name, evaluate_option(text, scope), margins)
            for name, text in call.options.items()
        }
        is_plain = all(k in _PLAIN_OPTIONS and type(v) in (int, str) for k, v in options.items())
        construct = _remembered_options if is_plain else _checked_options
        checked = construct(call.function, *call.arguments, **options)
        checked = replace(checked, groups=call.groups) if call.groups else checked
    except Exception as error:
        raise FormulaError(f"{call.label}: {error}", call.origin) from None
    levels = codings[call.options["by"]].levels if "by" in call.options else ()
    written = tuple(name for name, value in options.items() if value is not None)
    if isinstance(options.get("knots"), str):  # a rule leaves their number open
        written = tuple("knot rule" if name == "knots" else name for name in written)
    return Smooth(call.label, checked, tuple(map(str, levels)), written)


def _checked_options(function: str, /, *predictors: str, **options: Any) -> Any:
    return CONSTRUCTORS[function](*predictors, **options)


_remembered_options = lru_cache(maxsize=1024)(_checked_options)


def _in_days(name: str, value: Any, margins: list[Coding]) -> Any:
    if is_sequence(value) and (name == "grid" or (name == "h" and not hasattr(value, "keys"))):
        if name == "grid" and len(value) == len(margins) and all(map(is_sequence, value)):
            return [_in_days(name, own, [margin]) for own, margin in zip(value, margins)]
        if name == "grid" or len(margins) == 1 or any(map(is_sequence, value)):
            return [_in_days(name, own, margins) for own in value]
    if name == "grid":  # a duration must suit every predictor
        return min(margins, key=lambda coding: coding.kind != "number").length(value, name)
    if name not in ("h", "period", "knots") or all(coding.kind == "number" for coding in margins):
        return value if name not in ("h", "period") else margins[0].length(value, name)
    if name == "knots" and len(margins) == 1:
        return margins[0].places(value)
    values = list(value) if is_sequence(value) else [value] * len(margins)
    if len(values) != len(margins):
        return value
    if name == "knots":
        return [coding.places(knots) for coding, knots in zip(margins, values)]
    return [coding.length(length, name) for coding, length in zip(margins, values)]
