"""A local polynomial: predictors, a neighbourhood and a degree, ready to fit at any points."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.local.gaps import Chords, find_chords
from npreg.local.kernels import KERNELS, kernel_code
from npreg.local.neighbourhoods import Neighbourhood
from npreg.local.points import NOTHING, Points
from npreg.local.predictors import Predictors
from npreg.local.solver import (
    GAUSSIAN_REACH,
    INFLUENCE,
    LOWERED,
    VALUE,
    VARIANCE,
    Data,
    Polynomial,
    Targets,
    Window,
    solve_targets,
)
from npreg.parallel import chunks, map_threads

# Work is counted in points summed over.
_WORK_A_TARGET = 300  # the fixed cost of one local fit
_WORK_FOR_THREADS = 300_000  # less is done before threads would have started
_WORK_A_PAIR_OF_CHUNKS = 20_000_000  # a fraction of a second, so that Ctrl-C gets through
_WINDOWS_SAMPLED = 16
_ENTRIES_AT_ONCE = 1_000_000  # bounds the memory of the rows at the ends of gaps


class Derivative(NamedTuple):
    """The sum over r of ``factors[r]`` (one value a point) times the derivative ``orders[r]``."""

    orders: Array
    factors: Array


@cache
def monomials(dimension: int, degree: int) -> Polynomial:
    axes = range(dimension)
    products = [c for d in range(degree + 1) for c in combinations_with_replacement(axes, d)]
    return Polynomial(
        np.array([[product.count(axis) for axis in axes] for product in products]),
        np.array([products.index(product[:-1]) for product in products]),
        np.array([product[-1] if product else 0 for product in products]),
    )


@dataclass(frozen=True)
class LocalPolynomial:
    """If it `bridges`, a wide gap in a single predictor is crossed by the chord between the fits at
    its ends. Outside the data, or with several predictors, a window widens until the nearest row is
    within one standard deviation of its kernel. The fitted values at the rows do not change."""

    predictors: Predictors
    neighbourhood: Neighbourhood
    degree: int
    bridges: bool = False

    @cached_property
    def _window(self) -> Window:
        codes = np.array([kernel_code(name) for name in self.neighbourhood.kernels])
        known = self.predictors
        return Window(codes, self.neighbourhood.radial, known.ties, known.lower, known.upper)

    @cached_property
    def kernel_widths(self) -> Array:
        """Each kernel's width for the same h, with the tricube's as the unit."""
        k2 = np.array([KERNELS[name].k2 for name in self.neighbourhood.kernels])
        return np.sqrt(k2 / KERNELS["tricube"].k2)

    def bandwidths(self, points: Points, at: Array) -> Array:
        known = self.predictors
        reach = self.neighbourhood.bandwidths(known, points, at)
        if self.bridges and reach.size:
            # All the windows have one shape.
            shape = reach[:, 0] / reach[0, 0] * self.kernel_widths * KERNELS["tricube"].k2 ** 0.5
            reach *= np.maximum(known.distances(at, shape) / reach[0], 1)
        return reach

    def fit(
        self,
        points: Points,
        at: Array,
        derivative: Derivative | None = None,
        omitted: Array | None = None,
    ) -> Array:
        """Rows VALUE, INFLUENCE, VARIANCE and LOWERED at each point; NaN for an empty window.

        The influence is the leverage of a row of unit weight there.
        """
        targets = self._targets(points, at, derivative, omitted)
        if omitted is not None or (chords := self._chords(points, targets)) is None:
            return self._solve(points, targets)[0]
        fits, others = np.zeros((4, at.shape[1])), np.delete(np.arange(at.shape[1]), chords.targets)
        fits[:, others] = self._solve(points, _take(targets, others))[0]
        ends = self._ends(points, chords)
        at_ends = self._solve(points, ends)[0]
        for line in (VALUE, INFLUENCE):
            fits[line, chords.targets] = chords.blend(at_ends[line])
        fits[VARIANCE, chords.targets] = self._chord_variances(points, chords, ends)
        return fits

    def rows(self, points: Points, at: Array, derivative: Derivative | None = None) -> Array:
        """The weight of each of `points` in the estimate at each point."""
        targets = self._targets(points, at, derivative)
        rows = self._rows(points, targets)
        if (chords := self._chords(points, targets)) is not None:
            rows[chords.targets] = chords.blend(self._rows(points, self._ends(points, chords)).T).T
        return rows

    def sum_rows(
        self, points: Points, at: Array, loads: Array, derivative: Derivative | None = None
    ) -> Array:
        """``loads @ rows``, without the matrix."""
        targets = self._targets(points, at, derivative)
        if (chords := self._chords(points, targets)) is None:
            return self._solve(points, targets, loads=loads)[1]
        across = self._solve(points, self._ends(points, chords), loads=chords.transposed(loads))[1]
        loads = loads.copy()
        loads[chords.targets] = 0
        return across + self._solve(points, targets, loads=loads)[1]

    def _chords(self, points: Points, targets: Targets) -> Chords | None:
        known, rule = self.predictors, self.neighbourhood
        if not self.bridges or known.dimension > 1 or not len(targets.orders):
            return None
        # Further apart than this, two rows leave a point with none within a standard deviation.
        share = min(2 * KERNELS[rule.kernels[0]].k2 ** 0.5, self._support)

        def sight(x: Array) -> Array:
            return share * rule.bandwidths(known, points, x[None])[0]

        return find_chords(known, targets.x[0], targets.orders[:, 0], targets.factors, sight)

    @property
    def _support(self) -> float:
        return GAUSSIAN_REACH if self.neighbourhood.kernels[0] == "gaussian" else 1.0

    def _ends(self, points: Points, chords: Chords) -> Targets:
        derivative = Derivative(np.array([[chords.order]]), np.ones((1, len(chords.ends))))
        return self._targets(points, chords.ends[None], derivative)

    def _chord_variances(self, points: Points, chords: Chords, ends: Targets) -> Array | float:
        """The fits at neighbouring ends can share rows, so their covariances count."""
        if not len(points.noise):
            return np.nan
        count, ties = len(chords.ends), self.predictors.ties[0]
        reach = ends.bandwidths[0] * self._support + 4 * ties
        starts, stops = points.x[0].searchsorted([chords.ends - reach, chords.ends + reach])
        by_lag = np.zeros((3, count))
        for part in chunks(count, 1 + _ENTRIES_AT_ONCE // len(points.noise)):
            own = np.arange(part.start, min(part.stop + 2, count))
            near = slice(starts[own].min(), stops[own].max())
            nearby = Points(
                points.x[:, near], points.weights[near], points.y[near], points.counts[near]
            )
            rows = self._rows(nearby, _take(ends, own)) * np.sqrt(points.noise[near])
            for lag in range(min(3, len(own))):
                paired = len(own) - lag
                by_lag[lag, own[:paired]] = np.einsum("ij,ij->i", rows[:paired], rows[lag:])
        left, right = chords.places[:, None], chords.places[None]
        covariances = by_lag[abs(left - right), np.minimum(left, right)]
        return np.einsum("it,ijt,jt->t", chords.shares, covariances, chords.shares)

    def _rows(self, points: Points, targets: Targets) -> Array:
        rows = np.zeros((targets.x.shape[1], len(points.weights)))
        estimates = self._solve(points, targets, rows=rows)[0]
        rows[np.isnan(estimates[VALUE])] = np.nan
        return rows

    def _targets(
        self,
        points: Points,
        at: Array,
        derivative: Derivative | None,
        omitted: Array | None = None,
    ) -> Targets:
        at = np.ascontiguousarray(at)
        dimension, count = at.shape
        return Targets(
            at,
            self.bandwidths(points, at),
            np.full(count, -1) if omitted is None else omitted,
            *(derivative or (np.zeros((1, dimension), np.int64), np.ones((1, count)))),
        )

    def _solve(
        self, points: Points, targets: Targets, loads: Array = NOTHING, rows: Array | None = None
    ) -> tuple[Array, Array]:
        dimension, count = targets.x.shape
        size = len(points.weights)
        polynomial = monomials(dimension, self.degree)
        data = Data(
            points.x, points.weights, points.y, points.counts, points.noise, points.is_sorted
        )
        out = np.full((4, count), np.nan)
        out[LOWERED] = 0

        def solve(part: slice) -> Array:
            work = _aligned(3 + max(dimension, len(polynomial.parents) - 1), size)
            index = np.empty(size + 1, np.uint32)
            collected = np.zeros((int(len(loads) > 0), size)) if rows is None else rows
            solve_targets(
                data, self._window, polynomial, targets, part.start, part.stop,
                work, index, out, loads, collected,
            )  # fmt: skip
            return collected

        total = np.zeros(size if len(loads) else 0)
        for collected in map_threads(solve, self._parts(points, targets)):
            if len(loads):
                total += collected[0]
        return out, total

    def _parts(self, points: Points, targets: Targets) -> list[slice]:
        """Chunks long enough to be worth a thread, and short enough to interrupt."""
        count = targets.x.shape[1]
        size = len(points.weights)
        if count * (size + _WORK_A_TARGET) < _WORK_FOR_THREADS:
            return [slice(0, count)]
        step = 1 + count // _WINDOWS_SAMPLED
        centres, reach = targets.x[0, ::step], targets.bandwidths[0, ::step]
        if points.is_sorted:
            reach = reach * self.kernel_widths[0] ** 2
            ends = points.x[0].searchsorted([centres - reach, centres + reach])
            size = (ends[1] - ends[0]).mean()
        work = count * (size + _WORK_A_TARGET) * len(targets.x)
        pieces = 1 if work < _WORK_FOR_THREADS else 2 * (1 + int(work // _WORK_A_PAIR_OF_CHUNKS))
        return chunks(count, max(1, count // pieces))


def _take(targets: Targets, chosen: Array) -> Targets:
    x, bandwidths, omitted, orders, factors = targets
    x, bandwidths, factors = (table.take(chosen, axis=1) for table in (x, bandwidths, factors))
    return Targets(x, bandwidths, omitted[chosen], orders, factors)


def _aligned(lines: int, size: int) -> Array:
    """Work space whose lines begin on cache lines, which vector loads would otherwise straddle."""
    stride = 8 * (size // 8 + 1)
    flat = np.empty(lines * stride + 8)
    skip = -flat.ctypes.data % 64 // 8
    return flat[skip : skip + lines * stride].reshape(lines, stride)
