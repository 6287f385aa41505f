"""Stateful transforms, such as center() and bs(), which learn from the rows of the fit alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.partitioned import Gathered
from npreg.formula.variables import data_size, imported


class Transform:
    def __init__(self, function: Any) -> None:
        self._factory = function.__patsy_stateful_transform__
        self._learned: Any = None
        self._row_shape: tuple[int, ...] = ()
        self._in_days = True  # older fits learned from times in whatever unit they were stored in
        self._sample: tuple[Array, list[Any], dict[str, Any]] | None = None
        #: Set only to read the partitions of a fit, where a value beyond is in a dropped row.
        self.ends: Array | None = None

    @property
    def is_of_moments(self) -> bool:
        """Whether it learns no more than a mean and a variance."""
        return self._factory.__name__.strip("_") in ("Center", "Standardize")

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
        } | ({} if self.ends is None else {"ends": self.ends})

    def restore(self, state: Any) -> None:
        if isinstance(state, dict):
            self._learned, self._row_shape = self._factory(), state["row_shape"]
            self._learned.__dict__ = dict(state["attributes"])
            self._in_days, self.ends = state.get("in_days", False), state.get("ends")
        elif state is not None:
            self.learn(*imported(state[:3]))
            self._in_days = any(state[3:])

    def learn(self, x: Array, args: list[Any], options: dict[str, Any]) -> None:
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
        if self.ends is not None:
            x = x.clip(*self.ends)
        if learn:
            self.learn(x[usable], list(args), options)
        result = np.full((len(x), *self._row_shape), np.nan)
        if usable.any():
            result[usable] = self._learned.transform(x[usable], *args, **options)
        return result


class Recorder(Transform):
    """Takes a transform's place, to see what one partition would give it."""

    def __init__(self) -> None:
        pass

    def apply(
        self, values: Any, args: Any, options: dict[str, Any], rows: Array | None, learn: bool
    ) -> Array:
        self._given = x, _, _ = np.asarray(_in_days(values), dtype=float), list(args), options
        return np.where(np.isfinite(x).reshape(len(x), -1).all(axis=1), 0.5, np.nan)

    def summary(self, rows: Array | None, transform: Transform) -> Seen:
        x, *call = self._given
        x = x if rows is None else x[rows]
        ends = np.array([x.min(axis=0), x.max(axis=0)])
        values = None if transform.is_of_moments else Gathered.of(x.T)
        return Seen(call, len(x), x.mean(axis=0), len(x) * x.var(axis=0), ends, values)


@dataclass(frozen=True, eq=False)
class Seen:
    """What a transform is given, in a form that adds over partitions."""

    call: list[Any]  # its other arguments, and its options
    count: int
    mean: Any
    squares: Any  # about that
    ends: Array
    values: Gathered | None

    def __add__(self, other: Seen) -> Seen:
        """The squares merge as in Chan, Golub and LeVeque (1983)."""
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * self.count * other.count / count
        ends = np.array(
            [np.minimum(self.ends, other.ends)[0], np.maximum(self.ends, other.ends)[1]]
        )
        values = self.values and other.values and self.values + other.values
        return Seen(self.call, count, self.mean + gap * other.count / count, squares, ends, values)

    def teach(self, transform: Transform) -> None:
        args, options = self.call
        if self.values is None:  # two values that have the same moments
            ddof = options.get("ddof", sum(args[2:3]))
            reach = np.sqrt(self.squares / (self.count - ddof) * (1 - ddof / 2))
            x = np.array([self.mean - reach, self.mean + reach])
        elif len(x := self.values.values.T) < self.count:
            x = np.concatenate([x, self.ends])
        transform.learn(x, args, options)


def _in_days(values: Any) -> Any:
    kind = getattr(getattr(values, "dtype", None), "kind", "")
    if kind == "M":
        values = pd.to_datetime(pd.Index(values), utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
    return pd.TimedeltaIndex(values) / pd.Timedelta(days=1) if kind in ("m", "M") else values
