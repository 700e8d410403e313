"""The one thing that can change in a recorded program, besides its fields' values."""

from typing import Any


class Parameter:
    """A scalar argument of a recorded program whose `value` can change between runs."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"Parameter({self.value!r})"
