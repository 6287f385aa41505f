"""Building the approximation for many rows, and refining it until it passes its own checks."""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from npreg.arrays import Array
from npreg.local.cells import Cells
from npreg.local.interpolation import (
    Interpolation,
    at_checkpoints,
    place,
    unit_checkpoints,
    unit_vertices,
)
from npreg.local.neighbourhoods import FixedBandwidth, NearestNeighbours
from npreg.local.points import Points
from npreg.local.polynomial import LocalPolynomial
from npreg.local.solver import INFLUENCE, VALUE
from npreg.local.sources import CellSources, RowSources, Sources, coarsen, rough_guide, width_limit
from npreg.parallel import dot

Choice = TypeVar("Choice")

# Widths of cells as shares of the window, for one, two, and more predictors.
_VERTEX_SHARES = (1 / 32, 1 / 2, 1 / 2)  # to interpolate over, at first
_SOURCE_SHARES = (1 / 32, 1 / 12, 1 / 6)  # to sum over, at first
_FINEST_SHARE = 1e-4  # sources that fail even here give way to the rows
_WINDOWS_ACROSS = 1.5  # the fewest half-windows that are taken to span the data
_GUIDE_CELLS_A_WINDOW, _FEWEST_GUIDE_ROWS = 16, 4  # enough to place a radius roughly
_PROBES = (768, 96, 96)  # where sources are checked; fits on a line are cheap
# Cells this much wider have several times the error, so they may miss by a little over tolerance.
_COARSER, _COARSER_SLACK = 2.5, 1.2
_EXACT_PROBES, _EXACT_PROBE_ROWS = (2, 16), 400_000  # each reads all the rows: a range and a budget
_INFLUENCE_TOLERANCE = 0.02  # at single points; the errors cancel to the 1% promised in the edf
_JUMP_SDS = 4  # how far the jumps of a rectangular kernel may add up, in their standard deviations


class Approximation(NamedTuple):
    source_cells: Cells | None  # None where the rows themselves are summed
    interpolation: Interpolation


def promised_error(dimension: int) -> float:
    """The bound on the distance from the exact fit, as a share of sd(y)."""
    return 0.001 if dimension == 1 else 0.005


def for_dimension(choices: tuple[Choice, Choice, Choice], dimension: int) -> Choice:
    return choices[min(dimension, 3) - 1]


def guide_for(polynomial: LocalPolynomial) -> Points:
    rule = polynomial.neighbourhood
    span = min(rule.span, 1) if isinstance(rule, NearestNeighbours) else 1
    rows = span * polynomial.predictors.observations / _GUIDE_CELLS_A_WINDOW
    return rough_guide(polynomial, max(_FEWEST_GUIDE_ROWS, rows))


def approximate(
    polynomial: LocalPolynomial, weights: Array, y: Array
) -> tuple[Approximation, Sources, Array]:
    """The approximation for a centred y, its sources, and the fits at its vertices."""
    known = polynomial.predictors
    totals, count = y if known.frequencies is None else y * known.frequencies, known.observations
    spread = math.sqrt(max(dot(totals, y) / count - (totals.sum() / count) ** 2, 0.0))
    tolerance = promised_error(known.dimension) * spread
    guide = guide_for(polynomial)
    share = for_dimension(_VERTEX_SHARES, known.dimension)
    root = Cells.root(known.columns, known.lower, known.upper)
    cells = root.refined(width_limit(polynomial, guide, share))
    source_cells, sources = _choose_sources(polynomial, cells, guide, weights, y, tolerance)
    interpolation, values = _choose_vertices(polynomial, cells, sources.points(y), tolerance)
    return Approximation(source_cells, interpolation), sources, values


def _choose_sources(
    polynomial: LocalPolynomial,
    cells: Cells,
    guide: Points,
    weights: Array,
    y: Array,
    tolerance: float,
) -> tuple[Cells | None, Sources]:
    known = polynomial.predictors
    share = for_dimension(_SOURCE_SHARES, known.dimension)
    if known.dimension > 1 and isinstance(polynomial.neighbourhood, FixedBandwidth):
        share *= 2  # there is no radius to be read off the points
    while share > _FINEST_SHARE:
        # Uniform data fill this many cells; do not build them if the rows would be fewer.
        if known.dimension * (_WINDOWS_ACROSS / share) ** known.dimension > known.count / 4:
            break
        cells = cells.refined(width_limit(polynomial, guide, share))
        if 2 * known.dimension * len(cells.leaves) > known.count / 2:
            break
        sources = CellSources(cells, weights, y, known.tallies)
        if _sources_pass(polynomial, sources.points(y), guide, share, weights, y, tolerance):
            return cells, sources
        share /= 4 if known.dimension == 1 else 2
    return None, RowSources(known, weights, known.tallies)


def _sources_pass(
    polynomial: LocalPolynomial,
    points: Points,
    guide: Points,
    share: float,
    weights: Array,
    y: Array,
    tolerance: float,
) -> bool:
    """Wider cells show where the fit is fragile; there it is compared with exact fits."""
    known = polynomial.predictors
    size = len(points.weights)
    probes = for_dimension(_PROBES, known.dimension)
    even = np.linspace(0, size - 1, min(probes, size)).astype(np.intp)
    sparsest = np.argsort(points.counts, kind="stable")[: probes // 2]
    outermost = np.append(points.x.argmin(axis=1), points.x.argmax(axis=1))
    at = points.x[:, np.unique(np.concatenate([even, sparsest, outermost]))]
    fine = polynomial.fit(points, at)[VALUE]
    coarse = polynomial.fit(coarsen(polynomial, points, guide, _COARSER * share), at)[VALUE]
    gaps = np.nan_to_num(np.abs(fine - coarse), nan=np.inf)
    if gaps.max() > _COARSER_SLACK * tolerance:
        return False
    worst = np.argsort(gaps)[-int(np.clip(_EXACT_PROBE_ROWS // known.count, *_EXACT_PROBES)) :]
    counts = known.frequencies
    if counts is None:
        counts = np.ones(known.count if known.dimension > 1 else 0)
    exact = polynomial.fit(Points(known.points, weights, y, counts, is_sorted=False), at[:, worst])
    return bool(np.abs(exact[VALUE] - fine[worst]).max() <= tolerance / 2)


def _choose_vertices(
    polynomial: LocalPolynomial, cells: Cells, points: Points, tolerance: float
) -> tuple[Interpolation, Array]:
    """Halve each cell until it interpolates well, or has too few rows to be worth it."""
    dimension = polynomial.predictors.dimension
    corners = 4**dimension
    unit_points = np.hstack([unit_vertices(dimension), unit_checkpoints(dimension)])
    smooth, values = [np.empty(0, np.intp)], [np.empty((4, 0, corners))]
    pending = cells.leaves
    while len(pending := pending[cells.counts[pending] > 2 * unit_points.shape[1]]):
        fits = polynomial.fit(points, place(cells, pending, unit_points))
        at_vertices, truth = np.split(fits.reshape(4, len(pending), -1), [corners], axis=2)
        errors = np.abs(at_checkpoints(at_vertices[:2], dimension) - truth[:2])
        worst = errors[VALUE].max(axis=1)
        passed = worst <= tolerance / _safety_margin(polynomial)
        passed &= (errors[INFLUENCE] <= _INFLUENCE_TOLERANCE * truth[INFLUENCE]).all(axis=1)
        if "rectangular" in polynomial.neighbourhood.kernels:
            # The fit jumps as each row enters a window, which no checkpoint can be sure to see.
            row_weight = points.weights.sum() / polynomial.predictors.count
            leverage = at_vertices[INFLUENCE].max(axis=1) * row_weight
            jumps = _JUMP_SDS * np.sqrt(cells.counts[pending]) * leverage
            passed &= jumps <= promised_error(dimension)
        widths = cells.widths(pending)
        passed |= widths.max(axis=1) == 0
        smooth.append(pending[passed])
        values.append(at_vertices[:, passed])
        if passed.all():
            break
        settled = len(cells.boxes)
        pieces = 4 if dimension == 1 else 2
        cells = cells.split(pending[~passed], pieces * (widths[~passed] > 0))
        pending = cells.leaves[cells.leaves >= settled]
    return Interpolation(cells, np.concatenate(smooth)), np.hstack(values).reshape(4, -1)


def _safety_margin(polynomial: LocalPolynomial) -> float:
    """A few checkpoints can miss the peak of an error, the more so if the radius has kinks."""
    rule = polynomial.neighbourhood
    if polynomial.predictors.dimension == 1:
        return 8.0 if rule.radial else 5.0
    return 4.5 if rule.radial else 3.0
