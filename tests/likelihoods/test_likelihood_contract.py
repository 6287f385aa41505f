"""Every likelihood, under several links, against a log density that shares no code with it.

A family that joins the registry joins these tests. Its density is statsmodels' unless
`distribution` knows better. Quantiles and levels have no density in a mean, and have the same
checks in test_quantiles.py and test_levels_of_a_response.py.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from samples import assert_close
from scipy import special, stats

from npreg.data.chunk import Chunk
from npreg.data.series import Timeline
from npreg.data.source import InMemory
from npreg.likelihoods import registry
from npreg.likelihoods.gaussian import Gaussian
from npreg.likelihoods.likelihood import Information
from npreg.likelihoods.location_scale import LocationScale
from npreg.likelihoods.registry import BY_KEY, LINKS, resolve

N, SCALE = 40, 0.3
FAMILIES = {
    k: v for k, v in registry.FAMILIES.items() if k not in ("quantile", "ordinal", "multinomial")
}

#: By link: the link itself, and its inverse.
CURVES = {
    "identity": (lambda m: m, lambda e: e),
    "log": (np.log, np.exp),
    "logit": (special.logit, special.expit),
    "probit": (special.ndtri, special.ndtr),
    "cloglog": (lambda m: np.log(-np.log1p(-m)), lambda e: -np.expm1(-np.exp(e))),
    "loglog": (lambda m: -np.log(-np.log(m)), lambda e: np.exp(-np.exp(-e))),
    "cauchit": (stats.cauchy.ppf, stats.cauchy.cdf),
    "sqrt": (np.sqrt, np.square),
    "inverse": (np.reciprocal, np.reciprocal),
    "inverse_squared": (lambda m: m**-2, lambda e: e**-0.5),
}


def takes(name, link):
    try:
        return bool(resolve(name, link))
    except ValueError:
        return False


CASES = [(name, link) for name in FAMILIES for link in LINKS if takes(name, link)]


class CompoundPoisson:
    """The Tweedie distribution, by its definition."""

    def __init__(self, mean, scale, power):
        self.rate, self.shape = (
            mean ** (2 - power) / (scale * (2 - power)),
            (2 - power) / (power - 1),
        )
        self.size = scale * (power - 1) * mean ** (power - 1)
        self.counts = np.arange(1, 60 + 3 * int(np.max(self.rate)))[:, None]
        self.chances = stats.poisson.logpmf(self.counts, self.rate)

    def logpdf(self, y):
        sums = stats.gamma.logpdf(np.where(y > 0, y, 1), self.counts * self.shape, scale=self.size)
        return np.where(y > 0, special.logsumexp(self.chances + sums, axis=0), -self.rate)

    def cdf(self, y):
        sums = stats.gamma.cdf(y, self.counts * self.shape, scale=self.size)
        return np.exp(-self.rate) + (np.exp(self.chances) * sums).sum(axis=0)

    def rvs(self, random_state):
        return random_state.gamma(random_state.poisson(self.rate) * self.shape, self.size)


def distribution(likelihood, mean, weights, scale):
    """Of one observation; for a binomial one, of its successes."""
    own, scale = likelihood.parameters, scale / weights
    makers = {
        "gaussian": lambda: stats.norm(mean, np.sqrt(scale)),
        "linked_gaussian": lambda: stats.norm(mean, np.sqrt(scale)),
        "binomial": lambda: stats.binom(weights.astype(int), mean),
        "poisson": lambda: stats.poisson(mean),
        "negative_binomial": lambda: stats.nbinom(1 / own["alpha"], 1 / (1 + own["alpha"] * mean)),
        "gamma": lambda: stats.gamma(1 / scale, scale=mean * scale),
        "inverse_gaussian": lambda: stats.invgauss(mean * scale, scale=1 / scale),
        "beta": lambda: stats.beta(*(own["phi"] * weights * np.array([mean, 1 - mean]))),
        "t": lambda: stats.t(own["df"], mean, np.sqrt(scale)),
        "tweedie": lambda: CompoundPoisson(mean, scale, own["power"]),
    }
    return makers.get(likelihood.key, lambda: None)()


def log_density(likelihood, y, mean, weights, scale):
    """As in statsmodels and R, weights multiply the log density of a count."""
    known = distribution(likelihood, mean, weights, scale)
    if known is None:
        return likelihood.family.loglike_obs(y, mean, weights, scale)
    if likelihood.key == "binomial":
        return known.logpmf(np.round(y * weights))
    return weights * known.logpmf(y) if hasattr(known, "logpmf") else known.logpdf(y)


class Case:
    def __init__(self, name, link, is_weighted):
        link = "logit" if (name, link) == ("beta", "log") else link
        random, likelihood = np.random.default_rng(0), resolve(name, link)
        if len(likelihood.theta):
            likelihood = likelihood.with_theta(likelihood.theta + (3 if name == "beta" else -0.6))
        is_share = likelihood.is_outside(np.array([2.0]))[0]
        self.to_eta, self.to_mean = CURVES[link]
        self.mean = random.uniform(0.2, 0.8, N) * (1 if is_share or link == "cloglog" else 5)
        self.eta, self.scale = self.to_eta(self.mean), likelihood.scales[0] or SCALE
        self.scale = likelihood.free_scale if likelihood.has_own_scale else self.scale
        self.weights, self.counts = random.integers(1, 1 + 4**is_weighted, (2, N)).astype(float)
        known = distribution(likelihood, self.mean, self.weights, self.scale)
        self.y = self.mean * random.uniform(0.8, 1.2, N)
        if known is not None:
            self.y = known.rvs(random_state=random) / (
                self.weights if likelihood.key == "binomial" else 1.0
            )
        offset, frequencies = (random.normal(size=N), self.counts) if is_weighted else (None, None)
        self.chunk = Chunk({}, self.y, self.weights * self.counts, offset, frequencies)
        self.likelihood = likelihood.adapted(InMemory(self.chunk))
        self.likelihood, self.known = likelihood if name == "beta" else self.likelihood, known
        self.step = 1e-3 * np.minimum(np.abs(self.to_eta(1.2 * self.mean) - self.eta) * 5, 1)

    def log_density(self, eta, likelihood=None, scale=None):
        likelihood, scale = likelihood or self.likelihood, scale or self.scale
        return self.counts * log_density(likelihood, self.y, self.to_mean(eta), self.weights, scale)

    def slopes(self, function):
        """The first three derivatives in eta, from a polynomial through seven points."""
        nodes = 5 * np.arange(-3.0, 4)
        values = np.array([function(self.eta + node * self.step) for node in nodes])
        terms = np.polynomial.polynomial.polyfit(nodes, values, 6)
        return [special.factorial(k) * terms[k] / self.step**k for k in (1, 2, 3)]

    def linearise(self, information, likelihood=None):
        (working,), deviance = (likelihood or self.likelihood).linearise(
            self.chunk, [self.eta], information
        )
        errors = working.response - self.chunk.less_offset(self.eta)
        deviance = working.sum_of_squares(errors) if deviance is None else deviance
        return working, working.weights * errors, deviance


built = cache(Case)


@pytest.fixture(params=CASES, ids="-".join)
def case(request):
    """With weights, frequencies and an offset."""
    return built(*request.param, True)


def by_family(test):
    """For what does not depend on the link."""
    return pytest.mark.parametrize("name", FAMILIES)(test)


def test_every_link_has_a_reference():
    assert CURVES.keys() == LINKS.keys()
    assert {name for name, _ in CASES} == FAMILIES.keys()


def test_link_mean_and_slopes(case):
    likelihood, (first, second, _) = case.likelihood, case.slopes(case.to_mean)
    assert_close(likelihood.link(case.mean), case.eta, 1e-12)
    assert_close(likelihood.mean(case.eta), case.mean, 1e-12)
    found = likelihood.mean_slopes(case.eta)
    np.testing.assert_allclose(found[0], first, rtol=1e-8)
    np.testing.assert_allclose(found[1], second, rtol=1e-6, atol=1e-7)


def test_score_and_information(case):
    score, curvature, third = (case.scale * d for d in case.slopes(case.log_density))
    for information in Information:
        assert_close(case.linearise(information)[1], score, 1e-7)

    # The curvature is linear in y, so its expectation is its value at y = mean. That is minus the
    # covariance of the score with y, times the slope of the mean, over the variance of y.
    expected = score * case.slopes(case.to_mean)[0] / (case.y - case.mean)
    if not case.likelihood.is_exponential:  # the variance of the score, by quadrature
        levels, shares = np.polynomial.legendre.leggauss(200)
        draws = case.known.ppf(stats.beta.cdf((levels[:, None] + 1) / 2, 4, 4))
        near = [
            log_density(case.likelihood, draws, case.to_mean(eta), case.weights, case.scale)
            for eta in (case.eta + case.step / 10, case.eta - case.step / 10)
        ]
        shares = shares / 2 * stats.beta.pdf((levels + 1) / 2, 4, 4)
        expected = case.scale * case.counts * (shares @ (np.subtract(*near) * 5 / case.step) ** 2)
    np.testing.assert_allclose(case.linearise(Information.EXPECTED)[0].weights, expected, rtol=1e-6)

    working, is_concave = case.linearise(Information.OBSERVED)[0], -curvature > 0.01 * expected
    assert (working.weights > 0).all() and is_concave.sum() > N / 4
    assert_close(working.weights[is_concave], -curvature[is_concave], 1e-6)
    slopes = np.zeros(N) if working.weight_slopes is None else working.weight_slopes
    unit = np.abs(third).max() + np.abs(curvature).max()
    np.testing.assert_allclose(slopes[is_concave], -third[is_concave], atol=1e-4 * unit)


@by_family
@pytest.mark.parametrize("is_weighted", [False, True])
def test_deviance_and_saturated_make_the_density(name, is_weighted):
    case = built(name, "log", is_weighted)
    likelihood, deviance = case.likelihood, case.linearise(Information.STABLE)[2]
    saturated = likelihood.saturated(case.chunk, case.scale)
    if name == "beta":  # whose iterations use all of -2 log L
        deviance -= saturated
    if likelihood.quasi:
        assert np.isnan(saturated) and likelihood.known_scale is None
        saturated = replace(likelihood, quasi=False).saturated(case.chunk, case.scale)
    expected = -2 * case.log_density(case.eta).sum()
    assert deviance / case.scale + saturated == pytest.approx(expected, rel=1e-11)
    residuals = likelihood.deviance_residuals(case.chunk, case.mean)
    assert case.counts @ residuals**2 == pytest.approx(deviance, rel=1e-11)
    assert (np.sign(residuals) == np.sign(case.y - case.mean)).all()


@by_family
def test_pearson_residuals_have_the_variance_of_the_density(name):
    """In an exponential family, the score for the mean is (y - mean) / variance."""
    case = built(name, "log", True)
    if not case.likelihood.is_exponential:
        found = case.likelihood.pearson_residuals(case.chunk, case.mean)
        return assert_close(found, (case.y - case.mean) * case.scale**0.5 / case.known.std())
    score = case.scale * case.slopes(case.log_density)[0] / case.mean / case.counts
    found = case.likelihood.pearson_residuals(case.chunk, case.mean)
    assert_close(found * np.abs(found), score * np.abs(case.y - case.mean), 1e-8)


ESTIMATING = [name for name in FAMILIES if len(resolve(name).theta)]


@pytest.mark.parametrize("name", ESTIMATING)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_normaliser_has_all_that_depends_on_theta(name, is_weighted):
    case, left = built(name, "log", is_weighted), []
    size = len(case.likelihood.theta)
    for move in np.vstack([np.zeros(size), np.eye(size), -2 * np.eye(size)]):
        moved = case.likelihood.with_theta(case.likelihood.theta + move)
        working, _, deviance = case.linearise(Information.STABLE, moved)
        scale = moved.free_scale or case.scale
        found = deviance / scale + moved.normaliser(case.chunk, working)
        left.append(found + 2 * case.log_density(case.eta, moved, scale).sum())
    assert np.ptp(left) < 1e-8


@pytest.mark.parametrize("name", [*ESTIMATING, "ar1"])
def test_theta_round_trip_and_bounds(name):
    first = Gaussian(rho=0.0, estimates=True)
    first = first if name == "ar1" else built(name, "log", True).likelihood
    before = first.theta
    moved = first.with_theta(before + 0.37)
    np.testing.assert_allclose(moved.theta, before + 0.37, atol=1e-12)
    assert (first.theta == before).all()
    assert not len(moved.held().theta) and moved.held().parameters == moved.parameters
    for far in (-50, 50):
        bounded = first.with_theta(before + far)
        np.testing.assert_allclose(bounded.with_theta(bounded.theta).theta, bounded.theta)
        assert np.isfinite(bounded.theta).all()


@by_family
def test_a_saved_key_names_the_class(name):
    likelihood = resolve(name, None if name == "beta" else "log")
    assert BY_KEY[likelihood.key] is type(likelihood)


def test_the_start_is_valid(case):
    etas = case.likelihood.start(case.chunk, np.average(case.y, weights=case.chunk.weights))
    (working,), deviance = case.likelihood.linearise(case.chunk, etas, Information.STABLE)
    assert np.isfinite([working.weights, working.response]).all() and np.isfinite(deviance or 0)


PROPER = [name for name in FAMILIES if not name.startswith("quasi")]


@pytest.mark.parametrize("name", PROPER)
def test_quantiles(name):
    """A weighted count is a rate, which has no density here."""
    case = built(name, "log", name in ("binomial", "beta") or resolve(name).known_scale is None)
    likelihood, levels = case.likelihood, np.array([0.025, 0.3, 0.5, 0.975])
    variance = likelihood.variance_at(case.mean, case.scale, case.weights)
    found = likelihood.quantiles(levels, case.mean, variance, case.weights)
    known = distribution(likelihood, case.mean, case.weights, case.scale)
    assert known is not None, "add this family to `distribution`"
    if hasattr(known, "ppf"):
        trials = case.weights if likelihood.key == "binomial" else 1
        np.testing.assert_allclose(found * trials, known.ppf(levels[:, None]), rtol=1e-9)
    else:
        reached = np.maximum(levels[:, None], known.cdf(0))
        np.testing.assert_allclose(list(map(known.cdf, found)), reached, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "known", "trials"),
    [
        ("quasipoisson", stats.nbinom(4, 0.3), 1),
        ("quasipoisson", stats.binom(16, 0.5), 1),
        ("quasibinomial", stats.beta(3, 5), 20),
    ],
)
def test_quasi_quantiles_are_those_of_the_moments(name, known, trials):
    levels, moments = np.array([0.05, 0.5, 0.95]), np.array([[*known.stats(), trials]], float).T
    likelihood = replace(resolve(name), has_fractions=hasattr(known.dist, "pdf"))
    assert_close(likelihood.quantiles(levels, *moments)[:, 0], known.ppf(levels))


@pytest.mark.parametrize("shapes", [(3, 5), (1, 9), (20, 10)])
def test_quasibinomial_counts_come_within_one_of_the_beta_binomial(shapes):
    known, levels = stats.betabinom(20, *shapes), np.array([0.025, 0.5, 0.975])
    moments = np.array([[known.mean() / 20], [known.var() / 400], [20]])
    found = 20 * resolve("quasibinomial").quantiles(levels, *moments)[:, 0]
    np.testing.assert_allclose(found, found.round(), atol=1e-12)
    np.testing.assert_allclose(found.round(), known.ppf(levels), atol=1)


@pytest.mark.parametrize("power", [1.02, 1.2, 1.5, 1.8, 1.98])
@pytest.mark.parametrize("scale", [0.003, 0.1, 5])
def test_tweedie_over_its_range(power, scale):
    tweedie = resolve("tweedie").with_theta(np.array([special.logit((power - 1.01) / 0.98), 0]))
    y, levels = np.array([0.05, 0.7, 1, 3.3, 20]), np.array([0.025, 0.5, 0.975])
    known, ones = CompoundPoisson(y, scale, power), np.ones(len(y))
    np.testing.assert_allclose(tweedie.log_peak(y, ones, scale), known.logpdf(y), atol=1e-8)
    found = tweedie.quantiles(levels, y, scale * y**power, ones)
    reached = np.maximum(levels[:, None], known.cdf(0))
    np.testing.assert_allclose(list(map(known.cdf, found)), reached, atol=1e-4)


def dispersed(name):
    """A case whose weights have a density, and the trials that its responses are shares of."""
    case = built(name, "log", name in ("binomial", "beta") or resolve(name).known_scale is None)
    known = distribution(case.likelihood, case.mean, case.weights, case.scale)
    return case, known, case.weights if name == "binomial" else np.ones(N)


def limits(known, y):
    """The distribution function just below y, and at it."""
    if hasattr(known, "pmf"):
        return known.cdf(np.round(y) - 1), known.cdf(np.round(y))
    return np.where((y == 0) & (not hasattr(known, "pdf")), 0, known.cdf(y)), known.cdf(y)


@pytest.mark.parametrize("name", PROPER)
def test_draws_follow_the_distribution(name):
    (case, known, trials), random = dispersed(name), np.random.default_rng(1)
    means = np.tile(case.mean[:, None], 300)
    found = case.likelihood.draws(means, case.scale, case.weights[:, None], random)
    assert found.shape == means.shape
    below, upto = np.stack([limits(known, column * trials) for column in found.T], axis=1)
    assert stats.kstest(random.uniform(below, upto).ravel(), "uniform").pvalue > 0.01


@pytest.mark.parametrize("name", PROPER)
def test_quantile_residuals_are_the_normal_quantiles_of_the_distribution(name):
    case, known, trials = dispersed(name)
    below, upto = limits(known, case.y * trials)
    expected = stats.norm.ppf(below + np.random.default_rng(1).random(N) * (upto - below))
    random = np.random.default_rng(1)
    found = case.likelihood.quantile_residuals(case.chunk, case.mean, case.scale, random)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("scale", [0.6, 1.0, 2.5])
@pytest.mark.parametrize(
    ("name", "state"),
    [
        ("quasipoisson", {"is_rate": True}),
        ("quasipoisson", {"has_fractions": True}),
        ("quasipoisson", {"has_fractions": True, "has_zeros": True}),
        ("quasibinomial", {}),
        ("quasibinomial", {"has_fractions": True}),
    ],
)
def test_quasi_draws_have_the_two_moments_and_normal_residuals(name, state, scale):
    likelihood, random = replace(resolve(name), **state), np.random.default_rng(2)
    mean, weights = np.array([[0.13, 0.5, 0.8], [7, 12, 5]])[:, :, None]
    found = likelihood.draws(np.tile(mean, 40_000), scale, weights, random)
    variance = scale * likelihood.variance(mean) / weights
    for values, expected in [(found, mean), ((found - mean) ** 2, variance)]:
        assert (np.abs(values.mean(axis=1) - expected[:, 0]) < 4 * stats.sem(values, axis=1)).all()
    if "has_fractions" not in state:
        np.testing.assert_allclose(found * weights, np.round(found * weights), atol=1e-12)
    chunk = Chunk({}, found[:, :3000].ravel(), weights.repeat(3000))
    residuals = likelihood.quantile_residuals(chunk, mean.repeat(3000), scale, random)
    assert stats.kstest(residuals, "norm").pvalue > 0.001


@by_family
def test_draws_keep_a_missing_mean_and_an_impossible_one(name):
    likelihood, mean = resolve(name), np.array([np.nan, -1, 0, 1e-40, 1e25, 0.5])
    found = likelihood.draws(mean, 1.0, 1.0, np.random.default_rng(0))
    assert (np.isnan(found) == (np.isnan(mean) | likelihood.is_outside(mean))).all()
    assert not likelihood.is_outside(found).any()
    assert likelihood.draws(mean[:0], 1.0, 1.0, np.random.default_rng(0)).shape == (0,)
    assert likelihood.draws(mean[5:], 1.0, 1.0, np.random.default_rng(0)).shape == (1,)


def series(rho):
    """Two shuffled series with gaps and weights, and the covariance of their errors."""
    random = np.random.default_rng(0)
    order, steps = random.permutation(N), random.integers(1, 4, N - 1).astype(float)
    time, group = np.empty((2, N), int)
    time[order], group[order], steps[24] = np.r_[0, steps.cumsum()], np.arange(N) > 24, np.inf
    y, weights = random.normal(size=N), random.uniform(0.5, 2, N)
    correlation = rho ** np.abs(time[:, None] - time) * (group[:, None] == group)
    chunk = Chunk({}, y, weights, timeline=Timeline(order, steps, "t"))
    return chunk, correlation / np.sqrt(np.outer(weights, weights))


@pytest.mark.parametrize("rho", [-0.6, 0.0, 0.3, 0.95])
def test_ar1_is_a_multivariate_normal(rho):
    (chunk, covariance), likelihood = series(rho), Gaussian(rho=rho)
    (working,), _ = likelihood.linearise(chunk, [], Information.OBSERVED)
    assert_close(working.precision_times(chunk.y), np.linalg.solve(covariance, chunk.y), 1e-11)
    found = working.sum_of_squares(chunk.y) / SCALE + likelihood.saturated(chunk, SCALE)
    expected = -2 * stats.multivariate_normal(cov=SCALE * covariance).logpdf(chunk.y)
    assert found == pytest.approx(expected, rel=1e-11)
    log_det = np.linalg.slogdet(covariance)[1] + np.log(chunk.weights).sum()
    assert likelihood.normaliser(chunk, working) == pytest.approx(log_det, abs=1e-10)


@pytest.mark.parametrize("information", Information)
@pytest.mark.parametrize("rho", [None, 0.6])
@pytest.mark.parametrize("is_restricted", [False, True])
def test_location_scale_scores(information, rho, is_restricted):
    """With leverages, the score is that of the likelihood with the mean integrated out."""
    (chunk, covariance), random = series(rho or 0.0), np.random.default_rng(1)
    X, etas = random.normal(size=(N, 3)), random.normal(0, 0.5, (2, N))

    def precision(log_variance):
        return np.linalg.inv(covariance * np.exp(np.add.outer(log_variance, log_variance) / 2))

    def density(etas):
        P, errors = precision(etas[1]), chunk.y - etas[0]
        integral = is_restricted * np.linalg.slogdet(X.T @ P @ X)[1]
        return (np.linalg.slogdet(P)[1] - errors @ P @ errors - integral) / 2

    P = precision(etas[1])
    leverage = is_restricted * np.diag(X @ np.linalg.solve(X.T @ P @ X, X.T @ P))
    likelihood = LocationScale(rho=rho, reference=SCALE)
    workings = likelihood.linearise(chunk, list(etas), information, leverage).workings
    steps = 1e-5 * np.eye(2 * N).reshape(-1, 2, N)
    scores = np.reshape([(density(etas + h) - density(etas - h)) / 2e-5 for h in steps], (2, N))
    for working, eta, scale, score in zip(workings, etas, (SCALE, likelihood.scales[1]), scores):
        assert_close(working.precision_times(working.response - eta) / scale, score, 1e-6)
    if information is Information.EXPECTED:
        assert_close(workings[1].weights, 1 - leverage)
