"""The work and the bytes that the calls of a group add up to."""

import math
from collections import Counter

from stencil_backends.contract.geometry import NATIVE_ORDER, Triple
from stencil_backends.cpu.groups.parts import Call, Memory


class Tally:
    def __init__(self) -> None:
        self.calls = self.parts = self.exchanges = 0
        self.size = (1, 1, 1)
        """The longest box along each axis."""
        self.work = Counter[Triple]()
        """By the size of the box."""
        self.twice = [0, 0, 0]
        """Along each axis, the work times its overlap."""
        self.orders = Counter[str]()
        self.plain_bytes = 0
        """What each call reads and what it writes, summed over the calls."""
        self.unread_bytes = 0
        """Of those, the outputs that a plain call may stream, but that a tile has to fetch."""
        self.touched_bytes = self.written_bytes = 0
        """With each array counted once."""
        self._most: dict[tuple[Memory, bool], int] = {}

    def add(self, call: Call) -> None:
        if call.exchanges:
            self.exchanges += 1
            return
        moved = Counter[tuple[Memory, bool]]()
        for part in call.parts:
            work = part.cost * math.prod(part.size)
            self.work[part.size] += work
            self.twice = [sum_ + work * n for sum_, n in zip(self.twice, part.overlap, strict=True)]
            i, j, k = map(max, self.size, part.size)
            self.size = i, j, k
            for memory, writes in {access[:2] for access in part.accesses}:
                points = math.prod(map(min, part.size, memory.shape))
                moved[memory, writes] += memory.point_bytes * points
        self.calls += 1
        self.parts += len(call.parts)
        self.orders[call.order] += bool(call.order)
        self.plain_bytes += moved.total()
        for (memory, writes), count in moved.items():
            self.unread_bytes += count * ((memory, False) not in moved)
            self.touched_bytes += self._raise((memory, False), count)
            self.written_bytes += self._raise((memory, True), count * writes)

    @property
    def order(self) -> list[int]:
        """The axes, from the largest stride to the smallest in most calls."""
        order = max(self.orders, key=self.orders.__getitem__, default="") or NATIVE_ORDER
        return ["IJK".index(axis) for axis in order]

    def _raise(self, key: tuple[Memory, bool], count: int) -> int:
        before = self._most.get(key, 0)
        self._most[key] = max(before, count)
        return self._most[key] - before
