"""Rough costs of expressions, in units of one addition."""

from stencil_backends.contract import ir

_CHEAP = {
    *("+", "-", "*", "<", "<=", ">", ">=", "==", "!=", "and", "or", "not", "neg", "select", "cast"),
    *("abs", "min", "max", "square", "floor", "ceil", "trunc", "round"),
    *("round_away_from_zero", "isfinite", "isinf", "isnan"),
    *("&", "|", "^", "~", "<<", ">>"),
}
_COSTS = {
    **{"cube": 5, "fourth": 5, "/": 8, "sqrt": 12, "half_power": 14},
    **{"exp": 25, "log": 30, "pow": 70, "log10": 35, "tanh": 50},
    **{"log2": 35, "log1p": 35, "expm1": 30, "hypot": 30, "atan2": 60},
}
_LIBRARY_CALL = 100


def cost(*exprs: ir.Expr) -> int:
    total = 0
    for node in ir.walk(*exprs):
        if isinstance(node, ir.Call):
            total += 1 if node.op in _CHEAP else _COSTS.get(node.op, _LIBRARY_CALL)
        elif isinstance(node, ir.Ref):
            total += 1
    return total


def calls_library(*exprs: ir.Expr) -> bool:
    """Whether some function is computed one point at a time, so that a point skipped is a gain."""
    return any(
        isinstance(node, ir.Call) and node.op not in _CHEAP and node.op not in _COSTS
        for node in ir.walk(*exprs)
    )
