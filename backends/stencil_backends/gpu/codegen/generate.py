"""From flat ops to one file of CUDA or OpenCL C."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.contract import ir
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.geometry import Triple
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.zones import Zone
from stencil_backends.gpu.codegen.body import BodyPrinter, Context, memory_type
from stencil_backends.gpu.codegen.columns import plan_columns
from stencil_backends.gpu.codegen.dialects import DIALECTS, Declared, Dialect
from stencil_backends.gpu.codegen.margins import without_margins
from stencil_backends.gpu.codegen.schedule import ThreadWork, schedule
from stencil_backends.gpu.codegen.scratch import lasting, plan_scratch
from stencil_backends.gpu.codegen.sweeps import ColumnPrinter
from stencil_backends.gpu.compilers import Compiler
from stencil_backends.gpu.limits import Limits
from stencil_backends.gpu.lineup import Batch, DeviceKernel, Lineup, Param
from stencil_backends.native.job import Manifest
from stencil_backends.native.printer import comment, ops_header
from stencil_backends.native.text import block, indented
from stencil_backends.native.variant import Fixed, Variant

RECOMPUTE_BUDGET = 160
"""Additions per point that cost a GPU less than storing a temporary and loading it again."""
_USUAL_LEVELS = 64
"""Columns go to shared memory only if so many levels fit. More than fit need a second build."""


class Choices(NamedTuple):
    """Blocks have at most `threads` threads, in the shape `block_size` if there is one."""

    compiler: Compiler
    limits: Limits
    threads: int
    block_size: Triple | None


def headers(dialect: Dialect) -> dict[str, str]:
    prelude = Path(__file__).with_name(dialect.prelude).read_text(encoding="utf-8")
    return {dialect.prelude: prelude, "ops.h": ops_header()}


def includes(names: Iterable[str]) -> list[str]:
    return [f'#include "{name}"' for name in names]


def generate(
    interface: Interface, stencil: flat.Flat, variant: Variant, choices: Choices
) -> Manifest[Lineup]:
    stencil, bounded = without_margins(stencil)
    groups, dialect = schedule(stencil), DIALECTS[choices.compiler.language]
    every_zone = dict.fromkeys(z for section in stencil.sections for z in _zones(section.steps))
    stored, works = lasting(stencil, groups), [stage for group in groups for stage in group.stages]
    columns = plan_columns(stencil, works, stored, _level_bytes(variant, choices))
    private = {*columns.rings, *columns.shared}
    stored, bounded = stored - private, bounded | private
    scratch = plan_scratch(stencil, groups, stored, variant.order)
    numbers = {zone: n for n, zone in enumerate(every_zone)}
    context = Context(
        *(stencil, variant, scratch, columns, bounded, numbers, dialect),
        widens=not choices.compiler.rounds_singles,
        reads_ahead=choices.limits.run == 1,
    )

    stages: dict[str, ThreadWork] = {}
    runs = []
    block_size = choices.block_size or ((1, 1, 1) if choices.threads == 1 else None)
    for group in groups:
        named = {f"stage{len(stages) + n}": stage for n, stage in enumerate(group.stages)}
        stages |= named
        functions = tuple(_function(*each, context, block_size) for each in named.items())
        runs.append(Batch(functions, group.sweep.order if group.sweep else ir.Order.PARALLEL))
    constants = variant.fixed.constants if variant.fixed and dialect.has_symbols else ()
    symbols = {constant: f"{context.name(constant.name)}constant" for constant in constants}
    lineup = Lineup(
        variant.order,
        choices.limits,
        choices.threads,
        tuple(runs),
        stencil.clips,
        tuple(every_zone),
        scratch,
        symbols,
    )

    known: Mapping[str, Mapping[Param, int]] = {}
    if variant.fixed:
        lineup, known = _fix(lineup, variant.fixed)
    lines = [comment(f"The stencil '{stencil.name}'."), *includes(headers(dialect))]
    for constant, symbol in symbols.items():
        c_type = memory_type(stencil.variables[constant.name].dtype)
        lines.append(f"__constant__ {c_type} {symbol}[{constant.elements}];")
    finished = {}
    for function in lineup.functions:
        own = known.get(function.name, {})
        parameters, text = _kernel(function, stages[function.name], context, lineup, own, interface)
        finished[function.name] = replace(function, parameters=parameters)
        lines += ["", *text]
    sources = {dialect.file: "\n".join(lines) + "\n", **headers(dialect)}
    return Manifest(interface, _with_functions(lineup, finished), tuple(context.faults), sources)


def _level_bytes(variant: Variant, choices: Choices) -> int:
    """The shared memory that a thread may have for each level."""
    if variant.fixed:
        levels = max((box.domain[2] for box in variant.fixed.boxes), default=1)
    elif variant.tall or variant.any_strides:
        return 0
    else:
        levels = _USUAL_LEVELS
    threads = choices.threads if choices.block_size else min(choices.threads, choices.limits.warp)
    return choices.limits.column_bytes(threads) // levels


def _zones(steps: Sequence[flat.Step]) -> Iterator[Zone]:
    for step in steps:
        yield step.zone
        if isinstance(step, flat.Loop):
            yield from _zones(step.body)


def _function(
    name: str, stage: ThreadWork, context: Context, block_size: Triple | None
) -> DeviceKernel:
    zones = tuple(dict.fromkeys(context.zones[step.zone] for step in stage.steps))
    intervals = tuple(section.interval for section in stage.sections)
    level_bytes = context.columns.level_bytes.get(stage, 0)
    return DeviceKernel(name, stage.columns, zones, intervals, (), block_size, level_bytes)


def _with_functions(lineup: Lineup, new: Mapping[str, DeviceKernel]) -> Lineup:
    runs = tuple(
        run._replace(functions=tuple(new.get(old.name, old) for old in run.functions))
        for run in lineup.runs
    )
    return replace(lineup, runs=runs)


def _fix(lineup: Lineup, fixed: Fixed) -> tuple[Lineup, dict[str, dict[Param, int]]]:
    """Settle each kernel's block, and find the parameters that are the same in all its launches."""
    blocks = {
        placed.function.name: replace(placed.function, block=placed.block)
        for box in sorted(fixed.boxes, key=lambda box: box.domain[0] * box.domain[1])
        for placed in lineup.launches(box)
    }
    lineup = _with_functions(lineup, blocks)
    values: dict[str, dict[Param, set[int]]] = defaultdict(lambda: defaultdict(set))
    for box in fixed.boxes:
        for placed in lineup.launches(box):
            for word, value in placed.words.items():
                values[placed.function.name][word].add(value)
    strides = {
        Param("stride", name, n): stride
        for name, own in fixed.strides
        for n, stride in enumerate(own)
    }
    return lineup, {
        name: strides | {word: seen.pop() for word, seen in words.items() if len(seen) == 1}
        for name, words in values.items()
    }


def _kernel(
    function: DeviceKernel,
    stage: ThreadWork,
    context: Context,
    lineup: Lineup,
    known: Mapping[Param, int],
    interface: Interface,
) -> tuple[tuple[Param, ...], list[str]]:
    """The parameters and the text of a kernel. Those whose value is `known` become constants."""
    printer = (ColumnPrinter if stage.columns else BodyPrinter)(stage, context)
    position, loop = _position(function, lineup, printer)
    body = printer.body()
    if loop:
        body = block(loop, body)

    written = {op.target.name for op in flat.ops(stage.steps)}
    parameters = tuple(word for word in printer.words if word not in known)
    declared = [_declared(word, printer.words[word], context, written) for word in parameters]
    head = context.dialect.head(function, declared, lineup.most_threads(function))
    if (most := lineup.limits.parameters) and len(head.parameters) > most:
        raise CompilationError(
            f"One of its kernels has {len(head.parameters)} arguments, and the device allows "
            f"{most}. Split the stencil in two, with fewer fields and scalars in each."
        )
    constants = [f"const int64_t {n} = {known[w]};" for w, n in printer.words.items() if w in known]
    statements = [*head.statements, *constants, *position]
    statements += [*block("if (frame)", _from_frame(interface, printer.words)), *body]
    signature = ",\n".join(indented(indented(head.parameters)))
    unit = "column" if stage.columns else "point"
    kind = comment(f"A thread for each {f'run of {unit}s' if loop else unit}.")
    return parameters, [kind, *block(f"{head.start}(\n{signature})", statements)]


def _position(
    function: DeviceKernel, lineup: Lineup, printer: BodyPrinter
) -> tuple[list[str], str]:
    """Statements that find the thread's point or end it, and the loop over its run, if any."""
    lines, beyond, loop, run = [], [], "", lineup.limits.run
    for n, axis in enumerate(lineup.thread_axes(function)):
        at, along = axis.lower(), "xyz"[n]
        start, stop = (
            printer.word(Param("range", axis, end), f"{at}_{name}")
            for end, name in enumerate(("start", "stop"))
        )
        size = function.block[n] if function.block else f"blockDim.{along}"
        thread = f"(int64_t)blockIdx.{along} * {size} + threadIdx.{along}"
        if n == 0 and run > 1:
            lines.append(f"const int64_t first = {start} + ({thread}) * {run};")
            lines.append(f"const int64_t end = op_min_i64(first + {run}, {stop});")
            loop = f"for (int64_t {at} = first; {at} < end; {at}++)"
        else:
            lines.append(f"const int64_t {at} = {start} + {thread};")
            beyond.append(f"{at} >= {stop}")
    return [*lines, f"if ({' || '.join(beyond)}) return;"], loop


def _from_frame(interface: Interface, words: Mapping[Param, str]) -> list[str]:
    """A program that computes its scalars keeps them in a frame, whose first cell stops it."""
    lines = ["if (*frame) return;"]
    for number, scalar in enumerate(interface.used_scalars):
        if name := words.get(Param("scalar", scalar.name)):
            cell = f"frame[cell + {number}]"
            is_float = scalar.dtype.startswith("float")
            lines.append(f"{name} = {f'__longlong_as_double({cell})' if is_float else cell};")
    return lines


def _declared(word: Param, name: str, context: Context, written: set[str]) -> Declared:
    if word.kind in ("field", "scratch"):
        element = memory_type(context.stencil.variables[word.name].dtype)
        element = element if word.name in written else f"const {element}"
        if word.kind == "scratch":
            return Declared("workspace", element, name)
        return Declared("constant" if context.is_constant(word.name) else "pointer", element, name)
    if word.kind == "scalar":
        [dtype] = (scalar.dtype for scalar in context.stencil.scalars if scalar.name == word.name)
        return Declared("scalar", memory_type(dtype), name)
    return (
        Declared("workspace", "int", name)
        if word.kind == "fault"
        else Declared("word", "int64_t", name)
    )
