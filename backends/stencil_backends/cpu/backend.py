"""Build a stencil's variants in the pool, and pick one for each call."""

import ctypes
import dataclasses
import pickle
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from stencil_backends import overlap
from stencil_backends.build import (
    FRONT_END,
    Build,
    CacheMissError,
    Key,
    Settings,
    Toolchain,
    build_library,
    load_library,
    submit,
)
from stencil_backends.cpu import launch
from stencil_backends.cpu.launch import Code, Runtime
from stencil_backends.cpu.variant import Fixed, Variant, element_strides, layout_variant
from stencil_backends.definition import Definition
from stencil_backends.errors import SourceError
from stencil_backends.geometry import Box
from stencil_backends.kernel import Array, Device, Kernel, Launch
from stencil_backends.layers import Layers

_EXACT = ("-std=gnu11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")
_FAST_MATH = ("-ffp-contract=fast", "-freciprocal-math", "-fno-signed-zeros")
_ANY_STRIDES = Variant(any_strides=True)


def start_build(definition: Definition, settings: Settings) -> Build[Kernel]:
    # Everything is submitted at once: for a foreign target nothing loads, so nothing follows.
    runtime = build_library("runtime", _runtime_sources(), (*_EXACT, "-fopenmp"), settings)
    job = _Job(definition, Variant(), Toolchain.find(settings), settings.fast_math)
    code = submit(job, settings)
    if settings.ahead_of_time:
        submit(dataclasses.replace(job, variant=_ANY_STRIDES), settings)

    def join(loaded: Code) -> Build[Kernel]:
        def kernel(library: ctypes.CDLL) -> Kernel:
            return CpuKernel(job, settings, launch.runtime_of(library), loaded)

        return runtime.then(kernel)

    return code.then(join)


@cache
def _runtime_sources() -> dict[str, str]:
    names = ("runtime.c", "kernel.h")
    return {name: Path(__file__).with_name(name).read_text(encoding="utf-8") for name in names}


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
        generator = (*FRONT_END, "compiler", "cpu", "overlap.py", "storage.py")
        parts = self.definition.digest, self.variant, self.fast_math
        return self.toolchain.key(*parts, generator=generator)

    def build(self, folder: Path) -> None:
        from stencil_backends import frontend
        from stencil_backends.cpu.generate import generate

        manifest, sources = generate(frontend.parse(self.definition), self.variant)
        for name, text in sources.items():
            (folder / name).write_text(text, encoding="utf-8")
        (folder / "manifest.pickle").write_bytes(pickle.dumps((manifest, tuple(sources))))
        flags = (*_EXACT, "-fopenmp-simd", *(_FAST_MATH if self.fast_math else ()), "-lm")
        self.toolchain.compile(folder, ["kernel.c"], "kernel.so", flags)

    def load(self, folder: Path) -> Code:
        manifest, names = pickle.loads((folder / "manifest.pickle").read_bytes())
        sources = {name: (folder / name).read_text(encoding="utf-8") for name in names}
        return Code(manifest, load_library(folder / "kernel.so"), sources)


class CpuKernel:
    device: Device = "cpu"

    def __init__(self, job: _Job, settings: Settings, runtime: Runtime, code: Code) -> None:
        self._job, self._settings, self._runtime = job, settings, runtime
        self._variants = {job.variant: code}
        self.interface = code.manifest.interface
        self.sources = {**code.sources, **_runtime_sources()}

    def bind(
        self,
        arrays: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
        *,
        shared: bool = False,
    ) -> Launch:
        aliases = overlap.find_aliases(self.interface, arrays, boxes)
        if aliases or shared:
            overlap.refuse_if_split_matters(self.interface, arrays, boxes, shared=shared)
        variant = layout_variant(self.interface, arrays, aliases)
        if self._job.variant.fixed:
            variant = self._fixed(variant, arrays, boxes, layers)
        return self._runtime.bind(self._code(variant), arrays, boxes, layers)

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
            launch.copies(self.interface, arrays, layers),
        )
        return dataclasses.replace(variant, fixed=fixed)

    def _code(self, variant: Variant) -> Code:
        if variant not in self._variants:
            self._variants[variant] = self._build(variant)
        return self._variants[variant]

    def _build(self, variant: Variant) -> Code:
        """Where nothing may be built, a more general variant with the same results stands in."""
        job = dataclasses.replace(self._job, variant=variant)
        try:
            return submit(job, self._settings).result()
        except SourceError as error:
            if not variant.aliases:
                raise job.definition.error(error.message, error.site) from error
            alias = variant.aliases[0]
            reason = "a `while` loop would then read at an offset what it writes"
            raise overlap.refusal(self.interface, alias.same_as, alias.name, reason) from error
        except CacheMissError as miss:
            if variant.fixed:
                return self._code(dataclasses.replace(variant, fixed=None))
            if variant.any_strides or variant.aliases:
                raise CacheMissError(
                    f"Stencil '{job.name}' needs code of its own for these arrays, because "
                    f"{'one is passed twice' if variant.aliases else 'of their layout'}. Make the "
                    f"same call once without cache_only. {miss}"
                ) from miss
            return self._code(_ANY_STRIDES)
