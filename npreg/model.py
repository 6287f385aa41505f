"""The model object: a formula and its data, wired to the fitting and the results."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from os import PathLike
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.data.source import InMemory, RowSource
from npreg.errors import warn
from npreg.fitting.estimate import estimate
from npreg.fitting.problem import Problem, Validation
from npreg.fitting.quantiles import estimate_quantiles
from npreg.fitting.variance import estimate_with_variance
from npreg.formula.dependence import cluster_columns, read_dependence
from npreg.formula.frame import Frame, build_frame, capture_scope
from npreg.formula.future import series_ends
from npreg.formula.partitioned import Partitioned
from npreg.formula.partitions import is_partitioned
from npreg.formula.reading import Selection
from npreg.formula.recipe import per_row
from npreg.formula.scan import Scan, clustered
from npreg.formula.table import Table
from npreg.formula.timeline import time_order
from npreg.inference.sandwiches import COV_TYPES
from npreg.inference.statistics import Statistics
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.likelihood import Likelihood
from npreg.likelihoods.registry import resolve
from npreg.limits import MAX_RESPONSE
from npreg.results.labelled import LabelledFit
from npreg.results.notes import fit_messages
from npreg.results.quantiles import QuantileResults
from npreg.results.results import SmoothResults
from npreg.results.saving import from_content
from npreg.storage import archive
from npreg.terms.query import Query
from npreg.terms.shrinkage import with_shrinkage
from npreg.terms.validation import flag, is_sequence, numbers, one_of, whole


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
        rows: RowSource,
        likelihood: Likelihood,
        source: tuple[Table, Mapping[str, Any]] | None = None,
    ) -> None:
        self._frame, self._source = frame, source
        self._problem = Problem(rows, frame.parametric, frame.smooths, likelihood)
        self.formula, self.family = frame.recipe.formula, likelihood.family
        self.nobs = rows.survey.rows

    @classmethod
    def results_of(cls, fit: LabelledFit) -> SmoothResults:
        """For a fit that has no model yet. The model knows only the fit's own columns."""
        written = fit.statistics.fit.written
        if written.likelihood.family is None:  # AR(1) errors are an option of fit()
            written = replace(written, likelihood=Gaussian())
        rows = InMemory(fit.frame.chunk()) if fit.frame.has_rows else written.rows
        return SmoothResults(cls(fit.frame, rows, written.likelihood), fit)

    def __repr__(self) -> str:
        return f"<SmoothModel {self.formula!r}, {self.nobs} rows>"

    @property
    def endog_names(self) -> str:
        """The response."""
        return self._frame.recipe.response_name

    @property
    def exog_names(self) -> list[str]:
        """Patsy's names for the parametric columns. A lone local term has none."""
        is_local = self._problem.is_lone and self._problem.locals
        return [] if is_local else list(self._frame.parametric.names)

    @property
    def data(self) -> Any:
        """The names, where statsmodels' ``summary_col`` looks for them."""
        return SimpleNamespace(
            param_names=self.exog_names, xnames=self.exog_names, ynames=self.endog_names
        )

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
        link: Any = None,
        offset: Any = None,
        exposure: Any = None,
        freq_weights: Any = None,
        subset: Any = None,
        missing: str = "drop",
        eval_env: Any = 0,
        **unknown: Any,
    ) -> SmoothModel:
        """Make a model from a formula and its data.

        Parameters
        ----------
        formula : str
            Such as ``"y ~ s(x) + lo(u, v) + C(g)"``: any patsy terms, and `s`, `te`, `ti`, `tp`,
            `lo` and `kern`. It is Python, and is run.
        data : DataFrame or dict
            A pandas or polars frame, or a dict of columns. It is copied from, and never changed.
            Or a Dask DataFrame, which is first read by `fit`.
        weights : str or array_like, optional
            Inverse variances, as in WLS; the numbers of trials for a binomial proportion, or of
            outcomes for an ordinal or multinomial level. Rows of weight 0 are left out.
        family : str or statsmodels family, optional
            Gaussian by default; or "binomial", "quasibinomial", "poisson", "quasipoisson",
            "negative_binomial", "gamma", "inverse_gaussian", "tweedie", "beta", "t", "quantile",
            "ordinal" or "multinomial". By name, a family's own parameters are estimated.
        link : str, optional
            Beside a family's name: "identity", "log", "logit", "probit", "cloglog", "loglog",
            "cauchit", "sqrt", "inverse" or "inverse_squared". By default, statsmodels' choice.
        offset : str or array_like, optional
            Added to the linear predictor.
        exposure : str or array_like, optional
            Multiplies the mean: its log is added to the offset. For the log link.
        freq_weights : str or array_like, optional
            How many times each row was observed. The fit is that of the rows repeated.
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
        _refuse_options("smooth", unknown)
        likelihood = resolve(family, link)
        if exposure is not None and likelihood.link_name != "log":
            raise ValueError(
                f"exposure= needs the log link, not {likelihood.link_name}; see offset="
            )
        if offset is not None and likelihood.key == "multinomial":
            raise ValueError("offset= is for one linear predictor, and a multinomial has several")
        scope = capture_scope(eval_env, depth=1)
        selection = Selection(weights, offset, exposure, freq_weights, subset, missing)
        if is_partitioned(data):
            check = partial(_check_response, likelihood)
            return PartitionedModel(
                formula, likelihood, Scan(formula, data, scope, selection, likelihood.key, check)
            )
        frame = build_frame(formula, table := Table(data), scope, selection, likelihood.key)
        return cls._checked(frame, InMemory(frame.chunk()), likelihood, (table.snapshot(), scope))

    @classmethod
    def _checked(
        cls, frame: Frame, rows: RowSource, likelihood: Likelihood, source: Any
    ) -> SmoothModel:
        size = max(map(abs, rows.survey.y_bounds))
        if size and not 1 / MAX_RESPONSE < size < MAX_RESPONSE:
            raise ValueError(
                f"the response is of size {size:.0e}, so its squares overflow; rescale it"
            )
        if any(likelihood.is_outside(np.array(rows.survey.y_bounds))):
            _check_response(likelihood, frame.recipe.response, frame.y, frame.index)
        return SmoothModel(frame, rows, likelihood.adapted(rows), source)

    def fit(
        self,
        *,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        variance: str | None = None,
        ar1: bool | float | None = None,
        groups: Any = None,
        time: Any = None,
        validation: Any = None,
        q: Any = None,
        shrink: bool = False,
        maxiter: int = 150,
        **unknown: Any,
    ) -> Any:
        """Choose the smoothing and fit. The model does not change.

        Parameters
        ----------
        cov_type : {"nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"}
            "HC0" to "HC3" give standard errors, bands and tests that hold under non-constant
            variance; "HC3" is the safest. "cluster" also allows any correlation within clusters,
            and "HAC" between rows that are near in time. Those two change the smoothing as well,
            so that it does not follow what such rows share.
        cov_kwds : dict, optional
            For "cluster", `groups`: one or two columns' names, or their values. For "HAC",
            `maxlags`, and perhaps `time` and `groups` as for `ar1`. For either, `use_correction`:
            statsmodels' factor for small samples, by default for clusters only.
        variance : str, optional
            Terms for the log of the noise variance, such as ``"s(times)"``. They are fitted with
            the mean, and both kinds of band follow the noise. For a Gaussian response.
        ar1 : bool or float, optional
            True estimates AR(1) errors; a number gives their correlation. For Gaussian models
            without local terms.
        groups : str, list of str or array_like, optional
            With `ar1` or "HAC", the columns that split the rows into independent series.
        time : str or array_like, optional
            With `ar1` or "HAC", the column that orders each series. It can be left out if the
            model or the index has dates, or a predictor on an even grid, that do not repeat within
            a series. With no dates and no such grid, "HAC" takes the rows as they stand.
        validation : DataFrame or dict, optional
            Choose the smoothing by the prediction error on these other rows.
        q : float or list of float, optional
            For ``family="quantile"``: the share of the responses that is to lie below the curve.
            By default, the median.
        shrink : bool
            Let every smooth shrink to nothing, by one more penalty on its straight part (Marra and
            Wood 2011): mgcv's ``select=TRUE``. Not with local terms, or a held `lam` or `df`.
        maxiter : int
            The most steps of iteratively reweighted least squares.

        Returns
        -------
        SmoothResults
            Or for a list of quantiles, `QuantileResults`.

        Examples
        --------
        >>> import npreg
        >>> model = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle"))
        >>> fit = model.fit(variance="s(times)")
        >>> quiet, noisy = fit.get_prediction({"times": [3, 30]}).se_mean
        >>> quiet < noisy / 5
        True
        >>> model = npreg.smooth("Ozone ~ s(Wind) + Temp", npreg.datasets.load("airquality"))
        >>> model.fit(cov_type="cluster", cov_kwds={"groups": "Month"}).df_resid_inference
        4.0
        """
        _refuse_options("fit", unknown)
        cov_type, table = one_of("cov_type", cov_type, COV_TYPES), self._source and self._source[0]
        if (
            cov_type != "nonrobust"
            and ar1 is not None
            and ar1 is not False
            and ar1 is not np.False_
        ):
            raise ValueError(
                f"cov_type={cov_type!r} and ar1= both allow for correlated errors; give only one"
                if cov_type in ("cluster", "HAC")
                else f"cov_type={cov_type!r} assumes independent errors; with ar1=, use variance="
            )
        found = read_dependence(self._frame, table, cov_type, cov_kwds, groups=groups, time=time)
        problem = (
            replace(self._problem, dependence=found)
            if found
            else self._with_errors(ar1, groups, time)
        )
        if found and table and isinstance(problem.rows, Partitioned):
            names = cluster_columns(cov_type, cov_kwds, groups)
            rows, found = clustered(problem.rows, table, names, found)
            problem = replace(problem, rows=rows, dependence=found)
        problem = replace(problem, smooths=with_shrinkage(problem.smooths, flag("shrink", shrink)))
        if maxiter != problem.most_iterations:
            problem = replace(problem, most_iterations=whole("maxiter", maxiter, 1, 1_000_000))
        if validation is not None:
            problem = replace(problem, validation=self._validation(validation))
        levels = _quantile_levels(q, problem)
        if variance is not None:
            fits = [self._with_variance(problem, variance, cov_type, shrink)]
        else:
            estimates = estimate_quantiles(problem, levels) if levels else [estimate(problem)]
            fits = [LabelledFit(self._frame, Statistics(own, cov_type)) for own in estimates]
        timeline, ends = found.timeline if found else problem.rows.sample.whole.timeline, None
        if timeline is not None and table is not None:
            order = {"time": time, "groups": groups} | dict(cov_kwds or {})
            ends = series_ends(self._frame, table, timeline, order["time"], order["groups"])
        for fit in fits:
            fit.source, fit.ends = table, ends
            for category, messages in fit_messages(fit.frame, fit.statistics).items():
                warn(category, messages)
        results = [SmoothResults(self, fit) for fit in fits]
        return QuantileResults(results) if is_sequence(q) else results[0]

    def _with_errors(self, ar1: Any, groups: Any, time: Any) -> Problem:
        ar1, problem = bool(ar1) if isinstance(ar1, np.bool_) else ar1, self._problem
        if ar1 is None or ar1 is False:
            if groups is not None or time is not None:
                raise ValueError(
                    "groups= and time= order the rows for ar1=, which is not given; for clustered "
                    "errors, add cov_type='cluster'"
                )
            return problem
        if ar1 is not True and not (isinstance(ar1, Real) and -1 < float(ar1) < 1):
            raise ValueError(f"ar1 must be True, or a correlation between -1 and 1, not {ar1!r}")
        if self.family is not None or self._frame.frequencies is not None or problem.locals:
            cause = "it has freq_weights=" if self.family is None else "it has a family"
            cause = f"{problem.locals[0].label} is a local term" if problem.locals else cause
            raise ValueError(
                f"ar1= is for Gaussian models of splines and parametric terms, but {cause}"
            )
        timeline = time_order(self._frame, self._source and self._source[0], time, groups)
        errors = Gaussian(rho=0.0, estimates=True) if ar1 is True else Gaussian(rho=float(ar1))
        return replace(problem, rows=problem.rows.replaced(timeline=timeline), likelihood=errors)

    def _validation(self, data: Any) -> Validation:
        recipe, rows = self._frame.recipe, self._frame.complete_rows(data)
        y = rows.columns[recipe.response]
        if self._frame.offset is not None:
            if recipe.offset_column is None:
                raise ValueError("with validation=, give the offset as a column's name")
            y = y - per_row(recipe.offset_column, "offset", rows.table)[rows.complete]
        return Validation(Query(rows.columns, len(y)), y)

    def _with_variance(
        self, problem: Problem, terms: str, cov_type: str, shrink: bool
    ) -> LabelledFit:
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
        frame = replace(
            self._frame.with_terms(terms, *self._source), frequencies=self._frame.frequencies
        )
        smooths = with_shrinkage(frame.smooths, shrink)
        spread = Problem(InMemory(frame.chunk()), frame.parametric, smooths, Gaussian())
        spread = replace(spread, dependence=problem.dependence)
        mean, variance, reference = estimate_with_variance(problem, spread)
        noise = Statistics(variance, cov_type if problem.dependence else "nonrobust")
        labelled = LabelledFit(
            replace(frame, y=noise.rows.whole.y, weights=noise.rows.whole.unit_weights), noise
        )
        return LabelledFit(self._frame, Statistics(mean, cov_type, noise), labelled, reference)


class PartitionedModel(SmoothModel):
    """Of a Dask DataFrame. It reads nothing until it must, so that what cannot be done is refused
    before any work."""

    def __init__(self, formula: str, likelihood: Likelihood, scan: Scan) -> None:
        if scan.has_local and not likelihood.is_exponential:
            raise _needs_all_rows(f"a local term with family={likelihood.key!r}", "write s()")
        self.formula, self.family = formula, likelihood.family
        self._likelihood, self._scan = likelihood, scan
        self._models: dict[tuple[str, ...], SmoothModel] = {}

    def _scanned(self, clusters: Sequence[str] = ()) -> SmoothModel:
        if (key := tuple(clusters)) not in self._models:
            frame, rows, sample = self._scan.run(clusters)
            self._models[key] = self._checked(frame, rows, self._likelihood, (sample, {}))
        return self._models[key]

    def __getattr__(self, name: str) -> Any:
        if name not in ("nobs", "_frame", "_problem"):
            raise AttributeError(name)
        return getattr(next(iter(self._models.values()), None) or self._scanned(), name)

    def __repr__(self) -> str:
        return f"<SmoothModel {self.formula!r}, on a Dask DataFrame>"

    def fit(self, **options: Any) -> Any:
        cov_type = one_of("cov_type", options.get("cov_type", "nonrobust"), COV_TYPES)
        for name, remedy in [("ar1", "cov_type='cluster'"), ("variance", "cov_type='HC3'")]:
            if options.get(name) is not None and options[name] is not False:
                raise _needs_all_rows(f"{name}=", f"see {remedy}")
        if cov_type == "HAC":
            raise _needs_all_rows("cov_type='HAC'", "see cov_type='cluster'")
        if cov_type != "nonrobust" and self._scan.has_local:
            raise _needs_all_rows(f"a local term with cov_type={cov_type!r}", "write s()")
        names = cluster_columns(cov_type, options.get("cov_kwds"), options.get("groups"))
        results = self._scanned(names).fit(**options)
        for own in (results, *getattr(results, "fits", {}).values()):
            own.model = self
        return results


def _refuse_options(function: str, unknown: Mapping[str, Any]) -> None:
    for name in unknown:
        hint = "; for mgcv's select=TRUE write fit(shrink=True), and a criterion goes in a term"
        raise TypeError(f"{function}() has no option {name}={hint * (name == 'select')}")


def _needs_all_rows(what: str, remedy: str) -> ValueError:
    return ValueError(
        f"{what} needs all the rows at once, or their order, and those of a Dask DataFrame are "
        f"read a partition at a time; {remedy}"
    )


def _check_response(likelihood: Likelihood, name: str, y: Array, index: pd.Index) -> None:
    if (is_outside := likelihood.is_outside(y)).any():
        first = np.argmax(is_outside)
        raise ValueError(
            f"{name} is {y[first]:g} in row {index[first]}, but a {likelihood.name} response must "
            f"{likelihood.support}"
        )


def _quantile_levels(q: Any, problem: Problem) -> list[float]:
    """In order; none for any other family."""
    if (own := problem.likelihood.parameters.get("q")) is None:
        if q is not None:
            raise ValueError("q= is for family='quantile'")
        return []
    levels = np.unique(numbers("q", own if q is None else q).round(12)).tolist()
    if not 0 < levels[0] <= levels[-1] < 1:
        raise ValueError(f"q must lie strictly between 0 and 1, such as 0.9 for 90%; not {q!r}")
    rows, rarest = problem.rows.survey.observations, min(levels[0], 1 - levels[-1])
    if rows < (least := math.ceil(1 / rarest - 1e-9)):
        raise ValueError(
            f"q={q!r} needs at least {least:,} rows, for one to lie beyond it; there are {rows:g}"
        )
    return levels


smooth = SmoothModel.from_formula


def load(path: str | PathLike[str]) -> Any:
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
    content = archive.read(path)
    fits = (from_content(own, content["format"]) for own in content.get("quantiles", [content]))
    results = list(map(SmoothModel.results_of, fits))
    return QuantileResults(results) if "quantiles" in content else results[0]


# Pickles name the public loader, so that they outlive any rearrangement of the modules.
load.__module__ = "npreg"
