"""Arrays laid out as each backend likes them."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from stencil_backends.contract.geometry import NATIVE_ORDER
from stencil_backends.devices.choice import fleet_for, kind_for

_CACHE_LINE = 64
_PAGE = 4096
_places = itertools.count(0, 23 * _CACHE_LINE)

# Axes from the largest stride to the smallest. gt4py's are those of its `layout_map`s, repeated
# here so that making a field does not import it.
_AXIS_ORDERS = {
    "native:cpu": NATIVE_ORDER,
    "native:gpu": NATIVE_ORDER,
    "native:opencl": NATIVE_ORDER,
    "gt:cpu_ifirst": "KJI",
    "gt:gpu": "KJI",
    "dace:cpu": "KIJ",
    "dace:cpu_KJI": "KJI",
    "dace:gpu": "KJI",
}


def on_gpu(backend: str) -> bool:
    return kind_for(backend) == "gpu"


def axis_order(backend: str) -> str:
    return _AXIS_ORDERS.get(backend, "IJK")


def prototype(backend: str, shape: Sequence[int], dtype: DTypeLike, axes: str) -> Any:
    """An array with the shape and strides that `zeros` gives, but no memory to read or write."""
    strides, _ = _layout(backend, shape, np.dtype(dtype).itemsize, axes)
    return np.lib.stride_tricks.as_strided(np.empty(1, dtype), shape, strides, writeable=False)


def zeros(
    backend: str, shape: Sequence[int], dtype: DTypeLike, axes: str, aligned_index: Sequence[int]
) -> Any:
    """A new array on the backend's device, in which `aligned_index` starts a cache line.

    `shape` has an entry for each of `axes`, then the data dimensions; `aligned_index` only the
    former.
    """
    strides, size = _layout(backend, shape, np.dtype(dtype).itemsize, axes)
    before = sum(at * stride for at, stride in zip(aligned_index, strides, strict=False))
    if fleet := fleet_for(backend):
        device, is_padded = fleet.current(), _is_padded(backend)
        memory = device.memory(size + _CACHE_LINE * is_padded)
        start = -(memory.ptr + before) % _CACHE_LINE if is_padded else 0
        return device.array_in(memory, start, tuple(shape), np.dtype(dtype), strides)
    # The system hands out large zeroed blocks untouched, so the thread that first writes a page
    # decides on which memory node it lies.
    # Such blocks all start at the same place in a page. Arrays are spread over it, or the same
    # point of each would compete for one cache set.
    period = _PAGE if size > 4 * _PAGE else _CACHE_LINE
    buffer = np.zeros(size + period, np.uint8)
    start = (next(_places) - buffer.ctypes.data - before) % period
    return np.ndarray(tuple(shape), dtype, buffer, start, strides)


def _is_padded(backend: str) -> bool:
    """PyOpenCL computes only with arrays that have no gaps."""
    return kind_for(backend) != "opencl"


def _layout(
    backend: str, shape: Sequence[int], itemsize: int, axes: str
) -> tuple[tuple[int, ...], int]:
    """Strides and size in bytes. Data dimensions are outermost, so that rows stay contiguous."""
    spatial = [axes.index(axis) for axis in axis_order(backend) if axis in axes]
    strides = [0] * len(shape)
    size = itemsize
    for dimension in reversed([*range(len(axes), len(shape)), *spatial]):
        if size >= 4 * _CACHE_LINE and _is_padded(backend):
            size = math.ceil(size / _CACHE_LINE) * _CACHE_LINE
            if size % (_PAGE // 4) == 0:  # neighbouring rows would compete for the same cache sets
                size += _CACHE_LINE
        strides[dimension] = size
        size *= shape[dimension]
    return tuple(strides), size
