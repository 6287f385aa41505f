"""The order in time of a model's rows, for AR(1) errors and the test of autocorrelation."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.data.dependence import Clustering
from npreg.data.series import Timeline
from npreg.formula.coding import Coding
from npreg.formula.frame import Frame
from npreg.formula.table import Table
from npreg.formula.values import as_numbers, read

#: Gaps this near to whole steps are whole, as months and the days on which clocks change are.
_UNEVEN = 0.15

#: Ties among this many first rows spare a sort of them all.
_FIRST_ROWS = 5000

_TIME_INDEXES = pd.DatetimeIndex, pd.PeriodIndex, pd.TimedeltaIndex


def evident_order(frame: Frame, groups: Array | None = None) -> Timeline | None:
    """The order that is beyond doubt, if any is.

    Time is every predictor of dates or durations, and such an index; failing those, every
    predictor on an even grid. It must not repeat within a group, and all must give the same order.
    """
    kinds = {key: frame.recipe.codings[key].kind for key in frame.predictor_keys}
    dates = _dates(frame)
    found = [_series(times, groups, name) for name, times in dates.items()]
    if not dates:
        lines = (key for key in kinds if kinds[key] == "number" and frame.columns[key].ndim == 1)
        grids = (_series(frame.columns[key], groups, key, must_be_even=True) for key in lines)
        found = [*filter(None, grids)]
    first = next(iter(found), None)
    is_agreed = first and all(t and np.array_equal(t.order, first.order) for t in found)
    return first if is_agreed else None


def _dates(frame: Frame) -> dict[str, Array]:
    keys, codings = frame.predictor_keys, frame.recipe.codings
    dates = {key: frame.columns[key] for key in keys if codings[key].kind in ("date", "duration")}
    if isinstance(frame.index, _TIME_INDEXES) and not frame.index.hasnans:
        dates["the index"] = (frame.index.asi8 - frame.index.asi8.min()).astype(float)
    return dates


def time_order(
    frame: Frame, table: Table | None, time: Any, groups: Any, asker: str = "ar1="
) -> Timeline:
    """`time` and `groups` are names of columns, or one value for each row of the data.

    statsmodels defines HAC on the rows as they stand, which therefore serve if nothing is dated.
    """
    codes, within = None, ""
    if groups is not None:
        parts = groups if are_names(groups, frame) else [groups]
        codes = Clustering.of(*(labels(frame, table, part) for part in parts)).codes
        within = f" within {', '.join(p if isinstance(p, str) else 'groups' for p in parts)}"
    if time is None:
        timeline = evident_order(frame, codes)
        if timeline is None and asker != "ar1=" and not _dates(frame):
            timeline = _series(np.arange(float(len(frame.y))), codes, "the rows")
        if timeline is None:
            raise ValueError(
                f"{asker} needs the order of the rows in time, and the model leaves that in doubt. "
                "Name the column of times with time=, and any that tell several series apart "
                "with groups=. For one series that stands in order, give time=range(len(data))"
            )
    elif are_names(time, frame):
        raise ValueError(
            f"time= names one column, not {time!r}; make one of dates from their parts"
        )
    else:
        name = time if isinstance(time, str) else "the times given"
        if (timeline := _series(_times(frame, table, time), codes, name)) is None:
            raise ValueError(
                f"{asker} needs several rows in a series, each at a time of its own, which is not "
                f"so of {name}{within}. Name the columns that tell the series apart with groups="
            )
    return timeline._replace(name=timeline.name + within)


def are_names(given: Any, frame: Frame) -> bool:
    is_list = isinstance(given, list | tuple) and len(given) not in (0, frame.rows_given)
    return is_list and all(isinstance(name, str) for name in given)


def given_column(
    frame: Frame, table: Table | None, given: Any, what: str, may_miss: bool = False
) -> tuple[Any, str, Array]:
    """A column with its name, and the places in it of the model's rows."""
    name = given if isinstance(given, str) else what
    if table is None:
        raise ValueError(
            f"a loaded or copied model has only its own columns; make a new one for {what}="
        )
    if isinstance(given, str):
        if given not in table and given not in table.index.names:
            raise ValueError(f"the data have no column {given!r}, named as {what}")
        given = table[given] if given in table else table.index.get_level_values(given)
    column = table.as_column(given, name)
    if column.ndim > 1:
        raise ValueError(f"{name} has several columns, where one is needed")
    rows = np.arange(table.count) if frame.positions is None else frame.positions
    if not may_miss and (missing := column.isna().to_numpy()[rows]).any():
        raise ValueError(
            f"{name} is missing in {table.row_name(rows[missing][0])}, which the model uses"
        )
    return column, name, rows


def labels(frame: Frame, table: Table | None, given: Any) -> Array:
    """Codes for labels of any type. As floats, long identifiers would merge."""
    column, name, rows = given_column(frame, table, given, "groups")
    try:
        return pd.factorize(column.iloc[rows], sort=True)[0]
    except TypeError:
        raise ValueError(f"{name} holds values that cannot serve as labels") from None


def _times(frame: Frame, table: Table | None, given: Any) -> Array:
    column, name, rows = given_column(frame, table, given, "time")
    assert table is not None
    values = read(column, name, table)
    values = (values if values.is_ordered else as_numbers(values, name, table)).take(rows)
    if values.kind == "category":
        return values.data.astype(float)
    numbers = Coding.learn(values).encode(values, name, table)
    if (infinite := np.isinf(numbers)).any():
        raise ValueError(f"{name} is infinite in {table.row_name(rows[infinite][0])}")
    return numbers


def _series(
    times: Array, groups: Array | None, name: str, must_be_even: bool = False
) -> Timeline | None:
    """A step is the median gap. None if a time repeats within a group, or no group has two rows."""
    if groups is None:
        if len(np.unique(times[:_FIRST_ROWS])) < len(times[:_FIRST_ROWS]):
            return None
        if must_be_even and _whole_steps(np.diff(np.sort(times))) is None:
            return None
    order = np.argsort(times) if groups is None else np.lexsort([times, groups])
    continues = np.full(len(times) - 1, True) if groups is None else np.diff(groups[order]) == 0
    gaps = np.diff(times[order])[continues]
    whole, steps = _whole_steps(gaps), np.full(len(continues), np.inf)
    if not len(gaps) or gaps.min() <= 0 or (must_be_even and whole is None):
        return None
    steps[continues] = gaps / np.median(gaps) if whole is None else whole
    return Timeline(order, steps, name)


@np.errstate(over="ignore", invalid="ignore")
def _whole_steps(gaps: Array) -> Array | None:
    if not len(gaps) or gaps.min() <= 0:
        return None
    steps = gaps / np.quantile(gaps, 0.5, method="lower")
    steps /= steps[np.abs(steps - 1) < _UNEVEN].mean()  # or a long gap would count 31-day months
    whole = np.maximum(np.round(steps), 1)
    return whole if (np.abs(steps - whole) < _UNEVEN * np.sqrt(whole)).all() else None
