"""The weighted penalty and its restricted likelihood, against dense versions."""

import itertools

import numpy as np
import pytest
from samples import assert_close
from scipy.integrate import quad_vec
from scipy.interpolate import BSpline
from scipy.optimize import minimize

from npreg.fitting.selection.evidence import Evidence, _measure, maximise
from npreg.fitting.selection.local_noise import local_noise
from npreg.splines.basis import Basis
from npreg.splines.penalties import derivative_stencil, penalty_root

KNOTS = np.array([0, 0.1, 0.15, 0.3, 0.5, 0.55, 0.8, 1])
SPLINES = BSpline(np.r_[-0.3, -0.2, -0.1, KNOTS, 1.2, 1.4, 1.6], np.eye(10), 3)
THETA = np.array([1, -6, -2, 0.7])


def integrals(splines, order):
    """Of the products of the derivatives, over each interval."""

    def products(t):
        return np.outer(splines(t, order), splines(t, order))

    return np.array([quad_vec(products, a, b)[0] for a, b in itertools.pairwise(KNOTS)])


PIECES = np.array([integrals(SPLINES, 2), integrals(SPLINES, 3)])


def weights_of(count):
    return np.exp(2 * np.random.default_rng(0).normal(size=(count, 7))) / [[1], [100]][:count]


@pytest.mark.parametrize("count", [1, 2])
def test_the_weighted_penalty_is_its_integral(count):
    root = penalty_root(Basis(KNOTS, 3), 2, weights_of(count)).to_dense(10)
    assert_close(root.T @ root, np.tensordot(weights_of(count), PIECES[:count]), 1e-11)
    assert len(root) == 8


def test_the_cyclic_weighted_penalty_is_its_integral():
    basis, weights = Basis(KNOTS, 3, True), weights_of(2)
    coefficients = np.random.default_rng(1).normal(size=7)
    expected = 0
    for j, (low, high) in enumerate(itertools.pairwise(KNOTS)):
        x = np.linspace(low, high, 6)[1:-1]
        piece = np.polynomial.Polynomial.fit(x, basis.rows(x).times(coefficients), 3)
        for weight, order in zip(weights[:, j], (2, 3)):
            area = (piece.deriv(order) ** 2).integ()
            expected += weight * (area(high) - area(low))
    assert (penalty_root(basis, 2, weights).times(coefficients) ** 2).sum() == pytest.approx(
        expected
    )


@pytest.mark.parametrize(("degree", "p"), [(1, 1), (1, 2), (2, 1), (2, 2), (3, 1), (3, 3)])
@pytest.mark.parametrize("is_cyclic", [False, True])
def test_a_constant_stiffness_multiplies_the_penalty(degree, p, is_cyclic):
    basis = Basis(KNOTS, degree, is_cyclic)
    plain, stiff = (
        penalty_root(basis, p, w).to_dense(basis.size) for w in (None, np.full((1, 7), 9))
    )
    assert_close(stiff, 3 * plain, 1e-12)


def case(curves, least_scale):
    random = np.random.default_rng(curves)
    x, w = random.random((curves, 60)), random.uniform(0.5, 2, (curves, 60))
    y = np.sin(7 * x) + random.normal(0, 0.3, x.shape)
    grams = np.zeros((curves, 7, 5, 5))
    for c, i in np.ndindex(x.shape):
        j = KNOTS.searchsorted(x[c, i]) - 1
        row = np.append(SPLINES(x[c, i])[j : j + 4], y[c, i])
        grams[c, j] += np.triu(w[c, i] * np.outer(row, row))
    features = np.zeros((2, 7, 4))
    features[:, :, 0], features[:, :, 1], features[1, :, 2] = random.normal(0, 0.3, (2, 7)), 1, 2
    features[:, :, 3] = random.normal(size=7)
    prior = np.array([1, -8, -1.5, 0]), np.array([1, 0.01, 0.25, 1])
    stencil, widths = derivative_stencil(Basis(KNOTS, 3), 2), np.diff(KNOTS)
    parts = grams, 58.0 * curves, least_scale, stencil, widths, 0.01 * widths**3, features
    return Evidence(*parts, *prior), x, y, w


def dense(theta, evidence, x, y, w):
    """-2 log of the posterior density, the edf, and the coefficients."""
    weights = np.exp(evidence.features @ theta) + np.outer([1, 0], evidence.floors)
    S, D = np.tensordot(weights, PIECES), SPLINES(KNOTS, 2)
    log_penalty = np.log(np.linalg.eigvalsh(S)[2:]).sum() - np.linalg.slogdet(D @ D.T)[1]
    X = SPLINES(x)
    weighted = X.transpose(0, 2, 1) * w[:, None]
    A, moments = weighted @ X + S, weighted @ y[:, :, None]
    b = np.linalg.solve(A, moments)
    rss = (w * y**2).sum() - (b * moments).sum()
    scale = max(rss / evidence.residual_df, evidence.least_scale)
    loss = evidence.residual_df * np.log(scale) + rss / scale
    loss += (np.linalg.slogdet(A)[1] - log_penalty).sum()
    loss += evidence.precision @ (theta - evidence.mean) ** 2
    return loss, np.einsum("cii->", np.linalg.solve(A, A - S)), b[:, :, 0]


def measure(theta, evidence):
    gradient, coefficients = np.empty(4), np.empty((len(evidence.grams), 10))
    loss, edf = _measure(evidence, theta, gradient, np.empty((2, 7)), coefficients)
    return loss, edf, coefficients, gradient


CASES = pytest.mark.parametrize(("curves", "least_scale"), [(1, 0.0), (3, 0.0), (2, 0.5)])


@CASES
def test_the_evidence_is_the_dense_one(curves, least_scale):
    """The cap on the weights, which the dense one lacks, moves them by about 1e-5."""
    evidence, *data = case(curves, least_scale)
    for found, expected in zip(measure(THETA, evidence), dense(THETA, evidence, *data)):
        assert_close(found, expected, 1e-5)


@CASES
@pytest.mark.parametrize("log_lam", [-14, -6, 6])
def test_its_gradient_is_that_of_finite_differences(curves, least_scale, log_lam):
    evidence, theta = case(curves, least_scale)[0], np.array([1, log_lam, -2, 0.7])
    differences = [
        (measure(theta + step, evidence)[0] - measure(theta - step, evidence)[0]) / 2e-3
        for step in 1e-3 * np.eye(4)[1:]
    ]
    assert_close(measure(theta, evidence)[3][1:], differences, 1e-4)


@CASES
def test_the_search_finds_the_dense_optimum(curves, least_scale):
    (evidence, *data), theta = case(curves, least_scale), THETA.copy()
    best = minimize(lambda rest: dense(np.r_[1, rest], evidence, *data)[0], THETA[1:])
    loss, _ = maximise(evidence, theta, np.empty((2, 7)), np.empty((curves, 10)))
    assert loss == pytest.approx(best.fun, abs=0.01)
    assert theta[0] == 1 and loss == measure(theta, evidence)[0]


@pytest.mark.parametrize("ratio", [1, 8])
def test_the_local_noise_is_found_without_a_fit(ratio):
    random = np.random.default_rng(0)
    x, w = np.sort(random.random(4000)), random.uniform(0.2, 1.8, 4000)
    sd = 0.2 * ratio**x
    y = 5 * np.sin(20 * x) + random.normal(0, sd / np.sqrt(w))
    weights, variances = local_noise(np.zeros(4000, int), x, y, w)
    assert_close(weights, w / w.mean())
    assert np.mean(np.abs(np.sqrt(variances) / sd - 1)) < 0.08
    assert (np.ptp(variances) == 0) == (ratio == 1)
