"""The fitted terms, for inspection."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.fitting.additive import BackfitSmoother
from npreg.fitting.banded_block import BandedSmoother
from npreg.fitting.lone_local import LocalTermSmoother
from npreg.linalg.rows import Rows
from npreg.results.prediction import Predictions
from npreg.terms.options import Smooth
from npreg.terms.query import Partial, Query
from npreg.terms.spline import SplineTerm


class FittedTerm:
    """What every smooth term has.

    Attributes
    ----------
    label : str
        Its name in the results.
    predictors : list of str
        Its predictors, as `SmoothResults.predictors` names them.
    by : str or None
        The ``by=`` variable.
    """

    def __init__(self, results: Predictions, term: Smooth[Any], level: int) -> None:
        self._results, self._term, self._level = results, term, level
        name = results._frame.recipe.display_name
        self.label = term.curve_labels[level]
        self.predictors = [name(key) for key in term.options.predictors]
        self.by = None if term.options.by is None else name(term.options.by)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.label}, edf {self.edf:.2f}>"

    @property
    def edf(self) -> float:
        """The term's share of the trace, without its constant."""
        return self._results._smoother.curves[self.label].edf

    def grid(self, count: int = 200) -> pd.DataFrame:
        """New data that span the term: `count` values of each of its first two predictors.

        Any others stand at their medians, and ``by=`` at this curve's level, or at 1.
        """
        frame, options = self._results._frame, self._term.options
        own: Any = frame.columns[options.by] == self._level if self._term.levels else slice(None)
        values = [frame.columns[key][own] for key in options.predictors]
        lines = [np.linspace(x.min(), x.max(), count) for x in values[:2]]
        if len(values) == 1 and getattr(options, "period", [None])[0]:
            lines = [np.linspace(0, options.period[0], count) + values[0].min()]
        mesh = np.meshgrid(*lines, *(np.median(x) for x in values[2:]), indexing="ij")
        columns = {key: axis.ravel() for key, axis in zip(options.predictors, mesh)}
        if options.by is not None:
            columns.setdefault(
                options.by, np.full(mesh[0].size, self._level if self._term.levels else 1.0)
            )
        return self._results._decoded(columns, columns)

    def _query(self, newdata: Any) -> tuple[Query, Any]:
        """For the predictors alone. Values that are not a table are those of the one predictor."""
        frame, keys = self._results._frame, self._term.options.predictors
        if newdata is None:
            return self._results._problem.query, frame.index
        if not hasattr(newdata, "keys") or isinstance(newdata, pd.Series):
            newdata = {self.predictors[0]: newdata}
        rows = frame.recipe.apply(newdata, keys)
        if len(rows.complete) < rows.table.count:
            raise ValueError(f"the points for {self.label} have missing values")
        return Query(rows.columns, rows.table.count), rows.table.index


class FittedSpline(FittedTerm):
    """One curve of an ``s`` or ``te`` term, from ``results.smooths[label]``.

    Examples
    --------
    >>> import numpy as np
    >>> import npreg
    >>> fit = npreg.smooth("accel ~ s(times, K=10)", npreg.datasets.load("mcycle")).fit()
    >>> term = fit.smooths["s(times)"]
    >>> np.allclose(term.basis() @ term.coefficients, fit.fittedvalues)
    True
    """

    def __init__(self, results: Predictions, term: Smooth[Any], level: int) -> None:
        super().__init__(results, term, level)
        self._curve = SplineTerm(Smooth(term.label, term.with_options(by=None).options))

    def _one_or_each(self, values: list[Any]) -> Any:
        return values[0] if len(values) == 1 else tuple(values)

    @property
    def K(self) -> Any:
        """The number of basis functions; for ``te``, of each margin."""
        return self._one_or_each([basis.size for basis in self._curve.bases])

    @property
    def knots(self) -> Any:
        """Where the polynomial pieces meet; for ``te``, on each margin."""
        codings = [self._results._frame.recipe.codings[k] for k in self._term.options.predictors]
        return self._one_or_each([c.decode(b.knots) for c, b in zip(codings, self._curve.bases)])

    @property
    def period(self) -> Any:
        """Of a cyclic curve, in the predictor's units (days, for times); otherwise None."""
        return self._one_or_each(list(self._term.options.period))

    @property
    def lam(self) -> Any:
        """The smoothing parameter; for ``te``, of each margin."""
        return self._one_or_each(self._lams)

    @property
    def _lams(self) -> list[float]:
        return self._term.options.lam.reshape(-1, len(self.predictors))[self._level].tolist()

    @property
    def coefficients(self) -> Array:
        """Of `basis`. The curve is centred, except that a lone ``s`` carries the intercept."""
        block = self._results._smoother.block
        assert block is not None
        return block.coefficients[block.design.place(self._term.label, self._level)].copy()

    def basis(self, newdata: Any = None) -> Any:
        """The sparse basis matrix at new points, or at the rows of the fit."""
        rows = self._curve.rows(self._query(newdata)[0], Partial({}))
        assert isinstance(rows, Rows)
        return rows.to_sparse(self._curve.size)

    @property
    def penalty_matrix(self) -> Any:
        """The sparse Q for which b'Qb is the roughness; for ``te``, of each margin."""
        from scipy import sparse

        matrices = []
        for margin, root in enumerate(self._curve.roots):
            factors = [sparse.identity(basis.size) for basis in self._curve.bases]
            sparse_root = root.to_sparse(factors[margin].shape[0])
            factors[margin] = sparse_root.T @ sparse_root
            matrices.append(sparse.csr_array(reduce(sparse.kron, factors)))
        return self._one_or_each(matrices)

    @property
    def _roughness(self) -> list[float]:
        return self._curve.roughness(self.coefficients)

    @property
    def cholesky_factor(self) -> Any:
        """The sparse upper triangular R with R'R = A'WA + lam Q, for a lone ``s`` term."""
        if not isinstance(self._results._smoother, BandedSmoother):
            raise ValueError("only a lone, non-cyclic s() with Gaussian errors has a banded factor")
        return self._results._smoother.cholesky_factor()


class FittedLocal(FittedTerm):
    """A ``lo`` or ``kern`` term, from ``results.smooths[label]``.

    Examples
    --------
    >>> import npreg
    >>> fit = npreg.smooth("accel ~ lo(times, span=0.3)", npreg.datasets.load("mcycle")).fit()
    >>> fit.smooths["lo(times)"].local_bandwidth([15, 50])["times"].round(1).tolist()
    [4.0, 18.0]
    """

    @property
    def degree(self) -> int:
        """Of the local polynomial."""
        return self._term.options.degree

    @property
    def kernels(self) -> tuple[str, ...]:
        """The kernel for each predictor."""
        return self._term.options.kernels

    @property
    def _smoother(self) -> LocalTermSmoother:
        smoother = self._results._smoother
        if isinstance(smoother, BackfitSmoother):
            return next(c.smoother for c in smoother.components if c.term.label == self.label)
        assert isinstance(smoother, LocalTermSmoother)
        return smoother

    def local_bandwidth(self, newdata: Any = None) -> pd.DataFrame:
        """h(x): the reach of the window along each predictor, in its units (days, for times)."""
        (query, index), local = self._query(newdata), self._smoother.local
        reach = local.polynomial.bandwidths(local.points, query.points(self._term.keys))
        return pd.DataFrame(reach.T, index=index, columns=self.predictors)

    def kernel_weights(self, at: Any) -> pd.Series:
        """The weight of each row in the local fit at one point, scaled to sum to 1."""
        query = self._query(at)[0]
        if query.count != 1:
            raise ValueError(f"kernel_weights takes one point, not {query.count}")
        weights = self._smoother.local.kernel_weights(query.points(self._term.keys))
        return self._results._series(weights)
