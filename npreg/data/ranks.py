"""Quantiles of values that may each stand for several observations."""

from __future__ import annotations

from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property

#: The median and the mean of the absolute value of a standard normal variable.
_MEDIAN_SIZE, _MEAN_SIZE = 0.6744897501960817, 0.7978845608028654


class Sample:
    """If the values are residuals, `responses` show which rows could all be fitted exactly."""

    def __init__(self, values: Array, counts: Array | float, responses: Any = None) -> None:
        self.values, self.counts = values, counts * np.ones(len(values))
        self.responses = values if responses is None else responses

    @cached_property
    def _ordered(self) -> tuple[Array, Array]:
        order = np.argsort(self.values)
        return self.values[order], np.cumsum(self.counts[order])

    def quantiles(self, levels: Any) -> Any:
        """numpy's, of the values repeated."""
        values, ends = self._ordered
        below, share = np.divmod(np.multiply(levels, ends[-1] - 1), 1)
        low, high = (values.take(ends.searchsorted(below + k), mode="clip") for k in (1, 2))
        return low + share * (high - low)

    def mean(self, values: Array) -> float:
        """Of one value for each of these."""
        return float(np.average(values, weights=self.counts))

    @cached_property
    def median(self) -> float:
        return float(self.quantiles(0.5))

    def tied(self, low: float = -np.inf, high: float = np.inf) -> float:
        """Of the observations in this range, the share that repeat the commonest response."""
        is_inside = (self.values >= low) & (self.values <= high)
        if not is_inside.any():
            return 0.0
        kinds = np.unique(self.responses[is_inside], return_inverse=True)[1]
        totals = np.bincount(kinds, self.counts[is_inside])
        return float(max(totals.max() - 1, 0) / totals.sum())

    @cached_property
    def spread(self) -> float:
        """A resistant estimate of the sd, from the rows that are not tied."""
        sizes = np.abs(self.values - self.median)
        typical = float(Sample(sizes, self.counts).quantiles((1 + self.tied()) / 2))
        return typical / _MEDIAN_SIZE or self.mean(sizes) / _MEAN_SIZE
