"""Real data, against the answers of mgcv and polr from reference/responses.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import npreg

R = json.loads((Path(__file__).parents[1] / "reference" / "responses.json").read_text())

#: The largest gap in the fitted values, in standard errors, without smooths and with them. In the
#: Laplace approximation npreg raises a t's negative information above 0, and holds a multinomial's
#: weights. It finds ordinal thresholds with the coefficients, as polr does, and mgcv by REML.
TOLERANCES = {
    "beta": (1e-4, 2e-4),
    "t": (0.01, 0.03),
    "ordinal": (0.1, 0.2),
    "multinomial": (1e-5, 0.25),
}


def name(case):
    return f"{case.get('label') or case['link']}-{case['data']}-{len(case.get('knots', ''))}"


@pytest.mark.parametrize("case", R["linear"] + R["smooth"], ids=name)
def test_mgcv_with_the_same_bases(case):
    terms = [f"s({key}, degree=3, knots={knots})" for key, knots in zip("xz", case["knots"])]
    data, family = pd.DataFrame(R["data"][case["data"]]), case["label"]
    result = npreg.smooth("y ~ " + " + ".join(terms or "xz"), data, family=family).fit()
    errors, tolerance = np.asarray(result.get_prediction().se_mean), TOLERANCES[family][bool(terms)]
    assert (np.abs(np.asarray(result.fittedvalues) - case["fitted"]) / errors).max() < tolerance
    thresholds = len(result.family_params) if family == "ordinal" else 1
    assert result.edf - (thresholds - 1) == pytest.approx(case["edf"], abs=2 * tolerance)
    if family != "ordinal":  # where mgcv takes the thresholds as known
        np.testing.assert_allclose(errors, case["se"], rtol=1.5 * tolerance)
    if case["parameters"]:
        np.testing.assert_allclose(result.family_params, case["parameters"], rtol=tolerance)


@pytest.mark.parametrize("case", R["polr"], ids=name)
def test_polr(case):
    data = pd.DataFrame(R["data"][case["data"]])
    options = {"family": "ordinal", "link": case["link"], "weights": data.get("Freq")}
    result = npreg.smooth(f"y ~ {case['terms']}", data, **options).fit()
    assert np.abs((result.params - case["params"]) / result.bse).max() < 1e-5
    np.testing.assert_allclose(result.bse, case["bse"], rtol=1e-6)
    assert result.llf == pytest.approx(case["llf"], rel=1e-7)
    assert result.family_params.tolist() == result.params.tolist()[: data.y.max()]
