"""Random effects against lme4, lmerTest, nlme and mgcv: see tests/reference/mixed.R."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import assert_close, fit
from scipy.stats import chi2, t

R = json.loads((Path(__file__).parents[1] / "reference" / "mixed.json").read_text())
DATA = {name: pd.DataFrame(columns) for name, columns in R["data"].items()}


@cache
def fitted(kind, name):
    case = R[kind][name]
    options = {"weights": case["weights"], "family": case.get("family")}
    return fit(case["formula"], DATA[case["data"]], **options), case


@pytest.mark.parametrize("name", R["linear"])
def test_linear_mixed_models_equal_lme4(name):
    result, case = fitted("linear", name)
    np.testing.assert_allclose(result.params, case["params"], rtol=1e-5)
    np.testing.assert_allclose(result.bse, case["bse"], rtol=1e-4)
    np.testing.assert_allclose(result.variance_components, case["sd"], rtol=1e-4)
    assert np.sqrt(result.scale) == pytest.approx(case["sigma"], rel=1e-5)
    assert_close(result.fittedvalues, case["fitted"], 1e-5)


@pytest.mark.parametrize("name", R["linear"])
def test_coefficients_have_satterthwaites_degrees_of_freedom(name):
    result, case = fitted("linear", name)
    ends = result.conf_int()
    critical = (ends[1] - ends[0]) / (2 * result.bse)
    np.testing.assert_allclose(critical, t.ppf(0.975, case["df"]), rtol=1e-3)
    np.testing.assert_allclose(t.isf(result.pvalues / 2, case["df"]), result.tvalues.abs(), 0.01)


def test_a_term_is_tested_by_the_restricted_likelihood_ratio():
    (result, case), smaller = fitted("linear", "slopes"), R["linear"]["slope"]
    ratio, row = smaller["criterion"] - case["criterion"], result.terms.loc["re(Subject)"]
    assert row.statistic == pytest.approx(ratio, abs=0.01)
    assert row.pvalue == pytest.approx(chi2.sf(ratio, 1) / 2, rel=0.01)
    assert fitted("linear", "zero")[0].terms.pvalue.tolist() == [1.0]


@pytest.mark.parametrize("name", R["general"])
def test_other_families_equal_mgcv(name):
    result, case = fitted("general", name)
    assert np.abs((result.params - case["params"]) / case["bse"]).max() < 1e-3
    np.testing.assert_allclose(result.bse, case["bse"], rtol=1e-3)
    np.testing.assert_allclose(result.variance_components, case["sd"], rtol=1e-3)
    np.testing.assert_allclose(result.fittedvalues, case["fitted"], rtol=1e-3)
    assert result.edf == pytest.approx(case["edf"], rel=1e-3)


@pytest.mark.parametrize("name", R["general"])
def test_their_tests_and_intervals_follow_mgcvs_reml(name):
    result, case = fitted("general", name)
    assert result.terms.statistic.iloc[0] == pytest.approx(case["rises"][0], abs=0.02)
    multiples = np.array([0, 0.5, 0.6, 0.7, 0.8, 0.9, 1.2, 1.4, 1.6, 1.8, 2])
    roots = np.sign(multiples - 1) * np.sqrt(case["rises"])
    ends = result.variance_components_conf_int(0.1).iloc[0] / case["sd"][0]
    assert_close(np.interp(ends, multiples, roots), [-1.645, 1.645], 0.02)


def test_ar1_errors_beside_a_random_effect_equal_nlme():
    result = fit("follicles ~ sine + re(Mare)", DATA["ovary"], ar1=True, groups="Mare", time="step")
    case = R["series"]
    assert result.rho == pytest.approx(case["rho"], abs=1e-3)
    assert result.terms.statistic.iloc[0] == pytest.approx(case["ratio"], abs=0.02)
    np.testing.assert_allclose(result.params, case["params"], rtol=1e-4)
    np.testing.assert_allclose(result.bse, case["bse"], rtol=1e-3)
    np.testing.assert_allclose([*result.variance_components, result.scale**0.5], case["sd"], 2e-3)


def test_random_curves_are_near_mgcvs():
    """The bases differ: mgcv's is a thin plate."""
    result, case = (
        fit("weight ~ Diet + s(Time) + fs(Time, Chick, K=6)", DATA["chicks"]),
        R["curves"],
    )
    assert (result.fittedvalues - case["fitted"]).std() < 0.5 * result.scale**0.5
    assert np.abs((result.params[1:] - case["params"]) / case["bse"]).max() < 0.1
