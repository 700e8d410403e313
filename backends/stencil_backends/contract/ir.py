"""A stencil as its author wrote it, with helpers inlined and constants filled in.

Types are NumPy's names: "bool", "int8" to "int64", "float32", "float64". Before `infer_types`,
`UNTYPED` stands wherever the source names no type.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TypeAlias

from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import Bound, Region, Span, Triple
from stencil_backends.contract.interface import Interface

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
    guard: Span | None = field(default=None, compare=False)
    """The levels on which conditions on `K` let this read matter. On others the element need not
    exist, and a kernel reads the nearest that does. It is the same element with or without."""

    @property
    def leaves_level(self) -> bool:
        return self.offset[2] != 0 or self.level is not None

    @property
    def leaves_column(self) -> bool:
        return self.offset[0] != 0 or self.offset[1] != 0

    @property
    def may_miss(self) -> bool:
        """Whether it has a fixed level, which only its guard keeps inside the array."""
        return self.guard is not None and self.level is None

    @property
    def is_moved(self) -> bool:
        return self.offset != CENTRE or self.level is not None


@dataclass(frozen=True, slots=True)
class Call:
    """An operator or a function.

    `op` is one of those in `compiler/operations.py`. `select` takes a condition and two values, and
    `cast` converts to `dtype`. Typing turns `& | ^ ~` of truths into `and`, `or`, `!=` and `not`.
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
    site: Site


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
    clipped: bool = True
    """Whether the interval is cut to the box. Only a temporary's zeros are written beyond it."""


@dataclass(frozen=True, slots=True)
class Variable:
    """A field parameter, a table (no axes) or a temporary."""

    name: str
    dtype: str
    axes: str = "IJK"
    data_dims: tuple[int, ...] = ()
    label: str = ""
    """The user's name for it, where inlining or a pass gave it another."""
    optional: bool = False
    """Whether a field is unused on purpose: it defaults to `None`, or only a branch that
    `__INLINED` removed names it."""
    like: str = ""
    """The temporary whose type it shares, because it holds that one's value at another point."""
    staggered: str = ""
    """The axes along which a located stencil reads this field at half offsets."""

    @property
    def shown(self) -> str:
        return self.label or self.name


@dataclass(frozen=True)
class Stencil:
    name: str
    fields: tuple[Variable, ...]
    scalars: tuple[Scalar, ...]
    temporaries: tuple[Variable, ...]
    blocks: tuple[Block, ...]
    float_type: str
    int_type: str
    located: bool = False
    """Whether its source has a half offset, and so says where each field lies."""
    extended: bool = False
    """Whether it has `vertical_extents`, and so computes its temporaries just where needed."""
    min_levels: int = 1
    as_written: Interface | None = None
    """What it would touch with the branches that constants rule out, if it had any."""
    complete: bool = False
    """Whether a pass has written it, with fixed intervals, with its guards, and with a value for
    each read of a temporary. Nothing is then added or refused."""
    skips: bool = True
    """Whether a costly branch may be skipped where no point takes it."""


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


def statements(body: tuple[Statement, ...]) -> Iterator[Statement]:
    """Every statement of `body`, nested ones too, in the order of the source."""
    stack = list(body[::-1])
    while stack:
        yield (statement := stack.pop())
        if isinstance(statement, If):
            stack += statement.otherwise[::-1]
        if not isinstance(statement, Assign):
            stack += statement.body[::-1]


def targets(body: tuple[Statement, ...]) -> Iterator[Ref]:
    return (each.target for each in statements(body) if isinstance(each, Assign))


def written(body: tuple[Statement, ...]) -> set[str]:
    return {target.name for target in targets(body)}


def expressions(statement: Statement) -> tuple[Expr, ...]:
    """The expressions of the statement itself, without those of statements nested in it."""
    if isinstance(statement, Assign):
        return statement.target, statement.value
    return () if isinstance(statement, Horizontal) else (statement.condition,)


def inputs(statement: Statement) -> tuple[Expr, ...]:
    """Those that it reads."""
    if isinstance(statement, Assign):
        return statement.value, *operands(statement.target)
    return expressions(statement)


def unless_empty(statement: Statement) -> list[Statement]:
    """What is left of a statement whose bodies may have lost all theirs."""
    match statement:
        case If(condition, (), (_, *_) as otherwise, site):
            return [If(Call("not", (condition,)), otherwise, (), site)]
    return [statement] if isinstance(statement, Assign) or statement.body else []


def all_refs(body: tuple[Statement, ...]) -> Iterator[Ref]:
    return (ref for statement in statements(body) for ref in refs(*expressions(statement)))


def map_bodies(
    statement: Statement, change: Callable[[tuple[Statement, ...]], tuple[Statement, ...]]
) -> Statement:
    """`statement` with each body that is nested directly in it replaced.

    An `elif` chain nests as deep as it is long, and Python 3.12 allows little recursion through C.
    So `change` must not come back here through `map` or a generator.
    """
    match statement:
        case Assign():
            return statement
        case If(condition, then, otherwise, site):
            return If(condition, change(then), change(otherwise), site)
    return replace(statement, body=change(statement.body))


def map_expressions(
    body: tuple[Statement, ...], change: Callable[[Expr], Expr]
) -> tuple[Statement, ...]:
    """`body` with each of `expressions` replaced. A target must stay a reference."""
    result = []
    for statement in body:
        statement = map_bodies(statement, lambda inner: map_expressions(inner, change))
        if isinstance(statement, Assign):
            target = change(statement.target)
            assert isinstance(target, Ref)
            statement = Assign(target, change(statement.value), statement.site)
        elif not isinstance(statement, Horizontal):
            statement = replace(statement, condition=change(statement.condition))
        result.append(statement)
    return tuple(result)


def map_body(body: tuple[Statement, ...], change: Callable[[Ref], Ref]) -> tuple[Statement, ...]:
    """`body` with each reference replaced, targets too."""
    return map_expressions(body, lambda expr: map_refs(expr, change))


def has_level(expr: Expr) -> bool:
    return any(isinstance(node, Level) for node in walk(expr))


def is_uniform(expr: Expr) -> bool:
    """Whether `expr` has one value over a whole horizontal plane because it reads no field."""
    return next(refs(expr), None) is None


def constant_index(ref: Ref) -> tuple[int, ...] | None:
    """The data index of `ref`, or `None` if it is computed."""
    values = tuple(int(index.value) for index in ref.index if isinstance(index, Literal))
    return values if len(values) == len(ref.index) else None


def is_computed(ref: Ref) -> bool:
    """Whether some index of `ref` is known only at run time."""
    return ref.level is not None or (bool(ref.index) and constant_index(ref) is None)
