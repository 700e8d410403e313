"""What the workers build: a variant of a stencil, and the kernel that refreshes layers."""

import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from stencil_backends.build import FRONT_END, Key
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.geometry import Triple
from stencil_backends.gpu.codegen import nvrtc
from stencil_backends.gpu.limits import Limits, Resources, shortage
from stencil_backends.gpu.manifest import Manifest
from stencil_backends.gpu.variant import Variant

_THREADS, _FEWEST_THREADS = 256, 32
_EXACT = ("--fmad=false",)
_FAST_MATH = ("--fmad=true", "--prec-div=false", "--prec-sqrt=false")


class Code(NamedTuple):
    """One variant of a stencil, compiled but on no device yet."""

    manifest: Manifest
    cubin: bytes
    sources: Mapping[str, str]
    resources: Mapping[str, Resources]


@dataclass(frozen=True)
class StencilJob:
    definition: Definition
    variant: Variant
    limits: Limits
    block_size: Triple | None
    fast_math: bool
    options: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.definition.name

    @property
    def key(self) -> Key:
        return Key.of(
            *(self.definition.digest, self.variant, self.limits),
            *(self.block_size, self.fast_math, self.options),
            generator=(*FRONT_END, "native", "gpu"),
            target=self.variant.architecture,
            compiler=nvrtc.identity(),
        )

    def build(self, folder: Path) -> None:
        """Halve the block until every kernel fits the GPU, unless the user chose it."""
        from stencil_backends import frontend
        from stencil_backends.compiler import lower
        from stencil_backends.gpu.codegen.generate import RECOMPUTE_BUDGET, generate, headers

        lowered = lower(frontend.parse(self.definition), self.variant.aliases, RECOMPUTE_BUDGET)
        options = (*(_FAST_MATH if self.fast_math else _EXACT), *self.options)
        threads = math.prod(self.block_size or [min(_THREADS, self.limits.threads)])
        while True:
            manifest, source = generate(
                *lowered, self.variant, self.limits, threads, self.block_size
            )
            self._check_block_size(manifest)
            sources = {"kernel.cu": source, **headers()}
            compiled = _compile(folder, sources, self.variant.architecture, options)
            shortages = (shortage(threads, n, self.limits) for n in compiled.resources.values())
            if (lacking := next(filter(None, shortages), None)) is None:
                break
            if self.block_size:
                raise self._refusal(lacking)
            if threads <= _FEWEST_THREADS:
                raise CompilationError(f"No block fits: even {lacking}. Split the stencil in two.")
            threads //= 2
        stored = manifest, tuple(sources), compiled.resources
        (folder / "manifest.pickle").write_bytes(pickle.dumps(stored))

    def load(self, folder: Path) -> Code:
        manifest, names, resources = pickle.loads((folder / "manifest.pickle").read_bytes())
        sources = {name: (folder / name).read_text(encoding="utf-8") for name in names}
        return Code(manifest, (folder / "kernel.cubin").read_bytes(), sources, resources)

    def _check_block_size(self, manifest: Manifest) -> None:
        block, limits = self.block_size, self.limits
        if block is None:
            return
        if math.prod(block) > limits.threads:
            raise self._refusal(f"a block has at most {limits.threads} threads")
        if any(size > most for size, most in zip(block, limits.block, strict=True)):
            raise self._refusal(f"a block is at most {limits.block}")
        if block[2] > 1 and any(function.columns for function in manifest.functions):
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
        generator = ("gpu", "native/ops.h")
        compiler = nvrtc.identity()
        return Key.of(self.name, generator=generator, target=self.architecture, compiler=compiler)

    def build(self, folder: Path) -> None:
        from stencil_backends.gpu.codegen.generate import headers

        source = (Path(__file__).parent / "runtime/refresh.cu").read_text(encoding="utf-8")
        _compile(folder, {"kernel.cu": source, **headers()}, self.architecture, _EXACT)

    def load(self, folder: Path) -> bytes:
        return (folder / "kernel.cubin").read_bytes()


def _compile(
    folder: Path, sources: Mapping[str, str], architecture: str, options: tuple[str, ...]
) -> nvrtc.Compiled:
    """Compile the first of `sources`, which may include the others."""
    for name, text in sources.items():
        (folder / name).write_text(text, encoding="utf-8")
    main, *headers = sources.items()
    compiled = nvrtc.compile_cuda(*main, dict(headers), architecture, options)
    (folder / "kernel.cubin").write_bytes(compiled.cubin)
    (folder / "nvrtc.log").write_text(compiled.log, encoding="utf-8")
    return compiled
