"""A model whose only term is lo or kern: the local fit itself, with no backfitting."""

from __future__ import annotations

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Chunk, Working
from npreg.fitting.fitter import RowwiseFitter
from npreg.fitting.problem import Problem
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.search import Choice
from npreg.fitting.smoother import Noise, Smoother
from npreg.linalg.covariance import WORK_ENTRIES
from npreg.linalg.solver import Freedom
from npreg.local.approximation import promised_error
from npreg.local.smoother import LocalSmoother
from npreg.parallel import chunks, dot
from npreg.terms.local import LocalTerm
from npreg.terms.query import Query


class LoneLocal(RowwiseFitter):
    def __init__(self, problem: Problem, term: LocalTerm) -> None:
        super().__init__(problem)
        self.term = term

    def plain_choice(
        self, working: Working, criterion: Criterion, previous: Choice | None, is_global: bool
    ) -> Choice:
        return self.width(self.term, working, criterion, is_global)

    def plain_smoother(self, working: Working, choice: Choice, like: Smoother | None) -> Smoother:
        return LocalTermSmoother(self.term, working, choice, like)


class LocalTermSmoother(Smoother):
    def __init__(
        self, term: LocalTerm, working: Working, choice: Choice, like: Smoother | None = None
    ) -> None:
        self.term, self.working, self._approximation = term, working, None
        width = np.array([choice.values[name] for name in term.smooth.parameter_labels()])
        self._polynomial = term.polynomial(width, term.bridges)
        if isinstance(like, LocalTermSmoother) and like.local.polynomial == self._polynomial:
            self._approximation = like.local.approximation

    @cached_property
    def local(self) -> LocalSmoother:
        weights, y = self.working.weights, self.working.response - self.working.mean
        exact = self.term.options.exact
        return LocalSmoother(self._polynomial, weights, y, exact, self._approximation)

    @property
    def local_fits(self) -> dict[str, LocalSmoother]:
        return {self.term.label: self.local}

    @cached_property
    def fitted(self) -> Array:
        return self.local.fitted + self.working.mean

    def at(self, chunk: Chunk) -> Array:
        return chunk.own(self.local.fitted) + self.working.mean

    @property
    def leverage(self) -> Array:
        return self.local.influence * self.working.weights

    @cached_property
    def edf(self) -> float:
        return dot(self.local.influence, self.working.weights)

    @cached_property
    def reference_df(self) -> float:
        return 2 * self.edf - dot(self.local.variance(None, None), self.working.weights)

    @cached_property
    def spent_df(self) -> float:
        weights, counts = self.working.weights, self.term.counts
        if np.ptp(weights / counts) == 0:
            return self.reference_df
        squares = self.local.variance(np.ones(len(weights)) / counts, None)
        return 2 * self.edf - float((counts * squares).sum())

    @property
    def curves(self) -> dict[str, Freedom]:
        return {self.term.label: Freedom(self.edf - 1, self.reference_df - 1)}

    def leave_one_out(self, chunk: Chunk) -> Array:
        return chunk.own(self.local.leave_one_out())

    def predict(self, query: Query, response: Array | None = None) -> Array:
        centre = self.working.mean if response is None else response.mean()
        y = self.local.y if response is None else response - centre
        values = self.local.predict(y, self.term.points(query), self.term.derivative(query))[0]
        if not query.is_value:
            return values
        if query.term is None:
            return values + centre
        weights = self.working.weights
        return values - dot(self.local.predict(y)[0], weights) / self.working.total_weight

    def lowered(self, query: Query | None = None) -> list[str]:
        local, term = self.local, self.term
        if query is None or query.is_training:
            return [term.label] * local.lowered
        return [term.label] * local.predict(local.y, term.points(query))[1]

    def variance(self, query: Query, noise: Noise) -> Array:
        if noise.clustering is not None:
            return self.dependent_spread(query, noise, is_full=False)
        at, derivative = self.term.points(query), self.term.derivative(query)
        variances = self.local.variance(noise.variances, at, derivative)
        return variances * noise.scale if noise.variances is None else variances

    def covariance(self, query: Query, noise: Noise) -> Array:
        from scipy import sparse

        if noise.clustering is not None:
            return self.dependent_spread(query, noise, is_full=True)
        local, blocks = self.local, []
        spread = np.sqrt(local.point_noise(noise.variances))
        for block in chunks(query.count, 1 + 5 * WORK_ENTRIES // len(spread)):
            part = query.take(block)
            at, derivative = part.points(self.term.smooth.keys), self.term.derivative(part)
            blocks.append(local.polynomial.rows(local.points, at, derivative) * spread)
            if block.stop - block.start < query.count:
                blocks[-1] = sparse.csr_array(blocks[-1])
        rows = blocks[0] if len(blocks) == 1 else sparse.vstack(blocks)
        products = rows @ rows.T if len(blocks) == 1 else (rows @ rows.T).toarray()
        return products * (noise.scale if noise.variances is None else 1.0)

    def matrix(self, query: Query) -> Array:
        return self.local.rows(self.term.points(query), self.term.derivative(query))

    def transposed(self, loads: Array) -> Array:
        return self.local.transposed(loads)

    @property
    def approximations(self) -> list[str]:
        if self.local.approximation is None:
            return []
        bound = promised_error(self.term.predictors.dimension)
        return [
            f"{self.term.label} is approximated by cubic interpolation between local fits, refined "
            f"until its checks came within {bound:.1%} of sd(y) of the exact fit. Write exact=True "
            "in the term to turn that off."
        ]
