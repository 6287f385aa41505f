"""The rows of a fit with some of their columns set to other values."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.recipe import NewRows
from npreg.formula.table import Table
from npreg.results.labelled import LabelledFit


def keys_of(fit: LabelledFit, name: Any) -> list[str]:
    """The predictors that a column enters; or the one whose text this is."""
    frame = fit.frame
    keys = frame.recipe.keys_using(name, frame.predictor_keys) or [name]
    if keys[0] not in frame.predictor_keys:
        known = ", ".join(map(repr, frame.sources))
        raise ValueError(f"the model has no predictor {name!r}; it has {known}")
    return keys


def own_key(fit: LabelledFit, name: Any) -> str | None:
    """The predictor that holds a column's own values, be it as levels."""
    for key in keys_of(fit, name):
        is_factor = key.replace(" ", "").startswith(
            tuple(f"{f}({name}{end}" for f in ("C", "factor") for end in "),")
        )
        if key == name or is_factor or fit.frame.recipe.expressions[key].is_column:
            return key
    return None


def observed(fit: LabelledFit, name: Any) -> pd.Series:
    """A column on the rows of the fit."""
    frame, columns = fit.frame, fit.statistics.rows.whole.columns
    if (key := own_key(fit, name)) is not None:
        return pd.Series(frame.recipe.codings[key].decode(columns[key]))
    if fit.source is None or name not in fit.source:
        raise ValueError(
            f"the fit keeps {keys_of(fit, name)[0]}, but not {name} itself, since it was loaded "
            "or copied; name that expression in its place, or use predict() on new data"
        )
    rows = slice(None) if frame.positions is None else frame.positions
    return fit.source[name].iloc[rows].reset_index(drop=True)


def drawn_columns(fit: LabelledFit, more: list[Any]) -> pd.DataFrame:
    """The columns that the predictors are made of, or else the predictors themselves, with factors
    as categories. Of the groups of random effects, only those among these `more`."""
    recipe, names = fit.frame.recipe, list[Any]()
    for key in (key for key in fit.frame.predictor_keys if not recipe.codings[key].is_open):
        is_known = fit.source is not None or recipe.expressions[key].is_column
        names += recipe.expressions[key].columns if is_known else [key]
    table = pd.DataFrame({name: observed(fit, name) for name in [*names, *more]})
    return table.astype({name: "category" for name in table if is_factor(fit, name)})


def is_factor(fit: LabelledFit, name: Any) -> bool:
    key = own_key(fit, name)
    return key is not None and fit.frame.recipe.codings[key].kind == "category"


def level_shares(fit: LabelledFit) -> dict[Any, pd.Series]:
    """For each column that is a fixed factor, the share of the rows at each level."""
    codings, keys = (
        fit.frame.recipe.codings,
        {name: own_key(fit, name) for name in fit.frame.sources},
    )
    names = (
        name
        for name, key in keys.items()
        if key and codings[key].levels and not codings[key].is_open
    )
    return {name: observed(fit, name).astype(object).value_counts(normalize=True) for name in names}


def scenarios(fit: LabelledFit, settings: pd.DataFrame, rows: Array) -> NewRows:
    """These rows under each row of the settings in turn. Other predictors stay as they were."""
    recipe, columns = fit.frame.recipe, fit.statistics.rows.whole.columns
    changed = changed_keys(fit, settings)
    data = {name: column.array.repeat(len(rows)) for name, column in settings.items()}
    everyone = np.tile(rows, len(settings))
    for key in (key for key in changed if key not in settings):
        others = (name for name in recipe.expressions[key].columns if name not in data)
        data |= {name: observed(fit, name).array.take(everyone) for name in others}
    table = Table(pd.DataFrame(data, pd.RangeIndex(len(everyone))))
    found = recipe.apply(table, changed)
    if len(found.complete) < table.count:
        raise ValueError(f"{', '.join(changed)} must have a value at every point")
    kept = {key: column.take(everyone, axis=-1) for key, column in columns.items()}
    return found._replace(columns=kept | found.columns)


def offsets(fit: LabelledFit, settings: pd.DataFrame, rows: Array | slice) -> Array:
    """Of these rows under each of the settings, which may name an offset or an exposure."""
    frame, own_rows = fit.frame, np.zeros(fit.statistics.rows.survey.rows)[rows]
    total = np.tile(own_rows, (len(settings), 1))
    for own, name, scaled in [
        (frame.offset, frame.recipe.offset_column, np.positive),
        (frame.log_exposure, frame.recipe.exposure_column, np.log),
    ]:
        if own is not None:
            total += scaled(settings[[name]].to_numpy(float)) if name in settings else own[rows]
    return total.ravel()


def shifting(fit: LabelledFit) -> set[Any]:
    """The columns that are the offset and the exposure."""
    return {fit.frame.recipe.offset_column, fit.frame.recipe.exposure_column} - {None}


def changed_keys(fit: LabelledFit, settings: pd.DataFrame) -> list[str]:
    names = (name for name in settings if name in fit.frame.sources or name not in shifting(fit))
    return list(dict.fromkeys(key for name in names for key in keys_of(fit, name)))
