"""Choosing centres among scattered points, whatever their orientation and order.

Each round splits the cell that has the greatest sum of squared distances, at its farthest point:
Gonzalez's (1985) rule, steered to where the rows are. Points that tie, as mirror images on a grid
do, are taken together and share a cell, so that nothing hangs on an axis, an order or rounding.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.parallel import compiled

#: Sums over cells that agree to this share are tied, and the older cell is split.
_ALIKE = 1e-6


class Locations(NamedTuple):
    points: Array  # a row a predictor; of mean 0 and mean squared length 1
    weights: Array  # of sum 1
    trend: Array  # the direction in which the response rises
    tie: float  # distances that differ by less are equal


class Centres(NamedTuple):
    places: Array  # among the points
    masses: Array  # the weight of the points that are nearest to each
    rounds: Array  # in which each was chosen. The first so many rounds are a coarser choice


def choose_centres(locations: Locations, count: int) -> Centres:
    """At least `count`, or else every distinct point."""
    points, weights, _, tie = locations
    padded = np.pad(points, ((0, 3 - len(points)), (0, 0)))
    owners, radii = np.zeros(len(weights), np.int16), np.sqrt((points**2).sum(axis=0))
    distances, limits = np.zeros(len(weights)), np.full(len(weights), np.inf)
    errors, sizes, places = np.zeros(count), np.ones(count, np.intp), list[int]()
    farthest, done = np.flatnonzero(radii >= radii.max() - tie), 0
    while len(places) < count and len(farthest):
        chosen = _untied(locations, farthest[radii[farthest] >= radii[farthest].max() - tie])
        for place in chosen:
            _claim(padded, weights, place, done, tie, distances, limits, owners, errors)
        places, sizes[done], done, farthest = places + chosen, len(chosen), done + 1, farthest[:0]
        while not len(farthest) and (worst := (shares := errors / sizes).max()) > 0:
            cell = int(np.argmax(shares >= worst * (1 - _ALIKE)))
            members = np.flatnonzero(owners == cell)
            own = distances[members]
            farthest = members[(own >= own.max() - tie) & (own > tie)]
            errors[cell] *= len(farthest) > 0
    rounds = np.repeat(np.arange(done), sizes[:done])
    return Centres(np.array(places), np.bincount(owners, weights)[rounds] / sizes[rounds], rounds)


def _untied(locations: Locations, tied: Array) -> list[int]:
    """Each distinct point once. More than a lattice has mirror images, as on a ring, would use up
    the centres; only the response can then tell them apart."""
    points, left, chosen = locations.points, tied, list[int]()
    while len(left) > 1 and len(chosen) < 2 ** len(points) * math.factorial(len(points)):
        chosen.append(left[0])
        left = left[((points[:, left] - points[:, left[:1]]) ** 2).sum(axis=0) > locations.tie**2]
    if len(left) > 1:
        return [tied[np.argmax(locations.trend @ points[:, tied])]]
    return chosen + list(left)


@compiled
def _claim(
    points: Array,
    weights: Array,
    place: int,
    cell: int,
    tie: float,
    distances: Array,
    limits: Array,
    owners: Array,
    errors: Array,
) -> None:
    """Move into the cell all points that are clearly nearer to the one at `place`."""
    x, y, z = points[0], points[1], points[2]
    a, b, c = x[place], y[place], z[place]
    for i in range(len(x)):
        square = (x[i] - a) ** 2 + (y[i] - b) ** 2 + (z[i] - c) ** 2
        if square < limits[i]:
            errors[owners[i]] -= weights[i] * distances[i] ** 2
            errors[cell] += weights[i] * square
            owners[i], distances[i] = cell, math.sqrt(square)
            limits[i] = max(distances[i] - tie, 0.0) ** 2
