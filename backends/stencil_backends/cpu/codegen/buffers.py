"""Give each temporary as little memory as the schedule allows.

One that lives in a single stage is a local variable. One that lives in a single pass keeps only the
rows or planes between its first and its last access. Any other holds the whole tile.
"""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.contract import ir, zones
from stencil_backends.cpu.codegen.schedule import Schedule, along


class Window(NamedTuple):
    """How much of one axis a buffer holds."""

    below: int
    above: int
    """How far beyond the tile it is reached."""
    ring: int | None
    """How many positions it keeps, reusing them in turn; `None` for all."""


class Buffer(NamedTuple):
    dtype: str
    """As it is stored."""
    windows: tuple[Window, Window, Window]
    """Along the outer, the middle and the inner axis."""
    components: int
    slot: int | None
    """For a single row, its number among the rows that temporaries share in turn."""


@dataclass
class _Life:
    stages: list[tuple[int, int]] = field(default_factory=list)
    positions: tuple[set[int], set[int]] = field(default_factory=lambda: (set(), set()))
    reach: list[list[int]] = field(default_factory=lambda: [[0, 0], [0, 0], [0, 0]])
    pointwise: bool = True
    any_level: bool = False


def plan_buffers(stencil: flat.Flat, schedule: Schedule) -> dict[str, Buffer]:
    """The temporaries that need memory. The others are local variables."""
    # Masks as wide as the numbers that they select among keep a loop's vectors of one length.
    widest = any(variable.dtype in ("float64", "int64") for variable in stencil.fields)
    mask_type = "int64" if widest else "int32"
    buffers = {}
    slots = _Slots()
    for name, life in _lives(stencil, schedule).items():
        variable = stencil.variables[name]
        if life.stages[0] == life.stages[-1] and life.pointwise and "K" in variable.axes:
            continue
        dtype = mask_type if variable.dtype == "bool" else variable.dtype
        windows = _windows(life, variable, schedule.order)
        is_row = windows[0].ring == windows[1].ring == 1 and not variable.data_dims
        slot = slots.take(dtype, life.stages[0], life.stages[-1]) if is_row else None
        buffers[name] = Buffer(dtype, windows, math.prod(variable.data_dims), slot)
    return buffers


def _lives(stencil: flat.Flat, schedule: Schedule) -> dict[str, _Life]:
    """In the order of their first access."""
    outer = zones.outer_extents(stencil.clips)
    lives: dict[str, _Life] = defaultdict(_Life)
    for number, (direction, stages) in enumerate(schedule.passes):
        for position, stage in enumerate(stages):
            where = stage.placement
            extent = zones.outer_extent(where.zone, outer)
            start, stop, clipped = where.interval
            levels = (0, 0) if clipped else (start.offset, stop.offset)
            spans = {"I": extent[:2], "J": extent[2:], "K": levels}
            for ref, _ in stage.accesses():
                if ref.name in stencil.field_names:
                    continue
                life = lives[ref.name]
                life.stages.append((number, position))
                life.pointwise &= ref.offset == ir.CENTRE and not ir.operands(ref)
                life.any_level |= ref.level is not None
                life.positions[0].add(where.lead[0] + direction * along(ref, schedule.order[0]))
                life.positions[1].add(where.lead[1] + along(ref, schedule.order[1]))
                for axis, reach in zip(schedule.order, life.reach, strict=True):
                    reach[0] = max(reach[0], -spans[axis][0] - along(ref, axis))
                    reach[1] = max(reach[1], spans[axis][1] + along(ref, axis))
    return lives


def _windows(life: _Life, variable: ir.Variable, order: str) -> tuple[Window, Window, Window]:
    """Once one axis keeps more than one position, all axes inside it are kept whole."""
    narrow = life.stages[0][0] == life.stages[-1][0]
    rings: list[int | None] = []
    for axis, positions in zip(order, life.positions, strict=False):
        if axis not in variable.axes:
            rings.append(1)
            narrow = False
        elif narrow and not (axis == "K" and life.any_level):
            rings.append(max(positions) - min(positions) + 1)
            narrow = rings[-1] == 1
        else:
            rings.append(None)
            narrow = False
    outer, middle, inner = (
        Window(below, above, ring)
        for (below, above), ring in zip(life.reach, [*rings, None], strict=True)
    )
    return outer, middle, inner


class _Slots:
    """Rows, each of which is free again after the last stage that uses its temporary."""

    def __init__(self) -> None:
        self.count = 0
        self.busy: dict[str, list[tuple[tuple[int, int], int]]] = defaultdict(list)

    def take(self, dtype: str, first: tuple[int, int], last: tuple[int, int]) -> int:
        busy = self.busy[dtype]
        if busy and busy[0][0] < first:
            slot = heapq.heappop(busy)[1]
        else:
            slot, self.count = self.count, self.count + 1
        heapq.heappush(busy, (last, slot))
        return slot
