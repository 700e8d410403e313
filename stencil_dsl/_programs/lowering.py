"""From entries to ops.

    dt = 0.1 / u.max()          reduce u to $0; $2 = $1 / $0
    step(u, dt)            ->   $3 = convert $2; compute u with $3; refresh u

A launch takes only slots that nothing else writes, so that it may run later than their ops.
"""

from typing import Any, NamedTuple

from stencil_backends.contract.arithmetic import KINDS, Destination, Evaluate, Kind
from stencil_backends.contract.geometry import Points
from stencil_backends.contract.reckoning import Loop, Reduce, Repeat
from stencil_backends.contract.scalars import converter
from stencil_backends.steps.ops import Invoke, Op, WallSlots
from stencil_dsl._calls.call import CheckedCall, ops_of
from stencil_dsl._calls.caller import subject
from stencil_dsl._fields import reductions
from stencil_dsl._fields.field import Field
from stencil_dsl._fields.live import destination_of
from stencil_dsl._fields.refreshes import Refresh
from stencil_dsl._mpi.partners import partners_along
from stencil_dsl._programs import entries
from stencil_dsl._programs.entries import Entry, Recording
from stencil_dsl._programs.slots import Slots
from stencil_dsl._scalars.values import Changing, python_number


class _Value(NamedTuple):
    slot: int
    kind: Kind


def lower(recording: Recording, slots: Slots) -> list[Op]:
    """It adds the scalars to `slots`. Each entry has at least one op, and no reduction a finish."""
    lowering = _Lowering(slots)
    for lowering.call, entry in enumerate(recording.entries):
        lowering.add(entry)
    return lowering.ops


class _Lowering:
    def __init__(self, slots: Slots) -> None:
        self.ops: list[Op] = []
        self.call = 0
        self._slots = slots
        self._loops: list[tuple[_Value, _Value]] = []
        """For each, the passes that are left, and whether an `until` has held."""

    def add(self, entry: Entry) -> None:
        match entry:
            case entries.Call(call):
                self._add_call(call)
            case entries.Update(field):
                self._refresh(field)
            case entries.Reduction():
                self._add_reduction(entry)
            case entries.ReductionAlong(name, field, out):
                own = self._slot(field), self._slot(out)
                self._refresh(
                    out, reductions.along(self.call, name, field._layout, out._layout.axes, own)
                )
            case entries.Solve(_, rhs, out):
                touched = (
                    Points(self._slot(field), writes, field._layout.owned_spans)
                    for field, writes in ((rhs, False), (out, True))
                )
                self._refresh(out, Invoke(self.call, tuple(touched), "a solver runs"))
            case entries.Operation(name, operands, kinds, result):
                values = map(_Value, map(self._slots.holding, operands), kinds)
                is_safe = name in ("truediv", "floordiv", "mod") and _divides(operands[1])
                self._evaluate(name, self._value(result), *values, is_safe=is_safe)
            case entries.Assignment(parameter, value):
                self._assign(self._value(parameter), self._value(value))
            case entries.HostCall():
                self._slots.changes = True
                every = range(len(self._slots.arrays))
                touched = (Points(slot, writes, ()) for slot in every for writes in (False, True))
                self.ops.append(Invoke(self.call, tuple(touched), "Python is called"))
            case entries.LoopStart(limit):
                self._start_loop(limit)
            case entries.Until(condition, depth):
                held, holds = self._loops[depth][1], self._new(bool)
                self._evaluate("truth", holds, self._value(condition))
                self._evaluate("or_", held, held, holds)
            case entries.LoopEnd():
                self._end_loop()

    def _add_call(self, call: CheckedCall) -> None:
        plan = call.binding.plan
        pairs = zip(plan.kernel.interface.used_scalars, call.values, strict=True)
        scalars = [
            self._argument(value, Destination(use.dtype, subject(call.stencil, use.name)))
            for use, value in pairs
        ]
        arrays = [self._slots.of_array[operand.identity] for operand in call.operands]
        ops = ops_of(
            plan, self.call, arrays, scalars, lambda n: self._walls(call.operands[n].source)
        )
        self.ops += ops

    def _add_reduction(self, entry: entries.Reduction) -> None:
        layout, total = entry.fields[0]._layout, self._value(entry.result)
        if entry.name == "mean":
            total = self._new(float if layout.dtype.kind == "f" else int)
        terms, arrays = (
            reductions.terms_of(entry.name, layout),
            tuple(map(self._slot, entry.fields)),
        )
        self.ops.append(
            Reduce(self.call, terms, arrays, *total, partners_along(layout.indices, "IJK"))
        )
        if entry.name == "mean":
            count = reductions.count_of(layout)
            mean = self._value(entry.result)
            self._evaluate("truediv", mean, total, self._value(count), is_safe=count > 0)

    def _start_loop(self, limit: Any) -> None:
        left, held = self._new(int), self._new(bool)
        self._assign(left, self._value(limit))
        self._assign(held, self._value(False))
        self.ops.append(Loop(self.call))
        self._loops.append((left, held))

    def _end_loop(self) -> None:
        (left, held), is_last, one = self._loops.pop(), self._new(bool), self._value(1)
        self._evaluate("le", is_last, left, one)
        self._evaluate("sub", left, left, one, is_safe=True)
        self._evaluate("or_", held, held, is_last)
        self.ops.append(Repeat(self.call, held.slot))

    def _refresh(self, field: Field, *writing: Op) -> None:
        walls = self._walls(field)
        self.ops += [*writing, Refresh(self.call, self._slot(field), field._layout, walls=walls)]

    def _walls(self, field: Field) -> WallSlots:
        layout = field._layout
        pairs = list(zip(layout.live_walls, field._wall_values, strict=True))
        arrays = (self._slot(value) for wall, value in pairs if wall.live)
        scalars = (
            self._argument(value._own, Destination(*destination_of(layout, wall.side)))
            for wall, value in pairs
            if not wall.live
        )
        return WallSlots(tuple(arrays), layout.wall_axes, tuple(scalars))

    def _argument(self, number: Any, destination: Destination) -> int:
        if not isinstance(number, Changing):
            return self._slots.constant(number)
        convert = converter(*destination)
        slot = self._slots.converted(number, convert)
        if number in self._slots.computed:
            convert(self._slots.kinds[number](0))
            self._evaluate(
                "convert", _Value(slot, type(convert(0))), self._value(number), to=destination
            )
        return slot

    def _assign(self, target: _Value, value: _Value) -> None:
        self._evaluate("convert", target, value, to=Destination(KINDS[target.kind], "A Parameter"))

    def _evaluate(
        self,
        name: str,
        target: _Value,
        *operands: _Value,
        to: Destination | None = None,
        is_safe: bool = False,
    ) -> None:
        slots, kinds = zip(*operands, strict=True)
        self.ops.append(
            Evaluate(self.call, name, target.slot, slots, kinds, target.kind, to, is_safe)
        )

    def _slot(self, field: Field) -> int:
        return self._slots.of_array[field._serial]

    def _value(self, number: Any) -> _Value:
        if isinstance(number, Changing):
            return _Value(self._slots.holding(number), self._slots.kinds[number])
        return _Value(self._slots.holding(number), type(python_number(number, "")))

    def _new(self, kind: Kind) -> _Value:
        return _Value(self._slots.variable(kind), kind)


def _divides(divisor: Any) -> bool:
    """Whether it does so any number without an error."""
    return not isinstance(divisor, Changing) and divisor not in (0, -1)
