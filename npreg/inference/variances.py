"""The restricted likelihood of a model with random effects, on the working problem of its fit."""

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

#: A search for the other parameters stops at this gain in -2 log L.
SLACK = 0.01

#: A likelihood ratio past this is found only to about a hundredth of itself.
_BEYOND_DOUBT = 100.0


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
        self.system = fitter.reduce_by(block.working_at).system
        self.names = fitter.solver.lambdas
        held: dict[str, Any] = {s.name: s.held for t in problem.penalised for s in t.settings()}
        self.lams = np.array([held[name] for name in self.names])
        selected = {
            name
            for t in statistics.fit.written.penalised
            if ("lam" not in t.written if t.groups else t.options.is_selected)
            and t.label not in problem.noise_scales
            for name in t.parameter_labels()
        }
        self._free = np.array([*(name in selected for name in self.names), statistics.use_t])
        self._df = statistics.observations - self.system.unpenalised(self.lams == 0)
        least = max(statistics.negligible / statistics.observations, _NO_NOISE)
        self._bounds = (
            np.append(self.system.low, np.log(least)),
            np.append(self.system.high, np.inf),
        )
        self._point = np.log(
            np.append(self.system.bounded(self.lams), max(least, statistics.scale))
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

    def _least(
        self, start: Array, free: Array, tied: int | None = None, slack: float = SLACK
    ) -> tuple[Array, float]:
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
                lambda at: self._loss(frame @ at), slopes, origin, free, self._bounds, slack
            )
            start = frame @ found[0]
        return start, self._loss(start)

    @cached_property
    def _optimum(self) -> tuple[Array, float]:
        gradient, own = (
            self._curvature.gradient[self._free],
            self._inverse[self._free][:, self._free],
        )
        if gradient @ own @ gradient < SLACK:
            return self._point, self._at_fit
        return self._least(self._point, self._free)

    @cached_property
    def _at_fit(self) -> float:
        return self._loss(self._point)

    @cached_property
    def _curvature(self) -> Slopes:
        return self._slopes(self._point)

    @cached_property
    def _inverse(self) -> Array:
        """The covariance of the variances that were estimated. One that is 0 counts as known."""
        hessian = self._curvature.hessian
        free, covariance = self._free & (hessian.diagonal() > NO_EFFECT), np.zeros_like(hessian)
        free[:-1] &= self.system.is_random
        if free.any():
            covariance[np.ix_(free, free)] = 2 * np.linalg.pinv(
                hessian[free][:, free], hermitian=True
            )
        return covariance

    @property
    def scale(self) -> float:
        return math.exp(self._point[-1])

    def ratio(self, names: list[str]) -> float:
        """What -2 log L gains by these variances."""
        own = np.isin([*self.names, ""], names)
        free = self._free | own
        point, best = self._optimum if self._free[own].all() else self._least(self._point, free)
        start, starts = np.where(own, self._bounds[1], point), []
        # A variance of 0 beside these may be needed without them, and cannot leave 0 by itself.
        showing = self._bounds[1] - STIFF_MARGIN
        if (
            is_zero := free & ~own & (start > showing) & np.append(self.system.is_random, False)
        ).any():
            starts.append(np.where(is_zero, showing, start))
        nulls = []
        for each in (start, *starts):
            slack = max(SLACK, SLACK * (self._loss(each) - best))
            nulls.append(self._least(each, free & ~own, slack=slack))
        found, loss = min(nulls, key=lambda null: null[1])
        return (loss if loss - best > _BEYOND_DOUBT else self._least(found, free & ~own)[1]) - best

    def log_error(self, axis: int) -> float:
        """The standard error of the log of one effect's sd; infinite if that is 0."""
        line = np.subtract(*np.eye(len(self._free))[[-1, axis]])
        variance = line @ self._inverse @ line
        return math.sqrt(variance) / 2 if self._inverse[axis, axis] > 0 < variance else math.inf

    def profile(self, axis: int) -> Callable[[float], float]:
        """The rise in -2 log L at an sd of one effect. Each search starts from the last."""
        (last, best), is_own = self._optimum, np.arange(len(self._free)) == axis

        def rise(sd: float) -> float:
            nonlocal last
            start = np.where(is_own, last[-1] - 2 * math.log(sd), last)
            last, loss = self._least(start, self._free & ~is_own, axis)
            return loss - best

        return rise

    @one_blas_thread
    def uncertainty(self, terms: list[Smooth[RandomOptions]]) -> Uncertainty:
        """Of the variances of these terms and of the noise."""
        lams: dict[str, Any] = {s.name: s.held for term in terms for s in term.settings()}
        own = [*map(self.names.index, lams), len(self.names)]
        return Uncertainty(lams, self._inverse[np.ix_(own, own)])
