"""The caller's variables: a formula keeps the parts that it names, and nothing beside them."""

import ast
import importlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from npreg.formula.names import find_column, normalised, own_names, used_names

_ARRAYS = (np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
_STEPS = (ast.Attribute, ast.Subscript, ast.Call)


@dataclass(frozen=True)
class Import:
    """A module, or a name in one, that a saved fit mentions. Only a formula's use imports it."""

    module: str
    name: str


def imported(value: Any) -> Any:
    """The value, with each `Import` in it carried out."""
    if type(value) in (list, tuple):
        return type(value)(map(imported, value))
    if type(value) is dict:
        return {key: imported(item) for key, item in value.items()}
    if not isinstance(value, Import):
        return value
    try:
        module = importlib.import_module(value.module)
        return attrgetter(value.name)(module) if value.name else module
    except (ImportError, AttributeError) as error:
        raise ValueError(f"the saved formula needs code that is not here: {error}") from error


def data_size(value: Any) -> float:
    """How many numbers, times and labels the value holds; infinite if it holds anything else."""
    if isinstance(value, _ARRAYS):
        return value.size
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | set):
        return sum(map(data_size, value))
    return 1 if pd.api.types.is_scalar(value) else np.inf


def is_per_row(value: Any, count: int) -> bool:
    is_table = isinstance(value, (*_ARRAYS, pd.DataFrame, list)) or hasattr(value, "to_arrow")
    return is_table and getattr(value, "ndim", 1) > 0 and len(value) == count


def look_up(path: str | ast.expr, scope: Mapping[str, Any]) -> Any:
    """The value of a variable, or of a part of one such as d['x']."""
    tree = ast.parse(path if isinstance(path, str) else ast.unparse(path), mode="eval")
    variables = {name: scope[name] for name in used_names(tree) if name in scope}
    return eval(compile(tree, "<formula>", "eval"), variables)


class Narrower(ast.NodeTransformer):
    """Replaces a part of a variable, such as cfg['k'] or ref.x.mean(), by a name for that part.

    A part with a value for each row becomes a column, named by its text.
    """

    def __init__(
        self, tree: ast.expr, names: list[Any], scope: Mapping[str, Any], count: int
    ) -> None:
        self._names, self._scope, self._count = names, scope, count
        self._own = own_names(tree)
        self.columns: list[str] = []
        self.parts: dict[str, Any] = {}

    def visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, _STEPS) or not self._is_part(node):
            return self.generic_visit(node)
        # From the variable outwards, so that d['x'] is the column in d['x'].shift().
        for step in _steps(node)[1:]:
            try:
                value = look_up(step, self._scope)
            except Exception:
                return self.generic_visit(node)  # evaluating the expression will report it
            if is_per_row(value, self._count):
                if step is not node:
                    return self.generic_visit(node)
                self.columns.append(ast.unparse(node))
                return ast.Call(ast.Name("Q", ast.Load()), [ast.Constant(self.columns[-1])], [])
        if isinstance(node, ast.Attribute) and data_size(value) == np.inf:
            # A method or an indexer still holds its owner.
            stored = inspect.getattr_static(look_up(node.value, self._scope), node.attr, None)
            if stored is not value and not isinstance(value, pd.DataFrame):
                return self.generic_visit(node)
        name = f"_part_{len(self.parts)}"
        self.parts[name] = value
        return ast.Name(name, ast.Load())

    def _is_part(self, node: ast.expr) -> bool:
        root, first, *_ = steps = _steps(node)
        if not isinstance(root, ast.Name) or isinstance(first, ast.Call):
            return False
        if isinstance(self._scope.get(normalised(root.id), np), ModuleType):
            return False
        dotted = {ast.unparse(step) for step in steps if isinstance(step, ast.Attribute)}
        return not any(
            normalised(name) in self._own
            or find_column(name, self._names)
            or is_per_row(self._scope.get(normalised(name)), self._count)
            for name in used_names(node) | dotted
        )


def _steps(node: ast.expr) -> list[ast.expr]:
    """For a.b[0](), these are a, a.b, a.b[0] and a.b[0]()."""
    if not isinstance(node, _STEPS):
        return [node]
    return [*_steps(node.func if isinstance(node, ast.Call) else node.value), node]
