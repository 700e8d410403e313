"""The derivatives of reductions. The points that tie for a `min` or a `max` share it equally."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from stencil_backends.compiler.types import typed_call
from stencil_backends.contract import ir
from stencil_backends.contract.arrays import on_device, put
from stencil_backends.contract.geometry import Points
from stencil_backends.contract.reckoning import Index, Reduce, ReduceAlong
from stencil_backends.derivatives.slopes import times, total, zero
from stencil_backends.steps.ops import Op
from stencil_backends.steps.runs import Arrays
from stencil_dsl._autodiff.deriving import Deriver
from stencil_dsl._autodiff.scalars import ONE, ZERO, assigned, copied, scalar

_Pairs = Iterator[tuple[ir.Expr, ir.Expr]]


def tangent(deriver: Deriver, op: Reduce) -> list[Op]:
    """Ops for the tangent of its result, to follow `op`."""
    space, result = deriver.space, deriver.twin(~op.target)
    if op.terms.name != "sum":
        extreme, ops = copied(space, op.target)
        change, sum_, count = deriver.twin(op.slots[0]), space.new_scalar(), space.new_scalar()
        for value, target in ((change, sum_), (None, count)):
            ties, marking = _ties(deriver, op, op.slots[0], ~extreme, value)
            ops += [*marking, _sum(op, ties, target)]
        return ops + assigned(space, op.call, result, typed_call("/", scalar(sum_), scalar(count)))
    if len(op.slots) == 1:
        return [replace(op, slots=(deriver.twin(op.slots[0]),), target=result)]
    pairs = [(deriver.twin(a), b) for a, b in (op.slots, op.slots[::-1]) if a in deriver.active]

    def products(out: ir.Expr, *refs: ir.Expr) -> _Pairs:
        terms = map(functools.partial(typed_call, "times"), refs[::2], refs[1::2])
        yield out, total(terms, out.dtype)

    terms = space.like(op.slots[0], "float64")
    arrays = (terms, *(slot for pair in pairs for slot in pair))
    return [
        *deriver.pointwise("dot_tangent", products, op.terms.boxes, arrays),
        _sum(op, terms, result),
    ]


def adjoint(deriver: Deriver, op: Reduce, before: Callable[[int], int]) -> list[Op]:
    space, own = deriver.space, deriver.twin(~op.target)
    ops: list[Op] = []
    if op.partners:
        ops.append(space.invoke(functools.partial(_join, op.partners, own), (), "ranks add up"))
    share = space.new_scalar()
    if op.terms.name == "sum":
        ops += assigned(space, space.call(), share, scalar(own))
        for slot, other in zip(op.slots, op.slots[::-1], strict=True):
            if slot in deriver.active:
                factors = [before(other)] if op.slots[1:] else _weights(deriver, op)
                arrays = deriver.twin(slot), *factors
                ops += deriver.pointwise("sum_adjoint", _spread, op.terms.boxes, arrays, (share,))
    else:
        values, found, count = before(op.slots[0]), space.new_scalar(), space.new_scalar()
        extreme, copying = copied(space, found)
        ties, marking = _ties(deriver, op, values, ~extreme)
        ops += [replace(op, slots=(values,), target=found), *copying, *marking]
        ops.append(_sum(op, ties, count))
        ops += assigned(space, op.call, share, typed_call("/", scalar(own), scalar(count)))
        arrays = deriver.twin(op.slots[0]), ties
        ops += deriver.pointwise("sum_adjoint", _spread, op.terms.boxes, arrays, (share,))
    return ops + assigned(space, space.call(), own, ZERO)


def tangent_along(deriver: Deriver, op: ReduceAlong) -> list[Op]:
    (source, out), result = op.slots, deriver.twin(op.slots[1])
    if source not in deriver.active:
        return deriver.clear(result, [op.result_box])
    if op.terms.name == "sum":
        return [replace(op, slots=(deriver.twin(source), result))]
    ops, count = list[Op](), deriver.space.like(out)
    for value, target in ((deriver.twin(source), result), (None, count)):
        ties, marking = _ties(deriver, op, source, out, value)
        ops += [*marking, _sum_along(op, ties, target)]
    return ops + deriver.pointwise("share", _divided, [op.result_box], (result, count))


def adjoint_along(deriver: Deriver, op: ReduceAlong, before: Callable[[int], int]) -> list[Op]:
    space, (source, out), own = deriver.space, op.slots, deriver.twin(op.slots[1])
    clearing, ops = deriver.clear(own, [op.result_box]), list[Op]()
    if source not in deriver.active:
        return clearing
    if op.partners:
        join = functools.partial(_join_arrays, op.partners, own, op.result_box)
        ops.append(
            space.invoke(join, [Points(own, each, ()) for each in (False, True)], "ranks add up")
        )
    factors = _weights(deriver, op)
    if op.terms.name != "sum":
        values, extreme, count = before(source), space.like(out), space.like(out)
        ties, marking = _ties(deriver, op, values, extreme)
        ops += [replace(op, slots=(values, extreme)), *marking, _sum_along(op, ties, count)]
        ops += deriver.pointwise("share", _divided, [op.result_box], (own, count))
        factors = [ties]
    scales = [space.new_scalar(1 / op.divisor)] if op.divisor else []
    arrays = deriver.twin(source), own, *factors
    return (
        ops + deriver.pointwise("sum_adjoint", _spread, op.terms.boxes, arrays, scales) + clearing
    )


def _spread(target: ir.Expr, *factors: ir.Expr) -> _Pairs:
    yield target, typed_call("+", target, functools.reduce(times, factors))


def _divided(target: ir.Expr, count: ir.Expr) -> _Pairs:
    yield target, typed_call("/", target, count)


def _weights(deriver: Deriver, op: Reduce | ReduceAlong) -> list[int]:
    weights = op.terms.weights
    return [] if weights is None else [deriver.space.holding(weights, op.terms.axes)]


def _ties(
    deriver: Deriver, op: Reduce | ReduceAlong, values: int, extreme: int, marks: int | None = None
) -> tuple[int, list[Op]]:
    """A new array that has `marks`, or 1, where `values` are NaN or equal the key `extreme`'s."""

    def marked(out: ir.Expr, own: ir.Expr, *rest: ir.Expr) -> _Pairs:
        mark = ONE if marks is None else rest[0]
        is_tie = typed_call("or", typed_call("==", own, rest[-1]), typed_call("isnan", own))
        yield out, typed_call("select", is_tie, mark, zero(out.dtype))

    ties = deriver.space.like(values)
    arrays = [slot for slot in (ties, values, marks, extreme) if slot is not None and slot >= 0]
    return ties, deriver.pointwise(
        "ties", marked, op.terms.boxes, arrays, [~extreme] * (extreme < 0)
    )


def _sum(op: Reduce, slot: int, target: int) -> Reduce:
    return replace(op, terms=op.terms._replace(name="sum"), slots=(slot,), target=target)


def _sum_along(op: ReduceAlong, slot: int, target: int) -> ReduceAlong:
    return replace(op, terms=op.terms._replace(name="sum"), slots=(slot, target))


def _join(partners: Any, slot: int, arrays: Arrays, scalars: Any) -> None:
    """All ranks have had the result, so each holds a part of its cotangent."""
    scalars[slot] = partners.total(np.array([scalars[slot]])).item()


def _join_arrays(partners: Any, slot: int, box: Index, arrays: Arrays, scalars: Any) -> None:
    put(arrays[slot], partners.total(on_device(arrays[slot][box], None)), box)
