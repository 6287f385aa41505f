"""Times every public call for each kind of term, on data that nothing was tuned on: a skewed
predictor, a clustered one, sorted and tied dates, a factor and weights.

    python tests/benchmarks/calls.py [ROWS ...]
"""

import io
import sys
import tempfile
import time
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from timing import duration, print_header, print_row

import npreg

MODELS = [
    "s(x)",
    "s(t, degree=3)",
    "te(x, z)",
    "lo(x)",
    "kern(t)",
    "lo(x, z, span=0.2)",
    "s(x) + s(t, by=g) + g",
    "lo(x, span=0.2) + s(z) + g",
]
SELECTORS = {
    "s(x": ["gcv", "aicc", "cv"],
    "lo(x": ["gcv", "aicc"],
    "kern(t": ["gcv", "aicc", "plugin"],
}


def awkward(n):
    random = np.random.default_rng(11)
    x, g = random.gamma(2, 1, n), random.choice(["north", "south", "east"], n)
    z = random.choice([0, 1, 3], n) + random.normal(0, 0.2, n)
    days, w = np.sort(random.integers(0, 3000, n)), random.uniform(0.5, 2, n)
    y = np.sin(x) + np.cos(z) + np.sin(days / 400) + (g == "east") + random.normal(0, w**-0.5)
    t = pd.Timestamp("2015-01-01") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"x": x, "z": z, "t": t, "g": g, "w": w, "y": y})


def draw(figure):
    figure.savefig(io.BytesIO())
    plt.close(figure)


def calls(data, path):
    return {
        "summary": lambda fit: str(fit.summary()),
        "predict": lambda fit: fit.predict(data),
        "band": lambda fit: fit.get_prediction(data[:: 1 + len(data) // 200]).summary_frame(),
        "leverage": lambda fit: fit.leverage,
        "diagnostics": lambda fit: fit.diagnostics(),
        "influence": lambda fit: fit.get_influence(),
        "plot": lambda fit: draw(fit.plot()),
        "diagnostic plot": lambda fit: draw(fit.plot_diagnostics()),
        "selection plot": lambda fit: fit.selection.empty or draw(fit.plot_selection()),
        "weights plot": lambda fit: draw(fit.plot_weights(data[:1])),
        "save": lambda fit: fit.save(path),
        "load": lambda fit: npreg.load(path).fittedvalues,
    }


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return duration(time.perf_counter() - start)


def fitted(terms, data):
    fit = npreg.smooth(f"y ~ {terms}", data, weights="w").fit()
    return fit, fit.fittedvalues, fit.edf


def table(n, path):
    """Each call is the first on a freshly loaded fit, so that none gains from another's cache."""
    data = awkward(n)
    for terms in MODELS:
        fit_time = timed(fitted, terms, data)
        fitted(terms, data)[0].save(path)
        cells = []
        for call in calls(data, path).values():
            fit = npreg.load(path)
            assert fit.edf > 0 and len(fit.fittedvalues)
            cells.append(timed(call, fit))
        yield f"`{terms}`", fit_time, *cells
    for start, selectors in SELECTORS.items():
        for term in (f"{start}, select={select!r})" for select in selectors):
            yield f"`{term}`", timed(fitted, term, data), *[""] * 12


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/fit"
        list(table(6000, path))  # loads every compiled loop
        for n in [int(float(rows)) for rows in sys.argv[1:]] or [100, 10_000, 1_000_000]:
            print(f"\nn = {n:,}\n")
            print_header("terms", "fit", *calls(None, None))
            for row in table(n, path):
                print_row(*row)
