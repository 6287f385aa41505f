"""Ordinary data, however it is typed, ordered or scaled."""

import copy
import datetime
import decimal
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import AIR, TERMS, assert_close, fit, quietly, sample

import npreg

DATA = sample()
ONE_PREDICTOR = [
    "s(x)",
    "s(x, degree=3, K=40, select='gcv')",
    "lo(x)",
    "kern(x)",
    "s(x) + s(z)",
    "lo(x) + z",
]
every_term = pytest.mark.parametrize("terms", TERMS)


def assert_same_fit(actual, expected, tolerance=1e-6):
    assert_close(actual.fittedvalues, expected.fittedvalues, tolerance)
    assert actual.edf == pytest.approx(expected.edf, rel=10 * tolerance)


@pytest.mark.parametrize(
    "terms",
    [*TERMS, "x * g + s(z)", "x * z * g", "s(x, knots='quantile')", "kern(x, select='plugin')"],
)
def test_units_of_x(terms):
    data = DATA.assign(x=np.round(DATA.x * 2**20) / 2**20)  # so that the shift itself is exact
    clean = fit(terms, data)
    for x in (data.x * 1e-9, data.x * 1e9, data.x + 1.7e9):
        assert_same_fit(fit(terms, data.assign(x=x)), clean, 2e-5)


@every_term
def test_units_of_y_and_of_weights(terms):
    clean = fit(terms, DATA)
    assert_close(fit(terms, DATA.eval("y = y * 1e-8")).fittedvalues * 1e8, clean.fittedvalues, 1e-6)
    assert_close(fit(terms, DATA.eval("y = y + 1e9")).fittedvalues - 1e9, clean.fittedvalues, 1e-5)
    heavy = fit(terms, DATA, weights=np.full(120, 1000))
    assert_same_fit(heavy, clean)
    assert_close(heavy.get_prediction().se_mean, clean.get_prediction().se_mean, 1e-6)


@pytest.mark.parametrize("terms", [*ONE_PREDICTOR, "x + s(z)", "te(x, z)"])
def test_dates(terms):
    days = DATA.x.rank().to_numpy()
    dates = pd.Timestamp("2021-02-01") + pd.to_timedelta(days, "D")
    clean = fit(terms, DATA.assign(x=days)[1:])
    kinds = [dates.as_unit("s"), dates.as_unit("ns"), dates.tz_localize("Europe/London")]
    kinds += [
        dates.tz_localize("UTC").tz_convert("America/New_York"),
        dates.date,
        dates.to_period("D"),
    ]
    kinds += [dates - dates[0], pd.array(dates.as_unit("ms"), "timestamp[ms][pyarrow]")]
    for x in kinds:
        data = DATA.assign(x=x)
        data.loc[0, "x"] = None
        result = fit(terms, data)
        assert_same_fit(result, clean)
        assert_close(result.predict(data[1:]), clean.fittedvalues, 1e-6)
    result = fit(terms, DATA.assign(x=kinds[0])[1:])
    for x in (kinds[1], dates.strftime("%Y-%m-%d")):
        assert_close(result.predict(DATA.assign(x=x)[1:]), clean.fittedvalues, 1e-6)
    with pytest.raises(ValueError, match="x held dates"):
        result.predict(DATA)


def test_options_in_days_or_as_durations():
    data = DATA.assign(
        t=pd.Timestamp("2021-01-01") + pd.to_timedelta(DATA.x * 100, "D"), d=DATA.x * 100
    )
    clean = fit("kern(d, z, h=[7, 0.2])", data)
    for h in (7, pd.Timedelta(weeks=1), datetime.timedelta(7), np.timedelta64(7, "D")):
        assert_same_fit(fit("kern(t, z, h=[h, 0.2])", data), clean)
    knots = pd.date_range("2021-01-01", periods=6, freq="20D")
    assert_same_fit(fit("s(t, knots=knots)", data), fit("s(d, knots=np.arange(6) * 20)", data))


@pytest.mark.parametrize("terms", [*ONE_PREDICTOR, "I(x**2) + s(x - 200)", "te(x, z)"])
def test_dtypes(terms):
    data = DATA.assign(x=np.round(DATA.x * 120), y=DATA.y > 0)
    clean = fit(terms, data.astype({"y": float}))
    for dtype in [
        "int8",
        "uint8",
        "float32",
        "Int64",
        "Float32",
        "int16[pyarrow]",
        "double[pyarrow]",
        object,
    ]:
        assert_same_fit(fit(terms, data.astype({"x": dtype})), clean, 1e-12)
    assert_same_fit(fit(terms, data.assign(x=data.x.map(decimal.Decimal))), clean, 1e-12)
    for dtypes in [{"x": "Int64", "y": "boolean"}, {"x": "int64[pyarrow]", "y": "bool[pyarrow]"}]:
        gappy = data.astype(dtypes)
        gappy.loc[0, "x"] = gappy.loc[1, "y"] = pd.NA
        assert_same_fit(fit(terms, gappy), fit(terms, data[2:]), 1e-12)


@pytest.mark.parametrize(
    "dtype", ["category", "string", "string[pyarrow]", "large_string[pyarrow]", object]
)
def test_dtypes_of_a_factor(dtype):
    data = DATA.astype({"g": dtype})
    data.loc[data.g == "a", "y"] = np.nan
    data.loc[0, "g"] = None
    clean = fit("g + s(x, by=g)", DATA[1:].query("g != 'a'"))
    result = fit("g + s(x, by=g)", data)
    assert_same_fit(result, clean, 1e-12)
    assert list(result.params.index) == ["Intercept", "g[T.c]"]


def test_polars_frames_and_dicts():
    data = DATA.assign(t=pd.date_range("2020-01-01", periods=120, tz="Europe/Paris"))
    data.loc[3, "g"] = None
    formula = "s(x) + g + t + np.log(w)"
    clean = fit(formula, data)
    frame = pl.from_pandas(data)
    enum = frame.with_columns(pl.col("g").cast(pl.Enum(["c", "b", "a"])))
    for other in (frame, enum, data.to_dict("list"), dict(data.items())):
        result = fit(formula, other)
        assert_same_fit(result, clean, 1e-9)
        assert_close(result.predict(other), clean.predict(data), 1e-9)


@pytest.mark.parametrize(
    "terms", ["s(x)", "te(z, x)", "lo(x)", "kern(x)", "x", "s(np.log(x))", "x ~ s(z)"]
)
@pytest.mark.parametrize("text", ["1,5", " 2 kg"])
def test_text_for_numbers(terms, text):
    data = DATA.astype({"x": str})
    data.loc[[7, 9], "x"] = text
    with pytest.raises(ValueError, match=f"x holds text.*'{text}' in row 7"):
        fit(terms, data)


@pytest.mark.parametrize("terms", [*TERMS, "s(center(x)) + bs(z, df=4) + standardize(w)"])
def test_missing_and_weightless_rows_are_as_if_removed(terms):
    last = DATA.x.idxmax()
    clean = fit(terms, DATA.drop(last))
    assert_same_fit(fit(terms, DATA.assign(y=DATA.y.drop(last))), clean, 1e-12)
    assert_same_fit(fit(terms, DATA, subset=DATA.index != last), clean, 1e-12)
    wild = pd.concat(
        [DATA.drop(last), DATA[:5].assign(x=1e6, y=-np.inf, g="new")], ignore_index=True
    )
    result = fit(terms, wild, weights=np.r_[np.ones(119), np.zeros(5)])
    assert_same_fit(result, clean, 1e-12)
    assert result.nobs == 119


def test_rows_are_counted_and_missing_can_be_refused():
    assert "116 of 153 rows" in str(fit("Ozone ~ s(Wind)", AIR).summary())
    with pytest.raises(ValueError, match="Ozone is missing in row 4"):
        fit("Ozone ~ s(Wind)", AIR, missing="raise")


def test_lags_are_taken_before_rows_are_dropped():
    lagged = fit("Ozone ~ s(lag)", AIR.assign(lag=AIR.Temp.shift(1)))
    assert_same_fit(fit("Ozone ~ s(Temp.shift(1))", AIR), lagged, 1e-12)


@pytest.mark.parametrize("column", ["x", "y", "w"])
def test_infinite_values_are_named(column):
    data = DATA.rename(index=lambda i: f"r{i}")
    data.loc["r5", column] = np.inf
    with pytest.raises(ValueError, match=rf"({column}|weights) is infinite in row 'r5'"):
        fit("s(x)", data, weights="w")


def test_negative_weights_and_undefined_values_are_refused():
    with pytest.raises(ValueError, match="negative, as in row 3"):
        fit("s(x)", DATA, weights=np.where(DATA.index == 3, -1, 1))
    with pytest.raises(ValueError, match=r"np.log\(y\) is undefined in row"):
        fit("np.log(y) ~ s(x)", DATA)
    assert fit("np.log(y) ~ s(x)", DATA, subset="y > 0").nobs == (DATA.y > 0).sum()


@every_term
def test_order_and_index(terms):
    clean, order = fit(terms, DATA, weights="w"), np.random.default_rng(0).permutation(120)
    shuffled = DATA.iloc[order].set_axis(order // 3)
    result = fit(terms, shuffled, weights=shuffled.w)
    assert result.fittedvalues.index.equals(shuffled.index)
    assert_close(result.fittedvalues, clean.fittedvalues.iloc[order], 1e-6)
    new = shuffled[:5].assign(x=[0.2, 0.3, np.nan, 0.5, 0.6])
    for table in (result.predict(new).to_frame(), result.get_prediction(new).summary_frame()):
        assert table.index.equals(new.index)
        assert table.isna().all(axis=1).tolist() == [False, False, True, False, False]
    assert_close(result.predict(new[3:4]), result.predict(new)[3:4], 1e-13)
    assert result.predict(new[:0]).empty
    assert result.get_prediction(new[2:3]).summary_frame(simultaneous=True).isna().all(axis=None)


def test_names_that_clash():
    data = DATA.rename(columns={"x": "s", "z": "lo", "g": "C", "w": "K", "y": "dose (mg)"})
    K = s = C = 9
    result = fit("Q('dose (mg)') ~ s(s, K=K) + lo(lo, span=0.5) + C(C) + K", data)
    assert_same_fit(result, fit("s(x, K=9) + lo(z, span=0.5) + g + w", DATA), 1e-12)


@pytest.mark.parametrize(
    ("habit", "python"),
    [
        ("log(Ozone) ~ s(log(Wind))", "np.log(Ozone) ~ s(np.log(Wind))"),
        ("Ozone ~ s(`Solar.R`) + factor(Month)", "Ozone ~ s(Q('Solar.R')) + C(Month)"),
        ("Ozone ~ s(Solar.R) + C(Month)", "Ozone ~ s(Q('Solar.R')) + C(Month)"),
        ("Ozone ~ kern(Wind, Temp, h=c(3, 6), exact=TRUE)", "Ozone ~ kern(Wind, Temp, h=[3, 6])"),
    ],
)
def test_r_habits_that_work(habit, python):
    assert_same_fit(fit(habit, AIR), fit(python, AIR), 1e-12)


@pytest.mark.parametrize("jitter", [0, 1e-12])
@pytest.mark.parametrize(
    "term",
    [
        "lo(x, span=0.2)",
        "lo(x, span=0.2, degree=2)",
        "lo(x, span=0.4)",
        "kern(x, h=0.5, kernel='tricube')",
    ],
)
def test_tied_rows_get_their_group_means(term, jitter):
    random, groups = np.random.default_rng(0), np.repeat([1, 2, 3, 4], 10)
    data = pd.DataFrame({"x": groups + jitter * random.normal(size=40), "y": random.normal(groups)})
    with pytest.warns(npreg.RankWarning) as caught:
        result = fit(term, data)
    assert len(caught) == 1
    assert_close(
        result.fittedvalues, data.y.groupby(groups).transform("mean"), 1e-3 if jitter else 1e-12
    )
    with quietly():
        assert result.predict({"x": [1.2, 2.4, 3.9]}).between(0, 5).all()


@pytest.mark.parametrize("jitter", [0, 1e-12])
@pytest.mark.parametrize("terms", [*TERMS, "s(x, knots='quantile')", "lo(x, z, span=0.3)"])
def test_most_rows_at_one_value(terms, jitter):
    data = DATA.copy()
    data.loc[:95, "x"] = 0.5 + jitter * np.random.default_rng(0).normal(size=96)
    with quietly():
        result = fit(terms, data)
        alike = result.predict(data[:96].assign(z=0.5, g="a"))
    assert np.ptp(alike) < 1e-3
    assert result.fittedvalues.between(data.y.min() - 0.5, data.y.max() + 0.5).all()


@pytest.mark.parametrize(
    "term", ["s(x)", "s(x, K=40)", "s(x, K=40, degree=3, knots='quantile')", "lo(x)", "kern(x)"]
)
def test_few_distinct_values(term):
    with quietly():
        result = fit(term, DATA.assign(x=np.floor(DATA.x * 5)))
        assert 2 < result.edf <= 5 + 1e-6
        assert "too small" not in str(result.summary())


@pytest.mark.parametrize("spread", [0, 1e-9, 1e-5, 1e-3])
def test_no_spike_between_tight_clusters(spread):
    random, centres = np.random.default_rng(0), np.repeat([0, 1, 2], 20)
    data = {
        "x": centres + spread * random.normal(size=60),
        "y": centres + random.normal(0, 0.3, 60),
    }
    with quietly():
        result = fit("lo(x, span=0.6, degree=2)", data)
    with pytest.warns(npreg.RankWarning) as caught:
        between = result.predict({"x": np.linspace(0.05, 1.95, 39)})
    assert len(caught) == 1
    assert between.between(-1, 3).all()


def test_collinear_predictors_fall_back_to_one():
    with pytest.warns(npreg.RankWarning):
        result = fit("lo(x, z, span=0.5, degree=2)", DATA.eval("z = 1 - 2 * x"))
    assert_same_fit(result, fit("lo(x, span=0.5, degree=2)", DATA))


@pytest.mark.parametrize(
    "term", ["kern(x, h=0.2, kernel='tricube')", "kern(x, h=0.04)", "kern(x, h=0.04) + z"]
)
def test_empty_window(term):
    result = fit(term, DATA.eval("x = x + 4 * (x > 0.5)"))
    with quietly(), pytest.warns(npreg.EmptyWindowWarning, match="1 of 2 points"):
        table = result.get_prediction({"x": [2.5, 0.3], "z": 0.5}).summary_frame()
    assert table.isna().all(axis=1).tolist() == [True, False]


def test_gaussian_weights_do_not_underflow():
    data = {"x": [0, 0, 0, 10, 10], "y": [1, 2, 3, 7, 9]}
    assert_close(fit("kern(x, h=0.14, degree=0)", data).predict({"x": [4.9, 5]}), [2, 4.4])


@pytest.mark.parametrize(
    "terms", [*TERMS, "lo(x, robust=3)", "s(x, select='cv')", "s(x, select='aicc') + s(z)"]
)
@pytest.mark.parametrize("truth", ["3 + 2 * x", "0.1 + 0 * x", "0 * x"])
def test_perfect_fits(terms, truth):
    data = DATA.eval(f"y = {truth}")
    result = fit(terms, data)
    assert_close(result.fittedvalues, data.y)
    assert result.edf < 8
    assert "Notes" not in str(result.summary())
    assert len(result.diagnostics()) > 2
    assert result.plot().axes and result.plot_diagnostics().axes and result.plot_selection().axes


@pytest.mark.parametrize("y", [np.arange(100) >= 50, np.random.default_rng(0).random(100) < 0.2])
def test_robust_scale_of_zero(y):
    x = np.arange(100.0)
    forward, mirrored = (
        fit("lo(x, span=0.2, robust=3)", {"x": sign * x, "y": y}) for sign in (1, -1)
    )
    assert forward.fittedvalues.between(-0.5, 1.5).all()
    assert_close(forward.fittedvalues, mirrored.fittedvalues)


@pytest.mark.parametrize(
    ("terms", "line"),
    [
        ("s(x, K=40, lam={})", "x"),
        ("s(x, K=20, degree=3, lam={}) + z", "x + z"),
        ("te(x, z, K=6, lam={})", "x * z"),
    ],
)
def test_extreme_lambdas(terms, line):
    assert_same_fit(fit(terms.format(1e20), DATA), fit(line, DATA), 1e-9)
    sums = [fit(terms.format(lam), DATA).ssr for lam in (0, 1e-12, 1e-6, 1, 1e20)]
    assert (np.diff(sums) > -1e-9).all()


@pytest.mark.parametrize("select", ["reml", "gcv", "cv", "aicc"])
@pytest.mark.parametrize("others", ["", " + z"])
def test_few_rows_keep_clear_of_interpolation(select, others):
    with quietly():
        edfs = [
            fit(f"s(x, K=40, select={select!r}){others}", sample(20, seed)).edf
            for seed in range(15)
        ]
    assert max(edfs) < 16
    assert np.median(edfs) < 8


@pytest.mark.parametrize("terms", TERMS)
def test_duplicated_rows_do_not_drive_the_fit_to_interpolation(terms):
    with pytest.warns(npreg.SelectionWarning, match="120 of the 240 rows"):
        result = fit(terms, pd.concat([DATA, DATA]))
    assert_close(result.fittedvalues[:120], fit(terms, DATA).fittedvalues, 0.03)


@pytest.mark.parametrize(
    "term", ["s(x, K=200, select='gcv')", "s(x, K=200) + z", "kern(x)", "lo(x)"]
)
def test_the_search_finds_the_lower_of_two_minima(term):
    random = np.random.default_rng(0)
    x = random.random(600)
    y = np.sin(6 * x) + 0.5 * np.sin(150 * x) + random.normal(0, 0.3, 600)
    assert fit(term, {"x": x, "y": y, "z": random.random(600)}).scale < 0.12


@pytest.mark.parametrize(
    "term",
    ["s(x, K=60, select='gcv')", "s(x, K=60) + z", "kern(x)", "lo(x)", "s(x, log_lam=[0, 5])"],
)
def test_the_rough_end_warns(term):
    data = DATA[:40].assign(x=np.arange(40) / 40).eval("y = sin(6 * x)")
    with quietly(), pytest.warns(npreg.SelectionWarning, match="rough end"):
        fit(term, data)


@every_term
def test_outside_the_data(terms):
    result, (low, high) = fit(terms, DATA), (DATA.x.min(), DATA.x.max())
    edges = result.predict(
        {"x": [np.nextafter(low, -1), np.nextafter(high, 2)], "z": 0.5, "g": "a"}
    )
    assert np.isfinite(edges).all()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result.get_prediction({"x": [-1, 2], "z": [-1, 2], "g": "a"}).summary_frame()
    kinds = [warning.category for warning in caught]
    assert kinds.count(npreg.ExtrapolationWarning) == 1
    assert len(kinds) == len(set(kinds))
    assert {warning.filename for warning in caught} == {__file__}


def test_new_data_errors_name_the_cause():
    x = DATA.x.to_numpy()
    result = fit("s(x) + g", DATA)
    for new, message in [
        ({"g": ["a"]}, "no column 'x'"),
        ({"x": [0.5], "g": ["d"]}, "g has the level 'd'"),
        ({"x": [np.inf], "g": ["a"]}, "x is infinite in row 0"),
        ({"x": [0.1, 0.2], "g": ["a"]}, "'g' has 1 values"),
        ([0.5], "DataFrame or a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.predict(new)


@pytest.mark.parametrize("terms", [*TERMS, "x", "lo(x, span=0.3)"])
@pytest.mark.parametrize("rows", range(6))
def test_too_few_rows(terms, rows):
    with quietly():
        try:
            result = fit(terms, DATA[:rows])
        except ValueError as error:
            assert "at least" in str(error)
            assert re.search(r"\b(x|z|model)\b", str(error))
            return
        assert np.isfinite(result.fittedvalues).all()
        assert f"{rows} of {rows} rows" in str(result.summary())


@every_term
def test_constant_predictor(terms):
    with pytest.raises(ValueError, match="at least 2 distinct values of x"):
        fit(terms, DATA.assign(x=0.1))


def test_too_much_is_refused_at_once():
    big = fit("s(x, K=10)", {"x": np.arange(1e6), "y": np.arange(1e6) % 7})
    with pytest.raises(ValueError, match=r"limit.*smoother_operator"):
        big.smoother_matrix()
    for terms in ["s(x, K=1e10)", "te(x, z, K=1000)", "s(x, K=9000) + s(z)", "C(x):C(z)"]:
        with pytest.raises(ValueError, match="limit"):
            fit(terms, DATA)


@every_term
def test_later_changes_do_not_reach_the_results(terms):
    data, power = DATA.copy(), np.array([2.0])
    formula = f"{terms} + I(w ** power[0])"
    result, untouched = fit(formula, data, weights="w"), fit(formula, DATA, weights="w")
    pd.testing.assert_frame_equal(data, DATA)
    expected = untouched.get_prediction(DATA).summary_frame()
    data.loc[:, ["x", "z", "y", "w"]] *= 2
    power[0] = 3
    result.fittedvalues.iloc[:] = 0
    assert_close(result.get_prediction(DATA).summary_frame(), expected, 1e-13)
    assert_close(result.resid, untouched.resid, 1e-13)


@pytest.mark.parametrize("term", ["s(x)", "kern(x)", "lo(x)", "s(x) + z"])
@pytest.mark.parametrize("far", [300, 1e9])
def test_one_far_x_does_not_flatten_the_rest(term, far):
    data = sample(6000).eval("y = y - cos(3 * z) - 0.5 * (g == 'b')")
    data.loc[0, "x"] = far
    with quietly():
        assert fit(term, data).resid[1:].var() < 0.095


@pytest.mark.parametrize("terms", ["s(x)", "lo(x)", "kern(x)"])
def test_duplicated_rows_in_a_glm(terms):
    data = DATA.assign(y=np.random.default_rng(1).poisson(np.exp(DATA.y)))
    with pytest.warns(npreg.SelectionWarning, match="distinct"):
        doubled = fit(terms, pd.concat([data, data]), family="poisson")
    assert doubled.edf == pytest.approx(fit(terms, data, family="poisson").edf, rel=0.05)


def test_weightless_validation_rows_are_as_if_removed():
    validation = sample(80, 3).query("0.05 < x < 0.95")
    padded = pd.concat([validation, validation[:5].assign(w=0, y=1e3)])
    clean, result = (
        fit("s(x)", DATA, weights="w", validation=rows) for rows in (validation, padded)
    )
    assert (result.edf, result.pse(padded)) == (clean.edf, clean.pse(validation))


@pytest.mark.parametrize(
    "terms", ["s(x - x.mean())", "s(x) + I(z / np.max(z)) + I(w > w.median())"]
)
def test_summaries_in_a_formula_keep_their_values(terms):
    result = fit(terms, DATA)
    for copied in (result, copy.deepcopy(result)):
        assert_close(copied.predict(DATA[:1]), result.fittedvalues[:1])
