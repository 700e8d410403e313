"""Queue bound kernels: launch by launch, or a program as one graph."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stencil_backends.contract.interrupts import held_interrupts
from stencil_backends.contract.kernel import Array, Engine, Member, Scalars, Section
from stencil_backends.gpu.lineup import Lineup
from stencil_backends.gpu.runtime.driver import NO_FRAME, Command, Driver, Memory
from stencil_backends.native.frames import Frame
from stencil_backends.native.job import Manifest

FAULT_BYTES = 256
"""A workspace starts with the report of a dropped write, and the temporaries follow."""


class _Workspace:
    def __init__(self, driver: Driver) -> None:
        self._driver, self._size = driver, 0
        self._memory: Memory | None = None

    def of_size(self, size: int) -> Memory:
        if self._memory is None or size > self._size:
            self._memory = None  # so that the two never take room together
            self._memory, self._size = self._driver.allocate(size), size
        return self._memory


@functools.lru_cache(maxsize=32)
def _workspace_of(driver: Driver, thread: int, lane: int) -> _Workspace:
    """What one thread queues in one lane runs in order, so all its calls share this memory."""
    return _Workspace(driver)


@contextlib.contextmanager
def _workspace(driver: Driver, size: int) -> Iterator[int]:
    """Its address. It lasts for the block, even if other threads push it out of the cache."""
    own = size and _workspace_of(driver, threading.get_ident(), driver.device.lane).of_size(size)
    yield own.ptr if own else 0


class QueuedLaunch:
    def __init__(
        self,
        engine: Engine,
        driver: Driver,
        dtypes: Sequence[str] = (),
        manifest: Manifest[Lineup] | None = None,
    ) -> None:
        """`dtypes` are those of its scalars."""
        # A graph could not stop at the launch that dropped a write.
        self.engine = None if manifest and manifest.faults else engine
        self.commands: list[Command] = []
        self.workspace_bytes = 0
        self.kept: list[object] = []
        self.dtypes, self._driver, self._manifest = dtypes, driver, manifest
        self._types = [np.dtype(dtype).type for dtype in dtypes]

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        driver = self._driver
        with driver.device.selected(), _workspace(driver, self.workspace_bytes) as workspace:
            checked = self.engine is None and workspace
            if checked:
                driver.clear(workspace, FAULT_BYTES)
            with held_interrupts(True):
                self.enqueue(scalars, workspace)
            if checked and self._manifest:
                driver.read(workspace, fault := np.zeros(1, np.int32))
                if fault[0]:
                    raise self._manifest.dropped_write(int(fault[0]))

    def enqueue(self, scalars: Scalars, workspace: int, frame: tuple[int, int] = NO_FRAME) -> None:
        """With a `frame`, the kernels read their scalars there."""
        typed = [convert(value) for convert, value in zip(self._types, scalars, strict=True)]
        for command in self.commands:
            command(typed, workspace, frame)


class Graph:
    """One step of a program. Its arguments are part of it, so new ones mean a new capture."""

    def __init__(self, driver: Driver, members: Sequence[Member]) -> None:
        self._driver, self._members = driver, members
        works = (member.work for member in members)
        self._launches = {n: each for n, each in enumerate(works) if isinstance(each, QueuedLaunch)}
        dtypes = [
            self._launches[n].dtypes if n in self._launches else () for n in range(len(members))
        ]
        self._frame = Frame(members, dtypes)
        self._workspace_bytes = max((n.workspace_bytes for n in self._launches.values()), default=0)
        self._captured: tuple[object, Callable[[], None]] | None = None

    def sections(self, steps: int, /) -> Sequence[Section]:
        return ()

    def __call__(self, scalars: Scalars, steps: int, until: int | None = None, /) -> int:
        if not any(launch.commands for launch in self._launches.values()):
            return steps

        def enqueue(workspace: int) -> None:
            for position, launch in self._launches.items():
                launch.enqueue([scalars[n] for n in self._members[position].scalars], workspace)

        # `==` would take -0.0 for 0.0.
        with self._graph(repr(self._frame.values(scalars)), enqueue) as step:
            for _ in range(steps):
                step()
        return steps

    @contextlib.contextmanager
    def _graph(
        self, arguments: str, enqueue: Callable[[int], None]
    ) -> Iterator[Callable[[], None]]:
        """What queues a step."""
        driver = self._driver
        with driver.device.selected(), _workspace(driver, self._workspace_bytes) as workspace:
            key = workspace, driver.device.lane, arguments
            if (captured := self._captured) is None or captured[0] != key:
                captured = self._captured = key, driver.capture(lambda: enqueue(workspace))
            yield captured[1]
