"""What every fit is at its chosen smoothing: a linear smoother of a working response."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Chunk, Working
from npreg.data.dependence import Clustering
from npreg.data.source import RowSource
from npreg.fitting.scores import Factored
from npreg.linalg.covariance import WORK_ENTRIES, Matrix
from npreg.linalg.solver import Freedom
from npreg.local.smoother import LocalSmoother
from npreg.parallel import chunks, progress
from npreg.terms.query import Query

if TYPE_CHECKING:
    from npreg.fitting.penalised_smoother import PenalisedSmoother

#: A row whose leverage is this near to 1 is fitted by itself alone.
_ALONE = 1e-10


@dataclass(frozen=True, eq=False)
class Noise:
    """What a variance assumes about the working response."""

    scale: float = 1.0
    variances: Array | None = None  # of each row, in place of scale / weight
    bayesian: bool = True  # count the prior's expected squared bias, for splines
    meat: Matrix | Factored | None = None  # the variance of X'Wz, if it is known already
    clustering: Clustering | None = None  # of correlated rows, in place of `variances`...
    errors: Array | None = None  # ...with the residuals whose products estimate their covariances
    #: By lambda, what a term's own scale adds to the prior's: lambda times the difference.
    priors: dict[str, float] = field(default_factory=dict)
    absorbed: tuple[str, ...] = ()  # the random effects whose levels lie within the clusters
    freedom: dict[str, float] = field(default_factory=dict)  # of a local term's variance at a point
    curvature: Array | None = None  # the solver's summary of a bread other than X'WX

    @property
    def is_plain(self) -> bool:
        """Whether the variances are the scale over the weights."""
        return self.variances is None and self.meat is None and self.clustering is None

    def take(self, rows: Array) -> Noise:
        if self.clustering is not None and self.errors is not None:
            return replace(self, clustering=self.clustering.take(rows), errors=self.errors[rows])
        return self if self.variances is None else replace(self, variances=self.variances[rows])

    def root(self, rows: Array, weights: Array) -> Array:
        """A matrix R for which R'R is the covariance of `rows` times the response."""
        if self.clustering is not None:
            return self.clustering.root((rows * self.errors).T)
        return (
            rows * np.sqrt(self.scale / weights if self.variances is None else self.variances)
        ).T


def spare(leverage: Array) -> Array:
    """1 - leverage; NaN for a row that nothing else predicts."""
    return np.where(leverage < 1 - _ALONE, 1 - leverage, np.nan)


class Smoother(ABC):
    """Costly values are computed on first use."""

    converged = True

    @cached_property
    def working(self) -> Working:
        raise NotImplementedError

    def working_at(self, chunk: Chunk) -> Working:
        return self.working.at(chunk)

    def errors_at(self, chunk: Chunk) -> Array:
        """The working residuals."""
        return self.working_at(chunk).response - self.at(chunk)

    @cached_property
    def block(self) -> PenalisedSmoother | None:
        """The parametric and spline terms, fitted to their partial residuals."""
        return None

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
    def spent_df(self) -> float:
        """What the scale's estimate loses: tr S for splines, and tr(2S - S'S) with a local term."""
        return self.edf

    @property
    @abstractmethod
    def curves(self) -> dict[str, Freedom]:
        """The degrees of freedom of each centred curve, by its label."""

    @abstractmethod
    def predict(self, query: Query, response: Array | None = None) -> Array:
        """The fit at the query, to the working response or to another."""

    def smoothed(
        self, rows: RowSource, responses: Callable[[Chunk], Array]
    ) -> Callable[[Chunk], Array]:
        """The fitted values for other responses. Both are given for any chunk, a line each."""
        whole = rows.whole
        values = np.array([self.predict(Query.at(whole), line) for line in responses(whole)])
        return lambda chunk: chunk.own(values)

    @abstractmethod
    def variance(self, query: Query, noise: Noise) -> Array: ...

    @abstractmethod
    def covariance(self, query: Query, noise: Noise) -> Array: ...

    def dependent_spread(self, query: Query, noise: Noise, is_full: bool) -> Array:
        """Variances, or the covariance matrix, of an uncentred fit with no prior: by smoothing each
        cluster's errors, or from the rows of the smoother matrix if those are fewer."""
        assert noise.clustering is not None and noise.errors is not None
        (codes, units, lags), query = noise.clustering, replace(query, term=None)
        if not lags and units < query.count:
            alone = (noise.errors * (codes == unit) for unit in range(units))
            pulls = (self.predict(query, own) for own in progress(alone, units, "variance"))
            if not is_full:
                return sum((pull**2 for pull in pulls), np.zeros(query.count))
            root = np.array(list(pulls))
            return root.T @ root
        parts = chunks(query.count, 1 + WORK_ENTRIES // len(codes))
        matrices = (self.matrix(query.take(p)) for p in progress(parts, len(parts), "variance"))
        roots = (noise.root(rows, self.working.weights) for rows in matrices)
        if not is_full:
            return np.concatenate([np.empty(0), *((root**2).sum(axis=0) for root in roots)])
        root = np.hstack(list(roots))
        return root.T @ root

    @abstractmethod
    def matrix(self, query: Query) -> Array:
        """The rows of the smoother matrix at the query."""

    @abstractmethod
    def transposed(self, loads: Array) -> Array:
        """S' times a vector."""

    @property
    def position(self) -> Array:
        """What an iteration moves: the coefficients, or else the fitted values."""
        return self.fitted

    def at(self, chunk: Chunk) -> Array:
        """The fitted values of some of the rows."""
        return chunk.own(self.fitted)

    def predictors_at(self, chunk: Chunk) -> Array:
        """As `at`; but if the response has levels, a line for each linear predictor."""
        return self.at(chunk)

    @property
    def quick_leverage(self) -> Array:
        """`leverage`, by a route cheap enough for every iteration."""
        return self.leverage

    @property
    def local_fits(self) -> dict[str, LocalSmoother]:
        """By the label of each local term."""
        return {}

    @property
    def windows(self) -> list[tuple[Array | slice, LocalSmoother]]:
        """The local fits, each with the rows that it is fitted to."""
        return [(slice(None), local) for local in self.local_fits.values()]

    @property
    def test_freedom(self) -> dict[str, Freedom]:
        """`curves`, by a route cheap enough to compare many fits."""
        return self.curves

    def coefficient_covariance(self, combinations: Array, noise: Noise) -> Array:
        """The covariance of ``combinations @ block.coefficients``."""
        return np.empty((0, 0))

    def lowered(self, query: Query | None = None) -> list[str]:
        """The local terms that had to lower their degree somewhere in the query, or in the fit."""
        return []

    @property
    def approximations(self) -> list[str]:
        """A plain description of each approximation in use."""
        return []

    def leave_one_out(self, chunk: Chunk) -> Array:
        """Residuals of the working response, from the fits that omit one observation each."""
        return self.errors_at(chunk) / spare(chunk.own(self.leverage) / chunk.counts)
