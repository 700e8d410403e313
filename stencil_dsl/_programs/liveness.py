"""Which points of which fields a step still needs, and computing no others.

    flux = f(q)                      flux = f(q) on the last column
    out = g(flux) on the last   ->   out = g(flux) on the last
    flux = f(p)                      flux = f(p)

Sets of points have their axes in the order K, J, I, so that their boxes keep rows whole.
"""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencil_backends.contract.geometry import Box, Span
from stencil_backends.contract.kernel import Kernel
from stencil_backends.steps.ops import Compute, Op
from stencil_indices.sets import PointSet, ProductSet, UnionCartesian

_ALL: Span = (-(1 << 40), 1 << 40)
EVERYWHERE, NOWHERE = ProductSet.from_spans([_ALL] * 3), UnionCartesian()
Live = Mapping[int, PointSet]
"""By slot, the points whose present values will be read."""

# A long step does the same few things to the same few sets.
_remembered = functools.lru_cache(4096)
union, minus, meet = map(_remembered, (PointSet.__or__, PointSet.__sub__, PointSet.__and__))


class Touch(NamedTuple):
    slot: int
    writes: bool
    points: PointSet


class Liveness:
    """Follows some slots. Only a kernel that `is_pure` is known to write all that it touches."""

    def __init__(self, slots: Collection[int], is_pure: Callable[[Kernel], bool]) -> None:
        self._slots, self._is_pure = slots, is_pure
        self._touches: dict[Op, list[Touch]] = {}

    def touches(self, op: Op) -> list[Touch]:
        """Of any slots."""
        blank = {"call": 0, "scalars": ()} if isinstance(op, Compute) else {"call": 0}
        key: Op = replace(op, **blank)  # type: ignore[type-var]
        if key not in self._touches:
            self._touches[key] = [
                Touch(slot, writes, points_of(spans)) for slot, writes, spans in op.points()
            ]
        return self._touches[key]

    def at_start(self, step: Sequence[Op]) -> Live:
        """Of a step after which anything may be read."""
        live: dict[int, PointSet] = dict.fromkeys(self._slots, EVERYWHERE)
        for op in reversed(step):
            self._go_before(op, live)
        return live

    def after_each(self, step: Sequence[Op], at_end: Live) -> list[Live]:
        """For each op, of the slots that it touches."""
        live, found = dict(at_end), list[Live]()
        for op in reversed(step):
            found.append({slot: live[slot] for slot, _, _ in self.touches(op) if slot in live})
            self._go_before(op, live)
        return found[::-1]

    def trimmed(self, step: Sequence[Op], at_end: Live, positions: Collection[int]) -> list[Op]:
        """The ops at these positions, which are pure and have one box, compute only what lives."""
        live, ops = dict(at_end), []
        for position, op in reversed(list(enumerate(step))):
            if position in positions:
                assert isinstance(op, Compute)
                op = on_points(op, _needed(op, live))
                if not op.boxes:
                    continue
            self._go_before(op, live)
            ops.append(op)
        return ops[::-1]

    def _go_before(self, op: Op, live: dict[int, PointSet]) -> None:
        """A pure kernel reads nothing that it writes, unless it is given one array twice."""
        touches = [touch for touch in self.touches(op) if touch.slot in live]
        if isinstance(op, Compute) and self._is_pure(op.kernel):
            for slot, _, points in (touch for touch in touches if touch.writes):
                live[slot] = minus(live[slot], points)
        for slot, _, points in (touch for touch in touches if not touch.writes):
            live[slot] = union(live[slot], points)


def box_of(op: Compute) -> ProductSet:
    """Its only box, counted from the first point of that."""
    return _points((0, length) for length in op.boxes[0].domain)


@_remembered
def seen_from(points: PointSet, origin: tuple[int, ...]) -> PointSet:
    """Points of an array, counted from this index along I, J and K."""
    return points and points.translate(*(-at for at in reversed(origin)))


def on_points(op: Compute, points: PointSet) -> Compute:
    """`op`, which has one box and no regions, on these points of that."""
    axes = tuple((use.name, use.axes) for use in op.kernel.interface.used_fields)
    return replace(op, kernel=op.kernel.general, boxes=_parts(op.boxes[0], axes, points))


@_remembered
def _parts(box: Box, axes: tuple[tuple[str, str], ...], points: PointSet) -> tuple[Box, ...]:
    def origins(start: Sequence[int]) -> Iterator[tuple[str, tuple[int, int, int]]]:
        for name, own in axes:
            along = zip("IJK", dict(box.origins)[name], reversed(start), strict=True)
            i, j, k = (at + by * (axis in own) for axis, at, by in along)
            yield name, (i, j, k)

    return tuple(
        Box((part.shape[2], part.shape[1], part.shape[0]), tuple(origins(part.start)))
        for part in points.boxes
    )


def _needed(op: Compute, live: Live) -> PointSet:
    origins, uses = dict(op.boxes[0].origins), op.kernel.interface.used_fields
    each = (
        seen_from(live[slot], origins[use.name])
        for use, slot in zip(uses, op.slots, strict=True)
        if use.written
    )
    return meet(functools.reduce(union, each), box_of(op))


def points_of(spans: Sequence[Span | None]) -> ProductSet:
    """For those of `Points`."""
    return _points(span or _ALL for span in (*spans, _ALL, _ALL, _ALL)[:3])


def _points(spans: Iterable[Span]) -> ProductSet:
    return ProductSet.from_spans(reversed(list(spans)))
