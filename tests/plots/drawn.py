"""Reading back what a panel holds."""

from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.collections import PathCollection, PolyCollection


def dots(ax, number=0):
    return [c for c in ax.collections if isinstance(c, PathCollection)][number].get_offsets()


def bands(ax):
    return [c for c in ax.collections if isinstance(c, PolyCollection)]


def band(ax, number=0):
    """Its lower and upper ends, in order of x."""
    x, y = bands(ax)[number].get_paths()[0].vertices.T
    return pd.Series(y).groupby(x).agg(["min", "max"]).to_numpy()


def ends(table, kind="mean"):
    return table[[f"{kind}_ci_lower", f"{kind}_ci_upper"]].to_numpy()


def rules(ax):
    """Where the dashed lines of no effect lie."""
    lines = (line for line in ax.lines if line.get_linestyle() == "--")
    return [next(v[0] for v in line.get_xydata().T if v[0] == v[1]) for line in lines]


def entries(ax):
    return [entry.get_text() for entry in ax.get_legend().get_texts()]


def ticks(axis):
    """The labels that are in view."""
    axis.figure.canvas.draw()
    low, high = sorted(axis.get_view_interval())
    pairs = zip(axis.get_ticklocs(), axis.get_ticklabels())
    return [label for place, label in pairs if low <= place <= high]


def names(axis):
    return [label.get_text().replace("\n", " ") for label in ticks(axis)]


def overprints(axis):
    return any(a.overlaps(b) for a, b in pairwise(t.get_window_extent() for t in ticks(axis)))


def painted(ax, points):
    """The filled contour that each point lies in, or -1."""
    from matplotlib.path import Path

    found = np.full(len(points), -1)
    for number, path in enumerate(ax.collections[0].get_paths()):
        rings = [Path(ring).contains_points(points) for ring in path.to_polygons()]
        found[np.sum(rings, axis=0) % 2 == 1] = number
    return found
