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
