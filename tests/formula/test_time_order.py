"""ar1= with groups= and time=, against generalised least squares with the correlation in full."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from samples import assert_close, fit, sample

RHO = 0.6
STEPS = np.arange(60)
SERIES = sample(60).assign(t=STEPS).sample(frac=1, random_state=0)
PANEL = sample(60).assign(t=STEPS % 10, who=STEPS // 10).sample(frac=1, random_state=0)
PANEL = PANEL.assign(site=PANEL.who // 3, bed=PANEL.who % 3, name="p" + PANEL.who.astype(str))


def assert_gls(result, data, columns=("x",)):
    """`data` has the steps in t, and any series in who."""
    t, who = data.t.to_numpy(), np.asarray(data.get("who", 0 * data.t))
    correlation = RHO ** abs(t[:, None] - t) * (who[:, None] == who)
    expected = sm.GLS(data.y, sm.add_constant(data[list(columns)]), correlation).fit()
    assert_close(result.fittedvalues, expected.fittedvalues)
    assert result.llf == pytest.approx(expected.llf)


@pytest.mark.parametrize(
    "groups",
    [
        "who",
        "name",
        ["who"],
        ["site", "bed"],
        ("site", "bed"),
        PANEL.who.to_numpy(),
        list(PANEL.name),
        PANEL.who.sort_index(),
    ],
    ids=["numbers", "text", "list of one", "list", "tuple", "array", "list of text", "series"],
)
def test_groups_by_name_or_by_value(groups):
    assert_gls(fit("x", PANEL, ar1=RHO, groups=groups, time="t"), PANEL)


TIMES = {
    "tenths": STEPS / 10 + 1990,
    "days": pd.date_range("2021-01-01", periods=60),
    "clock change": pd.date_range("2021-03-01", periods=60, tz="Europe/Paris"),
    "months": pd.date_range("2021-01-01", periods=60, freq="MS"),
    "periods": pd.period_range("2021-01", periods=60, freq="M"),
    "durations": pd.to_timedelta(STEPS, "min"),
    "nanoseconds": pd.date_range("2021", periods=60, freq="ns"),
    "ordered": pd.Categorical.from_codes(STEPS, [f"w{i}" for i in STEPS], ordered=True),
}


@pytest.mark.parametrize("kind", TIMES)
def test_times_of_any_kind_keep_their_gaps(kind):
    data = SERIES.assign(when=TIMES[kind][SERIES.t.to_numpy()]).query("t % 11 != 3 and t != 4")
    assert_gls(fit("x", data, ar1=RHO, time="when"), data)
    assert_gls(fit("x", data, ar1=RHO, time=data.when), data)


def test_a_long_gap_in_months_is_counted_in_months():
    t = np.r_[0:30, 66:96]
    data = sample(60).assign(t=t, when=pd.date_range("2001", periods=96, freq="MS")[t])
    by_date, by_number = (fit("x", data, ar1=0.99, time=time) for time in ("when", "t"))
    assert by_date.llf == pytest.approx(by_number.llf)


def test_irregular_times_count_in_median_gaps():
    data = SERIES.assign(t=SERIES.z / np.median(np.diff(np.sort(SERIES.z))))
    assert_gls(fit("x", data, ar1=RHO, time="z"), data)


def test_levels_of_the_index_can_be_named():
    assert_gls(fit("x", PANEL.set_index(["who", "t"]), ar1=RHO, groups="who", time="t"), PANEL)


@pytest.mark.parametrize("time", ["t", PANEL.t.to_numpy()], ids=["name", "values"])
def test_rows_that_are_left_out_leave_gaps(time):
    kept, options = PANEL.z > 0.15, {"ar1": RHO, "groups": "name", "time": time}
    holed = PANEL.assign(y=PANEL.y.where(kept), name=PANEL.name.where(kept))
    assert_gls(fit("x", holed, **options), PANEL[kept])
    assert_gls(fit("x", PANEL, subset=kept, **options), PANEL[kept])
    assert_gls(fit("x", PANEL, weights=1.0 * kept, **options), PANEL[kept])


def test_an_order_beyond_doubt_is_used_unasked():
    assert_gls(fit("x + t", SERIES, ar1=RHO), SERIES, ["x", "t"])
    assert_gls(fit("x + t", PANEL, ar1=RHO, groups="who"), PANEL, ["x", "t"])
    for kind in ("months", "periods", "durations"):
        assert_gls(fit("x", SERIES.set_axis(TIMES[kind][SERIES.t]), ar1=RHO), SERIES)


@pytest.mark.parametrize(
    ("terms", "data"),
    [
        ("s(x)", SERIES),
        ("s(t)", PANEL),
        ("s(t) + name", PANEL),
        ("s(who) + C(t)", PANEL),
        ("t + rank", SERIES.assign(rank=SERIES.z.rank())),
        ("s(when)", PANEL.assign(when=TIMES["days"][PANEL.t])),
        ("s(when)", SERIES.assign(when=TIMES["days"][SERIES.t]).set_axis(TIMES["days"])),
    ],
    ids=["no time", "panel", "panel with effects", "seasons", "two grids", "dates", "two dates"],
)
def test_an_order_in_doubt_is_asked_for(terms, data):
    with pytest.raises(ValueError, match="time=.*groups="):
        fit(terms, data, ar1=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "t"}, "not so of t.*groups="),
        ({"time": "t", "groups": "site"}, "t within site"),
        ({"time": "t", "groups": "z"}, "several rows"),
        ({"time": "day"}, "no column 'day'"),
        ({"time": "t", "groups": ["who", "ward"]}, "no column 'ward'"),
        ({"time": "t", "groups": []}, "groups"),
        ({"time": ["who", "t"]}, "one column"),
        ({"time": range(59)}, "59"),
        ({"time": "name"}, "name"),
        ({"time": PANEL.z.where(PANEL.t > 0)}, "missing in row"),
        ({"time": np.r_[0:59, np.inf]}, "infinite"),
        ({"time": "t", "groups": PANEL.name.where(PANEL.t > 0)}, "missing in row"),
        ({"time": "z", "ar1": None}, "ar1=, which is not given"),
        ({"time": "z", "ar1": 1.0}, "between -1 and 1"),
        ({"time": "z", "cov_type": "HC3"}, "independent errors"),
    ],
)
def test_a_bad_order_is_explained(options, message):
    with pytest.raises(ValueError, match=message):
        fit("x", PANEL, **{"ar1": True} | options)


def test_the_summary_names_the_order():
    result = fit("x", PANEL, ar1=True, groups=["site", "bed"], time="t")
    assert "t within site, bed" in str(result.summary())
