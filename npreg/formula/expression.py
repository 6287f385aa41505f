"""One expression of a formula, bound to columns by name and to a copy of everything else."""

from __future__ import annotations

import ast
import copy
import keyword
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.alignment import aligned
from npreg.formula.binding import Binder, Step
from npreg.formula.names import parse_expression
from npreg.formula.table import Table, spread_rows, take_rows
from npreg.formula.transforms import Transform
from npreg.formula.variables import Narrower, data_size, look_up

NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "integer-na", "empty"}

Reader = Callable[[Any], Any]  # a column by its name


class Expression:
    def __init__(self, code: str, names: list[Any], scope: Mapping[str, Any], count: int) -> None:
        """`names` are the data's columns. Variables of `count` values count as columns too."""
        if code in names and code.isidentifier() and not keyword.iskeyword(code):
            self._start(code, code, [code])  # there is nothing to narrow or bind
            return
        tree = parse_expression(code)
        narrower = Narrower(tree, names, scope, count)
        source = ast.unparse(narrower.visit(tree))
        variables = ChainMap(narrower.parts, scope)  # type: ignore[arg-type]
        self._bind(code, source, names + narrower.columns, variables, count)

    def _start(self, code: str, source: str | None, columns: list[Any]) -> None:
        """`source` is the code as it is run. Format 1 had none, and matched rows by position."""
        self.code, self._source, self.columns = code, source, columns
        self._compiled: CodeType | None = None
        self.constants: dict[str, Any] = {}
        self.transforms: list[Transform] = []
        self._summaries: dict[Step, Any] = {}
        # For the checks of new data in probes.py.
        self.fingerprint: tuple[int, str] | None = None
        self.probe: tuple[dict[Any, pd.Series], Array] | None = None

    def _bind(
        self, code: str, source: str | None, names: list[Any], scope: Mapping[str, Any], count: int
    ) -> None:
        tree = parse_expression(source or code)
        binder = Binder(tree, names, scope, count)
        tree = binder.visit(tree)
        self._start(code, source, binder.columns)
        if not (isinstance(tree, ast.Name) and binder.columns):
            whole = ast.fix_missing_locations(ast.Expression(tree))
            self._compiled = compile(whole, "<formula>", "eval")
        self.constants, self.transforms = binder.constants, binder.transforms
        self._provided, self._inner_steps = binder.provided, binder.inner_steps

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression.restore, (self.code, *self.state())

    def state(self, rows: bool = True) -> tuple[Any, ...]:
        """What `restore` takes after the code. With `rows`, it may hold a few of the fit's."""
        transforms = [transform.state(rows) for transform in self.transforms]
        checks = self.fingerprint, self.probe if rows else None
        return self.columns, self.constants, transforms, self._summaries, self._source, *checks

    @classmethod
    def restore(
        cls,
        code: str,
        columns: list[Any],
        constants: dict[str, Any],
        transforms: list[Any],
        summaries: dict[Step, Any],
        source: str | None = None,
        fingerprint: tuple[int, str] | None = None,
        probe: tuple[dict[Any, pd.Series], Array] | None = None,
    ) -> Expression:
        self = cls.__new__(cls)
        self._bind(code, source, columns, constants, -1)
        for transform, state in zip(self.transforms, transforms, strict=True):
            transform.restore(state)
        self._summaries, self.fingerprint, self.probe = summaries, fingerprint, probe
        return self

    @property
    def is_column(self) -> bool:
        return self._compiled is None

    def inputs(self, column: Reader) -> dict[Any, Any]:
        """The columns as the code sees them."""
        keep_integers = self.code.startswith(("C(", "factor("))
        return {name: _widened(column(name), keep_integers) for name in self.columns}

    def evaluate(
        self, column: Reader, index: pd.Index, rows: Array | None = None, learn: bool = False
    ) -> Any:
        """Transforms keep to the mask `rows`. With `learn`, they and the summaries start anew."""
        if self.is_column:
            return column(self.columns[0])
        if learn:
            result = self._learn(column, index, rows)
        else:
            result = self._run(column, index, rows, self._recall)

        def relabelled() -> Any:
            other = pd.RangeIndex(-len(index), 0)
            return self._run(
                lambda name: _relabelled(column(name), other), other, rows, self._recall
            )

        return aligned(result, index, relabelled) if self._source else result

    def _recall(self, step: Step, compute: Callable[[], Any]) -> Any:
        return self._summaries[step] if step in self._summaries else compute()

    def _run(
        self, column: Reader, index: pd.Index, rows: Array | None, step: Any, learn: bool = False
    ) -> Any:
        def apply(transform: Transform, values: Any, /, *args: Any, **options: Any) -> Array:
            values = aligned(values, index) if self._source else values
            return transform.apply(values, args, options, rows, learn)

        assert self._compiled is not None
        namespace = self._provided | self.constants | {"_step": step}
        for i, values in enumerate(self.inputs(column).values()):
            namespace[f"_column_{i}"] = values
        for i, transform in enumerate(self.transforms):
            namespace[f"_transform_{i}"] = partial(apply, transform)
        return eval(self._compiled, namespace)

    def _learn(self, column: Reader, index: pd.Index, rows: Array | None) -> Any:
        """A summary, such as x.mean() or np.quantile(x, q), keeps the value that it has here.

        It is a step whose result does not grow when rows are repeated, as that of np.diff(x) does.
        """
        found: dict[Step, Any] = {}

        def note(step: Step, compute: Callable[[], Any]) -> Any:
            value = compute()
            is_per_row = pd.api.types.is_list_like(value) and np.iterable(value)
            if not (is_per_row and _length(value) == len(index)) and data_size(value) < np.inf:
                found[step] = value
            return value

        result = self._run(column, index, rows, note, learn=True)
        kept = {step for step, value in found.items() if pd.api.types.is_scalar(value)}
        if len(kept) < len(found):
            few = spread_rows(len(index))
            scalars = {step: found[step] for step in kept}
            once, twice = (
                self._sizes(column, index, rows, few.repeat(times), scalars) for times in (1, 2)
            )
            kept |= {step for step in found if 0 < once.get(step, 0) == twice.get(step)}
        kept -= {inner for step in kept for inner in self._inner_steps[step]}
        self._summaries = {step: copy.deepcopy(found[step]) for step in found if step in kept}
        return result

    def _sizes(
        self, column: Reader, index: pd.Index, rows: Array | None, at: Array, known: dict[Step, Any]
    ) -> dict[Step, float]:
        """Of the result of each step on the rows `at`, for as many steps as work there."""
        sizes = {}

        def measure(step: Step, compute: Callable[[], Any]) -> Any:
            value = known[step] if step in known else compute()
            sizes[step] = data_size(value)
            return value

        with suppress(Exception):
            mask = None if rows is None else rows[at]
            self._run(lambda name: take_rows(column(name), at), index[at], mask, measure)
        return sizes


def evaluate_option(code: str, scope: Mapping[str, Any]) -> Any:
    """Options look in the caller's scope alone, so that K=K works beside a column called K."""
    is_literal, value = _literal(code)
    if is_literal:
        return value
    return Expression(code, [], scope, -1).evaluate(lambda name: None, pd.RangeIndex(0))


@lru_cache(maxsize=256)
def _literal(code: str) -> tuple[bool, Any]:
    try:
        return True, ast.literal_eval(code)
    except ValueError:
        return False, None


def column_reader(table: Table, scope: Mapping[str, Any]) -> Reader:
    return lambda name: (
        table[name] if name in table else table.as_column(look_up(name, scope), name)
    )


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, list) else next(iter(getattr(value, "shape", ())), None)


def _relabelled(values: Any, index: pd.Index) -> Any:
    return values.set_axis(index) if isinstance(values, pd.Series | pd.DataFrame) else values


def _widened(values: Any, keep_integers: bool) -> Any:
    """Arithmetic happens in 64 bits, whatever the column's own type."""
    if not isinstance(values, pd.Series):
        return values
    kind = values.dtype.kind
    if kind in "iu" and keep_integers:
        return values.astype("Int64" if values.hasnans else "int64")
    numeric = kind == "O" and values.dtype == object and pd.api.types.infer_dtype(values) in NUMERIC
    if kind in "iuf" or numeric:
        return pd.Series(values.to_numpy(float, True, np.nan), index=values.index, copy=False)
    return values.copy()
