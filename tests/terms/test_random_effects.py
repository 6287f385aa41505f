"""re and fs against the marginal model in dense algebra, and on awkward input."""

import pickle

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, fit, quietly
from scipy.interpolate import BSpline
from scipy.optimize import minimize, minimize_scalar
from scipy.stats import chi2, f

import npreg


def subjects(levels=15, seed=0):
    """Unbalanced: the first subject has one row. Subjects are nested in sites."""
    random = np.random.default_rng(seed)
    g = np.repeat(np.arange(levels), np.r_[1, random.integers(4, 16, levels - 1)])
    x, effects = random.random(len(g)), random.normal(size=(3, levels))[:, g]
    y = np.sin(5 * x) + effects[0] + effects[1] * x + 0.6 * effects[2] * np.cos(6 * x)
    y += random.normal(0, 0.3, len(g))
    arm, z = np.array(["a", "b", "c"])[g % 3], random.normal(size=len(g))
    return pd.DataFrame({"x": x, "z": z, "g": g + 100, "site": g // 3, "arm": arm, "y": y})


DATA = subjects()
X = np.c_[np.ones(len(DATA)), DATA.x]
Z = pd.get_dummies(DATA.g).to_numpy(float)
MODELS = ["s(x) + re(g)", "x + re(g) + re(g, x)", "s(x) + fs(x, g)", "lo(x) + re(site) + re(g)"]
every_model = pytest.mark.parametrize("terms", MODELS)


def marginal(covariance, X=X, y=DATA.y.to_numpy()):  # noqa: B008
    """-2 log REML, the coefficients and their covariance."""
    precision = np.linalg.inv(covariance)
    V = np.linalg.inv(X.T @ precision @ X)
    errors = y - X @ (beta := V @ X.T @ precision @ y)
    logs = np.linalg.slogdet(covariance)[1] - np.linalg.slogdet(V)[1]
    return logs + errors @ precision @ errors, beta, V


def with_intercepts(result):
    return result.scale * np.eye(len(Z)) + result.variance_components["re(g)"] ** 2 * Z @ Z.T


def test_random_curves_are_the_reml_fit_of_their_marginal_model():
    result, inner = fit("x + fs(x, g, K=6)", DATA), np.quantile(DATA.x, np.linspace(0, 1, 4))
    basis = BSpline(np.r_[[inner[0]] * 3, inner, [inner[-1]] * 3], np.eye(6), 3)
    fine = np.linspace(inner[0], inner[-1], 20_001)
    bends = basis((fine[1:] + fine[:-1]) / 2, 2)
    spread = np.interp(np.linspace(0, 3, 32), np.arange(4), inner)
    line = np.linalg.pinv(np.c_[np.ones(32), spread - spread.mean()]) @ basis(spread)
    penalties = [*(np.outer(row, row) for row in line), bends.T @ bends * (fine[1] - fine[0])]

    def reml(logs):
        prior = np.linalg.inv(sum(np.exp(lam) * S for lam, S in zip(logs, penalties)))
        shared = (Z @ Z.T) * (basis(DATA.x) @ prior @ basis(DATA.x).T)
        return marginal(np.exp(logs[3]) * (np.eye(len(Z)) + shared))

    found = np.log([*result.lam, result.scale])
    best = minimize(lambda logs: reml(logs)[0], found + 0.3, method="BFGS")
    np.testing.assert_allclose(found, best.x, atol=2e-3)
    assert_close(result.params, reml(found)[1], 1e-6)
    assert_close(result.cov_params(), reml(found)[2], 1e-6)


def test_effects_are_the_best_linear_unbiased_predictions():
    result = fit("x + re(g)", DATA)
    covariance, variance = with_intercepts(result), result.variance_components["re(g)"] ** 2
    (_, beta, V), precision = marginal(covariance), np.linalg.inv(covariance)
    projection = precision - precision @ X @ V @ X.T @ precision
    table = result.random_effects["re(g)"]
    assert table.index.tolist() == list(range(100, 115))
    assert_close(table.effect, variance * Z.T @ precision @ (DATA.y - X @ beta))
    assert_close(table.se**2, variance - variance**2 * np.diag(Z.T @ projection @ Z))


def test_an_interval_ends_where_the_profile_has_risen_by_the_quantile():
    result = fit("x + re(g)", DATA)

    def profile(sd):
        def loss(log):
            return marginal(np.exp(log) * np.eye(len(Z)) + sd**2 * Z @ Z.T)[0]

        return minimize_scalar(loss, (-2, 0)).fun

    best = profile(result.variance_components["re(g)"])
    for end in result.variance_components_conf_int(0.1).loc["re(g)"]:
        assert profile(end) - best == pytest.approx(chi2.ppf(0.9, 1), abs=0.02)


def test_known_new_and_typical_levels():
    result = fit("x + re(g)", DATA)
    V, variance = marginal(with_intercepts(result))[2], result.variance_components["re(g)"] ** 2
    bands = result.get_prediction({"x": [0.5] * 3, "g": [103, "new", None]}).summary_frame()
    typical, row = result.get_prediction({"x": [0.5]}, exclude=["re(g)"]), np.array([1, 0.5])
    assert_close(typical.predicted_mean, [row @ result.params])
    assert_close(typical.se_mean**2, [row @ V @ row])
    effect = result.random_effects["re(g)"].effect[103]
    assert_close(bands["mean"], row @ result.params + np.array([effect, 0, np.nan]))
    assert bands.mean_se[1] ** 2 == pytest.approx(row @ V @ row + variance)


@pytest.mark.parametrize("label", ["s(x)", "z", "arm", "re(g)", "lo(z)"])
def test_exclude_takes_one_term_from_the_linear_predictor(label):
    terms = "s(x) + arm + re(g) + " + ("lo(z, span=0.8)" if label == "lo(z)" else "z")
    result = fit(terms, DATA.assign(y=np.round(np.exp(DATA.y / 2)), z=DATA.z + 5), family="poisson")
    expected = result.predict(which="linear") - result.predict_term(label)
    assert_close(result.predict(exclude=label, which="linear"), expected, 1e-7)
    assert_close(result.predict(exclude=[label]), np.exp(expected), 1e-7)


@pytest.mark.parametrize("clusters", ["g", "site"])
def test_clusters_that_hold_the_levels_give_the_sandwich_of_the_marginal_model(clusters):
    options = {"groups": clusters, "use_correction": False}
    result = fit("x + re(g)", DATA, cov_type="cluster", cov_kwds=options)
    covariance = with_intercepts(result)
    _, beta, V = marginal(covariance)
    scores = X * np.linalg.solve(covariance, DATA.y - X @ beta)[:, None]
    sums = pd.DataFrame(scores).groupby(DATA[clusters]).sum().to_numpy()
    assert_close(result.cov_params(), V @ sums.T @ sums @ V, 1e-7)


def test_a_local_term_that_is_a_line_has_that_sandwich_too():
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "site"}}
    data = subjects(120)
    local, line = (fit(f"arm + {x} + re(g)", data, **options) for x in ("lo(x, span=1e3)", "x"))
    np.testing.assert_allclose(
        local.bse[1:3], line.bse[1:3], rtol=0.05
    )  # its leverage adds a little


def test_a_forecast_keeps_its_series_own_effect():
    data = subjects(12).assign(t=lambda data: data.groupby("g").cumcount())
    result = fit("t + re(g)", data, ar1=0.6, groups="g", time="t")
    last = data.groupby("g").tail(1)
    expected = result.predict(last.assign(t=last.t + 1)) + 0.6 * result.resid[last.index]
    assert_close(result.forecast(1).predicted_mean, expected)


def test_anova_tests_a_variance_or_the_other_terms():
    plain, small, large = (fit(t, DATA) for t in ("x", "x + re(g)", "x + arm + re(g)"))
    table = npreg.anova(plain, small, large)
    ratio = marginal(plain.scale * np.eye(len(Z)))[0] - marginal(with_intercepts(small))[0]
    assert table.statistic.iloc[1] == pytest.approx(ratio, abs=0.01)
    design = np.c_[X, pd.get_dummies(DATA.arm, drop_first=True)].astype(float)
    _, beta, V = marginal(with_intercepts(large), design)
    wald = beta[2:] @ np.linalg.solve(V[2:, 2:], beta[2:]) / 2
    assert table.statistic.iloc[2] == pytest.approx(wald)
    assert table.pvalue.iloc[2] == pytest.approx(f.sf(wald, 2, 12), rel=0.05)  # 15 subjects, 3 arms
    with pytest.raises(ValueError, match="in one step"):
        npreg.anova(plain, large)


@pytest.mark.parametrize("others", ["re(g) + re(g, x)", "s(z) + fs(x, g)"])
def test_anova_of_a_fixed_term_is_its_wald_test(others):
    small, large = (fit(f"arm {sign} x + {others}", DATA) for sign in "+*")
    found, expected = npreg.anova(small, large).iloc[1], large.wald_test_terms().loc["arm:x"]
    assert_close(found[["df_diff", "statistic", "pvalue"]], expected, 1e-6)


def test_a_slope_that_only_mimics_the_intercept_is_not_significant():
    result = fit("year + re(g) + re(g, year)", DATA.assign(year=2000 + DATA.z))
    assert result.terms.pvalue.min() > 0.05
    assert "center(year)" in result.summary().extra_txt


def test_clusters_beside_random_curves_agree_with_the_model_that_is_true():
    data = subjects(90)
    plain = fit("arm + s(x) + fs(x, g)", data)
    clustered = fit("arm + s(x) + fs(x, g)", data, cov_type="cluster", cov_kwds={"groups": "g"})
    np.testing.assert_allclose(clustered.bse, plain.bse, rtol=0.25)
    assert "too small" not in str(clustered.summary().extra_txt)


@pytest.mark.parametrize("terms", ["center(t)", "s(standardize(t))", "re(g, center(t))"])
def test_a_transform_counts_times_in_days(terms):
    days = (DATA.x * 1000).round()
    dates = (pd.Timestamp("2021-02-01") + pd.to_timedelta(days, "D")).dt.as_unit("us")
    clean, result = (fit(terms, DATA.assign(t=t)) for t in (days, dates))
    assert_close(result.params, clean.params, 1e-6)
    for unit in ("s", "ns"):
        assert_close(
            result.predict(DATA.assign(t=dates.dt.as_unit(unit))), clean.fittedvalues, 1e-6
        )


def test_the_basis_of_the_curves_grows_with_what_they_need():
    random = np.random.default_rng(0)
    g, x = np.repeat(np.arange(8), 150), random.random(1200)
    truth = np.sin(40 * x + g)
    result = fit("fs(x, g)", pd.DataFrame({"x": x, "g": g, "y": random.normal(truth, 0.2)}))
    assert result.smooths["fs(x, g)"].K > 10
    assert (result.fittedvalues - truth).std() < 0.12


def test_a_variance_may_be_far_larger_than_the_noise():
    noise = np.random.default_rng(1).normal(0, 1e-3, len(DATA))
    effects = np.random.default_rng(2).normal(size=15)
    result = fit("re(g)", DATA.assign(y=Z @ effects + noise))
    assert result.variance_components["re(g)"] == pytest.approx(effects.std(ddof=1), rel=1e-3)


def assert_same(actual, expected, tolerance=1e-5):
    assert_close(actual.fittedvalues, expected.fittedvalues, tolerance)
    assert_close(actual.variance_components, expected.variance_components, 10 * tolerance)


@every_model
def test_labels_of_any_type(terms):
    clean = fit(terms, DATA)
    kinds = [
        "id " + DATA.g.astype(str),
        DATA.g.astype(str),
        DATA.g + 0.5,
        DATA.g.astype("Int64"),
        DATA.g + 2**60,
        pd.Categorical(DATA.g, categories=range(130, 90, -1)),
        pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.g, "D"),
    ]
    for labels in kinds:
        result = fit(terms, data := DATA.assign(g=labels))
        assert_same(result, clean)
        assert_close(result.predict(data[::-7]), clean.fittedvalues[::-7], 1e-5)


@every_model
def test_units_order_and_rows_that_do_not_count(terms):
    clean = fit(terms, DATA)
    assert_close(fit(terms, DATA.eval("x = x * 1e9")).fittedvalues, clean.fittedvalues, 1e-4)
    assert_close(fit(terms, DATA.eval("y = y * 1e-8")).fittedvalues * 1e8, clean.fittedvalues, 1e-5)
    assert_close(fit(terms, DATA.eval("y = y + 1e9")).fittedvalues - 1e9, clean.fittedvalues, 1e-4)
    assert_same(fit(terms, DATA, weights=np.full(len(DATA), 1000)), clean)
    shuffled = fit(terms, DATA.sample(frac=1, random_state=0))
    assert_close(shuffled.fittedvalues.sort_index(), clean.fittedvalues, 1e-5)
    extra = pd.DataFrame({"x": [9, 0.5], "g": [999, None], "site": 0, "y": 1e6, "w": [0, 1]})
    padded = fit(terms, pd.concat([DATA.assign(w=1), extra], ignore_index=True), weights="w")
    assert_same(padded, clean)


def test_dates_for_curves_and_frequencies():
    days = (DATA.x * 1000).round()
    dates = pd.Timestamp("2021-02-01") + pd.to_timedelta(days, "D")
    assert_same(*(fit("s(x) + fs(x, g)", DATA.assign(x=x)) for x in (dates, days)))
    counts = np.arange(len(DATA)) % 3 + 1
    counted = fit("x + re(g)", DATA, freq_weights=counts)
    repeated = fit("x + re(g)", DATA.loc[DATA.index.repeat(counts)])
    assert_close(counted.variance_components, repeated.variance_components, 1e-6)
    assert_close(counted.conf_int(), repeated.conf_int(), 1e-5)


@pytest.mark.parametrize("y", ["3 + 0 * x", "1 + 2 * x"])
@pytest.mark.parametrize("terms", MODELS)
def test_a_perfect_fit(terms, y):
    with quietly():
        result = fit(terms, data := DATA.eval(f"y = {y}"))
        assert_close(result.fittedvalues, data.y, 1e-4)
        assert "re(g)" in str(result.summary()) or "fs(x, g)" in str(result.summary())


def test_a_column_may_be_both_a_number_and_a_group():
    result = fit("site + re(site)", DATA)
    assert_same(result, fit("site + re(copy)", DATA.assign(copy=DATA.site)))
    assert_close(result.predict({"site": [2.5]}), [result.params @ [1, 2.5]])


@pytest.mark.parametrize("terms", [*MODELS, "arm + re(arm, within=site) + fs(x, g, K=5)"])
@pytest.mark.parametrize("levels", [15, 120])
def test_saving(terms, levels, tmp_path):
    result, new = fit(terms, subjects(levels)), DATA[::9].assign(g=lambda data: data.g + 7)
    result.save(tmp_path / "fit")
    copies = [npreg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(result))]
    if "lo(" not in terms:
        result.save(tmp_path / "small", data=False)
        copies.append(npreg.load(tmp_path / "small"))
    with quietly():
        for copy in copies:
            assert_close(*(r.get_prediction(new).summary_frame() for r in (copy, result)), 1e-7)
            assert str(copy.summary()) == str(result.summary())
            for label, table in result.random_effects.items():
                pd.testing.assert_frame_equal(copy.random_effects[label], table)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + (1|g)", r"written re\(g\);"),
        ("x + (1 + x | g)", r"written re\(g\) \+ re\(g, x\)"),
        ("(0 + x | g)", r"written re\(g, x\);"),
        ("(1 | site/g)", r"re\(site\) \+ re\(g, within=site\)"),
        ("s(g, bs='re')", r"write re\(g\)"),
        ("s(x, g, bs='fs')", r"write fs\(x, g\)"),
        ("s(arm)", r"C\(arm\) or re\(arm\).* fs\(x, arm\)"),
        ("s(C(g))", r"C\(g\) or re\(g\)"),
        ("fs(arm, x)", "The groups come last"),
        ("re(g, arm)", r"re\(arm, within=g\)"),
        ("fs(x)", r"write fs\(x, g\)"),
        ("fs(x, g, k=5)", "write K="),
        ("fs(x, g, K=1e9)", "K must"),
        ("re(site/g)", r"re\(site\) \+ re\(g, within=site\)"),
        ("re(g, 1 + x)", "is the intercept"),
        ("I(x + g % 4) ~ x + re(g)", "does not vary within its levels"),
        ("re(g):x", "cannot enter an interaction"),
        ("re(g > 0)", "at least 2 levels"),
        ("re(z)", "a level for each row"),
        ("fs(0 * x, g)", "at least 2 distinct values"),
        ("s(x, select='gcv') + re(g)", "estimated by REML"),
    ],
)
def test_errors_name_the_cause(terms, message):
    with pytest.raises(ValueError, match=message):
        fit(terms, DATA)


def test_a_known_label_of_another_type_is_not_taken_for_a_new_level():
    with pytest.raises(ValueError, match="'103' here, and 103 in the fit"):
        fit("re(g)", DATA).predict({"g": ["103"]})
    dated = DATA.assign(g=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.g - 100, "D"))
    with pytest.raises(ValueError, match="same type"):
        fit("re(g)", dated).predict({"g": ["2020-01-03"]})


def test_the_summary_points_to_groups_that_the_model_leaves_out(tmp_path):
    result = fit("s(x)", DATA.drop(columns="site"))
    result.save(tmp_path / "fit")
    for summary in (result.summary(), npreg.load(tmp_path / "fit").summary()):
        assert "add re(g)" in summary.extra_txt and "'groups': 'g'" in summary.extra_txt
    assert "alike" not in str(fit("s(x) + re(g)", DATA).summary())
    clustered = fit("s(x)", DATA, cov_type="cluster", cov_kwds={"groups": "g"})
    assert "alike" not in str(clustered.summary())
    ages = np.arange(len(DATA)) % 30  # a predictor that is left out is no group
    aged = DATA[["x"]].assign(age=ages, y=ages / 5 + DATA.z)
    assert "alike" not in str(fit("s(x)", aged).summary())


def test_a_column_that_is_made_from_a_predictor_is_no_group():
    random = np.random.default_rng(0)
    x = np.arange(600) % 30
    data = pd.DataFrame({"x": x, "y": random.normal(size=30)[x] + random.normal(size=600)})
    for made in (x**2, (x - 12) ** 2, x // 2):
        assert "alike" not in str(fit("x", data.assign(made=made)).summary())
    subjects = data.assign(subject=random.permutation(30)[x])  # each of whom has their own x
    assert "re(subject)" in fit("x", subjects).summary().extra_txt


def test_arrow_columns_are_searched_for_groups_too():
    pytest.importorskip("pyarrow")
    data = DATA.drop(columns="site").convert_dtypes(dtype_backend="pyarrow")
    assert "add re(g)" in fit("s(x)", data).summary().extra_txt


def test_plots_show_every_level():
    result = fit("s(x) + re(site) + fs(x, g)", DATA)
    _, effects, curves = result.plot().axes
    points = effects.lines[0].get_ydata()
    assert_close(points, result.random_effects["re(site)"].effect.sort_values())
    lines = curves.collections[0].get_segments()
    own = pd.DataFrame({"x": lines[3][:, 0], "g": 103})
    assert len(lines) == 15 and own.x.max() == DATA.x[DATA.g == 103].max()
    assert_close(lines[3][:, 1], result.predict_term("fs(x, g)", own))
