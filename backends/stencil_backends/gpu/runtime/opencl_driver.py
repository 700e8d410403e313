"""The `Driver` of an OpenCL device.

A kernel takes a frame, a cell, `words`, a workspace, a buffer for each pointer, and the scalars.
Integers and the offsets of pointers lie in `words`, since all arguments may have only 1 KiB.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stencil_backends.devices.buffers import address_of, cl, handle_at
from stencil_backends.devices.opencl import OpenCLDevice
from stencil_backends.devices.remote import first_address
from stencil_backends.gpu.runtime.driver import (
    Argument,
    Command,
    Frame,
    Given,
    Pointer,
    Shape,
    call_all,
)

_BUFFERS = 8
"""As in `TABLE`."""
_AHEAD = 128
"""A queue has no bound of its own. The host stays at most twice so many launches ahead."""


class _Memory(NamedTuple):
    buffer: Any
    ptr: int


class OpenCLDriver:
    def __init__(self, device: OpenCLDevice) -> None:
        self.device, self._queue = device, device.queue
        self._lock = threading.RLock()
        """A kernel keeps its arguments until it is queued."""
        self._noted: list[tuple[Any, ...]] | None = None
        self._launches, self._earlier = 0, device.mark()

    def load(self, binary: bytes) -> Any:
        with warnings.catch_warnings(action="ignore", category=cl().CompilerWarning):
            program = cl().Program(self.device.context, [self.device.handle], [binary]).build()
        return functools.cache(functools.partial(cl().Kernel, program))

    def command(
        self, module: Any, name: str, shape: Shape, arguments: Sequence[Argument]
    ) -> Command:
        kernel, flags = module(name), cl().mem_flags
        known = [n if isinstance(n, int) else n[0] for n in arguments if not isinstance(n, Given)]
        held = np.array([*known, 0], np.int64)
        words = cl().Buffer(
            self.device.context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=held
        )
        buffers = [_argument(n.address) for n in arguments if isinstance(n, Pointer)]
        given = [n.number for n in arguments if isinstance(n, Given)]
        shared = [cl().LocalMemory(shape.shared_bytes)] if shape.shared_bytes else []
        size = tuple(groups * items for groups, items in zip(*shape[:2], strict=True))
        launch = cl().enqueue_nd_range_kernel, self._queue, kernel, size, shape.block
        set_argument = kernel.set_arg

        def enqueue(scalars: Sequence[Any], workspace: int, frame: Frame) -> None:
            values = [_argument(frame[0]), np.int64(frame[1]), words, _argument(workspace)]
            values += [*buffers, *[scalars[n].tobytes() for n in given], *shared]
            self._call([*[(set_argument, *each) for each in enumerate(values)], launch], 1)

        return enqueue

    def reach(self, addresses: Iterable[int]) -> list[Pointer] | None:
        starts = [*dict.fromkeys(map(first_address, addresses))]
        padded = starts + [0] * (_BUFFERS - len(starts))
        return list(map(Pointer, padded)) if len(starts) <= _BUFFERS else None

    def to_constant(self, module: Any, symbol: str, source: int, size: int) -> Command:
        raise AssertionError("OpenCL's kernels take constant arrays as arguments.")

    def allocate(self, size: int) -> _Memory:
        return _Memory(buffer := self.device.memory(size), address_of(buffer))

    def clear(self, address: int, size: int) -> None:
        buffer, offset = _place(address)
        cl().enqueue_fill_buffer(self._queue, buffer, np.uint8(0), offset, size)

    def write(self, address: int, values: NDArray[Any]) -> None:
        buffer, offset = _place(address)
        cl().enqueue_copy(self._queue, buffer, values, dst_offset=offset)

    def read(self, address: int, values: NDArray[Any]) -> None:
        buffer, offset = _place(address)
        cl().enqueue_copy(self._queue, values, buffer, src_offset=offset)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        with self._lock:
            calls = self._noted = []
            try:
                enqueue()
            finally:
                self._noted = None
        launches = sum(call[0] is cl().enqueue_nd_range_kernel for call in calls)
        return functools.partial(self._call, calls, launches)

    def _call(self, calls: list[tuple[Any, ...]], launches: int) -> None:
        with self._lock:
            if self._noted is not None:
                self._noted += calls
                return
            if self._launches >= _AHEAD:
                self._earlier.wait()
                self._launches, self._earlier = 0, self.device.mark()
            self._launches += launches
            call_all(calls)
            self._queue.flush()


def _argument(address: int) -> bytes | None:
    """A buffer's handle, which does not keep it alive."""
    return np.uintp(handle_at(address)).tobytes() if address else None


def _place(address: int) -> tuple[Any, int]:
    return cl().Buffer.from_int_ptr(handle_at(address)), address - first_address(address)
