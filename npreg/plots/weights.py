"""The weights behind the estimate at one point."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.errors import NpregWarning
from npreg.plots import canvas
from npreg.plots.fits import fitted_curve

_MOST_MARKS = 3000


def plot_weights(results: Any, at: Any, ax: Any) -> Any:
    data = results.predictors
    if not isinstance(at, Mapping | pd.DataFrame):
        values = list(at) if pd.api.types.is_list_like(at) else [at]
        if len(values) != data.shape[1]:
            raise ValueError(f"at must be one point, with a value for each of {list(data)}")
        at = dict(zip(data, values))
    rows = results.smoother_matrix(at)
    if len(rows) != 1 or np.isnan(rows).any():
        raise ValueError("at must be one complete point, with data in its window")
    term, own = _curve_at(results, at, data)
    names = (
        term.predictors if term else [name for name in data if not canvas.is_factor(data[name])][:1]
    )
    if not names:
        raise ValueError("the model has no numeric predictor to draw the weights against")
    figure, (ax,) = canvas.panels(1, ax)
    scales = [canvas.scale(axis, data[name]) for axis, name in zip((ax.xaxis, ax.yaxis), names)]
    numbers = canvas.numbers(data[names[0]])
    x = scales[0](numbers)
    centre = [_number(at[name], data[name]) if name in at else None for name in names]
    point = [None if value is None else float(place(value)) for place, value in zip(scales, centre)]
    shown = np.flatnonzero(np.abs(rows[0]) > 1e-4 * np.abs(rows[0]).max())
    shown = shown[:: 1 + len(shown) // _MOST_MARKS]
    if len(names) > 1:
        y = scales[1](canvas.numbers(data[names[1]]))
        canvas.cloud(ax, x[own], y[own])
        top = np.abs(rows[0]).max()
        marks = ax.scatter(
            x[shown],
            y[shown],
            36,
            rows[0][shown],
            cmap="RdBu_r",
            vmin=-top,
            vmax=top,
            edgecolors="0.3",
            linewidths=0.4,
            zorder=2,
        )
        figure.colorbar(marks, ax=ax, label="weight in the estimate")
        if None not in point[:2]:
            ax.plot(*point[:2], "kx", markersize=10, markeredgewidth=2)
        canvas.label_axes(ax, *(canvas.axis_name(data[name]) for name in names[:2]))
        return figure

    canvas.cloud(ax, x[own], results.endog.to_numpy()[own])
    canvas.label_axes(ax, canvas.axis_name(data[names[0]]), results.endog.name)
    twin = ax.twinx()
    twin.vlines(
        x[shown], 0, rows[0][shown], color="C1", lw=1, alpha=0.6, label="weight of each row"
    )
    twin.axhline(0, color="C1", lw=0.6, alpha=0.6)
    twin.set_ylabel("weight in the estimate")
    twin.spines["top"].set_visible(False)
    # The weights keep to a strip below the data.
    low, high = ax.get_ylim()
    ax.set_ylim(low - 0.4 * (high - low), high)
    low, high = min(rows[0].min(), 0), rows[0].max()
    twin.set_ylim(low - 0.1 * (high - low), low + 3.6 * (high - low))
    twin.set_yticks([0, float(f"{high:.2g}")])
    is_level = not isinstance(own, slice)
    if data.shape[1] == 1 + is_level and not results.has_offset:
        if is_level:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", NpregWarning)  # gaps speak for themselves
                grid = term.grid(canvas.curve_points(results))
                line, heights = canvas.numbers(grid[names[0]]), results.predict(grid).to_numpy()
        else:
            line, heights = fitted_curve(results, None)
        label = canvas.literal(f"fit at {term.by} = {grid[term.by][0]}") if is_level else "fit"
        ax.plot(scales[0](line), heights, color=canvas.INK, label=label)
        if hasattr(term, "kernel_weights") and results.family is None and centre[0] is not None:
            line, heights = _local_polynomial(results, term, at, numbers, centre[0])
            ax.plot(
                scales[0](line),
                heights,
                color=canvas.ACCENT,
                label="local polynomial",
                scaley=False,
            )
        if point[0] is not None:
            ax.plot(point[0], results.predict(at).iloc[0], "o", color=canvas.ACCENT)
    handles = ax.get_legend_handles_labels()[0] + twin.get_legend_handles_labels()[0]
    ax.legend(
        handles=handles,
        frameon=False,
        fontsize="small",
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=3,
    )
    return figure


def _curve_at(results: Any, at: Any, data: pd.DataFrame) -> tuple[Any, Any]:
    """The first smooth. If it is a local fit for each level: the point's own, and its rows."""
    terms = list(results.smooths.values())
    if terms and hasattr(terms[0], "kernel_weights") and terms[0].by:
        term = next(term for term in terms if term.applies_to(at).all())
        return term, (data[term.by] == term.grid(2)[term.by][0]).to_numpy()
    return next(iter(terms), None), slice(None)


def _number(value: Any, column: pd.Series) -> Any:
    values = pd.Series(value if pd.api.types.is_list_like(value) else [value])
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
