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
from npreg.likelihoods.compound import CompoundPoisson
from npreg.likelihoods.dispersion import FreeScale
from npreg.likelihoods.distributions import Distribution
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

    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        if not self._is_compound:
            return super().distribution(mean, variance, weights)
        return CompoundPoisson(mean, variance, self.family.var_power)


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
