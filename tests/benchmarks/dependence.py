"""The seeded study behind docs/errors.md: tests and bands when rows are not independent.

python tests/benchmarks/dependence.py [REPLICATES [CASE ...]]
"""

import sys
import warnings

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import npreg

GRID = pd.DataFrame({"x": np.linspace(0.03, 0.97, 48)})
CLUSTERS = {"cov_type": "cluster", "cov_kwds": {"groups": "id"}}


def sine(x):
    return np.sin(2 * np.pi * x)


def spike(x):
    return sine(x) + 0.8 * np.exp(-(((x - 0.6) / 0.04) ** 2))


def subjects(random, count, rows=12, curve=sine, times="random", family=None, wiggle=0.5):
    """Each has a level, a slope and four waves of its own. The arm has no effect."""
    sizes = random.integers(2, 2 * rows, count) if times == "unbalanced" else np.full(count, rows)
    who = np.repeat(np.arange(count), sizes)
    x = random.random(len(who))
    if times == "common":
        x = np.tile(np.linspace(0, 1, rows), count)
    elif times == "constant":
        x = random.random(count)[who]
    waves = [wiggle * np.sqrt(2) * np.cos(np.pi * k * x) / k for k in range(2, 6)]
    own = np.array([0.5 + 0 * x, x - 0.5, *waves]) * random.normal(size=(6, count))[:, who]
    eta = curve(x) + own.sum(axis=0)
    y = eta + random.normal(0, 0.3, len(x))
    if family == "poisson":  # the subjects' effects have the mean 1, so that `curve` is marginal
        variance = (np.array([0.5 + 0 * x, x - 0.5, *waves]) ** 2).sum(axis=0)
        y = 1.0 * random.poisson(np.exp(1 + eta - variance / 2))
    arm = pd.Categorical(np.where(who % 2, "b", "a"), ordered=True)
    return pd.DataFrame({"id": who, "x": x, "arm": arm, "y": y})


def crossed(random, count):
    """Firms by years, each with a curve of its own."""
    data, years = subjects(random, count, count), np.tile(np.arange(count), count)
    level, slope = random.normal(0, 0.5, (2, count))[:, years]
    arm = pd.Categorical(np.where((data.id + years // 2) % 4 < 2, "b", "a"), ordered=True)
    return data.assign(year=years, arm=arm, y=data.y + level + 2 * slope * (data.x - 0.5))


def series(random, count):
    """AR(1) errors of 0.6, and an arm that changes every 10 steps."""
    x, noise = np.linspace(0, 1, count), lfilter([0.4], [1, -0.6], random.normal(size=count))
    arm = pd.Categorical(np.where(np.arange(count) // 10 % 2, "b", "a"), ordered=True)
    return pd.DataFrame({"x": x, "arm": arm, "y": sine(x) + noise})


TWO_WAY = {"cov_type": "cluster", "cov_kwds": {"groups": ["id", "year"]}}
HAC = {"cov_type": "HAC", "cov_kwds": {"maxlags": 12}}

#: How to draw the data, the term, and the options of the fit.
CASES = {
    "40 subjects, ignored": (subjects, {"count": 40}, "s(x)", {}),
    "10 subjects": (subjects, {"count": 10}, "s(x)", CLUSTERS),
    "20 subjects": (subjects, {"count": 20}, "s(x)", CLUSTERS),
    "40 subjects": (subjects, {"count": 40}, "s(x)", CLUSTERS),
    "100 subjects": (subjects, {"count": 100}, "s(x)", CLUSTERS),
    "common times": (subjects, {"count": 30, "rows": 40, "times": "common"}, "s(x)", CLUSTERS),
    "unbalanced": (subjects, {"count": 30, "times": "unbalanced"}, "s(x)", CLUSTERS),
    "x constant": (subjects, {"count": 40, "times": "constant"}, "s(x)", CLUSTERS),
    "spike": (subjects, {"count": 30, "rows": 40, "curve": spike}, "s(x)", CLUSTERS),
    "K=20": (subjects, {"count": 30}, "s(x, K=20)", CLUSTERS),
    "counts": (subjects, {"count": 40, "family": "poisson"}, "s(x)", CLUSTERS),
    "two-way": (crossed, {"count": 20}, "s(x)", TWO_WAY),
    "lo, ignored": (subjects, {"count": 30}, "lo(x)", {}),
    "lo": (subjects, {"count": 30}, "lo(x)", CLUSTERS),
    "lo, x constant": (subjects, {"count": 40, "times": "constant"}, "lo(x)", CLUSTERS),
    "kern, series": (series, {"count": 500}, "kern(x)", HAC),
    "series, ignored": (series, {"count": 500}, "s(x)", {}),
    "series": (series, {"count": 500}, "s(x)", HAC),
}


def replicate(draw, design, term, options, seed):
    data, family = draw(np.random.default_rng(seed), **design), design.get("family")

    def fit(terms):
        return npreg.smooth(f"y ~ {terms}", data, family=family).fit(**options)

    curve, shifted, tests = fit(term), fit(f"{term} + arm"), [np.nan] * 2
    if term.startswith("s("):
        apart = fit(f"{term} + arm + s(x, by=arm)")
        tables = apart.terms, npreg.anova(shifted, apart)
        tests = [100 * (table["pvalue"].iloc[-1] < 0.05) for table in tables]
    truth = design.get("curve", sine)(GRID.x)
    truth, prediction = np.exp(1 + truth) if family else truth, curve.get_prediction(GRID)
    pointwise, whole = (
        truth.between(*prediction.conf_int(simultaneous=flag).T.to_numpy())
        for flag in (False, True)
    )
    return {
        "arm": 100 * (shifted.pvalues.iloc[1] < 0.05),
        "difference": tests[0],
        "anova": tests[1],
        "band": 100 * pointwise.mean(),
        "simultaneous": 100 * whole.all(),
        "edf": curve.edf,
        "100 rmse": 100 * np.sqrt(np.mean((prediction.predicted_mean - truth) ** 2)),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore", npreg.NpregWarning)
    count = int(sys.argv[1]) if sys.argv[1:] else 400
    for number, name in enumerate(sys.argv[2:] or CASES):
        means = pd.DataFrame([replicate(*CASES[name], seed) for seed in range(count)]).mean()
        if not number:
            print(f"| case | {' | '.join(means.index)} |\n|{' --- |' * (1 + len(means))}")
        print(f"| {name} | {' | '.join(f'{value:.1f}' for value in means)} |", flush=True)
