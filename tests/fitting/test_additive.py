import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import textbook
from samples import AIR, assert_close, fit, quietly, sample
from scipy.linalg import block_diag
from scipy.special import expit

import npreg
from npreg.fitting.backfitting import additive

DATA = sample(200).assign(k=np.arange(200) % 4)
RANDOM = np.random.default_rng(1)
DATA["event"] = RANDOM.random(200) < expit(2 * np.sin(6 * DATA.x))
DATA["count"] = RANDOM.poisson(DATA.w * np.exp(1 + np.sin(6 * DATA.x)))
DATA["size"] = RANDOM.gamma(4, np.exp(DATA.x) / 4)
DATA["exposure"] = np.log(DATA.w)


@pytest.mark.parametrize(
    "terms",
    [
        "x",
        "1",
        "x - 1",
        "g * x + z",
        "0 + g + g:x",
        "g:x",
        "x * z",
        "x * z * w * g",
        "x + x:z",
        "g * C(k)",
        "C(k, Sum):g:x + C(g, Treatment('b'))",
        "bs(x, df=5) * g + center(z)",
        "C(k, Poly) + standardize(x) + I(z > 0.5)",
        "cr(x, df=3, constraints='center'):bs(z, df=3)",
    ],
)
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
def test_without_smooths_the_fit_is_wls(terms, cov_type):
    ours = fit(terms, DATA, weights="w", cov_type=cov_type)
    theirs = smf.wls(f"y ~ {terms}", DATA, weights=DATA.w).fit(cov_type=cov_type, use_t=True)
    assert list(ours.params.index) == list(theirs.params.index)
    for name in [
        "params",
        "bse",
        "pvalues",
        "fittedvalues",
        "scale",
        "llf",
        "aic",
        "bic",
        "rsquared",
        "rsquared_adj",
    ]:
        assert_close(
            getattr(ours, name), getattr(theirs, name) * (terms != "1" or "rsq" not in name)
        )
    assert_close(ours.conf_int(), theirs.conf_int())
    assert_close(ours.get_prediction().summary_frame(), theirs.get_prediction().summary_frame())
    assert_close(ours.predict(DATA[:7]), theirs.predict(DATA[:7]))


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("I(1 * event)", sm.families.Binomial()),
        ("I(1 * event)", sm.families.Binomial(sm.families.links.Probit())),
        ("count", sm.families.Poisson()),
        ("count", sm.families.NegativeBinomial(alpha=0.3)),
        ("size", sm.families.Gamma(sm.families.links.Log())),
        ("size", sm.families.Gaussian(sm.families.links.Log())),
        ("count", sm.families.Tweedie(var_power=1.5)),
    ],
)
def test_without_smooths_the_fit_is_the_glm(response, family):
    formula = f"{response} ~ x + g"
    ours = fit(formula, DATA, family=family, offset="exposure", weights="w")
    theirs = smf.glm(formula, DATA, family=family, offset=DATA.exposure, var_weights=DATA.w).fit(
        tol=1e-14
    )
    assert_close(ours.params, theirs.params, 1e-7)
    assert_close(ours.bse, theirs.bse, 1e-7)
    assert_close([ours.deviance, ours.scale], [theirs.deviance, theirs.scale], 1e-7)
    assert ours.null_deviance == pytest.approx(theirs.null_deviance)
    assert_close(ours.predict(DATA[:5]), theirs.fittedvalues[:5], 1e-7)


def test_binomial_proportions_have_the_likelihood_of_their_counts():
    data = DATA.assign(trials=DATA.k + 8, share=np.minimum(DATA["count"], 8) / (DATA.k + 8))
    counts = np.c_[data.share * data.trials, (1 - data.share) * data.trials]
    theirs = sm.GLM(counts, sm.add_constant(data.x), sm.families.Binomial()).fit()
    assert fit("share ~ x", data, family="binomial", weights="trials").aic == pytest.approx(
        theirs.aic
    )


def test_aliased_columns_are_named_and_dropped():
    result = fit("x + I(2 * x) + z + I(0 * z + 0.1)", DATA)
    assert result.aliased == ["I(2 * x)", "I(0 * z + 0.1)"]
    assert_close(result.bse.dropna(), smf.ols("y ~ x + z", DATA).fit().bse)
    assert "aliased" in str(result.summary())


def test_two_splines_are_the_textbook_fit_and_are_centred():
    result = fit("s(x, K=12, lam=0.01) + s(z, K=9, lam=0.1) + w", DATA)
    A, Q = zip(
        *(textbook.basis_and_penalty(DATA[v], result.smooths[f"s({v})"].knots) for v in "xz")
    )
    design, penalty = (
        np.c_[A[0], A[1][:, 1:], DATA.w],
        block_diag(0.01 * Q[0], 0.1 * Q[1][1:, 1:], 0),
    )
    assert_close(result.smoother_matrix(), textbook.penalised_hat(design, penalty))
    parts = [result.partial_values(label)["mean"] for label in ("s(x)", "s(z)")]
    assert_close([part.mean() for part in parts], [0, 0])
    assert_close(
        sum(parts) + result.params["Intercept"] + result.params["w"] * DATA.w, result.fittedvalues
    )


def test_a_lone_spline_splits_as_an_additive_one_does():
    banded, dense = fit("s(x, K=20, lam=0.01)", DATA), fit("s(x, K=20, lam=0.01) + I(0 * z)", DATA)
    assert_close(banded.partial_values("s(x)"), dense.partial_values("s(x)"))
    assert_close(banded.bse, dense.bse[:1])
    assert_close(banded.terms, dense.terms, 1e-4)


def test_by_factor_is_a_separate_fit_for_each_level():
    lams = [0.01, 0.1, 1]
    for main_effect in ("g + ", ""):
        result = fit(f"{main_effect}s(x, by=g, knots=np.linspace(0, 1, 9), lam=lams)", DATA)
        for lam, (level, rows) in zip(lams, DATA.groupby("g")):
            alone = fit("s(x, knots=np.linspace(0, 1, 9), lam=lam)", rows)
            assert_close(result.fittedvalues[rows.index], alone.fittedvalues)
            assert result.lam[f"s(x)[g={level}]"] == lam


def test_numeric_by_is_a_varying_coefficient():
    data = DATA.eval("y = (1 + 2 * x) * w + 3")
    result = fit("s(x, by=w)", data)
    assert_close(result.predict_term("s(x)", {"x": [0.25, 0.5], "w": 1}), [1.5, 2], 1e-6)
    assert_close(result.predict({"x": [0.5], "w": [1.5]}, {"w": 1}), [2], 1e-6)


@pytest.mark.parametrize(
    ("overlapping", "plain"),
    [("x + s(x, lam=0.01)", "s(x, lam=0.01)"), ("x + lo(x, span=0.4) + z", "lo(x, span=0.4) + z")],
)
def test_overlapping_terms_stay_identified(overlapping, plain):
    both, one = fit(overlapping, DATA), fit(plain, DATA)
    assert_close(both.fittedvalues, one.fittedvalues)
    assert both.edf == pytest.approx(one.edf)
    assert np.isfinite(both.bse).all()


def test_main_effect_beside_its_tensor_product():
    result = fit("s(x) + te(x, z) + g", DATA)
    truth = np.sin(6 * DATA.x) + np.cos(3 * DATA.z) + 0.5 * (DATA.g == "b")
    assert np.std(result.fittedvalues - truth) < 0.1
    assert result.converged


def test_terms_held_by_df_beside_selected_ones():
    result = fit("s(x, df=5) + s(z) + te(w, k, df=7)", DATA)
    assert result.terms["edf"][["s(x)", "te(w, k)"]].tolist() == pytest.approx([4, 6], abs=1e-3)


def test_a_grid_for_one_term_of_several():
    grid = np.linspace(-8, 0, 9)
    result = fit("s(x, log_lam=grid, select='gcv') + s(z)", DATA)
    scores = [fit("s(x, lam=lam) + s(z, select='gcv')", DATA).gcv for lam in np.exp(grid)]
    assert result.gcv == pytest.approx(min(scores))


def test_labels_show_only_the_options_that_tell_terms_apart():
    result = fit("s(x, K=10) + s(x, K=12, period=0.25) + lo(z, span=0.5)", DATA)
    assert list(result.terms.index) == ["s(x)", "s(x, period=0.25)", "lo(z)"]


def test_backfit_solves_the_estimating_equations():
    result = fit(
        "lo(x, span=0.3) + kern(z, h=0.1, degree=0) + s(w, K=8, lam=1) + k", DATA, weights="w"
    )
    x, z, w = (DATA[[name]].to_numpy() for name in "xzw")
    A, Q = textbook.basis_and_penalty(DATA.w, result.smooths["s(w)"].knots)
    W = np.diag(DATA.w)

    def without(columns, S):
        return S - textbook.penalised_hat(columns, 0, W) @ S

    maps = textbook.backfitted(
        [
            textbook.penalised_hat(np.c_[A, DATA.k, x], block_diag(Q, 0, 0), W),
            without(np.c_[x**0, x], textbook.loess_smoother(x, x, 0.3, 1, weights=w[:, 0])),
            without(z**0, textbook.kernel_smoother(z, z, 0.1, ["gaussian"], 0, w[:, 0])),
        ]
    )
    S = maps.sum(axis=0)
    assert_close(result.fittedvalues, S @ DATA.y)
    assert_close(result.smoother_matrix(), S)
    assert_close(result.smoother_matrix(DATA[:9]), S[:9])
    assert_close(result.smoother_operator().T @ DATA.x.to_numpy(), S.T @ DATA.x)
    assert_close(result.partial_values("kern(z)")["mean"], maps[2] @ DATA.y)
    assert result.terms["edf"].sum() + 2 == pytest.approx(np.trace(S))
    assert result.df_resid == pytest.approx(200 - 2 * np.trace(S) + (S**2).sum())
    variance = result.bias_variance(lambda *_: 0, 1)["variance"]
    assert_close(variance, S**2 @ (1 / DATA.w))


def test_spline_proxy_is_near_the_exact_backfit_under_concurvity(monkeypatch):
    data = sample(1500).assign(v=lambda d: np.sin(5 * d.x) + d.w / 2)
    formula = "lo(x, span=0.3) + lo(z, span=0.5) + v"
    exact = fit(formula, data)
    expected = [
        exact.edf,
        exact.bse,
        exact.get_prediction().se_mean,
        exact.smoother_matrix(data[:2]),
    ]
    monkeypatch.setattr(additive, "EXACT_BACKFIT_ROWS", 100)
    proxy = fit(formula, data)
    assert "spline proxy" in " ".join(str(proxy.summary()).split())
    assert proxy.edf == pytest.approx(expected[0], rel=0.02)
    assert proxy.bse.tolist() == pytest.approx(expected[1].tolist(), rel=0.15)
    assert proxy.get_prediction().se_mean.tolist() == pytest.approx(expected[2].tolist(), rel=0.15)
    assert_close(proxy.smoother_matrix(data[:2]), expected[3], 1e-7)


def test_unconverged_backfit_names_its_terms(monkeypatch):
    monkeypatch.setattr("npreg.fitting.backfitting.equations._RESTARTS", 1)
    monkeypatch.setattr("npreg.fitting.backfitting.equations._SWEEPS_A_RESTART", 1)
    with pytest.warns(npreg.ConvergenceWarning, match=r"lo\(x\), lo\(v\)"):
        result = fit("lo(x, span=0.2) + lo(v, span=0.2)", DATA.eval("v = x + z / 20"))
    assert not result.converged


@pytest.mark.parametrize("terms", ["s(x)", "lo(x)", "kern(x)", "lo(x) + s(z)", "te(x, z)"])
@pytest.mark.parametrize("family", ["binomial", "poisson", "gamma", "negative_binomial"])
def test_families_recover_their_means(family, terms):
    random, data = np.random.default_rng(5), sample(2500)
    eta = np.sin(6 * data.x) + np.log(data.w)
    mean = expit(eta) if family == "binomial" else np.exp(eta)
    data["y"] = {
        "binomial": random.random(2500) < mean,
        "poisson": random.poisson(mean),
        "gamma": random.gamma(2, mean / 2),
        "negative_binomial": random.poisson(random.gamma(2, mean / 2)),
    }[family]
    given = sm.families.Gamma(sm.families.links.Log()) if family == "gamma" else family
    result = fit(terms, data, family=given, offset=np.log(data.w))
    assert result.converged
    assert np.std(result.family.link(result.fittedvalues) - eta) < 0.25
    if family == "negative_binomial":
        assert result.family.alpha == pytest.approx(0.5, abs=0.15)


def test_two_level_response_names_the_level_modelled():
    data = DATA.assign(state=np.where(DATA.event, "ill", "healthy"))
    result = fit("state ~ s(x)", data, family="binomial")
    assert_close(result.fittedvalues, fit("event ~ s(x)", data, family="binomial").fittedvalues)
    assert "Level modelled: ill" in " ".join(str(result.summary()).split())


@pytest.mark.parametrize(
    "formula", ["I(x > 0.5) ~ s(x)", "I(x > 0.5) ~ x", "I(event & (g != 'a')) ~ s(x) + g"]
)
def test_separation_is_reported(formula):
    with pytest.warns(npreg.SeparationWarning):
        result = fit(formula, DATA, family="binomial")
    assert "Separation" in str(result.summary())


def test_derivative_passes_through_expressions_and_the_link():
    result = fit(
        "count ~ s(np.log(w), degree=3) + I(w**2) + lo(x, span=0.5)", DATA, family="poisson"
    )
    at = pd.DataFrame({"w": [0.8, 1.5], "x": 0.5})
    slope = (
        result.predict(at.eval("w = w + 1e-6")) - result.predict(at.eval("w = w - 1e-6"))
    ) / 2e-6
    assert_close(result.predict(at, {"w": 1}), slope, 1e-6)


def test_derivative_error_under_a_link_is_the_delta_method():
    result = fit("count ~ x", DATA, family="poisson")
    (a, b), x = result.params, 0.3
    gradient = np.exp(a + b * x) * np.array([b, 1 + b * x])
    expected = np.sqrt(gradient @ result.cov_params() @ gradient)
    assert result.get_prediction({"x": [x]}, 1).se_mean[0] == pytest.approx(expected, rel=1e-6)


def test_no_dense_design_is_built():
    n, random = 300_000, np.random.default_rng(0)
    data = {f"x{i}": random.random(n) for i in range(9)} | {"g": random.integers(0, 100, n)}
    data["y"] = data["x0"] + random.normal(size=n)
    tracemalloc.start()
    result = fit(" + ".join(f"s(x{i}, K=20)" for i in range(9)) + " + C(g)", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * 8 * n * 280
    assert result.scale == pytest.approx(1, rel=0.02)


def test_the_analysts_second_formulas():
    result = fit("np.log(Ozone) ~ s(Wind) + s(Temp) + Q('Solar.R') + C(Month)", AIR)
    assert result.nobs == len(AIR.dropna())
    assert result.aic < fit("np.log(Ozone) ~ Wind + Temp + Q('Solar.R') + C(Month)", AIR).aic
    with quietly():
        seasons = fit("co2 ~ s(date) + s(date, period=365.25)", npreg.datasets.load("co2"))
    cycle = seasons.partial_values("s(date, period=365.25)")
    assert cycle["date"][cycle["mean"].idxmax()].month == 5


def test_an_impossible_mean_is_nan_with_a_warning():
    with pytest.warns(npreg.LinkWarning):
        predicted = fit("size ~ x", DATA, family="gamma").predict({"x": [0.5, 50]})
    assert predicted.isna().tolist() == [False, True]
