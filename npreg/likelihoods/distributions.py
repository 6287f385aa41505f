"""Distributions of a new response, each given by its mean and variance, a value a row."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from npreg.arrays import Array

#: A variance within this share of a Poisson or binomial one is taken for it.
_ALIKE = 1e-9

#: With more trials than this, a beta-binomial's chances are those of a beta in cells.
_MOST_SUMMED = 2000


class Distribution(Protocol):
    def quantiles(self, levels: Array) -> Array:
        """A row a level."""

    def draws(self, random: np.random.Generator) -> Array: ...

    def chances(self, y: Array) -> tuple[Array, Array]:
        """Of a response below y, and of one at or below it."""


class Continuous:
    """One of scipy's, by name."""

    def __init__(self, name: str, *shapes: Array, **place: Array) -> None:
        from scipy import stats

        self._kind, self._shapes, self._place = getattr(stats, name), shapes, place

    def quantiles(self, levels: Array) -> Array:
        return self._kind.ppf(levels[:, None], *self._shapes, **self._place)

    def draws(self, random: np.random.Generator) -> Array:
        return np.atleast_1d(self._kind.rvs(*self._shapes, **self._place, random_state=random))

    def chances(self, y: Array) -> tuple[Array, Array]:
        below = self._kind.cdf(y, *self._shapes, **self._place)
        return below, below


def beta_shapes(mean: Array, variance: Array) -> tuple[Array, Array]:
    size = np.maximum(mean * (1 - mean) / variance - 1, 1e-6)
    return size * mean, size * (1 - mean)


def poisson_draws(rates: Array, random: np.random.Generator) -> Array:
    """numpy refuses a rate near the greatest integer, where a count is all but its rate."""
    return np.where(rates < 1e18, random.poisson(np.fmin(rates, 1e18)), rates)


class _Counted:
    """A count over `per`. A subclass has the "wide" rows. The rest vary less than a Poisson or
    binomial count, and are sums of trials of one chance, but for a last that sets the variance."""

    def __init__(self, mean: Array, variance: Array, per: Array, plain: Array | float) -> None:
        """`plain` is the variance of that Poisson or binomial count, over its mean."""
        count, spread, self._per = np.broadcast_arrays(mean * per, variance * per**2, per)
        self._is_tight = spread < plain * count * (1 - _ALIKE)
        self._count, self._spread = count[~self._is_tight], spread[~self._is_tight]
        count, squares = count[self._is_tight], (count - spread)[self._is_tight]
        trials = np.ceil(count**2 / squares * (1 - _ALIKE))
        self._alike = alike = trials - 1
        excess = np.maximum(squares - count**2 / trials, 0) / np.maximum(alike * trials, 1)
        self._chance = np.minimum(count / trials + np.sqrt(excess), 1)
        self._last = np.clip(count - alike * self._chance, 0, 1)

    def _wide_quantiles(self, levels: Array) -> Array:
        raise NotImplementedError

    def _wide_draws(self, random: np.random.Generator) -> Array:
        raise NotImplementedError

    def _wide_cdf(self, counts: Array) -> Array:
        raise NotImplementedError

    def _tight_cdf(self, counts: Array) -> Array:
        from scipy.stats import binom

        without, beside = (binom.cdf(counts - k, self._alike, self._chance) for k in (0, 1))
        return (1 - self._last) * without + self._last * beside

    def _joined(self, wide: Array, tight: Array) -> Array:
        found = np.empty((*wide.shape[:-1], len(self._per)))
        found[..., ~self._is_tight], found[..., self._is_tight] = wide, tight
        return found

    def quantiles(self, levels: Array) -> Array:
        from scipy.stats import binom

        tight = binom.ppf(levels[:, None], self._alike, self._chance)
        tight += self._tight_cdf(tight) < levels[:, None]
        return self._joined(self._wide_quantiles(levels[:, None]), tight) / self._per

    def draws(self, random: np.random.Generator) -> Array:
        tight = random.binomial(self._alike.astype(np.int64), self._chance)
        tight += random.binomial(1, self._last)
        return self._joined(self._wide_draws(random), tight) / self._per

    def chances(self, y: Array) -> tuple[Array, Array]:
        counts, is_tight = np.round(y * self._per), self._is_tight
        below, upto = (
            self._joined(self._wide_cdf(k[~is_tight]), self._tight_cdf(k[is_tight]))
            for k in (counts - 1, counts)
        )
        return below, upto


class Events(_Counted):
    """Over an exposure: negative binomial, of which Poisson is the limit."""

    def __init__(self, mean: Array, variance: Array, exposure: Array) -> None:
        super().__init__(mean, variance, exposure, 1.0)
        chance = np.minimum(self._count / self._spread, 1 - _ALIKE)
        self._shapes = self._count * chance / (1 - chance), chance

    def _wide_quantiles(self, levels: Array) -> Array:
        from scipy.stats import nbinom

        return nbinom.ppf(levels, *self._shapes)

    def _wide_draws(self, random: np.random.Generator) -> Array:
        size, chance = self._shapes
        return poisson_draws(random.gamma(size) * (1 - chance) / chance, random)

    def _wide_cdf(self, counts: Array) -> Array:
        from scipy.stats import nbinom

        return nbinom.cdf(counts, *self._shapes)


class Successes:
    """The binomial share of some trials."""

    def __init__(self, mean: Array, trials: Array) -> None:
        from scipy.stats import binom

        self._mean, self._trials = mean, trials
        self._known: Any = binom(trials, mean)

    def quantiles(self, levels: Array) -> Array:
        return self._known.ppf(levels[:, None]) / self._trials

    def draws(self, random: np.random.Generator) -> Array:
        return random.binomial(self._trials.astype(np.int64), self._mean) / self._trials

    def chances(self, y: Array) -> tuple[Array, Array]:
        counts = np.round(y * self._trials)
        return self._known.cdf(counts - 1), self._known.cdf(counts)


class UnevenSuccesses(_Counted):
    """The beta-binomial share of some trials. Its quantiles are those of a beta of the same
    moments, spread over the trials + 1 possible counts, which comes within about one of them."""

    def __init__(self, mean: Array, variance: Array, trials: Array) -> None:
        # One trial has the variance that its mean gives it.
        variance = np.where(trials > 1, variance, mean * (1 - mean))
        super().__init__(mean, variance, trials, 1 - mean)
        self._trials = trials = self._per[~self._is_tight]
        share, cells = self._count / trials, trials + 1
        self._cells = beta_shapes((self._count + 0.5) / cells, (self._spread + 1 / 12) / cells**2)
        correlation = (self._spread / (self._count * (1 - share)) - 1) / np.maximum(trials - 1, 1)
        size = 1 / np.clip(correlation, 1e-7, 1 - 1e-6) - 1
        self._shapes = size * share, size * (1 - share)

    def _wide_quantiles(self, levels: Array) -> Array:
        from scipy.stats import beta

        counts = np.floor(beta.ppf(levels, *self._cells) * (self._trials + 1))
        return np.minimum(counts, self._trials)

    def _wide_draws(self, random: np.random.Generator) -> Array:
        return random.binomial(self._trials.astype(np.int64), random.beta(*self._shapes))

    def _wide_cdf(self, counts: Array) -> Array:
        from scipy.stats import beta, betabinom

        is_many = self._trials > _MOST_SUMMED
        found = np.where(is_many, beta.cdf((counts + 1) / (self._trials + 1), *self._cells), 0)
        rows, (wins, losses) = np.flatnonzero(~is_many), self._shapes
        for k in range(int(counts[rows].max(initial=-1)) + 1):
            rows = rows[counts[rows] >= k]
            found[rows] += betabinom.pmf(k, self._trials[rows], wins[rows], losses[rows])
        return np.minimum(found, 1)
