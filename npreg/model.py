"""The model object: a formula and its data, wired to the fitting and the results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np

from npreg import errors
from npreg.fitting import families
from npreg.fitting.estimate import estimate
from npreg.fitting.problem import Problem, Validation
from npreg.formula.frame import Frame, build_frame, capture_scope
from npreg.formula.recipe import per_row
from npreg.formula.table import Table
from npreg.formula.timeline import time_order
from npreg.results.results import SmoothResults
from npreg.results.summary import fit_messages
from npreg.storage import archive, fits
from npreg.terms.query import Query
from npreg.terms.validation import one_of

_WARNINGS = {
    "convergence": errors.ConvergenceWarning,
    "separation": errors.SeparationWarning,
    "selection": errors.SelectionWarning,
    "rank": errors.RankWarning,
}
_VARIANCE_ROUNDS = 4


class SmoothModel:
    """A formula with its data, ready to fit. Make one with `npreg.smooth` or `from_formula`.

    Examples
    --------
    >>> import npreg
    >>> npreg.SmoothModel.from_formula("accel ~ s(times)", npreg.datasets.load("mcycle"))
    <SmoothModel 'accel ~ s(times)', 133 rows>
    """

    def __init__(
        self,
        frame: Frame,
        family: Any,
        estimates_alpha: bool,
        source: tuple[Table, Mapping[str, Any]] | None = None,
    ) -> None:
        self._frame, self._estimates_alpha, self._source = frame, estimates_alpha, source
        self.formula, self.family, self.nobs = frame.recipe.formula, family, len(frame.y)

    def __repr__(self) -> str:
        return f"<SmoothModel {self.formula!r}, {self.nobs} rows>"

    def __getstate__(self) -> dict[str, Any]:
        """The caller's variables and the rest of the data stay behind."""
        return self.__dict__ | {"_source": None}

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        weights: Any = None,
        family: Any = None,
        offset: Any = None,
        subset: Any = None,
        missing: str = "drop",
        eval_env: Any = 0,
    ) -> SmoothModel:
        """Make a model from a formula and its data.

        Parameters
        ----------
        formula : str
            Such as ``"y ~ s(x) + lo(u, v) + C(g)"``: any patsy terms, and `s`, `te`, `lo` and
            `kern`. It is Python, and is run.
        data : DataFrame or dict
            A pandas or polars frame, or a dict of columns. It is copied from, and never changed.
        weights : str or array_like, optional
            Inverse variances, as in WLS; the numbers of trials for a binomial proportion. Rows of
            weight 0 are left out.
        family : str or statsmodels family, optional
            Gaussian by default. By name, "negative_binomial" has its alpha estimated.
        offset : str or array_like, optional
            Added to the linear predictor.
        subset : array_like or str, optional
            The rows to use: booleans, index labels, or a condition such as ``"x > 0"``.
        missing : {"drop", "raise"}
            What to do about a row with a missing value.
        eval_env : int or dict
            Where the formula finds variables that are not in the data: that many frames above the
            caller's, or in a dict.

        Raises
        ------
        patsy.PatsyError
            For a bad formula, with the term underlined.
        ValueError
            For bad data.

        Examples
        --------
        >>> import npreg
        >>> kyphosis = npreg.datasets.load("kyphosis")
        >>> model = npreg.smooth("Kyphosis ~ s(Age) + s(Start)", kyphosis, family="binomial")
        >>> list(model.fit().terms.index)
        ['s(Age)', 's(Start)']
        """
        family, estimates_alpha = families.resolve(family)
        scope, table = capture_scope(eval_env, depth=1), Table(data)
        frame = build_frame(
            formula,
            table,
            scope,
            weights=weights,
            offset=offset,
            subset=subset,
            missing=missing,
            two_levels=families.name(family) == "Binomial",
        )
        if family is not None:
            impossible, needed = families.outside_support(family, frame.y)
            if impossible.any():
                raise ValueError(
                    f"{frame.recipe.response} is {frame.y[impossible][0]:g} in row "
                    f"{frame.index[impossible][0]}, but a {families.name(family)} response "
                    f"must {needed}"
                )
        return cls(frame, family, estimates_alpha, (table.snapshot(), scope))

    def fit(
        self,
        *,
        cov_type: str = "nonrobust",
        variance: str | None = None,
        ar1: bool | float | None = None,
        validation: Any = None,
    ) -> SmoothResults:
        """Choose the smoothing and fit. The model does not change.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC3"}
            "HC3" gives standard errors that hold under non-constant variance.
        variance : str, optional
            Terms for the log of the noise variance, such as ``"s(times)"``. The fit is reweighted,
            and both kinds of band follow the noise. For a Gaussian response.
        ar1 : bool or float, optional
            True estimates AR(1) errors; a number gives their correlation. For Gaussian models
            without local terms.
        validation : DataFrame or dict, optional
            Choose the smoothing by the prediction error on these other rows.

        Returns
        -------
        SmoothResults

        Examples
        --------
        >>> import npreg
        >>> model = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle"))
        >>> fit = model.fit(variance="s(times)")
        >>> quiet, noisy = fit.get_prediction({"times": [3, 30]}).se_mean
        >>> quiet < noisy / 5
        True
        """
        cov_type = one_of("cov_type", cov_type, ["nonrobust", "HC3"])
        problem = self._problem(self._frame, self.family, self._estimates_alpha)
        if validation is not None:
            problem = replace(problem, validation=self._validation(validation))
        ar1 = bool(ar1) if isinstance(ar1, np.bool_) else ar1
        if ar1 is not None and ar1 is not False:
            if ar1 is not True and not (isinstance(ar1, Real) and -1 < float(ar1) < 1):
                raise ValueError(
                    f"ar1 must be True, or a correlation between -1 and 1, not {ar1!r}"
                )
            if cov_type == "HC3":
                raise ValueError(
                    "cov_type='HC3' assumes independent errors; with ar1=, use variance="
                )
            rho = None if ar1 is True else float(ar1)
            problem = replace(problem, timeline=time_order(self._frame, strict=True), rho=rho)
        results = SmoothResults(self, self._frame, estimate(problem), cov_type)
        if variance is not None:
            results = self._reweighted(results, variance)
        if messages := fit_messages(results):
            for kind, category in _WARNINGS.items():
                errors.warn(category, [message for found, message in messages if found == kind])
        return results

    @staticmethod
    def _problem(frame: Frame, family: Any, estimates_alpha: bool = False) -> Problem:
        weights = np.ones(len(frame.y)) if frame.weights is None else frame.weights
        return Problem(
            frame.columns, frame.y, weights, frame.offset, frame.parametric, frame.smooths,
            family, estimates_alpha,
        )  # fmt: skip

    def _validation(self, data: Any) -> Validation:
        recipe, rows = self._frame.recipe, self._frame.complete_rows(data)
        y = rows.columns[recipe.response]
        if self._frame.offset is not None:
            if recipe.offset_column is None:
                raise ValueError("with validation=, give the offset as a column's name")
            y = y - per_row(recipe.offset_column, "offset", rows.table)[rows.complete]
        return Validation(Query(rows.columns, len(y)), y, np.ones(len(y)))

    def _reweighted(self, results: SmoothResults, terms: str) -> SmoothResults:
        """Alternate the mean with a log-linear model of its squared residuals (Ruppert, Wand and
        Carroll 2003)."""
        if self.family is not None:
            raise ValueError(
                "variance= is for a Gaussian response; other families fix the variance"
            )
        if not isinstance(terms, str):
            raise ValueError(
                "variance must be the text of terms, such as 's(x)'; give known variances as "
                "weights="
            )
        if self._source is None:
            raise ValueError(
                "a loaded or copied model has only its own columns; make a new one for variance="
            )
        problem = results._fit.written
        frame = self._frame.with_terms(terms, *self._source)
        for _ in range(_VARIANCE_ROUNDS):
            frame = replace(frame, y=results._squared_errors(problem.weights))
            noise_model = SmoothModel(frame, families.log_gamma(), False)
            noise_fit = estimate(self._problem(frame, noise_model.family))
            noise = SmoothResults(noise_model, frame, noise_fit, "nonrobust")
            weights = problem.weights * noise._relative_weights(None)
            change = np.abs(np.log(weights / results._problem.weights)).max()
            fit = estimate(replace(problem, weights=weights))
            results = SmoothResults(self, self._frame, fit, results.cov_type, noise)
            if change < 0.1:
                break
        return results


smooth = SmoothModel.from_formula


def load(path: str | PathLike[str]) -> SmoothResults:
    """Open a fit that `SmoothResults.save` wrote.

    A formula is Python code. Loading imports the modules that it used, and predicting runs it, so
    open only files that you trust.

    Parameters
    ----------
    path : str or path-like
        The file.

    Raises
    ------
    ValueError
        If the file is damaged, or comes from a newer npreg.

    Examples
    --------
    >>> import tempfile
    >>> import npreg
    >>> fit = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(f"{folder}/fit")
    ...     npreg.load(f"{folder}/fit")
    <SmoothResults 'accel ~ s(times)', 133 rows>
    """
    return _results(archive.read(path))


# Pickles name the public loader, so that they outlive any rearrangement of the modules.
load.__module__ = "npreg"


def _results(plain: dict[str, Any]) -> SmoothResults:
    frame, fit = fits.from_plain(plain)
    model = SmoothModel(frame, fit.written.family, fit.written.estimates_alpha)
    noise = plain["variance_model"] and _results(plain["variance_model"])
    return SmoothResults(model, frame, fit, plain["cov_type"], noise)
