"""Responses that are one of several levels, coded from 0. A weight is a number of such outcomes.

Their linear predictors are the rows of one array, and share a solution. Asked about one level, the
fit is a logistic one: `mean` and `link` go between that level's chance and its log odds.
"""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.coupling import Coupled, Part
from npreg.data.source import RowSource
from npreg.likelihoods.distributions import Distribution
from npreg.likelihoods.glm import EDGE, OwnFamily
from npreg.likelihoods.likelihood import Information, Linearised, Moments
from npreg.parallel import dot

#: No chance is taken for less than this, so that its square and its reciprocal fit in a float.
LEAST_CHANCE = 1e-130


@dataclass(frozen=True, eq=False, kw_only=True)
class Categorical(OwnFamily):
    scales = (1.0,)
    is_ordered: ClassVar[bool]

    shares: tuple[float, ...] = ()  # of the levels, among all the rows

    @abstractmethod
    def fitted(self, etas: Array) -> Array:
        """The chances, a row a level."""

    @abstractmethod
    def slopes(self, etas: Array, level: int) -> Array:
        """Of the log of one level's chance, in each predictor."""

    @abstractmethod
    def etas_of(self, shares: Array) -> Array:
        """The constant predictors that give these chances."""

    @abstractmethod
    def parts(self, chunk: Chunk, etas: Array) -> tuple[tuple[Part, ...], Array]:
        """Of the information and the score; and the chance of each row's own level."""

    @abstractmethod
    def even_parts(self, chunk: Chunk) -> list[tuple[Array, float]]:
        """Loads and shares of weight that tell the same columns apart as `parts`, but give every
        row its own weight in each predictor that has terms. Curves are centred by them."""

    @property
    def is_canonical(self) -> bool:
        """The observed information is always definite, and is the only one that is used."""
        return True

    def occurrences(self, chunk: Chunk) -> Array:
        return chunk.weights

    def adapted(self, rows: RowSource) -> Self:
        count = int(rows.survey.y_bounds[1]) + 1
        totals = rows.reduce(lambda chunk: np.bincount(codes(chunk), chunk.weights, count))
        return replace(self, shares=tuple((totals / totals.sum()).tolist()))

    def start(self, chunk: Chunk, mean: float) -> list[Array]:
        etas = self.etas_of(np.array(self.shares))
        return [etas[:, None].repeat(len(chunk.y), axis=1)]

    def linearise(
        self, chunk: Chunk, etas: list[Array], information: Information, leverage: Any = 0.0
    ) -> Linearised:
        with np.errstate(all="ignore"):
            parts, chances = self.parts(chunk, etas[0])
            deviance = -2 * dot(chunk.weights, np.log(chances))
            return Linearised([Coupled.of(chunk.less_offset(etas[0]), parts)], deviance)

    def log_odds(self, etas: Array, level: int) -> tuple[Array, Array]:
        """Of one level against all the rest, and their slopes in each predictor."""
        chances = self.fitted(etas)
        rest = np.maximum(np.delete(chances, level, axis=0).sum(axis=0), LEAST_CHANCE)
        return np.log(np.maximum(chances[level], LEAST_CHANCE) / rest), self.slopes(
            etas, level
        ) / rest

    def link(self, mean: Any) -> Any:
        from scipy.special import logit

        return logit(mean)

    def mean(self, eta: Array) -> Array:
        from scipy.special import expit

        return expit(eta)

    def mean_slopes(self, eta: Array) -> tuple[Array, Array]:
        mean, rest = self.mean(eta), self.mean(-eta)
        return mean * rest, mean * rest * (rest - mean)

    def variance(self, mean: Any) -> Any:
        return mean * (1 - mean)

    def is_at_edge(self, eta: Array) -> Array:
        return self.fitted(eta).min(axis=0) < EDGE

    def errors(self, y: Array, mean: Array) -> Array:
        return (np.arange(len(mean))[:, None] == y) - mean

    def _steps(self, chunk: Chunk, mean: Array) -> tuple[Array, Array]:
        """The chances of an earlier level than each row's, and of its own."""
        own, rows = codes(chunk), np.arange(len(chunk.y))
        return (np.cumsum(mean, axis=0) - mean)[own, rows], mean[own, rows]

    def pearson_residuals(self, chunk: Chunk, mean: Array) -> Array:
        """The chance of an earlier level less that of a later one (Li and Shepherd 2012)."""
        below, own = self._steps(chunk, mean)
        variance = np.maximum(1 - (mean**3).sum(axis=0), 1e-15) / 3
        return (2 * below + own - 1) * np.sqrt(chunk.unit_weights / variance)

    def deviance_residuals(self, chunk: Chunk, mean: Array) -> Array:
        below, own = self._steps(chunk, mean)
        squares = -2 * chunk.unit_weights * np.log(own.clip(LEAST_CHANCE, 1))
        return np.copysign(np.sqrt(squares), 2 * below + own - 1)

    def saturated(self, chunk: Chunk, scale: float) -> float:
        return 0.0

    def copies(self, chunk: Chunk) -> Array | None:
        is_table = (chunk.weights % 1 == 0).all() and chunk.weights.max() > 1
        return chunk.weights if is_table else chunk.frequencies

    def chances(self, chunk: Chunk, mean: Array, scale: Any) -> tuple[Array, Array]:
        below, own = self._steps(chunk, mean)
        return below, below + own

    def moments(self, chunk: Chunk, mean: Array, scale: float) -> Moments:
        """Each level of each row is an outcome of 0 or 1."""
        y, chances = (self.errors(chunk.y, mean) + mean).ravel(), mean.ravel()
        weights = np.tile(chunk.weights, len(mean))
        return Moments(chances, y, chances, self.variance(chances) / weights, weights)

    def distribution(self, mean: Array, variance: Array, weights: Array) -> Distribution:
        raise NotImplementedError

    def draws(self, mean: Array, scale: Any, weights: Any, random: np.random.Generator) -> Array:
        """The codes of new outcomes."""
        return (np.cumsum(mean[:-1], axis=0) < random.random(mean.shape[1:])).sum(axis=0)


def codes(chunk: Chunk) -> Array:
    return chunk.y.astype(np.intp)
