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
from stencil_backends.native.job import Manifest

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
    moved = tuple(_move(one.move, named[one.name], axes[one.name]) for one in work.moves)
    if (manifest := work.manifest) is None:
        return Call(moved)
    if manifest.faults:
        return Call((), barrier="a write to a computed index may fail")
    if manifest.details.whole:
        return Call((), barrier="it was compiled for one small box")
    boxes = tuple(_box(manifest, tiled.box, named, axes) for tiled in work.boxes)
    return Call(boxes + moved, manifest.details.order)


def _halo(box: Points, memory: Memory, axes: str) -> Access:
    """It counts as lying at the end of I or of J, whichever it reaches less far from."""
    along = {n: span for n, span in zip(map("IJK".index, axes), box.spans, strict=False) if span}

    def depth(axis: int) -> float:
        (start, stop), length = along[axis], memory.shape[axis]
        return min(stop, length - start) / length

    end = min((axis for axis in (1, 0) if axis in along), key=depth)
    offsets = ((along[n][0], along[n][1] - 1) if n == end else None for n in range(3))
    return Access(memory, box.writes, tuple(offsets))


def _move(move: Move, memory: Memory, axes: str) -> Part:
    def access(writes: bool, first: Triple) -> Access:
        along = zip("IJK", first, strict=True)
        return Access(memory, writes, tuple((n, n) if axis in axes else None for axis, n in along))

    accesses = access(True, move.target), access(False, move.source)
    along = zip("IJK", move.target, move.source, strict=True)
    shifted = "".join(axis for axis, target, source in along if target != source)
    return Part(move.size, move.target, accesses, moves.COST, shifted=shifted)


def _box(
    manifest: Manifest[Footprint], box: Box, named: Mapping[str, Memory], axes: Mapping[str, str]
) -> Part:
    interface, footprint, origins = manifest.interface, manifest.details, dict(box.origins)
    accesses = tuple(
        Access(named[name], writes, _offsets(axes[name], origins[name], offsets))
        for name, writes, offsets in footprint.reaches
    )
    first = next((use.name for use in interface.used_fields if use.written), None)
    i, j, k = (footprint.overlap[footprint.order.index(axis)] for axis in "IJK")
    origin = origins[first] if first else (0, 0, 0)
    return Part(box.domain, origin, accesses, footprint.cost, (i, j, k), footprint.coupled)


def _offsets(axes: str, origin: Triple, reach: Sequence[Offsets]) -> tuple[Offsets, ...]:
    return tuple(
        (at + own[0], at + own[1]) if own and axis in axes else None
        for axis, at, own in zip("IJK", origin, reach, strict=True)
    )
