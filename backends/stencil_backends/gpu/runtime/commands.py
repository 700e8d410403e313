"""Queue bound kernels: launch by launch, or a program as one graph."""

import functools
import threading
from collections.abc import Callable, Sequence

import numpy as np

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

    def address(self, size: int) -> int:
        if self._memory is None or size > self._size:
            self._memory = None  # so that the two never take room together
            self._memory, self._size = self._driver.allocate(size), size
        return self._memory.ptr


@functools.lru_cache(maxsize=32)
def _workspace_of(driver: Driver, thread: int, queue: int) -> _Workspace:
    """What one thread queues on one queue runs in order, so all its calls share this memory."""
    return _Workspace(driver)


def _workspace(driver: Driver, size: int) -> int:
    return size and _workspace_of(driver, threading.get_ident(), driver.queue()).address(size)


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
        with driver.device.selected():
            workspace = _workspace(driver, self.workspace_bytes)
            checked = self.engine is None and workspace
            if checked:
                driver.clear(workspace, FAULT_BYTES)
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

        with self._driver.device.selected():
            # `==` would take -0.0 for 0.0.
            step = self._graph(repr(self._frame.values(scalars)), enqueue)
            for _ in range(steps):
                step()
        return steps

    def _graph(self, arguments: str, enqueue: Callable[[int], None]) -> Callable[[], None]:
        workspace = _workspace(self._driver, self._workspace_bytes)
        key = workspace, self._driver.queue(), arguments
        if self._captured is None or self._captured[0] != key:
            self._captured = key, self._driver.capture(lambda: enqueue(workspace))
        return self._captured[1]
