"""Several fits over their data."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.errors import NpregWarning
from npreg.plots import canvas


def plot_fits(*results: Any, labels: Sequence[str] | None = None, ax: Any = None) -> Any:
    """Overlay fits of one response on one predictor.

    Parameters
    ----------
    *results : SmoothResults
        The fits. The data of the first are drawn.
    labels : list of str, optional
        For the legend. By default each fit's terms and edf.
    ax : matplotlib.axes.Axes, optional
        Where to draw.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import npreg
    >>> mcycle = npreg.datasets.load("mcycle")
    >>> fits = [npreg.smooth(f"accel ~ s(times, df={df})", mcycle).fit() for df in (4, 12)]
    >>> npreg.plot_fits(*fits)
    <Figure ...>
    """
    if not results or not all(hasattr(result, "predictors") for result in results):
        raise ValueError("plot_fits() takes one or more fits, as in plot_fits(first, second)")
    if labels is not None and len(labels) != len(results):
        raise ValueError(f"there are {len(results)} fits, but {len(labels)} labels")
    first = results[0]
    name = next(iter(first.predictors), None)
    for result in results:
        if (
            result.sources != first.sources
            or len(first.sources) != 1
            or name not in result.predictors
        ):
            raise ValueError(
                f"plot_fits() needs one and the same predictor; {result.formula!r} has "
                f"{list(result.predictors)}"
            )
        if result.endog.name != first.endog.name or canvas.is_factor(result.predictors[name]):
            raise ValueError(
                "plot_fits() needs the same response in each fit, and a numeric predictor"
            )
    figure, (ax,) = canvas.panels(1, ax)
    data = first.predictors[name]
    place = canvas.scale(ax.xaxis, data)
    canvas.cloud(ax, place(canvas.numbers(data)), first.endog.to_numpy())
    curves = (fitted_curve(result, name) for result in results)
    lines = [ax.plot(place(x), y, lw=1.6)[0] for x, y in curves]
    if labels is None:
        labels = [f"{r.formula.partition('~')[2].strip()}: edf {r.edf:.1f}" for r in results]
    # A legend drops labels that begin with an underscore.
    ax.legend(
        lines,
        [canvas.literal(f"\u200b{t}" if str(t).startswith("_") else t) for t in labels],
        frameon=False,
        fontsize="small",
    )
    canvas.label_axes(ax, canvas.axis_name(data), first.endog.name)
    return figure


def fitted_curve(results: Any, name: str | None) -> tuple[Array, Array]:
    x = results.predictors[name or results.predictors.columns[0]]
    steps = pd.Series(np.linspace(0, 1, max(500, canvas.curve_points(results))))
    grid = (x.min() + (x.max() - x.min()) * steps).rename(x.name)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NpregWarning)
        return canvas.numbers(grid), results.predict(
            grid.to_frame(), offset=0, exposure=1
        ).to_numpy()
