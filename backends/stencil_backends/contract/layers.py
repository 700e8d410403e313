"""A refresh of an array's layers, as data that any device can carry out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from stencil_backends.contract.geometry import Span, Triple


class Live(NamedTuple):
    """An addend that is `scale` times the value which a wall has when the move is made.

    The product is taken in float64, or for integers in int64, and converted to the array's type.
    """

    scale: float
    number: int
    """Among the refresh's scalars or, with a `start`, among its walls' arrays."""
    start: Triple | None = None
    """Where a box of the move's size starts in that array."""
    beyond: str = ""
    """The axes along which the target lies in layers, and so elsewhere than its values."""


class Pivot(NamedTuple):
    """A second source, whose multiple is added last."""

    source: Triple
    weight: float


@dataclass(frozen=True, eq=False)
class Move:
    """`array[target box] = array[source box]`, or `addend + weight * array[source box]` at a wall.

    Positions are array indices along I, J and K, with 0 and size 1 on an axis that the array
    lacks. All data dimensions move. The two boxes are disjoint, unless `weight` is 0.
    """

    target: Triple
    source: Triple
    size: Triple
    weight: float = 1
    """With 0, the target is set to `addend`, and the source is not read."""
    addend: Any = None
    """`None` for a plain copy. Otherwise `Live`, or an array of the field's dtype and device that
    has three axes and broadcasts to `size`."""
    pivot: Pivot | None = None

    @property
    def live(self) -> Live | None:
        return self.addend if isinstance(self.addend, Live) else None

    def within(self, spans: Sequence[Span]) -> "Move":
        """The part at these positions, counted from its first point."""

        def moved(start: Triple) -> Triple:
            i, j, k = (at + span[0] for at, span in zip(start, spans, strict=True))
            return i, j, k

        addend, pivot = self.addend, self.pivot and self.pivot._replace(source=moved(self.pivot[0]))
        if live := self.live:
            addend = live._replace(start=live.start and moved(live.start))
        elif addend is not None:
            along = zip(spans, addend.shape, strict=True)
            addend = addend[tuple(slice(*span) if n > 1 else slice(1) for span, n in along)]
        a, b, c = (stop - start for start, stop in spans)
        own = Move(moved(self.target), moved(self.source), (a, b, c))
        return replace(own, weight=self.weight, addend=addend, pivot=pivot)

    def box(self, start: Triple) -> tuple[slice, ...]:
        return tuple(slice(at, at + n) for at, n in zip(start, self.size, strict=True))

    @cached_property
    def slices(self) -> tuple[tuple[slice, ...], ...]:
        """The target and the source."""
        return self.box(self.target), self.box(self.source)


Layers: TypeAlias = tuple[tuple[Move, ...], ...]
"""Phases that run one after the other. No move reads or writes what another of its phase writes."""


class WallValues(NamedTuple):
    """What the live moves of a refresh read."""

    arrays: Sequence[Any] = ()
    axes: Sequence[str] = ()
    """Those of each array."""
    scalars: Sequence[Any] = ()
    """Floats for an array of floats, and otherwise integers. To bind, their count is enough."""

    def of(self, move: Move) -> Any:
        """The box of values that a move reads, or `None` if it reads no array."""
        if move.live is None or move.live.start is None:
            return None
        number = move.live.number
        return spatial_view(self.arrays[number], self.axes[number])[move.box(move.live.start)]


NO_WALL_VALUES = WallValues()


def spatial_view(array: Any, axes: str) -> Any:
    """`array` with an axis of length 1 for each of I, J and K that is not in `axes`."""
    return array[(*(slice(None) if axis in axes else None for axis in "IJK"), ...)]


def refresh(array: Any, axes: str, layers: Layers, walls: WallValues = NO_WALL_VALUES) -> None:
    """Carry out `layers` by slicing, on an array whose leading axes are `axes`."""
    import numpy as np  # workers import this module, and start without NumPy

    from stencil_backends.contract.arrays import computable

    def addend_of(move: Move) -> Any:
        if (live := move.live) is None:
            return computable(move.addend)
        wide = np.float64 if array.dtype.kind == "f" else np.int64
        values = computable(walls.of(move)) if live.start else wide(walls.scalars[live.number])
        return (values.astype(wide) * wide(live.scale)).astype(array.dtype)

    view = spatial_view(array, axes)
    components = (..., *(None,) * (view.ndim - 3))
    for phase in layers:
        for move in phase:
            target, source = map(view.__getitem__, move.slices)
            if move.addend is None:
                target[...] = source
                continue
            value, source = addend_of(move), computable(source)
            value = value[components] if value.ndim else value
            if move.weight == 1:
                value = value + source
            elif move.weight:
                value = value - source if move.weight == -1 else value + move.weight * source
            if move.pivot:
                value = value + move.pivot.weight * computable(view[move.box(move.pivot.source)])
            target[...] = value
