"""A local polynomial as a linear map from y, exact or through its approximation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.limits import EXACT_LOCAL_ROWS
from npreg.local.approximation import Approximation, approximate
from npreg.local.points import Points
from npreg.local.polynomial import Derivative, LocalPolynomial
from npreg.local.solver import INFLUENCE, LOWERED, VALUE, VARIANCE
from npreg.local.sources import CellSources, RowSources, Sources
from npreg.parallel import progress

#: Above this leverage, e / (1 - h) is unreliable and the row is refitted without itself.
_HIGH_LEVERAGE = 0.9
_ONE_UNIT = 1.5  # points can hold fractions of units; fewer than this is one


class LocalSmoother:
    """`y` should be near 0 on average. An approximation is tuned to it unless one is given."""

    def __init__(
        self,
        polynomial: LocalPolynomial,
        weights: Array,
        y: Array,
        exact: bool,
        approximation: Approximation | None = None,
    ) -> None:
        self.polynomial, self.weights, self.y = polynomial, weights, y
        self.approximation = approximation
        self._at_vertices: Array | None = None
        self.sources: Sources
        tallies = polynomial.predictors.tallies
        if approximation is None and not exact and len(y) > EXACT_LOCAL_ROWS:
            self.approximation, self.sources, self._at_vertices = approximate(
                polynomial, weights, y
            )
        elif approximation is not None and approximation.source_cells is not None:
            self.sources = CellSources(approximation.source_cells, weights, y, tallies)
        else:
            self.sources = self._row_sources()
        self.points = self.sources.points(y)

    def _row_sources(self) -> RowSources:
        known = self.polynomial.predictors
        return RowSources(known, self.weights, known.tallies)

    @cached_property
    def _at_rows(self) -> tuple[Array, bool]:
        return self._evaluate(self.points, None, None, [VALUE, INFLUENCE])

    @property
    def fitted(self) -> Array:
        return self._at_rows[0][0]

    @property
    def influence(self) -> Array:
        """The leverage that each row would have at unit weight."""
        return self._at_rows[0][1]

    @property
    def lowered(self) -> bool:
        return self._at_rows[1]

    def predict(
        self, y: Array, at: Array | None = None, derivative: Derivative | None = None
    ) -> tuple[Array, bool]:
        """The fit to y at the points (or rows), and whether a degree had to be lowered."""
        points = self.points if y is self.y else self.sources.points(y)
        values, lowered = self._evaluate(points, at, derivative, [VALUE])
        return values[0], lowered

    def variance(
        self, noise: Array | None, at: Array | None, derivative: Derivative | None = None
    ) -> Array:
        """The variance of the fit if each y has variance `noise` (by default, 1 / weight)."""
        points = self.points._replace(noise=self.point_noise(noise))
        return np.maximum(self._evaluate(points, at, derivative, [VARIANCE])[0][0], 0)

    def point_noise(self, noise: Array | None) -> Array:
        if noise is None:
            return 1 / self.points.weights
        return np.maximum(self.sources.points(noise * self.weights).y, 0) / self.points.weights

    def leave_one_out(self) -> Array:
        """Residuals from the fits that omit one copy of each row; NaN if that empties a window."""
        leverage, known = self.influence * self.weights, self.polynomial.predictors
        if known.frequencies is not None:
            leverage /= known.frequencies
        residuals = (self.y - self.fitted) / np.maximum(1 - leverage, 1 - _HIGH_LEVERAGE)
        if (leverage > _HIGH_LEVERAGE).any():
            rows, order = self._row_sources(), known.order
            alone = np.flatnonzero(leverage[order] > _HIGH_LEVERAGE)
            residuals[order[alone]] = _omitting(self.polynomial, rows.points(self.y), alone)
        return residuals

    def kernel_weights(self, at: Array) -> Array:
        """The weights of the rows at one point, which are the row of a local constant."""
        rows = self._row_sources()
        return rows.to_rows(replace(self.polynomial, degree=0).rows(rows.points(self.y), at)[0])

    def rows(self, at: Array | None, derivative: Derivative | None = None) -> Array:
        """The rows of the smoother matrix."""
        where = self.polynomial.predictors.points if at is None else at
        if self.approximation is None:
            in_order = self.polynomial.rows(self.points, where, derivative)
            for row in in_order:
                row[:] = self.sources.to_rows(row)
            return in_order
        rows = np.empty((where.shape[1], len(self.y)))
        for i in progress(range(len(rows)), len(rows), "smoother matrix"):
            one = derivative and Derivative(derivative.orders, derivative.factors[:, [i]].copy())
            rows[i] = self.transposed(np.ones(1), where[:, [i]], one)
        rows[np.isnan(self.predict(self.y, at, derivative)[0])] = np.nan
        return rows

    def transposed(
        self, loads: Array, at: Array | None = None, derivative: Derivative | None = None
    ) -> Array:
        """``loads @ rows``, without the matrix."""
        where = self.polynomial.predictors.points if at is None else at
        if self.approximation is not None and derivative is None:
            interpolation = self.approximation.interpolation
            columns, ids, direct = interpolation.locate(at)
            interpolated = loads.copy()
            interpolated[direct] = 0
            loads = np.append(interpolation.transposed(interpolated, columns, ids), loads[direct])
            where = np.hstack([interpolation.vertices, where[:, direct]])[:, loads != 0]
            loads = loads[loads != 0]
        if not len(loads):
            return np.zeros(len(self.y))
        return self.sources.to_rows(self.polynomial.sum_rows(self.points, where, loads, derivative))

    def _evaluate(
        self, points: Points, at: Array | None, derivative: Derivative | None, wanted: list[int]
    ) -> tuple[Array, bool]:
        if self.approximation is None or derivative is not None:
            where = self.polynomial.predictors.points if at is None else at
            fits = self.polynomial.fit(points, where, derivative)
            return fits[wanted], bool(fits[LOWERED].any())
        interpolation = self.approximation.interpolation
        at_vertices = self._at_vertices if points is self.points else None
        if at_vertices is None:
            at_vertices = self.polynomial.fit(points, interpolation.vertices)
        columns, ids, direct = interpolation.locate(at)
        values = interpolation.evaluate(at_vertices[wanted], columns, ids)
        fits = self.polynomial.fit(points, np.array([column[direct] for column in columns]))
        values[:, direct] = fits[wanted]
        return values, bool(fits[LOWERED].any() or (at is None and at_vertices[LOWERED].any()))


def _omitting(polynomial: LocalPolynomial, points: Points, omitted: Array) -> Array:
    fits = polynomial.fit(points, points.x[:, omitted], omitted=omitted)
    return points.y[omitted] - fits[VALUE]


def summarise(polynomial: LocalPolynomial, points: Points) -> tuple[float, float, Array]:
    """The rss and edf of the fit to the rows that the points stand for, and each point's part of
    the leave-one-out rss.

    One unit is left out at a time, and only that sum includes the units' scatter within rows. A
    unit that is alone in its window is predicted by 0, the mean of the centred y.
    """
    fits = polynomial.fit(points, points.x)
    misfit, units = points.weights * (points.y - fits[VALUE]) ** 2, points.by_unit()
    traces = fits[INFLUENCE] * points.weights
    leverage = traces / units.counts
    left_out = (misfit + units.scatter) / np.maximum(1 - leverage, 1 - _HIGH_LEVERAGE) ** 2
    alone = np.flatnonzero((leverage > _HIGH_LEVERAGE) & (units.counts < _ONE_UNIT))
    if len(alone):
        errors = _omitting(polynomial, points, alone)
        errors = np.where(np.isnan(errors), points.y[alone], errors)
        left_out[alone] = points.weights[alone] * errors**2
    return float((misfit + points.scatter).sum()), float(traces.sum()), left_out


def with_ends_capped(losses: Array, points: Points) -> Array:
    """Leaving out a row that lies alone at the end of a predictor's range tests an extrapolation,
    whose error has no bound. Such a row counts for no more than the worst of the others."""
    counts, is_end = points.by_unit().counts, np.zeros(len(losses), bool)
    for x in points.x:
        for is_here in (x == x.min(), x == x.max()):
            is_end |= is_here & (counts[is_here].sum() < _ONE_UNIT)
    if is_end.all():
        return losses
    return np.where(is_end, np.minimum(losses, (losses / counts)[~is_end].max()), losses)
