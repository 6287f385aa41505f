"""A model to be fitted: its rows, its terms and its likelihood."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk, Working
from npreg.data.dependence import Dependence
from npreg.data.source import RowSource
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.likelihood import Likelihood
from npreg.terms.options import LocalOptions, RandomOptions, Smooth, SplineOptions
from npreg.terms.parametric import ParametricPart
from npreg.terms.query import Query


class Validation(NamedTuple):
    query: Query
    y: Array  # less any offset


class Location(NamedTuple):
    """A resistant fit of the middle of the response."""

    at: Callable[[Chunk], Array]
    smooths: tuple[Smooth[Any], ...]
    edf: float
    mean: float  # over the rows


@dataclass(frozen=True, eq=False)
class Problem:
    """One linear predictor. A likelihood with several has a problem for each, on the same rows."""

    rows: RowSource
    parametric: ParametricPart
    smooths: tuple[Smooth[Any], ...]
    likelihood: Likelihood
    validation: Validation | None = None
    predictor: int = 0
    dependence: Dependence | None = None
    #: Under that, by term, the scale of the noise at which its smoothing is chosen.
    noise_scales: dict[str, float] = field(default_factory=dict)
    given_scale: float | None = None  # in place of the likelihood's
    most_iterations: int = 150
    pilot: tuple[Smooth[Any], ...] = ()  # the terms of a simpler fit, to start from
    location: Location | None = None  # for a likelihood that needs one, if it is known already
    start: Callable[[Chunk], list[Array]] | None = None  # linear predictors near the fit's

    @property
    def splines(self) -> list[Smooth[SplineOptions]]:
        return [term for term in self.smooths if type(term.options) is SplineOptions]

    @property
    def shaped(self) -> list[Smooth[SplineOptions]]:
        return [term for term in self.splines if term.options.shape]

    @property
    def randoms(self) -> list[Smooth[RandomOptions]]:
        return [term for term in self.smooths if term.groups]

    @property
    def penalised(self) -> list[Smooth[Any]]:
        """The splines and the random effects, in the formula's order."""
        return [term for term in self.smooths if isinstance(term.options, SplineOptions)]

    @property
    def locals(self) -> list[Smooth[LocalOptions]]:
        return [term for term in self.smooths if isinstance(term.options, LocalOptions)]

    @property
    def is_lone(self) -> bool:
        """Whether there is one smooth, which can carry the intercept, and nothing else."""
        is_single = len(self.smooths) == 1 and not self.is_categorical
        return is_single and self.parametric.is_constant and not self.randoms

    @property
    def is_categorical(self) -> bool:
        """Whether its terms make several linear predictors, which are solved as one."""
        return self.parametric.predictors > 0

    @property
    def is_least_squares(self) -> bool:
        """Whether the response and the prior weights are the working problem."""
        return self.likelihood.is_quadratic and "rho" not in self.likelihood.parameters

    @property
    def is_open(self) -> bool:
        """Whether there are splines, and the formula leaves each to the data."""
        return bool(self.splines) and all(term.is_open for term in self.splines)

    @property
    def robust_passes(self) -> int:
        return max((term.options.robust for term in self.locals), default=0)

    @property
    def known_scale(self) -> float | None:
        likelihood = self.likelihood
        own = likelihood.scales[self.predictor] if self.predictor else likelihood.known_scale
        return self.given_scale or own

    @property
    def centre(self) -> float:
        """About the mean of the working response. Sums of squares are taken about it."""
        survey = self.rows.survey
        mean = survey.mean if self.location is None else self.location.mean
        centre = float(self.likelihood.link(np.array([mean]))[0]) - survey.mean_offset
        return (
            centre if np.isfinite(centre) and not (self.predictor or self.is_categorical) else 0.0
        )

    def with_smooths(self, changed: dict[str, Smooth[Any]]) -> Problem:
        return replace(self, smooths=tuple(changed.get(t.label, t) for t in self.smooths))

    def on_sample(self) -> Problem:
        sample = self.rows.sample
        return replace(
            self, rows=sample, dependence=self.dependence and self.dependence.on(sample.whole)
        )

    def without_shapes(self) -> Problem:
        return self.with_smooths({term.label: term.with_options(shape=()) for term in self.shaped})

    def working_model(self, working: Working) -> Problem:
        """The same terms, as a linear model of a working response."""
        rows = self.rows.replaced(y=working.response, weights=working.weights, offset=None)
        linear = Gaussian(given_scale=self.known_scale)
        return replace(self, rows=rows, likelihood=linear, validation=None, predictor=0)
