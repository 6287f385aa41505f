"""The smoother of parametric and spline terms, whichever solver found it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.design import Design
from npreg.fitting.problem import Working
from npreg.fitting.smoother import Noise, Smoother
from npreg.linalg.rows import Rows
from npreg.parallel import chunks, fill_chunks
from npreg.terms.query import Query


class Covariance(NamedTuple):
    """A matrix over the design's columns. Entry (a, b), if a row can hold both, is stored at
    ``entries[a * stride + b]``."""

    entries: Array
    stride: int
    times: Callable[[Array], Array]

    def of_rows(self, rows: Rows, other: Rows | None = None) -> Array:
        return rows.bilinear(self.entries, self.stride, other or rows)


class PenalisedSmoother(Smoother):
    design: Design
    coefficients: Array  # of the design's columns
    carries_constant: bool

    def __init__(self, design: Design, working: Working) -> None:
        self.design, self.working = design, working
        self._sandwiches: WeakKeyDictionary[Noise, Covariance] = WeakKeyDictionary()

    @property
    @abstractmethod
    def posterior(self) -> Covariance:
        """(Z'WZ + S)^-1."""

    @abstractmethod
    def _sandwich(self, meat: Array, prior: float) -> Covariance:
        """``prior`` V + V Z' diag(meat) Z V."""

    @property
    @abstractmethod
    def parameter_map(self) -> Array:
        """From the coefficients to patsy's parameters; NaN rows for the aliased ones."""

    @property
    @abstractmethod
    def aliased_basis(self) -> list[str]:
        """The basis functions of unpenalised splines that the data do not identify."""

    def centring(self, query: Query) -> Array | None:
        """A row to subtract from each row of the query, where a curve has not been centred."""
        return None

    @property
    def block(self) -> PenalisedSmoother:
        return self

    @cached_property
    def fitted(self) -> Array:
        return self.design.times(self.design.training, self.coefficients)

    @property
    def df_resid(self) -> float:
        return len(self.working.weights) - self.edf

    @cached_property
    def leverage(self) -> Array:
        design, posterior = self.design, self.posterior
        own_product = design.each_row(design.training, posterior.of_rows)
        if self.working.whitening is None:
            return own_product * self.working.weights
        previous, own, lag = self.working.whitening

        def with_previous(chunk: slice) -> Array:
            before = design.rows(design.training.take(previous[chunk]))
            return posterior.of_rows(design.rows(design.training.take(chunk)), before)

        cross = own * lag * fill_chunks(with_previous, len(own), design.chunk_rows)
        as_previous = np.bincount(previous, cross + lag**2 * own_product[previous], len(own))
        return own**2 * own_product + cross + as_previous

    def solve(self, response: Array) -> Array:
        """The coefficients for another response."""
        moment = self.design.transposed_times(self.working.precision_times(response))
        return self.posterior.times(moment[:, None])[:, 0].copy()

    def predict(self, query: Query, response: Array | None = None) -> Array:
        if response is None:
            return self.evaluate(query, self.coefficients)
        centre = response.mean() if self.carries_constant and query.part is None else 0.0
        values = self.evaluate(query, self.solve(response - centre))
        return values + centre if query.is_value else values

    def evaluate(self, query: Query, coefficients: Array) -> Array:
        values, centring = self.design.times(query, coefficients), self.centring(query)
        return values if centring is None else values - centring @ coefficients

    def _covariance(self, noise: Noise) -> tuple[float, Covariance]:
        """A scale, and the matrix that it multiplies."""
        if noise.variances is None and noise.bayesian:
            return noise.scale, self.posterior
        if noise not in self._sandwiches:
            weights, prior = self.working.weights, noise.scale * noise.bayesian
            variances = noise.scale / weights if noise.variances is None else noise.variances
            self._sandwiches[noise] = self._sandwich(weights * (weights * variances - prior), prior)
        return 1.0, self._sandwiches[noise]

    def variance(self, query: Query, noise: Noise) -> Array:
        scale, covariance = self._covariance(noise)
        variances = self.design.each_row(query, covariance.of_rows)
        if (centring := self.centring(query)) is not None:
            shared = covariance.times(centring[:, None])[:, 0].copy()
            variances += centring @ shared - 2 * self.design.times(query, shared)
        return scale * np.maximum(variances, 0)

    def dense_rows(self, query: Query) -> Array:
        rows, centring = self.design.rows(query).to_dense(self.design.width), self.centring(query)
        return rows if centring is None else rows - centring

    def _blocks(self, query: Query) -> list[slice]:
        return chunks(query.count, max(1, 4_000_000 // self.design.width))

    def covariance(self, query: Query, noise: Noise) -> Array:
        scale, covariance = self._covariance(noise)
        sparse = self.design.rows(query).to_sparse(self.design.width)
        centring, columns = self.centring(query), []
        for block in self._blocks(query):
            solved = covariance.times(self.dense_rows(query.take(block)).T)
            columns.append(sparse @ solved - (0 if centring is None else centring @ solved))
        return scale * np.hstack(columns)

    def coefficient_covariance(self, combinations: Array, noise: Noise) -> Array:
        scale, covariance = self._covariance(noise)
        return scale * combinations @ covariance.times(combinations.T)

    def rows(self, query: Query) -> Array:
        rows = np.empty((query.count, len(self.working.weights)))
        for block in self._blocks(query):
            solved = self.posterior.times(self.dense_rows(query.take(block)).T)
            for i, coefficients in enumerate(np.ascontiguousarray(solved.T), block.start):
                values = self.design.times(self.design.training, coefficients)
                rows[i] = self.working.precision_times(values)
        return rows

    def transposed(self, loads: Array) -> Array:
        solved = self.posterior.times(self.design.transposed_times(loads)[:, None])[:, 0].copy()
        return self.working.precision_times(self.design.times(self.design.training, solved))
