"""R's answers, from reference/make.R, and the npreg fits that should match them."""

import json
from pathlib import Path

import pandas as pd
from statsmodels.genmod import families

import npreg

R = json.loads((Path(__file__).parent / "reference" / "r.json").read_text())


def data(case):
    return pd.DataFrame(R["data"][case["data"]])


def loess_fit(case):
    options = f"span={case['span']}, degree={case['degree']}, normalize={case['normalize']}"
    formula = f"{case['y']} ~ lo({', '.join(case['x'])}, {options}, robust={3 * case['robust']})"
    return npreg.smooth(formula, data(case), weights="w" if case["weighted"] else None).fit()


def mgcv_fit(case):
    select = "reml" if case["method"] == "REML" else "gcv"
    terms = [f"C({name})" if name == "smoke" else name for name in case["linear"]]
    for term in case["smooths"]:
        function, knots = ("s", term["knots"][0]) if len(term["x"]) == 1 else ("te", term["knots"])
        by = {"NA": "None", "smoke": "C(smoke)"}.get(term["by"], term["by"])
        options = f"degree=3, knots={knots}, by={by}, select={select!r}"
        terms.append(f"{function}({', '.join(term['x'])}, {options})")
    family = case["family"]
    if family == "Gamma" and case["link"] == "log":
        family = families.Gamma(families.links.Log())
    formula = f"{case['y']} ~ {' + '.join(terms)}"
    return npreg.smooth(formula, data(case), family=family, weights=case["weights"]).fit()


def gam_fit(case):
    return npreg.smooth(case["formula"], data(case), family=case["family"]).fit()
