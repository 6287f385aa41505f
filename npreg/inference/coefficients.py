"""The parametric coefficients of a fit, their Wald tests, and each row's influence."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.smoother import Noise, spare
from npreg.inference.statistics import Statistics
from npreg.terms.query import Query

#: Beyond so many rows times parameters, the influence on each parameter is left out.
_MOST_DFBETAS = 50_000_000


class Test(NamedTuple):
    df: float
    statistic: float  # F, or chi-squared if the scale is known
    pvalue: float


class Coefficients:
    """Under patsy's names; NaN for an aliased one. A lone local term has none."""

    def __init__(self, statistics: Statistics) -> None:
        self._statistics, block = statistics, statistics.smoother.block
        self.map = np.empty((0, 0)) if block is None else block.parameter_map
        self.names = statistics.problem.parametric.names[: len(self.map)]
        self.values = np.empty(0) if block is None else self.map @ block.coefficients

    @cached_property
    def covariance(self) -> Array:
        known, statistics = np.isfinite(self.values), self._statistics
        covariance = np.full((len(known), len(known)), np.nan)
        if known.any():
            own = statistics.smoother.coefficient_covariance(self.map[known], statistics.noise)
            covariance[np.ix_(known, known)] = own
        return covariance

    @property
    def errors(self) -> Array:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))

    def wald_test(self, names: tuple[str, ...]) -> Test:
        own = np.isin(self.names, names) & np.isfinite(self.values)
        df, errors, wald = int(own.sum()), self.errors[own], np.nan
        with np.errstate(all="ignore"):
            scaled = self.values[own] / errors
        if df and np.isfinite(scaled).all():
            correlation = self.covariance[np.ix_(own, own)] / np.outer(errors, errors)
            wald = float(scaled @ np.linalg.pinv(correlation, hermitian=True) @ scaled)
        statistic = wald / max(df, 1) if self._statistics.use_t else wald
        return Test(df, statistic, self._statistics.tail(wald, max(df, 1)))

    def influence(self) -> dict[str, Array]:
        """statsmodels' columns, with the edf for the number of parameters."""
        statistics = self._statistics
        smoother, df, whole = statistics.smoother, statistics.df_resid, statistics.rows.whole
        leverage = smoother.leverage / whole.counts
        left = spare(leverage)
        with np.errstate(all="ignore"):
            student = standard = statistics.pearson_residuals / np.sqrt(statistics.scale * left)
            if statistics.use_t:
                student = standard * np.sqrt((df - 1) / (df - standard**2))
            odds, columns = np.maximum(leverage, 0) / left, {}
            if (block := smoother.block) and 0 < len(self.map) * len(left) <= _MOST_DFBETAS:
                rows, pulls = np.nan_to_num(self.map), student / np.sqrt(left * whole.counts)
                errors = np.sqrt(block.coefficient_covariance(rows, Noise()).diagonal())
                directions = np.ascontiguousarray((block.solution.posterior @ rows.T).T)
                for name, direction, error in zip(self.names, directions, errors):
                    moves = block.working.whiten(block.design.times(Query.at(whole), direction))
                    columns[f"dfb_{name}"] = moves * pulls / error
            return columns | {
                "cooks_d": standard**2 * odds / smoother.edf,
                "standard_resid": standard,
                "hat_diag": leverage,
                "dffits_internal": standard * np.sqrt(odds),
                "student_resid": student,
                "dffits": student * np.sqrt(odds),
            }
