"""A local polynomial: predictors, a neighbourhood and a degree, ready to fit at any points."""

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.local.kernels import KERNELS, kernel_code
from npreg.local.neighbourhoods import Neighbourhood
from npreg.local.points import NOTHING, Points
from npreg.local.predictors import Predictors
from npreg.local.solver import LOWERED, Data, Polynomial, Targets, Window, solve_targets
from npreg.parallel import chunks, map_threads

# Work is counted in points summed over.
_WORK_A_TARGET = 300  # the fixed cost of one local fit
_WORK_FOR_THREADS = 300_000  # less is done before threads would have started
_WORK_A_PAIR_OF_CHUNKS = 20_000_000  # a fraction of a second, so that Ctrl-C gets through
_WINDOWS_SAMPLED = 16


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
    """If it `bridges`, a window widens until the nearest row is within one standard deviation of
    its kernel. No window is then empty, and no slope is carried much further than it was measured
    over. At the rows themselves nothing changes."""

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
        return self._solve(points, self._targets(points, at, derivative, omitted))[0]

    def rows(self, points: Points, at: Array, derivative: Derivative | None = None) -> Array:
        """The weight of each of `points` in the estimate at each point."""
        rows = np.zeros((at.shape[1], len(points.weights)))
        estimates = self._solve(points, self._targets(points, at, derivative), rows=rows)[0]
        rows[np.isnan(estimates[0])] = np.nan
        return rows

    def sum_rows(
        self, points: Points, at: Array, loads: Array, derivative: Derivative | None = None
    ) -> Array:
        """``loads @ rows``, without the matrix."""
        return self._solve(points, self._targets(points, at, derivative), loads=loads)[1]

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


def _aligned(lines: int, size: int) -> Array:
    """Work space whose lines begin on cache lines, which vector loads would otherwise straddle."""
    stride = 8 * (size // 8 + 1)
    flat = np.empty(lines * stride + 8)
    skip = -flat.ctypes.data % 64 // 8
    return flat[skip : skip + lines * stride].reshape(lines, stride)
