"""A term of two predictors as a map, blank where the data say nothing."""

from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.plots import canvas, text
from npreg.plots.term import Term
from npreg.rounding import rounding

_SIZE, _LEVELS, _MOST_DOTS = 100, 12, 2000

#: The map reaches twice the usual distance between neighbours, within these shares of a side.
_LEAST_REACH, _MOST_REACH = 0.04, 0.12

#: Away from the data it may pass their highest or lowest point by this share of the range.
_OVERSHOOT = 0.03

#: A thin plate is drawn to scale, unless one side is this many times the other.
_LONGEST_MAP = 4


class Surface:
    def __init__(self, term: Term) -> None:
        self.term, self.grid = term, term.smooth.grid(_SIZE)
        self.data = [term.data[name][term.rows] for name in term.names[:2]]
        self.heights = term.heights(self.grid).reshape(_SIZE, _SIZE)
        self.is_blank = _blank(self.heights, *map(canvas.numbers, self.data))

    def draw(self, ax: Any) -> None:
        from matplotlib import colors, ticker

        from npreg.plots.ticks import round_ratios

        term, heights = self.term, np.ma.masked_array(self.heights, self.is_blank)
        if term.is_whole:
            self._map(ax, heights, term.quantity, levels=_LEVELS, cmap="viridis")
            return
        if term.smooth.has_vanished:  # colours would make a pattern of what little is left
            bar, _ = self._map(ax, 0 * heights, term.quantity, levels=[-1, 1], colors="0.94")
            bar.set_ticks([0], labels=["no effect"])
            return
        # White is no effect, and the two colours are its two directions.
        reach = min(max(np.abs(heights).max(), 1e-300), 100 if term.ratio else np.inf)
        style: dict[str, Any] = {"levels": _LEVELS, "norm": colors.Normalize(-reach, reach)}
        if term.ratio:
            heights = np.ma.exp(heights.clip(-reach, reach))
            style["levels"] = round_ratios(heights.min(), heights.max(), _LEVELS)
            style["norm"] = colors.LogNorm(np.exp(-reach), np.exp(reach))
        bar, mesh = self._map(ax, heights, term.quantity, cmap="RdBu_r", **style)
        if term.ratio:
            bar.set_ticks(style["levels"])
            bar.formatter = ticker.StrMethodFormatter("{x:g}")
            bar.minorticks_off()
        if heights.min() < (zero := float(bool(term.ratio))) < heights.max():
            ax.contour(*mesh, heights, levels=[zero], colors="0.2", linewidths=0.9, linestyles="--")

    def draw_errors(self, ax: Any) -> None:
        term, errors = self.term, np.full(self.is_blank.shape, np.nan)
        errors[~self.is_blank] = term.table(self.grid[~self.is_blank.ravel()])["mean_se"]
        name = f"standard error of {term.label if term.ratio else term.quantity}"
        self._map(ax, np.ma.masked_invalid(errors), name, levels=_LEVELS, cmap="YlOrBr")

    def _map(self, ax: Any, values: Any, quantity: str, **style: Any) -> tuple[Any, list[Array]]:
        names, grid = self.term.names, self.grid
        scales = [canvas.scale(axis, x) for axis, x in zip((ax.xaxis, ax.yaxis), self.data)]
        mesh = [
            place(canvas.numbers(grid[name])).reshape(_SIZE, _SIZE)
            for name, place in zip(names, scales)
        ]
        filled = ax.contourf(*mesh, values, **style)
        if values.max() > values.min():
            lines = {"colors": "white", "linewidths": 0.4, "linestyles": "solid"}
            ax.contour(*mesh, values, levels=filled.levels, **lines)
        bar = ax.figure.colorbar(filled, ax=ax, label=text.wrapped(quantity))
        if self.term.options.residuals in (None, True):
            count = len(self.data[0])
            rows: Any = slice(None)
            if count > _MOST_DOTS:
                rows = np.random.default_rng(0).choice(count, _MOST_DOTS, replace=False)
            points = (place(canvas.numbers(x.iloc[rows])) for place, x in zip(scales, self.data))
            size, edge = (12, 0.5) if count <= 300 else (2, 0)
            ax.scatter(
                *points,
                size,
                "0.1",
                alpha=0.8 if edge else 0.45,
                edgecolors="white",
                linewidths=edge,
                zorder=3,
                clip_on=False,
            )
        width, height = (np.ptp(axis) for axis in mesh)
        is_map = getattr(self.term.smooth, "is_isotropic", False)
        if is_map and 1 / _LONGEST_MAP < width / height < _LONGEST_MAP:
            ax.set_aspect("equal")
        if held := [f"{name} = {text.value(grid[name][0])}" for name in names[2:]]:
            text.title(ax, "at " + ", ".join(held))
        text.label_axes(ax, *map(text.axis_name, self.data))
        return bar, mesh


def _blank(heights: Array, x: Array, y: Array) -> Array:
    """The cells that are far from the data, or that hold a peak or a pit which no data are near."""
    from scipy.ndimage import binary_dilation, distance_transform_edt, median_filter
    from scipy.spatial import KDTree

    occupied = np.zeros(heights.shape, bool)
    occupied[canvas.bins(x, _SIZE)[0], canvas.bins(y, _SIZE)[0]] = True
    cells = np.argwhere(occupied)
    usual = np.quantile(np.minimum(KDTree(cells).query(cells, 2)[0][:, 1], _SIZE), 0.9)
    reach = np.clip(2 * usual, _LEAST_REACH * _SIZE, _MOST_REACH * _SIZE)
    # A predictor that was set at a few values has no gaps between them.
    steps = [np.diff(np.unique(line)) for line in cells.T]
    reaches = [max(reach, 0.75 * np.median(s)) if len(s) > 1 else reach for s in steps]
    is_far = distance_transform_edt(~occupied, sampling=1 / np.array(reaches)) > 1
    is_far = median_filter(is_far, 7, mode="nearest")  # no pinholes, nor ragged edges
    known = heights[binary_dilation(occupied, np.ones((3, 3), bool)) & np.isfinite(heights)]
    low, high = known.min(initial=np.inf), known.max(initial=-np.inf)
    slack = _OVERSHOOT * (high - low) + rounding(0, np.abs(known).max(initial=0))
    return is_far | ~((heights >= low - slack) & (heights <= high + slack))
