"""Tests and intervals for the variances of random effects, from the profile of REML.

With independent normal errors the fit's own working problem gives that profile. Otherwise the
weights, or rho, move with the variances, and each point of it is a refit on the same bases.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from npreg.data.chunk import Chunk, Working
from npreg.fitting.backfitting.additive import BackfitSmoother
from npreg.fitting.estimate import estimate
from npreg.fitting.penalised import PenalisedFitter
from npreg.inference.coefficients import Test
from npreg.inference.statistics import Statistics
from npreg.inference.variances import SLACK, standard_deviation
from npreg.likelihoods.likelihood import Information
from npreg.linalg.solver import STIFF_MARGIN, Wanted
from npreg.parallel import one_blas_thread
from npreg.terms.options import RandomOptions, Smooth

#: The search for an end of an interval stops when the root of its deviance is this near.
_NEAR, _MOST_STEPS = 0.005, 30

#: If a log sd has a standard error below this, its profile is a parabola to within 0.2% of the sd.
_SHARP = 0.035


def _needs_refits(statistics: Statistics) -> bool:
    return statistics.variance is None and (
        not statistics.likelihood.is_quadratic or statistics.fit.written.likelihood.estimates
    )


def _refit(statistics: Statistics, lams: dict[str, Any]) -> tuple[float, float]:
    """-2 log REML by Laplace's approximation, and the scale, with these terms' lambdas held. The
    other variances, and the likelihood's own parameters, are estimated again."""
    problem, smoother = statistics.problem, statistics.smoother
    written = statistics.fit.written.likelihood
    terms = {
        t.label: t.with_options(
            lam=lams.get(t.label, t.options.lam if "lam" in t.written else None)
        )
        for t in problem.randoms
    }
    terms |= smoother.proxy.stand_ins if isinstance(smoother, BackfitSmoother) else {}  # type: ignore[arg-type]
    problem = replace(
        problem.with_smooths(terms),
        likelihood=written if len(written.theta) else problem.likelihood,
        dependence=None,
        noise_scales={},
    )
    found = Statistics(estimate(problem), "nonrobust")
    likelihood, held = found.likelihood, found.problem
    block: Any = found.smoother

    def observed(chunk: Chunk) -> Working:
        etas = [] if likelihood.is_quadratic else [chunk.plus_offset(block.predictors_at(chunk))]
        return likelihood.linearise(chunk, etas, Information.OBSERVED).workings[0]

    fitter = PenalisedFitter(held, block.design.terms[len(held.parametric.terms) :])
    system = fitter.reduce_by(observed).system
    named: dict[str, Any] = {s.name: s.held for term in held.penalised for s in term.settings()}
    values = np.array([named[name] for name in fitter.solver.lambdas])
    log_det, free = (
        system.measure(values[None], Wanted(edf=False)).log_det[0],
        system.unpenalised(values == 0),
    )
    squares = found.deviance + block.coefficients @ block.own_priors(named)(block.coefficients)
    scale = likelihood.known_scale or likelihood.free_scale or squares / (found.observations - free)
    peaks = held.rows.reduce(lambda chunk: likelihood.saturated(chunk, scale))
    peaks = found.observations * math.log(scale) if math.isnan(peaks) else peaks
    return squares / scale + peaks + log_det - free * math.log(scale), found.scale


class VarianceTests:
    def __init__(self, statistics: Statistics) -> None:
        self._statistics, self._restricted = statistics, statistics.restricted
        self._best = _refit(statistics, {})[0] if _needs_refits(statistics) else None

    @one_blas_thread
    def test(self, *terms: Smooth[RandomOptions]) -> Test:
        """The restricted likelihood ratio. A variance of 0 is estimated as 0 half the time, which
        makes a binomial mixture of chi-squareds (Self and Liang 1987; Stram and Lee 1994)."""
        from scipy.special import chdtrc, comb

        restricted, names = self._restricted, [k for t in terms for k in t.parameter_labels()]
        if self._best is None:
            ratio = restricted.ratio(names)
        else:
            highest = dict(zip(restricted.names, np.exp(restricted.system.high)))
            nulls = {t.label: np.array([highest[k] for k in t.parameter_labels()]) for t in terms}
            ratio = _refit(self._statistics, nulls)[0] - self._best
        ratio, dfs = max(ratio, 0.0), np.arange(1, len(names) + 1)
        pvalue = comb(len(dfs), dfs) @ chdtrc(dfs, ratio) / 2 ** len(dfs) if ratio > SLACK else 1.0
        return Test(float(len(dfs)), ratio, float(pvalue))

    @one_blas_thread
    def interval(self, term: Smooth[RandomOptions], alpha: float) -> tuple[float, float]:
        """For the standard deviation of an re term."""
        from scipy.special import ndtri

        statistics, restricted, reach = self._statistics, self._restricted, ndtri(1 - alpha / 2)
        if "lam" in term.written:
            return math.nan, math.nan
        axis, sd = restricted.names.index(term.label), standard_deviation(statistics, term)
        if (error := restricted.log_error(axis)) < _SHARP and self._best is None:
            return sd * math.exp(-reach * error), sd * math.exp(reach * error)
        bounds = np.array([restricted.system.high[axis], restricted.system.low[axis]])
        low, high = math.sqrt(restricted.scale) * np.exp(-bounds / 2)
        scales: dict[float, float] = {}

        def refitted(tried: float) -> float:
            loss, scales[tried] = _refit(
                statistics, {term.label: np.array([restricted.scale / tried**2])}
            )
            return loss - (self._best or 0.0)

        # Where a level's own rows weigh as much as the prior, the variance begins to show.
        step = max(sd, low * math.exp(STIFF_MARGIN / 2)) / math.sqrt(2 * term.options.count)
        step = reach * (sd * error if error < 1 else step)
        ends = []
        for sign, limit in ((-1, low), (1, high)):
            rise = restricted.profile(axis) if self._best is None else refitted
            end = _crossing(rise, reach, max(sd, low), sign * step, limit)
            moved = math.sqrt(scales.get(end, restricted.scale) / restricted.scale)
            ends.append(end * moved if end != limit else math.inf if sign > 0 else 0.0)
        return ends[0], ends[1]


def _crossing(
    rise: Callable[[float], float], reach: float, start: float, step: float, limit: float
) -> float:
    """Where the root of a rise, which is 0 at `start` and nearly linear, comes to `reach`; or the
    limit."""
    inside, outside = (start, 0.0), None
    point = start + step
    for _ in range(_MOST_STEPS):
        point = min(point, limit) if step > 0 else max(point, limit)
        found = math.sqrt(max(rise(point), 0))
        if abs(found - reach) < _NEAR or (found < reach and point == limit):
            break
        previous = inside
        inside, outside = ((point, found), outside) if found < reach else (inside, (point, found))
        (a, at_a), (b, at_b) = inside, outside or previous
        share = (reach - at_a) / (at_b - at_a) if at_b != at_a else -4.0
        point = a + (b - a) * (np.clip(share, 0.01, 0.99) if outside else np.clip(share, -4, 0))
    return point
