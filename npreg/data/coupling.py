"""The working problem of several linear predictors that share one solution.

A row's information is a matrix over its predictors. It is written as a sum of parts, each a weight
on one combination of them, so that each part is a row of ordinary least squares.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Working
from npreg.parallel import dot


class Part(NamedTuple):
    loads: Array  # [predictor, row]
    weights: Array
    residuals: Array
    weight_slopes: Array | None = None  # in its own combination, if it depends on no other

    def of(self, etas: Array) -> Array:
        return np.einsum("ji,ji->i", self.loads, etas)


@dataclass(frozen=True, eq=False, kw_only=True)
class Coupled(Working):
    """As a `Working`, it is that of one predictor with the others held."""

    etas: Array  # less any offset
    parts: tuple[Part, ...]
    predictor: int | None = None  # if it stands for that one alone

    @classmethod
    def of(cls, etas: Array, parts: tuple[Part, ...], predictor: int = 0) -> Coupled:
        weights, score = np.full(etas.shape[1], 1e-300), 0.0
        for part in parts:
            pull = part.weights * part.loads[predictor]
            weights, score = weights + pull * part.loads[predictor], score + pull * part.residuals
        return cls(weights, etas[predictor] + score / weights, etas=etas, parts=parts)

    def alone(self, predictor: int) -> Coupled:
        return replace(self.of(self.etas, self.parts, predictor), predictor=predictor)

    @property
    def pulls(self) -> Array:
        """On each predictor: of an error of 1 in the one that it stands for, or else the score."""
        j = self.predictor
        errors = (part.residuals if j is None else part.loads[j] for part in self.parts)
        return np.sum([p.loads * (p.weights * e) for p, e in zip(self.parts, errors)], axis=0)

    def misfit(self, eta: Array) -> float:
        return sum(dot(part.weights, part.residuals**2) for part in self.parts)
