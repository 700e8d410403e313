"""Queue bound kernels: launch by launch, or a program as one graph."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.contract.geometry import Triple
from stencil_backends.contract.kernel import Array, Engine, Member, Scalars, Section
from stencil_backends.gpu.lineup import Lineup
from stencil_backends.gpu.runtime import driver
from stencil_backends.native.frames import Frame
from stencil_backends.native.job import Manifest

FAULT_BYTES = 256
"""A workspace starts with the report of a dropped write, and the temporaries follow."""


class _Workspace:
    def __init__(self) -> None:
        self.size, self.memory = 0, None

    def address(self, size: int) -> int:
        if self.memory is None or size > self.size:
            self.memory = None  # so that the two never take room together
            self.memory, self.size = driver.allocate(size), size
        return int(self.memory.ptr)


@functools.lru_cache(maxsize=32)
def _workspace_of(thread: int, device: int, stream: int) -> _Workspace:
    """What one thread queues on one stream runs in order, so all its calls share this memory."""
    return _Workspace()


def _workspace(device: int, size: int) -> int:
    if not size:
        return 0
    return _workspace_of(threading.get_ident(), device, driver.stream()).address(size)


def integers(words: Iterable[int]) -> list[Any]:
    return [np.int64(word) for word in words]


class Command(NamedTuple):
    """One launch of a kernel. Its first two arguments are a frame and a cell of that, or zeros."""

    kernel: Any
    grid: Triple
    block: Triple
    arguments: list[Any]
    scalars: Sequence[tuple[int, int]] = ()
    """Positions in `arguments`, each with the number of the call's scalar that goes there."""
    scratch: Sequence[tuple[int, int]] = ()
    """Positions in `arguments`, each with its offset in the workspace."""

    def enqueue(self, scalars: Sequence[Any], workspace: int, frame: tuple[int, int]) -> None:
        arguments = self.arguments.copy()
        for position, number in self.scalars:
            arguments[position] = scalars[number]
        for position, offset in self.scratch:
            arguments[position] = np.int64(workspace + offset)
        self.kernel(self.grid, self.block, (*integers(frame), *arguments))


class QueuedLaunch:
    def __init__(
        self,
        engine: Engine,
        device: int,
        dtypes: Sequence[str] = (),
        manifest: Manifest[Lineup] | None = None,
    ) -> None:
        """`dtypes` are those of its scalars."""
        # A graph could not stop at the launch that dropped a write.
        self.engine = None if manifest and manifest.faults else engine
        self.commands: list[Command] = []
        self.copies: list[tuple[int, int, int]] = []
        """To constant memory. They are made in every call, since the arrays may have changed."""
        self.workspace_bytes = 0
        self.kept: list[object] = []
        self.dtypes, self._device, self._manifest = dtypes, device, manifest
        self._types = [np.dtype(dtype).type for dtype in dtypes]

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        with driver.selected(self._device):
            workspace = _workspace(self._device, self.workspace_bytes)
            checked = self.engine is None and workspace
            if checked:
                driver.clear(workspace, FAULT_BYTES)
            self.enqueue(scalars, workspace)
            if checked and self._manifest and (fault := driver.read_int(workspace)):
                raise self._manifest.dropped_write(fault)

    def enqueue(self, scalars: Scalars, workspace: int, frame: tuple[int, int] = (0, 0)) -> None:
        """With a `frame`, the kernels read their scalars there."""
        typed = [convert(value) for convert, value in zip(self._types, scalars, strict=True)]
        for copy in self.copies:
            driver.copy(*copy)
        for command in self.commands:
            command.enqueue(typed, workspace, frame)


class Graph:
    """One step of a program. Its arguments are part of it, so new ones mean a new capture."""

    def __init__(self, device: int, members: Sequence[Member]) -> None:
        self._device, self._members = device, members
        works = (member.work for member in members)
        self._launches = {n: each for n, each in enumerate(works) if isinstance(each, QueuedLaunch)}
        dtypes = [
            self._launches[n].dtypes if n in self._launches else () for n in range(len(members))
        ]
        self._frame = Frame(members, dtypes)
        self._workspace_bytes = max((n.workspace_bytes for n in self._launches.values()), default=0)
        self._captured: tuple[object, Any] = None, None

    def sections(self, steps: int, /) -> Sequence[Section]:
        return ()

    def __call__(self, scalars: Scalars, steps: int, until: int | None = None, /) -> int:
        if not any(launch.commands for launch in self._launches.values()):
            return steps

        def enqueue(workspace: int) -> None:
            for position, launch in self._launches.items():
                launch.enqueue([scalars[n] for n in self._members[position].scalars], workspace)

        with driver.selected(self._device):
            # `==` would take -0.0 for 0.0.
            graph = self._graph(repr(self._frame.values(scalars)), enqueue)
            for _ in range(steps):
                graph.launch()
        return steps

    def _graph(self, arguments: str, enqueue: Callable[[int], None]) -> Any:
        workspace = _workspace(self._device, self._workspace_bytes)
        known, graph = self._captured
        if known != (workspace, arguments):
            graph = driver.capture(lambda: enqueue(workspace))
            self._captured = (workspace, arguments), graph
        return graph
