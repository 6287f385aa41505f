"""Average marginal effects: slopes, and differences from a factor's first level."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from npreg.formula.recipe import NewRows
from npreg.inference.functionals import Functional
from npreg.results.averages import averages
from npreg.results.comparisons import Side
from npreg.results.labelled import LabelledFit
from npreg.results.rendering import Block, SmoothSummary
from npreg.results.requests import Request, request
from npreg.results.scenarios import own_key, shifting
from npreg.results.summary import estimate_header, estimate_rows

#: A factor with more levels than this is taken for a set of controls, and left out.
_MOST_LEVELS = 100


class Margins:
    """Average marginal effects, from `SmoothResults.get_margeff`.

    Attributes
    ----------
    margeff, margeff_se : pandas.Series
        By a number's column, or by patsy's name for a level. The levels of a categorical
        response, or several quantiles, come first in a MultiIndex.

    Examples
    --------
    >>> import npreg
    >>> fit = npreg.smooth("Ozone ~ s(Wind) + Temp", npreg.datasets.load("airquality")).fit()
    >>> list(fit.get_margeff().summary_frame())
    ['dy/dx', 'Std. Err.', 't', 'Pr(>|t|)', 'Conf. Int. Low', 'Cont. Int. Hi.']
    """

    def __init__(
        self, fit: LabelledFit, found: dict[Any, Functional], outer: str, notes: list[str]
    ) -> None:
        self._fit, self._found, self._outer, self._notes = fit, found, outer, notes
        self._index = pd.Index(list(found))
        self.margeff = self._series([own.values[0] for own in found.values()])
        self.margeff_se = self._series([own.errors[0] for own in found.values()])

    def _series(self, values: list[Any]) -> pd.Series:
        return pd.Series(values, self._index, float)

    def __repr__(self) -> str:
        return repr(self.summary_frame())

    @property
    def tvalues(self) -> pd.Series:
        """`margeff` over `margeff_se`."""
        return self.margeff / self.margeff_se

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided, for an effect of 0."""
        return self._series([own.pvalues()[0] for own in self._found.values()])

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The intervals, in columns 0 and 1."""
        ends = [np.ravel(own.band(alpha, False)) for own in self._found.values()]
        return pd.DataFrame(ends, self._index, [0, 1])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The table, under statsmodels' names."""
        letter, ends = "t" if self._fit.statistics.is_studentised else "z", self.conf_int(alpha)
        names = [
            "dy/dx",
            "Std. Err.",
            letter,
            f"Pr(>|{letter}|)",
            "Conf. Int. Low",
            "Cont. Int. Hi.",
        ]
        columns = [self.margeff, self.margeff_se, self.tvalues, self.pvalues, ends[0], ends[1]]
        return pd.DataFrame(dict(zip(names, columns)))

    def summary(self, alpha: float = 0.05) -> SmoothSummary:
        """The same, to print."""
        table, recipe = self.summary_frame(alpha), self._fit.frame.recipe
        if table.index.nlevels > 1:
            table.index = [f"{name}[{self._outer}={label}]" for label, name in table.index]
        header = estimate_header("dy/dx", table.columns[2], alpha)
        facts = [
            [
                "Dep. Variable:",
                recipe.response_name,
                "Covariance Type:",
                self._fit.statistics.cov_type,
            ]
        ]
        notes = ["A level's effect is its difference from the first."] * any(
            "[T." in k for k in table.index
        )
        notes += self._notes
        block = Block(header, estimate_rows(table.itertuples(), "undefined"))
        return SmoothSummary("Average Marginal Effects", recipe.formula, facts, [block], notes)


def margins(fits: Mapping[Any, LabelledFit], outer: str, *question: Any) -> Margins:
    """Of each of a fit's `outcomes`, or of several quantiles."""
    found: dict[Any, Functional] = {}
    for label, fit in fits.items():
        own, notes = _margins(fit, *question)
        found |= {name if label is None else (label, name): one for name, one in own.items()}
    return Margins(fit, found, outer, notes)


def _margins(
    fit: LabelledFit, newdata: Any, which: str, offset: Any, exposure: Any
) -> tuple[dict[str, Functional], list[str]]:
    frame = fit.frame
    codings = frame.recipe.codings
    factors = [k for k in frame.predictor_keys if codings[k].levels and not codings[k].is_open]
    omitted = [key for key in factors if len(codings[key].levels) > _MOST_LEVELS]
    kept = [key for key in factors if key not in omitted]

    def questions(own: LabelledFit, data: Any) -> tuple[Request, dict[str, list[Side]]]:
        asked = request(own, data)
        shifts = asked.offset(own.frame, offset, exposure)
        return asked, dict([*_differences(own, asked, shifts, kept), *_slopes(own, asked, shifts)])

    # Averaging leaves a local fit's bias, and takes away most of its variance.
    found = {k: own.banded for k, own in averages(fit, newdata, questions, which, True).items()}
    notes = [
        f"{key} has over {_MOST_LEVELS} levels, and is left out; see contrast()." for key in omitted
    ]
    notes += [
        f"{name} is also the offset or exposure, and is left out; see contrast()."
        for name in frame.sources
        if name in shifting(fit)
    ]
    notes += [
        f"{k} has no finite slope at some rows."
        for k, own in found.items()
        if np.isnan(own.values[0])
    ]
    if fit.statistics.problem.locals:
        notes.append(
            "Local terms are corrected for bias, so these differ from averaged predictions."
        )
    return found, notes


def _slopes(fit: LabelledFit, asked: Request, shifts: Any) -> Iterator[tuple[str, list[Side]]]:
    frame, recipe, rows = fit.frame, fit.frame.recipe, asked.rows
    if rows is None and fit.source is not None:  # for the chain rule
        places = np.arange(fit.source.count) if frame.positions is None else frame.positions
        rows = NewRows(fit.source, places, asked.query.columns)
    numeric = [key for key in frame.predictor_keys if not recipe.codings[key].levels]
    for name in dict.fromkeys(name for key in numeric for name in recipe.expressions[key].columns):
        if name in shifting(fit):
            continue
        if rows is None and own_key(fit, name) is None:
            raise ValueError(
                f"the fit was loaded or copied, and keeps only what its formula makes of {name}; "
                "give the data as newdata"
            )
        if rows is None or name not in rows.table or rows.table[name].dtype.kind in "iufMm":
            yield str(name), [(request(fit, rows, {name: 1}).query, shifts)]


def _differences(
    fit: LabelledFit, asked: Request, shifts: Any, keys: list[str]
) -> Iterator[tuple[str, list[Side]]]:
    """A column that enters several factors changes in them all."""
    recipe, query, done = fit.frame.recipe, asked.query, set()
    for key in keys:
        names, levels = recipe.expressions[key].columns, recipe.codings[key].levels
        if key in done:
            continue
        is_own = len(names) == 1 and own_key(fit, names[0]) == key
        alike = recipe.keys_using(names[0], fit.frame.predictor_keys) if is_own else [key]
        alike = [other for other in alike if not recipe.codings[other].is_open]
        done |= set(alike)
        codes = {key: np.arange(len(levels))}
        if len(alike) > 1 and all(recipe.expressions[other].columns == names for other in alike):
            codes = recipe.apply({names[0]: list(levels)}, alike).columns

        def at(level: int, codes: dict[str, Any] = codes) -> Side:
            own = {k: c[..., [level]].repeat(query.count, -1) for k, c in codes.items()}
            return replace(query, columns=query.columns | own, is_training=False), shifts

        for code, level in enumerate(levels[1:], 1):
            yield f"{key}[T.{level}]", [at(code), at(0)]
