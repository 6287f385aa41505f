"""A spline term with its knots placed: a basis, a tensor product or a thin plate, times any by=."""

import math
from functools import partial, reduce
from operator import itemgetter

import numpy as np

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Block, ShrunkSpace, Space
from npreg.splines.basis import Basis
from npreg.splines.penalties import curve_space
from npreg.splines.thin_plate import ThinPlate
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.query import PartialDerivative, Query
from npreg.terms.term import Grouping


def is_banded(smooth: Smooth[SplineOptions]) -> bool:
    """Whether its rows and its penalty tie only neighbouring coefficients together."""
    options = smooth.options
    is_wide = options.period[0] or options.by or options.is_isotropic or smooth.shrinks
    return len(options.predictors) == 1 and not is_wide


class SplineTerm:
    def __init__(self, smooth: Smooth[SplineOptions]) -> None:
        """The options must hold the knots themselves: see `place_knots`."""
        self.smooth, self.label, self.options = smooth, smooth.label, smooth.options
        margins = zip(self.options.knots, self.options.degree, self.options.period)
        self.plate = ThinPlate(*self.options.plate) if self.options.is_isotropic else None
        self.bases: list[Basis] = []
        if self.plate:
            self.curve_size = self.slots = self.plate.size
        else:
            self.bases = [Basis(np.asarray(k), d, bool(period)) for k, d, period in margins]
            self.curve_size = math.prod(basis.size for basis in self.bases)
            self.slots = math.prod(degree + 1 for degree in self.options.degree)
        self.size = len(smooth.curves) * self.curve_size

    @property
    def is_banded(self) -> bool:
        return is_banded(self.smooth)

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

    def folded(self, coefficients: Array) -> tuple["SplineTerm", Array]:
        """A term and coefficients that give the same values sooner: a plate's rows are costly."""
        if not self.plate or len(self.smooth.curves) > 1:
            return self, coefficients
        plate, coefficients = self.plate.folded(coefficients[: self.size])
        return SplineTerm(self.smooth.with_options(plate=plate)), coefficients

    def _times_by(self, rows: Rows, columns: Columns, orders: dict[str, int], by: str) -> Rows:
        order, multiplier = orders.get(by, 0), columns[by] - self.smooth.by_origin
        if by not in self.options.predictors:
            return rows.scaled(multiplier if order == 0 else float(order == 1))
        lower = self._curve_rows(columns, {**orders, by: max(order - 1, 0)})
        return Rows(rows.columns, rows.values * multiplier + order * lower.values)

    def _curve_rows(self, columns: Columns, orders: dict[str, int]) -> Rows:
        keys = self.options.predictors
        if self.plate:
            points = np.array([columns[key] for key in keys])
            return self.plate.rows(points, [orders.get(key, 0) for key in keys])
        rows = self.bases[0].rows(columns[keys[0]], orders.get(keys[0], 0))
        for key, basis in zip(keys[1:], self.bases[1:]):
            rows = rows.kronecker(basis.rows(columns[key], orders.get(key, 0)), basis.size)
        return rows

    @cached_property
    def space(self) -> Space:
        """Of one curve."""
        shrunk, is_centred = self.smooth.shrunk_powers, self.smooth.is_centred
        stiffness = self.options.stiffness
        space = self.plate.space(is_centred, *stiffness) if self.plate else self._product_space()
        if not shrunk:
            return space
        if self.plate:
            return ShrunkSpace.of(space, space.null_space.T[is_centred:])
        # A polynomial's part in a curve is measured by least squares on the coefficients.
        lines = [np.linalg.qr(margin.null_space)[0].T for margin in space.margins or [space]]
        parts = [reduce(np.kron, (line[k] for line, k in zip(lines, own))) for own in shrunk]
        return ShrunkSpace.of(space, np.array(parts))

    def _product_space(self) -> Space:
        """A tensor product penalises each line of its coefficients along a margin."""
        stiffness = self.options.stiffness or [None] * len(self.bases)
        margins = tuple(map(curve_space, self.bases, self.options.p, stiffness))
        shape, effects = [basis.size for basis in self.bases], self.smooth.main_effects
        null_space = reduce(np.kron, (margin.null_space for margin in margins))
        is_centred = null_space.size and self.smooth.is_centred
        return Space(
            null_space,
            tuple(_along(margin.roots[0], shape, axis) for axis, margin in enumerate(margins)),
            tuple(margin.softest[0] for margin in margins),
            null_space[:, 0] if is_centred else None,
            margins if len(margins) > 1 else (),
            partial(_main_effects, shape, effects) if effects else None,
        )

    def blocks(self, start: int) -> list[Block]:
        names, each, size = self.smooth.parameter_labels(), len(self.space.roots), self.curve_size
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
