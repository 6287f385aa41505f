"""Is there signal left in the residuals along a term's predictors, and at what resolution?"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.source import RowSource
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.selection.cells import Cells, multipliers, patch_sums
from npreg.rounding import rounding_squares
from npreg.terms.options import Smooth

#: The finest bins hold at least this many rows, and are at most so many in all, or in each level.
_ROWS_A_BIN, _MOST_BINS, _BINS_A_LEVEL = 4, 16_384, 64

#: The p-value below which the residuals still hold signal.
_LEFT_OVER = 1e-3

#: A map is cut into these shares of its finest number of patches.
_PATCHES = 1, 1 / 3, 1 / 9, 1 / 27

#: The totals of some lines; and from the finest cells on, the count of bins and the sums in them.
Pooled: TypeAlias = tuple[Array, list[tuple[int, Array]]]


class LackOfFit(NamedTuple):
    statistic: float  # standard normal, roughly, if nothing is left
    pvalue: float  # allowing for the search over resolutions
    widths: list[float]  # of the typical bin along each predictor, where the signal is clearest
    bins: int = 1  # their number along each predictor; on a map, in all

    @property
    def is_clear(self) -> bool:
        return self.pvalue < _LEFT_OVER


def lack_of_fit(term: Smooth[Any], values: Sequence[Array], block: PenalisedSmoother) -> LackOfFit:
    """Zheng's (1996) test in nested bins of the distinct `values` of each predictor, or in patches
    of a map. It holds under non-constant variance."""
    from scipy.special import chdtrc

    rows, centre, block = block.problem.rows, block.problem.centre, block.of(term.predictor)
    # Fourth powers must not overflow.
    unit = (max(map(abs, rows.survey.y_bounds)) or 1.0) * rows.survey.weight / rows.survey.rows

    def lines(chunk: Chunk) -> list[Array]:
        working, by = block.working_at(chunk), multipliers(term, chunk)
        residuals, weights = working.response - block.at(chunk), working.weights
        scores = working.whiten(residuals) * np.sqrt(weights) / unit
        if by is not None:
            scores *= by / np.abs(rows.survey.bounds[term.keys[-1]]).max()
        squares, spread = scores * scores, weights * (working.response - centre) ** 2
        return [scores, squares, squares * squares, weights * residuals**2, spread, weights]

    is_map = term.options.is_isotropic
    totals, levels = (_in_patches if is_map else _in_bins)(term, rows, values, lines)
    left, spread, weight = totals[3:]
    best, evidence = LackOfFit(0.0, 1.0, [np.inf] * len(values)), -np.inf
    if left <= rounding_squares(spread, weight, centre) or not levels[0][1][1].any():
        return best
    units = levels[0][1][1].max() ** np.array([0.5, 1, 2])
    for bins, sums in levels:
        sums = (sums[:3].T / units).T
        pairs = np.maximum(sums[1] ** 2 - sums[2], 0)
        if pairs.sum() > 1e-12:
            z = float((sums[0] ** 2 - sums[1]).sum() / np.sqrt(2 * pairs.sum()))
            freedom = pairs.sum() ** 3 / (pairs**1.5).sum() ** 2
            pvalue = float(chdtrc(freedom, max(freedom + z * np.sqrt(2 * freedom), 0)))
            if z > evidence:
                widths = [] if is_map else [_typical_width(own, bins) for own in values]
                evidence, best = z, LackOfFit(z, min(1.0, len(levels) * pvalue), widths, bins)
    return best


def _finest(term: Smooth[Any], rows: RowSource) -> float:
    """The most bins in one level of a factor."""
    groups = term.level_count
    return min(rows.survey.rows / _ROWS_A_BIN, max(_MOST_BINS, _BINS_A_LEVEL * groups)) / groups


def _in_bins(term: Smooth[Any], rows: RowSource, values: Sequence[Array], lines: Any) -> Pooled:
    dimension = len(values)
    depth = max(1, int(np.log2(_finest(term, rows) + 1)) // dimension)
    sums, levels = Cells(term, rows, values, 2**depth).sums(lines), []
    for level in range(depth, 0, -1):
        levels.append((2**level, sums))
        halved = sums.reshape(*sums.shape[:2], *(2 ** (level - 1), 2) * dimension)
        sums = halved.sum(axis=tuple(range(3, 3 + 2 * dimension, 2)))
    return sums.reshape(len(sums), -1).sum(axis=1), levels


def _in_patches(term: Smooth[Any], rows: RowSource, values: Sequence[Array], lines: Any) -> Pooled:
    sites, rounds = values[0][:, :-1], values[0][:, -1]
    finest = min(int(_finest(term, rows)), len(sites))
    counts = sorted({max(int(finest * share), 2) for share in _PATCHES}, reverse=True)
    sums = patch_sums(term, rows, [sites[rounds <= rounds[count - 1]] for count in counts], lines)
    return sums[0].sum(axis=(1, 2)), [(own.shape[-1] - 1, own[..., :-1]) for own in sums]


def _typical_width(values: Array, bins: int) -> float:
    widths = np.diff(values[np.arange(bins + 1, dtype=np.int64) * (len(values) - 1) // bins])
    return float(np.sort(widths[widths > 0])[(np.count_nonzero(widths) - 1) // 2])
