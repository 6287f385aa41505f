"""A scikit-learn estimator. It needs the extra: ``pip install "npreg[sklearn]"``."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    check_non_negative,
    column_or_1d,
    validate_data,
)

from npreg.arrays import Array
from npreg.model import smooth


class SmoothRegressor(RegressorMixin, BaseEstimator):
    """A smoothing model for pipelines and grid searches.

    Parameters
    ----------
    formula : str, optional
        The right-hand side, such as ``"s(age) + C(region)"``. The columns of an array are called
        x0, x1 and so on. By default, ``s()`` of each numeric column that has at least 10 distinct
        values, and the others as they are.
    family : str or statsmodels family, optional
        As for `npreg.smooth`.

    Attributes
    ----------
    results_ : SmoothResults
        The fit, with its summary, bands and plots.

    Examples
    --------
    >>> import npreg
    >>> from npreg.sklearn import SmoothRegressor
    >>> mcycle = npreg.datasets.load("mcycle")
    >>> X, y = mcycle[["times"]], mcycle["accel"]
    >>> round(SmoothRegressor("s(times)").fit(X, y).score(X, y), 1)
    0.8
    """

    def __init__(self, formula: str | None = None, family: Any = None) -> None:
        self.formula = formula
        self.family = family

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> SmoothRegressor:
        """Fit the model. Weights are inverse variances; a missing value is an error."""
        if y is None:
            raise ValueError("SmoothRegressor requires y to be passed, but the target y is None")
        if self.formula is not None and "~" in self.formula:
            raise ValueError("the formula is a right-hand side, such as 's(x0)'; y goes to fit()")
        columns = self._columns(X, reset=True)
        response = "y"
        while response in columns:
            response += "_"
        terms = self.formula or " + ".join(map(_default_term, columns, columns.values()))
        columns[response] = column_or_1d(y, warn=True)
        check_consistent_length(*columns.values())
        if sample_weight is not None:
            sample_weight = column_or_1d(sample_weight, dtype=float)
            check_non_negative(sample_weight, "sample_weight")
            if not sample_weight.any():
                raise ValueError("every sample weight is zero")
        self.results_ = smooth(
            f"{response} ~ {terms}",
            columns,
            weights=sample_weight,
            family=self.family,
            missing="raise",
            eval_env={},
        ).fit()
        return self

    def predict(self, X: Any) -> Array:
        """The fitted mean at each row."""
        check_is_fitted(self)
        return self.results_.predict(self._columns(X, reset=False)).to_numpy(copy=True)

    def _columns(self, X: Any, reset: bool) -> dict[str, Any]:
        """A frame keeps its dtypes, so that factors and dates reach the formula."""
        is_frame = hasattr(X, "columns")
        X = validate_data(
            self, X, reset=reset, skip_check_array=is_frame, ensure_min_samples=1 + reset
        )
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)])
        if not is_frame:
            return dict(zip(names, np.asarray(X).T))
        columns = (X[name] for name in X.columns)
        return {name: getattr(column, "array", column) for name, column in zip(names, columns)}


def _default_term(name: str, values: Any) -> str:
    column, quoted = pd.Series(values), name if name.isidentifier() else f"Q({name!r})"
    return f"s({quoted})" if column.dtype.kind in "iufMm" and column.nunique() >= 10 else quoted
