"""One stage as a C function that computes one row."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.contract import ir
from stencil_backends.contract.dtypes import is_float
from stencil_backends.contract.geometry import Region
from stencil_backends.cpu.codegen.addressing import Memory
from stencil_backends.cpu.codegen.rows import Row
from stencil_backends.cpu.codegen.schedule import Stage
from stencil_backends.native.printer import C_TYPES, SUFFIXES, Printer, comment
from stencil_backends.native.text import bare, block, times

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


class _Stream(NamedTuple):
    """Stores go `to` an output's `row` or, in a large call, to a `piece` that skips the caches."""

    c_type: str
    row: str
    piece: str
    to: str


class StagePrinter(Printer):
    """In a vectorised stage all stores come last, so no load has to wait for one."""

    def __init__(
        self,
        stage: Stage,
        memory: Memory,
        streamed: tuple[str, ...],
        fetched: list[ir.Ref],
        faults: list[str],
        is_inside: bool = False,
    ) -> None:
        """See `Traffic` for `streamed` and `fetched`. `is_inside` says that no read can miss."""
        self.is_inside = is_inside
        super().__init__(memory.stencil.variables, faults)
        self.stage, self.memory, self.streamed = stage, memory, streamed
        self.fetched, self.row = fetched, Row(memory, self)
        self.at = self.row.axis.lower()
        self.held: dict[ir.Ref, str] = {}
        """The elements whose present value is in a local variable."""
        self.streams: list[_Stream] = []
        self.unsettled = {ref.name for ref, _ in stage.accesses() if ir.is_computed(ref)}
        self.uses_math = False

    def body(self) -> list[str]:
        when = (self.anywhere(c, "row.start", "row.stop") for c in self.stage.placement.when)
        tests = [f"if (!{test}) return;" for test in when if test]
        first = self.stage.steps[0]
        if not self.stage.placement.vectorised:
            loop = self.loop(self.scalar_steps(), "row.start", "row.stop")
        elif isinstance(first, flat.Loop):
            loop = self.vector_while(first)
        else:
            loop = self.vector_row()
        return [*self.row.setup.values(), *tests, *loop]

    def vector_row(self) -> list[str]:
        """A large call goes through the row in pieces, so that memory works while it computes."""
        body = self.vector_ops()
        if not self.fetched and not self.streams:
            return ["#pragma omp simd", *self.loop(body, "row.start", "row.stop")]
        lines = [f"stop = c->hints ? op_min_i64({self.piece_end()}, row.stop) : row.stop;"]
        lines += _if_hinted("FETCH", [self.fetch(ref) for ref in self.fetched])
        flushes = []
        for c_type, row, piece, to in self.streams:
            lines.append(f"{c_type} *const {to} = c->hints & SD_STREAM ? {piece} : {row} + start;")
            flushes.append(f"sd_stream({row} + start, {piece}, (stop - start) * sizeof *{row});")
        lines += ["#pragma omp simd", *self.loop(body, "start", "stop")]
        return block(_PIECES, lines + _if_hinted("STREAM", flushes))

    def piece_end(self) -> str:
        """Pieces end with cache lines of the output, which can then be streamed whole."""
        if not self.streams:
            return f"start + {_PIECE}"
        row = self.streams[-1].row
        return f"start + {_PIECE} - (int64_t)((uintptr_t)({row} + start) % 64 / sizeof *{row})"

    def fetch(self, ref: ir.Ref) -> str:
        """Ask for this piece of the row that the next iteration reaches."""
        axes, row = self.memory.place(ref.name).axes, self.row.pointer(ref)
        steps = (times(f"c->next[{n}]", axes[self.memory.order[n]].stride) for n in (0, 1))
        ahead = self.row.constant("const void *const", " + ".join([row, *steps]), f"next {row}")
        return f"sd_fetch({ahead}, start * sizeof *{row}, stop * sizeof *{row});"

    def loop(self, lines: list[str], start: str, stop: str) -> list[str]:
        return block(f"for (int64_t {self.at} = {start}; {self.at} < {stop}; {self.at}++)", lines)

    def anywhere(self, condition: ir.Expr, start: str, stop: str) -> str | None:
        """A test of whether `condition` holds at some point of a row, if there is a cheap one."""
        match condition:
            case ir.Ref() as mask:
                other = 0
            case ir.Call("not", (ir.Ref() as mask,)):
                other = -1
            case _:
                return None if ir.has_level(condition) and self.row.axis == "K" else self(condition)
        row = self.row.pointer(mask)
        first = self.row.term(self.memory.place(mask.name).axes[self.row.axis], start)
        return f"sd_any({row} + ({first}), ({stop} - {start}) * sizeof *{row}, {other})"

    def vector_while(self, loop: flat.Loop) -> list[str]:
        body = ["#pragma omp simd", *self.loop(self.vector_ops(), "start", "stop")]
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
        return self.guarded(target, self.store(target, value))

    def level_limits(self, name: str) -> Iterable[str]:
        levels = self.memory.place(name).levels
        return [self.row.constant("const int64_t", end, "level") for end in levels]

    def keeps_inside(self, name: str) -> bool:
        return name in self.memory.stencil.field_names and not self.is_inside

    def report(self, fault: int) -> str:
        return f"c->fault = op_max_i64(c->fault, {fault});"

    def in_memory(self, ref: ir.Ref) -> bool:
        return ref.name in self.memory.buffers or ref.name in self.memory.stencil.field_names

    def hold(self, ref: ir.Ref) -> str:
        shown = self.memory.stencil.variables[ref.name].shown
        self.held[ref] = self.memory.names(("value", ref), shown)
        return self.held[ref]

    def store(self, ref: ir.Ref, value: str) -> str:
        if ref.dtype == "bool" and ref.name in self.memory.buffers:
            value = f"op_select_{SUFFIXES[self.memory.buffers[ref.name].dtype]}({value}, -1, 0)"
        if ref.name in self.streamed:
            return f"{self.stream(ref).to}[{self.at} - start] = {value};"
        return f"{self.row.element(ref)} = {value};"

    def stream(self, ref: ir.Ref) -> _Stream:
        row, c_type = self.row.pointer(ref), self.memory.place(ref.name).c_type
        piece, to = (self.memory.names((use, row), f"{ref.name} {use}") for use in ("piece", "to"))
        self.row.setup[piece] = f"_Alignas(64) {c_type} {piece}[{_PIECE}];"
        self.streams.append(_Stream(c_type, row, piece, to))
        return self.streams[-1]

    def ref(self, ref: ir.Ref) -> str:
        if ref in self.held:
            return self.held[ref]
        if not self.in_memory(ref):  # a select keeps an old value that nothing has set, or will use
            return f"({C_TYPES[ref.dtype]})0"
        element, place = self.row.element(ref), self.memory.place(ref.name)
        if not ir.is_computed(ref) and self.row.axis not in place.axes:
            element = self.row.constant(f"const {place.c_type}", element, ref.name)
        return f"({element} != 0)" if ref.dtype == "bool" else element

    def scalar(self, scalar: ir.Scalar) -> str:
        member = f"c->scalar.{self.memory.names(scalar.name, scalar.name)}"
        return self.row.constant(f"const {C_TYPES[scalar.dtype]}", member, scalar.name)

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


def _if_hinted(hint: str, lines: list[str]) -> list[str]:
    return block(f"if (c->hints & SD_{hint})", lines) if lines else []


def _while(condition: str | None, body: list[str]) -> list[str]:
    return block(f"while ({condition})", ["if (sd_gives_up(c->watch)) return;", *body])
