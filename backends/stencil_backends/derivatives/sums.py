"""A cotangent as a sum of terms with constant factors, which cost nothing until it is needed.

    -(0.5 * (t + s)) + times(t, dt) + t      ->      0.5 * (t - s) + times(t, dt)

Differences and averages then need no temporaries of their own.
"""

import functools
from collections import defaultdict

from stencil_backends.compiler.types import cast, typed_call
from stencil_backends.contract import ir
from stencil_backends.derivatives.slopes import times, total

_Factors = tuple[ir.Expr, ...]
"""They are the same at every point."""


def terms_of(expr: ir.Expr) -> dict[tuple[ir.Expr, _Factors], float]:
    """The weight of each term."""
    weights: dict[tuple[ir.Expr, _Factors], float] = defaultdict(float)
    stack: list[tuple[ir.Expr, _Factors, float]] = [(expr, (), 1.0)]
    while stack:
        node, factors, weight = stack.pop()
        match node:
            case ir.Literal(0):
                pass
            case ir.Call("+" | "-" as op, (first, second)):
                stack += [
                    (second, factors, weight if op == "+" else -weight),
                    (first, factors, weight),
                ]
            case ir.Call("neg", (first,)):
                stack.append((first, factors, -weight))
            case ir.Call("*", (first, ir.Literal(number))) if _is_moderate(weight * number):
                stack.append((first, factors, weight * number))
            case ir.Call("times", (first, factor)) if _is_constant(factor):
                stack.append((first, (factor, *factors), weight))
            case _:
                weights[node, factors] += weight
    return {term: weight for term, weight in weights.items() if weight}


def simplified(expr: ir.Expr) -> ir.Expr:
    groups: dict[_Factors, dict[float, ir.Expr]] = defaultdict(dict)
    signs: dict[tuple[_Factors, float], bool] = {}
    for (term, factors), weight in terms_of(expr).items():
        alike, size = groups[factors], abs(weight)
        sign = "+" if signs.setdefault((factors, size), weight > 0) == (weight > 0) else "-"
        alike[size] = typed_call(sign, alike[size], term) if size in alike else term

    def group(factors: _Factors) -> ir.Expr:
        """The product of the constants is computed once, before the loop."""
        weights = (size if signs[factors, size] else -size for size in groups[factors])
        literals = [cast(ir.Literal(weight, "float64"), expr.dtype) for weight in weights]
        if factors and len(literals) == 1:
            [value] = groups[factors].values()
            return times(value, functools.reduce(times, (*factors, *literals)))
        value = total(map(times, groups[factors].values(), literals), expr.dtype)
        return times(value, functools.reduce(times, factors)) if factors else value

    return total(map(group, groups), expr.dtype)


def _is_constant(expr: ir.Expr) -> bool:
    return ir.is_uniform(expr) and not ir.has_level(expr)


def _is_moderate(weight: float) -> bool:
    """Whether it is far from the limits of float32."""
    return 1e-9 < abs(weight) < 1e9
