"""The order in time of a model's rows, for AR(1) errors and the test of autocorrelation."""

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.fitting.problem import Timeline
from npreg.formula.frame import Frame


def time_order(frame: Frame, strict: bool = False) -> Timeline:
    """Time is a predictor of dates or durations, an index of dates, or a smooth's predictor on an
    even grid. Where it repeats, the model's factors may split the rows into separate series.

    Failing those, the rows stand in time order. With `strict`, dates that deny it are an error.
    """
    kinds = {key: frame.recipe.codings[key].kind for key in frame.predictor_keys}
    dates = {key: frame.columns[key] for key in kinds if kinds[key] in ("date", "duration")}
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and not frame.index.hasnans:
        dates["the index"] = (frame.index.asi8 - frame.index.asi8.min()).astype(float)
    grids = {
        t.keys[0]: frame.columns[t.keys[0]] for t in frame.smooths if len(t.options.predictors) == 1
    }
    factors = {key: frame.columns[key] for key in kinds if kinds[key] == "category"}
    for name, times in (dates | grids).items():
        for groups in ({}, factors) if factors else ({},):
            if (found := _series(times, list(groups.values()), name in dates)) is not None:
                return Timeline(*found, f"{name} within {', '.join(groups)}" if groups else name)
    count = len(frame.y)
    steps = np.ones(count - 1)
    for name, times in list(dates.items())[:1]:
        # Series that stand one after another begin anew where time goes back.
        gaps = np.diff(times)
        steps[gaps < 0] = np.inf
        if strict and (gaps > 0).mean() < 0.8:
            raise ValueError(
                f"ar1= needs an order in time, but {name} has repeated values. Add the factor "
                "that tells the series apart to the formula, or sort the rows by series and then "
                "by time"
            )
    return Timeline(np.arange(count), steps, "the rows")


def _series(times: Array, groups: list[Array], is_dated: bool) -> tuple[Array, Array] | None:
    """The order and the steps, if the times are distinct in each group, and dated or regular."""
    sample = slice(None, 5000)  # ties among the first rows spare a sort of them all
    if len(times) > 5000 and _series(times[sample], [g[sample] for g in groups], True) is None:
        return None
    if not is_dated and not _is_regular(np.diff(np.unique(times))):
        return None
    order = np.lexsort([times, *groups]) if groups else np.argsort(times)
    gaps = np.diff(times[order])
    continues = np.ones(len(gaps), bool)
    for group in groups:
        continues &= np.diff(group[order]) == 0
    within = gaps[continues]
    if not len(within) or within.min() <= 0:
        return None
    return order, np.where(continues, np.maximum(np.round(gaps / np.median(within)), 1), np.inf)


def _is_regular(gaps: Array) -> bool:
    if not len(gaps):
        return False
    steps = gaps / np.median(gaps)
    return bool(np.abs(steps - np.maximum(np.round(steps), 1)).max() < 0.15)
