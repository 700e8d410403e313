"""All that grouping knows of a call: its boxes and moves, and what each of their points touches."""

from typing import NamedTuple, TypeAlias

from stencil_backends.contract.geometry import Triple

Offsets: TypeAlias = tuple[int, int] | None
"""The least and the greatest index that point 0 touches along an axis. `None` if the index does
not follow the point: the array lacks the axis, or the level is computed."""


class Memory(NamedTuple):
    """An array that shares no written element with another."""

    number: int
    shape: Triple
    point_bytes: int


class Access(NamedTuple):
    memory: Memory
    writes: bool
    offsets: tuple[Offsets, ...]
    """Along I, J and K."""


class Part(NamedTuple):
    """One box of a kernel, one move, or one exchange between ranks. Its points count from 0."""

    size: Triple
    origin: Triple
    """The index of point 0 in an array that it writes."""
    accesses: tuple[Access, ...]
    cost: int
    """Of one point, in additions."""
    overlap: Triple = (0, 0, 0)
    """How many points of temporaries are computed twice at a cut."""
    coupled: str = ""
    """The axes along which it cannot be cut."""
    shifted: str = ""
    """The axes along which it moves values into layers."""
    exchanges: bool = False
    """If so, it is one point. Each access is a box of a message, and has offsets along just the
    axis at whose end it lies."""


class Call(NamedTuple):
    parts: tuple[Part, ...]
    """They run in this order."""
    order: str = ""
    """The axes of its kernel's arrays, from the largest stride to the smallest."""
    barrier: str = ""
    """Why it cannot be in a group, if it cannot."""

    @property
    def exchanges(self) -> bool:
        return any(part.exchanges for part in self.parts)
