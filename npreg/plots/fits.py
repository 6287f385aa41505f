"""Several fits over their data."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from npreg.errors import NpregWarning
from npreg.plots import canvas, text
from npreg.plots.marks import EffectAxis
from npreg.plots.options import has_levels
from npreg.plots.panels import panels


def plot_fits(
    *results: Any,
    labels: Sequence[str] | None = None,
    bands: bool = True,
    alpha: float = 0.05,
    color: Any = None,
    ax: Any = None,
) -> Any:
    """Overlay fits of one response on one predictor.

    Parameters
    ----------
    *results : SmoothResults
        The fits. Data that all share are grey; otherwise each fit's have its colour.
    labels : list of str, optional
        For the legend. By default each fit's terms and edf.
    bands : bool
        Draw each fit's pointwise band.
    alpha : float
        One less the coverage of the bands.
    color : list of colours, optional
        By default, the next of the axes' cycle.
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
    results = tuple(result.on_sample for result in results)
    first = results[0]
    name = next(iter(first.predictors), None)
    for result in results:
        if result.sources != first.sources or len(first.sources) != 1:
            raise ValueError(
                f"plot_fits() needs one and the same predictor; {result.formula!r} has "
                f"{list(result.predictors)}"
            )
        if name not in result.predictors:
            raise ValueError(
                f"one fit is of {name}, and another of {result.predictors.columns[0]}; draw them "
                f"on one axis with plot_effect({first.sources[0]!r}, ax=) of each"
            )
        if has_levels(result.family):
            raise ValueError("plot_fits() is for a response of numbers; see plot_effect(ax=)")
        if result.endog.name != first.endog.name or canvas.is_factor(result.predictors[name]):
            raise ValueError(
                "plot_fits() needs the same response in each fit, and a numeric predictor"
            )
    if labels is None:
        labels = [f"{r.formula.partition('~')[2].strip()}: edf {r.edf:.1f}" for r in results]
    colours = canvas.colours(color, len(results))
    figure, (ax,) = panels(1, ax)
    place = canvas.scale(ax.xaxis, first.predictors[name])
    drawn: list[tuple[Any, Any]] = []
    for result, label, colour in zip(results, labels, colours):
        x = result.predictors[name]
        grid = canvas.span(x, max(500, canvas.curve_points(result)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NpregWarning)  # gaps speak for themselves
            found = result.get_prediction(grid, offset=0, exposure=1)
            table = (
                canvas.banded(found, alpha, False)
                if bands
                else found.predicted_mean.to_frame("mean")
            )
        line, opacity = place(canvas.numbers(grid[name])), 0.22 if len(results) == 1 else 0.13
        colour = EffectAxis(ax).curve(line, table, colour, label, opacity)
        points = place(canvas.numbers(x)), result.endog.to_numpy()
        if not any(all(map(np.array_equal, points, seen)) for seen, _ in drawn):
            drawn.append((points, colour))
    for (places, y), colour in drawn:
        canvas.cloud(ax, places, y, colour if len(drawn) > 1 else canvas.DATA)
    text.legend(ax)
    text.label_axes(ax, text.axis_name(first.predictors[name]), first.endog.name)
    return figure
