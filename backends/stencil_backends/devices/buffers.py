"""A strided array in an OpenCL buffer. Unlike PyOpenCL's, any part of it can be copied."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from stencil_backends.devices.remote import RemoteArray, first_address, new_address, on_host

_addresses: dict[int, int] = {}
_handles: dict[int, int] = {}
_numbering = threading.Lock()


def cl() -> Any:
    import pyopencl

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

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.device.receive(self)

    def broadcast_to(self, shape: tuple[int, ...]) -> Self:
        return self._with_form(np.broadcast_to(self._form, shape))

    def get(self) -> NDArray[Any]:
        values, memory = self._like()
        for own, theirs, region in _rectangles(self, values, self.offset, _offset(values, memory)):
            places = _places(buffer=own, host=theirs)
            cl().enqueue_copy(self.queue, memory, self.buffer, region=region, **places)
        return values

    def __setitem__(self, index: Any, values: Any) -> None:
        target = self[index]
        if target._copies_directly(values):
            offsets = target.offset, values.offset
            for own, theirs, region in _rectangles(target, values, *offsets):
                places = _places(dst=own, src=theirs)
                cl().enqueue_copy(self.queue, self.buffer, values.buffer, region=region, **places)
            return
        staged, memory = target._like()
        staged[...] = on_host(values)
        offsets = target.offset, _offset(staged, memory)
        for own, theirs, region in _rectangles(target, staged, *offsets):
            places = _places(buffer=own, host=theirs)
            cl().enqueue_copy(self.queue, self.buffer, memory, region=region, **places)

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

    origin: tuple[int, int, int]
    pitches: tuple[int, int]


def _offset(array: NDArray[Any], memory: NDArray[Any]) -> int:
    return array.ctypes.data - memory.ctypes.data


def _long(array: Any) -> list[int]:
    """The dimensions with several points, from the smallest stride to the largest."""
    long = (n for n, length in enumerate(array.shape) if length > 1)
    return sorted(long, key=lambda n: abs(array.strides[n]))


def _places(**corners: _Corner) -> dict[str, Any]:
    return {
        f"{side}_{name}": value
        for side, corner in corners.items()
        for name, value in corner._asdict().items()
    }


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
    slices, slice_steps = inner[1] if inner[1:] else (1, (rows * row_steps[0], rows * row_steps[1]))
    for index in itertools.product(*(range(length) for length, _ in outer)):
        corners = []
        for side, (row, whole) in enumerate(zip(row_steps, slice_steps, strict=True)):
            moves = (at * steps[side] for at, (_, steps) in zip(index, outer, strict=True))
            z, rest = divmod(starts[side] + sum(moves), whole)
            corners.append(_Corner((rest % row, rest // row, z), (row, whole)))
        yield corners[0], corners[1], (width, rows, slices)


def _continues(steps: Sequence[int], length: int, finer: Sequence[int]) -> bool:
    return all(a % b == 0 and a >= length * b for a, b in zip(steps, finer, strict=True))
