"""The results of a fit."""

from __future__ import annotations

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from npreg.caching import cached_property
from npreg.fitting.estimate import Fit
from npreg.formula.frame import Frame
from npreg.results.diagnostics import Diagnostics
from npreg.results.fitted_terms import FittedLocal, FittedSpline
from npreg.results.influence import influence
from npreg.results.prediction import Predictions
from npreg.results.summary import summarise
from npreg.results.term_tests import term_table
from npreg.storage import archive, fits
from npreg.terms.options import SplineOptions


class SmoothResults(Predictions):
    """A fitted model, from `SmoothModel.fit`. Costly values are computed on first use.

    Per-row values are Series on the index of the rows used, in input order. Nothing that happens
    to the data or the caller's variables afterwards changes the results.

    Examples
    --------
    >>> import npreg
    >>> mcycle = npreg.datasets.load("mcycle")
    >>> fit = npreg.smooth("accel ~ s(times, K=40, select='gcv')", mcycle).fit()
    >>> round(fit.gcv, 2), fit.nobs
    (566.49, 133)
    """

    def __init__(
        self, model: Any, frame: Frame, fit: Fit, cov_type: str, variance_model: Any = None
    ) -> None:
        super().__init__(frame, fit, cov_type)
        self.model, self.variance_model = model, variance_model

    def __repr__(self) -> str:
        return f"<SmoothResults {self.formula!r}, {self.nobs} rows>"

    @cached_property
    def smooths(self) -> dict[str, Any]:
        """A `FittedSpline` or `FittedLocal` by label; one for each level of a ``by=`` factor."""
        return {
            label: (FittedSpline if isinstance(term.options, SplineOptions) else FittedLocal)(
                self, term, level
            )
            for term in self._problem.smooths
            for level, label in enumerate(term.curve_labels)
        }

    def _by_lambda(self, attribute: str, name: str) -> pd.Series:
        terms = self._problem.splines
        curves = [self.smooths[label] for term in terms for label in term.curve_labels]
        values = [value for curve in curves for value in getattr(curve, attribute)]
        labels = [label for term in terms for label in term.parameter_labels()]
        return pd.Series(values, index=labels, dtype=float, name=name)

    @property
    def lam(self) -> pd.Series:
        """Lambda by spline term; by level of a ``by=`` factor, and by margin of ``te``."""
        return self._by_lambda("_lams", "lam")

    @property
    def penalty(self) -> pd.Series:
        """The roughness b'Qb, without lambda, indexed as `lam` is."""
        return self._by_lambda("_roughness", "penalty")

    @property
    def span(self) -> pd.Series:
        """The span by ``lo`` term."""
        spans = {
            t.label: t.options.held_width[0] for t in self._problem.locals if t.options.nearest
        }
        return pd.Series(spans, dtype=float, name="span")

    @property
    def bandwidth(self) -> pd.Series:
        """The bandwidth by predictor of the ``kern`` terms, in its units (days, for times)."""
        terms = [term for term in self._problem.locals if not term.options.nearest]
        names = [name for term in terms for name in self.smooths[term.label].predictors]
        if len(set(names)) < len(names):
            names = [label for term in terms for label in term.parameter_labels()]
        return pd.Series(
            [h for t in terms for h in t.options.held_width], names, float, "bandwidth"
        )

    @cached_property
    def terms(self) -> pd.DataFrame:
        """A row a smooth term: `edf`, and `ref_df`, `statistic` and `pvalue` for its being zero.

        The edf leaves out the constant. The statistic is F, or chi-squared if the scale is known.
        """
        return term_table(self)

    @cached_property
    def _traces(self) -> list[Any]:
        return self._fit.traces()

    @property
    def selection(self) -> pd.DataFrame:
        """The search, a row a candidate, from rough to smooth.

        Columns: `log_lam` (or `span`, `h`), `edf`, `score`, `term`, `criterion` and `chosen`.
        With several smoothing parameters, each is varied with the others at their chosen values.
        """
        last = ["edf", "score", "term", "criterion", "chosen"]
        tables = [
            pd.DataFrame(
                {t.parameter: t.values}
                | dict(
                    zip(
                        last,
                        [
                            t.edfs,
                            t.scores,
                            t.label,
                            t.criterion,
                            np.arange(len(t.values)) == t.chosen,
                        ],
                    )
                )
            )
            for t in self._traces
        ]
        table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=last)
        return table[[name for name in table if name not in last] + last]

    @cached_property
    def _diagnostics(self) -> Diagnostics:
        return Diagnostics(self)

    def diagnostics(self) -> pd.DataFrame:
        """Tests of the residuals: variance, autocorrelation, normality, basis size and concurvity.

        Returns
        -------
        pandas.DataFrame
            `statistic`, `pvalue` and the name of the `test`. Concurvity has no p-value.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit()
        >>> print(fit.diagnostics().loc["constant variance", "pvalue"] < 0.001)
        True
        """
        return self._diagnostics.table()

    def get_influence(self) -> pd.DataFrame:
        """statsmodels' influence frame, with the edf for the number of parameters.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ lo(times)", npreg.datasets.load("mcycle")).fit()
        >>> list(fit.get_influence())
        ['cooks_d', 'standard_resid', 'hat_diag', 'dffits_internal', 'student_resid', 'dffits']
        """
        return influence(self)

    def summary(self, alpha: float = 0.05) -> Any:
        """A statsmodels ``Summary``, with `as_text`, `as_html`, `as_latex` and `as_csv`.

        It ends with a note for each check that clearly fails, which names the remedy.

        Parameters
        ----------
        alpha : float
            One less the coverage of the coefficients' intervals.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> "116 of 153 rows" in str(npreg.smooth("Ozone ~ s(Wind)", air).fit().summary())
        True
        """
        return summarise(self, alpha)

    def plot(
        self,
        label: str | None = None,
        *,
        alpha: float = 0.05,
        simultaneous: bool = False,
        residuals: bool = True,
        ax: Any = None,
    ) -> Any:
        """Draw the fit: a lone term over the data, or a panel a term with its partial residuals.

        Parameters
        ----------
        label : str, optional
            Draw this term alone.
        alpha : float
            One less the coverage of the band.
        simultaneous : bool
            Draw a band that covers the whole curve at once.
        residuals : bool
            Draw the data, or the partial residuals.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if there is one panel.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import npreg
        >>> npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit().plot()
        <Figure ...>
        """
        from npreg.plots.terms import plot_terms

        return plot_terms(self, label, alpha, simultaneous, residuals, ax)

    def plot_diagnostics(self) -> Any:
        """Draw the residuals against the fit and each predictor, their spread, and a Q-Q plot.

        Examples
        --------
        >>> import npreg
        >>> npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit().plot_diagnostics()
        <Figure ... with 4 Axes>
        """
        from npreg.plots.diagnostics import plot_diagnostics

        return plot_diagnostics(self)

    def plot_selection(self, x: str = "edf", *, ax: Any = None) -> Any:
        """Draw the criterion over the search, with a panel a smoothing parameter.

        Parameters
        ----------
        x : {"edf", "log_lam", "span", "h"}
            The horizontal axis: a column of `selection`.
        ax : matplotlib.axes.Axes, optional
            Where to draw, if there is one panel.

        Examples
        --------
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ kern(times)", npreg.datasets.load("mcycle")).fit()
        >>> fit.plot_selection("h")
        <Figure ...>
        """
        from npreg.plots.selection import plot_selection

        return plot_selection(self, x, ax)

    def plot_weights(self, at: Any, *, ax: Any = None) -> Any:
        """Draw the weight of each row in the estimate at one point, and the local polynomial there.

        Parameters
        ----------
        at : value, list or dict
            The point: a value for each predictor.
        ax : matplotlib.axes.Axes, optional
            Where to draw.

        Examples
        --------
        >>> import npreg
        >>> npreg.smooth("accel ~ lo(times)", npreg.datasets.load("mcycle")).fit().plot_weights(25)
        <Figure ...>
        """
        from npreg.plots.weights import plot_weights

        return plot_weights(self, at, ax)

    def _as_plain(self) -> dict[str, Any]:
        noise = None if self.variance_model is None else self.variance_model._as_plain()
        plain = fits.to_plain(self._frame, self._fit, self._traces)
        return plain | {"cov_type": self.cov_type, "variance_model": noise}

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit for `npreg.load`. The file is replaced whole, or not at all.

        It holds the rows of the model's own variables, and no other column of the data.

        Parameters
        ----------
        path : str or path-like
            The file.

        Examples
        --------
        >>> import tempfile
        >>> import npreg
        >>> fit = npreg.smooth("accel ~ s(times)", npreg.datasets.load("mcycle")).fit()
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     fit.save(f"{folder}/fit.npreg")
        ...     npreg.load(f"{folder}/fit.npreg").edf == fit.edf
        True
        """
        archive.write(path, self._as_plain())

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        import npreg

        return npreg.load, (archive.pack(self._as_plain()),)
