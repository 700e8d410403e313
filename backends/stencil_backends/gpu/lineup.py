"""The kernels of one variant of a stencil, and their launches for a box."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stencil_backends.compiler.flat import Interval
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import Box, Span, Triple
from stencil_backends.contract.zones import Area, Clip, Zone, evaluate, evaluate_clips, hull
from stencil_backends.gpu.limits import Limits, Resources, block_for, fold
from stencil_backends.gpu.scratch import Scratch
from stencil_backends.native.variant import ConstantArray

_COLUMN_THREADS = 128
"""There are few columns, and small blocks spread them over more multiprocessors."""


class Param(NamedTuple):
    """A parameter of a kernel. All but the scalars are 64-bit integers or addresses."""

    kind: Literal[
        "levels",  # of the box
        "range",  # start (0) or stop (1) of this launch along the axis `name`
        "zone",  # side `number` (I start, I stop, J start, J stop) of the zone numbered `name`
        "field",  # the address of the box's first point
        "origin",  # the same for a field in constant memory, as an index
        "stride",  # of a field, along I, J, K or a data dimension
        "limit",  # a field's first level (0), or one past its last (1)
        "scratch",  # the address of the box's first point in a temporary
        "scratch_stride",  # of all temporaries that have the axes `name`
        "scalar",
        "fault",  # the address at which a dropped write is reported
    ]
    name: str = ""
    number: int = 0


@dataclass(frozen=True)
class DeviceKernel:
    """One kernel."""

    name: str
    columns: bool
    zones: tuple[int, ...]
    intervals: tuple[Interval, ...]
    parameters: tuple[Param, ...] = ()
    block: Triple | None = None
    """`None` if it is chosen for each box."""
    level_bytes: int = 0
    """The shared memory that each thread needs for each level."""

    def shared_bytes(self, block: Triple, levels: int) -> int:
        return self.level_bytes * math.prod(block) * levels


class Batch(NamedTuple):
    """Kernels that are launched in turn: once, or for each level of a sweep."""

    functions: tuple[DeviceKernel, ...]
    sweep: ir.Order = ir.Order.PARALLEL


class Placed(NamedTuple):
    """A kernel's launch on some of a box's points."""

    function: DeviceKernel
    grid: Triple
    block: Triple
    words: dict[Param, int]
    """The parameters that follow from the box."""


@dataclass(frozen=True)
class Lineup:
    order: str
    limits: Limits
    threads: int
    """The most in a block."""
    runs: tuple[Batch, ...]
    clips: tuple[Clip, ...]
    zones: tuple[Zone, ...]
    scratch: Scratch
    constants: Mapping[ConstantArray, str]
    """The symbol of each array in constant memory."""
    resources: Mapping[str, Resources] = field(default_factory=dict)
    """By kernel, once they are compiled."""

    @property
    def functions(self) -> Iterator[DeviceKernel]:
        return (function for run in self.runs for function in run.functions)

    def holds(self, levels: int) -> bool:
        """Whether columns of so many levels fit in shared memory."""
        return all(
            own.level_bytes * levels <= self.limits.column_bytes(self.most_threads(own))
            for own in self.functions
        )

    def most_threads(self, function: DeviceKernel) -> int:
        if function.block:
            return math.prod(function.block)
        columns = self.limits.warp if function.level_bytes else _COLUMN_THREADS
        return min(self.threads, columns) if function.columns else self.threads

    def launches(self, box: Box) -> Iterator[Placed]:
        """All that it takes to compute `box`, in order."""
        whole = (0, box.domain[0]), (0, box.domain[1])
        clipped = evaluate_clips(self.clips, whole, box.frame or whole)
        areas = [evaluate(zone, clipped) for zone in self.zones]
        words = self._box_words(box.domain, areas)
        for run in self.runs:
            intervals = [_levels(each, box.domain[2]) for each in run.functions[0].intervals]
            if not (spans := [span for span in intervals if span[0] < span[1]]):
                continue
            sweep = [hull(spans)]
            if run.sweep is not ir.Order.PARALLEL:
                sweep = [(k, k + 1) for k in range(*sweep[0])[:: run.sweep]]
            for levels in sweep:
                for function in run.functions:
                    if own := [area for number in function.zones if (area := areas[number])]:
                        i, j = (hull(area[n] for area in own) for n in (0, 1))
                        yield from self._placed(function, {"I": i, "J": j, "K": levels}, words)

    def thread_axes(self, function: DeviceKernel) -> str:
        """The axes along which threads count as x, y and z."""
        return self.order[::-1].replace("K", "") if function.columns else self.order[::-1]

    def _placed(
        self, function: DeviceKernel, spans: dict[str, Span], words: dict[Param, int]
    ) -> Iterator[Placed]:
        axes = self.thread_axes(function)
        along = [*(spans[axis] for axis in axes), (0, 1)][:3]
        lengths = [stop - start for start, stop in along]
        block = function.block or block_for(self.most_threads(function), lengths, self.limits)
        for part, grid in fold(along, block, self.limits):
            ranges = {
                Param("range", axis, end): span[end]
                for axis, span in zip(axes, part, strict=False)
                for end in (0, 1)
            }
            yield Placed(function, grid, block, words | ranges)

    def _box_words(self, domain: Triple, areas: list[Area | None]) -> dict[Param, int]:
        words = {Param("levels"): domain[2]}
        for number, area in enumerate(areas):
            sides = (*area[0], *area[1]) if area else (0, 0, 0, 0)
            words |= {Param("zone", str(number), n): side for n, side in enumerate(sides)}
        for axes in {slot.axes for slot in self.scratch.slots}:
            strides = self.scratch.strides(axes, domain)
            words |= {Param("scratch_stride", axes, n): stride for n, stride in enumerate(strides)}
        return words


def _levels(interval: Interval, count: int) -> Span:
    start, stop = interval.start.within((0, count)), interval.stop.within((0, count))
    return (max(start, 0), min(stop, count)) if interval.clipped else (start, stop)
