"""Where values land on an axis, ours or one that already holds the same column."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from drawn import dots
from samples import assert_close, fit, sample

import npreg

DATA = sample()
TIMES = {
    "zoned hours": pd.date_range("2021-06-01", periods=120, freq="h", tz="Asia/Tokyo"),
    "zoned days": pd.date_range("2021-02-01", periods=120, tz="America/New_York"),
    "irregular": pd.Timestamp("2021", tz="Asia/Tokyo") + pd.to_timedelta(np.sort(DATA.x), "D"),
    "month ends": pd.date_range("2001", periods=120, freq="ME"),
    "business days": pd.bdate_range("2021", periods=120),
    "months": pd.period_range("2001", periods=120, freq="M"),
    "quarters": pd.period_range("1990", periods=120, freq="Q"),
}


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("terms", ["g", "C(g) + s(x)"])
def test_levels_stand_in_their_own_order(terms, ordered):
    data = DATA.assign(g=pd.Categorical(DATA.g, ["c", "a", "b"], ordered))
    result = fit(terms, data)
    panel = result.plot().axes[-1]
    for ax in (panel, result.plot_diagnostics().axes[-3]):
        assert [label.get_text() for label in ax.get_xticklabels()] == ["c", "a", "b"]
        assert np.round(dots(ax)[:, 0]).tolist() == data.g.cat.codes.tolist()
    heights = panel.lines[0].get_ydata()
    assert_close(heights[1:] - heights[0], result.params.filter(like="[T."))


@pytest.mark.filterwarnings("ignore:.*(BDay|PeriodDtype).*:FutureWarning")
@pytest.mark.parametrize(
    ("times", "by"),
    [(name, "pandas") for name in TIMES] + [(name, "matplotlib") for name in list(TIMES)[:4]],
)
@pytest.mark.parametrize("figure", ["plot", "plot_fits", "plot_weights", "surface"])
def test_times_land_on_the_users_own(times, by, figure):
    data, (_, ax) = DATA.assign(t=TIMES[times]), plt.subplots()
    data.plot(x="t", y="y", ax=ax) if by == "pandas" else ax.plot(data.t, data.y)
    theirs, formatter = ax.lines[0].get_xydata()[:, 0], ax.xaxis.get_major_formatter()
    result = fit("lo(t, z, span=0.5)" if figure == "surface" else "lo(t, span=0.5)", data)
    if figure == "plot_fits":
        npreg.plot_fits(result, ax=ax)
    elif figure == "plot_weights":
        result.plot_weights(data.t[50], ax=ax)
        assert_close(ax.lines[-1].get_xdata(), theirs[50], 1e-10)
    else:
        result.plot(ax=ax)
    assert_close(dots(ax)[:, 0], theirs, 1e-10)
    if figure != "surface":
        assert_close(ax.lines[1].get_xydata()[[0, -1], 0], theirs[[0, -1]], 1e-10)
    assert ax.xaxis.get_major_formatter() is formatter
    ax.figure.canvas.draw()


def test_a_daily_cycle_is_folded_and_labelled_by_the_local_clock():
    t = pd.date_range("2021-01-01", periods=1500, freq="5h", tz="America/New_York")
    y = np.cos(np.pi * (t.hour - 9) / 12) + np.random.default_rng(0).normal(0, 0.01, 1500)
    ax = fit("s(t, period=1)", {"t": t, "y": y}).plot().axes[0]
    (x, y), curve = dots(ax).T, ax.lines[0].get_xydata().T
    assert_close(y, np.interp(x, *curve), 0.05)
    assert "2021-01-01 09:00" in ax.format_xdata(x[np.argmax(y)] + 1e-6)


def test_a_point_without_a_zone_is_read_by_the_local_clock():
    result = fit("lo(t, span=0.5)", DATA.assign(t=TIMES["zoned hours"]))
    ax = result.plot_weights("2021-06-02 06:00").axes[0]
    assert_close(ax.lines[-1].get_xdata(), dots(ax)[30, 0], 1e-10)
