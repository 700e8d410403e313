"""Which layers each refresh of a program has to fill.

A refresh overwrites all that an earlier one filled. So, going backwards through a step, each
refresh must fill only what is read between it and the next refresh of the same field:

    a = f(b); refresh a         a = f(b); refresh a: east 1
    b = a[1, 0, 0]; refresh b   b = a[1, 0, 0]
                                after the last step: refresh a, b
"""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.geometry import Points
from stencil_backends.contract.reckoning import Loop, Repeat
from stencil_backends.steps.ops import Op
from stencil_dsl._fields.refreshes import Refresh
from stencil_dsl._layouts.layers import ALL_LAYERS, NO_LAYERS, Widths
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.collectives import private_comm


class Narrowed(NamedTuple):
    repeated: tuple[Op, ...]
    """A step that is followed by another, or by `final`."""
    final: tuple[Op, ...]
    """Makes up for what the last repeated step has left out."""
    single: tuple[Op, ...]
    """A step after which all layers are fresh."""
    mending: tuple[Op, ...]
    """Makes up for what any part of a step has left out."""


def narrow(step: Sequence[Op], aliased: Collection[int]) -> Narrowed:
    """The layers of `aliased` slots may be read through others, and are always filled.

    Under MPI this is collective, and all ranks get the same answer.
    """
    refreshes = [op for op in step if isinstance(op, Refresh)]
    layouts = {op.slot: op.layout for op in refreshes}
    # One bare array may lie on several index spaces. Its refreshes then fill different points.
    whole = {*aliased, *(op.slot for op in refreshes if op.layout != layouts[op.slot])}
    # After an error, a live wall's value would no longer be known.
    live = tuple(Points(slot, False, ()) for slot, layout in layouts.items() if layout.live_walls)
    touched = [
        () if isinstance(op, Refresh) else live if _may_fail(op) else tuple(op.points())
        for op in step
    ]

    starts = _loop_starts(step)

    def backwards(
        read_later: Mapping[int, Widths], part: range = range(len(step))
    ) -> tuple[tuple[Op, ...], dict[int, Widths]]:
        """The narrowed ops, and what they read of the layers that they start with."""
        needed, ops = dict(read_later), []
        for position in reversed(part):
            if isinstance(op := step[position], Refresh):
                widths = ALL_LAYERS if op.slot in whole else needed[op.slot]
                op, needed[op.slot] = replace(op, widths=_agreed(op.layout, widths)), NO_LAYERS
            elif isinstance(op, Repeat):
                for slot, widths in read_first(range(starts[position], position)).items():
                    needed[slot] = _widest(needed[slot], widths)
            for read in (
                each for each in touched[position] if not each.writes and each.slot in layouts
            ):
                needed[read.slot] = _widest(needed[read.slot], beyond(layouts[read.slot], read))
            ops.append(op)
        return tuple(reversed(ops)), needed

    @functools.cache
    def read_first(part: range) -> dict[int, Widths]:
        return backwards(dict.fromkeys(layouts, NO_LAYERS), part)[1]

    # Refreshing twice changes nothing, so a field's last refresh can be made up for later, unless
    # the field or the values of its walls are written after it.
    changed_last = _changed_last(step, touched, aliased)
    repeated, _ = backwards(read_first(range(len(step))) | dict.fromkeys(changed_last, ALL_LAYERS))
    single, _ = backwards(dict.fromkeys(layouts, ALL_LAYERS))
    last = {op.slot: op for op in repeated if isinstance(op, Refresh)}
    partial = {op.slot for op in repeated if isinstance(op, Refresh) and op.widths != ALL_LAYERS}
    final = _in_full(op for op in last.values() if op.widths != ALL_LAYERS)
    return Narrowed(
        repeated, final, single, _in_full(op for op in last.values() if op.slot in partial)
    )


def _may_fail(op: Op) -> bool:
    return isinstance(op, Evaluate) and op.may_fail


def _in_full(refreshes: Iterable[Refresh]) -> tuple[Refresh, ...]:
    return tuple(replace(op, call=call, widths=ALL_LAYERS) for call, op in enumerate(refreshes))


def _loop_starts(step: Sequence[Op]) -> dict[int, int]:
    """By the positions of the loops' ends."""
    starts, open_loops = {}, []
    for position, op in enumerate(step):
        if isinstance(op, Loop):
            open_loops.append(position)
        elif isinstance(op, Repeat):
            starts[position] = open_loops.pop()
    return starts


def _changed_last(
    step: Sequence[Op], touched: Sequence[Sequence[Points]], aliased: Collection[int]
) -> set[int]:
    """The slots whose last refresh would give other values at the end of the step."""
    written, changed = set[int](), dict[int, bool]()
    for op, every in zip(reversed(step), reversed(touched), strict=True):
        written |= {points.slot for points in every if points.writes}
        if isinstance(op, Refresh):
            walls_change = any(slot in written or slot in aliased for slot in op.walls.arrays)
            changed.setdefault(op.slot, op.slot in written or walls_change)
            written |= {op.slot} if op.layout.walls else set()  # they may set its faces
    return {slot for slot, has_changed in changed.items() if has_changed}


def beyond(layout: Layout, points: Points) -> Widths:
    """How far `points` go beyond this rank's own."""
    stored = [(0, length) for length in layout.index_space.shape]
    spans = (*points.spans, *stored[len(points.spans) :])
    sides = dict.fromkeys("IJK", (0, 0))
    for axis, span, whole, own in zip(layout.axes, spans, stored, layout.owned_spans, strict=False):
        start, stop = span or whole
        sides[axis] = (own[0] - start, stop - own[1])
    return tuple(sides.values())


def _widest(one: Widths, other: Widths) -> Widths:
    return tuple((max(a[0], b[0]), max(a[1], b[1])) for a, b in zip(one, other, strict=True))


def _agreed(layout: Layout, widths: Widths) -> Widths:
    """The widths that satisfy every rank, or `ALL_LAYERS` if they leave none out."""
    if _widest(widths, beyond(layout, Points(0, False, ()))) == widths:
        widths = ALL_LAYERS
    if layout.indices.comm is not None:
        widths = private_comm(layout.indices).allreduce(widths, _widest)
    return widths
