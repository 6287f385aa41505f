"""The weights behind the estimates at some points."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.errors import NpregWarning
from npreg.plots import canvas, text
from npreg.plots.panels import make_room, panels

_MOST_MARKS, _MOST_POINTS = 3000, 9


class _Point(NamedTuple):
    at: pd.DataFrame  # of one row
    weights: Array

    @property
    def shown(self) -> Array:
        rows = np.flatnonzero(np.abs(self.weights) > 1e-4 * np.abs(self.weights).max())
        return rows[:: 1 + len(rows) // _MOST_MARKS]

    @property
    def name(self) -> str:
        return ", ".join(f"{name} = {text.value(x.iloc[0])}" for name, x in self.at.items())


def plot_weights(results: Any, at: Any, ax: Any) -> Any:
    """Points on one curve share a panel. On a surface, each has its own."""
    data = results.predictors
    at = _table(at, data)
    if not 0 < len(at) <= _MOST_POINTS:
        raise ValueError(f"at must hold from 1 to {_MOST_POINTS} points, not {len(at):,}")
    rows = results.smoother_matrix(at)
    if np.isnan(rows).any():
        raise ValueError("each point of at must be complete, with data in its window")
    at = at[[name for name in at if name in data or name in results.sources]]
    groups: dict[Any, tuple[Any, Any, list[_Point]]] = {}
    for i, weights in enumerate(rows):
        term, own = _curve_at(results, at.iloc[[i]], data)
        names = term.predictors if term else [n for n in data if not canvas.is_factor(data[n])][:1]
        key = i if len(names) > 1 else term
        groups.setdefault(key, (term, own, []))[2].append(_Point(at.iloc[[i]], weights))
    if not names:
        raise ValueError("the model has no numeric predictor to draw the weights against")
    figure, axes = panels(len(groups), ax)
    for panel, (term, own, points) in zip(axes, groups.values()):
        if len(names) > 1:
            _on_map(panel, [data[name] for name in names[:2]], own, points[0])
            if len(groups) > 1:
                text.title(panel, f"at {points[0].name}")
        else:
            _on_curve(panel, results, data, data[names[0]], term, own, points)
    if ax is None:
        make_room(figure, axes)
    return figure


def _table(at: Any, data: pd.DataFrame) -> pd.DataFrame:
    is_many = pd.api.types.is_list_like
    if isinstance(at, pd.DataFrame):
        return at
    if isinstance(at, Mapping):
        return pd.DataFrame(dict(at), None if any(map(is_many, at.values())) else [0])
    values = list(at) if is_many(at) else [at]
    if not any(map(is_many, values)):
        values = [[value] for value in values] if data.shape[1] == 1 else [values]
    if any(not is_many(point) or len(point) != data.shape[1] for point in values):
        raise ValueError(f"each point of at needs a value for each of {list(data)}")
    return pd.DataFrame(map(list, values), columns=data.columns)


def _on_map(ax: Any, columns: list[pd.Series], own: Any, point: _Point) -> None:
    scales = [canvas.scale(axis, x) for axis, x in zip((ax.xaxis, ax.yaxis), columns)]
    x, y = (place(canvas.numbers(column)) for place, column in zip(scales, columns))
    canvas.cloud(ax, x[own], y[own])
    shown, top = point.shown, np.abs(point.weights).max()
    style = {"cmap": "RdBu_r", "vmin": -top, "vmax": top, "edgecolors": "0.3", "linewidths": 0.4}
    marks = ax.scatter(x[shown], y[shown], 36, point.weights[shown], zorder=2, **style)
    ax.figure.colorbar(marks, ax=ax, label="weight in the estimate")
    if all(column.name in point.at for column in columns):
        centre = (place(_number(point.at[x.name], x)) for place, x in zip(scales, columns))
        ax.plot(*centre, "kx", markersize=10, markeredgewidth=2)
    text.label_axes(ax, *map(text.axis_name, columns))


def _on_curve(
    ax: Any,
    results: Any,
    data: pd.DataFrame,
    x: pd.Series,
    term: Any,
    own: Any,
    points: list[_Point],
) -> None:
    place, numbers, is_one = canvas.scale(ax.xaxis, x), canvas.numbers(x), len(points) == 1
    canvas.cloud(ax, place(numbers)[own], results.endog.to_numpy()[own])
    text.label_axes(ax, text.axis_name(x), results.endog.name)
    twin = _strip(ax, place(numbers), points)
    is_level = not isinstance(own, slice)
    if data.shape[1] == 1 + is_level and not results.has_offset:
        count = max(500, canvas.curve_points(results))
        grid = term.grid(count) if is_level else canvas.span(x, count)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NpregWarning)  # gaps speak for themselves
            heights = results.predict(grid).to_numpy()
        label = text.entry(f"fit at {term.by} = {grid[term.by][0]}" if is_level else "fit")
        ax.plot(place(canvas.numbers(grid[x.name])), heights, color=canvas.INK, label=label)
        for i, point in enumerate(points if x.name in points[0].at else []):
            centre = _number(point.at[x.name], x)
            colour = canvas.ACCENT if is_one else f"C{i + 1}"
            if hasattr(term, "kernel_weights") and results.family is None:
                line, heights = _local_polynomial(results, term, point.at, numbers, centre)
                label = "local polynomial" if is_one else None
                ax.plot(place(line), heights, color=colour, label=label, scaley=False)
            ax.plot(float(place(centre)), results.predict(point.at).iloc[0], "o", color=colour)
    handles = ax.get_legend_handles_labels()[0] + twin.get_legend_handles_labels()[0]
    text.legend(ax, handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=4)


def _strip(ax: Any, x: Array, points: list[_Point]) -> Any:
    """The weights keep to a strip below the data, on an axis of their own."""
    twin = ax.twinx()
    for i, point in enumerate(points):
        label = "weight of each row" if len(points) == 1 else text.entry(point.name)
        style = {"color": f"C{i + 1}", "lw": 1, "alpha": 0.6, "label": label}
        twin.vlines(x[point.shown], 0, point.weights[point.shown], **style)
    twin.axhline(0, color="0.6", lw=0.6)
    twin.set_ylabel("weight in the estimate")
    twin.spines["top"].set_visible(False)
    low, high = ax.get_ylim()
    ax.set_ylim(low - 0.4 * (high - low), high)
    low, high = min(0, *(p.weights.min() for p in points)), max(p.weights.max() for p in points)
    twin.set_ylim(low - 0.1 * (high - low), low + 3.6 * (high - low))
    twin.set_yticks([0, float(f"{high:.2g}")])
    return twin


def _curve_at(results: Any, at: Any, data: pd.DataFrame) -> tuple[Any, Any]:
    """The first smooth. If it is a local fit for each level: the point's own, and its rows."""
    terms = list(results.smooths.values())
    if terms and hasattr(terms[0], "kernel_weights") and terms[0].by:
        term = next(term for term in terms if term.applies_to(at).all())
        return term, (data[term.by] == term.grid(2)[term.by][0]).to_numpy()
    return next(iter(terms), None), slice(None)


def _number(values: pd.Series, column: pd.Series) -> Any:
    values = values.dt.to_timestamp() if isinstance(values.dtype, pd.PeriodDtype) else values
    if column.dtype.kind == "M":
        values = pd.to_datetime(values)
        if values.dt.tz is None or column.dt.tz is None:  # read by the clock, as predict() does
            summer = np.ones(len(values), bool)
            values = values.dt.tz_localize(None).dt.tz_localize(
                column.dt.tz, summer, "shift_forward"
            )
    return canvas.numbers(values)[0]


def _local_polynomial(
    results: Any, term: Any, at: Any, x: Array, centre: float
) -> tuple[Array, Array]:
    weights = term.kernel_weights(at).to_numpy()
    window = x[weights > 0.02 * weights.max()]
    line = np.linspace(min(window.min(), centre), max(window.max(), centre), 100)
    slopes = [results.predict(at, {term.predictors[0]: k}).iloc[0] for k in range(term.degree + 1)]
    taylor = [slope / math.factorial(k) for k, slope in enumerate(slopes)]
    return line, np.polynomial.polynomial.polyval(line - centre, taylor)
