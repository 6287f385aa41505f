"""Contrasts, averages, margins, hypotheses and draws, against statsmodels and dense algebra."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import assert_close, fit, quietly, sample
from scipy.special import expit
from statsmodels.iolib.summary2 import summary_col

import npreg

DATA = sample(300).assign(
    hit=lambda data: 1.0 * (data.y + np.random.default_rng(1).logistic(size=300) > 0.3),
    count=lambda data: np.random.default_rng(2).poisson(data.w * np.exp(data.y / 2)),
    who=np.arange(300) % 20,
)
GRID = pd.DataFrame({"x": np.linspace(0.1, 0.9, 9), "z": 0.4, "g": "a", "who": 3})
A, B = GRID.assign(g="b"), GRID.assign(z=0.7, x=0.8 * GRID.x)
PENALISED = [
    "s(x)",
    "g + s(x, by=g) + z",
    "te(x, z) + g",
    "s(x) + g * z + re(who)",
    "g + fs(x, who)",
]
LOCAL = ["lo(x, z)", "kern(x) + z + g", "g + lo(x, by=g)"]
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "who"}}


@pytest.mark.parametrize("terms", PENALISED)
@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}, CLUSTERS], ids=str)
def test_the_design_the_coefficients_and_their_covariance_give_every_answer(terms, options):
    result = fit(f"hit ~ {terms}", DATA, family="binomial", **options)
    beta, V = result.coefficients.to_numpy(), result.cov_params(full=True).to_numpy()
    count = len(result.params)
    assert_close(beta[:count], result.params)
    assert_close(V[:count, :count], result.cov_params())
    first, second = result.design_matrix(A).to_numpy(), result.design_matrix(B[::-1]).to_numpy()
    (p, q), rows = expit([first @ beta, second @ beta]), result.design_matrix().to_numpy()
    assert_close(expit(rows @ beta), result.fittedvalues)
    slopes = (p * (1 - p))[:, None] * first - (q * (1 - q))[:, None] * second
    fitted = result.fittedvalues.to_numpy()
    cases = [
        (result.get_prediction(A, which="linear"), first @ beta, first),
        (result.contrast(A, B[::-1], "linear"), (first - second) @ beta, first - second),
        (result.contrast(A, B[::-1]), p - q, slopes),
        (result.contrast(A, B[::-1], average=True), [np.mean(p - q)], slopes.mean(axis=0)[None]),
        (
            result.get_prediction(average=True),
            [fitted.mean()],
            (fitted * (1 - fitted) @ rows)[None] / 300,
        ),
    ]
    for found, values, gradient in cases:
        assert_close(found.predicted_mean, values)
        assert_close(found.se_mean**2, np.diag(gradient @ V @ gradient.T), 1e-6)


@pytest.mark.parametrize("terms", LOCAL)
def test_local_contrasts_and_averages_follow_from_the_smoother_matrix(terms):
    result = fit(terms, DATA)
    gaps, mean = (
        result.smoother_matrix(A) - result.smoother_matrix(B),
        result.smoother_matrix().mean(axis=0),
    )
    for found, rows in [
        (result.contrast(A, B), gaps),
        (result.get_prediction(average=True), mean[None]),
    ]:
        assert_close(found.predicted_mean, rows @ DATA.y, 1e-6)
        assert_close(found.se_mean**2, result.scale * (rows**2).sum(axis=1), 1e-6)


def test_a_contrast_keeps_its_rows_and_takes_one_reference():
    result, new = (
        fit("s(x) + g", DATA),
        A.assign(x=A.x.where(A.index != 2)).set_axis(list("abcdefghi")),
    )
    found = result.contrast(new, GRID[:1]).summary_frame(simultaneous=True)
    assert found.index.equals(new.index)
    assert_close(found["mean"], result.predict(new) - result.predict(GRID[:1])[0])
    pointwise = result.contrast(new, GRID[:1]).conf_int()
    assert (found.mean_ci_upper > pointwise.upper).sum() == 8
    assert result.contrast(GRID, GRID).se_mean.max() < 1e-12
    slopes = result.contrast(GRID, GRID[::-1], deriv={"x": 1}).predicted_mean
    assert_close(
        slopes, np.subtract(*(result.predict(d, {"x": 1}).to_numpy() for d in (GRID, GRID[::-1])))
    )
    with pytest.raises(ValueError, match="9 rows, and reference 2"):
        result.contrast(GRID, GRID[:2])


def test_a_linear_contrast_needs_no_groups():
    result, columns = fit("g + s(x, by=g) + fs(x, who)", DATA), ["x", "g"]
    named, unnamed = result.contrast(A, GRID), result.contrast(A[columns], GRID[columns])
    assert_close(unnamed.summary_frame(), named.summary_frame())


@pytest.mark.parametrize(
    ("formula", "family", "model"),
    [("hit ~ g + x + z", "binomial", smf.logit), ("count ~ x + z", "poisson", smf.poisson)],
)
def test_margins_equal_statsmodels(formula, family, model):
    data = DATA.assign(g=DATA.g.replace("c", "a"))
    ours, theirs = fit(formula, data, family=family), model(formula, data).fit(disp=0)
    expected = theirs.get_margeff(dummy=True).summary_frame()
    found = ours.get_margeff().summary_frame()
    assert found.index.tolist() == expected.index.tolist()
    assert found.columns.tolist() == expected.columns.tolist()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("terms", ["s(np.log(x + 1)) + g * z", "te(x, z) + g + x:g"])
def test_margins_are_differences_of_average_predictions(terms):
    result = fit(f"count ~ {terms}", DATA, family="poisson", exposure="w")
    margins = result.get_margeff()
    found = margins.summary_frame().iloc[:, :2]
    gap = result.contrast(DATA.assign(g="c"), DATA.assign(g="a"), average=True)
    assert_close(found.loc["g[T.c]"], gap.summary_frame().iloc[0, :2], 1e-5)
    for name in "xz":
        with quietly():
            up, down = (DATA.assign(**{name: DATA[name] + step}) for step in (1e-5, -1e-5))
            slope = result.contrast(up, down, average=True).summary_frame().iloc[0, :2] / 2e-5
        assert_close(found.loc[name], slope, 1e-4)
    assert "g[T.c]" in str(margins.summary())


def test_the_margin_of_a_local_term_is_free_of_its_leading_bias():
    data = DATA.assign(y=DATA.x**3 + 2 * DATA.z)
    margins = fit("lo(x, span=0.8) + z", data).get_margeff().margeff
    assert_close(margins[["x", "z"]], [3 * (data.x**2).mean(), 2], 1e-6)


def test_an_effect_is_the_average_prediction_at_each_point():
    result = fit("count ~ g + s(x, by=g) + s(z) + re(who)", DATA, family="poisson", exposure="w")
    table = result.get_effect("x", by="g")
    for _, row in table.iloc[[0, 150, -1]].iterrows():
        with quietly():
            found = result.get_prediction(
                DATA.assign(x=row.x, g=row.g), average=True, exclude="re(who)"
            )
        assert_close(row.iloc[2:], found.summary_frame().iloc[0, :4])
    assert table.x[table.g == "b"].max() == DATA.x[DATA.g == "b"].max()
    held = result.get_effect("x", at={"x": GRID.x, "z": 0.4, "g": "a", "who": 3, "w": 2}, deriv=1)
    assert_close(held["mean"], result.predict(GRID.assign(w=2), {"x": 1}))
    gaps = result.get_effect("x", "g", {"x": GRID.x, "z": 0.4}, levels=("b", "a"), which="linear")
    assert_close(
        gaps.iloc[:, 1:], result.contrast(A, GRID, "linear", exposure=1).summary_frame().iloc[:, :4]
    )
    assert result.get_effect("g").g.tolist() == ["a", "b", "c"]


def test_an_effect_on_many_rows_comes_from_some_that_stand_for_all():
    data = sample(30_000)
    result = fit("s(x) + s(z) + g", data)
    row = result.get_effect("x").iloc[50]
    found = result.get_prediction(data.assign(x=row.x), average=True).summary_frame().iloc[0]
    assert abs(row["mean"] - found["mean"]) < 0.05 * found.mean_se
    assert row.mean_se == pytest.approx(found.mean_se, rel=0.02)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}], ids=str)
def test_hypotheses_equal_statsmodels(options):
    ours, theirs = (
        fit("g + x + z", DATA, **options),
        smf.ols("y ~ g + x + z", DATA).fit(use_t=True, **options),
    )
    for hypothesis in ["g[T.b] = g[T.c], x + z = -3", np.eye(5)[3:], (np.eye(5)[1], [0.5])]:
        assert_close(
            ours.t_test(hypothesis).summary_frame(), theirs.t_test(hypothesis).summary_frame()
        )
        for found, expected in [
            (ours.f_test(hypothesis), theirs.f_test(hypothesis)),
            (
                ours.wald_test(hypothesis, use_f=False),
                theirs.wald_test(hypothesis, use_f=False, scalar=True),
            ),
        ]:
            np.testing.assert_allclose(
                [found.statistic, found.pvalue], [expected.statistic, expected.pvalue], 1e-6
            )
            assert str(found)
    counts, glm = (
        fit("count ~ x", DATA, family="poisson"),
        smf.glm("count ~ x", DATA, family=sm.families.Poisson()).fit(),
    )
    assert_close(
        counts.t_test("x = -1").summary_frame(), glm.t_test("x = -1").summary_frame(), 1e-6
    )
    assert counts.llnull == pytest.approx(glm.llnull)


def test_statsmodels_habits():
    data = DATA.assign(x=DATA.x.where(DATA.index != 7))
    ours, theirs, curve = (
        fit("x + g", data),
        smf.ols("y ~ x + g", data).fit(),
        fit("s(x) + g", data),
    )
    for name in ("df_model", "mse_resid"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name))
    assert ours.llnull == pytest.approx(smf.ols("y ~ 1", data.dropna()).fit().llf)
    assert (ours.model.endog_names, ours.model.exog_names) == ("y", theirs.model.exog_names)
    assert_close(ours.resid_response, theirs.resid)
    assert_close(ours.get_prediction(GRID).se_obs, theirs.get_prediction(GRID).se_obs)
    mine, other = ours.get_influence(), theirs.get_influence()
    for name in ("cooks_distance", "dfbetas", "cov_ratio", "resid_studentized"):
        assert_close(getattr(mine, name), getattr(other, name))
    assert_close(np.append(*mine.dffits), np.append(*other.dffits))
    table = summary_col([theirs, ours, curve]).tables[0]
    assert table.iloc[:, 0].tolist() == table.iloc[:, 1].tolist()
    assert_close(npreg.anova(theirs, curve), npreg.anova(ours, curve))
    with pytest.warns(npreg.ConvergenceWarning):
        assert not npreg.smooth("count ~ x", DATA, family="poisson").fit(maxiter=1).converged


def test_plain_values_are_those_of_the_one_predictor():
    result = fit("s(np.log(x))", DATA)
    for values in ([0.2, 0.5], np.array([0.2, 0.5]), pd.Series([0.2, 0.5])):
        assert_close(result.predict(values), result.predict({"x": [0.2, 0.5]}))
    assert_close(result.predict(0.2), result.predict({"x": [0.2]}))
    with pytest.raises(ValueError, match="DataFrame or a dict"):
        fit("x + z", DATA).predict([0.2, 0.5])
    shown = result.get_prediction(pd.DataFrame({"x": [0.2]}, ["<b>"]))
    assert "mean_se" in repr(shown) and "&lt;b&gt;" in shown._repr_html_()


@pytest.mark.parametrize("terms", [*PENALISED, "lo(x) + z"])
@pytest.mark.parametrize("new", [GRID, DATA], ids=["few", "many"])
def test_draws_have_the_mean_and_the_spread_of_the_bands(terms, new):
    result = fit(terms, DATA)
    draws, bands = result.sample(new, 4000, rng=0), result.get_prediction(new)
    assert ((draws.mean(axis=1) - bands.predicted_mean).abs() < 0.07 * bands.se_mean).all()
    np.testing.assert_allclose(draws.std(axis=1), bands.se_mean, rtol=0.05)
    gap = result.contrast(new[1:2], new[:1]).se_mean.iloc[0]
    assert (draws.iloc[1] - draws.iloc[0]).std() == pytest.approx(gap, rel=0.05)
    assert draws.equals(result.sample(new, 4000, np.random.default_rng(0)))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ s(x)", {"variance": "z"}),
        ("count ~ s(x)", {"family": "poisson"}),
        ("y ~ s(x)", {"weights": "w"}),
    ],
)
def test_new_responses_have_the_spread_of_new_observations(formula, options):
    result, new = (
        fit(formula, DATA, **options),
        DATA[:8].assign(x=lambda d: d.x.where(d.index != 3)),
    )
    draws, bands = result.simulate(new, 20_000, rng=1), result.get_prediction(new)
    np.testing.assert_allclose(draws.std(axis=1), bands.se_obs, rtol=0.04)


def test_the_estimator_can_average_over_an_unknown_level():
    from npreg.sklearn import SmoothRegressor

    X, new = DATA[["x", "g"]], pd.DataFrame({"x": [0.3, 0.3], "g": ["b", "new"]})
    with pytest.raises(ValueError, match="has not seen"):
        SmoothRegressor().fit(X, DATA.y).predict(new)
    model = SmoothRegressor(handle_unknown="ignore").fit(X, DATA.y)
    assert_close(
        model.predict(new), [model.predict(new[:1])[0], model.predict(X.assign(x=0.3)).mean()]
    )


def test_seaborn_draws_each_groups_fit():
    import matplotlib.pyplot as plt
    import seaborn.objects as so

    ax, stat = plt.subplots()[1], npreg.seaborn.Smooth("s(x)")
    so.Plot(DATA, x="z", y="y", color="g").add(so.Line(), stat).add(so.Band(), stat).on(ax).plot()
    level, (z, y) = DATA.g[0], ax.lines[0].get_data()
    expected = fit("s(z)", DATA[DATA.g == level]).get_prediction({"z": z})
    assert len(ax.lines) == len(ax.patches) == 3
    assert_close(y, expected.predicted_mean)
    assert ax.patches[0].get_xy()[:, 1].max() == pytest.approx(expected.conf_int().upper.max())


@pytest.mark.parametrize("step", ["I(1 * (k > 3))", "I(k // 3)", "I(1 * (k == 0))"])
def test_a_step_adds_nothing_to_a_slope(step):
    result = fit(f"k + {step}", DATA.assign(k=np.arange(300) % 7))
    assert_close(result.get_margeff().margeff["k"], result.params["k"])


def test_a_slope_at_the_end_of_an_expressions_domain():
    data = DATA.assign(y=DATA.x**3, k=np.arange(300) % 7)
    assert_close(fit("bs(x, df=4)", data).get_margeff().margeff, [3 * (data.x**2).mean()], 1e-6)
    assert_close(fit("bs(x, df=4)", data).predict(deriv=1, newdata=data), 3 * data.x**2, 1e-6)
    root = fit("np.sqrt(k)", data).get_margeff()
    assert root.margeff.isna().all() and "k has no finite slope" in str(root.summary())


def test_an_exposure_that_is_also_a_predictor_moves_as_both():
    result = fit("count ~ np.log(w) + g", DATA, family="poisson", exposure="w")
    for table in (result.get_effect("w")[::33], result.get_effect("w", at={"w": [1, 2]})):
        assert_close(table["mean"], [result.predict(DATA.assign(w=w)).mean() for w in table.w])
    held = result.get_effect("g", at={"w": 2})
    assert_close(held["mean"], result.predict({"g": ["a", "b", "c"], "w": [2] * 3}))
    assert "w" not in result.get_margeff().margeff
    with pytest.raises(ValueError, match="w is also the offset or exposure"):
        result.get_effect("w", deriv=1)


def test_the_average_of_one_row_has_that_rows_band():
    result = fit("hit ~ s(x) + z", DATA, family="binomial")
    row = GRID[:1].assign(z=4)
    one, average = (result.get_prediction(row, average=a).summary_frame() for a in (False, True))
    assert_close(average.iloc[0, :4], one.iloc[0, :4])
    assert 0 <= average.mean_ci_lower.iloc[0] < average.mean_ci_upper.iloc[0] <= 1


@pytest.mark.parametrize("terms", ["x + re(who)", "s(x) + re(who, within=g)", "lo(x) + re(who)"])
def test_unseen_levels_are_independent(terms):
    result = fit(terms, DATA.assign(y=DATA.y + np.sin(DATA.who)))
    between = result.variance_components["re(who)"] ** 2
    new = pd.DataFrame({"x": 0.5, "g": "a", "who": [901, 901, 902, 903] * 10})
    typical = result.get_prediction(new[:1], exclude="re(who)").se_mean.iloc[0] ** 2
    average = result.get_prediction(new, average=True).se_mean ** 2
    assert_close(average, [typical + between * (1 / 4 + 2 / 16)], 1e-6)
    gaps = result.contrast(new[:3], new[:1].astype({"who": float})).se_mean ** 2
    assert_close(gaps, [0, 0, 2 * between], 1e-6)
    for rows in (new[:3], new):  # by the points, and by the coefficients
        draws = np.cov(result.sample(rows, 20_000, 0).iloc[:3])
        assert_close(draws, typical + between * np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]]), 0.04)


def test_an_average_follows_the_units_of_the_response():
    def average(unit):
        result = fit("x", DATA.assign(y=unit * np.exp(DATA.y)), family="gamma", link="log")
        return result.get_prediction(average=True).summary_frame().iloc[0, :4] / unit

    assert_close(average(1e-30), average(1), 1e-5)
