"""What `native:gpu` and `native:opencl` give to the native kernel: a compiler, and an engine for
the device that holds a call's arrays."""

import functools
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any

from stencil_backends.build.pool import submit
from stencil_backends.config.settings import Settings
from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import Build, UnrunnableError
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Kernel, Source, Workload
from stencil_backends.devices.choice import fleet_for, kind_for, kind_of, name_of
from stencil_backends.devices.device import Place
from stencil_backends.devices.gpu import Gpu
from stencil_backends.gpu import targets
from stencil_backends.gpu.generator import DeviceGenerator, SharedJob
from stencil_backends.gpu.runtime.launch import GpuRuntime
from stencil_backends.gpu.targets import Target
from stencil_backends.native.addresses import all_strides
from stencil_backends.native.job import Generator, Manifest
from stencil_backends.native.kernel import Runtime, start_kernel
from stencil_backends.native.variant import ConstantArray, Fixed, Variant

_MOST_CONTEXTS = 4
"""A worker that compiles for an OpenCL GPU holds some of its memory."""
_runtime_of = functools.cache(GpuRuntime)


def start_build(source: Source, settings: Settings) -> Build[Kernel]:
    try:
        target = _expected_target(settings)
    except CompilationError as error:
        return Build.failed(error)
    if target.compiler.language == "opencl" and target.limits.run == 1:
        settings = replace(settings, workers=min(settings.workers, _MOST_CONTEXTS))
    return start_kernel(source, _DeviceBackend(settings, target))


def runtime_on(device: Place, settings: Settings) -> GpuRuntime:
    """It waits for the build of the kernels that all stencils share."""
    target = _target_for(device, settings)
    shared, threads = _start_shared(target, settings).result()
    limits = replace(target.limits, threads=min(target.limits.threads, threads or 1 << 30))
    return _runtime_of(targets.driver_of(device), shared, limits)


class _DeviceBackend:
    family: Hashable | None = None

    def __init__(self, settings: Settings, target: Target) -> None:
        self.settings, self.device = settings, kind_for(settings.backend)
        self.generator = self._generator_for(target)
        self.runtime = _start_shared(target, settings)
        self.runtime_sources: Mapping[str, str] = {}

    def find(self, stencil: str, arrays: Mapping[str, Array]) -> tuple[Generator, Runtime]:
        device = self._one_device(stencil, arrays)
        try:
            target = _target_for(device, self.settings)
        except UnrunnableError as error:
            raise UnrunnableError(f"Stencil '{stencil}' was built {error}") from None
        return self._generator_for(target), runtime_on(device, self.settings)

    def suited(self, variant: Variant, manifest: Manifest[Any], work: Workload) -> Variant:
        levels = max((box.domain[2] for box in work.boxes), default=0)
        return replace(variant, tall=not manifest.details.holds(levels))

    def fixed(self, interface: Interface, work: Workload, constants: Collection[str]) -> Fixed:
        """The smallest of the `constants` go to constant memory, as many as fit."""
        sizes = {
            name: array.itemsize + sum((n - 1) * step for n, step in dimensions)
            for name, array in work.arrays.items()
            for dimensions in [list(zip(array.shape, array.strides, strict=True))]
            if name in constants and all(step >= 0 for _, step in dimensions)
        }
        limits = self.generator.limits
        chosen, room = [], limits.constant_bytes
        for name in sorted(sizes, key=sizes.__getitem__)[: limits.constant_arrays]:
            room -= sizes[name] + -sizes[name] % 8
            if room >= 0:
                chosen.append(ConstantArray(name, sizes[name] // work.arrays[name].itemsize))
        boxes = tuple(replace(box, origins=()) for box in work.boxes)
        return Fixed(boxes, all_strides(interface, work.arrays), constants=tuple(chosen))

    def _generator_for(self, target: Target) -> DeviceGenerator:
        settings, limits = self.settings, target.limits
        x, y, z = (*(settings.block_size or ()), 1, 1, 1)[:3]
        block = (x, y, z) if settings.block_size else None
        return DeviceGenerator(
            target.compiler,
            replace(limits, run=1) if block else limits,
            block,
            settings.fast_math,
            settings.compiler_options,
        )

    def _one_device(self, stencil: str, arrays: Mapping[str, Array]) -> Place:
        places = {device_of(array): name for name, array in arrays.items()}
        if len(places) > 1 or any(kind_of(place) != self.device for place in places):
            found = " and ".join(f"'{name}' on {name_of(place)}" for place, name in places.items())
            raise ValueError(
                f"Stencil '{stencil}' is given {found}, but all its fields must be on one device "
                f"of '{self.settings.backend}'. Move them there."
            )
        return next(iter(places), None) or _current_device(self.settings.backend)


def _start_shared(target: Target, settings: Settings) -> Build[tuple[bytes, int]]:
    return submit(SharedJob(target.compiler), replace(settings, rebuild=False, keep=False))


def _expected_target(settings: Settings) -> Target:
    if kind_for(settings.backend) == "gpu":
        return targets.named(settings.gpu_target or targets.current_architecture(settings.backend))
    return targets.target_of(_current_device(settings.backend))


def _current_device(backend: str) -> Place:
    fleet = fleet_for(backend)
    assert fleet is not None
    if lacking := fleet.lack():
        raise CompilationError(f"The backend '{backend}' needs {lacking}.")
    return fleet.current()


def _target_for(device: Place, settings: Settings) -> Target:
    if not (isinstance(device, Gpu) and (name := settings.gpu_target)):
        return targets.target_of(device)
    if not targets.runs_on(name, architecture := targets.architecture_of(device)):
        raise UnrunnableError(
            f"for the target '{name}', but {device} is an '{architecture}'. To run it here, leave "
            "'target' unset."
        )
    return targets.named(name)
