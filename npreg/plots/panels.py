"""The figure and its panels: new ones, or the user's own."""

import math
from functools import partial
from typing import Any

import numpy as np

_BAR = 0.8  # inches, for a colour bar with its labels


def panels(count: int, ax: Any = None, height: float = 0.0) -> tuple[Any, list[Any]]:
    """`height` is the least that a new panel needs, in inches."""
    if ax is not None:
        axes = list(np.ravel(ax))
        if not all(hasattr(panel, "xaxis") for panel in axes):
            raise ValueError("ax= must be matplotlib's Axes, or an array of them")
        if len(axes) < count:
            raise ValueError(
                f"this figure has {count} panels, so ax= needs an array of {count} Axes, not "
                f"{len(axes)}"
            )
        return _shown_once(axes[0].figure), axes[:count]
    import matplotlib.pyplot as plt

    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    width, usual = (6.4, 4.4) if count == 1 else (4.2, 3.3)
    figure = plt.figure(figsize=(width * columns, max(usual, height) * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return _shown_once(figure), axes


def make_room(figure: Any, axes: list[Any]) -> None:
    """Widen a new figure by what names and colour bars would take from its panels."""
    from matplotlib.ticker import FixedLocator

    from npreg.plots.ticks import DIGIT

    extra: dict[int, float] = {}
    for ax in axes:
        inches = _BAR * any(getattr(drawn, "colorbar", None) for drawn in ax.collections)
        if isinstance(ax.yaxis.get_major_locator(), FixedLocator):
            labels = ax.get_yticklabels()
            longest = max(len(line) for label in labels for line in label.get_text().split("\n"))
            inches = 0.9 * DIGIT * max(longest - 4, 0) * labels[0].get_fontsize() / 72
        column = ax.get_subplotspec().colspan.start
        extra[column] = max(extra.get(column, 0), inches)
    if len(axes) > 1:
        figure.set_figwidth(figure.get_figwidth() + sum(extra.values()))


def _shown_once(figure: Any) -> Any:
    """A notebook shows a cell's value, and then every figure that pyplot still holds. IPython
    calls this hook as it shows the value, and goes on as usual since the hook gives nothing."""
    vars(figure).setdefault("_repr_mimebundle_", partial(_release, figure))
    return figure


def _release(figure: Any, **_: Any) -> None:
    import matplotlib.pyplot as plt

    if "inline" in plt.get_backend() and isinstance(figure, plt.Figure):
        plt.close(figure)
