"""Straight lines across the gaps in one predictor that are too wide for the window."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.local.predictors import Predictors


class Chords(NamedTuple):
    """The estimate at target ``targets[i]`` is the sum over j of ``shares[j, i]`` times the fit
    at ``ends[places[j, i]]``, or that fit's derivative of order `order`."""

    targets: Array
    ends: Array  # values of the predictor, in order
    places: Array  # three neighbouring ends for each target, which may repeat
    shares: Array
    order: int

    def blend(self, at_ends: Array) -> Array:
        """From values [..., end] to values [..., target]."""
        return np.einsum("...jt,jt->...t", at_ends[..., self.places], self.shares)

    def transposed(self, loads: Array) -> Array:
        """The loads on the ends that equal `loads` on all the targets."""
        shared = self.shares * loads[self.targets]
        return np.bincount(self.places.ravel(), shared.ravel(), len(self.ends))


def find_chords(
    known: Predictors, x: Array, orders: Array, factors: Array, sight: Callable[[Array], Array]
) -> Chords | None:
    """For the sum over r of ``factors[r]`` times the derivative ``orders[r]``, at x.

    A gap is wide if the window at either end does not have the other in `sight`. A row keeps its
    own fit, and takes its slope from the chords only if no gap beside it is narrow. A chord has no
    curvature, so a derivative past the first, which comes alone, is itself joined by lines.
    """
    line, tie = known.sorted_columns[0], known.ties[0]
    first, stop = line.searchsorted(x - tie), line.searchsorted(x + tie, "right")
    is_row = first < stop
    targets = np.flatnonzero(np.where(is_row, 1 in orders, (first > 0) & (first < len(line))))
    first, stop, is_row = first[targets], stop[targets], is_row[targets]
    middle = line[np.where(is_row, first, first - 1)]
    below = np.where(is_row, line[np.maximum(first - 1, 0)], middle)
    ends = np.array([below, middle, line[np.where(stop < len(line), stop, first)]])
    lengths, sights = np.diff(ends, axis=0), sight(ends.ravel()).reshape(ends.shape)
    is_narrow = (lengths > 0) & (lengths + tie < np.minimum(sights[:-1], sights[1:]))
    is_wide = lengths.any(axis=0) & ~is_narrow.any(axis=0)
    if not is_wide.any():
        return None
    targets, ends, lengths = targets[is_wide], ends[:, is_wide], lengths[:, is_wide]
    closeness = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
    along = np.where(is_row[is_wide], 0, (x[targets] - ends[1]) * closeness[1])
    # The shorter chord counts for more, as in the parabola through all three ends.
    left, right = closeness * (closeness / closeness.sum(axis=0))
    factors, is_slope = factors[:, targets], orders == 1
    shares = np.array([0 * along, 1 - along, along]) * factors[~is_slope].sum(axis=0)
    shares += np.array([-left, left - right, right]) * factors[is_slope].sum(axis=0)
    distinct, places = np.unique(ends.ravel(), return_inverse=True)
    return Chords(
        targets, distinct, places.reshape(3, -1), shares, orders[~is_slope].max(initial=0)
    )
