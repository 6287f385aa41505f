"""What a fit says at given points: predictions, terms, exact bias, and the smoother's own rows."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.errors import EmptyWindowWarning, RankWarning, warn
from npreg.fitting.smoother import Noise
from npreg.inference.draws import posterior_draws
from npreg.inference.functionals import Functional, allowing_for_selection, functional
from npreg.inference.statistics import Statistics
from npreg.limits import MAX_MATRIX_ENTRIES
from npreg.results.labelled import LabelledFit
from npreg.results.notes import lowered_message
from npreg.results.prediction import Prediction
from npreg.results.requests import Request, request
from npreg.terms.query import Query
from npreg.terms.validation import flag, one_of, whole


def _warn_of_windows(statistics: Statistics, asked: Request, values: Array) -> None:
    if asked.rows is None or not statistics.problem.locals:
        return
    terms = " or ".join(term.label for term in statistics.problem.locals)
    if empty := np.count_nonzero(np.isnan(values)):
        message = f"{terms} has no data in its window at {empty} of {len(values)} points"
        warn(EmptyWindowWarning, [f"{message}; the estimate there is NaN."])
    warn(RankWarning, list(map(lowered_message, statistics.smoother.lowered(asked.query))))


def prediction(
    fit: LabelledFit,
    asked: Request,
    offset: Array | float = 0.0,
    weights: Callable[[], Array] | None = None,
    bias_corrected: bool = False,
    which: str = "mean",
) -> Prediction:
    """`weights` are those of new observations, if there is to be an interval for them."""
    query, linear = asked.query, is_linear(which)
    if fit.levels or (linear and fit.statistics.likelihood.family is not None):
        weights = None
    estimates = partial(functional, query=query, offset=offset, is_linear=linear)
    is_mean = query.term is None and query.is_value and not linear
    return with_bands(fit, asked, estimates, is_mean, weights, bias_corrected)


def is_linear(which: str) -> bool:
    return one_of("which", which, ["mean", "linear"]) == "linear"


def with_bands(
    fit: LabelledFit,
    asked: Request,
    estimates: Callable[[Statistics], Functional],
    is_mean: bool,
    weights: Callable[[], Array] | None,
    bias_corrected: bool,
) -> Prediction:
    statistics = fit.statistics

    def corrected() -> Functional:
        return estimates(fit.corrected(sum(asked.query.derivatives[0].orders.values()) % 2))

    def banded(found: Functional) -> Functional:
        return allowing_for_selection(found, statistics, found.statistics is statistics)

    has_bias = bool(statistics.problem.locals)
    is_corrected = flag("bias_corrected", bias_corrected) and has_bias
    found = corrected() if is_corrected else estimates(statistics)
    _warn_of_windows(found.statistics, asked, found.values)
    unbiased = (lambda: banded(corrected())) if has_bias and not is_corrected else None
    return Prediction(found, asked, is_mean, partial(banded, found), unbiased, weights)


def sample(fit: LabelledFit, asked: Request, offset: Any, size: Any, random: Any) -> Array:
    """Of the mean, at the complete rows."""
    found, likelihood = functional(fit.statistics, asked.query, offset), fit.statistics.likelihood
    _warn_of_windows(fit.statistics, asked, found.values)
    draws = posterior_draws(found, whole("size", size, 1, MAX_MATRIX_ENTRIES), random)
    with np.errstate(all="ignore"):
        means = likelihood.mean(draws)
    return np.where(likelihood.is_outside(means.ravel()).reshape(means.shape), np.nan, means)


def simulate(
    fit: LabelledFit, asked: Request, offset: Any, weights: Any, size: Any, random: Any
) -> Array:
    statistics, means = fit.statistics, sample(fit, asked, offset, size, random)
    own, is_known = new_weights(fit, asked, weights)()[:, None], np.isfinite(means)
    if not own.all():
        raise ValueError("the weights of new responses must be above 0")
    means = np.where(is_known, means, statistics.rows.survey.mean)
    draws = statistics.likelihood.draws(means, statistics.predictive_scale, own, random)
    return np.where(is_known, draws, np.nan)


def new_weights(fit: LabelledFit, asked: Request, given: Any) -> Callable[[], Array]:
    frame, rows = fit.frame, asked.rows
    if given is None and rows is not None and frame.recipe.weights_column in rows.table:
        given = frame.recipe.weights_column
    if given is not None:
        prior = asked.per_row(given, "weights")
        if (prior < 0).any():
            raise ValueError("weights must not be negative")
    elif rows is None:
        prior = fit.statistics.fit.written.rows.whole.unit_weights
    else:
        prior = np.ones(asked.query.count)
    return lambda: (
        prior if fit.variance is None else prior * fit.reference / _variances(fit.variance, asked)
    )


def _variances(model: LabelledFit, asked: Request) -> Array:
    if asked.rows is None:
        return model.statistics.mean
    try:
        own = model.frame.recipe.apply(asked.rows.table, model.frame.predictor_keys)
    except ValueError as error:
        remedy = "conf_int() gives the band for the mean without it"
        raise ValueError(f"for the variance model, {error}; {remedy}") from None
    there = Request(Query(own.columns, len(own.complete)), own.table.index, own)
    eta = there.spread(model.statistics.smoother.predict(there.query))
    return model.statistics.likelihood.mean(eta[asked.rows.complete])


def working_residuals(fit: LabelledFit, label: str) -> Array:
    """Of the linear predictor that a term is in."""
    if not fit.levels or (block := fit.statistics.smoother.block) is None:
        return fit.statistics.working_residuals
    name, terms = request(fit, None, 0, label).query.term, fit.frame.parametric.terms
    described: list[Any] = [*terms, *fit.frame.smooths]
    own = block.of(next(term.predictor for term in described if term.label == name))
    return own.problem.rows.map(own.errors_at)


def bias_variance(
    fit: LabelledFit, m: Callable[..., Any], sigma: Any, newdata: Any
) -> pd.DataFrame:
    statistics, keys = fit.statistics, fit.frame.predictor_keys
    if statistics.likelihood.family is not None:
        raise ValueError("bias_variance is for Gaussian fits, which are linear in y")
    if statistics.problem.shaped:
        raise ValueError("bias_variance is for fits that are linear in y; one with shape= is not")
    asked, rows = request(fit, newdata), statistics.rows.whole
    predictors = fit.decoded(rows.columns, keys, fit.frame.index)
    spread = _call(sigma, predictors) if callable(sigma) else np.asarray(sigma, float)
    if spread.shape not in ((), rows.y.shape) or not (spread >= 0).all():
        raise ValueError(
            f"sigma must be 0 or more: one value, or one for each of {len(rows.y)} rows"
        )
    if rows.timeline is None:
        noise = Noise(variances=spread**2 / rows.weights, bayesian=False)
    elif spread.ndim:
        raise ValueError("with ar1=, sigma must be a single value")
    else:
        noise = Noise(float(spread) ** 2, bayesian=False)
    expectation = statistics.smoother.predict(asked.query, _call(m, predictors))
    bias = expectation - _call(m, fit.decoded(asked.query.columns, keys))
    variance = statistics.smoother.variance(asked.query, noise)
    mse = bias**2 + variance
    table = {"expectation": expectation, "bias": bias, "variance": variance, "mse": mse}
    return pd.DataFrame({k: asked.spread(v) for k, v in table.items()}, index=asked.index)


def _call(function: Callable[..., Any], predictors: pd.DataFrame) -> Array:
    arguments = [column.to_numpy() for _, column in predictors.items()]
    signature = inspect.getfullargspec(function) if inspect.isfunction(function) else None
    takes_one = signature is not None and len(signature.args) == 1 and not signature.varargs
    takes_table = takes_one and len(arguments) > 1
    values = np.asarray(function(predictors.copy()) if takes_table else function(*arguments), float)
    if values.shape not in ((), (len(predictors),)) or not np.isfinite(values).all():
        raise ValueError("m and sigma must return one finite value for each row")
    return values + np.zeros(len(predictors))


def smoother_matrix(fit: LabelledFit, newdata: Any) -> Array:
    asked, count = request(fit, newdata), fit.statistics.rows.survey.rows
    if len(asked.index) * count > MAX_MATRIX_ENTRIES:
        raise ValueError(
            f"a {len(asked.index):,} x {count:,} smoother matrix is past the limit of "
            f"{MAX_MATRIX_ENTRIES:,} entries; use smoother_operator(), leverage, or "
            "smoother_matrix(newdata) for a few rows"
        )
    rows = fit.statistics.smoother.matrix(asked.query)
    _warn_of_windows(fit.statistics, asked, rows[:, 0])
    return asked.spread(rows)


def smoother_operator(statistics: Statistics) -> Any:
    from scipy.sparse.linalg import LinearOperator

    def checked(function: Callable[[Array], Array], vector: Any) -> Array:
        values = np.array(vector, dtype=float).ravel()
        if not np.isfinite(values).all():
            raise ValueError("the smoother can only be applied to finite values")
        return function(values)

    smoother, training = statistics.smoother, Query.at(statistics.rows.whole)
    forward, backward = partial(smoother.predict, training), smoother.transposed
    shape = (training.count, training.count)
    return LinearOperator(shape, partial(checked, forward), partial(checked, backward), dtype=float)
