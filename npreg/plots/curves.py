"""Panels for a term of one predictor: a curve with its band, or a dot for each level."""

from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.plots import canvas, factors, text
from npreg.plots.marks import EffectAxis
from npreg.plots.term import Term

#: More names than this, with no order of their own, are put in order of their effects.
_MOST_UNSORTED = 8


def draw_curve(term: Term, ax: Any) -> EffectAxis:
    x, smooth, options = term.x, term.smooth, term.options
    grid = smooth.grid(canvas.curve_points(term.results)) if smooth else canvas.span(x, 200)
    place, name, numbers = canvas.scale(ax.xaxis, x), text.axis_name(x), canvas.numbers(x)
    if period := getattr(smooth, "period", None):
        name += ", folded into one period" * bool(np.ptp(numbers) > period)
        numbers = canvas.folded(x, grid[x.name], period)
        if x.dtype.kind == "f":  # the turn of the cycle is shared between the ends: 0.5 to 12.5
            grid[x.name] -= (period - np.ptp(numbers)) / 2
        ax.set_xmargin(0)
    table, places = term.table(grid, options.simultaneous), place(numbers)
    axis = EffectAxis(ax, options.exponentiate)
    axis.prepare()
    axis.curve(place(canvas.numbers(grid[x.name])), table, options.color, options.label)
    _scatter(term, axis, places, table)
    if not term.is_whole or options.deriv:
        canvas.rug(ax, places)
    ax.set_xlabel(text.wrapped(name))
    return axis


def draw_levels(term: Term, ax: Any) -> EffectAxis:
    x, options = term.x, term.options
    codes, levels = factors.codes_of(x)
    grid, order = pd.DataFrame({x.name: levels}), np.arange(len(levels))
    axis = EffectAxis(ax, options.exponentiate, factors.is_sideways(ax, levels))
    # A fit that is drawn over another must find each level where the first put it.
    known = factors.named_order(axis.ax, levels, axis.sideways)
    is_sorted = axis.sideways and len(levels) > _MOST_UNSORTED and not factors.has_order(x)
    is_sorted |= len(levels) > factors.MOST_DRAWN  # so that those drawn stand for the rest
    if known is not None:
        order = known
    elif is_sorted:
        order = np.argsort(-term.heights(grid), kind="stable")
    shown = factors.thinned(len(levels))
    table = term.table(grid.iloc[order[shown]], options.simultaneous)
    axis.prepare()
    axis.dots(shown, table, options.color, options.label)
    if len(levels) <= factors.MOST_DRAWN or options.residuals:
        _scatter(term, axis, factors.spread(np.argsort(order)[codes]), table)
    ordered = [levels[i] for i in order]
    factors.name_levels(ax, x.name, ordered, axis.sideways, ", by effect" * is_sorted)
    return axis


def _scatter(term: Term, axis: EffectAxis, places: Array, table: pd.DataFrame) -> None:
    if (values := term.points()) is None:
        return
    if term.is_whole:
        canvas.cloud(axis.ax, *axis.points(places, values))
    else:
        axis.residuals(places, values, table)
