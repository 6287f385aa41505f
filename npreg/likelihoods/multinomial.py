"""Unordered levels. Predictor j is the log odds of level j + 1 against the first."""

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.coupling import Part
from npreg.likelihoods.categorical import LEAST_CHANCE, Categorical, codes


class Multinomial(Categorical):
    key, title, links, is_ordered = "multinomial", "Multinomial", ("logit",), False

    def fitted(self, etas: Array) -> Array:
        logs = np.concatenate([0 * etas[:1], etas])
        odds = np.maximum(np.exp(logs - logs.max(axis=0)), LEAST_CHANCE)
        return odds / odds.sum(axis=0)

    def slopes(self, etas: Array, level: int) -> Array:
        chances = self.fitted(etas)
        slopes = -chances
        slopes[level] = np.delete(chances, level, axis=0).sum(axis=0)
        return slopes[1:]

    def etas_of(self, shares: Array) -> Array:
        return np.log(shares[1:] / shares[0])

    def parts(self, chunk: Chunk, etas: Array) -> tuple[tuple[Part, ...], Array]:
        """Each level against those before it, which is the Cholesky factor of diag(p) - pp'."""
        chances, own, parts = self.fitted(etas), codes(chunk), []
        for level, before in enumerate(np.cumsum(chances[:-1], axis=0), start=1):
            loads, chance = np.zeros(etas.shape), chances[level]
            loads[: level - 1], loads[level - 1] = -chances[1:level] / before, 1
            weights = chunk.weights * chance * before / (chance + before)
            parts.append(Part(loads, weights, (own == level) / chance - (own < level) / before))
        return tuple(parts), chances[own, np.arange(len(own))]

    def even_parts(self, chunk: Chunk) -> list[tuple[Array, float]]:
        return [(unit[:, None], 1.0) for unit in np.eye(len(self.shares) - 1)]
