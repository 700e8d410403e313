"""The clauses of a `with` statement, with constants filled in. `rules` checks their ranges."""

import ast

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Constant, Edge, Word
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound, Region
from stencil_backends.frontend.expressions import Evaluator
from stencil_backends.frontend.operands import Mistake, describe, known_integer, known_value
from stencil_backends.frontend.scopes import Scope

_OPEN = 10_000
"""As in gt4py, a side of a region that lies so far out is open."""


def read_clauses(node: ast.With, evaluator: Evaluator, scope: Scope) -> dict[str, ast.Call]:
    clauses = {}
    for item in node.items:
        call = item.context_expr
        callee = evaluator.callee(call.func, scope) if isinstance(call, ast.Call) else None
        name = callee.name if isinstance(callee, Word) else ""
        if not isinstance(call, ast.Call) or name not in ("computation", "interval", "horizontal"):
            raise Mistake(
                "A `with` statement takes computation(...), interval(...) and horizontal(...)."
            )
        if name in clauses or item.optional_vars:
            raise Mistake(f"A `with` statement takes {name}(...) once, and without `as`.")
        clauses[name] = call
    return clauses


def order(call: ast.Call, evaluator: Evaluator, scope: Scope) -> ir.Order:
    args = _arguments(call, ("order",))
    step = (
        known_integer(evaluator.evaluate(args[0], scope), evaluator.output)
        if len(args) == 1
        else None
    )
    if step not in (-1, 0, 1):
        raise Mistake("computation(...) takes PARALLEL, FORWARD or BACKWARD.")
    return ir.Order(step)


def interval(
    call: ast.Call, evaluator: Evaluator, scope: Scope
) -> tuple[Bound | ir.Expr, Bound | ir.Expr]:
    """The start and the end. An expression is known only at run time."""
    match _arguments(call, ("start", "end")):
        case [ast.Constant(value)] if value is Ellipsis:
            return BOTTOM, TOP
        case [start, end]:
            return _level(start, evaluator, scope), _level(end, evaluator, scope)
        case [only] if isinstance(level := _level(only, evaluator, scope), Bound) and level != TOP:
            return level, level.following
    raise Mistake("interval takes `...`, or a start and an end, as in interval(1, None).")


def horizontal(call: ast.Call, evaluator: Evaluator, scope: Scope) -> list[Region]:
    regions = []
    for arg in call.args:
        match arg:
            case ast.Subscript(owner, ast.Tuple([i, j])) if not call.keywords:
                if evaluator.callee(owner, scope) == Word("region"):
                    sides = *_span(i, "I", evaluator, scope), *_span(j, "J", evaluator, scope)
                    regions.append(Region(*sides))
    if not regions or len(regions) != len(call.args):
        raise Mistake("horizontal takes regions along I and J, as in horizontal(region[I[0], :]).")
    return regions


def _arguments(call: ast.Call, names: tuple[str, ...]) -> list[ast.expr]:
    """None at all if the keywords are not these."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    expected = names[len(call.args) :] if keywords else ()
    return [*call.args, *map(keywords.__getitem__, expected)] if {*keywords} == {*expected} else []


def _level(node: ast.expr, evaluator: Evaluator, scope: Scope) -> Bound | ir.Expr:
    value, output = evaluator.evaluate(node, scope), evaluator.output
    if value == Constant(None):
        return TOP
    if (number := known_value(value, output)) is not None and float(number).is_integer():
        return Bound(number < 0, int(number))
    if isinstance(value, Edge) and (value.offset <= 0 if value.from_end else value.offset >= 0):
        return Bound(value.from_end, value.offset)
    if isinstance(value, ir.Scalar):
        return value
    if isinstance(value, ir.Ref) and value.offset == ir.CENTRE and not ir.is_computed(value):
        variable = output.variables[value.name]
        if variable.axes == "IJ" and len(value.index) == len(variable.data_dims):
            return value
    raise Mistake(
        "Invalid interval range specification: a bound is a constant integer, None, a scalar "
        f"parameter, or an IJ field without an offset, but `{ast.unparse(node)}` is none of these."
    )


def _span(
    node: ast.expr, axis: str, evaluator: Evaluator, scope: Scope
) -> tuple[Bound | None, Bound | None]:
    def position(part: ast.expr | None) -> Bound | None:
        value = Constant(None) if part is None else evaluator.evaluate(part, scope)
        if (number := known_integer(value, evaluator.output)) is not None:
            return Bound(number < 0, number)
        if isinstance(value, Edge):
            # As in gt4py, an external position may have been made from either axis.
            named = value.axis in (item.id for item in ast.walk(node) if isinstance(item, ast.Name))
            if named and value.axis != axis:
                raise Mistake(
                    f"A region's bounds along {axis} are counted from {axis}[0] or {axis}[-1], "
                    f"not along {value.axis}."
                )
            return Bound(value.from_end, value.offset)
        if value != Constant(None):
            raise Mistake(
                f"A region's bound is a constant such as {axis}[0] + 1 or {axis}[-1], "
                f"not {describe(value)}."
            )
        return None

    if not isinstance(node, ast.Slice):
        start = position(node)
        stop = start and start.following
    elif node.step is not None:
        raise Mistake("A region has no step.")
    else:
        start, stop = position(node.lower), position(node.upper)
    return (
        start if start and start.offset > -_OPEN else None,
        stop if stop and stop.offset < _OPEN else None,
    )
