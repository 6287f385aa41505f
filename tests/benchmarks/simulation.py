"""The seeded simulation study behind docs/coverage.md. The peers' rows need R with mgcv.

python tests/benchmarks/simulation.py [SHARE_OF_THE_REPLICATES [bands|tests|remedies ...]]
"""

import itertools
import subprocess
import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.signal import lfilter

import npreg

CURVES = {
    "sine": lambda x: np.sin(2 * np.pi * x),
    "bump": lambda x: x + 1.5 * np.exp(-50 * (x - 0.4) ** 2),
    "ramp": lambda x: 2 / (1 + np.exp(-12 * (x - 0.4))),
}
DESIGNS = {"uniform": lambda r, n: r.random(n), "skewed": lambda r, n: r.beta(1.5, 3, n)}
SIZES = [50, 200, 1000, 5000]
SIGMA = 0.3


def fit(formula, data, family=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", npreg.NpregWarning)
        return npreg.smooth(formula, data, family=family).fit(**options)


def covers(table, values, band="mean"):
    return (table[f"{band}_ci_lower"] <= values) & (values <= table[f"{band}_ci_upper"])


def curve_sample(n, seed):
    """The seeds go round the curves and designs. Bands are checked at 50 evenly ranked rows."""
    curve, design = list(itertools.product(CURVES, DESIGNS))[seed % 6]
    random = np.random.default_rng([1, n, seed])
    x = np.sort(DESIGNS[design](random, n))
    truth = CURVES[curve](x)
    y, fresh = truth + random.normal(0, SIGMA, (2, n))
    checked = 1 * (np.arange(n) % (n // 50) == n // 100)
    slope = (CURVES[curve](x + 1e-6) - CURVES[curve](x - 1e-6)) / 2e-6
    z = random.random(n)
    columns = {"x": x, "y": y, "truth": truth, "fresh": fresh, "slope": slope, "checked": checked}
    return pd.DataFrame(
        columns | {"z": z, "sum": y + np.cos(4 * z), "centred": truth - truth.mean()}
    )


def bands(n, seed, terms=("s(x)", "lo(x)", "kern(x)"), extras=True):
    data, rows = curve_sample(n, seed), []
    at = data.query("checked == 1")

    def score(method, pointwise, whole, truth, is_curve=True):
        row = {"method": method, "pointwise": covers(pointwise, truth).mean()}
        row["simultaneous"] = covers(whole, truth).all()
        if is_curve:
            row["prediction"] = covers(pointwise, at.fresh, "obs").mean()
            row["mse"] = ((pointwise["mean"] - truth) ** 2).mean()
        rows.append(row)

    def both(prediction):
        return prediction.summary_frame(), prediction.summary_frame(simultaneous=True)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", npreg.NpregWarning)
        for term in terms:
            result = fit(f"y ~ {term}", data)
            score(term, *both(result.get_prediction(at)), at.truth)
            if term != "s(x)":
                score(f"{term}, corrected", *both(result.get_prediction(at, 0, True)), at.truth)
            if extras and term != "kern(x)":
                name = f"{term}{', corrected' * (term != 's(x)')}: slope"
                score(name, *both(result.get_prediction(at, 1, True)), at.slope, False)
        if extras:
            result = fit("sum ~ s(x) + s(z)", data)
            tables = [result.partial_values("s(x)", at, simultaneous=s) for s in (False, True)]
            score("s(x) beside s(z): the term", *tables, at.centred, False)
    return rows


def null_sample(n, seed):
    random = np.random.default_rng([2, n, seed])
    x, noise = list(DESIGNS.values())[seed % 2](random, n), random.normal(0, SIGMA, n)
    return pd.DataFrame(
        {
            "x": x,
            "z": (x + 2 * random.random(n)) / 3,
            "g": np.array(list("abc"))[random.permutation(n) % 3],
            "noise": noise,
            "line": x + noise,
            "curve": CURVES["sine"](x) + noise,
            "count": random.poisson(np.exp(1 + CURVES["sine"](x))),
        }
    )


def last_term(formula, family=None):
    return lambda data: fit(formula, data, family).terms["pvalue"].iloc[-1]


def against_a_line(term):
    return lambda data: npreg.anova(fit("line ~ x", data), fit(f"line ~ {term}", data))[
        "pvalue"
    ].iloc[1]


TESTS = {
    **{f"{t} is zero": last_term(f"noise ~ {t}") for t in ["s(x)", "te(x, z)", "lo(x)", "kern(x)"]},
    "s(z) is zero beside s(x)": last_term("curve ~ s(x) + s(z)"),
    "lo(z) is zero beside s(x)": last_term("curve ~ s(x) + lo(z)"),
    "s(z) is zero beside s(x), Poisson": last_term("count ~ s(x) + s(z)", "poisson"),
    "a factor is zero beside s(x)": lambda d: fit("curve ~ s(x) + g", d).wald_test_terms()[
        "pvalue"
    ]["g"],
    **{f"{t} against a line": against_a_line(t) for t in ["s(x)", "lo(x)", "kern(x)"]},
}


def tests(n, seed, names=tuple(TESTS)):
    data = null_sample(n, seed)
    return [{"method": name, "rejected": TESTS[name](data) < 0.05} for name in names]


def remedies(n, seed):
    random, rows = np.random.default_rng([3, n, seed]), []
    x = np.arange(n) / n
    truth = list(CURVES.values())[seed % 3](x)

    def score(method, term, y, fresh, parts, **options):
        result = fit(f"y ~ {term}", {"x": x, "y": y}, **options)
        table = result.get_prediction(bias_corrected=True).summary_frame()
        for name, part in parts.items():
            mean, new = covers(table, truth)[part].mean(), covers(table, fresh, "obs")[part].mean()
            rows.append({"method": method + name, "pointwise": mean, "prediction": new})

    sd = 0.1 + 0.5 / (1 + np.exp(-15 * (x - 0.5)))
    uneven, halves = (
        truth + sd * random.normal(size=(2, n)),
        {": quiet half": x < 0.5, ": noisy half": x >= 0.5},
    )
    score("s(x), no remedy", "s(x)", *uneven, halves)
    score("s(x), variance='s(x)'", "s(x)", *uneven, halves, variance="s(x)")
    score("lo(x), corrected, variance='s(x)'", "lo(x)", *uneven, halves, variance="s(x)")
    score("s(x), HC3", "s(x)", *uneven, halves, cov_type="HC3")
    serial = truth + SIGMA * lfilter([0.8], [1, -0.6], random.normal(size=(2, n + 50)))[:, 50:]
    score("s(x), no remedy", "s(x)", *serial, {": rho 0.6": x >= 0})
    score("s(x), ar1=True", "s(x)", *serial, {": rho 0.6": x >= 0}, ar1=True)
    return rows


def short_study():
    """For the test suite: each figure with its bounds, widened by the noise of so few samples."""

    @cache
    def means(study, count, *options):
        rows = [row for seed in range(count) for row in study(200, seed, *options)]
        return pd.DataFrame(rows).groupby("method").mean()

    def figure(run, method, column, low, high):
        return f"{method}: {column}", lambda: means(*run).loc[method, column], low, high

    curves = (bands, 60, ("s(x)", "lo(x)"), False)
    nulls = (tests, 250, ("s(x) is zero", "lo(x) is zero", "s(x) against a line"))
    return [
        figure(curves, "s(x)", "pointwise", 0.93, 0.99),
        figure(curves, "lo(x)", "pointwise", 0.90, 1),
        figure(curves, "lo(x), corrected", "pointwise", 0.92, 0.98),
        *(figure(curves, term, "simultaneous", 0.86, 1) for term in curves[2]),
        *(figure(curves, term, "prediction", 0.93, 0.97) for term in curves[2]),
        *(figure(nulls, name, "rejected", 0.015, 0.1) for name in nulls[2]),
        figure((remedies, 12), "s(x), variance='s(x)': quiet half", "prediction", 0.92, 0.98),
        figure((remedies, 12), "s(x), variance='s(x)': noisy half", "prediction", 0.92, 0.98),
        figure((remedies, 12), "s(x), ar1=True: rho 0.6", "pointwise", 0.88, 1),
    ]


def in_r(task, samples):
    with tempfile.TemporaryDirectory() as folder:
        pd.concat(samples, keys=range(len(samples)), names=["sample"]).to_csv(f"{folder}/in.csv")
        script = Path(__file__).with_name("simulation.R")
        subprocess.run(
            ["Rscript", script, task, f"{folder}/in.csv", f"{folder}/out.csv"], check=True
        )
        return pd.read_csv(f"{folder}/out.csv").drop(columns="sample").fillna(False)


def run(study, replicates, make_sample):
    tables = []
    for n, count in replicates.items():
        found = joblib.Parallel(-1)(joblib.delayed(study)(n, seed) for seed in range(count))
        table = pd.DataFrame(itertools.chain(*found))
        if make_sample is not None:
            table = pd.concat(
                [table, in_r(study.__name__, [make_sample(n, s) for s in range(count)])]
            )
        tables.append(table.assign(n=n))
    means = (
        pd.concat(tables)
        .set_index(["method", "n"])
        .astype(float)
        .groupby(level=[0, 1], sort=False)
        .mean()
    )
    for column, values in means.items():
        table = values.dropna().unstack(sort=False)
        shown = (
            np.sqrt(table).map("{:.4f}".format)
            if column == "mse"
            else (100 * table).map("{:.1f}".format)
        )
        print(
            f"\n{study.__name__}: {column.replace('mse', 'root mean squared error')}; samples "
            f"{replicates}\n"
        )
        print(
            "| | "
            + " | ".join(f"n = {n:,}" for n in shown)
            + " |\n"
            + "| --- " * (1 + len(replicates))
            + "|"
        )
        for method, row in shown.iterrows():
            print(f"| {method} | " + " | ".join(row) + " |", flush=True)


STUDIES = {
    "bands": (bands, dict(zip(SIZES, [600, 600, 420, 240])), curve_sample),
    "tests": (tests, dict(zip(SIZES, [1000, 1000, 500, 250])), null_sample),
    "remedies": (remedies, {200: 240, 1000: 120}, None),
}

if __name__ == "__main__":
    share = float(sys.argv[1]) if sys.argv[1:] else 1
    for name in sys.argv[2:] or STUDIES:
        study, replicates, make_sample = STUDIES[name]
        run(
            study, {n: max(1, round(share * count)) for n, count in replicates.items()}, make_sample
        )
