"""Horizontal areas that follow from a box: grown by offsets, and clipped by regions.

Whether a region meets a box depends on the box's size, so such an area cannot be a fixed margin.
It is kept as a short formula, which a call evaluates for its checks and a kernel for each tile.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from stencil_backends.contract.geometry import Bound, Region, Span

Area: TypeAlias = tuple[Span, Span]


class Extent(NamedTuple):
    """The least and greatest offset along I and along J."""

    i_low: int = 0
    i_high: int = 0
    j_low: int = 0
    j_high: int = 0

    def union(self, other: "Extent") -> "Extent":
        return Extent(
            min(self.i_low, other.i_low),
            max(self.i_high, other.i_high),
            min(self.j_low, other.j_low),
            max(self.j_high, other.j_high),
        )

    def plus(self, other: "Extent") -> "Extent":
        return Extent(*(a + b for a, b in zip(self, other, strict=True)))


Zone: TypeAlias = tuple[tuple[int, Extent], ...]
"""The bounding box of some areas, each grown by an extent. Area 0 is the box, area n clip n - 1."""

BOX: Zone = ((0, Extent()),)
NOWHERE: Zone = ()


class Clip(NamedTuple):
    """The part of a zone that lies in all these regions."""

    zone: Zone
    regions: tuple[Region, ...]


def join(one: Zone, other: Zone) -> Zone:
    if one == other or not other:
        return one
    terms = dict(one)
    for area, extent in other:
        terms[area] = terms[area].union(extent) if area in terms else extent
    return tuple(sorted(terms.items()))


def shift(zone: Zone, i: int, j: int) -> Zone:
    if i == j == 0:
        return zone
    return tuple((area, extent.plus(Extent(i, i, j, j))) for area, extent in zone)


def hull(spans: Iterable[Span]) -> Span:
    starts, stops = zip(*spans, strict=True)
    return min(starts), max(stops)


def evaluate(zone: Zone, areas: Sequence[Area | None]) -> Area | None:
    """The points of `zone`, or `None` if it has none."""
    parts = [(area, by) for number, by in zone if (area := areas[number]) is not None]
    if not parts:
        return None
    return (
        hull((i[0] + by.i_low, i[1] + by.i_high) for (i, _), by in parts),
        hull((j[0] + by.j_low, j[1] + by.j_high) for (_, j), by in parts),
    )


def evaluate_clips(clips: Sequence[Clip], box: Area, frame: Area) -> list[Area | None]:
    """The areas that zones refer to, for `box` and regions that refer to `frame`."""
    areas: list[Area | None] = [box]
    for clip in clips:
        area = evaluate(clip.zone, areas)
        for region in clip.regions:
            if area is not None:
                i = _clip(area[0], region.i_start, region.i_stop, frame[0])
                j = _clip(area[1], region.j_start, region.j_stop, frame[1])
                area = (i, j) if i[0] < i[1] and j[0] < j[1] else None
        areas.append(area)
    return areas


def _clip(span: Span, start: Bound | None, stop: Bound | None, frame: Span) -> Span:
    return (
        span[0] if start is None else max(span[0], start.within(frame)),
        span[1] if stop is None else min(span[1], stop.within(frame)),
    )


def outer_extents(clips: Sequence[Clip]) -> list[Extent]:
    """For each area, a margin around the box that holds it whatever the box's size."""
    outer = [Extent()]
    for clip in clips:
        outer.append(outer_extent(clip.zone, outer))
    return outer


def outer_extent(zone: Zone, outer: Sequence[Extent]) -> Extent:
    """A margin around the box that holds `zone`, which must not be `NOWHERE`."""
    return reduce(Extent.union, (outer[area].plus(extent) for area, extent in zone))
