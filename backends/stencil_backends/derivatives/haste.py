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
    statements = (each for block in stencil.blocks for each in ir.statements(block.body))
    nodes = ir.walk(*(expr for each in statements for expr in ir.expressions(each)))
    calls = [node for node in nodes if isinstance(node, ir.Call)]
    if not any(call.op == "times" for call in calls) or not all(map(_is_tame, calls)):
        return None
    blocks = (replace(b, body=ir.map_expressions(b.body, _plain)) for b in stencil.blocks)
    return replace(stencil, blocks=tuple(blocks))


def _is_tame(call: ir.Call) -> bool:
    is_polynomial = call.op in _POLYNOMIAL or not OPERATIONS[call.op].slopes
    return is_polynomial or ir.is_uniform(call.args[1] if call.op == "/" else call)


def _plain(expr: ir.Expr) -> ir.Expr:
    expr = ir.map_operands(expr, _plain)
    return replace(expr, op="*") if isinstance(expr, ir.Call) and expr.op == "times" else expr
