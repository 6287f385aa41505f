"""The data as the local solver sees them."""

from typing import NamedTuple

import numpy as np

from npreg.arrays import Array

NOTHING = np.empty(0)


class Tallies(NamedTuple):
    """The fields of `Points` that add up when points are merged. Any may be left empty."""

    counts: Array = NOTHING
    scatter: Array = NOTHING
    units: Array = NOTHING
    within: Array = NOTHING


class Points(NamedTuple):
    """Weighted points that each stand for several rows."""

    x: Array
    weights: Array
    y: Array
    counts: Array = NOTHING  # of those rows, with their frequencies
    scatter: Array = NOTHING  # the weighted squares of their y about the point's
    units: Array = NOTHING  # how many trials they are the means of; empty if that is `counts`
    within: Array = NOTHING  # the weighted squares of the trials about their rows' y
    noise: Array = NOTHING  # the variance of each point's y
    is_sorted: bool = True

    @property
    def tallies(self) -> Tallies:
        return Tallies(self.counts, self.scatter, self.units, self.within)

    def by_unit(self) -> "Points":
        """The same points, with each trial counted as a row."""
        counts = self.units if len(self.units) else self.counts
        scatter = self.scatter + self.within if len(self.within) else self.scatter
        return Points(self.x, self.weights, self.y, counts, scatter)


def overlap(counts: Array, low: float, high: float) -> Array:
    """How many of each point's rows rank above `low` and up to `high`, in the order given."""
    return np.diff(np.clip(np.cumsum(counts), low, high), prepend=low)
