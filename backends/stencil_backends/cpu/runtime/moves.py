"""The refresh of a call's layers, in the form that `runtime.c` takes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.contract.arrays import address
from stencil_backends.contract.geometry import Box, Span, Triple
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Workload
from stencil_backends.contract.layers import NO_WALL_VALUES, Layers, Move, WallValues, spatial_view
from stencil_backends.cpu.runtime.structs import sd_move
from stencil_backends.native.structs import bits_of
from stencil_backends.native.variant import Copy

COST = 4
"""Of one element of a layer, in additions."""


class BoundMove(NamedTuple):
    """One component of a `Move` in a particular array, with axes sorted by falling stride."""

    name: str
    move: Move
    target: int
    source: int
    """Addresses."""
    axes: Triple
    size: Triple
    strides: Triple
    dtype: np.dtype[Any]
    values: Any
    """What a live move reads of a wall's array, or `None`."""
    start: Triple = (0, 0, 0)
    """For a move that follows each tile, where in the box its source starts."""

    def within(self, spans: Sequence[Span]) -> "BoundMove":
        """The part at these positions along I, J and K, counted from its first point."""
        move, along = self.move.within(spans), zip(self.axes, self.strides, strict=True)
        skipped = self.dtype.itemsize * sum(spans[axis][0] * stride for axis, stride in along)
        a, b, c = (move.size[axis] for axis in self.axes)
        target, source = self.target + skipped, self.source + skipped
        return self._replace(move=move, target=target, source=source, size=(a, b, c))

    def words(self) -> list[int]:
        move, live, pivot = self.move, self.move.live, 0
        addend, addend_strides, addend_size = 0, [0, 0, 0], 8 if live else 0
        if (values := self.values if live else move.addend) is not None:
            values = np.broadcast_to(values, move.size).transpose(self.axes)
            addend, addend_size = address(values), values.itemsize
            addend_strides = [stride // addend_size for stride in values.strides]
        if move.pivot:
            shift = [move.pivot.source[axis] - move.target[axis] for axis in self.axes]
            pivot = self.target + self.dtype.itemsize * int(np.dot(shift, self.strides))
        return sd_move(
            target=self.target,
            source=self.source,
            addend=addend,
            pivot=pivot,
            size=self.size,
            stride=self.strides,
            addend_stride=addend_strides,
            itemsize=self.dtype.itemsize,
            is_float=self.dtype.kind == "f",
            addend_size=addend_size,
            scalar=live.number if live else 0,
            scale=bits_of(live.scale if live else 1),
            weight=bits_of(move.weight),
            pivot_weight=bits_of(move.pivot.weight if move.pivot else 0),
            axis=self.axes,
            start=self.start,
        )


Phases = list[list[BoundMove]]


def of_array(
    name: str, array: Array, axes: str, layers: Layers, walls: WallValues = NO_WALL_VALUES
) -> Phases:
    view = spatial_view(array, axes)
    return [
        [one for move in phase for one in _bound(name, view, move, walls.of(move))]
        for phase in layers
    ]


def of_call(interface: Interface, work: Workload) -> Phases:
    """The phases of all fields side by side."""
    each = [
        of_array(field.name, work.arrays[field.name], field.axes, work.layers[field.name])
        for field in interface.used_fields
        if field.name in work.layers
    ]
    return [list(itertools.chain(*side)) for side in itertools.zip_longest(*each, fillvalue=())]


def _bound(name: str, view: Array, move: Move, values: Any) -> Iterator[BoundMove]:
    a, b, c = sorted(range(3), key=lambda n: (view.shape[n] > 1, -abs(view.strides[n])))
    size = move.size[a], move.size[b], move.size[c]
    strides = [stride // view.itemsize for stride in view.strides]
    for component in itertools.product(*map(range, view.shape[3:])):
        target, source = (
            address(view) + sum(at * s for at, s in zip(index, view.strides, strict=True))
            for index in ((*move.target, *component), (*move.source, *component))
        )
        along = strides[a], strides[b], strides[c]
        yield BoundMove(name, move, target, source, (a, b, c), size, along, view.dtype, values)


def copies(phases: Phases) -> tuple[Copy | None, ...]:
    """What a static stencil compiles in."""
    return tuple(
        Copy(one.size, one.strides, one.dtype.itemsize) if one.move.addend is None else None
        for one in itertools.chain(*phases)
    )


def work(phases: Phases) -> int:
    return COST * sum(math.prod(one.size) for one in itertools.chain(*phases))


def split_early(phases: Phases, box: Box, solid: Sequence[str]) -> tuple[list[BoundMove], Phases]:
    """What each tile can move out of its own points, and the phases without that.

    Those are first-phase moves out of the box into layers beside it, which no tile reads, in the
    `solid` fields, which have all three axes.
    """
    origins = dict(box.origins)
    early, late = list[BoundMove](), list[BoundMove]()
    for one in phases[0]:
        source, target = (
            [at - origin for at, origin in zip(start, origins[one.name], strict=True)]
            for start in (one.move.source, one.move.target)
        )
        spans = list(zip(source, target, one.move.size, box.domain, strict=True))
        inside = [(max(0, -at), min(size, length - at)) for at, _, size, length in spans]
        if (
            one.name in solid
            and not one.move.pivot
            and all(start < stop for start, stop in inside)
            and any(at + size <= 0 or at >= length for _, at, size, length in spans[:2])
        ):
            a, b, c = (source[axis] + inside[axis][0] for axis in one.axes)
            early.append(one.within(inside)._replace(start=(a, b, c)))
            late += map(one.within, _around(inside, one.move.size))
        else:
            late.append(one)
    return early, [late, *phases[1:]]


def _around(inside: list[Span], size: Triple) -> Iterator[list[Span]]:
    for axis, (start, stop) in enumerate(inside):
        for side in ((0, start), (stop, size[axis])):
            if side[0] < side[1]:
                yield [*inside[:axis], side, *((0, length) for length in size[axis + 1 :])]
