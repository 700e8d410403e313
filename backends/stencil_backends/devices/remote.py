"""Arrays that can be sliced and copied, but that no library computes with as NumPy does."""

import copy
import itertools
from abc import ABC, abstractmethod
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stencil_backends.devices.device import Place

OFFSET_BITS = 40
"""Their addresses are made up: a number for the memory, and then so many bits for the offset."""
_numbers = itertools.count(1 << 8)  # the host's addresses are all lower


def new_address() -> int:
    return next(_numbers) << OFFSET_BITS


def first_address(address: int) -> int:
    """That of the memory in or near which `address` lies."""
    return address + (1 << OFFSET_BITS - 1) >> OFFSET_BITS << OFFSET_BITS


class RemoteArray(ABC):
    device: Place

    def __init__(
        self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...]
    ) -> None:
        self.dtype, self.itemsize = dtype, dtype.itemsize
        form = {"version": 3, "data": (address, True), "shape": shape, "strides": strides}
        # NumPy does the slicing. Elements without bytes are never read.
        self._adopt(np.asarray(SimpleNamespace(__array_interface__=form | {"typestr": "|V0"})))

    def _adopt(self, form: NDArray[Any]) -> None:
        self._form, self.address = form, int(form.ctypes.data)
        self.shape, self.strides = form.shape, form.strides
        self.ndim, self.size, self.nbytes = form.ndim, form.size, form.size * self.itemsize

    def _with_form(self, form: NDArray[Any]) -> Self:
        twin = copy.copy(self)
        twin._adopt(form)
        return twin

    def view(self) -> Self:
        return self[...]

    def __getitem__(self, index: Any) -> Self:
        parts = index if isinstance(index, tuple) else (index,)
        return self._with_form(self._form[parts if ... in parts else (*parts, ...)])

    @abstractmethod
    def __setitem__(self, index: Any, values: Any) -> None:
        """`values` are a number, or an array on any device. They broadcast."""

    @abstractmethod
    def get(self) -> NDArray[Any]:
        """A copy on the host."""


def on_host(values: Any) -> Any:
    return values.get() if hasattr(values, "get") else values
