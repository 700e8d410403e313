"""Python's syntax trees, as both capture and the frontend walk them."""

import ast
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_LIMIT = 20_000


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room for what a long sum or a long `elif` chain causes in code that walks it."""
    usual = sys.getrecursionlimit()
    if usual >= _LIMIT:
        yield
        return
    sys.setrecursionlimit(_LIMIT)
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


def statements(root: ast.stmt) -> list[ast.stmt]:
    """`root` and the statements in it, in an order that does not depend on formatting."""
    found = [root]
    for node in found:
        found += getattr(node, "body", ())
        found += getattr(node, "orelse", ())
    return found


def dotted(node: ast.AST) -> str | None:
    """The text of a name followed by attributes, or `None` for any other node."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}"
    return None


def import_source(node: ast.ImportFrom) -> str:
    return (node.module or "").removeprefix("gt4py.cartesian.")
