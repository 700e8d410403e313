"""Fill the structures of `runtime.c` for one call."""

import ctypes
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from stencil_backends.contract.geometry import Box
from stencil_backends.cpu import tiling
from stencil_backends.cpu.footprint import Footprint
from stencil_backends.cpu.runtime.messages import Messages
from stencil_backends.cpu.runtime.moves import BoundMove, Phases, copies
from stencil_backends.cpu.runtime.structs import sd_call, sd_task, sd_trials
from stencil_backends.native.job import Manifest
from stencil_backends.native.structs import Tables, address_of

_NO_MEMORY, GAVE_UP = -1, -2


class Code(NamedTuple):
    """An `sd_kernel`: a stencil's, or a reduction's."""

    address: int
    footprint: Footprint
    refresh: ctypes.CDLL | None = None
    """The library that may have a refresh compiled in."""


class TiledBox(NamedTuple):
    box: Box
    arguments: list[int]
    tiling: tiling.Tiling
    planes: int = 1 << 60
    """How many of a tile are computed before the early moves follow."""


class TeamWork(NamedTuple):
    """What a team does: the tiles, and then the phases of moves."""

    threads: int
    phases: Phases
    early: tuple[list[BoundMove], Phases] | None = None
    """The same moves, if some follow each tile: those, and the phases that are left."""
    code: Code | None = None
    manifest: Manifest[Footprint] | None = None
    """For a stencil."""
    boxes: Sequence[TiledBox] = ()
    hints: tiling.HintChoice = tiling.HintChoice()
    axes: tuple[str, ...] = ()
    """Without a stencil, those of each array. Their names are their positions."""
    dtypes: Sequence[str] = ()
    """Those of its scalars."""
    messages: Messages | None = None
    """If there are any, they are all of the work."""
    reckoning: int = 0
    """Likewise. It is the address of an `sd_reckoning`."""
    barrier: str = ""
    """Why no group can hold a reckoning, if none can."""
    kept: object = None
    """What the boxes' arguments point to, besides the arrays."""

    @property
    def moves(self) -> list[BoundMove]:
        return list(itertools.chain(*self.phases))

    @property
    def scratch_bytes(self) -> int:
        if self.code is None:
            return 0
        sizes = (self.code.footprint.scratch_bytes(*box.tiling.largest) for box in self.boxes)
        return max(sizes, default=0)


def _call_words(work: TeamWork, tables: Tables) -> list[int]:
    kernel = refresh = 0
    tasks: list[int] = []
    if code := work.code:
        kernel = code.address
        if code.refresh and code.footprint.refresh == copies(work.phases):
            refresh = address_of(code.refresh.refresh)
        for box in work.boxes:
            tasks += _task_words(box, code.footprint.order, tables)
    early, late = work.early or ([], work.phases)
    phases = [phase for phase in late if phase]
    _, *stops = itertools.accumulate(map(len, phases), initial=len(early))
    return sd_call(
        kernel=kernel,
        refresh=refresh,
        exchange=address_of(work.messages.function) if work.messages else 0,
        reckoning=work.reckoning,
        threads=work.threads,
        scratch_bytes=work.scratch_bytes,
        trials=tables.address(trials_words(*work.hints)) if work.hints.allowed else 0,
        tasks=len(work.boxes),
        task=tables.address(tasks),
        early_moves=len(early),
        phases=len(phases),
        phase_stop=tables.address(stops),
        move=tables.address(w for one in itertools.chain(early, *phases) for w in one.words()),
    )


def trials_words(first: int, allowed: int) -> list[int]:
    """A first call also touches new pages, and so is nothing to compare with."""
    return sd_trials(
        allowed=allowed, best=first, change=allowed, wait=2, pause=1, has_won=0, nanoseconds=0
    )


def _task_words(tiled: TiledBox, order: str, tables: Tables) -> list[int]:
    return sd_task(
        arguments=tables.address(tiled.arguments),
        size=tiled.box.domain,
        planes=tiled.planes,
        count=[tiled.tiling.counts[order.index(axis)] for axis in "IJK"],
        axis=["IJK".index(axis) for axis in order],
        grain=[tiled.tiling.grains[order.index(axis)] for axis in "IJK"],
    )


class TeamCall:
    """An `sd_call`, and all that it points to but the arrays."""

    def __init__(self, work: TeamWork) -> None:
        self.work, self._tables = work, Tables()
        self.address = self._tables.address(_call_words(work, self._tables))

    def failure(self, fault: int) -> Exception:
        manifest = self.work.manifest
        assert manifest is not None
        if fault == _NO_MEMORY:
            return MemoryError(
                f"Stencil '{manifest.interface.name}' needs {self.work.scratch_bytes:,} bytes per "
                "thread for its temporaries, which the system refused. Its results are incomplete."
            )
        return manifest.dropped_write(fault)
