"""A model with local terms beside others: choosing its smoothing, and its smoother."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.backfit import Component, backfit
from npreg.fitting.backfit_matrices import BackfitMatrices
from npreg.fitting.backfit_proxy import BackfitProxy
from npreg.fitting.criteria import Criterion
from npreg.fitting.dense_block import DenseBlock, DenseSmoother
from npreg.fitting.lone_local import LocalTermSmoother
from npreg.fitting.problem import Problem, Working
from npreg.fitting.search import Choice
from npreg.fitting.smoother import Freedom, Noise, Smoother
from npreg.fitting.widths import choose_width, widest
from npreg.limits import EXACT_BACKFIT_ROWS, MAX_MATRIX_ENTRIES
from npreg.parallel import progress
from npreg.terms.local import LocalTerm
from npreg.terms.query import Query
from npreg.terms.spline import SplineTerm

_SELECTION_ROUNDS = 4


class Additive:
    def __init__(
        self, problem: Problem, splines: list[SplineTerm], locals_: list[LocalTerm]
    ) -> None:
        self.problem, self.locals = problem, locals_
        self.block = DenseBlock(problem, [*splines, *locals_])

    def choose(
        self, working: Working, criterion: Criterion, previous: Choice | None = None
    ) -> Choice:
        """Each term is chosen on its partial residuals, in turn (Hastie and Tibshirani's BRUTO)."""
        choice = previous or self._first_guess(working, criterion)
        options = [term.options for term in self.block.terms]
        if all(option.df is None and not option.is_selected for option in options):
            return choice
        smoother = None
        for _ in range(_SELECTION_ROUNDS if previous is None else 1):
            smoother = self.smoother(working, choice, smoother)
            before, choice = choice, self._rechoose(smoother, criterion)
            if choice.distance(before) < 0.02:
                break
        return choice

    def _first_guess(self, working: Working, criterion: Criterion) -> Choice:
        widths = {
            term.label: widest(term) * (0.6 if term.options.nearest else 0.1)
            if term.options.width is None
            else term.options.width
            for term in self.locals
        }
        return Choice(self.block.choose(working, criterion).values | widths)

    def _rechoose(self, smoother: BackfitSmoother, criterion: Criterion) -> Choice:
        extra = [c.smoother.edf - c.term.size for c in smoother.components]
        block = smoother.block
        choices = [self.block.choose(block.working, replace(criterion, other_edf=sum(extra)))]
        for term, own, response in zip(self.locals, extra, smoother.partial_residuals):
            others = replace(criterion, other_edf=block.edf - term.size + sum(extra) - own)
            choices.append(choose_width(term, Working(block.working.weights, response), others))
        return Choice(
            {label: value for choice in choices for label, value in choice.values.items()},
            lambda: [trace for choice in choices for trace in choice.traces()],
            choices[0].converged,
            tuple(label for choice in choices for label in choice.rough),
        )

    def smoother(
        self, working: Working, choice: Choice, like: Smoother | None = None
    ) -> BackfitSmoother:
        return BackfitSmoother(
            self, working, choice, like if isinstance(like, BackfitSmoother) else None
        )


class BackfitSmoother(Smoother):
    components: list[Component]
    parts: Array  # each local term's fit, less its polynomial

    def __init__(
        self, model: Additive, working: Working, choice: Choice, like: BackfitSmoother | None
    ) -> None:
        self.working, self._model, self._choice = working, model, choice
        self._training = training = model.problem.query
        self._linear = model.block.smoother(working, choice)
        left = Working(working.weights, working.response - self._linear.fitted)
        likes = [c.smoother for c in like.components] if like else [None] * len(model.locals)
        self.components = [
            Component(LocalTermSmoother(term, left, choice.values[term.label], similar), training)
            for term, similar in zip(model.locals, likes)
        ]
        self.parts, self.converged = self._backfit(working.response, like.parts if like else None)
        partial = Working(working.weights, working.response - self.parts.sum(axis=0))
        self._block = model.block.smoother(partial, choice)

    def _backfit(self, response: Array, start: Array | None = None) -> tuple[Array, bool]:
        centred = response - response.mean() * self._linear.carries_constant
        smoothers = [lambda y: self._linear.predict(self._training, y)]
        smoothers += [component.apply for component in self.components]
        return backfit(smoothers, [centred] * len(smoothers), start)

    @property
    def block(self) -> DenseSmoother:
        return self._block

    @cached_property
    def fitted(self) -> Array:
        return self._block.fitted + self.parts.sum(axis=0)

    @cached_property
    def partial_residuals(self) -> Array:
        return self.parts + (self.working.response - self.fitted)

    def predict(self, query: Query, response: Array | None = None) -> Array:
        if response is None:
            values, partials = self._block.predict(query), self.partial_residuals
        else:
            parts = self._backfit(response)[0]
            left = response - parts.sum(axis=0)
            values = self._block.predict(query, left)
            partials = parts + (left - self._block.predict(self._training, left))
        for component, partial in zip(self.components, partials):
            if component.concerns(query):
                values += component.predict(query, partial)
        return values

    def lowered(self, query: Query) -> list[str]:
        concerned = [c.smoother for c in self.components if c.concerns(query)]
        return [label for smoother in concerned for label in smoother.lowered(query)]

    @cached_property
    def _matrices(self) -> BackfitMatrices:
        return BackfitMatrices(self._block, self.components)

    @cached_property
    def proxy(self) -> BackfitProxy:
        return BackfitProxy(self._model.problem, self._model.block, self._choice, self.components)

    @property
    def _inference(self) -> BackfitMatrices | BackfitProxy:
        return self._matrices if self._training.count <= EXACT_BACKFIT_ROWS else self.proxy

    @cached_property
    def leverage(self) -> Array:
        return self._inference.leverage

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
    def df_resid(self) -> float:
        return self._inference.df_resid

    @property
    def curves(self) -> dict[str, Freedom]:
        return self._inference.curves

    def variance(self, query: Query, noise: Noise) -> Array:
        return self._inference.variance(query, noise)

    def covariance(self, query: Query, noise: Noise) -> Array:
        return self._inference.covariance(query, noise)

    def coefficient_covariance(self, combinations: Array, noise: Noise) -> Array:
        return self._inference.coefficient_covariance(combinations, noise)

    def rows(self, query: Query) -> Array:
        count = self._training.count
        many = 50 * query.count > count and count**2 <= MAX_MATRIX_ENTRIES
        if many or count <= EXACT_BACKFIT_ROWS:
            return self._matrices.rows(query)
        rows = np.empty((query.count, count))
        for i in progress(range(query.count), query.count, "smoother matrix"):
            one = query.take(slice(i, i + 1))
            direct = np.vstack([self._block.rows(one), *(c.rows(one) for c in self.components)])
            total = direct.sum(axis=0)
            rows[i] = (
                total - self._transposed(total - direct) if np.isfinite(total).all() else np.nan
            )
        return rows

    def transposed(self, loads: Array) -> Array:
        return self._transposed(np.tile(loads, (len(self.components) + 1, 1)))

    def _transposed(self, loads: Array) -> Array:
        """The transpose of a backfit is the backfit of the transposed smoothers."""
        smoothers = [self._block.transposed, *(c.transposed for c in self.components)]
        local = backfit(smoothers, list(loads)).parts.sum(axis=0)
        return local + self._block.transposed(loads[0] - local)

    @property
    def approximations(self) -> list[str]:
        notes = [note for c in self.components for note in c.smoother.approximations]
        if self._training.count > EXACT_BACKFIT_ROWS:
            notes.append(
                f"Beyond {EXACT_BACKFIT_ROWS:,} rows, the edf and standard errors of a backfitted "
                "model are approximate: a spline stands in for each local term's overlap with the "
                "others (the spline proxy)."
            )
        return notes
