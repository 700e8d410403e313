"""Cut a box into tiles: small enough for the cache, and many enough for the threads."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from stencil_backends.config.machine import caches, usable_cores
from stencil_backends.contract.geometry import Triple
from stencil_backends.cpu.footprint import Footprint, Hints

WORK_PER_THREAD = 100_000
"""In additions. Less than this is done before another thread would have woken up."""
ROW_GRAIN = 16
"""Rows are cut at multiples of this, so that vectors stay whole and aligned."""

SHORTEST_ROW = 64
OVERLAP_FACTOR = 8
"""A tile is at least this many times as long as what it computes of its neighbours'."""

_STRIDED_ROW = 64
_LONG_ROW = 1024
"""In bytes. The ends of a shorter one, which cannot be streamed, seldom leave hints a gain."""
_THIN = 2
"""So few rows share too little to be worth keeping temporaries for."""
_THIN_WORK = 10**7
"""In additions. A smaller call would take too long to win back the time of a further build."""


class Tiling(NamedTuple):
    """Each per axis of the footprint's `order`."""

    counts: Triple
    grains: Triple
    largest: Triple

    def planes_in_cache(self, footprint: Footprint, point_bytes: int) -> int:
        """So many of a tile can be computed by themselves, and are then still in the cache."""
        outer, middle, inner = self.largest
        if footprint.order[0] in footprint.coupled or footprint.overlap[0]:
            return outer
        return max(1, caches().near // (4 * middle * inner * point_bytes))


def threads_for(work: int, team: int) -> int:
    return max(1, min(team, work // WORK_PER_THREAD))


@functools.cache
def stream_bytes() -> int:
    """A call that touches more pushes its own results out of this process's share of the caches."""
    return caches().most * usable_cores() * 9 // 8


class HintChoice(NamedTuple):
    first: int = 0
    allowed: int = 0
    """Those that are worth a trial."""


def hints_for(footprint: Footprint, touched: int, row_bytes: int, threads: int) -> HintChoice:
    """A call that touches fewer bytes might gain by streaming too, but the next loses more."""
    if touched > stream_bytes():
        return HintChoice(footprint.hints * (row_bytes >= _LONG_ROW), footprint.hints)
    return HintChoice(0, footprint.hints & Hints.FETCH if touched > threads * caches().near else 0)


def is_thin(footprint: Footprint, domains: Sequence[Triple]) -> bool:
    """Whether temporaries that its rows would share are better computed where they are read."""
    middle = "IJK".index(footprint.order[1])
    return (
        footprint.overlap[1] > 0
        and all(domain[middle] <= _THIN for domain in domains)
        and footprint.cost * sum(map(math.prod, domains)) >= _THIN_WORK
    )


def cut(footprint: Footprint, domain: Triple, threads: int) -> Tiling:
    cutter = _Cutter(footprint, domain)
    if not footprint.whole:
        cutter.fit_rows()
        cutter.fit_cache()
        cutter.feed(threads)
    (a, b, c), (d, e, f) = cutter.counts, cutter.lengths()
    return Tiling((a, b, c), cutter.grains, (d, e, f))


class _Cutter:
    def __init__(self, footprint: Footprint, domain: Triple) -> None:
        self.footprint = footprint
        self.size = [domain["IJK".index(axis)] for axis in footprint.order]
        self.grains = (1, 1, ROW_GRAIN)
        self.most = [
            1 if axis in footprint.coupled else math.ceil(size / grain)
            for axis, size, grain in zip(footprint.order, self.size, self.grains, strict=True)
        ]
        self.counts = [1, 1, 1]

    def lengths(self) -> list[int]:
        return [
            min(size, math.ceil(math.ceil(size / grain) / count) * grain)
            for size, grain, count in zip(self.size, self.grains, self.counts, strict=True)
        ]

    def limit(self, axis: int, length: int) -> None:
        """Make tiles no longer than `length`, if the axis can be cut."""
        grain = self.grains[axis]
        count = math.ceil(math.ceil(self.size[axis] / grain) / max(1, length // grain))
        self.counts[axis] = max(self.counts[axis], min(count, self.most[axis]))

    def halve(self, axis: int, shortest: int) -> bool:
        before, length = self.counts[axis], self.lengths()[axis]
        if length >= 2 * shortest:
            self.limit(axis, math.ceil(length / 2))
        return self.counts[axis] > before

    def shortest(self, axis: int) -> int:
        """A shorter tile would spend too much on what its neighbours compute too."""
        return max(SHORTEST_ROW if axis == 2 else 1, OVERLAP_FACTOR * self.footprint.overlap[axis])

    def fit_rows(self) -> None:
        if self.footprint.widest:
            self.limit(2, self.footprint.widest)
        if self.footprint.strided:  # each point of a row keeps its own cache lines busy
            self.limit(2, _STRIDED_ROW)
            self.limit(1, self.shortest(1))

    def fit_cache(self) -> None:
        near = caches().near
        slabs = (*self.footprint.slabs, *self.footprint.reused)

        def touched() -> int:
            outer, middle, inner = self.lengths()
            return inner * sum(slab.bytes_per_point * slab.rows(outer, middle) for slab in slabs)

        grows_outwards = any(slab.outer[0] for slab in slabs)
        for axis in (0, 1, 2) if grows_outwards else (1, 2):
            while touched() > near and self.halve(axis, self.shortest(axis)):
                pass

    def feed(self, threads: int) -> None:
        """Cut further until all threads have about the same work."""
        for thrifty in (True, False):
            for axis in range(3):
                most = self.most[axis]
                if thrifty:
                    most = min(most, self.size[axis] // self.shortest(axis))
                start = self.counts[axis]
                choices = range(start, max(start, min(most, start + threads)) + 1)
                self.counts[axis] = min((self.waste(axis, n, threads), n) for n in choices)[1]
                if self.waste(axis, self.counts[axis], threads) <= 1:
                    return

    def waste(self, axis: int, count: int, threads: int) -> int:
        """The share of the threads' time that they would stand idle, in steps of 3%."""
        tiles = math.prod(self.counts) // self.counts[axis] * count
        return math.ceil(32 * (1 - tiles / (math.ceil(tiles / threads) * threads)))
