"""What the figures share: axes of numbers and dates, clouds of points, and grids."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.zones import follows_the_clock

INK, DATA, ACCENT = "C0", "0.35", "C3"
_MOST_DOTS = 10_000
_MOST_ANCHORS = 5000  # dates that pandas is asked to place, one at a time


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
        some = numbers(data.iloc[:1000])
        space_ticks(axis, bool((some == np.round(some)).all()))
        return np.asarray
    if getattr(axis, "freq", None) is not None:
        return _period_scale(axis, data)
    if not axis.have_units():
        from matplotlib import dates

        from npreg.plots.ticks import Dates

        zone = data.dt.tz
        axis.axis_date(zone)
        axis.set_major_locator(Dates(zone, minticks=3, maxticks=7))
        axis.set_major_formatter(dates.ConciseDateFormatter(axis.get_major_locator(), zone))
    return np.asarray


def space_ticks(axis: Any, is_whole: bool = False) -> None:
    """Unless the user has chosen them. Whole numbers, such as years, get whole ticks."""
    from matplotlib import ticker

    from npreg.plots.ticks import Numbers

    if type(axis.get_major_locator()) is ticker.AutoLocator:
        axis.set_major_locator(locator := Numbers())
        if is_whole:
            locator.set_params(integer=True, steps=[1, 2, 5, 10])
        if hasattr(formatter := axis.get_major_formatter(), "set_useOffset"):
            formatter.set_useOffset(False)  # years would read -1.0 + 1.95e3


def log_scale(axis: Any) -> None:
    from npreg.plots.ticks import as_ratios

    as_ratios(axis)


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


def is_blot(count: int) -> bool:
    return count > _MOST_DOTS


def cloud(
    ax: Any, x: Array, y: Array, color: Any = DATA, faint: bool = False, dense: bool = False
) -> None:
    """Dots, or their density where dots would be a blot."""
    if not dense and not is_blot(len(x)):
        size, opacity = (14, 0.6) if len(x) <= 500 else (5, 0.35)
        opacity *= 0.6 if faint else 1
        ax.scatter(x, y, size, color=color, alpha=opacity, linewidths=0, zorder=1.5)
        return
    from matplotlib import colors

    finite = np.isfinite(x) & np.isfinite(y)
    x, y = (x, y) if finite.all() else (x[finite], y[finite])
    (columns, x_edges), (rows, y_edges) = _cells(ax.xaxis, x, 240), _cells(ax.yaxis, y, 160)
    rows *= 240
    rows += columns
    counts = np.bincount(rows, minlength=240 * 160).reshape(160, 240)
    ends = [colors.to_rgba(color, share) for share in ((0.08, 0.45) if faint else (0.22, 1))]
    shades = colors.LinearSegmentedColormap.from_list("density", ends)
    norm = colors.LogNorm(1, max(counts.max(), 2))
    mesh = ax.pcolormesh(x_edges, y_edges, np.ma.masked_equal(counts, 0), cmap=shades, norm=norm)
    mesh.set(rasterized=True, zorder=0.5)
    ax.use_sticky_edges = False


def _cells(axis: Any, values: Array, count: int) -> tuple[Array, Array]:
    if axis.get_scale() != "log" or values.min() <= 0:
        return bins(values, count)
    places, edges = bins(np.log(values), count)
    return places, np.exp(edges)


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


def is_factor(values: pd.Series) -> bool:
    return values.dtype.kind not in "fMm"


def curve_points(results: Any) -> int:
    return int(np.clip(12 * results.edf, 200, 6000))


def span(x: pd.Series, count: int) -> pd.DataFrame:
    """An even grid over the range of a column."""
    return (x.min() + (x.max() - x.min()) * pd.Series(np.linspace(0, 1, count))).to_frame(x.name)


def tail_ranks(count: int, most: int) -> Array:
    """Every rank in the tails, and enough in the middle."""
    tails = np.geomspace(1, count, most).astype(np.intp) - 1
    return np.union1d(tails, count - 1 - tails)


def banded(prediction: Any, alpha: float, simultaneous: bool, obs: bool = False) -> pd.DataFrame:
    """As `summary_frame`, which would always need what the band for observations does."""
    bands = [prediction.conf_int(alpha, simultaneous=simultaneous).add_prefix("mean_ci_")]
    bands += [prediction.conf_int(alpha, obs=True).add_prefix("obs_ci_")] if obs else []
    return pd.concat(bands, axis=1).assign(
        mean=prediction.predicted_mean, mean_se=prediction.se_mean
    )


def colours(given: Any, count: int) -> list[Any]:
    """One for each curve. None stands for the next of the axes' cycle."""
    from matplotlib import colormaps, colors, rcParams

    if given is None and count > len(rcParams["axes.prop_cycle"]):  # which would repeat
        return list(colormaps["turbo"](np.linspace(0.05, 0.95, count)))
    if given is None or colors.is_color_like(given):
        return [given] * count
    if isinstance(given, str) or len(given) != count:
        raise ValueError(f"color= must be a colour, or a list of {count}; not {given!r}")
    return list(given)
