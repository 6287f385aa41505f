"""s(x, shape=) on known curves. `errors` and `speed` need R with scam; set RSCRIPT to find it.

python tests/benchmarks/shapes.py errors FOLDER    # which keeps scam's errors between runs
python tests/benchmarks/shapes.py speed FOLDER
python tests/benchmarks/shapes.py coverage [SAMPLES]
python tests/benchmarks/shapes.py doses [SAMPLES]
python tests/benchmarks/shapes.py size [SAMPLES]
"""

import os
import subprocess
import sys
import timeit
import warnings
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import npreg

#: On [0, 1]: the curve, its shape, and scam's name for that.
CURVES = {
    "flat": (lambda x: 0 * x, "increasing", "mpi"),
    "line": (lambda x: x, "increasing", "mpi"),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-20 * (x - 0.45))), "increasing", "mpi"),
    "hinge": (lambda x: np.maximum(x - 0.5, 0), "increasing", "mpi"),
    "steps": (lambda x: 1.0 * (x > 0.3) + (x > 0.7), "increasing", "mpi"),
    "log": (lambda x: np.log(x + 0.03), "increasing", "mpi"),
    "decay": (lambda x: np.exp(-5 * x), "decreasing", "mpd"),
    "convex line": (lambda x: x, "convex", "cx"),
    "bowl": (lambda x: (x - 0.4) ** 2, "convex", "cx"),
    "convex exp": (lambda x: np.exp(3 * x), ["increasing", "convex"], "micx"),
    "plateau": (lambda x: np.minimum(x, 0.4), ["increasing", "concave"], "micv"),
}

#: The sd of the curve on the scale of the link, the mean from that, and a draw.
FAMILIES = {
    "gaussian": (1.0, lambda eta: eta, lambda random, mean: random.normal(mean)),
    "binomial": (1.0, lambda eta: 1 / (1 + np.exp(-eta)), lambda r, mean: r.binomial(1, mean)),
    "poisson": (0.5, lambda eta: np.exp(1 + eta), lambda random, mean: random.poisson(mean)),
}
CASES = list(product(CURVES, FAMILIES, [100, 500, 2000]))
ERROR_SAMPLES = 6

#: Designs of few doses: how many, the ratio of each to the next, and the rows at each.
DOSES = {"8 doses": (8, 2.0, 20), "6 doses": (6, 3.0, 10)}


def mean_at(x, curve, family):
    size, mean_of, _ = FAMILIES[family]
    values, whole = CURVES[curve][0](x), CURVES[curve][0](np.linspace(0, 1, 1001))
    return mean_of(size * (values - whole.mean()) / (whole.std() or 1))


def sample(curve, family, rows, number):
    random = np.random.default_rng(zlib.crc32(f"{curve} {family} {rows} {number}".encode()))
    if rows in DOSES:
        count, ratio, each = DOSES[rows]
        x = np.repeat(ratio ** np.arange(1 - count, 1), each)
    else:
        x = np.sort(random.random(rows))
    mean = mean_at(x, curve, family)
    return pd.DataFrame({"x": x, "mean": mean, "y": FAMILIES[family][2](random, mean)})


def fitted(curve, family, data):
    return npreg.smooth(f"y ~ s(x, shape={CURVES[curve][1]!r})", data, family=family).fit()


def scam(task, folder):
    command = [os.environ.get("RSCRIPT", "Rscript"), Path(__file__).with_suffix(".R"), task, folder]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def show(table, columns):
    for key in ("curve", "family", "rows"):
        print(columns(table.groupby(key, sort=False)).round(3).to_string(), end="\n\n")
    print(columns(table.groupby(lambda _: "all")).round(3).to_string())


def errors(folder):
    """Geometric means of the root mean squared error of the mean, over scam's."""
    folder, keys = Path(folder), [(*case, i) for case in CASES for i in range(ERROR_SAMPLES)]
    if not (folder / "scam.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        pd.concat(
            sample(*key).assign(sample=i, family=key[1], bs=CURVES[key[0]][2])
            for i, key in enumerate(keys)
        ).to_csv(folder / "samples.csv", index=False)
        scam("errors", folder)
    table = pd.DataFrame(keys, columns=["curve", "family", "rows", "number"])
    table = table.join(pd.read_csv(folder / "scam.csv", index_col="sample"))
    for i, key in enumerate(keys):
        data = sample(*key)
        fits = fitted(*key[:2], data), npreg.smooth("y ~ s(x)", data, family=key[1]).fit()
        table.loc[i, ["ours", "no shape"]] = [
            np.sqrt(np.mean((fit.fittedvalues - data["mean"]) ** 2)) for fit in fits
        ]
    print(f"scam failed on {table[['k10', 'k20']].isna().any(axis=1).sum()} samples")
    rivals = ["k10", "k20", "no shape"]
    squares = table.dropna().set_index(["curve", "family", "rows"])[["ours", *rivals]] ** 2
    cases = np.log(squares.groupby(level=[0, 1, 2], sort=False).mean()) / 2
    ratios = cases[rivals].rsub(cases["ours"], axis=0).reset_index()
    show(ratios, lambda groups: np.exp(groups[rivals].mean()))


def coverage(samples=20, cases=CASES):
    """Of the 95% bands, over the rows: for the mean, its slope, and the mean without the shape.
    Then the ratio of the first band's width to the last's, and how often that is over 1.1."""
    found, columns = [], ["mean", "slope", "no shape", "width", "wider"]
    for case, number in product(cases, range(int(samples))):
        data = sample(*case, number)
        points = data.iloc[len(data) // 100 :: len(data) // 50]
        fit, free = fitted(*case[:2], data), npreg.smooth("y ~ s(x)", data, family=case[1]).fit()
        slopes = (mean_at(points["x"] + 1e-7, *case[:2]) - points["mean"]) / 1e-7
        pairs = [(fit, 0, points["mean"]), (fit, 1, slopes), (free, 0, points["mean"])]
        bands = [(f.get_prediction(points, deriv=k).conf_int(), truth) for f, k, truth in pairs]
        covered = [truth.between(*band.T.values).mean() for band, truth in bands]
        ratios = np.ptp(bands[0][0].values, axis=1) / np.ptp(bands[2][0].values, axis=1)
        found.append([*case, *covered, np.median(ratios), np.mean(ratios > 1.1)])
    table = pd.DataFrame(found, columns=["curve", "family", "rows", *columns])
    show(table, lambda groups: groups[columns].mean())


def doses(samples=20):
    coverage(samples, product(CURVES, FAMILIES, DOSES))


def size(samples=500):
    """The share of term tests that reject at 5% if the curve is flat."""
    shapes = ["increasing", "convex", ["increasing", "concave"]]
    for shape, other in product(shapes, ["", " + re(g)"]):
        pvalues = []
        for number in range(int(samples)):
            data = sample("flat", "gaussian", 200, number).assign(g=np.arange(200) % 10)
            data["y"] += bool(other) * np.random.default_rng(number).normal(size=10)[data["g"]]
            fit = npreg.smooth(f"y ~ s(x, shape={shape!r}){other}", data).fit()
            pvalues.append(fit.terms.loc["s(x)"].iloc[-1])
        print(shape, other, np.mean(np.less(pvalues, 0.05)))


def speed(folder):
    random, folder = np.random.default_rng(0), Path(folder)
    x, z = random.beta(2, 3, (2, 10_000))
    y = 2 * CURVES["sigmoid"][0](x) + np.sin(6 * z) + random.normal(size=len(x))
    data = pd.DataFrame({"x": x, "z": z, "y": y})
    folder.mkdir(parents=True, exist_ok=True)
    data.to_csv(folder / "speed.csv", index=False)

    def fit():
        results = npreg.smooth("y ~ s(x, K=20, shape='increasing') + s(z, K=20)", data).fit()
        return results.fittedvalues, results.edf

    ours, theirs = min(timeit.repeat(fit, number=1, repeat=7)), float(scam("speed", folder))
    print(f"npreg {ours:.4f} s, scam {theirs:.2f} s: {theirs / ours:.0f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tasks = {"errors": errors, "speed": speed, "coverage": coverage, "doses": doses, "size": size}
    tasks[sys.argv[1]](*sys.argv[2:])
