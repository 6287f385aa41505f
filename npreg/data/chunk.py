"""Some rows of a model, and the weighted least-squares problem that a likelihood makes of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.data.series import Timeline, Whitening
from npreg.parallel import dot, vectorised


@dataclass(frozen=True, eq=False)
class Chunk:
    columns: Columns
    y: Array
    weights: Array  # the inverse variance of each row, times its frequency
    offset: Array | None = None
    frequencies: Array | None = None
    timeline: Timeline | None = None
    place: slice | None = None  # among all the rows; None if these are all

    @property
    def counts(self) -> Any:
        """How many observations each row stands for."""
        return 1.0 if self.frequencies is None else self.frequencies

    @property
    def observations(self) -> float:
        return len(self.y) if self.frequencies is None else float(self.frequencies.sum())

    @property
    def unit_weights(self) -> Array:
        """The weight of one of a row's observations."""
        return self.weights if self.frequencies is None else self.weights / self.frequencies

    def total(self, values: Array) -> float:
        """The sum over the observations."""
        return float(values.sum()) if self.frequencies is None else dot(self.frequencies, values)

    def own(self, values: Array | Callable[[Chunk], Array]) -> Array:
        """This chunk's share of one value for each of all the rows, as `RowSource.map` gives."""
        if callable(values):
            return values(self)
        return values if self.place is None else values[..., self.place]

    def take(self, rows: slice | Array) -> Chunk:
        columns = {key: column[..., rows] for key, column in self.columns.items()}
        offset, frequencies = (v if v is None else v[rows] for v in (self.offset, self.frequencies))
        place = rows if isinstance(rows, slice) else None
        return Chunk(columns, self.y[rows], self.weights[rows], offset, frequencies, None, place)

    def less_offset(self, values: Array) -> Array:
        return values if self.offset is None else values - self._shift(values)

    def plus_offset(self, values: Array) -> Array:
        return values if self.offset is None else values + self._shift(values)

    def _shift(self, values: Array) -> Any:
        """Of several linear predictors, the first has the offset."""
        offset: Any = self.offset
        return offset if values.ndim == 1 else np.eye(len(values), 1) * offset


@dataclass(frozen=True, eq=False)
class Working:
    """A response to smooth, less any offset, and its precision up to a common scale."""

    weights: Array
    response: Array
    whitening: Whitening | None = None  # includes the weights
    weight_slopes: Array | None = None  # how each weight moves with its linear predictor
    units: Array | None = None  # how many trials or copies each row is the mean of
    scatter: Array | None = None  # their weighted sum of squares about it

    @cached_property
    def _sums(self) -> tuple[float, float]:
        return weighted_sums(self.response, self.weights)

    @property
    def total_weight(self) -> float:
        return self._sums[0]

    @property
    def mean(self) -> float:
        return self._sums[1] / self._sums[0]

    def at(self, chunk: Chunk) -> Working:
        if chunk.place is None:
            return self
        units, scatter = (v if v is None else chunk.own(v) for v in (self.units, self.scatter))
        weights, response = chunk.own(self.weights), chunk.own(self.response)
        return Working(weights, response, units=units, scatter=scatter)

    def whiten(self, values: Array) -> Array:
        if self.whitening is None:
            return np.sqrt(self.weights) * values
        previous, own, lag = self.whitening
        return own * values + lag * values[previous]

    def precision_times(self, values: Array) -> Array:
        if self.whitening is None:
            return self.weights * values
        (previous, own, lag), white = self.whitening, self.whiten(values)
        return own * white + np.bincount(previous, lag * white, len(values))

    def sum_of_squares(self, values: Array) -> float:
        return dot(values, self.precision_times(values))

    def misfit(self, eta: Array) -> float:
        """The working rss where the likelihood was linearised: at `eta`, less any offset."""
        return self.sum_of_squares(self.response - eta)


@vectorised
def weighted_sums(y: Array, weights: Array) -> tuple[float, float]:
    """Of 1 and of y, in one pass."""
    total = weighted = 0.0
    for i in range(len(y)):
        total, weighted = total + weights[i], weighted + weights[i] * y[i]
    return total, weighted
