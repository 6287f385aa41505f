"""The band of a normal Q-Q plot that holds the whole of 95% of normal samples."""

import numpy as np

from npreg.arrays import Array

_SAMPLES, _SEED, _ALPHA, _BISECTIONS = 2000, 20_130_901, 0.05, 8


def envelope(ranks: Array, count: int) -> tuple[Array, Array]:
    """At these ranks, from 0, of a sample of `count`.

    Each uniform order statistic has a beta distribution. Simulation finds the one tail chance at
    which the whole sample stays within them all. The spacings are
    gamma variables, so the cost does not grow with the sample.
    """
    from scipy.special import betaincinv, ndtri

    shapes = np.diff(np.r_[-1, ranks, count])
    sums = np.random.default_rng(_SEED).gamma(shapes, size=(_SAMPLES, len(shapes))).cumsum(axis=1)
    samples = sums[:, :-1] / sums[:, -1:]
    low, high = _ALPHA / 2 / len(ranks), _ALPHA / 2  # Bonferroni's, and the pointwise one
    for _ in range(_BISECTIONS):
        tail = np.sqrt(low * high)
        lower, upper = betaincinv(ranks + 1, count - ranks, [[tail], [1 - tail]])
        is_wide = ((samples < lower) | (samples > upper)).any(axis=1).mean() < _ALPHA
        low, high = (tail, high) if is_wide else (low, tail)
    return ndtri(lower), ndtri(upper)
