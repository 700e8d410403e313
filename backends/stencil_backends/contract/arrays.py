"""Where an array lies: on which device, and at which addresses."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from stencil_backends.devices.device import Place
from stencil_backends.devices.gpu import Gpu
from stencil_backends.devices.remote import RemoteArray

_MOST_WORK = 100_000
"""Steps of NumPy's exact overlap test, after which two views are taken to overlap."""


def address(array: Any) -> int:
    """Where the first element lies."""
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    return array.address if isinstance(array, RemoteArray) else int(array.data.ptr)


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


def device_of(array: Any) -> Place | None:
    """`None` for the host."""
    if isinstance(array, np.ndarray):
        return None
    return array.device if isinstance(array, RemoteArray) else Gpu(int(array.device.id))


def on_device(array: Any, device: Place | None) -> Any:
    """`array` itself, or a copy of it on that device or, for `None`, on the host."""
    if device_of(array) == device:
        return array
    return array.get() if device is None else device.receive(array)


def computable(array: Any) -> Any:
    """`array` itself if NumPy's operators and functions take it, or else a copy on the host."""
    return array.get() if isinstance(array, RemoteArray) else array


def beside(array: Any, values: Any) -> Any:
    """`values`, where they can be computed with `computable(array)`."""
    return on_device(values, None if isinstance(array, RemoteArray) else device_of(array))


def put(target: Any, values: Any, index: Any = ...) -> None:
    """`values` may be a number, or lie on another device."""
    with current(device := device_of(target)):
        as_they_are = np.isscalar(values) or isinstance(target, RemoteArray)
        target[index] = values if as_they_are else on_device(values, device)


def current(device: Place | None) -> AbstractContextManager[Any]:
    """A block in which new arrays go to that device. For the host, it does nothing."""
    return nullcontext() if device is None else device.selected()
