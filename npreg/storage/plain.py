"""Python values as JSON and arrays. Anything but a JSON scalar or a list is a one-key dict."""

import datetime
import sys
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.variables import Import
from npreg.linalg.matrices import matrices
from npreg.zones import readable_zone, zone_name


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self.objects: list[Any] = []  # what has no plain form, and can only be left to pickle
        self._seen: dict[int, tuple[Array, str]] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.datetime64 | np.timedelta64):
            return {"scalar": self(np.array([value]))}
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return list(map(self, value))
        kind, content = self._tagged(value)
        return {kind: content}

    def _tagged(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, tuple | set | frozenset | range):
            return "set" if isinstance(value, set | frozenset) else "tuple", self(list(value))
        if isinstance(value, dict):
            return "dict", [[self(key), self(item)] for key, item in value.items()]
        if isinstance(value, np.ndarray):
            if value.dtype.hasobject:
                return "objects", self(value.tolist())
            name = self._seen.setdefault(id(value), (value, f"array{len(self._seen)}"))[1]
            self.arrays[name] = value
            return "array", name
        if hasattr(value, "tocsr"):
            rows = value.tocsr()
            return "sparse", self([(rows.data, rows.indices, rows.indptr), rows.shape])
        if isinstance(value, pd.Index):
            return "index", [*self._index(value), self(list(value.names))]
        if isinstance(value, pd.Series):
            return "series", self([pd.Index(value), value.index])
        if isinstance(value, pd.api.extensions.ExtensionArray):
            return "extension", self(pd.Index(value))
        if value is pd.NA or value is pd.NaT:
            return "missing", None
        if isinstance(value, datetime.datetime | datetime.timedelta | pd.Period | pd.Interval):
            return "scalar", self(pd.Index([value]))
        if isinstance(value, datetime.date):
            return "date", value.isoformat()
        if isinstance(value, ModuleType):
            return "import", [value.__name__, ""]
        if (place := _import_path(value)) is not None:
            return "import", place
        self.objects.append(value)
        return "object", len(self.objects) - 1

    def _index(self, index: pd.Index) -> list[Any]:
        if isinstance(index, pd.RangeIndex):
            return ["range", [index.start, index.stop, index.step]]
        if isinstance(index, pd.MultiIndex):
            return ["multi", self([index.get_level_values(i) for i in range(index.nlevels)])]
        if isinstance(index, pd.CategoricalIndex):
            index = index.remove_unused_categories()  # they may name rows that were left out
            return ["categorical", self([np.asarray(index.codes), index.categories, index.ordered])]
        if isinstance(index, pd.IntervalIndex):
            return ["interval", self([index.left, index.right, index.closed])]
        if isinstance(index, pd.PeriodIndex):
            return ["period", self([index.asi8, index.freqstr])]
        if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
            return ["zoned", self([index.tz_convert(None), zone_name(index.tz) or "UTC"])]
        # Beside a missing value, numpy would round large integers to floats.
        is_exact = isinstance(index.dtype, np.dtype) or not index.hasnans
        return ["values", self([index.to_numpy(None if is_exact else object), str(index.dtype)])]


def _import_path(value: Any) -> list[str] | None:
    name = getattr(value, "__qualname__", getattr(value, "__name__", ""))
    homes = [getattr(value, "__module__", ""), "numpy", "scipy.special", "patsy"]
    for home in homes if isinstance(name, str) and name else []:
        if home != "__main__" and getattr(sys.modules.get(home), name, None) is value:
            return [home, name]
    return None


def _plain_index(values: Array, dtype: str) -> pd.Index:
    try:
        known = pd.api.types.pandas_dtype("object" if dtype == "str" else dtype)
    except (TypeError, ValueError, NotImplementedError, ImportError):
        known = object  # an Arrow type that pandas cannot read from its name, or not here
    return pd.Index(values, dtype=known, tupleize_cols=False).infer_objects()


_INDEXES: dict[str, Any] = {
    "range": pd.RangeIndex,
    "multi": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "categorical": lambda *parts: pd.CategoricalIndex(pd.Categorical.from_codes(*parts)),
    "interval": pd.IntervalIndex.from_arrays,
    "period": lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq),
    "zoned": lambda utc, zone: utc.tz_localize("UTC").tz_convert(readable_zone(zone) or "UTC"),
    "values": _plain_index,
}


def decode(value: Any, arrays: Any, objects: list[Any]) -> Any:
    """Nothing is imported: a module or a function comes back as an `Import`."""
    if isinstance(value, list):
        return [decode(item, arrays, objects) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    content = decode(content, arrays, objects)
    readers = {
        "tuple": tuple,
        "set": set,
        "dict": dict,
        "array": arrays.__getitem__,
        "sparse": lambda parts: matrices(is_sparse=True).of(*parts),
        "objects": lambda items: np.fromiter(items, object, len(items)),
        "index": lambda parts: _INDEXES[parts[0]](*parts[1]).set_names(parts[2]),
        "series": lambda parts: pd.Series(parts[0].array, parts[1]),
        "extension": lambda index: index.array,
        "missing": lambda _: pd.NA,
        "scalar": lambda values: values[0],
        "date": datetime.date.fromisoformat,
        "import": lambda place: Import(*place),
        "object": objects.__getitem__,
    }
    return readers[kind](content)
