"""Ticks that do not overprint, and those of a ratio. Importing this loads matplotlib."""

from typing import Any

import numpy as np
from matplotlib import dates, ticker

from npreg.arrays import Array

#: The width of a digit, and the least space between labels, in font sizes.
DIGIT, _SPACE = 0.64, 0.8

#: Round ratios within a decade, from fine to coarse.
_RATIOS = [(1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6.5, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)]


def room(axis: Any) -> float:
    """The length of the axis, in the font size of its labels."""
    box = axis.axes.bbox
    points = (box.width if axis.axis_name == "x" else box.height) * 72 / axis.axes.figure.dpi
    return float(points / axis.get_major_ticks(1)[0].label1.get_fontsize())


def _spaced(axis: Any, ticks: Any) -> Array:
    """Every second or third tick, if need be, counted from the one nearest to 0."""
    ticks, scaled = np.asarray(ticks), axis.get_transform().transform
    ends = np.sort(scaled(np.array(axis.get_view_interval())))
    if len(ticks) < 3 or axis.axis_name != "x" or not ends[1] > ends[0]:
        return ticks
    places = (scaled(ticks) - ends[0]) / (ends[1] - ends[0])
    is_seen = (places > -1e-9) & (places < 1 + 1e-9)
    if len(seen := ticks[is_seen]) < 3:
        return ticks
    width = DIGIT * max(map(len, axis.get_major_formatter().format_ticks(seen))) + _SPACE
    gap = np.diff(places[is_seen]).min() * room(axis)
    if (stride := min(int(np.ceil(width / gap)), len(seen) - 1)) <= 1:
        return ticks
    kept = seen[np.argmin(np.abs(scaled(seen))) % stride :: stride]
    return kept if len(kept) > 1 else seen[::stride]


class Numbers(ticker.AutoLocator):
    def __call__(self) -> Any:
        return _spaced(self.axis, super().__call__())


class Dates(dates.AutoDateLocator):
    def __call__(self) -> Any:
        return _spaced(self.axis, super().__call__())


def round_ratios(low: float, high: float, most: int) -> Array:
    """About `most` or fewer, which reach past both ends and are nearly even on a log scale."""
    if high < 2.5 * low:
        return np.asarray(ticker.MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high))
    first, last = np.floor(np.log10(low)), np.ceil(np.log10(high))
    for steps in _RATIOS:
        found = np.outer(10 ** np.arange(first, last + 1), steps).ravel()
        found = found[max(np.searchsorted(found, low) - 1, 0) : np.searchsorted(found, high) + 1]
        if len(found) <= most + 2:
            return found
    stride = np.ceil((last - first) / most)
    return 10 ** (stride * np.arange(np.floor(first / stride), np.ceil(last / stride) + 1))


class Ratios(ticker.Locator):
    def __call__(self) -> Any:
        assert self.axis is not None
        low, high = np.clip(sorted(self.axis.get_view_interval()), 1e-200, 1e200)
        return _spaced(self.axis, round_ratios(low, high, 7))


def as_ratios(axis: Any) -> None:
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    axis.set_major_locator(Ratios())
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())
