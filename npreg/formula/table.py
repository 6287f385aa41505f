"""One view of the tables that users bring: pandas and polars frames, and dicts of columns."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.partitions import is_partitioned

_FEW_ROWS = 24
_PANDAS_MAJOR = int(pd.__version__.partition(".")[0])


class Table:
    """Columns by name, matched by position."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, pd.Series):
            data = data.to_frame() if data.index.dtype.kind in "iuM" else data.to_dict()
        if isinstance(data, pd.DataFrame):
            labels, count, self.names = data.index, len(data), list(data.columns.to_numpy(object))
        elif isinstance(data, Mapping):
            (labels, count), self.names = _common_rows(data), list(data)
        elif hasattr(data, "get_column"):
            labels, count, self.names = None, len(data), list(data.columns)
        elif is_partitioned(data):
            raise ValueError(
                "a Dask DataFrame is for smooth() and predict(); here, give a pandas DataFrame, "
                "such as a sample. For averages over all the rows of a fit, give no new data"
            )
        else:
            raise ValueError(
                "data must be a DataFrame or a dict of columns, such as {'x': [1, 2]}, "
                f"not {type(data).__name__}"
            )
        self.data, self._is_labelled = data, labels is not None
        self.index = pd.RangeIndex(count) if labels is None else labels
        self.count = count

    def snapshot(self) -> "Table":
        """The same values, whatever is later done to the data."""
        frozen = Table.__new__(Table)
        vars(frozen).update(vars(self), data=_frozen(self.data))
        return frozen

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: Any) -> Any:
        """A Series, or an array for a column with several values a row."""
        values = self.data[name]
        if isinstance(self.data, pd.DataFrame):
            if values.ndim > 1:
                raise ValueError(f"the data have more than one column called {name!r}")
            return from_arrow(values)
        return self.as_column(values, repr(name))

    def plain_numbers(self, name: Any) -> Array | None:
        """A copy, as floats, of a column that numpy holds as numbers; None for any other."""
        data, values = self.data, None
        if type(data) is dict:
            values = data.get(name)
        elif type(data) is pd.DataFrame and name in self.names:
            values = data[name].values
        if type(values) is not np.ndarray or values.shape != (self.count,):
            return None
        return values.astype(float) if values.dtype.kind in "iuf" else None

    def as_column(self, values: Any, what: str) -> Any:
        if isinstance(values, pd.Series | pd.DataFrame) and len(values) == self.count:
            values = self._in_order(values, what)
            if values.ndim > 1:
                return values.set_axis(self.index)
            values = values.array
        elif hasattr(values, "to_arrow"):
            values = _from_polars(values)
        elif isinstance(values, np.ma.MaskedArray):
            values = pd.Series(values).array
        if not pd.api.types.is_list_like(values):
            return pd.Series(values, index=self.index)
        if len(values) != self.count:
            raise ValueError(
                f"{what} has {len(values)} values, but the data have {self.count} rows"
            )
        if getattr(values, "ndim", 1) > 1:
            return values
        if hasattr(values, "to_pandas"):  # pyarrow's own arrays
            values = pd.arrays.ArrowExtensionArray(values)
        return from_arrow(pd.Series(values, index=self.index, copy=False))

    def _in_order(self, values: Any, what: str) -> Any:
        """By label if it has the data's labels, and otherwise by position."""
        labels = values.index
        if not self._is_labelled or labels.equals(self.index):
            return values
        if labels.nlevels != self.index.nlevels or not self.index.isin(labels).all():
            return values
        if not labels.is_unique:
            raise ValueError(
                f"{what} has the data's row labels in another order, and some are repeated, so the "
                "rows cannot be matched. Make it a column of the data, or pass .to_numpy() to "
                "match by position"
            )
        return values.reindex(self.index)

    def mask(self, rows: Array | None) -> Array | None:
        """From positions. None stands for all the rows."""
        return None if rows is None else np.bincount(rows, minlength=self.count) > 0

    def row_name(self, position: int | np.integer) -> str:
        label = self.index[position]
        return f"row {label!r}" if isinstance(label, str) else f"row {label}"

    def first_row(self, flags: Array) -> str:
        return self.row_name(np.argmax(flags))


def spread_rows(count: int) -> Array:
    """The positions of a few rows, from the first to the last."""
    return np.linspace(0, count - 1, min(count, _FEW_ROWS)).astype(np.intp)


def take_rows(column: Any, rows: Array) -> Any:
    return column.iloc[rows] if isinstance(column, pd.Series | pd.DataFrame) else column[rows]


def _common_rows(data: Mapping[Any, Any]) -> tuple[pd.Index | None, int]:
    """The labels of the rows, if a column has any, and their number."""
    columns = [values for values in data.values() if pd.api.types.is_list_like(values)]
    for values in columns:
        if isinstance(values, pd.Series):
            return values.index, len(values)
    return None, len(columns[0]) if columns else 1


def _frozen(data: Any) -> Any:
    if isinstance(data, pd.Series | pd.DataFrame):
        copies_on_write = _PANDAS_MAJOR >= 3 or pd.options.mode.copy_on_write is True
        return data.copy(deep=not copies_on_write)
    if isinstance(data, Mapping):
        return {name: _frozen(values) for name, values in data.items()}
    if isinstance(data, pd.api.extensions.ExtensionArray):
        return data.copy()
    return copy.copy(data) if hasattr(data, "__setitem__") else data


def from_arrow(column: pd.Series) -> pd.Series:
    """An Arrow dictionary as a categorical. Unless it is ordered, its own order is an accident."""
    arrow_type = getattr(column.dtype, "pyarrow_dtype", None)
    if not hasattr(arrow_type, "ordered"):
        return column
    values = column.array.__arrow_array__().to_pandas().array
    if not values.ordered:
        values = values.reorder_categories(values.categories.sort_values())
    return pd.Series(values, index=column.index, name=column.name)


def _from_polars(column: Any) -> Any:
    """Without pyarrow, which polars does not require."""
    values = column.to_numpy()
    if type(column.dtype).__name__ == "Enum":
        return pd.Categorical(values, categories=column.dtype.categories.to_list())
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone).array
    return values
