"""Summaries and plots."""

import csv
import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import QuadMesh
from samples import MCYCLE, TERMS, assert_close, fit, sample
from statsmodels.iolib.summary import Summary

import npreg

DATA = sample()
ODD_NAMES = ["<b>", "a_b & 5%", "$x^$", "=1+1"]


def drawn(figure):
    figure.canvas.draw()
    return figure


@pytest.mark.parametrize(
    "terms", [*TERMS, "x + g", "s(x, by=w)", "lo(x, z, w)", "s(x, period=0.5) + x"]
)
def test_every_model_has_a_summary_and_plots(terms):
    result = fit(terms, DATA)
    summary = result.summary()
    assert isinstance(summary, Summary)
    assert max(map(len, str(summary).splitlines())) == 78
    assert all(label in str(summary) for label in result.terms.index)
    assert "<table" in summary._repr_html_()
    figures = [result.plot(), result.plot(simultaneous=True), result.plot_diagnostics()]
    figures += [result.plot_weights(DATA[:1])] + (
        [result.plot_selection()] if result.smooths else []
    )
    for figure in figures:
        assert drawn(figure).axes[0].get_xlabel() and figure.axes[0].get_ylabel()


def test_plot_draws_the_public_table_on_the_given_axes():
    result, (figure, ax) = fit("accel ~ s(times)", MCYCLE), plt.subplots()
    assert result.plot(ax=ax) is figure
    x, y = ax.lines[0].get_data()
    assert_close(y, result.predict({"times": x}))
    assert_close(ax.collections[1].get_offsets(), MCYCLE)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("times", "accel")
    with pytest.raises(ValueError, match="2 panels"):
        fit("s(x) + s(z)", DATA).plot(ax=ax)


def test_selection_plot_marks_the_choice():
    result = fit("accel ~ s(times, K=40, select='gcv')", MCYCLE)
    assert_close(result.plot_selection().axes[0].lines[1].get_xydata()[0], [result.edf, result.gcv])


def test_surface_is_masked_far_from_the_data():
    ax = fit("lo(x, z, span=0.5)", DATA.query("x + z < 1.1")).plot().axes[0]
    corners = np.vstack([path.vertices for path in ax.collections[0].get_paths()])
    assert 1.1 < corners.sum(axis=1).max() < 1.3


def test_dates_get_a_date_axis():
    data = DATA.assign(x=pd.Timestamp("2001-01-01", tz="UTC") + pd.to_timedelta(DATA.x * 3000, "D"))
    result = fit("lo(x)", data)
    for figure in (result.plot(), npreg.plot_fits(result), result.plot_weights(data.x[0])):
        assert "2004" in [label.get_text() for label in drawn(figure).axes[0].get_xticklabels()]


def test_many_rows_are_drawn_as_a_density():
    ax = fit("s(x)", sample(30_000)).plot().axes[0]
    assert [int(c.get_array().sum()) for c in ax.collections if isinstance(c, QuadMesh)] == [30_000]


def test_plot_fits_overlays_each_fit():
    fits = [fit(terms, DATA) for terms in ("x + I(x**2)", "s(x)", "kern(x)")]
    ax = npreg.plot_fits(*fits).axes[0]
    for line, result in zip(ax.lines, fits, strict=True):
        assert_close(line.get_ydata(), result.predict({"x": line.get_xdata()}))
    with pytest.raises(ValueError, match="same predictor"):
        npreg.plot_fits(fits[1], fit("s(z)", DATA))


@pytest.mark.parametrize("name", ODD_NAMES)
def test_text_stays_text(name):
    data = DATA.rename(columns={"x": name + " ", "y": name}).replace({"g": {"b": name}})
    data["g"] = pd.Categorical(data.g, ["a", name, "c"])
    result = fit(f"Q({name!r}) ~ g + s(Q({name + ' '!r}), by=g)", data)
    summary = result.summary()
    assert name in str(summary)
    assert "<b>" not in summary.as_html()
    escaped = [r"\textless{}b\textgreater{}", r"a\_b \& 5\%", r"\$x\textasciicircum{}\$", "=1+1"]
    assert escaped[ODD_NAMES.index(name)] in summary.as_latex()
    cells = [cell for row in csv.reader(io.StringIO(summary.as_csv())) for cell in row]
    assert not any(cell.startswith("=") for cell in cells)
    assert name in [cell.removeprefix("'") for cell in cells]
    # As mathematics, "$x^$" would fail to draw.
    for figure in (result.plot(), result.plot_diagnostics(), result.plot_selection()):
        labels = [text for ax in drawn(figure).axes for text in (ax.get_xlabel(), ax.get_title())]
        assert any(name in label.replace(r"\$", "$") for label in labels)
