"""What an expression of the source can stand for while helpers are inlined."""

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from stencil_backends.compiler import ir
from stencil_backends.definition import (
    Constant,
    Edge,
    Helper,
    Partial,
    Record,
    Unusable,
    Value,
    Word,
)


class Mistake(Exception):
    """Something is wrong in the statement at hand. It becomes a `SourceError` with its site."""


@dataclass(frozen=True)
class Shifted:
    """An axis and a constant, as in `a[I + 1]`."""

    axis: str
    by: int


@dataclass(frozen=True, eq=False)
class Closure:
    """A lambda that is written inside a stencil or a helper."""

    node: ast.Lambda
    scope: Any
    defaults: "dict[str, Operand]"


@dataclass(frozen=True)
class Tensor:
    """One expression for each element of some data dimensions, in row-major order."""

    shape: tuple[int, ...]
    items: tuple[ir.Expr, ...]


Operand: TypeAlias = ir.Expr | Tensor | Shifted | Closure | Value | tuple["Operand", ...]
"""Numbers are `ir.Literal`. A `Constant` is text, `None`, or a truth that selects code."""

EXPRESSIONS = (ir.Literal, ir.Scalar, ir.Level, ir.Ref, ir.Call)
CALLABLES = (Word, Helper, Record, Partial, Closure)

_PYTHON: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "**": lambda a, b: a**b if abs(b) < 64 else math.pow(a, b),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "not": operator.not_,
    "neg": operator.neg,
    "select": lambda condition, a, b: a if condition else b,
    "abs": abs,
    "min": min,
    "max": max,
    "int32": int,
    "int64": int,
    "float32": float,
    "float64": float,
}


def known_value(operand: Operand) -> bool | int | float | None:
    """The number that Python would compute, or `None` if it depends on the call."""
    if isinstance(operand, ir.Literal):
        return operand.value
    if isinstance(operand, Constant) and isinstance(operand.value, bool):
        return operand.value
    if not isinstance(operand, ir.Call):
        return None
    if (function := _PYTHON.get(operand.dtype if operand.op == "cast" else operand.op)) is None:
        return None
    values = [known_value(arg) for arg in operand.args]
    try:
        result = None if None in values else function(*values)
    except (ArithmeticError, ValueError):
        return None
    return None if isinstance(result, complex) else result


def known_integer(operand: Operand) -> int | None:
    value = known_value(operand)
    return int(value) if isinstance(value, int) else None


def known_truth(operand: Operand) -> bool | None:
    if isinstance(operand, Constant):
        return bool(operand.value)
    value = known_value(operand)
    return None if value is None else bool(value)


def as_axis(operand: Operand) -> Shifted | None:
    if isinstance(operand, Word) and operand.name in ("I", "J", "K"):
        return Shifted(operand.name, 0)
    return operand if isinstance(operand, Shifted) else None


def is_number(operand: Operand) -> bool:
    """Whether it can be computed with, and so be held in a temporary."""
    if isinstance(operand, Constant):
        return isinstance(operand.value, int | float)
    axis = as_axis(operand)
    return isinstance(operand, (*EXPRESSIONS, Tensor)) or (axis is not None and axis.axis == "K")


def describe(operand: Operand) -> str:
    if axis := as_axis(operand):
        return f"the axis {axis.axis}"
    match operand:
        case Constant(value) | ir.Literal(value):
            return repr(value)
        case tuple():
            return f"a tuple of {len(operand)} values"
        case Word(name):
            return f"the function '{name}'"
        case Helper() | Partial() | Closure():
            return "a function"
        case Edge(axis=name):
            return f"a position along {name}"
        case Record() | Unusable():
            return "an object"
        case Tensor(shape):
            return f"a value with data dimensions {shape}"
    return "a computed value"
