"""The response against one predictor, with the others averaged over: a table for a figure."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.inference.functionals import functional
from npreg.inference.pooling import of_the_mean
from npreg.results import answers
from npreg.results.comparisons import labelled, pooled
from npreg.results.labelled import LabelledFit
from npreg.results.requests import request
from npreg.results.scenarios import (
    changed_keys,
    is_factor,
    keys_of,
    observed,
    offsets,
    scenarios,
    shifting,
)
from npreg.terms.validation import is_sequence, whole

#: A grid has so many points for each degree of freedom, within these bounds.
_POINTS_A_DF, _POINTS = 6, (100, 1000)

#: The others are averaged over enough rows to make so many points in all; with a local term, fewer.
_MOST_POINTS, _MOST_LOCAL_POINTS, _LEAST_ROWS = 1_000_000, 20_000, 20

#: A number with more distinct values than this stands, as by=, for these quantiles.
_FEW_VALUES, _QUANTILES = 8, [0.1, 0.5, 0.9]

_MOST_CURVES = 100


def effects(
    fits: Mapping[Any, LabelledFit],
    x: Any,
    by: Any,
    at: Any,
    deriv: Any,
    levels: Any = None,
    which: str = "mean",
    alpha: float = 0.05,
    simultaneous: bool = False,
) -> dict[Any, pd.DataFrame]:
    """At the same points for each of a fit's `outcomes`, or of several quantiles."""
    fit = max(fits.values(), key=lambda own: own.statistics.smoother.edf)
    if not isinstance(at := {} if at is None else at, Mapping):
        raise ValueError("at= is a dict of values by column, such as {'age': 40}")
    if x == by or (
        levels is not None and (by is None or not is_sequence(levels) or len(levels) != 2)
    ):
        raise ValueError("by= must be another column than x, and levels= two of its values")
    if whole("deriv", deriv, 0, 3) and x in shifting(fit):
        raise ValueError(
            f"{x} is also the offset or exposure, so its slope has two meanings; see contrast()"
        )
    held = {name: value for name, value in at.items() if name not in (x, by)}
    if several := [name for name, value in held.items() if is_sequence(value)]:
        raise ValueError(f"at= holds {several[0]} at one value; for several, make it by= as well")
    values = [None] if by is None else list(_by_values(fit, by, at) if levels is None else levels)
    if len(values) > _MOST_CURVES:
        raise ValueError(f"{by} has {len(values):,} levels; name some in at=, or see plot()")
    grids = [_grid(fit, x, at, by, [value] if levels is None else values) for value in values]
    settings = [
        pd.DataFrame({x: grid, **({} if by is None else {by: value}), **held})
        for grid, value in zip(grids, values)
    ]
    curves = [[own] for own in settings] if levels is None else [settings]
    budget = sum(map(len, settings))
    names = [x] if by is None or levels is not None else [x, by]
    places = pd.concat([sides[0][names] for sides in curves], ignore_index=True)
    for name in names:
        if isinstance(dtype := observed(fit, name).dtype, pd.CategoricalDtype):
            places[name] = places[name].astype(dtype)

    def table(own: LabelledFit) -> pd.DataFrame:
        found = (_curve(own, sides, deriv, which, budget) for sides in curves)
        tables = [prediction.summary_frame(alpha, simultaneous) for prediction in found]
        bands = pd.concat(tables, ignore_index=True).iloc[:, :4]
        return pd.concat([places.rename(columns={k: f"Q({k!r})" for k in bands}), bands], axis=1)

    return {label: table(own) for label, own in fits.items()}


def _distinct(values: pd.Series) -> pd.Series:
    return values.drop_duplicates().sort_values(ignore_index=True)


def _by_values(fit: LabelledFit, by: Any, at: Mapping[Any, Any]) -> Any:
    values = observed(fit, by)
    if by in at:
        return at[by] if is_sequence(at[by]) else [at[by]]
    if is_factor(fit, by) or values.nunique() <= _FEW_VALUES:
        return _distinct(values)
    return _distinct(values.quantile(_QUANTILES, interpolation="nearest"))


def _grid(fit: LabelledFit, x: Any, at: Mapping[Any, Any], by: Any, levels: list[Any]) -> Any:
    """Over the range that these levels share, so that no curve runs far beyond its own rows."""
    values = observed(fit, x)
    if x in at:
        return pd.Series(at[x]).array
    if is_factor(fit, x) or values.dtype.kind not in "iufMm":
        return _distinct(values).array
    low, high = values.min(), values.max()
    if by is not None and is_factor(fit, by):
        ends = values.groupby(observed(fit, by), observed=True).agg(["min", "max"]).reindex(levels)
        if ends["min"].max() < ends["max"].min():
            low, high = ends["min"].max(), ends["max"].min()
    # Only the terms in x bend along it, and a surface shares its edf among its directions.
    keys, curves = set(keys_of(fit, x)), fit.statistics.smoother.curves
    terms = (t for t in fit.statistics.problem.smooths if not t.groups and keys & set(t.keys))
    edfs = (abs(curves[k].edf) ** (1 / len(t.options.predictors)) for t in terms for k in t.curves)
    edf = max(edfs, default=0)
    shares = pd.Series(np.linspace(0, 1, int(np.clip(_POINTS_A_DF * edf, *_POINTS))))
    return (low + (high - low) * shares).clip(low, high).array


def _random(fit: LabelledFit) -> dict[str, tuple[str, ...]]:
    return {term.label: term.groups for term in fit.statistics.problem.randoms}


def _curve(fit: LabelledFit, sides: list[pd.DataFrame], deriv: int, which: str, budget: int) -> Any:
    """Of a typical level of each random effect, unless its groups are set."""
    statistics, x = fit.statistics, sides[0].columns[0]
    changed, shifts = changed_keys(fit, sides[0]), offsets(fit, sides[0][:1], slice(None))
    exclude = [label for label, groups in _random(fit).items() if groups[-1] not in changed]
    keys = {
        key for label, own in fit.frame.term_keys.items() if label not in exclude for key in own
    }
    expressions = fit.frame.recipe.expressions
    is_set = all(key in sides[0] or set(expressions[key].columns) <= set(sides[0]) for key in keys)
    most = (_MOST_LOCAL_POINTS if statistics.problem.locals else _MOST_POINTS) // budget
    if is_set and not np.ptp(shifts):
        rows, weights = np.zeros(1, np.intp), np.ones(1)
    else:
        rows, weights = _sample(fit, max(most, _LEAST_ROWS), sides[0][:1], exclude, shifts, which)
    asked = [
        request(fit, scenarios(fit, own, rows), {x: deriv} if deriv else 0, exclude=exclude)
        for own in sides
    ]
    points = [(own.query, offsets(fit, side, rows)) for own, side in zip(asked, sides)]
    return pooled(fit, points, weights, labelled(asked[0].query, sides[0].index), which)


def _sample(
    fit: LabelledFit,
    most: int,
    setting: pd.DataFrame,
    exclude: list[str],
    shifts: Array,
    which: str,
) -> tuple[Array, Array]:
    """Rows that stand for all, and their weights. The rows are put in order of their predictions at
    one setting and cut into equal runs, and from each comes the row nearest to its mean."""
    statistics, count = fit.statistics, len(shifts)
    counts = statistics.likelihood.occurrences(statistics.rows.whole)
    if count <= most:
        return np.arange(count), counts
    query = request(fit, scenarios(fit, setting, np.arange(count)), exclude=exclude).query
    found = functional(statistics, query, shifts)
    values = (found if answers.is_linear(which) else of_the_mean(found)).values
    order, starts = np.argsort(values, kind="stable"), np.arange(most) * count // most
    weights = np.add.reduceat(counts[order], starts)
    means = np.add.reduceat((counts * values)[order], starts) / weights
    places = np.rint(np.interp(means, values[order], np.arange(count))).astype(np.intp)
    return order[np.clip(places, starts, np.append(starts[1:], count) - 1)], weights
