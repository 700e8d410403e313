"""The pass from a call's ops on spread arrays to ops on their parts.

    compute a; refresh a    ->    each device computes its rim; send a
                                  each computes its inside; wait; each moves a's layers

Copies of a point are made equal after every write, whether a refresh follows or not.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from stencil_backends.contract.geometry import Box
from stencil_backends.contract.kernel import Kernel
from stencil_backends.steps.ops import Compute, MoveLayers, OnPart, Op, Send, Wait
from stencil_dsl._devices.exchange import DeviceExchange
from stencil_dsl._devices.layers import layers_on, needs_second_exchange
from stencil_dsl._devices.shares import SplitCompute, share_of
from stencil_dsl._layouts.layout import Layout


def split(
    call: int,
    compute: SplitCompute | None,
    refreshed: Mapping[int, Layout],
    moves: Sequence[MoveLayers],
) -> Iterator[Op]:
    """`refreshed` are by slot, and `moves` are theirs, as for one device."""
    changed, inside = dict(refreshed), list[Op]()
    if compute is not None:
        kernel, count = compute.kernel, len(compute.indices.devices or ())
        uses = zip(kernel.interface.used_fields, compute.slots, compute.layouts, strict=True)
        changed |= {slot: layout for use, slot, layout in uses if use.written and layout}
        for part, share in enumerate(map(functools.partial(share_of, compute), range(count))):
            # A static stencil has the sizes of the larger share compiled in.
            yield from _on_part(
                compute, part, kernel.general if share.inside else kernel, share.rim
            )
            inside += _on_part(compute, part, kernel, share.inside)
    yield from _exchanging(call, changed, refreshed, inside)
    for op in moves:
        layout = refreshed[op.slot]
        for part in range(len(layout.indices.devices or ())):
            if own := layers_on(layout, op.layers, part):
                yield OnPart(call, part, replace(op, layers=own))
    slots = (op.slot for op in moves if needs_second_exchange(refreshed[op.slot], op.layers))
    late = {slot: refreshed[slot] for slot in slots}
    yield from _exchanging(call, late, late, ())


def _on_part(op: SplitCompute, part: int, kernel: Kernel, boxes: tuple[Box, ...]) -> Iterator[Op]:
    shared = "".join(axis for axis, parts in zip("IJK", op.indices.ranks, strict=True) if parts > 1)
    if boxes:
        yield OnPart(op.call, part, Compute(op.call, kernel, op.slots, op.scalars, boxes, shared))


def _exchanging(
    call: int, layouts: Mapping[int, Layout], wrapped: Mapping[int, Layout], meanwhile: Sequence[Op]
) -> list[Op]:
    transport = DeviceExchange([*layouts.values()], [slot in wrapped for slot in layouts])
    send = Send(call, tuple(layouts), tuple(own.axes for own in layouts.values()), transport)
    return [send, *meanwhile, Wait(call, send)] if transport else [*meanwhile]
