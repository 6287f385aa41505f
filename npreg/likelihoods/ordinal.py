"""Ordered levels (McCullagh 1980): P(y <= level j) = F(threshold j - eta).

The first predictor is eta, and the others are the thresholds. With u and l the thresholds above and
below a row's level, less eta, its chance is F(u) - F(l).
"""

from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.coupling import Part
from npreg.likelihoods.categorical import LEAST_CHANCE, Categorical, codes

#: The ends of the scale, by link: F is within `LEAST_CHANCE` of 0 and 1 there.
_FARTHEST = {"logit": 280.0, "probit": 23.0}

#: A part whose weight is less than this is idle.
_IDLE = 1e-140


class Ordinal(Categorical):
    key, title, links, is_ordered = "ordinal", "Ordinal", tuple(_FARTHEST), True

    def _curve(self, z: Array) -> tuple[Array, Array, Array, Array]:
        """F(z), F(-z), the density, and the slope of its log."""
        from scipy.special import ndtr

        if self.link_name == "probit":
            return ndtr(z), ndtr(-z), np.exp(-z * z / 2) / np.sqrt(2 * np.pi), -z
        odds = np.exp(z)
        above = 1 / (1 + odds)
        below = odds * above
        return below, above, below * above, above - below

    def _between(self, etas: Array, level: Any) -> tuple[Any, Any, Array]:
        """The curve at u and at l, and the chance between them, from the nearer tail."""
        reach, rows = _FARTHEST[self.link_name], np.arange(etas.shape[1])
        upper, lower = (
            self._curve(np.where(is_end, end, (etas[j, rows] - etas[0]).clip(-reach, reach)))
            for is_end, end, j in [
                (level == len(etas) - 1, reach, np.minimum(level + 1, len(etas) - 1)),
                (level == 0, -reach, level),
            ]
        )
        chance = np.where(lower[0] > 0.5, lower[1] - upper[1], upper[0] - lower[0])
        return upper, lower, np.where(chance < 0, np.nan, np.maximum(chance, LEAST_CHANCE))

    def fitted(self, etas: Array) -> Array:
        return np.array([self._between(etas, level)[2] for level in range(len(etas))])

    def _loads(self, level: Array) -> tuple[Array, Array]:
        """Of u and of l. An end level has its one threshold for both."""
        count, rows = len(self.shares), np.arange(len(level))
        loads = np.zeros((2, count, len(level)))
        loads[:, 0] = -1
        loads[0, np.minimum(level + 1, count - 1), rows] = loads[1, np.maximum(level, 1), rows] = 1
        return loads[0], loads[1]

    def slopes(self, etas: Array, level: int) -> Array:
        upper, lower, chance = self._between(etas, level)
        above, below = self._loads(np.array([level]))
        return (above * upper[2] - below * lower[2]) / chance

    def etas_of(self, shares: Array) -> Array:
        return np.append(0, self.family.link(np.cumsum(shares)[:-1]))

    def parts(self, chunk: Chunk, etas: Array) -> tuple[tuple[Part, ...], Array]:
        """On u, l and u - l. Under the logit link the chance is F(u) F(-l) (1 - exp(l - u)), so
        that each part's weight depends on its own combination alone."""
        own = codes(chunk)
        upper, lower, chance = self._between(etas, own)
        rise, fall = upper[2] / chance * (own < len(etas) - 1), lower[2] / chance * (own > 0)
        weights = [rise * (rise - fall - upper[3]), fall * (fall - rise + lower[3]), rise * fall]
        slopes: Any = [None] * 3
        if self.link_name == "logit":
            weights[:2] = upper[2] * (rise > 0), lower[2] * (fall > 0)
            turns = upper[3], lower[3], -np.sqrt(1 + 4 * weights[2])
            slopes = [chunk.weights * weight * turn for weight, turn in zip(weights, turns)]
        # The score on u - l is that which leaves the least sum of squares.
        top, foot, gap = (1 / np.maximum(weight, _IDLE) for weight in weights)
        shared = (rise * top + fall * foot) / (top + foot + gap) * (weights[2] > 0)
        residuals = (rise - shared) * top, (shared - fall) * foot, shared * gap
        above, below = self._loads(own)
        sizes = (chunk.weights / variance for variance in (top, foot, gap))
        return tuple(map(Part, (above, below, above - below), sizes, residuals, slopes)), chance

    def even_parts(self, chunk: Chunk) -> list[tuple[Array, float]]:
        return [(loads, 0.5) for loads in self._loads(codes(chunk))]
