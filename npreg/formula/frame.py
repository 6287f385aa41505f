"""Learning a formula on its data: evaluate on all rows, drop rows once, then learn the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd
from patsy import EvalEnvironment

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.data.chunk import Chunk
from npreg.data.series import Timeline
from npreg.errors import LevelWarning, warn
from npreg.formula.coding import Coding
from npreg.formula.contrasts import build_parametric
from npreg.formula.expression import Expression, evaluate_option
from npreg.formula.outcomes import CATEGORICAL, outcome_coding
from npreg.formula.overlap import with_level_effects, without_overlap
from npreg.formula.reading import Reader, Selection
from npreg.formula.recipe import NewRows, Recipe, per_row
from npreg.formula.syntax import CONSTRUCTORS, FormulaError, SmoothCall, parse
from npreg.formula.table import Table
from npreg.formula.values import (
    Values,
)
from npreg.terms.options import Smooth
from npreg.terms.parametric import ParametricPart
from npreg.terms.random import with_levels
from npreg.terms.stacking import for_each_level, with_thresholds
from npreg.terms.validation import is_sequence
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

    def emptied(self) -> Frame:
        """Empty arrays still tell what the model had."""
        arrays: Any = {k: v[:0] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        columns = {key: column[..., :0] for key, column in self.columns.items()}
        return replace(self, index=pd.RangeIndex(0), columns=columns, **arrays)

    def chunk(self, timeline: Timeline | None = None) -> Chunk:
        by_row = self.weights, self.offset, self.log_exposure, self.frequencies
        return chunk_of(self.columns, self.y, by_row, timeline)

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
        frame = build_frame(formula, table, scope, Selection(subset=table.mask(self.positions)))
        if len(frame.y) < len(self.y):
            raise ValueError(
                f"{terms} is missing in {len(self.y) - len(frame.y)} of the model's rows"
            )
        return frame


def chunk_of(
    columns: Columns, y: Array, by_row: Sequence[Any], timeline: Timeline | None = None
) -> Chunk:
    weights, offset, log_exposure, frequencies = by_row
    factors = [values for values in (weights, frequencies) if values is not None]
    shifts = [values for values in (offset, log_exposure) if values is not None]
    weights = reduce(np.multiply, factors) if factors else np.ones(len(y))
    offset = reduce(np.add, shifts) if shifts else None
    return Chunk(columns, y, weights, offset, frequencies, timeline)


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
    selection: Selection,
    family: str = "",
    learned: Mapping[str, Expression] | None = None,
) -> Frame:
    """The response may be a factor if the `family` is binomial, ordinal or multinomial."""
    syntax = parse(formula)
    reader = Reader(syntax, table, scope, family, learned)
    values, by_row, rows = reader.usable(selection)
    reader.learn_checks(table.mask(rows))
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
    names = (name if isinstance(name, str) else None for name in selection[:3])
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
