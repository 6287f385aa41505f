"""Panels for terms of many levels: effects against their normal quantiles, and all the curves."""

from typing import Any

import numpy as np
import pandas as pd

from npreg.plots import canvas, text
from npreg.plots.factors import MOST_DRAWN, thinned
from npreg.plots.marks import EffectAxis
from npreg.plots.term import Term

#: The effects of this many levels or fewer are named.
_MOST_NAMED = 20

_POINTS = 60


def draw_effects(term: Term, ax: Any) -> EffectAxis:
    """Normal effects lie near the line."""
    from scipy.special import ndtri

    options, axis = term.options, EffectAxis(ax, term.options.exponentiate)
    table = term.results.random_effects[term.label].sort_values("effect")
    quantiles, shown = ndtri((np.arange(len(table)) + 0.5) / len(table)), thinned(len(table))
    if len(table) > MOST_DRAWN:  # the tails are what the plot is for
        shown = np.union1d(shown, canvas.tail_ranks(len(table), MOST_DRAWN // 3))
    effects, reach = (
        table["effect"].to_numpy(),
        ndtri(1 - options.alpha / 2) * table["se"].to_numpy(),
    )
    bands = {"mean": effects, "mean_ci_lower": effects - reach, "mean_ci_upper": effects + reach}
    axis.prepare()
    axis.dots(quantiles[shown], pd.DataFrame(bands).iloc[shown], options.color, options.label)
    slope, ends = quantiles @ effects / (quantiles @ quantiles), quantiles[[0, -1]]
    ax.plot(*axis.points(ends, slope * ends), color=canvas.DATA, lw=1, zorder=1)
    if len(table) <= _MOST_NAMED:
        top = ax.secondary_xaxis("top")
        top.set_xticks(quantiles, text.shortened(table.index, 12))
        top.tick_params(rotation=90, labelsize="x-small", length=0)
        top.spines["top"].set_visible(False)
    ax.set_xlabel("normal quantile")
    return axis


def draw_curves(term: Term, ax: Any) -> EffectAxis:
    """Each over its own rows: those of an fs term, or of the levels of a by= term."""
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection

    options, axis = term.options, EffectAxis(ax, term.options.exponentiate)
    if len(term.crowd) > 1:
        count = len(term.crowd)
        grid = pd.concat([term.crowd[i].grid(_POINTS) for i in thinned(count)], ignore_index=True)
    else:
        count = len(term.smooth.levels)
        grid = term.smooth.grid(_POINTS, thinned(count))
    x, drawn = grid[term.names[0]], len(grid) // _POINTS
    places = canvas.scale(ax.xaxis, term.x)(canvas.numbers(x))
    lines = np.column_stack(axis.points(places, term.heights(grid))).reshape(drawn, _POINTS, 2)
    colours = colormaps["tab10"](np.arange(drawn) % 10) if options.color is None else options.color
    width, opacity = (1.5, 0.9) if drawn <= 10 else (0.9, 0.6 if drawn <= 60 else 0.35)
    axis.prepare()
    style: dict[str, Any] = {
        "linewidths": width,
        "alpha": opacity,
        "label": text.entry(options.label),
    }
    ax.add_collection(LineCollection(list(lines), colors=colours, **style))
    ax.autoscale_view()
    if drawn < count:
        text.title(ax, f"{drawn} of {count:,} levels")
    ax.set_xlabel(text.wrapped(text.axis_name(x)))
    return axis
