"""A lone spline, which carries the intercept so that its system stays banded: O(K + n)."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.criteria import Criterion
from npreg.fitting.design import Design
from npreg.fitting.penalised import Covariance, PenalisedSmoother
from npreg.fitting.problem import Problem, Working
from npreg.fitting.search import Choice, Trace, minimise, solve_for_edf
from npreg.fitting.smoother import Freedom, Smoother
from npreg.linalg import banded
from npreg.linalg.rows import Rows
from npreg.parallel import chunks, progress
from npreg.terms.query import Query
from npreg.terms.spline import SplineTerm


class BandedBlock:
    def __init__(self, problem: Problem, term: SplineTerm) -> None:
        self.term, self.design = term, Design([term], problem.query)
        self.has_intercept = bool(problem.parametric.terms)
        self._known: tuple[Working, banded.BandedSystem] | None = None

    def centre(self, working: Working) -> float:
        return working.mean if self.term.null_dimension else 0.0

    def grams(self, weights: Array, response: Array, centre: float) -> Array:
        def summarise(rows: Rows, chunk: slice) -> Array:
            return banded.interval_grams(rows, weights[chunk], response[chunk], centre, size)

        size = self.term.size
        return self.design.sum_rows(summarise, 16 * size)

    def system(self, working: Working) -> banded.BandedSystem:
        if self._known is None or self._known[0] is not working:
            grams = self.grams(working.weights, working.response, self.centre(working))
            self._known = working, banded.BandedSystem(grams, self.term.roots[0])
        return self._known[1]

    def choose(
        self, working: Working, criterion: Criterion, previous: Choice | None = None
    ) -> Choice:
        label, options = self.term.label, self.term.options
        if (held := self.term.held_lams()) is not None:
            return Choice({label: held})
        system = self.system(working)
        low, high = self._range(working, system)
        if options.df is not None:

            def edf(point: float) -> float:
                return float(system.fit(np.exp([point])).edf[0])

            point = solve_for_edf(edf, options.df, low - 10, high + 10, label)
            return Choice({label: np.exp([point])})

        criterion = criterion.given(working, system.total, self.term.null_dimension)
        evaluate = partial(self._evaluate, working, criterion)
        if options.log_lam is not None:
            path = minimise(evaluate, options.log_lam, None, criterion)
        else:
            is_cheap = system.size < 2000 and not criterion.needs_rows
            count = (
                math.ceil((high - low) / 0.7) if is_cheap else 16 if system.size > 20_000 else 32
            )
            grid = low + np.arange(count) * ((high - low) / (count - 1))
            tolerance = 1e-5 if system.size < 2000 else 1e-2
            path = minimise(evaluate, grid, tolerance, criterion, not criterion.needs_rows)
        is_rough = criterion.is_rough(path.edfs[path.best])
        is_rough |= options.log_lam is not None and path.best == 0 < len(path.points) - 1
        return Choice(
            {label: np.exp([path.optimum])},
            lambda: [Trace.of(path, label, "log_lam", criterion)],
            rough=(label,) * bool(is_rough),
        )

    def _range(self, working: Working, system: banded.BandedSystem) -> tuple[float, float]:
        """From no smoothing to a polynomial. Both ends move with the units of x and the weights."""
        knots, order = self.term.bases[0].knots, self.term.options.p[0]
        length = (knots[-1] - knots[0]) / math.pi
        stiff = math.log(working.total_weight) + (2 * order - 1) * math.log(length)
        return math.log(system.onset) - 9, stiff + 12

    def _evaluate(
        self, working: Working, criterion: Criterion, points: Array
    ) -> tuple[Array, Array]:
        system, is_reml = self.system(working), criterion.name == "reml"
        if criterion.needs_rows:
            fits = (BandedSmoother(self, working, lam) for lam in np.exp(points))
            pairs = [
                (fit.prediction_error(criterion), fit.edf)
                for fit in progress(fits, len(points), "CV")
            ]
            squares, edf = np.array(pairs).T
            return criterion.loss(squares, edf), edf
        rss, penalised_rss, edf, log_det = system.summarise(np.exp(points), is_reml)
        if not is_reml:
            return criterion.loss(rss, edf), edf
        log_lams = np.maximum(points, math.log(banded.VANISHING_PENALTY * system.onset))
        log_det -= (system.size - self.term.null_dimension) * log_lams
        return criterion.loss(penalised_rss, edf) + log_det, edf

    def smoother(self, working: Working, choice: Choice, like: Smoother | None = None) -> Smoother:
        return BandedSmoother(self, working, float(choice.values[self.term.label][0]))


class BandedSmoother(PenalisedSmoother):
    def __init__(self, block: BandedBlock, working: Working, lam: float) -> None:
        super().__init__(block.design, working)
        self._block, self._lam, self._system = block, lam, block.system(working)
        self._fit = self._system.fit(np.array([lam]))
        self._factor = self._fit.factor[:, :, 0]
        self.coefficients = self._fit.coefficients[:, 0] + block.centre(working)
        self.carries_constant = block.term.is_centred

    @property
    def edf(self) -> float:
        if self._lam == 0:
            return float(self.design.width - len(self.aliased_basis))
        return float(self._fit.edf[0])

    @cached_property
    def reference_df(self) -> float:
        # Each eigenvalue f of S has the derivative f**2 - f in log lambda.
        rougher, smoother = self._system.summarise(self._lam * np.exp([-0.01, 0.01]))[2]
        return self.edf + max(float(rougher - smoother) / 0.02, 0.0)

    @property
    def curves(self) -> dict[str, Freedom]:
        constant = int(self._is_split)
        return {self._block.term.label: Freedom(self.edf - constant, self.reference_df - constant)}

    @property
    def _is_split(self) -> bool:
        """Whether the results show the curve as an intercept plus a centred term."""
        return self._block.has_intercept and self.carries_constant

    @cached_property
    def _means(self) -> Array:
        return self.design.transposed_times(self.working.weights) / self.working.total_weight

    def centring(self, query: Query) -> Array | None:
        return self._means if self._is_split and query.part is not None and query.is_value else None

    @property
    def parameter_map(self) -> Array:
        return self._means[None][: int(self._is_split)]

    @cached_property
    def aliased_basis(self) -> list[str]:
        columns = self._system.aliased().tolist() if self._lam == 0 else []
        return [f"{self._block.term.label}[{column}]" for column in columns]

    @cached_property
    def posterior(self) -> Covariance:
        return _from_band(self._fit.inverse[:, :, 0], partial(banded.solve, self._factor))

    def cholesky_factor(self) -> Any:
        """The sparse R with R'R = A'WA + lambda Q."""
        return _upper(banded.cholesky_band(self._factor))

    def _sandwich(self, meat: Array, prior: float) -> Covariance:
        size, width = self._factor.shape
        band = banded.gram_band(self._block.grams(meat, meat, 0.0), width)
        band[:, 0] /= 2
        middle = _upper(band) + _upper(band).T

        def times(right_sides: Array) -> Array:
            solved = banded.solve(self._factor, right_sides)
            return prior * solved + banded.solve(self._factor, middle @ solved)

        for block in progress(
            blocks := chunks(size, 1 + 4_000_000 // size), len(blocks), "variance"
        ):
            count = block.stop - block.start
            columns = times(np.eye(size, count, -block.start))
            for offset in range(width):
                diagonal = np.diagonal(columns, -block.start - offset)
                band[block.start : block.start + len(diagonal), offset] = diagonal
        return _from_band(band, times)


def _upper(band: Array) -> Any:
    from scipy import sparse

    size, width = band.shape
    diagonals = [band[: size - offset, offset] for offset in range(width)]
    return sparse.csr_array(sparse.diags(diagonals, list(range(width))))


def _from_band(band: Array, times: Any) -> Covariance:
    size, width = band.shape
    both = np.zeros((size, 2 * width - 1))
    for offset in range(width):
        both[:, width - 1 + offset] = band[:, offset]
        both[offset:, width - 1 - offset] = band[: size - offset, offset]
    return Covariance(both.ravel()[width - 1 :], 2 * width - 2, times)
