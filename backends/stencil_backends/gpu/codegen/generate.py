"""From flat ops to one CUDA file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from stencil_backends.compiler import flat
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import Triple
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.zones import Zone
from stencil_backends.gpu.codegen.body import BodyPrinter, Context, memory_type
from stencil_backends.gpu.codegen.schedule import ThreadWork, schedule
from stencil_backends.gpu.codegen.scratch import plan_scratch
from stencil_backends.gpu.limits import Limits
from stencil_backends.gpu.lineup import Batch, CudaKernel, Lineup, Param
from stencil_backends.native.job import Manifest
from stencil_backends.native.printer import C_TYPES, comment, ops_header
from stencil_backends.native.text import block, indented
from stencil_backends.native.variant import Fixed, Variant

RECOMPUTE_BUDGET = 160
"""Additions per point that cost a GPU less than storing a temporary and loading it again."""


def headers() -> dict[str, str]:
    prelude = Path(__file__).with_name("prelude.cuh").read_text(encoding="utf-8")
    return {"prelude.cuh": prelude, "ops.h": ops_header()}


def generate(
    interface: Interface,
    stencil: flat.Flat,
    variant: Variant,
    limits: Limits,
    threads: int,
    block_size: Triple | None,
) -> Manifest[Lineup]:
    """Blocks have at most `threads` threads, in the shape `block_size` if there is one."""
    groups = schedule(stencil)
    every_zone = dict.fromkeys(z for section in stencil.sections for z in _zones(section.steps))
    scratch = plan_scratch(stencil, groups, variant.order)
    context = Context(stencil, variant, scratch, {zone: n for n, zone in enumerate(every_zone)})

    stages: dict[str, ThreadWork] = {}
    runs = []
    for group in groups:
        named = {f"stage{len(stages) + n}": stage for n, stage in enumerate(group.stages)}
        stages |= named
        functions = tuple(_function(*each, context, block_size) for each in named.items())
        runs.append(Batch(functions, group.sweep.order if group.sweep else ir.Order.PARALLEL))
    constants = variant.fixed.constants if variant.fixed else ()
    symbols = {constant: f"{context.name(constant.name)}constant" for constant in constants}
    zones = tuple(every_zone)
    lineup = Lineup(
        variant.order,
        limits,
        threads,
        tuple(runs),
        stencil.clips,
        zones,
        scratch,
        symbols,
    )

    known: Mapping[str, Mapping[Param, int]] = {}
    if variant.fixed:
        lineup, known = _fix(lineup, variant.fixed)
    lines = [comment(f"The stencil '{stencil.name}'."), *(f'#include "{h}"' for h in headers())]
    for constant, symbol in symbols.items():
        c_type = memory_type(stencil.variables[constant.name].dtype)
        lines.append(f"__constant__ {c_type} {symbol}[{constant.elements}];")
    finished = {}
    for function in lineup.functions:
        own = known.get(function.name, {})
        parameters, text = _kernel(function, stages[function.name], context, lineup, own, interface)
        finished[function.name] = replace(function, parameters=parameters)
        lines += ["", *text]
    sources = {"kernel.cu": "\n".join(lines) + "\n", **headers()}
    return Manifest(interface, _with_functions(lineup, finished), tuple(context.faults), sources)


def _zones(steps: Sequence[flat.Step]) -> Iterator[Zone]:
    for step in steps:
        yield step.zone
        if isinstance(step, flat.Loop):
            yield from _zones(step.body)


def _function(
    name: str, stage: ThreadWork, context: Context, block_size: Triple | None
) -> CudaKernel:
    zones = tuple(dict.fromkeys(context.zones[step.zone] for step in stage.steps))
    intervals = tuple(section.interval for section in stage.sections)
    return CudaKernel(name, stage.columns, zones, intervals, block=block_size)


def _with_functions(lineup: Lineup, new: Mapping[str, CudaKernel]) -> Lineup:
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
    function: CudaKernel,
    stage: ThreadWork,
    context: Context,
    lineup: Lineup,
    known: Mapping[Param, int],
    interface: Interface,
) -> tuple[tuple[Param, ...], list[str]]:
    """The parameters and the text of a kernel. Those whose value is `known` become constants."""
    printer = BodyPrinter(stage, context)
    position, beyond = [], []
    for n, axis in enumerate(lineup.thread_axes(function)):
        at, along = axis.lower(), "xyz"[n]
        start, stop = (
            printer.word(Param("range", axis, end), f"{at}_{name}")
            for end, name in enumerate(("start", "stop"))
        )
        size = function.block[n] if function.block else f"blockDim.{along}"
        thread = f"(int64_t)blockIdx.{along} * {size} + threadIdx.{along}"
        position.append(f"const int64_t {at} = {start} + {thread};")
        beyond.append(f"{at} >= {stop}")
    body = printer.body()

    written = {op.target.name for op in flat.ops(stage.steps)}
    parameters = tuple(word for word in printer.words if word not in known)
    declared = ["const int64_t *frame,", "int64_t cell,"]
    declared += [f"{_type(word, context, written)} {printer.words[word]}," for word in parameters]
    constants = [f"const int64_t {n} = {known[w]};" for w, n in printer.words.items() if w in known]
    statements = [*constants, *position, f"if ({' || '.join(beyond)}) return;"]
    statements += [*block("if (frame)", _from_frame(interface, printer.words)), *body]
    signature = "\n".join(indented(indented(declared))).removesuffix(",")
    # Unless told that one block per multiprocessor will do, ptxas spills to fit more of them.
    bounds = f"__launch_bounds__({lineup.threads}{', 1' * stage.columns})"
    head = f'extern "C" __global__ void {bounds} {function.name}('
    kind = comment(f"A thread for each {'column' if stage.columns else 'point'}.")
    return parameters, [kind, *block(f"{head}\n{signature})", statements)]


def _from_frame(interface: Interface, words: Mapping[Param, str]) -> list[str]:
    """A program that computes its scalars keeps them in a frame, whose first cell stops it."""
    lines = ["if (*frame) return;"]
    for number, scalar in enumerate(interface.used_scalars):
        if name := words.get(Param("scalar", scalar.name)):
            cell = f"frame[cell + {number}]"
            is_float = scalar.dtype.startswith("float")
            lines.append(f"{name} = {f'__longlong_as_double({cell})' if is_float else cell};")
    return lines


def _type(word: Param, context: Context, written: set[str]) -> str:
    if word.kind in ("field", "scratch"):
        element = memory_type(context.stencil.variables[word.name].dtype)
        return f"{'' if word.name in written else 'const '}{element} *__restrict__"
    if word.kind == "scalar":
        return next(C_TYPES[s.dtype] for s in context.stencil.scalars if s.name == word.name)
    return "int *" if word.kind == "fault" else "int64_t"
