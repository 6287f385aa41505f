"""By simulation: the size of tests and the coverage of bands, on subjects with their own curves.

python tests/benchmarks/mixed.py [RUNS]
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from timing import print_header, print_row

import npreg

GRID = pd.DataFrame({"x": np.linspace(0.03, 0.97, 30), "arm": "a"})


def population(x):
    return np.sin(2 * np.pi * x) + x


def subjects(random, count, rows):
    """Each has its own level, slope and two waves. The arm has no effect."""
    g, x = np.arange(count).repeat(rows), random.random(count * rows)
    level, slope, wave, ripple = random.normal(size=(4, count))[:, g]
    own = 0.6 * level + 0.8 * slope * (x - 0.5) + 0.3 * wave * np.sin(2 * np.pi * x)
    own += 0.2 * ripple * np.cos(3 * np.pi * x)
    arm = pd.Categorical(np.array(["a", "b"])[g % 2], ordered=True)
    y = population(x) + own + random.normal(0, 0.3, len(x))
    return pd.DataFrame({"x": x, "g": g, "arm": arm, "y": y})


def with_curves(random, count, rows):
    data = subjects(random, count, rows)
    arms = npreg.smooth("y ~ arm + s(x) + s(x, by=arm) + fs(x, g)", data).fit()
    fit = npreg.smooth("y ~ s(x) + fs(x, g)", data).fit()
    band, truth = fit.get_prediction(GRID, exclude="fs(x, g)"), population(GRID.x)
    pointwise, whole = band.conf_int(), band.conf_int(simultaneous=True)
    return (
        arms.pvalues.iloc[1] < 0.05,
        arms.terms.pvalue.iloc[1] < 0.05,
        truth.between(pointwise.lower, pointwise.upper).mean(),
        truth.between(whole.lower, whole.upper).all(),
    )


def with_intercepts(random, count, rows):
    """The second predictor is constant within a subject, and has no effect."""
    g, x = np.arange(count).repeat(rows), random.random(count * rows)
    y = population(x) + random.normal(0, 0.5, len(x))
    data = pd.DataFrame({"x": x, "g": g, "age": random.random(count)[g], "y": y})
    null = [
        npreg.smooth(f"y ~ s(x) + {t}", data).fit().terms.pvalue.iloc[1]
        for t in ("re(g)", "fs(x, g)")
    ]
    data["y"] += random.normal(0, 0.5, count)[g]
    fit = npreg.smooth("y ~ s(x) + s(age) + re(g)", data).fit()
    line = npreg.smooth("y ~ s(x) + age + re(g)", data).fit()
    low, high = fit.variance_components_conf_int().iloc[0]
    return (
        *(np.array(null) < 0.05),
        fit.terms.pvalue["s(age)"] < 0.05,
        npreg.anova(line, fit).pvalue.iloc[1] < 0.05,
        low < 0.5 < high,
    )


def with_counts(random, count, rows):
    g, x, found = np.arange(count).repeat(rows), random.normal(size=count * rows), []
    for family, sd in product(("binomial", "poisson"), (0, 1)):
        eta = 0.3 * x + random.normal(0, sd, count)[g]
        y = (
            random.poisson(np.exp(eta))
            if family == "poisson"
            else random.logistic(size=len(g)) < eta
        )
        fit = npreg.smooth("y ~ x + re(g)", {"x": x, "g": g, "y": y}, family=family).fit()
        if sd:
            low, high = fit.variance_components_conf_int().iloc[0]
        found.append(low < sd < high if sd else fit.terms.pvalue.iloc[0] < 0.05)
    return found


STUDIES = {
    with_counts: ["binary: null `re`", "interval", "Poisson: null `re`", "interval"],
    with_curves: ["arm", "arm's curve", "population band", "simultaneous"],
    with_intercepts: [
        "null `re`",
        "null `fs`",
        "null curve between subjects",
        "its bend, by `anova`",
        "interval of the sd",
    ],
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    for study, names in STUDIES.items():
        print_header("subjects x rows", *names)
        for size in [(10, 30), (30, 10), (100, 20)]:
            random = np.random.default_rng(0)
            shares = np.mean([study(random, *size) for _ in range(runs)], axis=0)
            print_row("{} x {}".format(*size), *(f"{share:.1%}" for share in shares))
