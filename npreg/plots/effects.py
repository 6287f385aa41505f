"""The response against one predictor: a curve for each group, or the difference of two."""

from typing import Any

import numpy as np
import pandas as pd

from npreg.plots import canvas, factors, text
from npreg.plots.marks import EffectAxis, share
from npreg.plots.options import has_levels
from npreg.plots.panels import panels

#: With more curves than this, bands would hide them, and the legend goes beside the panel.
_MOST_BANDS = 6


def plot_effect(
    results: Any, table: pd.DataFrame, deriv: int, which: str, color: Any, label: Any, ax: Any
) -> Any:
    """The table has x, then any `by`, then any level of the response or quantile, and then the
    estimates. With both, each value of `by` has a panel."""
    if table.shape[1] > 6:
        groups = list(table.groupby(table.iloc[:, 1], sort=False, observed=True))
        figure, axes = panels(len(groups), ax)
        for panel, (level, own) in zip(axes, groups):
            plot_effect(results, own.iloc[:, [0, *range(2, 7)]], deriv, which, color, label, panel)
            text.title(panel, f"{table.columns[1]}: {text.value(level)}")
            panel.get_legend().set_visible(panel is axes[-1])
        if not _is_levels(results, table.iloc[:, 0]):
            share(list(map(EffectAxis, axes)))
        return figure
    x, (by, curves) = table.iloc[:, 0], _curves(table, label)
    figure, axis = _draw(results, x, curves, canvas.colours(color, len(curves)), ax)
    if deriv:
        axis.mark_zero()
    axis.name(text.slope_name(_response(results, which), x, deriv))
    place: dict[str, Any] = {}
    if len(curves) > _MOST_BANDS or (by is not None and _is_levels(results, x)):
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + len(curves) // 20}
    heading = None if by is None else text.wrapped(by)
    text.legend(axis.ax, title=heading, **place)
    if place and ax is None:
        width = axis.ax.get_legend().get_window_extent().width / figure.dpi
        figure.set_figwidth(figure.get_figwidth() + width)
    return figure


def _curves(table: pd.DataFrame, label: Any) -> tuple[Any, list[tuple[Any, pd.DataFrame]]]:
    """The column that tells them apart, if there are several; and each one's label and rows."""
    if table.shape[1] == 5:
        return None, [(label, table)]
    groups = list(table.groupby(table.iloc[:, 1], sort=False, observed=True))
    names = text.shortened((text.value(level) for level, _ in groups), 40, escape=False)
    prefix = "" if label is None else f"{label}: "
    return table.columns[1], [(prefix + name, own) for name, (_, own) in zip(names, groups)]


def plot_contrast(
    results: Any,
    table: pd.DataFrame,
    by: Any,
    levels: Any,
    deriv: int,
    which: str,
    color: Any,
    label: Any,
    ax: Any,
) -> Any:
    x, (outcome, curves) = table.iloc[:, 0], _curves(table, label)
    figure, axis = _draw(results, x, curves, canvas.colours(color, len(curves)), ax)
    if outcome is None and not _is_levels(results, x):
        _mark_differences(axis.ax, canvas.coordinates(x, axis.ax.xaxis), table)
    axis.mark_zero()
    first, second = text.shortened(map(text.value, levels), escape=False)
    quantity = text.slope_name(_response(results, which), x, deriv)
    axis.name(f"difference in {quantity},\n{by}: {first} \N{MINUS SIGN} {second}")
    text.legend(axis.ax, title=outcome and text.wrapped(outcome))
    return figure


def _response(results: Any, which: str) -> str:
    name, family = str(results.endog.name), results.family
    if which == "mean" and has_levels(family):
        return "probability"
    if which == "mean" or family is None:
        return name
    return f"{name}, on the {type(family.link).__name__.lower()} scale"


def _is_levels(results: Any, x: pd.Series) -> bool:
    """Numbers may be the levels of a factor, which the fit then has in their place."""
    if x.dtype.kind not in "iufMm":
        return True
    data = results.predictors
    if x.name in data:
        return canvas.is_factor(data[x.name])
    return any(canvas.is_factor(own) and x.isin(own.unique()).all() for _, own in data.items())


def _draw(
    results: Any, x: pd.Series, curves: list[tuple[Any, pd.DataFrame]], colours: list[Any], ax: Any
) -> tuple[Any, EffectAxis]:
    if _is_levels(results, x):
        levels = pd.Index(x.unique())
        figure, (ax,) = panels(1, ax, factors.height_for(len(levels), True))
        axis = EffectAxis(ax, sideways=factors.is_sideways(ax, levels))
        shifts = (np.arange(len(curves)) - (len(curves) - 1) / 2) * min(0.2, 0.7 / len(curves))
        for (label, own), colour, shift in zip(curves, colours, shifts):
            axis.dots(levels.get_indexer(own.iloc[:, 0]) + shift, own, colour, label)
        factors.name_levels(ax, x.name, levels, axis.sideways)
        return figure, axis
    figure, (ax,) = panels(1, ax)
    axis, data = EffectAxis(ax), results.predictors.get(x.name)
    place = canvas.scale(ax.xaxis, x if data is None else data)
    for (label, own), colour in zip(curves, colours):
        shown = own.iloc[:, -4:] if len(curves) <= _MOST_BANDS else own[["mean"]]
        opacity = 0.22 if len(curves) <= 2 else 0.15
        axis.curve(place(canvas.numbers(own.iloc[:, 0])), shown, colour, label, opacity)
    if data is not None:
        places, ends = place(canvas.numbers(data)), place(canvas.numbers(x))
        canvas.rug(ax, places[(places >= ends.min()) & (places <= ends.max())])
    ax.set_xlabel(text.wrapped(text.axis_name(x)))
    return figure, axis


def _mark_differences(ax: Any, places: Any, table: pd.DataFrame) -> None:
    """Thicken the line of zero wherever the band leaves it out."""
    is_clear = (table["mean_ci_lower"] > 0) | (table["mean_ci_upper"] < 0)
    colour = next(line for line in ax.lines[::-1] if line.get_marker() != "|").get_color()
    ax.plot(
        places, np.where(is_clear, 0, np.nan), color=colour, lw=4, solid_capstyle="butt", alpha=0.7
    )
