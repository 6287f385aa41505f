"""The protocol that every fit follows: a linear smoother at fixed smoothing parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from npreg.arrays import Array
from npreg.fitting.criteria import Criterion
from npreg.fitting.problem import Problem, Working
from npreg.fitting.search import Choice
from npreg.terms.query import Query

if TYPE_CHECKING:
    from npreg.fitting.penalised import PenalisedSmoother


@dataclass(frozen=True, eq=False)
class Noise:
    """What a variance assumes about the working response."""

    scale: float = 1.0
    variances: Array | None = None  # of each row, in place of scale / weight
    bayesian: bool = True  # count the prior's expected squared bias, for splines


class Freedom(NamedTuple):
    edf: float  # tr S
    reference: float  # tr(2S - SS), which tests use


class Smoother(ABC):
    """On the scale of the working response. Costly values are computed on first use."""

    working: Working
    converged = True

    @property
    @abstractmethod
    def fitted(self) -> Array: ...

    @property
    @abstractmethod
    def leverage(self) -> Array: ...

    @property
    @abstractmethod
    def edf(self) -> float: ...

    @property
    @abstractmethod
    def reference_df(self) -> float:
        """tr(2S - S'S), in the metric of the weights: what the fit takes from the rss."""

    @property
    @abstractmethod
    def df_resid(self) -> float: ...

    @property
    @abstractmethod
    def curves(self) -> dict[str, Freedom]:
        """The degrees of freedom of each centred curve, by its label."""

    @abstractmethod
    def predict(self, query: Query, response: Array | None = None) -> Array:
        """The fit at the query, to the working response or to another."""

    @abstractmethod
    def variance(self, query: Query, noise: Noise) -> Array: ...

    @abstractmethod
    def covariance(self, query: Query, noise: Noise) -> Array: ...

    @abstractmethod
    def rows(self, query: Query) -> Array:
        """The rows of the smoother matrix at the query."""

    @abstractmethod
    def transposed(self, loads: Array) -> Array:
        """S' times a vector."""

    @property
    def test_freedom(self) -> dict[str, Freedom]:
        """`curves`, by a route cheap enough to compare many fits."""
        return self.curves

    @property
    def block(self) -> PenalisedSmoother | None:
        """The parametric and spline terms, fitted to their partial residuals."""
        return None

    def coefficient_covariance(self, combinations: Array, noise: Noise) -> Array:
        """The covariance of ``combinations @ block.coefficients``."""
        return np.empty((0, 0))

    def lowered(self, query: Query) -> list[str]:
        """The local terms that had to lower their degree somewhere in the query."""
        return []

    @property
    def approximations(self) -> list[str]:
        """A plain description of each approximation in use."""
        return []

    def leave_one_out(self) -> Array:
        """Residuals of the working response from the fits that omit each row."""
        spare = 1 - self.leverage
        return (self.working.response - self.fitted) / np.where(spare > 1e-10, spare, np.nan)

    def prediction_error(self, criterion: Criterion) -> float:
        """The sum of squares that the criteria cv and validation judge a fit by."""
        if criterion.validation is None:
            errors, weights = self.leave_one_out(), self.working.weights
            responses = self.working.response
        else:
            query, responses, weights = criterion.validation
            errors = responses - self.predict(query)
        # Where no prediction can be made, the mean stands in, so that such rows still count.
        errors = np.where(np.isnan(errors), responses - self.working.mean, errors)
        return float((weights * errors**2).sum())


class Fitter(Protocol):
    """A model whose knots are placed, ready for any working response."""

    def choose(
        self, working: Working, criterion: Criterion, previous: Choice | None = None
    ) -> Choice:
        """Search globally, or from a previous choice if there is one."""

    def smoother(self, working: Working, choice: Choice, like: Smoother | None = None) -> Smoother:
        """The fit at a choice. It may reuse the approximation of a smoother that it is `like`."""


class Outcome(NamedTuple):
    problem: Problem  # with rho and the family's alpha filled in
    choice: Choice
    smoother: Smoother
    converged: bool = True
    separated: bool = False
