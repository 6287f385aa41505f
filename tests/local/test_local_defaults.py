"""Spans and bandwidths left to the data, on data that mislead plain cross-validation."""

import numpy as np
import pandas as pd
import pytest
import textbook
from samples import assert_close, fit, quietly, sample
from scipy.special import expit

import npreg

BOTH = pytest.mark.parametrize("kind", ["lo", "kern"])


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


@BOTH
@pytest.mark.parametrize("far", [[2], [99], [-99, 99]])
@pytest.mark.parametrize("terms", ["{}(x)", "{}(x, z)", "{}(x) + s(z)"])
def test_far_rows_do_not_decide_the_window(kind, terms, far):
    random = np.random.default_rng(0)
    x, z = random.random((2, 500))
    truth = np.sin(6 * x)
    data = pd.DataFrame({"x": x, "z": z, "y": truth + random.normal(0, 0.3, 500)})
    clean = fit(terms.format(kind), data[len(far) :]).fittedvalues - truth[len(far) :]
    data.loc[: len(far) - 1, "x"] = far
    with quietly():
        errors = fit(terms.format(kind), data).fittedvalues - truth
    assert rms(errors[len(far) :]) < 1.25 * rms(clean)


def test_written_cv_is_not_guarded():
    data = sample(200)
    data.loc[0, "x"] = 99
    with quietly():
        plain, default = fit("lo(x, select='cv')", data), fit("lo(x)", data)
    assert plain.selection["score"].min() == pytest.approx(plain.cv)
    assert plain.cv < default.cv


@pytest.mark.parametrize("columns", [["x"], ["x", "z"]])
def test_a_chosen_bandwidth_widens_to_the_nearest_row(columns):
    data = sample(200).eval("x = x + 9 * (x > 0.5)")
    at = pd.DataFrame({"x": [-3, 0.3, 1, 5, 9.2, 30], "z": 0.5})[columns]
    at = at if "z" in columns else at[~at.x.between(0.5, 9.5)]  # a chord crosses that gap
    with quietly():
        result = fit(f"kern({', '.join(columns)})", data)
        found = result.predict(at)
    x, h = data[columns].to_numpy(), result.bandwidth.to_numpy()
    for point, value in zip(at.to_numpy(), found):
        wider = h * max(1, np.linalg.norm((x - point) / h, axis=1).min())
        row = textbook.kernel_smoother(x, point[None], wider, ["gaussian"] * len(h), 1)
        assert_close(value, (row @ data.y)[0])
    given = fit(f"kern({', '.join(columns)}, h=h)", data)
    assert_close(result.fittedvalues, given.fittedvalues)


def test_only_a_given_bandwidth_leaves_holes(tmp_path):
    data, at = sample(200).eval("x = x + 99 * (x > 0.5)"), {"x": [50]}
    chosen = fit("kern(x)", data)
    h = chosen.bandwidth.item()
    with pytest.warns(npreg.EmptyWindowWarning):
        assert fit("kern(x, h=h)", data).predict(at).isna().all(), h
    chosen.save(tmp_path / "fit")
    assert data.y.min() < chosen.predict(at).item() < data.y.max()
    assert_close(npreg.load(tmp_path / "fit").predict(at), chosen.predict(at))


@BOTH
def test_a_steep_slope_is_not_carried_across_a_gap(kind):
    """The curve leaves at a slope of 38, which would reach 57 in the middle."""
    random = np.random.default_rng(0)
    x = random.random(300)
    data = {"x": x + 3 * (x > 0.5), "y": np.sin(12 * np.pi * x) + random.normal(0, 0.2, 300)}
    with quietly():
        across = fit(f"{kind}(x)", data).predict({"x": np.linspace(0.5, 3.5, 200)})
    assert across.abs().max() < np.ptp(data["y"])


@BOTH
def test_overdispersed_proportions_are_not_drawn_as_signal(kind):
    random = np.random.default_rng(0)
    x = random.random(200)
    truth = expit(np.sin(3 * x))
    y = random.binomial(500, random.beta(10 * truth, 10 * (1 - truth))) / 500
    result = fit(f"{kind}(x)", {"x": x, "y": y, "n": 500 + 0 * x}, family="binomial", weights="n")
    assert rms(result.fittedvalues - truth) < rms(y - truth) / 4


@BOTH
@pytest.mark.parametrize("case", ["overdispersed", "rare", "steep"])
def test_a_line_under_the_link_stays_smooth(kind, case):
    for seed in range(12):
        random = np.random.default_rng(seed)
        x = random.random(200)
        if case == "overdispersed":
            y, family = random.negative_binomial(1, 1 / (1 + np.exp(3 + x))), "poisson"
        else:
            eta = x - 3.5 if case == "rare" else 20 * (x - 0.5)
            y, family = 1 * (random.random(200) < expit(eta)), "binomial"
        with quietly():
            result = fit(f"{kind}(x)", {"x": x, "y": y}, family=family)
        assert result.converged
        assert result.edf < 10


def test_many_local_terms_have_a_proxy_near_the_exact_fit():
    random = np.random.default_rng(0)
    data = {f"x{i}": random.beta(2, 3, 600) for i in range(6)}
    terms = " + ".join(f"lo({name}, span=0.3)" for name in data)
    data["y"] = np.sin(6 * data["x0"]) + random.normal(0, 0.3, 600)
    proxy = fit(terms, data)
    assert "Beyond 500 rows" in " ".join(str(proxy.summary()).split())
    S = proxy.smoother_matrix()
    assert proxy.edf == pytest.approx(np.trace(S), rel=0.02)
    exact = np.sqrt(proxy.scale * (S**2).sum(axis=1))
    assert proxy.get_prediction().se_mean.tolist() == pytest.approx(exact.tolist(), rel=0.15)
