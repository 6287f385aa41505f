"""Random effects: a copy of one small basis for each level, all shrunk to 0 by shared penalties.

One more copy follows the levels, and no row of the fit uses it. Its posterior is its prior, so it
gives a level that the fit has not seen an effect of 0, with the variance of a new level.
"""

from dataclasses import replace

import numpy as np

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.linalg.rows import Rows
from npreg.linalg.spaces import Block, Eigenbasis, Space
from npreg.splines.basis import Basis
from npreg.splines.penalties import curve_space
from npreg.terms.options import RandomOptions, Smooth
from npreg.terms.query import PartialDerivative, Query
from npreg.terms.term import Grouping

#: A curve's level and slope are those of its least-squares line through this many points to a knot.
_POINTS_A_KNOT = 8


class RandomTerm:
    def __init__(self, smooth: Smooth[RandomOptions]) -> None:
        """A curve's options must hold the knots themselves: see `place_knots`."""
        self.smooth, self.label, self.options = smooth, smooth.label, smooth.options
        options, self.copies = smooth.options, smooth.options.count + 1
        self.basis = Basis(np.asarray(options.knots[0]), 3, False) if options.is_curve else None
        self.width, self.slots = (self.basis.size, 4) if self.basis else (1, 1)
        self.size = self.copies * self.width

    @property
    def grouping(self) -> Grouping:
        return Grouping(self.options.groups, np.arange(self.copies), self.level_at)

    def level_at(self, columns: Columns) -> Array:
        return level_at(self.options, columns)

    def rows(self, query: Query, derivative: PartialDerivative) -> Rows | None:
        (orders, factor), predictors = derivative, self.options.predictors
        order = sum(orders.values())
        if not orders.keys() <= set(predictors) or (order > 1 and not self.basis):
            return None
        first = self.level_at(query.columns).astype(np.uint32)
        if self.basis:
            rows = self.basis.rows(query.columns[predictors[0]], order).shifted(first * self.width)
        else:
            is_slope = predictors and not order
            values = query.columns[predictors[0]] if is_slope else np.ones(query.count)
            rows = Rows(first[None], np.ascontiguousarray(values)[None])
        return rows if factor is None else rows.scaled(factor)

    @cached_property
    def space(self) -> Space:
        if self.basis:
            return _shrunken_curve(self.basis)
        one = np.ones((1, 1))
        return Space(
            one[:, :0], (Rows.dense(one),), (1.0,), diagonalised=Eigenbasis.diagonal(one, one)
        )

    def blocks(self, start: int) -> list[Block]:
        place, names = slice(start, start + self.size), tuple(self.smooth.parameter_labels())
        return [Block(self.label, place, self.space, names, self.copies)]


def level_at(options: RandomOptions, columns: Columns) -> Array:
    if options.cells is None:
        return columns[options.groups[0]]
    cells = _nested_cells(options, columns)
    places = options.cells.searchsorted(cells)
    return np.where(options.cells.take(places, mode="clip") == cells, places, options.count)


def _nested_cells(options: RandomOptions, columns: Columns) -> Array:
    outer, inner = (columns[key] for key in options.groups)
    return outer * (options.counts[1] + 1) + inner


def with_levels(
    term: Smooth[RandomOptions], counts: tuple[int, ...], columns: Columns
) -> Smooth[RandomOptions]:
    """A nested term has a level for each pair of labels that occurs."""
    options = replace(term.options, counts=counts)
    if len(counts) > 1:
        options = replace(options, cells=np.unique(_nested_cells(options, columns)))
    if options.count < 2:
        raise ValueError(f"{term.label} needs at least 2 levels to show a variance, and has 1")
    return replace(term, options=options)


def _shrunken_curve(basis: Basis) -> Space:
    """Three penalties: on the curve's mean, its slope and its bending (Wood 2017, section 7.7.4).

    The knots are quantiles, so points spread evenly among them stand for the data.
    """
    count, bending = len(basis.knots), curve_space(basis, 2)
    x = np.interp(np.linspace(0, count - 1, _POINTS_A_KNOT * count), np.arange(count), basis.knots)
    values, x = basis.rows(x, 0).to_dense(basis.size), x - x.mean()
    line = np.array([values.mean(axis=0), x @ values / (x @ x)])
    smooth = bending.free_eigenbasis
    straight = bending.null_space @ np.linalg.inv(line @ bending.null_space)
    bent = smooth.vectors[:, 2:] - straight @ line @ smooth.vectors[:, 2:]
    sizes = np.linalg.norm(straight, axis=0)
    diagonals = np.zeros((3, basis.size))
    diagonals[[0, 1], [0, 1]], diagonals[2, 2:] = sizes**-2, smooth.diagonals[0, 2:]
    return Space(
        np.empty((basis.size, 0)),
        (*(Rows.dense(row[:, None]) for row in line), *bending.roots),
        (*sizes**-2, *bending.softest),
        diagonalised=Eigenbasis.diagonal(np.c_[straight / sizes, bent], diagonals),
    )
