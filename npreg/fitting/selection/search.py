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
from npreg.fitting.selection.line import minimise
from npreg.fitting.selection.newton import descend
from npreg.linalg.solver import Slopes
from npreg.parallel import one_blas_thread, progress
from npreg.terms.options import Setting

_MOST_CYCLES = 30

#: A gain in -2 log L that is not worth another cycle.
_SLIGHT_GAIN = 1e-3

#: A search that starts from an earlier choice first looks this far to each side.
_NEARBY = np.array([-1.5, -0.3, -0.02, 0, 0.02, 0.3, 1.5])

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

    def distance(self, other: Choice) -> float:
        ratios = (v / other.values[name] for name, v in self.values.items() if v)
        return max((abs(np.log(ratio)) for ratio in ratios), default=0.0)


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
        self._dfs = {s.curve: s.df for s in settings if s.df is not None}
        self._is_line = len(settings) == 1 and self._free[0] and not objective.has_slopes

    def _loss(self, point: Array) -> float:
        return float(self._objective.evaluate(point[None])[0][0])

    def run(self, start: Array | None = None) -> Choice:
        """Without a start the search is global."""
        objective, converged = self._objective, True
        with np.errstate(divide="ignore"):
            held = np.log([np.nan if s.held is None else s.held for s in self._settings])
            point = None if start is None else np.log(start)
        if point is not None and self._is_line:
            point = self._nearby(point)
        if point is None:
            point = self._joint_scan(held)
        if not self._is_line:
            point = np.where(self._free, np.clip(point, objective.low, objective.high), point)
            point, converged = self._cycle(point, start is None)
        values = {s.name: value for s, value in zip(self._settings, np.exp(point).tolist())}
        values |= Choice.held(self._settings).values
        traces = partial(self._traces, point)
        return Choice(values, traces, converged, self._rough(point), objective)

    def _minimise(self, evaluate: Any, grid: Array, is_refined: bool) -> tuple[float, float]:
        objective = self._objective
        tolerance = objective.tolerance if is_refined else None
        found = minimise(evaluate, grid, tolerance, objective.criterion, objective.is_batched)
        self._edf = found.edf
        return found.point, found.loss

    def _nearby(self, point: Array) -> Array | None:
        objective = self._objective
        grid = np.unique(np.clip(point[0] + _NEARBY, objective.low[0], objective.high[0]))
        best, _ = self._minimise(lambda values: objective.evaluate(values[:, None]), grid, True)
        is_inside = grid[0] < best < grid[-1] or best == objective.high[0]
        return np.array([best]) if is_inside else None

    def _joint_scan(self, held: Array) -> Array:
        objective = self._objective

        def placed(steps: Array) -> Array:
            return np.where(np.isnan(held), objective.high + steps[:, None] * direction, held)

        if not self._selected:
            return np.where(np.isnan(held), (objective.low + objective.high) / 2, held)
        direction, steps = objective.joint_scan()
        is_refined = not objective.has_slopes and any(self._free)
        best, _ = self._minimise(lambda s: objective.evaluate(placed(s)), steps, is_refined)
        return placed(np.array([best]))[0]

    def _cycle(self, point: Array, is_global: bool) -> tuple[Array, bool]:
        objective, converged = self._objective, True
        for cycle in progress(range(_MOST_CYCLES), None, "choosing the smoothing"):
            before = point = self._meet_dfs(point)
            if not self._selected:
                return point, True
            if objective.has_slopes and self._free.any():
                bounds = objective.low, objective.high
                point, converged = descend(self._loss, objective.slopes, point, self._free, bounds)
            loss = settled = self._loss(point)
            for axis in self._selected:
                if is_global or not (objective.has_slopes and self._free[axis]):
                    point, loss = self._along(point, loss, axis, is_global and not cycle)
            # A df is out of date if other parameters have moved anywhere but along a plateau.
            is_stale = self._dfs and self._loss(before) - loss > _SLIGHT_GAIN**2
            if settled - loss <= _SLIGHT_GAIN and not is_stale:
                return self._meet_dfs(point), converged
        return self._meet_dfs(point), False

    def _along(self, point: Array, loss: float, axis: int, is_wide: bool) -> tuple[Array, float]:
        """Move one parameter to the best of its grid, or to a lower point of its line."""
        objective, grid = self._objective, self._settings[axis].grid

        def exactly(values: Array) -> tuple[Array, Array]:
            return objective.evaluate(on_line(point, axis, values))

        if grid is not None:
            best, found = self._minimise(exactly, grid, False)
            is_better = True
            found = found if point[axis] in grid else min(found, loss - 2 * _SLIGHT_GAIN)
        elif objective.has_slopes:
            roughly = partial(objective.line, point, axis, is_shown=False)
            best, found = self._minimise(roughly, objective.scan(point, axis), False)
            if is_better := found < loss - _SLIGHT_GAIN:
                is_better = (found := exactly(np.array([best]))[0][0]) < loss - _SLIGHT_GAIN
        else:
            values = (
                objective.scan(point, axis) if is_wide else point[axis] + _NEARBY[[0, 1, 3, 5, 6]]
            )
            values = np.unique(np.minimum(np.append(values, point[axis]), objective.high[axis]))
            best, found = self._minimise(exactly, values, True)
            is_better = found <= loss
        return (on_line(point, axis, np.array([best]))[0], found) if is_better else (point, loss)

    def _meet_dfs(self, point: Array) -> Array:
        for _ in range(_MOST_CYCLES if len(self._dfs) > 1 else 1):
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

        high, low = 8.0, 0.0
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

    def _rough(self, point: Array) -> tuple[str, ...]:
        objective, settings = self._objective, self._settings
        grids = ((j, s.grid) for j, s in enumerate(settings) if s.grid is not None)
        rough = [j for j, grid in grids if point[j] == grid[0] < grid[-1]]
        if self._selected:
            edf = self._edf if self._is_line else objective.evaluate(point[None])[1][0]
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
