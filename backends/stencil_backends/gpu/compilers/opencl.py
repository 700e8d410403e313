"""Compile OpenCL C with a device's own driver."""

import functools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from stencil_backends.contract.errors import CompilationError
from stencil_backends.gpu.compilers import Compiled
from stencil_backends.gpu.limits import Resources

_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


@dataclass(frozen=True)
class OpenCLCompiler:
    """For all devices with this description."""

    description: tuple[str, ...]
    rounds_singles: bool
    language: Literal["opencl"] = "opencl"

    @classmethod
    def of(cls, device: Any) -> "OpenCLCompiler":
        import pyopencl

        rounding = pyopencl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        return cls(_described(device), bool(device.single_fp_config & rounding))

    @property
    def target(self) -> str:
        return re.sub(r"\W+", "-", self.description[0], flags=re.ASCII).lower()

    def identity(self) -> str:
        """No other driver reads its binaries, so its version is in the description."""
        return ""

    def compile(
        self, sources: Mapping[str, str], fast_math: bool, options: Sequence[str]
    ) -> Compiled:
        import pyopencl

        exact = ["-cl-fp32-correctly-rounded-divide-sqrt"] * self.rounds_singles
        flags = ["-cl-std=CL1.2", *(["-cl-mad-enable"] if fast_math else exact), *options]
        text = f"#pragma OPENCL FP_CONTRACT {'ON' if fast_math else 'OFF'}\n"
        text += _joined(sources, name := next(iter(sources)))
        log = f"$ clBuildProgram {name} {shlex.join(flags)}\n"
        os.environ.pop("PYOPENCL_BUILD_OPTIONS", None)  # they would not be in the cache's key
        try:
            context = _context_for(self.description)
            program = pyopencl.Program(context, text).build(flags, cache_dir=False)
        except pyopencl.Error as error:
            raise CompilationError(f"OpenCL's compiler failed.\n{log}{error}") from None
        [device], most = context.devices, pyopencl.kernel_work_group_info.WORK_GROUP_SIZE
        log += program.get_build_info(device, pyopencl.program_build_info.LOG)
        resources = {
            kernel.function_name: Resources(threads=kernel.get_work_group_info(most, device))
            for kernel in program.all_kernels()
        }
        return Compiled(program.binaries[0], resources, log)


def _described(device: Any) -> tuple[str, ...]:
    return device.name, device.version, device.driver_version, device.platform.version


@functools.cache
def _context_for(description: tuple[str, ...]) -> Any:
    import pyopencl

    for platform in pyopencl.get_platforms():
        for device in (own for own in platform.get_devices() if _described(own) == description):
            return pyopencl.Context([device])
    raise CompilationError(f"A worker process does not find the OpenCL device {description}.")


def _joined(sources: Mapping[str, str], name: str) -> str:
    """Drivers differ in how they take a folder to include from."""
    return _INCLUDE.sub(lambda found: _joined(sources, found[1]), sources[name])
