"""Quantile curves on known truths, beside qgam's. It needs R with qgam.

    python tests/benchmarks/quantiles.py FOLDER

The folder keeps the samples and qgam's errors between runs.
"""

import subprocess
import sys
import warnings
import zlib
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from curves import CURVES
from scipy import stats
from timing import print_header, print_row

import npreg

#: The distribution of the noise at each x, before it is scaled to the curve.
NOISES = {
    "normal": lambda x: stats.norm(0 * x),
    "widening": lambda x: stats.norm(0, 0.3 + 1.5 * x),
    "skewed": lambda x: stats.lognorm(0.7 + 0 * x),
    "heavy": lambda x: stats.t(2 + 0 * x),
    "changing shape": lambda x: stats.skewnorm(10 * x - 5, scale=1.5),
}

#: qgam's default basis can draw each of these.
TRUTHS, LEVELS = ("sine", "exponential", "logistic"), (0.5, 0.9)

#: The number of samples of each size. qgam fits a quarter of them.
SAMPLES = {200: 24, 1000: 12}


def samples(curve, noise, n):
    random = np.random.default_rng(zlib.crc32(f"{curve} {noise} {n}".encode()))
    for _ in range(SAMPLES[n]):
        x = random.beta(1.3, 1.8, n)
        middle, errors = CURVES[curve](x), NOISES[noise](x)
        unit = 0.5 * middle.std()
        truths = {f"q{q}": middle + unit * errors.ppf(q) for q in LEVELS}
        y, fresh = middle + unit * errors.rvs((2, n), random)
        yield pd.DataFrame({"x": x, "y": y, "fresh": fresh, **truths})


def prepare(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for case in product(TRUTHS, NOISES, SAMPLES):
        tables = list(samples(*case))[: SAMPLES[case[-1]] // 4]
        table = pd.concat(dict(enumerate(tables)), names=["sample", "row"])
        table.to_csv(folder / "{},{},{}.csv".format(*case))
    subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)


def measures():
    for case in product(TRUTHS, NOISES, SAMPLES):
        for number, data in enumerate(samples(*case)):
            model = npreg.smooth("y ~ s(x)", data, family="quantile")
            for q, fit in model.fit(q=LEVELS).fits.items():
                truth, band = data[f"q{q}"], fit.get_prediction().conf_int()
                error = np.mean((fit.fittedvalues - truth) ** 2)
                error = error if number < SAMPLES[case[-1]] // 4 else np.nan
                covered = truth.between(band.lower, band.upper).mean()
                yield *case, q, error, covered, (data.fresh < fit.fittedvalues).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, keys = Path(sys.argv[1]), ["curve", "noise", "n", "q"]
    if not (folder / "qgam.txt").exists():
        prepare(folder)
    found = pd.DataFrame(measures(), columns=[*keys, "error", "covered", "below"])
    found = found.groupby(keys).mean()
    peer = pd.read_csv(folder / "qgam.txt", names=[*keys, "error"], index_col=keys)
    found["error"] = np.log(found.error / peer.error)
    print_header("noise", "q", "n", "error over qgam's", "coverage", "new rows below")
    for names, row in found.groupby(["noise", "q", "n"]).mean().iterrows():
        print_row(*names, f"{np.exp(row.error):.2f}", f"{row.covered:.1%}", f"{row.below:.1%}")
    print(
        f"\nGeometric mean {np.exp(found.error.mean()):.2f}; worst {np.exp(found.error.max()):.2f}."
    )
