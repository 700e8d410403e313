"""Build a stencil's variants in the pool, and pick one for each call and device."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stencil_backends.build import submit
from stencil_backends.config.settings import Settings
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import Build, CacheMissError, UnrunnableError
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.kernel import Array, Device, Kernel, Launch
from stencil_backends.contract.layers import Layers
from stencil_backends.gpu import limits
from stencil_backends.gpu.jobs import Code, RefreshJob, StencilJob
from stencil_backends.gpu.runtime import driver
from stencil_backends.gpu.runtime.launch import runtime_of
from stencil_backends.gpu.variant import Variant, fixed_for, layout_variant
from stencil_backends.native.variants import Variants, checked_aliases


def start_build(definition: Definition, settings: Settings) -> Build[Kernel]:
    try:
        architecture = _target(settings)
    except CompilationError as error:
        return Build.failed(error)
    variant = Variant(architecture)
    code = _start(definition, settings, variant)
    refresh = _start_refresh(architecture, settings)
    code.speak_for(refresh)
    if settings.ahead_of_time:
        code.speak_for(_start(definition, settings, replace(variant, contiguous=False)))

    def join(built: Code) -> Build[Kernel]:
        def kernel(_: bytes) -> Kernel:
            return GpuKernel(definition, settings, variant, built)

        return refresh.then(kernel)

    return code.then(join)


def _target(settings: Settings) -> str:
    target = settings.gpu_target or driver.current_architecture(settings.backend)
    if not re.fullmatch(r"sm_\d{2,3}[af]?", target):
        raise CompilationError(
            f"The target {target!r} is not an NVIDIA GPU's architecture, such as 'sm_90'."
        )
    return target


def _start(definition: Definition, settings: Settings, variant: Variant) -> Build[Code]:
    x, y, z = (*(settings.block_size or ()), 1, 1, 1)[:3]
    job = StencilJob(
        definition,
        variant,
        limits.limits_of(variant.architecture),
        (x, y, z) if settings.block_size else None,
        settings.fast_math,
        settings.compiler_options,
    )
    return submit(job, settings)


def _start_refresh(architecture: str, settings: Settings) -> Build[bytes]:
    return submit(RefreshJob(architecture), replace(settings, rebuild=False, keep=False))


def _runs_on(target: str, architecture: str) -> bool:
    """Machine code runs on later minor versions, unless its target ends in "a"."""
    built, here = (divmod(int(name[3:].rstrip("af")), 10) for name in (target, architecture))
    return built == here or (built[0] == here[0] and built < here and not target.endswith("a"))


class GpuKernel:
    device: Device = "gpu"

    def __init__(
        self,
        definition: Definition,
        settings: Settings,
        variant: Variant,
        code: Code,
        constants: Collection[str] = (),
    ) -> None:
        self._definition, self._settings = definition, settings
        self._variant, self._constants = variant, constants
        self.interface, self.sources = code.manifest.interface, code.sources
        self.resources = code.resources
        self._variants: Variants[Variant, Code] = Variants(
            definition, self.interface, lambda variant: _start(definition, settings, variant)
        )
        self._variants.built[variant] = code
        # Equal stencils share their code but not a module, which holds their constant arrays.
        self._modules: dict[tuple[Variant, int], Any] = {}

    def bind(
        self,
        arrays: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
        *,
        shared: str = "",
    ) -> Launch:
        device = self._device_of(arrays)
        architecture = self._architecture_for(device)
        own_limits = limits.limits_of(architecture)
        aliases = checked_aliases(self.interface, arrays, boxes, shared=shared)
        variant = layout_variant(architecture, self.interface, arrays, aliases)
        if self._variant.fixed:
            fixed = fixed_for(self.interface, arrays, boxes, self._constants, own_limits)
            variant = replace(variant, fixed=fixed)
        code = self._variants[variant]
        if (variant, device) not in self._modules:
            with driver.selected(device):
                self._modules[variant, device] = driver.load(code.cubin)
        refresh = _start_refresh(architecture, self._settings).result()
        runtime = runtime_of(device, refresh, own_limits)
        return runtime.bind(code.manifest, self._modules[variant, device], arrays, boxes, layers)

    def static(
        self,
        likely: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
        constants: Collection[str] = (),
    ) -> Build[Kernel]:
        architecture, names = self._variant.architecture, tuple(constants)
        fixed = fixed_for(self.interface, likely, boxes, names, limits.limits_of(architecture))
        variant = replace(layout_variant(architecture, self.interface, likely, ()), fixed=fixed)

        def kernel(code: Code) -> Kernel:
            return GpuKernel(self._definition, self._settings, variant, code, names)

        def general(error: Exception) -> Kernel:
            if not isinstance(error, CacheMissError):
                raise error
            return self

        return _start(self._definition, self._settings, variant).then(kernel, general)

    def _device_of(self, arrays: Mapping[str, Array]) -> int:
        places = {
            None if isinstance(array, np.ndarray) else int(array.device.id): name
            for name, array in arrays.items()
        }
        if None in places or len(places) > 1:
            found = " and ".join(
                f"'{name}' on {'the host' if device is None else f'GPU {device}'}"
                for device, name in places.items()
            )
            raise ValueError(
                f"Stencil '{self.interface.name}' is given {found}, but all its fields must be on "
                "one GPU. Move them there."
            )
        device = next(iter(places), None)
        return driver.current_device() if device is None else device

    def _architecture_for(self, device: int) -> str:
        target, architecture = self._settings.gpu_target, driver.architecture(device)
        if target and not _runs_on(target, architecture):
            raise UnrunnableError(
                f"Stencil '{self.interface.name}' was built for the target '{target}', but GPU "
                f"{device} is an '{architecture}'. To run it here, leave 'target' unset."
            )
        return target or architecture
