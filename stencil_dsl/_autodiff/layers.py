"""The derivatives of a refresh. It is affine, so its adjoint is its transpose.

ghost = 2 * value - inside     ->     ∂inside -= ∂ghost; ∂value += 2 * ∂ghost; ∂ghost = 0
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stencil_backends.compiler.types import typed_call
from stencil_backends.contract import ir
from stencil_backends.contract.arrays import on_device
from stencil_backends.contract.layers import Live, Move, Pivot
from stencil_backends.contract.reckoning import Reduce, Terms
from stencil_backends.steps.ops import MoveLayers, Op, Send, Wait, WallSlots
from stencil_dsl._autodiff.deriving import Area, Deriver
from stencil_dsl._autodiff.scalars import assigned, scalar
from stencil_dsl._fields.refreshes import Refresh
from stencil_dsl._mpi.exchange import Exchange


def tangent(deriver: Deriver, op: Refresh) -> Refresh:
    walls = tuple(replace(wall, raw=bytes(len(wall.raw))) for wall in op.layout.walls)
    arrays, axes, scalars = op.walls
    twins = WallSlots(
        tuple(map(deriver.twin, arrays)), axes, tuple(deriver.twin(~slot) for slot in scalars)
    )
    layout = replace(op.layout, walls=walls)
    return replace(op, slot=deriver.twin(op.slot), layout=layout, walls=twins)


def adjoint(deriver: Deriver, op: MoveLayers) -> list[Op]:
    own, form = deriver.twin(op.slot), deriver.space.forms[op.slot]
    nothing = on_device(np.zeros((1, 1, 1), form.dtype), form.device)
    ops: list[Op] = []
    phases: list[tuple[Move, ...]] = []

    def flush() -> None:
        ops.extend([MoveLayers(deriver.space.call(), own, op.axes, tuple(phases))] * bool(phases))
        phases.clear()

    for phase in reversed(op.layers):
        if to_walls := [each for move in phase for each in _to_wall(deriver, op, move)]:
            flush()
            ops += to_walls
        phases += _apart([each for move in phase for each in _additions(move, nothing)])
        phases.append(tuple(Move(m.target, m.target, m.size, 0, nothing) for m in phase))
    flush()
    return ops


def exchange_adjoint(deriver: Deriver, op: Send) -> list[Op]:
    forwards = op.transport
    assert isinstance(forwards, Exchange)
    every = zip(op.slots, op.axes, forwards.layouts, forwards.widths, strict=True)
    slots, axes, layouts, widths = zip(*(n for n in every if n[0] in deriver.active), strict=True)
    transport = Exchange(layouts, widths, transposed=True)
    send = Send(deriver.space.call(), tuple(map(deriver.twin, slots)), axes, transport)
    return [send, Wait(send.call, send)]


def _additions(move: Move, nothing: Any) -> Iterator[Move]:
    """Each has its own target as a pivot."""
    for source, weight in filter(None, [(move.source, move.weight), move.pivot]):
        if weight:
            yield Move(source, move.target, move.size, weight, nothing, Pivot(source, 1))


def _apart(moves: Sequence[Move]) -> list[tuple[Move, ...]]:
    """In phases, since several layers may have come from one point."""

    def meet(one: Move, other: Move) -> bool:
        along = zip(one.target, one.size, other.target, other.size, strict=True)
        return all(a < b + m and b < a + n for a, n, b, m in along)

    phases: list[tuple[Move, ...]] = []
    for move in moves:
        if phases and not any(meet(move, other) for other in phases[-1]):
            phases[-1] += (move,)
        else:
            phases.append((move,))
    return phases


def _to_wall(deriver: Deriver, op: MoveLayers, move: Move) -> list[Op]:
    if not isinstance(live := move.live, Live):
        return []
    key = op.walls.arrays[live.number] if live.start else ~op.walls.scalars[live.number]
    if key not in deriver.active:
        return []
    space, own, wall = deriver.space, deriver.twin(op.slot), deriver.twin(key)
    boxes = (Area(move.target, move.size).slices(op.axes),)

    def added(ghosts: ir.Expr, value: ir.Expr, scale: ir.Expr) -> list[tuple[ir.Expr, ir.Expr]]:
        return [(value, typed_call("+", value, typed_call("*", scale, ghosts)))]

    scale = space.new_scalar(float(live.scale))
    if live.start:
        return deriver.pointwise("wall", added, boxes, (own, wall), (scale,), {wall: live.start})
    summing = Reduce(
        space.call(), Terms("sum", op.axes, boxes), (own,), space.new_scalar(), float, None
    )
    [(_, value)] = added(scalar(summing.target), scalar(wall), scalar(scale))
    return [summing, *assigned(space, summing.call, wall, value)]
