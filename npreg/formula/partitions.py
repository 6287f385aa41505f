"""Work on the partitions of a Dask DataFrame. Dask schedules it, retries it and shows it."""

from __future__ import annotations

import functools
import io
import pickle
import uuid
from collections.abc import Callable
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd
from numba.core.dispatcher import Dispatcher

from npreg.caching import cached_property
from npreg.data.source import NoRows, add
from npreg.parallel import on_one_thread

#: So many summaries are merged at a time.
_BRANCHES = 8


def is_partitioned(data: Any) -> bool:
    return hasattr(data, "to_delayed") and hasattr(data, "npartitions")


def no_rows(frame: Any) -> pd.DataFrame:
    """The columns and the index, with their types."""
    from dask.dataframe.utils import make_meta

    return make_meta(frame)


class Partitions:
    def __init__(self, frame: Any) -> None:
        self.frame = frame

    @cached_property
    def _parts(self) -> list[Any]:
        import dask

        with dask.config.set({"optimization.tune.active": False}):  # which would renumber them
            return list(self.frame.to_delayed())

    def reduce(self, summarise: Callable[[pd.DataFrame, int], Any]) -> Any:
        """One pass. A summary is of a partition and its number; None is that of no rows."""
        from dask import delayed

        task = delayed(Task(summarise), traverse=False)
        level = [delayed(_summarise)(task, part, i) for i, part in enumerate(self._parts)]
        while len(level) > 1:
            starts = range(0, len(level), _BRANCHES)
            level = [delayed(_merge)(*level[i : i + _BRANCHES]) for i in starts]
        return level[0].compute()

    def map(self, function: Callable[[pd.DataFrame], Any], like: Any) -> Any:
        """A lazy Series or DataFrame, of the same kind as `like`."""
        return self.frame.map_partitions(Task(function), meta=like.iloc[:0], enforce_metadata=False)


def _summarise(task: Task, table: pd.DataFrame, number: int) -> Any:
    try:
        return task(table, number) if len(table) else None
    except ValueError as error:
        raise ValueError(f"in partition {number}, {getattr(error, 'message', error)}") from None


def _merge(*summaries: Any) -> Any:
    found = [summary for summary in summaries if summary is not None]
    return functools.reduce(add, found) if found else None


class Task:
    """A function that goes to the workers without the rows that its objects refer to."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._token = function, uuid.uuid4().hex

    def __call__(self, *arguments: Any) -> Any:
        with on_one_thread():
            return self._function(*arguments)

    def __dask_tokenize__(self) -> str:
        return self._token

    @cached_property
    def packed(self) -> bytes:
        from cloudpickle import Pickler

        class Packer(Pickler):
            def reducer_override(self, value: Any) -> Any:
                return _replacement(value) or super().reducer_override(value)

        Packer(file := io.BytesIO()).dump(self._function)
        return file.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self.packed, self._token)


def _unpacked(packed: bytes, token: str) -> Task:
    task = Task(pickle.loads(packed))
    vars(task).update(packed=packed, _token=token)
    return task


def _replacement(value: Any) -> tuple[Any, ...] | None:
    if isinstance(value, WeakKeyDictionary):  # a cache
        return WeakKeyDictionary, ()
    if isinstance(value, Dispatcher) and value.__module__.startswith("npreg."):
        return _compiled, (value.__module__, value.py_func.__name__)  # cached on the disk
    if hasattr(type(value), "replaced") and not isinstance(value, NoRows):
        return NoRows, (value.survey._replace(sample=()),)
    return None


def _compiled(module: str, name: str) -> Any:
    return getattr(import_module(module), name)
