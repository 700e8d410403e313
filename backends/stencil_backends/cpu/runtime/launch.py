"""Pack a call for `runtime.c`, and make it."""

import ctypes
import itertools
import math
import struct
from array import array as Words
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from stencil_backends.build.team import Team
from stencil_backends.config.machine import local_ranks
from stencil_backends.contract.arrays import address, byte_bounds
from stencil_backends.contract.errors import ABANDONED
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array, Launch, Scalars
from stencil_backends.contract.layers import Layers
from stencil_backends.cpu import tiling
from stencil_backends.cpu.manifest import Manifest
from stencil_backends.cpu.runtime import moves
from stencil_backends.native.variants import dropped_write, element_strides

_NO_MEMORY, _GAVE_UP = -1, -2
_SCALARS = {"f": "d", "i": "q", "b": "?7x"}
"""How floats, integers and bools are packed."""


class Code(NamedTuple):
    """One variant of a kernel, loaded."""

    manifest: Manifest
    library: ctypes.CDLL
    sources: Mapping[str, str]


class Runtime:
    """The `Engine` of `native:cpu`."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        library.sd_run.restype = library.sd_run_chain.restype = ctypes.c_int64
        library.sd_run_chain.argtypes = ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64
        library.sd_touch.restype = None
        self._team = Team(library)

    @property
    def team(self) -> int:
        return self._team.size

    def explain_interrupt(self) -> None:
        """Python raises Ctrl-C as soon as a native call returns, before its result can be read."""
        if self.library.sd_take_gave_up():
            raise KeyboardInterrupt(ABANDONED) from None

    def touch(self, array: Array) -> None:
        """Let each thread be the first to write its share of a new array of zeros."""
        words = (*byte_bounds(array), self.team)
        self.library.sd_touch(*map(ctypes.c_int64, words))

    def refresh(self, array: Array, axes: str, layers: Layers) -> Launch:
        phases = moves.of_array("", array, axes, layers)
        return _Call(self, _Work(tiling.threads_for(moves.work(phases), self.team), phases))

    def chain(self, launches: Sequence[Launch]) -> "_Chain":
        return _Chain(self, [launch for launch in launches if isinstance(launch, _Call)])

    def bind(
        self,
        code: Code,
        arrays: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
    ) -> Launch:
        manifest, interface = code.manifest, code.manifest.interface
        points = sum(math.prod(box.domain) for box in boxes)
        threads = 1 if manifest.whole else tiling.threads_for(points * manifest.cost, self.team)
        work = _Work(threads, moves.of_call(interface, arrays, layers), code)
        solid = {use.name: use.dtype for use in interface.used_fields if use.axes == "IJK"}
        point_bytes = sum(np.dtype(dtype).itemsize for dtype in solid.values())
        tiles_are_final = not manifest.whole and not set(manifest.coupled) & set("IJ")
        if work.phases and len(boxes) == 1 and tiles_are_final:
            work.early, work.phases = moves.split_early(work.phases, boxes[0], list(solid))
        is_large = points * point_bytes * local_ranks() > tiling.STREAM_BYTES
        for box in boxes:
            cut = tiling.cut(manifest, box.domain, threads, point_bytes if work.early else 0)
            work.scratch_bytes = max(work.scratch_bytes, manifest.scratch_bytes(*cut.largest))
            arguments = list(_arguments(interface, arrays, box, is_large))
            work.tasks.append((arguments, _tiles(manifest.order, box, cut)))
        return _Call(self, work)


runtime_of = cache(Runtime)


def _address_of(function: "ctypes._NamedFuncPointer") -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _arguments(
    interface: Interface, arrays: Mapping[str, Array], box: Box, is_large: bool
) -> Iterator[int]:
    """The structure `arguments` of the generated code."""
    yield from box.domain
    for span in box.frame or ((0, box.domain[0]), (0, box.domain[1])):
        yield from span
    yield is_large
    origins = dict(box.origins)
    for use in interface.used_fields:
        array, origin = arrays[use.name], origins[use.name]
        strides = element_strides(use, array)
        first = sum(at * stride for at, stride in zip(origin, strides, strict=False))
        levels = array.shape[use.axes.index("K")] if "K" in use.axes else 1
        yield from (address(array) + first * array.itemsize, -origin[2], levels - origin[2])
        yield from strides


def _tiles(order: str, box: Box, cut: tiling.Tiling) -> list[int]:
    """The structure `sd_task`, after its first member."""
    counts, grains = ([own[order.index(a)] for a in "IJK"] for own in (cut.counts, cut.grains))
    return [*box.domain, *counts, *map("IJK".index, order), *grains]


@dataclass
class _Work:
    threads: int
    phases: moves.Phases
    code: Code | None = None
    early: list[moves.BoundMove] = field(default_factory=list)
    tasks: list[tuple[list[int], list[int]]] = field(default_factory=list)
    """Per box, the kernel's arguments and the tiles."""
    scratch_bytes: int = 0


class _Call:
    """The structure `sd_call`, and all that it points to but the arrays."""

    def __init__(self, runtime: Runtime, work: _Work) -> None:
        self.engine, self._work = runtime, work
        self.team = runtime.team if work.threads > 1 else 1
        self._run = runtime.library.sd_run
        self._tables: list[Words[int]] = []
        functions, scalars = [0, 0], ""
        if work.code:
            manifest, library, _ = work.code
            functions[0] = _address_of(library.kernel)
            if manifest.refresh == moves.copies(work.phases):
                functions[1] = _address_of(library.refresh)
            scalars = "".join(_SCALARS[s.dtype[0]] for s in manifest.interface.used_scalars)
        layout = struct.Struct(f"={scalars}")
        self.pack, self.scalar_bytes = layout.pack, layout.size
        tasks = [word for own, tiles in work.tasks for word in (self._table(own), *tiles)]
        phases = [phase for phase in work.phases if phase]
        _, *stops = itertools.accumulate(map(len, phases), initial=len(work.early))
        every = [word for one in itertools.chain(work.early, *phases) for word in one.words()]
        words = [*functions, work.threads, self.team, work.scratch_bytes]
        words += [len(work.tasks), self._table(tasks), len(work.early)]
        words += [len(phases), self._table(stops), self._table(every)]
        self.pointer = ctypes.c_void_p(self._table(words))

    def _table(self, words: list[int]) -> int:
        self._tables.append(Words("q", words))
        return self._tables[-1].buffer_info()[0]

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        try:
            fault = self._run(self.pointer, self.pack(*scalars))
        except KeyboardInterrupt:
            self.engine.explain_interrupt()
            raise
        if fault:
            raise self.failure(fault)

    def failure(self, fault: int) -> BaseException:
        if fault == _GAVE_UP:
            self.engine.library.sd_take_gave_up()
            return KeyboardInterrupt(ABANDONED)
        assert self._work.code is not None
        manifest = self._work.code.manifest
        name = manifest.interface.name
        if fault == _NO_MEMORY:
            return MemoryError(
                f"Stencil '{name}' needs {self._work.scratch_bytes:,} bytes per thread for its "
                "temporaries, which the system refused. Its results are incomplete."
            )
        return dropped_write(name, manifest.faults[fault - 1])


class _Chain:
    def __init__(self, runtime: Runtime, calls: list[_Call]) -> None:
        self._runtime, self._calls = runtime, calls
        self._run = runtime.library.sd_run_chain
        self._pointers = Words("q", (call.pointer.value or 0 for call in calls))
        sizes = (call.scalar_bytes for call in calls)
        self._offsets = Words("q", itertools.accumulate(sizes, initial=0))
        team = max((call.team for call in calls), default=1)
        tables = (table.buffer_info()[0] for table in (self._pointers, self._offsets))
        self._words = Words("q", (len(calls), team, *tables))
        self._chain = self._words.buffer_info()[0]
        self._packed: tuple[Sequence[Scalars] | None, bytes] = None, b""

    def __call__(self, scalars: Sequence[Scalars], steps: int, /) -> None:
        known, packed = self._packed
        if scalars is not known:  # a tuple of tuples cannot have changed
            packed = b"".join([c.pack(*own) for c, own in zip(self._calls, scalars, strict=True)])
            self._packed = scalars if isinstance(scalars, tuple) else None, packed
        while steps:
            try:
                steps = self._run(self._chain, packed, steps)
            except KeyboardInterrupt:
                self._runtime.explain_interrupt()
                raise
            if steps < 0:
                culprit, fault = divmod(~steps, 1 << 32)
                raise self._calls[culprit].failure(fault + _GAVE_UP)
