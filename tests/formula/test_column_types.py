"""Factors, zones, and data that change after the model is made."""

import copy
import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dateutil import tz
from samples import assert_close, fit, sample

import npreg
from npreg.formula.table import Table

DATA = sample()
ORDERED = pd.Categorical(DATA.g, ["c", "a", "b"], ordered=True)


def in_arrow(values):
    return pd.arrays.ArrowExtensionArray(pa.array(values))


@pytest.mark.parametrize("values", [ORDERED, in_arrow(ORDERED), pa.array(ORDERED)])
@pytest.mark.parametrize("code", ["g", "C(g)", "C(g, Treatment)"])
def test_an_ordered_factor_keeps_its_order(values, code):
    data = {"g": values, "x": DATA.x, "y": DATA.y}
    result = copy.deepcopy(fit(f"{code} + x", data))
    coding = result._frame.recipe.codings[code]
    assert (coding.levels, coding.is_ordered) == (("c", "a", "b"), True)
    assert result.predictors[code].array.equals(ORDERED)
    assert fit("x", data, subset="g > 'c'").nobs == (DATA.g != "c").sum()


def test_an_unordered_arrow_dictionary_is_sorted():
    data = DATA.assign(g=in_arrow(pa.array(list(DATA.g)).dictionary_encode()))
    coding = fit("g", data.sort_values("y"))._frame.recipe.codings["g"]
    assert (coding.levels, coding.is_ordered) == (("a", "b", "c"), False)


@pytest.mark.parametrize("terms", ["s(k)", "te(x, k)", "lo(k)", "kern(x, k)", "s(I(k), by=g)"])
@pytest.mark.parametrize("convert", [pd.Categorical, lambda k: in_arrow(pd.Categorical(k))])
def test_a_categorical_is_not_smoothed(terms, convert):
    with pytest.raises(ValueError, match=r"k\)? is categorical.*astype\(float\)"):
        fit(terms, DATA.assign(k=convert(np.arange(120) // 6)))


@pytest.mark.parametrize(
    ("first", "second"),
    [("New York", "new  york"), ("b", "b\u00a0"), ("\u00e9", "e\u0301"), ("b", "\ufeffb")],
)
@pytest.mark.parametrize("terms", ["g", "C(g)", "s(x, by=g)"])
def test_levels_that_look_like_one_warn(terms, first, second):
    data = DATA.replace({"g": {"b": first, "c": second}})
    with pytest.warns(npreg.LevelWarning) as caught:
        npreg.smooth(f"y ~ {terms}", data)
    (warning,) = caught
    assert all(ascii(level) in str(warning.message) for level in (first, second))
    assert warning.filename == __file__
    assert len(fit("C(g, levels=['a', first, second])", data).params) == 3
    assert len(fit("g", data, subset=data.g != second).params) == 2


@pytest.mark.parametrize(
    "zone",
    [
        datetime.timezone(datetime.timedelta(hours=1), "CET"),
        datetime.timezone(datetime.timedelta(hours=-3.5), "NST"),
        tz.tzoffset(None, 19800),
        tz.gettz("Australia/Sydney"),
        tz.tzutc(),
    ],
)
@pytest.mark.parametrize("step", ["D", "31h"])
def test_any_zone_comes_back(zone, step):
    try:
        data = DATA.assign(t=pd.date_range("2021-02-01", periods=120, freq=step, tz=zone))
    except AttributeError:
        pytest.skip("this pandas cannot use this dateutil's zones")
    result = copy.deepcopy(fit("s(t)", data))
    assert list(map(str, result.predictors.t)) == list(map(str, data.t))
    for t in (data.t.dt.tz_localize(None), data.t.dt.tz_convert("Asia/Tokyo")):
        assert_close(result.predict({"t": t}), result.fittedvalues)


def hourly():
    t = pd.Series(pd.date_range("2021-02-15", "2021-11-30", freq="5h", tz="America/New_York"))
    noise = np.random.default_rng(0).normal(0, 0.1, len(t))
    clock = t.dt.tz_localize(None)
    y = np.sin(np.pi * t.dt.hour / 6) + noise
    return pd.DataFrame({"t": t, "clock": clock, "utc": t.dt.tz_convert(None), "y": y, "z": noise})


@pytest.mark.parametrize(
    ("terms", "like"),
    [
        ("s({0}, period=1)", "clock"),
        ("s({0}, period='12h')", "clock"),
        ("s({0}) + s({0}, period=7)", "clock"),
        ("te({0}, z, period=[1, None], K=6)", "clock"),
        ("s({0}, period=0.5175)", "utc"),
        ("s({0}, K=20)", "utc"),
    ],
)
def test_civil_cycles_follow_the_local_clock_and_others_elapsed_time(terms, like):
    data = hourly()
    data["z"] = data.z.to_numpy()[::-1]
    result, clean = (copy.deepcopy(fit(terms.format(name), data)) for name in ("t", like))
    assert_close(result.fittedvalues, clean.fittedvalues, 1e-6)
    assert_close(result.predict(data.assign(t=data.t.dt.tz_convert("UTC"))), result.fittedvalues)


def test_one_column_cannot_follow_two_clocks():
    with pytest.raises(ValueError, match=r"t.dt.tz_convert\('UTC'\)"):
        fit("s(t, period=1) + s(t, period=0.5175)", hourly())
    advised = fit("s(t, period=1) + s(t.dt.tz_convert('UTC'), period=0.5175)", hourly())
    assert advised.resid.std() < 0.11


@pytest.mark.parametrize("kind", ["frame", "arrays", "series", "lists", "polars"])
def test_edits_after_the_model_is_made_do_not_reach_its_fit(kind):
    data = {
        "frame": DATA.copy(),
        "arrays": {name: DATA[name].to_numpy(copy=True) for name in "xyz"},
        "series": {name: DATA[name].copy() for name in "xyz"},
        "lists": DATA.to_dict("list"),
        "polars": pl.from_pandas(DATA),
    }[kind]
    model = npreg.smooth("y ~ x", data)
    for row in range(60):
        if kind in ("frame", "polars"):
            (data.loc if kind == "frame" else data)[row, "z"] = 0.0
        else:
            data["z"][row] = 0.0
    assert_close(model.fit(variance="z").bse, fit("x", DATA, variance="z").bse, 1e-12)


@pytest.mark.skipif(pd.__version__ < "3", reason="needs copy-on-write")
def test_a_snapshot_of_a_frame_copies_nothing():
    assert np.shares_memory(Table(DATA).snapshot()["x"].to_numpy(), DATA.x.to_numpy())
