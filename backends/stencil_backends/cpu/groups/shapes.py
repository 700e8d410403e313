"""Choose a group's tiles and its threads' shares, by a model of what they would cost.

Costs are in additions, like a kernel's. The model only has to rank shapes, and to see when tiles
would gain too little to be worth their risk. No result depends on it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.config.machine import Caches
from stencil_backends.contract.geometry import Triple
from stencil_backends.cpu.groups.lags import Extent
from stencil_backends.cpu.groups.tally import Tally

_BYTE_COST = 3.5
"""Of one that comes from memory into the near cache."""
_THREADS_TO_FILL_THE_BUS, _MOST_CROWDING = 8, 4
"""With more threads, each waits longer for memory."""
_RUN_UP = 2048
"""Each unbroken stretch of memory takes as long as so many bytes more, until it is prefetched."""
_RECENT_CALLS = 2
"""About half of what a call reads was touched by one of so many before it."""
_PLANES = 6
"""So many of a tile must fit, for a call to find again what it has just read."""
_PIECE_COST = 3000
"""Of starting a part on a tile."""
_ROW_OVERLAP = 160
"""Cutting a row costs as much as this many points of overlap."""
_LEAST_GAIN = 0.1
_RISK = 0.1
"""Counts against a tile that needs the far cache, which often gives less than its size promises."""
_WAITING = 0.25
"""The time that ranks are taken to wait for messages, over that of the plain calls."""
_LEAST_CORE = 0.6
"""Over several steps, the share of the points that must be free to run while messages travel."""
_LENGTHS = sorted({n << shift for n in (2, 3) for shift in range(24)} | {1})


class Shape(NamedTuple):
    """Along I, J and K."""

    runs: Triple
    """How many threads share the axis."""
    bands: tuple[int | None, ...]
    """The length of a tile, or `None` along an axis that is not cut at all."""
    waste: float
    """The time that is not arithmetic, over that of the plain calls."""
    pays: bool


def fits(count: int, threads: int, caches: Caches) -> bool:
    """Whether so many bytes stay in the near caches anyway."""
    return count <= threads * caches.near


def best_shape(
    tally: Tally, extents: Sequence[Extent], steps: int, threads: int, caches: Caches
) -> Shape:
    """The tally and the extents are those of `steps` steps, and some axis can be cut."""
    work, order = tally.work.total(), tally.order
    twice = [n + work * _ROW_OVERLAP * (axis == order[2]) for axis, n in enumerate(tally.twice)]
    busiest, runs = min(
        (_busiest(tally, extents, twice, runs), [runs[axis] for axis in reversed(order)], runs)
        for runs in sharings(extents, threads)
    )[::2]
    axes = [_Axis(extents[n], tally.size[n], runs[n], place) for place, n in enumerate(order)]
    cost: Any = busiest * threads + _PIECE_COST * tally.parts * math.prod(a.pieces for a in axes)
    cost = cost + sum(twice[n] / 2 * a.further_cuts for n, a in zip(order, axes, strict=True))
    plain, core = float(work), math.prod(1 - a.frame_share - a.frame_seam_share for a in axes)
    crowding = min(_MOST_CROWDING, max(1, threads / _THREADS_TO_FILL_THE_BUS))
    near_cost, far_cost = _BYTE_COST * caches.far_price, _BYTE_COST * (1 - caches.far_price)
    # A wide seam costs little until it outgrows all the caches.
    levels = (near_cost, caches.near, math.inf), (far_cost * crowding, caches.far, caches.most)
    for byte_cost, size, seam_room in levels:
        if tally.touched_bytes > threads * size:
            plain += byte_cost * tally.plain_bytes
            cost = cost + byte_cost * _inflow(tally, axes, steps, size, seam_room)
    if tally.exchanges:  # each needs a few tiles to hide behind
        waiting, tiles = _WAITING * plain, math.prod(axis.bands for axis in axes)
        plain += waiting
        cost = cost + waiting * np.maximum(0, 1 - tiles / (4 * tally.exchanges))
    tile_bytes = tally.touched_bytes * math.prod(axis.length / axis.size for axis in axes)
    best = np.unravel_index(np.argmin(cost * (1 + _RISK * (tile_bytes > caches.near))), cost.shape)
    bands = {n: axis.band(int(at)) for n, axis, at in zip(order, axes, best, strict=True)}
    waste = (cost[best] - work) / (plain - work) if plain > work else math.inf
    pays = bool(cost[best] < (1 - _LEAST_GAIN) * plain) and (steps == 1 or core >= _LEAST_CORE)
    return Shape(runs, (bands[0], bands[1], bands[2]), waste, pays)


def sharings(extents: Sequence[Extent], threads: int) -> Iterator[Triple]:
    """The ways to lay at most `threads` out on a grid that leave room for the seams."""
    most = [(e.stop - e.start) // max(e.seam, 1) if e.can_cut else 1 for e in extents]

    def counts(axis: int, left: int) -> set[int]:
        return {max(1, min(most[axis], left // n)) for n in range(1, left + 1)}

    for i in counts(0, threads):
        for j in counts(1, threads // i):
            yield i, j, max(counts(2, threads // (i * j)))


def _busiest(tally: Tally, extents: Sequence[Extent], twice: Sequence[int], runs: Triple) -> float:
    """The work of the busiest thread. A small box may fall to few, and a seam is fetched again."""
    shares = [math.ceil(size / count) for size, count in zip(tally.size, runs, strict=True)]
    own = sum(
        work * math.prod(min(1, share / n) for share, n in zip(shares, size, strict=True))
        for size, work in tally.work.items()
    )
    again = tally.touched_bytes * _BYTE_COST
    cuts = sum(
        (count - 1) / size * (work + again * extent.seam)
        for count, size, work, extent in zip(runs, tally.size, twice, extents, strict=True)
    )
    return own + cuts / math.prod(runs)


class _Axis:
    """Every length of tile that is tried along an axis, in arrays that broadcast with others'."""

    def __init__(self, extent: Extent, size: int, runs: int, place: int) -> None:
        self.size, self.run = size, math.ceil(size / runs)
        shorter = [n for n in _LENGTHS if n < self.run and extent.can_cut]
        self.length = np.array([*shorter, self.run]).reshape(-1, *[1] * (2 - place))
        banded = self.length < self.run
        self._is_cut = banded | (runs > 1 or extent.has_frame)
        self.lag = extent.lag * banded
        self.bands = bands = np.ceil(self.run / self.length)
        ends = (extent.has_ends + extent.has_frame) * self._is_cut
        self.pieces = runs * bands + runs - 1 + 2 * ends
        self.further_cuts = (runs * (bands - 1) + 2 * ends) / size
        """For each point, beyond those between threads."""
        self.end_share = extent.seam * ends / size
        self.seam = extent.seam
        self.seam_share = (runs - 1 + ends) * extent.seam / 2 / size
        """Of the work. A seam widens from nothing as the parts go by."""
        self.frame_seam_share = extent.has_frame * extent.seam / size
        self.frame_share = extent.has_frame * max(
            0, 1 - (extent.stop - extent.start + extent.seam / 2) / size
        )

    def band(self, choice: int) -> int | None:
        return int(self.length.flat[choice]) if self._is_cut.flat[choice] else None


def _inflow(tally: Tally, axes: Sequence[_Axis], steps: int, room: int, seam_room: float) -> Any:
    """The bytes that enter or leave a cache, with those that stand for the run-ups."""
    outer, middle, inner = axes
    point_bytes = tally.touched_bytes / math.prod(tally.size)
    call_bytes = tally.plain_bytes / tally.calls / math.prod(tally.size)

    def kept_of(count: Any, room: float = room) -> Any:
        return np.minimum(1, room / np.maximum(count, 1)) ** 2

    def kept_in(points: Any, room: float) -> Any:
        recent = kept_of(points * call_bytes * _RECENT_CALLS, room)
        return np.maximum(kept_of(points * point_bytes, room), recent / 2)

    # If tiles stay in the cache, each point comes once. But as the parts go by, a tile slides back
    # by the lags, onto points of earlier tiles. What was touched since may have pushed those out.
    times: Any = 1 + sum(axis.end_share for axis in axes)
    for n, axis in enumerate(axes):
        since = [*(a.length + a.lag for a in axes[: n + 1]), *(a.run for a in axes[n + 1 :])]
        lost = 1 - kept_of(1.5 * point_bytes * math.prod(since))
        times = times + lost * axis.lag / axis.length
    least = np.minimum(times * (tally.touched_bytes + tally.written_bytes), 1.5 * tally.plain_bytes)
    # If they do not, it is as for the plain calls, or worse if even a few planes are too much.
    planes = min(_PLANES, outer.size) * call_bytes * middle.length * inner.length
    most = np.maximum(least, (tally.plain_bytes + tally.unread_bytes) * (2 - kept_of(planes)))
    sides = [axis.length + axis.lag / (2 * steps) for axis in axes]
    kept = kept_in(points := math.prod(sides), room)
    for axis, side in zip(axes, sides, strict=True):  # a seam is one tile, however wide it grows
        in_seams = kept_in(points / side * axis.seam, seam_room)
        kept = kept - axis.seam_share * np.maximum(0, kept - in_seams)
    frame = sum(axis.frame_share for axis in axes)
    kept = kept * (1 - frame * (frame * tally.touched_bytes > room))
    unbroken = 8 * np.where(inner.length < inner.size, inner.length, inner.size * middle.length)
    return (kept * least + (1 - kept) * most) * (1 + _RUN_UP / unbroken)
