"""fit(shrink=True): against mgcv, a dense version of Marra and Wood (2011), and known truths."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, sample
from scipy.optimize import minimize
from textbook import basis_and_penalty

import npreg

R = json.loads((Path(__file__).parents[1] / "reference" / "surfaces.json").read_text())
DATA = sample(300)

pytestmark = pytest.mark.filterwarnings("ignore:Only 200 of the 1000 rows")  # those of `mirrored`


def shrunk(terms, data, family=None, **options):
    return npreg.smooth(f"y ~ {terms}", data, family=family).fit(shrink=True, **options)


def test_it_is_near_mgcvs_select():
    """mgcv measures a curve's straight part after centring it, which moves that a little."""
    terms = " + ".join(f"s({x}, K=6, degree=3)" for x in ("x", "z", "w", "Day"))
    ours, theirs = shrunk(terms, pd.DataFrame(R["data"]["air"])), R["fits"]["shrunk"]
    assert (np.abs(ours.fittedvalues - theirs["fitted"]) / theirs["se"]).max() < 0.2
    assert_close(ours.terms["edf"], theirs["edf"], 0.03)


def test_it_is_the_optimum_of_a_dense_double_penalty():
    x, y = DATA.x.to_numpy(), DATA.y.to_numpy()
    A, Q = basis_and_penalty(x, np.linspace(x.min(), x.max(), 10))
    line = np.arange(10) - 4.5
    penalties = np.array([Q, np.outer(line, line) / (line @ line)])

    def solved(logs):
        S = np.tensordot(np.exp(logs), penalties, 1)
        b = np.linalg.solve(A.T @ A + S, A.T @ y)
        dets = np.linalg.slogdet(A.T @ A + S)[1] - np.log(np.linalg.eigvalsh(S)[1:]).sum()
        return 299 * np.log(((y - A @ b) ** 2).sum() + b @ S @ b) + dets, A @ b

    best = minimize(lambda logs: solved(logs)[0], [-5, 0], method="Nelder-Mead", tol=1e-9)
    ours = shrunk("s(x, K=10)", DATA)
    assert list(ours.lam.index) == ["s(x)", "s(x)[null space]"]
    assert_close(np.log(ours.lam), best.x, 1e-4)
    assert_close(ours.fittedvalues, solved(best.x)[1], 1e-6)


def mirrored(family):
    """Each row is there at every pair of values of u and v, which so have exactly no effect."""
    data, random = sample(40, 1), np.random.default_rng(5)
    data["y"] = np.sin(6 * data.x) + 2 * data.z + random.normal(0, 0.2, 40)
    if family:
        data["y"] = random.poisson(10 * np.exp(data.y))
    grid = pd.MultiIndex.from_product([np.arange(5.0)] * 2, names=["u", "v"]).to_frame(index=False)
    return data.merge(grid, how="cross")


@pytest.mark.parametrize(
    ("idle", "family"),
    [
        *((term, None) for term in ["s(u)", "s(u, K=8)", "s(u, K=8, degree=3, p=3)", "s(u, by=g)"]),
        *((term, None) for term in ["te(u, v)", "ti(u, v)", "s(u) + te(u, v)", "tp(u, v)"]),
        ("s(u, period=5)", None),
        ("s(u, K=8, select='gcv')", None),
        ("s(u) + re(g)", None),
        ("s(u) + fs(w, g, K=4)", None),
        ("s(u) + tp(u, v)", "poisson"),
        ("s(u)", "negative_binomial"),
    ],
)
def test_an_idle_term_vanishes_and_the_others_stay(idle, family):
    data = mirrored(family)
    found = shrunk(f"s(x, K=8) + s(z, K=5) + {idle}", data, family)
    plain = npreg.smooth(found.formula, data, family=family).fit()
    gone = [label for label in found.terms.index if "u" in label]
    assert found.terms.loc[gone, "edf"].abs().max() < 1e-3
    assert found.terms.loc[gone, "pvalue"].min() > 0.5 > 1e-9 > found.terms["pvalue"].iloc[:2].max()
    assert (
        np.abs(found.fittedvalues - plain.fittedvalues) / plain.get_prediction().se_mean
    ).max() < 0.5
    assert "out of the fit" in " ".join(str(found.summary()).split())


def test_a_varying_coefficient_vanishes_with_its_constant():
    data = mirrored(None).eval("u = u - 2")
    assert shrunk("s(x, K=8) + s(z, by=u)", data).terms["edf"].iloc[-1] < 1e-3


def test_a_line_that_stands_far_clear_of_the_noise_is_not_shrunk():
    noise = 1e-5 * np.random.default_rng(6).normal(size=300)
    found = shrunk("s(x) + s(z)", DATA.assign(y=2 * DATA.x + noise))
    assert (found.fittedvalues - 2 * DATA.x).abs().max() < 5e-6


def test_neither_units_nor_a_rotation_change_it():
    moved = DATA.eval("x = 600 * @DATA.x + 800 * @DATA.z").assign(z=800 * DATA.x - 600 * DATA.z)
    first, second = (shrunk("tp(x, z) + s(w)", d) for d in (DATA, moved.eval("w = w * 1e-9")))
    assert_close(second.fittedvalues, first.fittedvalues, 1e-6)


@pytest.mark.parametrize("keep", [True, False])
def test_saving(keep, tmp_path):
    found = shrunk("s(x) + te(z, w)", DATA)
    found.save(tmp_path / "fit", data=keep)
    loaded = npreg.load(tmp_path / "fit")
    assert_close(*(own.get_prediction(DATA[:9]).summary_frame() for own in (loaded, found)), 1e-12)
    pd.testing.assert_series_equal(loaded.lam, found.lam)
    if keep:  # it is an option of the fit, not of the model
        assert len(loaded.model.fit().lam) == 3


def test_a_vanished_surface_is_drawn_blank():
    figure = shrunk("s(x, K=8) + te(u, v)", mirrored(None)).plot("te(u, v)")
    assert [label.get_text() for label in figure.axes[-1].get_yticklabels()] == ["no effect"]


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("s(x) + lo(z)", {}, r"local term lo\(z\)"),
        ("s(x)", {"variance": "kern(z)"}, r"local term kern\(z\)"),
        ("s(x) + s(z, lam=1)", {}, r"lam= holds the smoothing of s\(z\)"),
        ("te(x, z, df=9)", {}, "df= holds"),
        ("tp(x, z, log_lam=[0, 1])", {}, "log_lam= holds"),
    ],
)
def test_what_cannot_shrink_is_refused(terms, options, message):
    with pytest.raises(ValueError, match=message):
        shrunk(terms, DATA, **options)


def test_mgcvs_spelling_shows_ours():
    with pytest.raises(TypeError, match="shrink=True"):
        npreg.smooth("y ~ s(x)", DATA).fit(select=True)
