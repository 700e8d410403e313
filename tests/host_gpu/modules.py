"""CUDA modules, compiled for the host from the source that lies beside their cubin."""

import ctypes
import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from host_gpu.machine import machine
from stencil_backends.build.loading import private_copy
from stencil_backends.config.configuration import build_config

_KERNEL = re.compile(
    r"^(?:KERNEL|extern .* __launch_bounds__\((\d+)(?:, 1)?\)) (\w+)\(", re.MULTILINE
)
_FLAGS = ("-std=c++17", "-w", "-shared", "-fPIC", "-pipe", "-ffp-contract=off")
_sources: dict[bytes, Path] = {}


def _source_of(cubin: bytes) -> Path:
    if cubin not in _sources or not _sources[cubin].exists():
        known = set(_sources.values())
        for path in Path(build_config.cache_dir).glob("entries/*/*/kernel.cubin"):
            if path.with_suffix(".cu") not in known:
                _sources[path.read_bytes()] = path.with_suffix(".cu")
    return _sources[cubin]


@functools.cache
def _compiled(cubin: bytes) -> tuple[bytes, dict[str, int]]:
    """A shared library, and each kernel's launch bound."""
    source = _source_of(cubin)
    text = source.read_text(encoding="utf-8")
    headers = "".join(each.read_text(encoding="utf-8") for each in source.parent.glob("*.h"))
    bounds = {name: int(bound or 1024) for bound, name in _KERNEL.findall(text + headers)}
    text += "".join(f"LAUNCHER({name})\n" for name in bounds)
    with tempfile.TemporaryDirectory() as folder:
        library, shim = Path(folder, "kernel.so"), Path(__file__).with_name("shim.h")
        command = [os.environ.get("CC", "cc"), *_FLAGS, *machine.compiler_options, "-include", shim]
        command += ["-I", source.parent, "-xc++", "-", "-o", library, "-lm"]
        subprocess.run(command, input=text.encode(), check=True)
        return library.read_bytes(), bounds


class Module:
    def load(self, cubin):
        code, self.bounds = _compiled(cubin)
        self.device = machine.current.device
        machine.note("load", cubin)
        with private_copy(code) as path:  # each module has constant memory of its own
            self.library = ctypes.CDLL(path)

    def get_function(self, name):
        return functools.partial(self._launch, name, self.library[f"launch_{name}"])

    def get_global_var(self, name):
        return ctypes.addressof(ctypes.c_char.in_dll(self.library, name))

    def _launch(self, name, launcher, grid, block, arguments, shared_bytes=0):
        limits = machine.limits
        assert machine.current.device == self.device, "a module belongs to one device"
        assert all(1 <= n <= most for n, most in zip(grid, limits.grid, strict=True)), grid
        assert all(1 <= n <= most for n, most in zip(block, limits.block, strict=True)), block
        assert np.prod(block) <= min(limits.threads, self.bounds[name])
        assert shared_bytes <= limits.shared_bytes
        assert all(isinstance(argument, np.generic) for argument in arguments)

        def run():
            # As cuLaunchKernel takes them: a pointer to each value, which says nothing of its type.
            values = [np.array(argument) for argument in arguments]
            pointers = np.array([value.ctypes.data for value in values], np.int64)
            sizes = np.array([*(value.itemsize for value in values), 0], np.int32)
            shape = np.array([*grid, *block], np.uint32)
            shared = np.frombuffer((ctypes.c_char * 2**17).in_dll(self.library, "shared"), np.int8)
            shared[...] = -1
            wrong = launcher(shape.ctypes, pointers.ctypes, sizes.ctypes)
            assert (shared[shared_bytes:] == -1).all(), f"{name} overruns its shared memory"
            assert not wrong, f"the arguments do not match the parameters of {name}"

        machine.enqueue(run, "kernel", name, grid, block)
