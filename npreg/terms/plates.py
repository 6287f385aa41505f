"""Placing a thin plate's centres on its data."""

from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.source import RowSource
from npreg.parallel import one_blas_thread
from npreg.rounding import rounding
from npreg.splines.centres import Locations, choose_centres
from npreg.splines.thin_plate import ThinPlate, powers
from npreg.terms.options import Smooth, SplineOptions

#: There are so many centres to a basis function, and at least so many if the data have them.
_CENTRES_A_FUNCTION, _LEAST_CENTRES = 2, 200

#: Distances that agree to this share of the map's radius are equal.
_TIE = 1e-9

#: A map that is thinner than this share of its length is a line, or a plane.
_FLAT = 1e-5

#: The penalty is the radius to a power, and must stay well inside the range of a float.
_MOST_DECADES = 60


class Map(NamedTuple):
    origin: Array
    unit: float
    locations: Locations


def _map(smooth: Smooth[SplineOptions], rows: RowSource) -> Map:
    keys, survey = smooth.options.predictors, rows.survey

    def lines(chunk: Chunk) -> Array:
        return np.array([*(chunk.columns[k] for k in keys), chunk.weights, chunk.y - survey.mean])

    table = rows.gather(lines)
    points, weights, y = table[:-2], table[-2] / table[-2].sum(), table[-1]
    origin = points[:, 0] + (points - points[:, :1]) @ weights
    points = points - origin[:, None]
    reach, noise = np.abs(points).max(), rounding(0, np.abs(origin).max())
    if reach <= noise:
        raise _too_few(smooth, 1)
    if abs(np.log10(reach)) > _MOST_DECADES:
        raise ValueError(f"{smooth.label} spans {reach:.0e}, so its penalty overflows; rescale it")
    unit = float(np.sqrt((points**2).sum(axis=0) @ weights))
    points /= unit
    return Map(
        origin, unit, Locations(points, weights, points @ (weights * y), _TIE + noise / unit)
    )


def _too_few(smooth: Smooth[SplineOptions], count: int) -> ValueError:
    least = len(powers(len(smooth.options.predictors))) + 1
    return ValueError(f"{smooth.label} needs at least {least} distinct locations, and has {count}")


@one_blas_thread
def place_plate(smooth: Smooth[SplineOptions], rows: RowSource, K: int) -> Smooth[SplineOptions]:
    origin, unit, locations = _map(smooth, rows)
    places, masses, _ = choose_centres(locations, max(_CENTRES_A_FUNCTION * K, _LEAST_CENTRES))
    centres = np.ascontiguousarray(locations.points[:, places])
    if len(places) <= len(powers(len(centres))):
        raise _too_few(smooth, len(places))
    spreads = np.linalg.svd(centres - centres.mean(axis=1, keepdims=True), compute_uv=False)
    plate = ThinPlate.of(origin, unit, centres, masses, K)
    if spreads[-1] < _FLAT * spreads[0] or not len(plate.bending):
        shape = "plane" if len(centres) == 3 and spreads[1] >= _FLAT * spreads[0] else "line"
        raise ValueError(
            f"{smooth.label}: the locations lie on a {shape}, or all but do. Drop a predictor, or "
            "any row that lies very far out; or if the units differ, write te()"
            if len(centres) > 1
            else f"{smooth.label}: the values lie in two tight clusters; write a straight line"
        )
    return smooth.with_options(K=(plate.size,), plate=plate)


def sites(smooth: Smooth[SplineOptions], rows: RowSource, count: int) -> Array:
    """About `count` distinct locations, or all. A row has a location, and then its round."""
    origin, unit, locations = _map(smooth, rows)
    places, _, rounds = choose_centres(locations, count)
    return np.c_[origin + unit * locations.points[:, places].T, rounds]
