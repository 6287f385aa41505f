"""Randomised quantile residuals, which are standard normal under the model in any family."""

from __future__ import annotations

import zlib

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.source import is_in_memory
from npreg.inference.statistics import Statistics

#: Not one that simulated data are likely to have, whose own uniform draws would then recur here.
_SEED = 19_960_905

#: Rows that stand for more observations than this, and than there are rows, are sampled.
_MOST_COPIES = 100_000


def quantile_residuals(statistics: Statistics) -> Array:
    if is_in_memory(rows := statistics.rows):
        return _of(statistics, rows.whole, statistics.mean)
    likelihood, scale, means = (
        statistics.likelihood,
        statistics.predictive_scale,
        statistics.fresh_mean(),
    )

    def of_chunk(chunk: Chunk) -> Array:
        mean = chunk.own(means)  # it seeds the draws, which must differ between chunks
        random = np.random.default_rng([_SEED, zlib.crc32(mean.tobytes() + chunk.y.tobytes())])
        return likelihood.quantile_residuals(chunk, mean, scale, random)

    return rows.map(of_chunk)


def _of(statistics: Statistics, chunk: Chunk, mean: Array) -> Array:
    scale, random = statistics.predictive_scale, np.random.default_rng(_SEED)
    return statistics.likelihood.quantile_residuals(chunk, mean, scale, random)


def observations(statistics: Statistics) -> dict[str, Array]:
    """Of each observation that the rows stand for: its `row`, its quantile `residual`, and a value
    `y` with the `mean` and `variance` that the fit gives it, at its `weight`."""
    whole, likelihood = statistics.rows.whole, statistics.likelihood
    rows, weights = np.arange(len(whole.y)), whole.unit_weights
    if (copies := likelihood.copies(whole)) is not None:
        ends = np.cumsum(copies)
        count = int(np.clip(round(ends[-1]), 1, max(_MOST_COPIES, len(copies))))
        rows = np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count)
        weights = (whole.weights / copies)[rows]
    chunk, mean = Chunk({}, whole.y[rows], weights), statistics.mean[..., rows]
    found = {"row": rows, "residual": _of(statistics, chunk, mean)}
    return found | likelihood.moments(chunk, mean, statistics.scale)._asdict()
