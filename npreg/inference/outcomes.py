"""Questions about one outcome of a categorical fit, as mixtures of its linear predictors."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.inference.statistics import Statistics
from npreg.terms.query import VALUE, PartialDerivative, Query

#: The step in the predictors for differences of a chance's slopes.
_STEP = 1e-5


def each_predictor(statistics: Statistics, query: Query, offset: Any) -> tuple[Array, list[Query]]:
    """Their values, a row each, and the query of each."""
    block, count = statistics.smoother.block, statistics.problem.parametric.predictors
    assert block is not None
    query = replace(query, outcome=None)
    etas = np.array([block.of(j).predict(query) for j in range(count)])
    etas[0] += offset * query.is_value
    units = np.broadcast_to(np.eye(count)[:, :, None], (count, *etas.shape))
    return etas, [replace(query, loads=(unit,) * len(query.derivatives)) for unit in units]


def of_outcome(
    statistics: Statistics, query: Query, offset: Any, is_linear: bool
) -> tuple[Query, Array]:
    """The delta method's query, and the values: of a linear predictor, of a level's log odds, or of
    the slope of its chance."""
    likelihood: Any = statistics.likelihood
    outcome, bare = query.outcome, replace(query, outcome=None)
    assert outcome is not None
    if is_linear:  # beside thresholds, it has no intercept to make up for the centring
        bare = replace(bare, from_zero=query.from_zero or likelihood.is_ordered)
        etas, queries = each_predictor(statistics, bare, offset)
        return queries[outcome], etas[outcome]
    etas = each_predictor(statistics, replace(bare, derivatives=VALUE), offset)[0]
    if query.is_value:
        values, loads = likelihood.log_odds(etas, outcome)
        return replace(bare, loads=(loads,)), values

    def gradient(at: Array) -> Array:
        return likelihood.fitted(at)[outcome] * likelihood.slopes(at, outcome)

    rates, loads = each_predictor(statistics, bare, 0.0)[0], gradient(etas)
    steps = _STEP / np.maximum(np.abs(rates).max(axis=0), 1e-300)
    bends = (gradient(etas + steps * rates) - gradient(etas - steps * rates)) / (2 * steps)
    moved = replace(
        bare,
        derivatives=(*query.derivatives, PartialDerivative({})),
        loads=(*[loads] * len(query.derivatives), bends),
    )
    return moved, (loads * rates).sum(axis=0)
