"""What `plot` draws, against the public tables."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from drawn import band, bands, dots, ends, entries, names, overprints, painted, rules
from matplotlib.colors import to_rgb
from samples import assert_close, fit, sample
from scipy import stats

DATA = sample(400)
RANDOM = np.random.default_rng(1)
DATA["count"] = RANDOM.poisson(np.exp(DATA.y / 2))
DATA["won"] = RANDOM.random(400) < stats.logistic.cdf(DATA.y)


def along(ax, name="x"):
    return pd.DataFrame({name: ax.lines[0].get_xdata()})


@pytest.mark.parametrize("rows", [4000, 30_000])
def test_the_band_sets_the_axis(rows):
    data = sample(rows)
    result = fit("s(x) + s(z)", data.assign(y=data.y + np.random.default_rng(2).normal(0, 9, rows)))
    for ax in result.plot().axes:
        (low, high), drawn = ax.get_ylim(), band(ax)
        assert low < drawn.min() and drawn.max() < high and np.ptp(drawn) > 0.55 * (high - low)
        assert rules(ax) == [0] and len(ax.collections) == 2
        assert ax.get_xlim()[0] < 0.01 and ax.get_xlim()[1] > 0.99
    if rows == 4000:
        assert_close(dots(ax)[:, 1], result.partial_residuals("s(z)"))


def test_one_scale_holds_every_panel():
    result = fit("s(x) + s(z) + g", DATA)
    own = np.array([ax.get_ylim() for ax in result.plot().axes])
    shared = {ax.get_ylim() for ax in result.plot(sharey=True).axes}
    assert len(np.unique(own)) == 6 and shared == {(own.min(), own.max())}


@pytest.mark.parametrize(
    ("response", "family", "name"), [("won", "binomial", "odds"), ("count", "poisson", "rate")]
)
def test_ratios(response, family, name):
    result = fit(f"{response} ~ s(x) + g", DATA, family=family)
    curve, levels = result.plot(exponentiate=True).axes
    table = result.partial_values("s(x)", along(curve))
    assert_close(curve.lines[0].get_ydata(), np.exp(table["mean"]))
    assert_close(band(curve), np.exp(ends(table)))
    assert_close(levels.lines[0].get_ydata(), np.exp([0, *result.params[1:]]))
    bars = np.array(levels.collections[0].get_segments())[1:, :, 1]
    assert_close(bars, np.exp(ends(result.partial_values("g", {"g": ["b", "c"]}))))
    for ax in (curve, levels):
        assert ax.get_yscale() == "log" and rules(ax) == [1] and "1" in names(ax.yaxis)
        assert ax.get_ylabel().startswith(f"{name} ratio") and len(names(ax.yaxis)) >= 3
    asked = result.plot("s(x)", exponentiate=True, residuals=True).axes[0]
    assert_close(dots(asked)[:, 1], np.exp(result.partial_residuals("s(x)")))
    assert len(curve.collections) == 1


@pytest.mark.parametrize("terms", ["s(x)", "lo(x, degree=2)", "s(x) + g", "lo(x) + re(g)"])
def test_slopes(terms):
    result = fit(terms, DATA)
    (ax,) = result.plot(deriv=1).axes
    table = result.partial_values(result.terms.index[0], along(ax), deriv=1)
    assert_close(ax.lines[0].get_ydata(), table["mean"])
    assert_close(band(ax), ends(table))
    assert rules(ax) == [0] and len(ax.collections) == 1 and "slope" in ax.get_ylabel()


def test_the_slope_of_a_lone_term_is_that_of_the_mean():
    result = fit("count ~ s(x)", DATA, family="poisson")
    ax = result.plot(deriv=1).axes[0]
    assert_close(ax.lines[0].get_ydata(), result.predict(along(ax), 1))


@pytest.mark.parametrize(("formula", "family"), [("y ~ s(x)", None), ("count ~ s(x)", "poisson")])
def test_the_band_for_observations(formula, family):
    result = fit(formula, DATA, family=family)
    ax = result.plot(obs=True, alpha=0.2).axes[0]
    table = result.get_prediction(along(ax)).summary_frame(0.2)
    assert_close(band(ax), ends(table))
    assert_close(band(ax, 1), ends(table, "obs"))


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("s(x) + s(z)", {"obs": True}, "one predictor"),
        ("s(x)", {"obs": True, "deriv": 1}, "not for a slope"),
        ("s(x)", {"exponentiate": True}, "not identity"),
        ("s(x)", {"se": True}, "surface"),
        ("s(x)", {"deriv": 0.5}, "whole number"),
        ("te(x, z) + g", {"deriv": 1}, "plot_effect"),
        ("s(x)", {"term": "s(z)"}, "no panel"),
        ("s(x)", {"ax": "left"}, "Axes"),
    ],
)
def test_refusals_leave_no_figure(terms, options, message):
    with pytest.raises(ValueError, match=message):
        fit(terms, DATA).plot(**options)
    assert not plt.get_fignums()


def test_an_array_of_axes():
    result, (figure, axes) = fit("s(x) + s(z) + g", DATA), plt.subplots(2, 2)
    size = figure.get_size_inches().tolist()
    assert result.plot(ax=axes) is figure and figure.get_size_inches().tolist() == size
    assert [ax.get_xlabel() for ax in axes.flat] == ["x", "z", "g", ""]


def test_overlaid_fits_follow_the_cycle_and_are_named():
    ax = plt.subplots()[1]
    ax.set_prop_cycle(color=["red", "green"])
    fit("s(x)", DATA).plot(ax=ax, label="_$a$")
    fit("lo(x)", DATA).plot(ax=ax, label="local")
    fit("x", DATA).plot(ax=ax, color="black")
    colours = [to_rgb(name) for name in ("red", "green", "black")]
    assert [to_rgb(line.get_color()) for line in ax.lines] == colours
    assert [tuple(drawn.get_facecolor()[0][:3]) for drawn in bands(ax)] == colours
    assert entries(ax) == ["\u200b_\\$a\\$", "local"]


def test_label_still_picks_a_term():
    (ax,) = fit("s(x) + s(z)", DATA).plot(label="s(z)").axes
    assert ax.get_xlabel() == "z" and ax.get_legend() is None


@pytest.mark.parametrize("years", [1, 10])
def test_a_year_has_twelve_months(years):
    month = 1 + np.arange(400) % (12 * years)
    result = fit("s(month, period=12)", DATA.assign(month=month, y=DATA.y + np.sin(month / 1.91)))
    ax = result.plot().axes[0]
    assert_close(ax.get_xlim(), [0.5, 12.5])
    assert set(names(ax.xaxis)) <= set(map(str, range(1, 13)))
    assert_close(ax.lines[0].get_ydata(), result.predict(along(ax, "month")))
    assert_close(dots(ax)[:, 0], 1 + (month - 1) % 12)
    assert ("folded" in ax.get_xlabel()) == (years > 1)


def test_long_names_neither_crush_nor_overprint():
    long = {k: f"Department of {k} and Regional Development Services" for k in "abc"}
    data = DATA.assign(g=DATA.g.map(long), x=1e5 + 8e5 * DATA.x)
    result = fit("g + s(x, by=g) + s(z)", data)
    for figure in (result.plot(), result.plot_diagnostics()):
        assert not any(overprints(axis) for ax in figure.axes for axis in (ax.xaxis, ax.yaxis))
        assert min(ax.bbox.width for ax in figure.axes) > 3 * figure.dpi
        assert list(long.values()) in [names(ax.yaxis) for ax in figure.axes]
    narrow = plt.subplots(figsize=(2.5, 2))[1]
    fit("s(x)", data).plot(ax=narrow)
    assert not overprints(narrow.xaxis) and len(names(narrow.xaxis)) >= 2


@pytest.mark.parametrize("ordered", [False, True])
def test_many_levels_are_a_horizontal_dot_plot(ordered):
    levels = [f"county {i:02}" for i in range(50)]
    data = DATA.assign(g=pd.Categorical.from_codes(np.arange(400) % 50, levels, ordered))
    ax = fit("g", data).plot().axes[0]
    means = data.groupby("g", observed=True).y.mean()
    means = means if ordered else means.sort_values(ascending=False)
    assert names(ax.yaxis) == list(means.index) and ax.yaxis_inverted() and not overprints(ax.yaxis)
    assert_close(ax.lines[0].get_xydata(), np.c_[means, range(50)])
    assert np.array(means.index)[np.round(dots(ax)[:, 1]).astype(int)].tolist() == list(data.g)
    fit("g", data.assign(y=-data.y)).plot(ax=ax)
    assert names(ax.yaxis) == list(means.index)
    assert_close(ax.lines[1].get_xdata(), -means)


def test_a_hundred_thousand_levels_are_ranked():
    data = sample(200_000).assign(g=np.arange(200_000) % 100_000)
    result = fit("C(g) + x", data)
    ax = result.plot("C(g)").axes[0]
    effects, ranks = ax.lines[0].get_data()
    expected = np.sort(np.append(result.params.filter(like="C(g)"), 0))[::-1]
    assert len(ranks) == 300 and ranks[[0, -1]].tolist() == [0, 99_999]
    assert_close(effects, expected[ranks])
    assert "100,000 levels" in ax.get_ylabel() and len(names(ax.yaxis)) == 2
    (line,) = (line for line in str(result.summary()).splitlines() if "Observations" in line)
    assert "200000 of 200000 rows" in line and "Residual sd:" in line and len(line) == 78


def test_the_summary_widens_for_long_names():
    result = fit("g + s(x, by=g)", DATA.assign(g=DATA.g + " long name of a level" * 2))
    lines = str(result.summary()).splitlines()
    for name in [*result.params.index, *result.terms.index]:
        (line,) = (line for line in lines if line.startswith(name))
        assert len(line) == len(lines[1]) and line[-1].isdigit()


def test_a_surface_paints_no_peak_in_a_gap():
    data = sample(400)
    radius = np.hypot(data.x - 0.5, data.z - 0.5)
    data = data.assign(y=np.exp(-30 * radius**2) + data.y / 1000)[radius > 0.1]
    result = fit("te(x, z, K=12)", data)
    assert result.predict({"x": [0.5], "z": [0.5]})[0] > 1.2 * data.y.max()
    ax = result.plot().axes[0]
    inner = data[["x", "z"]].query("0.02 < x < 0.98 and 0.02 < z < 0.98")
    levels, found = ax.collections[0].levels, painted(ax, inner.to_numpy())
    assert painted(ax, [[0.5, 0.5]]) == -1 and (found >= 0).all()
    middles = (levels[found] + levels[found + 1]) / 2
    assert np.abs(middles - result.predict(inner)).max() < 0.6 * np.diff(levels).max()
    assert_close(dots(ax), data[["x", "z"]])


def test_a_designed_predictor_leaves_no_stripes():
    ax = fit("te(x, z)", DATA.assign(z=np.round(DATA.z * 3))).plot().axes[0]
    assert (painted(ax, [[0.5, 0.5], [0.5, 1.5], [0.5, 2.5]]) >= 0).all()


def test_the_map_of_the_standard_error_and_of_ratios():
    result = fit("count ~ te(x, z) + g", DATA, family="poisson")
    ratios, errors = result.plot("te(x, z)", se=True, exponentiate=True).axes[:2]
    inner = DATA[["x", "z"]].query("0.02 < x < 0.98 and 0.02 < z < 0.98")
    table = result.partial_values("te(x, z)", inner)
    for ax, expected in [(ratios, np.exp(table["mean"])), (errors, table["mean_se"])]:
        found = painted(ax, inner.to_numpy())
        assert (found == np.searchsorted(ax.collections[0].levels, expected) - 1).mean() > 0.98
    assert ratios.collections[0].norm(1.0) == pytest.approx(0.5)
    ratios.figure.canvas.draw()


@pytest.mark.parametrize("backend", ["module://matplotlib_inline.backend_inline", "inline", "agg"])
def test_a_notebook_that_shows_the_value_has_nothing_left_to_show(backend, monkeypatch):
    figure = fit("s(x)", DATA).plot()
    assert type(figure) is plt.Figure and plt.gcf() is figure
    monkeypatch.setattr(plt, "get_backend", lambda: backend)
    assert figure._repr_mimebundle_(include=None, exclude=None) is None
    assert bool(plt.get_fignums()) == (backend == "agg")
    monkeypatch.undo()
    assert pickle.loads(pickle.dumps(figure)).axes[0].get_xlabel() == "x"
