"""Families, links, exposures and frequencies, as a user meets them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from samples import assert_close, fit, quietly, sample
from scipy import stats

from npreg.likelihoods.registry import LINKS

families = sm.families


def responses(n=150, seed=0):
    data, random = sample(n, seed), np.random.default_rng(seed + 100)
    mean = np.exp(1 + 0.7 * np.sin(5 * data.x) + 0.3 * data.z)
    return data.assign(
        count=random.poisson(mean),
        spread=random.negative_binomial(3, 3 / (3 + mean)),
        amount=random.gamma(8, mean / 8),
        claims=random.gamma(random.poisson(np.sqrt(mean)), np.sqrt(mean)),
        event=random.binomial(1, mean / (3 + mean)),
        f=random.integers(1, 4, n),
        time=random.uniform(0.5, 3, n),
    )


DATA = responses()
REPEATED = DATA.loc[DATA.index.repeat(DATA.f)].reset_index(drop=True)

GLMS = [
    ("amount", "gaussian", families.Gaussian, ["log", "inverse"]),
    ("event", "binomial", families.Binomial, ["logit", "probit", "cloglog", "loglog", "cauchit"]),
    ("event", "quasibinomial", families.Binomial, ["probit"]),
    ("count", "poisson", families.Poisson, ["log", "sqrt", "identity"]),
    ("spread", "quasipoisson", families.Poisson, ["log"]),
    ("amount", "gamma", families.Gamma, ["log", "identity", "inverse"]),
    ("amount", "inverse_gaussian", families.InverseGaussian, ["log", "inverse_squared"]),
]


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
@pytest.mark.parametrize(
    ("y", "name", "family", "link"), [(*rest, link) for *rest, links in GLMS for link in links]
)
def test_link_exposure_and_frequencies_against_glm(y, name, family, link):
    formula, exposure = f"{y} ~ x + z + g", DATA.time if link == "log" else None
    options = {"exposure": exposure, "freq_weights": DATA.f}
    ours = fit(formula, DATA, family=name, link=link, **options)
    model = smf.glm(formula, DATA, family=family(getattr(families.links, LINKS[link])()), **options)
    start = 0.95 * ours.params[model.exog_names].to_numpy()  # its own can leave a link's range
    theirs = model.fit(
        start, scale="X2" if "quasi" in name else None, tol=1e-13, tol_criterion="params"
    )
    assert np.abs((ours.params - theirs.params) / theirs.bse).max() < 1e-4
    assert_close(ours.bse[theirs.bse.index], theirs.bse, 1e-5)
    assert ours.deviance == pytest.approx(theirs.deviance, rel=1e-9)
    assert ours.null_deviance == pytest.approx(theirs.null_deviance, rel=1e-7)
    assert (ours.scale, ours.df_resid) == pytest.approx((theirs.scale, theirs.df_resid), rel=1e-5)
    if name in ("binomial", "poisson"):
        assert (ours.llf, ours.aic) == pytest.approx((theirs.llf, theirs.aic), rel=1e-9)


def test_exposure_is_a_log_offset_on_new_data_too():
    exposed = fit("count ~ s(x)", DATA, family="poisson", exposure="time")
    shifted = fit("count ~ s(x)", DATA, family="poisson", offset=np.log(DATA.time))
    new = {"x": [0.2, 0.7], "time": [1.0, 40.0]}
    expected = shifted.predict(new, offset=np.log(new["time"]))
    assert_close(exposed.predict(new), expected)
    assert_close(exposed.predict({"x": new["x"]}, exposure=new["time"]), expected)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {"weights": "w"}),
        ("y ~ s(x, K=15, lam=0.01)", {"weights": "w"}),
        ("y ~ s(x, K=10, lam=0.01) + s(z, K=8, lam=0.1) + g", {}),
        ("y ~ te(x, z, K=5, lam=0.01)", {}),
        ("y ~ lo(x, span=0.3)", {"weights": "w"}),
        ("y ~ lo(x, z, span=0.4)", {}),
        ("y ~ lo(x, span=0.3, robust=2)", {}),
        ("y ~ kern(x, h=0.06)", {"weights": "w"}),
        ("y ~ lo(x, span=0.4) + s(z, K=8, lam=0.1)", {}),
        ("count ~ s(x, K=15, lam=0.01)", {"family": "poisson", "exposure": "time"}),
        ("count ~ kern(x, h=0.1)", {"family": "poisson"}),
        ("event ~ lo(x, span=0.6)", {"family": "binomial"}),
        ("amount ~ s(x, K=15, lam=0.01)", {"family": "gamma", "link": "log", "weights": "w"}),
        ("spread ~ x + z", {"family": "negative_binomial"}),
        ("claims ~ x + z", {"family": "tweedie"}),
    ],
)
def test_frequencies_are_repeated_rows(formula, options, cov_type):
    short = fit(formula, DATA, freq_weights="f", cov_type=cov_type, **options)
    long = fit(formula, REPEATED, cov_type=cov_type, **options)
    ours, theirs = (f.get_prediction(DATA.head(20)).summary_frame() for f in (short, long))
    for column in theirs:
        assert_close(ours[column], theirs[column], 1e-6)
    for name in ("edf", "df_resid", "scale", "deviance", "llf", "aic", "bic", "gcv", "cv"):
        assert getattr(short, name) == pytest.approx(getattr(long, name), rel=1e-6), name
    assert short.rsquared_adj == pytest.approx(long.rsquared_adj, rel=1e-6)
    assert_close(short.terms.statistic, long.terms.statistic, 1e-5)


@pytest.mark.parametrize(
    "term",
    ["s(x, K=15)", "s(x, K=15, select='gcv')", "s(x, K=15, select='cv')", "lo(x)", "kern(x)"],
)
def test_frequencies_choose_the_smoothing_of_repeated_rows(term):
    """Few rows are repeated, so that they are not taken for copies made by mistake."""
    data = DATA.assign(f=1 + (DATA.index % 15 == 0))
    short = fit(term, data, freq_weights="f")
    long = fit(term, data.loc[data.index.repeat(data.f)].reset_index(drop=True))
    assert short.edf == pytest.approx(long.edf, rel=1e-4)
    assert_close(short.fittedvalues, long.predict(data), 1e-5)


def test_a_frequency_of_zero_leaves_the_row_out():
    kept = DATA.f > 1
    ours = fit("s(x, K=12)", DATA, freq_weights=1 * kept)
    assert_close(ours.fittedvalues, fit("s(x, K=12)", DATA[kept]).fittedvalues)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poison"}, "family must be .*'poisson'"),
        ({"family": 3}, "family must be"),
        ({"family": 0}, "family must be"),
        (
            {"family": "poisson", "link": "logit"},
            "link of the Poisson family must be one of .*'sqrt'",
        ),
        ({"family": "poisson", "link": 1}, "must be one of"),
        ({"family": families.Poisson(), "link": "log"}, "has its own link"),
        ({"family": "poisson", "link": "sqrt", "exposure": "time"}, "needs the log link"),
        ({"exposure": "time"}, "needs the log link"),
        ({"family": "poisson", "exposure": DATA.time - 1}, "exposure must be above 0"),
        ({"family": "poisson", "exposure": [1.0, 2.0]}, "exposure"),
        ({"freq_weights": "w"}, "freq_weights must be whole numbers"),
        ({"freq_weights": -DATA.f}, "freq_weights"),
        ({"freq_weights": "f", "ar1": True}, "freq_weights"),
        ({"family": "gamma"}, "must be above 0"),
        ({"family": "binomial"}, "must lie from 0 to 1"),
    ],
)
def test_errors(options, message):
    with pytest.raises(ValueError, match=message):
        fit("count ~ x", DATA, **options)


def test_tweedie_recovers_its_power_and_covers_its_zeros():
    data = responses(2000)
    curve, flat = (fit(f"claims ~ {terms}", data, family="tweedie") for terms in ("s(x) + z", "1"))
    assert curve.family_params["power"] == pytest.approx(1.5, abs=0.05)
    assert curve.aic < flat.aic
    band = curve.get_prediction().summary_frame()
    assert (data.claims == 0).mean() > 0.1
    assert data.claims.between(band.obs_ci_lower, band.obs_ci_upper).mean() > 0.95


def test_inverse_gaussian_intervals_miss_evenly():
    random = np.random.default_rng(0)
    x = random.random(3000)
    y = random.wald(np.exp(1 + x), 2)
    result = fit("x", {"x": x, "y": y}, family="inverse_gaussian", link="log")
    band = result.get_prediction().summary_frame(alpha=0.2)
    missed = (y < band.obs_ci_lower).mean(), (y > band.obs_ci_upper).mean()
    assert missed == pytest.approx((0.1, 0.1), abs=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_a_further_term_never_lowers_the_gamma_likelihood(seed):
    data = sample(1000, seed)
    data["y"] = np.exp(data.x + np.random.default_rng(seed).normal(0, 1.5, 1000))
    small, large = (fit(terms, data, family="gamma", link="log") for terms in ("x", "x + z"))
    assert large.llf >= small.llf


def test_aic_charges_for_each_variance():
    data = sample(400).assign(level=np.arange(400) % 20)
    result = fit("x", data, variance="C(level)")
    assert result.aic / 2 + result.llf == pytest.approx(2 + 20 - 1)


def test_large_poisson_counts_get_poisson_errors_from_a_negative_binomial():
    data = DATA.assign(y=np.random.default_rng(1).poisson(1e6 * np.exp(DATA.x)))
    wide, plain = (fit("x", data, family=name) for name in ("negative_binomial", "poisson"))
    assert 0.999 < wide.bse["x"] / plain.bse["x"] < 1.2


@pytest.mark.parametrize(
    ("y", "family"), [("spread", families.Poisson), ("event", families.Binomial)]
)
def test_a_subclass_fits_as_its_parent(y, family):
    own = type("Own", (family,), {})
    child, parent = (fit(f"{y} ~ x", DATA, family=kind()) for kind in (own, family))
    assert child.scale == 1
    assert_close(child.bse, parent.bse)


def test_shares_that_are_not_counts_have_their_scale_estimated():
    mean = 1 / (1 + np.exp(1 - DATA.x))
    data = DATA.assign(y=np.random.default_rng(0).beta(100 * mean, 100 * (1 - mean)))
    with quietly():
        result = fit("x", data, family="binomial")
    assert_close(
        result.bse, smf.glm("y ~ x", data, family=families.Binomial()).fit(scale="X2").bse, 1e-5
    )


@pytest.mark.parametrize("term", ["s(x, K=15, select='cv')", "kern(x)"])
def test_the_layout_of_trials_does_not_change_the_curve(term):
    first, second = (fit(term, data, family="binomial", weights="w") for data in trials())
    band = first.get_prediction()
    assert np.abs((second.predict(trials()[0]) - band.predicted_mean) / band.se_mean).max() < 0.01


def test_the_layout_of_trials_changes_a_span_by_under_one_row():
    """A span counts whole rows, so that the two layouts are searched on different steps."""
    first, second = (fit("lo(x)", data, family="binomial", weights="w") for data in trials())
    assert first.span.item() == pytest.approx(second.span.item(), abs=1 / 40)


def trials():
    """The same trials, as shares and as weighted outcomes."""
    x = np.arange(40.0)
    wins = np.random.default_rng(0).binomial(100, 0.5 + 0.3 * np.sin(x / 4))
    shares = pd.DataFrame({"x": x, "y": wins / 100, "w": 100})
    outcomes = pd.concat(
        [shares.assign(y=1, w=wins), shares.assign(y=0, w=100 - wins)], ignore_index=True
    )
    return shares, outcomes


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_a_rate_with_its_exposure_as_weight_has_the_likelihood_of_the_count(family):
    data = DATA.assign(rate=DATA.spread / DATA.time)
    with quietly():
        counts = fit("spread ~ x + z", data, family=family, exposure="time")
        rates = fit("rate ~ x + z", data, family=family, weights="time")
    if family == "poisson":
        assert rates.llf == pytest.approx(counts.llf, rel=1e-9)
    alpha = rates.family_params.get("alpha", 1e-9)
    size, mean = data.time / alpha, data.time * rates.fittedvalues
    expected = stats.nbinom.logpmf(data.spread, size, size / (size + mean)).sum()
    assert rates.llf == pytest.approx(expected, rel=1e-6)


def test_no_exposure_predicts_no_events():
    result = fit("count ~ s(x)", DATA, family="poisson", exposure="time")
    assert result.predict(DATA.head(3).assign(time=0.0)).tolist() == [0, 0, 0]


@pytest.mark.parametrize("term", ["kern(x)", "lo(x)"])
def test_a_local_term_recovers_the_negative_binomial(term):
    result = fit(f"spread ~ {term} + z", responses(1500), family="negative_binomial")
    assert result.converged and result.family_params["alpha"] == pytest.approx(1 / 3, abs=0.06)


def test_gamma_intervals_follow_the_bulk_and_not_a_few_huge_values():
    data = responses(2000)
    data.loc[:3, "amount"] *= 40
    with quietly():
        result = fit("amount ~ s(x) + z", data, family="gamma", link="log")
    band = result.get_prediction().summary_frame(alpha=0.5)
    assert result.scale > 4 / 8  # the bulk has 1 / 8
    assert 0.5 < data.amount.between(*band.values.T[-2:]).mean() < 0.7


def test_quasipoisson_intervals_for_amounts_hold_their_zeros():
    data = responses(3000)
    with quietly():
        band = (
            fit("claims ~ s(x) + z", data, family="quasipoisson").get_prediction().summary_frame()
        )
    assert (data.claims == 0).mean() > 0.1
    assert (data.claims < band.obs_ci_lower).mean() < 0.03
    assert (data.claims > band.obs_ci_upper).mean() == pytest.approx(0.025, abs=0.01)


@pytest.mark.parametrize("terms", ["s(x)", "s(x) + s(z)", "te(x, z)", "g + s(x, by=g)"])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_overdispersion_is_not_drawn_as_signal(terms, family):
    data, random = sample(300).assign(n=400), np.random.default_rng(5)
    chance = 0.1 + 0.3 * data.x
    share = random.binomial(400, random.beta(8 * chance, 8 * (1 - chance))) / 400
    result = fit(terms, data.assign(y=share), family=family, weights="n")
    # A fit of p free parameters has a squared error of p / n of the noise's.
    assert np.mean((result.fittedvalues - chance) ** 2) < 15 / 300 * np.var(share - chance)


@pytest.mark.parametrize(("y", "family"), [("count", "poisson"), ("event", "binomial")])
def test_clean_counts_are_smoothed_at_the_scale_1(y, family):
    left_open, given = (fit(f"{y} ~ s(x{K}) + z", DATA, family=family) for K in (", p=2", ", K=40"))
    assert_close(left_open.fittedvalues, given.fittedvalues, 1e-6)


def test_a_wiggly_signal_in_large_counts_is_not_taken_for_dispersion():
    x = np.arange(2000) / 2000
    mean = np.exp(6 + np.sin(120 * x))
    y = np.random.default_rng(0).poisson(mean)
    result = fit("s(x)", {"x": x, "y": y}, family="poisson")
    assert np.mean((result.fittedvalues - mean) ** 2 / mean) < 0.25
