"""Which layers each refresh of a program has to fill.

A refresh overwrites all that an earlier one filled. So, going backwards through a step, each
refresh must fill only what is read between it and the next refresh of the same field:

    a = f(b); refresh a         a = f(b); refresh a: east 1
    b = a[1, 0, 0]; refresh b   b = a[1, 0, 0]
                                after the last step: refresh a, b
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from stencil_backends.contract.arrays import byte_bounds
from stencil_backends.contract.kernel import Array
from stencil_dsl._calls.reach import Access
from stencil_dsl._layouts.layers import Widths
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.collectives import private_comm

NO_LAYERS: Widths = ((0, 0),) * 3
ALL_LAYERS: Widths = ((2**62, 2**62),) * 3

Refreshes: TypeAlias = Mapping[Hashable, Widths]
"""By the identity of a field."""


@dataclass(frozen=True)
class Effect:
    """What one call does to one field: it reads, then writes, then refreshes."""

    array: Array
    reads: Widths = NO_LAYERS
    writes: bool = False
    refreshed: Layout | None = None
    """The field's layout, if it is refreshed."""
    seen_as: frozenset[Hashable] = frozenset()
    """The index spaces that `reads` refers to, and `None` for a table, which has no layers."""

    @property
    def changes(self) -> bool:
        return self.writes or self.refreshed is not None


Effects: TypeAlias = Mapping[Hashable, Effect]


@dataclass(frozen=True)
class Narrowed:
    """The refreshes that remain, for each call of a step."""

    repeated: tuple[Refreshes, ...]
    """For a step that is followed by another, or by `final`."""
    final: tuple[Hashable, ...]
    """The fields that are refreshed in full after the last repeated step."""
    single: tuple[Refreshes, ...]
    """For a step after which all layers must be fresh."""

    def renamed(self, names: Mapping[Hashable, Hashable]) -> "Narrowed":
        repeated, single = (
            tuple({names[name]: widths for name, widths in own.items()} for own in step)
            for step in (self.repeated, self.single)
        )
        return Narrowed(repeated, tuple(names[name] for name in self.final), single)


def layers_read(accesses: Iterable[Access]) -> Widths:
    """How far these reads of one field go beyond this rank's own points."""
    widths = NO_LAYERS
    for access in accesses:
        space, sides = access.place.space, list(NO_LAYERS)
        for n, (axis, _) in enumerate(access.place.shifts()):
            span, (start, stop) = access.spans[n], space.owned.bounds.spans[n]
            if span is None or (access.any_level and axis == 2):
                span = space.stored.spans[n]
            sides[axis] = (start - span[0], span[1] - stop)
        widths = widest(widths, tuple(sides))
    return widths


def widest(one: Widths, other: Widths) -> Widths:
    return tuple((max(a[0], b[0]), max(a[1], b[1])) for a, b in zip(one, other, strict=True))


def narrow(step: Sequence[Effects]) -> Narrowed:
    """Under MPI this is collective, and all ranks get the same answer."""
    fields = {identity: effect for effects in step for identity, effect in effects.items()}
    aliased = overlapping(fields) | _seen_in_several_ways(step)
    ends_fresh = {
        identity: effect.refreshed is not None
        for effects in step
        for identity, effect in effects.items()
        if effect.changes
    }
    # Refreshing twice changes nothing, so a field's last refresh can be made up for later, unless
    # the field is written again after it.
    _, read_first = _backwards(step, dict.fromkeys(fields, NO_LAYERS), aliased)
    read_next = {name: read_first[name] if ends_fresh.get(name) else ALL_LAYERS for name in fields}
    repeated, _ = _backwards(step, read_next, aliased)
    single, _ = _backwards(step, dict.fromkeys(fields, ALL_LAYERS), aliased)
    last = {identity: widths for refreshes in repeated for identity, widths in refreshes.items()}
    final = tuple(identity for identity, widths in last.items() if widths != ALL_LAYERS)
    return Narrowed(repeated, final, single)


def _backwards(
    step: Sequence[Effects], read_later: Refreshes, aliased: set[Hashable]
) -> tuple[tuple[Refreshes, ...], Refreshes]:
    """Each call's refreshes, and what is read of the layers that the step starts with."""
    needed = dict(read_later)
    result = []
    for effects in reversed(step):
        refreshes = {}
        for identity, effect in effects.items():
            if effect.refreshed is not None:
                widths = ALL_LAYERS if identity in aliased else needed[identity]
                refreshes[identity] = _agreed(effect.refreshed, widths)
                needed[identity] = NO_LAYERS
            needed[identity] = widest(needed[identity], effect.reads)
        result.append(refreshes)
    return tuple(reversed(result)), needed


def _agreed(layout: Layout, widths: Widths) -> Widths:
    """The widths that satisfy every rank, or `ALL_LAYERS` if they leave none out."""
    space = layout.index_space
    pairs = zip(layout.axes, space.stored.spans, space.owned.bounds.spans, strict=True)
    layers = {axis: (own[0] - whole[0], whole[1] - own[1]) for axis, whole, own in pairs}
    existing = tuple(layers.get(axis, (0, 0)) for axis in "IJK")
    if widest(widths, existing) == widths:
        widths = ALL_LAYERS
    if layout.indices.comm is not None:
        widths = private_comm(layout.indices).allreduce(widths, widest)
    return widths


def _seen_in_several_ways(step: Sequence[Effects]) -> set[Hashable]:
    """One bare array may lie on several index spaces, or be a table too. Its layers then differ."""
    views: dict[Hashable, set[Hashable]] = {}
    for effects in step:
        for identity, effect in effects.items():
            views.setdefault(identity, set()).update(effect.seen_as)
    return {identity for identity, own in views.items() if len(own) > 1}


def overlapping(fields: Effects) -> set[Hashable]:
    """The fields whose memory may overlap another's, through which their layers could be read."""
    bounds = {identity: byte_bounds(effect.array) for identity, effect in fields.items()}
    aliased: set[Hashable] = set()
    furthest, end = None, 0
    for identity in sorted(bounds, key=bounds.__getitem__):
        start, stop = bounds[identity]
        if start < end:
            aliased |= {furthest, identity}
        if stop > end:
            furthest, end = identity, stop
    return aliased
