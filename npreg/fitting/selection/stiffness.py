"""Learning an automatic curve's knots and the shape of its penalty, by empirical Bayes.

The penalty is the integral of w(x) (f''**2 + l(x)**2 f'''**2). The length l lets it pass from the
usual penalty to one that suits very smooth curves. The stiffness w rises where the values of x thin
out, and may also vary freely along x (Ruppert and Carroll 2000).

One rule decides all of this, and the number of knots: the greatest restricted likelihood of the
`CellMeans`, at the noise that they show along x. Rows at one value are thus one observation, so
that copies, clusters and overdispersion cannot pass for signal.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.fitting.selection.cell_means import FEW_VALUES, MOST_CELLS, CellMeans
from npreg.fitting.selection.evidence import Evidence, maximise
from npreg.linalg import givens
from npreg.splines.basis import Basis
from npreg.splines.penalties import derivative_stencil
from npreg.terms.knots import quantile_knots
from npreg.terms.options import SplineOptions

# The constants were set on tests/benchmarks/curves.py and real_data.py. Halving or doubling any one
# of them moves the mean error of the former by under 4%, and its worst case by up to two thirds.

#: Knots double from this many intervals, to at most this share of the cells. They are thinned again
#: to so many in a local bandwidth, and so many more in all.
_FIRST_INTERVALS, _MOST_A_CELL, _KNOTS_A_BANDWIDTH, _SPARE_KNOTS = 7, 0.6, 0.5, 5

#: This share of the knots is spread evenly, and the rest by the quantiles.
_EVEN = 0.25

#: The prior's mean and sd for: log lambda, at a range of 1 and a total weight of 1; log l, in
#: ranges; and the power of the spacing of x in w. The power 3 would suit the ranks of x.
_LOG_LAM, _LOG_LENGTH, _POWER = (-8.0, 30.0), (-1.5, 2.0), (2.0, 1.0)

#: The free part of log w is a sum of so many bumps along the knots, and a trend, with these sds.
#: A bump is this share of their spacing wide.
_BUMPS, _BUMP_SD, _TREND_SD, _BUMP_WIDTH = 8, 4.0, 12.0, 0.6

#: What -2 log L must fall by to pay for that free part, and for each degree of freedom.
_ADAPTING, _AN_EDF = 3.0, 0.5

#: A fit whose edf is over this share of its coefficients has a bias that its bands would not show,
#: and gives way to the next.
_FULL = 0.7

#: Knots go on doubling while neighbouring residuals agree by this many standard errors.
_SIGNAL_LEFT = 3.0

#: The spacing of x is measured in so many stretches, and smoothed over this share of the knots. An
#: interval that is this many times wider still is a gap.
_STRETCHES, _SPACING_WIDTH, _GAP = 40, 0.06, 4.0

#: Across an interval or a gap of width h, the prior variance h**3 / w of the curve's bending is at
#: most this many times the variance of the means. So a curve cannot swing far where no rows are.
_SWING = 3.0


class Shape(NamedTuple):
    knots: Array
    stiffness: Array  # as `penalty_root` takes it. The first row has a geometric mean of 1
    lam: float = 0.0  # about right, if it is known

    @classmethod
    def spaced(cls, knots: Array) -> Shape:
        """With the stiffness that the spacing of the knots suggests."""
        logs = _POWER[0] * np.log(np.diff(knots))
        return cls(knots, np.exp(logs - logs.mean())[None])

    @classmethod
    def first(cls, options: SplineOptions, values: Array) -> Shape:
        """For a pilot fit, and for a curve that has nothing to learn from."""
        count = min(len(values), _FIRST_INTERVALS + 1)
        if period := options.period[0]:
            values, count = np.append(values, values[0] + period), max(count + 1, 5)
        return cls.spaced(quantile_knots(values, count))

    def on(self, knots: Array, order: int) -> Array:
        """The stiffness that gives other knots, and another order, the same local bandwidths."""
        logs = np.interp(_middles(knots), _middles(self.knots), np.log(self.stiffness[0]))
        return np.exp((logs - logs.mean()) * max(order, 1) / 2)[None]


class _Candidate(NamedTuple):
    loss: float
    theta: Array
    knots: Array
    weights: Array  # of the two derivatives, in each interval
    coefficients: Array
    is_full: bool


def _middles(knots: Array) -> Array:
    return (knots[1:] + knots[:-1]) / 2


def learn_shape(
    options: SplineOptions, values: Array, means: CellMeans, most: int, has_third: bool
) -> Shape | None:
    """With at most `most` basis functions. None if the arithmetic fails on every basis."""
    if options.period[0]:
        values = np.append(values, values[0] + options.period[0])
    low, length = values[0], values[-1] - values[0]
    ranks = values if len(values) <= MOST_CELLS else quantile_knots(values, MOST_CELLS)
    best = _Ladder(means, (ranks - low) / length, options.adaptive, has_third).climb(most)
    if best is None:
        return None
    places, weights = _thinned(best.knots, best.weights, means)
    knots = np.append(low + length * places[:-1], values[-1])
    if np.diff(knots).min() <= 0 or (options.period[0] and len(knots) < 5):
        return None
    # The fit itself does not weigh by the noise. To smooth as if it did, w would be multiplied by
    # the variance; its root does better where the noise has heavy tails.
    order = np.argsort(means.x, kind="stable")
    local = np.interp(_middles(places), means.x[order], means.local[order])
    logs = np.log(weights[: 1 + has_third]) + local / 2
    stiffness = np.exp(logs - logs[0].mean()) * np.array([[1], [length**2]])[: len(logs)]
    return Shape(knots, stiffness, math.exp(logs[0].mean()) * means.row_weight * length**3)


def _thinned(knots: Array, weights: Array, means: CellMeans) -> tuple[Array, Array]:
    """Without the knots that lie closer than the local bandwidth (Silverman 1984) can resolve."""
    widths, count = np.diff(knots), len(knots) - 1
    intervals = knots[1:-1].searchsorted(means.x, "right")
    densities = np.bincount(intervals, means.weights, count) / widths / (means.curves[-1] + 1)
    bandwidths = ((weights / (densities + 1e-100)) ** np.array([[1 / 4], [1 / 6]])).max(axis=0)
    shares = np.minimum(_KNOTS_A_BANDWIDTH * widths / bandwidths + _SPARE_KNOTS / count, 1)
    totals = np.cumsum(shares)
    marks = np.floor((totals - shares / 2) * (math.ceil(totals[-1] - 1e-6) / totals[-1]))
    starts = np.append(0, np.flatnonzero(np.diff(marks)) + 1)
    kept = np.append(knots[starts], 1.0)
    return kept, np.diff(kept) / np.add.reduceat(widths / weights, starts, axis=1)  # in series


class _Ladder:
    """The means, fitted on ever more knots. `ranks` are the values of x, from 0 to 1."""

    def __init__(
        self, means: CellMeans, ranks: Array, adaptive: bool | None, has_third: bool
    ) -> None:
        self._means, self._ranks, self._curves = means, ranks, int(means.curves[-1]) + 1
        self._adaptive, self._has_third = adaptive, has_third
        self._shares = np.arange(len(ranks)) * ((1 - _EVEN) / (len(ranks) - 1)) + _EVEN * ranks
        ends = quantile_knots(ranks, min(_STRETCHES, max(len(ranks) // 4, 3)) + 1)
        self._spacing = np.log(np.diff(ends) * (len(ends) - 1))
        self._places = np.interp(_middles(ends), ranks, self._shares)
        priors = [(1, 1), _LOG_LAM, _LOG_LENGTH, _POWER, (0, _TREND_SD), *[(0, _BUMP_SD)] * _BUMPS]
        self._mean, sds = np.array(priors).T.copy()
        self._precision, self._start = sds**-2.0, self._mean[:4].copy()
        self._least_weight = means.noise / max(means.y.var(), means.noise) / _SWING

    def climb(self, most: int) -> _Candidate | None:
        """Until a doubling gains less than an edf costs, and the residuals show no more signal."""
        top, best = min(len(self._ranks) - 1, max(most - 3, 4)), None
        if len(self._ranks) > FEW_VALUES + 1:
            top = min(top, max(int(_MOST_A_CELL * len(self._means.x) / self._curves), 4))
        intervals, least = min(_FIRST_INTERVALS, top), math.inf
        while True:
            found, residuals = self._fit(intervals)
            is_better = found.loss < least - _AN_EDF
            if found.loss < least or (best and best.is_full and found.loss < math.inf):
                best, least = found, min(least, found.loss)
            products = residuals[1:] * residuals[:-1]
            has_signal = products.sum() > _SIGNAL_LEFT * math.sqrt(products @ products)
            # A zigzag through a few values shows only once each has its knot.
            is_promising = is_better or found.is_full or has_signal or self._means.scatter_df
            if intervals == top or not is_promising:
                return best
            intervals = top if 2.5 * intervals > top else 2 * intervals

    def _features(self, widths: Array) -> Array:
        """Of the log weights of the two derivatives: a constant, and then one for each prior."""
        count, typical = len(widths), self._spacing.mean()
        places = (np.arange(count)[:, None] + 0.5) / count
        kernel = np.exp(-0.5 * ((places - self._places) / _SPACING_WIDTH) ** 2)
        spacing = kernel @ self._spacing / kernel.sum(axis=1)
        gaps = np.maximum(np.log(widths * count / _GAP) - spacing, 0)
        # A weight scales as a length to the power 3 for the second derivative, and 5 for the third.
        powers, features = np.array([[3.0], [5.0]]), np.zeros((2, count, len(self._mean)))
        features[:, :, 0] = math.log(len(self._means.x) / self._curves) + powers * (typical + gaps)
        features[:, :, 1], features[1, :, 2] = 1, 2
        features[:, :, 3], features[:, :, 4:5] = powers / 3 * (spacing - typical), places - 0.5
        bumps = (places * (_BUMPS - 1) - np.arange(_BUMPS)) / _BUMP_WIDTH
        features[:, :, 5:] = np.exp(-0.5 * bumps**2)
        if self._adaptive is False:
            features[:, :, 0] += _POWER[0] * features[:, :, 3]
            features[:, :, 3] = 0
        if not self._has_third:
            features[1, :, 0], features[1, :, 1:] = -np.inf, 0
        return features

    def _fit(self, intervals: int) -> tuple[_Candidate, Array]:
        """The best penalty on these knots, and the standardised residuals."""
        means, knots, curves = self._means, self._ranks, self._curves
        if intervals < len(knots) - 1:
            knots = np.interp(np.arange(intervals + 1) / intervals, self._shares, knots)
        basis, widths = Basis(knots, 3), np.diff(knots)
        rows, stencil = basis.rows(means.x), derivative_stencil(basis, 2)
        grams = np.zeros((curves, intervals, 5, 5))
        first = rows.columns[0] + (intervals * means.curves).astype(np.uint32)
        sums = grams.reshape(-1, 5, 5)
        givens.accumulate(first, rows.values, means.weights, means.y, 0.0, (0,) * 4, sums)
        sums[0, 4, 4] += means.scatter
        above = self._ranks.searchsorted(_middles(knots))
        reaches = np.maximum(widths, self._ranks[above] - self._ranks[above - 1])
        evidence = Evidence(
            grams,
            len(means.x) + means.scatter_df - 2.0 * curves,
            means.least_noise,
            stencil,
            widths,
            self._least_weight * reaches**3,
            self._features(widths),
            self._mean,
            self._precision,
        )
        # With this Jacobian the flat prior is on the level and the slope, whatever the knots.
        padded = basis.padded_knots(3)
        jacobian = 2 * curves * (np.log(stencil[2]).sum() - math.log(padded[4] - padded[1]))

        def optimum(theta: Array) -> _Candidate:
            found = np.empty((2, intervals)), np.empty((curves, intervals + 3))
            loss, edf = maximise(evidence, theta, *found).tolist()
            loss += _AN_EDF * edf + _ADAPTING * (len(theta) > 4) - jacobian
            return _Candidate(
                loss if math.isfinite(loss) else math.inf,
                theta,
                knots,
                *found,
                edf > _FULL * curves * (intervals + 3),
            )

        # A smooth fit and one that nearly uses every knot can each be an optimum. The rough start
        # scales with the intervals, or the third derivative would smooth away what they can show.
        rough = np.array([1, -4 - 4 * math.log(intervals), -math.log(intervals), _POWER[0]])
        best = min(optimum(self._start), optimum(rough), key=lambda fit: fit.loss)
        self._start = best.theta.copy()
        if self._adaptive is not False:
            varying = optimum(np.append(best.theta, self._mean[4:]))
            best = varying if self._adaptive or varying.loss < best.loss else best
        fitted = rows.shifted(means.curves * (intervals + 3)).times(best.coefficients.ravel())
        return best, (means.y - fitted) * np.sqrt(means.weights)
