"""Functions made from text."""

import __future__

import ast
import math
import re
from types import FunctionType
from typing import Any, cast

import numpy as np

from stencil_backends.capture.sources import TEXT_KEY
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.syntax import deep_recursion

_FILE = "<function_from_source>"
_POSTPONED = __future__.annotations.compiler_flag
_MAY_PRECEDE = (ast.Import, ast.ImportFrom, ast.FunctionDef)


def function_from_source(text: str, /, **names: Any) -> FunctionType:
    """A helper or a stencil's definition, from the text of a `def` or a `lambda`.

    `names` are what the text may refer to, besides GTScript's own names, `math` and `np`.
    The text is run as Python code, so it must come from a source that you trust.
    """
    if not isinstance(text, str):
        raise TypeError(f"function_from_source takes text, not a {type(text).__name__}.")
    text = _dedented(re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))
    namespace = {"__name__": "generated", "math": math, "np": np, **names, TEXT_KEY: text}
    try:
        with deep_recursion():
            return _define(text, namespace)
    except RecursionError as error:
        raise CompilationError("An expression of the text is too long. Split it up.") from error
    except SyntaxError as error:
        where = f'  File "{_FILE}", line {error.lineno}\n    {(error.text or "").strip()}'
        raise CompilationError(f"The text is not valid Python: {error.msg}.\n{where}") from error


def _define(text: str, namespace: dict[str, Any]) -> FunctionType:
    tree = ast.parse(text, _FILE)
    # Postponed, annotations can use GTScript's names without an import.
    options: dict[str, Any] = {"flags": _POSTPONED, "dont_inherit": True}
    match tree.body:
        case [ast.Expr(ast.Lambda() as node)]:
            function = eval(compile(ast.Expression(node), _FILE, "eval", **options), namespace)
        case [*before, ast.FunctionDef(name)] if all(isinstance(s, _MAY_PRECEDE) for s in before):
            exec(compile(tree, _FILE, "exec", **options), namespace)
            function = namespace[name]
        case _:
            raise CompilationError(
                "function_from_source takes the text of one lambda, or of a def, which imports "
                f"and other defs may precede. It got:\n{text}"
            )
    return cast(FunctionType, function)


def _dedented(text: str) -> str:
    """Less the indentation of the first statement. Comments and docstrings may have less."""
    first = re.search(r"^([ \t]*)[^\s#]", text, re.MULTILINE)
    return re.sub(rf"^{first[1]}", "", text, flags=re.MULTILINE) if first else text
