"""All the coefficients of a fit, with the columns that they multiply, and hypotheses on them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.hypotheses import linear_hypothesis
from npreg.inference.coefficients import covariance_of, wald_test
from npreg.limits import MAX_MATRIX_ENTRIES
from npreg.linalg.matrices import dense
from npreg.results.labelled import LabelledFit
from npreg.results.requests import Request, request
from npreg.terms.query import VALUE, Query


class Algebra:
    """Patsy's parameters come first, and then each smooth's own coefficients."""

    def __init__(self, fit: LabelledFit) -> None:
        statistics, block = fit.statistics, fit.statistics.smoother.block
        if statistics.problem.locals or block is None:
            raise ValueError(
                f"{statistics.problem.locals[0].label} is a local term, which has no coefficients; "
                "smoother_matrix(newdata) gives its rows, and contrast() its differences"
            )
        self._fit, self._block, design = fit, block, block.design
        self._first = sum(term.size for term in design.parametric.terms)
        curves = (b for b in design.blocks.values() if b.place.start >= self._first)
        own = [f"{b.label}[{i}]" for b in curves for i in range(b.place.stop - b.place.start)]
        self.names = fit.coefficients.names + own

    def _check_size(self, rows: int, what: str) -> None:
        if rows * len(self.names) > MAX_MATRIX_ENTRIES:
            raise ValueError(
                f"a {rows:,} x {len(self.names):,} {what} is past the limit of "
                f"{MAX_MATRIX_ENTRIES:,} entries; contrast() and get_prediction() need neither"
            )

    def _from_design(self, values: Array) -> Array:
        """A lone curve carries the intercept in the design, and gives it up here."""
        parameters = self._fit.coefficients.of(values)
        level = parameters if self._block.solution.means is not None else 0
        return np.concatenate([parameters, values[self._first :] - level])

    def coefficients(self) -> pd.Series:
        return pd.Series(self._from_design(self._block.coefficients), self.names)

    def covariance(self) -> pd.DataFrame:
        self._check_size(len(self.names), "covariance")
        combinations = self._from_design(np.eye(self._block.design.width))
        return pd.DataFrame(
            covariance_of(self._fit.statistics, combinations), self.names, self.names
        )

    def design_matrix(self, newdata: Any) -> pd.DataFrame:
        asked, outcomes = request(self._fit, newdata), self._fit.outcomes("linear")
        self._check_size(len(asked.index) * len(outcomes), "design")
        tables = {k: self._design_matrix(asked, own.outcome or 0) for k, own in outcomes.items()}
        return tables[None] if None in tables else pd.concat(tables, names=[self._fit.response])

    def _design_matrix(self, asked: Request, predictor: int) -> pd.DataFrame:
        query, parts = Query(asked.query.columns, asked.query.count, from_zero=True), []
        for term in self._fit.frame.parametric.terms:
            rows: Any = term.rows(query, *VALUE)
            parts.append(
                dense(rows.to_sparse(term.size) @ term.coding) * (term.predictor == predictor)
            )
        design = self._block.design.of(predictor)
        parts.append(design.rows(asked.query).to_sparse(design.width)[:, self._first :].toarray())
        return pd.DataFrame(asked.spread(np.hstack(parts)), asked.index, self.names)


def _restrictions(fit: LabelledFit, hypothesis: Any) -> tuple[Array, Array]:
    """Combinations of the design's coefficients, and the values that they are said to have."""
    coefficients = fit.coefficients
    if not coefficients.names:
        raise ValueError("the fit has no params to test; see terms, or contrast()")
    matrix, values = linear_hypothesis(coefficients.names, hypothesis)
    is_used: Any = matrix.any(axis=0)
    if (is_aliased := is_used & np.isnan(coefficients.values)).any():
        raise ValueError(
            f"{coefficients.names[is_aliased.argmax()]} is aliased, and has no estimate"
        )
    return matrix[:, is_used] @ coefficients.combinations(is_used), values


def t_test(fit: LabelledFit, hypothesis: Any) -> Any:
    from statsmodels.stats.contrast import ContrastResults

    statistics, (rows, values) = fit.statistics, _restrictions(fit, hypothesis)
    block, satterthwaite = statistics.smoother.block, statistics.satterthwaite
    assert block is not None
    effects = rows @ block.coefficients
    errors = np.sqrt(covariance_of(statistics, rows).diagonal())
    found = {"effect": effects, "sd": errors}
    if not statistics.is_studentised:
        return ContrastResults(statistic=(effects - values) / errors, distribution="norm", **found)
    df = satterthwaite.of_combinations(rows) if satterthwaite else statistics.df_inference
    return ContrastResults(t=(effects - values) / errors, df_denom=df, **found)


def joint_test(fit: LabelledFit, hypothesis: Any, use_f: bool) -> Any:
    from statsmodels.stats.contrast import ContrastResults

    statistics, (rows, values) = fit.statistics, _restrictions(fit, hypothesis)
    if np.linalg.matrix_rank(rows / np.abs(rows).max(axis=0).clip(1e-300)) < len(rows):
        raise ValueError("some of these restrictions follow from the others; leave them out")
    df, statistic, _ = wald_test(statistics, rows, values)
    wald, satterthwaite = (
        statistic * (df if statistics.is_studentised else 1),
        statistics.satterthwaite,
    )
    if not use_f:
        return ContrastResults(
            chi2=wald, statistic=wald, df_denom=df, distribution="chi2", distargs=(df,)
        )
    left = satterthwaite.of_test(rows) if satterthwaite else statistics.df_inference
    return ContrastResults(F=wald / df, df_denom=left, df_num=df)
