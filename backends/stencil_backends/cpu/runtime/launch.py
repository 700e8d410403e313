"""The engine of `native:cpu`: binds kernels, moves, exchanges and reductions to arrays."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np

from stencil_backends.build.team import Team
from stencil_backends.config.machine import caches
from stencil_backends.contract.arrays import byte_bounds
from stencil_backends.contract.kernel import Array, Chain, Halos, Launch, Member, Workload
from stencil_backends.contract.layers import Layers, WallValues
from stencil_backends.contract.reckoning import Finish, Loop, Reduce, ReduceAlong
from stencil_backends.cpu import tiling
from stencil_backends.cpu.footprint import Footprint
from stencil_backends.cpu.runtime import moves
from stencil_backends.cpu.runtime.calls import Code, TeamCall, TeamWork, TiledBox
from stencil_backends.cpu.runtime.chains import TeamChain, TeamLaunch
from stencil_backends.cpu.runtime.messages import Messages
from stencil_backends.cpu.runtime.structs import arguments_for
from stencil_backends.native.job import Manifest
from stencil_backends.native.structs import address_of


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

    def refresh(self, array: Array, axes: str, layers: Layers, walls: WallValues) -> Launch:
        phases = moves.of_array("0", array, axes, layers, walls)
        threads = tiling.threads_for(moves.work(phases), self.team)
        dtypes = [array.dtype.name] * len(walls.scalars)
        return self._launch(TeamWork(threads, phases, axes=(axes, *walls.axes), dtypes=dtypes))

    def exchange(self, halos: Halos) -> Launch:
        return self._launch(TeamWork(1, [], axes=halos.axes, messages=Messages(halos)))

    def reckons(self, op: Finish | Loop | None = None) -> bool:
        from stencil_backends.reductions import native

        return native.library() is not None

    def reduction(self, op: Reduce | ReduceAlong, arrays: Sequence[Array]) -> Launch | None:
        from stencil_backends.cpu.runtime.reckonings import ReductionLaunch

        if not self.reckons() or (isinstance(op, ReduceAlong) and op.partners):
            return None
        return ReductionLaunch(self, op, arrays)

    def chain(self, members: Sequence[Member]) -> Chain:
        if all(isinstance(member.work, TeamLaunch) for member in members):
            return TeamChain(self, members)
        from stencil_backends.cpu.runtime.reckonings import ReckoningChain

        return ReckoningChain(self, members)

    def _launch(self, work: TeamWork) -> Launch:
        return TeamLaunch(self, TeamCall(work))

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
        touched = points * point_bytes + work.further_bytes
        hints = tiling.hints_for(footprint, touched, row_bytes, threads)
        code = Code(address_of(library.kernel), footprint, library)
        dtypes = [scalar.dtype for scalar in interface.used_scalars]
        own = TeamWork(threads, phases, early, code, manifest, tiled, hints, dtypes=dtypes)
        return self._launch(own)
