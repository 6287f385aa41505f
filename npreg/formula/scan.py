"""Learning a formula over the partitions of a Dask DataFrame, and reading each one by it."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.data.chunk import Chunk
from npreg.data.dependence import Dependence
from npreg.data.source import InMemory, Survey
from npreg.formula.coding import Coding
from npreg.formula.digest import Digest
from npreg.formula.expression import Expression
from npreg.formula.frame import Frame, build_frame, chunk_of
from npreg.formula.names import parse_expression, used_names
from npreg.formula.outcomes import CATEGORICAL
from npreg.formula.partitioned import Partitioned
from npreg.formula.partitions import Partitions, no_rows
from npreg.formula.probes import is_row_by_row
from npreg.formula.reading import BY_ROW, Reader, Selection, Usable
from npreg.formula.syntax import Syntax, parse
from npreg.formula.table import Table
from npreg.formula.transforms import Recorder
from npreg.formula.values import Values, read
from npreg.limits import MAX_RESPONSE_LEVELS

#: Functions and methods that look at other rows. Any other that does is caught on the sample.
_ACROSS_ROWS = frozenset(
    "shift diff pct_change roll rolling expanding ewm cumsum cumprod cummax cummin ffill bfill "  # noqa: SIM905
    "interpolate gradient rank rankdata argsort qcut zscore groupby mean median std var min max "
    "sum quantile percentile".split()
)

#: Raises a ValueError for a response, and the labels of its rows, that the family cannot have.
ResponseCheck = Callable[[str, Array, pd.Index], None]


@dataclass(frozen=True, eq=False)
class PartitionReader:
    """All that a worker needs in order to read a partition."""

    formula: str
    family: str
    selection: Selection
    expressions: Mapping[str, Expression]
    codings: Mapping[str, Coding] = field(default_factory=dict)
    #: More columns for the chunks: by the data's columns, the codes of their labels.
    lookups: Mapping[str, pd.Series] = field(default_factory=dict)

    def usable(self, table: Table) -> Usable:
        reader = Reader(parse(self.formula), table, {}, self.family, self.expressions)
        return reader.usable(self.selection, may_be_empty=True)

    def __call__(self, partition: pd.DataFrame) -> tuple[Chunk, pd.Index] | None:
        values, by_row, rows = self.usable(table := Table(partition))
        if rows is not None and not len(rows):
            return None
        columns = {key: self.codings[key].encode(own, key, table) for key, own in values.items()}
        used = slice(None) if rows is None else rows
        for key, codes in self.lookups.items():
            labels = labels_of(partition.iloc[used], list(codes.index.names))
            columns[key] = codes.to_numpy()[codes.index.get_indexer(labels)]
        y = columns[parse(self.formula).response].astype(float, copy=False)
        return chunk_of(columns, y, [*map(by_row.get, BY_ROW)]), table.index[used]


def labels_of(table: pd.DataFrame, names: list[Any]) -> pd.Index:
    return table[names].set_index(names).index


def clustered(
    rows: Partitioned, table: Table, names: list[str], dependence: Dependence
) -> tuple[Partitioned, Dependence]:
    """From clusters on the sample, which has every combination of the labels, to those of all the
    rows. Their codes become columns of the chunks."""
    labels, clusterings = labels_of(table.data, names), dependence.clusterings()
    codes = {f"cluster {k}": way.codes for k, way in enumerate(clusterings)}
    lookups = {key: pd.Series(own, labels)[~labels.duplicated()] for key, own in codes.items()}
    ways = [way._replace(codes=partial(_column, key)) for key, way in zip(codes, clusterings)]
    read, sample = rows.read, rows.sample.replaced(columns=rows.sample.whole.columns | codes)
    assert isinstance(read, PartitionReader)
    rows = replace(rows, read=replace(read, lookups=lookups), sample=sample)
    return rows, dependence._replace(ways=tuple(ways[:2]), cells=ways[-1])


def _column(key: str, chunk: Chunk) -> Array:
    return chunk.columns[key]


class Scan:
    """Nothing is read until `run`."""

    def __init__(
        self,
        formula: str,
        data: Any,
        scope: Mapping[str, Any],
        selection: Selection,
        family: str,
        check: ResponseCheck,
    ) -> None:
        empty = Table(no_rows(data))
        for what, given in [*selection.by_row().items(), ("subset", selection.subset)]:
            if not isinstance(given, str | None):
                kind = "a condition as text" if what == "subset" else "the name of a column"
                raise ValueError(f"with a Dask DataFrame, {what}= must be {kind}")
        self._data, self._scope, self._check = data, scope, check
        self._expressions = dict(Reader(parse(formula), empty, scope, family, count=-1).expressions)
        if selection.subset is not None:
            subset = Expression(selection.subset, empty.names, scope, -1)
            selection = selection._replace(subset=subset)
        self._reader = PartitionReader(formula, family, selection, self._expressions)
        for expression in self._all_expressions:
            _refuse_other_rows(expression)
        self.has_local = _check_local_terms(parse(formula), selection)
        self._is_learned = not any(own.transforms for own in self._expressions.values())

    @property
    def _all_expressions(self) -> list[Expression]:
        return [*self._expressions.values(), *filter(None, [self._reader.selection.subset])]

    def _partitions(self, more: Sequence[str]) -> Partitions:
        """Of the columns that are needed, and no others."""
        named = [*filter(None, self._reader.selection.by_row().values()), *more]
        if absent := [name for name in named if name not in self._data.columns]:
            raise ValueError(f"the data have no column {absent[0]!r}")
        names = set(chain(*(own.columns for own in self._all_expressions), named))
        return Partitions(self._data[[name for name in self._data.columns if name in names]])

    def run(self, clusters: Sequence[str] = ()) -> tuple[Frame, Partitioned, Table]:
        """The frame and the table are the sample's. It has a row of each of the `clusters`."""
        partitions = self._partitions(clusters)
        if not self._is_learned:
            self._learn_transforms(partitions)
        count, reader, check = partitions.frame.npartitions, self._reader, self._check
        found: Any = partitions.reduce(
            lambda table, number: _survey(reader, check, clusters, table, number, count)
        )
        if not (found and found[-1]):
            raise ValueError("the model needs at least 3 rows, but none is usable")
        given, sums, shares, digests = found
        table = Table(digests.rows)
        for expression in self._all_expressions:
            if not is_row_by_row(expression, table):
                raise _needs_other_rows(expression, "it")
        selection = reader.selection._replace(subset=None)
        frame = build_frame(
            reader.formula, table, self._scope, selection, reader.family, self._expressions
        )
        rows, observations, weight, total, offset = sums.tolist()
        levels = frame.recipe.codings[frame.recipe.response].levels
        total += sum(code * shares[level] for code, level in enumerate(levels))
        sample = InMemory(frame.chunk())
        survey = Survey(
            int(rows), observations, weight, total / weight, offset / weight, *sample.survey[5:8]
        )
        source = Partitioned(
            partitions, replace(reader, codings=frame.recipe.codings), survey, sample
        )
        return replace(frame, rows_given=given), source, table

    def _learn_transforms(self, partitions: Partitions) -> None:
        reader = self._reader
        stateful = {key: own for key, own in self._expressions.items() if own.transforms}

        def record(partition: pd.DataFrame, number: int) -> Any:
            copies = {key: Expression.restore(key, *own.state()) for key, own in stateful.items()}
            recorders = [Recorder() for _ in copies]
            for copy, recorder in zip(copies.values(), recorders):
                copy.transforms = [recorder]
            own = replace(reader, expressions={**reader.expressions, **copies})
            rows = own.usable(Table(partition)).rows
            if rows is not None and not len(rows):
                return None
            return tuple(
                r.summary(rows, e.transforms[0]) for r, e in zip(recorders, stateful.values())
            )

        clipped = {}
        for (key, expression), seen in zip(stateful.items(), partitions.reduce(record) or ()):
            seen.teach(expression.transforms[0])
            clipped[key] = Expression.restore(key, *expression.state())
            clipped[key].transforms[0].ends = seen.ends
        self._reader = replace(reader, expressions={**reader.expressions, **clipped})
        self._is_learned = True


def _survey(
    reader: PartitionReader,
    check: ResponseCheck,
    clusters: Sequence[str],
    partition: pd.DataFrame,
    number: int,
    partitions: int,
) -> tuple[int, Any, Counter[Any], Any]:
    """The rows given; sums over those used; the weight of each level of y; and a digest."""
    values, by_row, rows = reader.usable(table := Table(partition))
    used, syntax = np.arange(table.count) if rows is None else rows, parse(reader.formula)
    if not len(used):
        return table.count, 0, Counter(), 0
    response, shares = values[syntax.response], Counter[Any]()
    chunk = chunk_of({}, np.zeros(len(used)), [*map(by_row.get, BY_ROW)])
    if response.kind == "number" and reader.family in CATEGORICAL:
        codes, found = pd.factorize(response.data)
        if len(found) > MAX_RESPONSE_LEVELS:
            raise ValueError(f"{syntax.response} has over {MAX_RESPONSE_LEVELS} levels")
        response = values[syntax.response] = Values("category", codes, pd.Index(found))
    if response.kind == "category":
        coding = Coding.learn(response)
        codes = coding.encode(response, syntax.response, table)
        shares.update(dict(zip(coding.levels, np.bincount(codes, chunk.weights).tolist())))
    elif response.kind != "date":
        check(syntax.response, response.data, table.index if rows is None else table.index[rows])
        chunk = replace(chunk, y=response.data)
    offset = 0.0 if chunk.offset is None else chunk.weights @ chunk.offset
    sums = [len(used), chunk.observations, chunk.weights.sum(), chunk.weights @ chunk.y, offset]
    factors = {key: own for key, own in values.items() if own.kind == "category"}
    sets: list[Any] = [[key] for key in factors]
    sets += [list(call.groups) for call in syntax.smooths if len(call.groups) > 1]
    for by in {call.options.get("by") for call in syntax.smooths} & factors.keys():
        terms = (term for term in syntax.parametric if term and set(term) <= factors.keys())
        sets += [[*term, str(by)] for term in terms if (by,) not in syntax.parametric]
    levels = [[factors[key] for key in keys] for keys in sorted(sets)]
    if clusters:
        levels.append([read(table[name], name, table, True).take(used) for name in clusters])
        for name, own in zip(clusters, levels[-1]):
            if own.missing().any():
                raise ValueError(f"{name} is missing in {table.row_name(used[own.data.argmin()])}")
    ranges = [own for own in values.values() if own.kind != "category" and own.data.ndim == 1]
    digest = Digest.of(partition, used, number, partitions, ranges, levels)
    return table.count, np.array(sums), shares, digest


def _check_local_terms(syntax: Syntax, selection: Selection) -> bool:
    """Whether there is one. Only a lone one of one predictor can be fitted to sums in cells."""
    calls = [call for call in syntax.smooths if call.function in ("lo", "kern")]
    for call in calls:
        written = {
            name for name, text in call.options.items() if text not in ("0", "False", "None")
        }
        causes = {
            **{f"{name}=": name in written for name in ("by", "robust", "exact")},
            "backfitting beside other terms": len(syntax.smooths) > 1 or any(syntax.parametric),
            "a local fit in several predictors": len(call.predictors) > 1,
            "a local fit with an offset": selection.offset or selection.exposure,
        }
        for cause in (cause for cause, holds in causes.items() if holds):
            raise ValueError(
                f"{call.label}: {cause} needs all the rows at once, and those of a Dask DataFrame "
                "are read a partition at a time. Write s() or te()"
            )
    return bool(calls)


def _refuse_other_rows(expression: Expression) -> None:
    if len(expression.transforms) > 1:
        raise ValueError(
            f"{expression.code}: on a Dask DataFrame an expression can have only one transform, "
            "such as center() or bs(); write a product as center(x):center(z)"
        )
    for node in ast.walk(parse_expression(expression.code)):
        if isinstance(node, ast.Call):
            name = getattr(node.func, "attr", getattr(node.func, "id", ""))
            if name in _ACROSS_ROWS and used_names(node) & set(expression.columns):
                raise _needs_other_rows(expression, f"{name}()")


def _needs_other_rows(expression: Expression, what: str) -> ValueError:
    return ValueError(
        f"{expression.code}: {what} needs other rows, and those of a Dask DataFrame are read a "
        "partition at a time. Compute it as a column first, or use center() or standardize()"
    )
