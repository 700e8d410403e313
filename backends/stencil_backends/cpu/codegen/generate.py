"""A stencil as a C file: a function that computes one tile, and one function per stage."""

from pathlib import Path

from stencil_backends.compiler import flat
from stencil_backends.contract import ir, zones
from stencil_backends.contract.dtypes import is_float
from stencil_backends.cpu.codegen.blueprint import Blueprint
from stencil_backends.cpu.codegen.schedule import Pass, Stage, is_thin
from stencil_backends.cpu.codegen.stages import StagePrinter, math_header
from stencil_backends.cpu.footprint import BOX_MEMBERS, PITCH_GRAIN, Footprint, field_members
from stencil_backends.native.job import Manifest
from stencil_backends.native.printer import C_TYPES, comment, ops_header
from stencil_backends.native.text import block, indented, plus
from stencil_backends.native.variant import Copy, Variant

_APART = "__attribute__((noinline)) static"
_INLINED_STAGES = 6
"""Beyond this, one function for all stages would take too long to compile."""
_LIGHT = 32
"""A kernel that costs no more has its loops twice, since a short row takes less time than finding
out that it need not be fetched or streamed."""


def generate(stencil: ir.Stencil, variant: Variant) -> Manifest[Footprint]:
    """Of its sources, `kernel.c` includes the others."""
    blueprint = Blueprint(stencil, variant)
    writer = _Writer(blueprint)
    files = {
        "kernel.c": "\n".join(writer.file()) + "\n",
        "tiles.h": (Path(__file__).parents[2] / "native" / "tiles.h").read_text(encoding="utf-8"),
        "kernel.h": Path(__file__).parent.with_name("kernel.h").read_text(encoding="utf-8"),
        "ops.h": ops_header(),
    }
    if writer.uses_math:
        files["math.h"] = math_header()
    return Manifest(blueprint.interface, blueprint.footprint(), tuple(writer.faults), files)


class _Writer:
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.memory, self.order = blueprint, blueprint.memory, blueprint.order
        self.faults: list[str] = []
        self.uses_math = False

    def file(self) -> list[str]:
        functions = [
            line for each in enumerate(self.blueprint.stages) for line in self.stage(*each)
        ]
        name = self.blueprint.stencil.name
        headers = ["kernel.h", "ops.h", *(["math.h"] if self.uses_math else [])]
        lines = [comment(f"The stencil {name}, with loops over {', '.join(self.order)}")]
        lines += ["", *(f'#include "{header}"' for header in headers), ""]
        lines += [*self.structures(), *functions, *self.kernel()]
        if self.blueprint.refresh is not None:
            lines += ["", *_refresh(self.blueprint.refresh)]
        return lines

    def stage(self, number: int, stage: Stage) -> list[str]:
        """Along a row of levels, only the ends keep guarded reads inside, which is slow."""
        traffic, outer, middle = self.blueprint.traffic, *map(str.lower, self.order[:2])
        inline = "OP" if len(self.blueprint.stages) <= _INLINED_STAGES else _APART

        def function(qualifiers: str, name: str, body: list[str]) -> list[str]:
            parameters = f"context *c, int64_t {outer}, int64_t {middle}, sd_span row"
            return [*block(f"{qualifiers} void {name}{number}({parameters})", body), ""]

        def row(*, is_inside: bool) -> list[str]:
            streamed = () if is_thin(stage.steps, self.order) else traffic.streamed
            fetched = traffic.fetched.get(number, [])
            printer = StagePrinter(stage, self.memory, streamed, fetched, self.faults, is_inside)
            body = printer.body()
            self.uses_math |= printer.uses_math
            return body

        fields = self.blueprint.stencil.field_names
        reads = (ref for ref, _ in stage.accesses() if ref.may_miss and ref.name in fields)
        guarded = sorted({(self.memory.name(ref.name), -ref.offset[2]) for ref in reads})
        if not guarded or self.order[2] != "K":
            return function(inline, "stage", row(is_inside=False))
        at = f"{number}(c, {outer}, {middle}"
        parts = [
            "sd_span inside = row;",
            *(
                f"inside = sd_meet(inside, sd_grow(c->arg.{n}.levels, {k}, {k}));"
                for n, k in guarded
            ),
            "if (sd_is_empty(inside)) inside = (sd_span){row.stop, row.stop};",
            f"if (row.start < inside.start) ends{at}, (sd_span){{row.start, inside.start}});",
            f"if (!sd_is_empty(inside)) middle{at}, inside);",
            f"if (inside.stop < row.stop) ends{at}, (sd_span){{inside.stop, row.stop}});",
        ]
        return [
            *function(_APART, "ends", row(is_inside=False)),
            *function("OP", "middle", row(is_inside=True)),
            *function(inline, "stage", parts),
        ]

    def structures(self) -> list[str]:
        """A call fills the first two."""
        arguments = list(BOX_MEMBERS)
        for field in self.blueprint.interface.used_fields:
            c_type = "uint8_t" if field.dtype == "bool" else C_TYPES[field.dtype]
            members = field_members(c_type, 3 + len(field.data_dims))
            arguments.append(f"struct {{ {members} }} {self.memory.name(field.name)};")
        scalars = []
        for scalar in self.blueprint.interface.used_scalars:
            c_type = "double" if is_float(scalar.dtype) else "int64_t"
            c_type = "_Alignas(8) bool" if scalar.dtype == "bool" else c_type
            scalars.append(f"{c_type} {self.memory.names(scalar.name, scalar.name)};")
        context = ["arguments arg;", "scalars scalar;", "sd_box tile;"]
        context += ["int64_t length[3], next[2], pitch, fault, hints;", "sd_watch *watch;"]
        context += [f"{C_TYPES[dtype]} *{base};" for dtype, base in self.memory.slot_bases.items()]
        context += [
            f"{C_TYPES[b.dtype]} *{self.memory.name(name)};"
            for name, b in self.blueprint.slabs.items()
        ]
        structures = {"arguments": arguments, "scalars": scalars, "context": context}
        return [
            line
            for name, members in structures.items()
            for line in (*block("typedef struct", members)[:-1], f"}} {name};", "")
        ]

    def kernel(self) -> list[str]:
        tile = "*tile"
        if self.blueprint.whole:
            tile = "{{" + ", ".join(f"{{0, {length}}}" for length in self.blueprint.whole) + "}}"
        lines = [f"context own = {{*arg, *scalar, {tile}}}, *const c = &own;"]
        lines += [
            f"c->length[{axis}] = c->tile.along[{axis}].stop - c->tile.along[{axis}].start;"
            for axis in "IJK"
        ]
        lines += ["c->watch = watch, c->hints = hints;", *self.scratch()]
        boxes: dict[tuple[flat.Interval, zones.Zone], str] = {}
        for stage in self.blueprint.stages:
            boxes.setdefault(stage.placement[:2], f"box{len(boxes)}")
        lines += self.areas()
        for (interval, zone), name in boxes.items():
            levels = f"(sd_span){{{', '.join(map(self.memory.level, interval[:2]))}}}"
            if interval.clipped or "K" not in self.blueprint.coupled:
                levels = f"sd_meet({levels}, c->tile.along[K])"
            lines.append(f"const sd_box {name} = sd_clip({_zone(zone)}, all, all, {levels});")
        first, loops, traffic = 0, [], self.blueprint.traffic
        for one in self.blueprint.schedule.passes:
            loops += ["", *self.loops(one, first, boxes)]
            first += len(one.stages)
        if self.blueprint.cost <= _LIGHT and traffic.hints:
            loops = [*block("if (hints)", loops), *block("else", ["c->hints = 0;", *loops])]
        lines += loops
        if traffic.streamed:
            lines.append("if (hints & SD_STREAM) sd_end_streams();")
        parameters = "const arguments *arg, const scalars *scalar, const sd_box *tile, "
        parameters += "char *scratch, sd_watch *watch, int64_t hints"
        return block(f"int64_t kernel({parameters})", [*lines, "return c->fault;"])

    def scratch(self) -> list[str]:
        """Mirrors `Footprint.scratch_bytes`."""
        memory, inner = self.memory, self.order[2]
        padded = plus(f"c->length[{inner}]", memory.row_margin + PITCH_GRAIN - 1)
        lines = [f"c->pitch = ({padded}) / {PITCH_GRAIN} * {PITCH_GRAIN};"]
        lines += [f"c->{base} = sd_apart(scratch);" for base in memory.slot_bases.values()]
        lines.append(f"scratch += {self.blueprint.row_slots * 8} * {memory.slot_pitch};")
        for name, buffer in self.blueprint.slabs.items():
            c_type = C_TYPES[buffer.dtype]
            counts = " * ".join(map(memory.count, self.order[:2], buffer.windows))
            lines += [
                f"c->{memory.name(name)} = sd_apart(scratch);",
                f"scratch += {buffer.components} * {counts} * c->pitch * sizeof({c_type});",
            ]
        return lines

    def areas(self) -> list[str]:
        """The zones' areas, for this tile."""
        lines = ["const sd_span all = SD_ALL;", "const sd_box area0 = c->tile;"]
        for number, clip in enumerate(self.blueprint.stencil.clips, 1):
            area = _zone(clip.zone)
            for region in clip.regions:
                i, j = self.memory.span("I", *region[:2]), self.memory.span("J", *region[2:])
                area = f"sd_clip({area}, {i}, {j}, all)"
            lines.append(f"const sd_box area{number} = {area};")
        return lines

    def loops(
        self, one: Pass, first: int, boxes: dict[tuple[flat.Interval, zones.Zone], str]
    ) -> list[str]:
        """The loops of a pass whose first stage has the number `first`."""
        outer, middle, inner = tuple(self.order)
        runs: list[tuple[str, tuple[int, int], list[int]]] = []
        for number, (where, _) in enumerate(one.stages, first):
            box, lead = boxes[where[:2]], (one.direction * where.lead[0], where.lead[1])
            if not runs or runs[-1][:2] != (box, lead):  # stages in the same rows share one test
                runs.append((box, lead, []))
            runs[-1][2].append(number)
        at = middle.lower()
        body = [
            f"c->next[0] = {at} + 1 < {at}s.stop ? 0 : {one.direction};",
            f"c->next[1] = {at} + 1 < {at}s.stop ? 1 : {at}s.start - {at};",
        ]
        for box, lead, numbers in runs:
            plane, row = plus(outer.lower(), lead[0]), plus(at, lead[1])
            calls = [f"stage{n}(c, {plane}, {row}, {box}.along[{inner}]);" for n in numbers]
            test = f"sd_has({box}.along[{outer}], {plane}) && sd_has({box}.along[{middle}], {row})"
            body += calls if len(runs) == 1 else block(f"if ({test})", calls)
        spans = []
        for n, axis in enumerate((outer, middle)):
            span = f"{axis.lower()}s"
            spans.append(f"sd_span {span} = SD_NONE;")
            for box, ahead in dict.fromkeys((box, lead[n]) for box, lead, _ in runs):
                own = f"{box}.along[{axis}]"
                own = f"sd_grow({own}, {-ahead}, {-ahead})" if ahead else own
                spans.append(f"{span} = sd_hull({span}, {own});")
        loops = block(_for(outer, one.direction), block(_for(middle, 1), body))
        return ["{", *indented([*spans, *loops]), "}"]


def _zone(zone: zones.Zone) -> str:
    first, *others = (f"sd_widen(area{n}, {', '.join(map(str, extent))})" for n, extent in zone)
    for other in others:
        first = f"sd_join({first}, {other})"
    return first


def _for(axis: str, direction: int) -> str:
    at = axis.lower()
    if direction > 0:
        return f"for (int64_t {at} = {at}s.start; {at} < {at}s.stop; {at}++)"
    return f"for (int64_t {at} = {at}s.stop - 1; {at} >= {at}s.start; {at}--)"


def _refresh(copies: tuple[Copy | None, ...]) -> list[str]:
    lines = []
    for number, copy in enumerate(copies):
        if copy is None:
            lines.append(f"general(&moves[{number}]);")
        else:
            constants = ", ".join(map(str, (*copy.size, *copy.strides, copy.itemsize)))
            lines.append(f"sd_copy(moves[{number}].target, moves[{number}].source, {constants});")
    return block("void refresh(const sd_move *moves, void (*general)(const sd_move *))", lines)
