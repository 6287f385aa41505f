"""The direct plug-in bandwidth of Ruppert, Sheather and Wand (1995, JASA 90)."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from npreg.local.kernels import KERNELS
from npreg.local.neighbourhoods import FixedBandwidth
from npreg.local.points import Points, overlap
from npreg.local.polynomial import Derivative, LocalPolynomial
from npreg.local.predictors import Predictors
from npreg.local.solver import INFLUENCE, VALUE, VARIANCE

_TRIMMED = 0.01  # of the rows at each end: outlying x would set the range
_BOUNDARY = 0.05  # of the range at each end, where second derivatives are unreliable
_NARROWEST = 1e-5  # of the range: noise-free data would drive a bandwidth to 0
_FIRST_PILOT = 200  # bandwidths in the range: it only sets how finely the quartics see the rows
_ROWS_A_BLOCK, _MOST_BLOCKS = 20, 5  # as in the paper
_LEAST_PART = 1e-6  # of a row; less is the rounding of a sum of counts
_PILOT_FOR_VARIANCE = (4 * (0.5 + 2**1.5 - 4 / 3**0.5) / (2 * math.pi) ** 0.5) ** (1 / 9)


def plugin_bandwidth(
    predictors: Predictors, kernel: str, points_for: Callable[[LocalPolynomial], Points]
) -> float:
    """`points_for` stands in for the rows, finely enough for a given local polynomial."""
    whole = float(predictors.upper[0] - predictors.lower[0])

    def pilot(h: float, degree: int) -> tuple[LocalPolynomial, Points]:
        polynomial = LocalPolynomial(predictors, FixedBandwidth(("gaussian",), (h,)), degree)
        return polynomial, _trimmed(points_for(polynomial).by_unit())

    points = pilot(whole / _FIRST_PILOT, 3)[1]
    low, high, rows = points.x[0, 0], points.x[0, -1], points.counts.sum()
    length, mean_weight = high - low, points.weights.sum() / rows
    noise, theta24 = _blocked_quartics(points)
    if noise <= 0 or theta24 == 0 or length == 0:
        return whole
    constant = (3 / 8 if theta24 < 0 else 15 / 16) / math.sqrt(math.pi)
    g = (constant * noise / mean_weight * length / (abs(theta24) * rows)) ** (1 / 7)

    cubic, points = pilot(min(max(g, whole * _NARROWEST), whole), 3)
    inner = np.abs(points.x[0] - (low + high) / 2) <= (0.5 - _BOUNDARY) * length
    second = Derivative(np.array([[2]]), np.ones((1, inner.sum())))
    curvature = cubic.fit(points, points.x[:, inner], second)[VALUE]
    theta22 = float(points.counts[inner] @ curvature**2) / rows
    if theta22 <= 0:
        return whole

    width = _PILOT_FOR_VARIANCE * (length * (noise / mean_weight / (theta22 * rows)) ** 2) ** (
        1 / 9
    )
    line, points = pilot(min(max(width, whole * _NARROWEST), whole), 1)
    fits = line.fit(points._replace(noise=1 / points.weights), points.x)
    rss = points.weights @ (points.y - fits[VALUE]) ** 2 + points.scatter.sum()
    noise = rss / max(rows - points.weights @ (2 * fits[INFLUENCE] - fits[VARIANCE]), 1)
    k2, j2 = KERNELS[kernel]
    h = (j2 * noise / mean_weight * length / (k2**2 * theta22 * rows)) ** (1 / 5)
    return float(np.clip(h, whole * _NARROWEST, whole / math.sqrt(k2)))


def _trimmed(points: Points) -> Points:
    """Ties go in order of y, so that the order of the rows cannot matter where a cut parts them."""
    order = np.lexsort((points.y, points.x[0]))
    x, weights, y, counts, scatter = (values.take(order, axis=-1) for values in points[:5])
    cut = math.floor(_TRIMMED * counts.sum())
    return _ranked(Points(x, weights, y, counts, scatter), cut, counts.sum() - cut)


def _ranked(points: Points, low: float, high: float) -> Points:
    """The rows of ranks above `low` and up to `high`. A point that a cut parts is kept in part."""
    counts = overlap(points.counts, low, high)
    kept = np.flatnonzero(counts > _LEAST_PART)
    x, weights, y, whole, scatter = (values.take(kept, axis=-1) for values in points[:5])
    share = counts[kept] / whole
    return Points(x, weights * share, y, counts[kept], scatter * share)


def _blocked_quartics(points: Points) -> tuple[float, float]:
    """The noise and the mean of m'' m'''' from quartics on blocks, their number by Mallows' Cp."""
    rows = points.counts.sum()
    most = int(np.clip(rows // _ROWS_A_BLOCK, 1, _MOST_BLOCKS))
    fits = np.array([_quartics(points, blocks) for blocks in range(1, most + 1)])
    free = np.maximum(rows - 5 * np.arange(1, most + 1), 1)
    best = np.argmin(fits[:, 0] - fits[-1, 0] / free[-1] * (2 * free - rows))
    return fits[best, 0] / free[best], fits[best, 1]


def _quartics(points: Points, blocks: int) -> tuple[float, float]:
    rows = points.counts.sum()
    cuts = [*(rows // blocks * np.arange(blocks)), rows]
    rss, theta24 = points.scatter.sum(), 0.0
    for low, high in pairwise(cuts):
        (x,), weights, y, counts = _ranked(points, low, high)[:4]
        half = np.ptp(x) / 2 or 1.0
        t, root = (x - x[0]) / half - 1, np.sqrt(weights)
        powers = np.vander(t, 5, increasing=True)
        c = np.linalg.lstsq(powers * root[:, None], y * root, rcond=None)[0]
        rss += weights @ (y - powers @ c) ** 2
        theta24 += counts @ (2 * c[2] + 6 * c[3] * t + 12 * c[4] * t**2) * 24 * c[4] / half**6
    return rss, theta24 / rows
