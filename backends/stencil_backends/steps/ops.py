"""A step is a sequence of frozen ops over slots. No op holds a user's array or scalar.

A slot is a position among the arrays, or among the scalars, that the step is run on. Each op has
the number of the user's `call` that it stands for, and says which points it reads and writes.
Those on scalars are in `contract/arithmetic.py` and `contract/reckoning.py`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from stencil_backends.contract.geometry import Box, Points, Span
from stencil_backends.contract.kernel import Array, Kernel, Transfer
from stencil_backends.contract.layers import Layers


class Op(Protocol):
    @property
    def call(self) -> int: ...

    def points(self) -> Iterator[Points]: ...


@dataclass(frozen=True)
class Compute:
    """Run a kernel on some boxes."""

    call: int
    kernel: Kernel
    slots: tuple[int, ...]
    """One for each of the interface's `used_fields`."""
    scalars: tuple[int, ...]
    """One for each of its `used_scalars`."""
    boxes: tuple[Box, ...]
    shared: str = ""
    """The axes along which other ranks compute more of the same subdomain."""

    def points(self) -> Iterator[Points]:
        interface = self.kernel.interface
        for box in self.boxes:
            touched, origins = interface.touched(box), dict(box.origins)
            for use, slot in zip(interface.used_fields, self.slots, strict=True):
                read, written, any_level = touched[use.name]
                for writes, spans in ((False, read), (True, written)):
                    if spans is not None:
                        size = [stop - start for start, stop in spans]
                        first = [a + b for (a, _), b in zip(spans, origins[use.name], strict=True)]
                        yield Points(slot, writes, _spans(use.axes, first, size, any_level))


class WallSlots(NamedTuple):
    """Where a refresh finds its `WallValues`."""

    arrays: tuple[int, ...] = ()
    axes: tuple[str, ...] = ()
    scalars: tuple[int, ...] = ()


FIXED_WALLS = WallSlots()


@dataclass(frozen=True)
class MoveLayers:
    """Fill layers of an array from its own points."""

    call: int
    slot: int
    axes: str
    layers: Layers
    walls: WallSlots = FIXED_WALLS

    def points(self) -> Iterator[Points]:
        for move in (move for phase in self.layers for move in phase):
            if move.weight:
                yield Points(self.slot, False, _spans(self.axes, move.source, move.size))
            if move.pivot:
                yield Points(self.slot, False, _spans(self.axes, move.pivot.source, move.size))
            if (live := move.live) and live.start:
                spans = _spans(self.walls.axes[live.number], live.start, move.size)
                yield Points(self.walls.arrays[live.number], False, spans)
            yield Points(self.slot, True, _spans(self.axes, move.target, move.size))


@dataclass(frozen=True)
class OnPart:
    """An op on what one device holds of arrays that are spread over several."""

    call: int
    part: int
    op: Compute | MoveLayers

    def points(self) -> Iterator[Points]:
        """Its own are not indices into the whole arrays."""
        return (points._replace(spans=()) for points in self.op.points())


class Transport(Protocol):
    """Carries the halos of some arrays to those who compute the neighbouring points."""

    def start(self, arrays: Sequence[Array], /) -> Transfer: ...

    def points(self, *, received: bool) -> Iterator[Points]:
        """Those that it reads or fills. Their slots are positions among its own arrays."""


@dataclass(frozen=True)
class Send:
    call: int
    slots: tuple[int, ...]
    axes: tuple[str, ...]
    """Those of each slot."""
    transport: Transport

    def points(self, *, received: bool = False) -> Iterator[Points]:
        for own in self.transport.points(received=received):
            yield own._replace(slot=self.slots[own.slot])


@dataclass(frozen=True)
class Wait:
    """Receive the halos of an earlier `Send`."""

    call: int
    send: Send

    def points(self) -> Iterator[Points]:
        return self.send.points(received=True)


class Peers(Protocol):
    def share(self, error: Exception | None, /) -> None:
        """Tell all others of `error` or, if there is none, raise one that another had."""


@dataclass(frozen=True)
class Agree:
    """Ends a call that can fail on one rank alone. Its other ops all run, and then all raise."""

    call: int
    peers: Peers

    def points(self) -> Iterator[Points]:
        return iter(())


@dataclass(frozen=True)
class Invoke:
    """Call the Python function that the step is given for this call."""

    call: int
    touched: tuple[Points, ...]
    what: str
    """As in "then Python is called"."""

    def points(self) -> Iterator[Points]:
        return iter(self.touched)


def _spans(
    axes: str, first: Sequence[int], size: Sequence[int], any_level: bool = False
) -> tuple[Span | None, ...]:
    """From positions along I, J and K to the dimensions of an array that has `axes`."""
    return tuple(
        None if any_level and n == 2 else (first[n], first[n] + size[n])
        for n in map("IJK".index, axes)
    )
