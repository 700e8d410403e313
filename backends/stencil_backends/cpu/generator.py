"""What workers compile with the system's C compiler: a variant of a stencil."""

import ctypes
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stencil_backends.build.job import FRONT_END, Key, write_sources
from stencil_backends.build.loading import load_library
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.cpu.footprint import Footprint
from stencil_backends.native.job import Manifest
from stencil_backends.native.variant import Variant

if TYPE_CHECKING:
    from stencil_backends.contract import ir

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


@dataclass(frozen=True)
class CGenerator:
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
