"""Several quantiles of one response."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any

import pandas as pd

from npreg.formula.partitions import is_partitioned
from npreg.results import several
from npreg.results.effects import effects
from npreg.results.margins import Margins, margins
from npreg.results.partitioned import lazily
from npreg.results.results import SmoothResults
from npreg.results.saving import to_content
from npreg.results.scenarios import drawn_columns
from npreg.results.several import Predictions
from npreg.results.summary import summarise_quantiles
from npreg.storage import archive


class QuantileResults:
    """From ``fit(q=[...])``. Tables have a column for each quantile.

    The curves are fitted one by one, and put in order at each point where they are evaluated, so
    that they never cross, beyond the data either. Slopes, contrasts and `fits` are those of the
    separate curves.

    Attributes
    ----------
    fits : dict
        The `SmoothResults` of each quantile, with its terms, diagnostics and draws.

    Examples
    --------
    >>> import npreg
    >>> mcycle = npreg.datasets.load("mcycle")
    >>> fit = npreg.smooth("accel ~ s(times)", mcycle, family="quantile").fit(q=[0.1, 0.5, 0.9])
    >>> fit.predict([20, 30]).columns.tolist()
    [0.1, 0.5, 0.9]
    """

    def __init__(self, fits: Sequence[SmoothResults]) -> None:
        self.fits = {float(fit.family_params["q"]): fit for fit in fits}
        self._first = first = fits[0]
        self.model, self.formula, self.nobs = first.model, first.formula, first.nobs

    def __repr__(self) -> str:
        return f"<QuantileResults {self.formula!r}, q = {list(self.fits)}, {self.nobs} rows>"

    def __getitem__(self, q: float) -> SmoothResults:
        return self.fits[round(q, 12)]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(SmoothResults, name):
            raise AttributeError(f"'QuantileResults' object has no attribute {name!r}")
        raise AttributeError(f"each quantile has its own {name}: fits[{min(self.fits)}].{name}")

    def _each(self, name: str) -> dict[float, Any]:
        return {q: getattr(fit, name) for q, fit in self.fits.items()}

    def _called(self, name: str, *args: Any, **options: Any) -> dict[float, Any]:
        return {q: method(*args, **options) for q, method in self._each(name).items()}

    @property
    def fittedvalues(self) -> pd.DataFrame:
        """The quantiles at the rows of the fit."""
        if self._first.labelled_fit.is_partitioned:
            return self.predict()
        return several.side_by_side(several.rearranged(self._each("fittedvalues")), "q")

    @property
    def resid(self) -> pd.DataFrame:
        """The response less each."""
        return self.fittedvalues.rsub(self._first.endog, axis=0)

    @property
    def params(self) -> pd.DataFrame:
        """The parametric coefficients."""
        return several.side_by_side(self._each("params"), "q")

    @property
    def bse(self) -> pd.DataFrame:
        """Their standard errors."""
        return several.side_by_side(self._each("bse"), "q")

    @property
    def pvalues(self) -> pd.DataFrame:
        """Their two-sided p-values."""
        return several.side_by_side(self._each("pvalues"), "q")

    @property
    def edf(self) -> pd.Series:
        """Of each curve."""
        return pd.Series(self._each("edf"), name="edf").rename_axis("q")

    @property
    def converged(self) -> bool:
        """Whether every fit did."""
        return all(self._each("converged").values())

    def predict(self, newdata: Any = None, deriv: Any = 0, **options: Any) -> pd.DataFrame:
        """As `SmoothResults.predict`."""
        first = self._first.labelled_fit
        if is_partitioned(newdata) or (newdata is None and first.is_partitioned):
            light = [
                SmoothResults(None, fit.without_rows())
                for fit in self._each("labelled_fit").values()
            ]
            return lazily(
                first,
                newdata,
                lambda _, rows: QuantileResults(light).predict(rows, deriv, **options),
            )
        found = self._called("predict", newdata, deriv, **options)
        return several.side_by_side(several.rearranged(found) if _is_value(deriv) else found, "q")

    def get_prediction(self, newdata: Any = None, deriv: Any = 0, **options: Any) -> Predictions:
        """As `SmoothResults.get_prediction`."""
        found = self._called("get_prediction", newdata, deriv, **options)
        return Predictions(found, "q", _is_value(deriv))

    def contrast(self, newdata: Any, reference: Any, *args: Any, **options: Any) -> Predictions:
        """As `SmoothResults.contrast`."""
        return Predictions(self._called("contrast", newdata, reference, *args, **options), "q")

    def get_margeff(self, newdata: Any = None, *, offset: Any = None) -> Margins:
        """As `SmoothResults.get_margeff`, with the quantile as the first level of the index."""
        return margins(self._each("labelled_fit"), "q", newdata, "mean", offset, None)

    def get_effect(
        self, x: str, by: str | None = None, at: Any = None, deriv: int = 0, **options: Any
    ) -> pd.DataFrame:
        """As `SmoothResults.get_effect`, with a column `q`, and the same points for each."""
        found = effects(
            {q: fit.labelled_fit.in_memory for q, fit in self.fits.items()},
            x,
            by,
            at,
            deriv,
            **options,
        )
        is_sorted = not deriv and options.get("levels") is None
        return several.stacked(several.rearranged(found) if is_sorted else found, "q")

    def summary(self, alpha: float = 0.05) -> Any:
        """A row for each quantile, and then the tables of each."""
        return summarise_quantiles(self.fits, alpha)

    def plot(
        self,
        x: str | None = None,
        by: str | None = None,
        at: Any = None,
        *,
        bands: bool = True,
        alpha: float = 0.05,
        color: Any = None,
        ax: Any = None,
    ) -> Any:
        """Draw the centile chart, over the data if the panels hold every predictor.

        Parameters
        ----------
        x : str, optional
            By default, there is a panel for each numeric column.
        by : str, optional
            A panel for each level. By default, a lone factor beside a lone number.
        at, alpha
            As for `get_effect`.
        bands : bool
            Draw each curve's pointwise band.
        color : colour, optional
            Of all the curves.
        ax : matplotlib.axes.Axes or array of them, optional
            Where to draw the panels, in order.

        Examples
        --------
        >>> import npreg
        >>> mcycle = npreg.datasets.load("mcycle")
        >>> npreg.smooth("accel ~ s(times)", mcycle, family="quantile").fit(q=[0.1, 0.9]).plot()
        <Figure ...>
        """
        from npreg.plots.centiles import plot_centiles

        data = drawn_columns(self._first.labelled_fit.in_memory, [name for name in (x, by) if name])
        return plot_centiles(self, data, x, by, at, bands, alpha, color, ax)

    def plot_effect(
        self, x: str, by: str | None = None, at: Any = None, deriv: int = 0, **options: Any
    ) -> Any:
        """As `SmoothResults.plot_effect`, with a curve for each quantile, and a panel a level."""
        from npreg.plots.effects import plot_effect

        style = [options.pop(name, None) for name in ("color", "label", "ax")]
        table = self.get_effect(x, by, at, deriv, **options)
        return plot_effect(self._first.on_sample, table, deriv, "mean", *style)

    def plot_contrast(self, x: str, by: str, levels: Any, *, deriv: int = 0, **options: Any) -> Any:
        """As `SmoothResults.plot_contrast`, with a curve for each quantile."""
        from npreg.plots.effects import plot_contrast

        style = [options.pop(name, None) for name in ("color", "label", "ax")]
        table = self.get_effect(
            x, by, deriv=deriv, levels=levels, **{"simultaneous": True} | options
        )
        return plot_contrast(self._first.on_sample, table, by, levels, deriv, "mean", *style)

    def _content(self, data: bool) -> dict[str, Any]:
        return {"quantiles": [to_content(fit, data) for fit in self._each("labelled_fit").values()]}

    def save(self, path: str | PathLike[str], data: bool = True) -> None:
        """As `SmoothResults.save`."""
        archive.write(path, self._content(data))

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        import npreg

        return npreg.load, (archive.pack(self._content(self._first.labelled_fit.frame.has_rows)),)


def _is_value(deriv: Any) -> bool:
    return not any(deriv.values() if hasattr(deriv, "values") else [deriv])
