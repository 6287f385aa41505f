"""The parametric coefficients of a fit, and their tests."""

from __future__ import annotations

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.results.statistics import FitStatistics


class Coefficients(FitStatistics):
    @cached_property
    def _parameter_map(self) -> Array:
        block = self._smoother.block
        return np.empty((0, 0)) if block is None else block.parameter_map

    @property
    def _names(self) -> list[str]:
        return self._problem.parametric.names[: len(self._parameter_map)]

    @cached_property
    def params(self) -> pd.Series:
        """The parametric coefficients under patsy's names; NaN for an aliased one.

        A spline's own are in ``smooths[label].coefficients``. A lone local term has none.
        """
        block = self._smoother.block
        values = np.empty(0) if block is None else self._parameter_map @ block.coefficients
        return pd.Series(values, index=self._names, dtype=float)

    @cached_property
    def _covariance(self) -> Array:
        known = np.isfinite(self._parameter_map.sum(axis=1))
        covariance = np.full((len(known), len(known)), np.nan)
        if known.any():
            rows = self._parameter_map[known]
            covariance[np.ix_(known, known)] = self._smoother.coefficient_covariance(
                rows, self._noise
            )
        return covariance

    def cov_params(self) -> pd.DataFrame:
        """The covariance of `params`.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> npreg.smooth("Ozone ~ s(Wind) + Temp", air).fit().cov_params().shape
        (2, 2)
        """
        return pd.DataFrame(self._covariance, index=self._names, columns=self._names, copy=True)

    @property
    def bse(self) -> pd.Series:
        """The standard errors of `params`."""
        return pd.Series(np.sqrt(np.maximum(self._covariance.diagonal(), 0)), index=self._names)

    @property
    def tvalues(self) -> pd.Series:
        """`params` over `bse`."""
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for `params`."""
        return pd.Series(self._tail(self.tvalues.to_numpy() ** 2, 1), index=self._names)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Confidence intervals for `params`, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
            One less the coverage.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> npreg.smooth("Ozone ~ Temp", air).fit().conf_int().loc["Temp"].round(2).tolist()
        [1.97, 2.89]
        """
        reach = self._critical(alpha) * self.bse
        return pd.DataFrame({0: self.params - reach, 1: self.params + reach})

    @property
    def aliased(self) -> list[str]:
        """The coefficients that the data do not identify, which R shows as NA."""
        block = self._smoother.block
        return [*self.params.index[self.params.isna()], *(block.aliased_basis if block else [])]

    def wald_test_terms(self) -> pd.DataFrame:
        """Test each parametric term as a whole, such as all the levels of a factor.

        Returns
        -------
        pandas.DataFrame
            `df`, `statistic` (F, or chi-squared if the scale is known) and `pvalue`.

        Examples
        --------
        >>> import npreg
        >>> air = npreg.datasets.load("airquality")
        >>> npreg.smooth("Ozone ~ s(Temp) + C(Month)", air).fit().wald_test_terms()["df"].tolist()
        [4]
        """
        rows = {}
        for term in self._problem.parametric.terms:
            values = self.params.reindex(term.names).dropna() if term.keys else pd.Series()
            if len(values):
                errors = self.bse[values.index].to_numpy()
                with np.errstate(all="ignore"):
                    scaled = values.to_numpy() / errors
                    correlation = self.cov_params().loc[values.index, values.index] / np.outer(
                        errors, errors
                    )
                wald = np.nan
                if np.isfinite(scaled).all():
                    wald = scaled @ np.linalg.pinv(correlation, hermitian=True) @ scaled
                df = len(values)
                rows[term.label] = df, wald / df if self.use_t else wald, self._tail(wald, df)
        return pd.DataFrame.from_dict(rows, "index", columns=["df", "statistic", "pvalue"])
