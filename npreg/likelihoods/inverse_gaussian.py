"""Positive responses whose variance is in proportion to the cube of their mean."""

from npreg.arrays import Array
from npreg.likelihoods.glm import GLM


class InverseGaussian(GLM):
    key, family_class, support = "inverse_gaussian", "InverseGaussian", "be above 0"

    def is_outside(self, y: Array) -> Array:
        return y <= 0

    def quantiles(self, levels: Array, mean: Array, variance: Array, weights: Array) -> Array:
        from scipy import stats

        shape = mean**3 / variance
        return stats.invgauss.ppf(levels[:, None], mean / shape, scale=shape)
