"""A native `Kernel`: it picks the variant that a call's arrays need, and builds it if it must."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from stencil_backends.build import submit
from stencil_backends.config.settings import Settings
from stencil_backends.contract.aliases import checked_aliases, refusal
from stencil_backends.contract.definition import compilation_error
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.future import Build, CacheMissError
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Device, Engine, Kernel, Launch, Source
from stencil_backends.contract.layers import Layers
from stencil_backends.native.addresses import element_strides
from stencil_backends.native.job import Entry, Generator, Manifest, StencilJob
from stencil_backends.native.variant import ANY_STRIDES, Fixed, Variant, layout_variant

if TYPE_CHECKING:
    from stencil_backends.contract import ir


class Runtime(Engine, Protocol):
    """Runs kernels on one device."""

    def load(self, code: Any, /) -> Any:
        """Put machine code on the device, for one kernel's use."""

    def bind(
        self,
        manifest: Manifest[Any],
        loaded: Any,
        arrays: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
        /,
    ) -> Launch: ...


class Backend(Protocol):
    """All that differs between one kind of device and another, under one stencil's settings."""

    device: Device
    settings: Settings

    @property
    def generator(self) -> Generator:
        """For the processor that calls are expected on."""

    @property
    def runtime(self) -> Build[Any]:
        """The build of what every kernel needs."""

    @property
    def runtime_sources(self) -> Mapping[str, str]: ...

    def find(self, stencil: str, arrays: Mapping[str, Array]) -> tuple[Generator, Runtime]:
        """For the processor that holds these arrays."""

    def fixed(
        self,
        given: Fixed,
        interface: Interface,
        arrays: Mapping[str, Array],
        layers: Mapping[str, Layers],
        constants: Collection[str],
    ) -> Fixed:
        """What a static stencil compiles in, given all its boxes and strides."""


def start_kernel(source: Source, backend: Backend) -> Build[Kernel]:
    # Everything is submitted at once: for a foreign target nothing loads, so nothing follows.
    job = StencilJob(source, Variant(), backend.generator)
    entry = submit(job, backend.settings)
    entry.speak_for(backend.runtime)
    if backend.settings.ahead_of_time:
        entry.speak_for(submit(replace(job, variant=ANY_STRIDES), backend.settings))

    def join(built: Entry) -> Build[Kernel]:
        return backend.runtime.then(lambda _: NativeKernel(backend, job, built))

    return entry.then(join)


class NativeKernel:
    def __init__(
        self, backend: Backend, job: StencilJob, entry: Entry, constants: Collection[str] = ()
    ) -> None:
        self._backend, self._job, self._constants = backend, job, constants
        self.entry, self.interface, self.device = entry, entry.manifest.interface, backend.device
        self._entries = {(job.generator, job.variant): entry}
        # Equal stencils share an entry, but not what a GPU loads: that holds their constant arrays.
        self._loaded: dict[tuple[Runtime, Variant], Any] = {}

    @property
    def sources(self) -> Mapping[str, str]:
        return {**self.entry.manifest.sources, **self._backend.runtime_sources}

    @functools.cached_property
    def stencil(self) -> "ir.Stencil":
        from stencil_backends.contract.stored import unpack

        return unpack(self.entry.stencil)

    def bind(
        self,
        arrays: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
        *,
        shared: str = "",
    ) -> Launch:
        generator, runtime = self._backend.find(self.interface.name, arrays)
        aliases = checked_aliases(self.interface, arrays, boxes, shared=shared)
        variant = layout_variant(self.interface, arrays, aliases)
        if built := self._job.variant.fixed:
            fixed = self._fixed(arrays, boxes, layers, self._constants)
            if fixed.strides == built.strides:  # other layers alone are not worth a build
                fixed = replace(fixed, refresh=built.refresh)
            variant = replace(variant, fixed=fixed)
        entry = self._entry_for(generator, variant)
        if (runtime, variant) not in self._loaded:
            self._loaded[runtime, variant] = runtime.load(entry.code)
        return runtime.bind(entry.manifest, self._loaded[runtime, variant], arrays, boxes, layers)

    def static(
        self,
        likely: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
        constants: Collection[str] = (),
    ) -> Build[Kernel]:
        fixed = self._fixed(likely, boxes, layers, constants)
        variant = replace(layout_variant(self.interface, likely, ()), fixed=fixed)
        job = replace(self._job, variant=variant)

        def kernel(entry: Entry) -> Kernel:
            return NativeKernel(self._backend, job, entry, tuple(constants))

        def general(error: Exception) -> Kernel:
            if not isinstance(error, CacheMissError):
                raise error
            return self

        return submit(job, self._backend.settings).then(kernel, general)

    def _fixed(
        self,
        arrays: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
        constants: Collection[str],
    ) -> Fixed:
        fields = self.interface.used_fields
        given = Fixed(
            tuple(replace(box, origins=()) for box in boxes),
            tuple((field.name, element_strides(field, arrays[field.name])) for field in fields),
        )
        return self._backend.fixed(given, self.interface, arrays, layers, constants)

    def _entry_for(self, generator: Generator, variant: Variant) -> Entry:
        if (generator, variant) not in self._entries:
            self._entries[generator, variant] = self._build(generator, variant)
        return self._entries[generator, variant]

    def _build(self, generator: Generator, variant: Variant) -> Entry:
        """Where nothing may be built, a more general variant stands in."""
        source = self._job.source
        try:
            return submit(StencilJob(source, variant, generator), self._backend.settings).result()
        except SourceError as error:
            if not variant.aliases:
                where = source.locate(error.site)
                raise compilation_error(source.name, error.message, where) from error
            alias = variant.aliases[0]
            reason = "a `while` loop would then read at an offset what it writes"
            raise refusal(self.interface, alias.same_as, alias.name, reason) from error
        except CacheMissError as miss:
            if general := variant.more_general():
                return self._entry_for(generator, general)
            raise CacheMissError(
                f"Stencil '{source.name}' needs code of its own for these arrays, "
                f"because {'one is passed twice' if variant.aliases else 'of their layout'}. Make "
                f"the same call once without cache_only. {miss}"
            ) from miss
