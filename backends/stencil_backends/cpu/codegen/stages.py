"""One stage as a C function that computes one row."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from stencil_backends.compiler import flat
from stencil_backends.compiler.types import is_float
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import Region
from stencil_backends.cpu.codegen.addressing import Dimension, Memory
from stencil_backends.cpu.codegen.schedule import Stage
from stencil_backends.native.printer import C_TYPES, SUFFIXES, Printer, comment
from stencil_backends.native.text import bare, block, plus, times

_PIECES = "for (int64_t start = row.start, stop; start < row.stop; start = stop)"
_PIECE = 64
"""How many points a large call computes between its requests to memory."""
_STRIP = 16
"""How many points go through a vectorised `while` together."""
_EXACT = ("sqrt", "fabs", "floor", "ceil", "trunc", "rint")
"""These have one right answer, so a compiler may compute them in its own way."""


@cache
def math_header() -> str:
    return Path(__file__).with_name("math.h").read_text(encoding="utf-8")


@cache
def _own_functions() -> frozenset[str]:
    return frozenset(re.findall(r"\bsd_\w+_f(?:32|64)\b", math_header()))


class StagePrinter(Printer):
    """In a vectorised stage all stores come last, so no load has to wait for one."""

    def __init__(
        self,
        stage: Stage,
        memory: Memory,
        streamed: tuple[str, ...],
        fetched: list[ir.Ref],
        faults: list[str],
    ) -> None:
        """See `Traffic`. `faults` gains each variable that is written at a computed index."""
        self.stage, self.memory, self.streamed, self.faults = stage, memory, streamed, faults
        self.fetched = fetched
        self.inner = memory.order[2]
        self.at = self.inner.lower()
        self.setup: dict[str, str] = {}
        """The declarations that stand before the loop, by what they declare."""
        self.held: dict[ir.Ref, str] = {}
        """The elements whose present value is in a local variable."""
        self.misalignment = ""
        self.before: list[str] = []
        self.after: list[str] = []
        """What surrounds each piece of the row."""
        accesses = stage.accesses()
        self.unsettled = {ref.name for ref, _ in accesses if ir.is_computed(ref)}
        self.uses_math = False

    def body(self) -> list[str]:
        when = (self.anywhere(c, "row.start", "row.stop") for c in self.stage.placement.when)
        tests = [f"if (!{test}) return;" for test in when if test]
        first = self.stage.steps[0]
        if not self.stage.placement.vectorised:
            loop = self.row(self.scalar_steps(), "row.start", "row.stop")
        elif isinstance(first, flat.Loop):
            loop = self.vector_while(first)
        else:
            loop = self.vector_row()
        return [*self.setup.values(), *tests, *loop]

    def vector_row(self) -> list[str]:
        """A large call goes through the row in pieces, so that memory works while it computes."""
        body = self.vector_ops()
        if not self.fetched and not self.after:
            return ["#pragma omp simd", *self.row(body, "row.start", "row.stop")]
        # Pieces end with cache lines of the output, which can then be streamed whole.
        end = f"start + {_PIECE}{self.misalignment}"
        lines = [f"stop = c->arg.is_large ? op_min_i64({end}, row.stop) : row.stop;"]
        if self.fetched:
            lines += block("if (c->arg.is_large)", list(map(self.fetch, self.fetched)))
        lines += [*self.before, "#pragma omp simd", *self.row(body, "start", "stop")]
        if self.after:
            lines += block("if (c->arg.is_large)", self.after)
        return block(_PIECES, lines)

    def fetch(self, ref: ir.Ref) -> str:
        """Ask for this piece of the row that the next iteration reaches."""
        axes, row = self.memory.place(ref.name).axes, self.pointer(ref)
        steps = (
            times(f"c->next[{n}]", axes[a].stride) for n, a in enumerate(self.memory.order[:2])
        )
        ahead = self.constant("const void *const", " + ".join([row, *steps]), f"next {row}")
        return f"sd_fetch({ahead}, start * sizeof *{row}, stop * sizeof *{row});"

    def row(self, lines: list[str], start: str, stop: str) -> list[str]:
        at = self.at
        return block(f"for (int64_t {at} = {start}; {at} < {stop}; {at}++)", lines)

    def anywhere(self, condition: ir.Expr, start: str, stop: str) -> str | None:
        """A test of whether `condition` holds at some point of a row, if there is a cheap one."""
        match condition:
            case ir.Ref() as mask:
                other = 0
            case ir.Call("not", (ir.Ref() as mask,)):
                other = -1
            case _:
                has_level = any(isinstance(node, ir.Level) for node in ir.walk(condition))
                return None if has_level and self.inner == "K" else self(condition)
        row, first = (
            self.pointer(mask),
            self.term(self.memory.place(mask.name).axes[self.inner], start),
        )
        return f"sd_any({row} + ({first}), ({stop} - {start}) * sizeof *{row}, {other})"

    def vector_while(self, loop: flat.Loop) -> list[str]:
        body = ["#pragma omp simd", *self.row(self.vector_ops(), "start", "stop")]
        lines = [f"stop = op_min_i64(start + {_STRIP}, row.stop);"]
        lines += _while(self.anywhere(loop.active, "start", "stop"), body)
        return block(_PIECES, lines)

    def vector_ops(self) -> list[str]:
        lines: list[str] = []
        for op in self.commented(flat.ops(self.stage.steps), lines):
            assert isinstance(op, flat.Op)
            target, value = op.target, op.value
            if op.mask is not None and (self.in_memory(target) or target in self.held):
                value = ir.Call("select", (op.mask, value, target), target.dtype)
            text = bare(self(value))
            if target.name in self.unsettled:
                lines.append(self.store(target, text))
            elif target in self.held:
                lines.append(f"{self.held[target]} = {text};")
            else:
                lines.append(f"{C_TYPES[target.dtype]} {self.hold(target)} = {text};")
        stores = [self.store(ref, name) for ref, name in self.held.items() if self.in_memory(ref)]
        return lines + stores

    def scalar_steps(self) -> list[str]:
        targets = dict.fromkeys(op.target for op in flat.ops(self.stage.steps))
        local = [target for target in targets if not self.in_memory(target)]
        lines = [f"{C_TYPES[target.dtype]} {self.hold(target)} = 0;" for target in local]
        return lines + self.statements(self.stage.steps, None)

    def statements(self, steps: tuple[flat.Step, ...], loop: flat.Loop | None) -> list[str]:
        lines: list[str] = []
        for step in self.commented(iter(steps), lines):
            tests = [self.inside(r) for r in step.regions[len(loop.regions) :]] if loop else []
            if isinstance(step, flat.Loop):
                own = _while(self(step.active), self.statements(step.body, step))
            else:
                own = self.assignment(step)
                if step.mask is not None and not (loop and step.mask == loop.active):
                    tests.append(self(step.mask))
            lines += block(f"if ({' && '.join(tests)})", own) if tests else own
        return lines

    def commented(self, steps: Iterator[flat.Step], lines: list[str]) -> Iterator[flat.Step]:
        previous = None
        for step in steps:
            if step.site != previous and step.site.text:
                lines.append(comment(step.site.text))
            previous = step.site
            yield step

    def inside(self, region: Region) -> str:
        i, j = self.memory.span("I", *region[:2]), self.memory.span("J", *region[2:])
        return f"sd_has({i}, i) && sd_has({j}, j)"

    def assignment(self, op: flat.Op) -> list[str]:
        target, value = op.target, bare(self(op.value))
        if not self.in_memory(target):
            return [f"{self.held[target]} = {value};"]
        tests = [f"{low} <= {at} && {at} <= {high}" for at, low, high in self.limits(target)]
        if not tests:
            return [self.store(target, value)]
        shown = self.memory.stencil.variables[target.name].shown
        if shown not in self.faults:
            self.faults.append(shown)
        return [
            f"if ({' && '.join(tests)}) {self.store(target, value)}",
            f"else c->fault = op_max_i64(c->fault, {self.faults.index(shown) + 1});",
        ]

    def in_memory(self, ref: ir.Ref) -> bool:
        return ref.name in self.memory.buffers or ref.name in self.memory.stencil.field_names

    def hold(self, ref: ir.Ref) -> str:
        shown = self.memory.stencil.variables[ref.name].shown
        self.held[ref] = self.memory.names(("value", ref), shown)
        return self.held[ref]

    def store(self, ref: ir.Ref, value: str) -> str:
        if ref.dtype == "bool" and ref.name in self.memory.buffers:
            value = f"op_select_{SUFFIXES[self.memory.buffers[ref.name].dtype]}({value}, -1, 0)"
        if ref.name not in self.streamed:
            return f"{self.element(ref)} = {value};"
        row, c_type = self.pointer(ref), self.memory.place(ref.name).c_type
        piece, way = (self.memory.names((use, row), f"{ref.name} {use}") for use in ("piece", "to"))
        self.misalignment = f" - (int64_t)((uintptr_t)({row} + start) % 64 / sizeof *{row})"
        self.setup[piece] = f"_Alignas(64) {c_type} {piece}[{_PIECE}];"
        self.before.append(f"{c_type} *const {way} = c->arg.is_large ? {piece} : {row} + start;")
        self.after.append(f"sd_stream({row} + start, {piece}, (stop - start) * sizeof *{row});")
        return f"{way}[{self.at} - start] = {value};"

    def constant(self, c_type: str, text: str, wish: str) -> str:
        """A name for a value that is the same for the whole row."""
        name = self.memory.names((c_type, text), wish)
        self.setup.setdefault(name, f"{c_type} {name} = {text};")
        return name

    def limits(self, ref: ir.Ref) -> list[tuple[str, str, str]]:
        """Each computed index of `ref`, with the least and the greatest value that it may have."""
        limits = []
        if ref.level is not None:
            base = plus("0" if ref.absolute else "k", ref.offset[2])
            start, stop = (
                self.constant("const int64_t", end, "level")
                for end in self.memory.place(ref.name).levels
            )
            limits.append((self(ref.level), f"{start} - ({base})", f"{stop} - 1 - ({base})"))
        if ir.constant_index(ref) is None:
            lengths = self.memory.stencil.variables[ref.name].data_dims
            limits += [(self(i), "0", str(n - 1)) for i, n in zip(ref.index, lengths, strict=True)]
        return limits

    def pointer(self, ref: ir.Ref) -> str:
        """The row of `ref`, as far as it is the same for all its points."""
        place = self.memory.place(ref.name)
        terms = [
            dimension.term(plus(axis.lower(), ref.offset["IJK".index(axis)]))
            for axis, dimension in place.axes.items()
            if axis != self.inner and not (axis == "K" and ref.level is not None)
        ]
        index = zip(place.data, ir.constant_index(ref) or (), strict=False)
        terms += [dimension.term(str(at)) for dimension, at in index if at]
        shown = self.memory.stencil.variables[ref.name].shown
        text = " + ".join([place.base, *filter(None, terms)])
        return self.constant(f"{place.c_type} *const", text, f"{shown} row")

    def element(self, ref: ir.Ref) -> str:
        place = self.memory.place(ref.name)
        positions = [f"op_clamp({', '.join(limit)})" for limit in self.limits(ref)]
        dimensions = list(place.data) if ir.constant_index(ref) is None else []
        if ref.level is not None:
            positions[0] = plus(positions[0] + ("" if ref.absolute else " + k"), ref.offset[2])
            dimensions.insert(0, place.axes["K"])
        if self.inner in place.axes and not (self.inner == "K" and ref.level is not None):
            positions.append(plus(self.at, ref.offset["IJK".index(self.inner)]))
            dimensions.append(place.axes[self.inner])
        terms = [self.term(*pair) for pair in zip(dimensions, positions, strict=True)]
        return f"{self.pointer(ref)}[{' + '.join(terms) or 0}]"

    def term(self, dimension: Dimension, position: str) -> str:
        """A part of an index, which reads nothing from the context inside the loop."""
        stride, origin, ring = dimension
        if not stride.lstrip("-").isdigit():
            stride = self.constant("const int64_t", stride, "stride")
        origin = origin and self.constant("const int64_t", origin, "origin")
        return Dimension(stride, origin, ring).term(position)

    def ref(self, ref: ir.Ref) -> str:
        if ref in self.held:
            return self.held[ref]
        element = self.element(ref)
        if not ir.is_computed(ref) and self.inner not in self.memory.place(ref.name).axes:
            element = self.constant(
                f"const {self.memory.place(ref.name).c_type}", element, ref.name
            )
        return f"({element} != 0)" if ref.dtype == "bool" else element

    def scalar(self, scalar: ir.Scalar) -> str:
        member = self.memory.names(scalar.name, scalar.name)
        return self.constant(f"const {C_TYPES[scalar.dtype]}", f"c->scalar.{member}", scalar.name)

    def libm(self, name: str) -> str:
        return f"__builtin_{name}" if name.removesuffix("f") in _EXACT else name

    def function(self, op: str, dtype: str) -> str:
        name = f"sd_{op}_{SUFFIXES[dtype]}"
        self.uses_math |= name in _own_functions()
        return name if name in _own_functions() else super().function(op, dtype)

    def call(self, call: ir.Call) -> str:
        match call:
            case ir.Call("pow", (base, ir.Literal(exponent)), dtype) if 0 < abs(exponent) <= 0.9:
                return f"{self.function('root', dtype)}({self(base)}, {self(call.args[1])})"
        return super().call(call)

    def cast(self, arg: ir.Expr, dtype: str) -> str:
        if isinstance(arg, ir.Level) and is_float(dtype):
            return f"({C_TYPES[dtype]})(int32_t)k"
        if (arg.dtype, dtype) == ("int64", "float64"):
            return f"sd_to_f64({self(arg)})"
        return super().cast(arg, dtype)


def _while(condition: str | None, body: list[str]) -> list[str]:
    return block(f"while ({condition})", ["if (sd_gives_up(c->watch)) return;", *body])
