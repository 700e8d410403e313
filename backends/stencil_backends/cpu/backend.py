"""What `native:cpu` gives to the native kernel: the C compiler, and the team of threads."""

import contextlib
import ctypes
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stencil_backends.build import FRONT_END, Key, Toolchain, build_library, load_library
from stencil_backends.build.job import write_sources
from stencil_backends.config.settings import Settings
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import Build
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Device, Kernel, Source, Workload
from stencil_backends.cpu.footprint import Footprint
from stencil_backends.cpu.runtime import moves
from stencil_backends.cpu.runtime.launch import CpuRuntime
from stencil_backends.cpu.runtime.structs import SOURCES
from stencil_backends.native.addresses import all_strides
from stencil_backends.native.job import Generator, Manifest
from stencil_backends.native.kernel import Runtime, start_kernel
from stencil_backends.native.variant import Fixed, Variant

if TYPE_CHECKING:
    from stencil_backends.contract import ir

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

_runtime_of = functools.cache(CpuRuntime)


def start_build(source: Source, settings: Settings) -> Build[Kernel]:
    return start_kernel(source, _CpuBackend(settings))


def start_runtime(settings: Settings) -> Build[CpuRuntime]:
    library = build_library("runtime", SOURCES, _RUNTIME_FLAGS, settings, threads=True)
    return library.then(_runtime_of)


def spread(array: Array, settings: Settings) -> None:
    """Put a new array's pages on the memory nodes of the threads that will work on them.

    That is a matter of speed only, so a runtime that cannot be built is left for a stencil to tell.
    """
    if array.nbytes >= _SPREAD_BYTES:
        with contextlib.suppress(CompilationError):
            start_runtime(settings).result().touch(array)


class _CpuBackend:
    device: Device = "cpu"
    runtime_sources: Mapping[str, str] = SOURCES

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.runtime = start_runtime(settings)
        self.generator = _CGenerator(Toolchain.find(settings), settings.fast_math)

    def find(self, stencil: str, arrays: Mapping[str, Array]) -> tuple[Generator, Runtime]:
        return self.generator, self.runtime.result()

    def fixed(self, interface: Interface, work: Workload, constants: Collection[str]) -> Fixed:
        """All boxes share the code, and so do ranks whose regions lie differently."""
        boxes = (Box(work.boxes[0].domain, ()),) if len(work.boxes) == 1 else ()
        refresh = moves.copies(moves.of_call(interface, work))
        return Fixed(boxes, all_strides(interface, work.arrays), refresh)


@dataclass(frozen=True)
class _CGenerator:
    toolchain: Toolchain
    fast_math: bool

    def key(self, *parts: object) -> Key:
        return self.toolchain.key(*parts, self.fast_math, generator=(*FRONT_END, "native", "cpu"))

    def build(self, stencil: "ir.Stencil", variant: Variant, folder: Path) -> Manifest[Footprint]:
        from stencil_backends.build import compilers
        from stencil_backends.cpu.codegen.generate import generate

        manifest = generate(stencil, variant)
        write_sources(folder, manifest.sources)
        flags = compilers.arithmetic_flags(self.toolchain, self.fast_math) + _FLAGS
        flags += _GCC * (compilers.family(self.toolchain) == "gcc")
        self.toolchain.compile(folder, ["kernel.c"], "kernel.so", flags)
        return manifest

    def load(self, folder: Path) -> ctypes.CDLL:
        return load_library(folder / "kernel.so")
