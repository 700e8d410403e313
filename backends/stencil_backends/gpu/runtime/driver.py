"""All that the run time asks of a device. It acts in the order of the device's queue."""

import collections
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.geometry import Triple
from stencil_backends.devices.device import Device


class Pointer(NamedTuple):
    address: int


class InWorkspace(NamedTuple):
    """A pointer to so many bytes from the workspace's start."""

    offset: int


class Given(NamedTuple):
    """One of a call's scalars."""

    number: int


Argument: TypeAlias = int | Pointer | InWorkspace | Given
Frame: TypeAlias = tuple[int, int]
"""The address of a program's scalars and a kernel's first cell there, or zeros."""
Command: TypeAlias = Callable[[Sequence[Any], int, Frame], None]
"""Queues one launch, given the scalars with NumPy's types, a workspace's address, and a frame."""
NO_FRAME = (0, 0)


class Shape(NamedTuple):
    grid: Triple
    block: Triple
    shared_bytes: int = 0


class Memory(Protocol):
    """Work that is queued may outlive the object."""

    @property
    def ptr(self) -> int: ...


class Driver(Hashable, Protocol):
    """Its device must be selected."""

    @property
    def device(self) -> Device: ...

    def load(self, binary: bytes) -> Any:
        """A module."""

    def command(
        self, module: Any, name: str, shape: Shape, arguments: Sequence[Argument]
    ) -> Command:
        """The arguments follow the frame."""

    def reach(self, addresses: Iterable[int]) -> list[Pointer] | None:
        """What lets a kernel with a `TABLE` use these addresses. `None` if they are too many."""

    def to_constant(self, module: Any, symbol: str, source: int, size: int) -> Command:
        """What brings an array to a module's constant memory."""

    def allocate(self, size: int) -> Memory: ...

    def clear(self, address: int, size: int) -> None: ...

    def write(self, address: int, values: NDArray[Any]) -> None:
        """Waits for the copy."""

    def read(self, address: int, values: NDArray[Any]) -> None:
        """Waits for all that is queued."""

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """What queues all the commands that `enqueue` would. Ctrl-C does not come between them."""


def uploaded(driver: Driver, words: Iterable[int], kept: list[object]) -> int:
    values = np.array([*words, 0], np.int64)
    kept.append(memory := driver.allocate(values.nbytes))
    driver.write(memory.ptr, values)
    return memory.ptr


def on_table(
    driver: Driver, module: Any, name: str, shape: Shape, table: int, addresses: Iterable[int]
) -> Command:
    """For a kernel that takes just a `TABLE`, whose `addresses` are few."""
    buffers = driver.reach([table, *addresses])
    assert buffers is not None
    return driver.command(module, name, shape, [table, *buffers])


def call_all(calls: Iterable[tuple[Any, ...]]) -> None:
    """Each is a compiled function with its arguments. No bytecode runs, so no signal's handler."""
    collections.deque(itertools.starmap(operator.call, calls), 0)
