"""The fitted terms, for inspection."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array, Columns
from npreg.linalg.rows import Rows
from npreg.results.labelled import LabelledFit
from npreg.terms.options import LocalOptions, RandomOptions, Smooth, SplineOptions
from npreg.terms.query import VALUE, Query
from npreg.terms.random import RandomTerm
from npreg.terms.spline import SplineTerm

#: A lower edf is shown as 0.00.
_VANISHED = 0.005


def fitted_terms(fit: LabelledFit) -> dict[str, Any]:
    kinds = {SplineOptions: FittedSpline, RandomOptions: FittedRandom, LocalOptions: FittedLocal}
    return {
        label: kinds[type(term.options)](fit, term, label)
        for term in fit.statistics.problem.smooths
        for label in term.curves
    }


def _one_or_each(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)


class FittedTerm:
    """What every smooth term has.

    Attributes
    ----------
    label : str
        Its name in the results.
    term_label : str
        That of the whole term, if this is one level's curve.
    predictors : list of str
        Its predictors, as `SmoothResults.predictors` names them.
    by : str or None
        The ``by=`` variable.
    """

    def __init__(self, fit: LabelledFit, term: Smooth[Any], label: str) -> None:
        self._fit, self._term, self._level = fit, term, term.curves[label]
        self._smoother, name = fit.statistics.smoother, fit.frame.recipe.display_name
        self.label, self.term_label = label, term.label
        self.predictors = [name(key) for key in term.options.predictors]
        self.by = None if term.options.by is None else name(term.options.by)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.label}, edf {self.edf:.2f}>"

    @property
    def edf(self) -> float:
        """The term's share of the trace, without its constant."""
        return self._smoother.curves[self.label].edf

    @property
    def has_vanished(self) -> bool:
        """Whether its penalties have left nothing of it, as ``shrink=True`` can."""
        return bool(self.edf < _VANISHED)

    @property
    def _rows(self) -> Any:
        """Those of this curve's level."""
        columns, term = self._fit.statistics.rows.sample.whole.columns, self._term
        return columns[term.options.by] == self._level if term.levels else slice(None)

    def grid(self, count: int = 200) -> pd.DataFrame:
        """New data that span the term: `count` values of each of its first two predictors.

        Any others stand at their medians, and ``by=`` at this curve's level, or at 1.
        """
        rows, options = self._fit.statistics.rows.sample.whole.columns, self._term.options
        values = [rows[key][self._rows] for key in options.predictors]
        lines = [np.linspace(x.min(), x.max(), count) for x in values[:2]]
        if len(values) == 1 and getattr(options, "period", [None])[0]:
            lines = [np.linspace(0, options.period[0], count) + values[0].min()]
        mesh = np.meshgrid(*lines, *(np.median(x) for x in values[2:]), indexing="ij")
        columns = {key: axis.ravel() for key, axis in zip(options.predictors, mesh)}
        if options.by is not None:
            by = self._level if self._term.levels else self._term.by_origin + 1.0
            columns.setdefault(options.by, np.full(mesh[0].size, by))
        return self._fit.decoded(columns, columns)

    def _query(self, newdata: Any) -> tuple[Query, Any]:
        """For the predictors alone. Values that are not a table are those of the one predictor."""
        frame, keys = self._fit.frame, self._term.options.predictors
        if newdata is None:
            return Query.at(self._fit.statistics.rows.whole), frame.index
        if not hasattr(newdata, "keys") or isinstance(newdata, pd.Series):
            newdata = {self.predictors[0]: newdata}
        rows = frame.recipe.apply(newdata, keys)
        if len(rows.complete) < rows.table.count:
            raise ValueError(f"the points for {self.label} have missing values")
        return Query(rows.columns, rows.table.count), rows.table.index


class FittedSpline(FittedTerm):
    """One curve of an ``s``, ``te``, ``ti`` or ``tp`` term, from ``results.smooths[label]``.

    Examples
    --------
    >>> import numpy as np
    >>> import npreg
    >>> fit = npreg.smooth("accel ~ s(times, K=10)", npreg.datasets.load("mcycle")).fit()
    >>> term = fit.smooths["s(times)"]
    >>> np.allclose(term.basis() @ term.coefficients, fit.fittedvalues)
    True
    """

    def __init__(self, fit: LabelledFit, term: Smooth[Any], label: str) -> None:
        super().__init__(fit, term, label)
        assert self._smoother.block is not None
        self._block = self._smoother.block
        self._curve = SplineTerm(Smooth(term.label, term.with_options(by=None).options))
        self._roots = self._block.design.blocks[label].space.roots
        #: Whether it is a ``tp`` term.
        self.is_isotropic: bool = term.options.is_isotropic

    @property
    def K(self) -> Any:
        """The number of basis functions; for ``te``, of each margin."""
        return _one_or_each([basis.size for basis in self._curve.bases] or [self._curve.size])

    @property
    def knots(self) -> Any:
        """Where the polynomial pieces meet; for ``te``, on each margin. The centres of ``tp``."""
        codings = [self._fit.frame.recipe.codings[k] for k in self._term.options.predictors]
        plate = self._curve.plate
        knots = plate.places if plate else [basis.knots for basis in self._curve.bases]
        return _one_or_each([coding.decode(own) for coding, own in zip(codings, knots)])

    @property
    def period(self) -> Any:
        """Of a cyclic curve, in the predictor's units (days, for times); otherwise None."""
        return _one_or_each(list(self._term.options.period))

    @property
    def lam(self) -> Any:
        """The smoothing parameter; for ``te``, of each margin. Any for ``shrink=True`` is last."""
        return _one_or_each([s.held for s in self._term.settings() if s.curve == self.label])

    @property
    def coefficients(self) -> Array:
        """Of `basis`. The curve is centred, except that a lone ``s`` carries the intercept."""
        return self._block.coefficients[self._block.design.blocks[self.label].place].copy()

    def basis(self, newdata: Any = None) -> Any:
        """The sparse basis matrix at new points, or at the rows of the fit."""
        rows = self._curve.rows(self._query(newdata)[0], *VALUE)
        assert isinstance(rows, Rows)
        return rows.to_sparse(self._curve.size)

    @property
    def penalty_matrix(self) -> Any:
        """The sparse Q for which b'Qb is the roughness; for ``te``, of each margin."""
        roots = [root.to_sparse(self._curve.size) for root in self._roots]
        return _one_or_each([(root.T @ root).tocsr() for root in roots])

    @property
    def penalty(self) -> Any:
        """The roughness b'Qb; for ``te``, of each margin."""
        slopes = (root.times(self.coefficients) for root in self._roots)
        return _one_or_each([float((values**2).sum()) for values in slopes])

    @property
    def cholesky_factor(self) -> Any:
        """The sparse upper triangular R with R'R = A'WA + lam Q, for a lone ``s`` term."""
        from scipy import sparse

        if (band := self._block.solution.band_factor) is None:
            raise ValueError("only a lone, non-cyclic s() has a banded factor")
        diagonals = [line[: len(band) - k] for k, line in enumerate(band.T)]
        return sparse.csr_array(sparse.diags(diagonals, list(range(len(diagonals)))))


class FittedRandom(FittedTerm):
    """An ``re`` or ``fs`` term, from ``results.smooths[label]``.

    Attributes
    ----------
    groups : list of str
        The columns that name its levels, the outer one first.
    is_curve : bool
        Whether it is an ``fs`` term.

    Examples
    --------
    >>> import npreg
    >>> fit = npreg.smooth("Temp ~ re(Month)", npreg.datasets.load("airquality")).fit()
    >>> fit.smooths["re(Month)"].levels.tolist()
    [5, 6, 7, 8, 9]
    """

    def __init__(self, fit: LabelledFit, term: Smooth[Any], label: str) -> None:
        super().__init__(fit, term, label)
        assert self._smoother.block is not None
        self._block, self._random = self._smoother.block, RandomTerm(term)
        self.groups = list(map(fit.frame.recipe.display_name, term.groups))
        self.is_curve = term.options.is_curve

    @property
    def _codes(self) -> Columns:
        """Of each level's labels."""
        options = self._term.options
        if options.cells is None:
            return {options.groups[0]: np.arange(options.count)}
        return dict(zip(options.groups, np.divmod(options.cells, options.counts[1] + 1)))

    @property
    def levels(self) -> pd.Index:
        """Their labels; pairs of them, if the term is nested."""
        labels = self._fit.decoded(self._codes, self._term.groups).infer_objects()
        return labels.set_index(self.groups).index

    @property
    def K(self) -> int:
        """The number of coefficients of each level."""
        return self._random.width

    @property
    def lam(self) -> Any:
        """The noise's variance over the effects'; for ``fs``, of the level, slope and bending."""
        return _one_or_each([setting.held for setting in self._term.settings()])

    @property
    def coefficients(self) -> Array:
        """A row for each level."""
        place = self._block.design.blocks[self.label].place
        return self._block.coefficients[place].reshape(-1, self.K)[:-1].copy()

    @property
    def penalty(self) -> Any:
        """The sum of the squared effects; for ``fs``, of the levels, slopes and bending."""
        roots = (root.to_dense(self.K) for root in self._random.space.roots)
        return _one_or_each([float(((self.coefficients @ root.T) ** 2).sum()) for root in roots])

    @property
    def effects(self) -> pd.DataFrame:
        """By level, the `effect` and its `se`; for ``fs``, those of each curve's mean."""
        (level, *_), start = (
            self._random.space.roots,
            self._block.design.blocks[self.label].place.start,
        )
        count, statistics = self._term.options.count, self._fit.statistics
        rows = level.take(np.zeros(count, np.intp)).shifted(start + self.K * np.arange(count))
        # A level's own effect has no replicate that a sandwich could use, so the se is the model's.
        variances = statistics.scale * self._block.solution.posterior.of_rows(rows)
        table = {"effect": rows.times(self._block.coefficients), "se": np.sqrt(variances)}
        return pd.DataFrame(table, self.levels)

    def grid(self, count: int = 200, levels: Any = slice(None)) -> pd.DataFrame:
        """New data with `count` rows for each level, which span that level's own rows.

        `levels` may pick some, by their positions.
        """
        rows, options = self._fit.statistics.rows.sample.whole.columns, self._term.options
        columns = {key: codes[levels].repeat(count) for key, codes in self._codes.items()}
        for key in options.predictors:
            ends = pd.Series(rows[key]).groupby(self._random.level_at(rows)).agg(["min", "max"])
            ends = ends.reindex(range(options.count)).fillna(rows[key].mean()).iloc[levels]
            columns[key] = np.linspace(ends["min"], ends["max"], count).T.ravel()
        return self._fit.decoded(columns, columns)


class FittedLocal(FittedTerm):
    """A ``lo`` or ``kern`` term, or one level's fit, from ``results.smooths[label]``.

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

    def applies_to(self, newdata: Any) -> pd.Series:
        """Whether each row is of this fit's level. Without ``by=``, all are."""
        keys = self._term.keys
        rows = self._fit.frame.recipe.apply(newdata, keys)
        applies = np.zeros(rows.table.count, bool)
        applies[rows.complete] = self._level is None or rows.columns[keys[-1]] == self._level
        return pd.Series(applies, rows.table.index)

    def local_bandwidth(self, newdata: Any = None) -> pd.DataFrame:
        """h(x): the reach of the window along each predictor, in its units (days, for times)."""
        (query, index), local = self._query(newdata), self._smoother.local_fits[self.label]
        own = self._rows if newdata is None else slice(None)
        at = query.points(self._term.options.predictors)[:, own]
        reach = local.polynomial.bandwidths(local.points, at)
        return pd.DataFrame(reach.T, index=index[own], columns=self.predictors)

    def kernel_weights(self, at: Any) -> pd.Series:
        """The weight of each row in the local fit at one point, scaled to sum to 1."""
        query = self._query(at)[0]
        if query.count != 1:
            raise ValueError(f"kernel_weights takes one point, not {query.count}")
        weights, local = np.zeros(len(self._fit.frame.y)), self._smoother.local_fits[self.label]
        weights[self._rows] = local.kernel_weights(query.points(self._term.options.predictors))
        return self._fit.series(weights)
