"""Differences and averages of predictions or slopes, which are linear functionals too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.inference.coefficients import covariance_of
from npreg.inference.functionals import Functional
from npreg.inference.newcomers import independence
from npreg.linalg.covariance import WORK_ENTRIES
from npreg.parallel import chunks
from npreg.terms.query import PartialDerivative, Query

#: A local fit has no coefficients, so the variance of an average comes from the covariance of its
#: points. They are thinned to about so many in all, but to no fewer than so many for one average.
_LOCAL_POINTS, _LEAST_POINTS = 2000, 10

#: Variances are found for so many results at a time.
_AT_A_TIME = 200


def of_the_mean(found: Functional) -> Functional:
    """From the linear predictor to the mean, by the delta method."""
    likelihood = found.statistics.likelihood
    if likelihood.family is None or not found.query.is_value:
        return found
    slopes = np.nan_to_num(likelihood.mean_slopes(found.values)[0])
    query = replace(found.query, derivatives=(PartialDerivative({}, slopes),))
    return replace(found, query=query, values=likelihood.mean(found.values), unlinked=found)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pooled(Functional):
    """Each result is the average of a run of points, less that of a second side's, if there is one.

    The query holds the first side's runs, and then the second's.
    """

    signs: Array
    shares: Array  # of the points of a run
    order: Array  # of those points, by their values
    stretch: Array  # of each result

    @classmethod
    def of(cls, sides: Sequence[Functional], weights: Array) -> Pooled:
        shares, signs = weights / weights.sum(), np.array([1.0, -1.0])[: len(sides)]
        runs = np.array([side.values for side in sides]).reshape(len(sides), -1, len(shares))
        query, values = Query.stacked([side.query for side in sides]), signs @ (runs @ shares)
        order = np.argsort(runs[0, :1].ravel(), kind="stable")
        fields = {"signs": signs, "shares": shares, "order": order, "stretch": np.ones(len(values))}
        before = [side.unlinked for side in sides if side.unlinked is not None]
        unlinked = cls.of(before, weights) if before else None
        return cls(sides[0].statistics, query, values, unlinked=unlinked, **fields)

    def linked(self) -> Pooled:
        """Averages of means on the scale of the link, where a band stays among possible means."""
        likelihood = self.statistics.likelihood
        with np.errstate(all="ignore"):
            eta = likelihood.link(self.values)
            stretch = np.nan_to_num(1 / likelihood.mean_slopes(eta)[0], posinf=0, neginf=0)
        return replace(self, values=eta, stretch=stretch)

    def _pooling(self, results: Array, points: Array, shares: Array) -> tuple[Query, Any]:
        """Some results, from these points of each run: a query, and the matrix that pools it."""
        from scipy import sparse

        runs = results[:, None] + len(self.values) * np.arange(len(self.signs))
        places = (runs[:, :, None] * len(self.shares) + points).ravel()
        loads = np.outer(self.stretch[results], np.outer(self.signs, shares)).ravel()
        starts = np.arange(len(results) + 1) * len(self.signs) * len(points)
        pooling = sparse.csr_array(
            (loads, np.arange(len(loads)), starts), (len(results), len(loads))
        )
        return self.query.take(places), pooling

    @cached_property
    def _combinations(self) -> Any:
        """Of the design's columns, a sparse row for each result."""
        from scipy import sparse

        block, count = self.statistics.smoother.block, len(self.shares)
        assert block is not None
        query, pooling = self._pooling(np.arange(len(self.values)), np.arange(count), self.shares)
        design, pooling, shared = block.design, pooling.tocsc(), self._shared_plates(query)
        rest = replace(query, excluded=query.excluded | shared)
        products = [
            pooling[:, p] @ design.rows(rest.take(p)).to_sparse(design.width)
            for p in chunks(query.count, design.chunk_rows)
        ]
        others = query.excluded | {term.label for term in design.terms} - shared
        for orders, factor in query.derivatives if shared else ():
            scaled = pooling.multiply(1.0 if factor is None else factor).tocoo()
            places = scaled.row, scaled.col % count
            loads = sparse.coo_array((scaled.data, places), (len(self.values), count)).toarray()
            run = replace(query, derivatives=(PartialDerivative(orders),), excluded=others)
            for p in chunks(count, design.chunk_rows):
                rows = design.rows(run.take(p)).to_sparse(design.width)
                used = np.flatnonzero(np.bincount(rows.indices))
                spread = sparse.identity(design.width, format="csr")[used]
                products.append(sparse.csr_array(loads[:, p] @ rows[:, used].toarray()) @ spread)
        return sum(products[1:], products[0]).tocsr()

    def _shared_plates(self, query: Query) -> set[str]:
        """The thin plates that are at the same places in every run. Their rows are dense and
        costly, so they are made once."""
        count = len(self.shares)
        if query.loads or query.count <= count:
            return set()
        return {
            term.label
            for term in self.statistics.problem.splines
            if term.options.is_isotropic and query.concerns(term.label)
            if not any(np.ptp(query.columns[k].reshape(-1, count), axis=0).any() for k in term.keys)
        }

    @property
    def is_level(self) -> bool:
        return len(self.signs) == 1 and super().is_level

    def combinations(self, points: Array) -> Any:
        return self._combinations[points]

    def _thinned(self) -> tuple[Array, Array]:
        most = max(_LEAST_POINTS, _LOCAL_POINTS // len(self.values) // len(self.signs))
        if len(self.shares) <= most:
            return np.arange(len(self.shares)), self.shares
        marks = np.cumsum(self.shares[self.order]).searchsorted((np.arange(most) + 0.5) / most)
        return self.order[marks], np.full(most, 1 / most)

    def covariance(self, points: Array) -> Array:
        statistics = self.statistics
        if statistics.problem.locals:
            query, pooling = self._pooling(points, *self._thinned())
            between = Functional(statistics, query, np.empty(0)).covariance(np.arange(query.count))
            return pooling @ (pooling @ between).T
        own = covariance_of(statistics, self._combinations[points].toarray())
        if self.query.newcomers:
            everyone = self._pooling(points, np.arange(len(self.shares)), self.shares)
            own = own + independence(statistics, *everyone)
        return own

    def _parts(self) -> list[Array]:
        block = self.statistics.smoother.block
        size = min(_AT_A_TIME, 1 + WORK_ENTRIES // (block.design.width if block else 1))
        return [np.arange(part.start, part.stop) for part in chunks(len(self.values), size)]

    @cached_property
    def errors(self) -> Array:
        if not len(self.values):
            return self.values
        variances = [self.covariance(part).diagonal() for part in self._parts()]
        return np.sqrt(np.maximum(np.concatenate(variances), 0))

    def _satterthwaite(self, satterthwaite: Any) -> Array:
        parts = (self._combinations[part].toarray() for part in self._parts())
        return np.concatenate(list(map(satterthwaite.of_combinations, parts)))

    def _places(self) -> list[Array]:
        firsts = slice(0, len(self.values) * len(self.shares), len(self.shares))
        return list(self.query.take(firsts).columns.values())
