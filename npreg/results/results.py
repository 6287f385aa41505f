"""The results of a fit: statsmodels' names and pandas labels, on what the inference computes."""

from __future__ import annotations

from collections.abc import Callable
from os import PathLike
from typing import Any, Protocol

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.formula.partitions import is_partitioned
from npreg.inference.checks import Check
from npreg.inference.residuals import observations, quantile_residuals
from npreg.inference.variances import standard_deviation
from npreg.results import algebra, answers, categories, comparisons, forecasting, several
from npreg.results.averages import averages
from npreg.results.effects import effects
from npreg.results.fitted_terms import FittedLocal, fitted_terms
from npreg.results.influence import Influence
from npreg.results.labelled import LabelledFit
from npreg.results.margins import Margins, margins
from npreg.results.partitioned import lazily
from npreg.results.prediction import Prediction
from npreg.results.requests import Request, request
from npreg.results.saving import to_content
from npreg.results.summary import summarise
from npreg.storage import archive
from npreg.terms.validation import flag


class Model(Protocol):
    """What the results know of the `SmoothModel` that made them."""

    formula: str

    def fit(self) -> SmoothResults: ...

    def results_of(self, fit: LabelledFit) -> SmoothResults: ...


class SmoothResults:
    """A fitted model, from `SmoothModel.fit`. Costly values are computed on first use.

    Per-row values are Series on the index of the rows used, in input order. Nothing that happens
    to the data or the caller's variables afterwards changes the results.

    Examples
    --------
    >>> import npreg
    >>> mcycle = npreg.datasets.load("mcycle")
    >>> fit = npreg.smooth("accel ~ s(times, K=40, select='gcv')", mcycle).fit()
    >>> round(fit.gcv, 2), fit.nobs
    (566.49, 133)
    """

    def __init__(self, model: Any, fit: LabelledFit) -> None:
        self.model: Model = model
        self._fit, self._statistics = fit, fit.statistics
        self._frame, self._problem = fit.frame, fit.statistics.problem
        self.cov_type = fit.statistics.cov_type

    def __repr__(self) -> str:
        return f"<SmoothResults {self.formula!r}, {self.nobs} rows>"

    @property
    def labelled_fit(self) -> LabelledFit:
        """The engine's record of the fit, for npreg's own functions. It may change."""
        return self._fit

    @property
    def on_sample(self) -> SmoothResults:
        """For a Dask DataFrame, the same fit with the rows of its sample; otherwise itself."""
        return SmoothResults(self.model, self._fit.in_memory) if self._fit.is_partitioned else self

    def _plain(self, what: str) -> LabelledFit:
        if self._fit.levels:
            raise ValueError(
                f"{what} is for a response of numbers, and {self._fit.response} has levels; see "
                "resid, resid_quantile and leverage"
            )
        return self._fit

    def _predictions(self, which: str, answer: Callable[[LabelledFit], Prediction]) -> Any:
        parts = {label: answer(own) for label, own in self._fit.outcomes(which).items()}
        return several.predictions(parts, self._fit.response)

    # The model and its data

    @property
    def formula(self) -> str:
        """The formula, as given."""
        return self._frame.recipe.formula

    @property
    def family(self) -> Any:
        """The statsmodels family, with any estimated parameter; None for a plain Gaussian fit.
        Of a family that statsmodels lacks, only its `name` and `link`."""
        return self._problem.likelihood.family

    @property
    def family_params(self) -> pd.Series:
        """The family's own parameters: `alpha`, `power`, `phi`, `df` and `sigma`, `q`, or the
        ordinal thresholds, which are also in `params`."""
        if self._problem.likelihood.key == "ordinal":
            return self.params.iloc[: len(self._fit.levels) - 1].rename("family_params")
        parameters = {} if self.family is None else self._problem.likelihood.parameters
        return pd.Series(parameters, dtype=float, name="family_params")

    @property
    def rho(self) -> float | None:
        """The AR(1) coefficient of the errors, under ``ar1=``."""
        return self._problem.likelihood.parameters.get("rho")

    @cached_property
    def variance_model(self) -> SmoothResults | None:
        """Under ``variance=``, the fit of the noise variance, as a Gamma model of its estimates."""
        return self.model.results_of(self._fit.variance) if self._fit.variance else None

    @property
    def nobs(self) -> int:
        """The number of rows used, whatever their ``freq_weights=``."""
        return self._problem.rows.survey.rows

    @property
    def endog(self) -> pd.Series:
        """The response on the rows used."""
        levels, name = self._fit.levels, self._fit.response

        def labelled(y: Array, index: pd.Index) -> pd.Series:
            values = pd.Categorical.from_codes(y.astype(int), levels) if levels else y
            return pd.Series(values, index, name=name)

        return self._fit.by_row(self._problem.rows.map(lambda chunk: chunk.y), labelled)

    @property
    def predictors(self) -> pd.DataFrame:
        """The value of each predictor expression on the rows used; for Dask, on their sample."""
        columns = self._problem.rows.sample.whole.columns
        return self._fit.decoded(columns, self._frame.predictor_keys, self._frame.index)

    @property
    def sources(self) -> list[str]:
        """The columns of the data that the predictors are computed from."""
        return self._frame.sources

    @property
    def parametric_terms(self) -> dict[str, str]:
        """For each parametric term of a single predictor, its column in `predictors`."""
        return {
            term.label: self._frame.recipe.display_name(term.keys[0])
            for term in self._frame.parametric.terms
            if len(term.keys) == 1 and self._frame.columns[term.keys[0]].ndim == 1
        }

    @property
    def has_offset(self) -> bool:
        """Whether the model has an offset or an exposure."""
        return self._problem.rows.survey.has_offset

    # Values by row

    @cached_property
    def fittedvalues(self) -> Any:
        """Sy; for other families, the fitted mean, or a DataFrame of each level's probability."""
        return self._fit.series(self._statistics.fresh_mean(), copy=False)

    @cached_property
    def resid(self) -> Any:
        """The response less the fitted values; for levels, their indicators less those."""
        return self._fit.series(self._statistics.errors)

    @property
    def resid_response(self) -> Any:
        """`resid`, under the name that statsmodels' GLM has for it."""
        return self.resid

    @property
    def resid_pearson(self) -> pd.Series:
        """Residuals that share the variance `scale`: weighted, and whitened under ``ar1=``."""
        return self._fit.series(self._statistics.pearson_residuals)

    @property
    def resid_deviance(self) -> pd.Series:
        """The signed root of each row's share of the deviance."""
        return self._fit.series(self._statistics.deviance_residuals)

    @property
    def resid_quantile(self) -> pd.Series:
        """Residuals that are standard normal if the model is right, in any family (Dunn and Smyth
        1996). Those of counts, outcomes and exact zeros are randomised, from a fixed seed."""
        return self._fit.series(quantile_residuals(self._statistics))

    @property
    def resid_working(self) -> pd.Series:
        """Residuals on the scale of the linear predictor."""
        return self._fit.series(self._plain("resid_working").statistics.working_residuals)

    @cached_property
    def resid_loo(self) -> pd.Series:
        """Leave-one-out residuals, at the same smoothing; NaN where no other row is in reach."""
        return self._fit.series(self._plain("resid_loo").statistics.left_out)

    @property
    def leverage(self) -> pd.Series:
        """The diagonal of S."""
        return self._fit.series(self._statistics.smoother.leverage)

    @property
    def robustness_weights(self) -> pd.Series:
        """The bisquare weights of the last robust re-fit; all 1 without ``robust=``."""
        weights = self._statistics.robustness
        if weights is None:
            weights = self._problem.rows.map(lambda chunk: np.ones(len(chunk.y)))
        return self._fit.series(weights)

    # Statistics of the fit

    @property
    def edf(self) -> float:
        """The trace of S, intercept included."""
        return float(self._statistics.smoother.edf)

    @property
    def df_resid(self) -> float:
        """n - tr S for splines; n - 2 tr S + tr S'S with a local term."""
        return self._statistics.df_resid

    @property
    def df_resid_inference(self) -> float:
        """Of the t and F distributions: `df_resid`, or the number of clusters less 1."""
        return self._statistics.df_inference

    @property
    def df_model(self) -> float:
        """The edf, less 1 for the constant."""
        return self.edf - self._statistics.has_constant

    @property
    def mse_resid(self) -> float:
        """`ssr` over `df_resid`."""
        return self.ssr / self.df_resid if self.df_resid else np.nan

    @property
    def llnull(self) -> float:
        """The `llf` of the intercept alone, with any offset."""
        return self._statistics.llnull

    @property
    def ssr(self) -> float:
        """The weighted sum of squared residuals."""
        return self._statistics.ssr

    @property
    def deviance(self) -> float:
        """The family's deviance; `ssr` for a Gaussian fit."""
        return self._statistics.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance of the intercept alone, with any offset."""
        return self._statistics.null_deviance

    @property
    def use_t(self) -> bool:
        """Whether intervals and tests allow for an estimated scale, or for few clusters."""
        return self._statistics.is_studentised

    @property
    def scale(self) -> float:
        """The noise variance at weight 1: ``ssr / df_resid``.

        A robust fit uses its pseudo-residuals, as R does. Other families use Pearson's estimate,
        or 1 if they are binomial, Poisson or negative binomial.
        """
        return self._statistics.scale

    @property
    def rsquared(self) -> float:
        """The share of the deviance that the fit explains; NaN for a constant response.

        Under ``ar1=`` and ``variance=`` it is still that of `resid`, with the given weights.
        """
        return self._statistics.rsquared

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the degrees of freedom."""
        return self._statistics.rsquared_adj

    @property
    def llf(self) -> float:
        """The log-likelihood at the fit, at its maximum in the scale; NaN for a quasi family."""
        return self._statistics.llf

    @property
    def aic(self) -> float:
        """``-2 llf + 2 k``, where k is the edf, plus any estimated rho, family parameter or model
        of the variance. As in statsmodels, and unlike R, the scale is not counted."""
        return self._statistics.aic

    @property
    def bic(self) -> float:
        """``-2 llf + log(n) k``, with the k of `aic`."""
        return self._statistics.bic

    @property
    def gcv(self) -> float:
        """``n deviance / (n - edf)**2``."""
        return self._statistics.gcv

    @property
    def cv(self) -> float:
        """The weighted mean of `resid_loo` squared. The mean predicts a row that has none."""
        return self._plain("cv").statistics.cv

    @property
    def converged(self) -> bool:
        """Whether the search for the smoothing, IRLS and backfitting all converged."""
        report = self._statistics.fit.report
        return report.converged and report.search_converged and self._statistics.smoother.converged

    # Coefficients

    @cached_property
    def params(self) -> pd.Series:
        """The parametric coefficients under patsy's names; NaN for an aliased one.

        A spline's own are in ``smooths[label].coefficients``. A lone local term has none.
        """
        coefficients = self._fit.coefficients
        return pd.Series(coefficients.values, coefficients.names, float, copy=True)

    @property
    def coefficients(self) -> pd.Series:
        """`params`, with 0 for an aliased one, and then those of every spline and random effect.

        The last level of a random effect stands for one that the fit has not seen.
        """
        return algebra.Algebra(self._fit).coefficients()

    def design_matrix(self, newdata: Any = None) -> pd.DataFrame:
        """The columns whose product with `coefficients` is the linear predictor, less any offset.

        Examples
        --------
        >>> import numpy as np
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ s(Wind) + Temp", npreg.datasets.load("airquality")).fit()
        >>> np.allclose(fit.design_matrix() @ fit.coefficients, fit.fittedvalues)
        True
        """
        return algebra.Algebra(self._fit).design_matrix(newdata)

    def cov_params(self, *, full: bool = False) -> pd.DataFrame:
        """The covariance of `params`; or if `full`, of all the `coefficients`.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> npreg.smooth("Ozone ~ s(Wind) + Temp", air).fit().cov_params().shape
        (2, 2)
        """
        if full:
            return algebra.Algebra(self._fit).covariance()
        names = self._fit.coefficients.names
        return pd.DataFrame(self._fit.coefficients.covariance, names, names, copy=True)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`."""
        return pd.Series(self._fit.coefficients.errors, self.params.index, copy=True)

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for `params`; on Satterthwaite's df, beside random effects."""
        return pd.Series(
            self._statistics.tail(self.tvalues.to_numpy() ** 2, 1, self._fit.coefficients.freedom),
            self.params.index,
        )

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals for `params`, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
            One less the coverage.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> npreg.smooth("Ozone ~ Temp", air).fit().conf_int().loc["Temp"].round(2).tolist()
        [1.97, 2.89]
        """
        reach = self._statistics.critical(alpha, self._fit.coefficients.freedom) * self.bse
        return pd.DataFrame({0: self.params - reach, 1: self.params + reach})

    @property
    def aliased(self) -> list[str]:
        """The coefficients that the data do not identify, which R shows as NA."""
        block = self._statistics.smoother.block
        return [*self.params.index[self.params.isna()], *(block.solution.aliased if block else [])]

    def t_test(self, r_matrix: Any) -> Any:
        """Test linear hypotheses on `params`, each by itself.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            As in statsmodels: text such as ``"a = b, c = 1"``, a matrix R for R b = 0, or (R, q).

        Returns
        -------
        statsmodels.stats.contrast.ContrastResults

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ Wind + Temp", npreg.datasets.load("airquality")).fit()
        >>> fit.t_test("Temp = 1").tvalue.round(2).tolist()
        [3.36]
        """
        return algebra.t_test(self._fit, r_matrix)

    def f_test(self, r_matrix: Any) -> Any:
        """Test the hypotheses of `t_test` together, against F."""
        return algebra.joint_test(self._fit, r_matrix, True)

    def wald_test(self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True) -> Any:
        """As `f_test`; but by default against chi-squared if the scale is known.

        The statistic is always a scalar.
        """
        use_f = self._statistics.is_studentised if use_f is None else use_f
        return algebra.joint_test(self._fit, r_matrix, use_f)

    def wald_test_terms(self) -> pd.DataFrame:
        """Test each parametric term as a whole, such as all the levels of a factor.

        Returns
        -------
        pandas.DataFrame
            `df`, `statistic` (F, or chi-squared unless `use_t`) and `pvalue`.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> npreg.smooth("Ozone ~ s(Temp) + C(Month)", air).fit().wald_test_terms()["df"].tolist()
        [4]
        """
        terms = (term for term in self._problem.parametric.terms if term.keys)
        tests = {term.label: self._fit.coefficients.wald_test(term.names) for term in terms}
        rows = {label: test for label, test in tests.items() if test.df}
        return pd.DataFrame.from_dict(rows, "index", columns=["df", "statistic", "pvalue"])

    # Smooth terms

    @cached_property
    def smooths(self) -> dict[str, Any]:
        """A `FittedSpline` or `FittedLocal` by label; one for each level of a ``by=`` factor."""
        return fitted_terms(self._fit)

    def _by_lambda(self, name: str) -> pd.Series:
        curves = (term for term in self.smooths.values() if not isinstance(term, FittedLocal))
        values = [value for curve in curves for value in np.atleast_1d(getattr(curve, name))]
        labels = [label for term in self._problem.penalised for label in term.parameter_labels()]
        return pd.Series(values, index=labels, dtype=float, name=name)

    @property
    def lam(self) -> pd.Series:
        """Lambda by spline term; by level of a ``by=`` factor, and by margin of ``te``."""
        return self._by_lambda("lam")

    @property
    def penalty(self) -> pd.Series:
        """The roughness b'Qb, without lambda, indexed as `lam` is."""
        return self._by_lambda("penalty")

    @property
    def span(self) -> pd.Series:
        """The span by ``lo`` term, and by level of a ``by=`` factor."""
        terms = (term for term in self._problem.locals if term.options.nearest)
        spans = {s.name: s.held for term in terms for s in term.settings()}
        return pd.Series(spans, dtype=float, name="span")

    @property
    def bandwidth(self) -> pd.Series:
        """The bandwidth by predictor of the ``kern`` terms, in its units (days, for times)."""
        terms = [term for term in self._problem.locals if not term.options.nearest]
        names = [
            name for t in terms for label in t.curves for name in self.smooths[label].predictors
        ]
        if len(set(names)) < len(names) or any(term.levels for term in terms):
            names = [label for term in terms for label in term.parameter_labels()]
        widths = [h for term in terms for h in term.options.held_width]
        return pd.Series(widths, names, float, "bandwidth")

    @cached_property
    def terms(self) -> pd.DataFrame:
        """A row a smooth term: `edf`, and `ref_df`, `statistic` and `pvalue` for its being zero.

        The edf leaves out the constant. The statistic is F, or chi-squared unless `use_t`.
        """
        columns = ["edf", "ref_df", "statistic", "pvalue"]
        return pd.DataFrame.from_dict(self._fit.term_tests, "index", float, columns)

    @property
    def selection(self) -> pd.DataFrame:
        """The search, a row a candidate, from rough to smooth.

        Columns: `log_lam` (or `span`, `h`), `edf`, `score`, `term`, `criterion` and `chosen`.
        With several smoothing parameters, each is varied with the others at their chosen values.
        """
        last, tables = ["edf", "score", "term", "criterion", "chosen"], []
        for t in self._fit.traces:
            columns = t.edfs, t.scores, t.label, t.criterion, np.arange(len(t.values)) == t.chosen
            tables.append(pd.DataFrame({t.parameter: t.values, **dict(zip(last, columns))}))
        table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=last)
        return table[[name for name in table if name not in last] + last]

    # Random effects

    @property
    def variance_components(self) -> pd.Series:
        """The standard deviation of the effects of each ``re`` term, on the scale of the linear
        predictor. That of the noise is the root of `scale`."""
        terms = (term for term in self._problem.randoms if not term.options.is_curve)
        deviations = {term.label: standard_deviation(self._statistics, term) for term in terms}
        return pd.Series(deviations, dtype=float, name="sd")

    def variance_components_conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals for `variance_components` from the profile of REML, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
            One less the coverage.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Temp ~ Wind + re(Month)", npreg.datasets.load("airquality")).fit()
        >>> fit.variance_components_conf_int().loc["re(Month)"].round(1).tolist()
        [3.6, 16.4]
        """
        return pd.DataFrame.from_dict(self._fit.variance_intervals(alpha), "index", float, [0, 1])

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """For each ``re`` and ``fs`` term, a frame of `effect` and `se` by level.

        The `se` is that of the prediction's error, so it counts the other coefficients' too. For
        ``fs`` the effect is the mean of the level's curve; `partial_values` gives the curves.
        """
        return {term.label: self.smooths[term.label].effects for term in self._problem.randoms}

    # Predictions

    def predict(
        self,
        newdata: Any = None,
        deriv: Any = 0,
        *,
        offset: Any = None,
        exposure: Any = None,
        which: str = "mean",
        exclude: Any = None,
    ) -> Any:
        """The fit, or a derivative of it, on the scale of the response.

        It is a Series; or for an ordinal or multinomial response, a DataFrame with the probability
        of each level.

        Parameters
        ----------
        newdata : DataFrame or dict, optional
            By default, the rows of the fit. A row with a missing value gives NaN. With one
            predictor, its values will do. A Dask DataFrame gives a lazy result.
        deriv : int or dict
            The order of the derivative, or orders by predictor, such as ``{"x1": 1}``. It is per
            day for times. A local fit gives the derivative of its local polynomial.
        offset, exposure : array_like, optional
            Needed for new data if the model's own was not a column's name.
        which : {"mean", "linear"}
            The scale of the response, or of the linear predictor.
        exclude : list of str, optional
            The labels of terms to leave out, whose columns the new data may then lack. Without
            its random effects, the fit is that of a typical level.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> fit = npreg.smooth("Ozone ~ lo(Wind, Temp, span=0.3)", air).fit()
        >>> fit.predict({"Wind": [10], "Temp": [80]}).round(3).tolist()
        [34.182]
        """
        if is_partitioned(newdata) or (newdata is None and self._fit.is_partitioned):
            options = {"offset": offset, "exposure": exposure, "which": which, "exclude": exclude}
            return lazily(
                self._fit,
                newdata,
                lambda fit, rows: SmoothResults(None, fit).predict(rows, deriv, **options),
            )
        asked = request(self._fit, newdata, deriv, exclude=exclude)
        offset = asked.offset(self._frame, offset, exposure)
        if self._fit.levels and which == "mean" and asked.query.is_value:
            return categories.chances(self._fit, asked, offset)
        return self._predictions(
            which, lambda own: answers.prediction(own, asked.about(own), offset, which=which)
        ).predicted_mean

    def get_prediction(
        self,
        newdata: Any = None,
        deriv: Any = 0,
        bias_corrected: bool = False,
        *,
        weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        which: str = "mean",
        exclude: Any = None,
        average: bool = False,
    ) -> Any:
        """A `Prediction`, with standard errors and bands; for levels, `Predictions`.

        Parameters
        ----------
        newdata, deriv, offset, exposure, which, exclude
            As for `predict`.
        bias_corrected : bool
            Raise the degree of each local term at the same bandwidth, which removes its leading
            bias and counts the cost in the standard error (Calonico, Cattaneo and Farrell 2018).
            Splines do not change: their Bayesian bands already allow for bias.
        weights : array_like, optional
            Of the new observations, for their interval. By default the model's weights column if
            the new data have it, or else 1.
        average : bool
            Give one row: the mean over the complete rows, with a band by the delta method.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> fit = npreg.smooth("Ozone ~ lo(Wind, Temp, span=0.3)", air).fit()
        >>> fit.get_prediction({"Wind": [10], "Temp": [80]}).se_mean.round(3).tolist()
        [3.541]
        """

        def question(fit: LabelledFit, rows: Any) -> tuple[Request, dict[str, list[Any]]]:
            asked = request(fit, rows, deriv, exclude=exclude)
            return asked, {"": [(asked.query, asked.offset(fit.frame, offset, exposure))]}

        if flag("average", average):
            return self._predictions(
                which, lambda own: averages(own, newdata, question, which, bias_corrected)[""]
            )
        asked, sides = question(self._fit, newdata)
        new_weights = (
            answers.new_weights(self._fit, asked, weights) if asked.query.is_value else None
        )
        options = sides[""][0][1], new_weights, bias_corrected, which
        return self._predictions(
            which, lambda own: answers.prediction(own, asked.about(own), *options)
        )

    def contrast(
        self,
        newdata: Any,
        reference: Any,
        which: str = "mean",
        average: bool = False,
        *,
        deriv: Any = 0,
        exclude: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> Any:
        """The fit at `newdata` less the fit at `reference`, row by row, as a `Prediction`.

        Parameters
        ----------
        newdata, reference : DataFrame or dict
            They are matched by position. The reference may also be a single row. On the scale of
            the linear predictor, random effects whose groups neither names are left out.
        which, average, deriv, exclude, offset, exposure
            As for `get_prediction`.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ Wind + Temp", npreg.datasets.load("airquality")).fit()
        >>> gap = fit.contrast({"Wind": [5], "Temp": [80]}, {"Wind": [5], "Temp": [70]})
        >>> gap.predicted_mean.round(1).tolist(), gap.se_mean.round(1).tolist()
        ([18.4], [2.5])
        """
        options = which, average, deriv, exclude, offset, exposure
        sides = newdata, reference
        return self._predictions(which, lambda own: comparisons.contrast(own, sides, *options))

    def get_margeff(
        self, newdata: Any = None, *, which: str = "mean", offset: Any = None, exposure: Any = None
    ) -> Margins:
        """The average slope in each numeric column, and the average difference of each level of a
        factor from its first.

        Parameters
        ----------
        newdata : DataFrame or dict, optional
            The rows to average over; by default, those of the fit.
        which, offset, exposure
            As for `predict`.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ s(Wind) + Temp", npreg.datasets.load("airquality")).fit()
        >>> list(fit.get_margeff().margeff.index)
        ['Wind', 'Temp']
        """
        return margins(
            self._fit.outcomes(which), self._fit.response, newdata, which, offset, exposure
        )

    def get_effect(
        self,
        x: str,
        by: str | None = None,
        at: Any = None,
        deriv: int = 0,
        *,
        levels: Any = None,
        which: str = "mean",
        alpha: float = 0.05,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """The response against one column, with the other predictors averaged over their rows.

        Random effects are left out, unless their groups are `x`, `by` or in `at`.

        Parameters
        ----------
        x : str
            A column. It runs over its levels, or over the range that it has in each curve's rows.
        by : str, optional
            A curve for each level of this column; for a number, at three quantiles.
        at : dict, optional
            Values at which to hold other columns. It may also list those of `x` and of `by`.
        deriv : int
            The order of the derivative in `x`.
        levels : pair, optional
            Two values of `by`. The result is the first one's curve less the second's.
        which, alpha, simultaneous
            As for `get_prediction` and its `summary_frame`.

        Returns
        -------
        pandas.DataFrame
            `x`, any `by`, the level of a categorical response, and then `mean`, `mean_se`,
            `mean_ci_lower` and `mean_ci_upper`.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ te(Wind, Temp)", npreg.datasets.load("airquality")).fit()
        >>> list(fit.get_effect("Wind", by="Temp"))
        ['Wind', 'Temp', 'mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper']
        """
        question = x, by, at, deriv, levels, which, alpha, simultaneous
        return several.stacked(
            effects(self._fit.in_memory.outcomes(which), *question), self._fit.response
        )

    def sample(
        self,
        newdata: Any = None,
        size: int = 1000,
        rng: Any = None,
        *,
        exclude: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> pd.DataFrame:
        """Draws of the mean from its posterior: a row for each point, and a column for each draw.

        The levels of a categorical response come first in a MultiIndex.

        Parameters
        ----------
        newdata, exclude, offset, exposure
            As for `predict`.
        size : int
            The number of draws.
        rng : int or numpy.random.Generator, optional
            A seed, or the source of the draws.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit()
        >>> troughs = fit.sample(range(15, 30), 200, rng=0).idxmin() + 15
        >>> print(troughs.median())
        21.0
        """
        asked, random = request(self._fit, newdata, exclude=exclude), np.random.default_rng(rng)
        offset = asked.offset(self._frame, offset, exposure)
        if self._fit.levels:
            return categories.sample(self._fit, asked, offset, size, random)
        draws = answers.sample(self._fit, asked, offset, size, random)
        return pd.DataFrame(asked.spread(draws), asked.index)

    def simulate(
        self,
        newdata: Any = None,
        size: int = 1,
        rng: Any = None,
        *,
        weights: Any = None,
        exclude: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> pd.DataFrame:
        """New responses: the family's noise about each draw of `sample`, independent between rows.

        `weights` is as for `get_prediction`.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit()
        >>> fit.simulate(size=3, rng=0).shape
        (133, 3)
        """
        asked, random = request(self._fit, newdata, exclude=exclude), np.random.default_rng(rng)
        offset = asked.offset(self._frame, offset, exposure)
        if self._fit.levels:
            return categories.simulate(self._fit, asked, offset, size, random)
        draws = answers.simulate(self._fit, asked, offset, weights, size, random)
        return pd.DataFrame(asked.spread(draws), asked.index)

    def forecast(
        self,
        steps: int,
        newdata: Any = None,
        *,
        weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
    ) -> Any:
        """Predictions for the next steps of a series on an even grid of numbers or dates.

        Under ``ar1=`` the last residual is carried forward, fading by `rho` a step, and the
        interval for new observations widens as it fades. A spline in time goes on linearly.

        Parameters
        ----------
        steps : int
            How many, after the last row of each series that the fit used.
        newdata : DataFrame or dict, optional
            The future of any column that neither keeps step with time nor is constant within
            every series. Rows are matched by the ``groups=`` columns, and by time if they have
            it, or else in order.
        weights, offset, exposure
            As for `get_prediction`, in the order of the forecast's rows.

        Returns
        -------
        Prediction
            Indexed by time, after any groups.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> fit = npreg.smooth("Temp ~ Wind", air).fit(ar1=True, time=range(len(air)))
        >>> fit.forecast(2, {"Wind": [10, 12]}).predicted_mean.index.tolist()
        [153, 154]
        """
        question = steps, newdata, weights, offset, exposure
        return self._predictions("mean", lambda own: forecasting.forecast(own, *question))

    def partial_values(
        self,
        label: str,
        newdata: Any = None,
        *,
        deriv: Any = 0,
        alpha: float = 0.05,
        simultaneous: bool = False,
        bias_corrected: bool = False,
        centred: bool = False,
    ) -> pd.DataFrame:
        """One term's contribution to the linear predictor, with its band.

        Parameters
        ----------
        label : str
            A smooth or parametric term, or one level's curve, such as ``"s(x)[g=a]"``.
        newdata : DataFrame or dict, optional
            It needs only this term's columns. By default, the rows of the fit.
        deriv : int or dict
            As for `predict`, except that a number means the term's own predictor: the slope of
            ``s(np.log(x))`` is per unit of ``np.log(x)``. ``{"x": 1}`` gives it per unit of x.
        alpha, simultaneous, bias_corrected
            As for `get_prediction` and its `summary_frame`.
        centred : bool
            Measure a parametric term from the means of its numbers, as `plot` does, and not from 0.

        Returns
        -------
        pandas.DataFrame
            The term's predictors, then `mean`, `mean_se`, `mean_ci_lower` and `mean_ci_upper`.
            The terms and the intercept add up to the linear predictor. A smooth is centred on the
            rows of the fit, and its band counts the uncertainty of the overall mean.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ s(Wind) + s(Temp)", npreg.datasets.load("airquality")).fit()
        >>> list(fit.partial_values("s(Wind)", {"Wind": [5, 10]}))
        ['Wind', 'mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper']
        """
        asked = request(self._fit, newdata, deriv, label, centred)
        prediction = answers.prediction(self._fit, asked, bias_corrected=bias_corrected)
        bands = prediction.summary_frame(alpha, simultaneous).iloc[:, :4]
        where = asked.places(self._fit).rename(columns={name: f"Q({name!r})" for name in bands})
        return pd.concat([where, bands], axis=1)

    def predict_term(self, label: str, newdata: Any = None, *, centred: bool = False) -> pd.Series:
        """The `mean` of `partial_values`, without the cost of its band.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ s(Wind) + s(Temp)", npreg.datasets.load("airquality")).fit()
        >>> print(abs(fit.predict_term("s(Wind)").mean()) < 1e-9)
        True
        """
        asked = request(self._fit, newdata, 0, label, centred)
        return answers.prediction(self._fit, asked).predicted_mean

    def partial_residuals(self, label: str, *, centred: bool = False) -> pd.Series:
        """A term's contribution plus the working residuals, on the rows of the fit.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ s(Wind) + s(Temp)", npreg.datasets.load("airquality")).fit()
        >>> len(fit.partial_residuals("s(Wind)"))
        116
        """
        return self.predict_term(label, centred=centred) + answers.working_residuals(
            self._fit, label
        )

    def pse(self, newdata: Any, *, offset: Any = None, exposure: Any = None) -> float:
        """The mean squared error of prediction on a validation sample; for levels, Brier's score.

        Parameters
        ----------
        newdata : DataFrame or dict
            With the response. Rows with a missing value or weight 0 are left out.
        offset, exposure : array_like, optional
            As for `predict`.

        Examples
        --------
        >>> import npreg
        >>> mcycle = npreg.datasets.load("mcycle")
        >>> round(npreg.smooth("accel ~ kern(times, h=2)", mcycle[::2]).fit().pse(mcycle[1::2]))
        774
        """
        rows = self._frame.complete_rows(newdata)
        predicted = self.predict(rows.table, offset=offset, exposure=exposure).to_numpy()
        y = rows.columns[self._frame.recipe.response]
        return float(
            (self._problem.likelihood.errors(y, predicted[rows.complete].T) ** 2).sum() / len(y)
        )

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
        return answers.bias_variance(self._fit, m, sigma, newdata)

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
        return answers.smoother_matrix(self._plain("smoother_matrix"), newdata)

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
        return answers.smoother_operator(self._plain("smoother_operator").statistics)

    # Checks, the summary and plots

    def diagnostics(self) -> pd.DataFrame:
        """Tests of the residuals: variance, autocorrelation, normality, basis size and concurvity.

        Returns
        -------
        pandas.DataFrame
            `statistic`, `pvalue` and the name of the `test`. Concurvity has no p-value.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit()
        >>> print(fit.diagnostics().loc["constant variance", "pvalue"] < 0.001)
        True
        """
        return pd.DataFrame.from_dict(self._fit.checks, "index", columns=Check._fields)

    def get_influence(self) -> pd.DataFrame:
        """statsmodels' influence frame, with the edf for the number of parameters.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ lo(times)", npreg.datasets.load("mcycle")).fit()
        >>> list(fit.get_influence())
        ['cooks_d', 'standard_resid', 'hat_diag', 'dffits_internal', 'student_resid', 'dffits']
        """
        table = Influence(
            self._plain("get_influence").coefficients.influence(), index=self._frame.index
        )
        table.edf, table.df_resid = self.edf, self.df_resid
        return table

    def summary(self, alpha: float = 0.05) -> Any:
        """A statsmodels ``Summary``, with `as_text`, `as_html`, `as_latex` and `as_csv`.

        It ends with a note for each check that clearly fails, which names the remedy.

        Parameters
        ----------
        alpha : float
            One less the coverage of the coefficients' intervals.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> "116 of 153 rows" in str(npreg.smooth("Ozone ~ s(Wind)", air).fit().summary())
        True
        """
        return summarise(self, alpha)

    def plot(
        self,
        term: str | None = None,
        *,
        alpha: float = 0.05,
        simultaneous: bool = False,
        residuals: bool | None = None,
        deriv: int = 0,
        obs: bool = False,
        se: bool = False,
        sharey: bool = False,
        exponentiate: bool = False,
        color: Any = None,
        label: str | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw the fit: a lone term over the data, or a panel a term, scaled to its band.

        A categorical response of one predictor has the probability of each level drawn.

        Parameters
        ----------
        term : str, optional
            The label of a term to draw alone.
        alpha : float
            One less the coverage of the band.
        simultaneous : bool
            Draw a band that covers the whole curve at once.
        residuals : bool, optional
            Draw the data, or the partial residuals, of which some may lie beyond the axes. By
            default partial residuals are drawn for Gaussian fits only.
        deriv : int
            Draw this derivative of each curve, and leave out the other terms.
        obs : bool
            Add the band for a new observation, to the fit of one predictor.
        se : bool
            Add a map of the standard error beside each surface.
        sharey : bool
            Give all panels one scale, but for the colours of surfaces.
        exponentiate : bool
            Draw odds ratios or rate ratios, on a log axis: against a factor's first level, or a
            curve's average over the rows.
        color : colour, optional
            By default, the next of the axes' cycle.
        label : str, optional
            An entry for the legend. Without `term`, the label of a term is taken for `term`.
        ax : matplotlib.axes.Axes or array of them, optional
            Where to draw the panels, in order.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import npreg
        >>> npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit().plot()
        <Figure ...>
        """
        from npreg.plots.options import Options
        from npreg.plots.terms import plot_terms

        options = Options(
            alpha=alpha,
            simultaneous=simultaneous,
            residuals=residuals,
            deriv=deriv,
            obs=obs,
            se=se,
            sharey=sharey,
            exponentiate=exponentiate,
            color=color,
            label=label,
        )
        return plot_terms(self.on_sample, term, options, ax)

    def plot_effect(
        self,
        x: str,
        by: str | None = None,
        at: Any = None,
        deriv: int = 0,
        *,
        which: str = "mean",
        alpha: float = 0.05,
        simultaneous: bool = False,
        color: Any = None,
        label: str | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw the response against one column, with the other predictors averaged over or held.

        Parameters
        ----------
        x, by, at, deriv, which, alpha, simultaneous
            As for `get_effect`, whose table this draws. More than six curves have no bands.
        color : colour or list of colours, optional
            By default each level of `by` takes the next of the axes' cycle.
        label : str, optional
            An entry for the legend, or the start of each level's.
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ te(Wind, Temp)", npreg.datasets.load("airquality")).fit()
        >>> fit.plot_effect("Wind", by="Temp")
        <Figure ...>
        """
        from npreg.plots.effects import plot_effect

        asked: dict[str, Any] = {"which": which, "alpha": alpha, "simultaneous": simultaneous}
        table = self.get_effect(x, by, at, deriv, **asked)
        return plot_effect(self.on_sample, table, deriv, which, color, label, ax)

    def plot_contrast(
        self,
        x: str,
        by: str,
        levels: Any,
        *,
        at: Any = None,
        deriv: int = 0,
        which: str = "mean",
        alpha: float = 0.05,
        simultaneous: bool = True,
        color: Any = None,
        label: str | None = None,
        ax: Any = None,
    ) -> Any:
        """Draw one level's curve less another's, with a simultaneous band.

        The line of zero is thick wherever the band leaves it out.

        Parameters
        ----------
        x, by, levels, at, deriv, which, alpha, simultaneous
            As for `get_effect`, whose table this draws.
        color, label, ax
            As for `plot_effect`.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("Ozone ~ te(Wind, Temp)", npreg.datasets.load("airquality")).fit()
        >>> fit.plot_contrast("Wind", "Temp", (85, 70))
        <Figure ...>
        """
        from npreg.plots.effects import plot_contrast

        if levels is None:
            raise ValueError("levels must be the two values of by to compare")
        asked: dict[str, Any] = {"which": which, "alpha": alpha, "simultaneous": simultaneous}
        table = self.get_effect(x, by, at, deriv, levels=levels, **asked)
        return plot_contrast(self.on_sample, table, by, levels, deriv, which, color, label, ax)

    def plot_diagnostics(self, *, ax: Any = None) -> Any:
        """Draw the residuals against the fit and each predictor, their spread, and a Q-Q plot.

        The Q-Q plot's envelope holds the whole of 95% of simulated normal samples. A family other
        than the Gaussian has `resid_quantile` drawn, and in place of the spread its mean residuals
        in bins or, if binomial, its calibration.

        Parameters
        ----------
        ax : array of matplotlib.axes.Axes, optional
            Where to draw: three, and one for each of the first six predictors.

        Examples
        --------
        >>> import npreg
        >>> npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit().plot_diagnostics()
        <Figure ... with 4 Axes>
        """
        from npreg.plots.diagnostics import plot_diagnostics

        each = None if self.family is None else observations(self._fit.in_memory.statistics)
        return plot_diagnostics(self.on_sample, each, ax)

    def plot_selection(self, x: str = "edf", *, ax: Any = None) -> Any:
        """Draw the criterion over the search, with a panel a smoothing parameter.

        Parameters
        ----------
        x : {"edf", "log_lam", "span", "h"}
            The horizontal axis: a column of `selection`.
        ax : matplotlib.axes.Axes or array of them, optional
            Where to draw the panels, in order.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ kern(times)", npreg.datasets.load("mcycle")).fit()
        >>> fit.plot_selection("h")
        <Figure ...>
        """
        from npreg.plots.selection import plot_selection

        return plot_selection(self, x, ax)

    def plot_weights(self, at: Any, *, ax: Any = None) -> Any:
        """Draw the weight of each row in the estimate at some points, and the local polynomials.

        Parameters
        ----------
        at : value, list, dict or DataFrame
            A point, with a value for each predictor; or a list or table of up to nine.
        ax : matplotlib.axes.Axes or array of them, optional
            Where to draw. On a surface each point has a panel.

        Examples
        --------
        >>> import npreg
        >>> npreg.smooth("accel ~ lo(times)", npreg.datasets.load("mcycle")).fit().plot_weights(25)
        <Figure ...>
        """
        from npreg.plots.weights import plot_weights

        return plot_weights(self, at, ax)

    def save(self, path: str | PathLike[str], data: bool = True) -> None:
        """Write the fit for `npreg.load`. The file is replaced whole, or not at all.

        Parameters
        ----------
        path : str or path-like
            The file.
        data : bool
            Keep the rows of the model's own variables; of other columns, only which rows share a
            cluster, and the last time and the label of each series. Without them the file is
            small, and still predicts with bands and prints its summary. A model with a local term
            needs them.

        Examples
        --------
        >>> import tempfile
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/fit.npreg")
        ...     npreg.load(f"{folder}/fit.npreg").edf == fit.edf
        True
        """
        archive.write(path, to_content(self._fit, data))

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        import npreg

        return npreg.load, (archive.pack(to_content(self._fit, self._frame.has_rows)),)
