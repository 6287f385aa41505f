"""The band of a normal Q-Q plot that holds the whole of 95% of normal samples."""

import numpy as np

from npreg.arrays import Array

_SAMPLES, _SEED, _ALPHA = 1000, 20_130_901, 0.05

#: Neighbouring order statistics move together, so that so many of them stand for all.
_MOST_RANKS = 300


def envelope(ranks: Array, count: int) -> tuple[Array, Array]:
    """At these ranks, from 0, of a sample of `count`.

    Each uniform order statistic has a beta distribution. Simulation finds the one tail chance at
    which the whole sample stays within them all (Aldor-Noiman and others 2013). The spacings are
    gamma variables, so the cost does not grow with the sample.
    """
    from scipy.special import betainc, betaincinv, ndtri

    some = ranks[np.unique(np.linspace(0, len(ranks) - 1, _MOST_RANKS).round().astype(np.intp))]
    shapes = np.diff(np.r_[-1, some, count])
    sums = np.random.default_rng(_SEED).gamma(shapes, size=(_SAMPLES, len(shapes))).cumsum(axis=1)
    chances = betainc(some + 1, count - some, sums[:, :-1] / sums[:, -1:])
    tail = np.quantile(np.minimum(chances, 1 - chances).min(axis=1), _ALPHA)
    lower, upper = (ndtri(betaincinv(ranks + 1, count - ranks, p)) for p in (tail, 1 - tail))
    return lower, upper
