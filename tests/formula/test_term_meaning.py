"""Each term means what its label says, whatever stands beside it and in any family."""

import numpy as np
import pandas as pd
import pytest
from patsy import PatsyError
from samples import assert_close, fit, quietly, sample
from scipy.signal import lfilter
from scipy.special import expit, logit
from statsmodels.genmod import families

import npreg

LINKS = {None: np.asarray, "poisson": np.log, "binomial": logit}


def drawn(data, eta, family=None, seed=1):
    """With a response of this linear predictor, and the options that fit it."""
    random, eta = np.random.default_rng(seed), np.asarray(eta)
    if family == "binomial":
        y = random.binomial(40, expit(eta)) / 40
        return data.assign(y=y, trials=40), {"family": family, "weights": "trials"}
    y = random.poisson(np.exp(eta + 2)) if family else random.normal(eta, 0.3)
    return data.assign(y=y), {"family": family}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.mark.parametrize(
    ("terms", "family"),
    [
        *(("g + s(x, by=g)", family) for family in LINKS),
        ("s(x, by=g)", None),
        ("g + te(x, z, by=g, K=4)", None),
        ("g + s(x, by=g) + lo(z, span=0.7)", None),
    ],
)
def test_a_groups_coefficient_is_its_gap_averaged_over_all_rows(terms, family):
    data = sample(400)
    data["g"] = np.where(data.x + data.w > 1.75, "b", "a")
    data, options = drawn(data, 2 * data.x - 1, family)
    result = fit(terms, data, **options)
    a, b = (LINKS[family](result.predict(data.assign(g=level))) for level in "ab")
    assert result.params["g[T.b]"] == pytest.approx(np.mean(b - a), abs=1e-6)
    assert abs(result.tvalues["g[T.b]"]) < 3


@pytest.mark.parametrize("family", LINKS)
@pytest.mark.parametrize("terms", ["s(x, by=g)", "te(x, z, by=g, K=4)"])
def test_flat_curves_at_different_levels_are_not_significant(terms, family):
    data = sample(300)
    data, options = drawn(data, 1.0 * (data.g == "c"), family)
    result = fit(terms, data, **options)
    assert result.terms.pvalue.min() > 1e-3
    assert result.params["g[T.c]"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("family", LINKS)
def test_an_ordered_factor_gives_differences_from_its_first_level(family):
    data = sample(400).astype({"g": pd.CategoricalDtype(["b", "c", "a"], ordered=True)})
    curve = np.sin(6 * data.x)
    data, options = drawn(data, curve * np.where(data.g == "a", -1, 1), family)
    result = fit("g + s(x) + s(x, by=g)", data, **options)
    assert list(result.terms.index) == ["s(x)", "s(x, by=g)[g=c]", "s(x, by=g)[g=a]"]
    assert result.terms.pvalue.iloc[1] > 0.01
    assert rms(result.predict_term("s(x)") - curve + curve.mean()) < 0.12


@pytest.mark.parametrize(
    ("terms", "family"),
    [
        *(("s(x) + s(z) + te(x, z)", family) for family in LINKS),
        ("te(z, x) + s(x)", None),
        ("s(x) + s(z) + s(w) + te(x, z, w, K=(6, 4, 4))", None),
        ("s(x) + s(z) + te(x, z) + lo(w, span=0.8)", None),
        ("g + s(x, by=g, K=8) + te(x, z, by=g, K=5)", None),
    ],
)
def test_a_main_effect_keeps_its_meaning_beside_an_interaction(terms, family):
    data = sample(900)
    curve = np.sin(6 * data.x)
    data, options = drawn(data, curve * (1 + np.cos(np.pi * data.z) / 2) + data.z / 2, family)
    result = fit(terms, data, **options)
    label = next(label for label in result.smooths if label.startswith("s(x"))
    band = result.partial_values(label, data.assign(g="a"))
    assert rms(band["mean"] - curve + curve.mean()) < 0.1
    assert band.mean_se.median() < 0.08


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize(
    ("terms", "labels", "family"),
    [
        *(("s(x) + z * g", ["z", "g", "z:g"], family) for family in LINKS),
        ("s(x) + z * w", ["z", "w", "z:w"], None),
        ("lo(x, span=0.4) + s(z) + w", ["w"], "poisson"),
        ("kern(x, h=0.1) + g + bs(z, df=4)", ["g", "bs(z, df=4)"], None),
        ("g + s(x, by=g) + s(z, by=w)", ["g"], None),
        ("s(x) + te(x, z, K=4) + C(g, Sum)", ["C(g, Sum)"], None),
    ],
)
def test_the_terms_add_up_to_the_linear_predictor(terms, labels, family, centred):
    data = sample(200).eval("z = z + 10")
    data, options = drawn(data, np.sin(6 * data.x) + (data.z - 10.5) * data.w, family)
    result = fit(terms, data, **{"weights": "w"} | options)
    labels = {*labels, *(label.partition("[")[0] for label in result.smooths)}
    total = sum(result.predict_term(label, centred=centred) for label in labels)
    rest = LINKS[family](result.fittedvalues) - total
    assert np.ptp(rest) < 1e-7
    assert centred or rest.mean() == pytest.approx(result.params["Intercept"])


def test_a_centred_line_is_zero_at_the_mean_and_its_band_follows():
    data = sample().eval("z = z + 10")
    result = fit("s(x) + z", data)
    for centred, origin in [(False, 0), (True, data.z.mean())]:
        band = result.partial_values("z", centred=centred)
        assert_close(band["mean"], result.params["z"] * (data.z - origin))
        assert_close(band.mean_se, result.bse["z"] * abs(data.z - origin))


@pytest.mark.parametrize("family", [None, "poisson"])
def test_a_straight_curves_band_does_not_pinch(family):
    """Where it crosses 0, what is left is the error of the mean, whose variance is known."""
    data = sample(400)
    data, options = drawn(data, data.x + np.sin(6 * data.z), family)
    result = fit("s(x, lam=1e9) + s(z)", data, **options)
    expected = np.sqrt(1 / data.y.sum() if family else result.scale / 400)
    at_mean = result.partial_values("s(x)", {"x": [data.x.mean()]}).mean_se[0]
    assert at_mean == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("family", LINKS)
@pytest.mark.parametrize("origin", [1e4, -1e9])
def test_a_numeric_by_far_from_zero_fits_as_its_distance_from_its_mean(origin, family):
    data = sample(300).eval("w = w - w.mean()")
    data, options = drawn(data, np.sin(6 * data.x) + data.w * data.x, family)
    near, far = (
        fit("s(x) + s(x, by=w)", data.assign(w=data.w + shift), **options) for shift in (0, origin)
    )
    assert_close(far.fittedvalues, near.fittedvalues, 1e-4)
    assert "far from 0" in str(far.summary())


@pytest.mark.parametrize("terms", ["0 + g", "0 + cr(x, df=4)", "0 + x + I(1 - x)", "0 + s(x)"])
def test_r_squared_is_about_the_mean_if_the_terms_span_a_constant(terms):
    data = sample().eval("y = y + 50")
    result = fit(terms, data, weights="w")
    total = data.w @ (data.y - np.average(data.y, weights=data.w)) ** 2
    assert result.rsquared == pytest.approx(1 - data.w @ result.resid**2 / total)


@pytest.mark.parametrize("options", [{"ar1": True}, {"ar1": -0.3}, {"variance": "t"}])
def test_r_squared_is_that_of_the_plain_residuals(options):
    t = np.arange(200)
    y = np.sin(t / 30) + lfilter([0.2], [1, -0.7], np.random.default_rng(0).normal(size=200))
    result = fit("s(t)", {"t": t, "y": y}, **options)
    assert result.rsquared == pytest.approx(1 - np.mean(result.resid**2) / y.var())


@pytest.mark.parametrize("terms", ["s(k)", "te(x, k)", "lo(k)", "lo(x, k)", "s(x, by=g) + s(k)"])
def test_the_codes_of_a_categorical_are_not_smoothed(terms):
    with pytest.raises((ValueError, PatsyError), match=r"\bk\b"):
        fit(terms, sample().assign(k=pd.Categorical(np.arange(120) % 20)))


@pytest.mark.parametrize(
    ("terms", "family"),
    [
        *(("g + s(x, by=g)", family) for family in LINKS),
        ("te(x, z, by=g, K=(6, 4))", None),
        ("s(x, by=g) + lo(z, span=0.8)", None),
    ],
)
def test_a_level_of_one_row_leaves_the_others_sound(terms, family):
    data = sample(151).assign(g=np.repeat(list("abc"), [90, 60, 1]))
    data, options = drawn(data, np.sin(6 * data.x), family)
    result = fit(terms, data, **options)
    errors = LINKS[family](result.fittedvalues) - np.sin(6 * data.x) - 2 * (family == "poisson")
    assert rms(errors) < 0.2
    assert result.fittedvalues[150] == pytest.approx(data.y[150], rel=1e-4)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("terms", ["g + s(x)", "s(x, by=g)", "g + lo(x, span=0.8)", "x + g"])
def test_a_level_without_events_is_named_and_the_rest_is_fitted(terms, family):
    data = sample(150)
    data["y"] = (data.w > 1.25) * (data.g != "b")
    with pytest.warns(npreg.SeparationWarning, match="g = 'b' are"):
        result = fit(terms, data.astype({"y": int}), family=family)
    assert_close(result.fittedvalues.groupby(data.g).mean(), data.groupby("g").y.mean(), 0.02)
    assert "g = 'b'" in " ".join(str(result.summary()).split())


def test_a_level_that_its_predictor_separates_stays_finite():
    data = sample(60)
    data["y"] = np.where(data.g == "a", data.x > 0.5, data.w > 1.25)
    with quietly():
        fitted = fit("s(x, by=g)", data, family="binomial").fittedvalues
    assert fitted.between(0, 1).all()
    assert ((fitted > 0.5) == data.y)[data.g == "a"].all()


@pytest.mark.parametrize("terms", ["lo(x, span=0.11, robust=4)", "lo(x, span=0.09, robust=2)"])
def test_a_robust_fit_of_a_sharp_peak_stays_near_it(terms):
    x = np.arange(160.0)
    truth = 28 * np.exp(-(((x - 65) / 14) ** 2)) - 16 * np.exp(-(((x - 40) / 9) ** 2))
    result = fit(terms, {"x": x, "y": np.random.default_rng(0).normal(truth, 0.03)})
    assert abs(result.fittedvalues - truth).max() < 5


@pytest.mark.parametrize("terms", ["lo(x, span=0.3, robust=3)", "lo(x, span=0.3, robust=3) + z"])
def test_noisy_rows_are_not_taken_for_outliers(terms):
    data = sample(500).eval("precision = 1 + 99 * (g != 'a')")
    data["y"] = np.random.default_rng(1).normal(np.sin(6 * data.x), data.precision**-0.5)
    data.loc[data.index[data.g == "b"][0], "y"] += 1.5
    rejected = fit(terms, data, variance="g").robustness_weights == 0
    assert rejected[data.g == "b"].iloc[0] and rejected.sum() < 10


@pytest.mark.parametrize("terms", ["s(np.log(x))", "lo(np.log(x), span=0.5)"])
def test_a_terms_slope_is_per_unit_of_its_own_predictor(terms):
    data = sample().eval("x = 1 + 9 * x").eval("y = 3 * log(x) + z")
    result, new = fit(f"{terms} + z", data), pd.DataFrame({"x": [2.0, 4, 8]})
    (label,) = result.smooths
    own = result.partial_values(label, new, deriv=1)
    assert_close(own[["np.log(x)", "mean"]], np.c_[np.log(new.x), [3, 3, 3]], 1e-5)
    assert_close(result.partial_values(label, new, deriv={"x": 1})["mean"], 3 / new.x, 1e-5)


@pytest.mark.parametrize("terms", ["x", "s(x)"])
def test_bands_under_a_decreasing_link_mirror_with_the_response(terms):
    family = families.Gaussian(families.links.InversePower())
    data = sample().eval("y = 1 / (1 + x) + (w - 1.25) / 20")
    positive, negative = (
        fit(terms, data.assign(y=sign * data.y), family=family).get_prediction().conf_int()
        for sign in (1, -1)
    )
    assert np.isfinite(negative).all(axis=None)
    assert_close(negative, -positive[["upper", "lower"]], 1e-6)
