"""The moves of a refresh that one device makes, in all that it stores, after its halos have come.

The periodic layers along a split axis come with the halos. The other axes' moves span them, and so
leave there what copies of their results would.
"""

from dataclasses import replace
from typing import Any

from stencil_backends.contract.geometry import Triple
from stencil_backends.contract.layers import Layers, Move
from stencil_backends.devices.several import Several, common
from stencil_dsl._devices.windows import windows_of
from stencil_dsl._layouts.layout import Layout
from stencil_indices import Periodic


def layers_on(layout: Layout, layers: Layers, part: int) -> Layers:
    assert isinstance(layout.device, Several)
    window = dict(
        zip(layout.axes, windows_of(layout.indices, layout.space)[part].stored, strict=True)
    )
    stored, wrapped = tuple(window.get(axis, (0, 1)) for axis in "IJK"), _wrapped(layout)

    def local(start: Triple, lowest: int | None = None) -> Triple:
        i, j, k = (at - first for at, (first, _) in zip(start, stored, strict=True))
        return (i, j, k) if lowest is None else (max(i, lowest), max(j, lowest), max(k, lowest))

    def cut(move: Move) -> Move | None:
        target = tuple((at, at + n) for at, n in zip(move.target, move.size, strict=True))
        wraps = any(move.target[n] != move.source[n] for n in map("IJK".index, wrapped))
        if (own := common(target, stored)) is None or wraps or _reads_afar(move, wrapped):
            return None
        move = move.within([(a - at, b - at) for (a, b), at in zip(own, move.target, strict=True)])
        addend: Any
        if live := move.live:  # its array lacks the wall's own axis, along which it starts at 0
            addend = live._replace(start=live.start and local(live.start, 0))
        else:
            addend = None if move.addend is None else device.receive(move.addend)
        pivot = move.pivot and move.pivot._replace(source=local(move.pivot.source))
        return replace(
            move, target=local(move.target), source=local(move.source), addend=addend, pivot=pivot
        )

    device = layout.device.devices[part]
    return tuple(filter(None, (tuple(filter(None, map(cut, phase))) for phase in layers)))


def needs_second_exchange(layout: Layout, layers: Layers) -> bool:
    """A live wall's values for a periodic layer lie on the device at the axis's other end."""
    return any(_reads_afar(move, _wrapped(layout)) for phase in layers for move in phase)


def _reads_afar(move: Move, wrapped: str) -> bool:
    return move.live is not None and any(axis in wrapped for axis in move.live.beyond)


def _wrapped(layout: Layout) -> str:
    along = zip("IJK", layout.indices.topology or (), layout.indices.ranks, strict=True)
    return "".join(axis for axis, line, parts in along if parts > 1 and isinstance(line, Periodic))
