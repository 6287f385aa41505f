"""Panels for terms of many levels: effects against their normal quantiles, and all the curves."""

from typing import Any

import numpy as np
import pandas as pd

from npreg.plots import canvas

#: More levels than this are thinned to it, evenly, since they would only hide each other.
_MOST_DRAWN = 300

#: The effects of this many levels or fewer are named.
_MOST_NAMED = 20

_POINTS = 60


def _thinned(count: int) -> Any:
    return np.unique(np.linspace(0, count - 1, _MOST_DRAWN).round().astype(np.intp))


def draw_effects(results: Any, label: str, alpha: float, ax: Any) -> None:
    """Normal effects lie near the line."""
    from scipy.special import ndtri

    table = results.random_effects[label].sort_values("effect")
    quantiles, shown = ndtri((np.arange(len(table)) + 0.5) / len(table)), _thinned(len(table))
    effects, reach = table["effect"].to_numpy(), ndtri(1 - alpha / 2) * table["se"].to_numpy()
    is_few = len(table) <= _MOST_NAMED
    ends = (effects - reach)[shown], (effects + reach)[shown]
    ax.vlines(quantiles[shown], *ends, color=canvas.INK, alpha=0.5 if is_few else 0.25, lw=1.2)
    if len(table) > _MOST_DRAWN:  # the tails are what the plot is for
        tails = np.geomspace(1, len(table), _MOST_DRAWN).astype(np.intp) - 1
        shown = np.unique(np.r_[tails, len(table) - 1 - tails])
    ax.plot(quantiles[shown], effects[shown], "o", color=canvas.INK, ms=4.5 if is_few else 2.5)
    slope = quantiles @ effects / (quantiles @ quantiles)
    ax.plot(quantiles[[0, -1]], slope * quantiles[[0, -1]], color=canvas.DATA, lw=1, zorder=1)
    ax.axhline(0, color="0.7", lw=0.8, zorder=0)
    if is_few:
        names = ("/".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in table.index)
        top = ax.secondary_xaxis("top")
        top.set_xticks(quantiles, [canvas.literal(name[:12]) for name in names])
        top.tick_params(rotation=90, labelsize="x-small", length=0)
        top.spines["top"].set_visible(False)
    canvas.label_axes(ax, "normal quantile", label)


def draw_curves(results: Any, label: str, terms: list[Any], ax: Any) -> None:
    """Each over its own rows. `terms` are an fs term, or the levels of a by= term."""
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection

    if len(terms) > 1:
        count = len(terms)
        grid = pd.concat([terms[i].grid(_POINTS) for i in _thinned(count)], ignore_index=True)
    else:
        count = len(terms[0].levels)
        grid = terms[0].grid(_POINTS, _thinned(count))
    (name,), drawn = terms[0].predictors, len(grid) // _POINTS
    x, y = canvas.coordinates(grid[name], ax.xaxis), results.predict_term(label, grid).to_numpy()
    colours = colormaps["tab10"](np.arange(drawn) % 10)
    width, opacity = (1.5, 0.9) if drawn <= 10 else (0.9, 0.6 if drawn <= 60 else 0.35)
    lines = np.c_[x, y].reshape(drawn, _POINTS, 2)
    ax.add_collection(LineCollection(list(lines), colors=colours, linewidths=width, alpha=opacity))
    ax.axhline(0, color="0.7", lw=0.8, zorder=0)
    ax.autoscale_view()
    if drawn < count:
        ax.set_title(f"{drawn} of {count:,} levels", fontsize="medium")
    canvas.label_axes(ax, canvas.axis_name(grid[name]), label)
