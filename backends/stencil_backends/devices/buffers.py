"""A strided array in an OpenCL buffer. Unlike PyOpenCL's, any part of it can be copied."""

import functools
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stencil_backends.devices.remote import RemoteArray, first_address, new_address, on_host

_addresses: dict[int, int] = {}
_handles: dict[int, int] = {}
_numbering = threading.Lock()


class UnfitError(RuntimeError):
    """It is made from a text that completes "... needs"."""

    def __str__(self) -> str:
        return f"'native:opencl' needs {self.args[0]}."


@functools.cache
def _first_user() -> int:
    return os.getpid()


def is_usable() -> bool:
    """A driver's threads do not survive a fork."""
    return _first_user() == os.getpid()


def cl() -> Any:
    try:
        import pyopencl
    except ImportError:
        raise UnfitError("PyOpenCL, which is not installed. Install stencil-dsl[opencl]") from None
    if not is_usable():
        raise UnfitError(
            "a process of its own, but this one was forked from one that had used OpenCL. Start it "
            "with multiprocessing's method 'spawn'"
        )
    return pyopencl


def address_of(buffer: Any) -> int:
    """As on the host, a later buffer may get the address of one that is gone."""
    with _numbering:
        if (handle := buffer.int_ptr) not in _addresses:
            _addresses[handle] = new_address()
            _handles[_addresses[handle]] = handle
        return _addresses[handle]


def handle_at(address: int) -> int:
    """The `cl_mem`, or 0 for the address 0."""
    return address and _handles[first_address(address)]


class BufferArray(RemoteArray):
    def __init__(
        self,
        device: Any,
        buffer: Any,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...],
    ) -> None:
        super().__init__(address_of(buffer) + offset, shape, dtype, strides)
        self.device, self.queue, self.buffer = device, device.queue, buffer

    @property
    def offset(self) -> int:
        return self.address - first_address(self.address)

    @property
    def is_read_only(self) -> bool:
        return bool(self.buffer.flags & cl().mem_flags.READ_ONLY)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.device.receive(self)

    def broadcast_to(self, shape: tuple[int, ...]) -> Self:
        return self._with_form(np.broadcast_to(self._form, shape))

    def get(self) -> NDArray[Any]:
        values, memory = self._like()
        for own, theirs, region in _rectangles(self, values, self.offset, _offset(values, memory)):
            _copy(self.queue, memory, theirs, self.buffer, own, region)
        return values

    def __setitem__(self, index: Any, values: Any) -> None:
        target = self[index]
        if target._copies_directly(values):
            memory, offset = values.buffer, values.offset
        else:
            staged, memory = target._like()
            staged[...] = on_host(values)
            values, offset = staged, _offset(staged, memory)
        for own, theirs, region in _rectangles(target, values, target.offset, offset):
            _copy(self.queue, self.buffer, own, memory, theirs, region)

    def _copies_directly(self, source: Any) -> bool:
        return (
            isinstance(source, BufferArray)
            and (source.device, source.dtype, source.shape) == (self.device, self.dtype, self.shape)
            and first_address(source.address) != first_address(self.address)
            and _long(source) == _long(self)
            and all(source.strides[n] * self.strides[n] > 0 for n in _long(self))
        )

    def _like(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """A new array on the host whose points are in the same order, and its memory."""
        strides, size = [0] * self.ndim, self.itemsize
        for n in _long(self):
            strides[n] = size * int(np.sign(self.strides[n]))
            size *= self.shape[n] if strides[n] else 1
        first = -sum((n - 1) * min(step, 0) for n, step in zip(self.shape, strides, strict=True))
        memory = np.empty(size, np.uint8)
        return np.ndarray(self.shape, self.dtype, memory, first * bool(self.size), strides), memory


class _Corner(NamedTuple):
    """Where a rectangle lies in memory."""

    offset: int
    origin: tuple[int, int, int]
    pitches: tuple[int, int]


def _offset(array: NDArray[Any], memory: NDArray[Any]) -> int:
    return array.ctypes.data - memory.ctypes.data


def _long(array: Any) -> list[int]:
    """The dimensions with several points, from the smallest stride to the largest."""
    long = (n for n, length in enumerate(array.shape) if length > 1)
    return sorted(long, key=lambda n: abs(array.strides[n]))


def _copy(
    queue: Any, target: Any, at: _Corner, source: Any, start: _Corner, region: tuple[int, int, int]
) -> None:
    """Either end may be an array of bytes on the host."""
    ends = {"dst": (target, at), "src": (source, start)}
    hosts = [side for side, (memory, _) in ends.items() if isinstance(memory, np.ndarray)]
    memories, options = [], dict[str, Any]()
    for side, (memory, corner) in ends.items():
        if region[1:] != (1, 1):
            name = ("host" if side in hosts else "buffer") if hosts else side
            options |= {f"{name}_origin": corner.origin, f"{name}_pitches": corner.pitches}
            options["region"] = region
        elif side in hosts:
            memory = memory[corner.offset :][: region[0]]
        else:
            options |= {f"{side}_offset": corner.offset} | (
                {} if hosts else {"byte_count": region[0]}
            )
        memories.append(memory)
    cl().enqueue_copy(queue, *memories, **options)


def _rectangles(
    one: Any, other: Any, *offsets: int
) -> Iterator[tuple[_Corner, _Corner, tuple[int, int, int]]]:
    """The copies between two arrays whose points are in the same order, as OpenCL can make them.

    Each takes a run of bytes from each row of each slice, and a slice's pitch is whole rows.
    """
    if not one.size:
        return
    starts, width = list(offsets), one.itemsize
    inner, outer = list[tuple[int, tuple[int, int]]](), []
    for n in (n for n in _long(one) if one.strides[n]):
        length, steps = one.shape[n], (abs(one.strides[n]), abs(other.strides[n]))
        if one.strides[n] < 0:
            starts = [at - (length - 1) * step for at, step in zip(starts, steps, strict=True)]
        if not inner and steps == (width, width):
            width *= length
        elif len(inner) < 2 and _continues(steps, *(inner[0] if inner else (width, (1, 1)))):
            inner.append((length, steps))
        else:
            outer.append((length, steps))
    rows, row_steps = inner[0] if inner else (1, (width, width))
    slices, slice_steps = inner[1] if inner[1:] else (1, (0, 0))
    for index in itertools.product(*(range(length) for length, _ in outer)):
        corners = []
        for side, (row, whole) in enumerate(zip(row_steps, slice_steps, strict=True)):
            moves = (at * steps[side] for at, (_, steps) in zip(index, outer, strict=True))
            offset = starts[side] + sum(moves)
            z, rest = divmod(offset, whole := whole or (offset // row + rows) * row)
            corners.append(_Corner(offset, (rest % row, rest // row, z), (row, whole)))
        yield corners[0], corners[1], (width, rows, slices)


def _continues(steps: Sequence[int], length: int, finer: Sequence[int]) -> bool:
    return all(a % b == 0 and a >= length * b for a, b in zip(steps, finer, strict=True))
