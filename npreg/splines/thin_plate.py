"""The thin plate regression spline (Wood 2003, JRSS B 65).

A thin plate spline is a polynomial plus a radial function about each centre (Duchon 1977). Of all
those, the basis keeps the K that bend least for their size on the data. Its penalty is diagonal.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Eigenbasis, Space
from npreg.parallel import compiled

#: By dimension: the derivative that is penalised, which is the least that leaves a slope at the
#: centres; and the highest derivative that is continuous there.
PENALTY_ORDER, SMOOTHNESS = {1: 2, 2: 2, 3: 3}, {1: 2, 2: 1, 3: 2}

#: The multiple of s log s, or else of s**1.5, for which the penalty is the integral itself.
_GREEN = {1: 1 / 12, 2: 1 / (16 * math.pi), 3: 1 / (96 * math.pi)}

#: Eigenvalues that agree to the first share are tied. Below the second of the whole they are lost.
_TIED, _ROUNDING = 1e-6, 1e-13

#: Rows are made in blocks that stay in cache. All are as wide, so that BLAS rounds every row alike.
_BLOCK = 192

#: Within this share of the map's root mean square radius from a centre, a point is among the data.
_REMOTE = 0.5

#: Added to a squared distance, it gives the limit at a centre.
_TINY = 1e-100


def powers(dimension: int) -> list[tuple[int, ...]]:
    """Of the monomials that have no penalty, the constant first."""
    order = PENALTY_ORDER[dimension]
    found = (own[::-1] for own in product(range(order), repeat=dimension) if sum(own) < order)
    return sorted(found, key=sum)


class ThinPlate(NamedTuple):
    origin: Array
    unit: float  # of length
    centres: Array  # a row a predictor, from the origin and in that unit
    transform: Array  # from the monomials and then the radial functions, to those that bend
    bending: Array  # the penalty of each of those, in the units of the data

    @classmethod
    def of(cls, origin: Array, unit: float, centres: Array, masses: Array, K: int) -> ThinPlate:
        """Shapes that tie are all kept, so there may be a few more than K; or fewer, if the centres
        have no more. The masses make sums over the centres stand for sums over the rows."""
        from scipy.linalg import eigh, orth

        dimension, roots = len(centres), np.sqrt(masses)
        plain, green = (0,) * dimension, _GREEN[dimension]
        monomials = _monomials(centres, plain).T * roots[:, None]
        kernel = _radial(centres, centres, plain) * np.outer(green * roots, roots)
        flat = orth(monomials, 1e-9)
        bent = kernel - flat @ (flat.T @ kernel)
        values, vectors = eigh(bent - bent @ flat @ flat.T, driver="evd")
        least = values[-min(K - monomials.shape[1], len(values))] * (1 - _TIED)
        kept = np.flatnonzero(values > max(least, _ROUNDING * np.linalg.norm(kernel)))[::-1]
        loads = vectors[:, kept] / values[kept]
        loads -= flat @ (flat.T @ loads)
        trends = np.linalg.pinv(monomials, 1e-9) @ (kernel @ loads)
        transform = np.ascontiguousarray(np.vstack([-trends, green * roots[:, None] * loads]).T)
        bending = unit ** (dimension - 2 * PENALTY_ORDER[dimension]) / values[kept]
        return cls(origin, unit, centres, transform, bending)

    @property
    def size(self) -> int:
        return len(powers(len(self.origin))) + len(self.bending)

    @property
    def places(self) -> Array:
        """The centres, in the units of the data."""
        return self.origin[:, None] + self.unit * self.centres

    def is_remote(self, points: Array) -> Array:
        """Whether each point is farther from every centre than any centre is from its neighbour,
        and than half the map's radius. The centres stand for the rows, which may not be kept."""
        from scipy.spatial import KDTree

        tree = KDTree(self.centres.T)
        reach = max(tree.query(self.centres.T, [2])[0].max(), _REMOTE)
        return tree.query((points.T - self.origin) / self.unit)[0] > reach

    def rows(self, points: Array, orders: Sequence[int]) -> Rows:
        """`points` has a row for each predictor, and `orders` the derivative along it."""
        count, free = points.shape[1], self.size - len(self.bending)
        padded = np.zeros((len(points), count + -count % _BLOCK))
        padded[:, :count] = (points - self.origin[:, None]) / self.unit
        values, raw = np.empty((self.size, count)), np.empty((self.transform.shape[1], _BLOCK))
        monomials = _monomials(padded, orders)
        values[:free] = monomials[:, :count]
        for start in range(0, count, _BLOCK):
            block = slice(start, start + _BLOCK)
            raw[:free] = monomials[:, block]
            _radial(self.centres, padded[:, block].copy(), orders, raw[free:])
            values[free:, block] = (self.transform @ raw)[:, : count - start]
        return Rows.dense(values / self.unit ** sum(orders) if any(orders) else values)

    def folded(self, coefficients: Array) -> tuple[ThinPlate, Array]:
        """The same function, from a plate with one shape that bends."""
        free = self.size - len(self.bending)
        one = self._replace(
            transform=coefficients[None, free:] @ self.transform, bending=np.ones(1)
        )
        return one, np.append(coefficients[:free], 1.0)

    def space(self, is_centred: bool, stiffness: Array | float = 1.0) -> Space:
        bending = self.bending * stiffness
        units, free = np.eye(self.size), self.size - len(self.bending)
        columns = np.arange(free, self.size, dtype=np.uint32)
        return Space(
            units[:, :free],
            (Rows(columns[None], np.sqrt(bending)[None]),),
            (bending[0],),
            units[0] if is_centred else None,
            diagonalised=Eigenbasis.diagonal(units, np.pad(bending, (free, 0))[None]),
        )


def _monomials(points: Array, orders: Sequence[int]) -> Array:
    """Scaled so that a rotation keeps the length of a polynomial's coefficients."""
    found = np.ones((len(powers(len(points))), points.shape[1]))
    for line, own in zip(found, powers(len(points))):
        for x, power, order in zip(points, own, orders):
            factor = math.perm(power, order) / math.sqrt(math.factorial(power))
            line *= factor * x ** (power - order) if power > order else factor
    return found


def _radial(
    centres: Array, points: Array, orders: Sequence[int], out: Array | None = None
) -> Array:
    """A row a centre. The derivatives of a function of the squared distance are by Faa di Bruno."""
    squares = np.empty((centres.shape[1], points.shape[1])) if out is None else out
    _squared_distances(centres, points, squares)
    is_log = len(centres) == 2
    if not any(orders):
        return np.multiply(squares, (np.log if is_log else np.sqrt)(squares), out=squares)
    total = np.zeros(squares.shape)
    for pairs in product(*(range(order // 2 + 1) for order in orders)):
        part = _along_square(squares, sum(orders) - sum(pairs), is_log)
        for x, centre, order, k in zip(points, centres, orders, pairs):
            if order:
                ways = math.perm(order, 2 * k) / math.factorial(k)
                part *= ways * (2 * (x - centre[:, None])) ** (order - 2 * k)
        total += part
    squares[:] = total
    return squares


def _along_square(s: Array, order: int, is_log: bool) -> Array:
    """A derivative of s log s, or of s**1.5."""
    if not is_log:
        return math.prod(1.5 - k for k in range(order)) * s ** (1.5 - order)
    return np.log(s) + 1 if order == 1 else math.factorial(order - 2) * s / (-s) ** order


@compiled
def _squared_distances(centres: Array, points: Array, squares: Array) -> None:
    for j in range(centres.shape[1]):
        line = squares[j]
        for i in range(len(line)):
            line[i] = _TINY
        for axis in range(len(points)):
            x, centre = points[axis], centres[axis, j]
            for i in range(len(line)):
                line[i] += (x[i] - centre) ** 2
