"""A stencil as its author wrote it, with helpers inlined and constants filled in.

Types are NumPy's names: "bool", "int8" to "int64", "float32", "float64". Before `infer_types`,
`UNTYPED` stands wherever the source names no type.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TypeAlias

from stencil_backends.errors import Site
from stencil_backends.geometry import Bound, Region, Triple

UNTYPED = ""
CENTRE: Triple = (0, 0, 0)


@dataclass(frozen=True, slots=True)
class Literal:
    value: bool | int | float
    dtype: str


@dataclass(frozen=True, slots=True)
class Scalar:
    """A scalar parameter."""

    name: str
    dtype: str = UNTYPED


@dataclass(frozen=True, slots=True)
class Level:
    """`K` as a value, counted from the bottom of the box."""

    dtype: str


@dataclass(frozen=True, slots=True)
class Ref:
    """An element of a field parameter, a table or a temporary."""

    name: str
    offset: Triple = CENTRE
    level: "Expr | None" = None
    """A computed K offset, which adds to `offset`."""
    absolute: bool = False
    """Whether `level` counts from the bottom of the box, as in `.at(K=...)`."""
    index: "tuple[Expr, ...]" = ()
    """One index per data dimension."""
    dtype: str = UNTYPED


@dataclass(frozen=True, slots=True)
class Call:
    """An operator or a function.

    `op` is one of `+ - * / % ** < <= > >= == != and or not neg`, `select` (condition, then,
    otherwise), `cast` (to `dtype`), or a math function by its name in GTScript (`asin`, `min`).
    """

    op: str
    args: "tuple[Expr, ...]"
    dtype: str = UNTYPED


Expr: TypeAlias = Literal | Scalar | Level | Ref | Call


@dataclass(frozen=True, slots=True)
class Assign:
    target: Ref
    value: Expr
    site: Site


@dataclass(frozen=True, slots=True)
class If:
    condition: Expr
    body: "tuple[Statement, ...]"
    otherwise: "tuple[Statement, ...]"
    site: Site


@dataclass(frozen=True, slots=True)
class While:
    condition: Expr
    body: "tuple[Statement, ...]"
    site: Site


@dataclass(frozen=True, slots=True)
class Horizontal:
    region: Region
    body: "tuple[Statement, ...]"


Statement: TypeAlias = Assign | If | While | Horizontal


class Order(IntEnum):
    """The step from one level to the next."""

    BACKWARD = -1
    PARALLEL = 0
    FORWARD = 1


@dataclass(frozen=True, slots=True)
class Block:
    """One interval of one computation. A bound that is an expression is known at run time only."""

    order: Order
    start: Bound | Expr
    stop: Bound | Expr
    body: tuple[Statement, ...]
    site: Site


@dataclass(frozen=True, slots=True)
class Variable:
    """A field parameter, a table (no axes) or a temporary."""

    name: str
    dtype: str
    axes: str = "IJK"
    data_dims: tuple[int, ...] = ()
    label: str = ""
    """The user's name for it, where inlining or a pass gave it another."""


@dataclass(frozen=True)
class Stencil:
    name: str
    fields: tuple[Variable, ...]
    scalars: tuple[Scalar, ...]
    temporaries: tuple[Variable, ...]
    blocks: tuple[Block, ...]
    float_type: str
    int_type: str


def operands(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Call):
        return expr.args
    if isinstance(expr, Ref):
        return expr.index if expr.level is None else (expr.level, *expr.index)
    return ()


def walk(*roots: Expr) -> Iterator[Expr]:
    """Every node of these expressions."""
    stack = list(roots)
    while stack:
        expr = stack.pop()
        yield expr
        stack.extend(operands(expr))


def refs(*roots: Expr) -> Iterator[Ref]:
    return (expr for expr in walk(*roots) if isinstance(expr, Ref))


def map_operands(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    if isinstance(expr, Call):
        return Call(expr.op, tuple(map(change, expr.args)), expr.dtype)
    if isinstance(expr, Ref):
        return map_indices(expr, change)
    return expr


def map_indices(ref: Ref, change: Callable[[Expr], Expr]) -> Ref:
    if ref.level is None and not ref.index:
        return ref
    level = None if ref.level is None else change(ref.level)
    return replace(ref, level=level, index=tuple(map(change, ref.index)))


def map_refs(expr: Expr, change: Callable[[Ref], Expr]) -> Expr:
    """`expr` with each reference replaced, inner ones first."""

    def visit(node: Expr) -> Expr:
        node = map_operands(node, visit)
        return change(node) if isinstance(node, Ref) else node

    return visit(expr)
