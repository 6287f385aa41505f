"""What one panel of `plot` shows: a term's tables, or the whole fit's if it is the only one."""

from typing import Any

import pandas as pd

from npreg.arrays import Array
from npreg.plots import canvas, text
from npreg.plots.options import Options, has_levels, ratio_name


class Term:
    """`crowd` is the levels' curves, if they share the panel."""

    def __init__(
        self,
        results: Any,
        data: pd.DataFrame,
        label: str,
        crowd: list[Any] | None,
        is_only: bool,
        options: Options,
    ) -> None:
        self.results, self.data, self.label, self.options = results, data, label, options
        self.smooth = smooth = crowd[0] if crowd else results.smooths.get(label)
        self.crowd = crowd or [smooth]
        self.names = smooth.predictors if smooth else [results.parametric_terms[label]]
        self.ratio = ratio_name(results.family) if options.exponentiate else None
        if crowd or getattr(smooth, "is_curve", False):
            self.kind = "curves"
        elif hasattr(smooth, "groups"):
            self.kind = "effects"
        elif len(self.names) > 1:
            self.kind = "surface"
        else:
            self.kind = "levels" if canvas.is_factor(data[self.names[0]]) else "curve"
        # The response itself can be shown only if nothing else moves it.
        is_all = is_only and set(data) == set(self.names) and not results.has_offset
        is_all &= not has_levels(results.family)
        self.is_whole = is_all and not self.ratio and self.kind not in ("curves", "effects")
        by = smooth.by if smooth else None
        self._is_coefficient = bool(by) and not canvas.is_factor(data[by])
        self.rows: Any = slice(None)
        if by and not self._is_coefficient and not crowd:
            self.rows = (data[by] == smooth.grid(2)[by][0]).to_numpy()

    @property
    def x(self) -> pd.Series:
        return self.data[self.names[0]][self.rows]

    def heights(self, grid: pd.DataFrame) -> Array:
        """Without the cost of a band."""
        if self.options.deriv:
            return self.table(grid)["mean"].to_numpy()
        if self.is_whole:
            return self.results.predict(grid).to_numpy()
        return self.results.predict_term(self.label, grid, centred=True).to_numpy()

    def table(self, grid: pd.DataFrame, simultaneous: bool = False) -> pd.DataFrame:
        results, options = self.results, self.options
        deriv = options.deriv and {self.names[0]: options.deriv}
        if not self.is_whole:
            asked = {"deriv": deriv, "alpha": options.alpha, "simultaneous": simultaneous}
            return results.partial_values(self.label, grid, centred=True, **asked).iloc[:, -4:]
        prediction = results.get_prediction(grid, deriv)
        return canvas.banded(prediction, options.alpha, simultaneous, options.obs)

    def points(self) -> Array | None:
        """The data, or the partial residuals. A family's working residuals say little, so they
        are drawn only on request."""
        results, wanted = self.results, self.options.residuals
        if wanted is None:
            wanted = self.is_whole or results.family is None
        if not wanted or self.options.deriv or self._is_coefficient:
            return None
        if self.is_whole:
            return results.endog.to_numpy()
        return results.partial_residuals(self.label, centred=True).to_numpy()[self.rows]

    @property
    def quantity(self) -> str:
        deriv = self.options.deriv
        if self.is_whole:
            name = str(self.results.endog.name)
        elif self.ratio:
            name = f"{self.ratio}: {self.label}"
        else:
            name = self.label if self.smooth else f"partial effect of {self.label}"
        if deriv and self.ratio:
            name += f",\nfor each {'day' if self.x.dtype.kind in 'mM' else 'unit'} of {self.x.name}"
        elif deriv:
            name = text.slope_name(name, self.x, deriv)
        return f"{name},\nfor each unit of {self.smooth.by}" if self._is_coefficient else name
