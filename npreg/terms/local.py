"""A lo or kern term on its data. In an additive model its polynomial part joins the design."""

import math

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


class LocalTerm:
    grouping = None

    def __init__(self, smooth: Smooth[LocalOptions], source: RowSource) -> None:
        rows, bounds = source.whole, [source.survey.bounds[key] for key in smooth.keys]
        self.smooth, self.label, self.options = smooth, smooth.label, smooth.options
        self.predictors = Predictors(
            tuple(rows.columns[key] for key in smooth.keys), rows.frequencies, bounds
        )
        self.counts = rows.counts
        self.size = self.slots = self.options.coefficients
        known, least = self.predictors, self.size + 2
        for key, low, high in zip(smooth.keys, known.lower, known.upper):
            if high - low <= rounding(0, max(-low, high)):
                raise ValueError(f"{self.label} needs at least 2 distinct values of {key}")
        if known.count < least:
            raise ValueError(f"{self.label} needs at least {least} rows, and has {known.count}")
        span = self.options.width
        if self.options.nearest and span is not None:
            neighbours = neighbour_count(span[0], known.observations)
            if neighbours <= self.size:
                enough = math.ceil(1e4 * (self.size + 1) / known.observations) / 1e4
                raise ValueError(
                    f"{self.label}: span={span[0]:g} holds {neighbours} of the "
                    f"{known.observations:.0f} rows, but this local polynomial needs at least "
                    f"{self.size + 1}. Use a span of at least {enough:g}."
                )

    @property
    def bridges(self) -> bool:
        """A window that the formula gives is kept everywhere. One that was chosen at the rows says
        nothing of the gaps between them."""
        return not {"span", "h"} & set(self.smooth.written)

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
