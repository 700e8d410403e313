"""Operands as numbers, and Python's operators on them."""

import ast
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Constant, Edge, Unusable
from stencil_backends.contract.vocabulary import UNARY_MATH
from stencil_backends.frontend import tensors
from stencil_backends.frontend.operands import (
    EXPRESSIONS,
    Mistake,
    Operand,
    Shifted,
    Tensor,
    as_axis,
    describe,
    known_integer,
    known_offset,
    known_truth,
    known_value,
)
from stencil_backends.frontend.output import Output

ARITHMETIC: dict[type[ast.operator], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%", ast.Pow: "**",
    ast.FloorDiv: "//", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<",
    ast.RShift: ">>",
}  # fmt: skip
COMPARISONS: dict[type[ast.cmpop], str] = {
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip
_GIVE_FLOATS = {"/", *UNARY_MATH} - {"abs"}
_FOR_CONSTANTS: dict[str, Callable[[int, int], int]] = {
    "//": lambda a, b: a // b if b else 0, "&": operator.and_, "|": operator.or_, "^": operator.xor,
}  # fmt: skip
"""Of integer constants these give a literal, whatever the types of their operands."""


def usable(value: Operand, name: str, output: Output) -> Operand:
    """A captured value, at the place where code refers to it as `name`."""
    if isinstance(value, Unusable):
        raise Mistake(f"'{name}' {value.reason}")
    if isinstance(value, Constant) and isinstance(value.value, int | float):
        return output.literal(value.value, value.dtype)
    return value


def numeric(operand: Operand, output: Output) -> ir.Expr | Tensor:
    if isinstance(operand, ir.Ref):
        return tensors.elements(operand, output)
    if isinstance(operand, (*EXPRESSIONS, Tensor)):
        return operand
    if isinstance(operand, Constant) and isinstance(operand.value, int | float):
        return output.literal(operand.value, operand.dtype)
    if (axis := as_axis(operand)) is None:
        raise Mistake(f"Found {describe(operand)} where a number is needed.{_instead(operand)}")
    if axis.axis != "K":
        raise Mistake(
            f"Parallel axis {axis.axis} can't be queried: only K is a value. "
            f"Pass the numbers in a Field[{axis.axis}, int] parameter. In an offset, only a "
            f"constant integer or half can be added to it, as in a[{axis.axis} - 1/2]."
        )
    level = ir.Level(output.int_type)
    return ir.Call("+", (level, output.literal(int(axis.by)))) if axis.by else level


def _instead(operand: Operand) -> str:
    match operand:
        case Constant(str(text)) if text.upper() in ("I", "J", "K", "X", "Y", "Z"):
            return " An axis is written I, J or K, without quotes."
        case tuple():
            return " Take one of its items, or go through them with `for`."
        case Edge():
            return " It bounds a region or an interval, and takes only whole constants: I[0] + 1."
    return ""


def single(operand: Operand, output: Output) -> ir.Expr:
    value = numeric(operand, output)
    if isinstance(value, Tensor):
        raise Mistake(needs_index(value, output))
    return value


def needs_index(value: Tensor, output: Output) -> str:
    found = [output.variables[ref.name] for ref in ir.refs(*value.items) if ref.index]
    name = (found[0].label or found[0].name) if found else "field"
    index = ", ".join("0" * len(value.shape))
    return (
        f"Field {name} has data dimensions but no data dimensions index is specified. "
        f"Choose an element, as in {name}.A[{index}]."
    )


def operate(op: str, args: Sequence[Operand], output: Output, dtype: str = ir.UNTYPED) -> Operand:
    terms = [numeric(arg, output) for arg in args]
    # gt4py's own backends would compute 1/3 and sqrt(2) in single precision.
    if op in _GIVE_FLOATS and all(_is_integer_literal(term) for term in terms):
        terms[0] = output.literal(float(known_integer(terms[0], output) or 0))
    return tensors.apply(op, *terms, dtype=dtype)


def unary(op: ast.unaryop, operand: Operand, output: Output) -> Operand:
    if isinstance(op, ast.Invert):
        return operate("~", [operand], output)
    if isinstance(op, ast.UAdd):
        return numeric(operand, output)
    if isinstance(op, ast.Not):
        if isinstance(operand, Constant):
            return Constant(not operand.value)
        return operate("not", [truth(operand, output)], output)
    if isinstance(operand, ir.Literal) and operand.dtype in (output.float_type, output.int_type):
        return output.literal(-operand.value)
    return operate("neg", [operand], output)


def binary(op: ast.operator, left: Operand, right: Operand, output: Output) -> Operand:
    if isinstance(op, ast.Add | ast.Sub) and (position := _along_axis(op, left, right, output)):
        return position
    if isinstance(op, ast.Pow) and (power := _large_power(left, right, output)):
        return power
    if isinstance(op, ast.MatMult):
        return tensors.product(numeric(left, output), numeric(right, output))
    if (symbol := ARITHMETIC[type(op)]) in _FOR_CONSTANTS:
        a, b = known_value(left, output), known_value(right, output)
        if isinstance(a, int) and isinstance(b, int):
            return output.literal(_FOR_CONSTANTS[symbol](a, b))
    return operate(symbol, (left, right), output)


def compare(op: ast.cmpop, left: Operand, right: Operand, output: Output) -> Operand:
    """Comparisons of anything but numbers are settled here, and so select code."""
    if isinstance(op, ast.In | ast.NotIn):
        if not isinstance(right, tuple):
            raise Mistake("`in` needs a tuple on its right, as in `n in (1, 2)`.")
        matches = [compare(ast.Eq(), left, item, output) for item in right]
        found = logical("or", matches, output)
        return found if isinstance(op, ast.In) else unary(ast.Not(), found, output)
    if isinstance(op, ast.Is | ast.IsNot):
        if Constant(None) not in (left, right) and _any_computed(left, right, output):
            raise Mistake("`is` compares only constants. To compare values, write ==.")
        return Constant(_same(left, right, output) == isinstance(op, ast.Is))
    symbol = COMPARISONS[type(op)]
    if symbol in ("==", "!=") and _is_settled(left, right, output):
        return Constant(_same(left, right, output) == (symbol == "=="))
    return operate(symbol, (left, right), output)


def logical(op: str, operands: Sequence[Operand], output: Output) -> Operand:
    """`and` or `or`, which gives one of its operands, as in `scale or 1.0`."""
    decisive = op == "or"

    def join(first: Operand, second: Operand) -> Operand:
        if isinstance(second, Constant) and not isinstance(first, Constant):
            return Constant(decisive) if bool(second.value) == decisive else first
        if (known := known_truth(first, output, roughly=False)) is not None:
            return first if known == decisive else second
        # gt4py's own backends join nothing but truths, and flags are often given as 0 and 1.
        is_flag = isinstance(second, ir.Literal) and repr(second.value) in ("0", "1")
        return operate(op, (first, truth(second, output) if is_flag else second), output)

    return functools.reduce(join, operands) if operands else Constant(not decisive)


def truth(operand: Operand, output: Output) -> Operand:
    """An operand that serves as a condition."""
    match operand:
        case ir.Literal():
            return ir.Literal(bool(known_truth(operand, output)), "bool")
        case ir.Call("and" | "or"):
            return ir.map_operands(operand, lambda side: truth(side, output))  # type: ignore[arg-type,return-value]
    return operand


def _along_axis(
    op: ast.operator, left: Operand, right: Operand, output: Output
) -> Shifted | Edge | None:
    """`I + 1`, `I - 1/2` and `I[0] - 2`. With a half or a temporary, `K` stays a number."""
    if isinstance(op, ast.Add) and (isinstance(right, Edge) or as_axis(right)):
        left, right = right, left
    start = left if isinstance(left, Edge) else as_axis(left)
    sign = 1 if isinstance(op, ast.Add) else -1
    if isinstance(start, Edge):
        count = known_integer(output.with_constants(right), output)
        return None if count is None else replace(start, offset=start.offset + sign * count)
    if start is None:
        return None
    if start.axis == "K":
        step: float | None = known_integer(right, output)
    else:
        step = known_offset(output.with_constants(right), output)
    return None if step is None else replace(start, by=start.by + sign * step)


def _large_power(base: Operand, exponent: Operand, output: Output) -> ir.Literal | None:
    """`10**23` is a way to write a number, and so gets a type that holds it."""
    a, b = known_integer(base, output), known_integer(exponent, output)
    if a is None or b is None or abs(a) < 2 or b < 0:
        return None
    power = output.literal(a ** min(b, 1024))  # which is too large for any type already
    return None if power.dtype == output.int_type else power


def _is_integer_literal(operand: Operand) -> bool:
    return isinstance(operand, ir.Literal) and isinstance(operand.value, int)


def _is_settled(left: Operand, right: Operand, output: Output) -> bool:
    """`kind == "upwind"` and `axis == I` are settled here. `n == 1` and `I == 0` are not."""
    if as_axis(left) and as_axis(right):
        return True
    if _any_computed(left, right, output):
        return False
    return not all(isinstance(side, EXPRESSIONS) or as_axis(side) for side in (left, right))


def _any_computed(left: Operand, right: Operand, output: Output) -> bool:
    return any(
        isinstance(side, (*EXPRESSIONS, Tensor)) and known_value(side, output) is None
        for side in (left, right)
    )


def _same(left: Operand, right: Operand, output: Output) -> bool:
    if (value := known_value(left, output)) is not None:
        return value == known_value(right, output)
    return (as_axis(left) or left) == (as_axis(right) or right)
