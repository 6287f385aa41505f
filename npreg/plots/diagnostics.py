"""The residual plots."""

from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.plots import canvas

_MOST_PREDICTORS = 6


def plot_diagnostics(results: Any) -> Any:
    from scipy.special import ndtri

    with np.errstate(all="ignore"):
        residuals = np.sqrt(results.scale * np.maximum(1 - results.leverage.to_numpy(), 1e-3))
        np.divide(results.resid_deviance.to_numpy(), residuals, out=residuals)
        residuals[~np.isfinite(residuals)] = 0
    name = "standardised residual" if results.family is None else "deviance residual"
    predictors = results.predictors.iloc[:, :_MOST_PREDICTORS]
    figure, axes = canvas.panels(3 + predictors.shape[1])
    fitted = results.fittedvalues.to_numpy()

    _against(axes[0], fitted, residuals)
    canvas.label_axes(axes[0], "fitted value", name)
    for ax, (_, x) in zip(axes[1:], predictors.items()):
        if canvas.is_factor(x):
            canvas.cloud(ax, canvas.by_level(ax, x)[0], residuals)
        else:
            _against(ax, canvas.coordinates(x, ax.xaxis), residuals)
        canvas.label_axes(ax, canvas.axis_name(x), name)
    for ax in axes[:-2]:
        ax.axhline(0, color="0.6", lw=0.8, zorder=1)

    del predictors  # on many rows, each copy counts
    _against(axes[-2], fitted, np.sqrt(np.abs(residuals)))
    canvas.label_axes(axes[-2], "fitted value", "root of the absolute residual")

    # Every point in the tails, and enough in the middle.
    count = len(residuals)
    tails = np.geomspace(1, count, 1000).astype(int) - 1
    ranks = np.unique(np.concatenate([tails, count - 1 - tails]))
    canvas.cloud(axes[-1], ndtri((ranks + 0.5) / count), np.sort(residuals)[ranks])
    axes[-1].axline((0, 0), slope=1, color=canvas.INK, lw=1.2)
    canvas.label_axes(axes[-1], "normal quantile", name)
    return figure


def _against(ax: Any, x: Array, y: Array) -> None:
    """The points, with their means in bins to guide the eye."""
    canvas.cloud(ax, x, y)
    places, _ = canvas.bins(x, int(np.clip(np.sqrt(len(x)) / 1.3, 3, 60)))
    counts = np.bincount(places)
    full = counts >= max(4, min(len(x) // 200, 100))
    means = (np.bincount(places, values)[full] / counts[full] for values in (x, y))
    ax.plot(*means, color=canvas.INK, lw=1.5)
