"""The scaled t and the quantile, which outliers must not pull; and the units of a beta."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from samples import MCYCLE, assert_close, quietly, sample
from scipy import special, stats

import npreg
from npreg.data.chunk import Chunk
from npreg.data.ranks import Sample
from npreg.likelihoods.likelihood import Information
from npreg.likelihoods.registry import resolve

both = pytest.mark.parametrize("family", ["t", "quantile"])


def fit(terms, data, family="quantile", q=None, **options):
    return npreg.smooth(f"y ~ {terms}", data, family=family, **options).fit(q=q)


def widening(n, seed):
    """With a function for its true quantiles."""
    random = np.random.default_rng(seed)
    x, noise = random.random(n), stats.gamma(4)
    middle, spread = np.sin(5 * x), 0.05 + 0.3 * x
    data = pd.DataFrame({"x": x, "y": middle + spread * noise.rvs(n, random)})
    return data, lambda q: middle + spread * noise.ppf(q)


def test_quantiles_of_counted_values_are_those_of_the_values_repeated():
    random, levels = np.random.default_rng(0), np.linspace(0, 1, 23)
    values, counts = random.normal(size=15), random.integers(1, 5, 15)
    assert_close(
        Sample(values, counts).quantiles(levels), np.quantile(values.repeat(counts), levels)
    )


def test_the_quantile_score_is_the_slope_of_a_rounded_pinball_loss():
    random = np.random.default_rng(0)
    y, eta, weights = *random.normal(size=(2, 30)), random.uniform(0.5, 2, 30)
    likelihood = replace(resolve("quantile"), width=0.4, tilt=0.8, density=0.3)

    def linearised(at, own=likelihood):
        (working,), deviance = own.linearise(Chunk({}, y, weights), [at], Information.OBSERVED)
        return working, working.weights * (working.response - at), deviance

    working, score, _ = linearised(eta)
    slopes = [(linearised(eta - h)[2] - linearised(eta + h)[2]) / 4e-6 for h in 1e-6 * np.eye(30)]
    assert_close(score, slopes, 1e-7)
    curvature = (linearised(eta - 1e-5)[1] - linearised(eta + 1e-5)[1]) / 2e-5
    assert_close(working.weights, np.maximum(curvature, 1e-3 * weights), 1e-6)
    errors, sharp = (y - eta) * weights**0.5, replace(likelihood, width=1e-9)
    pinball = (errors * (0.8 - (errors < 0))).sum()
    assert linearised(eta, sharp)[2] == pytest.approx(2 * pinball / 0.3, rel=1e-6)


@both
@pytest.mark.parametrize("terms", ["s(x) + s(z) + g", "s(x, K=12) + z + g"])
@pytest.mark.parametrize("size", [8, 1e6])
def test_outliers_do_not_pull(family, terms, size):
    data = sample(400)
    dirty = data.assign(y=data.y + size * (data.index % 20 == 0))
    clean, found = (fit(terms, own, family) for own in (data, dirty))
    assert found.converged and (found.fittedvalues - clean.fittedvalues).std() < 0.05


@both
def test_a_tall_narrow_peak_is_not_taken_for_outliers(family):
    random = np.random.default_rng(0)
    x = random.random(1000)
    truth = 30 * np.exp(-(((x - 0.4) / 0.015) ** 2))
    found = fit("s(x)", {"x": x, "y": truth + random.standard_t(3, 1000)}, family)
    assert np.abs(found.fittedvalues - truth).max() < 3


@pytest.mark.parametrize("family", ["t", "quantile", "beta"])
def test_units_order_and_frequencies_change_nothing(family):
    data = sample(200)
    data = data.assign(y=special.expit(data.y), times=1 + data.index % 3)
    first, scale, level = fit("s(x) + z", data, family, weights="w"), 1.0, 0.0
    if family != "beta":
        scale, level = 1e-6, 1.0
    other = data.assign(x=data.x * 1e9, y=data.y * scale + level, w=data.w * 1000)
    second = fit("s(x) + z", other.sample(frac=1, random_state=0), family, weights="w")
    assert_close((second.fittedvalues.sort_index() - level) / scale, first.fittedvalues, 1e-4)
    assert_close(second.bse["z"] / scale, first.bse["z"], 1e-3)
    counted = fit("x + z", data, family, freq_weights="times")
    repeated = fit("x + z", data.loc[data.index.repeat(data.times)], family)
    assert_close(counted.params, repeated.params, 1e-5)
    assert_close(counted.bse, repeated.bse, 1e-5)


@both
@pytest.mark.parametrize("slope", [0, 2])
def test_a_perfect_fit_is_reproduced(family, slope):
    data = sample().assign(y=lambda table: 3 + slope * table.x)
    with quietly():
        result = fit("s(x)", data, family)
        assert "s(x)" in str(result.summary())
    assert_close(result.fittedvalues, data.y, 1e-5)


def test_a_t_with_most_responses_tied_is_refused():
    data = sample().assign(y=lambda table: table.y * (table.index % 10 == 0))
    with pytest.raises(ValueError, match="90% of the responses can be fitted exactly"):
        fit("s(x)", data, "t")


def test_a_t_has_its_own_likelihood_and_band():
    data = sample().assign(y=lambda table: table.y + stats.t(3).rvs(120, 0))
    result = fit("s(x) + z", data, "t")
    known = stats.t(result.family_params["df"], result.fittedvalues, result.family_params["sigma"])
    assert result.llf == pytest.approx(known.logpdf(data.y).sum())
    assert result.aic == pytest.approx(2 * (result.edf + 1) - 2 * result.llf)
    band = result.get_prediction().conf_int(obs=True)
    assert 0.95 < (known.cdf(band.upper) - known.cdf(band.lower)).mean() < 0.96


@pytest.mark.parametrize("q", [0.1, 0.5, 0.9])
def test_a_line_is_near_to_plain_quantile_regression(q):
    data = sample(2000).assign(y=lambda table: table.x + stats.gamma(4).rvs(2000, 0))
    ours, theirs = fit("x", data, q=q), smf.quantreg("y ~ x", data).fit(q)
    assert (np.abs(ours.params - theirs.params) < theirs.bse).all()
    exact = (q * (1 - q) / 2000 * 12) ** 0.5 / stats.gamma(4).pdf(stats.gamma(4).ppf(q))
    assert ours.bse["x"] == pytest.approx(exact, rel=0.2)


def test_quantiles_have_their_shares_below_and_their_bands_cover():
    below, covered = [], []
    for seed in range(25):
        data, truth = widening(500, seed)
        fresh = widening(2000, 100 + seed)[0]
        with quietly():
            result = fit("s(x)", data, q=[0.1, 0.5, 0.9])
            below.append(result.predict(fresh).gt(fresh.y, axis=0).mean())
        bands = result.get_prediction().conf_int()
        covered.append(
            [(bands[q].lower < truth(q)) & (truth(q) < bands[q].upper) for q in result.fits]
        )
    assert_close(np.mean(below, axis=0), [0.1, 0.5, 0.9], 0.015)
    assert 0.93 < np.mean(covered) < 0.985


def test_quantiles_never_cross():
    result = npreg.smooth("accel ~ s(times)", MCYCLE, family="quantile").fit(
        q=[0.5, 0.45, 0.55, 0.9]
    )
    grid = np.linspace(-200, 300, 501)
    with quietly():
        apart = np.transpose([own.predict(grid) for own in result.fits.values()])
        found, bands = result.predict(grid), result.get_prediction(grid)
    assert (np.diff(apart) < 0).any() and list(found) == [0.45, 0.5, 0.55, 0.9]
    assert_close(found, np.sort(apart))
    assert_close(bands.predicted_mean, found)
    effect = result.get_effect("times").pivot(index="times", columns="q", values="mean")
    for table in (result.fittedvalues, effect, bands.conf_int().xs("lower", axis=1, level=1)):
        assert (np.diff(table) >= 0).all()


@pytest.mark.parametrize("data", [True, False])
def test_several_quantiles_are_saved(data, tmp_path):
    table = sample()
    result = fit("s(x) + g", table, q=[0.25, 0.75])
    result.save(tmp_path / "fit", data=data)
    for loaded in (npreg.load(tmp_path / "fit"), pickle.loads(pickle.dumps(result))):
        assert str(loaded.summary()) == str(result.summary())
        found, expected = (own.get_prediction(table).summary_frame() for own in (loaded, result))
        assert_close(found, expected)


def test_several_quantiles_are_each_the_fit_of_one():
    data = sample()
    several, one = fit("s(x) + g", data, q=[0.25, 0.75]), fit("s(x) + g", data, q=0.75)
    assert_close(several.params[0.75], one.params)
    assert_close(several.get_margeff().margeff[0.75], one.get_margeff().margeff)
    sides = data[:3], data[:3].assign(g="a")
    assert_close(several.contrast(*sides).se_mean[0.75], one.contrast(*sides).se_mean)
    with pytest.raises(AttributeError, match=r"fits\[0.25\].terms"):
        _ = several.terms
    with pytest.raises(ValueError, match="does not model the whole distribution"):
        one.simulate()


@pytest.mark.parametrize(
    ("family", "q", "message"),
    [
        ("quantile", 90, "strictly between 0 and 1"),
        ("quantile", [0.5, 1], "strictly between 0 and 1"),
        ("quantile", 0.999, "at least 1,000 rows"),
        ("quantile", [], "q"),
        ("t", 0.5, "q= is for family='quantile'"),
    ],
)
def test_a_bad_quantile_is_refused(family, q, message):
    with pytest.raises(ValueError, match=message):
        fit("s(x)", sample(), family, q)


@pytest.mark.parametrize("seed", range(4))
def test_an_upper_quantile_of_mostly_zeros(seed):
    """Exponential amounts, where a share from 5% to 35% of the rows have any."""
    random = np.random.default_rng(seed)
    x = random.random(3000)
    share = 0.05 + 0.3 * x
    data = pd.DataFrame(
        {"x": x, "y": random.exponential(size=3000) * (random.random(3000) < share)}
    )
    found = npreg.smooth("y ~ s(x)", data, family="quantile").fit(q=0.95)
    assert np.abs(found.fittedvalues - np.log(share / 0.05)).mean() < 0.25
    assert "have the same response" in " ".join(str(found.summary()).split())

    def loss(gaps):
        return np.sum(gaps * (0.95 - (gaps < 0)))

    constant = data.y - np.quantile(data.y, 0.95, method="inverted_cdf")
    assert found.rsquared == pytest.approx(1 - loss(found.resid) / loss(constant))


def test_ratings_with_one_median_do_not_differ():
    counts = {"a": [30, 150, 20, 500, 100], "b": [60, 260, 20, 420, 40]}
    rows = [(g, y) for g, own in counts.items() for y in np.repeat(np.arange(1, 6), own)]
    found = npreg.smooth("y ~ g", pd.DataFrame(rows, columns=["g", "y"]), family="quantile").fit()
    assert found.pvalues["g[T.b]"] > 0.05
    assert np.abs(found.fittedvalues - 4).max() < 0.25


@pytest.mark.parametrize("q", [0.5, 0.9])
def test_bands_mostly_cover_a_quantile_that_is_cut_off_at_zero(q):
    grid, covered = np.linspace(0.03, 0.97, 24), []
    truth = np.maximum(4 * grid - 2.8 + special.ndtri(q), 0)
    for random in map(np.random.default_rng, range(25)):
        x = random.beta(1, 1.5, 600)
        data = {"x": x, "y": np.maximum(4 * x - 2.8 + random.normal(size=600), 0)}
        with quietly():
            found = npreg.smooth("y ~ s(x)", data, family="quantile").fit(q=q)
            low, high = np.asarray(found.get_prediction({"x": grid}).conf_int()).T
        covered.append((low <= truth) & (truth <= high))
    assert np.mean(covered) > 0.8
