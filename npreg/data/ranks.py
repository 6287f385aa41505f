"""Quantiles of values that may each stand for several observations."""

from __future__ import annotations

from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property

#: The median and the mean of the absolute value of a standard normal variable.
_MEDIAN_SIZE, _MEAN_SIZE = 0.6744897501960817, 0.7978845608028654


class Sample:
    def __init__(self, values: Array, counts: Array | float) -> None:
        self.values, self.counts = values, counts * np.ones(len(values))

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

    @cached_property
    def spread(self) -> float:
        """A resistant estimate of the sd, or a plain one if most values are tied."""
        sizes = np.abs(self.values - self.median)
        return Sample(sizes, self.counts).median / _MEDIAN_SIZE or self.mean(sizes) / _MEAN_SIZE
