"""What workers compile for a device: a variant of a stencil, and the kernels that all share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from stencil_backends.build.job import FRONT_END, Key, write_sources
from stencil_backends.contract import ir
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.geometry import Triple
from stencil_backends.gpu.codegen.dialects import DIALECTS
from stencil_backends.gpu.compilers import Compiled, Compiler
from stencil_backends.gpu.limits import Limits, shortage
from stencil_backends.gpu.lineup import Lineup
from stencil_backends.native.job import Manifest
from stencil_backends.native.variant import Variant

_SHARED = (
    *("native/scalars.h", "reductions/records.h"),
    *("gpu/runtime/reckon.h", "gpu/runtime/refresh.h"),
)


@dataclass(frozen=True)
class DeviceGenerator:
    compiler: Compiler
    limits: Limits
    block_size: Triple | None
    fast_math: bool
    options: tuple[str, ...]

    def key(self, *parts: object) -> Key:
        return _key(self.compiler, (*FRONT_END, "native", "gpu"), *parts, self)

    def build(self, stencil: ir.Stencil, variant: Variant, folder: Path) -> Manifest[Lineup]:
        """Halve the block until every kernel fits the device, unless the user chose it."""
        from stencil_backends.compiler import lower
        from stencil_backends.gpu.codegen.generate import RECOMPUTE_BUDGET, Choices, generate

        lowered = lower(stencil, variant.aliases, RECOMPUTE_BUDGET)
        threads = math.prod(self.block_size or [self.limits.usual_threads])
        while True:
            choices = Choices(self.compiler, self.limits, threads, self.block_size)
            manifest = generate(*lowered, variant, choices)
            self._check_block_size(manifest.details)
            compiled = _compile(
                folder, manifest.sources, self.compiler, self.fast_math, self.options
            )
            lineup = replace(manifest.details, resources=compiled.resources)
            shortages = (
                shortage(lineup.most_threads(own), lineup.resources[own.name], self.limits)
                for own in lineup.functions
            )
            if (lacking := next(filter(None, shortages), None)) is None:
                return replace(manifest, details=lineup)
            if self.block_size:
                raise self._refusal(lacking)
            if threads <= (self.limits.warp if self.compiler.language == "cuda" else 1):
                raise CompilationError(f"No block fits: even {lacking}. Split the stencil in two.")
            threads //= 2

    def load(self, folder: Path) -> bytes:
        return _binary(folder, self.compiler).read_bytes()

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
class SharedJob:
    """The kernels that refresh layers, reduce, and compute scalars."""

    compiler: Compiler
    name = "refresh"

    @property
    def key(self) -> Key:
        return _key(self.compiler, ("gpu", "native/ops.h", *_SHARED), self)

    def build(self, folder: Path) -> None:
        from stencil_backends.gpu.codegen.generate import headers, includes

        dialect, paths = (
            DIALECTS[self.compiler.language],
            map(Path(__file__).parents[1].joinpath, _SHARED),
        )
        texts = headers(dialect) | {path.name: path.read_text(encoding="utf-8") for path in paths}
        sources = {dialect.file: "\n".join([*includes(texts), ""]), **texts}
        resources = _compile(folder, sources, self.compiler).resources.values()
        (folder / "threads").write_text(
            str(min((own.threads or 0 for own in resources), default=0))
        )

    def load(self, folder: Path) -> tuple[bytes, int]:
        """The code, and the most threads that its compiler allows a block, or 0."""
        return _binary(folder, self.compiler).read_bytes(), int((folder / "threads").read_text())


def _key(compiler: Compiler, generator: tuple[str, ...], *parts: object) -> Key:
    return Key.of(*parts, generator=generator, target=compiler.target, compiler=compiler.identity())


def _binary(folder: Path, compiler: Compiler) -> Path:
    return folder / DIALECTS[compiler.language].binary


def _compile(
    folder: Path,
    sources: Mapping[str, str],
    compiler: Compiler,
    fast_math: bool = False,
    options: tuple[str, ...] = (),
) -> Compiled:
    write_sources(folder, sources)
    compiled = compiler.compile(sources, fast_math, options)
    _binary(folder, compiler).write_bytes(compiled.binary)
    (folder / "compiler.log").write_text(compiled.log, encoding="utf-8")
    return compiled
