"""One expression of a formula, bound to columns by name and to a copy of everything else."""

from __future__ import annotations

import ast
import builtins
import copy
import difflib
from collections.abc import Callable, Mapping
from functools import lru_cache
from types import CodeType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from npreg.arrays import Array
from npreg.formula.functions import PROVIDED, R_FUNCTIONS, Factor, Transform
from npreg.formula.table import Table


class Expression:
    def __init__(self, code: str, names: list[Any], scope: Mapping[str, Any], count: int) -> None:
        """`names` are the data's columns. Variables of `count` values count as columns too."""
        self.code = code
        binder = _Binder(names, scope, count)
        self._compiled: CodeType | None = None
        self._makes_factor = False
        if code in names and code.isidentifier():
            binder.column(code)
        else:
            tree = ast.parse(code, mode="eval")
            binder.own_names = _own_names(tree)
            tree = ast.fix_missing_locations(binder.visit(tree))
            if not (isinstance(tree.body, ast.Name) and binder.columns):
                self._compiled = compile(tree, "<formula>", "eval")
            self._makes_factor = code.startswith(("C(", "factor("))
        self.columns, self.constants = binder.columns, binder.constants
        self.transforms, self._provided = binder.transforms, binder.provided
        self._summaries: dict[int, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression.restore, (self.code, *self.state())

    def state(self) -> tuple[list[Any], dict[str, Any], list[Any], dict[int, Any]]:
        lessons = [transform.lesson for transform in self.transforms]
        return self.columns, self.constants, lessons, self._summaries

    @classmethod
    def restore(
        cls,
        code: str,
        columns: list[Any],
        constants: dict[str, Any],
        lessons: list[Any],
        summaries: dict[int, Any],
    ) -> Expression:
        expression = cls(code, columns, constants, -1)
        for transform, lesson in zip(expression.transforms, lessons, strict=True):
            transform.learn(*lesson)
        expression._summaries = summaries
        return expression

    @property
    def is_column(self) -> bool:
        return self._compiled is None

    def evaluate(self, column: Callable[[Any], Any], learn_from: Array | None = None) -> Any:
        if self._compiled is None:
            return column(self.columns[0])
        namespace = self._provided | self.constants | {"_remember": self._remember}
        for i, name in enumerate(self.columns):
            namespace[f"_column_{i}"] = _widened(column(name), self._makes_factor)
        for i, transform in enumerate(self.transforms):
            namespace[f"_transform_{i}"], transform.learn_from = transform, learn_from
        try:
            return eval(self._compiled, namespace)
        finally:
            for transform in self.transforms:
                transform.learn_from = None

    def _remember(self, place: int, value: Any) -> Any:
        """A summary of the rows, such as x.mean(), keeps the value that it had in the fit."""
        return self._summaries.setdefault(place, value) if pd.api.types.is_scalar(value) else value


def evaluate_option(code: str, scope: Mapping[str, Any]) -> Any:
    """Options look in the caller's scope alone, so that K=K works beside a column called K."""
    is_literal, value = _literal(code)
    return value if is_literal else Expression(code, [], scope, -1).evaluate(lambda name: None)


@lru_cache(maxsize=256)
def _literal(code: str) -> tuple[bool, Any]:
    try:
        return True, ast.literal_eval(code)
    except ValueError:
        return False, None


def column_reader(table: Table, scope: Mapping[str, Any]) -> Callable[[Any], Any]:
    return lambda name: table[name] if name in table else table.as_column(scope[name], name)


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


NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "integer-na", "empty"}


def _own_names(tree: ast.AST) -> set[str]:
    """The variables of lambdas and comprehensions."""
    nodes = list(ast.walk(tree))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return stored | {n.arg for n in nodes if isinstance(n, ast.arg)}


class _Binder(ast.NodeTransformer):
    """Renames columns and stateful transforms, so that a called name is never a column."""

    def __init__(self, names: list[Any], scope: Mapping[str, Any], count: int) -> None:
        self._names, self._scope, self._count = names, scope, count
        self.own_names: set[str] = set()
        self._calls = 0
        self.columns: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.provided: dict[str, Any] = {}
        self.transforms: list[Transform] = []

    def column(self, name: Any) -> ast.Name:
        if name not in self.columns:
            self.columns.append(name)
        return ast.Name(f"_column_{self.columns.index(name)}", ast.Load())

    def _bind(self, name: str, called: bool) -> Any:
        value = self._scope.get(name, self)
        # Whatever the caller imported as C, patsy's or not, C() in a formula makes a factor.
        if value is not self and (callable(value) or not called) and (name != "C" or not called):
            shared = callable(value) or isinstance(value, ModuleType)
            self.constants[name] = value if shared else copy.deepcopy(value)
            return self.constants[name]
        if name in PROVIDED or hasattr(builtins, name):
            self.provided[name] = PROVIDED.get(name, getattr(builtins, name, None))
            return self.provided[name]
        if called:
            hint = R_FUNCTIONS.get(name, "import or define it first")
            raise NameError(f"there is no function {name}(): {hint}")
        raise self._unknown(name)

    def _unknown(self, name: Any) -> NameError:
        if self._count < 0:
            return NameError(f"{name} is not defined; text needs quotes, as in select='gcv'")
        spellings = {str(column).strip().lower(): column for column in self._names}
        close = difflib.get_close_matches(str(name).lower(), spellings, 1)
        hint = f"; did you mean {spellings[close[0]]!r}?" if close else ""
        if not close:
            hint = f"; they have {', '.join(map(repr, self._names[:12])):.200}"
        return NameError(f"the data have no column {name!r}{hint}")

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id in self.own_names:
            return node
        value: Any = self._scope.get(node.id)
        per_row = isinstance(value, np.ndarray | pd.Series | pd.DataFrame | pd.Index | list)
        if node.id in self._names or (per_row and np.shape(value)[:1] == (self._count,)):
            return self.column(node.id)
        self._bind(node.id, called=False)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        dotted = ast.unparse(node)
        return self.column(dotted) if dotted in self._names else self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, function = ast.unparse(node.func), None
        if name == "Q" and len(node.args) == 1:
            argument = node.args[0]
            if isinstance(argument, ast.Name):
                column = self._bind(argument.id, called=False)
            else:
                column = ast.literal_eval(argument)
            if column not in self._names:
                raise self._unknown(column)
            return self.column(column)
        if name == "patsy.builtins.C":
            node.func, self.provided["C"] = ast.Name("C", ast.Load()), Factor
        elif isinstance(node.func, ast.Name) and name not in self.own_names:
            function = self._bind(name, called=True)
        else:
            node.func = self.visit(node.func)
            root, _, attribute = name.partition(".")
            function = getattr(self.constants.get(root), attribute, None)
        if hasattr(function, "__patsy_stateful_transform__"):
            node.func = ast.Name(f"_transform_{len(self.transforms)}", ast.Load())
            self.transforms.append(Transform(function))
        node.args = [self.visit(argument) for argument in node.args]
        node.keywords = [self.visit(keyword) for keyword in node.keywords]
        self._calls += 1
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        if names & self.own_names or not any(name.startswith("_column_") for name in names):
            return node
        return ast.Call(ast.Name("_remember", ast.Load()), [ast.Constant(self._calls), node], [])
