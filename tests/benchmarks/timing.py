"""What the benchmarks share."""

import time

import numpy as np
import pandas as pd


def best_time(work, seconds=2.0):
    """The shortest of at least 2 and at most 50 runs, as peers.R takes it, and the last value."""
    times = []
    while len(times) < 2 or (sum(times) < seconds and len(times) < 50):
        start = time.perf_counter()
        value = work()
        times.append(time.perf_counter() - start)
    return min(times), value


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def simulated(n, predictors=1, binomial=False):
    random = np.random.default_rng(0)
    names = ["x"] if predictors == 1 else [f"x{i + 1}" for i in range(predictors)]
    data = pd.DataFrame({name: random.random(n) for name in names})
    signal = sum(np.sin((8 - i % 4 * 2) * data[name]) for i, name in enumerate(names))
    if predictors == 2:
        signal = np.sin(6 * data.x1) * np.cos(4 * data.x2)
    if binomial:
        return data.assign(y=1.0 * (random.logistic(size=n) < signal - signal.mean()))
    return data.assign(y=signal + random.normal(0, 0.3, n))


def grouped(n, levels, terms, binomial=False):
    """Unbalanced, shuffled groups on a skewed x, with the effects that these terms can fit."""
    random = np.random.default_rng(0)
    shares = random.gamma(4, size=levels)
    g = random.permutation(
        np.r_[:levels, random.choice(levels, n - levels, p=shares / shares.sum())]
    )
    x, h = random.beta(2, 5, n), random.integers(0, 100, n)
    signal = np.sin(8 * x) + random.normal(0, 0.7, levels)[g]
    if "re(h)" in terms:
        signal += random.normal(0, 0.4, 100)[h]
    if "fs(" in terms or "by=" in terms:
        signal += random.normal(0, 0.5, levels)[g] * np.sin(6 * x + random.uniform(0, 6, levels)[g])
    y = 1.0 * (random.logistic(size=n) < signal) if binomial else signal + random.normal(0, 0.5, n)
    return pd.DataFrame({"x": x, "g": g, "h": h, "y": y})
