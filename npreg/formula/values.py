"""The result of an expression, whatever its dtype, as numbers, times or categories."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.expression import NUMERIC, Expression, Reader
from npreg.formula.functions import Factor
from npreg.formula.table import Table, from_arrow

_NUMBER_LIKE = re.compile(r"\s*[-+$€£<>(\u2212]*\s*\d[\d.,' \u00a0\u202f]*\s*[^\d\s]{0,5}\s*")
_DATE_LIKE = re.compile(r"\s*\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}([ T].*)?")


class Values(NamedTuple):
    """By kind, `data` is floats, a DatetimeIndex, or codes into `levels` with -1 for missing."""

    kind: str  # "number", "duration", "date" or "category"
    data: Any
    levels: Any = None
    factor: Factor | None = None  # if C() made it
    is_text: bool = False
    is_ordered: bool = False

    @property
    def is_boolean(self) -> bool:
        return self.kind == "category" and self.factor is None and self.levels.dtype == bool

    def missing(self) -> Array:
        if self.kind == "category":
            return self.data < 0
        flags = pd.isna(self.data)
        return flags if flags.ndim == 1 else flags.any(axis=0)

    def is_complete(self) -> bool:
        """A quick test that no value is missing or infinite."""
        if self.kind in ("number", "duration"):
            return bool(np.count_nonzero(np.isfinite(self.data)) == self.data.size)
        return not self.missing().any()

    def take(self, rows: Array) -> "Values":
        taken = self.data[rows] if self.kind == "date" else self.data.take(rows, axis=-1)
        return self._replace(data=taken)


def evaluate(
    expression: Expression,
    column: Reader,
    table: Table,
    rows: Array | None = None,
    learn: bool = False,
    as_labels: bool = False,
) -> Values:
    if expression.is_column:
        return read(column(expression.columns[0]), expression.code, table, as_labels)
    try:
        with np.errstate(all="ignore"):
            result = expression.evaluate(column, table.index, rows, learn)
    except (TypeError, ValueError):
        for name in expression.columns:
            as_numbers(read(column(name), str(name), table), str(name), table)
        raise
    values = read(result, expression.code, table, as_labels)
    if values.is_boolean and not any(word in expression.code for word in ("na(", "nan(", "null(")):
        # NaN > 3 is False to numpy, but the row is missing.
        for name in expression.columns:
            values.data[np.asarray(pd.isna(column(name))).reshape(table.count, -1).any(axis=1)] = -1
    return values


def read(result: Any, name: str, table: Table, as_labels: bool = False) -> Values:
    """A copy of the result, so that later changes to the data cannot reach the fit."""
    if as_labels and not isinstance(result, Factor):
        result = Factor(result)
    if isinstance(result, Factor):
        return _categories(_series(result.data, name, table), name, result)
    if getattr(result, "ndim", 1) == 2:
        matrix = table.as_column(np.asarray(result, dtype=float), name).T.copy()
        return Values("number", matrix[0] if len(matrix) == 1 else matrix)
    series = _series(result, name, table)
    dtype = series.dtype
    kind = dtype.kind
    if isinstance(dtype, np.dtype) and kind in "iuf":
        return Values("number", np.array(series.values, dtype=float))
    if isinstance(dtype, pd.PeriodDtype):
        return Values("date", pd.PeriodIndex(series).to_timestamp())
    inferred = pd.api.types.infer_dtype(series) if kind in "OU" else ""
    if kind == "c" or inferred == "complex":
        raise ValueError(f"{name} holds complex numbers; take the real part or the modulus")
    if kind in "iuf" or inferred in NUMERIC:
        return Values("number", series.to_numpy(float, copy=True, na_value=np.nan))
    if kind == "M" or inferred in ("date", "datetime", "datetime64"):
        return Values("date", as_dates(series))
    if kind == "m" or inferred in ("timedelta", "timedelta64"):
        return Values("duration", np.array(pd.TimedeltaIndex(series) / pd.Timedelta(days=1)))
    if kind == "b" or inferred == "boolean":
        codes = np.nan_to_num(series.astype("boolean").to_numpy(float, na_value=np.nan), nan=-1)
        return Values("category", codes.astype(np.intp), pd.Index([False, True]))
    return _categories(series, name, None)


def as_dates(values: Any) -> pd.DatetimeIndex:
    zones = {getattr(v, "tzinfo", None) for v in values} if values.dtype == object else {None}
    if isinstance(values.dtype, pd.ArrowDtype) and hasattr(values.dtype.pyarrow_dtype, "tz"):
        zone, dates = values.dt.tz, pd.DatetimeIndex(values.to_numpy("datetime64[ns]"))
        return dates.tz_localize("UTC").tz_convert(zone) if zone else dates
    return pd.DatetimeIndex(values if len(zones - {None}) < 2 else pd.to_datetime(values, utc=True))


def _series(result: Any, name: str, table: Table) -> pd.Series:
    if isinstance(result, pd.Series) and len(result) == table.count:
        return from_arrow(result)
    if not pd.api.types.is_list_like(result):
        raise ValueError(
            f"{name} is not a column of the data, but a single {type(result).__name__}"
        )
    return table.as_column(result, name)


def _categories(series: pd.Series, name: str, factor: Factor | None) -> Values:
    is_ordered = bool(getattr(series.dtype, "ordered", False))
    if factor is not None and factor.levels is not None:
        levels = pd.Index(list(factor.levels))
        codes = levels.get_indexer(series)
        unlisted = (codes < 0) & series.notna().to_numpy()
        if unlisted.any():
            raise ValueError(f"{name}: {series[unlisted].tolist()[0]!r} is not among its levels")
        return Values("category", codes, levels, factor, is_ordered=is_ordered)
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy(np.intp)
        return Values("category", codes, series.cat.categories, factor, is_ordered=is_ordered)
    # For a Series, pandas sizes its hash table by the rows, which is several times slower.
    labels = series.to_numpy() if series.dtype == np.int64 else series
    try:
        codes, levels = pd.factorize(labels, sort=True, size_hint=1)
    except TypeError:
        raise ValueError(
            f"{name} holds values that are neither numbers, times nor labels"
        ) from None
    return Values("category", codes, pd.Index(levels), factor, is_text=factor is None)


def as_numbers(values: Values, name: str, table: Table) -> Values:
    """The values for a place that needs numbers or times."""
    if values.kind != "category":
        return values
    if values.factor is None and values.levels.dtype.kind in "biuf":
        numbers = np.append(values.levels.to_numpy(float), np.nan)
        return Values("number", numbers[values.data])
    if values.factor is not None:
        raise ValueError(f"{name} is a factor, where numbers are needed; for groups, use by=")
    raise _text_error(values, name, table)


def check_is_not_misread(values: Values, name: str, table: Table) -> None:
    """Numbers or dates that were read as text would quietly become a dummy for each value."""
    if not values.is_text or len(values.levels) < 3:
        return
    texts = [str(level) for level in values.levels[:: 1 + len(values.levels) // 200]]
    numbers = [text for text in texts if _NUMBER_LIKE.fullmatch(text) or _DATE_LIKE.fullmatch(text)]
    measured = len(values.levels) > 12 or any(re.search(r"\d[.,]\d", text) for text in numbers)
    if measured and len(numbers) > 0.8 * len(texts):
        raise ValueError(f"{_text_error(values, name, table)} For categories, write C({name}).")


def _text_error(values: Values, name: str, table: Table) -> ValueError:
    texts = pd.Series(values.levels.astype(object))
    unreadable = np.append(pd.to_numeric(texts, errors="coerce").isna(), False)[values.data]
    position = np.argmax(unreadable if unreadable.any() else values.data >= 0)
    text = texts[values.data[position]]
    remedy = "Convert it with pd.to_numeric, or read the file with decimal= or na_values=."
    if _DATE_LIKE.fullmatch(str(text)):
        remedy = "Convert it with pd.to_datetime."
    elif not any(_NUMBER_LIKE.fullmatch(str(level)) for level in texts):
        remedy = f"As a predictor, a factor is a term of its own, or goes in s(x, by={name})."
    return ValueError(
        f"{name} holds text where numbers are needed: {text!r} in {table.row_name(position)}. "
        f"{remedy}"
    )
