"""Averages over rows: of new data, of the fit in memory, or of a Dask DataFrame in one pass."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from npreg.caching import cached_property
from npreg.errors import NpregWarning
from npreg.formula.recipe import NewRows
from npreg.formula.table import Table
from npreg.inference.pooling import Pooled
from npreg.results.comparisons import Side, labelled, pooled, pooling, row_weights
from npreg.results.labelled import LabelledFit
from npreg.results.prediction import Prediction
from npreg.results.requests import Request

#: From a fit and any new data: what was asked of them, and the sides of each average by its name.
Questions = Callable[[LabelledFit, Any], tuple[Request, dict[str, list[Side]]]]


def averages(
    fit: LabelledFit, newdata: Any, questions: Questions, which: str, bias_corrected: bool
) -> dict[str, Prediction]:
    is_lazy = newdata is None and fit.is_partitioned and not fit.statistics.problem.locals
    totals = _over_partitions(fit, questions, which) if is_lazy else None
    if is_lazy:  # any one row gives the form of the answers
        assert fit.source is not None
        newdata = fit.source.data[:1]
    asked, found = questions(fit, newdata)
    weights, index, answers = row_weights(fit, asked), pd.Index(["average"]), {}
    for k, (name, sides) in enumerate(found.items()):
        known = totals and Summed.instead(*totals[k])
        shown = labelled(sides[0][0], index)
        answers[name] = pooled(fit, sides, weights, shown, which, bias_corrected, known)
    return answers


@dataclass(frozen=True, eq=False, kw_only=True)
class Summed(Pooled):
    """One average, whose value and combination of the coefficients were summed elsewhere."""

    row: Any

    @classmethod
    def instead(cls, value: float, row: Any) -> Callable[[Pooled], Pooled]:
        own: dict[str, Any] = {"values": np.array([value]), "unlinked": None, "row": row}
        return lambda like: cls(**vars(like) | own)

    @cached_property
    def _combinations(self) -> Any:
        return self.row * self.stretch[0]


def _over_partitions(fit: LabelledFit, questions: Questions, which: str) -> list[Any]:
    source: Any = fit.statistics.rows
    light, read = fit.without_rows(), source.read

    def summarise(table: pd.DataFrame, number: int) -> Any:
        if (found := read(table := table.reset_index(drop=True))) is None:
            return None
        chunk, used = found
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NpregWarning)
            sides = questions(light, NewRows(Table(table), np.asarray(used), chunk.columns))[1]
        weights = light.statistics.likelihood.occurrences(chunk)
        parts = (pooling(light.statistics, own, weights, which) for own in sides.values())
        first, size = np.zeros(1, np.intp), weights.sum()
        return size, tuple((size * own.values[0], size * own.combinations(first)) for own in parts)

    with warnings.catch_warnings():  # threads that overlap would leave each other's filter behind
        total, sums = source.partitions.reduce(summarise)
    return [(value / total, row / total) for value, row in sums]
