"""A criterion as a function of the log span, or the log bandwidths, of one local term."""

import math
from dataclasses import replace
from itertools import count

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.data.chunk import Working
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.search import Choice, Objective, Search
from npreg.limits import EXACT_LOCAL_ROWS
from npreg.local.neighbourhoods import neighbour_count
from npreg.local.plugin import plugin_bandwidth
from npreg.local.scoring import ScoringPoints
from npreg.local.smoother import summarise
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

#: The descent judges a trend by this many steps.
_TREND = 3

#: What a scan along one of several bandwidths adds to its logarithm.
_OFFSETS = np.array([-1.0, -0.5, 0, 0.5, 1, 2, 20])


def widest(term: LocalTerm) -> Array:
    """The top of the search: all the rows, or a window a few times as wide as the data."""
    if term.options.nearest:
        return np.ones(1)
    known = term.predictors
    widths = term.polynomial(np.ones(known.dimension)).kernel_widths
    return (known.upper - known.lower) * _WIDEST / widths


def choose_width(term: LocalTerm, working: Working, criterion: Criterion) -> Choice:
    """Local terms have no REML: beside it they use CV."""
    options, settings = term.options, term.smooth.settings()
    if options.width is not None:
        return Choice.held(settings)
    criterion = replace(criterion, name="cv") if criterion.name == "reml" else criterion
    objective = _WidthObjective(term, working, criterion)
    if options.select == "plugin" and options.df is None and criterion.validation is None:
        h = plugin_bandwidth(term.predictors, options.kernels[0], objective.points)
        return Choice({settings[0].name: h})
    return Search(objective, settings).run()


class _WidthObjective(Objective):
    df_stride = 1.0

    def __init__(self, term: LocalTerm, working: Working, criterion: Criterion) -> None:
        self._term, self._mean, y = term, working.mean, working.response - working.mean
        options, known = term.options, term.predictors
        self._is_exact = options.exact or len(y) <= EXACT_LOCAL_ROWS
        self.points = ScoringPoints(
            known, working.weights, y, self._is_exact, working.units, working.scatter
        )
        floor = rounding_squares(working.sum_of_squares(y), working.total_weight, working.mean)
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

    def _evaluate(self, point: Array) -> tuple[float, float]:
        rows = self._term.predictors.observations
        nearest = self._term.options.nearest and point[0] <= 0
        key = neighbour_count(math.exp(point[0]), rows) if nearest else point.round(12).tobytes()
        if key not in self._known:
            polynomial, criterion = self._term.polynomial(np.exp(point)), self.criterion
            points = self.points(polynomial)
            rss, edf, left_out = summarise(polynomial, points)
            if criterion.validation is not None:
                query, y = criterion.validation
                predicted = polynomial.fit(points, query.points(self._term.smooth.keys))[VALUE]
                left_out = float(((y - self._mean - np.nan_to_num(predicted)) ** 2).sum())
            loss = criterion.loss(left_out if criterion.needs_rows else rss, edf)
            self._known[key] = float(loss), edf
        return self._known[key]

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        losses, edfs = np.array(list(map(self._evaluate, points))).T
        return losses, edfs

    def trace(self, point: Array, curve: str) -> float:
        return self._evaluate(point)[1]

    def joint_scan(self) -> tuple[Array, Array]:
        return np.ones(len(self.high)), self._steps

    def scan(self, point: Array, axis: int) -> Array:
        if len(point) == 1:
            return self.high[0] + self._steps
        return np.unique(np.minimum(point[axis] + _OFFSETS, self.high[axis]))

    def has_run_out(self, edf: float) -> bool:
        roughest, smoothest = (self._evaluate(self.high + self._steps[i])[1] for i in (0, -1))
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
            loss, edf = self._evaluate(self.high + steps[-1])
            losses.append(loss)
            edfs.append(edf)
            is_level = len(edfs) > 2 * _TREND and abs(edf - edfs[-_TREND]) < rounding(edf, 0)
            is_past = edf > plausible and len(losses) > 2 and min(losses[-2:]) > min(losses)
            if edf > self.criterion.edf_cap or is_past or steps[-1] <= self._lowest:
                break
            # A level edf may only reflect a wide gap, unless the windows hold ties alone.
            is_fixed = not term.options.nearest
            if is_level and is_fixed and (np.exp(self.high + steps[-1]) <= known.least_gaps).all():
                break
            is_global_polynomial = is_fixed and edf < 1.5 * term.size + 1
            is_far = len(losses) > _TREND and min(losses[-_TREND:]) > min(losses) + _FAR_WORSE
            step = coarse if is_global_polynomial or is_far or is_level else fine
            steps.append(max(steps[-1] - step, self._lowest))
        return np.array(steps[::-1])
