"""The default s(x) on known curves, beside mgcv's default, k=40 and bs="ad". It needs R with mgcv.

    python tests/benchmarks/curves.py [FOLDER]

The folder keeps the samples and mgcv's errors between runs. Without a folder, this measures the
coverage of the bands instead, and needs no R.
"""

import subprocess
import sys
import warnings
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_header, print_row

import npreg

#: On [0, 1]. Gu and Wahba's is mgcv's f2; Doppler and HeaviSine are Donoho and Johnstone's (1994).
CURVES = {
    "line": lambda x: x,
    "quadratic": lambda x: (x - 0.4) ** 2,
    "sine": lambda x: np.sin(2 * np.pi * x),
    "fast sine": lambda x: np.sin(10 * np.pi * x),
    "logistic": lambda x: 1 / (1 + np.exp(-25 * (x - 0.45))),
    "bump": lambda x: x + 2 * np.exp(-(((x - 0.4) / 0.05) ** 2)),
    "Gu and Wahba": lambda x: 0.2 * x**11 * (10 * (1 - x)) ** 6 + 1e4 * x**3 * (1 - x) ** 10,
    "Doppler": lambda x: np.sqrt(x * (1 - x)) * np.sin(2.1 * np.pi / (x + 0.15)),
    "hinge": lambda x: np.maximum(x - 0.5, 0),
    "log": lambda x: np.log(x + 0.02),
    "exponential": lambda x: np.exp(4 * x),
    "Runge": lambda x: 1 / (1 + (10 * x - 4) ** 2),
    "damped": lambda x: np.exp(-4 * x) * np.cos(18 * x),
    "step": lambda x: 1.0 * (x > 0.35),
    "HeaviSine": lambda x: 4 * np.sin(4 * np.pi * x) - np.sign(x - 0.3) - np.sign(0.72 - x),
    "cubic": lambda x: (x - 0.1) * (x - 0.5) * (x - 0.8),
}

BROKEN = {"hinge", "step", "HeaviSine"}

#: How x is drawn, and the noise as a share of the curve's standard deviation.
DESIGNS = {
    "uniform": (lambda random, n: random.random(n), 0.35),
    "skewed": (lambda random, n: random.beta(1.5, 3.5, n), 0.6),
}

#: The number of samples of each size.
SAMPLES = {100: 30, 1000: 14, 5000: 8}


def samples(curve, design, n):
    random = np.random.default_rng(zlib.crc32(f"{curve} {design} {n}".encode()))
    draw, noise = DESIGNS[design]
    for _ in range(SAMPLES[n]):
        x = draw(random, n)
        truth = CURVES[curve](x)
        yield pd.DataFrame({"x": x, "y": random.normal(truth, noise * truth.std()), "truth": truth})


def prepare(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for case in product(CURVES, DESIGNS, SAMPLES):
        table = pd.concat(dict(enumerate(samples(*case))), names=["sample", "row"])
        table.to_csv(folder / "{},{},{}.csv".format(*case))
    subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)


def error(case):
    fits = ((npreg.smooth("y ~ s(x)", data).fit(), data.truth) for data in samples(*case))
    return np.mean([np.mean((fit.fittedvalues - truth) ** 2) for fit, truth in fits])


def coverage(curve, design, n):
    """At 50 evenly ranked rows of each sample: pointwise, and then of all of them at once."""
    for data in samples(curve, design, n):
        fit, at = npreg.smooth("y ~ s(x)", data).fit(), data.sort_values("x")[n // 100 :: n // 50]
        slope = (CURVES[curve](at.x + 1e-7) - CURVES[curve](at.x - 1e-7)) / 2e-7
        for (deriv, truth), is_whole in product(enumerate([at.truth, slope]), [False, True]):
            band = fit.get_prediction(at, deriv).conf_int(simultaneous=is_whole)
            inside = truth.between(band.lower, band.upper)
            name = ["curve", "slope"][deriv] + ", simultaneous" * is_whole
            kind = "with a corner or a jump" if curve in BROKEN else "smooth"
            yield kind, name, n, inside.all() if is_whole else inside.mean()


def compare_bands():
    rows = [row for case in product(CURVES, DESIGNS, SAMPLES) for row in coverage(*case)]
    table = pd.DataFrame(rows).astype({3: float}).groupby([0, 1, 2])[3].mean().unstack()
    print_header("truth", "band", *(f"n = {n:,}" for n in table))
    for names, row in table.iterrows():
        print_row(*names, *(f"{100 * share:.1f}" for share in row))


def compare_errors(folder):
    if not (folder / "mgcv.txt").exists():
        prepare(folder)
    peers = pd.read_csv(folder / "mgcv.txt", index_col=[0, 1, 2], header=None).min(axis=1)
    ratios = pd.Series(list(map(error, peers.index)), peers.index) / peers
    table = ratios.unstack([1, 2]).sort_index(axis=1).loc[list(CURVES)]
    print_header("curve", *(f"{design}, {n:,}" for design, n in table))
    for curve, row in table.iterrows():
        print_row(curve, *(f"{ratio:.2f}" for ratio in row))
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.3f}; worst {ratios.max():.2f}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:]:
        compare_errors(Path(sys.argv[1]))
    else:
        compare_bands()
