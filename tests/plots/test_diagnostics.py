"""Quantile residuals, their envelope, and the binned panels."""

import numpy as np
import pandas as pd
import pytest
from drawn import band, dots
from samples import assert_close, fit, sample
from scipy import stats

from npreg.plots.canvas import tail_ranks
from npreg.plots.envelope import envelope

DATA, RANDOM = sample(1600), np.random.default_rng(3)
MEAN = np.exp(np.sin(6 * DATA.x))
DATA["poisson"], DATA["nb"] = RANDOM.poisson(MEAN), RANDOM.negative_binomial(1, 1 / (1 + 3 * MEAN))
DATA["binomial"] = RANDOM.binomial(1, MEAN / 3)
DATA["tweedie"] = RANDOM.gamma(RANDOM.poisson(MEAN**0.5), MEAN**0.5)
DATA["gamma"] = RANDOM.gamma(2, MEAN)


def keeps_to_its_envelope(figure):
    residuals, (lower, upper) = dots(figure.axes[-1])[:, 1], band(figure.axes[-1]).T
    return ((lower <= residuals) & (residuals <= upper)).all()


@pytest.mark.parametrize("family", ["poisson", "nb", "binomial", "tweedie", "gamma"])
def test_a_right_family_keeps_to_the_envelope(family):
    result = fit(f"{family} ~ s(x)", DATA, family=family)
    figure, residuals = result.plot_diagnostics(), result.resid_quantile
    assert residuals.equals(result.resid_quantile) and residuals.index.equals(DATA.index)
    assert_close(dots(figure.axes[0]), np.c_[result.fittedvalues, residuals])
    assert stats.kstest(residuals, "norm").pvalue > 0.01 and keeps_to_its_envelope(figure)


def test_a_wrong_family_leaves_it():
    assert not keeps_to_its_envelope(fit("nb ~ s(x)", DATA, family="poisson").plot_diagnostics())


@pytest.mark.parametrize("form", ["exposure", "rate", "weighted"])
def test_each_residual_lies_on_its_counts_step(form):
    data = DATA.assign(k=np.random.default_rng(4).poisson(MEAN * DATA.w))
    data["y"] = data.k / data.w if form == "rate" else data.k
    options = {"exposure" if form == "exposure" else "weights": "w"}
    result = fit("s(x)", data, family="poisson", **options)
    known = stats.poisson(result.fittedvalues * (data.w if form == "rate" else 1))
    shares = (stats.norm.cdf(result.resid_quantile) - known.cdf(data.k - 1)) / known.pmf(data.k)
    assert shares.min() > 0 and shares.max() < 1 and stats.kstest(shares, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    "options", [{"weights": "w"}, {"ar1": True, "time": range(200)}, {"variance": "x"}]
)
def test_gaussian_residuals_are_pearsons(options):
    result = fit("s(x)", DATA[:200], **options)
    assert_close(result.resid_quantile, result.resid_pearson / result.scale**0.5)


@pytest.mark.parametrize("count", [20, 3000])
def test_the_envelope_holds_the_whole_of_most_samples(count):
    ranks = tail_ranks(count, 1000)
    lower, upper = envelope(ranks, count)
    samples = np.sort(np.random.default_rng(5).normal(size=(2000, count)))[:, ranks]
    assert 0.93 < ((lower < samples) & (samples < upper)).all(axis=1).mean() < 0.97


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_binned_means(family):
    result = fit(f"{family} ~ s(x)", DATA, family=family)
    ax, mean = result.plot_diagnostics().axes[-2], result.fittedvalues
    variance, centre = (mean * (1 - mean), mean) if family == "binomial" else (mean, 0 * mean)
    table = pd.DataFrame({"x": mean, "y": result.resid + centre, "v": variance, "centre": centre})
    table = table.groupby(pd.qcut(mean, 20), observed=True).mean()
    assert_close(ax.lines[0].get_xydata(), table[["x", "y"]])
    expected = np.column_stack(stats.norm(table.centre, np.sqrt(table.v / 80)).interval(0.95))
    assert_close(band(ax), expected.clip(0, 1) if family == "binomial" else expected)


@pytest.mark.parametrize("option", ["freq_weights", "weights"])
def test_a_table_of_counts_is_checked_as_its_observations(option):
    data = DATA.assign(x=DATA.x.round(1))
    table = data.groupby(["x", "binomial"]).size().reset_index(name="n")
    formula = "binomial ~ x + I(x**2) + I(x**3)"
    found = fit(formula, table, family="binomial", **{option: "n"}).plot_diagnostics()
    expected = fit(formula, data, family="binomial").plot_diagnostics()
    assert_close(*(f.axes[-2].lines[0].get_xydata() for f in (found, expected)), 1e-6)
    assert len(dots(found.axes[0])) == len(data) and keeps_to_its_envelope(found)
