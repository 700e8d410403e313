"""Which layers each refresh of a program has to fill.

A refresh overwrites all that an earlier one filled. So, going backwards through a step, each
refresh must fill only what is read between it and the next refresh of the same field:

    a = f(b); refresh a         a = f(b); refresh a: east 1
    b = a[1, 0, 0]; refresh b   b = a[1, 0, 0]
                                after the last step: refresh a, b
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencil_backends.contract.geometry import Points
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


def narrow(step: Sequence[Op], aliased: Collection[int]) -> Narrowed:
    """The layers of `aliased` slots may be read through others, and are always filled.

    Under MPI this is collective, and all ranks get the same answer.
    """
    refreshes = [op for op in step if isinstance(op, Refresh)]
    layouts = {op.slot: op.layout for op in refreshes}
    # One bare array may lie on several index spaces. Its refreshes then fill different points.
    whole = {*aliased, *(op.slot for op in refreshes if op.layout != layouts[op.slot])}
    touched = [() if isinstance(op, Refresh) else tuple(op.points()) for op in step]

    def backwards(read_later: Mapping[int, Widths]) -> tuple[tuple[Op, ...], dict[int, Widths]]:
        """The narrowed step, and what it reads of the layers that it starts with."""
        needed, ops = dict(read_later), []
        for op, every in zip(reversed(step), reversed(touched), strict=True):
            if isinstance(op, Refresh):
                widths = ALL_LAYERS if op.slot in whole else needed[op.slot]
                op, needed[op.slot] = replace(op, widths=_agreed(op.layout, widths)), NO_LAYERS
            for read in (each for each in every if not each.writes and each.slot in layouts):
                needed[read.slot] = _widest(needed[read.slot], beyond(layouts[read.slot], read))
            ops.append(op)
        return tuple(reversed(ops)), needed

    # Refreshing twice changes nothing, so a field's last refresh can be made up for later, unless
    # the field is written again after it.
    _, read_first = backwards(dict.fromkeys(layouts, NO_LAYERS))
    repeated, _ = backwards(read_first | dict.fromkeys(_written_last(step, touched), ALL_LAYERS))
    single, _ = backwards(dict.fromkeys(layouts, ALL_LAYERS))
    last = {op.slot: op for op in repeated if isinstance(op, Refresh)}
    unfinished = (op for op in last.values() if op.widths != ALL_LAYERS)
    final = (Refresh(call, op.slot, op.layout) for call, op in enumerate(unfinished))
    return Narrowed(repeated, tuple(final), single)


def _written_last(step: Sequence[Op], touched: Sequence[Sequence[Points]]) -> set[int]:
    """The slots that a step writes after their last refresh."""
    slots: set[int] = set()
    for op, every in zip(step, touched, strict=True):
        slots |= {points.slot for points in every if points.writes}
        slots -= {op.slot} if isinstance(op, Refresh) else set()
    return slots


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
