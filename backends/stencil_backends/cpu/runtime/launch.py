"""Bind calls to arrays, and make them, one at a time or as a chain."""

import ctypes
import itertools
import math
import struct
from collections.abc import Sequence

import numpy as np

from stencil_backends.build.team import Team
from stencil_backends.config.machine import caches
from stencil_backends.contract.arrays import byte_bounds
from stencil_backends.contract.errors import ABANDONED
from stencil_backends.contract.kernel import Array, Chain, Halos, Launch, Scalars, Section, Workload
from stencil_backends.contract.layers import Layers
from stencil_backends.cpu import tiling
from stencil_backends.cpu.footprint import Footprint
from stencil_backends.cpu.runtime import moves
from stencil_backends.cpu.runtime.calls import (
    GAVE_UP,
    Tables,
    TeamCall,
    TeamWork,
    TiledBox,
    trials_words,
)
from stencil_backends.cpu.runtime.messages import Messages
from stencil_backends.cpu.runtime.plans import Plans
from stencil_backends.cpu.runtime.structs import arguments_for, sd_chain
from stencil_backends.native.job import Manifest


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
        phases = moves.of_array("0", array, axes, layers)
        threads = tiling.threads_for(moves.work(phases), self.team)
        return _TeamLaunch(self, TeamCall(TeamWork(threads, phases, axes=(axes,))))

    def exchange(self, halos: Halos) -> Launch:
        work = TeamWork(1, [], axes=halos.axes, messages=Messages(halos))
        return _TeamLaunch(self, TeamCall(work))

    def chain(self, launches: Sequence[Launch], arrays: Sequence[Sequence[Array]]) -> Chain:
        calls = [launch.calls[0] for launch in launches if isinstance(launch, _TeamLaunch)]
        return _TeamChain(self, calls, Plans(calls, arrays, self.team))

    def bind(self, manifest: Manifest[Footprint], library: ctypes.CDLL, work: Workload) -> Launch:
        footprint, interface = manifest.details, manifest.interface
        arrays, boxes = work.arrays, work.boxes
        points = sum(math.prod(box.domain) for box in boxes)
        threads = 1 if footprint.whole else tiling.threads_for(points * footprint.cost, self.team)
        solid = {use.name: use.dtype for use in interface.used_fields if use.axes == "IJK"}
        point_bytes = sum(np.dtype(dtype).itemsize for dtype in solid.values())
        early, phases = None, moves.of_call(interface, work)
        tiles_are_final = not footprint.whole and not set(footprint.coupled) & set("IJ")
        stays_near = points * point_bytes <= threads * caches().near
        if phases and len(boxes) == 1 and tiles_are_final and not stays_near:
            early = moves.split_early(phases, boxes[0], list(solid))
        tiled = [
            TiledBox(
                box,
                arguments_for(interface, arrays, box),
                tiling.cut(footprint, box.domain, threads),
            )
            for box in boxes
        ]
        if early and early[0]:
            tiled = [
                tiled[0]._replace(planes=tiled[0].tiling.planes_in_cache(footprint, point_bytes))
            ]
        row_bytes = tiled[0].tiling.largest[2] * point_bytes // max(len(solid), 1) if tiled else 0
        hints = tiling.hints_for(footprint, points * point_bytes, row_bytes, threads)
        call = TeamCall(TeamWork(threads, phases, early, manifest, library, tiled, hints))
        return _TeamLaunch(self, call)


class _Runner:
    """Calls that one team makes in turn."""

    def __init__(self, runtime: CpuRuntime, calls: Sequence[TeamCall]) -> None:
        self.engine, self.calls = runtime, calls
        self._run, self._tables = runtime.library.sd_run, Tables()
        self._pack = struct.Struct("=" + "".join(call.formats for call in calls)).pack

    def _sd_chain(self, team: int, steps: int = 1, groups: int = 0, rival: int = 0) -> int:
        sizes = (call.scalar_bytes for call in self.calls)
        words = sd_chain(
            calls=len(self.calls),
            team=team if groups or any(call.work.threads > 1 for call in self.calls) else 1,
            call=self._tables.address(call.address for call in self.calls),
            scalars_at=self._tables.address(itertools.accumulate(sizes, initial=0)),
            group=groups,
            steps_at_once=steps,
            rival=rival,
            trials=self._tables.address(trials_words(0, 1)) if rival else 0,
        )
        return self._tables.address(words)

    def _explain_interrupt(self) -> None:
        """Python raises Ctrl-C as soon as a native call returns, before its result can be read."""
        if self.engine.library.sd_take_gave_up():
            raise KeyboardInterrupt(ABANDONED) from None

    def _fail(self, result: int) -> None:
        errors = [call.work.messages.take_error() for call in self.calls if call.work.messages]
        for error in filter(None, errors):
            raise error
        culprit, code = divmod(~result, 1 << 32)
        if (fault := code + GAVE_UP) == GAVE_UP:
            self.engine.library.sd_take_gave_up()
            raise KeyboardInterrupt(ABANDONED)
        raise self.calls[culprit].failure(fault)


class _TeamLaunch(_Runner):
    def __init__(self, runtime: CpuRuntime, call: TeamCall) -> None:
        super().__init__(runtime, [call])
        self._chain = ctypes.c_void_p(self._sd_chain(runtime.team if call.work.threads > 1 else 1))

    def __call__(self, arrays: tuple[Array, ...], scalars: Scalars, /) -> None:
        try:
            result = self._run(self._chain, self._pack(*scalars))
        except KeyboardInterrupt:
            self._explain_interrupt()
            raise
        if result:
            self._fail(result)


class _TeamChain(_Runner):
    """Its groups are planned when it first runs about so many steps."""

    def __init__(self, runtime: CpuRuntime, calls: Sequence[TeamCall], plans: Plans) -> None:
        super().__init__(runtime, calls)
        self._plans = plans
        self._chains: dict[int, ctypes.c_void_p] = {}
        self._packed: tuple[Scalars | None, bytes] = None, b""

    def __call__(self, scalars: Scalars, steps: int, /) -> None:
        known, packed = self._packed
        if scalars is not known:
            self._packed = known, packed = scalars, self._pack(*scalars)
        chain = self._chains.get(steps.bit_length()) or self._planned(steps.bit_length())
        try:
            if steps == 1:
                steps = self._run(chain, packed)
            while steps > 0:
                steps = self.engine.library.sd_run_chain(chain, packed, ctypes.c_int64(steps))
        except KeyboardInterrupt:
            self._explain_interrupt()
            raise
        if steps:
            self._fail(steps)

    def sections(self, steps: int, /) -> Sequence[Section]:
        return self._plans.sections(steps)

    def _planned(self, bits: int) -> ctypes.c_void_p:
        chain = 0
        for steps, groups in reversed(self._plans.groups((1 << bits) - 1, self._tables)):
            chain = self._sd_chain(self._plans.threads, steps, groups, rival=chain)
        return self._chains.setdefault(bits, ctypes.c_void_p(chain))
