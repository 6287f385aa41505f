"""What the local solver sums over: the rows themselves, or a few points for each cell of them."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from npreg.arrays import Array
from npreg.local.cells import SLACK, Cells, chunk_size
from npreg.local.points import NOTHING, Points, Tallies
from npreg.local.polynomial import LocalPolynomial
from npreg.local.predictors import Predictors
from npreg.parallel import compiled, sum_chunks

_ROUNDING = 1e-10  # a variance below this share of the mean square is cancellation


class RowSources:
    def __init__(self, predictors: Predictors, weights: Array, tallies: Tallies) -> None:
        self._order = order = predictors.order
        self._x, self._weights = predictors.points.take(order, axis=1), weights[order]
        counts, _, units, within = (tally[order] if len(tally) else tally for tally in tallies)
        counts = counts if len(counts) else np.ones(len(order))
        self._tallies = Tallies(counts, np.zeros(len(order)), units, within)

    def points(self, y: Array) -> Points:
        return Points(self._x, self._weights, y[self._order], *self._tallies)

    def to_rows(self, loads: Array) -> Array:
        """The transpose of the map from y to the y of the points."""
        rows = np.empty_like(loads)
        rows[..., self._order] = loads
        return rows


class CellSources:
    """Each cell as 2d points with its weight, mean, covariance and least-squares plane.

    These are the sigma points of Julier and Uhlmann (1997). Unlike ordinary binning they leave an
    error of third order in the cell's width, and keep tied values exact.
    """

    def __init__(self, cells: Cells, weights: Array, y: Array, tallies: Tallies) -> None:
        self._cells, self._weights = cells, weights
        dimension, leaves = len(cells.columns), cells.leaves
        moments = self._moments(y)
        self._known = y, moments
        total = moments[:, 0, 0]
        self._means = moments[:, 0, 1:-1] / total[:, None]
        root, self._whiten = _factor_covariances(moments[:, 1:-1, 1:-1], total, self._means)
        self._copies = np.where(root.any(axis=(1, 2)), 2 * dimension, 1)
        self._cell = np.repeat(np.arange(len(leaves)), self._copies)
        turn = np.arange(len(self._cell)) - (np.cumsum(self._copies) - self._copies)[self._cell]
        self._axis, self._step = turn // 2, np.sqrt(dimension) * (1 - 2 * (turn % 2))
        centres = cells.lower[leaves] + self._means
        x = centres[self._cell] + self._step[:, None] * root[self._cell, :, self._axis]
        order = np.argsort(x[:, 0], kind="stable")
        self._x = np.ascontiguousarray(x[order].T)
        self._cell, self._axis, self._step = self._cell[order], self._axis[order], self._step[order]
        self._total = total
        scatter, units, within = (
            self._shared(cells.totals(tally)[leaves]) if len(tally) else tally
            for tally in tallies[1:]
        )
        counts = self._shared(cells.observations(tallies.counts)[leaves])
        self._tallies = Tallies(counts, scatter if len(scatter) else 0 * counts, units, within)

    def _shared(self, totals: Array) -> Array:
        """Each leaf's total, in equal parts among its points."""
        return (totals / self._copies)[self._cell]

    def _moments(self, y: Array) -> Array:
        """Upper triangles of the weighted gram of (1, x, y) in each leaf, about its corner."""
        cells = self._cells
        side = len(cells.columns) + 2
        corners = np.ascontiguousarray(cells.lower)

        def accumulate(rows: slice) -> Array:
            moments = np.zeros((len(corners), side, side))
            part = tuple(column[rows] for column in cells.columns)
            _accumulate(part, cells.ids[rows], corners, self._weights[rows], y[rows], moments)
            return moments

        return sum_chunks(accumulate, len(y), chunk_size(len(corners)))[cells.leaves]

    def points(self, y: Array) -> Points:
        moments = self._known[1] if y is self._known[0] else self._moments(y)
        mean = moments[:, 0, -1] / self._total
        covariance = moments[:, 1:-1, -1] / self._total[:, None] - self._means * mean[:, None]
        slopes = np.einsum("cab,cb->ca", self._whiten, covariance)
        scatter = moments[:, -1, -1] - self._total * (mean**2 + (slopes**2).sum(axis=1))
        scatter = self._tallies.scatter + self._shared(np.maximum(scatter, 0))
        values = mean[self._cell] + self._step * slopes[self._cell, self._axis]
        tallies = self._tallies._replace(scatter=scatter)
        return Points(self._x, self._shared(self._total), values, *tallies)

    def to_rows(self, loads: Array) -> Array:
        """The transpose of the map from y to the y of the points."""
        cells = self._cells
        whitened = np.zeros_like(self._means)
        np.add.at(whitened, (self._cell, self._axis), self._step * loads)
        slopes = np.einsum("cab,ca->cb", self._whiten, whitened)
        level = np.bincount(self._cell, loads) - (slopes * self._means).sum(axis=1)
        planes = np.zeros((1 + len(cells.columns), len(cells.boxes)))
        planes[:, cells.leaves] = np.vstack([level, slopes.T]) / self._total
        rows = planes[0][cells.ids]
        for axis, column in enumerate(cells.columns):
            rows += planes[1 + axis][cells.ids] * (column - cells.lower[:, axis][cells.ids])
        return rows * self._weights


Sources: TypeAlias = RowSources | CellSources


def _factor_covariances(squares: Array, total: Array, means: Array) -> tuple[Array, Array]:
    """Cholesky factors and their inverses, with zeros along the directions that do not vary."""
    dimension = means.shape[1]
    squares = squares / total[:, None, None]
    covariance = squares - means[:, :, None] * means[:, None, :]
    root, inverse = np.zeros_like(squares), np.zeros_like(squares)
    for k in range(dimension):
        varies = covariance[:, k, k] > _ROUNDING * squares[:, k, k]
        reciprocal = varies / np.sqrt(np.where(varies, covariance[:, k, k], 1))
        root[:, k:, k] = covariance[:, k, k:] * reciprocal[:, None]
        covariance -= root[:, :, None, k] * root[:, None, :, k]
        inverse[:, k] = -np.einsum("cj,cjb->cb", root[:, k, :k], inverse[:, :k])
        inverse[:, k, k] = 1
        inverse[:, k] *= reciprocal[:, None]
    return root, inverse


def width_limit(
    polynomial: LocalPolynomial, guide: Points, share: float
) -> Callable[[Cells, Array], Array]:
    """The rule for `Cells.refined` that no cell be wider than `share` of the window there."""

    def excess(cells: Cells, leaves: Array) -> Array:
        reach = polynomial.bandwidths(guide, cells.centres(leaves)).T * polynomial.kernel_widths
        return cells.widths(leaves) / (share * reach + polynomial.predictors.ties)

    return excess


def coarsen(polynomial: LocalPolynomial, points: Points, guide: Points, share: float) -> Points:
    """Fewer points that give nearly the same fits, from cells `share` of a window wide."""
    root = Cells.root(tuple(points.x), points.x.min(axis=1), points.x.max(axis=1))
    cells = root.refined(width_limit(polynomial, guide, share))
    return CellSources(cells, points.weights, points.y, points.tallies).points(points.y)


def rough_guide(polynomial: LocalPolynomial, rows_a_cell: float) -> Points:
    """Cell centres with their counts: enough to place a nearest-neighbour radius roughly."""
    known = polynomial.predictors
    if known.dimension == 1 or not polynomial.neighbourhood.radial:
        return Points(NOTHING, NOTHING, NOTHING)

    def excess(cells: Cells, leaves: Array) -> Array:
        counts = cells.observations(known.tallies.counts)[leaves]
        crowding = (counts / rows_a_cell) ** (1 / known.dimension)
        crowding[crowding > SLACK] *= 2
        return crowding[:, None] * (cells.widths(leaves) > known.ties)

    cells = Cells.root(known.columns, known.lower, known.upper).refined(excess)
    centres = cells.centres(cells.leaves)
    order = np.argsort(centres[0], kind="stable")
    counts = cells.observations(known.tallies.counts)[cells.leaves][order]
    return Points(centres.take(order, axis=1), counts, 0 * counts, counts)


@compiled
def _accumulate(
    columns: tuple[Array, ...], ids: Array, corners: Array, weights: Array, y: Array, moments: Array
) -> None:
    dimension = len(columns)
    last = dimension + 1
    for i in range(len(ids)):
        cell, weight, value = ids[i], weights[i], y[i]
        moments[cell, 0, 0] += weight
        moments[cell, 0, last] += weight * value
        moments[cell, last, last] += weight * value * value
        for a in range(dimension):
            weighted = weight * (columns[a][i] - corners[cell, a])
            moments[cell, 0, 1 + a] += weighted
            moments[cell, 1 + a, last] += weighted * value
            for b in range(a, dimension):
                moments[cell, 1 + a, 1 + b] += weighted * (columns[b][i] - corners[cell, b])
