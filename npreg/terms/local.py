"""A lo or kern term on its data. In an additive model its polynomial part joins the design."""

import math
from collections.abc import Sequence

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.source import RowSource
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Block, Space
from npreg.local.neighbourhoods import (
    FixedBandwidth,
    NearestNeighbours,
    Neighbourhood,
    neighbour_count,
)
from npreg.local.polynomial import Derivative, LocalPolynomial, monomials
from npreg.local.predictors import Predictors
from npreg.rounding import rounding
from npreg.terms.options import LocalOptions, Smooth
from npreg.terms.query import PartialDerivative, Query


def check_rows(smooth: Smooth[LocalOptions], count: int) -> None:
    if count < (least := smooth.options.coefficients + 2):
        raise ValueError(f"{smooth.label} needs at least {least} rows, and has {count}")


def _on_rows(smooth: Smooth[LocalOptions], rows: int) -> Smooth[LocalOptions]:
    """With the span that k comes to, and no span that holds too few of the rows."""
    options, least = smooth.options, smooth.options.coefficients + 1
    if options.k is not None:
        if not least <= (k := options.k[0]) <= rows:
            raise ValueError(
                f"{smooth.label}: k={k} must lie between {least}, which this local polynomial "
                f"needs, and the {rows} rows"
            )
        return smooth.with_options(width=np.array([k / rows]))
    spans = options.grid[0] if options.grid else options.width
    if not options.nearest or spans is None:
        return smooth
    if not (usable := [span for span in spans if neighbour_count(span, rows) >= least]):
        raise ValueError(
            f"{smooth.label}: span={spans[-1]:g} holds {neighbour_count(spans[-1], rows)} of the "
            f"{rows} rows, but this local polynomial needs at least {least}. Use a span of at "
            f"least {math.ceil(1e4 * least / rows) / 1e4:g}."
        )
    return smooth.with_options(grid=(np.array(usable),)) if options.grid else smooth


class LocalTerm:
    grouping = None
    members: Sequence[Array | slice] = (slice(None),)  # the rows of each of its `parts`

    def __init__(self, smooth: Smooth[LocalOptions], source: RowSource) -> None:
        rows, keys = source.whole, smooth.options.predictors
        bounds = [source.survey.bounds[key] for key in keys]
        for key, (low, high) in zip(keys, bounds):
            if high - low <= rounding(0, max(-low, high)):
                raise ValueError(f"{smooth.label} needs at least 2 distinct values of {key}")
        check_rows(smooth, len(rows.y))
        self.predictors = Predictors(tuple(rows.columns[k] for k in keys), rows.frequencies, bounds)
        self.smooth = smooth = _on_rows(smooth, self.predictors.observations)
        self.label, self.options, self.counts = smooth.label, smooth.options, rows.counts
        self.size = self.slots = self.options.coefficients

    @property
    def parts(self) -> list["LocalTerm"]:
        """As a term with by= has one for each level."""
        return [self]

    @property
    def bridges(self) -> bool:
        """A window that the formula gives is kept everywhere. One that was chosen at the rows says
        nothing of the gaps between them."""
        return not {"span", "k", "h"} & set(self.smooth.written)

    def polynomial(self, width: Array, bridges: bool = False) -> LocalPolynomial:
        options = self.options
        rule: Neighbourhood = (
            NearestNeighbours(options.kernels, float(width[0]), options.normalize)
            if options.nearest
            else FixedBandwidth(options.kernels, tuple(width.tolist()))
        )
        return LocalPolynomial(self.predictors, rule, options.degree, bridges)

    def points(self, query: Query) -> Array | None:
        """None stands for the rows of the fit."""
        return None if query.is_training else query.points(self.smooth.keys)

    def derivative(self, query: Query) -> Derivative | None:
        """The part of the query's derivative that concerns this term; None for the value."""
        if query.is_value:
            return None
        keys = self.smooth.keys
        own = [partial for partial in query.derivatives if partial.orders.keys() <= set(keys)]
        orders = [[partial.orders.get(key, 0) for key in keys] for partial in own]
        factors = [np.ones(query.count) if p.factor is None else p.factor for p in own]
        return Derivative(
            np.array(orders, np.int64).reshape(len(own), len(keys)),
            np.array(factors, float).reshape(len(own), query.count),
        )

    def rows(self, query: Query, derivative: PartialDerivative) -> Rows | None:
        """The monomials that the local fit reproduces exactly."""
        orders, factor = derivative
        if not orders.keys() <= set(self.smooth.keys):
            return None
        exponents = monomials(self.predictors.dimension, self.options.degree).exponents
        values = np.ones((self.size, query.count))
        for axis, (key, (mean, spread)) in enumerate(zip(self.smooth.keys, self._standardisation)):
            x, order = (query.columns[key] - mean) / spread, orders.get(key, 0)
            for line, power in zip(values, exponents[:, axis].tolist()):
                if power or order:
                    line *= math.perm(power, order) / spread**order * x ** max(power - order, 0)
        return Rows.dense(values if factor is None else values * factor)

    @cached_property
    def _standardisation(self) -> list[tuple[float, float]]:
        return [(column.mean(), column.std()) for column in self.predictors.columns]

    def blocks(self, start: int) -> list[Block]:
        identity = np.eye(self.size)
        space = Space(identity, constant=identity[0])
        return [Block(self.label, slice(start, start + self.size), space)]
