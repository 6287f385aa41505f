"""Randomised quantile residuals, which are standard normal under the model in any family."""

from __future__ import annotations

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.inference.statistics import Statistics

#: Not one that simulated data are likely to have, whose own uniform draws would then recur here.
_SEED = 19_960_905

#: Rows that stand for more observations than this, and than there are rows, are sampled.
_MOST_COPIES = 100_000


def quantile_residuals(statistics: Statistics) -> Array:
    return _of(statistics, statistics.rows.whole, statistics.mean)


def _of(statistics: Statistics, chunk: Chunk, mean: Array) -> Array:
    scale, random = statistics.predictive_scale, np.random.default_rng(_SEED)
    return statistics.likelihood.quantile_residuals(chunk, mean, scale, random)


def observations(statistics: Statistics) -> dict[str, Array]:
    """The `row`, `weight` and quantile `residual` of each observation that the rows stand for."""
    whole = statistics.rows.whole
    copies = statistics.likelihood.copies(whole)
    if copies is None:
        rows, residuals = np.arange(len(whole.y)), quantile_residuals(statistics)
        return {"row": rows, "weight": whole.unit_weights, "residual": residuals}
    ends = np.cumsum(copies)
    count = int(np.clip(round(ends[-1]), 1, max(_MOST_COPIES, len(copies))))
    rows = np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)
    chunk = Chunk({}, whole.y[rows], (whole.weights / copies)[rows])
    residuals = _of(statistics, chunk, statistics.mean[rows])
    return {"row": rows, "weight": chunk.weights, "residual": residuals}
