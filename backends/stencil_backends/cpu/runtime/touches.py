"""From bound calls to the plain data that groups are made of."""

import itertools
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

from stencil_backends.contract.arrays import address, may_overlap, share_memory
from stencil_backends.contract.geometry import Box, Points, Triple
from stencil_backends.contract.kernel import Array
from stencil_backends.contract.layers import Move, spatial_view
from stencil_backends.cpu.footprint import Footprint
from stencil_backends.cpu.groups.parts import Access, Call, Memory, Offsets, Part
from stencil_backends.cpu.runtime import moves
from stencil_backends.cpu.runtime.calls import TeamCall, TeamWork

_MOST_SUSPECTS = 64
"""More arrays whose bounds overlap are taken to share memory, since each pair takes a test."""


class Touches:
    """The calls of a chain, with the arrays that each was bound to."""

    def __init__(self, calls: Sequence[TeamCall], arrays: Sequence[Sequence[Array]]) -> None:
        self._chain = calls
        self._memories: dict[Hashable, Memory] = {}
        self._arrays: list[Array] = []
        self._named = {
            call: {
                name: self._memory(array, axes)
                for (name, axes), array in zip(_axes(call.work).items(), own, strict=True)
            }
            for call, own in dict(zip(calls, arrays, strict=True)).items()
        }

    @property
    def total_bytes(self) -> int:
        return sum(array.nbytes for array in self._arrays)

    def calls(self) -> list[Call]:
        calls = {call: _described(call.work, named) for call, named in self._named.items()}
        accesses = (a for call in calls.values() for part in call.parts for a in part.accesses)
        tangled = self._tangled({access.memory.number for access in accesses if access.writes})
        for call, named in self._named.items():
            for name in (name for name, memory in named.items() if memory.number in tangled):
                what = f"'{name}'" if call.work.manifest else "a field"
                reason = f"{what} overlaps a different view of its memory"
                calls[call] = calls[call]._replace(barrier=reason)
        return [calls[call] for call in self._chain]

    def _memory(self, array: Array, axes: str) -> Memory:
        key = address(array), array.shape, array.strides, array.itemsize, axes
        if key not in self._memories:
            i, j, k, *components = spatial_view(array, axes).shape
            point_bytes = array.itemsize * math.prod(components)
            self._memories[key] = Memory(len(self._arrays), (i, j, k), point_bytes)
            self._arrays.append(array)
        return self._memories[key]

    def _tangled(self, written: set[int]) -> set[int]:
        """Of two views of written memory, the one that fewer calls use."""
        suspects = may_overlap(self._arrays)
        if len(suspects) > _MOST_SUSPECTS:
            return suspects if suspects & written else set()
        uses = Counter(each.number for named in self._named.values() for each in named.values())
        return {
            min(pair, key=uses.__getitem__)
            for pair in itertools.combinations(sorted(suspects), 2)
            if written.intersection(pair) and share_memory(*(self._arrays[n] for n in pair))
        }


def _axes(work: TeamWork) -> dict[str, str]:
    if work.manifest is None:
        return {str(position): axes for position, axes in enumerate(work.axes)}
    return {use.name: use.axes for use in work.manifest.interface.used_fields}


def _described(work: TeamWork, named: Mapping[str, Memory]) -> Call:
    if work.messages:
        halos = work.messages.halos
        accesses = (_halo(box, named[str(box.slot)], halos.axes[box.slot]) for box in halos.boxes)
        return Call((Part((1, 1, 1), (0, 0, 0), tuple(accesses), 0, exchanges=True),))
    axes = _axes(work)
    moved = tuple(_move(one.move, one.name, named, axes) for one in work.moves)
    if work.code is None:
        return Call(moved, barrier=work.barrier)
    if work.manifest and work.manifest.faults:
        return Call((), barrier="a write to a computed index may fail")
    if (footprint := work.code.footprint).whole:
        return Call((), barrier="it was compiled for one small box")
    boxes = tuple(_box(footprint, tiled.box, named, axes) for tiled in work.boxes)
    return Call(boxes + moved, footprint.order)


def _halo(box: Points, memory: Memory, axes: str) -> Access:
    """It counts as lying at the end of I or of J, whichever it reaches less far from."""
    along = {n: span for n, span in zip(map("IJK".index, axes), box.spans, strict=False) if span}

    def depth(axis: int) -> float:
        (start, stop), length = along[axis], memory.shape[axis]
        return min(stop, length - start) / length

    end = min((axis for axis in (1, 0) if axis in along), key=depth)
    offsets = ((along[n][0], along[n][1] - 1) if n == end else None for n in range(3))
    return Access(memory, box.writes, tuple(offsets))


def _move(move: Move, name: str, named: Mapping[str, Memory], axes: Mapping[str, str]) -> Part:
    def access(name: str, writes: bool, first: Triple) -> Access:
        return Access(named[name], writes, _offsets(axes[name], first, [(0, 0)] * 3))

    accesses = [access(name, True, move.target), access(name, False, move.source)]
    along = zip("IJK", move.target, move.source, strict=True)
    shifted = "".join(axis for axis, target, source in along if target != source)
    if move.pivot:
        accesses.append(access(name, False, move.pivot.source))
    if (live := move.live) and live.start:
        accesses.append(access(str(1 + live.number), False, live.start))
        shifted += live.beyond
    return Part(move.size, move.target, tuple(accesses), moves.COST, shifted=shifted)


def _box(
    footprint: Footprint, box: Box, named: Mapping[str, Memory], axes: Mapping[str, str]
) -> Part:
    origins = dict(box.origins)
    accesses = tuple(
        Access(named[name], writes, _offsets(axes[name], origins[name], offsets))
        for name, writes, offsets in footprint.reaches
    )
    written = {name for name, writes, _ in footprint.reaches if writes}
    first = next((name for name in axes if name in written), next(iter(axes), None))
    i, j, k = (footprint.overlap[footprint.order.index(axis)] for axis in "IJK")
    origin = origins[first] if first else (0, 0, 0)
    return Part(box.domain, origin, accesses, footprint.cost, (i, j, k), footprint.coupled)


def _offsets(axes: str, origin: Triple, reach: Sequence[Offsets]) -> tuple[Offsets, ...]:
    return tuple(
        (at + own[0], at + own[1]) if own and axis in axes else None
        for axis, at, own in zip("IJK", origin, reach, strict=True)
    )
