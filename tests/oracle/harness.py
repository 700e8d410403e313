"""Builds a random stencil, calls it, and compares the results with the interpreter's."""

import contextlib
import functools
import linecache
import math
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random

import numpy as np

from crowding import crowded
from oracle.generator import EXTERNALS, Mode, generate
from oracle.models import Model, models_for, run_model
from oracle.places import HEIGHT
from oracle.trials import Buffer, Trial, boxes, trials, values
from stencil_backends import registry
from stencil_backends.capture import capture
from stencil_backends.config import configuration
from stencil_backends.contract.errors import CompilationError, StencilWarning
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.kernel import Workload
from stencil_dsl import build_config, stencil

IMPORTS = "import math\nimport numpy as np\nfrom gt4py.cartesian.gtscript import *\n"
IMPORTS += "from gt4py.cartesian.gtscript import GlobalTable\n"
IMPORTS += "from stencil_dsl.operators import average, difference\n"
INTENTIONS = ("wrong locations", "too many levels")
"""Faults that are judged by what the generator intended, which an edited source need not keep."""


@dataclass(frozen=True)
class Backend:
    """What is held against the interpreter. Its kernels must take NumPy arrays."""

    start_build: Callable
    """From a `Definition` to a `Build[Kernel]`."""
    vary: Callable = lambda random: contextlib.nullcontext()
    """A context for one call, in which choices that must not show, such as tiles, are random."""
    decorator: Callable | None = None
    """From a function to a `Stencil` for fields on the host, if models are to be run too."""
    to_the_bit: bool = False
    """Whether its math functions are those of `oracle.functions`."""
    generate: Callable = generate
    check: Callable | None = None
    """From a case to its fault, in place of all other checks."""


def native_cpu(**options):
    settings = configuration.settings_for("native:cpu", options)
    return Backend(
        lambda definition: registry.start_build(definition, settings),
        crowded,
        functools.partial(stencil, backend="native:cpu", externals=EXTERNALS, **options),
        to_the_bit=True,
    )


@dataclass(frozen=True)
class Fault:
    kind: str
    """Shrinking keeps this the same."""
    detail: str = field(compare=False)
    trial: Trial | Model | None = None

    def __str__(self):
        return f"{self.kind}\n{self.detail}\n{self.trial or ''}"


def define(case):
    """The stencil's function, with a source that can be found as if it were in a file."""
    text = IMPORTS + case.source
    path = f"<random stencil {case.seed} {zlib.crc32(text.encode()):x}>"
    linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)
    names = {"Mode": Mode, "__name__": "random_stencils"}
    exec(compile(text, path, "exec"), names)
    return names[f"random_{case.seed}"]


def start(case, backend):
    return backend.start_build(captured(case))


def captured(case):
    types = {"float_type": case.arithmetic.float_type, "int_type": case.arithmetic.int_type}
    return capture(define(case), externals=EXTERNALS, **types, **case.options)


def find_fault(case, backend, calls=6, only=None):
    """The first way in which `backend` gets `case` wrong, if there is one."""
    models = models_for(case) if backend.decorator else []
    chosen = [*trials(case, calls), *models] if only is None else only
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", StencilWarning)
        try:
            if backend.check:
                return backend.check(case)
            kernel = start(case, backend).result()
            if case.intended and (fault := check_interface(case, kernel.interface)):
                return fault
            chosen = [high_enough(trial, case, kernel.interface) for trial in chosen]
            faults = (
                (_model if isinstance(trial, Model) else _call)(case, kernel, trial, backend)
                for trial in chosen
            )
            return next(filter(None, faults), None)
        except CompilationError as error:
            message, _, place = str(error).partition("\n")
            return Fault(message, place)


def check_interface(case, interface):
    """Each field must lie where it was meant to, and need no more levels than conditions leave."""
    parameters = {p.name: p for p in case.parameters}
    meant = {use.name: parameters[use.name].half for use in interface.used_fields}
    if interface.staggered != (meant if case.located else None):
        return Fault("wrong locations", f"{interface.staggered}, not {case.located and meant}.")
    for name, (read, _, _) in interface.touched(Box((9, 9, HEIGHT), ())).items():
        if read and parameters[name].needed is not None and "K" in parameters[name].axes:
            needed = {math.ceil(level) for level in parameters[name].needed}
            most = range(min(needed, default=0), max(needed, default=-1) + 1)
            if not set(range(*read[2])) <= set(most):
                return Fault("too many levels", f"'{name}' needs {range(*read[2])}, not {most}.")
    return None


def high_enough(trial, case, interface):
    """Vertical extents may have no meaning in a box of very few levels."""
    ni, nj, nk = trial.domain
    least = min(interface.min_levels, HEIGHT) if case.vertical_extents or case.located else 1
    return replace(trial, domain=(ni, nj, max(nk, least)))


def _model(case, kernel, model, backend):
    types = {"float_type": case.arithmetic.float_type, "int_type": case.arithmetic.int_type}
    with build_config.override(**types):
        built = backend.decorator(define(case), **case.options)
    with backend.vary(Random(model.seed)):
        try:
            results = run_model(case, built, kernel.interface, model)
        except (ValueError, IndexError) as error:
            return Fault("call refused", str(error), model)
    return next(filter(None, (_difference(*result, model) for result in results)), None)


def _call(case, kernel, trial, backend):
    used = [use.name for use in kernel.interface.used_fields]
    buffers, shifts = _buffers(case, kernel.interface, trial)
    scalars = {p.name: values(trial, p, ())[()] for p in case.parameters if p.role == "scalar"}
    fields = {name: buffer.storage(shifts[name]) for name, buffer in buffers.items()}
    dropped = case.interpret(fields, scalars, trial.domain)

    def origins(start):
        return {name: buffers[name].origin(np.add(shifts[name], start).tolist()) for name in used}

    arrays, parts = {name: buffers[name].array for name in used}, boxes(trial, origins)
    complaint = None
    with backend.vary(Random(trial.seed)):
        try:
            if trial.static:
                kernel = kernel.static(Workload(arrays, parts)).result()
            run = kernel.bind(Workload(arrays, parts))
        except (ValueError, CompilationError) as error:
            return Fault("call refused", str(error), trial)
        try:
            run(
                tuple(arrays.values()),
                tuple(scalars[s.name].item() for s in kernel.interface.used_scalars),
            )
        except IndexError as error:
            complaint = str(error)
    if trial.alias and trial.alias[1] in dropped:
        dropped.add(trial.alias[0])  # the kernel knows their one array by this name
    return _compare(case, buffers, trial) or _check_dropped(dropped, set(buffers), complaint, trial)


def _buffers(case, interface, trial):
    """Arrays that have the box and what the kernel says it touches, and at most one layer more."""
    touched = interface.touched(Box(trial.domain, ()))
    fields = {p.name: p for p in case.parameters if p.role != "scalar"}
    owners = {name: name for name in fields}
    shifts = dict.fromkeys(fields, (0, 0, 0))
    if trial.alias:
        output, other, shift = trial.alias
        owners[other], shifts[other] = output, shift
    needs = {owner: [] for owner in owners.values()}
    for name in fields:
        whole = [(0, size) for size in trial.domain]
        read, written, any_level = touched.get(name, (None, None, False))
        only_some = read and range(*read[2]) and not any_level and fields[name].role == "input"
        if trial.tight and only_some:
            whole[2] = read[2]
        for spans in filter(None, [whole, read, written]):
            needs[owners[name]].append(np.add(spans, np.reshape(shifts[name], (3, 1))))
    buffers = {}
    for owner, spans in needs.items():
        hull = zip(np.min(spans, 0)[:, 0].tolist(), np.max(spans, 0)[:, 1].tolist(), strict=True)
        buffers[owner] = Buffer(trial, fields[owner], list(hull))
    return {name: buffers[owner] for name, owner in owners.items()}, shifts


def _compare(case, buffers, trial):
    for parameter in case.parameters:
        buffer = buffers.get(parameter.name)
        if buffer is None:
            continue
        if not buffer.guards_hold():
            return Fault("stray write", f"Memory around '{parameter.name}' changed.", trial)
        if fault := _difference(parameter, buffer.array, buffer.expected, trial):
            return fault
    return None


def _difference(parameter, got, want, trial):
    if parameter.role == "inexact":
        # A wall's ghosts are differences, which may cancel.
        least = 1e-5 if isinstance(trial, Model) else 1e-35
        right = np.isclose(got, want, rtol=2e-6, atol=least, equal_nan=True)
    else:
        same = (got == want) & (np.signbit(got) == np.signbit(want))
        right = same | np.isnan(got) & np.isnan(want)
    if right.all():
        return None
    at = tuple(np.argwhere(~right)[0].tolist())
    return Fault(
        "wrong values",
        f"{(~right).sum()} of {right.size} in '{parameter.name}'; at the index {at} it has "
        f"{got[at]!r}, not {want[at]!r}.",
        trial,
    )


def _check_dropped(dropped, parameters, complaint, trial):
    """A write to a temporary that nothing needs may have been left out, so it need not be told."""
    if complaint is None and dropped & parameters:
        return Fault("no error", f"Writes to {sorted(dropped & parameters)} were dropped.", trial)
    if complaint is not None and not any(name in complaint for name in dropped):
        return Fault("wrong error", f"{complaint!r}, but {sorted(dropped)} lost writes.", trial)
    return None


def report(case, fault):
    return f"\nSeed {case.seed}, {case.arithmetic}\n{fault}\n\n{case.source}"
