"""Two smooths in the families beyond the usual ones: the coverage of their bands, the size of their
tests, and their speed. The last needs R with mgcv and qgam.

    python tests/benchmarks/families.py [speed]
"""

import subprocess
import sys
import tempfile
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from timing import best_time, duration, print_header, print_row

import npreg

THRESHOLDS, SAMPLES = np.array([-0.5, 0.5, 1.5]), {200: 150, 1000: 100}

#: The rows, and the ratio to reach.
SPEEDS = {
    "tweedie": (100_000, 10),
    "beta": (100_000, 10),
    "ordinal": (100_000, 10),
    "multinomial": (10_000, 10),
    "quantile": (10_000, 20),
}


def simulated(family, n, seed=0):
    """With what `predict` estimates. The column u has no effect."""
    random = np.random.default_rng(seed)
    x, z, u = random.beta(2, 3, (3, n))
    eta = np.sin(7 * x) + 2 * z**2
    if family == "beta":
        truth = special.expit(eta - 0.5)
        y = random.beta(12 * truth, 12 * (1 - truth)).clip(1e-9, 1 - 1e-9)
    elif family == "tweedie":
        truth = np.exp(eta)
        y = random.gamma(random.poisson(2 * truth**0.5), truth**0.5 / 2)
    elif family == "t":
        y, truth = eta + 0.4 * random.standard_t(3.5, n), eta
    elif family == "quantile":
        noise = stats.gamma(5, scale=0.1 + 0.3 * z)
        y, truth = eta + noise.rvs(n, random), eta + noise.ppf(0.9)
    else:
        truth = np.diff(special.expit(THRESHOLDS - eta[:, None]), prepend=0, append=1)
        if family == "multinomial":
            truth = special.softmax(np.c_[0 * eta, eta, np.cos(5 * z) - x], axis=1)
        y = (truth.cumsum(axis=1)[:, :-1] < random.random((n, 1))).sum(axis=1)
    return pd.DataFrame({"x": x, "z": z, "u": u, "y": y}), truth


def fit(terms, data, family):
    model = npreg.smooth(f"y ~ {terms}", data, family=family)
    return model.fit(q=0.9 if family == "quantile" else None)


def calibration(family, n):
    for seed in range(SAMPLES[n]):
        data, truth = simulated(family, n, seed)
        result = fit("s(x) + s(z) + s(u)", data, family)
        ends = result.get_prediction(data[:100]).conf_int().to_numpy()
        truth = truth[:100].reshape(100, -1)
        covered = np.mean((ends[:, ::2] < truth) & (truth < ends[:, 1::2]))
        yield covered, (result.terms.pvalue.filter(like="s(u)") < 0.05).mean()


def compare_bands():
    print_header("family", "n", "coverage", "a term with no effect is rejected")
    for family, n in product(["beta", "t", "quantile", "ordinal", "multinomial"], SAMPLES):
        print_row(family, n, *map("{:.1%}".format, np.mean(list(calibration(family, n)), axis=0)))


def compare_speeds():
    print_header("family", "n", "npreg", "peer", "ratio", "target")
    for family, (n, target) in SPEEDS.items():
        data = simulated(family, n)[0]
        work = lambda d=data, f=family: fit("s(x, K=20) + s(z, K=20)", d, f).fittedvalues  # noqa: E731
        ours = best_time(work)[0]
        with tempfile.NamedTemporaryFile(suffix=".csv") as file:
            data.to_csv(file.name, index=False)
            command = ["Rscript", Path(__file__).with_suffix(".R"), family, file.name]
            theirs = float(subprocess.check_output(command))
        print_row(
            family, f"{n:,}", duration(ours), duration(theirs), f"{theirs / ours:.0f}", target
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    (compare_speeds if sys.argv[1:] else compare_bands)()
