"""What one thread of a kernel does along its column."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace

from stencil_backends.compiler import flat
from stencil_backends.contract import ir
from stencil_backends.contract.zones import Zone
from stencil_backends.gpu.codegen.body import BodyPrinter, Context, memory_type, where
from stencil_backends.gpu.codegen.schedule import ThreadWork
from stencil_backends.gpu.lineup import Param
from stencil_backends.native.printer import C_TYPES
from stencil_backends.native.text import bare, block, indented, plus, times

_AHEAD, _MOST_STREAMS = 8, 6
"""Shared memory leaves room for few threads, so each loads this many levels at once, of at most
so many fields. Only then are enough loads under way."""


class ColumnPrinter(BodyPrinter):
    def __init__(self, stage: ThreadWork, context: Context) -> None:
        super().__init__(stage, context)
        self.held: dict[ir.Ref, str] = {}
        """The elements in memory that are in registers too."""

    def body(self) -> list[str]:
        lines = [*self.registers(self.stage.steps, has_levels=False), *self.shared_columns()]
        for name in self.among(self.stage.sections, self.context.columns.rings):
            lines.append(f"{C_TYPES[self.variables[name].dtype]} {self.last(name)} = 0;")
        return lines + [line for section in self.stage.sections for line in self.sweep(section)]

    def among(self, sections: Iterable[flat.Section], names: Container[str]) -> list[str]:
        steps = (step for section in sections for step in section.steps)
        used = dict.fromkeys(ref.name for step in steps for ref, _ in flat.accesses(step))
        return [name for name in used if name in names]

    def last(self, name: str, key: object = None) -> str:
        return self.context.names(("last", key or name), f"last {self.variables[name].shown}")

    def shared_columns(self) -> list[str]:
        """A level of a temporary has an element for each thread, so that no two share a bank."""
        starts = self.context.columns.shared
        if not (names := self.among(self.stage.sections, starts)):
            return []
        dialect, levels = self.context.dialect, self.word(Param("levels"), "nk")
        lines = ["const int lanes = blockDim.x * blockDim.y;"]
        lines.append("const int lane = threadIdx.y * blockDim.x + threadIdx.x;")
        for name in names:
            pointer = dialect.shared(memory_type(self.variables[name].dtype))
            start = f"({dialect.shared('char')})shared + {starts[name]} * lanes * {levels}"
            lines.append(f"{pointer}const {self.context.name(name)} = ({pointer})({start}) + lane;")
        return lines

    def sweep(self, section: flat.Section) -> list[str]:
        """The loop over a column. Each level hands its results to the next in registers."""
        start, stop = self.levels(section.interval)
        rings, before, after, held = self.context.columns.rings, [], [], {}
        for ref, zone in _carried(section).items():
            if ref.name not in rings:
                name, inside = self.last(ref.name, ref), self.inside(zone, self.covered)
                present = self.ref(replace(ref, offset=ir.CENTRE))
                before.append(f"{C_TYPES[ref.dtype]} {name} = 0;")
                before += where(
                    [f"{start} < {stop}", *inside], [f"{name} = {bare(self.ref(ref))};"]
                )
                after += where(inside, [f"{name} = {bare(present)};"])
                held[ref] = name
        after += [f"{self.last(n)} = {self.context.name(n)};" for n in self.among([section], rings)]
        streams = {
            ref: self.context.names(("ahead", ref), "ahead") for ref in self.streams(section)
        }
        loads = [f"{name}[n] = {bare(self.ref(ref))};" for ref, name in streams.items()]
        self.held = held | {ref: f"{name}[n]" for ref, name in streams.items()}
        level = self.registers(section.steps, has_levels=True)
        level += self.steps(section.steps, self.covered) + after
        self.held = {}

        first, goes_on, onward = start, f"k < {stop}", "k++"
        near = f"op_min_i64(now + n, {stop} - 1)"
        if section.order is ir.Order.BACKWARD:
            first, goes_on, onward = plus(stop, -1), f"k >= {start}", "k--"
            near = f"op_max_i64(now - n, {start})"
        loop = block(f"for (; {goes_on}; {onward})", level)
        if streams:
            each = f"for (int n = 0; n < {_AHEAD}; n++)"
            chunk = [f"{C_TYPES[ref.dtype]} {name}[{_AHEAD}];" for ref, name in streams.items()]
            chunk += ["const int64_t now = k;", "#pragma unroll"]
            chunk += [*block(each, [f"const int64_t k = {near};", *loads]), "#pragma unroll"]
            chunk += block(each, where([goes_on], [*level, f"{onward};"]))
            loop = block(f"while ({goes_on})", chunk)
        return ["{", *indented([f"int64_t k = {first};", *before, *loop]), "}"]

    def streams(self, section: flat.Section) -> list[ir.Ref]:
        """The reads of fields that every thread makes at every level, if they are to go ahead."""
        context, (start, stop, _) = self.context, section.interval
        is_long = start.from_end != stop.from_end
        if not (context.reads_ahead and is_long and self.stage in context.columns.level_bytes):
            return []
        only_read = context.stencil.field_names - {
            op.target.name for op in flat.ops(self.stage.steps)
        }
        found = dict.fromkeys(
            ref
            for op in section.steps
            if isinstance(op, flat.Op) and op.zone == self.covered and not (op.when or op.mask)
            for ref in ir.refs(op.value)
            if ref.name in only_read
            and "K" in self.variables[ref.name].axes
            and not ir.operands(ref)
        )
        return [*found] if len(found) <= _MOST_STREAMS else []

    def element(self, ref: ir.Ref) -> str:
        if ref.name not in self.context.columns.shared:
            return super().element(ref)
        computed = (index.clamped for index in self.computed_indices(ref) if index.dimension == 2)
        level = next(computed, plus("k", ref.offset[2]))
        return f"{self.context.name(ref.name)}[{times(level, 'lanes')}]"

    def stored(self, ref: ir.Ref) -> str:
        is_earlier = ref.name in self.context.columns.rings and ref.offset[2]
        return self.last(ref.name) if is_earlier else super().stored(ref)

    def ref(self, ref: ir.Ref) -> str:
        return self.held.get(ref) or super().ref(ref)


def _carried(section: flat.Section) -> dict[ir.Ref, Zone]:
    """Reads of the level before, of variables that are only written on the present one.

    All uses must have one zone, in which the call's checks then hold for both levels.
    """
    if section.order is ir.Order.PARALLEL:
        return {}
    zones: dict[str, set[Zone]] = defaultdict(set)
    writes: dict[str, set[ir.Ref]] = defaultdict(set)
    reads: dict[ir.Ref, None] = {}
    for op in flat.ops(section.steps):
        writes[op.target.name].add(op.target)
        for ref, _ in flat.accesses(op):
            zones[ref.name].add(op.zone)
            if ref.offset == (0, 0, -section.order) and not ir.operands(ref):
                reads[ref] = None
    return {
        ref: zones[ref.name].pop()
        for ref in reads
        if writes[ref.name] == {replace(ref, offset=ir.CENTRE)} and len(zones[ref.name]) == 1
    }
