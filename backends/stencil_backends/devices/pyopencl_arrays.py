"""Between PyOpenCL's arrays, which users hold, and ours."""

import operator
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
import pyopencl
from numpy.typing import NDArray
from pyopencl.array import Array

from stencil_backends.devices import opencl
from stencil_backends.devices.buffers import BufferArray, UnfitError
from stencil_backends.devices.remote import on_host


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    def update(array: Any, other: Any) -> Any:
        if array.flags.forc:
            return getattr(Array, f"__i{name}__")(array, other)
        array[...] = getattr(operator, f"i{name}")(array.get(), on_host(other))
        return array

    return update


class SlicedArray(Array):  # type: ignore[misc]
    """A PyOpenCL array whose slices can be read and written too, although they have gaps."""

    def get(self, queue: Any = None, ary: NDArray[Any] | None = None, **options: Any) -> Any:
        if self.flags.forc:
            return super().get(queue, ary, **options)
        values = ours(self).get()
        if ary is not None:
            np.copyto(ary, values, "no")
        return values if ary is None else ary

    def copy(self, *queue: Any, **options: Any) -> Any:
        if self.flags.forc:
            return super().copy(*queue, **options)
        return shown(deepcopy(ours(self)))

    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ("add", "sub", "mul", "truediv"))

    def set(self, ary: NDArray[Any], queue: Any = None, async_: bool = False) -> None:
        self[...] = ary

    def fill(self, value: Any, queue: Any = None, wait_for: Any = None) -> Any:
        self.setitem(..., value, queue, wait_for)
        return self

    def setitem(self, subscript: Any, value: Any, queue: Any = None, wait_for: Any = None) -> None:
        if isinstance(subscript, Array):
            return super().setitem(subscript, value, queue, wait_for)  # type: ignore[no-any-return]
        for event in wait_for or ():
            event.wait()
        ours(self[subscript])[...] = ours(value) if isinstance(value, Array) else value


def shown(array: BufferArray) -> SlicedArray:
    form = {"data": array.buffer, "offset": array.offset, "strides": array.strides}
    return SlicedArray(array.queue, array.shape, array.dtype, **form)


def ours(array: Any) -> BufferArray:
    """A view. It is used on the array's own queue, so it keeps its place among the model's work."""
    if array.queue is None:
        raise UnfitError("a queue. Give it one, as with array.with_queue(field.data.queue)")
    device, buffer, offset = opencl.of_queue(array.queue), array.base_data, array.offset
    if not isinstance(buffer := buffer or device.memory(0), pyopencl.MemoryObjectHolder):
        raise UnfitError("to lie in a pyopencl.Buffer, and not in shared virtual memory")
    if parent := buffer.associated_memobject:  # so that overlaps are seen
        buffer, offset = parent, offset + buffer.offset
    return device.array_in(buffer, offset, array.shape, array.dtype, array.strides)
