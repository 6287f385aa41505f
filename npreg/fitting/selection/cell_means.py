"""A curve's partial residuals, averaged at each value of its predictor, and their noise."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.problem import Problem
from npreg.fitting.selection.cells import Cells, multipliers
from npreg.fitting.selection.local_noise import local_noise, strays
from npreg.rounding import rounding
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.query import Query

#: Neighbouring values of x are pooled beyond this many cells for one curve, and for all of them.
MOST_CELLS, _MOST_IN_ALL = 16_384, 262_144

#: So few values, such as the hours of a day, are too far apart for their differences to tell noise
#: from signal. The scatter of the rows at each value tells it instead.
FEW_VALUES = 32

#: A cell with less than this share of the heaviest one's weight holds only rounding.
_NO_WEIGHT = 1e-12


class CellMeans(NamedTuple):
    """In order of their curve and of x. Both x and y are scaled to a size of 1."""

    curves: Array
    x: Array
    y: Array
    weights: Array  # precisions, of mean 1
    local: Array  # the log of the noise variance along x, about a mean of 0
    noise: float  # the variance at weight 1
    least_noise: float  # what the family's own variance implies
    row_weight: float  # what weight 1 is in the units of the fit
    scatter: float = 0.0  # of the rows about these means, if it counts
    scatter_df: float = 0.0


def cell_means(
    curves: Sequence[tuple[Smooth[SplineOptions], Array]],
    problem: Problem,
    block: PenalisedSmoother | None,
) -> list[CellMeans | None]:
    """For each term and its distinct values, in one pass. Without a fit, the response is its own
    partial residual. None if no curve can bend."""
    all_cells, centre, is_lone = (
        [_cells(*own, problem) for own in curves],
        problem.centre,
        problem.is_lone,
    )

    def summarise(chunk: Chunk) -> Iterator[Array]:
        last = None
        for (term, values), cells in zip(curves, all_cells):
            own = block and block.of(term.predictor)
            if own is None:
                weights, partial = chunk.weights, chunk.less_offset(chunk.y) - centre
            else:
                if own is not last:
                    working, last = own.working_at(chunk), own
                    left = working.response - (centre if is_lone else own.at(chunk))
                weights, partial = working.weights, left
                if not is_lone:
                    partial = left + own.predict(replace(Query.at(chunk), term=term.label))
            scores = weights * partial
            rest = (
                [scores * partial, chunk.counts + 0 * scores] if len(values) <= FEW_VALUES else []
            )
            if (by := multipliers(term, chunk)) is not None:
                weights, scores = weights * by**2, scores * by
            moments = weights * (cells.positions(chunk, 0) - values[0])
            yield cells.sums_in(chunk, [weights, moments, scores, *rest])

    sums = problem.rows.reduce(lambda chunk: tuple(summarise(chunk)))
    return [_means(*curve, own, problem) for curve, own in zip(curves, sums)]


def _cells(term: Smooth[SplineOptions], values: Array, problem: Problem) -> Cells:
    count = min(len(values), MOST_CELLS, _MOST_IN_ALL // max(1, len(term.levels)))
    if rho := max(problem.likelihood.parameters.get("rho", 0.0), 0.0):
        # The means of so many AR(1) errors are nearly independent.
        count = min(count, 1 + int(problem.rows.survey.rows * (1 - rho) / (1 + 3 * rho)))
    return Cells(term, problem.rows, [values], count)


def _means(
    term: Smooth[SplineOptions], values: Array, sums: Array, problem: Problem
) -> CellMeans | None:
    problem = replace(problem, given_scale=problem.noise_scales.get(term.label))
    sums, centre = sums[:, term.has_reference :], problem.centre
    length = term.options.period[0] or values[-1] - values[0]
    is_seen = sums[0] > _NO_WEIGHT * sums[0].max()
    sizes = is_seen.sum(axis=1)
    weights, moments, scores, *rest = sums[:, is_seen & (sizes > 2)[:, None]]
    if not len(weights) or not (unit := np.abs(scores / weights).max()) > rounding(0, centre):
        return None
    sizes, typical = sizes[sizes > 2], weights.mean()
    curves, x = np.repeat(np.arange(len(sizes)), sizes), moments / weights / length
    y, weights = scores / weights / unit, weights / typical
    # A dispersion that was estimated beside a rough guess at the curve is no floor.
    is_known = problem.likelihood.family is None or not len(problem.likelihood.theta)
    least = is_known * (problem.known_scale or 0.0) / (unit**2 * typical)
    effective, variances = local_noise(curves, x, y, weights)
    if rest:
        scatter = max(rest[0].sum() / (unit**2 * typical) - weights @ y**2, 0.0)
        df = rest[1].sum() - len(y)
        noise = max((scatter + len(y) * variances.mean()) / (df + len(y)), least)
        return CellMeans(curves, x, y, weights, 0 * x, noise, least, typical, scatter, df)
    variances = np.maximum(variances, least * effective / weights)
    precisions, logs = effective / variances, np.log(variances)
    precisions[strays(curves, x, y, 1 / precisions)] *= _NO_WEIGHT**0.5
    noise = 1 / precisions.mean()
    return CellMeans(
        curves,
        x,
        y,
        precisions * noise,
        logs - logs.mean(),
        noise,
        least * noise * (precisions / weights).mean(),
        typical * np.exp(logs.mean()) / noise,
    )
