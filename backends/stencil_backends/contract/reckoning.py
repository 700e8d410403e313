"""The ops that reduce arrays and steer a step. An engine is given them as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from numpy.typing import NDArray

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.geometry import Points

Index: TypeAlias = tuple[slice, ...]
"""A box, along an array's leading dimensions."""


class Partners(Protocol):
    """The ranks that hold the other parts of what is reduced."""

    def join(self, words: NDArray[Any], sums: int, /) -> None:
        """In one message, add up the first `sums` of their int64 and maximise the rest."""


class Terms(NamedTuple):
    """What a reduction takes together: the points of one array, or the products of two."""

    name: Literal["sum", "min", "max"]
    axes: str
    boxes: tuple[Index, ...]
    weights: Any = None
    """A second array that is no user's."""

    def arrays(self, given: Sequence[Any]) -> tuple[Any, ...]:
        return (*given,) if self.weights is None else (*given, self.weights)

    def points(self, slots: tuple[int, ...]) -> Iterator[Points]:
        return (Points(slot, False, _spans(box)) for slot in slots for box in self.boxes)


@dataclass(frozen=True, eq=False)
class Reduce:
    """Take this rank's terms together, for a later `Finish`."""

    call: int
    terms: Terms
    slots: tuple[int, ...]
    target: int
    """A scalar slot."""
    kind: type
    """`bool`, `int` or `float`."""
    partners: Partners | None
    roughly: bool = False
    """Whether the arrays stay as they are until then, so that a rough sum can be done again."""

    def points(self) -> Iterator[Points]:
        return self.terms.points(self.slots)


@dataclass(frozen=True)
class Finish:
    """Join and round reductions that have the same partners, and assign their targets."""

    call: int
    reductions: tuple[Reduce, ...]
    """The sums come first."""

    def points(self) -> Iterator[Points]:
        return iter(())


@dataclass(frozen=True, eq=False)
class ReduceAlong:
    """Reduce one box along some of its axes, into another array."""

    call: int
    terms: Terms
    slots: tuple[int, ...]
    """That of the terms, and that of the result."""
    kept: str
    """The axes of the result."""
    divisor: int
    """For a mean. Otherwise 0."""
    partners: Partners | None

    @property
    def result_box(self) -> Index:
        [box] = self.terms.boxes
        return tuple(box[self.terms.axes.index(axis)] for axis in self.kept)

    def points(self) -> Iterator[Points]:
        yield from self.terms.points(self.slots[:1])
        yield Points(self.slots[1], True, _spans(self.result_box))


@dataclass(frozen=True)
class Loop:
    """The ops from here to the matching `Repeat` are a pass."""

    call: int

    def points(self) -> Iterator[Points]:
        return iter(())


@dataclass(frozen=True)
class Repeat:
    """Go back to the `Loop`, unless a scalar holds."""

    call: int
    until: int

    def points(self) -> Iterator[Points]:
        return iter(())


class Reckoning(NamedTuple):
    """What one thread does between launches, in this order."""

    finish: Finish | None = None
    evaluations: tuple[Evaluate, ...] = ()
    turn: Loop | Repeat | None = None


def _spans(box: Index) -> tuple[tuple[int, int], ...]:
    return tuple((along.start, along.stop) for along in box)
