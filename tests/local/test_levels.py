"""by= on lo and kern."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import textbook
from samples import assert_close, fit, quietly, sample
from scipy.special import expit

import npreg
from npreg.fitting.backfitting import additive

R = json.loads((Path(__file__).parents[1] / "reference" / "levels.json").read_text())
RANDOM = np.random.default_rng(3)
DATA = sample(240)
DATA["y"] += (DATA.g == "c") * (RANDOM.normal(0, 0.6, 240) - np.sin(6 * DATA.x))
DATA["event"] = RANDOM.random(240) < expit(1.5 * np.sin(6 * DATA.x))
DATA["count"] = RANDOM.poisson(DATA.w * np.exp(1 + np.sin(6 * DATA.x)))
DATA["size"] = RANDOM.gamma(4, np.exp(np.sin(6 * DATA.x)) / 4)
DATA["times"] = RANDOM.integers(1, 4, 240)
NEW = pd.DataFrame({"x": np.linspace(0.2, 0.8, 12), "z": 0.5, "g": list("cab") * 4})


def label_of(result, level):
    return next(label for label in result.smooths if label.endswith(f"={level}]"))


@pytest.mark.parametrize("case", R["cases"])
def test_each_level_is_rs_loess_on_its_rows(case):
    options = f"span={case['span']}, degree={case['degree']}, robust={3 * case['robust']}"
    formula = f"{case['y']} ~ lo({', '.join(case['x'])}, by={case['by']}, {options})"
    data = pd.DataFrame(R["data"][case["data"]])
    result = fit(formula, data, weights="w" if case["weighted"] else None)
    assert_close(result.fittedvalues, case["fitted"])
    if not case["robust"]:
        assert_close(result.terms["edf"] + 1, case["trace"])


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ lo(x{})", {}),
        ("y ~ lo(x{}, degree=2, select='aicc')", {"weights": "w"}),
        ("y ~ lo(x{}, df=5)", {"offset": "z"}),
        ("y ~ lo(x{}, k=25)", {"freq_weights": "times"}),
        ("y ~ lo(x{}, robust=3)", {}),
        ("y ~ lo(x, z{}, grid=[0.3, 0.5, 0.9])", {"cov_type": "HC3"}),
        ("y ~ kern(x{})", {}),
        ("y ~ kern(x{}, select='plugin')", {}),
        ("y ~ kern(x, z{}, h=[0.1, 0.3])", {}),
        ("event ~ lo(x{})", {"family": "binomial"}),
        ("count ~ kern(x{})", {"family": "poisson", "exposure": "w"}),
        ("size ~ lo(x{}, select='gcv')", {"family": "gamma", "link": "log"}),
    ],
)
def test_alone_each_level_is_the_fit_of_its_rows(formula, options):
    new, tolerance = NEW.assign(w=1.0), 1e-5 if "family" in options else 1e-8
    with quietly():
        result = fit(formula.format(", by=g"), DATA, **options)
        parts = {g: fit(formula.format(""), rows, **options) for g, rows in DATA.groupby("g")}
    widths = [width for part in parts.values() for width in (*part.span, *part.bandwidth)]
    assert_close([*result.span, *result.bandwidth], widths)
    assert_close(result.df_resid, sum(part.df_resid for part in parts.values()), tolerance)
    for level, part in parts.items():
        rows, own, label = DATA.g == level, new[new.g == level], label_of(result, level)
        for name in ("fittedvalues", "leverage", "resid_loo", "robustness_weights"):
            assert_close(getattr(result, name)[rows], getattr(part, name), tolerance)
        assert_close(result.terms.loc[label], part.terms.iloc[0], 10 * tolerance)
        assert_close(
            result.predict_term(label, own), part.predict_term(part.terms.index[0], own), tolerance
        )
        ratio = 1 if "cov_type" in options else np.sqrt(result.scale / part.scale)
        for deriv in (0, {"x": 1}):
            ours, theirs = result.get_prediction(new, deriv), part.get_prediction(own, deriv)
            assert_close(ours.predicted_mean[own.index], theirs.predicted_mean, tolerance)
            assert_close(ours.se_mean[own.index], theirs.se_mean * ratio, tolerance)
        searched = result.selection[result.selection["term"].str.startswith(label)]
        assert_close(searched["score"], part.selection["score"])


def level_smoothers(spans, weights, at=DATA):
    rows = np.zeros((len(at), len(DATA)))
    for level, span in zip("abc", spans):
        own, asked = (DATA.g == level).to_numpy(), (at.g == level).to_numpy()
        x, points = DATA[["x"]].to_numpy()[own], at[["x"]].to_numpy()[asked]
        rows[np.ix_(asked, own)] = textbook.loess_smoother(x, points, span, 1, weights=weights[own])
    return rows


@pytest.mark.parametrize("others", ["", "g + ", "0 + g + ", "C(g, Sum) + "])
def test_alone_the_parameters_are_the_means_of_the_levels_fits(others):
    result, w = fit(f"{others}lo(x, by=g, span=[0.3, 0.5, 0.9])", DATA, weights="w"), DATA.w.values
    S = level_smoothers([0.3, 0.5, 0.9], w)
    assert_close(result.smoother_matrix(), S)
    assert_close(result.smoother_matrix(NEW), level_smoothers([0.3, 0.5, 0.9], w, NEW))
    assert_close(result.smoother_operator().T @ DATA.z.values, S.T @ DATA.z)
    X = smf.ols(f"y ~ {others.removesuffix(' + ') or 'g'}", DATA).exog
    L = np.linalg.solve(X.T * w @ X, X.T * w) @ S
    covariance = result.scale * (L / w) @ L.T
    assert_close(result.params, L @ DATA.y)
    assert_close(result.cov_params(), covariance)
    if others == "g + ":
        effect = result.partial_values("g", {"g": ["b", "c"]})
        assert_close(effect["mean_se"] ** 2, covariance.diagonal()[1:])
        total = result.params["Intercept"] + result.predict_term("g") + result.predict_term("lo(x)")
        assert_close(total, result.fittedvalues)


def test_beside_other_terms_it_solves_the_backfitting_equations():
    result, w = (
        fit("lo(x, by=g, span=[0.3, 0.5, 0.9]) + lo(z, span=0.6)", DATA, weights="w"),
        DATA.w,
    )
    w, z, groups = w.to_numpy(), DATA[["z"]].to_numpy(), pd.get_dummies(DATA.g).to_numpy(float)
    lines = np.c_[groups, groups * DATA[["x"]].to_numpy()]

    def hat(X):
        return textbook.penalised_hat(X, 0, np.diag(w))

    by_level = (np.eye(240) - hat(lines)) @ level_smoothers([0.3, 0.5, 0.9], w)
    other = (np.eye(240) - hat(np.c_[0 * z + 1, z])) @ textbook.loess_smoother(
        z, z, 0.6, 1, weights=w
    )
    S = textbook.backfitted([hat(np.c_[lines, z]), by_level, other]).sum(axis=0)
    assert_close(result.fittedvalues, S @ DATA.y)
    assert_close(result.smoother_matrix(), S)
    assert_close(result.predict(DATA), S @ DATA.y)
    assert_close(result.get_prediction(DATA).se_mean ** 2, result.scale * S**2 @ (1 / w))
    assert_close(result.smoother_operator().T @ w, S.T @ w)
    assert_close(result.terms["edf"].sum() + 3, S.trace())
    assert result.aliased == []
    for level in "abc":
        curve = result.predict_term(f"lo(x)[g={level}]")
        assert (curve[DATA.g != level] == 0).all() and abs(curve @ w) < 1e-8


def test_the_proxy_is_near_the_exact_inference(monkeypatch):
    data, terms = sample(900), "lo(x, by=g, span=[0.3, 0.5, 0.9]) + lo(z, span=0.6) + w"

    def answers():
        result = fit(terms, data)
        curve = result.partial_values("lo(x)[g=a]", NEW[NEW.g == "a"])["mean_se"]
        return result.terms["edf"], result.bse, result.get_prediction(data).se_mean, curve

    exact = answers()
    monkeypatch.setattr(additive, "EXACT_BACKFIT_ROWS", 0)
    for approximate, wanted in zip(answers(), exact):
        np.testing.assert_allclose(approximate, wanted, rtol=0.1)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ lo(x, by=g) + s(z)", {}),
        ("y ~ lo(x, by=g) + kern(z, by=g)", {"cov_type": "HC3"}),
        ("y ~ lo(x, z, by=g, k=40) + w", {}),
        ("y ~ lo(x, by=g, robust=2) + lo(z)", {}),
        ("y ~ lo(x, by=g)", {"variance": "g"}),
        ("y ~ s(x)", {"variance": "lo(z, by=g, span=0.9)"}),
        ("y ~ kern(x, by=g)", {"validation": sample(90, seed=5)}),
        ("event ~ lo(x, by=g, df=4) + z", {"family": "binomial"}),
        ("count ~ lo(x, by=g)", {"family": "negative_binomial"}),
        ("count ~ kern(x, by=g) + z", {"family": "tweedie"}),
        ("size ~ lo(x, by=g, select='gcv') + z", {"family": "gamma", "link": "log"}),
    ],
)
def test_the_results_agree_with_each_other_and_with_a_saved_copy(formula, options):
    with quietly():
        result = fit(formula, DATA, **options)
        copy = pickle.loads(pickle.dumps(result))
    assert result.converged and result.terms["pvalue"].between(0, 1).all()
    assert_close(result.predict(DATA), result.fittedvalues, 1e-6)
    assert str(copy.summary()) == str(result.summary())
    new = NEW.assign(w=1.0)
    for corrected in (False, True):
        with quietly():
            ours, theirs = (r.get_prediction(new, 0, corrected) for r in (result, copy))
        assert_close(ours.conf_int(simultaneous=True), theirs.conf_int(simultaneous=True), 1e-6)


def test_beside_other_terms_each_level_has_its_own_span_and_test():
    data = sample(900)
    data["y"] += (data.g == "a") * np.sin(25 * data.x) - (data.g == "c") * np.sin(6 * data.x)
    result = fit("lo(x, by=g) + s(z)", data)
    assert result.span.is_monotonic_increasing and result.span.is_unique
    assert (result.terms["pvalue"] < 0.01).tolist() == [True, True, False, True]
    assert npreg.anova(fit("g + lo(x) + s(z)", data), result)["pvalue"].iloc[-1] < 1e-6
    for label, span in result.span.items():
        line = next(line for line in str(result.summary()).splitlines() if line.startswith(label))
        assert f"span={span:.4g}" in line


def test_robust_backfitting_rejects_each_levels_outliers():
    data = sample(300)
    wild = data.assign(y=data.y + 30 * (np.arange(300) % 25 == 0))
    terms = "lo(x, by=g, span=0.4, robust=4) + lo(z, span=0.6)"
    result = fit(terms, wild)
    assert (result.robustness_weights[::25] == 0).all()
    clean = fit(terms, data[wild.y == data.y])
    assert (result.fittedvalues - clean.fittedvalues).abs().mean() < 0.05


def test_levels_of_many_rows_are_approximated_as_they_are_alone():
    data = sample(18_000)
    result = fit("lo(x, by=g, span=0.2)", data)
    assert_close(
        result.fittedvalues[data.g == "b"], fit("lo(x, span=0.2)", data[data.g == "b"]).predict()
    )
    assert str(result.summary()).count("is approximated") == 1


def test_labels_and_the_fitted_terms():
    result = fit("kern(x, z, by=g, h=[[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]])", DATA)
    assert list(result.smooths) == [f"kern(x, z)[g={level}]" for level in "abc"]
    assert result.bandwidth["kern(x, z)[g=b][z]"] == 0.4
    term, alone = result.smooths["kern(x, z)[g=b]"], DATA[DATA.g == "b"]
    assert term.local_bandwidth().index.equals(alone.index) and term.by == "g"
    assert term.applies_to(NEW).equals(NEW.g == "b")
    weights = np.exp(-(((alone.x - 0.5) / 0.3) ** 2 + ((alone.z - 0.5) / 0.4) ** 2) / 2)
    wanted = (weights / weights.sum()).reindex(DATA.index, fill_value=0)
    assert_close(term.kernel_weights({"x": [0.5], "z": [0.5]}), wanted)


def test_a_fits_own_spans_give_it_again():
    result = fit("lo(x, by=g)", DATA)
    assert_close(fit("lo(x, by=g, span=result.span)", DATA).fittedvalues, result.fittedvalues)


def test_a_duration_for_each_level():
    data = DATA.assign(t=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.x * 100, "D"))
    result = fit("kern(t, by=g, h=['5D', pd.Timedelta(hours=240), 20])", data)
    assert result.bandwidth.tolist() == [5, 10, 20]


def test_plots_show_the_levels_own_rows():
    result = fit("lo(x, by=g)", DATA)
    assert [ax.get_ylabel() for ax in result.plot("lo(x)").axes] == list(result.smooths)
    assert [ax.get_title() for ax in result.plot_selection().axes] == list(result.smooths)
    ax = result.plot_weights({"x": 0.5, "g": "b"}).axes[0]
    assert len(ax.collections[0].get_offsets()) == (DATA.g == "b").sum()
    x, y = next(line for line in ax.lines if line.get_label() == "fit at g = b").get_data()
    assert_close(y, result.predict(pd.DataFrame({"x": x, "g": "b"})))


def test_missing_labels_row_order_and_one_level():
    plain = fit("lo(x, by=g)", DATA[5:])
    gaps = DATA.assign(g=DATA.g.where(DATA.index >= 5)).sample(frac=1, random_state=0)
    assert_close(fit("lo(x, by=g)", gaps).fittedvalues.sort_index(), plain.fittedvalues)
    assert plain.predict({"x": [0.5] * 3, "g": ["a", None, "b"]}).isna().tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="g has the level 'd'"):
        plain.predict({"x": [0.5], "g": ["d"]})
    for rest in ("", " + z"):
        one, without = fit("lo(x, by=g)" + rest, DATA.assign(g="a")), fit("lo(x)" + rest, DATA)
        assert_close(one.get_prediction().summary_frame(), without.get_prediction().summary_frame())


def test_levels_with_their_own_ranges_and_a_perfect_fit():
    data = DATA.assign(x=DATA.x * DATA.g.map({"a": 1e-6, "b": 1, "c": 1e3}) + 5)
    for rest in ("", " + z"):
        terms = "lo(x, by=g, span=0.5, degree=2)" + rest
        result = fit(terms, data)
        assert_close(result.fittedvalues, fit(terms, DATA).fittedvalues, 1e-6)
        with pytest.warns(npreg.ExtrapolationWarning, match=r"lo\(x\)\[g=b\] is extrapolated"):
            result.predict({"x": [7.0], "g": ["b"], "z": [0.5]})
        line = DATA.assign(y=DATA.x * DATA.g.map({"a": 0, "b": 1, "c": -2}))
        perfect = fit("lo(x, by=g, robust=2)" + rest, line)
        assert_close(perfect.fittedvalues, line.y)
        assert "lo(x)[g=c]" in str(perfect.summary())


def test_an_empty_window_is_nan_in_its_own_level_alone():
    data = DATA[(DATA.g != "a") | ((DATA.x - 0.5).abs() > 0.2)]
    result = fit("kern(x, by=g, h=0.15, kernel='tricube')", data)
    with pytest.warns(npreg.EmptyWindowWarning):
        assert result.predict({"x": [0.5, 0.5], "g": ["a", "b"]}).isna().tolist() == [True, False]


@pytest.mark.parametrize(
    ("terms", "data", "message"),
    [
        ("lo(x, by=z)", DATA, r"by=C\(z\).* s\(x, by=z\) for a varying"),
        ("kern(x, by=times)", DATA, r"by=C\(times\)"),
        ("lo(x, by=g, span=[0.3, 0.5])", DATA, "each of the 3 levels of g; got 2"),
        ("lo(x, by=g, k=[9, 9])", DATA, "each of the 3 levels of g; got 2"),
        ("kern(x, by=g, h=[1, 2])", DATA, "each of the 3 levels of g; got 2"),
        ("kern(x, z, by=event, h=[1, 2])", DATA, "by predictor or by level"),
        ("lo(x, by=g, span=dict(a=1, b=1, c=1))", DATA, "a list of them in order"),
        ("kern(x, by=g, h=pd.Series([1, 2, 3], list('cba')))", DATA, "not by labels"),
        ("lo(x, by=g, k=100)", DATA, r"lo\(x\)\[g=a\]: k=100 must lie between 3"),
        ("lo(x, by=g, span=0.02)", DATA, r"lo\(x\)\[g=a\]: span=0.02 holds"),
        ("lo(x, by=g, df=200)", DATA, r"lo\(x\)\[g=a\]: df=200 is out of reach"),
        ("lo(x, by=g) + z", DATA.assign(g=["d", *DATA.g[1:]]), r"\[g=d\] needs at least 4 rows"),
        ("lo(x, by=C(g, levels=list('abcd')))", DATA, r"=d\] needs at least 4 rows, and has 0"),
        ("lo(x, by=g)", DATA.assign(x=DATA.x.where(DATA.g != "b", 1)), r"b\] needs at least 2 dis"),
    ],
)
def test_errors_name_the_level_and_the_cause(terms, data, message):
    with pytest.raises(ValueError, match=message):
        fit(terms, data)


def test_a_saved_fit_predicts_the_same_in_a_fresh_process(tmp_path):
    with quietly():  # one level ends on the rough end of the grid
        result = fit(
            "lo(np.log(x), by=g, k=[30, 40, 50]) + kern(z, by=g, grid=[0.1, 0.2, 9])", DATA
        )
    result.save(tmp_path / "fit")
    code = "import npreg, sys; print(npreg.load(sys.argv[1]).predict(eval(sys.argv[2])).tolist())"
    command = [sys.executable, "-c", code, tmp_path / "fit", repr(NEW.to_dict("list"))]
    printed = subprocess.check_output(command, cwd=Path(npreg.__file__).parents[1])
    assert_close(json.loads(printed), result.predict(NEW), 1e-12)
