"""Choosing several lambdas together by Newton's method, with exact derivatives (Wood 2011)."""

from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.fitting.criteria import Criterion
from npreg.linalg.dense import DenseFit, DenseSystem, Slopes

_LONGEST_STEP = 4.0


class Tilt(NamedTuple):
    """In a GLM the weights move with the fit, and the log determinant (or edf) moves with them,
    by ``vector @ (coefficients - origin)``. With it, the working criterion has the gradient of
    the Laplace approximation."""

    vector: Array
    origin: Array


class Objective:
    def __init__(self, system: DenseSystem, criterion: Criterion, tilt: Tilt | None = None) -> None:
        self.system, self.criterion, self._tilt = system, criterion, tilt
        self._is_reml = criterion.name == "reml"
        self._needs_edf = not self._is_reml or len(system.gram) > criterion.edf_cap

    def _sums(self, fit: DenseFit) -> tuple[float, float, float]:
        """The sum of squares, the edf and the log determinants, if the criterion uses them."""
        tilt = self._tilt
        moved = 0.0 if tilt is None else float(tilt.vector @ (fit.coefficients - tilt.origin))
        edf = float(fit.edfs.sum()) if self._needs_edf else 0.0
        if self._is_reml:
            return fit.penalised_rss, edf, fit.log_det_ratio + moved
        return fit.rss, edf + moved, 0.0

    def at(self, point: Array) -> tuple[float, DenseFit | None]:
        try:
            fit = DenseFit(self.system, np.exp(point))
        except np.linalg.LinAlgError:
            return np.inf, None
        squares, edf, log_det = self._sums(fit)
        return float(self.criterion.loss(squares, edf)) + log_det, fit

    def slopes(self, fit: DenseFit) -> Slopes:
        squares, edf, _ = self._sums(fit)
        tilted = [] if self._tilt is None else [fit.linear_slopes(self._tilt.vector)]
        misfit = fit.penalised_rss_slopes() if self._is_reml else fit.rss_slopes()
        parts = [_chain(self.criterion.misfit(squares), [misfit])]
        if self._is_reml:
            parts += [fit.log_det_slopes(), *tilted]
        if self._needs_edf:
            inner = [fit.edf_slopes(), *([] if self._is_reml else tilted)]
            parts.append(_chain(self.criterion.complexity(edf), inner))
        return _total(parts)


def _total(parts: list[Slopes]) -> Slopes:
    return Slopes(*(np.sum(column, axis=0) for column in zip(*parts)))


def _chain(outer: tuple[float, float, float], inner: list[Slopes]) -> Slopes:
    (_, slope, curvature), (gradient, hessian) = outer, _total(inner)
    scaled = np.sqrt(abs(curvature)) * gradient
    return Slopes(slope * gradient, slope * hessian + np.sign(curvature) * np.outer(scaled, scaled))


def descend(
    objective: Objective, start: Array, free: Array, low: Array, high: Array
) -> tuple[Array, bool]:
    """A local minimum over the `free` log lambdas within their bounds, and whether it converged."""
    point = start
    loss, fit = objective.at(point)
    for _ in range(200):
        if fit is None:
            break
        gradient, hessian = objective.slopes(fit)
        blocked = ((point <= low) & (gradient > 0)) | ((point >= high) & (gradient < 0))
        moving = free & ~blocked
        steepest = np.abs(gradient[moving]).max(initial=0)
        if steepest < 1e-6:
            return point, True
        # A lambda on a plateau would only bring noise into the Hessian.
        moving &= np.abs(gradient) + np.abs(hessian.diagonal()) > 1e-6
        values, vectors = np.linalg.eigh(hessian[np.ix_(moving, moving)])
        step = np.zeros(len(point))
        step[moving] = -vectors @ (gradient[moving] @ vectors / np.maximum(np.abs(values), 1e-8))
        # Towards infinite lambda the loss falls like exp(-point), where Newton's steps stay at 1.
        step[(np.abs(step - 1) < 0.03) & (np.abs(gradient) < 0.03)] = _LONGEST_STEP
        step /= max(1.0, np.abs(step).max() / _LONGEST_STEP)
        noise = 1e-10 + 1e-13 * abs(loss)
        for _ in range(20):
            trial = np.where(moving, np.clip(point + step, low, high), point)
            trial_loss, trial_fit = objective.at(trial)
            if trial_loss < loss + noise:
                break
            step /= 2
        if trial_loss > loss - noise:
            return (trial if trial_loss < loss + noise else point), bool(steepest < 0.05)
        point, loss, fit = trial, trial_loss, trial_fit
    return point, False
