"""Contrasts and averages of a fit's predictions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.recipe import NewRows
from npreg.inference.functionals import Functional, functional
from npreg.inference.pooling import Pooled, of_the_mean
from npreg.inference.statistics import Statistics
from npreg.results import answers
from npreg.results.labelled import LabelledFit
from npreg.results.prediction import Prediction
from npreg.results.requests import Request, as_table, request
from npreg.terms.query import Query
from npreg.terms.validation import flag

#: Some points, and their offset.
Side = tuple[Query, Any]


def pooling(statistics: Statistics, sides: Sequence[Side], weights: Array, which: str) -> Pooled:
    is_linear = answers.is_linear(which)
    found = [functional(statistics, query, offset, is_linear) for query, offset in sides]
    return Pooled.of(found if is_linear else list(map(of_the_mean, found)), weights)


def pooled(
    fit: LabelledFit,
    sides: Sequence[Side],
    weights: Array,
    shown: Request,
    which: str,
    bias_corrected: bool = False,
    instead: Any = None,
) -> Prediction:
    """`weights` are those of one run of points. `shown` has the rows of the result. A function
    may give another average `instead`."""
    is_linear = answers.is_linear(which)
    has_link = not is_linear and fit.statistics.likelihood.family is not None
    is_mean = has_link and len(sides) == 1 and sides[0][0].is_value

    def estimates(statistics: Statistics) -> Functional:
        together = pooling(statistics, sides, weights, which)
        together = instead(together) if instead else together
        return together.linked() if is_mean else together

    return answers.with_bands(fit, shown, estimates, is_mean, None, bias_corrected)


def labelled(query: Query, index: pd.Index) -> Request:
    """For results that are not the rows of any data."""
    return Request(query, index, None)


def row_weights(fit: LabelledFit, asked: Request) -> Array:
    """The rows of the fit count as often as they were observed."""
    if not asked.query.count:
        raise ValueError("there is no complete row to average over")
    if asked.rows is None:
        return fit.statistics.likelihood.occurrences(fit.statistics.rows.whole)
    return np.ones(asked.query.count)


def contrast(
    fit: LabelledFit,
    data: tuple[Any, Any],
    which: str,
    is_average: bool,
    deriv: Any,
    exclude: Any,
    offset: Any,
    exposure: Any,
) -> Prediction:
    tables = [as_table(fit.frame, own) for own in data]
    counts = [table.count for table in tables]
    if counts[1] not in (1, counts[0]):
        raise ValueError(
            f"newdata has {counts[0]} rows, and reference {counts[1]}; it needs as many, or one"
        )
    if answers.is_linear(which) or fit.statistics.likelihood.family is None:
        # An intercept or a curve that both sides share cancels, so its level need not be named.
        exclude = [*np.atleast_1d([] if exclude is None else exclude), *_unnamed(fit, tables)]
    first, second = (request(fit, table, deriv, exclude=exclude) for table in tables)
    assert first.rows is not None and second.rows is not None
    partners = np.arange(counts[0]) % counts[1]
    complete = first.rows.complete[np.isin(partners[first.rows.complete], second.rows.complete)]
    sides = []
    for asked, wanted in ((first, complete), (second, partners[complete])):
        assert asked.rows is not None
        own = asked.rows.complete.searchsorted(wanted)
        shifts = asked.offset(fit.frame, offset, exposure) + np.zeros(asked.query.count)
        sides.append((asked.query.take(own), shifts[own]))
    shown = first._replace(query=sides[0][0], rows=NewRows(tables[0], complete, {}))
    if not flag("average", is_average):
        return pooled(fit, sides, np.ones(1), shown, which)
    return pooled(
        fit, sides, row_weights(fit, shown), labelled(shown.query, pd.Index(["average"])), which
    )


def _unnamed(fit: LabelledFit, tables: list[Any]) -> list[str]:
    """The random effects whose groups neither side names."""
    expressions = fit.frame.recipe.expressions
    return [
        term.label
        for term in fit.statistics.problem.randoms
        if not any(
            name in table for name in expressions[term.groups[-1]].columns for table in tables
        )
    ]
