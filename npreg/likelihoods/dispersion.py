"""Families whose scale has no closed form, and is therefore the last entry of theta."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from npreg.arrays import Array
from npreg.data.source import RowSource
from npreg.likelihoods.glm import GLM
from npreg.rounding import rounding

_LEAST = 2 * math.log(rounding(1, 0))


@dataclass(frozen=True, eq=False, kw_only=True)
class FreeScale(GLM):
    """The scale is held as the squared coefficient of variation at a typical mean and weight. That
    is free of units, and stays put while other parameters move."""

    log_variation: float = 0.0
    typical_mean: float = 1.0
    typical_weight: float = 1.0

    def adapted(self, rows: RowSource) -> Self:
        mean, weight = rows.survey.mean or 1.0, rows.survey.weight / rows.survey.observations
        return replace(self, typical_mean=mean, typical_weight=weight)

    @property
    def _unit(self) -> float:
        return self.typical_weight * self.typical_mean**2 / float(self.variance(self.typical_mean))

    @property
    def free_scale(self) -> float | None:
        return self._unit * math.exp(self.log_variation)

    def with_scale(self, scale: float) -> Self:
        return replace(self, log_variation=math.log(max(scale / self._unit, math.exp(_LEAST))))

    @property
    def theta(self) -> Array:
        return np.array([self.log_variation] * (not self.is_held and self.free_scale is not None))

    def with_theta(self, theta: Array) -> Self:
        return replace(self, log_variation=max(float(theta[-1]), _LEAST))
