"""What a kind of device must do for arrays. Kernels need a `Driver` as well."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:  # workers start without it
    import numpy as np

DeviceKind: TypeAlias = Literal["cpu", "gpu", "opencl"]
"""The native backend `f"native:{kind}"` runs there."""


class Link(Protocol):
    """Carries bytes from one device's `outbox` to another's `inbox`, while both compute."""

    outbox: Any
    inbox: Any

    def start(self, size: int) -> None:
        """The copy of so many bytes follows all that is queued so far."""

    def finish(self) -> None:
        """All that is queued from now on follows the copy."""


class Place(ABC):
    """One device or several. Its `str` is for messages."""

    @property
    @abstractmethod
    def kind(self) -> DeviceKind: ...

    def selected(self) -> AbstractContextManager[Any]:
        """A block in which new arrays go here."""
        return nullcontext()

    @abstractmethod
    def wait(self) -> None:
        """For all that is queued."""

    @abstractmethod
    def receive(self, array: Any) -> Any:
        """The values of an array from elsewhere. One that is broadcast stays so."""


class Device(Place):
    @property
    def lane(self) -> int:
        """Names the queue that this thread uses now, if the device has several."""
        return 0

    @abstractmethod
    def memory(self, size: int) -> Any:
        """So many bytes of zeros."""

    @abstractmethod
    def array_in(
        self,
        memory: Any,
        offset: int,
        shape: tuple[int, ...],
        dtype: "np.dtype[Any]",
        strides: tuple[int, ...],
    ) -> Any: ...

    @abstractmethod
    def link_to(self, target: Any, size: int) -> Link:
        """`target` is of the same kind."""


def unrepeated(array: Any) -> Any:
    """Of length 1 along the dimensions along which it is broadcast."""
    return array[(*(slice(None if step else 1) for step in array.strides), ...)]


def packed_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Those of an array without gaps, whose first dimension varies fastest."""
    strides = [itemsize]
    for length in shape:
        strides.append(strides[-1] * max(length, 1))
    return tuple(strides[:-1])
