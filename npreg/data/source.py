"""Where a model's rows come from. Fitting sees them a chunk at a time, and keeps what adds."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Chunk, weighted_sums
from npreg.parallel import chunks, dot, map_threads

Summary = TypeVar("Summary")

#: Rows to a chunk. With so few, numpy's temporaries stay in cache.
CACHED_ROWS = 32_768

#: For a pass that makes no temporaries, and reads each column a few times.
_SURVEYED_ROWS = 8 * CACHED_ROWS

#: A sample has this many times the root of the rows. If a quarter are copies, it holds 25 pairs.
_SAMPLED = 10


class Survey(NamedTuple):
    """What a first pass learns."""

    rows: int
    observations: float  # the sum of the frequencies
    weight: float
    mean: float  # of y, weighted
    mean_offset: float
    has_offset: bool
    y_bounds: tuple[float, float]
    bounds: dict[str, tuple[float, float]]  # of each column that has one value a row
    sample: tuple[Chunk, ...] = ()  # seeded, and large enough to show whether rows were copied


class RowSource(Protocol):
    @property
    def survey(self) -> Survey: ...

    def reduce(self, summarise: Callable[[Chunk], Summary], size: int = CACHED_ROWS) -> Summary:
        """One pass: the sum of the summaries of chunks of about `size` rows.

        Summaries are numbers, arrays, lists (which join) or tuples of them. A series is never cut.
        """

    def map(self, function: Callable[[Chunk], Array], size: int = CACHED_ROWS) -> Any:
        """A value for each row. In memory it is an array; `Chunk.own` reads it from any source."""

    def gather(self, lines: Callable[[Chunk], Array], is_set: bool = False) -> Array:
        """Values with the rows on their last axis: all, or of very many a uniform sample. A set has
        one line, in which a chunk has no value twice."""

    @property
    def sample(self) -> InMemory:
        """Rows that stand for all. In memory they are all."""

    @property
    def whole(self) -> Chunk:
        """All the rows at once, for what needs their order or their neighbours."""

    def replaced(self, **changes: Any) -> RowSource:
        """The same rows, with other values for some fields of their chunks."""


def is_in_memory(rows: RowSource) -> bool:
    return isinstance(rows, InMemory | NoRows)


def add(total: Any, summary: Any) -> Any:
    if not isinstance(total, tuple):
        return total + summary
    return getattr(total, "_make", tuple)(map(add, total, summary))


class InMemory:
    def __init__(self, whole: Chunk) -> None:
        self.whole = whole

    def _each(self, function: Callable[[Chunk], Any], size: int) -> Any:
        whole = self.whole
        places = chunks(len(whole.y), size)
        if len(places) == 1 or whole.timeline is not None:
            return [function(whole)]
        return map_threads(lambda place: function(whole.take(place)), places)

    def reduce(self, summarise: Callable[[Chunk], Summary], size: int = CACHED_ROWS) -> Summary:
        return functools.reduce(add, self._each(summarise, size))

    def map(self, function: Callable[[Chunk], Array], size: int = CACHED_ROWS) -> Array:
        values = np.empty(len(self.whole.y))
        list(self._each(lambda chunk: np.copyto(chunk.own(values), function(chunk)), size))
        return values

    def gather(self, lines: Callable[[Chunk], Array], is_set: bool = False) -> Array:
        return lines(self.whole)

    @property
    def sample(self) -> InMemory:
        return self

    def replaced(self, **changes: Any) -> InMemory:
        return InMemory(replace(self.whole, **changes))

    @cached_property
    def survey(self) -> Survey:
        return survey_of(self)


def survey_of(rows: RowSource) -> Survey:
    def summarise(chunk: Chunk) -> tuple[Any, ...]:
        offset = 0.0 if chunk.offset is None else dot(chunk.weights, chunk.offset)
        sums, ends = weighted_sums(chunk.y, chunk.weights), _ends(chunk.y)
        lines = {key: c for key, c in chunk.columns.items() if c.ndim == 1} | {"": chunk.y}
        bounds = {key: ends if c is chunk.y else _ends(c) for key, c in lines.items()}
        totals = len(chunk.y), chunk.observations, *sums, offset, chunk.offset is not None
        return totals, [bounds], [_sample(chunk)]

    (count, observed, weight, y, offset, offsets), parts, sample = rows.reduce(
        summarise, _SURVEYED_ROWS
    )
    bounds = parts.pop()
    for part in parts:
        bounds = {key: _ends(np.array([*ends, *part[key]])) for key, ends in bounds.items()}
    means = y / weight, offset / weight
    ends = bounds.pop(""), bounds
    return Survey(count, float(observed), weight, *means, offsets > 0, *ends, tuple(sample))


def _sample(chunk: Chunk) -> Chunk:
    """Of few rows, all: drawing would cost more than it saves."""
    count, seed = len(chunk.y), chunk.place.start if chunk.place else 0
    if 4 * (size := int(_SAMPLED * count**0.5)) > count:
        return chunk
    return chunk.take(np.random.default_rng(seed).choice(count, size, replace=False, shuffle=False))


def _ends(values: Array) -> tuple[float, float]:
    """On few rows, argmin takes a fraction of the time of min."""
    return values[values.argmin()], values[values.argmax()]


class NoRows:
    """Stands in for the rows of a fit that was saved without them."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey

    def _refuse(self, *args: Any, **options: Any) -> NoReturn:
        raise ValueError(
            "this needs the rows of the fit, which are not saved with data=False or from a Dask "
            "DataFrame; it can still predict for new data, with bands, and give its coefficients "
            "and summary"
        )

    reduce = map = gather = replaced = _refuse
    whole: Any = property(_refuse)
    sample: Any = whole
