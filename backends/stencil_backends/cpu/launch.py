"""Pack a call for `runtime.c`, and make it."""

import ctypes
import itertools
import math
import os
import struct
from array import array as Words
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from stencil_backends.build.machine import local_ranks, usable_cores
from stencil_backends.cpu import tiling
from stencil_backends.cpu.manifest import Manifest
from stencil_backends.cpu.variant import Copy
from stencil_backends.geometry import Box, Triple
from stencil_backends.interface import Interface
from stencil_backends.kernel import Array, Launch, Scalars
from stencil_backends.layers import Layers, Move, spatial_view
from stencil_backends.overlap import address
from stencil_backends.variants import dropped_write, element_strides

_NO_MEMORY = -1
_MOVE_COST = 4
"""Of one element of a layer, in additions."""


class Code(NamedTuple):
    """One variant of a kernel, loaded."""

    manifest: Manifest
    library: ctypes.CDLL
    sources: Mapping[str, str]


class Runtime:
    """The `Engine` of `native:cpu`."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        library.sd_run.restype = library.sd_max_threads.restype = ctypes.c_int64
        library.sd_run_chain.restype = library.sd_end_threads.restype = None
        os.register_at_fork(before=library.sd_end_threads)

    @property
    def team(self) -> int:
        """OpenMP's count of threads if the user set one, or else this process's share of cores."""
        threads: int = self.library.sd_max_threads()
        return threads if "OMP_NUM_THREADS" in os.environ else min(threads, usable_cores())

    def refresh(self, array: Array, axes: str, layers: Layers) -> Launch:
        phases = [[move for _, move in phase] for phase in _phases([(array, axes, layers)])]
        threads = tiling.threads_for(_layer_work(phases), self.team)
        call = _Call(self, None, threads)
        call.finish(call.moves([], phases))
        return call

    def chain(self, launches: Sequence[Launch]) -> "_Chain":
        return _Chain(self, [launch for launch in launches if isinstance(launch, _Call)])

    def bind(
        self,
        code: Code,
        arrays: Mapping[str, Array],
        boxes: Sequence[Box],
        layers: Mapping[str, Layers],
    ) -> Launch:
        manifest = code.manifest
        interface = manifest.interface
        points = sum(math.prod(box.domain) for box in boxes)
        threads = 1 if manifest.whole else tiling.threads_for(points * manifest.cost, self.team)
        named = _phases(_refreshed(interface, arrays, layers))
        early = _take_early(manifest, arrays, boxes, named)
        point_bytes = sum(
            np.dtype(field.dtype).itemsize for field in interface.used_fields if field.axes == "IJK"
        )
        is_large = points * point_bytes * local_ranks() > tiling.STREAM_BYTES
        call = _Call(self, manifest, threads)
        tasks = []
        for box in boxes:
            cut = tiling.cut(manifest, box.domain, threads, point_bytes if early else 0)
            call.scratch_bytes = max(call.scratch_bytes, manifest.scratch_bytes(*cut.largest))
            by_axis = [manifest.order.index(axis) for axis in "IJK"]
            tasks += [call.keep(_arguments(interface, arrays, box, is_large)), *box.domain]
            tasks += [cut.counts[n] for n in by_axis]
            tasks += ["IJK".index(axis) for axis in manifest.order]
            tasks += [cut.grains[n] for n in by_axis]
        moves = call.moves(early, [[move for _, move in phase] for phase in named])
        refresh = _address_of(code.library.refresh) if manifest.refresh == _copies(named) else 0
        call.finish(moves, _address_of(code.library.kernel), refresh, len(boxes), call.keep(tasks))
        return call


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
    for field in interface.used_fields:
        array, origin = arrays[field.name], origins[field.name]
        strides = element_strides(field, array)
        first = sum(at * stride for at, stride in zip(origin, strides, strict=False))
        levels = array.shape[field.axes.index("K")] if "K" in field.axes else 1
        yield from (address(array) + first * array.itemsize, -origin[2], levels - origin[2])
        yield from strides


class _Move(NamedTuple):
    """The structure `sd_move`."""

    target: int
    source: int
    addend: "np.ndarray | None"
    size: Triple
    strides: Triple
    dtype: np.dtype
    sign: int
    axes: Triple
    start: Triple = (0, 0, 0)

    def words(self) -> list[int]:
        addend, addend_strides = 0, [0, 0, 0]
        if self.addend is not None:
            addend = address(self.addend)
            addend_strides = [stride // self.addend.itemsize for stride in self.addend.strides]
        words = [self.target, self.source, addend, *self.size, *self.strides, *addend_strides]
        words += [self.dtype.itemsize, self.dtype.kind == "f", self.sign]
        return [*words, *self.axes, *self.start]


_Phases = list[list[tuple[tuple[int, Move], _Move]]]
"""Each move with the number of its array and the description that it came from."""


def _refreshed(
    interface: Interface, arrays: Mapping[str, Array], layers: Mapping[str, Layers]
) -> list[tuple[Array, str, Layers]]:
    """One entry per used field. An array that is passed twice is refreshed once."""
    seen = set()
    refreshed = []
    for field in interface.used_fields:
        array, own = arrays[field.name], layers.get(field.name, ())
        key = address(array), array.strides, id(own)
        refreshed.append((array, field.axes, () if key in seen else own))
        seen.add(key)
    return refreshed


def _phases(refreshed: Sequence[tuple[Array, str, Layers]]) -> _Phases:
    """The phases of all arrays side by side."""
    phases: _Phases = [[] for _ in range(max((len(r[2]) for r in refreshed), default=0))]
    for number, (array, axes, layers) in enumerate(refreshed):
        for phase, moves in zip(phases, layers, strict=False):
            for move in moves:
                phase += (((number, move), one) for one in _moves(array, axes, move))
    return phases


def _moves(array: Array, axes: str, move: Move) -> Iterator[_Move]:
    """One per component of the data dimensions."""
    view = spatial_view(array, axes)
    a, b, c = sorted(range(3), key=lambda n: (view.shape[n] > 1, -abs(view.strides[n])))
    size = move.size[a], move.size[b], move.size[c]
    strides = [stride // view.itemsize for stride in view.strides]
    addend = move.addend
    if addend is not None:
        addend = np.broadcast_to(addend, move.size).transpose(a, b, c)
    for component in itertools.product(*map(range, view.shape[3:])):
        target, source = (
            address(view) + sum(map(int.__mul__, map(int, (*start, *component)), view.strides))
            for start in (move.target, move.source)
        )
        along = strides[a], strides[b], strides[c]
        yield _Move(target, source, addend, size, along, view.dtype, move.sign, (a, b, c))


def copies(
    interface: Interface, arrays: Mapping[str, Array], layers: Mapping[str, Layers]
) -> tuple[Copy | None, ...]:
    """The refresh of a static stencil, as `Fixed` holds it."""
    return _copies(_phases(_refreshed(interface, arrays, layers)))


def _copies(phases: _Phases) -> tuple[Copy | None, ...]:
    return tuple(
        Copy(move.size, move.strides, move.dtype.itemsize) if move.addend is None else None
        for phase in phases
        for _, move in phase
    )


def _take_early(
    manifest: Manifest, arrays: Mapping[str, Array], boxes: Sequence[Box], phases: _Phases
) -> list[_Move]:
    """Take out of the first phase the copies that each tile can do for its own points.

    Those are copies out of the box, into layers that no tile reads.
    """
    if len(boxes) != 1 or not phases or manifest.whole or set(manifest.coupled) & set("IJ"):
        return []
    origins, domain = dict(boxes[0].origins), boxes[0].domain
    early, late = [], []
    for (number, move), packed in phases[0]:
        field = manifest.interface.used_fields[number]
        source, target = (
            [at - origin for at, origin in zip(start, origins[field.name], strict=True)]
            for start in (move.source, move.target)
        )
        spans = list(zip(source, target, move.size, domain, strict=True))
        if (
            move.addend is None
            and field.axes == "IJK"
            and all(at >= 0 and at + size <= length for at, _, size, length in spans)
            and any(at + size <= 0 or at >= length for _, at, size, length in spans[:2])
        ):
            a, b, c = (source[axis] for axis in packed.axes)
            early.append(packed._replace(start=(a, b, c)))
        else:
            late.append(((number, move), packed))
    phases[0] = late
    return early


def _layer_work(phases: Iterable[Iterable[_Move]]) -> int:
    return _MOVE_COST * sum(math.prod(move.size) for phase in phases for move in phase)


class _Call:
    """The structure `sd_call`, and all that it points to but the arrays."""

    __slots__ = (
        *("_kept", "_run", "engine", "manifest", "pack", "pointer", "scalar_bytes"),
        *("scratch_bytes", "team", "threads"),
    )

    def __init__(self, runtime: Runtime, manifest: Manifest | None, threads: int) -> None:
        self.engine, self.manifest, self.threads = runtime, manifest, threads
        self.team = runtime.team if threads > 1 else 1
        self.scratch_bytes = 0
        self._kept: list[object] = []
        self._run = runtime.library.sd_run
        scalars = manifest.interface.used_scalars if manifest else ()
        layout = struct.Struct(
            "=" + "".join({"f": "d", "i": "q", "b": "?7x"}[s.dtype[0]] for s in scalars)
        )
        self.pack, self.scalar_bytes = layout.pack, layout.size

    def keep(self, words: Iterable[int]) -> int:
        self._kept.append(packed := Words("q", words))
        return packed.buffer_info()[0]

    def moves(self, early: list[_Move], phases: list[list[_Move]]) -> list[int]:
        """The last four members of the structure."""
        phases = [phase for phase in phases if phase]
        every = [*early, *itertools.chain(*phases)]
        self._kept += [move.addend for move in every]
        stops = list(itertools.accumulate(map(len, phases), initial=len(early)))[1:]
        words = self.keep(word for move in every for word in move.words())
        return [len(early), len(phases), self.keep(stops), words]

    def finish(
        self, moves: list[int], kernel: int = 0, refresh: int = 0, tasks: int = 0, task: int = 0
    ) -> None:
        words = [kernel, refresh, self.threads, self.team, self.scratch_bytes, tasks, task, *moves]
        self.pointer = ctypes.c_void_p(self.keep(words))

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        if fault := self._run(self.pointer, self.pack(*scalars)):
            raise self.failure(fault)

    def failure(self, fault: int) -> Exception:
        assert self.manifest is not None
        name = self.manifest.interface.name
        if fault == _NO_MEMORY:
            return MemoryError(
                f"Stencil '{name}' needs {self.scratch_bytes:,} bytes per thread for its "
                "temporaries, which the system refused. Its results are incomplete."
            )
        return dropped_write(name, self.manifest.faults[fault - 1])


class _Chain:
    def __init__(self, runtime: Runtime, calls: list[_Call]) -> None:
        self._calls = calls
        self._run = runtime.library.sd_run_chain
        self._pointers = Words("q", (call.pointer.value or 0 for call in calls))
        sizes = (call.scalar_bytes for call in calls)
        self._offsets = Words("q", itertools.accumulate(sizes, initial=0))
        team = max((call.team for call in calls), default=1)
        tables = (table.buffer_info()[0] for table in (self._pointers, self._offsets))
        self._chain = (ctypes.c_int64 * 4)(len(calls), team, *tables)
        self._packed: tuple[Sequence[Scalars] | None, bytes] = None, b""

    def __call__(self, scalars: Sequence[Scalars], steps: int, /) -> None:
        known, packed = self._packed
        if scalars is not known:  # a tuple of tuples cannot have changed
            packed = b"".join([c.pack(*own) for c, own in zip(self._calls, scalars, strict=True)])
            self._packed = scalars if isinstance(scalars, tuple) else None, packed
        while steps:
            progress = _Progress()
            self._run(self._chain, packed, ctypes.c_int64(steps), progress)
            if progress[1]:
                raise self._calls[progress[2]].failure(progress[1])
            steps = progress[0]


_Progress = ctypes.c_int64 * 4
