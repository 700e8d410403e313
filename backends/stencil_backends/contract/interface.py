"""What a caller must know of a built stencil to check a call. Stored with the cache entry."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from stencil_backends.contract.errors import Notice
from stencil_backends.contract.geometry import Bound, Box, Span
from stencil_backends.contract.zones import Clip, Zone, evaluate, evaluate_clips, hull

Spans: TypeAlias = tuple[Span, Span, Span]


class Reach(NamedTuple):
    """Points of a field that some statements read or write."""

    writes: bool
    zone: Zone
    start: Bound
    stop: Bound
    k_offset: int | None
    """`None` if the level is computed, in which case it is kept inside the array at run time."""
    guard: Span | None = None
    """The levels to which conditions on `K` keep it."""


@dataclass(frozen=True)
class FieldUse:
    name: str
    dtype: str
    axes: str
    data_dims: tuple[int, ...]
    reaches: tuple[Reach, ...]
    staggered: str = ""

    @cached_property
    def read(self) -> bool:
        return any(not reach.writes for reach in self.reaches)

    @cached_property
    def written(self) -> bool:
        return any(reach.writes for reach in self.reaches)


class ScalarUse(NamedTuple):
    name: str
    dtype: str
    used: bool


class Touched(NamedTuple):
    """Bounds of the points that a box reads and writes in a field, from the box's first point.

    `None` where there are none. Spans along axes that the field lacks mean nothing.
    """

    read: Spans | None
    written: Spans | None
    any_level: bool
    """Whether some level is computed. Such accesses add no K span, and nor do those that a guard
    keeps from every level of the box: it is (0, 0) if there are no others."""


@dataclass(frozen=True)
class Interface:
    name: str
    fields: tuple[FieldUse, ...]
    scalars: tuple[ScalarUse, ...]
    clips: tuple[Clip, ...]
    uses_regions: bool
    """Whether the result depends on where the box ends in I and J."""
    uses_levels: bool
    """Whether the result depends on where the box ends in K."""
    notices: tuple[Notice, ...]
    reread: tuple[str, ...] = ()
    """The fields that are read at an offset in I or J after they were written."""
    may_drop_writes: bool = False
    """Whether it writes at a computed index."""
    min_levels: int = 1
    """The fewest levels that a box may have. Only gt4py's backends, and a stencil with vertical
    extents, ask for more than one."""
    located: bool = False
    as_written: "Interface | None" = None
    """With the branches that constants rule out, if there are any. gt4py counts those."""

    @property
    def staggered(self) -> dict[str, str] | None:
        """For a located stencil, the axes along which each used field lies between its points."""
        return {use.name: use.staggered for use in self.used_fields} if self.located else None

    @cached_property
    def used_fields(self) -> tuple[FieldUse, ...]:
        return tuple(field for field in self.fields if field.reaches)

    @cached_property
    def used_scalars(self) -> tuple[ScalarUse, ...]:
        return tuple(scalar for scalar in self.scalars if scalar.used)

    def touched(self, box: Box, *, guarded: bool = True) -> dict[str, Touched]:
        """What `box` touches of each used field. Its origins play no part."""
        ni, nj, nk = box.domain
        whole = ((0, ni), (0, nj))
        areas = evaluate_clips(self.clips, whole, box.frame or whole)
        result = {}
        for field in self.used_fields:
            planes: tuple[list[tuple[Span, Span]], ...] = ([], [])
            levels: tuple[list[Span], ...] = ([], [])
            any_level = False
            for reach in field.reaches:
                plane = evaluate(reach.zone, areas)
                start = max(reach.start.within((0, nk)), 0)
                stop = min(reach.stop.within((0, nk)), nk)
                if plane is None or start >= stop:
                    continue
                planes[reach.writes].append(plane)
                if reach.guard and guarded:
                    start, stop = max(start, reach.guard[0]), min(stop, reach.guard[1])
                if reach.k_offset is None:
                    any_level = True
                elif start < stop:
                    levels[reach.writes].append((start + reach.k_offset, stop + reach.k_offset))
            read, written = map(_bounds, planes, levels)
            result[field.name] = Touched(read, written, any_level)
        return result


def _bounds(planes: list[tuple[Span, Span]], levels: list[Span]) -> Spans | None:
    if not planes:
        return None
    return hull(p[0] for p in planes), hull(p[1] for p in planes), hull(levels or [(0, 0)])
