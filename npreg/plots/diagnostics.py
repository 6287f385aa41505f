"""The residual plots."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from npreg.arrays import Array
from npreg.plots import canvas, factors, text
from npreg.plots.envelope import envelope
from npreg.plots.marks import EffectAxis
from npreg.plots.options import family_name
from npreg.plots.panels import make_room, panels

_MOST_PREDICTORS = 6
_BAND = {"color": canvas.INK, "alpha": 0.18, "lw": 0, "zorder": 1}


def plot_diagnostics(results: Any, observations: Mapping[str, Array] | None, ax: Any) -> Any:
    """A fit of another family than the Gaussian comes with its `observations`."""
    rows: Any = slice(None)
    if observations is None:
        name = "standardised residual"
        with np.errstate(all="ignore"):
            residuals = np.sqrt(results.scale * np.maximum(1 - results.leverage.to_numpy(), 1e-3))
            np.divide(results.resid_deviance.to_numpy(), residuals, out=residuals)
            residuals[~np.isfinite(residuals)] = 0
    else:
        name, rows, residuals = "quantile residual", observations["row"], observations["residual"]
    predictors = results.predictors.iloc[:, :_MOST_PREDICTORS]
    figure, axes = panels(3 + predictors.shape[1], ax)
    fitted, title = results.fittedvalues.to_numpy()[rows], "fitted value"
    if fitted.ndim > 1:
        fitted, title = fitted @ np.arange(1, fitted.shape[1] + 1), "expected number of the level"
    # Means of a log link often span decades, and most would lie in one corner.
    is_log = observations is not None and fitted.max() > 5 * np.median(fitted) and fitted.min() > 0
    is_log = is_log and type(results.family.link).__name__ == "Log"

    _against(axes[0], fitted, residuals, is_log)
    text.label_axes(axes[0], title, name)
    for panel, (_, x) in zip(axes[1:], predictors.items()):
        if canvas.is_factor(x):
            _by_level(panel, x.iloc[rows], residuals, name)
        else:
            _against(panel, canvas.coordinates(x, panel.xaxis)[rows], residuals)
            text.label_axes(panel, text.axis_name(x), name)

    del predictors  # on many rows, each copy counts
    if observations is None:
        _against(axes[-2], fitted, np.sqrt(np.abs(residuals)), has_zero=False)
        text.label_axes(axes[-2], "fitted value", "root of the absolute residual")
    else:
        _binned(axes[-2], family_name(results.family), observations, is_log)
    _normal_plot(axes[-1], residuals, name)
    if ax is None:
        make_room(figure, axes)
    return figure


def _against(ax: Any, x: Array, y: Array, is_log: bool = False, has_zero: bool = True) -> None:
    """The points, with their means in bins to guide the eye."""
    (canvas.log_scale if is_log else canvas.space_ticks)(ax.xaxis)
    canvas.cloud(ax, x, y)
    places, _ = canvas.bins(np.log(x) if is_log else x, int(np.clip(np.sqrt(len(x)) / 1.3, 3, 60)))
    counts = np.bincount(places)
    full = counts >= max(4, min(len(x) // 200, 100))
    means = (np.bincount(places, values)[full] / counts[full] for values in (x, y))
    ax.plot(*means, color=canvas.INK, lw=1.5)
    if has_zero:
        EffectAxis(ax).mark_zero()


def _by_level(ax: Any, x: Any, residuals: Array, name: str) -> None:
    codes, levels = factors.codes_of(x)
    axis = EffectAxis(ax, sideways=factors.is_sideways(ax, levels))
    canvas.cloud(ax, *axis.points(factors.spread(codes), residuals))
    axis.mark_zero()
    axis.name(name)
    factors.name_levels(ax, x.name, levels, axis.sideways)


def _binned(ax: Any, family: str, values: Mapping[str, Array], is_log: bool) -> None:
    """Means in bins of equal counts, with the band that should hold 95% of them (Gelman and Hill
    2007). Shares are drawn against the diagonal, and other responses as residuals."""
    from scipy.special import ndtri

    fitted, weights = values["place"], values["weight"]
    count = int(np.clip(np.sqrt(len(fitted)) / 2, 3, 40))
    # Equal means share a bin, since the order of their rows may follow the response.
    edges = np.unique(np.quantile(fitted, np.arange(1, count) / count))
    places = np.searchsorted(edges, fitted)
    totals = np.bincount(places, weights)
    middles, expected, observed, variance = (
        np.bincount(places, weights * own)[totals > 0] / totals[totals > 0]
        for own in (fitted, values["mean"], values["y"], weights * values["variance"])
    )
    reach = ndtri(0.975) * np.sqrt(variance / totals[totals > 0])
    if family in ("Binomial", "ordinal", "multinomial"):
        ax.plot(expected, observed, "o", color=canvas.DATA, ms=4)
        ax.plot(expected, expected, color=canvas.INK, lw=1.2, zorder=1.5)
        ax.fill_between(expected, *np.clip([expected - reach, expected + reach], 0, 1), **_BAND)
        text.label_axes(ax, "fitted probability, in bins", "observed share")
        return
    (canvas.log_scale if is_log else canvas.space_ticks)(ax.xaxis)
    centre = expected[0] if family == "quantile" else 0.0
    ax.plot(middles, observed - expected + centre, "o", color=canvas.DATA, ms=4)
    band = np.array([centre - reach, centre + reach])
    ax.fill_between(middles, *(band.clip(0, 1) if centre else band), **_BAND)
    if centre:
        ax.axhline(centre, color=canvas.INK, lw=1.2)
    else:
        EffectAxis(ax).mark_zero()
    text.label_axes(ax, "fitted value, in bins", "share below" if centre else "mean residual")


def _normal_plot(ax: Any, residuals: Array, name: str) -> None:
    from scipy.special import ndtri

    ranks = canvas.tail_ranks(len(residuals), 1000)
    quantiles = ndtri((ranks + 0.5) / len(residuals))
    canvas.cloud(ax, quantiles, np.sort(residuals)[ranks])
    ax.fill_between(quantiles, *envelope(ranks, len(residuals)), **_BAND)
    ax.axline((0, 0), slope=1, color=canvas.INK, lw=1.2)
    text.label_axes(ax, "normal quantile", name)
