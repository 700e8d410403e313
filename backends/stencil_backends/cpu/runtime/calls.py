"""Fill the structures of `runtime.c` for one call."""

import ctypes
import itertools
import struct
from array import array as Words
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from stencil_backends.contract.geometry import Box
from stencil_backends.cpu import tiling
from stencil_backends.cpu.footprint import Footprint
from stencil_backends.cpu.runtime.messages import Messages
from stencil_backends.cpu.runtime.moves import BoundMove, Phases, copies
from stencil_backends.cpu.runtime.structs import sd_call, sd_task, sd_trials
from stencil_backends.native.job import Manifest

_NO_MEMORY, GAVE_UP = -1, -2
_SCALARS = {"f": "d", "i": "q", "b": "?7x"}
"""How floats, integers and bools are packed."""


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
    manifest: Manifest[Footprint] | None = None
    library: ctypes.CDLL | None = None
    boxes: Sequence[TiledBox] = ()
    hints: tiling.HintChoice = tiling.HintChoice()
    axes: tuple[str, ...] = ()
    """Without a kernel, those of each array."""
    messages: Messages | None = None
    """If there are any, they are all of the work."""

    @property
    def moves(self) -> list[BoundMove]:
        return list(itertools.chain(*self.phases))

    @property
    def scratch_bytes(self) -> int:
        if self.manifest is None:
            return 0
        sizes = (self.manifest.details.scratch_bytes(*box.tiling.largest) for box in self.boxes)
        return max(sizes, default=0)


class Tables(list["Words[int]"]):
    """Keeps alive what structures point to."""

    def address(self, words: Iterable[int]) -> int:
        self.append(Words("q", words))
        return self[-1].buffer_info()[0]


def _call_words(work: TeamWork, tables: Tables) -> list[int]:
    kernel = refresh = 0
    tasks: list[int] = []
    if work.manifest and work.library:
        kernel = _address_of(work.library.kernel)
        if work.manifest.details.refresh == copies(work.phases):
            refresh = _address_of(work.library.refresh)
        for box in work.boxes:
            tasks += _task_words(box, work.manifest.details.order, tables)
    early, late = work.early or ([], work.phases)
    phases = [phase for phase in late if phase]
    _, *stops = itertools.accumulate(map(len, phases), initial=len(early))
    return sd_call(
        kernel=kernel,
        refresh=refresh,
        exchange=_address_of(work.messages.function) if work.messages else 0,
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


def _address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class TeamCall:
    """An `sd_call`, and all that it points to but the arrays."""

    def __init__(self, work: TeamWork) -> None:
        self.work, self._tables = work, Tables()
        self.address = self._tables.address(_call_words(work, self._tables))
        scalars = work.manifest.interface.used_scalars if work.manifest else ()
        self.formats = "".join(_SCALARS[scalar.dtype[0]] for scalar in scalars)
        self.scalar_bytes = struct.calcsize(f"={self.formats}")

    def failure(self, fault: int) -> Exception:
        manifest = self.work.manifest
        assert manifest is not None
        if fault == _NO_MEMORY:
            return MemoryError(
                f"Stencil '{manifest.interface.name}' needs {self.work.scratch_bytes:,} bytes per "
                "thread for its temporaries, which the system refused. Its results are incomplete."
            )
        return manifest.dropped_write(fault)
