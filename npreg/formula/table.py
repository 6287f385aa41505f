"""One view of the tables that users bring: pandas and polars frames, and dicts of columns."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array


class Table:
    """Columns by name, matched by position."""

    def __init__(self, data: Any) -> None:
        if isinstance(data, pd.Series):
            data = data.to_frame() if data.index.dtype.kind in "iuM" else data.to_dict()
        if isinstance(data, pd.DataFrame):
            self.index, self.names = data.index, list(data.columns)
        elif isinstance(data, Mapping):
            self.index, self.names = _common_index(data), list(data)
        elif hasattr(data, "get_column"):
            self.index, self.names = pd.RangeIndex(len(data)), list(data.columns)
        else:
            raise ValueError(
                "data must be a DataFrame or a dict of columns, such as {'x': [1, 2]}, "
                f"not {type(data).__name__}"
            )
        self._data = data
        self.count = len(self.index)

    def snapshot(self) -> "Table":
        """The same columns, whatever is later added to the data or replaced in them."""
        frozen = copy.copy(self)
        data = self._data
        frozen._data = data.copy(deep=False) if isinstance(data, pd.DataFrame) else copy.copy(data)
        return frozen

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: Any) -> Any:
        """A Series, or an array for a column with several values a row."""
        values = self._data[name]
        if isinstance(self._data, pd.DataFrame):
            if values.ndim > 1:
                raise ValueError(f"the data have more than one column called {name!r}")
            return values
        return self.as_column(values, repr(name))

    def as_column(self, values: Any, what: str) -> Any:
        if isinstance(values, pd.Series):
            shuffled = not values.index.equals(self.index) and values.index.is_unique
            if shuffled and len(values) == self.count and self.index.isin(values.index).all():
                values = values.reindex(self.index)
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
        return pd.Series(values, index=self.index, copy=False)

    def row_name(self, position: int | np.integer) -> str:
        label = self.index[position]
        return f"row {label!r}" if isinstance(label, str) else f"row {label}"

    def first_row(self, flags: Array) -> str:
        return self.row_name(np.argmax(flags))


def _common_index(data: Mapping[Any, Any]) -> pd.Index:
    columns = [values for values in data.values() if pd.api.types.is_list_like(values)]
    for values in columns:
        if isinstance(values, pd.Series):
            return values.index
    return pd.RangeIndex(len(columns[0]) if columns else 1)


def _from_polars(column: Any) -> Any:
    """Without pyarrow, which polars does not require."""
    values = column.to_numpy()
    if type(column.dtype).__name__ == "Enum":
        return pd.Categorical(values, categories=column.dtype.categories.to_list())
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.DatetimeIndex(values, tz="UTC").tz_convert(zone).array
    return values
