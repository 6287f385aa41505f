import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import textbook
from benchmarks import simulation
from samples import MCYCLE, TERMS, assert_close, fit, sample
from scipy import stats
from scipy.signal import lfilter
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.diagnostic import acorr_ljungbox, het_breuschpagan

import npreg

DATA = sample()


def text(result):
    return " ".join(str(result.summary()).split())


@pytest.mark.parametrize("terms", TERMS)
def test_bias_and_variance_come_from_the_smoother_matrix(terms):
    result, new = fit(terms, DATA, weights="w"), DATA[:20].assign(x=np.linspace(0.1, 0.9, 20))
    table = result.bias_variance(lambda x, *_: np.sin(6 * x), lambda x, *_: 1 + x, new)
    rows = result.smoother_matrix(new)
    assert_close(table["expectation"], rows @ np.sin(6 * DATA.x))
    assert_close(table["bias"], rows @ np.sin(6 * DATA.x) - np.sin(6 * new.x), 1e-7)
    assert_close(table["variance"], rows**2 @ ((1 + DATA.x) ** 2 / DATA.w))
    assert_close(table["mse"], table["bias"] ** 2 + table["variance"])


@pytest.mark.parametrize("terms", TERMS)
def test_hc3_swaps_the_sampling_variance_for_the_sandwich(terms):
    plain, robust = fit(terms, DATA), fit(terms, DATA, cov_type="HC3")
    S = plain.smoother_matrix()
    change = S**2 @ ((plain.resid / (1 - np.diag(S))) ** 2 - plain.scale)
    assert_close(robust.get_prediction().se_mean ** 2, plain.get_prediction().se_mean ** 2 + change)


def test_spline_leave_one_out_is_refitting():
    term = "s(x, knots=np.linspace(0, 1, 12), lam=0.01) + z"
    refits = [fit(term, DATA.drop(i)).predict(DATA.loc[[i]])[i] for i in range(10)]
    assert_close(fit(term, DATA).resid_loo[:10], DATA.y[:10] - refits)


def test_simultaneous_band_of_a_line_is_scheffes():
    result = fit("x", DATA)
    angles = np.tan(np.linspace(-1.57, 1.57, 200))
    table = result.get_prediction({"x": 0.5 + 0.3 * angles}).summary_frame(simultaneous=True)
    critical = (table["mean_ci_upper"] - table["mean"]) / table["mean_se"]
    assert critical.tolist() == pytest.approx(
        [np.sqrt(2 * stats.f.ppf(0.95, 2, 118))] * 200, rel=0.02
    )


@pytest.mark.parametrize("terms", ["s(x)", "lo(x)", "lo(x) + s(z)"])
def test_simultaneous_bands_are_wider_and_repeatable(terms):
    label = terms.split()[0]
    for deriv in (0, 1):
        first, second = (
            fit(terms, DATA).partial_values(label, deriv=deriv, simultaneous=True) for _ in "12"
        )
        assert first.equals(second)
        pointwise = fit(terms, DATA).partial_values(label, deriv=deriv)
        assert (first["mean_ci_upper"] > pointwise["mean_ci_upper"]).all()


def test_bias_correction_is_the_next_degree_at_the_same_bandwidth():
    corrected = fit("kern(x, h=0.1)", DATA).get_prediction(bias_corrected=True)
    x = DATA[["x"]].to_numpy()
    assert_close(
        corrected.predicted_mean, textbook.kernel_smoother(x, x, 0.1, ["gaussian"], 2) @ DATA.y
    )


def test_prediction_intervals_of_counts_cover():
    random, data = np.random.default_rng(0), sample(3000)
    mean = np.exp(4 + np.sin(6 * data.x))
    table = (
        fit("s(x)", data.assign(y=random.poisson(mean)), family="poisson")
        .get_prediction()
        .summary_frame()
    )
    fresh = random.poisson(mean)
    assert 0.94 < ((table.obs_ci_lower <= fresh) & (fresh <= table.obs_ci_upper)).mean() < 0.97


def test_anova_and_factor_tests_are_the_classical_ones():
    formulas = ["y ~ x", "y ~ x + z", "y ~ x + z + g"]
    ours, theirs = [fit(f, DATA) for f in formulas], [smf.ols(f, DATA).fit() for f in formulas]
    expected = anova_lm(*theirs[1:]).iloc[1]
    for table in (
        npreg.anova(*ours).iloc[2],
        npreg.anova(ours[2], ours[1]).iloc[1],
        ours[2].wald_test_terms().loc["g"],
    ):
        assert [table["statistic"], table["pvalue"]] == pytest.approx(
            [expected["F"], expected["Pr(>F)"]]
        )


def test_anova_refuses_fits_that_cannot_be_compared():
    line = fit("x", DATA)
    for other, reason in [
        (fit("s(x)", DATA[1:]), "different rows"),
        (fit("s(z)", DATA), "not nested"),
        (fit("w ~ s(x)", DATA), "responses"),
    ]:
        with pytest.raises(ValueError, match=reason):
            npreg.anova(line, other)


@pytest.mark.parametrize(
    "terms", ["s(x)", "lo(x)", "kern(x)", "te(x, z)", "lo(x, robust=2)", "s(x, K=3000)"]
)
def test_a_curve_is_found(terms):
    result = fit(terms, DATA)
    assert result.terms["pvalue"].iloc[0] < 1e-6
    assert npreg.anova(fit("x", DATA), result)["pvalue"].iloc[1] < 1e-3


def test_influence_is_statsmodels():
    theirs = smf.ols("y ~ x + g", DATA).fit().get_influence().summary_frame()
    ours = fit("x + g", DATA).get_influence().summary_frame()
    assert list(ours) == list(theirs)
    assert_close(ours, theirs)


def test_diagnostics_are_statsmodels_tests():
    result = fit("x", DATA)
    table, residuals = result.diagnostics(), result.get_influence()["standard_resid"]
    ranks = DATA.x.rank(pct=True)
    expected = {
        "constant variance": het_breuschpagan(residuals, np.c_[ranks**0, ranks, ranks**2])[:2],
        "autocorrelation": acorr_ljungbox(residuals, [10]).iloc[0],
        "normality": stats.jarque_bera(residuals),
    }
    for name, values in expected.items():
        assert table.loc[name, ["statistic", "pvalue"]].tolist() == pytest.approx(list(values))


@pytest.mark.parametrize("terms", ["s(x) + s(z) + g", "lo(x) + lo(z) + g", "te(x, z) + g"])
@pytest.mark.parametrize("seed", range(4))
def test_a_clean_fit_gets_no_notes(terms, seed):
    assert "Notes" not in text(fit(terms, sample(400, seed)))


def test_notes_name_the_remedy_which_removes_them():
    assert "fit(variance='s(times)')" in text(fit("accel ~ s(times)", MCYCLE))
    assert "Notes" not in text(fit("accel ~ s(times)", MCYCLE, variance="s(times)"))
    formula, co2 = "co2 ~ s(date) + s(date, period=365.25)", npreg.datasets.load("co2")
    assert "fit(ar1=True)" in text(fit(formula, co2))
    assert "autocorrelation" not in text(fit(formula, co2, ar1=True))


def test_notes_on_outliers_concurvity_and_overdispersion():
    random, data = np.random.default_rng(0), sample(600)
    assert "far from normal" in text(fit("s(x)", data.assign(y=random.standard_t(2, 600))))
    tangled = data.eval("v = x + w / 30").eval("y = y + 3 * v")
    assert "Concurvity" in text(fit("s(x) + s(v)", tangled))
    counts = data.assign(y=random.poisson(random.gamma(1, 5, 600)))
    assert "family='negative_binomial'" in text(fit("s(x)", counts, family="poisson"))


def test_a_given_rho_is_generalised_least_squares():
    t = np.r_[0:50, 53:100]
    data = sample(97).assign(t=t).sample(frac=1, random_state=0)
    result = fit("s(t, K=10, lam=50)", data, ar1=0.6, weights="w")
    spread = np.diag(data.w**-0.5)
    noise = spread @ 0.6 ** np.abs(np.subtract.outer(*[data.t.to_numpy()] * 2)) @ spread
    A, Q = textbook.basis_and_penalty(data.t, result.smooths["s(t)"].knots)
    S = textbook.penalised_hat(A, 50 * Q, np.linalg.inv(noise))
    assert_close(result.smoother_matrix(), S)
    assert_close(result.leverage, np.diag(S))
    assert_close(result.bias_variance(np.sin, 2)["variance"], 4 * np.diag(S @ noise @ S.T))
    likelihood = stats.multivariate_normal(cov=noise * result.ssr / 97).logpdf(result.resid)
    assert result.llf == pytest.approx(likelihood)


def test_rho_is_estimated_and_noise_is_not_taken_for_signal():
    t = np.arange(2000)
    noise = lfilter([0.8], [1, -0.6], np.random.default_rng(0).normal(size=2000))
    result = fit("s(t)", {"t": t, "y": np.sin(t / 300) + noise}, ar1=True)
    assert result.rho == pytest.approx(0.6, abs=0.05)
    assert result.edf < 12


@pytest.mark.parametrize(("figure", "found", "low", "high"), simulation.short_study())
def test_short_simulation_study(figure, found, low, high):
    assert low <= found() <= high, figure


@pytest.mark.parametrize(
    ("small", "large"), [("g + s(x)", "g + s(x, by=g)"), ("s(x, K=3)", "s(x, K=20)")]
)
def test_anova_tells_terms_of_the_same_label_apart(small, large):
    data = DATA.eval("y = y + 3 * (g == 'a') * cos(9 * x) + 2 * sin(12 * x)")
    assert npreg.anova(fit(small, data), fit(large, data))["pvalue"].iloc[1] < 1e-6


def test_anova_checks_parametric_nesting_and_ignores_the_origin_of_y():
    with pytest.raises(ValueError, match="not nested"):
        npreg.anova(fit("np.log(x)", DATA), fit("x + I(x**2)", DATA))
    plain, moved = (
        npreg.anova(fit("x", data), fit("s(x)", data))["statistic"].iloc[1]
        for data in (DATA, DATA.eval("y = y + 1e10"))
    )
    assert moved == pytest.approx(plain, rel=1e-3)


def test_panel_series_are_independent_in_any_order():
    random = np.random.default_rng(0)
    data = pd.DataFrame(
        {"t": np.tile(pd.date_range("2020", periods=300), 2), "g": np.repeat(["a", "b"], 300)}
    )
    data["y"] = lfilter([1], [1, -0.6], random.normal(size=(2, 300))).ravel()
    shuffled = data.sample(frac=1, random_state=0)
    rho = fit("g + s(t)", data, ar1=True, groups="g").rho
    assert rho == pytest.approx(0.6, abs=0.07)
    assert fit("g + s(t)", shuffled, ar1=True, groups="g").rho == pytest.approx(rho)
    assert fit("s(t)", shuffled, ar1=True, groups="g").rho == pytest.approx(rho, abs=0.02)
    with pytest.raises(ValueError, match="time=.*groups="):
        fit("g + s(t)", data, ar1=True)


def test_variance_model_may_use_other_columns():
    result = fit("s(x)", DATA, variance="g")
    assert result.plot().axes
    assert np.isfinite(result.get_prediction({"x": [0.5]}).conf_int()).all(axis=None)
    with pytest.raises(ValueError, match="variance model.*no column 'g'"):
        result.get_prediction({"x": [0.5]}).summary_frame()


@pytest.mark.parametrize(
    ("rho", "cycles", "is_flagged"), [(0.9, 1, True), (0.6, 1, True), (0, 25, False)]
)
def test_correlated_noise_is_flagged_even_when_the_trend_absorbs_it(rho, cycles, is_flagged):
    t = np.arange(800)
    noise = lfilter([0.5], [1, -rho], np.random.default_rng(0).normal(size=800))
    data = {"t": t, "y": np.sin(2 * np.pi * cycles * t / 800) + noise}
    assert ("fit(ar1=True)" in text(fit("s(t)", data))) == is_flagged
    assert np.std(fit("s(t)", data, ar1=True).fittedvalues - data["y"] + noise) < (
        0.5 if rho else 0.2
    )
