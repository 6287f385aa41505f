"""What a fit says at given points: predictions, terms, bands, and the smoother's own rows."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.errors import EmptyWindowWarning, RankWarning, warn
from npreg.fitting import families
from npreg.fitting.estimate import Fit, estimate
from npreg.fitting.smoother import Noise
from npreg.formula.frame import Frame
from npreg.limits import MAX_MATRIX_ENTRIES
from npreg.results.bands import Estimates, Prediction
from npreg.results.coefficients import Coefficients
from npreg.results.questions import Question, ask
from npreg.terms.query import Partial, Query
from npreg.terms.validation import flag

#: What choosing a bandwidth adds to the variance, in degrees of freedom; set by simulation.
_SELECTION_DF = 1.5


class Predictions(Coefficients):
    #: The fit to the squared residuals, under ``variance=``.
    variance_model: Any = None

    def __init__(self, frame: Frame, fit: Fit, cov_type: str) -> None:
        super().__init__(frame, fit, cov_type)
        self._corrections: dict[int, Predictions] = {}

    def _ask(self, newdata: Any, deriv: Any = 0, label: str | None = None) -> Question:
        return ask(self._frame, self._problem.query, newdata, deriv, label)

    def _offset(self, question: Question, given: Any) -> Array | float:
        frame = self._frame
        if given is None and (frame.offset is None or question.rows is None):
            return 0.0 if frame.offset is None else frame.offset
        if given is None and frame.recipe.offset_column is None:
            raise ValueError("the model has an offset, so new data need offset=, which may be 0")
        return question.per_row(
            frame.recipe.offset_column if given is None else given, "offset", frame
        )

    def _estimates(self, question: Question, offset: Any, quiet: bool = False) -> Estimates:
        """On the scale of the linear predictor, except that derivatives are of the mean."""
        query, smoother = question.query, self._smoother
        values = smoother.fitted if query is self._problem.query else smoother.predict(query)
        if not quiet and question.rows is not None and self._problem.locals:
            self._warn_of_windows(query, values)
        if query.part is None and query.is_value:
            values = values + self._offset(question, offset)
        elif query.part is None and self.family is not None:
            if sum(query.partials[0].orders.values()) > 1:
                raise ValueError(
                    "only first derivatives pass through a link; partial_values(label, deriv=) "
                    "gives any on the scale of the linear predictor"
                )
            eta = smoother.predict(replace(query, partials=(Partial({}),)))
            slope, bend = families.link_slopes(self.family, eta + self._offset(question, offset))
            scaled = [Partial(o, slope if f is None else slope * f) for o, f in query.partials]
            query = replace(query, partials=(*scaled, Partial({}, bend * values)))
            values = slope * values
        return Estimates(self, query, values, question.index, question.complete)

    def _warn_of_windows(self, query: Query, values: Array) -> None:
        terms = " or ".join(term.label for term in self._problem.locals)
        if empty := np.count_nonzero(np.isnan(values)):
            message = f"{terms} has no data in its window at {empty} of {len(values)} points"
            warn(EmptyWindowWarning, [f"{message}; the estimate there is NaN."])
        warn(RankWarning, [lowered_message(label) for label in self._smoother.lowered(query)])

    def _shown_family(self, query: Query) -> Any:
        return self.family if query.part is None and query.is_value else None

    def predict(self, newdata: Any = None, deriv: Any = 0, *, offset: Any = None) -> pd.Series:
        """The fit, or a derivative of it, on the scale of the response.

        Parameters
        ----------
        newdata : DataFrame or dict, optional
            By default, the rows of the fit. A row with a missing value gives NaN.
        deriv : int or dict
            The order of the derivative, or orders by predictor, such as ``{"x1": 1}``. It is per
            day for times. A local fit gives the derivative of its local polynomial.
        offset : array_like, optional
            Needed for new data if the model's offset was not a column's name.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> fit = npreg.smooth("Ozone ~ lo(Wind, Temp, span=0.3)", air).fit()
        >>> fit.predict({"Wind": [10], "Temp": [80]}).round(3).tolist()
        [34.182]
        """
        question = self._ask(newdata, deriv)
        estimates = self._estimates(question, offset)
        return Prediction(estimates, self._shown_family(question.query), None, None).predicted_mean

    def get_prediction(
        self,
        newdata: Any = None,
        deriv: Any = 0,
        bias_corrected: bool = False,
        *,
        weights: Any = None,
        offset: Any = None,
    ) -> Prediction:
        """Predictions with standard errors and bands.

        Parameters
        ----------
        newdata, deriv, offset
            As for `predict`.
        bias_corrected : bool
            Raise the degree of each local term at the same bandwidth, which removes its leading
            bias and counts the cost in the standard error (Calonico, Cattaneo and Farrell 2018).
            Splines do not change: their Bayesian bands already allow for bias.
        weights : array_like, optional
            Of the new observations, for their interval. By default the model's weights column if
            the new data have it, or else 1.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> fit = npreg.smooth("Ozone ~ lo(Wind, Temp, span=0.3)", air).fit()
        >>> fit.get_prediction({"Wind": [10], "Temp": [80]}).se_mean.round(3).tolist()
        [3.541]
        """
        question = self._ask(newdata, deriv)
        new_weights = self._new_weights(question, weights) if question.query.is_value else None
        return self._prediction(question, bias_corrected, offset, new_weights)

    def _prediction(
        self,
        question: Question,
        bias_corrected: bool,
        offset: Any,
        weights: Callable[[], Array] | None,
    ) -> Prediction:
        family, has_bias = self._shown_family(question.query), bool(self._problem.locals)
        if flag("bias_corrected", bias_corrected) and has_bias:
            return Prediction(self._corrected(question, offset, False), family, weights, None)
        corrected = partial(self._corrected, question, offset, True) if has_bias else None
        estimates = self._allowing_for_selection(self._estimates(question, offset), True)
        return Prediction(estimates, family, weights, corrected)

    def _allowing_for_selection(self, estimates: Estimates, is_biased: bool) -> Estimates:
        """A selected bandwidth follows the noise, the more so the fewer its degrees of freedom.
        It also balances bias against variance, which fixes their ratio."""
        part = estimates.query.part
        terms = [
            term
            for term in self._fit.written.locals
            if term.options.is_selected and (part is None or part.term == term.label)
        ]
        if not terms:
            return estimates
        edf = 1 + sum(self._smoother.curves[term.label].edf for term in terms)
        ratios = [len(t.keys) / (4 * (t.options.degree // 2 + 1)) for t in terms]
        return replace(
            estimates,
            widening=np.sqrt(1 + _SELECTION_DF / edf),
            bias_ratio=is_biased * np.sqrt(max(ratios)),
        )

    def _corrected(self, question: Question, offset: Any, quiet: bool) -> Estimates:
        parity = sum(question.query.partials[0].orders.values()) % 2
        if parity not in self._corrections:
            # The leading bias comes from the first higher degree of the derivative's own parity.
            raised = [
                term.with_options(
                    degree=term.options.degree + 2 - (term.options.degree + parity) % 2
                )
                if term in self._problem.locals
                else term
                for term in self._problem.smooths
            ]
            fit = estimate(replace(self._problem, smooths=tuple(raised)))
            self._corrections[parity] = Predictions(self._frame, fit, self.cov_type)
        estimates = self._corrections[parity]._estimates(question, offset, quiet)
        return self._allowing_for_selection(estimates, False)

    def _new_weights(self, question: Question, given: Any) -> Callable[[], Array]:
        frame, rows = self._frame, question.rows
        if given is None and rows is not None and frame.recipe.weights_column in rows.table:
            given = frame.recipe.weights_column
        if given is not None:
            prior = question.per_row(given, "weights", frame)
            if (prior < 0).any():
                raise ValueError("weights must not be negative")
        elif rows is None and frame.weights is not None:
            prior = frame.weights
        else:
            prior = np.ones(question.query.count)
        if self.variance_model is None:
            return lambda: prior
        return lambda: prior * self.variance_model._relative_weights(rows)

    def _relative_weights(self, rows: Any) -> Array:
        """As a model of the noise variance: weight 1 stands for the mean variance in the fit."""
        variances = self._mean
        if rows is not None:
            try:
                own = self._frame.recipe.apply(rows.table, self._frame.predictor_keys)
            except ValueError as error:
                remedy = "conf_int() gives the band for the mean without it"
                raise ValueError(f"for the variance model, {error}; {remedy}") from None
            question = Question(Query(own.columns, len(own.complete)), own.table.index, own)
            estimates = self._estimates(question, None, quiet=True)
            variances = families.mean(self.family, estimates.spread(estimates.values))[
                rows.complete
            ]
        return self._mean.mean() / variances

    def partial_values(
        self,
        label: str,
        newdata: Any = None,
        *,
        deriv: Any = 0,
        alpha: float = 0.05,
        simultaneous: bool = False,
        bias_corrected: bool = False,
    ) -> pd.DataFrame:
        """One term's contribution to the linear predictor, with its band.

        Parameters
        ----------
        label : str
            A smooth or parametric term, or one level's curve, such as ``"s(x)[g=a]"``.
        newdata : DataFrame or dict, optional
            It needs only this term's columns. By default, the rows of the fit.
        deriv, alpha, simultaneous, bias_corrected
            As for `get_prediction` and its `summary_frame`.

        Returns
        -------
        pandas.DataFrame
            The term's predictors, then `mean`, `mean_se`, `mean_ci_lower` and `mean_ci_upper`.
            Smooths are centred on the rows of the fit.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ s(Wind) + s(Temp)", npreg.datasets.load("airquality")).fit()
        >>> list(fit.partial_values("s(Wind)", {"Wind": [5, 10]}))
        ['Wind', 'mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper']
        """
        question = self._ask(newdata, deriv, label)
        prediction = self._prediction(question, bias_corrected, None, None)
        bands = prediction.summary_frame(alpha, simultaneous).iloc[:, :4]
        keys = self._frame.term_keys[question.query.part.term if question.query.part else label]
        where = self._decoded(question.query.columns, keys, question.complete)
        where = where.reindex(range(len(bands))).set_axis(bands.index)
        where = where.rename(columns={name: f"Q({name!r})" for name in bands})
        return pd.concat([where, bands], axis=1)

    def predict_term(self, label: str, newdata: Any = None) -> pd.Series:
        """The `mean` of `partial_values`, without the cost of its band.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ s(Wind) + s(Temp)", npreg.datasets.load("airquality")).fit()
        >>> print(abs(fit.predict_term("s(Wind)").mean()) < 1e-9)
        True
        """
        estimates = self._estimates(self._ask(newdata, 0, label), None)
        return Prediction(estimates, None, None, None).predicted_mean

    def partial_residuals(self, label: str) -> pd.Series:
        """A term's contribution plus the working residuals, on the rows of the fit.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ s(Wind) + s(Temp)", npreg.datasets.load("airquality")).fit()
        >>> len(fit.partial_residuals("s(Wind)"))
        116
        """
        return self.predict_term(label) + self.resid_working.to_numpy()

    def pse(self, newdata: Any, *, offset: Any = None) -> float:
        """The mean squared error of prediction on a validation sample.

        Parameters
        ----------
        newdata : DataFrame or dict
            With the response. Rows with a missing value or weight 0 are left out.
        offset : array_like, optional
            As for `predict`.

        Examples
        --------
        >>> import npreg
        >>> mcycle = npreg.datasets.load("mcycle")
        >>> round(npreg.smooth("accel ~ kern(times, h=2)", mcycle[::2]).fit().pse(mcycle[1::2]))
        774
        """
        rows = self._frame.complete_rows(newdata)
        predicted = self.predict(rows.table, offset=offset).to_numpy()[rows.complete]
        return float(np.mean((rows.columns[self._frame.recipe.response] - predicted) ** 2))

    def bias_variance(self, m: Callable[..., Any], sigma: Any, newdata: Any = None) -> pd.DataFrame:
        """The exact bias and variance of this smoother, at its smoothing, if the truth is `m`.

        Parameters
        ----------
        m : callable
            The true mean, less any offset. It is given one array for each column of `predictors`,
            in order; or that DataFrame, if it takes one argument and there are several.
        sigma : float, array_like or callable
            The standard deviation of the noise at weight 1: one value, one for each row used, or
            a function like `m`.
        newdata : DataFrame or dict, optional
            By default, the rows of the fit.

        Returns
        -------
        pandas.DataFrame
            `expectation`, `bias`, `variance` and `mse`.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ kern(times, h=2)", npreg.datasets.load("mcycle")).fit()
        >>> print(fit.bias_variance(lambda t: 3 * t, sigma=20)["bias"].abs().max() < 1e-9)
        True
        """
        if self.family is not None:
            raise ValueError("bias_variance is for Gaussian fits, which are linear in y")
        question = self._ask(newdata)
        query, keys = question.query, self._frame.predictor_keys
        spread = _call(sigma, self.predictors) if callable(sigma) else np.asarray(sigma, float)
        if spread.shape not in ((), (self.nobs,)) or not (spread >= 0).all():
            raise ValueError(
                f"sigma must be 0 or more: one value, or one for each of {self.nobs} rows"
            )
        if self.rho is None:
            noise = Noise(variances=spread**2 / self._problem.weights, bayesian=False)
        elif spread.ndim:
            raise ValueError("with ar1=, sigma must be a single value")
        else:
            noise = Noise(float(spread) ** 2, bayesian=False)
        expectation = self._smoother.predict(query, _call(m, self.predictors))
        bias = expectation - _call(m, self._decoded(query.columns, keys))
        variance = self._smoother.variance(query, noise)
        estimates = Estimates(self, query, expectation, question.index, question.complete)
        table = {
            "expectation": expectation,
            "bias": bias,
            "variance": variance,
            "mse": bias**2 + variance,
        }
        return pd.DataFrame(
            {k: estimates.spread(v) for k, v in table.items()}, index=question.index
        )

    def smoother_matrix(self, newdata: Any = None) -> Array:
        """The matrix S with ``fittedvalues == S @ y``, or its rows at new points.

        With an offset, it acts on the response less the offset; for other families, on the working
        response of the last iteration.

        Parameters
        ----------
        newdata : DataFrame or dict, optional
            By default, the rows of the fit.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit()
        >>> fit.smoother_matrix().shape
        (133, 133)
        """
        question = self._ask(newdata)
        if len(question.index) * self.nobs > MAX_MATRIX_ENTRIES:
            raise ValueError(
                f"a {len(question.index):,} x {self.nobs:,} smoother matrix is past the limit of "
                f"{MAX_MATRIX_ENTRIES:,} entries; use smoother_operator(), leverage, or "
                "smoother_matrix(newdata) for a few rows"
            )
        rows = self._smoother.rows(question.query)
        if question.rows is not None and self._problem.locals:
            self._warn_of_windows(question.query, rows[:, 0])
        if len(rows) == len(question.index):
            return rows
        everywhere = np.full((len(question.index), self.nobs), np.nan)
        everywhere[question.complete] = rows
        return everywhere

    def smoother_operator(self) -> Any:
        """S as a ``scipy.sparse.linalg.LinearOperator``, for any number of rows.

        Examples
        --------
        >>> import numpy as np
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ lo(times)", npreg.datasets.load("mcycle")).fit()
        >>> np.allclose(fit.smoother_operator() @ fit.endog.to_numpy(), fit.fittedvalues)
        True
        """
        from scipy.sparse.linalg import LinearOperator

        def checked(function: Callable[[Array], Array], vector: Any) -> Array:
            values = np.array(vector, dtype=float).ravel()
            if not np.isfinite(values).all():
                raise ValueError("the smoother can only be applied to finite values")
            return function(values)

        forward = partial(checked, partial(self._smoother.predict, self._problem.query))
        backward = partial(checked, self._smoother.transposed)
        return LinearOperator((self.nobs, self.nobs), forward, backward, dtype=float)


def lowered_message(label: str) -> str:
    return (
        f"{label}: some windows hold too few distinct points for the local polynomial, so its "
        "degree was lowered there."
    )


def _call(function: Callable[..., Any], predictors: pd.DataFrame) -> Array:
    arguments = [column.to_numpy() for _, column in predictors.items()]
    signature = inspect.getfullargspec(function) if inspect.isfunction(function) else None
    takes_one = signature is not None and len(signature.args) == 1 and not signature.varargs
    takes_table = takes_one and len(arguments) > 1
    values = np.asarray(function(predictors.copy()) if takes_table else function(*arguments), float)
    if values.shape not in ((), (len(predictors),)) or not np.isfinite(values).all():
        raise ValueError("m and sigma must return one finite value for each row")
    return values + np.zeros(len(predictors))
