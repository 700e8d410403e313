"""A *lean* step, which keeps out of memory the fields that only carry values to one later call.

    flux = f(q)                      flux = f(q), as far as the next line reads it
    move flux's layers          ->   move flux's layers
    out = flux[1, 0, 0] - flux       out = flux[1, 0, 0] - flux, on the rim
                                     out = f(q[1, 0, 0]) - f(q), inside

The *rim* is where a call reads points that the producer does not compute, such as layers. A lean
step leaves stale only points that the next step, lean or not, overwrites before it reads them. Its
moves and messages stay as they are, so each rank decides for itself.
"""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stencil_backends.compiler.fusion import Link, suffix
from stencil_backends.contract.geometry import Box, Points, Triple
from stencil_backends.contract.interface import FieldUse
from stencil_backends.contract.kernel import Kernel
from stencil_backends.steps.ops import Compute, Op
from stencil_dsl._programs import drafts
from stencil_dsl._programs.liveness import (
    NOWHERE,
    Live,
    Liveness,
    box_of,
    meet,
    minus,
    on_points,
    points_of,
    seen_from,
    union,
)
from stencil_indices.sets import PointSet, ProductSet

MOST_LEFT = 0.25
"""The share of its box on which a call may still have to run as it was."""
ROW_END = 24
"""A rim at the end of a row costs as much as so many points of it."""


class LeanStep(NamedTuple):
    ops: Sequence[Op]
    within: dict[int, int]
    """For each call that is fused into a later one, that one."""


def lean_step(step: Sequence[Op], fit: Collection[int], results: Iterable[Points] = ()) -> LeanStep:
    """`step` is lowered, and only the calls whose slots are all `fit` take part.

    It leaves none of the `results` stale.
    """
    is_pure: Callable[..., bool] = functools.cache(drafts.is_pure)
    calls = [op for op in step if isinstance(op, Compute) and _takes_part(op, fit)]
    slots = {slot for op in calls if is_pure(op.kernel) for slot in _written(op)}
    if not slots:
        return LeanStep(step, {})
    liveness = Liveness(slots, is_pure)
    at_end = dict(liveness.at_start(step))
    for slot, _, spans in (points for points in results if points.slot in slots):
        at_end[slot] = union(at_end[slot], points_of(spans))
    fuser = _Fuser(liveness, is_pure)
    for op, live in zip(step, liveness.after_each(step, at_end), strict=True):
        if isinstance(op, Compute) and _takes_part(op, fit):
            fuser.add_call(op, live)
        else:
            fuser.add(op)
    within = {fuser.ops[position].call: call for position, call in fuser.within.items()}
    return LeanStep(liveness.trimmed(fuser.ops, at_end, fuser.within), within)


def _takes_part(op: Compute, fit: Collection[int]) -> bool:
    interface = op.kernel.interface
    return (
        op.kernel.family is not None
        and len(op.boxes) == 1
        and not interface.uses_regions
        and len(set(op.slots)) == len(op.slots)
        and all(slot in fit for slot in op.slots)
        and all(use.axes == "IJK" for use in interface.used_fields if use.written)
    )


def _uses(op: Compute) -> dict[int, FieldUse]:
    return dict(zip(op.slots, op.kernel.interface.used_fields, strict=True))


def _written(op: Compute) -> list[int]:
    return [slot for slot, use in _uses(op).items() if use.written]


def _origins(op: Compute) -> dict[int, Triple]:
    by_name = dict(op.boxes[0].origins)
    return {slot: by_name[use.name] for slot, use in _uses(op).items()}


@dataclass
class _Output:
    """What has become of a slot since a pure call wrote it."""

    position: int
    overwritten: PointSet = NOWHERE
    read: PointSet = NOWHERE


class _Fuser:
    """Takes a step's ops in order."""

    def __init__(self, liveness: Liveness, is_pure: Callable[[Kernel], bool]) -> None:
        self.ops: list[Op] = []
        self.within: dict[int, int] = {}
        """By the position of a producer, the call that it is fused into."""
        self._liveness, self._is_pure, self._drafter = liveness, is_pure, drafts.Drafter()
        self._outputs: dict[int, _Output] = {}
        self._last_write: dict[int, int] = {}

    def add(self, op: Op) -> None:
        for slot, writes, points in self._liveness.touches(op):
            if writes:
                self._last_write[slot] = len(self.ops)
            if (output := self._outputs.get(slot)) and writes:
                output.overwritten = union(output.overwritten, points)
            elif output:
                output.read = union(output.read, points)
        self.ops.append(op)

    def add_call(self, call: Compute, live: Live) -> None:
        fused, inside = call, box_of(call)
        outputs = (self._outputs[slot] for slot in call.slots if slot in self._outputs)
        for position in sorted({output.position for output in outputs}, reverse=True):
            if not self._is_spare(position, call, live):
                continue
            producer = self.ops[position]
            assert isinstance(producer, Compute)
            smaller = self._inside(producer, fused, inside)
            if not smaller or not _is_most(smaller, box_of(call)):
                continue
            if both := self._both(producer, fused):
                fused, inside, self.within[position] = both, smaller, call.call
        if fused is not call:
            if rim := minus(box_of(call), inside):
                self.add(on_points(call, rim))
            fused = on_points(fused, inside)
        self.add(fused)
        if self._is_pure(fused.kernel):
            self._outputs |= {slot: _Output(len(self.ops) - 1) for slot in _written(call)}

    def _is_spare(self, position: int, call: Compute, live: Live) -> bool:
        """Whether `call` could compute all of a producer's outputs, and few others need them."""
        producer = self.ops[position]
        assert isinstance(producer, Compute)
        box, origins, uses = box_of(producer), _origins(producer), _uses(call)
        for slot, use in _uses(producer).items():
            if not use.written:
                if self._last_write.get(slot, -1) > position:
                    return False
                continue
            output = self._outputs[slot]
            if output.position != position or slot not in uses or uses[slot].written:
                return False
            others = meet(
                seen_from(union(output.read, live.get(slot, NOWHERE)), origins[slot]), box
            )
            if others.size > MOST_LEFT * box.size:
                return False
        return producer.kernel.family == call.kernel.family

    def _inside(self, producer: Compute, call: Compute, inside: ProductSet) -> ProductSet | None:
        """The part of `inside` on which `call` reads just what `producer` has computed."""
        interface, box, uses = call.kernel.interface, call.boxes[0], _uses(call)
        touched, spans = interface.touched(box), inside.spans[::-1]
        for slot in _written(producer):
            read, _, any_level = touched[uses[slot].name]
            own = seen_from(box_of(producer), tuple(-at for at in _origins(producer)[slot]))
            intact = seen_from(minus(own, self._outputs[slot].overwritten), _origins(call)[slot])
            if read is None or any_level or not intact or uses[slot].axes != "IJK":
                return None
            largest = max(intact.boxes, key=lambda each: each.size).spans[::-1]
            # An interface takes a temporary to be computed on the whole box, wherever it is read.
            beyond = [(start, stop - n) for (start, stop), n in zip(read, box.domain, strict=True)]
            beyond[:2] = [(min(low, 0), max(high, 0)) for low, high in beyond[:2]]
            spans = tuple(
                (max(start, first - low), min(stop, last - high))
                for (start, stop), (first, last), (low, high) in zip(
                    spans, largest, beyond, strict=True
                )
            )
        written = [uses[slot].name for slot in _written(call)]
        by_levels = not interface.uses_levels and drafts.keeps_to_level(call.kernel, written)
        if spans[2] != (0, box.domain[2]) and not by_levels:
            return None
        return ProductSet.from_spans(reversed(spans))

    def _both(self, producer: Compute, call: Compute) -> Compute | None:
        """`call` with `producer` fused into it, still on its whole box."""
        theirs, ours, uses = _origins(producer), _origins(call), _uses(call)
        shifts = {_minus(ours[slot], theirs[slot]) for slot in _written(producer)}
        if len(shifts) > 1:
            return None
        [shift], ending = shifts, suffix(call.kernel.stencil)
        links, names = [], {use.name: slot for slot, use in uses.items()}
        for slot, use in _uses(producer).items():
            i, j, k = (n * (axis in use.axes) for axis, n in zip("IJK", shift, strict=True))
            origin = _minus(theirs[slot], (-i, -j, -k))
            if slot not in uses:
                names[use.name + ending], ours[slot] = slot, origin
                links.append((use.name, Link(use.name + ending)))
            elif (uses[slot].axes, uses[slot].data_dims) == (use.axes, use.data_dims):
                links.append((use.name, Link(uses[slot].name, _minus(origin, ours[slot]))))
            else:
                return None
        if (
            kernel := self._drafter.fused(
                producer.kernel.general, call.kernel.general, tuple(links)
            )
        ) is None:
            return None
        scalars = _scalars(call, "") | _scalars(producer, ending)
        fields = [use.name for use in kernel.interface.used_fields]
        return replace(
            call,
            kernel=kernel,
            slots=tuple(names[name] for name in fields),
            scalars=tuple(scalars[use.name] for use in kernel.interface.used_scalars),
            boxes=(Box(call.boxes[0].domain, tuple((n, ours[names[n]]) for n in fields)),),
        )


def _is_most(inside: ProductSet, box: ProductSet) -> bool:
    (k, j, i), whole = inside.shape, box.shape[2]
    return k * j * (i - ROW_END * (i < whole)) >= (1 - MOST_LEFT) * box.size


def _scalars(op: Compute, ending: str) -> dict[str, int]:
    uses = op.kernel.interface.used_scalars
    return {use.name + ending: slot for use, slot in zip(uses, op.scalars, strict=True)}


def _minus(one: Triple, other: Triple) -> Triple:
    return one[0] - other[0], one[1] - other[1], one[2] - other[2]
