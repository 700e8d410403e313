"""Rough costs of expressions, in units of one addition."""

from stencil_backends.compiler.operations import LIBRARY_CALL, OPERATIONS
from stencil_backends.contract import ir


def cost(*exprs: ir.Expr) -> int:
    total = 0
    for node in ir.walk(*exprs):
        if isinstance(node, ir.Call):
            total += OPERATIONS[node.op].cost
        elif isinstance(node, ir.Ref):
            total += 1
    return total


def calls_library(*exprs: ir.Expr) -> bool:
    """Whether some function is computed one point at a time, so that a point skipped is a gain."""
    return any(
        isinstance(node, ir.Call) and OPERATIONS[node.op].cost == LIBRARY_CALL
        for node in ir.walk(*exprs)
    )
