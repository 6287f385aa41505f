"""The chances of the levels of a categorical response, and draws of them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.inference.draws import posterior_draws
from npreg.inference.functionals import Functional
from npreg.inference.outcomes import each_predictor
from npreg.limits import MAX_MATRIX_ENTRIES
from npreg.results.labelled import LabelledFit
from npreg.results.requests import Request
from npreg.terms.query import Query
from npreg.terms.validation import whole


def chances(fit: LabelledFit, asked: Request, offset: Any) -> pd.DataFrame:
    etas = each_predictor(fit.statistics, asked.query, offset)[0]
    found = asked.spread(fit.statistics.likelihood.fitted(etas).T)
    return pd.DataFrame(found, asked.index, pd.Index(fit.levels, name=fit.response))


def _draws(fit: LabelledFit, asked: Request, offset: Any, size: Any, random: Any) -> Array:
    """[level, point, draw]. The predictors are drawn together, so each draw's chances add to 1."""
    statistics, size = fit.statistics, whole("size", size, 1, MAX_MATRIX_ENTRIES)
    etas, queries = each_predictor(statistics, asked.query, offset)
    together = replace(Query.stacked(queries), is_training=False)
    draws = posterior_draws(Functional(statistics, together, etas.ravel()), size, random)
    draws = draws.reshape(len(etas), -1)
    if statistics.likelihood.key == "ordinal":  # close thresholds may be drawn out of order
        draws[1:].sort(axis=0)
    return statistics.likelihood.fitted(draws).reshape(len(fit.levels), -1, size)


def sample(fit: LabelledFit, asked: Request, offset: Any, size: Any, random: Any) -> pd.DataFrame:
    draws = _draws(fit, asked, offset, size, random)
    tables = {k: pd.DataFrame(asked.spread(own), asked.index) for k, own in zip(fit.levels, draws)}
    return pd.concat(tables, names=[fit.response])


def simulate(fit: LabelledFit, asked: Request, offset: Any, size: Any, random: Any) -> pd.DataFrame:
    likelihood, labels = fit.statistics.likelihood, pd.Series(fit.levels)
    codes = asked.spread(likelihood.draws(_draws(fit, asked, offset, size, random), 1, 1, random))
    values = labels.reindex(np.nan_to_num(codes, nan=-1).astype(np.intp).ravel()).to_numpy()
    return pd.DataFrame(values.reshape(codes.shape), asked.index)
