"""A lone local term of one predictor, on rows that are seen only through sums in narrow cells.

Each cell becomes two counted rows that have its weight, and the mean and the variance of its
responses. The usual fit of those is that of all the rows, but for where x lies within a cell.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Chunk, Working
from npreg.data.source import InMemory, RowSource
from npreg.fitting.problem import Problem
from npreg.fitting.smoother import Noise, Smoother
from npreg.likelihoods.likelihood import Information
from npreg.linalg.solver import Freedom
from npreg.local.smoother import LocalSmoother
from npreg.splines.basis import Basis
from npreg.terms.knots import quantile_knots
from npreg.terms.query import Query

if TYPE_CHECKING:
    from npreg.fitting.estimate import Fit

#: There are so many cells of equal width, and each is cut again where the sample's values crowd.
_CELLS = 4096

_KNOWN: WeakKeyDictionary[RowSource, InMemory] = WeakKeyDictionary()


def binned(problem: Problem, fit: Callable[[Problem], Fit]) -> Fit:
    rows, chosen = problem.rows, problem
    if rows not in _KNOWN:
        _KNOWN[rows] = _cells(rows, *problem.locals[0].keys)
    if is_complete := rows.survey.rows == rows.sample.survey.rows:
        pilot = fit(problem.on_sample())
        chosen = pilot.held
    found = fit(replace(chosen, rows=_KNOWN[rows]))
    held = replace(found.held, rows=rows)
    smoother = BinnedSmoother(held, found)
    return replace(pilot if is_complete else found, written=problem, held=held, smoother=smoother)


def _cells(rows: RowSource, key: str) -> InMemory:
    (low, high), centre = rows.survey.bounds[key], rows.survey.mean
    values = np.unique(rows.sample.whole.columns[key])
    crowded = quantile_knots(values, min(len(values), _CELLS)) if high > low else values
    edges = np.r_[np.linspace(low, high, _CELLS), crowded[1:] / 2 + crowded[:-1] / 2]
    basis = Basis(np.unique(np.append(edges, np.nextafter(high, np.inf))), 0)

    def summarise(chunk: Chunk) -> Array:
        x, y, weights = chunk.columns[key], chunk.y - centre, chunk.weights
        cells, lines = basis.rows(x).columns[0], [weights * own for own in (1, x - low, y, y * y)]
        return np.array(
            [np.bincount(cells, own, basis.size) for own in (chunk.frequencies, *lines)]
        )

    sums = rows.reduce(summarise)
    counts, weights, *moments = sums[:, sums[0] > 0]
    x, mean, squares = np.divide(moments, weights)
    variance, mean = np.maximum(squares - mean**2, 0) * (counts > 1), mean + centre
    # The two responses are an sd to each side, unless that would leave the range of y.
    least, most = rows.survey.y_bounds
    with np.errstate(all="ignore"):
        down = np.minimum(np.fmax(variance**0.5, variance / (most - mean)), mean - least)
        up = np.where(down > 0, variance / down, 0)
        shares = np.where(up > 0, [up, down] / (up + down), [[1], [0]]).ravel()
    y = np.r_[mean - down, mean + up].clip(least, most)
    both = Chunk({key: low + np.tile(x, 2)}, y, np.tile(weights, 2) * shares)
    both = replace(both, frequencies=np.tile(counts, 2) * shares)
    return InMemory(both.take(np.flatnonzero(shares > 0)))


class BinnedSmoother(Smoother):
    """The fit of the `cells`, as a smoother of the problem's own rows."""

    def __init__(self, problem: Problem, cells: Fit) -> None:
        self._problem, self.cells, self._inner = problem, cells, cells.smoother
        (self._key,), whole = problem.locals[0].keys, cells.held.rows.whole
        self._x, firsts, self._places = np.unique(whole.columns[self._key], True, True)
        self._fitted = self._inner.fitted[firsts]
        self._influence = (self._inner.leverage / self._inner.working.weights)[firsts]

    def at(self, chunk: Chunk) -> Array:
        return np.interp(chunk.columns[self._key], self._x, self._fitted)

    def working_at(self, chunk: Chunk) -> Working:
        found = self._problem.likelihood.linearise(chunk, [self.at(chunk)], Information.EXPECTED)
        return found.workings[0]

    @cached_property
    def working(self) -> Working:
        return self.working_at(self._problem.rows.whole)

    @cached_property
    def fitted(self) -> Array:
        return self._problem.rows.map(self.at)

    @cached_property
    def leverage(self) -> Array:
        def at(chunk: Chunk) -> Array:
            influence = np.interp(chunk.columns[self._key], self._x, self._influence)
            return influence * self.working_at(chunk).weights

        return self._problem.rows.map(at)

    @property
    def edf(self) -> float:
        return self._inner.edf

    @property
    def reference_df(self) -> float:
        return self._inner.reference_df

    @property
    def spent_df(self) -> float:
        return self._inner.spent_df

    @property
    def curves(self) -> dict[str, Freedom]:
        return self._inner.curves

    @property
    def local_fits(self) -> dict[str, LocalSmoother]:
        return self._inner.local_fits

    @property
    def approximations(self) -> list[str]:
        label, count = self._problem.locals[0].label, len(self._x)
        return [f"{label} is fitted to sums in {count:,} cells.", *self._inner.approximations]

    def lowered(self, query: Query | None = None) -> list[str]:
        return self._inner.lowered(query)

    def predict(self, query: Query, response: Array | None = None) -> Array:
        if response is not None:
            cells = (self._x[1:] / 2 + self._x[:-1] / 2).searchsorted(
                self._problem.rows.whole.columns[self._key]
            )
            weights, count = self.working.weights, len(self._x)
            sums, totals = (np.bincount(cells, own, count) for own in (weights * response, weights))
            response = (sums / np.maximum(totals, 1e-300))[self._places]
        return self._inner.predict(replace(query, is_training=False), response)

    def variance(self, query: Query, noise: Noise) -> Array:
        return self._inner.variance(replace(query, is_training=False), noise)

    def covariance(self, query: Query, noise: Noise) -> Array:
        return self._inner.covariance(replace(query, is_training=False), noise)

    def matrix(self, query: Any) -> Array:
        raise ValueError("a local fit to a Dask DataFrame has no weights for single rows")

    def transposed(self, loads: Array) -> Array:
        return self.matrix(None)
