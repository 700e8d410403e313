"""Plain products in place of `times`, which takes five instructions.

The two differ only where a plain product is NaN. Tangents and cotangents pass through nothing but
sums and products, so if a result has no NaN, it has the bits that `times` gives, bar signs of zero.
"""

from dataclasses import replace

from stencil_backends.compiler.operations import OPERATIONS
from stencil_backends.contract import ir

_POLYNOMIAL = {
    "+",
    "-",
    "*",
    "neg",
    "abs",
    "min",
    "max",
    "select",
    "cast",
    "square",
    "cube",
    "fourth",
}
"""Piece by piece."""


def hasty(stencil: ir.Stencil) -> ir.Stencil | None:
    """`None` if it has no `times`, or may well make infinite slopes from finite fields."""
    statements = [each for block in stencil.blocks for each in ir.statements(block.body)]
    nodes = ir.walk(*(expr for each in statements for expr in ir.expressions(each)))
    calls = [node for node in nodes if isinstance(node, ir.Call)]
    ops = {call.op for call in calls}
    chooses = "select" in ops or not all(isinstance(each, ir.Assign) for each in statements)
    if "times" not in ops or not all(_is_tame(call, chooses) for call in calls):
        return None
    blocks = (replace(b, body=ir.map_expressions(b.body, _plain)) for b in stencil.blocks)
    return replace(stencil, blocks=tuple(blocks))


def _is_tame(call: ir.Call, chooses: bool) -> bool:
    if call.op == "/":  # unless a choice can discard it, its author counts on it to be finite
        return not chooses or ir.is_uniform(call.args[1])
    return call.op in _POLYNOMIAL or not OPERATIONS[call.op].slopes or ir.is_uniform(call)


def _plain(expr: ir.Expr) -> ir.Expr:
    expr = ir.map_operands(expr, _plain)
    return replace(expr, op="*") if isinstance(expr, ir.Call) and expr.op == "times" else expr
