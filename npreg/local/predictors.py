"""The predictors of a local term, with what is learned from them once."""

from collections.abc import Sequence

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.local.points import NOTHING, Tallies, overlap

_SAMPLE = 2000  # values enough to place the bulk
_TIE = 1e-10  # of the spread: far above rounding, and far below any measurement
_JITTER = 1e-9  # a bulk this narrow is itself one jittered value


def tie_gap(values: Array, low: float, high: float) -> float:
    """It goes by the spread of the bulk, so that a far outlier does not merge the other values."""
    sample = np.sort(values[:: 1 + len(values) // _SAMPLE])
    for trimmed in (len(sample) // 4, len(sample) // 20):
        first, last = sample[trimmed], sample[-1 - trimmed]
        size = max(abs(first), abs(last))
        if last - first > _JITTER * min(high - low, max(size, 1.0)):
            return float(2 * _TIE * (last - first) + 2 * np.spacing(size))
    return float(_TIE * (high - low) + 2 * np.spacing(size))


class Predictors:
    """Row i counts as ``frequencies[i]`` copies of itself, a whole number of at least 1. The
    weights that go with these predictors are then the totals over those copies."""

    def __init__(
        self,
        columns: tuple[Array, ...],
        frequencies: Array | None = None,
        bounds: Sequence[tuple[float, float]] = (),
    ) -> None:
        self.columns = columns
        self.frequencies = None if frequencies is None else np.ascontiguousarray(frequencies, float)
        self.dimension = len(columns)
        self.count = len(columns[0])
        self.observations = (
            self.count if frequencies is None else round(frequencies.sum(dtype=float))
        )
        bounds = bounds or [(column.min(), column.max()) for column in columns]
        self.lower, self.upper = map(np.array, zip(*bounds))

    @property
    def points(self) -> Array:
        return self.columns[0][None] if self.dimension == 1 else np.array(self.columns)

    @property
    def tallies(self) -> Tallies:
        return Tallies(NOTHING if self.frequencies is None else self.frequencies)

    @cached_property
    def order(self) -> Array:
        """The rows, in order of the first predictor."""
        return np.argsort(self.columns[0])

    @cached_property
    def ranks(self) -> Array | None:
        """The observations up to and including each row in that order, if there are frequencies."""
        return None if self.frequencies is None else np.cumsum(self.frequencies[self.order])

    @cached_property
    def sorted_columns(self) -> list[Array]:
        return [np.sort(column) for column in self.columns]

    def distances(self, at: Array, units: Array) -> Array:
        """From each point to the nearest row, with a unit of length for each predictor."""
        if self.dimension == 1:
            line = self.sorted_columns[0]
            after = line.searchsorted(at[0]).clip(1, self.count - 1)
            return np.minimum(abs(line[after] - at[0]), abs(line[after - 1] - at[0])) / units[0]
        from scipy.spatial import KDTree

        return KDTree((self.points.T - self.lower) / units).query((at.T - self.lower) / units)[0]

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
        trim, scales = -(-self.observations // 10), []
        for column, tie in zip(self.columns, self.ties):
            trimmed = self._deviation(column, trim) if self.observations > 2 * trim + 1 else 0.0
            scales.append(trimmed if trimmed > tie else self._deviation(column, 0))
        return np.array(scales)

    def _deviation(self, column: Array, trim: int) -> float:
        stop = self.observations - trim
        if self.frequencies is None:
            return float(np.sort(column)[trim:stop].std(ddof=1))
        order = np.argsort(column)
        values, copies = column[order], overlap(self.frequencies[order], trim, stop)
        squares = (values - np.average(values, weights=copies)) ** 2
        return float(np.sqrt((copies * squares).sum() / (stop - trim - 1)))
