"""Which rows may have correlated errors: those of one cluster, or those that are near in time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.series import Timeline


class Clustering(NamedTuple):
    """Each row belongs to a unit: its cluster, or its place in time. Units that are k apart count
    as correlated with Bartlett's weight 1 - k / (lags + 1) (Newey and West 1987)."""

    codes: Any  # for each row, as `RowSource.map` gives them
    units: int
    lags: int = 0

    @classmethod
    def of(cls, *labels: Array) -> Clustering:
        """The clusters of the rows that agree in every label."""
        codes = np.zeros(len(labels[0]), np.intp)
        for own in labels:
            codes = np.unique(own, return_inverse=True)[1] + codes * len(own)
        distinct, codes = np.unique(codes, return_inverse=True)
        return cls(codes, len(distinct))

    @classmethod
    def along(cls, timeline: Timeline, lags: int) -> Clustering:
        """Empty units keep one series out of the reach of the next."""
        places = np.append(0, np.cumsum(1 + lags * np.isinf(timeline.steps)))
        return cls(places[np.argsort(timeline.order)], int(places[-1]) + 1, lags)

    def take(self, rows: Array) -> Clustering:
        codes = self.codes[rows]
        if not self.lags:
            return Clustering.of(codes)
        return Clustering(codes - codes.min(), int(np.ptp(codes)) + 1, self.lags)

    def bundled(self, most: int) -> Clustering:
        """At most so many clusters, each a run of units that is longer than the lags."""
        length = max(self.lags + 1, -(-self.units // most))
        if callable(codes := self.codes):
            return Clustering(lambda chunk: codes(chunk) // length, -(-self.units // length))
        return Clustering.of(codes // length)

    def summing(self, loads: Array, chunk: Chunk | None = None) -> Any:
        """The sparse matrix that adds up rows by unit, each times its load."""
        return summing(self.codes if chunk is None else chunk.own(self.codes), loads, self.units)

    def root(self, values: Array) -> Array:
        """From a value for each row (or a column of them) to terms whose squares add up to the
        estimated variance of their sum."""
        return windows(self.summing(np.ones(len(self.codes))) @ values, self.lags)


def summing(codes: Array, loads: Array, units: int) -> Any:
    from scipy import sparse

    return sparse.csc_array((loads, codes, np.arange(len(codes) + 1)), shape=(units, len(codes)))


def windows(values: Array, lags: int, padding: bool = True) -> Array:
    """Scaled sums of each `lags` + 1 neighbours, a root of Bartlett's weights. Without `padding`,
    its transpose."""
    if not lags:
        return values
    widths = [(1 + lags * padding, lags * padding)] + [(0, 0)] * (values.ndim - 1)
    totals = np.cumsum(np.pad(values, widths), axis=0)
    return (totals[lags + 1 :] - totals[: -lags - 1]) / np.sqrt(lags + 1)


class Dependence(NamedTuple):
    ways: tuple[Clustering, ...]  # two for two-way clusters
    name: str  # of the columns that give them
    is_corrected: bool  # whether to apply statsmodels' factor for small samples
    timeline: Timeline | None = None  # None for clusters
    cells: Clustering | None = None  # that two ways share, if their codes are not at hand

    @property
    def clusters(self) -> int | None:
        """Their number, in the way that has fewer."""
        return None if self.timeline else min(way.units for way in self.ways)

    @property
    def freedom(self) -> float:
        """The degrees of freedom of an estimated variance; for Bartlett's weights, Tukey's."""
        if self.clusters is not None:
            return self.clusters - 1.0
        rows, lags = len(self.ways[0].codes), self.ways[0].lags
        return max(rows * 3 * (lags + 1) / (2 * (lags + 1) ** 2 + 1) - 1, 1.0)

    def take(self, rows: Array) -> Dependence:
        """For the fit of some of the rows. The `timeline` stays that of them all."""
        return self._replace(ways=tuple(way.take(rows) for way in self.ways))

    def on(self, chunk: Chunk) -> Dependence:
        """With arrays of codes for these rows."""
        ways = tuple(way._replace(codes=chunk.own(way.codes)) for way in self.ways)
        return self._replace(ways=ways, cells=None)

    def clusterings(self) -> list[Clustering]:
        """Two ways count the cells that they share twice, so those come third, to be subtracted
        (Cameron, Gelbach and Miller 2011)."""
        if len(self.ways) == 1:
            return list(self.ways)
        return [*self.ways, self.cells or Clustering.of(*(way.codes for way in self.ways))]
