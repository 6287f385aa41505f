"""Amounts with exact zeros: a Poisson number of gamma variables, of variance scale * mean**power.

The density is the series of Dunn and Smyth (2005). With a power outside 1 to 2 there is no such
series, and the family is a quasi-likelihood.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Self

import numpy as np

from npreg.arrays import Array
from npreg.likelihoods.dispersion import FreeScale
from npreg.likelihoods.glm import EDGE
from npreg.parallel import compiled

#: An estimated power stays in this range, as mgcv's does: nearer 1 the density has many modes.
_LEAST_POWER, _MOST_POWER, _MOST_THETA = 1.01, 1.99, 7.0

#: Terms of the series below exp(-this) of the largest are lost in rounding.
_NEGLIGIBLE = 37.0

#: The logs of this many terms' coefficients are computed once, and not for each row.
_TABLED_TERMS = 2048

#: With so many terms in a typical sum, the saddlepoint density is as exact as the series.
_SADDLEPOINT = 1e7

#: Quantiles depend on one number a row, and are interpolated between this many values of it.
_QUANTILE_GRID = 400

#: The least quantile, over the mean, whose square is a float; and the steps that give 8 digits.
_LEAST_QUANTILE, _BISECTIONS = 1e-150, 35


class Tweedie(FreeScale):
    key, family_class, support = "tweedie", "Tweedie", "be 0 or more"

    @property
    def _is_compound(self) -> bool:
        return 1 < self.family.var_power < 2

    @property
    def parameters(self) -> dict[str, float]:
        return {"power": self.family.var_power}

    @property
    def free_scale(self) -> float | None:
        return super().free_scale if self._is_compound and not self.family.eql else None

    @property
    def theta(self) -> Array:
        power = np.array([self.family.var_power][: self.estimates])
        return np.append(np.log((power - _LEAST_POWER) / (_MOST_POWER - power)), super().theta)

    def with_theta(self, theta: Array) -> Self:
        family = self.family
        if self.estimates:
            share = 1 / (1 + math.exp(-np.clip(theta[0], -_MOST_THETA, _MOST_THETA)))
            power = _LEAST_POWER + (_MOST_POWER - _LEAST_POWER) * share
            family = type(family)(family.link, power, check_link=False)
        return replace(super().with_theta(theta), family=family)

    def is_outside(self, y: Array) -> Array:
        return y < 0 if self.family.var_power < 2 else y <= 0

    def is_at_edge(self, eta: Array) -> Array:
        return self.mean(eta) < EDGE * self.typical_mean

    def log_peak(self, y: Array, weights: Array, scale: float) -> Array:
        if self.family.eql:
            return super().log_peak(y, weights, scale)
        if not self._is_compound:
            return np.full(len(y), np.nan)
        return _series(y, scale / weights, self.family.var_power)

    def quantiles(self, levels: Array, mean: Array, variance: Array, weights: Array) -> Array:
        if not self._is_compound:
            return super().quantiles(levels, mean, variance, weights)
        return compound_quantiles(levels, mean, variance, self.family.var_power)


def compound_quantiles(levels: Array, mean: Array, variance: Array, power: float) -> Array:
    rates = mean**2 / variance / (2 - power)
    grid = np.unique(rates[np.isfinite(rates) & (rates > 0)])
    if not len(grid):
        return np.outer(levels, mean) * np.nan
    grid = grid if len(grid) <= _QUANTILE_GRID else np.geomspace(grid[0], grid[-1], _QUANTILE_GRID)
    shape = (2 - power) / (power - 1)
    shares = [np.interp(rates, grid, _relative_quantiles(q, grid, shape)) for q in levels]
    return mean * np.where(np.exp(-rates) >= levels[:, None], 0, shares)


def _relative_quantiles(level: float, rates: Array, shape: float) -> Array:
    """Over the mean, by bisection. The sum over the Poisson count covers 7 sd, in 120 strides."""
    from scipy.special import gammainc, gammaln

    reach = 7 * np.sqrt(rates) + 10
    strides = np.ceil(reach / 60)
    counts = np.maximum(np.floor(rates - reach), 1) + strides * np.arange(121)[:, None]
    chances = strides * np.exp(counts * np.log(rates) - rates - gammaln(counts + 1))
    # By Markov's inequality the quantile lies below the mean over 1 - level. Near the power 2 it
    # can lie many decades below, so the bisection is of its logarithm.
    low, high = np.full(len(rates), _LEAST_QUANTILE), np.full(len(rates), 1 / (1 - level))
    for _ in range(_BISECTIONS):
        middle = np.sqrt(low * high)
        below = np.exp(-rates) + (chances * gammainc(counts * shape, middle * rates * shape)).sum(0)
        low, high = np.where(below < level, middle, low), np.where(below < level, high, middle)
    return low


@compiled
def _series(y: Array, scales: Array, power: float) -> Array:
    """The log density of each y when it is its own mean.

    The terms are a smooth bump in their index j, so that a wide one can be summed in strides.
    """
    shape = (2 - power) / (power - 1)
    table = np.empty(_TABLED_TERMS)
    for j in range(1, _TABLED_TERMS):
        table[j] = math.lgamma(j + 1.0) + math.lgamma(j * shape)
    found = np.zeros(len(y))
    for i in range(len(y)):
        if y[i] <= 0:
            continue
        rate = y[i] ** (2 - power) / (scales[i] * (2 - power))
        if rate > _SADDLEPOINT:
            found[i] = -math.log(2 * math.pi * scales[i] * y[i] ** power) / 2
            continue
        log_ratio = (1 + shape) * math.log(rate) + shape * math.log(shape)
        mode, stride = max(1, round(rate)), max(1, int(math.sqrt(rate / (1 + shape)) / 1.5))
        peak = total = 0.0
        for step in (stride, -stride):
            j = mode + min(step, 0)
            while j >= 1:
                is_tabled = j < _TABLED_TERMS
                gammas = table[j] if is_tabled else math.lgamma(j + 1.0) + math.lgamma(j * shape)
                term = j * log_ratio - gammas
                peak = term if j == mode else peak
                if not term > peak - _NEGLIGIBLE:
                    break
                total, j = total + math.exp(term - peak), j + step
        found[i] = peak + math.log(stride * total / y[i]) - (1 + shape) * rate
    return found
