"""Is there signal left in the residuals along a term's predictors, and at what resolution?"""

from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array, Columns
from npreg.splines.basis import Basis, wrap
from npreg.terms.options import Smooth, SplineOptions


class LackOfFit(NamedTuple):
    statistic: float  # standard normal, roughly, if nothing is left
    pvalue: float  # allowing for the search over resolutions
    widths: list[float]  # of the typical bin along each predictor, where the signal is clearest


def lack_of_fit(term: Smooth[Any], columns: Columns, scores: Array) -> LackOfFit:
    """Zheng's (1996) test on nested quantile bins, which holds under non-constant variance.

    `scores` are the residuals times their weights.
    """
    from scipy.special import chdtrc

    options, dimension = term.options, len(term.options.predictors)
    groups = max(1, len(term.levels))
    depth = max(1, int(np.log2(min(len(scores) / 4, 16_384) / groups + 1)) // dimension)
    cell = columns[options.by].astype(np.intp) if term.levels else np.zeros(len(scores), np.intp)
    if options.by is not None and not term.levels:
        scores = scores * columns[options.by]
    periods = options.period if isinstance(options, SplineOptions) else [None] * dimension
    edges = []
    for key, period in zip(options.predictors, periods):
        x = wrap(columns[key], columns[key].min(), period) if period else columns[key]
        edges.append(np.sort(x)[np.arange(2**depth + 1) * (len(x) - 1) // 2**depth])
        distinct, first = np.unique(edges[-1], return_index=True)
        padded = np.append(distinct, 2 * distinct[-1] - distinct[0] + 1)
        cell = (
            cell * 2**depth + np.minimum(first, 2**depth - 1)[Basis(padded, 1).rows(x).columns[0]]
        )
    scores = scores / (np.abs(scores).max() or 1.0)
    squares = scores**2
    shape = (groups,) + (2**depth,) * dimension
    sums = np.array([np.bincount(cell, v, np.prod(shape)) for v in (scores, squares, squares**2)])
    sums = sums.reshape(3, *shape)

    best = LackOfFit(0.0, 1.0, [np.inf] * dimension)
    evidence = -np.inf
    for level in range(depth, 0, -1):
        pairs = sums[1] ** 2 - sums[2]
        if pairs.sum() > 1e-12:
            z = float((sums[0] ** 2 - sums[1]).sum() / np.sqrt(2 * pairs.sum()))
            freedom = pairs.sum() ** 3 / (np.maximum(pairs, 0) ** 1.5).sum() ** 2
            pvalue = float(chdtrc(freedom, max(freedom + z * np.sqrt(2 * freedom), 0)))
            if z > evidence:
                gaps = [np.diff(np.unique(edge[:: 2 ** (depth - level)])) for edge in edges]
                widths = [float(np.median(gap)) if len(gap) else np.inf for gap in gaps]
                evidence, best = z, LackOfFit(z, min(1.0, depth * pvalue), widths)
        halved = sums.reshape(3, groups, *(2 ** (level - 1), 2) * dimension)
        sums = halved.sum(axis=tuple(range(3, 3 + 2 * dimension, 2)))
    return best
