"""The user's arrays and numbers, which a program's ops know only by their slots."""

from collections.abc import Callable, Collection, Hashable
from typing import Any

from stencil_backends.contract.arithmetic import INT64, Kind, Registers
from stencil_backends.contract.kernel import Scalars
from stencil_backends.contract.scalars import Converter
from stencil_dsl._programs.entries import Assignment, Operation, Recording, Reduction
from stencil_dsl._scalars.values import UNSET, Changing, Parameter, python_number, widest


class Slots:
    """Arrays are numbered in the order of their first use. Scalars are added as ops need them."""

    def __init__(self, recording: Recording) -> None:
        uses = [use for entry in recording.entries for use in entry.uses()]
        distinct = {use.operand.identity: use.operand for use in uses}
        self.of_array: dict[Hashable, int] = {key: slot for slot, key in enumerate(distinct)}
        self.views = [operand.view for operand in distinct.values()]
        self.arrays = tuple(view.array for view in self.views)
        self.written = {self.of_array[use.operand.identity] for use in uses if use.written}
        self.kinds = recording.kinds
        self.computed: dict[Changing, int] = {}
        """What the program assigns, with the first call that does."""
        for call, entry in enumerate(recording.entries):
            if isinstance(entry, Operation | Reduction | Assignment):
                own = entry.parameter if isinstance(entry, Assignment) else entry.result
                self.computed.setdefault(own, call)
        self.of_number: dict[Changing, int] = {}
        self.changes = False
        """Whether any op writes a scalar."""
        self._values: list[Any] = []
        self._fixed: tuple[Any, ...] = ()
        self._loads: list[tuple[int, Changing, Callable[[Any], Any]]] = []

    def constant(self, value: Any) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def variable(self, kind: Kind) -> int:
        self.changes = True
        return self.constant(kind(0))

    def holding(self, number: Any) -> int:
        """The slot of an operand or a result."""
        if not isinstance(number, Changing):
            return self.constant(python_number(number, ""))
        if number not in self.of_number:
            kind = type(python_number(self.kinds[number](0), ""))
            self.of_number[number] = self.variable(kind)
            self._loads.append((self.of_number[number], number, _keeping(kind)))
        return self.of_number[number]

    def converted(self, number: Changing, convert: Converter) -> int:
        """A new slot, which starts each run with the value that `number` has then."""
        slot = self.constant(convert(0))
        if isinstance(number, Parameter):
            self._loads.append((slot, number, convert))
        return slot

    def scalars(self) -> Scalars:
        """The values as they are now. Raises if a `Parameter` has a bad one."""
        if not self._loads and not self.changes:
            self._fixed = self._fixed or tuple(self._values)  # a chain knows it by its identity
            return self._fixed
        values = Registers(self._values)
        self.load(values)
        return values if self.changes else tuple(values)

    def load(self, values: list[Any]) -> None:
        for slot, number, convert in self._loads:
            if (value := number._value) is not UNSET:
                values[slot] = convert(value)

    def loaded_from(self, number: Changing) -> list[tuple[int, Callable[[Any], Any]]]:
        """The slots that start a run with its value, each with its conversion."""
        return [(slot, convert) for slot, own, convert in self._loads if own is number]

    def publish(self, values: Scalars, before: int) -> None:
        """Give the user what the calls `before` have computed in this step, or any call earlier."""
        for number, call in self.computed.items():
            if call < before or number._value is not UNSET:
                number._value = values[self.of_number[number]]

    def given(self, slots: Collection[int], values: Scalars) -> list[Any]:
        """The values of these slots, less those of `Scalar`s, which a run computes before use."""
        own = {slot for n, slot in self.of_number.items() if not isinstance(n, Parameter)}
        return [values[slot] for slot in slots if slot not in own]


def _keeping(kind: Kind) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if type(value) is float is kind:
            return value
        number = python_number(value, "The value of a Parameter")
        if widest(kind, type(number)) is not kind:
            raise TypeError(
                f"A Parameter is now {number!r}, but its program was recorded to compute with it "
                f"as {kind.__name__}. Make it as Parameter({type(number)(0)}) before the block."
            )
        if kind is int and number not in INT64:
            raise OverflowError(f"A Parameter is {number}, which is out of range for int64.")
        return kind(number)

    return convert
