"""The search for all the lambdas of a dense block: held, tied to a df, on a grid, or free."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from npreg.arrays import Array
from npreg.fitting.criteria import Criterion
from npreg.fitting.newton import Objective, Tilt, descend
from npreg.fitting.parametrisation import Curve, Parametrisation
from npreg.fitting.search import Path, Trace, along, minimise, solve_for_edf
from npreg.linalg.dense import DenseFit, DenseSystem
from npreg.parallel import one_blas_thread, progress
from npreg.terms.spline import SplineTerm

#: lambda = 0 is taken as a limit: this much penalty picks the smoothest least-squares fit.
_VANISHING_PENALTY = 1e-9


class Ranges:
    """For each log lambda, bounds that move with the units of x and of the weights."""

    def __init__(self, system: DenseSystem, curves: list[Curve]) -> None:
        count = len(system.penalties)
        self._ladders = [np.empty(0)] * count
        for curve in curves:
            for j in curve.lams:
                information = system.gram.diagonal()[curve.coordinates].mean() or 1.0
                roughness = np.unique(system.penalties[j][system.penalties[j] > 0])
                self._ladders[j] = np.log(information / roughness)
        onsets = np.array([ladder[-1] for ladder in self._ladders])
        self.vanishing = onsets + np.log(_VANISHING_PENALTY)
        self.low = onsets - 9
        self.high = np.array([ladder[0] for ladder in self._ladders]) + 16

    def leaving(self, directions: int) -> Array:
        """Log lambdas that leave each penalty about this many directions unshrunk."""
        return np.array([ladder[min(directions, len(ladder)) - 1] for ladder in self._ladders])

    @property
    def most_directions(self) -> int:
        return max(map(len, self._ladders))


class LambdaSearch:
    def __init__(
        self,
        coordinates: Parametrisation,
        system: DenseSystem,
        criterion: Criterion,
        tilt: Tilt | None,
        prediction_error: Callable[[DenseFit], float],
    ) -> None:
        self._system, self._coordinates, self._error = system, coordinates, prediction_error
        self._criterion = criterion
        guide = (
            replace(criterion, name="gcv", validation=None) if criterion.needs_rows else criterion
        )
        self.objective = Objective(system, guide, tilt)
        self._curves = [curve for curve in coordinates.curves if len(curve.lams)]
        self._ranges = Ranges(system, self._curves)
        count = len(system.penalties)
        self._held = np.full(count, np.nan)
        self._free = np.zeros(count, bool)
        self._grids: dict[int, Array] = {}
        self._labels: list[str] = []
        for term in dict.fromkeys(curve.term for curve in self._curves):
            assert isinstance(term, SplineTerm)
            places = np.concatenate([curve.lams for curve in self._curves if curve.term is term])
            self._labels += term.smooth.parameter_labels()
            if (lams := term.held_lams()) is not None:
                self._held[places] = np.log(
                    np.clip(lams, least := np.exp(self._ranges.vanishing[places]), 1e100 * least)
                )
            elif term.options.log_lam is not None:
                self._grids |= dict.fromkeys(places.tolist(), term.options.log_lam)
            else:
                self._free[places] = term.options.df is None
        self._selected = sorted([*np.flatnonzero(self._free).tolist(), *self._grids])
        self._has_df = any(curve.term.options.df is not None for curve in self._curves)

    def run(self, start: Array | None) -> tuple[Array, bool]:
        """The log lambdas, and whether they converged. Without a start the search is global."""
        ranges = self._ranges
        if start is None:
            point = self._best_start()
        else:
            point = np.where(self._free, np.clip(start, ranges.low, ranges.high), start)
            point = np.where(np.isnan(self._held), point, self._held)
        converged = True
        for _ in progress(range(30), None, "choosing lambda"):
            before = point = self._meet_dfs(point)
            if self._free.any():
                point, converged = descend(
                    self.objective, point, self._free, ranges.low, ranges.high
                )
            if self._criterion.needs_rows:
                return self._by_prediction(point), True
            settled = point
            for j in self._selected if start is None else self._grids:
                point = self._jump(point, j)
            unsettled = (
                self._has_df and np.abs(point - before)[self._shapes_fit(point)].max() > 1e-3
            )
            if point is settled and not unsettled:
                return self._meet_dfs(point), converged
        return self._meet_dfs(point), False

    def _shapes_fit(self, point: Array) -> Array:
        return ~self._free | (point < self._ranges.high - 8)

    def _best_start(self) -> Array:
        ladder = 3 ** np.arange(1 + int(np.log(self._ranges.most_directions) / np.log(3)))
        starts = [
            np.where(np.isnan(self._held), self._ranges.leaving(rung), self._held)
            for rung in ladder.tolist()
        ]
        if not self._selected:
            return starts[0]
        return min(starts, key=lambda start: self.objective.at(start)[0])

    def _grid(self, j: int, step: float) -> Array:
        low, high = self._ranges.low[j], self._ranges.high[j]
        return self._grids.get(j, np.linspace(low, high, 2 + int((high - low) / step)))

    def _jump(self, point: Array, j: int) -> Array:
        """Move one lambda to its grid, or to another basin if that is lower."""
        grid = self._grids.get(
            j, np.linspace(*(self._ranges.low[j] + 6, self._ranges.high[j] - 11), 9)
        )
        losses, _ = along(lambda vector: (self.objective.at(vector)[0], 0), point, j)(grid)
        if j in self._grids:
            stay = grid[np.argmin(losses)] == point[j]
        else:
            stay = losses.min() > self.objective.at(point)[0] - 1e-3
        return (
            point if stay else np.where(np.arange(len(point)) == j, grid[np.argmin(losses)], point)
        )

    def _meet_dfs(self, point: Array) -> Array:
        curves = [curve for curve in self._curves if curve.term.options.df is not None]
        for _ in range(30 if len(curves) > 1 else 1):
            before = point
            for curve in curves:
                point = self._meet_df(point, curve)
            if np.abs(point - before).max(initial=0) < 1e-5:
                break
        return point

    def _meet_df(self, point: Array, curve: Curve) -> Array:
        """The margins of a tensor product move together."""
        ranges, places = self._ranges, curve.lams
        # The trace of a term's smoother includes the polynomial parts that other terms took.
        given_up = curve.term.curve_size - len(curve.coordinates)

        def placed(share: float) -> Array:
            moved = point.copy()
            moved[places] = ranges.low[places] + share * (ranges.high - ranges.low)[places]
            return moved

        def edf(share: float) -> float:
            edfs = DenseFit(self._system, np.exp(placed(share))).edfs
            return float(edfs[curve.coordinates].sum()) + given_up

        return placed(solve_for_edf(edf, curve.term.options.df or 0, -0.1, 1.2, curve.label))

    def _evaluate(self, point: Array) -> tuple[float, float]:
        loss, fit = self.objective.at(point)
        if fit is None:
            return np.inf, 0.0
        edf = float(fit.edfs.sum())
        if self._criterion.needs_rows:
            loss = float(self._criterion.loss(self._error(fit), edf))
        return loss, edf

    def _by_prediction(self, point: Array) -> Array:
        """CV has no cheap derivatives: search one lambda at a time, from GCV's choice."""
        point = point.copy()
        for cycle in progress(range(10), None, "CV"):
            gain = self._evaluate(point)[0]
            for j in self._selected:
                grid = (
                    self._grid(j, 2.0)
                    if cycle == 0 or j in self._grids
                    else point[j] + np.arange(-1, 2)
                )
                tolerance = None if j in self._grids else 1e-3
                line = along(self._evaluate, point, j)
                point[j] = minimise(line, grid, tolerance, self._criterion).optimum
            point = self._meet_dfs(point)
            if len(self._selected) < 2 or (cycle and gain - self._evaluate(point)[0] < 1e-3):
                break
        return point

    def rough_terms(self, point: Array, fit: DenseFit) -> tuple[str, ...]:
        criterion = self._criterion
        at_cap = criterion.is_rough(len(fit.coefficients)) and criterion.is_rough(fit.edfs.sum())
        rough = [j for j, grid in self._grids.items() if point[j] == grid[0] < grid[-1]]
        if at_cap and self._selected:
            selected = [curve for curve in self._curves if curve.lams[0] in self._selected]
            rough.append(max(selected, key=lambda curve: fit.edfs[curve.coordinates].sum()).lams[0])
        return tuple(curve.term.label for curve in self._curves if set(curve.lams) & set(rough))

    @one_blas_thread
    def traces(self, point: Array) -> list[Trace]:
        traces = []
        for j in progress(self._selected, len(self._selected), "profiles"):
            grid = np.union1d(self._grid(j, 1.5), [point[j]])
            path = Path(
                grid, *along(self._evaluate, point, j)(grid), int(grid.searchsorted(point[j]))
            )
            traces.append(Trace.of(path, self._labels[j], "log_lam", self._criterion))
        return traces
