"""All that `native:gpu` asks of CuPy. Everything acts on the current device and stream."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.errors import CompilationError


def _cuda() -> Any:
    import cupy

    return cupy.cuda


def lack() -> str | None:
    """What is missing for a GPU, and how to get it. It completes "... needs"."""
    try:
        _cuda().runtime.getDeviceCount()
    except ImportError:
        return "CuPy, which is not installed. Install stencil-dsl[cuda12] or stencil-dsl[cuda13]"
    except RuntimeError as error:
        return (
            f"an NVIDIA GPU and its driver, and CuPy finds none ({error}). Use a machine with one"
        )
    return None


def current_architecture(backend: str) -> str:
    if lacking := lack():
        raise CompilationError(
            f"The backend '{backend}' needs {lacking}, or name a 'target' such as 'sm_90' to build "
            "for another machine."
        )
    return architecture(current_device())


def current_device() -> int:
    return int(_cuda().Device().id)


def architecture(device: int) -> str:
    return f"sm_{_cuda().Device(device).compute_capability}"


def selected(device: int) -> AbstractContextManager[Any]:
    """A block in which `device` is the current one."""
    context: AbstractContextManager[Any] = _cuda().Device(device)
    return context


def stream() -> int:
    return int(_cuda().get_current_stream().ptr)


def load(cubin: bytes) -> Any:
    """A module. `get_function(name)` gives a kernel, called with a grid, a block and arguments,
    and `get_global_var(name)` the address of a symbol."""
    module = _cuda().Module()
    module.load(cubin)
    return module


def allocate(size: int) -> Any:
    """Memory at the address `.ptr`. Work that is queued on this stream may outlive the object."""
    return _cuda().alloc(size)


def clear(address: int, size: int) -> None:
    _cuda().runtime.memsetAsync(address, 0, size, stream())


def copy(target: int, source: int, size: int) -> None:
    runtime = _cuda().runtime
    runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, stream())


def write(address: int, values: NDArray[Any]) -> None:
    """Waits for the copy, so that any stream may read the memory."""
    copy(address, values.ctypes.data, values.nbytes)
    _cuda().runtime.streamSynchronize(stream())


def read(address: int, values: NDArray[Any]) -> None:
    """Waits for all that is queued."""
    copy(values.ctypes.data, address, values.nbytes)
    _cuda().runtime.streamSynchronize(stream())


def upload(words: NDArray[np.int64]) -> Any:
    memory = allocate(words.nbytes)
    write(memory.ptr, words)
    return memory


def read_int(address: int) -> int:
    read(address, value := np.zeros(1, np.int32))
    return int(value[0])


def capture(enqueue: Callable[[], None]) -> Any:
    """A graph of what `enqueue` would queue. Its `launch()` queues that on the current stream."""
    with _cuda().Stream(non_blocking=True) as recorder:  # the default stream cannot be captured
        recorder.begin_capture()
        try:
            enqueue()
        finally:
            graph = recorder.end_capture()
    return graph
