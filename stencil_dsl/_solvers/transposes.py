"""Moves an array from one split over the ranks to another, in one all-to-all."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from stencil_backends.contract.arrays import device_of, on_device
from stencil_backends.contract.kernel import Array
from stencil_dsl._mpi.collectives import private_comm, wait
from stencil_dsl._solvers.blocks import Block
from stencil_dsl._solvers.splits import Split
from stencil_indices import Indices


class Transpose:
    """It needs no memory but the two flat arrays in which the values lie before and after."""

    def __init__(self, indices: Indices, shape: Sequence[int], before: Split, after: Split) -> None:
        self._indices = indices
        self._before = list(_overlaps(shape, before, indices.rank, after))
        self._after = list(_overlaps(shape, after, indices.rank, before))

    def forward(self, source: Array, target: Array, rooms: tuple[Array, Array]) -> None:
        """`source` may lie in the first of `rooms`, and `target` in the second."""
        self._move(source, self._before, target, self._after, *rooms)

    def backward(self, source: Array, target: Array, rooms: tuple[Array, Array]) -> None:
        self._move(source, self._after, target, self._before, *rooms)

    def _move(
        self,
        source: Array,
        sends: Sequence[Block],
        target: Array,
        receives: Sequence[Block],
        source_room: Array,
        target_room: Array,
    ) -> None:
        outbox, inbox = target_room[: source.size], source_room[: target.size]
        for block, packed in _packed(sends, outbox):
            packed[...] = source[block]
        arrived = inbox if device_of(inbox) is None else np.empty(inbox.size, inbox.dtype)
        sent = on_device(outbox, None), _counts(sends)
        wait([private_comm(self._indices).Ialltoallv(sent, (arrived, _counts(receives)))])
        if arrived is not inbox and inbox.size:
            inbox.set(arrived)
        for block, packed in _packed(receives, inbox):
            target[block] = packed


def _overlaps(shape: Sequence[int], own: Split, rank: int, other: Split) -> Iterator[Block]:
    """For each rank, the block of this rank's part in `own` that it has in `other`."""
    mine = own.spans(shape, rank)
    for peer in range(math.prod(own.ranks)):
        yield tuple(
            slice(*(min(max(end, start), stop) - start for end in theirs))
            for (start, stop), theirs in zip(mine, other.spans(shape, peer), strict=True)
        )


def _shape(block: Block) -> tuple[int, ...]:
    return tuple(run.stop - run.start for run in block)


def _counts(blocks: Sequence[Block]) -> list[int]:
    return [math.prod(_shape(block)) for block in blocks]


def _packed(blocks: Sequence[Block], room: Array) -> Iterator[tuple[Block, Array]]:
    """Each block that has points, and its place when all lie in a row."""
    start = 0
    for block, count in zip(blocks, _counts(blocks), strict=True):
        if count:
            yield block, room[start : start + count].reshape(_shape(block))
        start += count
