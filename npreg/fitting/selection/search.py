"""The one search for smoothing parameters: held, tied to a df, on a grid, or free.

It works on their logarithms. It scans from rough to smooth with all of them together, descends by
Newton's method if the objective has derivatives, and then scans along each for a better basin.
Without derivatives those scans are refined, and make a coordinate descent.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.fitting.selection.criteria import Criterion
from npreg.fitting.selection.line import Found, minimise
from npreg.fitting.selection.newton import descend
from npreg.linalg.solver import Slopes
from npreg.parallel import one_blas_thread, progress
from npreg.terms.options import Setting

_MOST_CYCLES = 30

#: A gain in -2 log L that is not worth another cycle.
_SLIGHT_GAIN = 1e-3

#: A search that starts from an earlier choice first looks this far to each side.
_NEARBY = np.array([-1.5, -0.3, 0, 0.3, 1.5])

#: A df may be sought this far, in log units, past the smooth end of the range.
_PAST_THE_END = 8.0

#: A df this near to the end of its range is that end; and several are met to this in log lambda.
_DF_SLACK, _DF_SETTLED = 0.02, 1e-5


class Trace(NamedTuple):
    """The candidates for one smoothing parameter, with any others at their chosen values."""

    label: str
    parameter: str  # "log_lam", "span" or "h"
    criterion: str
    values: Array
    edfs: Array
    scores: Array
    chosen: int


@dataclass(frozen=True, eq=False)
class Choice:
    values: dict[str, float]  # by the name of each lambda, span or bandwidth
    traces: Callable[[], list[Trace]] = list
    converged: bool = True
    rough: tuple[str, ...] = ()  # the terms whose search ended at the rough end of its range
    objective: Any = field(default=None, repr=False)  # what was searched, if anything was

    @classmethod
    def held(cls, settings: list[Setting]) -> Choice:
        return cls({s.name: s.held for s in settings if s.held is not None})


class Objective(ABC):
    """A criterion as a function of a point: the logarithms of the smoothing parameters."""

    criterion: Criterion
    parameter: str
    low: Array
    high: Array
    tolerance: float  # to which a line is searched
    has_slopes = False
    is_batched = False  # whether several points cost little more than one
    df_stride: float  # by which to step down from `high` in search of a df

    @abstractmethod
    def evaluate(self, points: Array) -> tuple[Array, Array]:
        """The loss and the edf at each point."""

    def line(self, point: Array, axis: int, values: Array, is_shown: bool) -> tuple[Array, Array]:
        """The same along one axis, by a short cut if there is one."""
        return self.evaluate(on_line(point, axis, values))

    def slopes(self, point: Array) -> Slopes:
        raise NotImplementedError

    @abstractmethod
    def trace(self, point: Array, curve: str) -> float:
        """Of one curve's smoother, its constant included."""

    @abstractmethod
    def joint_scan(self) -> tuple[Array, Array]:
        """A direction from `high`, and the steps along it, at most 0, that the first scan takes."""

    @abstractmethod
    def scan(self, point: Array, axis: int) -> Array:
        """The values that a scan along one axis tries."""

    def is_noisy(self, point: Array) -> bool:
        """Whether the fit is so near to perfect that rounding hides the loss's slope."""
        return False

    def may_have_basins(self, point: Array, axis: int) -> bool:
        """Whether a scan along an axis could improve on a local minimum."""
        return True

    def edf(self, point: Array) -> float:
        """Or 0, if it is known to be far from rough."""
        return float(self.evaluate(point[None])[1][0])

    def has_run_out(self, edf: float) -> bool:
        """Whether a fit of this edf is as rough as any that could be tried."""
        return False


def on_line(point: Array, axis: int, values: Array) -> Array:
    return np.where(np.arange(len(point)) == axis, values[:, None], point)


class Search:
    def __init__(self, objective: Objective, settings: list[Setting]) -> None:
        self._objective, self._settings = objective, settings
        self._selected = [j for j, setting in enumerate(settings) if setting.is_selected]
        self._free = np.array([s.is_selected and s.grid is None for s in settings])
        self._grids = {j: s.grid for j, s in enumerate(settings) if s.grid is not None}
        self._dfs = {s.curve: s.df for s in settings if s.df is not None}
        self._is_line = len(settings) == 1 and self._free[0] and not objective.has_slopes

    def _loss(self, point: Array) -> float:
        return float(self._objective.evaluate(point[None])[0][0])

    def run(self, start: Array | None = None) -> Choice:
        """From the values of an earlier choice. Without them the search is global."""
        objective, converged, edf = self._objective, True, None
        with np.errstate(divide="ignore"):
            held = np.log([np.nan if s.held is None else s.held for s in self._settings])
            point = None if start is None else np.log(start)
        if objective.criterion.slack == np.inf and not self._dfs:
            point, edf = self._joint_scan(held) if point is None else (point, 0.0)
        elif self._is_line:
            point, edf = self._on_one_line(point)
        else:
            point = self._joint_scan(held)[0] if point is None else point
            point = np.where(self._free, np.clip(point, objective.low, objective.high), point)
            point, converged = self._cycle(point, start is None)
            converged = converged or objective.is_noisy(point)
        values = {s.name: value for s, value in zip(self._settings, np.exp(point).tolist())}
        values |= Choice.held(self._settings).values
        rough = self._rough(point, edf)
        return Choice(values, partial(self._traces, point), converged, rough, objective)

    def _minimise(self, evaluate: Any, grid: Array, is_refined: bool) -> Found:
        objective = self._objective
        tolerance = objective.tolerance if is_refined else None
        return minimise(evaluate, grid, tolerance, objective.criterion, objective.is_batched)

    def _near(self, point: Array, axis: int) -> Array:
        bounds = self._objective.low[axis], self._objective.high[axis]
        return np.unique(np.clip(point[axis] + _NEARBY, *bounds))

    def _on_one_line(self, start: Array | None) -> tuple[Array, float]:
        if start is not None:
            grid, evaluate = self._near(start, 0), self._objective.evaluate
            found = self._minimise(lambda values: evaluate(values[:, None]), grid, True)
            if grid[0] < found.point < grid[-1] or found.point == self._objective.high[0]:
                return np.array([found.point]), found.edf
        return self._joint_scan(np.array([np.nan]))

    def _joint_scan(self, held: Array) -> tuple[Array, float]:
        objective = self._objective
        if not self._selected:
            return np.where(np.isnan(held), (objective.low + objective.high) / 2, held), 0.0
        direction, steps = objective.joint_scan()

        def placed(steps: Array) -> Array:
            return np.where(np.isnan(held), objective.high + steps[:, None] * direction, held)

        is_refined = not objective.has_slopes and any(self._free)
        found = self._minimise(lambda steps: objective.evaluate(placed(steps)), steps, is_refined)
        return placed(np.array([found.point]))[0], found.edf

    def _cycle(self, point: Array, is_global: bool) -> tuple[Array, bool]:
        objective, converged = self._objective, True
        for axis, grid in self._grids.items():
            point[axis] = grid[np.abs(grid - point[axis]).argmin()]
        for cycle in progress(range(_MOST_CYCLES), None, "choosing the smoothing"):
            before = point = self._meet_dfs(point)
            if not self._selected:
                return point, True
            if objective.has_slopes and self._free.any():
                limits = (objective.low, objective.high), objective.criterion.slack
                point, converged = descend(self._loss, objective.slopes, point, self._free, *limits)
                if not is_global and all(self._free[self._selected]) and not self._dfs:
                    return point, converged
            loss = settled = self._loss(point)
            for axis in self._selected:
                is_open = is_global and objective.may_have_basins(point, axis)
                if is_open or not (objective.has_slopes and self._free[axis]):
                    point, loss = self._along(point, loss, axis, is_global and not cycle)
            # A df is out of date if other parameters have moved anywhere but along a plateau.
            is_stale = self._dfs and self._loss(before) - loss > _SLIGHT_GAIN**2
            if settled - loss <= _SLIGHT_GAIN and not is_stale:
                return self._meet_dfs(point), converged
        return self._meet_dfs(point), False

    def _along(self, point: Array, loss: float, axis: int, is_wide: bool) -> tuple[Array, float]:
        """Move one parameter to the best of its grid, or to a lower point of its line."""
        objective = self._objective

        def exactly(values: Array) -> tuple[Array, Array]:
            return objective.evaluate(on_line(point, axis, values))

        if axis in self._grids:
            value, found, _ = self._minimise(exactly, self._grids[axis], False)
        elif objective.has_slopes:  # only another basin is of interest
            roughly = partial(objective.line, point, axis, is_shown=False)
            value, found, _ = self._minimise(roughly, objective.scan(point, axis), False)
            if found < loss - _SLIGHT_GAIN:
                found = exactly(np.array([value]))[0][0]
            found = found if found < loss - _SLIGHT_GAIN else np.inf
        else:
            grid = objective.scan(point, axis) if is_wide else self._near(point, axis)
            value, found, _ = self._minimise(exactly, np.union1d(grid, point[[axis]]), True)
        return (
            (on_line(point, axis, np.array([value]))[0], found) if found <= loss else (point, loss)
        )

    def _meet_dfs(self, point: Array) -> Array:
        for _ in range(_MOST_CYCLES if len(self._dfs) > 1 else len(self._dfs)):
            before = point
            for curve, df in self._dfs.items():
                point = self._meet_df(point, curve, df)
            if np.allclose(point, before, rtol=0, atol=_DF_SETTLED):
                break
        return point

    def _meet_df(self, point: Array, curve: str, wanted: float) -> Array:
        """The parameters of one curve move together, and may go a little past their range."""
        from scipy.optimize import brentq

        objective, own = self._objective, np.array([s.curve == curve for s in self._settings])
        lengths = objective.high - objective.low
        lowest = -lengths[own].max()

        def placed(step: float) -> Array:
            return np.where(own, objective.high - step * lengths / lowest, point)

        def excess(step: float) -> float:
            return objective.trace(placed(step), curve) - wanted

        high, low = _PAST_THE_END, 0.0
        while (most := excess(low := max(low - objective.df_stride, lowest))) < 0 and low > lowest:
            pass
        least = excess(high)
        if least > _DF_SLACK or most < -_DF_SLACK:
            bound = (
                f"at least {least + wanted:.2f}" if least > 0 else f"at most {most + wanted:.2f}"
            )
            raise ValueError(
                f"{curve}: df={wanted:g} is out of reach; here this term's df is {bound}"
            )
        if not least < 0 < most:
            return placed(high if least >= 0 else low)
        step = brentq(excess, low, high, xtol=1e-9)
        # The edf of a span moves in jumps: take the nearer side.
        return placed(min(step - 1e-8, step + 1e-8, key=lambda side: abs(excess(side))))

    def _rough(self, point: Array, edf: float | None) -> tuple[str, ...]:
        objective, settings = self._objective, self._settings
        rough = [j for j, grid in self._grids.items() if point[j] == grid[0] < grid[-1]]
        if self._selected:
            edf = objective.edf(point) if edf is None else edf
            if objective.criterion.is_rough(edf) or objective.has_run_out(edf):
                rough.append(
                    max(self._selected, key=lambda j: objective.trace(point, settings[j].curve))
                )
        return tuple(dict.fromkeys(settings[j].term for j in rough))

    @one_blas_thread
    def _traces(self, point: Array) -> list[Trace]:
        objective, criterion, traces = self._objective, self._objective.criterion, []
        for axis in progress(self._selected, len(self._selected), "profiles"):
            setting = self._settings[axis]
            grid = objective.scan(point, axis) if setting.grid is None else setting.grid
            values = np.union1d(grid, point[[axis]])
            losses, edfs = objective.line(point, axis, values, is_shown=True)
            shown = values if objective.parameter == "log_lam" else np.exp(values)
            scores, chosen = criterion.score(losses, edfs), int(values.searchsorted(point[axis]))
            names = setting.name, objective.parameter, criterion.title
            traces.append(Trace(*names, shown, edfs + criterion.other_edf, scores, chosen))
        return traces
