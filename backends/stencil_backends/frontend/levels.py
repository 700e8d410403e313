"""The levels of an interval, and statements that each run on levels of their own."""

import itertools
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound

Body = tuple[ir.Statement, ...]


class Levels(NamedTuple):
    """Bounds are compared as in a box of many levels."""

    start: Bound | ir.Expr
    stop: Bound | ir.Expr

    @property
    def computed(self) -> tuple[ir.Expr, ...]:
        return tuple(end for end in self if not isinstance(end, Bound))

    @property
    def fixed(self) -> "Levels":
        """With the box's end for a bound that may differ at another time or in another column."""
        start = BOTTOM if isinstance(self.start, ir.Ref) else self.start
        return Levels(start, TOP if isinstance(self.stop, ir.Ref) else self.stop)

    @property
    def is_thick(self) -> bool:
        """Whether they grow with the box. Only such have a hull that holds for any box."""
        return not self.computed and [end.from_end for end in self._bounds] == [False, True]

    @property
    def _bounds(self) -> tuple[Bound, Bound]:
        assert isinstance(self.start, Bound) and isinstance(self.stop, Bound)
        return self.start, self.stop

    def hull(self, other: "Levels") -> "Levels":
        starts, stops = zip(self._bounds, other._bounds, strict=True)
        return Levels(min(starts), max(stops))

    def shifted_inside(self, by: int) -> "Levels | None":
        """Those `by` further up, if they are thick and lie in the box."""
        if not self.is_thick:
            return None
        start, stop = (Bound(end.from_end, end.offset + by) for end in self._bounds)
        return Levels(start, stop) if start >= BOTTOM and stop <= TOP else None

    def beyond(self, by: int) -> "Levels":
        """The part from which an offset of `by` leaves the box."""
        (start, stop), edge = self._bounds, Bound(by > 0, -by)
        return Levels(max(start, edge), stop) if by > 0 else Levels(start, min(stop, edge))

    def is_beyond(self, by: int) -> bool:
        return not self.computed and self.beyond(by) == self

    def cut(self, offsets: Iterable[int]) -> tuple[list["Levels"], int]:
        """Pieces that are wholly beyond for each offset, or not at all. And the fewest levels of a
        box in which they do not overlap."""
        if self.computed:
            return [self], 1
        start, stop = self._bounds
        edges = {edge for by in offsets if start < (edge := Bound(by > 0, -by)) < stop}
        ends = [start, *sorted(edges), stop]
        pairs = list(itertools.pairwise(ends))
        gaps = [low.offset - high.offset for low, high in pairs if low.from_end < high.from_end]
        return [Levels(*pair) for pair in pairs], max([1, *gaps]) if edges else 1


EVERY_LEVEL = Levels(BOTTOM, TOP)


@dataclass
class _Group:
    levels: Levels
    body: list[ir.Statement] = field(default_factory=list)
    touched: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    across: set[str] = field(default_factory=set)
    """What it reads on other levels."""


def into_blocks(
    parts: Iterable[tuple[Levels, Body]], fields: Container[str], site: Site
) -> list[ir.Block]:
    """As few `PARALLEL` blocks as keep the order of the statements that depend on each other."""

    def memory(names: set[str]) -> set[str]:
        return {"" if name in fields else name for name in names}  # fields may be one array

    groups: list[_Group] = []
    for levels, body in parts:
        refs, written = list(ir.all_refs(body)), ir.written(body)
        touched, across = memory({r.name for r in refs}), {r.name for r in refs if r.leaves_level}
        home = None
        for group in reversed(groups):
            if group.levels == levels and not (group.written & across or group.across & written):
                home = group
            if home or memory(group.written) & touched or group.touched & memory(written):
                break
        if home is None:
            groups.append(home := _Group(levels))
        home.body += body
        home.touched |= touched
        home.written |= written
        home.across |= across
    return [ir.Block(ir.Order.PARALLEL, *g.levels, tuple(g.body), site) for g in groups]
