"""The clauses of a `with` statement, with their constants filled in. gt4py checks their ranges."""

import ast

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Constant, Edge, Word
from stencil_backends.frontend import syntax
from stencil_backends.frontend.expressions import Evaluator
from stencil_backends.frontend.operands import Mistake, describe, known_integer, known_value
from stencil_backends.frontend.scopes import Scope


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


def interval(call: ast.Call, evaluator: Evaluator, scope: Scope) -> list[ast.expr]:
    """The start and the end. A bound that is not an `ast.Constant` is known only at run time."""
    match _arguments(call, ("start", "end")):
        case [ast.Constant(value)] if value is Ellipsis:
            return [syntax.constant(0), syntax.constant(None)]
        case [start, end]:
            return [_level(start, evaluator, scope), _level(end, evaluator, scope)]
        case [only] if isinstance(start := _level(only, evaluator, scope), ast.Constant):
            if isinstance(start.value, int):
                return [start, syntax.constant(start.value + 1 or None)]
    raise Mistake("interval takes `...`, or a start and an end, as in interval(1, None).")


def horizontal(call: ast.Call, evaluator: Evaluator, scope: Scope) -> ast.withitem:
    result = []
    for arg in call.args:
        match arg:
            case ast.Subscript(owner, ast.Tuple([i, j])) if not call.keywords:
                if evaluator.callee(owner, scope) == Word("region"):
                    spans = [_span(i, "I", evaluator, scope), _span(j, "J", evaluator, scope)]
                    result.append(syntax.subscript(syntax.word("region"), spans))
    if not result or len(result) != len(call.args):
        raise Mistake("horizontal takes regions along I and J, as in horizontal(region[I[0], :]).")
    return ast.withitem(syntax.call("horizontal", *result))


def _arguments(call: ast.Call, names: tuple[str, ...]) -> list[ast.expr]:
    """None at all if the keywords are not these."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    expected = names[len(call.args) :] if keywords else ()
    return [*call.args, *map(keywords.__getitem__, expected)] if {*keywords} == {*expected} else []


def _level(node: ast.expr, evaluator: Evaluator, scope: Scope) -> ast.expr:
    value, output = evaluator.evaluate(node, scope), evaluator.output
    if value == Constant(None):
        return syntax.constant(None)
    if (number := known_value(value, output)) is not None and float(number).is_integer():
        return syntax.constant(int(number))
    if isinstance(value, Edge) and (value.offset <= 0 if value.from_end else value.offset >= 0):
        return syntax.constant(value.offset or (None if value.from_end else 0))
    if isinstance(value, ir.Scalar):
        return output.writer.expression(value)
    if isinstance(value, ir.Ref) and value.offset == ir.CENTRE and not ir.is_computed(value):
        variable = output.variables[value.name]
        if variable.axes == "IJ" and len(value.index) == len(variable.data_dims):
            return output.writer.expression(value)
    raise Mistake(
        "Invalid interval range specification: a bound is a constant integer, None, a scalar "
        f"parameter, or an IJ field without an offset, but `{ast.unparse(node)}` is none of these."
    )


def _span(node: ast.expr, axis: str, evaluator: Evaluator, scope: Scope) -> ast.expr:
    def position(part: ast.expr | None) -> ast.expr | None:
        value = Constant(None) if part is None else evaluator.evaluate(part, scope)
        if (number := known_integer(value, evaluator.output)) is not None:
            return syntax.constant(number)
        if isinstance(value, Edge):
            # gt4py does not ask which axis an external position was made from.
            named = value.axis in (item.id for item in ast.walk(node) if isinstance(item, ast.Name))
            owner = syntax.word(value.axis if named else axis)
            last = ast.UnaryOp(ast.USub(), syntax.constant(1))
            end = syntax.subscript(owner, [last if value.from_end else syntax.constant(0)])
            return ast.BinOp(end, ast.Add(), syntax.constant(value.offset + value.from_end))
        if value != Constant(None):
            raise Mistake(
                f"A region's bound is a constant such as {axis}[0] + 1 or {axis}[-1], "
                f"not {describe(value)}."
            )
        return None

    if not isinstance(node, ast.Slice):
        return position(node) or ast.Slice()
    if node.step is not None:
        raise Mistake("A region has no step.")
    return ast.Slice(position(node.lower), position(node.upper))
