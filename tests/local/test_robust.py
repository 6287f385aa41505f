"""Robustness weights reject outliers, and never most of a window."""

import numpy as np
import pytest
from samples import assert_close

from npreg.local.neighbourhoods import NearestNeighbours
from npreg.local.polynomial import LocalPolynomial
from npreg.local.predictors import Predictors
from npreg.local.robust import REJECTED, bisquare_weights
from npreg.local.smoother import LocalSmoother


def robust_fits(x, y, span, degree=1, frequencies=None, exact=True):
    """The plain fit, the fit after three passes, and its robustness weights."""
    rule = NearestNeighbours(("tricube",), span, True)
    polynomial = LocalPolynomial(Predictors((x,), frequencies), rule, degree)
    prior = np.ones(len(x)) if frequencies is None else frequencies.astype(float)
    plain = last = LocalSmoother(polynomial, prior, y, exact)
    for _ in range(3):
        weights = bisquare_weights(
            np.abs(y - last.fitted), 0.0, [(slice(None), plain)], frequencies
        )
        last = LocalSmoother(polynomial, prior * weights, y, exact)
    return plain.fitted, last.fitted, weights


def peaks(count, seed=0):
    x = np.linspace(0, 159, count)
    truth = 28 * np.exp(-(((x - 65) / 14) ** 2)) - 16 * np.exp(-(((x - 40) / 9) ** 2))
    return x, truth, truth + np.random.default_rng(seed).normal(0, 0.03, count)


@pytest.mark.parametrize("count", [200, 201])
def test_weights_are_the_bisquare_of_six_medians(count):
    sizes = np.abs(np.random.default_rng(0).standard_t(2, count))
    expected = np.maximum(1 - (sizes / (6 * np.median(sizes))) ** 2, 0) ** 2
    assert_close(bisquare_weights(sizes, 0.0), expected, 4e-6)  # the reach of R's cut-offs


def test_there_are_none_when_most_rows_fit_exactly():
    assert bisquare_weights(np.array([0, 1e-12, 1e-12, 3, 4]), 1e-9) is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("span", "degree"), [(0.11, 1), (0.2, 1), (0.2, 2)])
def test_a_sharp_peak_is_not_taken_for_outliers(span, degree, seed):
    x, truth, y = peaks(160, seed)
    plain, robust, _ = robust_fits(x, y, span, degree)
    assert np.abs(robust - truth).max() < 2.5 * np.abs(plain - truth).max()
    assert np.abs(np.diff(robust)).max() < 1.5 * np.abs(np.diff(truth)).max()


@pytest.mark.parametrize(
    ("rows", "size"), [([80], 1e4), ([159], 1e3), (range(80, 86), 5), (range(3, 160, 9), 50)]
)
def test_outliers_are_rejected_though_they_drag_their_windows(rows, size):
    x = np.arange(160.0)
    y = np.sin(x / 30) + np.random.default_rng(0).normal(0, 0.1, 160)
    y[rows] += size
    _, robust, weights = robust_fits(x, y, 0.2)
    assert (weights[rows] == REJECTED).all()
    assert np.abs(robust - np.sin(x / 30)).max() < 0.2


def test_the_approximation_spares_the_same_rows():
    x, _, y = peaks(6000)
    fast, exact = (robust_fits(x, y, 0.11, exact=exact)[1] for exact in (False, True))
    assert np.abs(fast - exact).max() < 0.001 * y.std()


@pytest.mark.parametrize("seed", range(4))
def test_frequencies_are_repeated_rows(seed):
    x, _, y = peaks(160)
    frequencies = np.random.default_rng(seed).integers(1, 5, 160)
    copies = np.repeat(np.arange(160), frequencies)
    short = robust_fits(x, y, 0.11, frequencies=frequencies)[2]
    assert_close(short[copies], robust_fits(x[copies], y[copies], 0.11)[2], 1e-6)
