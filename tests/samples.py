"""Data and shorthands that several test files use."""

import contextlib
import warnings

import numpy as np
import pandas as pd

import npreg

MCYCLE = npreg.datasets.load("mcycle")
AIR = npreg.datasets.load("airquality")

#: Every kind of term, with its smoothing selected.
TERMS = [
    "s(x)",
    "s(x, degree=3, select='gcv')",
    "te(x, z)",
    "lo(x)",
    "lo(x, z, degree=2)",
    "kern(x)",
    "kern(x, z)",
    "s(x) + s(z) + g",
    "g + s(x, by=g)",
    "lo(x) + s(z) + g",
]

DESIGNS = {
    "uniform": lambda random, n: random.random(n),
    "skewed": lambda random, n: random.lognormal(0, 1, n) / 5,
    "heavy-tailed": lambda random, n: random.standard_t(2, n) / 5,
    "clustered": lambda random, n: random.choice([0, 0.3, 1], n) + random.normal(0, 0.02, n),
    "tied": lambda random, n: random.integers(0, 200, n) / 200,
}

FIT_OPTIONS = ("cov_type", "cov_kwds", "variance", "ar1", "groups", "time", "validation")


def sample(n=120, seed=0, design="uniform"):
    random = np.random.default_rng(seed)
    x, z = DESIGNS[design](random, n), DESIGNS[design](random, n)
    g = random.choice(["a", "b", "c"], n)
    y = np.sin(6 * x) + np.cos(3 * z) + 0.5 * (g == "b") + random.normal(0, 0.3, n)
    return pd.DataFrame({"x": x, "z": z, "g": g, "w": random.uniform(0.5, 2, n), "y": y})


def fit(terms, data, **options):
    fitting = {k: options.pop(k) for k in FIT_OPTIONS if k in options}
    formula = terms if "~" in terms else f"y ~ {terms}"
    return npreg.smooth(formula, data, eval_env=1, **options).fit(**fitting)


@contextlib.contextmanager
def quietly():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", npreg.NpregWarning)
        yield


def assert_close(actual, expected, tolerance=1e-8):
    """Within the tolerance, relative to the largest expected value."""
    expected = np.asarray(expected, float)
    bound = tolerance * (np.nanmax(np.abs(expected), initial=0) or 1)
    np.testing.assert_allclose(np.asarray(actual, float), expected, rtol=0, atol=bound)
