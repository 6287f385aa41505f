"""A model of the mean and one of the variance, fitted together and then shown as two fits."""

from dataclasses import replace

import numpy as np

from npreg.fitting.estimate import Fit, estimate, estimate_jointly, settled
from npreg.fitting.problem import Problem
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.location_scale import LocationScale
from npreg.likelihoods.registry import resolve
from npreg.rounding import rounding


def estimate_with_variance(mean: Problem, variance: Problem) -> tuple[Fit, Fit, float]:
    """The two fits, and a reference variance. The rows of `variance` need only its columns.

    The mean's rows have the prior weights times the reference over the fitted variance. The
    variance's fit is a Gamma model of the squared residuals, whose scores are the likelihood's.
    """
    if "rho" in mean.likelihood.parameters and variance.locals:
        raise ValueError(
            "with ar1=, variance= takes splines and parametric terms, "
            f"not {variance.locals[0].label}"
        )
    whole, plain = mean.rows.whole, estimate(mean)
    errors = whole.less_offset(whole.y) - plain.smoother.fitted
    if np.abs(errors).max() <= rounding(np.ptp(whole.y), mean.rows.survey.mean):
        raise ValueError("the fit is perfect, so there is no variance to model")
    squares = (plain.smoother.working.weights * errors**2).sum()
    reference = float(squares / max(whole.observations - plain.smoother.edf, 1))
    joint = LocationScale(
        rho=plain.held.likelihood.parameters.get("rho"),
        estimates=mean.likelihood.estimates,
        reference=reference,
        is_robust=mean.robust_passes > 0,
    )
    rows = mean.rows.replaced(columns=variance.rows.whole.columns | whole.columns)
    first, second = (replace(part, rows=rows, likelihood=joint) for part in (mean, variance))
    first = replace(first, pilot=plain.held.smooths)
    location, spread = estimate_jointly([first, replace(second, predictor=1)])
    # Each row's estimate of its variance, over the fitted one. Without AR(1) errors, the last
    # working response is eta + that - 1.
    eta, working = spread.smoother.fitted, spread.smoother.working
    ratios, means = working.response - eta + 1, location.smoother
    if working.whitening is not None:
        ratios = means.working.whiten(means.working.response - means.fitted) ** 2
        ratios /= reference * working.weights
    ratios = np.maximum(ratios, np.finfo(float).eps)
    squared = variance.rows.replaced(y=np.exp(eta) * ratios, weights=working.weights)
    weights = means.working.weights
    if mean.robust_passes:  # those include the robustness weights
        weights = whole.weights * reference * np.exp(-eta)
    errors_model = Gaussian(rho=location.held.likelihood.parameters.get("rho"))
    weighted = replace(mean, rows=mean.rows.replaced(weights=weights), likelihood=errors_model)
    gamma = replace(variance, rows=squared, likelihood=resolve("gamma", "log"))
    return _alone(location, mean, weighted), _alone(spread, gamma, gamma), reference


def _alone(fit: Fit, written: Problem, held: Problem) -> Fit:
    held = replace(held, smooths=fit.held.smooths, validation=None)
    held = replace(held, noise_scales=fit.held.noise_scales)
    return replace(fit, written=written, held=held, smoother=settled(fit.smoother, held))
