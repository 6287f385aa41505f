"""Turning a user's new data, term label and derivative into a query of the smoother."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from npreg.arrays import Array, Columns
from npreg.errors import ExtrapolationWarning, warn
from npreg.fitting.levelwise import is_levelwise
from npreg.formula.frame import Frame
from npreg.formula.recipe import NewRows, Recipe, log_exposure, per_row, refuse_infinite
from npreg.formula.table import Table
from npreg.results.labelled import LabelledFit
from npreg.rounding import rounding
from npreg.splines.thin_plate import ThinPlate
from npreg.terms.knots import SLACK
from npreg.terms.levels import members_of
from npreg.terms.options import LocalOptions, Smooth
from npreg.terms.query import PartialDerivative, Query
from npreg.terms.random import level_at

_MOST_LEVELS = 5  # that one warning names


class Request(NamedTuple):
    query: Query
    index: pd.Index
    rows: NewRows | None  # None for the rows of the fit
    through: str | None = None  # the column of a derivative that needed the chain rule

    def spread(self, values: Array) -> Array:
        """Values for every row, with NaN for the incomplete."""
        if self.rows is None or len(values) == len(self.index):
            return values
        everywhere = np.full((len(self.index), *values.shape[1:]), np.nan)
        everywhere[self.rows.complete] = values
        return everywhere

    def about(self, fit: LabelledFit) -> Request:
        """The same points, for one of a fit's `outcomes`."""
        return self._replace(query=replace(self.query, outcome=fit.outcome))

    def per_row(self, given: Any, what: str) -> Array:
        """Weights, an offset or an exposure for the complete rows."""
        table = Table(pd.DataFrame(index=self.index)) if self.rows is None else self.rows.table
        values = per_row(given, what, table)
        refuse_infinite(values, what, table)
        if what == "exposure":  # with none, the mean is 0
            values = np.where(values == 0, -np.inf, log_exposure(values + (values == 0), table))
        return values if self.rows is None else values[self.rows.complete]

    def offset(self, frame: Frame, offset: Any, exposure: Any) -> Array | float:
        """With the log of the exposure in it. Each is as given, or else as in the model."""
        recipe = frame.recipe
        total: Any = 0.0
        is_unexpected = exposure is not None and frame.log_exposure is None
        if is_unexpected and np.any(np.not_equal(exposure, 1)):
            raise ValueError("the model has no exposure; give its log as offset=")
        for what, given, own, column, neutral in [
            ("offset", offset, frame.offset, recipe.offset_column, 0),
            ("exposure", exposure, frame.log_exposure, recipe.exposure_column, 1),
        ]:
            if given is None and own is not None and self.rows is not None:
                if column is None or column not in self.rows.table:
                    lack = "" if column is None else f"the column {column!r} or "
                    raise ValueError(
                        f"the model has an {what}, so new data need {lack}{what}=, which may be "
                        f"{neutral}"
                    )
                given = column
            if given is not None or own is not None:
                total = total + (own if given is None else self.per_row(given, what))
        return total

    def places(self, fit: LabelledFit) -> pd.DataFrame:
        """The predictors of the term that was asked about, at every row."""
        keys, rows, recipe = fit.frame.term_keys[str(self.query.term)], self.rows, fit.frame.recipe
        table = fit.decoded(self.query.columns, keys, None if rows is None else rows.complete)
        table = table.reindex(range(len(self.index))).set_axis(self.index)
        for key in (key for key in keys if recipe.codings[key].is_open):
            if rows is not None and (name := recipe.display_name(key)) in rows.table:
                table[name] = rows.table[name].array  # with any levels that the fit has not seen
        if rows is not None and self.through is not None:
            # The slope is per unit of this column, so it stands in place of what is made of it.
            made = map(recipe.display_name, recipe.keys_using(self.through, keys))
            table = table.drop(columns=list(made), errors="ignore")
            table.insert(0, self.through, rows.table[self.through].array)
        return table


def _find_term(frame: Frame, label: str) -> tuple[str, int | None]:
    """The term with this label, and the level if it is one of a term's curves."""
    terms: dict[str, Any] = {t.label: (t.label, None) for t in frame.parametric.terms if t.keys}
    for term in frame.smooths:
        terms |= {curve: (term.label, level) for curve, level in term.curves.items()}
        terms[term.label] = term.label, None
    if label not in terms:
        raise ValueError(f"the model has no term {label!r}; it has {', '.join(map(repr, terms))}")
    return terms[label]


def _excluded(fit: LabelledFit, exclude: Any) -> frozenset[str]:
    if exclude is None:
        return frozenset()
    copies = [(k.rpartition(f"[{fit.response}=")[0], k) for k in fit.frame.term_keys]
    given = np.atleast_1d(exclude).tolist()
    labels = chain(*([k for name, k in copies if name == label] or [label] for label in given))
    found = {label: _find_term(fit.frame, label) for label in labels}
    for label, (term, level) in found.items():
        if level is not None:
            raise ValueError(f"exclude= leaves out whole terms: write {term!r}, not {label!r}")
        if fit.statistics.problem.is_lone or is_levelwise(fit.statistics.problem):
            raise ValueError(f"exclude= cannot leave out {label}, which holds the model's constant")
    return frozenset(found)


def as_table(frame: Frame, data: Any, keys: Sequence[str] | None = None) -> Table:
    """Plain values are those of the one column that the predictors need."""
    if isinstance(data, Table):
        return data
    expressions, keys = frame.recipe.expressions, frame.predictor_keys if keys is None else keys
    names = list(dict.fromkeys(name for key in keys for name in expressions[key].columns))
    is_unnamed = isinstance(data, pd.Series) and data.name is None and data.index.dtype.kind in "iu"
    is_plain = isinstance(
        data, list | tuple | range | np.ndarray | pd.Index
    ) or pd.api.types.is_scalar(data)
    if len(names) == 1 and isinstance(data, np.ndarray) and data.shape[1:] == (1,):
        data = data[:, 0]
    if len(names) == 1 and (is_unnamed or (is_plain and np.ndim(data) < 2)):
        data = pd.Series(data).to_frame(names[0])
    return Table(data)


def request(
    fit: LabelledFit,
    newdata: Any,
    deriv: Any = 0,
    label: str | None = None,
    centred: bool = False,
    exclude: Any = None,
) -> Request:
    frame, source = fit.frame, fit.statistics.rows
    term, level = (None, None) if label is None else _find_term(frame, label)
    excluded = _excluded(fit, exclude)
    kept = (keys for name, keys in frame.term_keys.items() if name not in excluded)
    keys = tuple(dict.fromkeys(chain(*kept))) if term is None else frame.term_keys[term]
    numeric = [key for key in keys if frame.recipe.codings[key].kind != "category"]
    orders = _orders(frame.recipe, numeric, deriv, is_term=term is not None)
    rows = newdata
    if not isinstance(newdata, NewRows | None):
        rows = frame.recipe.apply(as_table(frame, newdata, keys), keys)
    derivatives, through = _derivatives(frame.recipe, numeric, orders, rows)
    query = replace(
        Query.at(source.whole) if rows is None else Query(rows.columns, len(rows.complete)),
        derivatives=derivatives,
        term=term,
        level=level,
        from_zero=not centred and any(t.label in {term, *excluded} for t in frame.parametric.terms),
        excluded=excluded,
        outcome=fit.outcome,
    )
    if rows is not None:
        query = replace(query, newcomers=_newcomers(fit, query, rows))
    smooths = [smooth for smooth in frame.smooths if query.concerns(smooth.label)]
    smooths = [s for s in smooths if not s.groups or s.options.is_curve]
    held = {smooth.label: smooth for smooth in fit.statistics.problem.smooths}
    for smooth in smooths:
        _check_degree(held[smooth.label], derivatives)
    if rows is None:
        return Request(query, frame.index, None)
    smooths = [s for s in smooths if term or not s.predictor]  # a copy has the same range
    warn(ExtrapolationWarning, [m for s in smooths for m in _outside(fit, s, rows)])
    return Request(query, rows.table.index, rows, through)


def _newcomers(fit: LabelledFit, query: Query, rows: NewRows) -> Columns:
    found, recipe = {}, fit.frame.recipe
    for term in (t for t in fit.statistics.problem.randoms if query.concerns(t.label)):
        if (is_new := level_at(term.options, rows.columns) == term.options.count).any():
            labels = pd.DataFrame({key: recipe.identities(key, rows) for key in term.groups})
            found[term.label] = pd.util.hash_pandas_object(labels, index=False).to_numpy() * is_new
    return found


def _orders(recipe: Recipe, numeric: list[str], deriv: Any, is_term: bool) -> dict[str, int]:
    """The wanted orders by column, or by the text of an expression."""
    columns = list(dict.fromkeys(c for key in numeric for c in recipe.expressions[key].columns))
    own = numeric if is_term else columns
    given = deriv if isinstance(deriv, Mapping) else {own[0] if own else "": deriv}
    if any(not isinstance(order, Integral) or order < 0 for order in given.values()):
        raise ValueError(
            f"deriv must be a whole number, or a dict of them by predictor, not {deriv!r}"
        )
    orders = {name: int(order) for name, order in given.items() if order}
    if orders and given is not deriv and len(own) > 1:
        raise ValueError(
            f"with several predictors, name one, as in deriv={{{columns[0]!r}: {deriv}}}"
        )
    for name in orders:
        if name not in columns and name not in numeric:
            raise ValueError(f"deriv names {name!r}, but the numeric predictors are {columns}")
    return orders


def _derivatives(
    recipe: Recipe, numeric: list[str], orders: dict[str, int], rows: NewRows | None
) -> tuple[tuple[PartialDerivative, ...], str | None]:
    users = {name: recipe.keys_using(name, numeric) or [name] for name in orders}
    is_direct = all(
        len(found) == 1 and (found[0] == name or recipe.expressions[found[0]].is_column)
        for name, found in users.items()
    )
    if is_direct:
        return (PartialDerivative({users[name][0]: order for name, order in orders.items()}),), None
    if sum(orders.values()) > 1 or rows is None:
        name, found = next(iter(users.items()))
        raise ValueError(
            f"{name} enters the model through {', '.join(found)}; the chain rule is applied for "
            "first derivatives, and needs newdata"
        )
    ((name, found),) = users.items()
    slopes = {
        k: None if recipe.expressions[k].is_column else recipe.slope(k, name, rows) for k in found
    }
    return tuple(PartialDerivative({key: 1}, slope) for key, slope in slopes.items()), name


def _check_degree(term: Smooth[Any], derivatives: tuple[PartialDerivative, ...]) -> None:
    options = term.options
    for orders, _ in derivatives:
        own = np.array([orders.get(key, 0) for key in options.predictors])
        is_plate = getattr(options, "is_isotropic", False)
        needed = own.sum(keepdims=True) if isinstance(options, LocalOptions) or is_plate else own
        if orders.keys() <= set(term.keys) and (needed > options.degree).any():
            most = needed.max()
            remedy = f"refit with degree={most} or more" if most <= 3 else "3 is the highest"
            remedy = "it breaks at the centres; write te() or s()" if is_plate else remedy
            raise ValueError(f"{term.label} has no derivative of order {most}: {remedy}")


def _outside(fit: LabelledFit, term: Smooth[Any], rows: NewRows, bounds: Any = None) -> list[str]:
    messages, is_local = [], isinstance(term.options, LocalOptions)
    if is_local and term.levels:  # a level's fit has seen only its own rows
        fits, codes = fit.statistics.smoother.local_fits, rows.columns[term.keys[-1]]
        for curve, own in zip(term.by_level(), members_of(codes, len(term.levels))):
            known, keys = fits[curve.label].polynomial.predictors, curve.keys
            there = NewRows(rows.table, rows.complete[own], {k: rows.columns[k][own] for k in keys})
            messages += _outside(fit, curve, there, dict(zip(keys, zip(known.lower, known.upper))))
        more = len(messages) - _MOST_LEVELS
        return messages[:_MOST_LEVELS] + [f"So it is in {more} more cases."] * (more > 0)
    for margin, key in enumerate(term.options.predictors):
        (low, high), x = (bounds or fit.statistics.rows.survey.bounds)[key], rows.columns[key]
        slack = SLACK * (high - low) + rounding(0, max(-low, high))
        count = np.count_nonzero((x < low - slack) | (x > high + slack))
        if count and (is_local or not term.options.period[margin]):
            ends = fit.frame.recipe.codings[key].decode(np.array([low, high]))
            first, last = (f"{end:g}" if isinstance(end, float) else end for end in ends)
            is_linear = not (
                is_local or (term.options.is_isotropic and len(term.options.period) > 1)
            )
            how = "goes on linearly" if is_linear else "is extrapolated"
            messages.append(
                f"{count} of {len(x)} points lie outside the range of {key} in the fit ({first} to "
                f"{last}); {term.label} {how} there."
            )
    if not messages and len(keys := term.options.predictors) > 1 and not is_local:
        held = next(t for t in fit.statistics.problem.smooths if t.label == term.label).options
        points = np.array([rows.columns[key] for key in keys])
        if held.is_isotropic and (count := ThinPlate(*held.plate).is_remote(points).sum()):
            messages.append(
                f"{count} of {points.shape[1]} points lie far from the locations in the fit; "
                f"{term.label} is extrapolated there."
            )
    return messages
