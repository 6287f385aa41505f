"""Quantile fits. Each row's loss is scaled to the spread of the response there, which a model with
the same terms estimates, so that one calibration holds wherever the noise is wide or narrow."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.ranks import Sample
from npreg.fitting.estimate import Fit, estimate
from npreg.fitting.problem import Location, Problem
from npreg.fitting.resistant import light_rule, resistant_location, standardised
from npreg.likelihoods.gaussian import Gaussian

#: The spread is fitted to log(|residual| + this many sds), which no row near 0 or far off can pull.
_SOFTENING, _ROUNDS = 0.5, 2

#: The share of the rows at one response beyond which that tie shapes the fit.
MANY_TIED = 0.2

#: A curve has left a tie by this many sds of the other responses, and must do so on so many rows.
#: The rounding, which would lift it off the tie, is then narrowed to this share. Set by simulation.
_OFF, _LEAST_OFF, _SHARPER = 0.25, 30, 0.15


def estimate_quantiles(problem: Problem, levels: Sequence[float]) -> list[Fit]:
    sample = problem.on_sample()
    first = resistant_location(sample, estimate).at(sample.rows.whole)
    logs = _log_spreads(sample, standardised(sample.rows.whole, first))
    weights = problem.rows.map(lambda chunk: chunk.weights * np.exp(-2 * logs(chunk)))
    weighted = replace(problem, rows=problem.rows.replaced(weights=weights))
    weighted = replace(weighted, location=resistant_location(weighted, estimate, first))
    fits, is_tied = [], Sample(sample.rows.whole.y, sample.rows.whole.counts).tied() > MANY_TIED
    for q in levels:
        own = replace(problem.likelihood, q=q)  # type: ignore[call-arg]
        written, fit = replace(problem, likelihood=own), estimate(replace(weighted, likelihood=own))
        if is_tied:
            for _ in range(_ROUNDS):
                fit = _off_the_tie(written, fit)
        fits.append(replace(fit, written=written))
    return fits


def _off_the_tie(problem: Problem, fit: Fit) -> Fit:
    """A mass at one value, such as 0, is no shift and scale of the noise elsewhere. So the loss is
    calibrated again, unweighted, on the rows where this fit has left that value."""
    whole, rule, edf = problem.rows.sample.whole, light_rule(fit), fit.smoother.edf

    def at(chunk: Chunk) -> Array:
        return chunk.plus_offset(rule(chunk))

    values, kinds = np.unique(whole.y, return_inverse=True)
    counts, curve = whole.counts * np.ones(len(kinds)), at(whole)
    tie = values[np.bincount(kinds, counts).argmax()]
    if not (is_other := whole.y != tie).any():
        return fit
    is_off = np.abs(curve - tie) > _OFF * Sample(whole.y[is_other], counts[is_other]).spread
    if (count := counts[is_off].sum()) < _LEAST_OFF:
        return fit
    residuals = standardised(whole.take(np.flatnonzero(is_off)), curve[is_off])
    own: Any = problem.likelihood.started(residuals, edf, count)[0]
    sharper = replace(own, width=_SHARPER * own.width, tilt=own.q).held()
    location = Location(at, fit.held.smooths, edf, float(np.average(curve, weights=counts)))
    return estimate(replace(problem, likelihood=sharper, location=location))


def _log_spreads(problem: Problem, residuals: Sample) -> Callable[[Chunk], Array]:
    """Of each row, with a mean of 0. They are shrunk to that by as much as noise alone
    would have spread them (James and Stein 1961)."""
    whole, logs = problem.rows.whole, np.zeros(len(residuals.values))
    free = {t.label: t.with_options(lam=None, df=None, log_lam=None) for t in problem.penalised}
    model = replace(
        problem.with_smooths(free).without_shapes(), likelihood=Gaussian(), validation=None
    )
    if not residuals.spread:
        return lambda chunk: np.zeros(len(chunk.y))
    sizes = np.abs(residuals.values - residuals.median)
    for _ in range(_ROUNDS):
        even = Sample(residuals.values / np.exp(logs), residuals.counts, whole.y)
        sds = np.exp(logs) * even.spread
        y = np.log(sizes + _SOFTENING * sds)
        y -= residuals.mean(y)
        rows = problem.rows.replaced(y=y, weights=residuals.counts, offset=None)
        fit = estimate(replace(model, rows=rows, dependence=None))
        smoother, rule = fit.smoother, light_rule(fit)
        explained, left = (residuals.mean(v**2) for v in (smoother.fitted, y - smoother.fitted))
        by_chance = left * (smoother.edf - 1) / max(whole.observations - smoother.edf, 1)
        kept = max(1 - by_chance / max(explained, 1e-300), 0)
        logs = kept * smoother.fitted
    return lambda chunk: kept * rule(chunk)
