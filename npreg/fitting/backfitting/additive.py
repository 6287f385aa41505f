"""A model with local terms beside others: choosing its smoothing, and its smoother."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Working
from npreg.fitting.backfitting.equations import (
    AnyComponent,
    Backfit,
    Component,
    LevelComponents,
    backfit,
)
from npreg.fitting.backfitting.matrices import BackfitMatrices
from npreg.fitting.backfitting.proxy import BackfitProxy
from npreg.fitting.fitter import RowwiseFitter, merged
from npreg.fitting.levelwise import LevelSmoothers
from npreg.fitting.lone_local import LocalTermSmoother
from npreg.fitting.penalised import PenalisedFitter
from npreg.fitting.penalised_smoother import PenalisedSmoother
from npreg.fitting.problem import Problem
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.search import Choice
from npreg.fitting.selection.widths import widest
from npreg.fitting.smoother import Noise, Smoother
from npreg.limits import EXACT_BACKFIT_ROWS, MAX_MATRIX_ENTRIES
from npreg.linalg.solver import Freedom
from npreg.local.smoother import LocalSmoother
from npreg.parallel import progress
from npreg.terms.levels import LevelsTerm
from npreg.terms.local import LocalTerm
from npreg.terms.query import Query
from npreg.terms.random import RandomTerm
from npreg.terms.spline import SplineTerm

#: The terms are chosen in turn until the fit moves by less than its standard error, or this often.
_SELECTION_ROUNDS = 4

#: Partial residuals for a choice need be no nearer than this share of the local terms' fits.
_FOR_CHOOSING = 1e-2

#: First guesses, as shares of the widest span and of the widest bandwidth: about 4 edf.
_FIRST_SPAN, _FIRST_BANDWIDTH = 0.6, 0.1

#: A backfit for one row of the smoother matrix costs about as much as this many rows of all of it.
_ROWS_A_BACKFIT = 50


class Additive(RowwiseFitter):
    def __init__(
        self,
        problem: Problem,
        splines: list[SplineTerm | RandomTerm],
        locals_: list[LocalTerm | LevelsTerm],
    ) -> None:
        super().__init__(problem)
        terms: list[Any] = [*splines, *locals_]
        self.locals, self.block = locals_, PenalisedFitter(problem, terms)

    def plain_choice(
        self, working: Working, criterion: Criterion, previous: Choice | None, is_global: bool
    ) -> Choice:
        """Each term is chosen on its partial residuals, in turn (Hastie and Tibshirani's BRUTO)."""
        choice = previous or self._first_guess(working, criterion)
        is_held = (s.held is not None for term in self.problem.splines for s in term.settings())
        if all(is_held) and all(term.options.is_held for term in self.locals):
            return choice
        smoother = self.plain_smoother(working, choice, None, _FOR_CHOOSING)
        for _ in range(_SELECTION_ROUNDS - 1 if previous is None or is_global else 0):
            before, choice = smoother, self._rechoose(smoother, criterion, is_global)
            smoother = self.plain_smoother(working, choice, before, _FOR_CHOOSING)
            edf = before.block.edf + sum(before.local_edfs)
            noise = working.sum_of_squares(working.response - smoother.fitted) / criterion.rows
            if working.sum_of_squares(smoother.fitted - before.fitted) <= noise * edf:
                return choice
        return self._rechoose(smoother, criterion, is_global)

    def _choose_block(self, working: Working, criterion: Criterion) -> Choice:
        return self.block.choose(self.block.reduce_working(working), criterion, None)

    def _first_guess(self, working: Working, criterion: Criterion) -> Choice:
        values = self._choose_block(working, criterion).values
        for term in (part for whole in self.locals for part in whole.parts):
            guess = widest(term) * (_FIRST_SPAN if term.options.nearest else _FIRST_BANDWIDTH)
            widths = guess if term.options.width is None else term.options.width
            values |= zip(term.smooth.parameter_labels(), widths.tolist())
        return Choice(values)

    def _rechoose(self, smoother: BackfitSmoother, criterion: Criterion, is_global: bool) -> Choice:
        extra, block = smoother.local_edfs, smoother.block
        choices = [self._choose_block(block.working, replace(criterion, other_edf=sum(extra)))]
        for term, own, response in zip(self.locals, extra, smoother.partial_residuals):
            others = replace(criterion, other_edf=block.edf - term.size + sum(extra) - own)
            partial = replace(smoother.working, response=response)
            choices.append(self.widths(term, partial, others, is_global))
        return replace(merged(choices), converged=choices[0].converged)

    def plain_smoother(
        self, working: Working, choice: Choice, like: Smoother | None, tolerance: float = 0.0
    ) -> BackfitSmoother:
        def fit_block(response: Array) -> PenalisedSmoother:
            reduced = self.block.reduce_working(replace(working, response=response))
            return self.block.smoother(reduced, choice)

        like = like if isinstance(like, BackfitSmoother) else None
        smoother = BackfitSmoother(self, working, choice, fit_block(working.response), like)
        smoother.parts, smoother.converged = smoother.backfit(
            working.response, getattr(like, "parts", None), tolerance
        )
        smoother.block = fit_block(working.response - smoother.parts.sum(axis=0))
        return smoother


class BackfitSmoother(Smoother):
    block: PenalisedSmoother
    parts: Array  # each local term's fit, less its polynomial

    def __init__(
        self,
        model: Additive,
        working: Working,
        choice: Choice,
        block: PenalisedSmoother,
        like: BackfitSmoother | None = None,
    ) -> None:
        """Until `parts` are set, `block` serves only for its weights."""
        self.working, self.block, self._model, self._choice = working, block, model, choice
        self._training = Query.at(model.problem.rows.whole)
        self._likes = [c.smoother for c in like.components] if like else [None] * len(model.locals)

    @cached_property
    def components(self) -> list[AnyComponent]:
        """Their approximations are tuned to what the block alone leaves of the response."""
        weights, y = self.working.weights, self.working.response
        left, likes = Working(weights, y - self.block.predict(self._training, y)), self._likes
        self._likes = [None] * len(likes)
        return [
            LevelComponents(LevelSmoothers.local(term, left, self._choice, like))
            if isinstance(term, LevelsTerm)
            else Component(LocalTermSmoother(term, left, self._choice, like), self._training)
            for term, like in zip(self._model.locals, likes)
        ]

    @property
    def local_fits(self) -> dict[str, LocalSmoother]:
        return {k: local for c in self.components for k, local in c.smoother.local_fits.items()}

    @property
    def windows(self) -> list[tuple[Array | slice, LocalSmoother]]:
        return [window for c in self.components for window in c.smoother.windows]

    @property
    def local_edfs(self) -> list[float]:
        """What each local term would add to its polynomial, if it overlapped with no other."""
        return [c.smoother.edf - c.term.size for c in self.components]

    def backfit(
        self, response: Array, start: Array | None = None, tolerance: float = 0.0
    ) -> Backfit:
        centred = response - response.mean() * self._model.problem.parametric.has_intercept
        smoothers = [lambda y: self.block.predict(self._training, y)]
        smoothers += [component.apply for component in self.components]
        return backfit(smoothers, [centred] * len(smoothers), start, tolerance)

    @cached_property
    def fitted(self) -> Array:
        return self.block.fitted + self.parts.sum(axis=0)

    @cached_property
    def partial_residuals(self) -> Array:
        return self.parts + (self.working.response - self.fitted)

    def predict(self, query: Query, response: Array | None = None) -> Array:
        if response is None:
            values, partials = self.block.predict(query).copy(), self.partial_residuals
        else:
            parts = self.backfit(response)[0]
            left = response - parts.sum(axis=0)
            values = self.block.predict(query, left)
            partials = parts + (left - self.block.predict(self._training, left))
        for component, partial in zip(self.components, partials):
            if component.concerns(query):
                values += component.predict(query, partial)
        return values

    def lowered(self, query: Query | None = None) -> list[str]:
        concerned = [c.smoother for c in self.components if query is None or c.concerns(query)]
        return [label for smoother in concerned for label in smoother.lowered(query)]

    @cached_property
    def _matrices(self) -> BackfitMatrices:
        return BackfitMatrices(self.block, self.components)

    @cached_property
    def proxy(self) -> BackfitProxy:
        return BackfitProxy(self._model.problem, self._choice, self.components)

    @property
    def _exact_rows(self) -> int:
        """Each term past the second adds products of n by n matrices for all those before it."""
        terms = len(self._model.locals)
        return EXACT_BACKFIT_ROWS // (terms if terms > 2 else 1)

    @property
    def _inference(self) -> BackfitMatrices | BackfitProxy:
        return self._matrices if self._training.count <= self._exact_rows else self.proxy

    @cached_property
    def leverage(self) -> Array:
        return self._inference.leverage

    @property
    def quick_leverage(self) -> Array:
        return self.proxy.leverage

    @property
    def edf(self) -> float:
        return float(self.leverage.sum())

    @property
    def reference_df(self) -> float:
        return self.proxy.reference_df

    @property
    def test_freedom(self) -> dict[str, Freedom]:
        return self.proxy.curves

    @property
    def spent_df(self) -> float:
        return self._inference.spent_df

    @property
    def curves(self) -> dict[str, Freedom]:
        return self._inference.curves

    def _under(self, noise: Noise) -> BackfitMatrices | BackfitProxy:
        """Only splines have the marginal sandwich, which counts random effects among the errors."""
        return self.proxy if noise.absorbed else self._inference

    def variance(self, query: Query, noise: Noise) -> Array:
        return self._under(noise).variance(query, noise)

    def covariance(self, query: Query, noise: Noise) -> Array:
        return self._under(noise).covariance(query, noise)

    def coefficient_covariance(self, combinations: Array, noise: Noise) -> Array:
        return self._under(noise).coefficient_covariance(combinations, noise)

    def matrix(self, query: Query) -> Array:
        count = self._training.count
        many = _ROWS_A_BACKFIT * query.count > count and count**2 <= MAX_MATRIX_ENTRIES
        if many or count <= self._exact_rows:
            return self._matrices.matrix(query)
        rows = np.empty((query.count, count))
        for i in progress(range(query.count), query.count, "smoother matrix"):
            one = query.take(slice(i, i + 1))
            direct = np.vstack([self.block.matrix(one), *(c.matrix(one) for c in self.components)])
            total = direct.sum(axis=0)
            rows[i] = (
                total - self._transposed(total - direct) if np.isfinite(total).all() else np.nan
            )
        return rows

    def transposed(self, loads: Array) -> Array:
        return self._transposed(np.tile(loads, (len(self.components) + 1, 1)))

    def _transposed(self, loads: Array) -> Array:
        """The transpose of a backfit is the backfit of the transposed smoothers."""
        smoothers = [self.block.transposed, *(c.transposed for c in self.components)]
        local = backfit(smoothers, list(loads)).parts.sum(axis=0)
        return local + self.block.transposed(loads[0] - local)

    @property
    def approximations(self) -> list[str]:
        notes = [note for c in self.components for note in c.smoother.approximations]
        if self._training.count > self._exact_rows:
            notes.append(
                f"Beyond {self._exact_rows:,} rows, the edf and standard errors of a backfitted "
                "model are approximate: a spline stands in for each local term's overlap with the "
                "others (the spline proxy)."
            )
        return notes
