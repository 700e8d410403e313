"""A refresh of an array's layers, as data that any device can carry out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from stencil_backends.contract.geometry import Span, Triple


@dataclass(frozen=True, eq=False)
class Move:
    """`array[target box] = array[source box]`, or `sign * array[source box] + addend` at a wall.

    Positions are array indices along I, J and K, with 0 and size 1 on an axis that the array
    lacks. All data dimensions move. The two boxes are disjoint, unless `sign` is 0.
    """

    target: Triple
    source: Triple
    size: Triple
    sign: int = 1
    """1, -1, or 0 to set the target to `addend` without reading the source."""
    addend: Any = None
    """`None` for a plain copy. Otherwise an array of the field's dtype and device that has three
    axes and broadcasts to `size`."""

    def within(self, spans: Sequence[Span]) -> "Move":
        """The part at these positions, counted from its first point."""
        (i, j, k), addend = (start for start, _ in spans), self.addend
        if addend is not None:
            along = zip(spans, addend.shape, strict=True)
            addend = addend[tuple(slice(*span) if n > 1 else slice(1) for span, n in along)]
        target, source = ((a + i, b + j, c + k) for a, b, c in (self.target, self.source))
        a, b, c = (stop - start for start, stop in spans)
        return Move(target, source, (a, b, c), self.sign, addend)

    @cached_property
    def slices(self) -> tuple[tuple[slice, ...], ...]:
        """The target and the source."""
        return tuple(
            tuple(slice(at, at + n) for at, n in zip(start, self.size, strict=True))
            for start in (self.target, self.source)
        )


Layers: TypeAlias = tuple[tuple[Move, ...], ...]
"""Phases that run one after the other. No move reads or writes what another of its phase writes."""


def spatial_view(array: Any, axes: str) -> Any:
    """`array` with an axis of length 1 for each of I, J and K that is not in `axes`."""
    return array[(*(slice(None) if axis in axes else None for axis in "IJK"), ...)]


def refresh(array: Any, axes: str, layers: Layers) -> None:
    """Carry out `layers` by slicing, on a NumPy or CuPy array whose leading axes are `axes`."""
    view = spatial_view(array, axes)
    data_dims = (None,) * (view.ndim - 3)
    for phase in layers:
        for move in phase:
            target, source = map(view.__getitem__, move.slices)
            if move.addend is None:
                target[...] = source
                continue
            addend = move.addend[(..., *data_dims)]
            if move.sign == 0:
                target[...] = addend
            else:
                target[...] = addend + source if move.sign > 0 else addend - source
