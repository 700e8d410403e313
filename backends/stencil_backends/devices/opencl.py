"""An OpenCL device with one queue, and the choice among those that this machine has."""

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from stencil_backends.devices.buffers import BufferArray, UnfitError, cl, is_usable
from stencil_backends.devices.device import Device, DeviceKind, Link, packed_strides, unrepeated
from stencil_backends.devices.remote import on_host

_NEEDED = {
    "cl_khr_fp64": "double precision",
    "cl_khr_int64_base_atomics": "64-bit atomics",
    "cl_khr_int64_extended_atomics": "64-bit atomics",
}
_selected: "ContextVar[OpenCLDevice | None]" = ContextVar("opencl_device", default=None)
_by_queue: dict[int, "OpenCLDevice"] = {}
_by_device: dict[int, "OpenCLDevice"] = {}
_making = threading.RLock()
_turn = 0


@functools.cache
def _chosen() -> list[Any]:
    """The devices that `PYOPENCL_CTX` names or, if it names none, all of its platform."""
    pyopencl = cl()
    try:
        named = pyopencl.choose_devices(interactive=False)
    except (RuntimeError, pyopencl.Error) as error:
        if (choice := os.environ.get("PYOPENCL_CTX")) and "no CL platforms" not in str(error):
            raise UnfitError(
                f"an OpenCL device, and PYOPENCL_CTX={choice!r} names none ({error}). Write it as "
                "platform:device, such as 0:1"
            ) from None
        raise UnfitError(
            "an OpenCL platform with a device, and this machine has none. Install your GPU's "
            "OpenCL driver or, for the CPU, `pip install pocl-binary-distribution`"
        ) from None
    return list(named if ":" in os.environ.get("PYOPENCL_CTX", "") else _all_of(named[0]))


def _all_of(device: Any) -> Any:
    return device.platform.get_devices()


def lack() -> str | None:
    """What is missing, and how to get it. It completes "... needs"."""
    try:
        current()
    except UnfitError as error:
        return str(error.args[0])
    return None


def count() -> int:
    return len(_all_of(_chosen()[0]))


def numbered(number: int) -> "OpenCLDevice":
    """Among all of the platform's."""
    return _with_own_queue(_all_of(_chosen()[0])[number])


def current() -> "OpenCLDevice":
    cl()  # raises in a fork's child, which has inherited the choice
    return _selected.get() or _with_own_queue(_chosen()[_turn % len(_chosen())])


def take_turn(rank: int) -> None:
    """Deal the chosen devices out to a node's ranks."""
    global _turn
    _turn = rank


def of_queue(queue: Any) -> "OpenCLDevice":
    with _making:
        if queue.int_ptr not in _by_queue:
            _by_queue[queue.int_ptr] = OpenCLDevice(queue)
        return _by_queue[queue.int_ptr]


def _with_own_queue(device: Any) -> "OpenCLDevice":
    with _making:
        if device.int_ptr not in _by_device:
            _by_device[device.int_ptr] = of_queue(cl().CommandQueue(cl().Context([device])))
        return _by_device[device.int_ptr]


class OpenCLDevice(Device):
    def __init__(self, queue: Any) -> None:
        self.queue, self.context, self.handle = queue, queue.context, queue.device
        for extension in (name for name in _NEEDED if name not in self.handle.extensions.split()):
            raise UnfitError(
                f"{_NEEDED[extension]} ({extension}), which the OpenCL device "
                f"'{self.handle.name}' lacks. Choose another, in PYOPENCL_CTX or 'devices'"
            )
        if queue.properties & cl().command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise UnfitError("a queue that runs its commands in order")
        atexit.register(self._drain)

    def __str__(self) -> str:
        if self not in _by_device.values():
            return f"a queue of the model's own on '{self.handle.name}'"
        return f"OpenCL device {_all_of(self.handle).index(self.handle)}"

    @property
    def kind(self) -> DeviceKind:
        return "opencl"

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        cl()  # raises in a fork's child, which would wait for ever
        token = _selected.set(self)
        try:
            yield
        finally:
            _selected.reset(token)

    def wait(self) -> None:
        cl().CommandQueue.finish(self.queue)

    def receive(self, array: Any) -> BufferArray:
        own = on_host(unrepeated(array))
        strides = packed_strides(own.shape, own.itemsize)
        copy = self.array_in(self.memory(own.nbytes), 0, own.shape, own.dtype, strides)
        copy[...] = own
        return copy.broadcast_to(array.shape)

    def memory(self, size: int) -> Any:
        if size > (most := self.handle.max_mem_alloc_size):
            raise MemoryError(
                f"An array of {size:,} bytes does not fit {self}, which allows one {most:,}."
            )
        buffer = cl().Buffer(self.context, cl().mem_flags.READ_WRITE, size or 1)
        cl().enqueue_fill_buffer(self.queue, buffer, np.uint8(0), 0, size or 1)
        return buffer

    def array_in(
        self,
        memory: Any,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...],
    ) -> BufferArray:
        return BufferArray(self, memory, offset, shape, dtype, strides)

    def link_to(self, target: "OpenCLDevice", size: int) -> Link:
        return _HostLink(self, target, size)

    def mark(self) -> Any:
        """An event that follows all that is queued."""
        event = cl().enqueue_marker(self.queue)
        self.queue.flush()
        return event

    @functools.cached_property
    def aside(self) -> Any:
        """A second queue, for copies that run beside the kernels."""
        return cl().CommandQueue(self.context, self.handle)

    def _drain(self) -> None:
        """PoCL's threads crash if the process ends under them. A fork's child has none of them."""
        if is_usable():
            self.wait()


class _HostLink:
    """Each device has a context of its own, so the bytes go through the host."""

    def __init__(self, source: OpenCLDevice, target: OpenCLDevice, size: int) -> None:
        self._source, self._target = source, target
        self.outbox, self.inbox = source.memory(size), target.memory(size)

    def start(self, size: int) -> None:
        source, self._bytes = self._source, np.empty(size, np.uint8)
        self._emptied = self._target.mark()
        self._read = _copy(source.aside, self._bytes, self.outbox, source.mark())

    def finish(self) -> None:
        self._read.wait()
        # The event keeps the bytes alive, and waits for the copy when it is dropped.
        self._written = _copy(self._target.aside, self.inbox, self._bytes, self._emptied)
        cl().enqueue_barrier(self._target.queue, [self._written])


def _copy(queue: Any, target: Any, source: Any, after: Any) -> Any:
    event = cl().enqueue_copy(queue, target, source, wait_for=[after], is_blocking=False)
    queue.flush()
    return event
