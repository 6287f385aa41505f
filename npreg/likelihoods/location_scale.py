"""Normal errors whose log variance is a second linear predictor.

The two are orthogonal, so each has a working problem of its own (Rigby and Stasinopoulos 2005).
The mean is integrated out of the variance's score, as REML does: each squared residual is
measured against what its leverage leaves of the variance (Smyth 2002). Otherwise the variance would
vanish where the mean is free.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.data.series import Timeline, Whitening
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.likelihood import Information, Linearised

#: The least variance, as a share of the reference. Rows that are fitted exactly would have none.
_LEAST_VARIANCE = 1e-8

#: A row that the mean fits by itself says nothing of the variance, but keeps this much weight.
_LEAST_SPARE = 1e-3

#: Beside a robust fit, a residual counts for at most this many standard deviations.
_OUTLIER = 4.0


@dataclass(frozen=True, eq=False, kw_only=True)
class LocationScale(Gaussian):
    key = "location_scale"
    scales = (None, 2.0)  # the variance of a chi-squared on 1 degree of freedom
    is_quadratic = False

    reference: float = 1.0  # the variance that has weight 1, so that a given lam keeps its meaning
    is_robust: bool = False

    def theta_starts(self) -> list[Array]:
        return []

    def start(self, chunk: Chunk, mean: float) -> list[Array]:
        """With residuals that fit the reference exactly, so that only the mean moves at first."""
        errors = np.sqrt(self.reference / chunk.unit_weights)
        return [chunk.y - errors, np.full(len(errors), np.log(self.reference))]

    def linearise(
        self, chunk: Chunk, etas: list[Array], information: Information, leverage: Any = 0.0
    ) -> Linearised:
        precision = self.reference * np.exp(-etas[1])
        location = self.working(chunk, chunk.weights * precision)
        squares = location.whiten(chunk.y - etas[0]) ** 2 / self.reference
        if self.is_robust:
            squares = np.minimum(squares, _OUTLIER**2 * chunk.counts)
        # A squared residual has the expectation 1 - leverage, and that much information.
        spare = np.maximum(chunk.counts - leverage, _LEAST_SPARE)
        squares = squares + _LEAST_VARIANCE * precision * spare
        # The mean of the observed and the expected information keeps every step below 2.
        weights = spare if information is Information.EXPECTED else (spare + squares) / 2
        if location.whitening is None or chunk.timeline is None:
            response = etas[1] + (squares - spare) / weights
            return Linearised([location, Working(weights, response, units=chunk.frequencies)])
        errors = (chunk.y - etas[0]) / np.sqrt(self.reference)
        score = errors * location.precision_times(errors) - (1 - leverage)
        sizes = location.weights * errors**2
        sizes = np.ones(len(sizes)) if information is Information.EXPECTED else sizes
        score += _LEAST_VARIANCE * precision
        spread = _serial(chunk.timeline, location, etas[1], score, weights, sizes)
        return Linearised([location, spread])


def _serial(
    timeline: Timeline, location: Working, eta: Array, score: Array, weights: Array, sizes: Array
) -> Working:
    """The working problem of the log variance under AR(1) errors.

    Neighbours of correlation c tell the ratio of their variances the better, the nearer c is to 1:
    the information gains c**2 / (1 - c**2) / 2 times the square of their difference. It is
    tridiagonal in the order of time, so that its Cholesky factor is a whitening.
    """
    from scipy.linalg import cho_solve_banded, cholesky_banded

    assert location.whitening is not None
    (previous, _, lag), back = location.whitening, timeline.order[::-1]
    links = lag**2 / location.weights[previous] * (2 + sizes + sizes[previous]) / 8
    diagonal = weights + links + np.bincount(previous, links, len(links))
    factor = cholesky_banded([diagonal[back], -links[back]], lower=True, check_finite=False)
    found = np.empty((3, len(back)))
    found[:, back] = [*factor, cho_solve_banded((factor, True), score[back], check_finite=False)]
    return Working(weights, eta + found[2], Whitening(previous, found[0], found[1]))
