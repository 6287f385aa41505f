"""The order in time of a model's rows, for AR(1) errors and the test of autocorrelation."""

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.frame import Frame


def time_order(frame: Frame) -> tuple[Array, Array, str]:
    """The order, the whole steps from each row to the next, and the name of what gave it.

    Time is the first of these without ties: a predictor of dates or durations, an index of dates,
    a smooth's predictor that lies on an even grid. Failing those, the rows stand in time order.
    """
    recipe = frame.recipe
    kinds = {key: recipe.codings[key].kind for key in frame.predictor_keys}
    times = [(key, frame.columns[key], True) for key in kinds if kinds[key] in ("date", "duration")]
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and not frame.index.hasnans:
        stamps = frame.index.asi8
        times.append(("the index", (stamps - stamps.min()).astype(float), True))
    grids = [term.options.predictors[0] for term in frame.smooths if len(term.keys) == 1]
    for name, values, is_time in times + [(key, frame.columns[key], False) for key in grids]:
        gaps = np.diff(np.sort(values))
        if gaps.min() > 0:
            steps = gaps / np.median(gaps)
            whole = np.maximum(np.round(steps), 1)
            if is_time or np.abs(steps - whole).max() < 0.15:
                return np.argsort(values), whole, name
    count = len(frame.y)
    return np.arange(count), np.ones(count - 1), "the rows"
