"""Everything that is decided about one variant of a kernel before any text is written."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import reduce

from stencil_backends import compiler
from stencil_backends.compiler import flat
from stencil_backends.compiler.cost import cost
from stencil_backends.compiler.hazards import coupling
from stencil_backends.contract import ir, zones
from stencil_backends.contract.dtypes import itemsize
from stencil_backends.cpu.codegen.addressing import Memory
from stencil_backends.cpu.codegen.buffers import Buffer, Window, plan_buffers
from stencil_backends.cpu.codegen.schedule import schedule
from stencil_backends.cpu.codegen.traffic import plan_traffic
from stencil_backends.cpu.footprint import Footprint, Slab, TileReach
from stencil_backends.cpu.tiling import threads_for
from stencil_backends.native.printer import Names
from stencil_backends.native.variant import Variant

_RECOMPUTE_BUDGET, _THIN_BUDGET = 16, 64
_WIDE_ROW, _FEW_ROWS, _NARROW_ROW = 1024, 48, 64
"""Row buffers should stay in the nearer caches, but memory prefers long rows."""
_FIELD_COST = 5
"""Of bringing one element into a register, in additions."""


class Blueprint:
    def __init__(self, stencil: ir.Stencil, variant: Variant) -> None:
        self.variant = variant
        budget = _THIN_BUDGET if variant.thin else _RECOMPUTE_BUDGET
        self.interface, self.stencil = compiler.lower(stencil, variant.aliases, budget)
        self.schedule = schedule(self.stencil, variant.order)
        self.order = self.schedule.order
        self.stages = [stage for _, stage in self.schedule.stages()]
        axes = zip("IJK", coupling(self.stencil), strict=True)
        self.coupled = "".join(axis for axis, is_coupled in axes if is_coupled)
        self.traffic = plan_traffic(self.stencil, self.schedule, variant)
        buffers = plan_buffers(self.stencil, self.schedule)
        self.row_slots = len({buffer.slot for buffer in buffers.values()} - {None})
        # Wider types come first in scratch memory, which keeps all of them aligned.
        slabs = ((name, buffer) for name, buffer in buffers.items() if buffer.slot is None)
        self.slabs = dict(sorted(slabs, key=lambda slab: -itemsize(slab[1].dtype)))
        work = sum(1 + cost(op.value) for stage in self.stages for op in flat.ops(stage.steps))
        self.cost = work + _FIELD_COST * len(self.interface.used_fields)
        domain = variant.fixed.boxes[0].domain if variant.fixed and variant.fixed.boxes else None
        is_small = domain and threads_for(math.prod(domain) * self.cost, team=2) == 1
        self.whole = domain if is_small else None
        """The box of a static stencil that is too small for threads, and so is a single tile."""
        self.refresh = variant.fixed.refresh if variant.fixed and self.whole else None
        self.memory = Memory(self.stencil, self.order, variant, buffers, self._widest(), Names())

    def _widest(self) -> int | None:
        if self.whole:
            return self.whole["IJK".index(self.order[2])]
        rings = (buffer.windows[:2] for buffer in self.slabs.values())
        rows = self.row_slots + sum(middle.ring or 0 for outer, middle in rings if outer.ring == 1)
        if self.order[2] in self.coupled or not rows:
            return None
        return _WIDE_ROW if rows <= _FEW_ROWS else _NARROW_ROW

    def _reaches(self, outer: list[zones.Extent]) -> Iterator[TileReach]:
        found = defaultdict(set)
        for stage in self.stages:
            extent = zones.outer_extent(stage.placement.zone, outer)
            for ref, writes in stage.accesses():
                if ref.name in self.stencil.field_names:
                    i, j, k = ref.offset
                    level = k if ref.level is None else None
                    found[ref.name, writes].add((extent.plus(zones.Extent(i, i, j, j)), level))
        for (name, writes), own in found.items():
            around = reduce(zones.Extent.union, (extent for extent, _ in own))
            levels = [level for _, level in own if level is not None]
            along_k = (min(levels), max(levels)) if len(levels) == len(own) else None
            yield TileReach(name, writes, (around[:2], around[2:], along_k))

    def footprint(self) -> Footprint:
        outer = zones.outer_extents(self.stencil.clips)
        extents = (zones.outer_extent(stage.placement.zone, outer) for stage in self.stages)
        extent = reduce(zones.Extent.union, extents, zones.Extent())
        overlap = {"I": extent.i_high - extent.i_low, "J": extent.j_high - extent.j_low, "K": 0}
        return Footprint(
            order=self.order,
            coupled=self.coupled,
            reaches=tuple(self._reaches(outer)),
            overlap=(overlap[self.order[0]], overlap[self.order[1]], overlap[self.order[2]]),
            widest=self.memory.widest,
            row_margin=self.memory.row_margin,
            row_slots=self.row_slots,
            slabs=_summed(map(_slab, self.slabs.values())),
            reused=_summed(self.traffic.reused),
            strided=self.variant.order[2] != self.order[2],
            hints=int(self.traffic.hints),
            cost=self.cost,
            whole=self.whole is not None,
            refresh=self.refresh,
        )


def _slab(buffer: Buffer) -> Slab:
    def count(window: Window) -> tuple[int, int]:
        return (0, window.ring) if window.ring else (1, window.below + window.above)

    return Slab(itemsize(buffer.dtype) * buffer.components, *map(count, buffer.windows[:2]))


def _summed(slabs: Iterable[Slab]) -> tuple[Slab, ...]:
    sizes: Counter[tuple[tuple[int, int], tuple[int, int]]] = Counter()
    for size, outer, middle in slabs:
        sizes[outer, middle] += size
    return tuple(Slab(size, *shape) for shape, size in sizes.items())
