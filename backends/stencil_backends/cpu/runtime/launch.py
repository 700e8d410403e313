"""Fill the structures of `runtime.c` for a call, and make it."""

import ctypes
import itertools
import math
import struct
from array import array as Words
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stencil_backends.build.team import Team
from stencil_backends.config.machine import local_ranks
from stencil_backends.contract.arrays import byte_bounds
from stencil_backends.contract.errors import ABANDONED
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.kernel import Array, Chain, Launch, Scalars, Workload
from stencil_backends.contract.layers import Layers
from stencil_backends.cpu import tiling
from stencil_backends.cpu.footprint import Footprint
from stencil_backends.cpu.runtime import moves
from stencil_backends.cpu.runtime.structs import arguments_for, sd_call, sd_chain, sd_task
from stencil_backends.native.job import Manifest

_NO_MEMORY, _GAVE_UP = -1, -2
_SCALARS = {"f": "d", "i": "q", "b": "?7x"}
"""How floats, integers and bools are packed."""


class _TiledBox(NamedTuple):
    box: Box
    arguments: list[int]
    tiling: tiling.Tiling


class _TeamWork(NamedTuple):
    """What a team does: the tiles, each followed by its `early` moves, and then the phases."""

    threads: int
    phases: moves.Phases
    early: Sequence[moves.BoundMove] = ()
    manifest: Manifest[Footprint] | None = None
    library: ctypes.CDLL | None = None
    boxes: Sequence[_TiledBox] = ()

    @property
    def scratch_bytes(self) -> int:
        if self.manifest is None:
            return 0
        sizes = (self.manifest.details.scratch_bytes(*box.tiling.largest) for box in self.boxes)
        return max(sizes, default=0)


class CpuRuntime:
    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        library.sd_run.restype = library.sd_run_chain.restype = ctypes.c_int64
        library.sd_touch.restype = None
        self._team = Team(library)

    @property
    def team(self) -> int:
        return self._team.size

    def touch(self, array: Array) -> None:
        """Let each thread be the first to write its share of a new array of zeros."""
        self.library.sd_touch(*map(ctypes.c_int64, (*byte_bounds(array), self.team)))

    def load(self, library: ctypes.CDLL) -> ctypes.CDLL:
        return library

    def refresh(self, array: Array, axes: str, layers: Layers) -> Launch:
        phases = moves.of_array("", array, axes, layers)
        call = _TeamCall(_TeamWork(tiling.threads_for(moves.work(phases), self.team), phases))
        return _TeamLaunch(self, [call])

    def chain(self, launches: Sequence[Launch]) -> Chain:
        own = (launch for launch in launches if isinstance(launch, _TeamLaunch))
        return _TeamLaunch(self, [call for launch in own for call in launch.calls]).repeat

    def bind(self, manifest: Manifest[Footprint], library: ctypes.CDLL, work: Workload) -> Launch:
        footprint, interface = manifest.details, manifest.interface
        arrays, boxes = work.arrays, work.boxes
        points = sum(math.prod(box.domain) for box in boxes)
        threads = 1 if footprint.whole else tiling.threads_for(points * footprint.cost, self.team)
        solid = {use.name: use.dtype for use in interface.used_fields if use.axes == "IJK"}
        point_bytes = sum(np.dtype(dtype).itemsize for dtype in solid.values())
        is_large = points * point_bytes * local_ranks() > tiling.STREAM_BYTES
        early, phases = list[moves.BoundMove](), moves.of_call(interface, work)
        tiles_are_final = not footprint.whole and not set(footprint.coupled) & set("IJ")
        if phases and len(boxes) == 1 and tiles_are_final:
            early, phases = moves.split_early(phases, boxes[0], list(solid))
        tiled = [
            _TiledBox(
                box,
                arguments_for(interface, arrays, box, is_large),
                tiling.cut(footprint, box.domain, threads, point_bytes if early else 0),
            )
            for box in boxes
        ]
        call = _TeamCall(_TeamWork(threads, phases, early, manifest, library, tiled))
        return _TeamLaunch(self, [call])


class _Tables(list["Words[int]"]):
    """Keeps alive what structures point to."""

    def address(self, words: Iterable[int]) -> int:
        self.append(Words("q", words))
        return self[-1].buffer_info()[0]


def _call_words(work: _TeamWork, tables: _Tables) -> list[int]:
    kernel = refresh = 0
    tasks: list[int] = []
    if work.manifest and work.library:
        kernel = _address_of(work.library.kernel)
        if work.manifest.details.refresh == moves.copies(work.phases):
            refresh = _address_of(work.library.refresh)
        for box in work.boxes:
            tasks += _task_words(box, work.manifest.details.order, tables)
    phases = [phase for phase in work.phases if phase]
    _, *stops = itertools.accumulate(map(len, phases), initial=len(work.early))
    return sd_call(
        kernel=kernel,
        refresh=refresh,
        threads=work.threads,
        scratch_bytes=work.scratch_bytes,
        tasks=len(work.boxes),
        task=tables.address(tasks),
        early_moves=len(work.early),
        phases=len(phases),
        phase_stop=tables.address(stops),
        move=tables.address(w for one in itertools.chain(work.early, *phases) for w in one.words()),
    )


def _task_words(tiled: _TiledBox, order: str, tables: _Tables) -> list[int]:
    return sd_task(
        arguments=tables.address(tiled.arguments),
        size=tiled.box.domain,
        count=[tiled.tiling.counts[order.index(axis)] for axis in "IJK"],
        axis=["IJK".index(axis) for axis in order],
        grain=[tiled.tiling.grains[order.index(axis)] for axis in "IJK"],
    )


def _address_of(function: "ctypes._NamedFuncPointer") -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _TeamCall:
    """An `sd_call`, and all that it points to but the arrays."""

    def __init__(self, work: _TeamWork) -> None:
        self.work, self._tables = work, _Tables()
        self.address = self._tables.address(_call_words(work, self._tables))
        scalars = work.manifest.interface.used_scalars if work.manifest else ()
        self.formats = "".join(_SCALARS[scalar.dtype[0]] for scalar in scalars)

    def failure(self, fault: int) -> Exception:
        manifest = self.work.manifest
        assert manifest is not None
        if fault == _NO_MEMORY:
            return MemoryError(
                f"Stencil '{manifest.interface.name}' needs {self.work.scratch_bytes:,} bytes per "
                "thread for its temporaries, which the system refused. Its results are incomplete."
            )
        return manifest.dropped_write(fault)


class _TeamLaunch:
    """An `sd_chain`: calls that one team makes in turn."""

    def __init__(self, runtime: CpuRuntime, calls: Sequence[_TeamCall]) -> None:
        self.engine, self.calls = runtime, calls
        self._run, self._tables = runtime.library.sd_run, _Tables()
        self._pack = struct.Struct("=" + "".join(call.formats for call in calls)).pack
        sizes = (struct.calcsize(f"={call.formats}") for call in calls)
        words = sd_chain(
            calls=len(calls),
            team=runtime.team if any(call.work.threads > 1 for call in calls) else 1,
            call=self._tables.address(call.address for call in calls),
            scalars_at=self._tables.address(itertools.accumulate(sizes, initial=0)),
        )
        self._chain = ctypes.c_void_p(self._tables.address(words))
        self._packed: tuple[Scalars | None, bytes] = None, b""

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        try:
            result = self._run(self._chain, self._pack(*scalars))
        except KeyboardInterrupt:
            self._explain_interrupt()
            raise
        if result:
            self._fail(result)

    def repeat(self, scalars: Scalars, steps: int, /) -> None:
        known, packed = self._packed
        if scalars is not known:
            self._packed = known, packed = scalars, self._pack(*scalars)
        try:
            if steps == 1:
                steps = self._run(self._chain, packed)
            while steps > 0:
                steps = self.engine.library.sd_run_chain(self._chain, packed, ctypes.c_int64(steps))
        except KeyboardInterrupt:
            self._explain_interrupt()
            raise
        if steps:
            self._fail(steps)

    def _explain_interrupt(self) -> None:
        """Python raises Ctrl-C as soon as a native call returns, before its result can be read."""
        if self.engine.library.sd_take_gave_up():
            raise KeyboardInterrupt(ABANDONED) from None

    def _fail(self, result: int) -> None:
        culprit, code = divmod(~result, 1 << 32)
        if (fault := code + _GAVE_UP) == _GAVE_UP:
            self.engine.library.sd_take_gave_up()
            raise KeyboardInterrupt(ABANDONED)
        raise self.calls[culprit].failure(fault)
