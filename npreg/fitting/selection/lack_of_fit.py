"""Is there signal left in the residuals along a term's predictors, and at what resolution?"""

from functools import partial
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.fitting.selection.duplicates import count_distinct
from npreg.parallel import compiled, run_chunks
from npreg.splines.basis import Basis, wrap
from npreg.terms.options import Smooth, SplineOptions

#: The finest bins hold at least this many rows, and are at most so many.
_ROWS_A_BIN, _MOST_BINS = 4, 16_384


class LackOfFit(NamedTuple):
    statistic: float  # standard normal, roughly, if nothing is left
    pvalue: float  # allowing for the search over resolutions
    widths: list[float]  # of the typical bin along each predictor, where the signal is clearest
    bins: int = 1  # their number along each predictor


class ResidualBins:
    """Nested quantile bins of a term's predictors, within each level of any by= factor."""

    def __init__(self, term: Smooth[SplineOptions], columns: Columns) -> None:
        self._term, self._columns = term, columns
        self._groups = max(1, len(term.levels))
        finest = min(len(columns[term.keys[0]]) / _ROWS_A_BIN, _MOST_BINS) / self._groups
        self._depth = max(1, int(np.log2(finest + 1)) // len(term.options.predictors))

    @cached_property
    def _layout(self) -> tuple[Array, list[Array], list[int]]:
        """The finest bin of each row, the edges, and the number of distinct values."""
        options, columns, count = self._term.options, self._columns, 2**self._depth
        cells = np.zeros(len(columns[options.predictors[0]]), np.uint32)
        if options.by is not None and self._term.levels:
            cells[:] = columns[options.by]
        edges, distinct = [], []
        for key, period in zip(options.predictors, options.period):
            x = wrap(columns[key], columns[key].min(), period) if period else columns[key]
            ordered = np.sort(x)
            edges.append(ordered[np.arange(count + 1, dtype=np.int64) * (len(x) - 1) // count])
            distinct.append(count_distinct(ordered))
            run_chunks(partial(_subdivide, cells, x, *_locator(edges[-1])), len(x))
        return cells, edges, distinct

    @property
    def distinct(self) -> list[int]:
        return self._layout[2]

    def test(self, scores: Array) -> LackOfFit:
        """Zheng's (1996) test at each resolution, which holds under non-constant variance.

        `scores` are the residuals times their weights.
        """
        from scipy.special import chdtrc

        (cells, edges, _), depth, by = self._layout, self._depth, self._term.options.by
        if by is not None and not self._term.levels:
            scores = scores * (self._columns[by] - self._term.by_origin)
        dimension = len(edges)
        sums = np.zeros((self._groups * 2 ** (depth * dimension), 3))
        _add_powers(cells, scores, max(scores.max(), -scores.min()) or 1.0, sums)
        sums = sums.T.reshape(3, self._groups, *(2**depth,) * dimension)

        best, evidence = LackOfFit(0.0, 1.0, [np.inf] * dimension), -np.inf
        for level in range(depth, 0, -1):
            pairs = np.maximum(sums[1] ** 2 - sums[2], 0)
            if pairs.sum() > 1e-12:
                z = float((sums[0] ** 2 - sums[1]).sum() / np.sqrt(2 * pairs.sum()))
                freedom = pairs.sum() ** 3 / (pairs**1.5).sum() ** 2
                pvalue = float(chdtrc(freedom, max(freedom + z * np.sqrt(2 * freedom), 0)))
                if z > evidence:
                    gaps = [np.diff(edge[:: 2 ** (depth - level)]) for edge in edges]
                    widths = [_lower_median(g[g > 0]) for g in gaps]
                    evidence, best = z, LackOfFit(z, min(1.0, depth * pvalue), widths, 2**level)
            halved = sums.reshape(3, self._groups, *(2 ** (level - 1), 2) * dimension)
            sums = halved.sum(axis=tuple(range(3, 3 + 2 * dimension, 2)))
        return best


def _locator(edges: Array) -> tuple[Basis, Array, int]:
    """A basis whose intervals lie between the distinct edges, each one's bin, and the bin count."""
    distinct, first = np.unique(edges, return_index=True)
    beyond = distinct[-1] + (np.ptp(distinct) or abs(distinct[-1]) + 1)
    count = len(edges) - 1
    return (
        Basis(np.append(distinct, beyond), 1),
        np.minimum(first, count - 1).astype(np.uint32),
        count,
    )


def _subdivide(cells: Array, x: Array, basis: Basis, bins: Array, count: int, rows: slice) -> None:
    cells[rows] = cells[rows] * count + bins.take(basis.rows(x[rows]).columns[0])


@compiled
def _add_powers(cells: Array, scores: Array, unit: float, sums: Array) -> None:
    for i in range(len(cells)):
        score = scores[i] / unit
        sums[cells[i], 0] += score
        sums[cells[i], 1] += score**2
        sums[cells[i], 2] += score**4


def _lower_median(values: Array) -> float:
    return float(np.sort(values)[(len(values) - 1) // 2]) if len(values) else np.inf
