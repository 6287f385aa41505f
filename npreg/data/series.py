"""Rows in order of time, and the transformation that makes AR(1) errors independent."""

from typing import NamedTuple

import numpy as np

from npreg.arrays import Array


class Whitening(NamedTuple):
    """Row i becomes ``own[i]`` times itself plus ``lag[i]`` times row ``previous[i]``."""

    previous: Array
    own: Array
    lag: Array


class Timeline(NamedTuple):
    """The rows in order of time, and the steps from each to the next; inf between series."""

    order: Array
    steps: Array
    name: str

    def previous(self) -> Array:
        """The row before each; the first of a series has itself."""
        previous, follows = np.arange(len(self.order)), np.isfinite(self.steps)
        previous[self.order[1:][follows]] = self.order[:-1][follows]
        return previous

    def whitening(self, rho: float, weights: Array) -> Whitening:
        """Prais and Winsten's. Rows k steps apart have the correlation rho**k."""
        previous, correlation = self.previous(), np.zeros(len(weights))
        correlation[self.order[1:]] = abs(rho) ** self.steps
        if rho < 0:  # the real part, since steps need not be whole
            correlation[self.order[1:]] *= np.cos(np.pi * np.nan_to_num(self.steps, posinf=0))
        innovation, root = np.sqrt(1 - correlation**2), np.sqrt(weights)
        return Whitening(previous, root / innovation, -correlation * root[previous] / innovation)
