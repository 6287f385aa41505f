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

#: A correlation matrix with an eigenvalue below this has lost a direction.
_SINGULAR = 1e-10


class Test(NamedTuple):
    df: float
    statistic: float  # F, or chi-squared if the scale is known and there are no clusters
    pvalue: float


def wald_test(statistics: Statistics, combinations: Array) -> Test:
    """That these combinations of the coefficients are 0. NaN if the clusters cannot tell their
    variance: too few for so many, or each with a coefficient of its own."""
    smoother, df, wald = statistics.smoother, len(combinations), np.nan
    if not df or smoother.block is None:
        return Test(0, wald, wald)
    covariance = statistics.spread(smoother.coefficient_covariance, combinations)
    with np.errstate(all="ignore"):
        errors = np.sqrt(covariance.diagonal())
        scaled = combinations @ smoother.block.coefficients / errors
    if np.isfinite(scaled).all() and df < (statistics.clusters or np.inf):
        correlation = covariance / np.outer(errors, errors)
        if not statistics.clusters or np.linalg.eigvalsh(correlation)[0] > _SINGULAR:
            wald = float(scaled @ np.linalg.pinv(correlation, hermitian=True) @ scaled)
    return Test(df, wald / df if statistics.is_studentised else wald, statistics.tail(wald, df))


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
            own = statistics.spread(statistics.smoother.coefficient_covariance, self.map[known])
            covariance[np.ix_(known, known)] = own
        return covariance

    @property
    def errors(self) -> Array:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))

    def wald_test(self, names: tuple[str, ...]) -> Test:
        own = np.isin(self.names, names) & np.isfinite(self.values)
        return wald_test(self._statistics, self.map[own])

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
