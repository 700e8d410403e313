"""The limits of a stencil's size, and an estimate that refuses a huge one before it is inlined."""

import ast
from collections.abc import Iterable, Sequence

from stencil_backends.capture.uses import dotted
from stencil_backends.definition import Helper, Partial
from stencil_backends.frontend.scopes import Code

MAX_STATEMENTS = 100_000
MAX_CALL_DEPTH = 200
TOO_LARGE = (
    f"It has more than {MAX_STATEMENTS:,} statements once its helpers are inlined, which is the "
    "limit. Split it into several stencils."
)


def least_size(codes: Sequence[Code]) -> int:
    """The statements of function 0 and of the helpers that it calls by name, at every call."""
    sizes: dict[int, int] = {}

    def of_function(index: int) -> int:
        if index not in sizes:
            sizes[index] = 0  # a recursion is refused later, by its line
            sizes[index] = of_body(codes[index], codes[index].node.body)
        return sizes[index]

    def of_body(code: Code, body: Iterable[ast.stmt]) -> int:
        return sum(1 + of_statement(code, node) for node in body)

    def of_statement(code: Code, node: ast.stmt) -> int:
        if isinstance(node, ast.If):
            branches = of_body(code, node.body), of_body(code, node.orelse)
            selects = isinstance(node.test, ast.Call) and dotted(node.test.func) == "__INLINED"
            return min(branches) if selects else sum(branches) + of_calls(code, node.test)
        if isinstance(node, ast.With | ast.While):
            return of_body(code, node.body)
        return of_calls(code, node) if len(codes) > 1 else 0

    def of_calls(code: Code, root: ast.AST) -> int:
        total = 0
        for node in ast.walk(root):
            if isinstance(node, ast.Call):
                callee = code.names.get(dotted(node.func) or "")
                while isinstance(callee, Partial):
                    callee = callee.function
                total += of_function(callee.index) if isinstance(callee, Helper) else 0
        return total

    return of_function(0)
