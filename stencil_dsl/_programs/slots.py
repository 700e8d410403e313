"""The user's arrays and scalars, which a program's ops know only by their slots."""

from collections.abc import Sequence
from typing import Any

from stencil_backends.contract.kernel import Scalars
from stencil_backends.contract.scalars import Converter
from stencil_backends.steps.ops import Op
from stencil_dsl._calls.parameter import Parameter
from stencil_dsl._programs.recorded import Recorded, RecordedCall


class Slots:
    """They are numbered in the order of their first use."""

    def __init__(self, recording: Sequence[Recorded]) -> None:
        distinct = {each.identity: each for one in recording for each in one.operands.values()}
        slots = {identity: slot for slot, identity in enumerate(distinct)}
        self.views = [operand.view for operand in distinct.values()]
        self.arrays = tuple(view.array for view in self.views)
        self.written = {slots[each.identity] for one in recording for each in one.written}
        self.ops: list[Op] = []
        """The step as it was recorded."""
        values: list[Any] = []
        converters: list[Converter] = []
        for number, recorded in enumerate(recording):
            self.ops += recorded.ops(number, slots, len(values))
            if isinstance(recorded, RecordedCall):
                values += recorded.call.values
                converters += recorded.call.converters
        self._values = tuple(values)
        self._parameters = [
            (slot, value, converters[slot])
            for slot, value in enumerate(values)
            if type(value) is Parameter
        ]

    def scalars(self) -> Scalars:
        """The values as they are now. Raises if a `Parameter` has a bad one."""
        if not self._parameters:
            return self._values
        values = list(self._values)
        for slot, parameter, convert in self._parameters:
            values[slot] = convert(parameter.value)
        return tuple(values)
