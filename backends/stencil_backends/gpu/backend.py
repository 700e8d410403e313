"""What `native:gpu` gives to the native kernel: NVRTC, and the GPU that holds a call's arrays."""

import functools
import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any

from stencil_backends.build.pool import submit
from stencil_backends.config.settings import Settings
from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import Build, UnrunnableError
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Device, Kernel, Source, Workload
from stencil_backends.gpu import limits
from stencil_backends.gpu.generator import CudaGenerator, RefreshJob
from stencil_backends.gpu.runtime import driver
from stencil_backends.gpu.runtime.launch import GpuRuntime
from stencil_backends.native.addresses import all_strides
from stencil_backends.native.job import Generator, Manifest
from stencil_backends.native.kernel import Runtime, start_kernel
from stencil_backends.native.variant import ConstantArray, Fixed

_runtime_of = functools.cache(GpuRuntime)


def start_build(source: Source, settings: Settings) -> Build[Kernel]:
    try:
        architecture = _target(settings)
    except CompilationError as error:
        return Build.failed(error)
    return start_kernel(source, _GpuBackend(settings, architecture))


class _GpuBackend:
    device: Device = "gpu"
    family: Hashable | None = None

    def __init__(self, settings: Settings, architecture: str) -> None:
        self.settings = settings
        self.generator = self._generator_for(architecture)
        self.runtime = self._start_refresh(architecture)
        self.runtime_sources: Mapping[str, str] = {}

    def find(self, stencil: str, arrays: Mapping[str, Array]) -> tuple[Generator, Runtime]:
        device = _one_device(stencil, arrays)
        target, architecture = self.settings.gpu_target, driver.architecture(device)
        if target and not _runs_on(target, architecture):
            raise UnrunnableError(
                f"Stencil '{stencil}' was built for the target '{target}', but GPU {device} is an "
                f"'{architecture}'. To run it here, leave 'target' unset."
            )
        generator = self._generator_for(target or architecture)
        refresh = self._start_refresh(generator.architecture).result()
        return generator, _runtime_of(device, refresh, generator.limits)

    def is_thin(self, manifest: Manifest[Any], work: Workload) -> bool:
        return False

    def fixed(self, interface: Interface, work: Workload, constants: Collection[str]) -> Fixed:
        """The smallest of the `constants` go to constant memory, as many as fit."""
        sizes = {
            name: array.itemsize + sum((n - 1) * step for n, step in dimensions)
            for name, array in work.arrays.items()
            for dimensions in [list(zip(array.shape, array.strides, strict=True))]
            if name in constants and all(step >= 0 for _, step in dimensions)
        }
        chosen, room = [], self.generator.limits.constant_bytes
        for name in sorted(sizes, key=sizes.__getitem__):
            room -= sizes[name] + -sizes[name] % 8
            if room >= 0:
                chosen.append(ConstantArray(name, sizes[name] // work.arrays[name].itemsize))
        boxes = tuple(replace(box, origins=()) for box in work.boxes)
        return Fixed(boxes, all_strides(interface, work.arrays), constants=tuple(chosen))

    def _generator_for(self, architecture: str) -> CudaGenerator:
        settings, own_limits = self.settings, limits.limits_of(architecture)
        x, y, z = (*(settings.block_size or ()), 1, 1, 1)[:3]
        block = (x, y, z) if settings.block_size else None
        options = settings.compiler_options
        return CudaGenerator(architecture, own_limits, block, settings.fast_math, options)

    def _start_refresh(self, architecture: str) -> Build[bytes]:
        return submit(RefreshJob(architecture), replace(self.settings, rebuild=False, keep=False))


def _target(settings: Settings) -> str:
    target = settings.gpu_target or driver.current_architecture(settings.backend)
    if not re.fullmatch(r"sm_\d{2,3}[af]?", target):
        raise CompilationError(
            f"The target {target!r} is not an NVIDIA GPU's architecture, such as 'sm_90'."
        )
    return target


def _runs_on(target: str, architecture: str) -> bool:
    """Machine code runs on later minor versions, unless its target ends in "a"."""
    built, here = (divmod(int(name[3:].rstrip("af")), 10) for name in (target, architecture))
    return built == here or (built[0] == here[0] and built < here and not target.endswith("a"))


def _one_device(stencil: str, arrays: Mapping[str, Array]) -> int:
    places = {device_of(array): name for name, array in arrays.items()}
    if None in places or len(places) > 1:
        found = " and ".join(
            f"'{name}' on {'the host' if device is None else f'GPU {device}'}"
            for device, name in places.items()
        )
        raise ValueError(
            f"Stencil '{stencil}' is given {found}, but all its fields must be on one GPU. Move "
            "them there."
        )
    device = next(iter(places), None)
    return driver.current_device() if device is None else device
