"""The axis of a factor: across while its names fit there, and otherwise down the side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.plots import text

#: More levels than this are thinned to it, evenly, since they would only hide each other.
MOST_DRAWN = 300

#: A new figure grows to name so many levels; so many, if it has other panels.
_MOST_NAMED, _MOST_NAMED_BESIDE = 60, 30

#: The height of a name's line, in points: as it is given room, and at the least.
_LINE, _LEAST_LINE = 12.0, 7.0


def thinned(count: int) -> Array:
    return np.unique(np.linspace(0, count - 1, MOST_DRAWN).round().astype(np.intp))


def height_for(count: int, is_alone: bool) -> float:
    """Of a panel that names so many levels, in inches."""
    return (
        0.8 + count * _LINE / 72
        if count <= (_MOST_NAMED if is_alone else _MOST_NAMED_BESIDE)
        else 0
    )


def can_name(ax: Any, count: int) -> bool:
    return count * _LEAST_LINE <= ax.bbox.height * 72 / ax.figure.dpi or count <= 8


def is_sideways(ax: Any, levels: Sequence[Any]) -> bool:
    from npreg.plots import ticks

    if len(levels) > _MOST_NAMED:
        return True
    longest = max(len(str(level)) for level in levels)
    return len(levels) * (0.9 * ticks.DIGIT * longest + 0.6) > ticks.room(ax.xaxis)


def _names(levels: Sequence[Any]) -> list[str]:
    return text.stacked(levels, 3 if len(levels) <= 5 else 2 if len(levels) <= 8 else 1)


def name_levels(ax: Any, name: Any, levels: Sequence[Any], sideways: bool, rank: str = "") -> None:
    """The levels stand at 0, 1, 2... If they are too many to name, `rank` says in what order."""
    count, axis = len(levels), ax.yaxis if sideways else ax.xaxis
    if not sideways or can_name(ax, count):
        axis.set_ticks(np.arange(count), _names(levels))
        axis.set_label_text(text.wrapped(name))
        margin = 0.5
    else:
        axis.set_ticks([0, count - 1], text.shortened([levels[0], levels[-1]], 16))
        axis.set_label_text(text.wrapped(f"{name}: {count:,} levels{rank}"))
        margin = 0.03 * count
    if not sideways:
        ax.set_xlim(-margin, count - 1 + margin)
        return
    line = ax.bbox.height * 72 / ax.figure.dpi / len(axis.get_ticklocs())
    ax.tick_params("y", length=0, labelsize=min(9, 0.9 * line))
    ax.set_ylim(count - 1 + margin, -margin)


def codes_of(values: pd.Series) -> tuple[Array, list[Any]]:
    codes, levels = pd.factorize(values, sort=True)
    return codes, list(levels)


def spread(codes: Array) -> Array:
    """A little about their places, so that the dots of a level do not hide each other."""
    return codes + 0.4 * (np.arange(len(codes)) * 0.618034 % 1 - 0.5)


def has_order(values: pd.Series) -> bool:
    """Whether the order of the levels says something, and should be kept."""
    if isinstance(values.dtype, pd.CategoricalDtype) and values.cat.ordered:
        return True
    return not isinstance(values.iloc[0], str)


def named_order(ax: Any, levels: Sequence[Any], sideways: bool) -> Array | None:
    """Of these levels, if the axis already names just them."""
    if not ax.has_data() or not can_name(ax, len(levels)):
        return None
    places = {name: i for i, name in enumerate(_names(levels))}
    names = [label.get_text() for label in (ax.yaxis if sideways else ax.xaxis).get_ticklabels()]
    return np.array([places[name] for name in names]) if sorted(names) == sorted(places) else None
