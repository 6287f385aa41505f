"""Thin plates and shrinkage beside mgcv. Needs R.

python tests/benchmarks/surfaces.py accuracy|shrinkage|speed [replicates]
"""

import subprocess
import sys
import tempfile
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_time

import npreg


def bump(x, z, a, b, width, height):
    return np.exp(-(((x - a) / width) ** 2) - ((z - b) / height) ** 2)


TRUTHS = {
    "two hills": lambda x, z: (
        1.2 * bump(x, z, 0.2, 0.3, 0.3, 0.4) + 0.8 * bump(x, z, 0.7, 0.8, 0.3, 0.4)
    ),
    "saddle": lambda x, z: x + 2 * (x - 0.5) * (z - 0.5),
    "peak": lambda x, z: bump(x, z, 0.4, 0.6, 0.12, 0.12) + 0.3 * z,
    "cliff": lambda x, z: np.tanh(9 * (z - x)),
    "waves": lambda x, z: np.sin(14 * x) * np.cos(11 * z),
}


def locations(design, n, random):
    if design == "grid":
        side = np.linspace(0, 1, round(n**0.5))
        return np.reshape(np.meshgrid(side, side), (2, -1))
    points = random.random((2, n))
    if design == "clustered":  # towns, and a tenth in the country
        towns = random.uniform(0.15, 0.85, (2, 6))[:, random.integers(6, size=n)]
        points = np.where(random.random(n) < 0.1, points, random.normal(towns, 0.06))
    return points


def surface(truth, design, n, seed):
    random = np.random.default_rng([seed, n, list(TRUTHS).index(truth)])
    x, z = locations(design, n, random)
    mean = TRUTHS[truth](x, z)
    mean /= mean.std()
    return pd.DataFrame({"x": x, "z": z, "truth": mean, "y": random.normal(mean, 0.5)})


def by_mgcv(task, cases):
    with tempfile.TemporaryDirectory() as folder:
        given, found = f"{folder}/cases.csv", f"{folder}/found.csv"
        pd.concat(cases, keys=range(len(cases)), names=["case"]).to_csv(given)
        subprocess.run(
            ["Rscript", Path(__file__).with_suffix(".R"), task, given, found], check=True
        )
        return pd.read_csv(found)


def scores(fit, data):
    band = fit.get_prediction().summary_frame()
    covered = data.truth.between(band["mean_ci_lower"], band["mean_ci_upper"]).mean()
    return ((fit.fittedvalues - data.truth) ** 2).mean(), covered


def binary_coverage(data, seed):
    chance = 1 / (1 + np.exp(data.truth.mean() - data.truth))
    data = data.assign(truth=chance, y=np.random.default_rng(seed).binomial(1, chance))
    return scores(npreg.smooth("y ~ tp(x, z)", data, family="binomial").fit(), data)[1]


def accuracy(replicates=6):
    keys = list(product(TRUTHS, ["uniform", "clustered", "grid"], [200, 1000], range(replicates)))
    cases = [surface(*key) for key in keys]
    table = by_mgcv("accuracy", cases)
    for name, term in {
        "auto": "tp(x, z)",
        "K30": "tp(x, z, K=30)",
        "K100": "tp(x, z, K=100)",
    }.items():
        table[[name, f"cover {name}"]] = [
            scores(npreg.smooth(f"y ~ {term}", d).fit(), d) for d in cases
        ]
    table["cover binary"] = [binary_coverage(data, seed) for seed, data in enumerate(cases)]
    table.index = pd.MultiIndex.from_tuples(keys, names=["truth", "design", "n", "seed"])
    means = table.groupby(["truth", "design", "n"]).mean()
    pairs = [("auto", "k30"), ("auto", "k100"), ("K30", "k30"), ("K100", "k100")]
    ratios = pd.DataFrame(
        {f"{ours} / {theirs}": means[ours] / means[theirs] for ours, theirs in pairs}
    )
    print(ratios.join(means["cover auto"]).round(3).to_string())
    print("geometric means", np.exp(np.log(ratios).mean()).round(3).to_dict())
    print("coverage", means["cover auto"].groupby("truth").mean().round(3).to_dict())
    print(ratios.groupby("truth").agg(lambda own: np.exp(np.log(own).mean())).round(2))
    print(means["cover binary"].groupby(["truth", "n"]).mean().unstack().round(3))
    print("coverage in all", means["cover auto"].mean().round(3))


def additive(n, seed):
    """Gu and Wahba's (1991) three curves, and three predictors with no effect."""
    random = np.random.default_rng([seed, n])
    data = pd.DataFrame(random.random((n, 6)), columns=list("abcdef"))
    a, b, c = data.a, data.b, data.c
    wiggle = 0.2 * c**11 * (10 * (1 - c)) ** 6 + 10 * (10 * c) ** 3 * (1 - c) ** 10
    truth = 2 * np.sin(np.pi * a) + np.exp(2 * b) + wiggle
    return data.assign(truth=truth, y=random.normal(truth, 2))


def shrinkage(replicates=60):
    cases, rows = [additive(400, seed) for seed in range(replicates)], []
    for data, shrink in product(cases, [False, True]):
        fit = npreg.smooth("y ~ s(a) + s(b) + s(c) + s(d) + s(e) + s(f)", data).fit(shrink=shrink)
        real, idle = fit.terms[:3], fit.terms[3:]
        shares = (idle.edf < 0.1, idle.pvalue < 0.05, real.pvalue < 0.05)
        rows.append([shrink, *scores(fit, data), idle.edf.mean(), *map(np.mean, shares)])
    names = ["shrink", "error", "coverage", "idle edf", "vanished", "size", "power"]
    print(pd.DataFrame(rows, columns=names).groupby("shrink").mean().round(3))
    print("mgcv, select=TRUE", by_mgcv("shrinkage", cases).mean().round(3).to_dict())


def speed():
    for design in ("uniform", "clustered"):
        data = surface("waves", design, 100_000, 0)

        def work(data=data):
            fit = npreg.smooth("y ~ tp(x, z, K=100)", data).fit()
            return fit.fittedvalues, fit.edf

        ours, theirs = best_time(work)[0], by_mgcv("speed", [data]).seconds[0]
        print(f"{design}: {ours:.2f} s, bam {theirs:.2f} s, {theirs / ours:.1f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore", npreg.NpregWarning)
    tasks = {"accuracy": accuracy, "shrinkage": shrinkage, "speed": speed}
    tasks[sys.argv[1]](*map(int, sys.argv[2:]))
