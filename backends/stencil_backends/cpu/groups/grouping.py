"""Which calls of a step run together. A group that is the whole step goes on into later steps.

    flux, update, [a call that may drop a write], flux   ->   (flux, update), alone, alone
    flux, update                                         ->   (flux, update, flux, update, ...)

Each group is grown call by call, for as long as its tiles gain from that.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from stencil_backends.config.machine import Caches
from stencil_backends.contract.geometry import Triple
from stencil_backends.cpu.groups import shapes
from stencil_backends.cpu.groups.lags import Extent, Lags
from stencil_backends.cpu.groups.parts import Call
from stencil_backends.cpu.groups.tally import Tally

MOST_STEPS = 32
"""Ctrl-C waits for so many, and more would hardly save further traffic."""
_MOST_PARTS = 4096
"""Over several steps."""
_TRIED = frozenset(n << shift for n in (2, 3) for shift in range(40))
"""The counts of calls, or of steps, at which a growing group is weighed."""
_PATIENCE = 4
"""A group stops growing at this many times the length that was best."""
_LOW_FAR_PRICE = 0.1
"""Lower than on AMD's Zen 3, which errs toward tiles. A trial has the last word."""

NO_AXIS = "no axis could be cut"
NO_GAIN = "tiles would gain too little"


class Group(NamedTuple):
    calls: range
    steps: int
    """How many it can run at a time. Fewer use the first of its parts."""
    shape: shapes.Shape
    order: Sequence[int]
    """The axes, from the one along which tiles advance slowest."""
    extents: Sequence[Extent]
    skews: Sequence[tuple[Triple, Triple]] = ()
    """The lags and the leads of every part of every step."""
    barrier: str = ""
    """Why the next call is not in it, unless that call says so itself."""


class Alone(NamedTuple):
    """Calls that run one after the other."""

    calls: range
    reason: str


Plan = list[Group | Alone]


def rivals(
    calls: Sequence[Call], size: int, steps: int, threads: int, caches: Caches
) -> list[Plan]:
    """The plans between which trials choose, for arrays of `size` bytes. The first has most tiles.

    There are two where the gain hangs on the speed of the far cache. If that is fast, tiles that
    fit only there gain more than the model says, and those of arrays that all fit there gain less.
    """
    waits = any(call.exchanges for call in calls)
    plan = grouped(calls, steps, threads, caches)
    if not waits and size <= threads * caches.most:
        return [plan, []] if _joined(plan) else [plan]
    reasons = (own.reason if isinstance(own, Alone) else own.barrier for own in plan)
    if not any(NO_GAIN in reason for reason in reasons):
        return [plan]
    bold = grouped(calls, steps, threads, caches._replace(far_price=_LOW_FAR_PRICE))
    return [bold, plan] if _joined(bold) > _joined(plan) else [plan]


def _joined(plan: Plan) -> float:
    """How many calls of a step follow another in their tiles."""
    return sum(len(own.calls) - 1 / own.steps for own in plan if isinstance(own, Group))


def grouped(calls: Sequence[Call], steps: int, threads: int, caches: Caches) -> Plan:
    """For runs of at most `steps`."""
    found: Plan = []
    while (first := found[-1].calls.stop if found else 0) < len(calls):
        own = _from(calls, first, 1 if first else min(steps, MOST_STEPS), threads, caches)
        match found[-1:], own:
            case [Alone(before, reason)], Alone() if reason == own.reason or calls[first].exchanges:
                found[-1] = Alone(range(before.start, own.calls.stop), reason)
            case _:
                found.append(own)
    return found


def _from(
    calls: Sequence[Call], first: int, steps: int, threads: int, caches: Caches
) -> Group | Alone:
    if calls[first].barrier:
        return Alone(range(first, first + 1), calls[first].barrier)
    growing, best, length = _Growing(threads, caches), None, 0
    for at in range(first, len(calls)):
        growing.add(calls[at])
        if growing.is_stuck:
            break
        following = calls[at + 1] if at + 1 < len(calls) else None
        is_last = following is None or bool(following.barrier)
        if following and following.exchanges and not is_last and growing.can_frame(following):
            continue  # which only the calls before it can hide for certain
        length += 1
        if at > first and (
            is_last or length in _TRIED or length == 1 or growing.loses_axis(following)
        ):
            # A longer group saves a later one from fetching the same again.
            best = _better(growing.weighed(range(first, at + 1), 1), best, by=1.1)
        if is_last or (best and at - first > _PATIENCE * max(len(best.calls), 4)):
            break
    stuck_at = at if growing.is_stuck and not calls[at].exchanges else None
    if first == 0 and at == len(calls) - 1:
        best = _over_steps(growing, calls, steps, best)
    if best is None:  # to start again at each call would take quadratic time
        reason = NO_AXIS if stuck_at in (first, first + 1) else NO_GAIN
        return Alone(range(first, first + max(1, (at + 1 - first) // 2)), reason)
    parts = best.steps * sum(len(calls[n].parts) for n in best.calls)
    stop, barrier = best.calls.stop, ""
    if stop < len(calls) and not calls[stop].barrier:
        barrier = f"with the next call {NO_AXIS if stop == stuck_at else NO_GAIN}"
    return best._replace(skews=growing.skews[:parts], barrier=barrier)


def _over_steps(
    growing: "_Growing", calls: Sequence[Call], steps: int, best: Group | None
) -> Group | None:
    for count in range(2, min(steps, _MOST_PARTS // max(1, len(growing.skews))) + 1):
        if growing.is_stuck or (best and count > _PATIENCE * best.steps):
            break
        for call in calls:
            growing.add(call)
        if count in _TRIED or count == steps:
            best = _better(growing.weighed(range(len(calls)), count), best, by=0.95)
    return best


def _better(new: Group | None, old: Group | None, by: float) -> Group | None:
    return new if new and (old is None or new.shape.waste <= by * old.shape.waste) else old


class _Growing:
    def __init__(self, threads: int, caches: Caches) -> None:
        self._threads, self._caches = threads, caches
        self._axes, self._tally = [Lags(axis) for axis in range(3)], Tally()
        self.skews: list[tuple[Triple, Triple]] = []

    def add(self, call: Call) -> None:
        self._tally.add(call)
        for part in call.parts:
            lags, leads = zip(*(axis.add(part) for axis in self._axes), strict=True)
            self.skews.append((lags, leads))

    @property
    def is_stuck(self) -> bool:
        extents = [axis.extent() for axis in self._axes]
        return bool(self.skews) and (
            not any(e.can_cut for e in extents)
            or any(e.has_frame and not e.can_cut for e in extents)
        )

    def can_frame(self, exchange: Call) -> bool:
        return all(
            axis.extent().can_cut
            for access in exchange.parts[0].accesses
            for axis, offsets in zip(self._axes, access.offsets, strict=True)
            if offsets
        )

    def loses_axis(self, call: Call | None) -> bool:
        coupled = set(itertools.chain(*(part.coupled for part in call.parts))) if call else ()
        return any(self._axes["IJK".index(axis)].extent().can_cut for axis in coupled)

    def weighed(self, calls: range, steps: int) -> Group | None:
        """`None` unless it pays."""
        if self.is_stuck:
            return None
        extents = [axis.extent() for axis in self._axes]
        shape = shapes.best_shape(self._tally, extents, steps, self._threads, self._caches)
        if not shape.pays:
            return None
        return Group(calls, steps, shape, self._tally.order, extents)
