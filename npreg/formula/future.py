"""Where each series of a model ends, and the rows that come after it."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.data.series import Timeline
from npreg.formula.frame import Frame
from npreg.formula.table import Table
from npreg.formula.timeline import are_names, given_column
from npreg.formula.values import as_dates

#: Times that were rounded, as 1959.083 is, may be off their grid by this share of a step.
_ROUNDED = 0.02

#: A column that is no part of the data has this name in the future's index.
_STEP = "step"


class Course(NamedTuple):
    """How a column goes on from its value at the end of each series."""

    last: pd.Index
    unit: str = "constant"  # or "number", "period", "month", "month end", "wall clock" or "time"
    stride: float = 0.0  # so many of the unit a step; for the last two, nanoseconds

    def at(self, series: Array, ahead: Array) -> pd.Index:
        last, moves = self.last[series], ahead * self.stride
        if self.unit == "constant":
            return last
        if self.unit in ("number", "period"):
            is_whole = self.unit == "period" or (last.dtype.kind in "iu" and self.stride % 1 == 0)
            return last + (moves.astype(np.int64) if is_whole else moves)
        spans = pd.to_timedelta(ahead * round(self.stride), "ns")
        if self.unit == "time":
            return last + spans
        clock = last.tz_localize(None)
        if self.unit != "wall clock":
            months = clock.to_period("M") + moves.astype(np.int64)
            days = months.days_in_month
            days = days if self.unit == "month end" else np.minimum(days, clock.day)
            spans = months.to_timestamp() + pd.to_timedelta(days - 1, "D") - clock.normalize()
        return (clock + spans).tz_localize(last.tz, np.ones(len(last), bool), "shift_forward")


class Ends(NamedTuple):
    rows: Array  # the last of each series
    is_even: bool
    courses: dict[Any, Course]  # of the columns whose future is known
    groups: list[Any]
    time: Any  # its column, if that has a course


def series_ends(frame: Frame, table: Table, timeline: Timeline, time: Any, groups: Any) -> Ends:
    """A column's future is known if it is constant within every series, or keeps step with time."""
    steps, order, recipe = timeline.steps, timeline.order, frame.recipe
    follows = np.isfinite(steps)
    last = np.flatnonzero(np.append(~follows, True))
    parts = [] if groups is None else groups if are_names(groups, frame) else [groups]
    named = {part if isinstance(part, str) else "groups": part for part in parts}
    extras = recipe.weights_column, recipe.offset_column, recipe.exposure_column
    used = {name: table[name] for name in (*frame.sources, *extras) if name in table}
    clocks = {} if time is None else {time if isinstance(time, str) else _STEP: time}
    if time is None and timeline.name.startswith("the index"):
        clocks = {table.index.name or "date": table.index}
    courses = {}
    for name, given in (clocks | used | named).items():
        with suppress(TypeError, ValueError, NotImplementedError):  # a matrix, lists or float16
            column, _, rows = given_column(frame, table, given, "time", may_miss=True)
            values = pd.Index(column.iloc[rows[order]], name=name, tupleize_cols=False)
            if (course := _course(values, steps, last)) is not None:
                courses[name] = course
    moving = (name for name, course in courses.items() if course.unit != "constant")
    is_even = bool((steps[follows] % 1 == 0).all())
    return Ends(order[last], is_even, courses, list(named), next(moving, None))


def _course(values: pd.Index, steps: Array, last: Array) -> Course | None:
    follows, codes = np.isfinite(steps), pd.factorize(values)[0]
    if codes.min() < 0:
        return None
    if not np.diff(codes)[follows].any():
        return Course(values[last])
    if values.dtype.kind == "M" or values.inferred_type in ("date", "datetime"):
        values = as_dates(pd.Series(values))
    for unit, places in _scales(values).items():
        gaps = np.diff(places)[follows].astype(float)
        stride = gaps.sum() / steps[follows].sum()
        slack = _ROUNDED if unit == "number" else 1e-9
        if np.abs(gaps - stride * steps[follows]).max() < slack * abs(stride):
            ends = pd.Index(places[last]) if unit == "number" else values[last]
            return Course(ends, unit, stride)
    return None


def _scales(values: pd.Index) -> dict[str, Array]:
    """The ways to count a column, on one of which it may be even."""
    if isinstance(values, pd.PeriodIndex):
        return {"period": values.asi8 // values.freq.n}
    if values.dtype.kind in "iuf":
        return {"number": values.to_numpy(float if values.dtype.kind == "f" else np.int64)}
    if values.dtype.kind == "m":
        return {"time": ((values - values[0]) / pd.Timedelta(1, "ns")).to_numpy(float)}
    if not isinstance(values, pd.DatetimeIndex):
        return {}
    clock, scales = values.tz_localize(None), {}
    if clock.is_month_end.all() or clock.day.nunique() == 1:
        unit = "month end" if clock.is_month_end.all() else "month"
        scales[unit] = (12 * clock.year + clock.month).to_numpy()
    for unit, times in (("wall clock", clock), ("time", values)):
        scales[unit] = ((times - times[0]) / pd.Timedelta(1, "ns")).to_numpy()
    if (
        values.tz is not None
        and not (clock == clock.normalize() + (clock[0] - clock[0].normalize())).all()
    ):
        del scales["wall clock"]  # hours go on evenly when the clocks change, unlike days
    return scales


def future_rows(ends: Ends, count: int, needed: list[Any], newdata: Any) -> pd.DataFrame:
    """`count` rows for each series in turn, with the columns of `newdata` matched to them."""
    if not ends.is_even:
        raise ValueError(
            "forecast() needs times on an even grid, and these are not; get_prediction(newdata) "
            "gives the mean at any time"
        )
    series, ahead = np.divmod(np.arange(len(ends.rows) * count), count)
    known = {name: course.at(series, ahead + 1) for name, course in ends.courses.items()}
    keys = {name: known[name] for name in ends.groups}
    keys[ends.time or _STEP] = known.get(ends.time, pd.Index(ahead + 1))
    if newdata is not None:
        table = Table(newdata)
        rows = _matched(table, keys, ahead, count)
        known |= {name: table[name].array[rows] for name in table.names if name not in keys}
    if unknown := [name for name in needed if name not in known]:
        each = " of each series" * bool(ends.groups)
        raise ValueError(
            f"the future values of {', '.join(map(str, unknown))} are not known; give them as "
            f"forecast({count}, newdata), with a row for each step{each}"
        )
    index = pd.MultiIndex.from_arrays(list(keys.values()), names=list(keys))
    columns = {name: getattr(values, "array", values) for name, values in known.items()}
    return pd.DataFrame(columns, index=index if ends.groups else index.get_level_values(0))


def _matched(table: Table, keys: dict[Any, pd.Index], ahead: Array, count: int) -> Array:
    """By series, and by time if the new data have it, or else in order."""
    given = {
        name: table[name] if name in table else table.index.get_level_values(name)
        for name in keys
        if name in table or name in table.index.names
    }
    (*groups, time), wanted = keys, dict(keys)
    if lacking := [name for name in groups if name not in given]:
        raise ValueError(f"newdata needs the column {lacking[0]!r}, to tell the series apart")
    if time not in given and isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex):
        given |= {time: table.index} if type(table.index) is type(keys[time]) else {}
    if time not in given:
        by = [np.asarray(given[name]) for name in groups] or np.zeros(table.count)
        given[time], wanted[time] = (
            pd.Series(range(table.count)).groupby(by).cumcount(),
            pd.Index(ahead),
        )
    elif isinstance(keys[time], pd.DatetimeIndex):
        given[time] = pd.to_datetime(pd.Index(given[time]))
    elif keys[time].dtype.kind == "f":  # to the nearest of the grid, if that is only rounding away
        grid = keys[time].unique().sort_values()
        slack = _ROUNDED * np.diff(grid).max(initial=0) + 1e-9 * np.abs(grid).max()
        places = grid.get_indexer(pd.Index(given[time], float), "nearest", tolerance=slack)
        given[time] = np.where(places < 0, given[time], grid[places])
    have, want = (pd.MultiIndex.from_arrays(list(part.values())) for part in (given, wanted))
    if not have.is_unique:
        raise ValueError(f"newdata has more than one row for {have[have.duplicated()][0]}")
    if (absent := (rows := have.get_indexer(want)) < 0).any():
        where = ", ".join(f"{name} = {own[absent.argmax()]}" for name, own in keys.items())
        raise ValueError(f"newdata must cover the {count} steps, but has no row for {where}")
    return rows
