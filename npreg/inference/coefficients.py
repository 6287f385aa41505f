"""The parametric coefficients of a fit, their Wald tests, and each row's influence."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.fitting.smoother import Noise, spare
from npreg.inference.adaptation import adaptation
from npreg.inference.statistics import Statistics
from npreg.limits import MAX_MATRIX_ENTRIES
from npreg.linalg.matrices import dense
from npreg.linalg.rows import Rows
from npreg.terms.query import Query

#: Beyond so many rows times parameters, the influence on each parameter is left out.
_MOST_DFBETAS = 50_000_000

#: The test of a term of more coefficients than this iterates, at most so often.
_MOST_INVERTED, _MOST_STEPS = 200, 2000

#: A correlation matrix with an eigenvalue below this has lost a direction.
_SINGULAR = 1e-10


class Test(NamedTuple):
    df: float
    statistic: float  # F, or chi-squared if the scale is known and there are no clusters
    pvalue: float


def covariance_of(statistics: Statistics, combinations: Array) -> Array:
    """Of combinations of the design's coefficients, with all that a band would count."""
    own, block = (
        statistics.spread(statistics.smoother.coefficient_covariance, combinations),
        statistics.smoother.block,
    )
    if (learning := adaptation(statistics)) and block is not None:
        own = own + block.coefficient_covariance(combinations, learning.noise)
    return own


def wald_test(statistics: Statistics, combinations: Array, values: Array | float = 0.0) -> Test:
    """That these combinations have these values. NaN if the clusters cannot tell their
    variance: too few for so many, or each with a coefficient of its own."""
    smoother, df, wald = statistics.smoother, len(combinations), np.nan
    if not df or smoother.block is None:
        return Test(0, wald, wald)
    covariance = covariance_of(statistics, combinations)
    with np.errstate(all="ignore"):
        errors = np.sqrt(covariance.diagonal())
        scaled = (combinations @ smoother.block.coefficients - values) / errors
    if np.isfinite(scaled).all() and df < (statistics.clusters or np.inf):
        correlation = covariance / np.outer(errors, errors)
        if not statistics.clusters or np.linalg.eigvalsh(correlation)[0] > _SINGULAR:
            wald = float(scaled @ np.linalg.pinv(correlation, hermitian=True) @ scaled)
    satterthwaite = statistics.satterthwaite
    return _test(
        statistics, wald, df, satterthwaite.of_test(combinations) if satterthwaite else None
    )


def _test(statistics: Statistics, wald: float, df: int, df_resid: float | None = None) -> Test:
    pvalue = statistics.tail(wald, df, df_resid)
    return Test(df, wald / df if statistics.is_studentised else wald, pvalue)


class Coefficients:
    """Under patsy's names; NaN for an aliased one. A lone local term has none."""

    def __init__(self, statistics: Statistics) -> None:
        self._statistics, block = statistics, statistics.smoother.block
        parametric, self.values = statistics.problem.parametric, np.empty(0)
        self._map: Any = np.empty((0, 0))  # from the first of the design's coefficients
        if block is not None:
            if block.solution.means is not None:
                self._map = block.solution.means[None]
            elif block.design.parametric.terms:
                self._map = parametric.parameter_map
            self.values = self.of(block.coefficients)
            for term in block.design.parametric.terms:
                first = parametric.names.index(term.names[0])
                self.values[first + block.solution.dropped[term.label]] = np.nan
        self.names = parametric.names[: len(self.values)]
        # A factor of many levels, in a model whose covariance is that of its own design.
        self._is_large = not isinstance(self._map, np.ndarray) and block is statistics.smoother

    def of(self, coefficients: Array) -> Array:
        """From the design's, or from columns of them."""
        return self._map @ coefficients[: self._map.shape[1]]

    def combinations(self, own: Array) -> Array:
        block = self._statistics.smoother.block
        assert block is not None
        if (count := own.sum()) * block.design.width > MAX_MATRIX_ENTRIES:
            raise ValueError(
                f"the covariance of {count:,} coefficients is past the limit of "
                f"{MAX_MATRIX_ENTRIES:,} entries"
                + (
                    "; bse has its diagonal"
                    if self._is_large
                    else "; use re() for the large factor"
                )
            )
        rows = dense(self._map[np.flatnonzero(own)])
        return np.pad(rows, ((0, 0), (0, block.design.width - rows.shape[1])))

    @cached_property
    def covariance(self) -> Array:
        known, statistics = np.isfinite(self.values), self._statistics
        if not known.any():
            return np.full((len(known), len(known)), np.nan)
        own = covariance_of(statistics, self.combinations(known))
        covariance = np.full((len(known), len(known)), np.nan)
        covariance[np.ix_(known, known)] = own
        return covariance

    @cached_property
    def errors(self) -> Array:
        if not self._is_large:
            return np.sqrt(np.maximum(self.covariance.diagonal(), 0))
        block: Any = self._statistics.smoother

        def variances(noise: Noise) -> Array:
            scale, covariance = block.full_covariance(noise)
            return scale * covariance.of_rows(Rows.of(self._map))

        learning = adaptation(self._statistics)
        total = self._statistics.spread(variances) + (variances(learning.noise) if learning else 0)
        return np.sqrt(np.maximum(total, 0)) + 0 * self.values

    @cached_property
    def freedom(self) -> Array | None:
        """Of each one's t, if they differ."""
        satterthwaite = self._statistics.satterthwaite
        return satterthwaite.of_rows(Rows.of(self._map)) if satterthwaite else None

    def wald_test(self, names: tuple[str, ...]) -> Test:
        own, first = np.zeros(len(self.names), bool), self.names.index(names[0])
        own[first : first + len(names)] = True
        own &= np.isfinite(self.values)
        if self._is_large and own.sum() > _MOST_INVERTED:
            return self._large_test(np.flatnonzero(own))
        return wald_test(self._statistics, self.combinations(own))

    def _large_test(self, own: Array) -> Test:
        """By conjugate gradients. The covariance is near to diagonal plus a matrix of low rank."""
        from scipy.sparse.linalg import LinearOperator, cg

        statistics, values = self._statistics, self.values[own]
        if statistics.dependence is not None:  # too few clusters or lags for so many
            return Test(len(own), np.nan, np.nan)
        block: Any = statistics.smoother
        (scale, covariance), rows = block.full_covariance(statistics.noise), self._map[own]
        rest, shape = block.design.width - rows.shape[1], (len(own), len(own))

        def times(vector: Array) -> Array:
            return rows @ (covariance @ np.pad(rows.T @ vector, (0, rest)))[: rows.shape[1]]

        precisions = 1 / (
            rows**2 @ (1 / np.maximum(block.solution.gram.diagonal()[: rows.shape[1]], 1e-300))
        )
        guess = LinearOperator(shape, lambda vector: precisions * vector)
        solved, failed = cg(LinearOperator(shape, times), values, maxiter=_MOST_STEPS, M=guess)
        return _test(statistics, np.nan if failed else values @ solved / scale, len(own))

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
            if (block := smoother.block) and 0 < len(self.names) * len(left) <= _MOST_DFBETAS:
                known = np.isfinite(self.values)
                rows = self.combinations(known | True) * known[:, None]
                pulls = student / np.sqrt(left * whole.counts)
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
