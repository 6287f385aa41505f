"""What each name in an expression stands for."""

import ast
import builtins
import copy
import difflib
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from npreg.formula.functions import PROVIDED, R_FUNCTIONS, Factor
from npreg.formula.names import find_column, normalised, own_names, used_names
from npreg.formula.transforms import Transform
from npreg.formula.variables import imported, is_per_row

#: Saved fits name a step so: a call by its number, innermost first, and anything else by its text.
Step = int | str


class Binder(ast.NodeTransformer):
    """Renames columns and stateful transforms, so that a called name is never a column.

    Each step that reads a column is wrapped in `_step`, which may put a summary in its place.
    """

    def __init__(
        self, tree: ast.expr, names: list[Any], scope: Mapping[str, Any], count: int
    ) -> None:
        self._names, self._scope, self._count = names, scope, count
        self._own = own_names(tree)
        self._calls = 0
        self.columns: list[Any] = []
        self.constants: dict[str, Any] = {}
        self.provided: dict[str, Any] = {}
        self.transforms: list[Transform] = []
        self.inner_steps: dict[Step, set[Any]] = {}

    def _column(self, name: Any) -> ast.Name:
        if name not in self.columns:
            self.columns.append(name)
        return ast.Name(f"_column_{self.columns.index(name)}", ast.Load())

    def _bind(self, node: ast.Name, called: bool) -> Any:
        name = node.id = normalised(node.id)
        value = imported(self._scope.get(name, self))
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

    def _step(self, step: Step, node: Any) -> ast.AST:
        names = used_names(node)
        if names & (self._own - own_names(node)) or not any(
            name.startswith("_column_") for name in names
        ):
            return node
        self.inner_steps[step] = {
            ast.literal_eval(part.args[0])
            for part in ast.walk(node)
            if isinstance(part, ast.Call) and getattr(part.func, "id", "") == "_step"
        }
        later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)
        return ast.Call(ast.Name("_step", ast.Load()), [ast.Constant(step), later], [])

    def visit_Name(self, node: ast.Name) -> ast.AST:
        name = normalised(node.id)
        if name in self._own:
            return ast.Name(name, node.ctx)
        if column := find_column(node.id, self._names):
            return self._column(column)
        if is_per_row(self._scope.get(name), self._count):
            return self._column(node.id)
        self._bind(node, called=False)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        text = ast.unparse(node)
        if column := find_column(text, self._names):
            return self._column(column)
        self.generic_visit(node)
        # As in np.zeros(x.shape), the shape is that of the rows at hand.
        return node if node.attr == "shape" else self._step(text, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return self._step(ast.unparse(node), self.generic_visit(node))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name, function = normalised(ast.unparse(node.func)), None
        if name == "Q" and len(node.args) == 1:
            argument = node.args[0]
            if isinstance(argument, ast.Name):
                column = self._bind(argument, called=False)
            else:
                column = ast.literal_eval(argument)
            if column not in self._names:
                raise self._unknown(column)
            return self._column(column)
        if name == "patsy.builtins.C":
            node.func, self.provided["C"] = ast.Name("C", ast.Load()), Factor
        elif isinstance(node.func, ast.Name) and name not in self._own:
            function = self._bind(node.func, called=True)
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
        return self._step(self._calls, node)
