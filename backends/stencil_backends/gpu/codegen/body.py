"""What one thread of a kernel does at its point."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from stencil_backends.compiler import flat
from stencil_backends.compiler.operations import OPERATIONS
from stencil_backends.contract import ir
from stencil_backends.contract.zones import Zone
from stencil_backends.gpu.codegen.columns import Columns
from stencil_backends.gpu.codegen.dialects import Dialect
from stencil_backends.gpu.codegen.schedule import ThreadWork
from stencil_backends.gpu.lineup import Param
from stencil_backends.gpu.scratch import Scratch
from stencil_backends.native.printer import C_TYPES, Names, Printer, comment
from stencil_backends.native.text import bare, block, plus, times
from stencil_backends.native.variant import Variant


def memory_type(dtype: str) -> str:
    """A user's array of booleans may hold any byte."""
    return "uint8_t" if dtype == "bool" else C_TYPES[dtype]


@dataclass(frozen=True)
class Context:
    """What all the kernels of a stencil share."""

    stencil: flat.Flat
    variant: Variant
    scratch: Scratch
    columns: Columns
    bounded: frozenset[str]
    """The temporaries that are 0 beyond the box's levels, where nothing is written."""
    zones: Mapping[Zone, int]
    dialect: Dialect
    widens: bool
    """Whether quotients and roots of `float32` are taken in `float64`, to be rounded correctly."""
    reads_ahead: bool
    names: Names = field(default_factory=Names)
    faults: list[str] = field(default_factory=list)

    def name(self, variable: str) -> str:
        return self.names(variable, self.stencil.variables[variable].shown)

    def is_constant(self, variable: str) -> bool:
        fixed = self.variant.fixed
        return fixed is not None and any(each.name == variable for each in fixed.constants)

    def in_memory(self, variable: str) -> bool:
        places = self.stencil.field_names, self.scratch.slot_of, self.columns.shared
        return any(variable in place for place in places)


class BodyPrinter(Printer):
    def __init__(self, stage: ThreadWork, context: Context) -> None:
        super().__init__(context.stencil.variables, context.faults)
        self.stage, self.context = stage, context
        self.words: dict[Param, str] = {}
        """The parameters that the text uses, with their names."""
        own = {step.zone for step in stage.steps}
        self.covered = own.pop() if len(own) == 1 else None
        """The zone that all threads are in, if there is one."""

    def word(self, word: Param, name: str) -> str:
        return self.words.setdefault(word, name)

    def body(self) -> list[str]:
        sections = self.stage.sections
        lines = self.registers(self.stage.steps, has_levels=True)
        for section in sections:
            tests = []
            if any(other.interval != section.interval for other in sections):
                start, stop = self.levels(section.interval)
                tests = [f"{start} <= k", f"k < {stop}"]
            lines += where(tests, self.steps(section.steps, self.covered))
        return lines

    def registers(self, steps: Iterable[flat.Step], *, has_levels: bool) -> list[str]:
        context = self.context
        names = dict.fromkeys(ref.name for step in steps for ref, _ in flat.accesses(step))
        return [
            f"{C_TYPES[variable.dtype]} {context.name(variable.name)} = 0;"
            for variable in map(context.stencil.variables.__getitem__, names)
            if not context.in_memory(variable.name)
            and ("K" in variable.axes and variable.name not in context.columns.rings) == has_levels
        ]

    def levels(self, interval: flat.Interval) -> tuple[str, str]:
        count = self.word(Param("levels"), "nk")
        start, stop = (plus(count, b.offset) if b.from_end else str(b.offset) for b in interval[:2])
        if interval.clipped and (interval.start.from_end or interval.start.offset < 0):
            start = f"op_max_i64({start}, 0)"
        if interval.clipped and (not interval.stop.from_end or interval.stop.offset > 0):
            stop = f"op_min_i64({stop}, {count})"
        return start, stop

    def inside(self, zone: Zone, covered: Zone | None) -> list[str]:
        """Tests that the thread is in `zone`, given that it is in `covered`."""
        if zone == covered:
            return []
        number = self.context.zones[zone]
        i0, i1, j0, j1 = (
            self.word(Param("zone", str(number), n), f"zone{number}_{side}")
            for n, side in enumerate(("west", "east", "south", "north"))
        )
        return [f"{i0} <= i", f"i < {i1}", f"{j0} <= j", f"j < {j1}"]

    def steps(
        self, steps: Iterable[flat.Step], covered: Zone | None, active: ir.Ref | None = None
    ) -> list[str]:
        lines: list[str] = []
        for (zone, when), alike in itertools.groupby(steps, lambda step: (step.zone, step.when)):
            inner = []
            for site, statement in itertools.groupby(alike, lambda step: step.site):
                inner += [comment(site.text)] if site.text else []
                inner += [line for step in statement for line in self.step(step, active)]
            lines += where([*self.inside(zone, covered), *map(self, when)], inner)
        return lines

    def step(self, step: flat.Step, active: ir.Ref | None) -> list[str]:
        if isinstance(step, flat.Loop):
            body = self.steps(step.body, step.zone, step.active)
            return block(f"while ({bare(self(step.active))})", body)
        tests = [] if step.mask is None or step.mask == active else [self(step.mask)]
        return where(tests, self.assignment(step.target, bare(self(step.value))))

    def assignment(self, target: ir.Ref, value: str) -> list[str]:
        if not self.context.in_memory(target.name):
            return [f"{self.context.name(target.name)} = {value};"]
        return self.guarded(target, f"{self.element(target)} = {value};")

    def report(self, fault: int) -> str:
        return f"atomicMax({self.word(Param('fault'), 'fault')}, {fault});"

    def level_limits(self, name: str) -> Iterable[str]:
        if name not in self.context.stencil.field_names:
            return "0", self.word(Param("levels"), "nk")
        ends = enumerate(("bottom", "top"))
        return [
            self.word(Param("limit", name, n), self.context.name(name) + end) for n, end in ends
        ]

    def keeps_inside(self, name: str) -> bool:
        return name in self.context.stencil.field_names

    def element(self, ref: ir.Ref) -> str:
        variable = self.variables[ref.name]
        at = dict(enumerate(map(plus, "ijk", ref.offset)))
        at[2] = self.nearest_level(ref) or at[2]
        at |= enumerate(map(str, ir.constant_index(ref) or ()), 3)
        at |= {index.dimension: index.clamped for index in self.computed_indices(ref)}
        dimensions = [*map("IJK".index, variable.axes), *range(3, len(at))]
        base, terms, stride = self.place(variable)
        terms += [times(at[n], stride(n)) for n in dimensions if at[n] != "0"]
        return f"{base}[{' + '.join(terms) or 0}]"

    def place(self, variable: ir.Variable) -> tuple[str, list[str], Callable[[int], str]]:
        """A variable's pointer, what to add to every index, and its stride along a dimension."""
        context, name = self.context, self.context.name(variable.name)
        is_field = variable.name in context.stencil.field_names
        fastest = context.variant.order[2]
        is_contiguous = context.variant.contiguous_axis(variable.name, variable.axes) == fastest

        def stride(n: int) -> str:
            if n == "IJK".index(fastest) and (is_contiguous or not is_field):
                return "1"
            along = "ijk"[n] if n < 3 else f"d{n - 3}"
            if is_field:
                return self.word(Param("stride", variable.name, n), f"{name}step_{along}")
            word = Param("scratch_stride", variable.axes, min(n, 3))
            step = self.word(word, f"scratch_{variable.axes.lower()}_step_{along[0]}")
            return step if n < 3 else times(str(math.prod(variable.data_dims[n - 2 :])), step)

        if context.is_constant(variable.name) and context.dialect.has_symbols:
            origin = self.word(Param("origin", variable.name), f"{name}origin")
            return f"{name}constant", [origin], stride
        return self.word(Param("field" if is_field else "scratch", variable.name), name), [], stride

    def stored(self, ref: ir.Ref) -> str:
        if not self.context.in_memory(ref.name):
            return self.context.name(ref.name)
        return f"({self.element(ref)} != 0)" if ref.dtype == "bool" else self.element(ref)

    def ref(self, ref: ir.Ref) -> str:
        value = self.stored(ref)
        if ref.name not in self.context.bounded or ref.level is not None or not ref.offset[2]:
            return value
        level, count = plus("k", ref.offset[2]), self.word(Param("levels"), "nk")
        is_inside = f"{level} >= 0" if ref.offset[2] < 0 else f"{level} < {count}"
        return f"({is_inside} ? {value} : ({C_TYPES[ref.dtype]})0)"

    def scalar(self, scalar: ir.Scalar) -> str:
        return self.word(Param("scalar", scalar.name), self.context.names(scalar.name, scalar.name))

    def libm(self, name: str) -> str:
        return name

    def function(self, op: str, dtype: str) -> str:
        return self.context.dialect.function(OPERATIONS[op].spelling, dtype)

    def call(self, call: ir.Call) -> str:
        if not (self.context.widens and call.op in ("/", "sqrt") and call.dtype == "float32"):
            return super().call(call)
        wide = tuple(ir.Call("cast", (arg,), "float64") for arg in call.args)
        return f"(float){self(ir.Call(call.op, wide, 'float64'))}"


def where(tests: list[str], lines: list[str]) -> list[str]:
    if not tests:
        return lines
    return block(f"if ({bare(tests[0]) if len(tests) == 1 else ' && '.join(tests)})", lines)
