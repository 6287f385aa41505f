"""The criterion over the search."""

from typing import Any

import numpy as np

from npreg.plots import canvas, text
from npreg.plots.panels import panels

_AXES = {
    "edf": "effective degrees of freedom",
    "log_lam": "log lambda",
    "span": "span",
    "h": "bandwidth h",
}
_SCORES = {
    "reml": "negative restricted log-likelihood",
    "gcv": "GCV score",
    "ubre": "UBRE score",
    "cv": "leave-one-out CV score",
    "aicc": "AICc",
    "validation": "validation error",
}


def plot_selection(results: Any, x: str, ax: Any) -> Any:
    table = results.selection
    if table.empty:
        raise ValueError(
            "nothing was searched: the smoothing was given, or came from df= or a plug-in"
        )
    if x not in _AXES or x not in table:
        raise ValueError(f"x must be one of {[name for name in _AXES if name in table]}, not {x!r}")
    searches = list(table.dropna(subset=x).groupby("term", sort=False))
    figure, axes = panels(len(searches), ax)
    for panel, (term, rows) in zip(axes, searches):
        chosen = rows[rows["chosen"]].iloc[0]
        # Near interpolation the scores explode, and would hide the minimum.
        ceiling = max(rows["score"].iloc[-1], rows["score"].median(), chosen["score"])
        reach = ceiling - rows["score"].min()
        rows = rows[
            rows["score"]
            <= ceiling + max(reach, 0.03 * abs(ceiling) * (reach < 1e-3 * abs(ceiling)))
        ]
        panel.plot(rows[x], rows["score"], color=canvas.INK, marker=".", markersize=4, lw=1.2)
        name = next(
            name for name in ("log_lam", "span", "h") if np.isfinite(chosen.get(name, np.nan))
        )
        note = f"chosen: {_AXES[name]} {chosen[name]:.4g}, edf {chosen['edf']:.2f}"
        panel.plot(chosen[x], chosen["score"], "o", color=canvas.ACCENT, label=note)
        if x != "log_lam" and rows[x].max() > 30 * rows[x].min() > 0:
            panel.set_xscale("log")
        text.legend(panel)
        text.title(panel, term)
        text.label_axes(panel, _AXES[x], _SCORES[chosen["criterion"]])
    return figure
