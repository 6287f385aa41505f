"""A smooth with its band, for seaborn's objects interface. It needs the extra "seaborn"."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from seaborn.objects import Stat

from npreg.model import smooth


@dataclass
class Smooth(Stat):
    """Fit each group, for a ``Line``, and give ``ymin`` and ``ymax`` for a ``Band``.

    If y is boolean or text, seaborn takes it for the independent variable, unless the layer has
    ``orient="x"``.

    Parameters
    ----------
    term : str
        The right-hand side, in which the plot's independent variable is called x.
    family : str or statsmodels family, optional
        As for `npreg.smooth`.
    alpha : float
        One less the coverage of the band.
    gridsize : int
        The number of points on each curve.

    Examples
    --------
    >>> import seaborn.objects as so
    >>> import npreg
    >>> plot = so.Plot(npreg.datasets.load("mcycle"), x="times", y="accel").add(so.Dots())
    >>> stat = npreg.seaborn.Smooth("s(x)")
    >>> figure = plot.add(so.Line(), stat).add(so.Band(), stat).plot()
    """

    term: str = "s(x)"
    family: Any = None
    alpha: float = 0.05
    gridsize: int = 200

    def _curve(self, data: pd.DataFrame, along: str, response: str) -> pd.DataFrame:
        rows = pd.DataFrame({"x": data[along], "y": data[response]}).dropna()
        names = [along, response, f"{response}min", f"{response}max"]
        if rows.empty:
            return pd.DataFrame(columns=names, dtype=float)
        try:
            fit = smooth(f"y ~ {self.term}", rows, family=self.family, eval_env={}).fit()
        except ValueError as error:
            own = data.drop(columns=[along, response]).iloc[0].to_dict()
            raise ValueError(f"in the group {own}: {error}" if own else str(error)) from None
        grid = pd.Series(np.linspace(rows.x.min(), rows.x.max(), self.gridsize), name="x")
        found = fit.get_prediction(grid.to_frame())
        columns = [grid, found.predicted_mean, found.conf_int(self.alpha)]
        return pd.concat(columns, axis=1).set_axis(names, axis=1)

    def __call__(self, data: pd.DataFrame, groupby: Any, orient: str, scales: Any) -> pd.DataFrame:
        return groupby.apply(data, self._curve, orient, {"x": "y", "y": "x"}[orient])
