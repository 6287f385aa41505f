"""The variances of random effects: their intervals and tests, from the restricted likelihood.

Everything is computed on the working problem of the fit, after one pass over the rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.penalised import PenalisedFitter
from npreg.fitting.selection.newton import descend
from npreg.inference.satterthwaite import Uncertainty
from npreg.linalg.solver import STIFF_MARGIN, Slopes, Wanted
from npreg.parallel import one_blas_thread
from npreg.terms.options import RandomOptions, Smooth

if TYPE_CHECKING:
    from npreg.inference.statistics import Statistics

#: Effects that take fewer degrees of freedom than this have a variance of 0.
NO_EFFECT = 1e-4

#: The least scale, for a constant response.
_NO_NOISE = 1e-100

#: A search for the other parameters stops at this gain in -2 log L, and one for an end of an
#: interval when the root of its deviance is this near.
_SLACK, _NEAR, _MOST_STEPS = 0.01, 0.003, 30


def standard_deviation(statistics: Statistics, term: Smooth[RandomOptions]) -> float:
    """Of the effects of an re term."""
    (setting,), edf = term.settings(), statistics.smoother.curves[term.label].edf
    assert setting.held is not None
    return math.sqrt(statistics.scale / setting.held) if edf > NO_EFFECT else 0.0


class RestrictedLikelihood:
    """As a function of a point: the log lambdas, and then the log of the scale."""

    def __init__(self, statistics: Statistics) -> None:
        problem, block = statistics.problem, statistics.smoother.block
        assert block is not None
        self._statistics = statistics
        terms: list[Any] = block.design.terms[len(problem.parametric.terms) :]
        fitter = PenalisedFitter(problem, terms)
        self.system = fitter.reduce_working(block.working).system
        self._names = fitter.solver.lambdas
        held: dict[str, Any] = {s.name: s.held for t in problem.penalised for s in t.settings()}
        written = (t for t in statistics.fit.written.penalised if t.options.is_selected)
        selected = {
            name
            for term in written
            for name in term.parameter_labels()
            if term.label not in problem.noise_scales
        }
        self._free = np.array([*(name in selected for name in self._names), statistics.use_t])
        self._df = statistics.observations - self.system.unpenalised(np.zeros(len(held), bool))
        least = math.log(max(statistics.negligible / statistics.observations, _NO_NOISE))
        self._bounds = np.append(self.system.low, least), np.append(self.system.high, np.inf)
        self._point = np.log(
            [*(held[name] for name in self._names), max(math.exp(least), statistics.scale)]
        )

    def _loss(self, point: Array) -> float:
        measures = self.system.measure(np.exp(point[None, :-1]), Wanted(edf=False))
        squares = measures.penalised_rss[0] * np.exp(-point[-1])
        return float(squares + self._df * point[-1] + measures.log_det[0])

    def _slopes(self, point: Array) -> Slopes:
        lams, precision, wanted = np.exp(point[:-1]), np.exp(-point[-1]), Wanted(edf=False)
        inner = self.system.slopes(lams, wanted)
        assert inner is not None
        squares = self.system.measure(lams[None], wanted).penalised_rss * precision
        pull, bend = (part * precision for part in inner.penalised_rss)
        hessian = np.block([[bend + inner.log_det.hessian, -pull[:, None]], [-pull, squares]])
        return Slopes(np.append(pull + inner.log_det.gradient, self._df - squares), hessian)

    def _least(self, start: Array, free: Array, tied: int | None = None) -> tuple[Array, float]:
        """Over the `free` parameters. A `tied` lambda moves with the scale, so that the variance of
        its effects stays as it is."""
        frame = np.eye(len(start))
        if tied is not None:
            frame[tied, -1] = 1
        origin = np.linalg.solve(frame, start)

        def slopes(at: Array) -> Slopes:
            gradient, hessian = self._slopes(frame @ at)
            return Slopes(gradient @ frame, frame.T @ hessian @ frame)

        if free.any():
            found = descend(
                lambda at: self._loss(frame @ at), slopes, origin, free, self._bounds, _SLACK
            )
            start = frame @ found[0]
        return start, self._loss(start)

    @cached_property
    def _optimum(self) -> tuple[Array, float]:
        return self._least(self._point, self._free)

    @one_blas_thread
    def test(self, *terms: Smooth[RandomOptions]) -> tuple[float, float, float]:
        """The restricted likelihood ratio. A variance of 0 is estimated as 0 half the time, which
        makes a binomial mixture of chi-squareds (Self and Liang 1987; Stram and Lee 1994)."""
        from scipy.special import chdtrc, comb

        own = np.isin([*self._names, ""], [k for term in terms for k in term.parameter_labels()])
        free = self._free | own
        point, best = self._optimum if self._free[own].all() else self._least(self._point, free)
        null = self._least(np.where(own, self._bounds[1], point), free & ~own)[1]
        ratio, dfs = max(null - best, 0.0), np.arange(1, own.sum() + 1)
        pvalue = comb(len(dfs), dfs) @ chdtrc(dfs, ratio) / 2 ** len(dfs) if ratio > _SLACK else 1.0
        return float(len(dfs)), ratio, float(pvalue)

    @one_blas_thread
    def interval(self, term: Smooth[RandomOptions], alpha: float) -> tuple[float, float]:
        """For the standard deviation of an re term, from its profile."""
        from scipy.special import ndtri

        axis, reach = self._names.index(term.label), ndtri(1 - alpha / 2)
        if not self._free[axis]:
            return math.nan, math.nan
        (optimum, best), free = self._optimum, self._free & (np.arange(len(self._free)) != axis)
        low, high = (math.exp((optimum[-1] - bound[axis]) / 2) for bound in self._bounds[::-1])
        estimate, last = math.exp((optimum[-1] - optimum[axis]) / 2), optimum

        def distance(sd: float) -> float:
            nonlocal last
            start = np.where(np.arange(len(last)) == axis, last[-1] - 2 * math.log(sd), last)
            last, loss = self._least(start, free, axis)
            return math.sqrt(max(loss - best, 0))

        # Where a level's own rows weigh as much as the prior, the variance begins to show.
        unit = low * math.exp(STIFF_MARGIN / 2)
        step = reach * max(estimate, unit) / math.sqrt(2 * term.options.count)
        ends = []
        for sign, limit in ((-1, low), (1, high)):
            last = optimum
            ends.append(_crossing(distance, reach, estimate, sign * step, limit))
        return ends[0] * (ends[0] > low), ends[1] if ends[1] < high else math.inf

    @one_blas_thread
    def uncertainty(self, terms: list[Smooth[RandomOptions]]) -> Uncertainty:
        """Of the variances of these terms and of the noise. One that is 0 counts as known."""
        hessian, names = self._slopes(self._point).hessian, self._names
        lams: dict[str, Any] = {s.name: s.held for term in terms for s in term.settings()}
        free, covariance = self._free & (hessian.diagonal() > NO_EFFECT), np.zeros_like(hessian)
        free[:-1] &= self.system.is_random
        if free.any():
            covariance[np.ix_(free, free)] = 2 * np.linalg.pinv(
                hessian[free][:, free], hermitian=True
            )
        own = [*map(names.index, lams), len(names)]
        return Uncertainty(lams, covariance[np.ix_(own, own)])


def _crossing(
    distance: Callable[[float], float], reach: float, start: float, step: float, limit: float
) -> float:
    """Where a distance that is 0 at `start`, and nearly linear, comes to `reach`; or the limit."""
    inside, outside = (start, 0.0), None
    point = start + step
    for _ in range(_MOST_STEPS):
        point = min(point, limit) if step > 0 else max(point, limit)
        found = distance(point)
        if abs(found - reach) < _NEAR or (found < reach and point == limit):
            break
        previous = inside
        inside, outside = ((point, found), outside) if found < reach else (inside, (point, found))
        (a, at_a), (b, at_b) = inside, outside or previous
        share = (reach - at_a) / (at_b - at_a) if at_b != at_a else -4.0
        point = a + (b - a) * (np.clip(share, 0.05, 0.95) if outside else np.clip(share, -4, -0.05))
    return point
