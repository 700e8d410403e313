"""A native `Kernel`: it picks the variant that a call's arrays need, and builds it if it must."""

import functools
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from stencil_backends.build.pool import submit
from stencil_backends.config.settings import Settings
from stencil_backends.contract.aliases import checked_aliases, refusal
from stencil_backends.contract.definition import compilation_error
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.future import Build, CacheMissError
from stencil_backends.contract.geometry import Alias
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Engine, Kernel, Launch, Source, Workload
from stencil_backends.devices.device import DeviceKind
from stencil_backends.native.job import Built, Generator, Manifest, StencilJob
from stencil_backends.native.variant import ANY_STRIDES, Fixed, Variant, layout_variant

if TYPE_CHECKING:
    from stencil_backends.contract import ir


class Runtime(Engine, Protocol):
    """Runs kernels on one device."""

    def load(self, code: Any, /) -> Any:
        """Put machine code on the device, for one kernel's use."""

    def bind(self, manifest: Manifest[Any], loaded: Any, work: Workload) -> Launch: ...


class Backend(Protocol):
    """All that differs between one kind of device and another, under one stencil's settings."""

    device: DeviceKind
    settings: Settings
    runtime: Build[Any]
    """The build of what every kernel needs."""
    runtime_sources: Mapping[str, str]
    family: Hashable | None

    @property
    def generator(self) -> Generator:
        """For the processor that calls are expected on."""

    def find(self, stencil: str, arrays: Mapping[str, Array]) -> tuple[Generator, Runtime]:
        """For the processor that holds these arrays."""

    def suited(self, variant: Variant, manifest: Manifest[Any], work: Workload) -> Variant:
        """`variant`, made thin or tall if the work does not suit the code of `manifest`."""

    def fixed(self, interface: Interface, work: Workload, constants: Collection[str]) -> Fixed:
        """What a static stencil compiles in."""


def start_kernel(source: Source, backend: Backend) -> Build[Kernel]:
    # Everything is submitted at once: for a foreign target nothing loads, so nothing follows.
    job = StencilJob(source, Variant(), backend.generator)
    code = submit(job, backend.settings)
    code.speak_for(backend.runtime)
    if backend.settings.ahead_of_time:
        code.speak_for(submit(replace(job, variant=ANY_STRIDES), backend.settings))

    def join(first: Built) -> Build[Kernel]:
        return backend.runtime.then(lambda _: NativeKernel(backend, job, first))

    return code.then(join)


class NativeKernel:
    def __init__(
        self,
        backend: Backend,
        job: StencilJob,
        built: Built,
        constants: Collection[str] = (),
        general: "NativeKernel | None" = None,
    ) -> None:
        self._backend, self._job, self._constants = backend, job, constants
        self._general, self.family = general, backend.family
        self.built, self.interface, self.device = built, built.manifest.interface, backend.device
        self._variants = {(job.generator, job.variant): built}
        # Equal stencils share a build, but not what a GPU loads: that holds their constant arrays.
        self._loaded: dict[tuple[Runtime, Variant], Any] = {}

    @property
    def sources(self) -> Mapping[str, str]:
        return {**self.built.manifest.sources, **self._backend.runtime_sources}

    @functools.cached_property
    def stencil(self) -> "ir.Stencil":
        from stencil_backends.contract.stored import unpack

        return unpack(self.built.stencil)

    @property
    def general(self) -> "NativeKernel":
        return self._general or self

    def derive(self, stencil: "ir.Stencil") -> Build[Kernel]:
        from stencil_backends.contract.stored import StoredStencil

        return start_kernel(StoredStencil(stencil), self._backend)

    def bind(self, work: Workload) -> Launch:
        generator, runtime = self._backend.find(self.interface.name, work.arrays)
        variant = self._variant_for(work, checked_aliases(self.interface, work))
        if own := self._job.variant.fixed:
            fixed = self._backend.fixed(self.interface, work, self._constants)
            if fixed.strides == own.strides:  # other layers alone are not worth a build
                fixed = replace(fixed, refresh=own.refresh)
            variant = replace(variant, fixed=fixed)
        built = self._built_for(generator, variant)
        if (runtime, variant) not in self._loaded:
            self._loaded[runtime, variant] = runtime.load(built.code)
        return runtime.bind(built.manifest, self._loaded[runtime, variant], work)

    def static(self, likely: Workload, constants: Collection[str] = ()) -> Build[Kernel]:
        fixed = self._backend.fixed(self.interface, likely, constants)
        variant = replace(self._variant_for(likely, ()), fixed=fixed)
        job = replace(self._job, variant=variant)

        def kernel(built: Built) -> Kernel:
            return NativeKernel(self._backend, job, built, tuple(constants), self.general)

        def general(error: Exception) -> Kernel:
            if not isinstance(error, CacheMissError):
                raise error
            return self

        return submit(job, self._backend.settings).then(kernel, general)

    def _variant_for(self, work: Workload, aliases: tuple[Alias, ...]) -> Variant:
        variant = layout_variant(self.interface, work.arrays, aliases)
        return self._backend.suited(variant, self.general.built.manifest, work)

    def _built_for(self, generator: Generator, variant: Variant) -> Built:
        if (generator, variant) not in self._variants:
            self._variants[generator, variant] = self._build(generator, variant)
        return self._variants[generator, variant]

    def _build(self, generator: Generator, variant: Variant) -> Built:
        """Where nothing may be built, a more general variant stands in."""
        source = self._job.source
        try:
            return submit(StencilJob(source, variant, generator), self._backend.settings).result()
        except SourceError as error:
            if not variant.aliases:
                where = error.where(source.locate)
                raise compilation_error(source.name, error.message, where) from error
            alias = variant.aliases[0]
            reason = "a `while` loop would then read at an offset what it writes"
            raise refusal(self.interface, alias.same_as, alias.name, reason) from error
        except CacheMissError as miss:
            if general := variant.more_general():
                return self._built_for(generator, general)
            raise CacheMissError(
                f"Stencil '{source.name}' needs code of its own for these arrays, "
                f"because {'one is passed twice' if variant.aliases else 'of their layout'}. Make "
                f"the same call once without cache_only. {miss}"
            ) from miss
