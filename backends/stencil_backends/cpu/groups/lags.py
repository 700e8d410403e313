"""Where a cut across one axis passes through each part of a group.

Left of a cut, all parts can run before anything right of it if each part *lags*: it stops short of
the cut by as much as it depends on what earlier parts do on the right. The same holds for the right
side if each part starts with a *lead*. For `b = f(a[-1], a[1])` and then `a = f(b[-1], b[1])`:

    a:   a a a a . . a a a a        lag -1, lead 1: the dots are the seam, which runs last
    b:   b b b b b b b b b b        lag 0, lead 0
                  ^ the cut

A cut at `c` meets a part at its point `c + lag`, or `c + lead`. A move into layers along the axis
may join its two ends. Those make one more seam, which holds all such moves whole. Where halos
are exchanged, the ends are a *frame* instead: a run of their own, that goes round through the other
ranks. It holds the exchanges and those moves, and has a seam on either side.
"""

from typing import NamedTuple

from stencil_backends.contract.geometry import Span
from stencil_backends.cpu.groups.parts import Access, Memory, Part

BEYOND = 1 << 40
"""As both lag and lead, it puts all of a part into the seam at the ends."""


class Extent(NamedTuple):
    """What the parts so far allow along an axis."""

    start: int
    stop: int
    """Cuts lie between these."""
    has_ends: bool
    """Whether the points beyond those are a seam, or a frame."""
    has_frame: bool
    lag: int
    """How far the last part trails the first."""
    seam: int
    """The greatest width of a seam. Cuts between threads must be as far apart."""
    can_cut: bool


class Lags:
    """Takes parts in the order in which they must seem to run, in constant time each."""

    def __init__(self, axis: int) -> None:
        self._axis = axis
        self._lagging: dict[tuple[Memory, bool], int] = {}
        """For reads and for writes, the first index that is touched right of a lagging cut at 0."""
        self._leading: dict[tuple[Memory, bool], int] = {}
        """The first that is not touched left of a leading one."""
        self._ends: dict[Memory, _Ends] = {}
        self._written: set[Memory] = set()
        self._unplaced: set[Memory] = set()
        self._hull = BEYOND, -BEYOND
        self._inside = dict.fromkeys((False, True), (-BEYOND, BEYOND))
        """What the ends leave, without a frame and with one."""
        self._lag = self._seam = 0
        self._has_ends, self._has_frame, self._can_cut = False, False, True

    def add(self, part: Part) -> tuple[int, int]:
        """Its lag and its lead."""
        axis, name = self._axis, "IJK"[self._axis]
        placed = [(a.memory, a.writes, *at) for a in part.accesses if (at := a.offsets[axis])]
        if part.exchanges:
            self._has_frame |= bool(placed)
        else:
            self._can_cut &= name not in part.coupled and all(map(self._is_placed, part.accesses))
        if not self._can_cut:
            return 0, 0
        if name in part.shifted or part.exchanges:
            self._has_ends |= bool(placed)
            for memory, _, first, last in placed:
                self._ends_of(memory).hold(first, last + part.size[axis], memory.shape[axis])
                self._narrow(memory)
            return BEYOND, BEYOND
        origin = part.origin[axis]
        lag = lead = -origin
        for memory, writes, first, last in placed:
            for earlier in ((memory, True), (memory, False))[: 1 + writes]:
                if earlier in self._lagging:
                    lag = min(lag, self._lagging[earlier] - last)
                    lead = max(lead, self._leading[earlier] - first)
        for memory, writes, first, last in placed:
            key = memory, writes
            self._lagging[key] = min(self._lagging.get(key, BEYOND), lag + first)
            self._leading[key] = max(self._leading.get(key, -BEYOND), lead + last)
            self._ends_of(memory).reach(lag, lead, first, last)
            self._narrow(memory)
        self._hull = min(self._hull[0], origin), max(self._hull[1], origin + part.size[axis])
        self._lag, self._seam = max(self._lag, -origin - lag), max(self._seam, lead - lag)
        return lag, lead

    def extent(self) -> Extent:
        start, stop = _meet(self._hull, self._inside[self._has_frame])
        can_cut = self._can_cut and stop - start > max(1, self._seam * self._has_ends)
        return Extent(start, stop, self._has_ends, self._has_frame, self._lag, self._seam, can_cut)

    def _is_placed(self, access: Access) -> bool:
        """False once an array is both written, and touched at indices that ignore the cut."""
        if access.writes:
            self._written.add(access.memory)
        if access.offsets[self._axis] is None:
            self._unplaced.add(access.memory)
        return not (access.memory in self._written and access.memory in self._unplaced)

    def _ends_of(self, memory: Memory) -> "_Ends":
        return self._ends.get(memory) or self._ends.setdefault(memory, _Ends())

    def _narrow(self, memory: Memory) -> None:
        for framed, span in self._inside.items():
            self._inside[framed] = _meet(span, self._ends[memory].inside(framed))


def _meet(one: Span, other: Span) -> Span:
    return max(one[0], other[0]), min(one[1], other[1])


class _Ends:
    """Keeps all that lies between the ends away from what fills an array's layers."""

    def __init__(self) -> None:
        self._free = -BEYOND, BEYOND
        self._reach = dict.fromkeys((False, True), (BEYOND, -BEYOND))

    def hold(self, start: int, stop: int, length: int) -> None:
        low, high = self._free
        self._free = (max(low, stop), high) if start + stop <= length else (low, min(high, start))

    def reach(self, lag: int, lead: int, first: int, last: int) -> None:
        """What lies between the ends shrinks as parts go by, but grows if they are a frame."""
        for framed, (low, high) in ((False, (lead, lag)), (True, (lag, lead))):
            least, most = self._reach[framed]
            self._reach[framed] = min(least, low + first), max(most, high + last)

    def inside(self, framed: bool) -> Span:
        return self._free[0] - self._reach[framed][0], self._free[1] - self._reach[framed][1]
