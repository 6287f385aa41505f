"""What the figures share: panels, literal labels, clouds of points, and date axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.zones import follows_the_clock

INK, DATA, ACCENT = "C0", "0.35", "C3"
_MOST_DOTS = 10_000
_MOST_ANCHORS = 5000  # dates that pandas is asked to place, one at a time


def panels(count: int, ax: Any = None) -> tuple[Any, list[Any]]:
    if ax is not None:
        if count != 1:
            raise ValueError(f"this figure has {count} panels, so it cannot be drawn on one ax=")
        return ax.figure, [ax]
    import matplotlib.pyplot as plt

    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    size = (6.4, 4.4) if count == 1 else (4.2 * columns, 3.3 * rows)
    figure = plt.figure(figsize=size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: Any) -> str:
    """A pair of dollar signs would otherwise be set as mathematics."""
    return str(text).replace("$", r"\$")


def label_axes(ax: Any, x: Any, y: Any) -> None:
    ax.set_xlabel(literal(x))
    ax.set_ylabel(literal(y))


def numbers(values: pd.Series) -> Array:
    """Times in days. Zoned dates count as the instants that they are, as in matplotlib."""
    if values.dtype.kind == "m":
        return (values / pd.Timedelta(days=1)).to_numpy()
    if values.dtype.kind != "M":
        return values.to_numpy(float)
    from matplotlib import dates

    return dates.date2num((values.dt.tz_convert(None) if values.dt.tz else values).to_numpy())


def scale(axis: Any, data: pd.Series) -> Callable[[Array], Array]:
    """Ready the axis for a column, and return the way from its `numbers` to places on it."""
    if data.dtype.kind != "M":
        formatter = axis.get_major_formatter()
        if hasattr(formatter, "set_useOffset"):  # years would read -1.0 + 1.95e3
            formatter.set_useOffset(False)
        return np.asarray
    if getattr(axis, "freq", None) is not None:
        return _period_scale(axis, data)
    if not axis.have_units():
        from matplotlib import dates

        zone = data.dt.tz
        axis.axis_date(zone)
        axis.set_major_locator(dates.AutoDateLocator(zone, minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(axis.get_major_locator(), zone))
    return np.asarray


def _period_scale(axis: Any, data: pd.Series) -> Callable[[Array], Array]:
    """Pandas draws a regular series against a count of its periods, by the local clock."""
    from scipy.interpolate import make_interp_spline

    anchors = data.drop_duplicates().sort_values()
    anchors = anchors.iloc[np.linspace(0, len(anchors) - 1, _MOST_ANCHORS).astype(int)]
    anchors = anchors.drop_duplicates()
    counts = np.asarray(axis.convert_units(list(anchors.dt.tz_localize(None))), dtype=float)
    counts, firsts = np.unique(counts, return_index=True)
    if len(counts) < 2:
        raise ValueError(
            f"all of {data.name} falls in one period of the axis that pandas drew; draw that with "
            "x_compat=True"
        )
    return make_interp_spline(numbers(anchors)[firsts], counts, k=1)


def coordinates(values: pd.Series, axis: Any) -> Array:
    return scale(axis, values)(numbers(values))


def folded(values: pd.Series, cycle: pd.Series, period: float) -> Array:
    """The `numbers` of the values, each moved to its like in `cycle`, which spans one period."""
    line = numbers(cycle)
    if values.dtype.kind == "M" and follows_the_clock(period):
        values, cycle = values.dt.tz_localize(None), cycle.dt.tz_localize(None)
    clock = numbers(cycle)
    return np.interp(clock[0] + (numbers(values) - clock[0]) % period, clock, line)


def axis_name(values: pd.Series) -> str:
    return f"{values.name} (days)" if values.dtype.kind == "m" else str(values.name)


def cloud(ax: Any, x: Array, y: Array) -> None:
    """Dots, or their density where dots would be a blot."""
    if len(x) <= _MOST_DOTS:
        size, opacity = (14, 0.6) if len(x) <= 500 else (5, 0.35)
        ax.scatter(x, y, size, DATA, alpha=opacity, linewidths=0, zorder=1.5)
        return
    from matplotlib import colors

    finite = np.isfinite(y)
    x, y = (x, y) if finite.all() else (x[finite], y[finite])
    (columns, x_edges), (rows, y_edges) = bins(x, 240), bins(y, 160)
    rows *= 240
    rows += columns
    counts = np.bincount(rows, minlength=240 * 160).reshape(160, 240)
    greys = colors.LinearSegmentedColormap.from_list("density", ["0.85", "0.25"])
    norm = colors.LogNorm(1, max(counts.max(), 2))
    mesh = ax.pcolormesh(x_edges, y_edges, np.ma.masked_equal(counts, 0), cmap=greys, norm=norm)
    mesh.set(rasterized=True, zorder=0.5)
    ax.use_sticky_edges = False


def bins(values: Array, count: int) -> tuple[Array, Array]:
    low, width = values.min(), np.ptp(values) or 1.0
    places = np.empty(len(values), np.intp)
    np.multiply(values - low, count * (1 - 1e-12) / width, out=places, casting="unsafe")
    return places, np.linspace(low, low + width, count + 1)


def rug(ax: Any, x: Array) -> None:
    if len(x) > 2000:
        places, edges = bins(x, 1000)
        x = edges[np.flatnonzero(np.bincount(places))]
    where = ax.get_xaxis_transform()
    ax.plot(x, np.full(len(x), 0.015), "|", color="0.2", alpha=0.4, markersize=6, transform=where)


def by_level(ax: Any, levels: pd.Series) -> tuple[Array, list[Any]]:
    """Places along the axis for a factor's values, spread a little, and its levels in order."""
    codes, names = pd.factorize(levels, sort=True)
    crowded = len(names) > 8 or sum(len(str(name)) for name in names) > 40
    shown = np.arange(0, len(names), 1 + len(names) // 30)
    ax.set_xticks(shown, [literal(names[i]) for i in shown], rotation=90 * crowded)
    return codes + 0.4 * (np.arange(len(codes)) * 0.618034 % 1 - 0.5), list(names)


def is_factor(values: pd.Series) -> bool:
    return values.dtype.kind not in "fMm"


def curve_points(results: Any) -> int:
    return int(np.clip(12 * results.edf, 200, 6000))
