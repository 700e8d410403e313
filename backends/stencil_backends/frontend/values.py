"""Operands as numbers, and Python's operators on them."""

import ast
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

from stencil_backends.capture.vocabulary import UNARY_MATH
from stencil_backends.compiler import ir
from stencil_backends.definition import Constant, Edge, Unusable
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
    known_value,
)
from stencil_backends.frontend.output import Output
from stencil_backends.frontend.syntax import ARITHMETIC, COMPARISONS

_ARITHMETIC = {type(node): symbol for symbol, node in ARITHMETIC.items()}
_COMPARISONS = {type(node): symbol for symbol, node in COMPARISONS.items()}
_GIVE_FLOATS = {"/", *UNARY_MATH} - {"abs"}
_FOR_CONSTANTS: dict[type, tuple[Callable[[int, int], int], str]] = {
    ast.FloorDiv: (operator.floordiv, "GTScript has no //. Write floor(a / b)."),
    ast.BitAnd: (operator.and_, "GTScript has no &. To join conditions, write `a and b`."),
    ast.BitOr: (operator.or_, "GTScript has no |. To join conditions, write `a or b`."),
    ast.BitXor: (operator.xor, "GTScript has no ^. Write a ** b for a power, a != b for xor."),
}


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
        raise Mistake(f"Found {describe(operand)} where a number is needed.")
    if axis.axis != "K":
        raise Mistake(
            f"Parallel axis {axis.axis} can't be queried: only K is a value. "
            f"Pass the numbers in a Field[{axis.axis}, int] parameter."
        )
    level = ir.Level(output.int_type)
    return ir.Call("+", (level, output.literal(axis.by))) if axis.by else level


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
        terms[0] = output.literal(float(known_integer(terms[0]) or 0))
    return tensors.apply(op, *terms, dtype=dtype)


def unary(op: ast.unaryop, operand: Operand, output: Output) -> Operand:
    if isinstance(op, ast.Invert):
        raise Mistake("GTScript has no ~. To negate a condition, write `not a`.")
    if isinstance(op, ast.UAdd):
        return numeric(operand, output)
    if isinstance(op, ast.Not):
        if isinstance(operand, Constant):
            return Constant(not operand.value)
        return operate("not", [truth(operand)], output)
    if isinstance(operand, ir.Literal) and operand.dtype in (output.float_type, output.int_type):
        return output.literal(-operand.value)
    return operate("neg", [operand], output)


def binary(op: ast.operator, left: Operand, right: Operand, output: Output) -> Operand:
    if isinstance(op, ast.Add | ast.Sub) and (position := _along_axis(op, left, right)):
        return position
    if symbol := _ARITHMETIC.get(type(op)):
        return operate(symbol, (left, right), output)
    if isinstance(op, ast.MatMult):
        return tensors.product(numeric(left, output), numeric(right, output))
    if type(op) not in _FOR_CONSTANTS:
        raise Mistake("GTScript has no shifts. Multiply or divide by a power of 2.")
    function, rewrite = _FOR_CONSTANTS[type(op)]
    a, b = known_integer(left), known_integer(right)
    if a is None or b is None or (b == 0 and isinstance(op, ast.FloorDiv)):
        raise Mistake(rewrite)
    return output.literal(function(a, b))


def compare(op: ast.cmpop, left: Operand, right: Operand, output: Output) -> Operand:
    """Comparisons of anything but numbers are settled here, and so select code."""
    if isinstance(op, ast.In | ast.NotIn):
        if not isinstance(right, tuple):
            raise Mistake("`in` needs a tuple on its right, as in `n in (1, 2)`.")
        matches = [compare(ast.Eq(), left, item, output) for item in right]
        found = logical("or", matches, output)
        return found if isinstance(op, ast.In) else unary(ast.Not(), found, output)
    if isinstance(op, ast.Is | ast.IsNot):
        if Constant(None) not in (left, right) and (_is_computed(left) or _is_computed(right)):
            raise Mistake("`is` compares only constants. To compare values, write ==.")
        return Constant(_same(left, right) == isinstance(op, ast.Is))
    symbol = _COMPARISONS[type(op)]
    if symbol in ("==", "!=") and _is_settled(left, right):
        return Constant(_same(left, right) == (symbol == "=="))
    return operate(symbol, (left, right), output)


def logical(op: str, operands: Sequence[Operand], output: Output) -> Operand:
    decisive = op == "or"
    if any(isinstance(item, Constant) and bool(item.value) == decisive for item in operands):
        return Constant(decisive)
    rest = [truth(item) for item in operands if not isinstance(item, Constant)]
    if not rest:
        return Constant(not decisive)
    return functools.reduce(lambda a, b: operate(op, (a, b), output), rest)


def truth(operand: Operand) -> Operand:
    """An operand that serves as a condition."""
    return ir.Literal(bool(operand.value), "bool") if isinstance(operand, ir.Literal) else operand


def _along_axis(op: ast.operator, left: Operand, right: Operand) -> Shifted | Edge | None:
    """`I + 1` and `I[0] - 2`."""
    if isinstance(op, ast.Add) and (isinstance(right, Edge) or as_axis(right)):
        left, right = right, left
    start = left if isinstance(left, Edge) else as_axis(left)
    if start is None or (step := known_integer(right)) is None:
        return None
    step = step if isinstance(op, ast.Add) else -step
    if isinstance(start, Edge):
        return replace(start, offset=start.offset + step)
    return replace(start, by=start.by + step)


def _is_integer_literal(operand: Operand) -> bool:
    return isinstance(operand, ir.Literal) and isinstance(operand.value, int)


def _is_settled(left: Operand, right: Operand) -> bool:
    """`kind == "upwind"` and `axis == I` are settled here. `n == 1` and `I == 0` are not."""
    if as_axis(left) and as_axis(right):
        return True
    if _is_computed(left) or _is_computed(right):
        return False
    return not all(isinstance(side, EXPRESSIONS) or as_axis(side) for side in (left, right))


def _is_computed(operand: Operand) -> bool:
    return isinstance(operand, (*EXPRESSIONS, Tensor)) and known_value(operand) is None


def _same(left: Operand, right: Operand) -> bool:
    if (value := known_value(left)) is not None:
        return value == known_value(right)
    return (as_axis(left) or left) == (as_axis(right) or right)
