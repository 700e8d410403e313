"""Where a NumPy or CuPy array lies: on which device, and at which addresses."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

_MOST_WORK = 100_000
"""Steps of NumPy's exact overlap test, after which two views are taken to overlap."""


def address(array: Any) -> int:
    """Where the first element of a NumPy or CuPy array lies."""
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def share_memory(one: Any, other: Any) -> bool:
    try:
        return bool(np.shares_memory(_on_host(one), _on_host(other), max_work=_MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def byte_bounds(array: Any) -> tuple[int, int]:
    start = address(array)
    stop = start + array.itemsize
    for length, stride in zip(array.shape, array.strides, strict=True):
        if stride < 0:
            start += (length - 1) * stride
        else:
            stop += (length - 1) * stride
    return start, stop


class _Addresses:
    """Shows NumPy the addresses of an array on any device. They are compared, never read."""

    def __init__(self, array: Any) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address(array), True),
            "shape": array.shape,
            "strides": array.strides,
            "typestr": array.dtype.str,
        }


def may_overlap(arrays: Sequence[Any]) -> set[int]:
    """The positions of those whose memory may overlap another's."""
    bounds = list(map(byte_bounds, arrays))
    found: set[int] = set()
    furthest, end = 0, 0
    for position in sorted(range(len(bounds)), key=bounds.__getitem__):
        start, stop = bounds[position]
        if start < end:
            found |= {furthest, position}
        if stop > end:
            furthest, end = position, stop
    return found


def _on_host(array: Any) -> Any:
    return np.asarray(_Addresses(array))


def overlaps_itself(array: Any) -> bool:
    """Whether some axis takes steps that are shorter than what the finer axes span."""
    span = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1:
            if stride < span:
                return True
            span += stride * (size - 1)
    return False


def refuse_masked(value: Any, what: str) -> None:
    """NumPy drops a mask when it converts an array, or a list of them."""
    if (masks := sys.modules.get("numpy.ma")) is None:
        return
    if isinstance(value, list | tuple):
        for item in value:
            if type(item) is not float:
                refuse_masked(item, what)
    elif masks.isMaskedArray(value) and value.mask.any():
        raise ValueError(f"{what} has masked points, which have no value. Use array.filled(value).")


def device_of(array: Any) -> int | None:
    """The number of the GPU that holds `array`, or `None` for the host."""
    return None if isinstance(array, np.ndarray) else int(array.device.id)


def on_device(array: Any, device: int | None) -> Any:
    """`array` itself, or a copy of it on that GPU or, for `None`, on the host."""
    if device_of(array) == device:
        return array
    if device is None:
        return array.get()
    import cupy

    with current(device):
        return cupy.asarray(array)


def current(device: int | None) -> AbstractContextManager[Any]:
    """A block in which CuPy works on that GPU. For the host, it does nothing."""
    if device is None:
        return nullcontext()
    import cupy

    selected: AbstractContextManager[Any] = cupy.cuda.Device(device)
    return selected
