"""Where the temporaries that leave registers lie in a GPU's global memory."""

from dataclasses import dataclass
from typing import NamedTuple

from stencil_backends.contract.geometry import Span, Triple

_ALIGNMENT = 256


class Room(NamedTuple):
    """Room for one temporary at a time."""

    axes: str
    itemsize: int
    components: int


@dataclass(frozen=True)
class Scratch:
    """All slots cover the box and one margin, so those with equal axes have equal strides."""

    order: str
    margins: tuple[Span, Span, Span]
    """Per axis, how far the first point lies from the box's, and the end from the box's end."""
    slots: tuple[Room, ...]
    slot_of: dict[str, int]

    def strides(self, axes: str, domain: Triple) -> tuple[int, int, int, int]:
        """In elements, along I, J and K, and from one component to the next."""
        strides, size = [0, 0, 0], 1
        for n in ("IJK".index(axis) for axis in reversed(self.order) if axis in axes):
            strides[n] = size
            size *= domain[n] + self.margins[n][1] - self.margins[n][0]
        return strides[0], strides[1], strides[2], size

    def places(self, domain: Triple) -> tuple[list[int], int]:
        """In bytes, where the box's first point lies in each slot, and the size of all."""
        places, total = [], 0
        for slot in self.slots:
            *strides, size = self.strides(slot.axes, domain)
            first = -sum(low * n for (low, _), n in zip(self.margins, strides, strict=True))
            places.append(total + first * slot.itemsize)
            total += size * slot.components * slot.itemsize
            total += -total % _ALIGNMENT
        return places, total
