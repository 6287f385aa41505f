"""Whole models, solved level by level and as one dense system."""

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, fit, quietly, sample

from npreg.fitting import layout
from npreg.linalg.block import BlockSolver
from npreg.linalg.dense import DenseSolver


def grouped():
    """Unbalanced groups g, nested in h and crossed with k. The group 0 has one row."""
    data, random = sample(420), np.random.default_rng(5)
    g = np.r_[0, 1 + random.binomial(11, 0.5, 380), np.arange(39) % 12 + 1]
    k = random.integers(0, 5, len(g))
    y = data.y + random.normal(size=13)[g] * (1 + data.x) + 0.5 * random.normal(size=5)[k]
    data = data.assign(g=[f"g{i:02}" for i in g], h=[f"h{min(i // 4, 2)}" for i in g], k=k, y=y)
    return data.assign(
        o=pd.Categorical(data.h, ordered=True),
        between=np.sin(g),
        t=data.groupby("g").cumcount(),
        count=random.poisson(np.exp(y / 3)),
    )


DATA = grouped()
MODELS = [
    ("s(x, K=8) + re(g)", {}),
    ("0 + re(g)", {}),
    ("s(x) + z + re(g) + re(g, x) + re(k)", {"weights": "w"}),
    ("x + re(h) + re(g)", {}),
    ("between + re(h) + re(k, within=h)", {}),
    ("s(x, K=8) + fs(x, g, K=6)", {}),
    ("te(x, z, w, K=4) + s(x, K=5) + re(g)", {}),
    ("g + s(x, K=8)", {}),
    ("g + between + h + s(x, K=8)", {}),
    ("between + g + x", {}),
    ("0 + g + g:x + s(z, K=8)", {}),
    ("g * x + C(k)", {}),
    ("h * C(k) + s(x, K=8)", {}),
    ("g + s(x, K=6, by=g)", {}),
    ("h + s(x, by=h)", {}),
    ("h + s(x, K=6, by=h, select='gcv') + s(z, K=6)", {}),
    ("h + x + s(x, K=6, by=h)", {}),
    ("h + s(x, K=6) + s(x, K=6, by=h)", {}),
    ("o + s(x, K=6) + s(x, K=6, by=o)", {}),
    ("h + te(x, z, K=4, by=h)", {}),
    ("h + s(x, K=6, by=h, lam=0)", {}),
    ("h + s(x, K=6, by=h, df=4)", {}),
    ("h + s(x, K=6, by=h) + fs(x, g, K=5)", {}),
    ("count ~ s(x, K=8) + re(g)", {"family": "poisson"}),
    ("count ~ h + s(x, K=6, by=h, select='gcv')", {"family": "poisson"}),
    ("count ~ s(x, K=8) + re(g)", {"family": "negative_binomial"}),
    ("s(x, K=8) + re(g)", {"ar1": True, "groups": "g", "time": "t"}),
    ("s(x, K=8) + re(g)", {"variance": "z"}),
    ("s(x, K=8) + re(g)", {"cov_type": "HC3"}),
    ("s(x) + re(g)", {"cov_type": "cluster", "cov_kwds": {"groups": "g"}}),
    ("s(x, K=8) + re(k) + fs(x, g, K=5)", {"cov_type": "cluster", "cov_kwds": {"groups": "t"}}),
    ("g * x + s(z, K=8)", {"cov_type": "cluster", "cov_kwds": {"groups": "t"}}),
    ("g + s(z, K=8)", {"cov_type": "HAC", "cov_kwds": {"maxlags": 3}, "time": "x"}),
    ("lo(x, span=0.5) + re(g)", {}),
]


def solved_by(kind, terms, options, monkeypatch):
    monkeypatch.setattr(layout, "_OVERHEAD", 0 if kind is BlockSolver else np.inf)
    cost = layout._cost
    with monkeypatch.context() as patch, quietly():
        patch.setattr(layout, "_cost", lambda found: 1e-9 * cost(found))
        result = fit(terms, DATA, **options)
        assert type(result.labelled_fit.statistics.smoother.block.solver) is kind
        result.summary()
    return result


@pytest.mark.parametrize(("terms", "options"), MODELS, ids=str)
def test_the_same_fit(terms, options, monkeypatch):
    block, dense = (solved_by(k, terms, options, monkeypatch) for k in (BlockSolver, DenseSolver))
    new = DATA[:60].assign(k=DATA.k[60:120].to_numpy(), x=DATA.z[:60] * 0.9 + 0.05)
    if "re(h)" in terms:  # rows that belong to two groups, and to none
        new = new.assign(h=np.r_[["new"] * 5, DATA.h[100:155]], g=np.r_[DATA.g[:55], ["new"] * 5])
    assert block.aliased == dense.aliased
    for name in ("fittedvalues", "leverage", "params", "bse", "edf", "variance_components"):
        assert_close(getattr(block, name), getattr(dense, name), 2e-6)
    for column in ("edf", "ref_df", "statistic"):
        assert_close(block.terms[column], dense.terms[column], 1e-4)
    with quietly():
        bands = (result.get_prediction(new).summary_frame() for result in (block, dense))
        assert_close(*bands, 2e-6)
        for label in dense.smooths:
            tables = (result.partial_values(label, new).iloc[:, -4:] for result in (block, dense))
            assert_close(*tables, 1e-4)
