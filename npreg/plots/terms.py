"""The fit: a lone term over the data, or each term with its partial residuals."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from npreg.errors import NpregWarning
from npreg.plots import canvas
from npreg.plots.levels import draw_curves, draw_effects

_SURFACE_POINTS = 100
_MOST_PANELS = 12  # for the levels of one term, beyond which their curves share a panel
_TOO_FAR = 0.12  # of the unit square


def plot_terms(
    results: Any, label: str | None, alpha: float, simultaneous: bool, residuals: bool, ax: Any
) -> Any:
    labels = [*results.smooths, *results.parametric_terms]
    if label is not None:
        wanted = [name for name in labels if name == label or name.startswith(f"{label}[")]
        if not wanted:
            raise ValueError(
                f"there is no panel for {label!r}; there are {', '.join(map(repr, labels))}"
            )
        labels = wanted
    if not labels:
        raise ValueError(
            "the model has no term of a single predictor to draw; see plot_diagnostics()"
        )
    crowds = _crowds(results, labels)
    shared = {term.label: name for name, terms in crowds.items() for term in terms}
    labels = list(dict.fromkeys(shared.get(name, name) for name in labels))
    figure, axes = canvas.panels(len(labels), ax)
    with warnings.catch_warnings():
        # Gaps in a curve speak for themselves.
        warnings.simplefilter("ignore", NpregWarning)
        for name, panel in zip(labels, axes):
            term = results.smooths.get(name)
            if name in crowds or getattr(term, "is_curve", False):
                draw_curves(results, name, crowds.get(name, [term]), panel)
            elif hasattr(term, "groups"):
                draw_effects(results, name, alpha, panel)
            else:
                is_whole = label is None and len(labels) == 1
                _Panel(results, name, is_whole, panel).draw(alpha, simultaneous, residuals)
    return figure


def _crowds(results: Any, labels: list[str]) -> dict[str, list[Any]]:
    curves: dict[str, list[Any]] = {}
    for term in filter(None, map(results.smooths.get, labels)):
        if len(term.predictors) == 1:
            curves.setdefault(term.term_label, []).append(term)
    return {name: terms for name, terms in curves.items() if len(terms) > _MOST_PANELS}


class _Panel:
    def __init__(self, results: Any, label: str, is_only: bool, ax: Any) -> None:
        self.results, self.label, self.ax = results, label, ax
        self.term = term = results.smooths.get(label)
        self.names = term.predictors if term else [results.parametric_terms[label]]
        self.data = results.predictors
        # The response itself can be shown only if nothing else moves it.
        self.is_whole = is_only and set(self.data) == set(self.names) and not results.has_offset
        self.rows: Any = slice(None)
        if term and term.by and canvas.is_factor(self.data[term.by]):
            self.rows = (self.data[term.by] == term.grid(2)[term.by][0]).to_numpy()

    def _table(self, grid: pd.DataFrame, alpha: float, simultaneous: bool) -> pd.DataFrame:
        if self.is_whole:
            prediction = self.results.get_prediction(grid)
            band = prediction.conf_int(alpha, simultaneous=simultaneous).add_prefix("mean_ci_")
            return band.assign(mean=prediction.predicted_mean)
        options = {"alpha": alpha, "simultaneous": simultaneous, "centred": True}
        return self.results.partial_values(self.label, grid, **options)

    def _points(self) -> Any:
        results = self.results
        if self.is_whole:
            return results.endog.to_numpy()
        return results.partial_residuals(self.label, centred=True).to_numpy()[self.rows]

    @property
    def _quantity(self) -> str:
        if self.is_whole:
            return str(self.results.endog.name)
        if self.term is None:
            return f"partial effect of {self.label}"
        is_coefficient = self.term.by and isinstance(self.rows, slice)
        return f"{self.label},\nfor each unit of {self.term.by}" if is_coefficient else self.label

    def draw(self, alpha: float, simultaneous: bool, residuals: bool) -> None:
        x = self.data[self.names[0]][self.rows]
        if len(self.names) > 1:
            self._surface(residuals)
        elif canvas.is_factor(x):
            self._levels(x, alpha, residuals)
        else:
            self._curve(x, alpha, simultaneous, residuals)

    def _curve(self, x: pd.Series, alpha: float, simultaneous: bool, residuals: bool) -> None:
        ax, term = self.ax, self.term
        if term:
            grid = term.grid(canvas.curve_points(self.results))
        else:
            grid = (x.min() + (x.max() - x.min()) * pd.Series(np.linspace(0, 1, 200))).to_frame(
                x.name
            )
        table = self._table(grid, alpha, simultaneous)
        place, name = canvas.scale(ax.xaxis, x), canvas.axis_name(x)
        line = place(canvas.numbers(grid[x.name]))
        if getattr(term, "period", None):
            places = place(canvas.folded(x, grid[x.name], term.period))
            name += ", folded into one period"
        else:
            places = place(canvas.numbers(x))
        ax.fill_between(
            line,
            table["mean_ci_lower"],
            table["mean_ci_upper"],
            color=canvas.INK,
            alpha=0.22,
            lw=0,
            zorder=1.8,
        )
        ax.plot(line, table["mean"].to_numpy(), color=canvas.INK, lw=1.8)
        if residuals and not (term and term.by and isinstance(self.rows, slice)):
            self._cloud(places)
        if not self.is_whole:
            canvas.rug(ax, places)
        canvas.label_axes(ax, name, self._quantity)

    def _cloud(self, places: Any) -> None:
        """Working residuals of other families can be huge; they must not flatten the curve."""
        points, (low, high) = self._points(), self.ax.dataLim.intervaly
        if self.results.family is not None and not self.is_whole:
            first, last = np.quantile(points, [0.05, 0.95])
            reach = min(high - low, 10.0)
            shown = (points >= min(low, first) - reach / 2) & (
                points <= max(high, last) + reach / 2
            )
            places, points = places[shown], points[shown]
        canvas.cloud(self.ax, places, points)

    def _levels(self, x: pd.Series, alpha: float, residuals: bool) -> None:
        places, levels = canvas.by_level(self.ax, x)
        table = self._table(pd.DataFrame({x.name: levels}), alpha, False)
        at = np.arange(len(levels))
        self.ax.vlines(at, table["mean_ci_lower"], table["mean_ci_upper"], color=canvas.INK, lw=2)
        self.ax.plot(at, table["mean"].to_numpy(), "o", color=canvas.INK)
        if residuals:
            self._cloud(places)
        canvas.label_axes(self.ax, x.name, self._quantity)

    def _surface(self, residuals: bool) -> None:
        from scipy.ndimage import distance_transform_edt

        ax, size = self.ax, _SURFACE_POINTS
        grid = self.term.grid(size)
        if self.is_whole:
            values = self.results.predict(grid)
        else:
            values = self.results.predict_term(self.label, grid)
        data = [self.data[name][self.rows] for name in self.names[:2]]
        x, y = map(canvas.numbers, data)
        occupied = np.zeros((size, size), bool)
        occupied[canvas.bins(x, size)[0], canvas.bins(y, size)[0]] = True
        far = distance_transform_edt(~occupied) > _TOO_FAR * size
        heights = np.ma.masked_invalid(np.where(far, np.nan, values.to_numpy().reshape(size, size)))
        scales = [canvas.scale(axis, column) for axis, column in zip((ax.xaxis, ax.yaxis), data)]
        mesh = [
            place(canvas.numbers(grid[name])).reshape(size, size)
            for name, place in zip(self.names, scales)
        ]
        filled = ax.contourf(*mesh, heights, levels=12, cmap="viridis")
        if heights.max() > heights.min():
            ax.contour(
                *mesh,
                heights,
                levels=filled.levels,
                colors="white",
                linewidths=0.4,
                linestyles="solid",
            )
        ax.figure.colorbar(filled, ax=ax, label=canvas.literal(self._quantity))
        if residuals and len(x) <= 2000:
            x, y = scales[0](x), scales[1](y)
            ax.scatter(
                x, y, 12, "white", edgecolors="0.15", linewidths=0.5, zorder=3, clip_on=False
            )
        if held := [f"{name} = {grid[name][0]}" for name in self.names[2:]]:
            ax.set_title(canvas.literal("at " + ", ".join(held)), fontsize="medium")
        canvas.label_axes(ax, *map(canvas.axis_name, data))
