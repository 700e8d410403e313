"""An NVIDIA or AMD GPU, whose arrays are CuPy's. All acts on CuPy's current stream."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from stencil_backends.devices.device import Device, DeviceKind, Link, unrepeated
from stencil_backends.devices.remote import RemoteArray

EXTRAS = "Install stencil-dsl[cuda12] or stencil-dsl[cuda13]"


def cupy() -> Any:
    import cupy

    return cupy


def lack() -> str | None:
    """What is missing for a GPU, and how to get it. It completes "... needs"."""
    try:
        count()
    except ImportError:
        return f"CuPy, which is not installed. {EXTRAS}, or CuPy's build for ROCm"
    except RuntimeError as error:
        return (
            f"an NVIDIA GPU or an AMD one, with its driver, and CuPy finds none ({error}). Use a "
            "machine with one"
        )
    return None


def count() -> int:
    return int(cupy().cuda.runtime.getDeviceCount())


def numbered(number: int) -> "Gpu":
    return Gpu(number)


def current() -> "Gpu":
    return Gpu(int(cupy().cuda.Device().id))


def take_turn(rank: int) -> None:
    """Make the GPU of a node's rank the current one, unless the model has chosen for itself."""
    if current().number == 0:
        cupy().cuda.Device(rank % count()).use()


@dataclass(frozen=True)
class Gpu(Device):
    number: int

    def __str__(self) -> str:
        return f"GPU {self.number}"

    @property
    def kind(self) -> DeviceKind:
        return "gpu"

    @property
    def stream(self) -> Any:
        return cupy().cuda.get_current_stream(self.number)

    @property
    def lane(self) -> int:
        return int(self.stream.ptr)

    def selected(self) -> AbstractContextManager[Any]:
        context: AbstractContextManager[Any] = cupy().cuda.Device(self.number)
        return context

    def wait(self) -> None:
        with self.selected():
            self.stream.synchronize()

    def receive(self, array: Any) -> Any:
        if isinstance(own := unrepeated(array), cupy().ndarray):
            Gpu(own.device.id).wait()  # CuPy would copy it without
        with self.selected():
            copy = cupy().asarray(own.get() if isinstance(own, RemoteArray) else own)
            return copy if own.shape == array.shape else np.broadcast_to(copy, array.shape)

    def memory(self, size: int) -> Any:
        with self.selected():
            return cupy().zeros(size, np.uint8).data

    def array_in(
        self,
        memory: Any,
        offset: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        strides: tuple[int, ...],
    ) -> Any:
        return cupy().ndarray(shape, dtype, memory + offset, strides)

    def link_to(self, target: "Gpu", size: int) -> Link:
        return _PeerLink(self, target, size)

    def mark(self) -> Any:
        """An event that follows all that is queued."""
        with self.selected():
            return self.stream.record()


class _PeerLink:
    """CuPy lets GPUs copy directly if they can. Otherwise the driver goes through the host."""

    def __init__(self, source: Gpu, target: Gpu, size: int) -> None:
        self._ends = source, target
        self.outbox, self.inbox = source.memory(size), target.memory(size)
        with target.selected():
            self._aside = cupy().cuda.Stream(non_blocking=True)

    def start(self, size: int) -> None:
        marks = [end.mark() for end in self._ends]
        with self._ends[1].selected():
            for mark in marks:
                self._aside.wait_event(mark)
            self.inbox.copy_from_device_async(self.outbox, size, self._aside)
            self._copied = self._aside.record()

    def finish(self) -> None:
        for end in self._ends:
            with end.selected():
                end.stream.wait_event(self._copied)
