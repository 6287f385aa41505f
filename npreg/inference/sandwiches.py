"""What each `cov_type` assumes of the noise, with statsmodels' corrections for small samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.dependence import Clustering, summing
from npreg.fitting.design_effects import spline_view
from npreg.fitting.scores import Leverages, left_out_errors
from npreg.fitting.smoother import Noise
from npreg.limits import MAX_BLOCK_ENTRIES, MAX_DENSE_COEFFICIENTS
from npreg.terms.random import RandomTerm

if TYPE_CHECKING:
    from npreg.inference.statistics import Statistics

COV_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC")

#: The power of 1 - leverage by which a squared residual is divided (MacKinnon and White 1985).
_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}

#: Less than this of a row's variance is none; and so is this, in the eigenvalues of a correlation.
_LEAST_LEFT, _ROUNDING = 1e-6, 1e-9

#: A window of clusters whose leverage is h estimates its variance on about this over h degrees of
#: freedom: (sum of l**2)**2 / sum of l**4, times the peak of l, for the usual kernels l.
_WINDOW = 1.5


def noises(statistics: Statistics) -> tuple[Noise, ...]:
    """One; or for two-way clusters three, by `Dependence.clusterings`."""
    cov_type, problem, scale = statistics.cov_type, statistics.problem, statistics.scale
    is_robust = statistics.robustness is not None
    if cov_type == "nonrobust":
        return (Noise(scale, scale / statistics.rows.whole.weights if is_robust else None),)
    rows, smoother = statistics.rows, statistics.smoother
    errors = statistics.pseudo_errors if is_robust else statistics.working_residuals
    if problem.is_categorical and smoother.block is not None:
        errors = rows.map(smoother.block.score_errors)
    power, count = _POWERS.get(cov_type, 0), statistics.observations
    noise = Noise(scale, curvature=None if power else _observed_information(statistics))
    spent = count / statistics.df_resid if statistics.df_resid else math.nan
    if (dependence := problem.dependence) is None:
        leverage, each = smoother.leverage if power else None, problem.parametric.predictors or 1

        def variances(chunk: Chunk) -> Array:
            left = 1 - chunk.own(leverage) / (chunk.counts * each) if leverage is not None else 1.0
            squares = (chunk.own(errors) / np.maximum(left, _LEAST_LEFT) ** (power / 2)) ** 2
            return squares / chunk.counts * (spent if cov_type == "HC1" else 1)

        return (replace(noise, variances=rows.map(variances)),)
    if problem.splines or problem.locals:
        # A curve rests on fewer clusters at any one place than a coefficient does, so it needs what
        # HC3 does for rows.
        block, terms = spline_view(statistics.fit)
        leverages = [Leverages(block, term, way) for term in terms for way in dependence.ways]
        errors = left_out_errors(errors, leverages)
        for term in problem.locals:
            lost = max(1 - own.mean_kept for own in leverages if own.term.label == term.label)
            noise.freedom[term.label] = min(_WINDOW / max(lost, _ROUNDING), dependence.freedom)
    priors = {
        setting.name: (problem.noise_scales[term.label] - scale) * (setting.held or 0.0)
        for term in problem.splines
        for setting in term.settings()
        if term.label in problem.noise_scales
    }
    found = []
    for way in dependence.clusterings():
        absorbed = () if dependence.timeline else _nested_effects(statistics, way)
        # Those are part of the errors, and cost no degrees of freedom.
        regained = sum(statistics.smoother.curves[label].edf for label in absorbed)
        spent = count / (statistics.df_resid + regained or math.nan)
        share = way.units / (way.units - 1) if way.units > 1 else math.nan
        factor = spent if dependence.timeline else spent * (1 - 1 / count) * share
        own = rows.map(partial(_times, errors, math.sqrt(factor) if dependence.is_corrected else 1))
        found.append(replace(noise, clustering=way, errors=own, priors=priors, absorbed=absorbed))
    return tuple(found)


def _times(values: Array, factor: float, chunk: Chunk) -> Array:
    return chunk.own(values) * factor


def _nested_effects(statistics: Statistics, way: Clustering) -> tuple[str, ...]:
    """The random effects each of whose levels lies within one cluster."""
    terms, block = list(map(RandomTerm, statistics.problem.randoms)), statistics.smoother.block

    def summarise(chunk: Chunk) -> tuple[Any, ...]:
        """For each term, the pairs of a level and a cluster that occur."""
        ones = np.ones(len(chunk.y))
        by_cluster = way.summing(ones, chunk).T
        return tuple(summing(t.level_at(chunk.columns), ones, t.copies) @ by_cluster for t in terms)

    pairs = statistics.rows.reduce(summarise, statistics.rows.survey.rows) if terms else ()
    nested = [term for term, own in zip(terms, pairs) if np.diff(own.tocsr().indptr).max() == 1]
    if nested and block is not None:
        others = block.design.width - sum(term.size for term in nested)
        if others > MAX_DENSE_COEFFICIENTS or others * block.design.width > MAX_BLOCK_ENTRIES:
            raise ValueError(
                f"with clusters and {nested[0].label}, the {others:,} other coefficients are too "
                "many; leave out one or the other"
            )
    return tuple(term.label for term in nested)


def _observed_information(statistics: Statistics) -> Array | None:
    """The bread of statsmodels' GLM, if it is not the expected information. A smooth keeps the
    expected one, since too few rows bear on its rough directions to observe theirs."""
    likelihood, block = statistics.likelihood, statistics.smoother.block
    family: Any = likelihood.family
    is_expected = likelihood.is_canonical or not likelihood.is_exponential
    if is_expected or statistics.problem.smooths or block is None:
        return None

    def summarise(chunk: Chunk) -> Array:
        eta = chunk.plus_offset(block.at(chunk))
        mean, (slope, bend) = likelihood.mean(eta), likelihood.mean_slopes(eta)
        variance = np.maximum(likelihood.variance(mean), 1e-300)
        turn = (bend - slope**2 / variance * family.variance.deriv(mean)) / variance
        weights = block.working_at(chunk).weights - chunk.weights * (chunk.y - mean) * turn
        return block.solver.summarise(block.design.at(chunk), weights, chunk.y)

    report = statistics.fit.report
    is_maximum = report.converged and not report.separated
    return statistics.rows.reduce(summarise, block.design.chunk_rows) if is_maximum else None


def combined(measure: Callable[[Noise], Any], parts: Sequence[Noise], is_floored: bool) -> Any:
    """Variances, or a covariance matrix, under these `noises`.

    The two-way estimate is a difference, and need not be positive. Where it is not, or everywhere
    if `is_floored`, a variance is at least the larger one-way one (MacKinnon, Nielsen and Webb
    2024), and the correlations are those of the two ways' sum, which is always definite.
    """
    if len(parts) == 1:
        return measure(parts[0])
    first, second, cells = (np.asarray(measure(noise)) for noise in parts)
    both, is_matrix = first + second - cells, first.ndim == 2
    own, *ways = (m.diagonal() if is_matrix else m for m in (both, first, second))
    floor = np.maximum(*ways)
    variances = np.maximum(own, floor) if is_floored else np.where(own > 0, own, floor)
    if not is_matrix or not np.isfinite(both).all():
        return both if is_matrix else variances
    sds = np.sqrt(np.maximum(ways[0] + ways[1], 1e-300))
    if not is_floored and (np.linalg.eigvalsh(both / np.outer(sds, sds)) > -_ROUNDING).all():
        return both
    factors = np.sqrt(np.maximum(variances, 0)) / sds
    return (first + second) * np.outer(factors, factors)
