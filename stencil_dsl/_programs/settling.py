"""Where reductions are finished: once for a run if they can be, and otherwise as late as they can.

    a = max u; b = a / dx               a = max u; c = max v; step(w)
    c = max v; step(w); step(b, c)  ->  finish a and c; b = a / dx; step(b, c)

A finish is a barrier for tiles and a message between ranks, so neighbours share one.
"""

from array import array
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.reckoning import Finish, Loop, Reduce, Repeat
from stencil_backends.steps.ops import Compute, Invoke, MoveLayers, Op
from stencil_dsl._fields.refreshes import Refresh
from stencil_dsl._mpi.collectives import allreduce
from stencil_indices import Indices


def invariants(step: Sequence[Op], aliased: Collection[int], grids: Iterable[Indices]) -> list[Op]:
    """The reductions of floats that no op writes. All ranks of `grids` get the same answer."""
    if not (reductions := [op for op in step if isinstance(op, Reduce) and op.kind is float]):
        return []
    changing = {*aliased, *(slot for op in step for slot in _written(op))}
    are_fixed = array("q", [changing.isdisjoint(op.slots) for op in reductions])
    for grid in grids:
        allreduce(grid, are_fixed, "MIN")
    return [op for op, is_fixed in zip(reductions, are_fixed, strict=True) if is_fixed]


def settle(step: Sequence[Op], aliased: Collection[int]) -> tuple[Op, ...]:
    """Adds the finishes. What needs their results waits for them."""
    ops: list[Op] = []
    unfinished: list[int] = []
    waiting: list[Evaluate] = []
    read, unknown = set[int](), set[int]()

    def finish() -> None:
        reductions, written = list[Reduce](), set[int]()
        for position in reversed(range(min(unfinished, default=len(ops)), len(ops))):
            if isinstance(op := ops[position], Reduce):
                is_shared = written and not set(op.slots).isdisjoint(aliased)
                ops[position] = op = replace(
                    op, roughly=written.isdisjoint(op.slots) and not is_shared
                )
                reductions.insert(0, op)
            written |= _written(op)
        for partners in dict.fromkeys(op.partners for op in reductions):
            own = [op for op in reductions if op.partners == partners]
            ops.append(
                Finish(own[-1].call, tuple(sorted(own, key=lambda op: op.terms.name != "sum")))
            )
        ops.extend(waiting)
        for each in (unfinished, waiting, read, unknown):
            each.clear()

    for op in step:
        may_fail = any(each.may_fail for each in waiting)
        if isinstance(op, Evaluate):
            conflicts = op.target in read or not unknown.isdisjoint((op.target, *op.operands))
            if unfinished and (conflicts or may_fail or op.may_fail):
                waiting.append(op)
                read.update(op.operands)
                unknown.add(op.target)
                continue
        elif isinstance(op, Reduce):
            unfinished.append(len(ops))
            unknown.add(op.target)
        elif may_fail or _is_barrier(op) or not unknown.isdisjoint(_scalars(op)):
            finish()
        ops.append(op)
    finish()
    return tuple(ops)


def _is_barrier(op: Op) -> bool:
    may_fail = isinstance(op, Compute) and op.kernel.interface.may_drop_writes
    return may_fail or isinstance(op, Loop | Repeat | Invoke)


def _scalars(op: Op) -> tuple[int, ...]:
    if isinstance(op, Refresh | MoveLayers):
        return op.walls.scalars
    return op.scalars if isinstance(op, Compute) else ()


def _written(op: Op) -> set[int]:
    if isinstance(op, Refresh):  # a wall may set its faces
        return {op.slot}
    return {points.slot for points in op.points() if points.writes}
