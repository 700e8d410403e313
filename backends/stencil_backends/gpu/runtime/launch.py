"""Pack a call for its kernels, and queue it: launch by launch, or a program as one graph."""

import functools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.contract.arrays import address
from stencil_backends.contract.geometry import Box, Triple
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Launch, Scalars
from stencil_backends.contract.layers import Layers
from stencil_backends.gpu.limits import Limits
from stencil_backends.gpu.manifest import Manifest, Word
from stencil_backends.gpu.runtime import driver, refresh
from stencil_backends.native.variants import dropped_write, element_strides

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


class Runtime:
    """The `Engine` of one GPU."""

    def __init__(self, device: int, refresh_cubin: bytes, limits: Limits) -> None:
        self.device, self._limits = device, limits
        with driver.selected(device):
            self._refresh = driver.load(refresh_cubin).get_function("refresh")

    def refresh(self, array: Array, axes: str, layers: Layers) -> Launch:
        call = _Call(self)
        with driver.selected(self.device):
            self._add_refresh(call, [(array, axes, layers)])
        return call

    def chain(self, launches: Sequence[Launch]) -> "_Graph":
        return _Graph(self.device, [launch for launch in launches if isinstance(launch, _Call)])

    def bind(
        self,
        manifest: Manifest,
        module: Any,
        arrays: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
    ) -> Launch:
        interface = manifest.interface
        call = _Call(self, interface, manifest.faults)
        with driver.selected(self.device):
            kernels = {f.name: module.get_function(f.name) for f in manifest.functions}
            for constant, symbol in manifest.constants.items():
                array, target = arrays[constant.name], module.get_global_var(symbol)
                call.copies.append((target, address(array), constant.elements * array.itemsize))
            for box in boxes:
                places, size = manifest.scratch.places(box.domain)
                if size or manifest.faults:
                    call.workspace_bytes = max(call.workspace_bytes, _FAULT_BYTES + size)
                call.commands += _commands(manifest, kernels, arrays, box, places)
            self._add_refresh(call, _refreshed(interface, arrays, layers))
        call.kept.append(module)
        return call

    def _add_refresh(self, call: "_Call", refreshed: Sequence[tuple[Array, str, Layers]]) -> None:
        call.kept += [layers for _, _, layers in refreshed]  # the tables point to their addends
        for table in refresh.tables(refreshed, self._limits):
            call.kept.append(memory := driver.upload(table.words))
            words = memory.ptr, table.pieces, memory.ptr + table.terms_at
            call.commands.append(_Command(self._refresh, table.grid, table.block, _integers(words)))


runtime_of = functools.cache(Runtime)


def _integers(words: Iterable[int]) -> list[Any]:
    return [np.int64(word) for word in words]


def _refreshed(
    interface: Interface, arrays: Mapping[str, Array], layers: Mapping[str, Layers]
) -> list[tuple[Array, str, Layers]]:
    """An array that is passed twice is refreshed once."""
    distinct = {
        (address(array), array.strides): (array, field.axes, layers[field.name])
        for field in interface.used_fields
        for array in [arrays[field.name]]
        if layers.get(field.name)
    }
    return list(distinct.values())


def _commands(
    manifest: Manifest,
    kernels: Mapping[str, Any],
    arrays: Mapping[str, Array],
    box: Box,
    places: Sequence[int],
) -> Iterator[_Command]:
    fields = _field_words(manifest.interface, arrays, box)
    scalars = {Word("scalar", s.name): n for n, s in enumerate(manifest.interface.used_scalars)}
    scratch = {Word("fault"): 0} | {
        Word("scratch", name): _FAULT_BYTES + places[slot]
        for name, slot in manifest.scratch.slot_of.items()
    }
    for function, grid, block, words in manifest.launches(box):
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


def _field_words(interface: Interface, arrays: Mapping[str, Array], box: Box) -> dict[Word, int]:
    words, origins = {}, dict(box.origins)
    for field in interface.used_fields:
        name, array, origin = field.name, arrays[field.name], origins[field.name]
        strides = element_strides(field, array)
        first = sum(at * stride for at, stride in zip(origin, strides, strict=False))
        levels = array.shape[field.axes.index("K")] if "K" in field.axes else 1
        words[Word("field", name)] = address(array) + first * array.itemsize
        words[Word("origin", name)] = first
        words[Word("limit", name, 0)] = -origin[2]
        words[Word("limit", name, 1)] = levels - origin[2]
        words |= {Word("stride", name, n): stride for n, stride in enumerate(strides)}
    return words


class _Call:
    def __init__(
        self, runtime: Runtime, interface: Interface | None = None, faults: Sequence[str] = ()
    ) -> None:
        # A graph could not stop at the call that dropped a write.
        self.engine = None if faults else runtime
        self.commands: list[_Command] = []
        self.copies: list[tuple[int, int, int]] = []
        """To constant memory. They are made in every call, since the arrays may have changed."""
        self.workspace_bytes = 0
        self.kept: list[object] = []
        self._device, self._faults = runtime.device, faults
        self._name = interface.name if interface else ""
        self._types = [np.dtype(s.dtype).type for s in interface.used_scalars] if interface else []

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        with driver.selected(self._device):
            workspace = _workspace(self._device, self.workspace_bytes)
            checked = self._faults and workspace
            if checked:
                driver.clear(workspace, _FAULT_BYTES)
            self.enqueue(scalars, workspace)
            if checked and (fault := driver.read_int(workspace)):
                raise dropped_write(self._name, self._faults[fault - 1])

    def enqueue(self, scalars: Scalars, workspace: int) -> None:
        typed = [convert(value) for convert, value in zip(self._types, scalars, strict=True)]
        for copy in self.copies:
            driver.copy(*copy)
        for command in self.commands:
            command.enqueue(typed, workspace)


class _Graph:
    """One step of a program. Its arguments are part of it, so new ones mean a new capture."""

    def __init__(self, device: int, calls: list[_Call]) -> None:
        self._device = device
        self._calls = calls
        self._workspace_bytes = max((call.workspace_bytes for call in calls), default=0)
        self._captured: tuple[object, Any] = None, None

    def __call__(self, scalars: Sequence[Scalars], steps: int, /) -> None:
        if not any(call.commands for call in self._calls):
            return
        with driver.selected(self._device):
            workspace = _workspace(self._device, self._workspace_bytes)

            def enqueue() -> None:
                for call, own in zip(self._calls, scalars, strict=True):
                    call.enqueue(own, workspace)

            key = workspace, repr(scalars)  # `==` would take -0.0 for 0.0
            known, graph = self._captured
            if key != known:
                graph = driver.capture(enqueue)
                self._captured = key, graph
            for _ in range(steps):
                graph.launch()
