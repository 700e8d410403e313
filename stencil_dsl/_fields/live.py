"""Plain calls and refreshes of fields with live walls, whose values each one reads anew."""

import itertools
from collections.abc import Sequence
from typing import Any

from stencil_backends.contract.kernel import Scalars
from stencil_backends.contract.scalars import converter
from stencil_backends.steps.ops import WallSlots
from stencil_backends.steps.runs import Arrays, Run
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._scalars.values import UNSET


def destination_of(layout: Layout, side: str) -> tuple[str, str]:
    """The type that a wall's `Parameter` is converted to, and the subject of its errors."""
    dtype = "float64" if layout.dtype.kind == "f" else layout.dtype.name
    return dtype, f"The Parameter of a field's {side!r} condition"


def _check_field(layout: Layout, side: str, value: Any) -> None:
    own = value._layout
    fits = own.dtype == layout.dtype or own.dtype.kind == layout.dtype.kind == "f"
    if not fits or own.device != layout.device:
        raise ValueError(
            f"The live field of the {side!r} condition must hold {layout.dtype}, on the device of "
            f"the field that it bounds, but is\n{value!r}\nMake it with that dtype and backend."
        )


class LiveValues:
    """Gives them the slots that follow a call's own."""

    def __init__(self, arrays: int, scalars: int) -> None:
        self._free = itertools.count(arrays), itertools.count(scalars)
        self._fields: list[Any] = []
        self._parameters: list[tuple[Any, Any]] = []

    def add(self, layout: Layout, values: Sequence[Any]) -> WallSlots:
        arrays, scalars = list[int](), list[int]()
        for wall, value in zip(layout.live_walls, values, strict=True):
            if wall.live:
                _check_field(layout, wall.side, value)
                arrays.append(next(self._free[0]))
                self._fields.append(value)
            else:
                scalars.append(next(self._free[1]))
                self._parameters.append((value, converter(*destination_of(layout, wall.side))))
        return WallSlots(tuple(arrays), layout.wall_axes, tuple(scalars))

    @property
    def arrays(self) -> Arrays:
        return tuple([field._array for field in self._fields])

    def scalars(self) -> list[Any]:
        """Raises unless all values can be read."""
        for field in self._fields:
            if field._view.holders:
                field._view.check_read(f"The buffer of {field._title}")
                field._view.acquire()
        # In a block only a new field asks, and its program refreshes it with the later values.
        values = ((parameter._own._value, convert) for parameter, convert in self._parameters)
        return [convert(0 if value is UNSET else value) for value, convert in values]

    def around(self, run: Run) -> Run:
        """What takes just the call's own arguments."""
        if not self._fields and not self._parameters:
            return run
        more = self.arrays

        def with_values(arrays: Arrays, scalars: Scalars) -> None:
            run(arrays + more, [*scalars, *self.scalars()])

        return with_values
