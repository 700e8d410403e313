"""The groups of a chain, in the form that `groups.h` takes, and in words."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from stencil_backends.config.machine import caches
from stencil_backends.contract.kernel import Array, Section
from stencil_backends.cpu.groups import shapes
from stencil_backends.cpu.groups.grouping import Alone, Group, Plan, rivals
from stencil_backends.cpu.groups.jobs import jobs_of
from stencil_backends.cpu.groups.parts import Call
from stencil_backends.cpu.runtime.calls import TeamCall
from stencil_backends.cpu.runtime.structs import sd_group, sd_part, sd_stretch
from stencil_backends.cpu.runtime.touches import Touches
from stencil_backends.native.frames import Frame
from stencil_backends.native.structs import Tables

_ONE = (1, 1, 1)
_Part = functools.partial[list[int]]
"""An `sd_part`, less its lags, its leads and its scalars."""


class Plans:
    """Nothing is worked out until it is asked for."""

    def __init__(
        self,
        calls: Sequence[TeamCall],
        arrays: Sequence[Sequence[Array]],
        frame: Frame,
        threads: int,
    ) -> None:
        self._calls, self._arrays, self._frame, self.threads = calls, arrays, frame, threads

    def groups(self, steps: int, tables: Tables) -> list[tuple[int, int]]:
        """For each rival, how many of `steps` it makes at once, and its `sd_chain`'s groups."""
        return [self._groups(plan, tables) for plan in self._rivals(steps)]

    def sections(self, steps: int) -> list[Section]:
        plan, *others = self._rivals(steps)
        return [Section(own.calls, _in_words(own, on_trial=bool(others))) for own in plan]

    def _groups(self, plan: Plan, tables: Tables) -> tuple[int, int]:
        groups = {own.calls.start: own for own in plan if isinstance(own, Group)}
        if not groups:
            return 1, 0
        addresses = (
            tables.address(self._words(groups[n], tables)) if n in groups else 0
            for n in range(len(self._calls))
        )
        return max(group.steps for group in groups.values()), tables.address(addresses)

    @functools.cached_property
    def _touches(self) -> Touches:
        return Touches(self._calls, self._arrays)

    @functools.cached_property
    def _described(self) -> list[Call]:
        return self._touches.calls()

    def _rivals(self, steps: int) -> list[Plan]:
        waits = any(call.work.messages for call in self._calls)
        size = self._touches.total_bytes
        if not waits and shapes.fits(size, self.threads, caches()):
            return [[]]
        weighed = [n for n, call in enumerate(self._calls) if not _goes_ahead(call)]
        calls = [self._described[n] for n in weighed]
        # Scalars that need no result go with the call after them, or else with the last.
        starts = [0, *(n + 1 for n in weighed[:-1]), len(self._calls)]
        return [
            [
                own._replace(calls=range(starts[own.calls.start], starts[own.calls.stop]))
                for own in plan
            ]
            for plan in rivals(calls, size, steps, self.threads, caches())
        ]

    def _words(self, group: Group, tables: Tables) -> list[int]:
        parts, jobs = list(self._parts(group, tables)), jobs_of(group)
        reckons = any(self._calls[n].work.reckoning for n in group.calls)
        of_all_steps = (
            functools.partial(part, scalars_at=8 * (first + step * reckons * self._frame.size))
            for step in range(group.steps)
            for part, first in parts
        )
        is_cut = [band is not None for band in group.shape.bands]

        def along_cuts(skew: Sequence[int]) -> list[int]:
            return [n * cut for n, cut in zip(skew, is_cut, strict=True)]

        greediest = max(group.calls, key=lambda n: self._calls[n].work.scratch_bytes)
        return sd_group(
            calls=len(group.calls),
            threads=math.prod(group.shape.runs),
            reckons=reckons,
            scratch_bytes=self._calls[greediest].work.scratch_bytes,
            greediest=greediest,
            parts=len(parts),
            exchanges=sum(bool(self._calls[n].work.messages) for n in group.calls),
            hole=sum(jobs.hole, ()),
            part=tables.address(
                word
                for (lag, lead), part in zip(group.skews, of_all_steps, strict=True)
                for word in part(lag=along_cuts(lag), lead=along_cuts(lead))
            ),
            stretch=tables.address(
                w for one in jobs.stretches for w in sd_stretch(**one._asdict())
            ),
            axis=group.order,
            phases=len(jobs.phases),
            phase_stop=tables.address(itertools.accumulate(map(len, jobs.phases))),
            job=tables.address(w for job in itertools.chain(*jobs.phases) for w in sum(job, ())),
        )

    def _parts(self, group: Group, tables: Tables) -> Iterator[tuple[_Part, int]]:
        """Those of one step, each with the first cell of its scalars."""
        for n in group.calls:
            yield from ((part, self._frame.starts[n]) for part in _parts(self._calls[n], tables))


def _parts(call: TeamCall, tables: Tables) -> Iterator[_Part]:
    work, part = call.work, functools.partial(sd_part, call=call.address)
    if work.messages:
        yield functools.partial(part, arguments=0, move=0, size=_ONE, largest=_ONE, free=_ONE)
    for box, arguments, tiling, _ in work.boxes:
        assert work.code is not None
        footprint = work.code.footprint
        largest = [tiling.largest[footprint.order.index(axis)] for axis in "IJK"]
        free = [axis not in footprint.coupled for axis in "IJK"]
        own = {"size": box.domain, "largest": largest, "free": free}
        yield functools.partial(part, arguments=tables.address(arguments), move=0, **own)
    for one in work.moves:
        move, size = tables.address(one.words()), one.move.size
        yield functools.partial(part, arguments=0, move=move, size=size, largest=size, free=_ONE)


def _goes_ahead(call: TeamCall) -> bool:
    return bool(call.work.reckoning and not call.work.barrier)


def _in_words(own: Group | Alone, on_trial: bool) -> str:
    if isinstance(own, Alone):
        return f"not tiled, since {own.reason}"
    bands = [f"{n} along {axis}" for axis, n in zip("IJK", own.shape.bands, strict=True) if n]
    runs = [f"{n} along {axis}" for axis, n in zip("IJK", own.shape.runs, strict=True) if n > 1]
    words = f"tiles of {' and '.join(bands)}" if bands else "one tile"
    words += f", {own.steps} steps at a time" * (own.steps > 1)
    words += f", on threads {' by '.join(runs)}" * bool(runs)
    words += ", the inside while halos travel" * any(extent.has_frame for extent in own.extents)
    words += ", as long as that proves faster" * on_trial
    return words + f"; {own.barrier}" * bool(own.barrier)
