"""Between PyOpenCL's arrays, which users hold, and ours."""

from typing import Any

import numpy as np
import pyopencl
from numpy.typing import NDArray
from pyopencl.array import Array

from stencil_backends.devices import opencl
from stencil_backends.devices.buffers import BufferArray


class SlicedArray(Array):  # type: ignore[misc]
    """A PyOpenCL array whose slices can be read and written too, although they have gaps."""

    def get(self, queue: Any = None, ary: NDArray[Any] | None = None) -> Any:
        if self.flags.forc:
            return super().get(queue, ary)
        values = ours(self).get()
        if ary is not None:
            np.copyto(ary, values, "no")
        return values if ary is None else ary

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
        raise opencl.UnfitError("a queue. Give it one, as with array.with_queue(field.data.queue)")
    device, buffer, offset = opencl.of_queue(array.queue), array.base_data, array.offset
    if not isinstance(buffer := buffer or device.memory(0), pyopencl.MemoryObjectHolder):
        raise opencl.UnfitError("to lie in a pyopencl.Buffer, and not in shared virtual memory")
    if parent := buffer.associated_memobject:  # so that overlaps are seen
        buffer, offset = parent, offset + buffer.offset
    return device.array_in(buffer, offset, array.shape, array.dtype, array.strides)
