"""tp and ti: against mgcv (tests/reference/surfaces.R), the textbook thin plate, and geometry."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, fit, quietly, sample
from scipy.spatial.distance import cdist

import npreg
from npreg.linalg.block import BlockSolver
from npreg.linalg.rows import Rows

R = json.loads((Path(__file__).parents[1] / "reference" / "surfaces.json").read_text())
DATA = sample(300)
MAIN = "s(x, K=6, degree=3) + s(z, K=6, degree=3)"


def beside_mgcv(name, formula, **options):
    theirs = R["fits"][name]
    return fit(formula, pd.DataFrame(R["data"][theirs["data"]]), **options), theirs


@pytest.mark.parametrize(
    ("name", "formula", "family"),
    [
        ("topo", f"tp(x, z, K=52, lam={R['fits']['topo']['lam'][0]})", None),
        ("line", "curve ~ tp(x, K=30)", None),
        ("space", "tp(x, z, w, K=30)", None),
        ("counts", "count ~ tp(x, z, K=30)", "poisson"),
        ("ti_alone", "ti(x, z, K=6)", None),
        ("ti", f"{MAIN} + ti(x, z, K=6)", None),
        ("ti_counts", f"Ozone ~ {MAIN} + ti(x, z, K=6)", "poisson"),
    ],
)
def test_on_the_same_basis_the_fit_is_mgcvs(name, formula, family):
    ours, theirs = beside_mgcv(name, formula, family=family)
    assert_close(ours.fittedvalues, theirs["fitted"], 1e-6)
    assert_close(ours.get_prediction().se_mean, theirs["se"], 1e-6)
    assert_close(ours.terms["edf"], theirs["edf"], 1e-5)
    if "tp(" in formula:
        assert_close(ours.lam, theirs["lam"], 1e-5)


def test_a_truncated_plate_is_near_mgcvs():
    """The two keep slightly different shapes."""
    ours, theirs = beside_mgcv("quakes", "tp(x, z, K=100)")
    assert np.median(np.abs(ours.fittedvalues - theirs["fitted"]) / theirs["se"]) < 0.15
    assert_close(ours.terms["edf"], theirs["edf"], 0.02)


def test_with_every_function_it_is_the_textbook_thin_plate_beyond_the_data_too():
    data, lam, new = DATA[:40], 0.01, np.array([[0.5, 0.5], [-1, 2], [3, 0.2]])
    X = data[["x", "z"]].to_numpy()

    def design(points):
        r = cdist(points, X)
        return np.c_[r**2 * np.log(r + (r == 0)) / (8 * np.pi), np.ones(len(r)), points]

    top = design(X) + np.eye(40, 43) * lam / data.w.to_numpy()[:, None]
    system = np.r_[top, np.c_[top[:, 40:].T, np.zeros((3, 3))]]
    coefficients = np.linalg.solve(system, np.r_[data.y, 0, 0, 0])
    ours = fit("tp(x, z, K=500, lam=lam)", data, weights="w")
    with pytest.warns(npreg.ExtrapolationWarning, match="tp.x, z. is extrapolated"):
        assert_close(ours.predict({"x": new[:, 0], "z": new[:, 1]}), design(new) @ coefficients)
    radial = coefficients[:40]
    assert_close(ours.penalty, [radial @ design(X)[:, :40] @ radial])
    assert ours.smooths["tp(x, z)"].K == 40


def lattice(*counts):
    lines = (np.arange(count) / max(counts) for count in counts)
    return np.reshape(np.meshgrid(*lines), (len(counts), -1)).T


RANDOM = np.random.default_rng(0)
RINGS = (np.arange(1, 11)[:, None] / 10 * np.exp(2j * np.pi * np.arange(60) / 60)).ravel()
MAPS = {
    "few": RANDOM.random((60, 2)),
    "many": RANDOM.random((5000, 2)),
    "small grid": lattice(10, 10),
    "even grid": lattice(30, 30),
    "oblong grid": lattice(21, 35),
    "cube": lattice(8, 8, 8),
    "line": lattice(400),
    "rings": np.c_[RINGS.real, RINGS.imag],
    "rounded": RANDOM.random((1500, 2)).round(2),
    "stations": RANDOM.random((12, 2)).repeat(20, axis=0),
    "an outlier": np.r_[RANDOM.random((400, 2)), [[300, 500]]],
}


@pytest.mark.parametrize("name", MAPS)
@pytest.mark.parametrize("size", ["", ", K=30"])
def test_the_fit_does_not_depend_on_the_frame_or_the_order(name, size):
    X, random = MAPS[name], np.random.default_rng(1)
    keys, y = list("xzw"[: X.shape[1]]), random.normal(np.sin(9 * X[:, 0] * X[:, -1]), 0.2)
    turn, order = np.linalg.qr(random.normal(size=(len(keys),) * 2))[0], random.permutation(len(y))
    turn[0] *= -np.linalg.det(turn)  # with a reflection
    frames = (pd.DataFrame(own, columns=keys).assign(y=y) for own in (X, 1e4 * X @ turn + 5e6))
    with quietly():
        first, moved = (
            fit(f"tp({', '.join(keys)}{size})", data.iloc[rows])
            for data, rows in zip(frames, [slice(None), order])
        )
    assert_close(moved.fittedvalues.sort_index(), first.fittedvalues, 1e-7)
    assert_close(moved.terms["edf"], first.terms["edf"], 1e-7)


def test_frequencies_are_repeated_rows():
    data = DATA.assign(times=np.arange(300) % 3 + 1)
    counted = fit("tp(x, z, K=25, lam=0.01)", data, freq_weights="times")
    repeated = fit("tp(x, z, K=25, lam=0.01)", data.loc[data.index.repeat(data.times)])
    assert_close(counted.fittedvalues, repeated.predict(data))


@pytest.mark.parametrize(("waves", "n", "grows"), [(3, 2000, False), (22, 2500, True)])
def test_k_grows_where_the_surface_needs_it(waves, n, grows):
    data = sample(n)
    truth = np.sin(waves * data.x) * np.cos(waves * data.z)
    found = fit("tp(x, z)", data.assign(y=np.random.default_rng(2).normal(truth, 0.3)))
    assert (found.smooths["tp(x, z)"].K > 100) == grows
    band = found.get_prediction().summary_frame()
    assert truth.between(band["mean_ci_lower"], band["mean_ci_upper"]).mean() > 0.9
    assert (found.fittedvalues - truth).std() < 0.12


def test_k_starts_from_what_the_rows_can_fill_and_a_small_one_is_noted():
    assert fit("tp(x, z)", DATA[:80]).smooths["tp(x, z)"].K == 40
    assert "K=6 limits the fit" in " ".join(str(fit("tp(x, z, K=6)", DATA).summary()).split())


def test_the_learned_penalty_beats_the_plain_one_on_a_smooth_surface():
    errors = np.zeros(2)
    for seed in range(5):
        data = sample(600, seed).assign(g="a")
        truth = np.sin(3 * data.x) * np.cos(3 * data.z)
        data["y"] = np.random.default_rng(seed + 9).normal(truth, 0.2)
        fits = (fit(terms, data) for terms in ("tp(x, z)", "tp(x, z, K=100)"))
        errors += [((own.fittedvalues - truth) ** 2).sum() for own in fits]
    assert errors[0] < 0.9 * errors[1]


def test_slopes_at_the_centres_and_their_average():
    found, step = fit("tp(x, z, K=40)", DATA), 1e-6
    with quietly():
        up, down = (found.predict(DATA.assign(z=DATA.z + h)) for h in (step, -step))
    slopes = (up - down) / (2 * step)
    assert_close(found.predict(DATA, deriv={"z": 1}), slopes, 1e-5)
    assert_close(found.get_margeff().margeff["z"], slopes.mean(), 1e-5)
    with pytest.raises(ValueError, match="no derivative of order 2"):
        found.predict(DATA, deriv={"x": 1, "z": 1})


def test_a_plane_is_reproduced_and_df_is_met():
    assert_close(fit("tp(x, z)", DATA.assign(y=2 * DATA.x - DATA.z)).edf, 3, 1e-5)
    assert_close(fit("tp(x, z, df=60)", DATA[:100]).edf, 60, 1e-6)


def test_points_on_a_sphere_are_fitted():
    X = np.random.default_rng(3).normal(size=(200, 3))
    data = pd.DataFrame(X / np.linalg.norm(X, axis=1)[:, None], columns=list("xzw"))
    truth = data.x * data.z + data.w
    assert_close(fit("tp(x, z, w)", data.assign(y=truth)).fittedvalues, truth, 1e-6)


@pytest.mark.parametrize("terms", ["tp(x, z) + s(w)", "tp(x, z, by=g) + re(g, w)", "ti(x, z) + x"])
@pytest.mark.parametrize("keep", [True, False])
def test_saving(terms, keep, tmp_path):
    found = fit(terms, DATA)
    found.save(tmp_path / "fit", data=keep)
    loaded = npreg.load(tmp_path / "fit")
    tables = (own.get_prediction(DATA[:9]).summary_frame() for own in (loaded, found))
    assert_close(*tables, 1e-12)
    assert str(loaded.summary()) == str(found.summary())


def test_anova_finds_a_surface_and_an_interaction_only_where_they_are():
    def pvalue(small, large, data):
        return npreg.anova(fit(small, data), fit(large, data))["pvalue"].iloc[-1]

    assert pvalue("x + z", "tp(x, z)", DATA) < 1e-10
    steps = "g + s(x) + s(z)", "g + s(x) + s(z) + ti(x, z)"
    assert pvalue(*steps, DATA) > 0.05 > 1e-6 > pvalue(*steps, DATA.eval("y = y + 3 * x * z"))


def correlated(seed):
    """An additive truth, whose bends the product of x and z can mimic."""
    random = np.random.default_rng(seed)
    x, z = np.exp(0.3 * (random.normal(size=300) + 0.3 * random.normal(size=(2, 300))))
    return pd.DataFrame({"x": x, "z": z, "y": 1 / x + 1 / z + random.normal(0, 0.3, 300)})


def test_tests_of_an_interaction_keep_their_size_between_correlated_predictors():
    pvalues = []
    for seed in range(40):
        small, large = (fit("s(x) + s(z)" + more, correlated(seed)) for more in ("", " + ti(x, z)"))
        pvalues.append(
            [large.terms["pvalue"].iloc[-1], npreg.anova(small, large)["pvalue"].iloc[1]]
        )
    assert np.isfinite(pvalues).all()
    assert np.less(pvalues, 0.05).sum(axis=0).max() <= 5  # of 40 at 5%, with probability 0.986


def test_a_pure_interaction_has_one_average_along_every_margin():
    data = correlated(0).eval("y = y + x * z")
    found = fit("s(x) + s(z) + ti(x, z)", data)
    settings = [{"x": 0.8}, {"x": 1.3}, {"z": 0.9}, {"z": 1.5}]
    means = [np.mean(found.predict_term("ti(x, z)", data.assign(**own))) for own in settings]
    assert np.ptp(means) < 1e-9
    assert abs(np.mean(found.predict_term("ti(x, z)", data))) < 1e-9


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("deriv", [0, 1])
def test_an_effect_beside_a_plate_is_the_average_at_each_setting(family, deriv):
    data = DATA.assign(y=np.round(np.exp(DATA.y)))
    found = fit("s(w) + tp(x, z, K=30)", data, family=family)
    for _, row in found.get_effect("w", at={"w": [0.7, 1.2, 1.8]}, deriv=deriv).iterrows():
        alone = found.get_prediction(data.assign(w=row.w), deriv={"w": deriv}, average=True)
        assert_close(row.iloc[1:], alone.summary_frame().iloc[0, :4])


def test_an_empty_corner_of_a_map_is_extrapolation():
    data = DATA.query("x < 0.3 or z < 0.3")
    found = fit("tp(x, z)", data)
    found.predict(data)
    with pytest.warns(npreg.ExtrapolationWarning, match="1 of 2 points lie far"):
        found.predict({"x": [0.9, 0.15], "z": [0.9, 0.15]})


def test_a_tensor_product_keeps_the_main_effects_that_a_pure_interaction_lacks():
    data = DATA.eval("y = 2 * x - z + w")
    assert_close(fit("ti(x, z, K=4) + te(x, z, w, K=4)", data).fittedvalues, data.y, 1e-7)


def test_a_map_is_drawn_to_scale_and_unlike_units_are_noted():
    assert fit("tp(x, z)", DATA).plot().axes[0].get_aspect() == 1
    stretched = fit("tp(x, z)", DATA.assign(z=100 * DATA.z))
    assert "ranges differ" in " ".join(str(stretched.summary()).split())


@pytest.mark.parametrize("sign", [1, -1])
def test_dense_runs_of_rows_give_the_plain_products(sign):
    random, width = np.random.default_rng(4), 100
    run = Rows.dense(random.normal(size=(30, 50))).shifted(5 + 30 * random.integers(3, size=50))
    other = Rows(random.integers(width, size=(3, 50), dtype=np.uint32), random.normal(size=(3, 50)))
    rows = Rows.add([run, other, run.take(random.permutation(50))])
    X, weights, y = rows.to_dense(width), sign * random.random(50), random.normal(size=50)
    half, both, M = rows.gram(weights, y, width), np.c_[X, y], random.normal(size=(width, width))
    assert_close(half + half.T, both.T * weights @ both, 1e-13)
    assert_close(rows.bilinear(M.ravel(), width, rows), (X @ M * X).sum(axis=1), 1e-13)


@pytest.mark.parametrize("terms", ["tp(x, z, K=30, lam=0.1)", "tp(x, z, K=30, lam=0.1, by=C(h))"])
def test_the_block_solver_meets_the_normal_equations(terms):
    data = sample(900).assign(h=np.arange(900) % 5, k=np.arange(900) % 150)
    found = fit(f"{terms} + re(k, lam=2)" if "by" not in terms else terms, data)
    block = found.labelled_fit.statistics.smoother.block
    assert isinstance(block.solver, BlockSolver)
    X = found.design_matrix(data)
    X = X.toarray() if hasattr(X, "toarray") else np.asarray(X)
    for curve in (own for own in found.smooths.values() if own.label.startswith("tp")):
        own = [i for i, name in enumerate(found.coefficients.index) if name.startswith(curve.label)]
        pull = curve.lam * (curve.penalty_matrix @ curve.coefficients)
        assert_close(X[:, own].T @ found.resid.to_numpy(), pull, 1e-7)


@pytest.mark.parametrize(
    ("terms", "rows", "message"),
    [
        ("tp(x, z)", 3, "at least 4 distinct locations, and has 3"),
        ("tp(I(0 * x), I(0 * z))", 50, "at least 4 distinct locations, and has 1"),
        ("tp(x, z, w)", 10, "at least 11 distinct locations"),
        ("tp(x, I(2 * x + 1))", 50, "lie on a line"),
        ("tp(x, z, I(x + z))", 50, "lie on a plane"),
        ("tp(x, z, w, y)", 50, "1 to 3 predictors"),
        ("tp(x, z, K=2001)", 50, "from 4 to 2,000"),
        ("tp(x, z, K=[5, 5])", 50, "K is one number"),
        ("tp(I(x * 1e99), I(z * 1e99))", 50, "rescale it"),
        ("ti(x)", 50, r"use s\(\) for one"),
    ],
)
def test_what_cannot_be_fitted_is_named(terms, rows, message):
    with pytest.raises(ValueError, match=message):
        fit(terms, DATA[:rows])


@pytest.mark.parametrize(
    ("terms", "ours"),
    [
        ("s(x, z)", "te(x, z), or tp(x, z)"),
        ("s(x, z, k=50, bs='tp')", "tp(x, z)"),
        ("s(x, bs='ts')", "fit(shrink=True)"),
        ("s(x, bs='cs')", "fit(shrink=True)"),
        ("te(x, z, bs='ts')", "te(x, z), and fit(shrink=True)"),
        ("s(x, select=TRUE)", "fit(shrink=True)"),
        ("s(x, bs='ad')", "s(x, adaptive=True)"),
        ("s(x, bs='cc')", "s(x, period="),
        ("s(x, bs='mpi')", "s(x, shape='increasing')"),
        ("s(x, bs='mpd')", "s(x, shape='decreasing')"),
        ("s(x, bs='cx')", "s(x, shape='convex')"),
        ("s(x, bs='cv')", "s(x, shape='concave')"),
        ("s(x, bs='micx')", "shape=['increasing', 'convex']"),
        ("s(x, bs='micv')", "shape=['increasing', 'concave']"),
        ("s(x, bs='mdcx')", "shape=['decreasing', 'convex']"),
        ("s(x, bs='mdcv')", "shape=['decreasing', 'concave']"),
        ("s(x, by=g, bs='mpdBy')", "s(x, shape='decreasing', by="),
        ("s(x, by=g, bs='micvBy')", "shape=['increasing', 'concave'], by="),
        ("t2(x, z, k=5)", "te(x, z)"),
        ("tp(x, z, k=50)", "K="),
    ],
)
def test_r_spellings_show_ours(terms, ours):
    with pytest.raises(ValueError) as error:
        fit(terms, DATA)
    assert ours in str(error.value)


def test_numbered_labels_in_a_smooth_are_pointed_to_by():
    data = DATA.assign(g=DATA.g.map({"a": "1. < HS Grad", "b": "2. HS Grad", "c": "3. College"}))
    with pytest.raises(ValueError, match="by=g"):
        fit("ti(x, g)", data)
