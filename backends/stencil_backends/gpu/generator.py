"""What workers compile with NVRTC: a variant of a stencil, and the kernels that all share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from stencil_backends.build.job import FRONT_END, Key, write_sources
from stencil_backends.contract import ir
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.geometry import Triple
from stencil_backends.gpu.codegen import nvrtc
from stencil_backends.gpu.limits import Limits, shortage
from stencil_backends.gpu.lineup import Lineup
from stencil_backends.gpu.runtime import refresh
from stencil_backends.native.job import Manifest
from stencil_backends.native.variant import Variant

_THREADS, _FEWEST_THREADS = 256, 32
_SHARED = ("native/scalars.h", "reductions/records.h")
_EXACT = ("--fmad=false",)
_FAST_MATH = ("--fmad=true", "--prec-div=false", "--prec-sqrt=false")


@dataclass(frozen=True)
class CudaGenerator:
    architecture: str
    limits: Limits
    block_size: Triple | None
    fast_math: bool
    options: tuple[str, ...]

    def key(self, *parts: object) -> Key:
        generator, compiler = (*FRONT_END, "native", "gpu"), nvrtc.identity()
        return Key.of(
            *parts, self, generator=generator, target=self.architecture, compiler=compiler
        )

    def build(self, stencil: ir.Stencil, variant: Variant, folder: Path) -> Manifest[Lineup]:
        """Halve the block until every kernel fits the GPU, unless the user chose it."""
        from stencil_backends.compiler import lower
        from stencil_backends.gpu.codegen.generate import RECOMPUTE_BUDGET, generate

        lowered = lower(stencil, variant.aliases, RECOMPUTE_BUDGET)
        options = (*(_FAST_MATH if self.fast_math else _EXACT), *self.options)
        threads = math.prod(self.block_size or [min(_THREADS, self.limits.threads)])
        while True:
            manifest = generate(*lowered, variant, self.limits, threads, self.block_size)
            self._check_block_size(manifest.details)
            resources = _compile(folder, manifest.sources, self.architecture, options).resources
            shortages = (shortage(threads, needs, self.limits) for needs in resources.values())
            if (lacking := next(filter(None, shortages), None)) is None:
                return replace(manifest, details=replace(manifest.details, resources=resources))
            if self.block_size:
                raise self._refusal(lacking)
            if threads <= _FEWEST_THREADS:
                raise CompilationError(f"No block fits: even {lacking}. Split the stencil in two.")
            threads //= 2

    def load(self, folder: Path) -> bytes:
        return (folder / "kernel.cubin").read_bytes()

    def _check_block_size(self, lineup: Lineup) -> None:
        block, limits = self.block_size, self.limits
        if block is None:
            return
        if math.prod(block) > limits.threads:
            raise self._refusal(f"a block has at most {limits.threads} threads")
        if any(size > most for size, most in zip(block, limits.block, strict=True)):
            raise self._refusal(f"a block is at most {limits.block}")
        if block[2] > 1 and any(function.columns for function in lineup.functions):
            raise self._refusal(
                "a sweep has one thread for each column, so the third size must be 1"
            )

    def _refusal(self, reason: str) -> CompilationError:
        return CompilationError(
            f"Its block_size is {self.block_size}, but {reason}. Choose a smaller one, or leave "
            "it out."
        )


@dataclass(frozen=True)
class RefreshJob:
    architecture: str
    name = "refresh"

    @property
    def key(self) -> Key:
        generator = ("gpu", "native/ops.h", *_SHARED)
        compiler = nvrtc.identity()
        return Key.of(self.name, generator=generator, target=self.architecture, compiler=compiler)

    def build(self, folder: Path) -> None:
        from stencil_backends.gpu.codegen.generate import headers

        root = Path(__file__).parents[1]
        own = (root / name for name in ("gpu/runtime/reckon.cuh", *_SHARED))
        sources = {"kernel.cu": refresh.SOURCE, **headers()}
        sources |= {path.name: path.read_text(encoding="utf-8") for path in own}
        _compile(folder, sources, self.architecture, _EXACT)

    def load(self, folder: Path) -> bytes:
        return (folder / "kernel.cubin").read_bytes()


def _compile(
    folder: Path, sources: Mapping[str, str], architecture: str, options: tuple[str, ...]
) -> nvrtc.Compiled:
    """Compile the first of `sources`, which may include the others."""
    write_sources(folder, sources)
    main, *headers = sources.items()
    compiled = nvrtc.compile_cuda(*main, dict(headers), architecture, options)
    (folder / "kernel.cubin").write_bytes(compiled.cubin)
    (folder / "nvrtc.log").write_text(compiled.log, encoding="utf-8")
    return compiled
