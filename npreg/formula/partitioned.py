"""The rows of a Dask DataFrame. Only summaries of them, and a seeded sample, reach the client."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.source import CACHED_ROWS, InMemory, Summary, Survey, add
from npreg.formula.partitions import Partitions, no_rows
from npreg.limits import MOST_GATHERED
from npreg.parallel import chunks

#: From a partition, the rows that the model uses and their labels; None if there are none.
Reader = Callable[[pd.DataFrame], tuple[Chunk, pd.Index] | None]


@dataclass(frozen=True, eq=False)
class Partitioned:
    partitions: Partitions
    read: Reader
    survey: Survey
    sample: InMemory  # with the ends of each range, and a row of each level

    def reduce(self, summarise: Callable[[Chunk], Summary], size: int = CACHED_ROWS) -> Summary:
        read = self.read

        def of_partition(table: pd.DataFrame, number: int) -> Any:
            if (found := read(table)) is None:
                return None
            return functools.reduce(add, map(summarise, _chunks(found[0], size)))

        return self.partitions.reduce(of_partition)

    def map(self, function: Callable[[Chunk], Array], size: int = CACHED_ROWS) -> Any:
        """The function itself stands for its values, which no one place can hold."""
        return function

    def gather(self, lines: Callable[[Chunk], Array], is_set: bool = False) -> Array:
        def summarise(chunk: Chunk) -> Gathered:
            return Gathered.of(lines(chunk), is_set)

        return self.reduce(summarise, self.survey.rows).values

    def lazy(self, values: Callable[[Chunk], Array], labelled: Callable[[Array, Any], Any]) -> Any:
        """A Dask Series or DataFrame, each of whose partitions is `labelled` values and labels."""
        read, few = self.read, self.sample.whole.take(slice(0, 1))
        like = labelled(values(few), pd.RangeIndex(1)).iloc[:0]
        like.index = no_rows(self.partitions.frame).index

        def of_partition(table: pd.DataFrame) -> Any:
            if not len(table) or (found := read(table)) is None:
                return like
            parts = [values(chunk) for chunk in _chunks(found[0], CACHED_ROWS)]
            return labelled(np.concatenate(parts, axis=-1), found[1])

        return self.partitions.map(of_partition, like)

    def used(self) -> Any:
        """The model's columns on its rows, as a Dask DataFrame."""
        read = self.read

        def kept(table: pd.DataFrame) -> pd.DataFrame:
            found = len(table) and read(table.reset_index(drop=True))
            return table.iloc[found[1] if found else slice(0)]

        return self.partitions.map(kept, no_rows(self.partitions.frame))

    @property
    def whole(self) -> NoReturn:
        raise ValueError(
            "this needs all the rows at once, and those of a Dask DataFrame stay in their "
            "partitions; use a sample in pandas, as the new data or for the fit"
        )

    def replaced(self, **changes: Any) -> Partitioned:
        """The new values are functions of a chunk. The survey's sums become estimates."""
        read, before = self.read, self.sample

        def changed(chunk: Chunk) -> Chunk:
            values: dict[str, Any] = {name: chunk.own(own) for name, own in changes.items()}
            return replace(chunk, **values)

        def read_changed(table: pd.DataFrame) -> tuple[Chunk, pd.Index] | None:
            return (found := read(table)) and (changed(found[0]), found[1])

        sample = InMemory(changed(before.whole))
        weight = self.survey.weight * sample.survey.weight / before.survey.weight
        survey = self.survey._replace(weight=weight, mean=sample.survey.mean)
        return Partitioned(self.partitions, read_changed, survey, sample)


def _chunks(whole: Chunk, size: int) -> Any:
    return map(whole.take, chunks(len(whole.y), size))


@dataclass(frozen=True, eq=False)
class Gathered:
    """Values, with the rows on their last axis. Beyond `MOST_GATHERED`, those of the least keys are
    kept, which is a uniform sample. In a set, equal values have equal keys and count once."""

    values: Array
    keys: Array
    is_set: bool

    @classmethod
    def of(cls, values: Array, is_set: bool = False) -> Gathered:
        keys = pd.util.hash_array(values.reshape(-1, values.shape[-1])[0] + 0.0)
        if not is_set:
            keys = np.random.default_rng(keys.sum()).integers(
                2**63, size=len(keys), dtype=np.uint64
            )
        return cls(values, keys, is_set).trimmed()

    def __add__(self, other: Gathered) -> Gathered:
        values, keys = np.concatenate([self.values, other.values], -1), np.r_[self.keys, other.keys]
        if self.is_set:
            keys, firsts = np.unique(keys, return_index=True)
            values = values[..., firsts]
        return Gathered(values, keys, self.is_set).trimmed()

    def trimmed(self) -> Gathered:
        if len(self.keys) <= MOST_GATHERED:
            return self
        kept = self.keys < np.partition(self.keys, MOST_GATHERED)[MOST_GATHERED]
        return Gathered(self.values[..., kept], self.keys[kept], self.is_set)
