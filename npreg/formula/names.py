"""Names as they were typed. Python's parser rewrites some, such as a micro sign into a Greek mu."""

import ast
import unicodedata
from typing import Any


def parse_expression(code: str) -> ast.expr:
    tree = ast.parse(code, mode="eval").body
    for node in () if code.isascii() else ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = ast.get_source_segment(code, node) or node.id
    return tree


def normalised(name: str) -> str:
    """The name as Python knows it."""
    return unicodedata.normalize("NFKC", name)


def find_column(name: str, columns: list[Any]) -> str | None:
    """The column that is spelled so, or else the one that Python would take for the same name."""
    if name in columns:
        return name
    alike = [
        column
        for column in columns
        if isinstance(column, str)
        and column.replace(".", "").isidentifier()
        and normalised(column) == normalised(name)
    ]
    if len(alike) > 1:
        raise NameError(f"{name} could be any of the columns {alike!a}; name one with Q('...')")
    return alike[0] if alike else None


def own_names(tree: ast.AST) -> set[str]:
    """The variables of lambdas and comprehensions."""
    if isinstance(tree, ast.Name) and isinstance(tree.ctx, ast.Load):
        return set()
    nodes = list(ast.walk(tree))
    stored = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return set(map(normalised, stored)) | {n.arg for n in nodes if isinstance(n, ast.arg)}


def used_names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
