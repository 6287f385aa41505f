"""Positive responses whose standard deviation is in proportion to their mean."""

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.likelihoods.counts import stirling_error
from npreg.likelihoods.dispersion import FreeScale


class Gamma(FreeScale):
    key, family_class, support = "gamma", "Gamma", "be above 0"

    def is_outside(self, y: Array) -> Array:
        return y <= 0

    def unit_deviance(self, y: Array, mean: Array) -> Array:
        return 2 * (y / mean - 1 - np.log(y / mean))

    def log_peak(self, y: Array, weights: Array, scale: float) -> Array:
        shape = weights / scale
        return np.log(shape / (2 * np.pi)) / 2 - np.log(y) - stirling_error(shape)

    def normaliser(self, chunk: Chunk, working: Working) -> float:
        weights = chunk.unit_weights
        alike = weights[:1] if np.ptp(weights) == 0 else weights
        peaks = self.log_peak(np.ones(1), alike, self.free_scale or 1.0)
        return -2 * chunk.total(np.broadcast_to(peaks, len(weights)))
