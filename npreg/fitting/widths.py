"""Choosing the span or bandwidths of one local term."""

import math
from functools import partial
from itertools import count

import numpy as np

from npreg.arrays import Array
from npreg.fitting.criteria import Criterion
from npreg.fitting.problem import Working
from npreg.fitting.search import Choice, Path, Trace, along, minimise, solve_for_edf
from npreg.limits import EXACT_LOCAL_ROWS
from npreg.local.neighbourhoods import neighbour_count
from npreg.local.plugin import plugin_bandwidth
from npreg.local.scoring import ScoringPoints
from npreg.local.smoother import summarise
from npreg.local.solver import VALUE
from npreg.parallel import progress
from npreg.terms.local import LocalTerm


def widest(term: LocalTerm) -> Array:
    """The top of the search: all the rows, or a window a few times as wide as the data."""
    if term.options.nearest:
        return np.ones(1)
    known = term.predictors
    widths = term.polynomial(np.ones(known.dimension)).kernel_widths
    return (known.upper - known.lower) * 2.6 / widths


def choose_width(term: LocalTerm, working: Working, criterion: Criterion) -> Choice:
    if term.options.width is not None:
        return Choice({term.label: term.options.width})
    return _WidthSearch(term, working, criterion.for_local_terms()).run()


class _WidthSearch:
    """Works on the logarithms of the widths."""

    def __init__(self, term: LocalTerm, working: Working, criterion: Criterion) -> None:
        self._term, self._mean, y = term, working.mean, working.response - working.mean
        self._is_exact = term.options.exact or len(y) <= EXACT_LOCAL_ROWS
        self._points = ScoringPoints(term.predictors, working.weights, y, self._is_exact)
        self._criterion = criterion.given(working, working.sum_of_squares(y), term.size)
        self._top = np.log(widest(term))
        self._known: dict[object, tuple[float, float]] = {}
        self._lowest = math.log((term.size + 2) / len(y)) if term.options.nearest else -40.0

    def _evaluate(self, point: Array) -> tuple[float, float]:
        rows = self._term.predictors.count
        nearest = self._term.options.nearest and point[0] <= 0
        key = neighbour_count(math.exp(point[0]), rows) if nearest else point.round(12).tobytes()
        if key not in self._known:
            polynomial, criterion = self._term.polynomial(np.exp(point)), self._criterion
            points = self._points(polynomial)
            rss, edf, left_out = summarise(polynomial, points)
            if criterion.validation is not None:
                query, y, weights = criterion.validation
                predicted = polynomial.fit(points, query.points(self._term.smooth.keys))[VALUE]
                left_out = float(weights @ (y - self._mean - np.nan_to_num(predicted)) ** 2)
            loss = criterion.loss(left_out if criterion.needs_rows else rss, edf)
            self._known[key] = float(loss), edf
        return self._known[key]

    def run(self) -> Choice:
        term = self._term
        if term.options.df is not None:
            return Choice({term.label: self._for_df(term.options.df)})
        if term.options.select == "plugin" and self._criterion.validation is None:
            h = plugin_bandwidth(term.predictors, term.options.kernels[0], self._points)
            return Choice({term.label: np.array([h])})
        together = along(self._evaluate, self._top, np.ones(len(self._top)))
        path = minimise(together, self._descend(), self._tolerance(), self._criterion)
        point = self._top + path.optimum
        is_rough = path.edfs[path.best] == path.edfs[0] > path.edfs[-1]
        is_rough &= path.points[0] <= self._lowest or path.best == 0
        is_rough |= self._criterion.is_rough(path.edfs[path.best])
        if len(point) > 1:
            point = self._one_by_one(point)
        else:
            path = path._replace(points=path.points + self._top[0])
        traces = partial(self._traces, point, path)
        return Choice({term.label: np.exp(point)}, traces, rough=(term.label,) * bool(is_rough))

    def _tolerance(self) -> float:
        if not self._is_exact or len(self._top) > 1:
            return 0.02
        return 0.005 if self._term.options.nearest else 3e-5

    def _descend(self) -> Array:
        """Steps down from the widest window, until the fit is as rough as is allowed.

        On many rows the descent also ends once it has passed both the best fit so far and the
        edf that any plausible signal needs.
        """
        rows, dimension = self._term.predictors.count, self._term.predictors.dimension
        fine = 0.2 if rows <= 500 else 0.4 if self._is_exact else 0.7
        coarse = 0.35 if rows <= 500 else 0.8
        plausible = rows if rows <= 1000 else 1000 if dimension == 1 else 300
        steps, losses, edfs = [0.0], [], []
        for _ in progress(count(), None, f"choosing {self._term.label}"):
            loss, edf = self._evaluate(self._top + steps[-1])
            losses.append(loss)
            edfs.append(edf)
            is_saturated = len(edfs) > 6 and abs(edf - edfs[-3]) < 1e-7 * edf
            is_past = edf > plausible and len(losses) > 2 and min(losses[-2:]) > min(losses)
            if edf > self._criterion.edf_cap or is_past or steps[-1] <= self._lowest:
                break
            if (
                is_saturated
                and not self._term.options.nearest
                and self._parts_all_values(steps[-1])
            ):
                break
            # Wide kernel windows all give nearly the global polynomial.
            is_wide = not self._term.options.nearest and edf < 1.5 * self._term.size + 1
            is_far = len(losses) > 3 and min(losses[-3:]) > min(losses) + 10
            steps.append(
                max(
                    steps[-1] - (coarse if is_wide or is_far or is_saturated else fine),
                    self._lowest,
                )
            )
        return np.array(steps[::-1])

    def _parts_all_values(self, step: float) -> bool:
        """Whether the windows hold ties alone. Otherwise a flat edf only reflects a wide gap."""
        return bool((np.exp(self._top + step) <= self._term.predictors.least_gaps).all())

    def _one_by_one(self, point: Array) -> Array:
        for cycle in progress(range(8), None, f"choosing {self._term.label}"):
            before = point.copy()
            for axis, top in enumerate(self._top):
                offsets = np.array([-1.0, -0.5, 0, 0.5, 1, 2, 20] if cycle == 0 else [-0.2, 0, 0.2])
                grid = np.unique(np.minimum(point[axis] + offsets, top))
                line = along(self._evaluate, point, axis)
                point[axis] = minimise(line, grid, 0.005 if self._is_exact else 0.03).optimum
            if np.abs(point - before).max() < (0.01 if self._is_exact else 0.1):
                break
        return point

    def _for_df(self, wanted: float) -> Array:
        def edf(step: float) -> float:
            return self._evaluate(self._top + step)[1]

        low = -1.0
        while low > self._lowest and edf(low) < wanted:
            low -= 1
        step = solve_for_edf(edf, wanted, max(low, self._lowest), 8.0, self._term.label)
        # The edf of a span moves in jumps: take the nearer side.
        step = min(step - 1e-8, step + 1e-8, key=lambda side: abs(edf(side) - wanted))
        return np.exp(self._top + step)

    def _traces(self, point: Array, path: Path) -> list[Trace]:
        paths = [path] if len(point) == 1 else []
        for axis in range(len(paths), len(point)):
            grid = np.unique(np.minimum(point[axis] + np.arange(-3, 7) / 3, self._top[axis]))
            best = int(np.abs(grid - point[axis]).argmin())
            paths.append(Path(grid, *along(self._evaluate, point, axis)(grid), best))
        parameter = "span" if self._term.options.nearest else "h"
        labels = self._term.smooth.parameter_labels()
        return [Trace.of(p, label, parameter, self._criterion) for p, label in zip(paths, labels)]
