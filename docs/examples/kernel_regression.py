"""Kernel regression in nine figures, on simulated data."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import npreg

warnings.simplefilter("ignore", npreg.NpregWarning)  # narrow windows are part of the lesson
folder = Path("figures")
folder.mkdir(exist_ok=True)
random = np.random.default_rng(7)
SIGMA = 0.6
GRID = pd.DataFrame({"x": np.linspace(0, 10, 300)})


def truth(x):
    return 0.25 * x + 3 * np.exp(-((x - 4) ** 2) / 2)


def observe(x):
    return pd.DataFrame({"x": x, "y": truth(x) + random.normal(0, SIGMA, len(x))})


def fit(term, data):
    return npreg.smooth(f"y ~ {term}", data).fit()


def panels(number, rows, columns, title):
    """Yields the axes of a figure, and then saves it."""
    size = (4.4 * columns, 3.4 * rows + 0.4)
    figure, axes = plt.subplots(rows, columns, figsize=size, layout="constrained")
    figure.suptitle(title)
    yield from axes.flat
    figure.savefig(folder / f"kernel_{number}.png")
    plt.close(figure)


data = observe(random.uniform(0, 10, 100))
thinned = [data, data[:50], data[:25]]

for ax, term in zip(
    panels(1, 1, 2, "A cubic imposes a shape; a smoother finds one"),
    ["x + I(x**2) + I(x**3)", "kern(x)"],
):
    npreg.plot_fits(fit(term, data), ax=ax)

for number, kernel, widths in [(2, "rectangular", [0.5, 1, 2]), (3, "gaussian", [0.25, 0.5, 1])]:
    for ax, h in zip(
        panels(number, 1, 3, f"Moving averages with {kernel} weights, shown at x = 4"), widths
    ):
        fit(f"kern(x, h={h}, degree=0, kernel='{kernel}')", data).plot_weights(4, ax=ax)
        ax.set_xlabel(f"x (h = {h})")

settings = [(sample, h) for sample in (data, data[:25]) for h in (0.3, 0.9)]
for number, column, title in [
    (4, "expectation", "Bias flattens peaks, the more so for a wide window"),
    (5, "variance", "Variance is large where rows are few, and at the ends"),
]:
    for ax, (sample, h) in zip(panels(number, 2, 2, title), settings):
        exact = fit(f"kern(x, h={h}, degree=0)", sample).bias_variance(truth, SIGMA, GRID)
        ax.plot(GRID.x, exact[column], label=f"{column} of the estimate")
        if column == "expectation":
            ax.plot(GRID.x, truth(GRID.x), "k--", lw=1, label="truth")
        ax.plot(sample.x, truth(sample.x) * (column == "expectation"), "k.", markersize=4)
        ax.set(title=f"n = {len(sample)}, h = {h}", xlabel="x")
        ax.legend(frameon=False)

terms = [
    f"kern(x, h={h}, degree={d}, kernel='{k}')"
    for k, h in [("rectangular", 1.5), ("gaussian", 0.8)]
    for d in range(3)
]
for ax, term in zip(panels(6, 2, 3, "Local constants, lines and parabolas at x = 3"), terms):
    fit(term, data).plot_weights(3, ax=ax)
    ax.set_xlabel(term)

parts = [
    uneven := observe(np.r_[random.uniform(0, 3.5, 15), random.uniform(3.5, 10, 120)]),
    uneven[:15],
    uneven[15:],
]
for number, samples, title in [
    (7, thinned, "Cross-validation on fewer and fewer rows"),
    (8, parts, "A sparse stretch and a dense one want different bandwidths"),
]:
    fits = [fit("kern(x)", sample) for sample in samples]
    for place, ax in enumerate(panels(number, 2, 3, title)):
        chosen = fits[place % 3]
        chosen.plot_selection("h", ax=ax) if place < 3 else chosen.plot(ax=ax)
        ax.set_title(f"n = {chosen.nobs}, h = {chosen.bandwidth['x']:.2f}")

for ax, term in zip(
    panels(9, 1, 3, "Nearest neighbours widen the window where rows are sparse"),
    ["kern(x)", "lo(x)", "lo(x, span=0.6)"],
):
    chosen = fit(term, uneven)
    chosen.plot(ax=ax)
    inside = GRID[GRID.x.between(uneven.x.min(), uneven.x.max())]
    reach = next(iter(chosen.smooths.values())).local_bandwidth(inside)
    ax.plot(inside.x, reach["x"], "C1--", label="bandwidth h(x)")
    ax.set_title(term)
    ax.legend(frameon=False)

print(f"The figures are in {folder}/")
