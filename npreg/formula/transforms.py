"""Stateful transforms, such as center() and bs(), which learn from the rows of the fit alone."""

from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.variables import data_size, imported


class Transform:
    def __init__(self, function: Any) -> None:
        self._factory = function.__patsy_stateful_transform__
        self._learned: Any = None
        self._row_shape: tuple[int, ...] = ()
        self._in_days = True  # older fits learned from times in whatever unit they were stored in
        self._sample: tuple[Array, list[Any], dict[str, Any]] | None = None

    def state(self, rows: bool) -> Any:
        """What was learned; or, where that is not plain data, the sample to learn it from again."""
        if self._sample is not None and not rows:
            raise ValueError(
                f"what {type(self._learned).__name__} learns is not plain data, so the fit can be "
                "saved only with its rows"
            )
        if self._sample is not None or self._learned is None:
            return self._sample and (*self._sample, self._in_days)
        return {
            "attributes": vars(self._learned),
            "row_shape": self._row_shape,
            "in_days": self._in_days,
        }

    def restore(self, state: Any) -> None:
        if isinstance(state, dict):
            self._learned, self._row_shape = self._factory(), state["row_shape"]
            self._learned.__dict__ = dict(state["attributes"])
            self._in_days = state.get("in_days", False)
        elif state is not None:
            self._learn(*imported(state[:3]))
            self._in_days = any(state[3:])

    def _learn(self, x: Array, args: list[Any], options: dict[str, Any]) -> None:
        learned = self._learned = self._factory()
        learned.memorize_chunk(x, *args, **options)
        learned.memorize_finish()
        attributes = getattr(learned, "__dict__", None)
        for name, value in (attributes or {}).items():
            # Patsy sums in long doubles, which differ from one platform to the next.
            if getattr(value, "dtype", None) is np.dtype(np.longdouble):
                setattr(learned, name, value.astype(float))
        is_plain = attributes is not None and data_size(attributes) < np.inf
        self._sample = None if is_plain else (x, args, options)
        self._row_shape = np.shape(learned.transform(x[:1], *args, **options))[1:]

    def apply(
        self, values: Any, args: Any, options: dict[str, Any], rows: Array | None, learn: bool
    ) -> Array:
        """NaN where a value is missing, and outside the mask `rows`."""
        x = np.asarray(_in_days(values) if self._in_days else values, dtype=float)
        usable = np.isfinite(x).all(axis=tuple(range(1, x.ndim)))
        if rows is not None:
            usable &= rows
        if learn:
            self._learn(x[usable], list(args), options)
        result = np.full((len(x), *self._row_shape), np.nan)
        if usable.any():
            result[usable] = self._learned.transform(x[usable], *args, **options)
        return result


def _in_days(values: Any) -> Any:
    kind = getattr(getattr(values, "dtype", None), "kind", "")
    if kind == "M":
        values = pd.to_datetime(pd.Index(values), utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return pd.TimedeltaIndex(values) / pd.Timedelta(days=1) if kind in ("m", "M") else values
