"""Where a statement runs, in terms of the box that a call gives it."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

Triple: TypeAlias = tuple[int, int, int]
Span: TypeAlias = tuple[int, int]
"""From the first point to one past the last."""

NATIVE_ORDER = "KJI"
"""The axes of the native backends' own arrays, from the largest stride to the smallest."""


class Bound(NamedTuple):
    """A position along an axis, `offset` points from the box's start or from one past its end."""

    from_end: bool
    offset: int

    def within(self, span: Span) -> int:
        return span[self.from_end] + self.offset

    @property
    def following(self) -> "Bound":
        return Bound(self.from_end, self.offset + 1)


BOTTOM, TOP = Bound(False, 0), Bound(True, 0)


class Region(NamedTuple):
    """A horizontal region. `None` leaves a side open."""

    i_start: Bound | None
    i_stop: Bound | None
    j_start: Bound | None
    j_stop: Bound | None

    def is_thin(self, axis: str) -> bool:
        """Whether its length along that axis does not grow with the box's."""
        start, stop = self[:2] if axis == "I" else self[2:]
        return axis != "K" and (start or BOTTOM).from_end == (stop or TOP).from_end


@dataclass(frozen=True)
class Box:
    """One box of points to compute."""

    domain: Triple
    origins: tuple[tuple[str, Triple], ...]
    """Per field that is used, the array index of the box's first point; 0 on an axis it lacks."""
    frame: tuple[Span, Span] | None = None
    """The I and J spans that regions refer to, counted from this box's first point, if they are
    not the box's own: a rank computes only its share of a subdomain."""


class Points(NamedTuple):
    """A box of array indices that holds all that an op reads, or writes, there."""

    slot: int
    writes: bool
    spans: tuple[Span | None, ...]
    """Along the array's leading dimensions. `None` is all of one, and so are those that follow."""


class Alias(NamedTuple):
    """`name[offset]` is `same_as[offset + shift]`."""

    name: str
    same_as: str
    shift: Triple
