"""What is learned about a column from the rows of the fit, and applied again to new data."""

from __future__ import annotations

import datetime
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.names import normalised
from npreg.formula.table import Table
from npreg.formula.values import Values, as_dates, as_numbers
from npreg.zones import zone_name

_DAY = pd.Timedelta(days=1)
_DURATIONS = (datetime.timedelta, np.timedelta64)
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\ufeff"))  # soft hyphen, zero-width space, BOM


@dataclass(frozen=True)
class Coding:
    """Dates become days since `origin`, durations days, and categories places in `levels`."""

    kind: str
    levels: tuple[Any, ...] = ()  # numbers, booleans, or the text of anything else
    origin: str = ""
    zone: str = ""
    is_calendar: bool = False  # by the local clock: noon to noon is a day, even when it changes
    is_ordered: bool = False
    is_open: bool = False  # whether an unseen level is allowed, with the code after the last

    @classmethod
    def learn(cls, values: Values, by_the_clock: bool = False) -> Coding:
        """Zoned dates count elapsed time, unless they are all midnights or `by_the_clock`."""
        if values.kind == "category":
            listed = values.factor is not None and values.factor.levels is not None
            used = np.bincount(values.data, minlength=len(values.levels)) > 0
            levels = tuple(_plain_levels(values.levels[used | listed]))
            return cls("category", levels, is_ordered=values.is_ordered)
        if values.kind != "date":
            return _UNCODED[values.kind]
        dates, zone = values.data, values.data.tz
        is_calendar = zone is None or by_the_clock or dates.is_normalized
        first = (dates.tz_localize(None) if is_calendar else dates.tz_convert(None)).min()
        name = "" if zone is None else zone_name(zone)
        if name is None:
            raise ValueError(
                f"the time zone {zone!r} has no name by which to keep it. Convert the dates to one "
                "that has, as with .dt.tz_convert('Europe/Paris')"
            )
        return cls("date", (), first.normalize().isoformat(), name, is_calendar)

    def look_alikes(self) -> list[list[Any]]:
        """The sets of levels that differ only in case, spacing or the encoding of a letter."""
        spellings: dict[str, list[Any]] = {}
        for level in self.levels:
            spellings.setdefault(_text(level), []).append(level)
        return [levels for levels in spellings.values() if len(levels) > 1]

    def encode(self, values: Values, name: str, table: Table) -> Array:
        """Missing values come out as NaN, or as the code -1."""
        if self.kind == values.kind == "number":
            return values.data
        if self.kind == "category":
            return self._codes(values, name)
        if self.kind == "date" and values.kind == "category":
            try:
                dates = pd.to_datetime(values.levels, format="ISO8601")
            except (ValueError, TypeError):
                raise ValueError(f"{name} must hold dates, such as '2020-01-31'") from None
            return np.append(self.days(dates), np.nan)[values.data]
        values = as_numbers(values, name, table)
        if values.kind != self.kind and not values.missing().all():
            raise ValueError(f"{name} held {self.kind}s in the fit, but holds {values.kind}s here")
        return self.days(values.data) if values.kind == "date" else values.data

    def _codes(self, values: Values, name: str) -> Array:
        if values.kind == "category":
            codes, found = values.data, values.levels
        else:
            codes, found = pd.factorize(values.data)
        levels = _plain_levels(found)
        if tuple(levels) == self.levels:
            return codes
        places = dict(zip(self.levels, range(len(self.levels))))
        recoded = np.array([*(places.get(level, -2) for level in levels), -1])[codes]
        if not (is_unseen := recoded == -2).any():
            return recoded
        unseen = [levels[code] for code in np.unique(codes[is_unseen])]
        if not self.is_open:
            raise ValueError(
                f"{name} has the level {levels[codes[is_unseen.argmax()]]!r}, which the fit has "
                f"not seen; it knows {', '.join(map(repr, self.levels[:12]))}"
            )
        texts = {_text(level): level for level in self.levels}
        for level in (level for level in unseen if _text(level) in texts):
            raise ValueError(
                f"{name} has the level {level!r} here, and {texts[_text(level)]!r} in the fit. If "
                "they are one group, give it the same type and spelling"
            )
        return np.where(is_unseen, len(self.levels), recoded)

    def days(self, dates: pd.DatetimeIndex) -> Array:
        if dates.tz is not None:
            dates = dates.tz_convert(self.zone or dates.tz) if self.is_calendar else dates
            dates = dates.tz_localize(None) if self.is_calendar else dates.tz_convert(None)
        elif not self.is_calendar:
            summer = np.ones(len(dates), bool)
            dates = dates.tz_localize(self.zone, summer, "shift_forward").tz_convert(None)
        return np.array((dates - pd.Timestamp(self.origin).as_unit("s")) / _DAY, dtype=float)

    def decode(self, column: Array) -> Any:
        """The user's own kind of values, for tables and axes."""
        if self.kind == "category":
            levels = pd.Index(self.levels, dtype=object)
            column = np.where(column < len(levels), column, -1)  # an unseen level has no label here
            if levels.is_monotonic_increasing and not self.is_ordered:
                return np.array([*self.levels, None], dtype=object)[column]
            return pd.Categorical.from_codes(column, levels.infer_objects(), self.is_ordered)
        if self.kind == "number":
            return column.copy()
        spans = np.round(column * 86_400e6).astype("timedelta64[us]")
        if self.kind == "duration":
            return pd.TimedeltaIndex(spans)
        dates = pd.DatetimeIndex(np.datetime64(self.origin, "us") + spans)
        if self.zone and self.is_calendar:
            return dates.tz_localize(self.zone, np.ones(len(dates), bool), "shift_forward")
        return dates.tz_localize("UTC").tz_convert(self.zone) if self.zone else dates

    def length(self, value: Any, option: str) -> Any:
        """An option such as h= or period=, in days if it is given as a duration."""
        if self.kind == "number" and isinstance(value, _DURATIONS):
            raise ValueError(f"{option} is a duration, but the predictor holds plain numbers")
        if self.kind != "number" and isinstance(value, (str, *_DURATIONS)):
            return pd.Timedelta(value) / _DAY
        return value

    def places(self, knots: Any) -> Any:
        """Knots given in the predictor's own kind of values, as numbers."""
        if isinstance(knots, str) or self.kind == "number":
            return knots
        if self.kind == "duration":
            return np.array([self.length(knot, "knots") for knot in knots])
        if any(isinstance(knot, Real) for knot in knots):
            raise ValueError("the predictor holds dates, so the knots must be dates too")
        return self.days(as_dates(pd.Series(knots)))


_UNCODED = {kind: Coding(kind) for kind in ("number", "duration")}


def _text(level: Any) -> str:
    """What is left of a label without its type, case, spacing and the encoding of its letters."""
    text = str(int(level) if isinstance(level, float) and level.is_integer() else level)
    return " ".join(normalised(text).translate(_INVISIBLE).casefold().split()).removesuffix(
        " 00:00:00"
    )


def label_texts(values: Values) -> Array:
    """A text for each row, which is the same for the same label."""
    is_coded = values.kind == "category"
    codes, found = (values.data, values.levels) if is_coded else pd.factorize(values.data)
    levels = (
        int(x) if isinstance(x, float) and x.is_integer() else x for x in _plain_levels(found)
    )
    return np.array([*map(repr, levels), ""], object)[codes]


def _plain_levels(levels: Any) -> list[Any]:
    return levels.tolist() if levels.dtype.kind in "biuf" else list(map(_plain, levels.tolist()))


def _plain(level: Any) -> Any:
    if isinstance(level, np.generic):
        level = level.item()
    return level if isinstance(level, str | int | float) else str(level)
