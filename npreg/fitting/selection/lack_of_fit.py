"""Is there signal left in the residuals along a term's predictors, and at what resolution?"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.selection.cells import Cells
from npreg.rounding import rounding_squares
from npreg.terms.options import Smooth

#: The finest bins hold at least this many rows, and are at most so many in all, or in each level.
_ROWS_A_BIN, _MOST_BINS, _BINS_A_LEVEL = 4, 16_384, 64

#: The p-value below which the residuals still hold signal.
_LEFT_OVER = 1e-3


class LackOfFit(NamedTuple):
    statistic: float  # standard normal, roughly, if nothing is left
    pvalue: float  # allowing for the search over resolutions
    widths: list[float]  # of the typical bin along each predictor, where the signal is clearest
    bins: int = 1  # their number along each predictor

    @property
    def is_clear(self) -> bool:
        return self.pvalue < _LEFT_OVER


def lack_of_fit(term: Smooth[Any], values: Sequence[Array], block: PenalisedSmoother) -> LackOfFit:
    """Zheng's (1996) test in nested bins of the distinct `values` of each predictor. It holds under
    non-constant variance."""
    from scipy.special import chdtrc

    rows, dimension, groups = block.problem.rows, len(values), term.level_count
    finest = min(rows.survey.rows / _ROWS_A_BIN, max(_MOST_BINS, _BINS_A_LEVEL * groups)) / groups
    depth = max(1, int(np.log2(finest + 1)) // dimension)
    cells, centre = Cells(term, rows, values, 2**depth), block.problem.centre
    # Fourth powers must not overflow.
    unit = (max(map(abs, rows.survey.y_bounds)) or 1.0) * rows.survey.weight / rows.survey.rows

    def lines(chunk: Chunk) -> list[Array]:
        working, multipliers = block.working_at(chunk), cells.multipliers(chunk)
        residuals, weights = working.response - block.at(chunk), working.weights
        scores = working.whiten(residuals) * np.sqrt(weights) / unit
        if multipliers is not None:
            scores *= multipliers / np.abs(rows.survey.bounds[term.keys[-1]]).max()
        squares, spread = scores * scores, weights * (working.response - centre) ** 2
        return [scores, squares, squares * squares, weights * residuals**2, spread, weights]

    sums, totals = np.split(cells.sums(lines), 2)
    left, spread, weight = totals.reshape(3, -1).sum(axis=1)
    best, evidence = LackOfFit(0.0, 1.0, [np.inf] * dimension), -np.inf
    if left <= rounding_squares(spread, weight, centre) or not sums[1].any():
        return best
    sums = (sums.T / sums[1].max() ** np.array([0.5, 1, 2])).T
    for level in range(depth, 0, -1):
        pairs = np.maximum(sums[1] ** 2 - sums[2], 0)
        if pairs.sum() > 1e-12:
            z = float((sums[0] ** 2 - sums[1]).sum() / np.sqrt(2 * pairs.sum()))
            freedom = pairs.sum() ** 3 / (pairs**1.5).sum() ** 2
            pvalue = float(chdtrc(freedom, max(freedom + z * np.sqrt(2 * freedom), 0)))
            if z > evidence:
                widths = [_typical_width(own, 2**level) for own in values]
                evidence, best = z, LackOfFit(z, min(1.0, depth * pvalue), widths, 2**level)
        halved = sums.reshape(3, groups, *(2 ** (level - 1), 2) * dimension)
        sums = halved.sum(axis=tuple(range(3, 3 + 2 * dimension, 2)))
    return best


def _typical_width(values: Array, bins: int) -> float:
    widths = np.diff(values[np.arange(bins + 1, dtype=np.int64) * (len(values) - 1) // bins])
    return float(np.sort(widths[widths > 0])[(np.count_nonzero(widths) - 1) // 2])
