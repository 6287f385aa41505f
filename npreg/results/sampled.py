"""A fit to a Dask DataFrame as it looks on its sample: for plots, and checks of the residuals."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from npreg.caching import cached_property
from npreg.fitting.binned import BinnedSmoother
from npreg.fitting.estimate import settled
from npreg.fitting.smoother import Noise
from npreg.inference.satterthwaite import Satterthwaite
from npreg.inference.statistics import Statistics


class Sampled(Statistics):
    """The residuals are the sample's. All that sets a band is the whole fit's."""

    def __init__(self, whole: Statistics) -> None:
        fit, smoother = whole.fit, whole.smoother
        held = fit.held.on_sample()
        if isinstance(smoother, BinnedSmoother):
            smoother = BinnedSmoother(held, smoother.cells)
        fit = replace(
            fit, written=fit.written.on_sample(), held=held, smoother=settled(smoother, held)
        )
        super().__init__(fit, whole.cov_type)
        self._whole = whole

    @property
    def df_resid(self) -> float:
        return self._whole.df_resid * self.observations / self._whole.observations

    @property
    def df_inference(self) -> float:
        return self._whole.df_inference

    @cached_property
    def scale(self) -> float:
        return self._whole.scale

    @property
    def predictive_scale(self) -> float:
        return self._whole.predictive_scale

    @cached_property
    def mean_variance(self) -> float:
        return self._whole.mean_variance

    @cached_property
    def satterthwaite(self) -> Satterthwaite | None:
        return self._whole.satterthwaite

    @cached_property
    def noises(self) -> tuple[Noise, ...]:
        block: Any = self._whole.smoother.block
        bare: Any = {"variances": None, "clustering": None, "errors": None}
        return tuple(
            noise if noise.is_plain else replace(noise, meat=block.meat(noise), **bare)
            for noise in self._whole.noises
        )
