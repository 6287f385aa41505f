"""Answers side by side: for each level of a categorical response, or each of several quantiles."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from npreg.results.prediction import Prediction


class Predictions:
    """A `Prediction` for each level or quantile, which ``predictions[label]`` gives.

    Its tables have the labels as their columns, or as the first level of their columns.

    Examples
    --------
    >>> import npreg
    >>> air = npreg.datasets.load("airquality")
    >>> fit = npreg.smooth("Month ~ Temp", air, family="ordinal").fit()
    >>> fit.get_prediction([60]).conf_int()[5].round(2).iloc[0].tolist()
    [0.42, 0.74]
    """

    def __init__(self, parts: Mapping[Any, Prediction], name: str, is_sorted: bool = False) -> None:
        self._parts, self._name, self._is_sorted = parts, name, is_sorted

    def __getitem__(self, label: Any) -> Prediction:
        return self._parts[label]

    def __repr__(self) -> str:
        return repr(self.summary_frame())

    def _repr_html_(self) -> str:
        return self.summary_frame().to_html(max_rows=pd.get_option("display.max_rows"))

    def _joined(self, table: Callable[[Prediction], Any]) -> pd.DataFrame:
        tables = {label: table(part) for label, part in self._parts.items()}
        return side_by_side(rearranged(tables) if self._is_sorted else tables, self._name)

    @property
    def predicted_mean(self) -> pd.DataFrame:
        """The estimates."""
        return self._joined(lambda part: part.predicted_mean)

    @property
    def se_mean(self) -> pd.DataFrame:
        """Their standard errors."""
        return self.summary_frame().xs("mean_se", axis=1, level=1)

    def conf_int(self, alpha: float = 0.05, simultaneous: bool = False) -> pd.DataFrame:
        """The `lower` and `upper` ends of each one's band."""
        return self._joined(lambda part: part.conf_int(alpha, simultaneous=simultaneous))

    def summary_frame(self, alpha: float = 0.05, simultaneous: bool = False) -> pd.DataFrame:
        """Each one's `mean`, `mean_se`, `mean_ci_lower` and `mean_ci_upper`."""
        return self._joined(lambda part: part.summary_frame(alpha, simultaneous).iloc[:, :4])


def predictions(parts: Mapping[Any, Prediction], name: str) -> Any:
    return parts[None] if None in parts else Predictions(parts, name)


def side_by_side(tables: Mapping[Any, Any], name: str) -> pd.DataFrame:
    return pd.concat(tables, axis=1, names=[name])


def stacked(tables: Mapping[Any, pd.DataFrame], name: str) -> pd.DataFrame:
    """Tables of an effect, with a column that tells them apart just before the estimates."""
    if None in tables:
        return tables[None]
    whole = pd.concat(tables.values(), ignore_index=True)
    labels = pd.Categorical(list(tables), list(tables)).repeat(len(whole) // len(tables))
    whole.insert(whole.shape[1] - 4, name, labels, allow_duplicates=True)
    return whole


def rearranged(tables: Mapping[Any, Any]) -> dict[Any, Any]:
    """Quantiles, and the ends of their bands, are put in order at each point. That brings them no
    farther from the truth, and keeps their coverage (Chernozhukov, Fernandez-Val and Galichon
    2010). A standard error goes with its estimate."""
    first = next(iter(tables.values()))
    if first.ndim == 1:
        lines = np.sort(list(tables.values()), axis=0)
        return {label: pd.Series(line, first.index) for label, line in zip(tables, lines)}
    found = {label: table.copy() for label, table in tables.items()}
    for column in first.columns[-4:]:
        values, keys = (
            np.array([table[name] for table in tables.values()])
            for name in (column, "mean" if column == "mean_se" else column)
        )
        for table, line in zip(found.values(), np.take_along_axis(values, keys.argsort(0), 0)):
            table[column] = line
    return found
