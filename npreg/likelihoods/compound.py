"""The sum of a Poisson number of gamma variables: Tweedie's distribution, of power 1 to 2."""

import numpy as np

from npreg.arrays import Array
from npreg.likelihoods.distributions import poisson_draws

#: Quantiles depend on one number a row, and are interpolated between this many values of it.
_QUANTILE_GRID = 400

#: The least quantile, over the mean, whose square is a float; and the steps that give 8 digits.
_LEAST_QUANTILE, _BISECTIONS = 1e-150, 35

#: Rows whose distribution function is summed at once.
_BATCH = 10_000


class CompoundPoisson:
    def __init__(self, mean: Array, variance: Array, power: float) -> None:
        self._mean, self._rates = mean, mean**2 / variance / (2 - power)
        self._shape = (2 - power) / (power - 1)

    def quantiles(self, levels: Array) -> Array:
        mean, rates = self._mean, self._rates
        grid = np.unique(rates[np.isfinite(rates) & (rates > 0)])
        if not len(grid):
            return np.outer(levels, mean) * np.nan
        if len(grid) > _QUANTILE_GRID:
            grid = np.geomspace(grid[0], grid[-1], _QUANTILE_GRID)
        shares = [np.interp(rates, grid, _Relative(grid, self._shape).quantile(q)) for q in levels]
        return mean * np.where(np.exp(-rates) >= levels[:, None], 0, shares)

    def draws(self, random: np.random.Generator) -> Array:
        sums = random.gamma(poisson_draws(self._rates, random) * self._shape)
        return sums * self._mean / (self._rates * self._shape)

    def chances(self, y: Array) -> tuple[Array, Array]:
        upto, positive = np.exp(-self._rates), np.flatnonzero(y > 0)
        for rows in np.array_split(positive, 1 + len(positive) // _BATCH):
            upto[rows] = _Relative(self._rates[rows], self._shape).cdf(y[rows] / self._mean[rows])
        return np.where(y > 0, upto, 0), upto


class _Relative:
    """Over its mean. The sum over the Poisson count covers 7 sd, in 120 strides."""

    def __init__(self, rates: Array, shape: float) -> None:
        from scipy.special import gammaln

        reach = 7 * np.sqrt(rates) + 10
        strides = np.ceil(reach / 60)
        counts = np.maximum(np.floor(rates - reach), 1) + strides * np.arange(121)[:, None]
        chances = strides * np.exp(counts * np.log(rates) - rates - gammaln(counts + 1))
        matter = (chances > 1e-17).any(axis=1)
        self._rates, self._shape = rates, shape
        self._counts, self._chances = counts[matter], chances[matter]

    def cdf(self, y: Array) -> Array:
        from scipy.special import gammainc

        sums = gammainc(self._counts * self._shape, y * self._rates * self._shape)
        return np.exp(-self._rates) + (self._chances * sums).sum(axis=0)

    def quantile(self, level: float) -> Array:
        """By Markov's inequality it lies below 1 / (1 - level). Near the power 2 it can lie many
        decades below, so the bisection is of its logarithm."""
        low, high = (np.full(len(self._rates), end) for end in (_LEAST_QUANTILE, 1 / (1 - level)))
        for _ in range(_BISECTIONS):
            middle = np.sqrt(low * high)
            is_low = self.cdf(middle) < level
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        return low
