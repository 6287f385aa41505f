"""statsmodels' families, as far as fitting needs them. statsmodels is imported on first use."""

import copy
from typing import Any, NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.parallel import dot, sum_chunks

_NAMES = {
    "binomial": "Binomial",
    "poisson": "Poisson",
    "gamma": "Gamma",
    "negativebinomial": "NegativeBinomial",
    "nb": "NegativeBinomial",
    "inversegaussian": "InverseGaussian",
    "tweedie": "Tweedie",
}
_CHUNK = 16_384  # numpy's temporaries then stay in cache


def resolve(family: Any) -> tuple[Any, bool]:
    """The family (None for plain Gaussian), and whether its alpha is to be estimated."""
    if isinstance(family, type):
        family = family.__name__
    key = "".join(filter(str.isalpha, family.lower())) if isinstance(family, str) else None
    if family is None or key in ("gaussian", "normal"):
        return None, False
    from statsmodels.genmod import families

    if key in _NAMES:
        if _NAMES[key] == "NegativeBinomial":
            return families.NegativeBinomial(alpha=1.0), True
        return getattr(families, _NAMES[key])(), False
    if not isinstance(family, families.Family):
        raise ValueError(
            "family must be a statsmodels family or one of 'gaussian', 'binomial', 'poisson', "
            f"'gamma', 'negative_binomial', 'inverse_gaussian', 'tweedie'; not {family!r}"
        )
    is_plain = name(family) == "Gaussian" and type(family.link).__name__.lower() == "identity"
    family = copy.deepcopy(family)
    if name(family) == "Binomial":
        family.n = 1  # a GLM that used this object may have left its own trials in it
    return (None if is_plain else family), False


def name(family: Any) -> str:
    return "Gaussian" if family is None else type(family).__name__


def has_known_scale(family: Any) -> bool:
    return name(family) in ("Binomial", "Poisson", "NegativeBinomial")


def outside_support(family: Any, y: Array) -> tuple[Array, str]:
    """Which responses the family cannot have produced, and what it needs."""
    if name(family) == "Binomial":
        return (
            (y < 0) | (y > 1),
            "lie from 0 to 1. For two other codes write C(y); for counts, give the proportion, "
            "with weights= the number of trials",
        )
    if name(family) in ("Gamma", "InverseGaussian"):
        return y <= 0, "be above 0"
    if name(family) in ("Poisson", "NegativeBinomial", "Tweedie"):
        return y < 0, "be 0 or more"
    return np.zeros(len(y), bool), ""


def with_alpha(family: Any, alpha: float) -> Any:
    return type(family)(link=family.link, alpha=alpha)


def log_gamma() -> Any:
    from statsmodels.genmod import families

    return families.Gamma(families.links.Log())


def link_slopes(family: Any, eta: Array) -> tuple[Array, Array]:
    """The first two derivatives of the mean in the linear predictor."""
    step = _step(family, eta)
    below, here, above = (family.link.inverse_deriv(eta + k * step) for k in (-1, 0, 1))
    return here, (above - below) / (2 * step)


def _step(family: Any, eta: Array) -> Array | float:
    return 1e-4 * np.abs(eta) if hasattr(family.link, "power") else 1e-4


def log_binomial_coefficients(y: Array, trials: Array) -> float:
    """What a weighted log-likelihood of proportions lacks to be that of their counts."""
    from scipy.special import gammaln

    counts = gammaln(trials + 1) - gammaln(trials * y + 1) - gammaln(trials * (1 - y) + 1)
    return float((counts + trials * (gammaln(y + 1) + gammaln(2 - y))).sum())


def mean(family: Any, eta: Array) -> Array:
    if family is None:
        return eta
    with np.errstate(all="ignore"):
        return family.link.inverse(eta)


class Linearised(NamedTuple):
    weights: Array
    response: Array  # the working response, with any offset still in it
    weight_slopes: Array | None
    deviance: float  # NaN if the means are not valid for the family
    working_rss: float
    size: float  # the weighted mean square of the linear predictor, by which rounding goes


def linearise(family: Any, y: Array, weights: Array, eta: Array, newton: bool) -> Linearised:
    """The weighted least-squares problem of one step of Fisher scoring, or of Newton's method."""
    out = np.empty((3 if newton else 2, len(y)))
    is_canonical = (name(family), type(family.link).__name__) in (
        ("Binomial", "Logit"),
        ("Poisson", "Log"),
    )

    def score(rows: slice, at: Array) -> tuple[Array, Array, Array]:
        mu = family.link.inverse(at)
        slope = family.link.inverse_deriv(at)
        ratio = weights[rows] * slope / family.variance(mu)
        return ratio * (y[rows] - mu), np.maximum(ratio * slope, 1e-300), mu

    def step(rows: slice) -> Array:
        with np.errstate(all="ignore"):
            at = eta[rows]
            gradient, information, mu = score(rows, at)
            if newton and is_canonical:
                out[2, rows] = information * (1 - 2 * mu if name(family) == "Binomial" else 1)
            elif newton:
                h = _step(family, at)
                above, below = score(rows, at + h)[0], score(rows, at - h)[0]
                observed = (below - above) / (2 * h)
                usable = observed > 1e-3 * information
                out[2, rows] = np.where(usable, (2 * gradient - above - below) / h**2, 0)
                information = np.where(usable, observed, 1e-3 * information)
            out[0, rows], out[1, rows] = information, at + gradient / information
            valid = not outside_support(family, mu)[0].any()
            deviance = family.deviance(y[rows], mu, weights[rows]) if valid else np.nan
            return np.array(
                [
                    deviance,
                    dot(gradient, gradient / information),
                    dot(at * information, at) / len(y),
                ]
            )

    sums = sum_chunks(step, len(y), _CHUNK)
    return Linearised(out[0], out[1], out[2] if newton else None, *sums)


def effective_rows(family: Any, weights: Array, scale: float) -> float:
    """The n for which the Gaussian form of REML has the family's own estimate of the scale."""
    if name(family) != "Gamma" or scale < 1e-6 * weights.min():
        return len(weights)
    from scipy.special import digamma

    shapes = weights[:: 1 + len(weights) // 20_000] / scale
    return float(len(weights) * (2 * shapes * (np.log(shapes) - digamma(shapes))).mean())


def improve_alpha(family: Any, y: Array, weights: Array, eta: Array, variances: Array) -> Any:
    """One Newton step in log alpha, on the likelihood adjusted for the fit (Cox and Reid 1987).

    `variances` are those of the linear predictor.
    """
    step = 0.02
    trials = [with_alpha(family, family.alpha * np.exp(k * step)) for k in (-1, 0, 1)]

    def adjusted(rows: slice) -> Array:
        mu, spread = mean(family, eta[rows]), weights[rows] * variances[rows]
        fits = [trial.loglike(y[rows], mu, weights[rows]) for trial in trials]
        return np.array(fits) - [dot(spread, trial.weights(mu)) / 2 for trial in trials]

    below, here, above = sum_chunks(adjusted, len(y), _CHUNK)
    slope, curvature = (above - below) / (2 * step), abs(2 * here - above - below) / step**2
    move = np.clip(slope / max(curvature, 1e-12), -1.5, 1.5)
    return with_alpha(family, float(np.clip(family.alpha * np.exp(move), 1e-4, 1e4)))
