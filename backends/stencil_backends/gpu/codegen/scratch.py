"""Find the temporaries that outlive a point, and give them places in global memory."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from stencil_backends.compiler import flat
from stencil_backends.contract import ir, zones
from stencil_backends.contract.dtypes import itemsize
from stencil_backends.contract.geometry import Span
from stencil_backends.gpu.codegen.schedule import Group
from stencil_backends.gpu.scratch import Room, Scratch


def plan_scratch(
    stencil: flat.Flat, groups: Sequence[Group], stored: set[str], order: str
) -> Scratch:
    """A slot is handed on when the last kernel that uses its temporary has been launched."""
    uses = [
        dict.fromkeys(ref.name for ref in _refs(group) if ref.name in stored) for group in groups
    ]
    last_use = {name: number for number, names in enumerate(uses) for name in names}
    slots: list[Room] = []
    slot_of: dict[str, int] = {}
    free: dict[Room, list[int]] = defaultdict(list)
    for number, names in enumerate(uses):
        for name in (name for name in names if name not in slot_of):
            variable = stencil.variables[name]
            slot = Room(variable.axes, itemsize(variable.dtype), math.prod(variable.data_dims))
            if not free[slot]:
                free[slot].append(len(slots))
                slots.append(slot)
            slot_of[name] = free[slot].pop()
        for name in (name for name in names if last_use[name] == number):
            free[slots[slot_of[name]]].append(slot_of[name])
    return Scratch(order, _margins(stencil, stored), tuple(slots), slot_of)


def _refs(group: Group) -> Iterator[ir.Ref]:
    return (ref for stage in group.stages for step in stage.steps for ref, _ in flat.accesses(step))


def lasting(stencil: flat.Flat, groups: Sequence[Group]) -> set[str]:
    """The temporaries that outlive one thread's visit to a point or, without levels, a column."""
    stored: set[str] = set()
    homes: dict[str, tuple[int, int]] = {}
    stages = (stage for group in groups for stage in group.stages)
    for number, stage in enumerate(stages):
        for part, section in enumerate(stage.sections):
            for ref in (ref for step in section.steps for ref, _ in flat.accesses(step)):
                has_levels = "K" in stencil.variables[ref.name].axes
                home = number, part if stage.columns and has_levels else 0
                if (
                    homes.setdefault(ref.name, home) != home
                    or ref.offset != ir.CENTRE
                    or ir.operands(ref)
                    or not (has_levels or stage.columns)
                ):
                    stored.add(ref.name)
    return stored - stencil.field_names


def _margins(stencil: flat.Flat, stored: set[str]) -> tuple[Span, Span, Span]:
    outer = zones.outer_extents(stencil.clips)
    extent, below, above = zones.Extent(), 0, 0
    for section in stencil.sections:
        start, stop, clipped = section.interval
        low = 0 if clipped or start.from_end else min(start.offset, 0)
        high = 0 if clipped or not stop.from_end else max(stop.offset, 0)
        for step in section.steps:
            for ref in (ref for ref, _ in flat.accesses(step) if ref.name in stored):
                i, j, k = ref.offset
                extent = extent.union(zones.outer_extent(zones.shift(step.zone, i, j), outer))
                below, above = min(below, low + k), max(above, high + k)
    return (extent.i_low, extent.i_high), (extent.j_low, extent.j_high), (below, above)
