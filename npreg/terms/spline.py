"""A spline term with its knots placed: a basis, or a tensor product of them, times any by=."""

import math
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.linalg.rows import Rows
from npreg.local.predictors import tie_gap
from npreg.splines.basis import Basis, wrap
from npreg.splines.penalties import diagonalise, null_dimension, penalty_root
from npreg.terms.options import Smooth, SplineOptions
from npreg.terms.query import Partial, Query


class Frame(NamedTuple):
    """Coefficient vectors for one curve, in which each penalty is diagonal."""

    vectors: Array
    penalties: Array  # [margin, vector]
    constant: Array | None  # the coefficients of 1, if the first vector is that, and is unpenalised


class SplineTerm:
    def __init__(self, smooth: Smooth[SplineOptions]) -> None:
        """The options must hold the knots themselves: see `place_knots`."""
        self.smooth, self.label, self.options = smooth, smooth.label, smooth.options
        margins = zip(self.options.knots, self.options.degree, self.options.period)
        self.bases = [Basis(np.asarray(k), degree, bool(period)) for k, degree, period in margins]
        self.curves = max(1, len(smooth.levels))
        self.curve_size = math.prod(basis.size for basis in self.bases)
        self.size = self.curves * self.curve_size
        self.slots = math.prod(degree + 1 for degree in self.options.degree)
        self.null_dimension = math.prod(map(null_dimension, self.bases, self.options.p))
        self.is_varying_coefficient = self.options.by is not None and not smooth.levels

    @property
    def is_banded(self) -> bool:
        return len(self.bases) == 1 and not self.bases[0].cyclic and self.options.by is None

    @property
    def is_centred(self) -> bool:
        return self.null_dimension > 0 and not self.is_varying_coefficient

    def held_lams(self) -> Array | None:
        """The given lambdas, by curve and then by margin."""
        lam, margins = self.options.lam, len(self.bases)
        if lam is None:
            return None
        if len(lam) not in (1, margins, margins * self.curves):
            raise ValueError(
                f"{self.label} has {margins * self.curves} smoothing parameter(s), "
                f"but lam has {len(lam)} values"
            )
        return np.resize(lam, margins * self.curves)

    def rows(self, query: Query, partial: Partial) -> Rows | None:
        orders, factor = partial
        if not orders.keys() <= set(self.smooth.keys):
            return None
        rows, by = self._curve_rows(query.columns, orders), self.options.by
        if by is not None and self.smooth.levels:
            levels = query.columns[by]
            rows = rows.shifted(levels * self.curve_size)
            if query.part is not None and query.part.level is not None:
                rows = rows.scaled(levels == query.part.level)
        elif by is not None:
            rows = self._times_by(rows, query.columns, orders, by)
        return rows if factor is None else rows.scaled(factor)

    def _times_by(self, rows: Rows, columns: Columns, orders: dict[str, int], by: str) -> Rows:
        order = orders.get(by, 0)
        if by not in self.options.predictors:
            return rows.scaled(columns[by] if order == 0 else float(order == 1))
        lower = self._curve_rows(columns, {**orders, by: max(order - 1, 0)})
        return Rows(rows.columns, rows.values * columns[by] + order * lower.values)

    def _curve_rows(self, columns: Columns, orders: dict[str, int]) -> Rows:
        keys = self.options.predictors
        rows = self.bases[0].rows(columns[keys[0]], orders.get(keys[0], 0))
        for key, basis in zip(keys[1:], self.bases[1:]):
            rows = rows.kronecker(basis.rows(columns[key], orders.get(key, 0)), basis.size)
        return rows

    @cached_property
    def frame(self) -> Frame:
        vectors, diagonals = zip(*map(diagonalise, self.bases, self.options.p))
        penalties = np.array(list(product(*diagonals))).T
        constant = np.ones(self.curve_size) if self.is_centred else None
        return Frame(reduce(np.kron, vectors), penalties, constant)

    @cached_property
    def roots(self) -> list[Rows]:
        return list(map(penalty_root, self.bases, self.options.p))

    def roughness(self, coefficients: Array) -> list[float]:
        """b'Qb for each margin of one curve."""
        table = coefficients.reshape([basis.size for basis in self.bases])
        totals = []
        for axis, root in enumerate(self.roots):
            lines = np.moveaxis(table, axis, -1).reshape(-1, table.shape[axis])
            totals.append(sum(float((root.times(line.copy()) ** 2).sum()) for line in lines))
        return totals


def default_size(options: SplineOptions, margin: int) -> int:
    """Where K starts from, before it grows."""
    margins, degree = len(options.predictors), options.degree[margin]
    if margins == 1:
        return 40 if degree == 1 else 20
    return max({2: 8, 3: 5}.get(margins, 4), options.p[margin] + 1)


def place_knots(smooth: Smooth[SplineOptions], columns: Columns) -> Smooth[SplineOptions]:
    """The term with arrays in place of its rules for the knots."""
    margins = range(len(smooth.options.predictors))
    return smooth.with_options(knots=tuple(_knots(smooth, columns, m) for m in margins))


def _knots(smooth: Smooth[SplineOptions], columns: Columns, margin: int) -> Array:
    options = smooth.options
    key, rule, period = options.predictors[margin], options.knots[margin], options.period[margin]
    x = columns[key]
    low, high = x.min(), x.max()
    rounding = 4 * np.spacing(max(abs(low), abs(high)))
    least = 2 if period else max(2, options.p[margin])
    if high - low <= rounding or (least > 2 and len(np.unique(x)) < least):
        raise ValueError(f"{smooth.label} needs at least {least} distinct values of {key}")
    if abs(math.log10(high - low)) * 2 * max(options.p[margin], 1) > 200:
        raise ValueError(
            f"{smooth.label}: {key} spans {high - low:.0e}, so its penalty overflows; rescale it"
        )
    if not isinstance(rule, str):
        if period is not None:
            open_ended = np.ptp(rule) < period * (1 - 1e-9)
            return np.append(rule if open_ended else rule[:-1], rule[0] + period)
        slack = rounding + 1e-9 * (high - low)
        if low < rule[0] - slack or high > rule[-1] + slack:
            raise ValueError(
                f"{smooth.label}: the knots run from {rule[0]:g} to {rule[-1]:g}, but must cover "
                f"the data, from {low:g} to {high:g}. Include both ends."
            )
        return rule
    size = options.K[margin] or default_size(options, margin)
    count = size + 1 if period else size - options.degree[margin] + 1
    if period is not None:
        high = low + period
    if rule == "uniform":
        knots = low + np.arange(count) * ((high - low) / (count - 1))
        knots[-1] = high
    else:
        values = np.sort(np.append(wrap(x, low, period), high) if period else x)
        values = values[np.append(True, np.diff(values) > tie_gap(values, low, high))]
        values[-1] = high
        knots = np.interp(np.linspace(0, len(values) - 1, count), np.arange(len(values)), values)
    if (knots[1:] - knots[:-1]).min() <= 0:
        raise ValueError(
            f"{smooth.label}: {key} varies too little for its size to place {count} distinct "
            "knots. Subtract its origin, or lower K."
        )
    return knots
