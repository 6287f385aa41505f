"""The centile chart."""

from typing import Any

import numpy as np
import pandas as pd

from npreg.plots import canvas, text
from npreg.plots.effects import plot_effect
from npreg.plots.marks import EffectAxis, share
from npreg.plots.panels import panels

#: A factor is given panels unasked only if it has at most so many levels.
_MOST_LEVELS = 6


def plot_centiles(
    results: Any,
    data: pd.DataFrame,
    x: str | None,
    by: str | None,
    at: Any,
    bands: bool,
    alpha: float,
    color: Any,
    ax: Any,
) -> Any:
    """`data` has the model's columns, but for the groups of random effects."""
    first = next(iter(results.fits.values())).on_sample
    numbers = [name for name, own in data.items() if not canvas.is_factor(own) and name != by]
    if x is None and not len(data.columns):
        raise ValueError("the model has no predictor to draw; see params")
    if not numbers or (x is not None and x not in numbers):
        table = results.get_effect(x or data.columns[0], by, at, alpha=alpha)
        return plot_effect(first, table, 0, "mean", color, None, ax)
    numbers = numbers if x is None else [x]
    others = [name for name in data if name not in (*numbers, *(at or ()))]
    if by is None and len(numbers) == len(others) == 1 and canvas.is_factor(data[others[0]]):
        by = others[0] if data[others[0]].nunique() <= _MOST_LEVELS else None
    charts: list[Any] = []
    for name in numbers:
        table = results.get_effect(name, by, at, alpha=alpha)
        charts += [(None, table)] if by is None else table.groupby(by, sort=False, observed=True)
    figure, axes = panels(len(charts), ax)
    is_whole = set(data) == {numbers[0], by} - {None} and not first.has_offset
    is_whole &= by is None or canvas.is_factor(data[by])
    for panel, (level, table) in zip(axes, charts):
        rows = np.ones(len(data), bool) if level is None else (data[by] == level).to_numpy()
        along = data[table.columns[0]]
        place = canvas.scale(panel.xaxis, along)
        if is_whole:
            canvas.cloud(panel, place(canvas.numbers(along))[rows], first.endog.to_numpy()[rows])
        else:
            canvas.rug(panel, place(canvas.numbers(along)))
        _curves(panel, place, table, bands, color)
        text.label_axes(panel, text.axis_name(along), first.endog.name)
        if level is not None:
            text.title(panel, f"{by}: {text.value(level)}")
    share(list(map(EffectAxis, axes)))
    for panel, (_, table) in zip(axes, charts):
        _name_curves(panel, table)
    return figure


def _curves(ax: Any, place: Any, table: pd.DataFrame, bands: bool, color: Any) -> None:
    """In one colour, and the thinner the farther from the median."""
    for q, own in table.groupby(table.iloc[:, -5], observed=True):
        shown = own.iloc[:, -4:] if bands else own[["mean"]]
        color = EffectAxis(ax).curve(
            place(canvas.numbers(own.iloc[:, 0])), shown, color, None, 0.13
        )
        ax.lines[-1].set(linewidth=2.2 - 2.4 * abs(q - 0.5), label=f"{100 * q:g}%")


def _name_curves(ax: Any, table: pd.DataFrame) -> None:
    """At their right ends, moved apart where they would overprint."""
    lines = ax.lines[-table.iloc[:, -5].nunique() :]
    ends = np.array([line.get_xydata()[-1] for line in lines])
    gaps = 0.05 * np.ptp(ax.get_ylim()) * np.arange(len(lines))
    raised = np.maximum.accumulate(ends[:, 1] - gaps)
    lowered = np.minimum.accumulate((ends[:, 1] - gaps)[::-1])[::-1]
    for line, x, y in zip(lines, ends[:, 0], (raised + lowered) / 2 + gaps):
        style = {"color": line.get_color(), "fontsize": "small", "va": "center"}
        ax.annotate(line.get_label(), (x, y), (4, 0), textcoords="offset points", **style)
