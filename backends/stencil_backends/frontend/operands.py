"""What an expression of the source can stand for while helpers are inlined."""

import ast
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from stencil_backends.compiler.types import typed_constant
from stencil_backends.contract import ir
from stencil_backends.contract.definition import (
    Constant,
    Edge,
    Helper,
    Partial,
    Record,
    Unusable,
    Value,
    Word,
)
from stencil_backends.contract.dtypes import rounded


class Mistake(Exception):
    """Something is wrong in the statement at hand. It becomes a `SourceError` with its site."""


@dataclass(frozen=True)
class Shifted:
    """An axis and a constant, as in `a[I + 1]`."""

    axis: str
    by: float
    """Whole along K, where `K + 1/2` is a number."""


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


class DefaultTypes(Protocol):
    """What `float` and `int` mean in a stencil."""

    float_type: str
    int_type: str

    def literal(self, value: bool | int | float, dtype: str = ...) -> ir.Literal: ...


def known_value(
    operand: Operand, types: DefaultTypes, *, roughly: bool = True
) -> bool | int | float | None:
    """The number that the kernel would compute, or `None` if it depends on the call.

    Where the kernel can be left to compute it, `roughly` should be off. See `value_of`.
    """
    if isinstance(operand, Constant) and isinstance(operand.value, int | float):
        operand = types.literal(operand.value, operand.dtype)
    if not isinstance(operand, ir.Literal | ir.Call):
        return None
    if isinstance(operand, ir.Literal):
        return rounded(operand.value, "float32") if operand.dtype == "float32" else operand.value
    match operand:  # a half offset needs no NumPy
        case ir.Call("/", (ir.Literal(float(n), types.float_type), ir.Literal(2, types.int_type))):
            if n.is_integer() and abs(n) < 1 << 24:
                return n / 2
    if not all(isinstance(node, ir.Literal | ir.Call) for node in ir.walk(operand)):
        return None
    from stencil_backends.compiler.constants import value_of  # and with it NumPy

    return value_of(typed_constant(operand, types.float_type, types.int_type), roughly=roughly)


def known_integer(operand: Operand, types: DefaultTypes, *, roughly: bool = True) -> int | None:
    value = known_value(operand, types, roughly=roughly)
    return int(value) if isinstance(value, int) else None


def known_offset(operand: Operand, types: DefaultTypes) -> float | None:
    """An `int`, or a `float` that lies halfway between two."""
    value = known_value(operand, types)
    if value is None or 2 * value % 1 != 0:
        return None
    return value if value % 1 else int(value)


def known_truth(operand: Operand, types: DefaultTypes, *, roughly: bool = True) -> bool | None:
    if isinstance(operand, Constant):
        return bool(operand.value)
    value = known_value(operand, types, roughly=roughly)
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
