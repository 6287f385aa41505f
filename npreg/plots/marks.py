"""Estimates with their bands, from a table, on an axis that the bands set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.plots import canvas, text

#: Residuals may add this share of the band's height above it, and as much below.
_HEADROOM = 0.3

#: An axis of ratios ends here, in logs. Under separation a band's end would overflow.
_FARTHEST = 100.0


@dataclass(frozen=True)
class EffectAxis:
    """The axis of a panel that the estimates are read on. Values are given to it as logs if it
    shows ratios."""

    ax: Any
    is_ratio: bool = False
    sideways: bool = False

    @property
    def axis(self) -> Any:
        return self.ax.xaxis if self.sideways else self.ax.yaxis

    def shown(self, values: Any) -> Array:
        values = np.asarray(values, float)
        return np.exp(np.clip(values, -_FARTHEST, _FARTHEST)) if self.is_ratio else values

    def points(self, places: Any, values: Any) -> tuple[Any, Any]:
        return (self.shown(values), places) if self.sideways else (places, self.shown(values))

    def _ends(self, table: pd.DataFrame, kind: str = "mean") -> list[Array]:
        return [self.shown(table[f"{kind}_ci_{end}"]) for end in ("lower", "upper")]

    def curve(
        self, places: Array, table: pd.DataFrame, color: Any, label: Any, opacity: float = 0.22
    ) -> Any:
        """Without a colour it takes the next of the cycle, and returns it."""
        (line,) = self.ax.plot(
            places, self.shown(table["mean"]), color=color, lw=1.8, label=text.entry(label)
        )
        style = {"color": line.get_color(), "lw": 0, "zorder": 1.8}
        for kind, share in [("mean", 1), ("obs", 0.5)]:
            if f"{kind}_ci_lower" in table:
                self.ax.fill_between(
                    places, *self._ends(table, kind), alpha=opacity * share, **style
                )
        return line.get_color()

    def dots(self, places: Array, table: pd.DataFrame, color: Any, label: Any) -> Any:
        size, width = (6, 2) if len(table) <= 12 else (4, 1.3) if len(table) <= 60 else (2, 0.6)
        (line,) = self.ax.plot(
            *self.points(places, table["mean"]), "o", color=color, ms=size, label=text.entry(label)
        )
        bars = self.ax.hlines if self.sideways else self.ax.vlines
        style = {"color": line.get_color(), "lw": width}
        bars(places, *self._ends(table), alpha=1 if len(table) <= 60 else 0.4, **style)
        if "obs_ci_lower" in table:
            bars(places, *self._ends(table, "obs"), alpha=0.3, **style)
        return line.get_color()

    def residuals(self, places: Array, values: Array, table: pd.DataFrame) -> None:
        """They widen the axis only a little beyond the band, or they would flatten it."""
        ends = table[["mean", "mean_ci_lower", "mean_ci_upper"]].to_numpy()
        ends = np.append(ends[np.isfinite(ends)], 0)
        low, high = ends.min(), ends.max()
        room = _HEADROOM * (high - low) or np.inf
        is_seen = (values >= low - room) & (values <= high + room)
        if not is_seen.any():
            return
        limits = self.ax.dataLim.frozen()
        if canvas.is_blot(len(values)):  # whose cells an outlier would make too coarse
            first, last = np.nanquantile(values[:: 1 + len(values) // 100_000], [0.001, 0.999])
            near = (values >= min(first, low - 2 * room)) & (values <= max(last, high + 2 * room))
            canvas.cloud(self.ax, *self.points(places[near], values[near]), faint=True, dense=True)
        else:
            canvas.cloud(self.ax, *self.points(places, values), faint=True)
        self.ax.dataLim.set_points(limits.get_points())
        seen = values[is_seen]
        self.ax.update_datalim(
            np.column_stack(self.points([places.min(), places.max()], [seen.min(), seen.max()]))
        )
        self.ax.autoscale_view()

    def prepare(self) -> None:
        if self.is_ratio:
            canvas.log_scale(self.axis)
        elif self.sideways:
            canvas.space_ticks(self.axis)

    def mark_zero(self) -> None:
        rule = self.ax.axvline if self.sideways else self.ax.axhline
        rule(float(self.is_ratio), color="0.45", lw=0.8, ls=(0, (4, 3)), zorder=1.7)

    def name(self, quantity: str) -> None:
        self.axis.set_label_text(text.wrapped(quantity))

    @property
    def limits(self) -> tuple[float, float]:
        return self.ax.get_xlim() if self.sideways else self.ax.get_ylim()


def share(axes: Sequence[EffectAxis]) -> None:
    ends = [end for axis in axes for end in axis.limits]
    for axis in axes:
        (axis.ax.set_xlim if axis.sideways else axis.ax.set_ylim)(min(ends), max(ends))
