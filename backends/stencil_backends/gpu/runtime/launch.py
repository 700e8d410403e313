"""The engine of `native:gpu`: packs a call for its kernels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from stencil_backends.contract.arrays import address
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Chain, Halos, Launch, Member, Workload
from stencil_backends.contract.layers import NO_WALL_VALUES, Layers, WallValues
from stencil_backends.contract.reckoning import Finish, Loop, Reduce, ReduceAlong
from stencil_backends.gpu.limits import Limits
from stencil_backends.gpu.lineup import Lineup, Param
from stencil_backends.gpu.runtime import driver, refresh
from stencil_backends.gpu.runtime.commands import (
    FAULT_BYTES,
    Command,
    Graph,
    QueuedLaunch,
    integers,
)
from stencil_backends.native.addresses import box_addresses
from stencil_backends.native.job import Manifest

_MOST_WALLS = 6


class GpuRuntime:
    """The `Engine` of one GPU."""

    def __init__(self, device: int, refresh_cubin: bytes, limits: Limits) -> None:
        self.device, self._limits = device, limits
        with driver.selected(device):
            self._module = driver.load(refresh_cubin)
            self._refresh = self._module.get_function("refresh")

    def load(self, cubin: bytes) -> Any:
        with driver.selected(self.device):
            return driver.load(cubin)

    def refresh(self, array: Array, axes: str, layers: Layers, walls: WallValues) -> Launch:
        wide = "float64" if array.dtype.kind == "f" else "int64"
        launch = QueuedLaunch(self, self.device, [wide] * len(walls.scalars))
        with driver.selected(self.device):
            self._add_refresh(launch, [(array, axes, layers)], walls)
        return launch

    def exchange(self, halos: Halos) -> None:
        """A graph cannot wait for MPI."""

    def reckons(self, op: Finish | Loop | None = None) -> bool:
        """The host decides whether a loop repeats, and a graph cannot wait for MPI."""
        return op is None or (isinstance(op, Finish) and op.reductions[0].partners is None)

    def reduction(self, op: Reduce | ReduceAlong, arrays: Sequence[Array]) -> Launch | None:
        from stencil_backends.gpu.runtime.reckonings import MOST_DIMS, ReductionLaunch

        if isinstance(op, ReduceAlong) or arrays[0].ndim > MOST_DIMS:
            return None
        with driver.selected(self.device):
            launch, kernel = (
                ReductionLaunch(self, self.device, op),
                self._module.get_function("reduce"),
            )
            for box in op.terms.boxes:
                launch.add(kernel, [each[box] for each in op.terms.arrays(arrays)], self._limits)
        return launch

    def chain(self, members: Sequence[Member]) -> Chain:
        if all(isinstance(member.work, QueuedLaunch) for member in members):
            return Graph(self.device, members)
        from stencil_backends.gpu.runtime.reckonings import ReckoningGraph

        with driver.selected(self.device):
            return ReckoningGraph(self.device, members, self._module)

    def bind(self, manifest: Manifest[Lineup], module: Any, work: Workload) -> Launch:
        interface, lineup = manifest.interface, manifest.details
        launch = QueuedLaunch(
            self, self.device, [s.dtype for s in interface.used_scalars], manifest
        )
        with driver.selected(self.device):
            kernels = {f.name: module.get_function(f.name) for f in lineup.functions}
            for constant, symbol in lineup.constants.items():
                array, target = work.arrays[constant.name], module.get_global_var(symbol)
                launch.copies.append((target, address(array), constant.elements * array.itemsize))
            for box in work.boxes:
                places, size = lineup.scratch.places(box.domain)
                if size or manifest.faults:
                    launch.workspace_bytes = max(launch.workspace_bytes, FAULT_BYTES + size)
                launch.commands += _commands(manifest, kernels, work.arrays, box, places)
            self._add_refresh(launch, _refreshed(interface, work), NO_WALL_VALUES)
        launch.kept.append(module)
        return launch

    def _add_refresh(
        self,
        launch: QueuedLaunch,
        refreshed: Sequence[tuple[Array, str, Layers]],
        walls: WallValues,
    ) -> None:
        launch.kept += [layers for _, _, layers in refreshed]  # the tables point to their addends
        for table in refresh.tables(refreshed, self._limits, walls):
            launch.kept.append(memory := driver.upload(table.words))
            words = memory.ptr, table.pieces, memory.ptr + table.terms_at
            scalars = [(len(words) + n, n) for n in range(len(walls.scalars))]
            arguments = integers([*words, *[0] * _MOST_WALLS])
            launch.commands.append(
                Command(self._refresh, table.grid, table.block, arguments, scalars)
            )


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
) -> Iterator[Command]:
    fields = _field_words(manifest.interface, arrays, box)
    scalars = {Param("scalar", s.name): n for n, s in enumerate(manifest.interface.used_scalars)}
    scratch = {Param("fault"): 0} | {
        Param("scratch", name): FAULT_BYTES + places[slot]
        for name, slot in manifest.details.scratch.slot_of.items()
    }
    for function, grid, block, words in manifest.details.launches(box):
        known, parameters = words | fields, function.parameters
        yield Command(
            kernels[function.name],
            grid,
            block,
            integers(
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
