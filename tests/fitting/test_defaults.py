"""Default splines on data that break the model: none may take the noise for a signal."""

import numpy as np
import pandas as pd
import pytest
from samples import fit, quietly
from scipy.special import expit


@pytest.fixture(params=range(3))
def random(request):
    with quietly():
        yield np.random.default_rng(request.param)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_overdispersed_counts(random):
    """Geometric counts with means of 20 to 55, and a standard deviation as large."""
    x, grid = random.random(200), np.linspace(0.02, 0.98, 500)
    data = {"x": x, "y": random.negative_binomial(1, expit(-3 - x))}
    assert rms(fit("s(x)", data, family="poisson").predict({"x": grid}) - np.exp(3 + grid)) < 10


def test_overdispersed_proportions(random):
    x = random.random(200)
    truth = expit(np.sin(3 * x))
    y = random.binomial(500, random.beta(10 * truth, 10 * (1 - truth))) / 500
    result = fit("s(x)", {"x": x, "y": y, "n": np.full(200, 500)}, family="binomial", weights="n")
    assert rms(result.fittedvalues - truth) < 0.035


def test_noise_in_proportion_to_a_skewed_predictor(random):
    ratios = []
    for _ in range(20):
        x = random.lognormal(0, 1.3, 1300)
        data = pd.DataFrame({"x": x, "y": random.normal(x, 0.3 * x)})
        seen, new = data[:300], data[300:]
        new = new[new.x.between(seen.x.min(), seen.x.max())]
        curve, line = (rms(fit(terms, seen).predict(new) - new.y) for terms in ("s(x)", "x"))
        ratios.append(curve / line)
    assert np.median(ratios) < 1.1
    assert max(ratios) < 2.2


def test_no_spike_rises_between_a_few_wild_rows(random):
    x = np.r_[random.normal(62, 1.4, 20_000), 43, 44, 70.5, 71, 72.2, 73.6, 78.2, 79, 79]
    y = np.r_[random.normal(0, 0.13, 20_000), 0, 0.3, 1.2, -0.9, 0.8, -0.2, -0.9, 0.7, 0.7]
    assert np.abs(fit("s(x)", {"x": x, "y": y}).predict({"x": np.arange(74, 78)})).max() < 0.9


@pytest.mark.parametrize("terms", ["s(x)", "lo(x)"])
def test_one_far_row_does_not_flatten_the_rest(random, terms):
    x = random.random(500)
    truth = np.sin(6 * x)
    result = fit(terms, {"x": np.r_[99, x[1:]], "y": random.normal(truth, 0.3)})
    assert rms((result.fittedvalues - truth)[1:]) < 0.1


def test_many_copies_give_the_fit_of_one(random):
    x = random.random(500)
    data = pd.DataFrame({"x": x, "y": random.normal(np.sin(6 * x), 0.3)})
    copied = fit("s(x)", data.loc[data.index.repeat(201)])
    assert copied.edf == pytest.approx(fit("s(x)", data).edf, rel=1e-3)


def test_uneven_copies_of_binary_rows(random):
    x = random.random(500)
    data = pd.DataFrame({"x": x, "y": random.random(500) < expit(2 * np.sin(6 * x))})
    copied = data.loc[data.index.repeat(random.integers(5, 15, 500))]
    assert fit("s(x)", copied, family="binomial").edf < 25


def test_a_slope_is_smooth_and_near_the_truth(random):
    x, grid = random.random(2000), np.linspace(0.1, 0.9, 400)
    result = fit("s(x)", {"x": x, "y": random.normal(np.sin(6 * x), 0.2)})
    slopes = result.predict({"x": grid}, deriv=1)
    assert np.abs(np.diff(slopes)).max() < 0.2
    assert rms(slopes - 6 * np.cos(6 * grid)) < 0.3
