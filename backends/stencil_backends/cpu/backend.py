"""What `native:cpu` gives to the native kernel: the C compiler, and the team of threads."""

import contextlib
import functools
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace

from stencil_backends.build.libraries import build_library
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.config.configuration import settings_for
from stencil_backends.config.settings import Settings
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import Build
from stencil_backends.contract.geometry import NATIVE_ORDER, Box
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Kernel, Source, Workload
from stencil_backends.cpu import tiling
from stencil_backends.cpu.footprint import Footprint
from stencil_backends.cpu.generator import CGenerator
from stencil_backends.cpu.runtime import moves
from stencil_backends.cpu.runtime.launch import CpuRuntime
from stencil_backends.cpu.runtime.structs import SOURCES
from stencil_backends.devices.device import DeviceKind
from stencil_backends.native.addresses import all_strides
from stencil_backends.native.job import Generator, Manifest
from stencil_backends.native.kernel import Runtime, start_kernel
from stencil_backends.native.variant import Fixed, Variant

_SPREAD_BYTES = 4 << 20
_RUNTIME_FLAGS = ("-O1",)
"""A first result waits for the runtime, which -O2 takes half as long again to make no faster."""

_runtime_of = functools.cache(CpuRuntime)


def start_build(source: Source, settings: Settings) -> Build[Kernel]:
    return start_kernel(source, _CpuBackend(settings))


def start_runtime(settings: Settings) -> Build[CpuRuntime]:
    library = build_library("runtime", SOURCES, _RUNTIME_FLAGS, settings, threads=True)
    return library.then(_runtime_of)


def spread(array: Array) -> None:
    """Put a new array's pages on the memory nodes of the threads that will work on them.

    That is a matter of speed only, so a runtime that cannot be built is left for a stencil to tell.
    """
    if array.nbytes >= _SPREAD_BYTES:
        with contextlib.suppress(CompilationError):
            start_runtime(settings_for("native:cpu")).result().touch(array)


class _CpuBackend:
    device: DeviceKind = "cpu"
    runtime_sources: Mapping[str, str] = SOURCES

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.runtime = start_runtime(settings)
        self.generator = CGenerator(Toolchain.find(settings), settings.fast_math)
        # Options may let the compiler contract or reorder across statements.
        is_exact = not settings.fast_math and not settings.compiler_options
        self.family: Hashable | None = self.generator if is_exact else None

    def find(self, stencil: str, arrays: Mapping[str, Array]) -> tuple[Generator, Runtime]:
        return self.generator, self.runtime.result()

    def suited(self, variant: Variant, manifest: Manifest[Footprint], work: Workload) -> Variant:
        may_be_thin = self.family is not None and variant.order == NATIVE_ORDER
        domains = [box.domain for box in work.boxes]
        return replace(variant, thin=may_be_thin and tiling.is_thin(manifest.details, domains))

    def fixed(self, interface: Interface, work: Workload, constants: Collection[str]) -> Fixed:
        """All boxes share the code, and so do ranks whose regions lie differently."""
        boxes = (Box(work.boxes[0].domain, ()),) if len(work.boxes) == 1 else ()
        refresh = moves.copies(moves.of_call(interface, work))
        return Fixed(boxes, all_strides(interface, work.arrays), refresh)
