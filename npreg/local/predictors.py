"""The predictors of a local term, with what is learned from them once."""

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property


def tie_gap(values: Array, low: float, high: float) -> float:
    """It goes by the spread of the bulk, so that a far outlier does not merge the other values."""
    sample = np.sort(values[:: 1 + len(values) // 2000])
    for trimmed in (len(sample) // 4, len(sample) // 20):
        first, last = sample[trimmed], sample[-1 - trimmed]
        size = max(abs(first), abs(last))
        # Otherwise the bulk is itself one jittered value.
        if last - first > 1e-9 * min(high - low, max(size, 1.0)):
            return float(2e-10 * (last - first) + 2 * np.spacing(size))
    return float(1e-10 * (high - low) + 2 * np.spacing(size))


class Predictors:
    def __init__(self, columns: tuple[Array, ...]) -> None:
        self.columns = columns
        self.dimension = len(columns)
        self.count = len(columns[0])
        self.lower = np.array([column.min() for column in columns])
        self.upper = np.array([column.max() for column in columns])

    @property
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
        return np.array(list(map(tie_gap, self.columns, self.lower, self.upper)))

    @cached_property
    def least_gaps(self) -> Array:
        gaps = map(np.diff, self.sorted_columns)
        return np.array([gap[gap > tie].min(initial=np.inf) for gap, tie in zip(gaps, self.ties)])

    @cached_property
    def scales(self) -> Array:
        """Standard deviations without the outer 10% at each end, as R's loess scales by."""
        trim = -(-self.count // 10)
        scales = []
        for column, tie in zip(map(np.sort, self.columns), self.ties):
            middle = column[trim:-trim]
            trimmed = middle.std(ddof=1) if len(middle) > 1 else 0.0
            scales.append(trimmed if trimmed > tie else column.std(ddof=1))
        return np.array(scales)
