"""A fit with the names of its formula: what the results, the summary and a saved file all read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pandas as pd

from npreg.arrays import Array, Columns
from npreg.caching import cached_property
from npreg.data.source import is_in_memory
from npreg.fitting.selection.search import Trace
from npreg.formula.frame import Frame
from npreg.formula.future import Ends
from npreg.formula.table import Table
from npreg.inference.coefficients import Coefficients
from npreg.inference.functionals import without_leading_bias
from npreg.inference.likeness import Likeness
from npreg.inference.statistics import Statistics
from npreg.inference.term_tests import term_tests
from npreg.inference.variance_tests import VarianceTests
from npreg.results.notes import Diagnosis
from npreg.results.sampled import Sampled


def labelled(levels: Any, name: str | None, copy: bool, values: Array, index: pd.Index) -> Any:
    if values.ndim > 1:
        return pd.DataFrame(values.T, index, levels, copy=copy)
    return pd.Series(values, index, name=name, copy=copy)


@dataclass(eq=False)
class LabelledFit:
    frame: Frame
    statistics: Statistics
    variance: LabelledFit | None = None  # of the noise, under variance=
    reference: float = 1.0  # the variance of that model that has weight 1
    source: Table | None = None  # the data, with the columns that the model leaves out
    ends: Ends | None = None  # of the series, if their order in time was asked for
    outcome: int | None = None  # of a categorical fit, the one that questions are about
    _corrections: dict[int, Statistics] = field(default_factory=dict)

    #: What a fit that is saved without its rows keeps of them.
    KEPT = ("term_tests", "checks", "notes", "time_name", "intervals")

    @property
    def is_partitioned(self) -> bool:
        """Whether its rows are a Dask DataFrame's. The frame and the source are then a sample's."""
        return not is_in_memory(self.statistics.rows)

    @cached_property
    def _sampled(self) -> LabelledFit:
        return replace(self, statistics=Sampled(self.statistics), _corrections={})

    @property
    def in_memory(self) -> LabelledFit:
        """The same fit, on rows that can be drawn and checked."""
        return self._sampled if self.is_partitioned else self

    def without_rows(self) -> LabelledFit:
        """Enough to answer for new data. A task leaves the rest behind."""
        return replace(self, frame=self.frame.emptied(), source=None, variance=None)

    @property
    def response(self) -> str:
        return self.frame.recipe.response_name

    @property
    def levels(self) -> tuple[Any, ...]:
        """Of an ordinal or multinomial response."""
        recipe = self.frame.recipe
        return recipe.codings[recipe.response].levels * self.statistics.problem.is_categorical

    def outcomes(self, which: str) -> dict[Any, LabelledFit]:
        """The fit as it is asked about each level, or each one's log odds against the first. If
        there is only one thing to ask about, its label is None."""
        labels: Any = self.levels
        if which == "linear":
            labels = labels[1:] if self.statistics.likelihood.key != "ordinal" else [None]
        return {k: replace(self, outcome=j) for j, k in enumerate(labels)} or {None: self}

    @cached_property
    def coefficients(self) -> Coefficients:
        return Coefficients(self.statistics)

    @cached_property
    def traces(self) -> list[Trace]:
        return self.statistics.fit.traces()

    @cached_property
    def term_tests(self) -> dict[str, tuple[float, ...]]:
        curves, problem = self.statistics.smoother.curves, self.statistics.problem
        tests = term_tests(self.statistics) | {
            t.label: self.variance_tests.test(t) for t in problem.randoms
        }
        return {k: (curves[k].edf, *tests[k]) for term in problem.smooths for k in term.curves}

    @cached_property
    def variance_tests(self) -> VarianceTests:
        return VarianceTests(self.statistics)

    @cached_property
    def intervals(self) -> dict[str, dict[str, tuple[float, float]]]:
        """Those of the variance components that are known so far, by alpha."""
        return {}

    def variance_intervals(self, alpha: float) -> dict[str, tuple[float, float]]:
        if (key := repr(float(alpha))) not in self.intervals:
            self.statistics.critical(alpha)  # which checks it
            terms = (term for term in self.statistics.problem.randoms if not term.options.is_curve)
            self.intervals[key] = {t.label: self.variance_tests.interval(t, alpha) for t in terms}
        return self.intervals[key]

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        return Diagnosis(self.frame, self.in_memory.statistics, self.is_partitioned)

    @cached_property
    def checks(self) -> dict[str, tuple[Any, ...]]:
        return self._diagnosis.table()

    @cached_property
    def notes(self) -> list[str]:
        count, notes = len(self.frame.y), self._diagnosis.notes(self.likeness)
        sampled = f"Plots and the checks of the residuals use a seeded sample of {count:,} rows."
        return notes + [sampled] * (count < self.statistics.rows.survey.rows)

    @cached_property
    def likeness(self) -> Likeness | None:
        return (
            self._diagnosis.likeness(self.source)
            if self.source and not self.is_partitioned
            else None
        )

    @cached_property
    def fitted_range(self) -> tuple[float, float] | None:
        if not self.frame.has_rows:
            return None
        return float(self.statistics.mean.min()), float(self.statistics.mean.max())

    @cached_property
    def time_name(self) -> str:
        timeline = self.statistics.rows.sample.whole.timeline
        return "" if timeline is None else timeline.name

    def corrected(self, parity: int) -> Statistics:
        if parity not in self._corrections:
            self._corrections[parity] = without_leading_bias(self.statistics, parity)
        return self._corrections[parity]

    def by_row(self, values: Any, label: Callable[[Array, pd.Index], Any]) -> Any:
        """From what `RowSource.map` gives. For a Dask DataFrame the result is lazy."""
        rows: Any = self.statistics.rows
        return rows.lazy(values, label) if self.is_partitioned else label(values, self.frame.index)

    def series(self, values: Any, name: str | None = None, copy: bool = True) -> Any:
        """Or if there is a line for each level of the response, a DataFrame."""
        columns = self.levels and pd.Index(self.levels, name=self.response)
        return self.by_row(values, partial(labelled, columns, name, copy))

    def decoded(self, columns: Columns, keys: Any, index: Any = None) -> pd.DataFrame:
        """The user's own kinds of values."""
        recipe = self.frame.recipe
        values: dict[str, Any] = {}
        for key in (key for key in keys if columns[key].ndim == 1):
            # A column that is both a predictor and a random effect's labels shows as the former.
            if (name := recipe.display_name(key)) not in values or not recipe.codings[key].is_open:
                values[name] = recipe.codings[key].decode(columns[key])
        return pd.DataFrame(values, index=index, copy=False)
