"""A spline term with its knots placed: a basis, or a tensor product of them, times any by=."""

import math
from functools import partial, reduce
from operator import itemgetter

import numpy as np

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Block, Space
from npreg.splines.basis import Basis
from npreg.splines.penalties import curve_space
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.query import PartialDerivative, Query
from npreg.terms.term import Grouping


class SplineTerm:
    def __init__(self, smooth: Smooth[SplineOptions]) -> None:
        """The options must hold the knots themselves: see `place_knots`."""
        self.smooth, self.label, self.options = smooth, smooth.label, smooth.options
        margins = zip(self.options.knots, self.options.degree, self.options.period)
        self.bases = [Basis(np.asarray(k), degree, bool(period)) for k, degree, period in margins]
        self.curve_size = math.prod(basis.size for basis in self.bases)
        self.size = len(smooth.curves) * self.curve_size
        self.slots = math.prod(degree + 1 for degree in self.options.degree)

    @property
    def is_banded(self) -> bool:
        return len(self.bases) == 1 and not self.bases[0].cyclic and self.options.by is None

    @property
    def grouping(self) -> Grouping | None:
        smooth, by = self.smooth, self.options.by
        is_diagonal = len(self.bases) <= 2 or not smooth.main_effects
        if by is None or len(smooth.curves) < 2 or not is_diagonal:
            return None
        return Grouping((by,), np.arange(smooth.has_reference, len(smooth.levels)), itemgetter(by))

    def rows(self, query: Query, derivative: PartialDerivative) -> Rows | None:
        orders, factor = derivative
        if not orders.keys() <= set(self.smooth.keys):
            return None
        rows, by = self._curve_rows(query.columns, orders), self.options.by
        if by is not None and self.smooth.levels:
            levels = query.columns[by]
            rows = rows.shifted(np.maximum(levels - self.smooth.has_reference, 0) * self.curve_size)
            if query.level is not None or self.smooth.has_reference:
                rows = rows.scaled(levels > 0 if query.level is None else levels == query.level)
        elif by is not None:
            rows = self._times_by(rows, query.columns, orders, by)
        return rows if factor is None else rows.scaled(factor)

    def _times_by(self, rows: Rows, columns: Columns, orders: dict[str, int], by: str) -> Rows:
        order, multiplier = orders.get(by, 0), columns[by] - self.smooth.by_origin
        if by not in self.options.predictors:
            return rows.scaled(multiplier if order == 0 else float(order == 1))
        lower = self._curve_rows(columns, {**orders, by: max(order - 1, 0)})
        return Rows(rows.columns, rows.values * multiplier + order * lower.values)

    def _curve_rows(self, columns: Columns, orders: dict[str, int]) -> Rows:
        keys = self.options.predictors
        rows = self.bases[0].rows(columns[keys[0]], orders.get(keys[0], 0))
        for key, basis in zip(keys[1:], self.bases[1:]):
            rows = rows.kronecker(basis.rows(columns[key], orders.get(key, 0)), basis.size)
        return rows

    @cached_property
    def space(self) -> Space:
        """Of one curve. A tensor product penalises each line of its coefficients along a margin."""
        stiffness = self.options.stiffness or [None] * len(self.bases)
        margins = tuple(map(curve_space, self.bases, self.options.p, stiffness))
        shape, effects = [basis.size for basis in self.bases], self.smooth.main_effects
        null_space = reduce(np.kron, (margin.null_space for margin in margins))
        is_centred = null_space.size and (self.options.by is None or self.smooth.levels)
        return Space(
            null_space,
            tuple(_along(margin.roots[0], shape, axis) for axis, margin in enumerate(margins)),
            tuple(margin.softest[0] for margin in margins),
            null_space[:, 0] if is_centred else None,
            margins if len(margins) > 1 else (),
            partial(_main_effects, shape, effects) if effects else None,
        )

    def blocks(self, start: int) -> list[Block]:
        names, each, size = self.smooth.parameter_labels(), len(self.bases), self.curve_size
        return [
            Block(label, slice(first, first + size), self.space, tuple(names[i * each :][:each]))
            for i, label in enumerate(self.smooth.curves)
            for first in [start + i * size]
        ]


def _along(root: Rows, shape: list[int], axis: int) -> Rows:
    """A margin's root, for every line of a table of coefficients along that axis."""
    if len(shape) == 1:
        return root
    table = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    lines = np.moveaxis(table, axis, 0).reshape(shape[axis], -1)
    columns = lines[root.columns].reshape(len(root.columns), -1)
    return Rows(columns, root.values.repeat(lines.shape[1], axis=1))


def _main_effects(shape: list[int], effects: tuple[tuple[int, ...], ...], sums: Array) -> Array:
    """The surface averaged over the other margins, for each effect. Beside both of its main
    effects, a surface of two margins is then the pure interaction of Wood (2017, section 5.6.3)."""
    table = sums.reshape(shape) / sums.sum()
    means = [np.moveaxis(table, m, 0).reshape(size, -1).sum(axis=1) for m, size in enumerate(shape)]
    factors = [
        [np.eye(len(mean)) if m in effect else mean[None] for m, mean in enumerate(means)]
        for effect in effects
    ]
    return np.vstack([reduce(np.kron, each) for each in factors])
