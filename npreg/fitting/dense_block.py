"""Parametric terms and any number of splines as one penalised block, solved directly."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.criteria import Criterion
from npreg.fitting.design import Design
from npreg.fitting.lambdas import LambdaSearch, Ranges
from npreg.fitting.newton import Tilt
from npreg.fitting.parametrisation import Curve, Parametrisation
from npreg.fitting.penalised import Covariance, PenalisedSmoother
from npreg.fitting.problem import Problem, Working
from npreg.fitting.search import Choice
from npreg.fitting.smoother import Freedom, Smoother
from npreg.limits import MAX_DENSE_COEFFICIENTS
from npreg.linalg.dense import DenseFit, DenseSystem, independent_columns, product
from npreg.parallel import one_blas_thread
from npreg.terms.local import LocalTerm
from npreg.terms.spline import SplineTerm

#: The tilt is of relative size p / n. Beyond this it is not worth its pass over the rows.
_TILT_ROWS_A_COEFFICIENT = 2000


class Memory(NamedTuple):
    point: Array
    fit: DenseFit
    centre: float
    is_start: bool = True  # False asks for a global search again


class DenseBlock:
    def __init__(self, problem: Problem, terms: Sequence[SplineTerm | LocalTerm]) -> None:
        self._problem, self.terms = problem, terms
        self.design = design = Design([*problem.parametric.terms, *terms], problem.query)
        if design.width > MAX_DENSE_COEFFICIENTS:
            largest = max(design.pieces, key=lambda piece: piece.size)
            raise ValueError(
                f"the model has {design.width:,} coefficients, {largest.size:,} of them in "
                f"{largest.label}, past the limit of {MAX_DENSE_COEFFICIENTS:,}. Lower K or merge "
                "levels; only a lone s() with independent Gaussian errors can be larger."
            )
        self.has_intercept = any(not term.keys for term in problem.parametric.terms)
        self._known: tuple[Working, DenseSystem] | None = None
        self._coordinates: Parametrisation | None = None

    def centre(self, working: Working) -> float:
        return working.mean if self.has_intercept else 0.0

    @property
    def coordinates(self) -> Parametrisation:
        assert self._coordinates is not None
        return self._coordinates

    def system(self, working: Working) -> DenseSystem:
        if self._known is not None and self._known[0] is working:
            return self._known[1]
        problem, response = self._problem, working.response
        sums = self.design.gram(working.weights, response, self.centre(working), working.whitening)
        if self._coordinates is None:
            is_plain = working.weights is problem.weights and working.whitening is None
            plain = sums if is_plain else self.design.gram(problem.weights, problem.y)
            self._coordinates = Parametrisation(self.design, problem.parametric, plain[:-1, :-1])
            self._check_rows()
        transform, penalties = self.coordinates.transform, self.coordinates.penalties
        gram = self.in_coordinates(sums)
        ridge = np.zeros(len(gram))
        for curve in self.coordinates.curves:
            ridge[curve.coordinates] = 2e-15 * gram.diagonal()[curve.coordinates].sum()
        moment = np.einsum("ij,i->j", transform, sums[-1, :-1])
        system = DenseSystem(gram, moment, sums[-1, -1], penalties, ridge * penalties.any(axis=0))
        self._known = working, system
        return system

    def in_coordinates(self, sums: Array) -> Array:
        transform = self.coordinates.transform
        return product(transform.T, product(sums[:-1, :-1], transform))

    def in_columns(self, matrix: Array) -> Covariance:
        transform = self.coordinates.transform
        full = np.ascontiguousarray(product(transform, product(matrix, transform.T)))
        return Covariance(full.ravel(), len(full), partial(product, full))

    def _check_rows(self) -> None:
        rows, terms = len(self._problem.y), [p.label for p in self.design.pieces]
        free = int((~self.coordinates.penalties.any(axis=0)).sum())
        if free == 0 == len(self.coordinates.penalties):
            raise ValueError(f"{' + '.join(terms)} is zero on every row")
        if rows <= free and (self.terms or rows < 2):
            raise ValueError(
                f"{' + '.join(terms)} needs more than {rows} rows: at least {free + 1}"
            )

    @one_blas_thread
    def choose(
        self, working: Working, criterion: Criterion, previous: Choice | None = None
    ) -> Choice:
        splines = [term for term in self.terms if isinstance(term, SplineTerm)]
        held = {term.label: lams for term in splines if (lams := term.held_lams()) is not None}
        if len(held) == len(splines):
            return Choice(held)
        system = self.system(working)
        criterion = criterion.given(working, system.total, self._unpenalised(system))
        memory = None if previous is None else previous.memory

        def prediction_error(fit: DenseFit) -> float:
            return DenseSmoother(self, working, fit).prediction_error(criterion)

        tilt = self._tilt(working, criterion, memory)
        search = LambdaSearch(self.coordinates, system, criterion, tilt, prediction_error)
        point, converged = search.run(memory.point if memory and memory.is_start else None)
        fit = DenseFit(system, np.exp(point))
        values = {term.label: fit.lams[self._lam_places(term)] for term in splines}
        return Choice(
            values | held,
            partial(search.traces, point),
            converged,
            search.rough_terms(point, fit),
            Memory(point, fit, self.centre(working)),
        )

    def reml(self, working: Working, choice: Choice) -> float:
        """The REML loss at a choice, with the log determinant of the noise."""
        fit = self.smoother(working, choice).fit
        criterion = Criterion("reml", len(working.weights))
        criterion = criterion.given(working, fit.system.total, self._unpenalised(fit.system))
        roots = np.sqrt(working.weights) if working.whitening is None else working.whitening.own
        loss = criterion.misfit(fit.penalised_rss)[0] + fit.log_det_ratio
        return float(loss - 2 * np.log(roots).sum())

    def _lam_places(self, term: SplineTerm) -> Array:
        return np.concatenate([c.lams for c in self.coordinates.curves if c.term is term])

    def unpenalised_curves(self) -> list[Curve]:
        """The spline curves that are held at lam=0."""
        held = np.ones(len(self.coordinates.penalties))
        for term in self.terms:
            if isinstance(term, SplineTerm) and (lams := term.held_lams()) is not None:
                held[self._lam_places(term)] = lams
        return [c for c in self.coordinates.curves if len(c.lams) and not held[c.lams].any()]

    def _unpenalised(self, system: DenseSystem) -> int:
        penalised = system.penalties.sum(axis=0) > 0
        for curve in self.unpenalised_curves():
            penalised[curve.coordinates] = False
        return int((~penalised).sum())

    def _tilt(self, working: Working, criterion: Criterion, memory: Memory | None) -> Tilt | None:
        design = self.design
        is_small = design.training.count < _TILT_ROWS_A_COEFFICIENT * design.width
        if memory is None or working.weight_slopes is None or criterion.needs_rows or not is_small:
            return None
        fit = memory.fit
        sensitivity = self.in_columns(fit.inverse if criterion.name == "reml" else fit.shrinkage)
        loads = working.weight_slopes * design.each_row(design.training, sensitivity.of_rows)
        origin = fit.coefficients.copy()
        origin[0] += memory.centre - self.centre(working)
        return Tilt(design.transposed_times(loads) @ self.coordinates.transform, origin)

    @one_blas_thread
    def smoother(
        self, working: Working, choice: Choice, like: Smoother | None = None
    ) -> DenseSmoother:
        system = self.system(working)
        lams = np.zeros(len(system.penalties))
        for term in self.terms:
            if isinstance(term, SplineTerm):
                lams[self._lam_places(term)] = choice.values[term.label]
        least = np.exp(Ranges(system, self.coordinates.curves).vanishing)
        try:
            return DenseSmoother(
                self, working, DenseFit(system, np.clip(lams, least, 1e100 * least))
            )
        except np.linalg.LinAlgError:
            terms = " + ".join(piece.label for piece in self.design.pieces)
            raise ValueError(f"the data cannot tell the terms of {terms} apart") from None


class DenseSmoother(PenalisedSmoother):
    def __init__(self, block: DenseBlock, working: Working, fit: DenseFit) -> None:
        super().__init__(block.design, working)
        self._block, self.fit, self.coordinates = block, fit, block.coordinates
        self.carries_constant = block.has_intercept
        self.coefficients = np.einsum("ij,j->i", self.coordinates.transform, fit.coefficients)
        self.coefficients[0] += block.centre(working)

    @property
    def edf(self) -> float:
        return float(self.fit.edfs.sum())

    @cached_property
    def _reference_dfs(self) -> Array:
        """The diagonal of 2F - FF, which is 1 less that of (VS)(VS)."""
        shrunk = self.fit.inverse * self.fit.penalty
        return 1 - np.einsum("ij,ji->i", shrunk, shrunk)

    @property
    def reference_df(self) -> float:
        return float(self._reference_dfs.sum())

    @cached_property
    def curves(self) -> dict[str, Freedom]:
        edfs, references = self.fit.edfs, self._reference_dfs
        return {
            c.label: Freedom(
                float(edfs[c.coordinates].sum()), float(references[c.coordinates].sum())
            )
            for c in self.coordinates.curves
        }

    @cached_property
    def posterior(self) -> Covariance:
        return self._block.in_columns(self.fit.inverse)

    def _sandwich(self, meat: Array, prior: float) -> Covariance:
        inverse = self.fit.inverse
        if self.working.whitening is None:
            middle = self._block.in_coordinates(self.design.gram(meat, meat))
        else:
            middle = self.fit.system.gram * (meat[0] / self.working.weights[0])
        return self._block.in_columns(prior * inverse + product(inverse, product(middle, inverse)))

    @cached_property
    def parameter_map(self) -> Array:
        return self.coordinates.parameter_map()

    @cached_property
    def aliased_basis(self) -> list[str]:
        curves = self._block.unpenalised_curves()
        gram = (
            self.design.gram(self.working.weights, self.working.response) if curves else np.empty(0)
        )
        return [
            f"{curve.label}[{column}]"
            for curve in curves
            for column in np.flatnonzero(~independent_columns(gram[curve.place, curve.place]))
        ]
