"""A criterion as a function of the log lambdas of a penalised system, for any solver."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.newton import differences, stencil
from npreg.fitting.selection.search import Objective, on_line
from npreg.linalg.solver import ROUGH_MARGIN, STIFF_MARGIN, Measures, Slopes, System, Wanted
from npreg.parallel import progress

#: Spacings of a scan in log lambda: where a point costs nearly nothing, and elsewhere. The criteria
#: have no features much narrower than 1, and in a random effect's variance hardly any at all.
_FINE_STEP, _STEP = 0.7, 1.5

#: From these many coefficients on a fit is costly, and a scan has at most so many points.
_MANY, _VERY_MANY, _MOST_POINTS = 2000, 20_000, 32

#: A line is searched to these, in log lambda. The coarsest, for a costly fit that no iteration
#: waits on, moves the edf by a quarter of a percent. The next is for CV on several lambdas.
_COARSE, _MEDIUM, _FINE = 1e-2, 1e-3, 1e-5

#: An rss below this share of the total keeps too few digits for Newton's method to finish.
_FEW_DIGITS = 1e-9

#: Newton's method starts from the best of this many points.
_STARTS = 4


class WeightEffect(NamedTuple):
    """In a GLM the weights move with the coefficients b, and the log determinant (or the edf) moves
    with them, by ``gradient @ b - origin``. With this term the criterion of the working problem has
    the gradient of the Laplace approximation (Wood 2011), and so the same minimum."""

    gradient: Array
    origin: float


class LambdaObjective(Objective):
    parameter = "log_lam"
    df_stride = np.inf

    def __init__(
        self,
        system: System,
        criterion: Criterion,
        effect: WeightEffect | None,
        prediction_error: Callable[[Array], float],
    ) -> None:
        self.system, self.criterion, self._error = system, criterion, prediction_error
        self.low, self.high, self._size = system.low, system.high, len(system.moment)
        self._is_reml, self._origin = criterion.name == "reml", effect.origin if effect else 0.0
        needs_edf = not self._is_reml or criterion.is_rough(self._size)
        self._wanted = Wanted(needs_edf, self._is_reml, effect.gradient if effect else None)
        self.is_batched = system.is_batched and not criterion.needs_rows
        self.has_slopes = not criterion.needs_rows and (len(self.low) > 1 or not self.is_batched)
        self.tolerance = _MEDIUM if criterion.needs_rows and len(self.low) > 1 else _FINE
        if self._size >= _MANY and not criterion.is_iterated:
            self.tolerance = _COARSE

    def _parts(self, measures: Measures) -> tuple[Array, Array, Array]:
        """The sum of squares, the edf and the log determinants, as the criterion takes them."""
        rss, penalised_rss, edf, log_det, linear = measures
        if self._is_reml:
            return penalised_rss, edf, log_det + (linear - self._origin)
        return rss, edf + (linear - self._origin), 0 * log_det

    def _losses(self, measures: Measures, points: Array) -> tuple[Array, Array]:
        squares, edf, log_det = self._parts(measures)
        if self.criterion.needs_rows:
            fits = progress(zip(np.exp(points), squares), len(points), "CV")
            squares = np.array([self._error(lams) if rss < np.inf else rss for lams, rss in fits])
        return self.criterion.loss(squares, edf) + log_det, measures.edf

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self._losses(self.system.measure(np.exp(points), self._wanted), points)

    def line(self, point: Array, axis: int, values: Array, is_shown: bool) -> tuple[Array, Array]:
        points, wanted = (
            on_line(point, axis, values),
            self._wanted._replace(edf=self._wanted.edf or is_shown),
        )
        if values[0] < self.low[axis] or values[-1] > self.high[axis]:
            return self._losses(self.system.measure(np.exp(points), wanted), points)
        return self._losses(self.system.line(np.exp(point), axis, np.exp(values), wanted), points)

    def slopes(self, point: Array) -> Slopes:
        lams, criterion = np.exp(point), self.criterion
        if (inner := self.system.slopes(lams, self._wanted)) is None:
            return differences(self.evaluate(stencil(point))[0])
        squares, edf, _ = (
            part[0] for part in self._parts(self.system.measure(lams[None], self._wanted))
        )
        if self._is_reml:
            misfit, freedom, rest = inner.penalised_rss, inner.edf, [inner.log_det, inner.linear]
        else:
            misfit, freedom, rest = inner.rss, _total([inner.edf, inner.linear]), []
        outer = [
            _chain(criterion.misfit(squares), misfit),
            _chain(criterion.complexity(edf), freedom),
        ]
        return _total(outer + rest)

    def restricted(self, lams: Array) -> float:
        """For the REML criterion: -2 log of the restricted likelihood."""
        squares, edf, log_det = self._parts(self.system.measure(lams[None], self._wanted))
        barrier = self.criterion.complexity(edf[0])[0]
        return float(self.criterion.restricted(squares[0]) + log_det[0] + barrier)

    def is_noisy(self, point: Array) -> bool:
        rss = self.system.measure(np.exp(point[None]), self._wanted).rss[0]
        return bool(rss < _FEW_DIGITS * self.system.total)

    def may_have_basins(self, point: Array, axis: int) -> bool:
        """A variance has one, but Newton's method cannot leave the plateau on which it is 0."""
        return not self.system.is_random[axis] or point[axis] > self.high[axis] - STIFF_MARGIN / 2

    def edf(self, point: Array) -> float:
        return super().edf(point) if self._wanted.edf else 0.0

    def trace(self, point: Array, curve: str) -> float:
        return self.system.trace(np.exp(point), curve)

    def _steps(self, length: float, is_random: bool = False) -> Array:
        is_cheap = self.is_batched and self._size < _MANY
        count = 2 + int(length / (_FINE_STEP if is_cheap else _STEP * (1 + is_random)))
        if not is_cheap:
            count = min(count, _MOST_POINTS // (1 + (self._size > _VERY_MANY)))
        return np.arange(1 - count, 1) * (length / (count - 1))

    def joint_scan(self) -> tuple[Array, Array]:
        lengths = self.high - self.low
        longest = lengths.max()
        if self.has_slopes:
            return lengths / longest, np.linspace(ROUGH_MARGIN - longest, -STIFF_MARGIN, _STARTS)
        return lengths / longest, self._steps(longest)

    def scan(self, point: Array, axis: int) -> Array:
        steps = self._steps(self.high[axis] - self.low[axis], self.system.is_random[axis])
        return np.maximum(self.high[axis] + steps, self.low[axis])


def _total(parts: list[Slopes]) -> Slopes:
    return Slopes(*(sum(column[1:], column[0]) for column in zip(*parts)))


def _chain(outer: tuple[float, float, float], inner: Slopes) -> Slopes:
    """The chain rule. The root keeps the product of gradients from overflowing."""
    (_, slope, curvature), (gradient, hessian) = outer, inner
    scaled = np.sqrt(abs(curvature)) * gradient
    return Slopes(slope * gradient, slope * hessian + np.sign(curvature) * np.outer(scaled, scaled))
