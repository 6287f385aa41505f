"""scikit-learn estimators. They need the extra: ``pip install "npreg[sklearn]"``."""

from __future__ import annotations

import keyword
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    check_non_negative,
    column_or_1d,
    validate_data,
)

from npreg.arrays import Array
from npreg.formula.outcomes import CATEGORICAL
from npreg.likelihoods.registry import resolve
from npreg.model import smooth
from npreg.results.scenarios import level_shares
from npreg.terms.validation import one_of


class _Smooth(BaseEstimator):
    formula: str | None
    handle_unknown: str

    def _checked(self, X: Any, y: Any, weights: Any) -> tuple[dict[str, Any], Array, Any]:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None")
        if self.formula is not None and "~" in self.formula:
            raise ValueError("the formula is a right-hand side, such as 's(x0)'; y goes to fit()")
        one_of("handle_unknown", self.handle_unknown, ["error", "ignore"])
        columns, y = self._columns(X, reset=True), column_or_1d(y, warn=True)
        if weights is not None:
            weights = column_or_1d(weights, dtype=float)
            check_non_negative(weights, "sample_weight")
            if not weights.any():
                raise ValueError("every sample weight is zero")
        check_consistent_length(*columns.values(), y, weights)
        return columns, y, weights

    def _fit(self, columns: dict[str, Any], y: Any, weights: Any, family: Any) -> None:
        response = "y"
        while response in columns:
            response += "_"
        self.results_ = smooth(
            f"{response} ~ {self.formula or _default_terms(columns, weights)}",
            columns | {response: y},
            weights=weights,
            family=family,
            missing="raise",
            eval_env={},
        ).fit()

    def _predicted(self, X: Any) -> Array:
        check_is_fitted(self)
        columns = self._columns(X, reset=False)
        if self.handle_unknown == "error":
            return self.results_.predict(columns).to_numpy(copy=True)
        return self._averaged(pd.DataFrame(columns), level_shares(self.results_.labelled_fit))

    def _averaged(self, table: pd.DataFrame, shares: dict[Any, pd.Series]) -> Array:
        for name, own in shares.items():
            if (unseen := (table[name].notna() & ~table[name].isin(own.index)).to_numpy()).any():
                rows = table[unseen]
                every = rows.iloc[np.arange(len(rows)).repeat(len(own))].reset_index(drop=True)
                every[name] = np.tile(own.index, len(rows))
                each = self._averaged(every, shares)
                found = np.empty((len(table), *each.shape[1:]))
                each = each.reshape(-1, len(own), *each.shape[1:])
                found[unseen] = np.average(each, 1, own.to_numpy())
                if not unseen.all():
                    found[~unseen] = self._averaged(table[~unseen], shares)
                return found
        return self.results_.predict(table).to_numpy(copy=True)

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


class SmoothRegressor(RegressorMixin, _Smooth):
    """A smoothing model for pipelines and grid searches.

    Parameters
    ----------
    formula : str, optional
        The right-hand side, such as ``"s(age) + C(region)"``. The columns of an array are called
        x0, x1 and so on. By default, ``s()`` of each numeric column that has at least 10 distinct
        values (and twice as many as there are columns), and the others as they are.
    family : str or statsmodels family, optional
        As for `npreg.smooth`.
    handle_unknown : {"error", "ignore"}
        What to do about a level of a factor that the fit has not seen. With "ignore", the
        prediction is the average over the known levels, by their numbers of rows.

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

    def __init__(
        self, formula: str | None = None, family: Any = None, handle_unknown: str = "error"
    ) -> None:
        self.formula = formula
        self.family = family
        self.handle_unknown = handle_unknown

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # A given formula need not mention the columns that matter in someone else's data.
        tags.regressor_tags.poor_score = self.formula is not None
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> SmoothRegressor:
        """Fit the model. Weights are inverse variances; a missing value is an error."""
        if resolve(self.family).key in CATEGORICAL:
            raise ValueError(f"family={self.family!r} predicts levels; use SmoothClassifier")
        self._fit(*self._checked(X, y, sample_weight), self.family)
        return self

    def predict(self, X: Any) -> Array:
        """The fitted mean at each row."""
        return self._predicted(X)


class SmoothClassifier(ClassifierMixin, _Smooth):
    """A binomial model of two classes, or a multinomial one of more.

    Parameters
    ----------
    formula, handle_unknown
        As for `SmoothRegressor`.

    Attributes
    ----------
    classes_ : numpy.ndarray
        The labels, in order.
    results_ : SmoothResults
        The fit, with its summary, bands and plots.

    Examples
    --------
    >>> import npreg
    >>> from npreg.sklearn import SmoothClassifier
    >>> air = npreg.datasets.load("airquality")
    >>> model = SmoothClassifier("s(Temp) + Wind").fit(air[["Temp", "Wind"]], air["Month"])
    >>> model.predict_proba(air[["Temp", "Wind"]]).shape
    (153, 5)
    """

    def __init__(self, formula: str | None = None, handle_unknown: str = "error") -> None:
        self.formula = formula
        self.handle_unknown = handle_unknown

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = self.formula is not None
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> SmoothClassifier:
        """Fit the model. A weight is a number of such rows; a missing value is an error."""
        columns, y, weights = self._checked(X, y, sample_weight)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        self._seen = np.unique(codes if weights is None else codes[weights > 0])
        if len(self._seen) < 2:
            raise ValueError("SmoothClassifier needs two classes or more, and y has one class")
        labels = pd.Categorical.from_codes(codes, self.classes_)
        self._fit(columns, labels, weights, "binomial" if len(self._seen) == 2 else "multinomial")
        return self

    def predict_proba(self, X: Any) -> Array:
        """A column for each of the `classes_`."""
        found = self._predicted(X)
        chances = np.zeros((len(found), len(self.classes_)))
        chances[:, self._seen] = np.c_[1 - found, found] if found.ndim == 1 else found
        return chances

    def predict(self, X: Any) -> Array:
        """The likeliest class at each row."""
        chances = self.predict_proba(X)
        if np.isnan(chances).any():
            row = np.isnan(chances[:, self._seen[0]]).argmax()
            raise ValueError(f"row {row} of X has a missing value, and so no class")
        return self.classes_[chances.argmax(axis=1)]


def _default_terms(columns: dict[str, Any], weights: Array | None) -> str:
    terms = []
    for name, values in columns.items():
        column = pd.Series(values) if weights is None else pd.Series(values)[weights > 0]
        is_rich = column.dtype.kind in "iufMm" and column.nunique() >= max(10, 2 * len(columns))
        quoted = name if name.isidentifier() and not keyword.iskeyword(name) else f"Q({name!r})"
        terms.append(f"s({quoted})" if is_rich else quoted)
    return " + ".join(terms)
