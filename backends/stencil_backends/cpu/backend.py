"""Build a stencil's variants in the pool, and pick one for each call."""

import contextlib
import ctypes
import dataclasses
import pickle
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from stencil_backends.build import FRONT_END, Key, Toolchain, build_library, load_library, submit
from stencil_backends.config.settings import Settings
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import Build, CacheMissError
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.kernel import Array, Device, Kernel, Launch
from stencil_backends.contract.layers import Layers
from stencil_backends.cpu.runtime import launch, moves
from stencil_backends.cpu.runtime.launch import Code, Runtime
from stencil_backends.cpu.variant import ANY_STRIDES, Fixed, Variant, layout_variant
from stencil_backends.native.variants import Variants, checked_aliases, element_strides

_SPREAD_BYTES = 4 << 20
_RUNTIME_FLAGS = ("-O2",)
_FLAGS = ("-O2", "-fopenmp-simd", "-fno-builtin", "-lm")
_GCC = (
    # Its loop optimiser may write an address as an offset from null. See `sd_apart`.
    "-fno-delete-null-pointer-checks",
    # These passes turn selects back into branches, and the loop is then no longer vectorised.
    *("-fno-thread-jumps", "-fno-tree-sink", "-fno-tree-pre"),
    # These cost a third of the build, and gain nothing on loops like ours.
    *("-fno-tree-slp-vectorize", "-fno-gcse", "-fno-tree-vrp", "-fno-predictive-commoning"),
    "--param=vect-epilogues-nomask=0",
    # Interleave independent chains of operations.
    *("-fschedule-insns", "-fsched-pressure", "-fno-schedule-insns2"),
)


def start_build(definition: Definition, settings: Settings) -> Build[Kernel]:
    # Everything is submitted at once: for a foreign target nothing loads, so nothing follows.
    runtime = _start_runtime(settings)
    job = _Job(definition, Variant(), Toolchain.find(settings), settings.fast_math)
    code = submit(job, settings)
    code.speak_for(runtime)
    if settings.ahead_of_time:
        code.speak_for(submit(dataclasses.replace(job, variant=ANY_STRIDES), settings))

    def join(loaded: Code) -> Build[Kernel]:
        def kernel(library: ctypes.CDLL) -> Kernel:
            return CpuKernel(job, settings, launch.runtime_of(library), loaded)

        return runtime.then(kernel)

    return code.then(join)


def spread(array: Array, settings: Settings) -> None:
    """Put a new array's pages on the memory nodes of the threads that will work on them.

    That is a matter of speed only, so a runtime that cannot be built is left for a stencil to tell.
    """
    if array.nbytes >= _SPREAD_BYTES:
        with contextlib.suppress(CompilationError):
            launch.runtime_of(_start_runtime(settings).result()).touch(array)


def _start_runtime(settings: Settings) -> Build[ctypes.CDLL]:
    return build_library("runtime", _runtime_sources(), _RUNTIME_FLAGS, settings, threads=True)


@cache
def _runtime_sources() -> dict[str, str]:
    names = ("runtime/runtime.c", "kernel.h", "runtime/interrupts.h")
    paths = (Path(__file__).parent / name for name in names)
    return {path.name: path.read_text(encoding="utf-8") for path in paths}


@dataclass(frozen=True)
class _Job:
    definition: Definition
    variant: Variant
    toolchain: Toolchain
    fast_math: bool

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def key(self) -> Key:
        generator = (*FRONT_END, "native", "cpu")
        parts = self.definition.digest, self.variant, self.fast_math
        return self.toolchain.key(*parts, generator=generator)

    def build(self, folder: Path) -> None:
        from stencil_backends import frontend
        from stencil_backends.build import compilers
        from stencil_backends.cpu.codegen.generate import generate

        manifest, sources = generate(frontend.parse(self.definition), self.variant)
        for name, text in sources.items():
            (folder / name).write_text(text, encoding="utf-8")
        (folder / "manifest.pickle").write_bytes(pickle.dumps((manifest, tuple(sources))))
        flags = compilers.arithmetic_flags(self.toolchain, self.fast_math) + _FLAGS
        flags += _GCC * (compilers.family(self.toolchain) == "gcc")
        self.toolchain.compile(folder, ["kernel.c"], "kernel.so", flags)

    def load(self, folder: Path) -> Code:
        manifest, names = pickle.loads((folder / "manifest.pickle").read_bytes())
        sources = {name: (folder / name).read_text(encoding="utf-8") for name in names}
        return Code(manifest, load_library(folder / "kernel.so"), sources)


class CpuKernel:
    device: Device = "cpu"

    def __init__(self, job: _Job, settings: Settings, runtime: Runtime, code: Code) -> None:
        self._job, self._settings, self._runtime = job, settings, runtime
        self.interface = code.manifest.interface
        self._variants: Variants[Variant, Code] = Variants(
            job.definition,
            self.interface,
            lambda variant: submit(dataclasses.replace(job, variant=variant), settings),
        )
        self._variants.built[job.variant] = code
        self.sources = {**code.sources, **_runtime_sources()}

    def bind(
        self,
        arrays: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
        *,
        shared: str = "",
    ) -> Launch:
        aliases = checked_aliases(self.interface, arrays, boxes, shared=shared)
        variant = layout_variant(self.interface, arrays, aliases)
        if built := self._job.variant.fixed:
            variant = self._fixed(variant, arrays, boxes, layers)
            # Other layers alone are not worth a build: the runtime refreshes those.
            if variant.fixed and variant.fixed.strides == built.strides:
                fixed = dataclasses.replace(variant.fixed, refresh=built.refresh)
                variant = dataclasses.replace(variant, fixed=fixed)
        return self._runtime.bind(self._variants[variant], arrays, boxes, layers)

    def static(
        self,
        likely: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
        constants: Collection[str] = (),
    ) -> Build[Kernel]:
        variant = self._fixed(layout_variant(self.interface, likely, ()), likely, boxes, layers)
        job = dataclasses.replace(self._job, variant=variant)

        def kernel(code: Code) -> Kernel:
            return CpuKernel(job, self._settings, self._runtime, code)

        def general(error: Exception) -> Kernel:
            if not isinstance(error, CacheMissError):
                raise error
            return self

        return submit(job, self._settings).then(kernel, general)

    def _fixed(
        self,
        variant: Variant,
        arrays: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
    ) -> Variant:
        fields = self.interface.used_fields
        fixed = Fixed(
            boxes[0].domain if len(boxes) == 1 else None,
            tuple((field.name, element_strides(field, arrays[field.name])) for field in fields),
            moves.copies(moves.of_call(self.interface, arrays, layers)),
        )
        return dataclasses.replace(variant, fixed=fixed)
