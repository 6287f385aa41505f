"""By simulation: the coverage of contrasts and of average marginal effects.

python tests/benchmarks/questions.py [RUNS]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from curves import CURVES
from scipy.special import expit
from timing import print_header, print_row

import npreg

GRID = pd.DataFrame({"x": np.linspace(0.05, 0.95, 25), "z": 0.5})
CASES = [
    ("g + s(x, by=g) + s(z)", "gaussian", 200),
    ("g + s(x, by=g) + s(z)", "gaussian", 2000),
    ("g + s(x, by=g) + s(z)", "binomial", 1000),
    ("g + s(x, by=g) + s(z)", "poisson", 400),
    ("g + lo(x, by=g) + z", "gaussian", 300),
]


#: Each sample draws three of these: for x, for the gap between the levels, and for z.
SHAPES = ["line", "quadratic", "sine", "logistic", "bump", "Gu and Wahba", "log", "exponential"]
SHAPES += ["Runge", "cubic"]


def standardised(name):
    values = CURVES[name](np.linspace(0, 1, 999))
    return lambda x: (CURVES[name](x) - values.mean()) / values.std()


def covered(random, terms, family, n):
    data = pd.DataFrame(
        {"x": random.random(n), "z": random.random(n), "g": random.choice(["a", "b"], n)}
    )
    of_x, gap_at, of_z = map(standardised, random.choice(SHAPES, 3))
    size, of_z = random.choice([0, 0.15, 0.4]), of_z if "s(z)" in terms else standardised("line")

    def mean(rows, **changes):
        at = rows.assign(**changes)
        eta = 0.6 * of_x(at.x) + (at.g == "b") * (0.3 + size * gap_at(at.x)) + 0.35 * of_z(at.z)
        return {"gaussian": eta, "binomial": expit(eta), "poisson": np.exp(eta)}[family]

    draw = {
        "gaussian": lambda m: random.normal(m, 0.4),
        "binomial": lambda m: random.binomial(1, m),
    }
    data["y"] = draw.get(family, random.poisson)(mean(data))
    fit = npreg.smooth(f"y ~ {terms}", data, family=family).fit()
    gap, found = (
        mean(GRID, g="b") - mean(GRID, g="a"),
        fit.contrast(GRID.assign(g="b"), GRID.assign(g="a")),
    )
    pointwise, whole = found.conf_int(), found.conf_int(simultaneous=True)
    effects = {"g[T.b]": (mean(data, g="b") - mean(data, g="a")).mean()}
    effects |= {k: (mean(data, **{k: data[k] + 1e-6}) - mean(data)).mean() / 1e-6 for k in "xz"}
    ends = fit.get_margeff().conf_int()
    inside = (ends[0][name] < value < ends[1][name] for name, value in effects.items())
    return (
        gap.between(pointwise.lower, pointwise.upper).mean(),
        gap.between(whole.lower, whole.upper).all(),
        *inside,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_header("terms", "family", "n", "contrast", "simultaneous", "average of g", "of x", "of z")
    for case in CASES:
        random, runs = np.random.default_rng(0), int(sys.argv[1]) if sys.argv[1:] else 400
        shares = np.mean([covered(random, *case) for _ in range(runs)], axis=0)
        print_row(
            f"`{case[0]}`", case[1], f"{case[2]:,}", *(f"{100 * share:.1f}" for share in shares)
        )
