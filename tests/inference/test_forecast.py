"""Forecasts that carry an AR(1) residual forward, against statsmodels and the dense formula."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import assert_close, fit, quietly
from scipy import stats
from scipy.signal import lfilter

import npreg

N = 60
RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame({"t": range(N), "x": RANDOM.normal(size=N), "w": RANDOM.uniform(1, 3, N)})
DATA["y"] = 0.1 * DATA.t + DATA.x + lfilter([1], [1, -0.7], RANDOM.normal(size=N))
NEXT = pd.DataFrame({"t": range(N, N + 4), "x": [0.5, -1, 2, 0], "w": [1, 2, 3, 0.5]})
PANEL = DATA.assign(who=np.repeat(["b", "c", "a"], 20), t=np.r_[0:20, 5:25, 0:20])
PANEL["dose"] = PANEL.who.map({"a": 1.0, "b": 2.0, "c": 4.0})


@pytest.mark.parametrize("ar1", [True, -0.4])
def test_it_is_arimas_forecast_plus_the_error_of_the_coefficients(ar1):
    result = fit("t + x", DATA, ar1=ar1)
    model = sm.tsa.ARIMA(DATA.y, sm.add_constant(DATA[["t", "x"]]), (1, 0, 0), trend="n")
    known = model.filter([*result.params, result.rho, result.scale * (1 - result.rho**2)])
    theirs = known.get_forecast(4, exog=sm.add_constant(NEXT[["t", "x"]]))
    table = result.forecast(4, NEXT[["x"]]).summary_frame()
    assert table.index.tolist() == NEXT.t.tolist()
    assert_close(table["mean"], theirs.predicted_mean)
    sds = (table["obs_ci_upper"] - table["mean"]) / stats.t.ppf(0.975, N - 3)
    assert_close(sds**2 - table["mean_se"] ** 2, theirs.var_pred_mean, 1e-7)


@pytest.mark.parametrize("terms", ["t + x", "s(t, K=8, lam=0) + x", "s(x, K=7, lam=0)"])
def test_it_is_the_best_linear_unbiased_predictor(terms):
    """Goldberger's, from the dense covariance, with weights and a gap in the series."""
    data = DATA.drop([30, 57])
    result, both = fit(terms, data, weights="w", ar1=0.6, time="t"), pd.concat([data, NEXT])
    t, sds, old = both.t.to_numpy(), both.w.to_numpy() ** -0.5, len(data)
    noise = 0.6 ** np.abs(t - t[:, None]) * np.outer(sds, sds)
    carry = np.linalg.solve(noise[:old, :old], noise[:old, old:]).T
    with quietly():
        L = result.smoother_matrix(NEXT) + carry @ (np.eye(old) - result.smoother_matrix())
        table = result.forecast(4, NEXT).summary_frame(simultaneous=True)
    errors = np.c_[L, -np.eye(4)]
    variances = result.scale * np.diag(errors @ noise @ errors.T)
    assert_close(table["mean"], L @ data.y)
    reach = stats.t.ppf(0.975, result.df_resid) * np.sqrt(variances)
    assert_close(table["obs_ci_upper"] - table["mean"], reach, 1e-6)
    assert (table["mean_ci_upper"] > table["mean"] + 2 * table["mean_se"]).all()


def test_each_series_carries_its_own_residual():
    result = fit("t + dose", PANEL.sample(frac=1, random_state=0), ar1=0.5, groups="who")
    found = result.forecast(2).predicted_mean
    assert found.index.tolist() == [
        ("a", 20),
        ("a", 21),
        ("b", 20),
        ("b", 21),
        ("c", 25),
        ("c", 26),
    ]
    means = result.predict({"t": [20, 21, 20, 21, 25, 26], "dose": [1, 1, 2, 2, 4, 4]})
    assert_close(found, means + np.outer(result.resid[[59, 19, 39]], [0.5, 0.25]).ravel())


def test_new_data_are_matched_by_series_and_time():
    result = fit("x", PANEL, ar1=0.5, groups="who", time="t")
    new = pd.DataFrame({"who": list("aabbcc"), "t": [20, 21, 20, 21, 25, 26], "x": range(6)})
    expected = result.predict(new) + np.outer(result.resid[[59, 19, 39]], [0.5, 0.25]).ravel()
    for given in (new[::-1], new.set_index(["who", "t"]), new.iloc[[4, 0, 2, 5, 1, 3], [0, 2]]):
        assert_close(result.forecast(2, given).predicted_mean, expected)
    gap = result.forecast(2, new.assign(x=new.x.where(new.x != 2))).predicted_mean
    assert_close(gap, expected.where(new.x != 2))


GRIDS = {
    "tenths": pd.Index(np.arange(N + 3) / 10 + 1.7e6),
    "int8": pd.Index(2 * np.arange(N + 3) + 6).astype("int16"),
    "days": pd.date_range("2020-01-01", periods=N + 3, unit="s"),
    "weeks": pd.date_range("2020-01-01", periods=N + 3, freq="W"),
    "months": pd.date_range("2019-02-01", periods=N + 3, freq="MS"),
    "fifteenths": pd.date_range("2019-02-01", periods=N + 3, freq="MS") + pd.Timedelta(days=14),
    "month ends": pd.date_range("2019-01-01", periods=N + 3, freq=pd.offsets.MonthEnd()),
    "quarters": pd.date_range("2000-01-01", periods=N + 3, freq="QS"),
    "years": pd.date_range("1950-01-01", periods=N + 3, freq="YS"),
    "periods": pd.period_range("2000-01", periods=N + 3, freq="M"),
    "days as the clocks change": pd.date_range(end="2021-03-30", periods=N + 3, tz="CET"),
    "hours as the clocks change": pd.date_range(
        end="2021-03-28 04:00", periods=N + 3, freq="60min", tz="CET"
    ),
    "durations": pd.to_timedelta(np.arange(N + 3) * 15, "min"),
}


@pytest.mark.parametrize("name", GRIDS)
def test_the_grid_goes_on(name):
    times = GRIDS[name]
    data = DATA.assign(when=times[:N].astype("int8") if name == "int8" else times[:N]).drop(20)
    result = fit("when", data, ar1=0.5)
    found = pickle.loads(pickle.dumps(result)).forecast(3).predicted_mean
    if name == "tenths":
        assert_close(found.index, times[N:], 1e-12)
    else:
        assert found.index.tolist() == times[N:].tolist()
    expected = result.predict({"when": times[N:]}) + result.resid[N - 1] * 0.5 ** np.arange(1, 4)
    assert_close(found, expected, 1e-6)


def test_time_may_be_the_index_or_pass_through_expressions():
    dated = DATA.set_axis(GRIDS["months"][:N])
    result = fit("np.sqrt(t) + x", dated, ar1=0.5)
    new = NEXT[["x"]][:3].set_axis(GRIDS["months"][N:])
    found = result.forecast(3, new[::-1]).predicted_mean
    assert found.index.equals(new.index)
    assert_close(found, result.predict(NEXT[:3]) + result.resid.iloc[-1] * 0.5 ** np.arange(1, 4))


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ s(t)", {}), ("y ~ lo(t)", {}), ("w ~ t", {"family": "gamma", "link": "log"})],
)
def test_without_ar1_it_is_the_prediction(formula, options):
    result = fit(formula, DATA, **options)
    with quietly():
        expected = result.get_prediction(NEXT).summary_frame()
        for own in (result, pickle.loads(pickle.dumps(result))):
            assert_close(own.forecast(4).summary_frame(), expected)


def test_a_model_of_the_variance_scales_what_is_carried():
    result = fit("t", DATA, ar1=0.5, variance="t")
    sds = np.sqrt(result.variance_model.predict({"t": [N - 1, N]}))
    expected = result.predict(NEXT[:1]) + 0.5 * result.resid[N - 1] * sds[1] / sds[0]
    # The rows' weights are one iteration behind the variance model.
    assert_close(result.forecast(1).predicted_mean, expected, 1e-4)


@pytest.mark.parametrize(
    ("terms", "data", "options", "arguments", "message"),
    [
        ("t + x", DATA, {}, (3,), r"future values of x .*forecast\(3, newdata\)"),
        ("t + x", DATA, {}, (3, NEXT[:2]), "no row for t = 62"),
        ("t + x", DATA, {}, (3, {"x": [1, 2]}), "no row for t = 62"),
        ("t + x", DATA, {}, (2, NEXT.assign(t=60)), "more than one row"),
        ("t", DATA, {}, (0,), "steps must be a whole number"),
        ("t", DATA, {}, (1e12,), "steps must be a whole number"),
        ("x", DATA, {"time": "w"}, (1, NEXT), "even grid"),
        ("x", DATA, {"ar1": None}, (1, NEXT), "order of the rows"),
        ("x", PANEL, {"groups": "who", "time": "t"}, (1, NEXT), "column 'who'"),
    ],
)
def test_what_cannot_be_forecast_says_why(terms, data, options, arguments, message):
    result = fit(terms, data, **{"ar1": 0.5} | options)
    with pytest.raises(ValueError, match=message):
        result.forecast(*arguments)


def test_it_needs_the_rows_and_warns_of_a_spline(tmp_path):
    result = fit("s(t)", DATA, ar1=True)
    with pytest.warns(npreg.ExtrapolationWarning, match="goes on linearly"):
        result.forecast(2)
    result.save(tmp_path / "fit", data=False)
    with pytest.raises(ValueError, match="data=False"):
        npreg.load(tmp_path / "fit").forecast(2)


def test_a_column_that_has_no_course_does_not_stop_the_fit():
    data = DATA.assign(x=DATA.x.astype("float16"), items=[[0] * (t % 3) for t in DATA.t])
    with pytest.raises(ValueError, match="future values of x, items"):
        fit("t + x + items.map(len)", data, ar1=True).forecast(1)
