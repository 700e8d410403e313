"""What generated code and a call agree on: its arguments, and what it asks of a tile."""

from enum import IntFlag
from typing import NamedTuple

from stencil_backends.contract.geometry import Triple
from stencil_backends.native.variant import Copy

PITCH_GRAIN = 16
"""A buffer's rows are padded to a multiple of this many elements, which keeps them aligned."""

BOX_MEMBERS = ("int64_t size[3];", "sd_span frame[2];")
"""A kernel's `arguments` start with these, and then have a structure for each field."""


class Hints(IntFlag):
    """As in `kernel.h`."""

    FETCH = 1
    STREAM = 2


def pitch(length: int) -> int:
    return -(-length // PITCH_GRAIN) * PITCH_GRAIN


def field_members(c_type: str, dimensions: int) -> str:
    return f"{c_type} *at; sd_span levels; int64_t stride[{dimensions}];"


class Slab(NamedTuple):
    """Memory that grows with the tile: rows of it along the outer axis times along the middle."""

    bytes_per_point: int
    outer: tuple[int, int]
    middle: tuple[int, int]
    """The count of rows is `[0]` times the tile's length, plus `[1]`."""

    def rows(self, outer: int, middle: int) -> int:
        return (self.outer[0] * outer + self.outer[1]) * (self.middle[0] * middle + self.middle[1])


class TileReach(NamedTuple):
    """How far from a tile the code reads, or writes, a field.

    An `Interface` cannot tell: it speaks of whole boxes, in which a temporary that is read on the
    next level has been computed there anyway.
    """

    field: str
    writes: bool
    offsets: tuple[tuple[int, int] | None, ...]
    """The least and the greatest along I, J and K. `None` if the level is computed."""


class Footprint(NamedTuple):
    order: str
    """The outer, the middle and the inner axis of its loops."""
    coupled: str
    """The axes along which a box cannot be cut into tiles."""
    reaches: tuple[TileReach, ...]
    """They hold along the other axes. Of parameters that share an array, one stands for all."""
    overlap: Triple
    """Per axis of `order`, how many points of temporaries neighbouring tiles both compute."""
    widest: int | None
    """The longest row that a tile may have, if its row buffers have a constant size."""
    row_margin: int
    """How many elements a buffer's row has beyond the tile's."""
    row_slots: int
    slabs: tuple[Slab, ...]
    """The buffers of temporaries that are more than a row."""
    reused: tuple[Slab, ...]
    """The parts of fields that are read again later, and so should stay in the cache."""
    strided: bool
    """Whether the loops run across the arrays' rows instead of along them."""
    hints: int
    """The `Hints` that the code can follow."""
    cost: int
    """Of one point, in additions."""
    whole: bool
    """Whether the code was compiled for one tile that is the whole box."""
    refresh: tuple[Copy | None, ...] | None
    """The refresh that is compiled in, if one is."""

    def scratch_bytes(self, outer: int, middle: int, width: int) -> int:
        rows = self.row_slots * 8 * pitch((self.widest or width) + self.row_margin)
        return rows + pitch(width + self.row_margin) * sum(
            slab.bytes_per_point * slab.rows(outer, middle) for slab in self.slabs
        )
