"""Pack a call for its kernels, and queue it: launch by launch, or a program as one graph."""

import functools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.contract.arrays import address
from stencil_backends.contract.geometry import Box, Triple
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Halos, Launch, Scalars, Section, Workload
from stencil_backends.contract.layers import Layers
from stencil_backends.gpu.limits import Limits
from stencil_backends.gpu.lineup import Lineup, Param
from stencil_backends.gpu.runtime import driver, refresh
from stencil_backends.native.addresses import box_addresses
from stencil_backends.native.job import Manifest

_FAULT_BYTES = 256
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


class _Command(NamedTuple):
    """One launch of a kernel."""

    kernel: Any
    grid: Triple
    block: Triple
    arguments: list[Any]
    scalars: Sequence[tuple[int, int]] = ()
    """Positions in `arguments`, each with the number of the call's scalar that goes there."""
    scratch: Sequence[tuple[int, int]] = ()
    """Positions in `arguments`, each with its offset in the workspace."""

    def enqueue(self, scalars: Sequence[Any], workspace: int) -> None:
        arguments = self.arguments.copy()
        for position, number in self.scalars:
            arguments[position] = scalars[number]
        for position, offset in self.scratch:
            arguments[position] = np.int64(workspace + offset)
        self.kernel(self.grid, self.block, tuple(arguments))


class GpuRuntime:
    """The `Engine` of one GPU."""

    def __init__(self, device: int, refresh_cubin: bytes, limits: Limits) -> None:
        self.device, self._limits = device, limits
        with driver.selected(device):
            self._refresh = driver.load(refresh_cubin).get_function("refresh")

    def load(self, cubin: bytes) -> Any:
        with driver.selected(self.device):
            return driver.load(cubin)

    def refresh(self, array: Array, axes: str, layers: Layers) -> Launch:
        launch = _QueuedLaunch(self)
        with driver.selected(self.device):
            self._add_refresh(launch, [(array, axes, layers)])
        return launch

    def exchange(self, halos: Halos) -> None:
        """A graph cannot wait for MPI."""

    def chain(self, launches: Sequence[Launch], arrays: Sequence[Sequence[Array]]) -> "_Graph":
        return _Graph(
            self.device, [launch for launch in launches if isinstance(launch, _QueuedLaunch)]
        )

    def bind(self, manifest: Manifest[Lineup], module: Any, work: Workload) -> Launch:
        interface, lineup = manifest.interface, manifest.details
        launch = _QueuedLaunch(self, manifest)
        with driver.selected(self.device):
            kernels = {f.name: module.get_function(f.name) for f in lineup.functions}
            for constant, symbol in lineup.constants.items():
                array, target = work.arrays[constant.name], module.get_global_var(symbol)
                launch.copies.append((target, address(array), constant.elements * array.itemsize))
            for box in work.boxes:
                places, size = lineup.scratch.places(box.domain)
                if size or manifest.faults:
                    launch.workspace_bytes = max(launch.workspace_bytes, _FAULT_BYTES + size)
                launch.commands += _commands(manifest, kernels, work.arrays, box, places)
            self._add_refresh(launch, _refreshed(interface, work))
        launch.kept.append(module)
        return launch

    def _add_refresh(
        self, launch: "_QueuedLaunch", refreshed: Sequence[tuple[Array, str, Layers]]
    ) -> None:
        launch.kept += [layers for _, _, layers in refreshed]  # the tables point to their addends
        for table in refresh.tables(refreshed, self._limits):
            launch.kept.append(memory := driver.upload(table.words))
            words = memory.ptr, table.pieces, memory.ptr + table.terms_at
            launch.commands.append(
                _Command(self._refresh, table.grid, table.block, _integers(words))
            )


def _integers(words: Iterable[int]) -> list[Any]:
    return [np.int64(word) for word in words]


def _refreshed(interface: Interface, work: Workload) -> list[tuple[Array, str, Layers]]:
    """An array that is passed twice is refreshed once."""
    distinct = {
        (address(array), array.strides): (array, field.axes, work.layers[field.name])
        for field in interface.used_fields
        for array in [work.arrays[field.name]]
        if work.layers.get(field.name)
    }
    return list(distinct.values())


def _commands(
    manifest: Manifest[Lineup],
    kernels: Mapping[str, Any],
    arrays: Mapping[str, Array],
    box: Box,
    places: Sequence[int],
) -> Iterator[_Command]:
    fields = _field_words(manifest.interface, arrays, box)
    scalars = {Param("scalar", s.name): n for n, s in enumerate(manifest.interface.used_scalars)}
    scratch = {Param("fault"): 0} | {
        Param("scratch", name): _FAULT_BYTES + places[slot]
        for name, slot in manifest.details.scratch.slot_of.items()
    }
    for function, grid, block, words in manifest.details.launches(box):
        known, parameters = words | fields, function.parameters
        yield _Command(
            kernels[function.name],
            grid,
            block,
            _integers(
                0 if word in scalars or word in scratch else known[word] for word in parameters
            ),
            [(n, scalars[word]) for n, word in enumerate(parameters) if word in scalars],
            [(n, scratch[word]) for n, word in enumerate(parameters) if word in scratch],
        )


def _field_words(interface: Interface, arrays: Mapping[str, Array], box: Box) -> dict[Param, int]:
    words: dict[Param, int] = {}
    for name, own in box_addresses(interface, arrays, box).items():
        words |= {Param("field", name): own.first, Param("origin", name): own.element}
        words |= {Param("limit", name, n): level for n, level in enumerate(own.levels)}
        words |= {Param("stride", name, n): stride for n, stride in enumerate(own.strides)}
    return words


class _QueuedLaunch:
    def __init__(self, runtime: GpuRuntime, manifest: Manifest[Lineup] | None = None) -> None:
        # A graph could not stop at the launch that dropped a write.
        self.engine = None if manifest and manifest.faults else runtime
        self.commands: list[_Command] = []
        self.copies: list[tuple[int, int, int]] = []
        """To constant memory. They are made in every call, since the arrays may have changed."""
        self.workspace_bytes = 0
        self.kept: list[object] = []
        self._device, self._manifest = runtime.device, manifest
        scalars = manifest.interface.used_scalars if manifest else ()
        self._types = [np.dtype(scalar.dtype).type for scalar in scalars]

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        with driver.selected(self._device):
            workspace = _workspace(self._device, self.workspace_bytes)
            checked = self.engine is None and workspace
            if checked:
                driver.clear(workspace, _FAULT_BYTES)
            self.enqueue(iter(scalars), workspace)
            if checked and self._manifest and (fault := driver.read_int(workspace)):
                raise self._manifest.dropped_write(fault)

    def enqueue(self, scalars: Iterator[Any], workspace: int) -> None:
        """Takes as many `scalars` as it has."""
        typed = [convert(next(scalars)) for convert in self._types]
        for copy in self.copies:
            driver.copy(*copy)
        for command in self.commands:
            command.enqueue(typed, workspace)


class _Graph:
    """One step of a program. Its arguments are part of it, so new ones mean a new capture."""

    def __init__(self, device: int, launches: list[_QueuedLaunch]) -> None:
        self._device = device
        self._launches = launches
        self._workspace_bytes = max((launch.workspace_bytes for launch in launches), default=0)
        self._captured: tuple[object, Any] = None, None

    def sections(self, steps: int, /) -> Sequence[Section]:
        return ()

    def __call__(self, scalars: Scalars, steps: int, /) -> None:
        if not any(launch.commands for launch in self._launches):
            return
        with driver.selected(self._device):
            workspace = _workspace(self._device, self._workspace_bytes)

            def enqueue() -> None:
                remaining = iter(scalars)
                for launch in self._launches:
                    launch.enqueue(remaining, workspace)

            key = workspace, repr(scalars)  # `==` would take -0.0 for 0.0
            known, graph = self._captured
            if key != known:
                graph = driver.capture(enqueue)
                self._captured = key, graph
            for _ in range(steps):
                graph.launch()
