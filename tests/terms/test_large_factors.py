"""Factors of many levels, whose codings are sparse, against least squares."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from samples import assert_close, fit
from scipy.stats import f

import npreg


def panel(levels, rows=5):
    random = np.random.default_rng(0)
    g = random.permutation(np.arange(levels * rows) % levels)
    x, z = random.normal(3, 1, (2, len(g)))
    y = 0.3 * random.normal(size=levels)[g] + 0.5 * x + random.normal(size=len(g))
    return pd.DataFrame(
        {"g": [f"g{i}" for i in g], "k": g % 2, "t": np.arange(len(g)) % 20, "x": x, "z": z, "y": y}
    )


SMALL = panel(320)


@pytest.mark.parametrize("terms", ["g + x", "0 + g + x", "g * x", "g + g:x + z", "x + g:z + C(t)"])
@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}], ids=str)
def test_equal_to_least_squares(terms, options):
    ours, theirs = fit(terms, SMALL, **options), smf.ols(f"y ~ {terms}", SMALL).fit(**options)
    assert ours.params.index.tolist() == theirs.params.index.tolist()
    assert_close(ours.params, theirs.params)
    assert_close(ours.bse, theirs.bse)
    assert_close(ours.cov_params(), theirs.cov_params())
    for label, test in ours.wald_test_terms().iterrows():
        own = patsy.dmatrix(terms, SMALL).design_info.term_name_slices[label]
        wald = theirs.params[own] @ np.linalg.solve(
            theirs.cov_params().iloc[own, own], theirs.params[own]
        )
        assert test.statistic == pytest.approx(wald / test.df, rel=1e-6)


def test_an_origin_costs_no_digits():
    data = SMALL.assign(x=np.round(SMALL.x * 2**20) / 2**20)
    assert_close(
        fit("g * x", data.eval("x = x + 1.7e9")).fittedvalues, fit("g * x", data).fittedvalues, 1e-6
    )


def test_what_the_factor_holds_already_is_aliased():
    assert fit("g + k + x", SMALL).aliased == ["k"]


def test_twenty_thousand_levels(tmp_path):
    data = panel(20_000)
    result = fit(
        "g + x", data, cov_type="cluster", cov_kwds={"groups": "t", "use_correction": False}
    )
    x, y = (data[name] - data.groupby("g")[name].transform("mean") for name in "xy")
    errors = y - (slope := x @ y / (x @ x)) * x
    assert result.params["x"] == pytest.approx(slope, rel=1e-9)
    scores = (x * errors).groupby(data.t).sum()
    assert result.bse["x"] == pytest.approx(np.sqrt(scores @ scores) / (x @ x), rel=1e-7)
    plain, pooled = fit("g + x", data), fit("x", data)
    ratio, test = (pooled.ssr - plain.ssr) / 19_999 / plain.scale, plain.wald_test_terms().loc["g"]
    assert test.statistic == pytest.approx(ratio, rel=1e-6)
    assert test.pvalue == pytest.approx(f.sf(ratio, 19_999, plain.df_resid))
    assert len(str(plain.summary()).splitlines()) < 40
    with pytest.raises(ValueError, match="bse has its diagonal"):
        plain.cov_params()
    result.save(tmp_path / "fit", data=False)
    assert_close(npreg.load(tmp_path / "fit").bse, result.bse)


def test_a_curve_for_each_of_many_levels_is_that_of_its_own_rows():
    data = panel(60, 30)
    result = fit("g + s(x, by=g, knots=np.arange(-2, 9), lam=2)", data)
    own = data[data.g == "g7"]
    alone = fit("s(x, knots=np.arange(-2, 9), lam=2)", own)
    assert_close(result.fittedvalues[own.index], alone.fittedvalues)
    assert len(str(result.summary()).splitlines()) < 40
    assert len(result.plot().axes) == 2


def test_limits_are_refused_at_once():
    data = panel(6000).assign(h=lambda data: np.arange(len(data)) % 5999)
    with pytest.raises(ValueError, match=r"beside its largest factor.* re\(h\), past the limit"):
        fit("re(g) + re(h)", data)
    with pytest.raises(ValueError, match=r"6,000 smoothing parameters.* fs\(x, g\)"):
        fit("g + s(x, K=4, by=g)", data)
