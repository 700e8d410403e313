"""The compiler, the limits and the driver that go with a device, or with the name of one."""

import functools
import re
from typing import Any, NamedTuple

from stencil_backends.contract.errors import CompilationError
from stencil_backends.devices import gpu
from stencil_backends.devices.device import Place
from stencil_backends.gpu import limits
from stencil_backends.gpu.compilers import Compiler
from stencil_backends.gpu.compilers.hiprtc import Hiprtc
from stencil_backends.gpu.compilers.nvrtc import Nvrtc
from stencil_backends.gpu.compilers.opencl import OpenCLCompiler
from stencil_backends.gpu.runtime.driver import Driver


class Target(NamedTuple):
    compiler: Compiler
    limits: limits.Limits


def named(architecture: str) -> Target:
    if re.fullmatch(r"sm_\d{2,3}[af]?", architecture):
        return Target(Nvrtc(architecture), limits.limits_of(architecture))
    if re.fullmatch(r"gfx\d{2,3}[0-9a-f]", architecture):
        return Target(Hiprtc(architecture), limits.limits_of(architecture))
    raise CompilationError(
        f"The target {architecture!r} is not a GPU's architecture, such as NVIDIA's 'sm_90' or "
        "AMD's 'gfx942'."
    )


def target_of(device: Any) -> Target:
    if isinstance(device, gpu.Gpu):
        return named(architecture_of(device))
    return Target(OpenCLCompiler.of(device.handle), limits.opencl_limits(device.handle))


def architecture_of(device: gpu.Gpu) -> str:
    cuda = gpu.cupy().cuda
    if cuda.runtime.is_hip:  # the name is followed by features, as in "gfx942:sramecc+:xnack-"
        name: str = cuda.runtime.getDeviceProperties(device.number)["gcnArchName"].decode()
        return name.partition(":")[0]
    return f"sm_{cuda.Device(device.number).compute_capability}"


def current_architecture(backend: str) -> str:
    if lacking := gpu.lack():
        raise CompilationError(
            f"The backend '{backend}' needs {lacking}, or name a 'target' such as 'sm_90' to build "
            "for another machine."
        )
    return architecture_of(gpu.current())


def runs_on(target: str, architecture: str) -> bool:
    """NVIDIA's machine code runs on later minor versions, unless its target ends in "a"."""
    if not (target.startswith("sm_") and architecture.startswith("sm_")):
        return target == architecture
    built, here = (divmod(int(name[3:].rstrip("af")), 10) for name in (target, architecture))
    return built == here or (built[0] == here[0] and built < here and not target.endswith("a"))


@functools.cache
def driver_of(device: Place) -> Driver:
    if isinstance(device, gpu.Gpu):
        from stencil_backends.gpu.runtime.cupy_driver import CupyDriver

        return CupyDriver(device)
    from stencil_backends.devices.opencl import OpenCLDevice
    from stencil_backends.gpu.runtime.opencl_driver import OpenCLDriver

    assert isinstance(device, OpenCLDevice)
    return OpenCLDriver(device)
