"""HC, clustered and HAC covariances: against statsmodels, dense formulas, and awkward input."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from benchmarks.dependence import GRID, series, sine, spike, subjects
from samples import assert_close, fit, quietly, sample
from scipy import stats

import npreg
from npreg.data.source import InMemory

N = 240
RANDOM = np.random.default_rng(3)
DATA = sample(N).assign(id=RANDOM.integers(0, 30, N), year=RANDOM.integers(0, 25, N), t=range(N))
DATA["y"] += RANDOM.normal(0, 0.6, 30)[DATA.id] + RANDOM.normal(0, 0.6, 25)[DATA.year]
DATA["count"] = RANDOM.poisson(np.exp(DATA.y / 2))
DATA["event"], DATA["size"] = 1.0 * (DATA.y > 0.3), np.exp(DATA.y / 2)
NEW = DATA[:9].assign(x=np.linspace(0.1, 0.9, 9))


def clustered(groups="id", **more):
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups, **more}}


def hac(maxlags=4, **more):
    return {"cov_type": "HAC", "cov_kwds": {"maxlags": maxlags, **more}}


#: Our options, and statsmodels' where they differ.
TYPES = {
    **{name: ({"cov_type": name}, None) for name in ("HC0", "HC1", "HC2", "HC3")},
    "cluster": (clustered(), clustered(DATA.id)),
    "uncorrected": (clustered(DATA.id, use_correction=False), None),
    "two-way": (clustered(["id", "year"]), clustered(DATA[["id", "year"]].to_numpy())),
    "HAC": (hac(), None),
    "HAC corrected": (hac(7, use_correction=True), None),
    "HAC panel": (
        hac(3, groups=DATA.t // 20, time="t"),
        {
            "cov_type": "hac-panel",
            "cov_kwds": hac(3, groups=DATA.t // 20, use_correction=False)["cov_kwds"]
            | {"df_correction": False},
        },
    ),
}
DEPENDENT = [clustered(), clustered(["id", "year"]), hac()]
links = sm.families.links


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("weights", [None, "w"])
def test_without_smooths_each_is_statsmodels(name, weights):
    options, their_options = TYPES[name]
    ours = fit("x + z + g", DATA, weights=weights, **options)
    model = smf.wls("y ~ x + z + g", DATA, weights=DATA.w if weights else 1.0)
    theirs = model.fit(**(their_options or options), use_t=True)
    for quantity in ("params", "bse", "pvalues"):
        assert_close(getattr(ours, quantity), getattr(theirs, quantity))
    assert_close(ours.conf_int(), theirs.conf_int())
    assert_close(ours.get_prediction(NEW).se_mean, theirs.get_prediction(NEW).se_mean)
    test = theirs.f_test("g[T.b] = 0, g[T.c] = 0")
    assert_close(ours.wald_test_terms().loc["g"], [2, test.fvalue, test.pvalue])
    test = theirs.f_test("g[T.b] = 0, x = z")
    smaller = fit("I(x + z) + I(g == 'c')", DATA, weights=weights, **options)
    assert_close(npreg.anova(smaller, ours).iloc[1, -3:], [2, test.fvalue, test.pvalue])


@pytest.mark.parametrize("name", ["HC0", "cluster", "two-way", "HAC", "HAC panel"])
@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("count", sm.families.Poisson()),
        ("count", sm.families.NegativeBinomial(alpha=0.3)),
        ("count", sm.families.Tweedie(var_power=1.4)),
        ("event", sm.families.Binomial()),
        ("event", sm.families.Binomial(links.Probit())),
        ("size", sm.families.Gamma(links.Log())),
        ("size", sm.families.InverseGaussian(links.Log())),
        ("size", sm.families.Gaussian(links.Log())),
    ],
)
def test_a_glm_is_statsmodels(name, response, family):
    (options, their_options), formula = TYPES[name], f"{response} ~ x + z + g"
    ours = fit(formula, DATA, family=family, **options)
    model = smf.glm(formula, DATA, family=family)
    theirs = model.fit(**(their_options or options), use_t=ours.use_t, tol=1e-13)
    assert_close(ours.bse, theirs.bse, 1e-5)
    assert_close(ours.pvalues, theirs.pvalues, 1e-4)
    test = theirs.wald_test("g[T.b] = 0, g[T.c] = 0", scalar=True)
    smaller = fit(f"{response} ~ x + z", DATA, family=family, **options)
    assert_close(npreg.anova(smaller, ours).iloc[1, -2:], [test.statistic, test.pvalue], 1e-4)


@pytest.mark.parametrize(("name", "power"), [("HC1", 0), ("HC2", 1), ("HC3", 2)])
def test_a_glm_gets_the_corrections_that_statsmodels_skips(name, power):
    model = smf.glm("count ~ x + g", DATA, family=sm.families.Poisson())
    plain, X = model.fit(tol=1e-13), model.exog
    assert_close(model.fit(cov_type=name).bse, model.fit(cov_type="HC0").bse)
    squares = plain.resid_response**2 / (1 - plain.get_hat_matrix_diag()) ** power
    bread = plain.cov_params().to_numpy()
    expected = bread @ (X.T * squares.to_numpy()) @ X @ bread * (1 if power else N / (N - 4))
    ours = fit("count ~ x + g", DATA, family="poisson", cov_type=name)
    assert_close(ours.cov_params(), expected, 1e-6)


FIXED = ["s(x, K=12, lam=0.001)", "s(x, K=300, lam=0.001)", "s(x, K=9, lam=0.001) + g"]


@pytest.mark.parametrize("terms", FIXED)
def test_clusters_at_one_place_are_the_jackknife(terms):
    """The residuals are those of the fits without each cluster, and the bias is allowed for."""
    data = DATA.assign(x=DATA.groupby("id").x.transform("first"), g=np.where(DATA.id % 2, "a", "b"))
    plain, ours = (fit(terms, data, **o) for o in ({}, clustered(use_correction=False)))
    S, L, errors = plain.smoother_matrix(), plain.smoother_matrix(data[:9]), plain.resid.to_numpy()
    variances = plain.get_prediction(data[:9]).se_mean ** 2 - plain.scale * (L**2).sum(axis=1)
    for own in data.groupby("id").indices.values():
        left_out = np.linalg.solve(np.eye(len(own)) - S[np.ix_(own, own)], errors[own])
        variances += (L[:, own] @ left_out) ** 2
    table = ours.get_prediction(data[:9]).summary_frame()
    assert_close(table["mean_se"] ** 2, variances, 1e-6)
    assert_close(
        table["mean_ci_upper"] - table["mean"], stats.t.ppf(0.975, 29) * variances**0.5, 1e-6
    )


@pytest.mark.parametrize("terms", FIXED)
def test_clusters_of_one_row_and_no_lags_are_hc3(terms):
    expected = fit(terms, DATA, weights="w", cov_type="HC3").get_prediction(NEW).se_mean
    for options in (clustered("t", use_correction=False), hac(0)):
        assert_close(
            fit(terms, DATA, weights="w", **options).get_prediction(NEW).se_mean, expected, 1e-6
        )


def test_a_two_way_variance_is_never_negative():
    formula, groups = "y ~ x + C(id) + C(year)", DATA[["id", "year"]].to_numpy()
    ours = fit(formula, DATA, **clustered(["id", "year"]))
    both, first, second = sm.stats.sandwich_covariance.cov_cluster_2groups(
        smf.ols(formula, DATA).fit(), groups
    )
    assert np.linalg.eigvalsh(both)[0] < 0 < both[-1, -1] and both.diagonal().min() < 0
    floor = np.maximum(first.diagonal(), second.diagonal())
    assert_close(ours.bse**2, np.where(both.diagonal() > 0, both.diagonal(), floor))
    assert np.linalg.eigvalsh(ours.cov_params())[0] > -1e-12
    # The only row of an id is fitted exactly, so every sandwich gives it 0 but for rounding.
    errors, is_alone = ours.get_prediction().se_mean, ~DATA.id.duplicated(keep=False)
    assert (errors[~is_alone] > 0.01).all() and (errors[is_alone] < 1e-6).all()


def test_with_a_smooth_two_ways_are_at_least_either():
    def errors(groups):
        return fit(FIXED[2], DATA, **clustered(groups)).get_prediction(NEW).se_mean

    assert (errors(["id", "year"]) >= np.maximum(errors("id"), errors("year")) * (1 - 1e-9)).all()
    assert_close(errors(["id", "id"]), errors("id"))


def test_what_the_clusters_cannot_test_is_not_tested():
    result = fit("x + C(id)", DATA, **clustered())
    assert result.wald_test_terms()["pvalue"].isna().tolist() == [True, False]
    assert "levels of C(id) lie in fewer than 4 clusters" in " ".join(str(result.summary()).split())


def answers(result, new=NEW):
    table = result.get_prediction(new).summary_frame(simultaneous=True).to_numpy()
    return np.r_[table[:, :4].ravel(), result.bse, result.terms["pvalue"]]


@pytest.mark.parametrize(
    "groups",
    [
        DATA.id.to_numpy(),
        list(DATA.id),
        ["id"],
        DATA[["id"]],
        [DATA.id],
        "n" + DATA.id.astype(str),
        DATA.id + 2**62,
        DATA.id / 7,
        DATA.id.astype("Int8"),
        pd.Categorical(DATA.id, categories=range(40, -1, -1)),
        pd.Timestamp("2020-01-01", tz="UTC") + pd.to_timedelta(DATA.id, unit="ns"),
        DATA.id.map(lambda k: k if k % 2 else str(k)),
        DATA.id.map(lambda k: (k // 5, k % 5)),
        DATA.id.sample(frac=1, random_state=0),
    ],
    ids=lambda groups: str(getattr(groups, "dtype", type(groups).__name__)),
)
def test_labels_may_be_of_any_type(groups):
    expected = answers(fit("s(x, K=10) + z", DATA, **clustered()))
    assert_close(answers(fit("s(x, K=10) + z", DATA, **clustered(groups))), expected, 1e-6)


def test_two_ways_may_be_given_as_values_or_in_the_index():
    expected = fit("x", DATA, **clustered(["id", "year"])).bse
    for groups in (DATA[["id", "year"]], DATA[["id", "year"]].to_numpy(), (DATA.id, "year")):
        assert_close(fit("x", DATA, **clustered(groups)).bse, expected)
    assert_close(
        fit("x", DATA.set_index(["id", "year"]), **clustered(["id", "year"])).bse, expected
    )
    assert_close(fit("x", DATA, cov_type="cluster", groups=["id", "year"]).bse, expected)


@pytest.mark.parametrize("options", [clustered(), clustered(["id", "year"]), hac(time="t")])
@pytest.mark.parametrize("terms", ["s(x)", "s(x) + s(z, K=8) + g"])
def test_order_units_and_unused_rows_change_nothing(terms, options):
    plain = fit(terms, DATA, weights="w", **options)
    unused = DATA[:6].assign(id=[np.nan, 77] * 3, x=50.0, w=[0, 0, 0, 1, 1, 1])
    unused["y"] = [1e6] * 3 + [np.nan] * 3
    messy = pd.concat([DATA, unused]).sample(frac=1, random_state=0)
    assert_close(answers(fit(terms, messy, weights="w", **options)), answers(plain), 1e-4)
    scaled = DATA.assign(y=DATA.y * 1e-8, w=DATA.w * 1000, x=DATA.x * 1e9)
    other = fit(terms, scaled, weights="w", **options)
    assert_close(other.get_prediction().se_mean * 1e8, plain.get_prediction().se_mean, 1e-3)
    assert_close(other.terms, plain.terms, 1e-3)


@pytest.mark.parametrize("options", [{"cov_type": "HC1"}, {"cov_type": "HC2"}, clustered()])
@pytest.mark.parametrize(
    ("formula", "family"), [("y ~ s(x, K=10) + g", None), ("count ~ x + g", "poisson")]
)
def test_frequencies_are_repeated_rows(formula, family, options):
    data = DATA.assign(f=1 + DATA.t % 3)
    short = fit(formula, data, family=family, freq_weights="f", **options)
    with quietly():
        long = fit(formula, data.loc[data.index.repeat(data.f)], family=family, **options)
    if "s(" in formula and "cov_kwds" not in options:  # copies would be merged to choose lambda
        held = formula.replace("K=10", f"K=10, lam={short.lam.iloc[0]}")
        long = fit(held, data.loc[data.index.repeat(data.f)], **options)
    assert_close(answers(short), answers(long), 1e-4)


@pytest.mark.parametrize("options", DEPENDENT)
def test_the_chunks_change_nothing(monkeypatch, options):
    expected, reduce = answers(fit("s(x, K=10) + g", DATA, **options)), InMemory.reduce
    monkeypatch.setattr(InMemory, "reduce", lambda rows, f, _=None: reduce(rows, f, 50))
    assert_close(answers(fit("s(x, K=10) + g", DATA, **options)), expected, 1e-6)


@pytest.mark.parametrize("options", [{"cov_type": "HC1"}, *DEPENDENT])
@pytest.mark.parametrize("data", [True, False])
@pytest.mark.parametrize(
    ("formula", "more"),
    [
        ("y ~ s(x) + g", {}),
        ("y ~ s(x, K=300)", {}),
        ("y ~ s(x, K=8)", {"variance": "s(z, K=5)"}),
        ("size ~ x + g", {"family": "gamma", "link": "log"}),
    ],
)
def test_a_saved_fit_answers_alike(tmp_path, formula, more, data, options):
    result = fit(formula, DATA, **more, **options)
    result.save(tmp_path / "fit", data=data)
    loaded = pickle.loads(pickle.dumps(npreg.load(tmp_path / "fit")))
    assert_close(answers(loaded), answers(result), 1e-7)
    assert str(loaded.summary()) == str(result.summary())


@pytest.mark.parametrize("options", DEPENDENT)
@pytest.mark.parametrize("y", [1 + 2 * DATA.x, 3 + 0 * DATA.x], ids=["line", "constant"])
def test_a_perfect_fit_survives(y, options):
    result = fit("s(x)", DATA.assign(y=y), **options)
    assert_close(result.fittedvalues, y)
    assert result.get_prediction().se_mean.max() < 1e-7 and "s(x)" in str(result.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov_type": "cluster"}, "needs groups"),
        ({"cov_type": "HAC"}, "needs maxlags"),
        ({"cov_kwds": {"groups": "id"}}, "cov_kwds is for"),
        ({"cov_type": "cluster", "cov_kwds": "id"}, "must be a dict"),
        ({"groups": "id"}, "add cov_type='cluster'"),
        (clustered() | {"groups": "year"}, "given twice"),
        (clustered() | {"ar1": True}, "give only one"),
        (clustered(maxlags=2), "not 'maxlags'"),
        (clustered("firm"), "no column 'firm'"),
        (clustered(["id", "year", "g"]), "one way or two"),
        (clustered(DATA.id.where(DATA.t != 7)), "missing in row 7"),
        (clustered(np.zeros(N)), "in one cluster"),
        (clustered(DATA.id[:50]), "50 values"),
        (clustered([1, 2]), "2 values"),
        (clustered(DATA.id.map(lambda k: [k])), "cannot serve as labels"),
        (hac(-1), "maxlags.*whole number"),
        (hac(2.5), "maxlags.*whole number"),
        (hac(20, groups=DATA.t // 20), "series of 20 rows"),
        (hac(time="id"), "HAC.*a time of its own"),
        (hac() | {"freq_weights": np.full(N, 2)}, "freq_weights"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        fit("s(x)", DATA, **options)


def test_hac_finds_the_order_of_dates_and_refuses_a_panel():
    dated = DATA.set_axis(pd.bdate_range("2020", periods=N))
    shuffled = dated.sample(frac=1, random_state=0)
    assert_close(fit("x", shuffled, **hac()).bse, fit("x", DATA, **hac()).bse)
    with pytest.raises(ValueError, match="HAC.*time=.*groups="):
        fit("x", dated.set_axis(dated.index[DATA.year]), **hac())


def summary(terms, data, **options):
    return " ".join(str(fit(terms, data, **options).summary()).split())


def test_the_summary_names_the_errors_and_keeps_its_advice_true():
    panel = subjects(np.random.default_rng(0), 30)
    assert "too small" in summary("s(x)", panel)
    text = summary("s(x)", panel, **clustered())
    assert "Clusters: 30 (id)" in text and "Design effect" in text and "too small" not in text
    assert "Neighbouring rows" in summary("s(x)", panel, **clustered(np.arange(360) % 12))
    assert "only 5 clusters" in summary("s(x)", panel, **clustered(panel.id // 6))
    line = series(np.random.default_rng(0), 2000).assign(y=lambda d: d.y - sine(d.x))
    assert "in place of HC1, or cov_type='HAC'" in summary("x", line, cov_type="HC1")
    assert "Raise maxlags" in summary("x", line, **hac(1))
    text = summary("x", line, **hac(12))
    assert "12 along x" in text and "correlat" not in text
    uneven = DATA.assign(y=DATA.y * np.exp(3 * DATA.x))
    assert "HC3" in summary("x", uneven) and "HC3" not in summary("x", uneven, **clustered())


@pytest.mark.parametrize(
    "term", ["s(x, K=30)", "s(x, K=30, select='gcv')", "s(x, K=30, select='cv')"]
)
def test_clusters_at_one_place_are_smoothed_as_their_means_are(term):
    edfs = []
    for seed in range(8):
        data = subjects(np.random.default_rng(seed), 80, times="constant")
        means = data.groupby("id")[["x", "y"]].mean()
        with quietly():
            edfs.append(
                [fit(term, means).edf, fit(term, data, **clustered()).edf, fit(term, data).edf]
            )
    wanted, found, ignoring = np.median(edfs, axis=0)
    assert found == pytest.approx(wanted, rel=0.15) and ignoring > 2 * wanted


def test_each_term_has_its_own_design_effect():
    """One term lies between the clusters, where the noise is large, and one within them."""
    random = np.random.default_rng(0)
    who, x = np.repeat(np.arange(60), 20), np.tile(np.linspace(0, 1, 20), 60)
    z, level = random.random(60)[who], random.normal(0, 1, 60)[who]
    data = pd.DataFrame({"id": who, "x": x, "z": z})
    data["y"] = 0.2 * sine(2 * x) + z + level + random.normal(0, 0.1, len(x))
    result = fit("s(x, K=15) + s(z, K=30)", data, **clustered())
    scales = result.labelled_fit.statistics.problem.noise_scales
    assert list(scales.values()) == pytest.approx([0.01, 20], rel=0.4)
    curve = result.predict_term("s(x)")
    assert np.abs(curve - 0.2 * sine(2 * x)).max() < 0.04 and result.terms["edf"].iloc[1] < 4


def test_a_sharp_feature_that_all_clusters_share_is_kept():
    data = subjects(np.random.default_rng(0), 60, rows=40, curve=spike)
    low, peak, high = fit("s(x)", data, **clustered()).predict({"x": [0.52, 0.6, 0.68]})
    expected = spike(0.6) - (spike(0.52) + spike(0.68)) / 2
    assert peak - (low + high) / 2 == pytest.approx(expected, abs=0.2)


def test_a_trend_does_not_follow_autocorrelation():
    data = series(np.random.default_rng(0), 500)
    errors = [np.std(fit("s(x)", data, **o).predict(GRID) - sine(GRID.x)) for o in ({}, hac(12))]
    assert errors[1] < 0.7 * errors[0]


def test_the_smoothing_of_counts_allows_for_clusters():
    data = subjects(np.random.default_rng(1), 60, times="constant", family="poisson")
    for family in ("poisson", "negative_binomial"):
        result = fit("s(x, K=30)", data, family=family, **clustered())
        with quietly():
            assert result.converged and result.edf < fit("s(x, K=30)", data, family=family).edf / 2


def test_nested_smooth_fits_are_compared_under_clusters():
    data = subjects(np.random.default_rng(0), 40)

    def pvalue(data, **options):
        fits = (fit(terms, data, **options) for terms in ("s(x)", "s(x) + arm + s(x, by=arm)"))
        return npreg.anova(*fits)["pvalue"].iloc[1]

    assert pvalue(data, **clustered()) > 0.05
    assert pvalue(data.assign(y=data.y + (data.arm == "b") * sine(data.x)), **clustered()) < 0.01


def test_a_term_between_clusters_leaves_the_errors_within_them_alone():
    """One cluster lies so far out that it fits its own mean."""
    data = DATA.assign(u=np.where(DATA.id == 0, 200, DATA.id))
    data["z"] -= data.groupby("id").z.transform("mean")
    options = clustered(use_correction=False)
    line, curve = (fit(terms, data, **options) for terms in ("u + z", "s(u, K=6, lam=1) + z"))
    assert curve.bse["z"] == pytest.approx(line.bse["z"], rel=0.02)


LOCAL = [
    "lo(x, span=0.4)",
    "kern(x, z, h=0.2)",
    "g + lo(x, by=g, span=0.6)",
    "lo(x, span=0.4) + z + g",
    "lo(x, by=g, span=0.6) + g + z",
]


@pytest.mark.parametrize("terms", LOCAL)
@pytest.mark.parametrize("options", [clustered(), hac()], ids=["cluster", "HAC"])
def test_a_local_sandwich_comes_from_the_smoother_matrix(terms, options):
    result = fit(terms, DATA, weights="w", **options)
    statistics, ids, t = result.labelled_fit.statistics, DATA.id.to_numpy(), DATA.t.to_numpy()
    errors = statistics.noise.errors
    assert (
        np.corrcoef(errors, result.resid)[0, 1] > 0.99
        and 1 < errors.std() / result.resid.std() < 1.3
    )
    kernel = np.maximum(1 - np.abs(t - t[:, None]) / 5, 0)
    noise = (ids == ids[:, None] if result.cov_type == "cluster" else kernel) * np.outer(
        errors, errors
    )
    for new in (NEW, DATA):  # fewer points than clusters, and more
        rows, prediction = result.smoother_matrix(new), result.get_prediction(new)
        assert_close(prediction.se_mean**2, np.diag(rows @ noise @ rows.T), 1e-6)
    if "g" in terms:
        pair = NEW[:2].assign(x=0.5, z=0.5, g=["a", "b"])
        rows, whole = result.smoother_matrix(pair), result.get_prediction(pair)._estimates
        assert_close(whole.covariance(np.arange(2)), rows @ noise @ rows.T, 1e-6)


@pytest.mark.parametrize("options", [{"cov_type": "HC1"}, *DEPENDENT])
@pytest.mark.parametrize(
    ("formula", "more"),
    [
        ("y ~ lo(x)", {}),
        ("y ~ lo(x, robust=2)", {}),
        ("y ~ kern(x, select='plugin')", {}),
        ("y ~ lo(x, z)", {}),
        ("y ~ g + lo(x, by=g)", {}),
        ("y ~ lo(x) + s(z) + g", {}),
        ("y ~ lo(x, by=g) + g + z", {}),
        ("count ~ lo(x)", {"family": "poisson"}),
    ],
)
def test_local_fits_take_every_type(formula, more, options):
    result = fit(formula, DATA, **more, **options)
    found = answers(result)
    assert np.isfinite(found).all() and result.terms["pvalue"].min() < 0.01
    assert ("Cp" in str(result.summary())) == ("cov_kwds" in options)
    assert_close(answers(pickle.loads(pickle.dumps(result))), found, 1e-6)


def test_the_spline_proxy_follows_the_exact_clustered_errors(monkeypatch):
    def errors():
        result = fit("lo(x, span=0.4) + s(z, K=8, lam=0.01) + g", DATA, **clustered())
        return np.r_[result.get_prediction(NEW).se_mean, result.bse]

    exact = errors()
    monkeypatch.setattr("npreg.fitting.backfitting.additive.EXACT_BACKFIT_ROWS", 10)
    assert errors().tolist() == pytest.approx(exact.tolist(), rel=0.15)


@pytest.mark.parametrize("terms", ["lo(x)", "kern(x)", "lo(x) + arm"])
def test_a_window_does_not_follow_the_clusters(terms):
    data = subjects(np.random.default_rng(0), 80, times="constant")
    with quietly():
        assert fit(terms, data, **clustered()).edf < 10 < 20 < fit(terms, data).edf


def test_a_level_in_one_cluster_has_no_test():
    data = DATA.assign(id=DATA.id.where(DATA.g != "a", -1))
    result = fit("g + lo(x, by=g, span=0.6)", data, **clustered())
    assert result.terms["pvalue"].isna().tolist() == [True, False, False]
    assert "Some levels of g" in str(result.summary()) or "uneven" in str(result.summary())


AWKWARD = {
    "two clusters": ("s(x) + lo(z)", DATA.assign(id=DATA.id % 2), {}),
    "six rows": ("s(x)", DATA[:6].assign(id=[0, 0, 1, 1, 2, 2]), {}),
    "eight rows, local": ("lo(x)", DATA[:8].assign(id=np.arange(8) // 2), {}),
    "four values": ("s(x) + kern(z)", DATA.assign(x=DATA.t % 4, z=DATA.t % 5), {}),
    "two values": ("lo(x)", DATA.assign(x=DATA.t % 2), {}),
    "mostly one value": ("lo(x)", DATA.assign(x=DATA.x.where(DATA.t % 5 == 0, 0.5)), {}),
    "copied rows": ("s(x)", pd.concat([DATA[:80]] * 3).assign(t=range(N)), {}),
    "far origins": ("s(x) + lo(z)", DATA.assign(x=DATA.x + 1.7e9, y=DATA.y + 1e9), {}),
    "extreme lambdas": ("s(x, lam=1e20) + s(z, K=6, lam=0)", DATA, {}),
    "no penalty on empty intervals": ("s(x, K=60, lam=0)", DATA[:70], {}),
    "surface": ("te(x, z) + s(w, df=3)", DATA, {}),
    "periodic and varying": ("s(x, period=1) + s(z, by=w)", DATA, {}),
    "a grid of lambdas": ("s(x, log_lam=np.arange(-8, 3)) + s(z, select='reml')", DATA, {}),
    "aicc": ("s(x, select='aicc') + lo(z, grid=[0.3, 0.6])", DATA, {}),
    "validation": ("s(x)", DATA, {"validation": sample(50, 1)}),
    "variance": ("lo(x)", DATA, {"variance": "s(z)"}),
    "random effects": ("s(x) + re(id)", DATA, {}),
    "aliased": ("s(x) + z + I(2 * z)", DATA, {}),
    "binary": ("event ~ s(x) + s(z)", DATA, {"family": "binomial", "link": "probit"}),
    "tweedie": ("count ~ s(x) + g", DATA, {"family": "tweedie"}),
    "perfect and local": ("lo(x)", DATA.assign(y=2 * DATA.x), {}),
}


@pytest.mark.parametrize("options", [clustered(), hac(2, time="t")], ids=["cluster", "HAC"])
@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_input_gives_bands_near_those_of_hc3(name, options):
    terms, data, more = AWKWARD[name]
    with quietly():
        result, plain = (fit(terms, data, **more, **o) for o in (options, {"cov_type": "HC3"}))
        table, expected = (f.get_prediction().summary_frame() for f in (result, plain))
        assert "Covariance Type" in str(result.summary())
    assert np.isfinite(table.iloc[:, :4].to_numpy()).all()
    errors = table["mean_se"].median(), expected["mean_se"].median()
    assert max(errors) < 1e-9 or 0.2 < errors[0] / errors[1] < 4


def test_later_changes_to_the_labels_do_not_reach_the_fit():
    data, labels = DATA.copy(), DATA.year.to_numpy().copy()
    result = fit("s(x)", data, **clustered(["id", labels]))
    data["id"], labels[:] = 0, 0
    assert_close(answers(result), answers(fit("s(x)", DATA, **clustered(["id", "year"]))))


def test_a_window_of_few_clusters_has_a_wider_band():
    def critical(data):
        table = fit("lo(x, span=0.3)", data, **clustered()).get_prediction(NEW).summary_frame()
        return ((table["mean_ci_upper"] - table["mean"]) / table["mean_se"]).mean()

    assert critical(DATA) == pytest.approx(stats.t.ppf(0.975, 29), rel=0.02)
    assert critical(DATA.assign(id=DATA.x.rank() // 8)) > stats.t.ppf(0.975, 12)
