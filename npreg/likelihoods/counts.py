"""What the families of counts share."""

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.rounding import rounding

#: A proportion or a rate is often rounded before it reaches us, by up to about this share.
_ROUNDED = 1e-3

#: From here on, three terms of Stirling's series are good to 1e-14.
_STIRLING = 30.0


def count_fractions(chunk: Chunk) -> Array:
    """The rows in which y is not a count; and those in which y times its weight is none either."""
    rows = np.flatnonzero(chunk.y != np.round(chunk.y))
    weights = chunk.unit_weights[rows]
    counts, slack = chunk.y[rows] * weights, np.where(weights == 1, rounding(0, 1), _ROUNDED)
    return np.array([len(rows), (np.abs(counts - np.round(counts)) > slack * counts).sum()])


def stirling_error(k: Array | float) -> Array:
    """log Gamma(k) less Stirling's formula. With it, densities keep their digits (Loader 2000)."""
    from scipy.special import gammaln

    small, inverse = np.minimum(k, _STIRLING), 1 / np.asarray(k)
    exact = gammaln(small) - (small - 0.5) * np.log(small) + small - np.log(2 * np.pi) / 2
    series = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    return np.where(small < _STIRLING, exact, series)


def log_ratio_term(y: Array, mean: Array) -> Array:
    """y log(y / mean), which is 0 at y = 0."""
    return y * np.log(np.maximum(y, 1e-300) / np.maximum(mean, 1e-300))
