"""The smoother of parametric and spline terms: a design, and a solution in its columns."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Chunk, Working
from npreg.data.coupling import Coupled
from npreg.data.source import RowSource, is_in_memory
from npreg.fitting.design import Design
from npreg.fitting.fitter import WorkingRule
from npreg.fitting.problem import Problem
from npreg.fitting.scores import Factored, dependent_meat, penalty_roots
from npreg.fitting.smoother import Noise, Smoother
from npreg.linalg.constrained import responsiveness
from npreg.linalg.covariance import WORK_ENTRIES, Band, Covariance, Matrix, Tied, sandwich
from npreg.linalg.rows import Rows
from npreg.linalg.solver import Freedom, Solution, Solver
from npreg.parallel import chunks
from npreg.terms.query import Query

#: Eigenvalues of a correlation matrix below this share of the largest are rounding.
_NO_VARIANCE = 1e-13


def leverage_of(design: Design, posterior: Covariance, chunk: Chunk, working: Working) -> Array:
    """The diagonal of X V X' P, where P is the precision of the noise."""
    if working.whitening is None:
        parts = design.least_squares(chunk, working)
        return reduce(np.add, (posterior.of_rows(rows) * own.weights for rows, own in parts))
    rows, (previous, own, lag) = design.at(chunk), working.whitening
    squares = posterior.of_rows(rows)
    cross = own * lag * posterior.of_rows(rows, rows.take(previous))
    as_previous = np.bincount(previous, cross + lag**2 * squares[previous], len(own))
    return own**2 * squares + cross + as_previous


class PenalisedSmoother(Smoother):
    def __init__(
        self,
        problem: Problem,
        design: Design,
        solution: Solution,
        working_at: WorkingRule,
        solver: Solver,
    ) -> None:
        """Predictions and their Bayesian variances need only the design and the solution."""
        self.problem, self.design, self.solution = problem, design, solution
        self._working_at, self.solver, self.coefficients = working_at, solver, solution.coefficients
        self._meats: WeakKeyDictionary[Noise, Any] = WeakKeyDictionary()
        self._sandwiches: WeakKeyDictionary[Noise, Covariance] = WeakKeyDictionary()

    def on(self, problem: Problem, working_at: WorkingRule) -> PenalisedSmoother:
        """The same solution, as that of another description of the same rows."""
        other = PenalisedSmoother(problem, self.design, self.solution, working_at, self.solver)
        if isinstance(vars(self).get("fitted"), np.ndarray) and is_in_memory(problem.rows):
            other.fitted = self.fitted
        return other

    def working_at(self, chunk: Chunk) -> Working:
        return self._working_at(chunk)

    @cached_property
    def _each(self) -> list[PenalisedSmoother]:
        def working_at(predictor: int, chunk: Chunk, rule: Any = self._working_at) -> Working:
            return rule(chunk).alone(predictor)

        problem, design, solution = self.problem, self.design, self.solution
        return [
            PenalisedSmoother(problem, design.of(j), solution, partial(working_at, j), self.solver)
            for j in range(problem.parametric.predictors)
        ]

    def of(self, predictor: int) -> PenalisedSmoother:
        """The same solution, as a smoother of one linear predictor with any others held."""
        return self._each[predictor] if self.problem.is_categorical else self

    def predictors_at(self, chunk: Chunk) -> Array:
        if self.problem.is_categorical:
            return self.design.predictors_at(chunk, self.coefficients)
        return self.at(chunk)

    def scores(self, chunk: Chunk) -> tuple[Rows, Array]:
        """Rows and weights. Their product with `score_errors` is a row's score."""
        if isinstance(working := self.working_at(chunk), Coupled):
            return self.design.mixed(chunk, working.pulls), np.ones(len(chunk.y))
        return self.design.at(chunk), working.weights

    def score_errors(self, chunk: Chunk) -> Array:
        """The working residuals. Those of several predictors are in the rows of `scores`."""
        return np.ones(len(chunk.y)) if self.problem.is_categorical else self.errors_at(chunk)

    @property
    def block(self) -> PenalisedSmoother:
        return self

    @property
    def position(self) -> Array:
        return self.coefficients

    @cached_property
    def working(self) -> Working:
        return self.working_at(self.problem.rows.whole)

    def at(self, chunk: Chunk) -> Array:
        if "fitted" in vars(self):
            return chunk.own(self.fitted)
        return self.design.times_at(chunk, self.coefficients)

    def on_rows(self, coefficients: Array) -> Array:
        times = partial(self.design.times_at, coefficients=coefficients)
        return self.problem.rows.map(times, self.design.chunk_rows)

    @cached_property
    def fitted(self) -> Array:
        return self.on_rows(self.coefficients)

    @cached_property
    def leverage(self) -> Array:
        rule = partial(leverage_of, self.design, responsiveness(self.solution))
        return self.problem.rows.map(lambda c: rule(c, self.working_at(c)), self.design.chunk_rows)

    @property
    def edf(self) -> float:
        return self.solution.edf

    @property
    def reference_df(self) -> float:
        return self.solution.reference_df

    @cached_property
    def curves(self) -> dict[str, Freedom]:
        parametric = {term.label for term in self.design.parametric.terms}
        return {k: freedom for k, freedom in self.solution.curves.items() if k not in parametric}

    def moment(self, loads: Array) -> Array:
        """X' times one value a row."""
        design = self.design

        def summarise(chunk: Chunk) -> Array:
            return design.at(chunk).transposed_times(chunk.own(loads), design.width)

        return self.problem.rows.reduce(summarise, design.chunk_rows)

    def solve(self, loads: Array) -> Array:
        return responsiveness(self.solution) @ self.moment(loads)

    def _centring(self, query: Query) -> Array | None:
        """A row to subtract from each row of the query, where a curve has not been centred."""
        return self.solution.means if query.term is not None and query.is_value else None

    def predict(self, query: Query, response: Array | None = None) -> Array:
        coefficients, centre = self.coefficients, 0.0
        if response is not None:
            centre = response.mean() if self.solver.centre and query.term is None else 0.0
            coefficients = self.solve(self.working.precision_times(response - centre))
        if query.is_fit:
            return self.fitted if response is None else self.on_rows(coefficients) + centre
        values, centring = self.design.times(query, coefficients), self._centring(query)
        if centring is not None:
            centre = -float(centring @ coefficients)
        return values + centre if query.is_value and centre else values

    def smoothed(
        self, rows: RowSource, responses: Callable[[Chunk], Array]
    ) -> Callable[[Chunk], Array]:
        if is_in_memory(rows):
            return super().smoothed(rows, responses)
        design = self.design

        def moments(chunk: Chunk) -> Array:
            own, loads = design.at(chunk), self.working_at(chunk).weights * responses(chunk)
            return np.array([own.transposed_times(line, design.width) for line in loads])

        lines = (responsiveness(self.solution) @ rows.reduce(moments).T).T.copy()
        return lambda chunk: np.array(list(map(design.at(chunk).times, lines)))

    def meat(self, noise: Noise) -> Matrix | Factored | None:
        """The variance of X'Wz, if it is not the scale times X'WX."""
        if noise not in self._meats:
            self._meats[noise] = self._meat(noise)
        return self._meats[noise]

    def _meat(self, noise: Noise) -> Matrix | Factored | None:
        if noise.clustering is not None and noise.errors is not None:
            return dependent_meat(self, noise.clustering, noise.errors)
        if noise.meat is not None or (variances := noise.variances) is None:
            return noise.meat

        def summarise(chunk: Chunk) -> Array:
            rows, weights = self.scores(chunk)
            return self.solver.summarise(rows, weights**2 * chunk.own(variances), chunk.y)

        return self.solver.gram(self.problem.rows.reduce(summarise, self.design.chunk_rows))

    def full_covariance(self, noise: Noise) -> tuple[float, Covariance]:
        """Of all the coefficients: a scale, and the matrix that it multiplies."""
        posterior, gram = self.solution.posterior, self.solution.gram
        if noise.is_plain and noise.bayesian:
            return noise.scale, posterior
        if noise not in self._sandwiches:
            meat, scale, own_priors = self.meat(noise), noise.scale, self.own_priors(noise.priors)
            ties: Any = Tied(meat) if isinstance(meat, np.ndarray) else meat
            if noise.absorbed:
                meat, ties = None, self._marginal(meat, noise)
            elif not isinstance(ties, Tied | Factored):
                ties = None

            def times(right: Array) -> Array:
                if meat is None:
                    return own_priors(right) + scale * (gram @ right)
                return own_priors(right) + (meat @ right if ties is None else 0)

            prior = scale * noise.bayesian
            if noise.curvature is not None:
                posterior = self.solver.system(noise.curvature).solve(np.empty(0)).posterior
            if not self.solver.lambdas:  # so that no bias is left but rounding
                prior = 0.0
            self._sandwiches[noise] = sandwich(posterior, gram, times, prior, ties)
        return 1.0, self._sandwiches[noise]

    def _marginal(self, meat: Any, noise: Noise) -> Tied:
        """Random effects within clusters are part of the noise that the clusters estimate (Liang
        and Zeger 1986). So on the other columns the meat takes the place of what the model expects
        of it: the inverse of their block of V, less their penalty."""
        from scipy import sparse

        blocks = [b for b in self.design.blocks.values() if b.label not in noise.absorbed]
        others = np.r_[(slice(0), *(block.place for block in blocks))].astype(np.intp)
        units = sparse.csr_array(sparse.identity(self.design.width))[:, others]
        columns, names = units.toarray(), {name for block in blocks for name in block.lambdas}
        held = (s for term in self.problem.penalised for s in term.settings() if s.name in names)
        penalty = self.own_priors({setting.name: setting.held or 0.0 for setting in held})(columns)
        own = (self.solution.posterior @ columns)[others]
        sizes = np.outer(*[np.sqrt(np.maximum(own.diagonal(), 1e-300))] * 2)
        inverse = np.linalg.pinv(own / sizes, _NO_VARIANCE, hermitian=True) / sizes
        middle = (meat @ columns + noise.scale * penalty)[others] - noise.scale * inverse
        return Tied(units @ sparse.csr_array(middle) @ units.T)

    def own_priors(self, priors: dict[str, float]) -> Callable[[Array], Array]:
        """The product with the sum of these multiples of the penalties of the named lambdas."""
        roots = penalty_roots(self, priors) if priors else {}
        return lambda right: sum(
            (priors[k] * (r.T @ (r @ right)) for k, r in roots.items()), 0 * right
        )

    def prior_share(self, lams: dict[str, float]) -> Covariance:
        """V S V, for the part S of the penalty that these lambdas make."""
        return sandwich(self.solution.posterior, self.solution.gram, self.own_priors(lams), 0.0)

    def row_variances(self, covariance: Covariance, rows: Rows, is_near: bool = True) -> Array:
        """From the matrix's entries, or by products between the distant columns of a band."""
        if is_near or not isinstance(self.solution.posterior.entries, Band):
            return covariance.of_rows(rows)
        count, width = rows.values.shape[1], self.design.width
        parts = chunks(count, max(1, WORK_ENTRIES // width))
        dense = (rows.take(np.arange(count)[part]).to_dense(width).T for part in parts)
        return np.concatenate([np.einsum("ij,ij->j", own, covariance @ own) for own in dense])

    def variance(self, query: Query, noise: Noise) -> Array:
        scale, covariance = self.full_covariance(noise)
        variances = self.design.each_row(query, partial(self.row_variances, covariance))
        if (centring := self._centring(query)) is not None:
            shared = covariance @ centring
            variances += centring @ shared - 2 * self.design.times(query, shared)
        return scale * np.maximum(variances, 0)

    def dense_rows(self, query: Query) -> Array:
        rows, centring = self.design.rows(query).to_dense(self.design.width), self._centring(query)
        return rows if centring is None else rows - centring

    def _parts(self, query: Query) -> list[slice]:
        return chunks(query.count, max(1, WORK_ENTRIES // self.design.width))

    def covariance(self, query: Query, noise: Noise) -> Array:
        scale, covariance = self.full_covariance(noise)
        sparse = self.design.rows(query).to_sparse(self.design.width)
        centring, columns = self._centring(query), []
        for part in self._parts(query):
            solved = covariance @ self.dense_rows(query.take(part)).T
            columns.append(sparse @ solved - (0 if centring is None else centring @ solved))
        return scale * np.hstack(columns)

    def coefficient_covariance(self, combinations: Array, noise: Noise) -> Array:
        scale, covariance = self.full_covariance(noise)
        return scale * combinations @ (covariance @ combinations.T)

    def matrix(self, query: Query) -> Array:
        rows = np.empty((query.count, len(self.working.weights)))
        for part in self._parts(query):
            solved = responsiveness(self.solution) @ self.dense_rows(query.take(part)).T
            for i, coefficients in enumerate(np.ascontiguousarray(solved.T), part.start):
                rows[i] = self.working.precision_times(self.on_rows(coefficients))
        return rows

    def transposed(self, loads: Array) -> Array:
        return self.working.precision_times(self.on_rows(self.solve(loads)))
