"""Real data, against the answers of mgcv and nlme from reference/families.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.genmod import families

import npreg

R = json.loads((Path(__file__).parents[1] / "reference" / "families.json").read_text())


def data(case):
    frame = pd.DataFrame(R["data"][case["data"]])
    for name in case.get("ordered", ()):
        frame[name] = pd.Categorical(frame[name], ordered=True)
    return frame


def term(smooth):
    function, knots = ("te", smooth["knots"]) if smooth["x"][1:] else ("s", smooth["knots"][0])
    by = None if smooth["by"] == "NA" else smooth["by"]
    return f"{function}({', '.join(smooth['x'])}, degree=3, knots={knots}, by={by})"


def gam_fit(case):
    options = {"family": case["label"], "link": case["link"]}
    if case["label"] == "power 1.4":
        options = {"family": families.Tweedie(var_power=1.4)}
    elif case["label"] in ("interaction", "by", "ordered by"):
        options = {}
    formula = f"{case['y']} ~ {' + '.join(case['linear'] + list(map(term, case['smooths'])))}"
    options |= {"weights": case["weights"], "exposure": case["exposure"]}
    return npreg.smooth(formula, data(case), **options).fit()


def gaulss_fit(case):
    mean, spread = map(term, case["smooths"])
    return npreg.smooth(f"{case['y']} ~ {mean}", data(case)).fit(variance=spread)


def gls_fit(case):
    model = npreg.smooth(case["formula"], data(case))
    return model.fit(ar1=True, time=case["time"], groups="series")


def gap(actual, expected, se):
    """The largest difference, in standard errors."""
    return np.abs((np.asarray(actual) - expected) / se).max()


def name(case):
    return "-".join(case[key] for key in ("label", "link", "data") if key in case)


#: Some rows have a negative observed information. mgcv's Laplace approximation takes it as it is,
#: and npreg's raises it above 0.
NOT_CONCAVE = {"gaussian-log-gag", "inverse_gaussian-log-gag", "inverse_gaussian-log-quakes"}

#: The power runs to its bound: 1.01 in mgcv, and 1.0109 here.
AT_A_BOUND = {"tweedie-log-discoveries"}


@pytest.mark.parametrize("case", R["gam"], ids=name)
def test_mgcv_with_the_same_bases(case):
    result = gam_fit(case)
    tolerance = 0.01 if name(case) in NOT_CONCAVE | AT_A_BOUND else 2e-4
    assert gap(result.fittedvalues, case["fitted"], case["se"]) < tolerance
    assert gap(result.get_prediction().se_mean, case["se"], case["se"]) < tolerance / 2
    rows, exposure = data(case), 1 if case["exposure"] else None
    found = result.contrast(rows[:5], rows[:-6:-1], "linear", exposure=exposure)
    assert gap(found.predicted_mean, case["contrast"], case["contrast_se"]) < tolerance
    assert gap(found.se_mean, case["contrast_se"], case["contrast_se"]) < tolerance / 2
    assert result.edf == pytest.approx(case["edf"], abs=2 * tolerance)
    assert result.terms.edf.tolist() == pytest.approx(case["term_edf"], abs=2 * tolerance)
    if case["parameter"] is not None:
        assert result.family_params.item() == pytest.approx(case["parameter"], rel=tolerance / 4)
    assert result.converged


@pytest.mark.parametrize("case", [case for case in R["gam"] if case["label"] == "by"], ids=name)
def test_level_coefficients_beside_a_curve_for_each_level(case):
    result = gam_fit(case)
    assert gap(result.params, case["params"], case["bse"]) < 1e-6
    assert result.bse.tolist() == pytest.approx(case["bse"], rel=1e-6)


@pytest.mark.parametrize("case", R["gaulss"], ids=name)
def test_variance_is_near_gaulss(case):
    """Only near, since npreg integrates the mean out, and so finds a larger variance."""
    result = gaulss_fit(case)
    log_sd = np.log(result.variance_model.fittedvalues) / 2
    assert gap(result.fittedvalues, case["fitted"], case["se"]) < 0.2
    assert gap(log_sd, case["log_sd"], case["log_sd_se"]) < 0.5
    assert 0 < np.mean(log_sd - case["log_sd"]) < result.edf / result.nobs
    assert result.edf == pytest.approx(case["edf"], abs=0.15)


@pytest.mark.parametrize("case", R["gls"], ids=name)
def test_ar1_is_gls_by_reml(case):
    result = gls_fit(case)
    assert gap(result.params, case["params"], case["bse"]) < 3e-4
    assert result.bse.tolist() == pytest.approx(case["bse"], rel=3e-4)
    assert result.scale == pytest.approx(case["scale"], rel=3e-4)
    assert result.rho == pytest.approx(case["rho"], abs=6e-5)


def test_ar1_with_a_model_of_the_variance_is_gls_by_reml():
    case = R["spreading"]
    model = npreg.smooth("weight ~ Diet + Time", data(case))
    result = model.fit(ar1=True, time="step", groups="series", variance="Time")
    assert gap(result.params, case["params"], case["bse"]) < 0.01
    assert result.bse.tolist() == pytest.approx(case["bse"], rel=0.01)
    assert result.rho == pytest.approx(case["rho"], abs=2e-4)
    assert result.variance_model.params["Time"] == pytest.approx(case["slope"], rel=1e-3)
    with pytest.raises(ValueError, match="ar1"):
        model.fit(ar1=True, time="step", groups="series", variance="lo(Time)")
