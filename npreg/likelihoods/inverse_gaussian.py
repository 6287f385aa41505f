"""Positive responses whose variance is in proportion to the cube of their mean."""

from npreg.arrays import Array
from npreg.likelihoods.distributions import Continuous, Distribution
from npreg.likelihoods.glm import GLM


class InverseGaussian(GLM):
    key, family_class, support = "inverse_gaussian", "InverseGaussian", "be above 0"

    def is_outside(self, y: Array) -> Array:
        return y <= 0

    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        shape = mean**3 / variance
        return Continuous("invgauss", mean / shape, scale=shape)
