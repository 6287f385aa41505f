"""The predictors of a local term, with what is learned from them once."""

from functools import cached_property

import numpy as np

from npreg.arrays import Array


class Predictors:
    def __init__(self, columns: tuple[Array, ...]) -> None:
        self.columns = columns
        self.dimension = len(columns)
        self.count = len(columns[0])
        self.lower = np.array([column.min() for column in columns])
        self.upper = np.array([column.max() for column in columns])

    @cached_property
    def points(self) -> Array:
        return self.columns[0][None] if self.dimension == 1 else np.array(self.columns)

    @cached_property
    def order(self) -> Array:
        """The rows, in order of the first predictor."""
        return np.argsort(self.columns[0])

    @cached_property
    def sorted_columns(self) -> list[Array]:
        return [np.sort(column) for column in self.columns]

    @cached_property
    def ties(self) -> Array:
        """Gaps this small are rounding or jitter, not information about a slope."""
        gaps = []
        for column, low, high in zip(self.columns, self.lower, self.upper):
            sample = np.sort(column[:: 1 + self.count // 2000])
            bulk = sample[-1 - len(sample) // 20] - sample[len(sample) // 20]
            spread = bulk if bulk > 1e-9 * (high - low) else high - low
            gaps.append(1e-10 * spread + 2 * np.spacing(max(abs(low), abs(high))))
        return np.array(gaps)

    @cached_property
    def scales(self) -> Array:
        """Standard deviations without the outer 10% at each end, as R's loess scales by."""
        trim = -(-self.count // 10)
        scales = []
        for column, tie in zip(self.sorted_columns, self.ties):
            middle = column[trim:-trim]
            trimmed = middle.std(ddof=1) if len(middle) > 1 else 0.0
            scales.append(trimmed if trimmed > tie else column.std(ddof=1))
        return np.array(scales)
