"""A note is true, clean fits get none, and the remedy that it names runs."""

import re

import numpy as np
import pandas as pd
import pytest
from samples import fit, quietly, sample
from scipy.signal import lfilter


def text(terms, data, **options):
    with quietly():
        return " ".join(str(fit(terms, data, **options).summary()).split())


def notes(terms, data, **options):
    return text(terms, data, **options).partition("Notes:")[2]


def findings(terms, data):
    """The notes on the residuals, without the cost of testing a term of hundreds of edf."""
    with quietly():
        return " ".join(fit(terms, data).labelled_fit.notes)


def noise(n, rho=0.0, seed=1):
    return lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=n))


def series(y):
    return pd.DataFrame({"t": np.arange(len(y)), "y": y})


def wave(n, cycles):
    return np.sin(2 * np.pi * cycles * np.arange(n) / n)


@pytest.mark.parametrize("terms", ["s(t)", "lo(t)"])
@pytest.mark.parametrize("n", [200, 3000, 30_000])
def test_a_random_walk_is_noted_at_any_length_and_in_any_order(terms, n):
    found = findings(terms, series(noise(n, 1)).sample(frac=1, random_state=0))
    assert "autocorrelation along t" in found
    assert ("s() terms with fit(ar1=True)" if "lo" in terms else "use fit(ar1=True)") in found


@pytest.mark.parametrize("terms", ["s(t)", "lo(t)"])
@pytest.mark.parametrize(("n", "cycles", "sd"), [(100, 3, 0.02), (200, 10, 0.1), (1000, 50, 0.1)])
def test_the_bias_of_a_wiggly_fit_is_not_taken_for_correlated_noise(terms, n, cycles, sd):
    samples = (series(wave(n, cycles) + sd * noise(n, seed=seed)) for seed in range(1, 4))
    assert not any("autocorrelation" in findings(terms, data) for data in samples)


def test_a_missed_season_is_not_put_down_to_ar1():
    data = series(wave(240, 20) + 0.3 * noise(240))
    found = notes("s(t, df=5)", data)
    assert "cycle along t" in found and "period=" in found and "ar1" not in found
    assert not notes("s(t, df=5) + s(t, period=12)", data)


@pytest.mark.parametrize("terms", ["s(x)", "s(year) + x", "lo(x) + who"])
def test_a_panel_or_a_cross_section_sorted_by_group_is_not_told_to_use_ar1(terms):
    data = sample(400).assign(who=np.arange(400) // 8, year=np.arange(400) % 8)
    data["y"] += noise(50)[data.who]
    if "who" not in terms:
        assert "add re(who)" in notes(terms, data) and "ar1" not in notes(terms, data)
        data = data.drop(columns="who")
    found = notes(terms, data)
    assert "sorted by a group" in found and "ar1" not in found
    assert ("groups=" in found) == ("lo" not in terms)


def test_the_advice_on_autocorrelation_fits_the_model():
    data = series(noise(400, 0.8))
    assert "fit(ar1=True) in place of HC3" in notes("t", data, cov_type="HC3")
    assert not notes("t", data, ar1=True)
    assert "do not remove it" in notes("t", data, ar1=0.1)
    found = notes("np.round(y + 9) ~ t", data, family="poisson")
    assert "autocorrelation" in found and "ar1" not in found
    assert not notes("t", data, freq_weights=np.full(400, 2))


@pytest.mark.parametrize(
    "ids",
    [np.arange(600), np.arange(600) // 6, np.sort(np.random.default_rng(0).integers(0, 99, 600))],
    ids=["rows", "balanced", "unbalanced"],
)
@pytest.mark.parametrize("terms", ["s(x) + id", "s(x) + C(id % 1000 // 5)"])
def test_no_model_of_the_variance_is_advised_in_an_identifier(terms, ids):
    data = sample(600).assign(id=ids, y=noise(600) * np.linspace(1, 6, 600))
    found = notes(terms, data.sample(frac=1, random_state=0))
    assert "HC3" in found and "variance=" not in found


@pytest.mark.parametrize(
    ("terms", "column", "options"),
    [
        ("s(x)", "x", {}),
        ("lo(x) + g", "x", {}),
        ("s(x) + z", "z", {"weights": "even"}),
        ("s(x) + C(g)", "is_b", {}),
        ("s(x) + is_b", "is_b", {}),
        ("s(np.sqrt(z))", "z", {}),
        ("s(Q('x 2'))", "x", {}),
        ("s(x) + day", "rising", {"ar1": True}),
    ],
)
def test_the_advised_model_of_the_variance_runs_and_removes_the_note(terms, column, options):
    data = sample(600).eval("is_b = 1 * (g == 'b')").assign(even=2.0, rising=np.arange(600) / 600)
    data["x 2"], data["day"] = data.x, pd.date_range("2020", periods=600)
    data["y"] = noise(600) * np.exp(2 * data[column])
    found = notes(terms, data, **options)
    assert "p < 0.001" in found and ("HC3" in found) == ("ar1" not in options)
    _, advised = re.search(r"""variance=(['"])(.*?)\1\)""", found).groups()
    assert "not constant" not in notes(terms, data, variance=advised, **options)


def test_heavy_tails_get_only_remedies_that_the_model_allows():
    data = series(np.random.default_rng(0).laplace(size=600) * noise(600))
    assert re.search("family=.*robust=3", notes("t", data))
    found = notes("t", data, ar1=True)
    assert "far from normal" in found and "family=" not in found and "robust" not in found


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_overdispersion_is_noted_and_each_advised_family_removes_it(family, cov_type):
    random, data = np.random.default_rng(0), sample(500).assign(trials=20)
    data["y"] = random.negative_binomial(2, 0.3, 500)
    options = {"cov_type": cov_type}
    if family == "binomial":
        data["y"], options["weights"] = random.binomial(20, random.beta(3, 3, 500)) / 20, "trials"
    found = notes("s(x)", data, family=family, **options)
    assert "overdispersed" in found and ("too small" in found) == (cov_type != "HC3")
    assert "scale of 1" not in found
    assert "scale of 1" in notes("s(x, K=20)", data, family=family, **options)
    advised = re.findall(r"'(\w+)'", found)
    assert advised and not any(notes("s(x)", data, family=name, **options) for name in advised)


@pytest.mark.parametrize(("n", "rho"), [(300_000, 0), (2000, 0.5)])
def test_concurvity_is_noted_beside_any_other_note(n, rho):
    data = series(wave(n, 1) + noise(n, rho)).assign(v=np.arange(n) + n / 300 * noise(n, seed=2))
    assert "Concurvity" in notes("s(t) + s(v)", data)


def test_the_level_of_a_curve_is_not_concurvity():
    """Each is centred on rows other than those that it has, or that weigh in its fit."""
    data = sample(600)
    apart = data.assign(x=data.x + 3 * (data.g == "a"), y=4 * data.x + noise(600) / 3)
    assert "Concurvity" not in notes("g + s(x, by=g)", apart)
    uneven = data.assign(y=4 * data.x + data.z + np.exp(12 * (data.x - 1)) * noise(600))
    assert "Concurvity" not in notes("s(x) + s(z)", uneven, variance="x")


def test_only_a_skewed_predictor_is_called_skewed():
    even = series(wave(60_000, 1) + noise(60_000, 0.3)).assign(z=noise(60_000, seed=2))
    assert "skewed" not in notes("s(t, degree=1) + s(z, K=5)", even)
    x = np.exp(3 * noise(2000, seed=2))
    data = {"x": x, "y": np.sin(np.log(x)) + 0.1 * noise(2000)}
    assert "too skewed" in notes("s(x, degree=1)", data)


def test_the_advice_on_a_small_basis_removes_the_note():
    data = sample(600).eval("y = sin(40 * x)").assign(e=0.2 * noise(600)).eval("y = y + e")
    assert "Raise K, or leave it out" in notes("s(x, K=16)", data)
    assert not notes("s(x)", data)


@pytest.mark.parametrize(
    ("options", "fact"),
    [
        ({"offset": "z"}, "Offset: z "),
        ({"offset": np.ones(120)}, "Offset: as given"),
        ({"exposure": "w"}, "Exposure: w "),
    ],
)
def test_the_summary_names_the_offset(options, fact):
    assert fact in text("np.floor(np.exp(y)) ~ s(x)", sample(), family="poisson", **options)


def test_no_p_value_prints_as_zero():
    rows = str(fit("s(x) + g + z", sample(3000)).summary()).splitlines()
    tested = [row for row in rows if row.startswith(("s(x)", "g ", "z "))]
    assert len(tested) == 3 and all("<0.001" in row for row in tested)


def test_a_rho_at_its_bound_is_called_a_random_walk():
    data = series(noise(20_000, 1.0))
    assert "rho is all but 1" in notes("t", data, ar1=True, time="t")
    assert "rho is all but 1" not in notes("t", series(noise(2000, 0.9)), ar1=True, time="t")


def test_the_checks_count_frequencies():
    data = sample(400).assign(f=np.random.default_rng(0).integers(1, 6, 400))
    data["y"] = np.random.default_rng(1).negative_binomial(2, 0.3, 400)
    repeated = data.loc[data.index.repeat(data.f)].sample(frac=1, random_state=0, ignore_index=True)
    found = notes("x", data, family="poisson", freq_weights="f")
    assert "quasipoisson" in found and found == notes("x", repeated, family="poisson")
