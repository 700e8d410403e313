"""The derivatives of a program's scalars, from the same slopes as those of stencils.

$2 = $0 * $1     ->     tangent:  ∂2 = times(∂0, $1) + times(∂1, $0)
                        adjoint:  ∂0 += times(∂2, $1); ∂1 += times(∂2, $0); ∂2 = 0
"""

from collections.abc import Callable

import numpy as np

from stencil_backends.compiler.types import cast, typed_call
from stencil_backends.contract import ir
from stencil_backends.contract.arithmetic import KINDS, Destination, Evaluate, Kind
from stencil_backends.derivatives import slopes
from stencil_backends.steps.ops import Op
from stencil_dsl._autodiff.deriving import Deriver
from stencil_dsl._autodiff.workspace import Workspace

_IN_STENCILS = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"},
    **{"minimum": "min", "maximum": "max", "logical_not": "not", "lt": "<", "gt": ">"},
}
_IN_PROGRAMS = {theirs: ours for ours, theirs in _IN_STENCILS.items()}
_LENIENT: dict[str, Kind] = {"bool": np.bool_, "int64": np.int64, "float64": np.float64}
_DTYPES = {bool: "bool", int: "int64", float: "float64"}
ZERO, ONE = (ir.Literal(number, "float64") for number in (0.0, 1.0))


def scalar(slot: int, dtype: str = "float64") -> ir.Scalar:
    return ir.Scalar(str(slot), dtype)


def assigned(space: Workspace, call: int, target: int, value: ir.Expr) -> list[Op]:
    """Ops that compute a float from `scalar`s. None of them can fail."""
    ops: list[Op] = []

    def slot_of(expr: ir.Expr, into: int | None = None) -> int:
        args: tuple[ir.Expr, ...]
        match expr:
            case ir.Literal(number) if into is None:
                return space.new_scalar(number)
            case ir.Scalar(name) if into is None:
                return int(name)
            case ir.Call("select", (truth, then, ir.Literal(0))):
                op, args = "times", (then, cast(truth, "float64"))
            case ir.Call(op, args) if op != "cast":
                op = _IN_PROGRAMS.get(op, op)
            case _:
                op, args = "convert", expr.args if isinstance(expr, ir.Call) else (expr,)
        operands, kinds = tuple(map(slot_of, args)), tuple(_LENIENT[arg.dtype] for arg in args)
        kind = _LENIENT[expr.dtype]
        into = space.new_scalar(kind(0).item()) if into is None else into
        to = Destination(expr.dtype, "A derivative") if op == "convert" else None
        ops.append(Evaluate(call, op, into, operands, kinds, kind, to))
        return into

    slot_of(value, target)
    return ops


def copied(space: Workspace, source: int, target: int | None = None) -> tuple[int, list[Op]]:
    """Of any kind. A launch takes such a copy, since it may run later than its place."""
    value = space.scalars[source]
    target = space.new_scalar(value) if target is None else target
    return target, assigned(space, space.call(), target, scalar(source, _DTYPES[type(value)]))


def tangent(deriver: Deriver, op: Evaluate) -> list[Op]:
    """Ops for the tangent of its result, to follow `op`."""
    linear = _linearised(deriver, op)

    def twin(leaf: slopes.Leaf) -> ir.Expr:
        return scalar(deriver.twin(~int(leaf.name)))

    change = ZERO if linear is None else slopes.forwards(linear, twin)
    return assigned(deriver.space, op.call, deriver.twin(~op.target), change)


def adjoint(deriver: Deriver, op: Evaluate, before: Callable[[int], int]) -> list[Op]:
    """`before` gives the slot in which a key has the value that `op` found."""
    space, call, own = deriver.space, deriver.space.call(), deriver.twin(~op.target)
    held, ops = copied(space, own)
    ops += assigned(space, call, own, ZERO)

    def as_it_was(expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Scalar) and int(expr.name) != held:
            return scalar(before(~int(expr.name)), expr.dtype)
        return ir.map_operands(expr, as_it_was)

    if linear := _linearised(deriver, op):
        for leaf, share in slopes.backwards(linear, scalar(held), lambda value: value):
            twin = deriver.twin(~int(leaf.name))
            ops += assigned(space, call, twin, typed_call("+", scalar(twin), as_it_was(share)))
    return ops


def _linearised(deriver: Deriver, op: Evaluate) -> slopes.Linear | None:
    pairs = zip(op.operands, op.kinds, strict=True)
    args = tuple(cast(scalar(slot, KINDS[kind]), "float64") for slot, kind in pairs)
    name = _IN_STENCILS.get(op.name, op.name)
    value = args[0] if name in ("convert", "pos") else ir.Call(name, args, "float64")
    active = {str(slot) for slot in op.operands if ~slot in deriver.active}
    return slopes.linearised(value, active, lambda part: part)[1]
