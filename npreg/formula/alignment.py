"""Putting the result of an expression back in the order of the rows."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from npreg.formula.functions import Factor


def aligned(result: Any, index: pd.Index, relabelled: Callable[[], Any] | None = None) -> Any:
    """Match a result to the rows by its labels, if they are the rows' own, or else by position.

    `relabelled` gives the result under other row labels. That tells labels that came from the rows,
    as in x.sort_values(), from those that only look the same, as in pd.Series(array) or lookup[id].
    """
    if isinstance(result, Factor):
        return result._replace(data=aligned(result.data, index, relabelled))
    labels = _labels(result, index)
    if labels is None or labels.equals(index):
        return result
    known = labels.isin(index) if labels.nlevels == index.nlevels else None
    if known is None or not known.any():
        return result
    if relabelled is None:
        if not (known.all() and index.isin(labels).all()):
            return result
    elif _are_fixed(labels, index, relabelled):
        return result
    if not known.all():
        raise ValueError(
            "the result has row labels that the data lack. End the expression with "
            ".reindex(x.index) to match its rows by label, or with .to_numpy() to match by position"
        )
    if not (labels.is_unique and index.is_unique):
        raise ValueError(
            "the expression reorders the rows, and the data's index has repeated labels, so they "
            "cannot be put back. Use data.reset_index(drop=True)"
        )
    return result.set_axis(labels).reindex(index)


def _labels(result: Any, index: pd.Index) -> pd.Index | None:
    """Without the keys that groupby puts in front."""
    result = result.data if isinstance(result, Factor) else result
    if not isinstance(result, pd.Series | pd.DataFrame):
        return None
    return result.index.droplevel(list(range(result.index.nlevels - index.nlevels)))


def _are_fixed(labels: pd.Index, index: pd.Index, relabelled: Callable[[], Any]) -> bool:
    try:
        return labels.equals(_labels(relabelled(), index))
    except Exception:
        return False  # it reads the labels
