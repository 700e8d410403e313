"""A stand-in for CuPy whose GPUs are this machine's processor.

The product builds with NVRTC and packs and launches as it would on a GPU. When it loads a cubin,
`modules` compiles the CUDA source that the cubin came from as C++, and a launch runs its blocks
and threads one after another, in a shuffled order. What CuPy or a device would refuse is an error.

For a long run of random stencils: `cd tests && python -m oracle 0 100 --backend host_gpu:backend`.
"""

import contextlib
import sys
from unittest import mock

from host_gpu import fft, stand_in
from host_gpu.machine import machine
from oracle.devices import on_device
from stencil_backends.gpu import limits


@contextlib.contextmanager
def installed():
    """A block in which `import cupy` gives the stand-in."""
    import gt4py.cartesian  # noqa: F401 (it would take the stand-in for CuPy)

    modules = {"cupy": stand_in, "cupyx.scipy.fft": fft}
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    try:
        with mock.patch.object(limits, "limits_of", lambda architecture: machine.limits):
            yield stand_in
    finally:
        for name in modules:
            del sys.modules[name]
        sys.modules.update(before)


_for_good = contextlib.ExitStack()


def backend(compiler_options=(), **options):
    """`native:gpu` on the stand-in, whose C++ compiler gets the `compiler_options`."""
    _for_good.enter_context(installed())
    machine.compiler_options = tuple(compiler_options)
    return on_device("native:gpu", **options)
