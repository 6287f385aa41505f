"""Each allowance that simulation set, with a seeded study that fails without it."""

import numpy as np
import pytest
from samples import assert_close, fit, quietly, sample
from scipy import stats
from scipy.interpolate import BSpline
from scipy.special import expit

import npreg
from npreg.fitting.pirls import Pirls
from npreg.inference import adaptation
from npreg.splines.basis import Basis


def samples(count, n, curve):
    random = np.random.default_rng(0)
    for _ in range(count):
        x = random.random(n)
        yield {"x": x, "y": random.normal(curve(x), 0.3)}


def test_the_band_of_a_selected_bandwidth_covers():
    """It covers 92% without the allowance for selection, and 91% without that for bias."""
    grid, covered = np.linspace(0.05, 0.95, 19), []
    truth = np.sin(2 * np.pi * grid)
    with quietly():
        for data in samples(200, 60, lambda x: np.sin(2 * np.pi * x)):
            band = fit("kern(x)", data).get_prediction({"x": grid}).conf_int()
            covered.append((band.lower < truth) & (truth < band.upper))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(("terms", "ratio"), [("kern(x)", 0.5), ("lo(x, z)", 0.5**0.5)])
def test_a_band_covers_at_the_bias_of_the_best_bandwidth(terms, ratio):
    """For a local line in d predictors, the squared bias there is d / 4 of the variance."""
    result, reaches = fit(terms, sample(300)), []
    for is_corrected in (False, True):
        table = result.get_prediction(sample(300)[:1], bias_corrected=is_corrected).summary_frame()
        reaches.append((table.mean_ci_upper[0] - table["mean"][0]) / table.mean_se[0])
    critical = stats.norm.ppf(0.975) * reaches[0] / reaches[1]
    assert stats.foldnorm(ratio).cdf(critical) == pytest.approx(0.95, abs=1e-3)


def test_anova_keeps_its_size_against_a_selected_spline():
    with quietly():
        pvalues = [
            npreg.anova(fit("1", data), fit("s(x, select='gcv')", data)).pvalue.iloc[1]
            for data in samples(200, 80, np.zeros_like)
        ]
    assert 0.02 <= np.mean(np.less(pvalues, 0.05)) <= 0.08


def test_a_selected_local_terms_test_keeps_its_size():
    with quietly():
        pvalues = [fit("lo(x)", d).terms.pvalue.iloc[0] for d in samples(200, 80, np.zeros_like)]
    assert 0.02 <= np.mean(np.less(pvalues, 0.05)) <= 0.08


@pytest.mark.parametrize("terms", ["s(x, df=8)", "lo(x, span=0.3)", "kern(x, h=0.05)"])
def test_the_p_value_at_a_fixed_smoothing_is_that_of_the_exact_distribution(terms):
    """Of the ratio of residual sums of squares. It is too large without Satterthwaite's share."""
    random, data = np.random.default_rng(0), sample(100)
    data["y"] = random.normal(size=100) + 0.55 * np.sin(8 * data.x)
    flat, curve = fit("1", data), fit(terms, data)
    noise = random.normal(size=(100, 40_000))
    ratios = noise.var(axis=0) / np.mean((noise - curve.smoother_matrix() @ noise) ** 2, axis=0)
    exact = np.mean(ratios > flat.ssr / curve.ssr)
    assert 0.005 < exact < 0.1
    assert npreg.anova(flat, curve).pvalue.iloc[1] == pytest.approx(exact, rel=0.15)


@pytest.mark.parametrize(
    ("terms", "K"),
    [("s(x, K={}, df=8)", 300), ("s(x, K={}, df=8)", 1200), ("s(x, K={}, df=8) + z", 300)],
)
def test_a_splines_p_value_does_not_jump_with_its_basis(terms, K):
    data = sample(2000)
    data["y"] = np.random.default_rng(1).normal(size=2000) + 0.1 * np.sin(8 * data.x)
    small, below, above = (fit(terms.format(k), data).terms.pvalue.iloc[0] for k in (60, K, K + 1))
    assert 0.005 < below < 0.5
    assert above == pytest.approx(below, rel=0.005)
    assert above == pytest.approx(small, rel=0.05)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("s(x)", {}),
        ("s(x) + te(t, z) + g", {"cov_type": "HC3"}),
        ("s(t)", {}),
        ("s(t)", {"ar1": True}),
        ("s(x)", {"variance": "s(z)"}),
        ("n ~ s(x) + g", {"family": "negative_binomial"}),
        ("n ~ s(x) + g", {"family": "poisson", "exposure": "w"}),
    ],
)
def test_the_summary_of_a_spline_model_fits_no_smooth(terms, options, monkeypatch):
    """The null deviance with an offset or AR(1) errors takes a fit of the intercept alone. Only an
    interaction beside its own main effects is tested in another fit."""
    data = sample(200).assign(t=np.arange(200), n=lambda d: np.floor(np.exp(d.y + 1)))
    result, fitted, start = fit(terms, data, **options), [], Pirls.__init__

    def record(self, fitters, *args, **options):
        fitted.extend((f.problem.smooths, list(f.problem.parametric.names)) for f in fitters)
        start(self, fitters, *args, **options)

    monkeypatch.setattr(Pirls, "__init__", record)
    result.summary()
    assert fitted == [((), ["Intercept"])] * bool({"ar1", "exposure"} & set(options))


def test_the_bands_of_a_learned_curve_cover(monkeypatch):
    """Pointwise for the curve and its slope, then simultaneous for both."""
    grid = np.linspace(0.05, 0.95, 19)
    truths = expit(12 * grid - 5), 12 * expit(12 * grid - 5) * expit(5 - 12 * grid)

    def coverage():
        found = []
        for data in samples(150, 100, lambda x: 2 * expit(12 * x - 5)):
            result = fit("s(x)", data)
            for is_whole, deriv in np.ndindex(2, 2):
                band = result.get_prediction({"x": grid}, deriv).conf_int(simultaneous=is_whole)
                inside = (band.lower < 2 * truths[deriv]) & (2 * truths[deriv] < band.upper)
                found.append(inside.all() if is_whole else inside.mean())
        return np.reshape(found, (-1, 4)).mean(axis=0)

    with quietly():
        counted = coverage()
        monkeypatch.setattr(adaptation, "ADAPTATION_DF", 0)
        uncounted = coverage()
    assert counted.min() >= 0.93 and counted.max() < 0.995
    assert uncounted[1] < 0.92 and uncounted[3] < 0.85


@pytest.mark.parametrize("count", [3, 400], ids=["few points", "many points"])
@pytest.mark.parametrize("others", ["", " + C(level)"], ids=["alone", "beside a wide factor"])
@pytest.mark.parametrize("deriv", [0, 1])
def test_learning_counts_the_expected_squared_bias_again(others, count, deriv):
    data = sample(400).assign(level=np.arange(400) % 40)
    result, new = fit(f"s(x){others}", data), data[:count]
    term = result.smooths["s(x)"]
    splines = BSpline(Basis(np.asarray(term.knots), 3).padded_knots(3), np.eye(term.K), 3)
    levels = np.eye(40)[data.level, 1 : 40 if others else 1]
    X, at = np.c_[splines(data.x), levels], np.c_[splines(data.x, deriv), levels * (1 - deriv)]
    S = np.pad(term.lam * term.penalty_matrix.toarray(), (0, levels.shape[1]))
    V = np.linalg.inv(X.T @ X + S)
    V = result.scale * (V + adaptation.ADAPTATION_DF / (1 + term.edf) * V @ S @ V)
    expected = at[:count] @ V @ at[:count].T
    found = result.get_prediction(new, {"x": 1} if deriv else 0)
    assert_close(found.se_mean, np.sqrt(expected.diagonal()))
    assert_close(found.banded.covariance(np.arange(3)), expected[:3, :3])


def test_the_band_of_a_straight_line_is_that_of_least_squares():
    x = np.linspace(0, 1, 200)
    data = {"x": x, "y": x + 0.3 * (-1) ** np.arange(200)}
    with quietly():
        curve, line = (fit(terms, data).get_prediction().se_mean for terms in ("s(x)", "x"))
    assert_close(curve, line, 1e-3)
