"""An exchange of halos waits until one is needed, and those that have waited share messages.

h = ...; refresh h         h = ...; h's own layers
u = ...; refresh u    ->   u = ...; u's own layers; exchange h and u
v = h[1, 0, 0]             v = h[1, 0, 0]
"""

import itertools
from array import array
from collections.abc import Collection, Sequence
from dataclasses import replace

from stencil_backends.contract.reckoning import Loop, Repeat
from stencil_backends.steps.ops import Compute, Op
from stencil_dsl._fields.refreshes import Refresh
from stencil_dsl._mpi.collectives import allreduce
from stencil_dsl._mpi.exchange import rounds_for
from stencil_dsl._programs.narrowing import beyond
from stencil_indices import Indices


def merge_exchanges(
    step: Sequence[Op], grids: Sequence[Indices | None], aliased: Collection[int]
) -> tuple[Op, ...]:
    """`grids` has each call's. This is collective, and all ranks of a grid get the same answer."""
    calls = [list(ops) for _, ops in itertools.groupby(step, lambda op: op.call)]
    for grid in dict.fromkeys(grid for grid in grids if grid is not None and grid.comm is not None):
        is_own = [grids[ops[0].call] == grid for ops in calls]
        latest = allreduce(grid, array("q", _latest(calls, is_own, aliased)), "MIN")
        waiting: list[Refresh] = []
        due = len(latest)
        for turn, ops in enumerate(itertools.compress(calls, is_own)):
            own = _movable(ops)
            due = min(due, latest[turn])
            if waiting or due > turn:
                for op in own:
                    ops[ops.index(op)] = replace(op, scope="local")
                waiting += own
            if due <= turn:
                ops += [replace(op, call=ops[0].call, scope="halos") for op in waiting]
                waiting, due = [], len(latest)
    return tuple(itertools.chain(*calls))


def _movable(ops: Sequence[Op]) -> list[Refresh]:
    crossing = [op for op in ops if isinstance(op, Refresh) and op.crosses_ranks]
    if not crossing or _may_fail(ops) or rounds_for([op.layout for op in crossing]) > 1:
        return []
    return crossing


def _may_fail(ops: Sequence[Op]) -> bool:
    return any(isinstance(op, Compute) and op.kernel.interface.may_drop_writes for op in ops)


def _latest(
    calls: Sequence[Sequence[Op]], is_own: Sequence[bool], aliased: Collection[int]
) -> list[int]:
    """For each of a grid's calls, the last of them that its exchange can follow on this rank."""
    layouts = {op.slot: op.layout for ops in calls for op in ops if isinstance(op, Refresh)}
    turn = barrier = sum(is_own) - 1
    latest, devices, needed_after = [], set[object](), dict[int, int]()
    for ops, own in zip(reversed(calls), reversed(is_own), strict=True):
        if own:
            movable = _movable(ops)
            devices |= {op.layout.device for op in movable}
            if len(devices) > 1:  # a message is packed on one
                barrier, devices = turn, {movable[0].layout.device}
            slots = [op.slot for op in movable]
            limits = (
                turn if slot in aliased else needed_after.get(slot, barrier) for slot in slots
            )
            latest.append(min([barrier, *limits]))
            turn -= 1
        barrier = turn if _may_fail(ops) or isinstance(ops[-1], Loop | Repeat) else barrier
        for op in ops:
            if isinstance(op, Refresh):
                needed_after[op.slot] = turn
                continue
            for points in (each for each in op.points() if each.slot in layouts):
                i, j, _ = beyond(layouts[points.slot], points)
                if points.writes or max(i + j) > 0:
                    needed_after[points.slot] = turn
    return latest[::-1]
