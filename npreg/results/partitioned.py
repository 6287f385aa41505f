"""A row's answer, for each row of a Dask DataFrame."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import pandas as pd

from npreg.formula.partitions import Partitions, no_rows
from npreg.results.labelled import LabelledFit


def lazily(fit: LabelledFit, data: Any, answer: Callable[[LabelledFit, Any], Any]) -> Any:
    """A Dask Series or DataFrame. Only the model's columns are read. With no `data`, it is for
    the rows of the fit."""
    frame, light, source = fit.frame, fit.without_rows(), cast(Any, fit.statistics.rows)
    if data is None:
        data = source.used()
    shifts = frame.recipe.offset_column, frame.recipe.exposure_column
    data = data[[k for k in data.columns if k in {*frame.sources, *frame.predictor_keys, *shifts}]]
    # No rows give the type of the answer, and find a missing column or a bad option at once.
    like = answer(light, pd.DataFrame(np.nan, no_rows(data).index, data.columns))
    return Partitions(data).map(lambda table: answer(light, table) if len(table) else like, like)
