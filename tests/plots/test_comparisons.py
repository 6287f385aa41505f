"""Figures of several curves: groups, their differences, fits, and weights."""

import numpy as np
import pandas as pd
import pytest
from drawn import band, bands, dots, ends, entries, names, rules
from matplotlib.colors import to_rgb
from samples import assert_close, fit, sample

import npreg

DATA = sample(300)
DATA["y"] += 2 * (DATA.g == "c") * np.maximum(DATA.x - 0.5, 0)


@pytest.fixture(scope="module")
def result():
    return fit("g + s(x, by=g) + s(z)", DATA)


@pytest.mark.parametrize("options", [{}, {"deriv": 1}, {"at": {"z": 0.2}, "simultaneous": True}])
def test_effects_are_overlaid(result, options):
    (ax,) = result.plot_effect("x", "g", **options).axes
    for i, (_, own) in enumerate(result.get_effect("x", "g", **options).groupby("g")):
        assert_close(ax.lines[i].get_xydata(), own[["x", "mean"]])
        assert_close(band(ax, i), ends(own))
        assert to_rgb(ax.lines[i].get_color()) == to_rgb(f"C{i}")
    assert entries(ax) == list("abc") and ax.get_legend().get_title().get_text() == "g"
    assert rules(ax) == [0] * ("deriv" in options)


def test_the_effect_of_a_factor_is_a_dot_for_each_level():
    data = DATA.assign(h=np.arange(300) % 4, g=DATA.g.replace("a", "$x^$"))
    ax = fit("g * C(h)", data).plot_effect("h", by="g", color=["r", "g", "b"]).axes[0]
    assert names(ax.xaxis) == list("0123") and entries(ax) == [r"\$x^\$", "b", "c"]
    for line, (_, own), colour in zip(ax.lines, data.groupby("g"), "rgb", strict=True):
        assert_close(line.get_ydata(), own.groupby("h").y.mean())
        assert np.round(line.get_xdata()).tolist() == [0, 1, 2, 3] and line.get_color() == colour


def test_many_curves_have_their_own_colours_and_no_bands():
    ax = fit("s(x) + C(h)", DATA.assign(h=np.arange(300) % 14)).plot_effect("x", "h").axes[0]
    assert len({to_rgb(line.get_color()) for line in ax.lines[:14]}) == 14 and not bands(ax)


def test_an_effect_over_dates():
    days = pd.Timestamp("2001", tz="UTC") + pd.to_timedelta(DATA.x * 3000, "D")
    ax = fit("s(x) + g", DATA.assign(x=days)).plot_effect("x", deriv=1).axes[0]
    assert "2004" in names(ax.xaxis) and ax.get_ylabel() == "slope of y, per day"


def test_a_contrast_marks_where_its_simultaneous_band_leaves_out_zero(result):
    ax = result.plot_contrast("x", "g", ("c", "a")).axes[0]
    table = result.get_effect("x", "g", levels=("c", "a"), simultaneous=True)
    assert_close(ax.lines[0].get_xydata(), table[["x", "mean"]])
    assert_close(band(ax), ends(table))
    marked = ax.lines[-2].get_ydata() == 0
    assert (marked == (ends(table).prod(axis=1) > 0)).all() and 0 < marked.mean() < 1
    assert rules(ax) == [0] and "c \N{MINUS SIGN} a" in ax.get_ylabel()


def test_fits_have_bands_and_their_own_data():
    halves = [DATA[DATA.g == "a"], DATA[DATA.g != "a"]]
    fits = [fit("s(x)", half) for half in halves]
    ax = npreg.plot_fits(*fits, alpha=0.1).axes[0]
    for i, (own, half) in enumerate(zip(fits, halves)):
        prediction = own.get_prediction({"x": ax.lines[i].get_xdata()})
        assert_close(band(ax, i), prediction.conf_int(0.1))
        assert_close(dots(ax, i), half[["x", "y"]])
        assert tuple(ax.collections[2 + i].get_facecolor()[0][:3]) == to_rgb(f"C{i}")
    shared = npreg.plot_fits(fits[0], fit("lo(x)", halves[0]), bands=False).axes[0]
    assert len(shared.collections) == 1


@pytest.mark.parametrize("wrap", [list, np.array, lambda x: {"x": x}])
def test_weights_at_several_points(wrap):
    result, points = fit("lo(x, span=0.2)", DATA), [0.1, 0.5, 0.9]
    ax, strip = result.plot_weights(wrap(points)).axes
    for row, drawn in zip(result.smoother_matrix({"x": points}), strip.collections, strict=True):
        x, weights = np.array(drawn.get_segments())[:, 1].T
        assert_close(weights, pd.Series(row, DATA.x)[x])
        assert weights.sum() == pytest.approx(1, abs=1e-3)
    assert entries(ax) == ["fit", "x = 0.1", "x = 0.5", "x = 0.9"]
    marks = [line.get_ydata()[0] for line in ax.lines if line.get_marker() == "o"]
    assert_close(marks, result.predict({"x": points}))


def test_points_on_a_surface_have_a_panel_each():
    result, points = fit("lo(x, z)", DATA), [[0.2, 0.3], [0.8, 0.6]]
    axes = result.plot_weights(points).axes[:2]
    assert [ax.lines[0].get_xydata()[0].tolist() for ax in axes] == points
    assert axes[1].get_title() == "at x = 0.8, z = 0.6"
    with pytest.raises(ValueError, match="a value for each"):
        result.plot_weights([0.2, 0.3, 0.4])
    with pytest.raises(ValueError, match="1 to 9 points"):
        result.plot_weights(DATA)
