"""A criterion as a function of the log span, or the log bandwidths, of one local term."""

import math
from dataclasses import replace
from functools import cache
from itertools import count, product

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Working
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.line import local_minima
from npreg.fitting.selection.search import Choice, Objective, Search
from npreg.limits import EXACT_LOCAL_ROWS
from npreg.local.neighbourhoods import neighbour_count
from npreg.local.plugin import plugin_bandwidth
from npreg.local.points import Points
from npreg.local.polynomial import LocalPolynomial
from npreg.local.scoring import ScoringPoints
from npreg.local.smoother import summarise, with_ends_capped
from npreg.local.solver import VALUE
from npreg.parallel import progress
from npreg.rounding import rounding, rounding_squares
from npreg.terms.local import LocalTerm

#: The widest tricube window, in ranges of the data. A Gaussian's sd is then about one range.
_WIDEST = 2.6

#: The narrowest bandwidth, in log units below the widest: the resolution of a float.
_NARROWEST = -40.0

#: Steps in log width, fine and coarse: up to 500 rows, for other exact fits, and beyond. The
#: criterion has fewer false minima the more rows there are, and each fit costs more.
_FEW_ROWS, _STEPS = 500, ((0.2, 0.35), (0.4, 0.8), (0.7, 0.8))

#: No plausible curve, or surface, needs more edf than these. A loss this far above the best is out.
_PLAUSIBLE_CURVE, _PLAUSIBLE_SURFACE, _FAR_WORSE = 1000, 300, 10.0

#: A line is searched to these, in log width: if the score is approximate, and so not smooth in the
#: small; for a span, which moves in whole rows, or several bandwidths; and for one bandwidth.
_COARSE, _MEDIUM, _FINE = 0.02, 0.005, 3e-5

#: A typical bandwidth of a surface, in trimmed standard deviations.
_BULK_BANDWIDTH = 0.5

#: The descent judges a trend by this many steps.
_TREND = 3

#: Grids for several bandwidths are searched in full up to this many combinations, and beyond
#: that one bandwidth at a time.
_MOST_COMBINATIONS = 1000

#: What a scan along one of several bandwidths adds to its logarithm.
_OFFSETS = np.array([-1.0, -0.5, 0, 0.5, 1, 2, 20])


def widest(term: LocalTerm) -> Array:
    """The top of the search: all the rows, or a window a few times as wide as the data."""
    if term.options.nearest:
        return np.ones(1)
    known = term.predictors
    widths = term.polynomial(np.ones(known.dimension)).kernel_widths
    return (known.upper - known.lower) * _WIDEST / widths


def choose_width(term: LocalTerm, working: Working, criterion: Criterion, load: int) -> Choice:
    """Local terms have no REML. In its place they use CV, guarded against what misleads it; or
    under dependent errors, Cp at their own scale.

    The `load` is the rows of all the model's local terms, which share one allowance for scoring
    exactly.
    """
    options, settings = term.options, term.smooth.settings()
    if options.width is not None:
        return Choice.held(settings)
    if term.label in criterion.noise_scales:
        own = replace(criterion, name="gcv") if criterion.name == "reml" else criterion
        return _WidthObjective(term, working, own.for_term(term.label), load).search()
    objective = _WidthObjective(term, working, criterion, load)
    if options.select == "plugin" and options.df is None and criterion.validation is None:
        h = plugin_bandwidth(term.predictors, options.kernels[0], objective.points)
        return Choice({settings[0].name: h})
    if criterion.name == "reml" and _has_mixed_trials(working):
        # Overdispersed trials predict the others of their row, so they must be left out together.
        rows = replace(working, units=term.predictors.frequencies, scatter=None)
        together = _WidthObjective(term, rows, criterion, load)
        if together.is_overdispersed(choice := together.search()):
            return choice
    return objective.search()


def _has_mixed_trials(working: Working) -> bool:
    return working.scatter is not None and bool(working.scatter.any())


class _WidthObjective(Objective):
    df_stride = 1.0

    def __init__(self, term: LocalTerm, working: Working, criterion: Criterion, load: int) -> None:
        self._term, self._mean, y = term, working.mean, working.response - working.mean
        options, known = term.options, term.predictors
        # Fits can be compared unit by unit only where each unit's own loss is at hand.
        self._is_paired = len(y) <= EXACT_LOCAL_ROWS and not _has_mixed_trials(working)
        self._is_exact = options.exact or load <= EXACT_LOCAL_ROWS
        self.points = ScoringPoints(
            known, working.weights, y, self._is_exact, working.units, working.scatter
        )
        floor = rounding_squares(working.sum_of_squares(y), working.total_weight, working.mean)
        self._is_guarded = criterion.name == "reml"
        criterion = replace(criterion, name="cv") if self._is_guarded else criterion
        self.criterion = criterion.given(floor, term.size)
        self.parameter = "span" if options.nearest else "h"
        self.high = np.log(widest(term))
        self._lowest = (
            math.log((term.size + 2) / known.observations) if options.nearest else _NARROWEST
        )
        self.low = self.high + self._lowest
        is_smooth = not options.nearest and known.dimension == 1
        self.tolerance = _COARSE if not self._is_exact else _FINE if is_smooth else _MEDIUM
        self._known: dict[object, tuple[float, float]] = {}

    def _widths(self, point: Array) -> Array:
        """Those of a grid are taken from it, since exp(log(h)) is not quite h."""
        if (grids := self._term.options.grid) is None:
            return np.exp(point)
        return np.array([g[np.abs(np.log(g) - value).argmin()] for g, value in zip(grids, point)])

    def _evaluate(self, point: Array) -> tuple[float, float]:
        rows = self._term.predictors.observations
        nearest = self._term.options.nearest and point[0] <= 0
        key = neighbour_count(math.exp(point[0]), rows) if nearest else point.round(12).tobytes()
        if key not in self._known:
            polynomial, criterion = self._term.polynomial(self._widths(point)), self.criterion
            points = self.points(polynomial)
            rss, edf, losses = self._summarise(polynomial, points)
            left_out = float(losses.sum())
            if criterion.validation is not None:
                query, y = criterion.validation
                predicted = polynomial.fit(points, query.points(self._term.smooth.keys))[VALUE]
                left_out = float(((y - self._mean - np.nan_to_num(predicted)) ** 2).sum())
            loss = criterion.loss(left_out if criterion.needs_rows else rss, edf)
            self._known[key] = float(loss), edf
        return self._known[key]

    def _summarise(self, polynomial: LocalPolynomial, points: Points) -> tuple[float, float, Array]:
        rss, edf, losses = summarise(polynomial, points)
        return rss, edf, with_ends_capped(losses, points) if self._is_guarded else losses

    def _search_grids(self, grids: tuple[Array, ...]) -> Choice:
        is_small = math.prod(map(len, grids)) <= _MOST_COMBINATIONS
        widest_first = product(*(grid[::-1] if is_small else grid[-1:] for grid in grids))
        start = min(widest_first, key=lambda widths: self._evaluate(np.log(widths))[0])
        choice = Search(self, self._term.smooth.settings()).run(np.array(start))
        widths = self._widths(np.log(list(choice.values.values())))
        return replace(choice, values=dict(zip(choice.values, widths.tolist())))

    def search(self) -> Choice:
        if self._term.options.grid is not None:
            return self._search_grids(self._term.options.grid)
        is_line = self._term.options.is_selected and len(self.high) == 1
        start = self._smoother_basin() if self._is_guarded and self._is_paired and is_line else None
        return Search(self, self._term.smooth.settings()).run(start)

    def _smoother_basin(self) -> Array | None:
        """CV has false minima at narrow windows (Hall and Marron 1991). So each must beat the last
        that was accepted by a standard error of the rows' paired gains, which assumes nothing of
        the noise, and which one row cannot do. If the lowest fails, the search is shut out of it.
        """
        points = self.high + self._steps[:, None]
        losses, units = self.evaluate(points)[0], self.points.rows.by_unit().counts

        @cache
        def by_row(place: int) -> Array:
            polynomial = self._term.polynomial(np.exp(points[place]))
            return self._summarise(polynomial, self.points.rows)[2]

        minima = local_minima(tuple(losses))[::-1]
        best = minima[0]
        for place in minima:
            if losses[place] < losses[best]:
                gains = by_row(best) - by_row(place)
                best = place if gains.sum() > math.sqrt((gains**2 / units).sum()) else best
        if losses[best] == losses[minima].min():
            return None
        self.low = points[best - 1]
        return np.exp(points[best])

    def is_overdispersed(self, choice: Choice) -> bool:
        polynomial = self._term.polynomial(np.array(list(choice.values.values())))
        return self.criterion.is_overdispersed(*summarise(polynomial, self.points(polynomial))[:2])

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        losses, edfs = np.array(list(map(self._evaluate, points))).T
        return losses, edfs

    def trace(self, point: Array, curve: str) -> float:
        return self._evaluate(point)[1]

    def joint_scan(self) -> tuple[Array, Array]:
        return self._direction, self._steps

    @cached_property
    def _direction(self) -> Array:
        """Several bandwidths narrow together to the spreads of their bulks, since a far row can
        stretch one range."""
        if len(self.high) == 1:
            return np.ones(1)
        lengths = self.high - np.log(self._term.predictors.scales * _BULK_BANDWIDTH)
        return lengths / lengths.max()

    def _at(self, step: float) -> Array:
        return self.high + step * self._direction

    def scan(self, point: Array, axis: int) -> Array:
        if len(point) == 1:
            return self.high[0] + self._steps
        return np.unique(np.minimum(point[axis] + _OFFSETS, self.high[axis]))

    def has_run_out(self, edf: float) -> bool:
        if self._term.options.grid is not None:
            return False
        roughest, smoothest = (self._evaluate(self._at(self._steps[i]))[1] for i in (0, -1))
        return edf == roughest > smoothest

    @cached_property
    def _steps(self) -> Array:
        """Down from the widest window, until the fit is as rough as is allowed.

        On many rows the descent also ends once it has passed both the best fit so far and the
        edf that any plausible signal needs.
        """
        term, known = self._term, self._term.predictors
        fine, coarse = _STEPS[0 if known.count <= _FEW_ROWS else 1 if self._is_exact else 2]
        plausible = _PLAUSIBLE_CURVE if known.dimension == 1 else _PLAUSIBLE_SURFACE
        plausible = known.count if known.count <= _PLAUSIBLE_CURVE else plausible
        steps, losses, edfs = [0.0], [], []
        for _ in progress(count(), None, f"choosing {term.label}"):
            loss, edf = self._evaluate(self._at(steps[-1]))
            losses.append(loss)
            edfs.append(edf)
            is_level = len(edfs) > 2 * _TREND and abs(edf - edfs[-_TREND]) < rounding(edf, 0)
            is_past = edf > plausible and len(losses) > 2 and min(losses[-2:]) > min(losses)
            if edf > self.criterion.edf_cap or is_past or steps[-1] <= self._lowest:
                break
            # A level edf may only reflect a wide gap, unless the windows hold ties alone.
            is_fixed = not term.options.nearest
            if is_level and is_fixed and (np.exp(self._at(steps[-1])) <= known.least_gaps).all():
                break
            is_global_polynomial = is_fixed and edf < 1.5 * term.size + 1
            is_far = len(losses) > _TREND and min(losses[-_TREND:]) > min(losses) + _FAR_WORSE
            step = coarse if is_global_polynomial or is_far or is_level else fine
            steps.append(max(steps[-1] - step, self._lowest))
        return np.array(steps[::-1])
