"""The three axes, at cell centres and at faces."""

import operator
from dataclasses import dataclass
from typing import Any, NoReturn, final


@dataclass(frozen=True)
class AxisIndex:
    """A position counted from one end of a box, as GTScript writes it: `I[0] + 1`, `J[-1]`."""

    axis: str
    index: int
    offset: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        if self.offset:
            return AxisIndex(self.axis, self.index).__add__, (self.offset,)
        return Axis(self.axis).__getitem__, (self.index,)

    def __add__(self, offset: int) -> "AxisIndex":
        return AxisIndex(self.axis, self.index, self.offset + operator.index(offset))

    __radd__ = __add__

    def __sub__(self, offset: int) -> "AxisIndex":
        return self + -operator.index(offset)


@final
class Axis:
    """The cell centres along an axis, such as `I`, or its faces, `I - 1/2`.

    Face `i` is the lower face of cell `i`. Only six instances exist, in every process, so that
    a key like `(I - 1/2, J, K)` is hashed and compared without running any Python.
    """

    __slots__ = ("_twin", "name", "on_faces")
    __iter__ = None  # otherwise `__getitem__` would make an axis an endless sequence

    name: str
    on_faces: bool
    _twin: "Axis"

    def __new__(cls, name: str, on_faces: bool = False) -> "Axis":
        return _AXES[name, on_faces]

    def __reduce__(self) -> str | tuple[Any, ...]:
        return (self._twin.__sub__, (1 / 2,)) if self.on_faces else self.name

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"The axis {self} cannot be changed.")

    def __repr__(self) -> str:
        return f"{self.name} - 1/2" if self.on_faces else self.name

    @property
    def __gt_axis_name__(self) -> str:
        return self.name

    def __getitem__(self, index: Any) -> AxisIndex:
        return AxisIndex(self.name, operator.index(index))

    def __sub__(self, shift: float) -> "Axis":
        if shift == 0.5 and not self.on_faces:
            return self._twin
        return self + -shift

    def __add__(self, shift: float) -> "Axis":
        if shift == 0:
            return self
        if shift == (0.5 if self.on_faces else -0.5):
            return self._twin
        name, total = self.name, shift - 0.5 * self.on_faces
        raise ValueError(
            f"There is no location {name} {'-' if total < 0 else '+'} {abs(total)}. Cell centres "
            f"are {name}, and faces are {name} - 1/2: face i is the lower face of cell i."
        )


def _make_axes() -> dict[tuple[str, bool], Axis]:
    axes = {(name, faces): object.__new__(Axis) for name in "IJK" for faces in (False, True)}
    for (name, on_faces), axis in axes.items():
        object.__setattr__(axis, "name", name)
        object.__setattr__(axis, "on_faces", on_faces)
        object.__setattr__(axis, "_twin", axes[name, not on_faces])
    return axes


_AXES = _make_axes()

I = Axis("I")
"""The cell centres along the first horizontal axis. `I - 1/2` is the faces."""
J = Axis("J")
"""The cell centres along the second horizontal axis. `J - 1/2` is the faces."""
K = Axis("K")
"""The cell centres along the vertical axis. `K - 1/2` is the faces."""
