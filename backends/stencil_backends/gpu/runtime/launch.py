"""The engine of `native:gpu` and `native:opencl`: packs a call for its kernels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from stencil_backends.contract.arrays import address
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Chain, Halos, Launch, Member, Workload
from stencil_backends.contract.layers import NO_WALL_VALUES, Layers, WallValues
from stencil_backends.contract.reckoning import Finish, Loop, Reduce, ReduceAlong
from stencil_backends.gpu.limits import Limits
from stencil_backends.gpu.lineup import Lineup, Param
from stencil_backends.gpu.runtime import refresh
from stencil_backends.gpu.runtime.commands import FAULT_BYTES, Graph, QueuedLaunch
from stencil_backends.gpu.runtime.driver import (
    Argument,
    Command,
    Driver,
    Given,
    InWorkspace,
    Pointer,
    Shape,
)
from stencil_backends.native.addresses import box_addresses
from stencil_backends.native.job import Manifest

if TYPE_CHECKING:
    from stencil_backends.reductions.partials import Partial


class GpuRuntime:
    """The `Engine` of one device."""

    def __init__(self, driver: Driver, shared: bytes, limits: Limits) -> None:
        """`shared` is the code of the kernels that all stencils share."""
        self._driver, self._limits, self._selected = driver, limits, driver.device.selected
        self._module = self.load(shared)

    def load(self, binary: bytes) -> Any:
        with self._selected():
            return self._driver.load(binary)

    def refresh(self, array: Array, axes: str, layers: Layers, walls: WallValues) -> Launch:
        wide = "float64" if array.dtype.kind == "f" else "int64"
        launch = QueuedLaunch(self, self._driver, [wide] * len(walls.scalars))
        with self._selected():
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
        with self._selected():
            launch = ReductionLaunch(self, self._driver, op.terms.name, op.kind is float)
            launch.op = op
            for box in op.terms.boxes:
                boxes = [each[box] for each in op.terms.arrays(arrays)]
                launch.add(self._module, boxes, self._limits)
        return launch

    def partial(self, name: str, boxes: Sequence[Array]) -> "Partial | None":
        """The reduction of one box, or of the products of two. It is waited for."""
        from stencil_backends.gpu.runtime.reckonings import MOST_DIMS, partial_of

        if boxes[0].ndim > MOST_DIMS:
            return None
        with self._selected():
            return partial_of(self, self._driver, self._module, self._limits, name, boxes)

    def chain(self, members: Sequence[Member]) -> Chain:
        if all(isinstance(member.work, QueuedLaunch) for member in members):
            return Graph(self._driver, members)
        from stencil_backends.gpu.runtime.reckonings import ReckoningGraph

        with self._selected():
            return ReckoningGraph(self._driver, members, self._module)

    def bind(self, manifest: Manifest[Lineup], module: Any, work: Workload) -> Launch:
        interface, lineup, driver = manifest.interface, manifest.details, self._driver
        launch = QueuedLaunch(self, driver, [s.dtype for s in interface.used_scalars], manifest)
        with self._selected():
            for constant, symbol in lineup.constants.items():  # they may change between calls
                array = work.arrays[constant.name]
                size = constant.elements * array.itemsize
                launch.commands.append(driver.to_constant(module, symbol, address(array), size))
            for box in work.boxes:
                places, size = lineup.scratch.places(box.domain)
                if size or manifest.faults:
                    launch.workspace_bytes = max(launch.workspace_bytes, FAULT_BYTES + size)
                launch.commands += self._commands(manifest, module, work.arrays, box, places)
            self._add_refresh(launch, _refreshed(interface, work), NO_WALL_VALUES)
        launch.kept.append(module)
        return launch

    def _commands(
        self,
        manifest: Manifest[Lineup],
        module: Any,
        arrays: Mapping[str, Array],
        box: Box,
        places: Sequence[int],
    ) -> Iterator[Command]:
        interface, lineup = manifest.interface, manifest.details
        known = _field_arguments(interface, arrays, box) | {Param("fault"): InWorkspace(0)}
        known |= {Param("scalar", s.name): Given(n) for n, s in enumerate(interface.used_scalars)}
        for name, slot in lineup.scratch.slot_of.items():
            known[Param("scratch", name)] = InWorkspace(FAULT_BYTES + places[slot])
        for function, grid, block, words in lineup.launches(box):
            arguments = [words[n] if n in words else known[n] for n in function.parameters]
            shape = Shape(grid, block, function.shared_bytes(block, box.domain[2]))
            yield self._driver.command(module, function.name, shape, arguments)

    def _add_refresh(
        self,
        launch: QueuedLaunch,
        refreshed: Sequence[tuple[Array, str, Layers]],
        walls: WallValues,
    ) -> None:
        launch.kept += [layers for _, _, layers in refreshed]  # the tables point to their addends
        for rows in refresh.rounds(refreshed, walls):
            own = self._driver, self._module, self._limits, launch.kept
            launch.commands += refresh.commands(rows, len(walls.scalars), *own)


def _refreshed(interface: Interface, work: Workload) -> list[tuple[Array, str, Layers]]:
    """An array that is passed twice is refreshed once."""
    distinct = {
        (address(array), array.strides): (array, field.axes, work.layers[field.name])
        for field in interface.used_fields
        for array in [work.arrays[field.name]]
        if work.layers.get(field.name)
    }
    return list(distinct.values())


def _field_arguments(
    interface: Interface, arrays: Mapping[str, Array], box: Box
) -> dict[Param, Argument]:
    words: dict[Param, Argument] = {}
    for name, own in box_addresses(interface, arrays, box).items():
        words |= {Param("field", name): Pointer(own.first), Param("origin", name): own.element}
        words |= {Param("limit", name, n): level for n, level in enumerate(own.levels)}
        words |= {Param("stride", name, n): stride for n, stride in enumerate(own.strides)}
    return words
