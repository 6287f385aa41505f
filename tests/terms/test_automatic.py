"""The automatic s(x), and adaptive=."""

import pickle

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, fit, quietly, sample
from scipy.interpolate import BSpline

import npreg
from npreg.splines.basis import Basis

DATA = sample(200)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def spike(n=600, seed=0):
    """Flat but for one narrow peak, which is twice as high in level b."""
    random = np.random.default_rng(seed)
    x, g = random.random(n), random.choice(["a", "b"], n)
    truth = 2 * np.exp(-(((x - 0.4) / 0.03) ** 2))
    data = pd.DataFrame({"x": x, "g": g, "w": 1.0 + (g == "b"), "truth": truth})
    return data.assign(noise=random.normal(0, 0.2, n))


@pytest.mark.parametrize("others", ["", " + z"], ids=["banded", "dense"])
def test_lam_times_the_penalty_matrix_is_the_whole_penalty(others):
    result = fit(f"s(x){others}", DATA, weights="w")
    term, W = result.smooths["s(x)"], np.diag(DATA.w)
    X = BSpline(Basis(np.asarray(term.knots), 3).padded_knots(3), np.eye(term.K), 3)(DATA.x)
    Q = term.penalty_matrix.toarray()
    assert_close(result.penalty, [term.coefficients @ Q @ term.coefficients], 1e-6)
    assert np.linalg.matrix_rank(Q) == term.K - 2
    if others:
        X, Q = np.c_[X, DATA.z], np.pad(Q, (0, 1))
    hat = X @ np.linalg.solve(X.T @ W @ X + term.lam * Q, X.T @ W)
    assert_close(result.fittedvalues, hat @ DATA.y)
    assert result.edf == pytest.approx(np.trace(hat))


@pytest.mark.parametrize(
    "option", ["K=40", "degree=1", "p=2", "knots='uniform'", "lam=0.1", "df=5", "select='gcv'"]
)
def test_any_textbook_option_gives_the_textbook_penalty(option):
    term = fit(f"s(x, {option})", DATA).smooths["s(x)"]
    D, delta = npreg.derivative_matrix(np.linspace(DATA.x.min(), DATA.x.max(), term.K), 2)
    assert_close(term.penalty_matrix.toarray(), D.T @ (delta[:, None] * D.toarray()))


@pytest.mark.parametrize(
    "terms",
    [
        "s(x, adaptive={})",
        "s(x, K=100, adaptive={})",
        "s(x, K=60, degree=3, select='gcv', adaptive={})",
        "s(x, period=1, adaptive={})",
        "s(x, period=1, K=100, adaptive={})",
        "g + s(x, by=g, adaptive={})",
        "g + s(x, by=g, K=80, adaptive={})",
        "s(x, by=w, adaptive={})",
    ],
)
def test_varying_smoothness_follows_a_peak_and_is_quiet_beside_it(terms):
    data = spike()
    truth = data.truth * (data.w if "by=" in terms else 1)
    data["y"], is_far = truth + data.noise, (data.x - 0.4).abs() > 0.2
    with quietly():
        varying, even = (fit(terms.format(adaptive), data) for adaptive in (True, False))
    errors = [result.fittedvalues - truth for result in (varying, even)]
    assert rms(errors[0]) < 0.85 * rms(errors[1])
    assert rms(errors[0][is_far]) < 0.6 * rms(errors[1][is_far])
    assert varying.edf < 0.7 * even.edf


def test_the_default_adapts_only_where_the_data_call_for_it():
    data = spike()
    for truth, adaptive in [(data.truth, True), (np.sin(6 * data.x), False)]:
        data["y"] = truth + data.noise
        default, written = (fit(f"s(x, adaptive={a})", data).fittedvalues for a in (None, adaptive))
        assert rms(default - written) < 0.1 * rms(default - truth)


@pytest.mark.parametrize("options", ["K=25", "K=12, degree=3", "K=15, period=1", "lam=0.01"])
def test_a_textbook_term_is_not_adaptive_unless_it_says_so(options):
    plain, even = (fit(f"s(x, {options}{rest})", DATA) for rest in ("", ", adaptive=False"))
    assert_close(even.fittedvalues, plain.fittedvalues, 1e-12)


def test_an_adaptive_textbook_term_keeps_what_is_written():
    term = fit("s(x, K=25, lam=0.01, adaptive=True)", DATA).smooths["s(x)"]
    assert_close(term.knots, np.linspace(DATA.x.min(), DATA.x.max(), 25))
    assert term.lam == 0.01
    assert fit("s(x, K=25, df=6, adaptive=True)", DATA).edf == pytest.approx(6, abs=1e-4)


def test_adaptive_is_true_or_false():
    with pytest.raises((TypeError, ValueError), match="adaptive"):
        fit("s(x, adaptive='yes')", DATA)


@pytest.mark.parametrize("terms", ["s(x)", "s(x) + s(z)"])
def test_units_and_the_order_of_the_rows_do_not_matter(terms):
    other = DATA.assign(x=1e4 * DATA.x - 7e5, y=DATA.y / 1e3 + 2).sample(frac=1, random_state=0)
    found = (fit(terms, other).fittedvalues.sort_index() - 2) * 1e3
    assert_close(found, fit(terms, DATA).fittedvalues, 1e-5)


def test_a_cyclic_curve_joins_up_smoothly():
    result, ends = fit("s(x, period=1)", DATA), {"x": DATA.x.min() + np.array([-1e-9, 1e-9])}
    for deriv in range(2):
        before, after = result.predict(ends, deriv=deriv)
        assert before == pytest.approx(after, abs=1e-4)


def test_sixteen_hundred_cycles_are_found():
    random = np.random.default_rng(0)
    x = random.random(40_000)
    truth = np.sin(10_000 * x)
    result = fit("s(x)", {"x": x, "y": random.normal(truth, 0.3)})
    assert rms(result.fittedvalues - truth) < 0.15


@pytest.mark.parametrize("how", ["data", "no data", "pickle"])
@pytest.mark.parametrize(
    "terms",
    [
        "s(x)",
        "s(x, period=1) + s(z)",
        "g + s(x, by=g)",
        "s(x, K=50, adaptive=True)",
        "te(x, z)",
    ],
)
def test_a_learned_term_is_saved_with_its_penalty(terms, how, tmp_path):
    data = spike(300).assign(y=lambda d: d.truth + d.noise, z=sample(300).z)
    result, new = fit(terms, data), data[:20]
    result.save(tmp_path / "fit", data=how == "data")
    loaded = pickle.loads(pickle.dumps(result)) if how == "pickle" else npreg.load(tmp_path / "fit")
    assert_close(loaded.penalty, result.penalty)
    assert_close(loaded.lam, result.lam)
    for deriv in (0, {"x": 1}):
        tables = [
            r.get_prediction(new, deriv).conf_int(simultaneous=True) for r in (loaded, result)
        ]
        assert_close(*tables)


def test_an_automatic_curve_has_a_second_derivative():
    result, at = fit("s(x)", DATA), np.linspace(0.2, 0.8, 7)
    before, after = (result.predict({"x": at + step}, deriv=1) for step in (-1e-6, 1e-6))
    assert_close(result.predict({"x": at}, deriv=2), (after - before) / 2e-6, 1e-5)


def test_an_automatic_variance_finds_the_quiet_start_of_the_crash():
    data = npreg.datasets.load("mcycle")
    result = fit("accel ~ s(times)", data, variance="s(times)")
    band = result.get_prediction({"times": [10]}).conf_int(obs=True).iloc[0]
    assert band.upper - band.lower < 2 * np.ptp(data.accel[data.times < 13])


@pytest.mark.parametrize("row", [0, -2, -1])
def test_one_row_at_an_end_does_not_loosen_the_penalty(row):
    x = np.linspace(0, 1, 200)
    y = np.sin(6 * x) + 0.3 * np.random.default_rng(0).normal(size=200)
    y[row] += 5
    assert abs(fit("s(x)", {"x": x, "y": y}).fittedvalues.iloc[row] - np.sin(6 * x[row])) < 1.5


def test_a_negative_binomial_does_not_take_cycles_for_dispersion():
    x, random = np.linspace(0, 1, 200), np.random.default_rng(0)
    truth = 3 + np.sin(12 * np.pi * x)
    y = random.poisson(np.exp(truth) * random.gamma(10, 0.1, 200))
    result = fit("s(x)", {"x": x, "y": y}, family="negative_binomial")
    assert (np.log(result.fittedvalues) - truth).std() < 0.2
    assert result.family_params["alpha"] == pytest.approx(0.1, rel=0.4)


@pytest.mark.parametrize("seed", range(12))
def test_a_gamma_fit_of_a_very_skewed_response_converges(seed):
    random = np.random.default_rng(seed)
    x = random.random(80)
    y = np.exp(3 - 4 * x + 3 * random.normal(size=80))
    result = fit("s(x)", {"x": x, "y": y}, family="gamma", link="log")
    assert result.converged and result.fittedvalues.max() < 2 * y.max()
    assert (y / result.fittedvalues).mean() == pytest.approx(1, abs=1e-3)  # the intercept's score


def test_a_variance_model_does_not_explain_away_the_far_rows():
    random = np.random.default_rng(0)
    x = np.exp(random.uniform(-4, 11, 40))
    y = 0.7 * np.log(x) + random.normal(0, 0.5, 40)
    result = fit("s(x)", {"x": x, "y": y}, variance="s(x)")
    assert result.resid.abs().max() < 2.5
    low, high = np.sqrt(result.variance_model.fittedvalues.agg(["min", "max"]) * result.scale)
    shown = str(result.summary()).partition("Residual sd:")[2].split()
    assert float(shown[2]) / float(shown[0]) == pytest.approx(high / low, rel=0.02)


def test_a_response_that_is_a_rounded_sum_of_the_predictors_converges():
    data = DATA.assign(
        y=(np.log(DATA.x + 1) - DATA.z + DATA.w).round(7), u=np.log(DATA.x + 1).round(7)
    )
    assert fit("s(u) + s(z) + s(w) + s(x)", data).converged
