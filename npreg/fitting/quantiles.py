"""Quantile fits. Each row's loss is scaled to the spread of the response there, which a model with
the same terms estimates, so that one calibration holds wherever the noise is wide or narrow."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.ranks import Sample
from npreg.fitting.estimate import Fit, estimate
from npreg.fitting.problem import Problem
from npreg.fitting.resistant import light_rule, resistant_location, standardised
from npreg.likelihoods.gaussian import Gaussian

#: The spread is fitted to log(|residual| + this many sds), which no row near 0 or far off can pull.
_SOFTENING, _ROUNDS = 0.5, 2


def estimate_quantiles(problem: Problem, levels: Sequence[float]) -> list[Fit]:
    sample = problem.on_sample()
    first = resistant_location(sample, estimate).at(sample.rows.whole)
    logs = _log_spreads(sample, standardised(sample.rows.whole, first))
    weights = problem.rows.map(lambda chunk: chunk.weights * np.exp(-2 * logs(chunk)))
    weighted = replace(problem, rows=problem.rows.replaced(weights=weights))
    weighted = replace(weighted, location=resistant_location(weighted, estimate, first))
    likelihoods = [replace(problem.likelihood, q=q) for q in levels]  # type: ignore[call-arg]
    return [
        replace(
            estimate(replace(weighted, likelihood=own)), written=replace(problem, likelihood=own)
        )
        for own in likelihoods
    ]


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
