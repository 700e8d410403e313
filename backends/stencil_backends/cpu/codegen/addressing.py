"""C text for where an element lies: in a field, or in a temporary's buffer."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.contract import ir
from stencil_backends.contract.dtypes import itemsize
from stencil_backends.contract.geometry import Bound
from stencil_backends.cpu.codegen.buffers import Buffer, Window
from stencil_backends.cpu.footprint import pitch
from stencil_backends.native.printer import C_TYPES, SUFFIXES, Names
from stencil_backends.native.text import grouped, plus, times
from stencil_backends.native.variant import Variant


class Dimension(NamedTuple):
    """How a position along one axis adds to an address."""

    stride: str
    origin: str = ""
    """The position of the first element, if it is not 0."""
    ring: int | None = None

    def term(self, position: str) -> str:
        if self.ring == 1:
            return ""
        position = f"{position} - {grouped(self.origin)}" if self.origin else position
        if self.ring:
            position = f"(uint32_t)({position}) % {self.ring}"
        return times(position, self.stride)


class Location(NamedTuple):
    """A variable in memory."""

    c_type: str
    base: str
    axes: dict[str, Dimension]
    data: tuple[Dimension, ...]
    levels: tuple[str, str]
    """The first level to which a computed index may go, and one past the last."""


@dataclass(frozen=True)
class Memory:
    """Where every variable of a kernel lies. Its text refers to the kernel's context, `c`."""

    stencil: flat.Flat
    order: str
    variant: Variant
    buffers: dict[str, Buffer]
    widest: int | None
    names: Names

    def name(self, variable: str) -> str:
        return self.names(variable, self.stencil.variables[variable].shown)

    @cached_property
    def row_start(self) -> int:
        """Where a tile's first point lies in a buffer's row."""
        below = max((buffer.windows[2].below for buffer in self.buffers.values()), default=0)
        return pitch(below)

    @cached_property
    def row_margin(self) -> int:
        above = max((buffer.windows[2].above for buffer in self.buffers.values()), default=0)
        return self.row_start + above

    @cached_property
    def row_origin(self) -> str:
        """The position along the row of a buffer's first element."""
        return plus(f"c->tile.along[{self.order[2]}].start", -self.row_start)

    @cached_property
    def slot_pitch(self) -> str:
        """A constant where it can be: the row slots of a type then share one register."""
        return str(pitch(self.widest + self.row_margin)) if self.widest else "c->pitch"

    @cached_property
    def slot_bases(self) -> dict[str, str]:
        """By type, the member of the context through which its row slots are reached."""
        dtypes = (buffer.dtype for buffer in self.buffers.values() if buffer.slot is not None)
        return {dtype: f"rows_{SUFFIXES[dtype]}" for dtype in dtypes}

    def size(self, axis: str) -> str:
        fixed = self.variant.fixed
        if fixed and fixed.boxes:
            return str(fixed.boxes[0].domain["IJK".index(axis)])
        return f"c->arg.size[{axis}]"

    def level(self, bound: Bound) -> str:
        return plus(self.size("K"), bound.offset) if bound.from_end else str(bound.offset)

    def span(self, axis: str, start: Bound | None, stop: Bound | None) -> str:
        """One side of a region."""
        ends = [
            far
            if bound is None
            else plus(f"c->arg.frame[{axis}].{('start', 'stop')[bound.from_end]}", bound.offset)
            for bound, far in ((start, "-SD_FAR"), (stop, "SD_FAR"))
        ]
        return f"(sd_span){{{ends[0]}, {ends[1]}}}"

    def count(self, axis: str, window: Window) -> str:
        """How many positions a buffer holds along an outer axis."""
        length = plus(f"c->length[{axis}]", window.below + window.above)
        return str(window.ring) if window.ring else grouped(length)

    def place(self, name: str) -> Location:
        variable = self.stencil.variables[name]
        return self._buffer(variable) if name in self.buffers else self._field(variable)

    def _field(self, field: ir.Variable) -> Location:
        member = f"c->arg.{self.name(field.name)}"
        strides = [f"{member}.stride[{n}]" for n in (*"IJK", *range(3, 3 + len(field.data_dims)))]
        if self.variant.fixed:
            strides = list(map(str, dict(self.variant.fixed.strides)[field.name]))
        if self.variant.contiguous_axis(field.name, field.axes) == self.order[2]:
            strides["IJK".index(self.order[2])] = "1"
        return Location(
            "uint8_t" if field.dtype == "bool" else C_TYPES[field.dtype],
            f"{member}.at",
            {axis: Dimension(strides["IJK".index(axis)]) for axis in field.axes},
            tuple(map(Dimension, strides[3:])),
            (f"{member}.levels.start", f"{member}.levels.stop"),
        )

    def _buffer(self, temporary: ir.Variable) -> Location:
        buffer = self.buffers[temporary.name]
        c_type, levels = C_TYPES[buffer.dtype], ("0", self.size("K"))
        axes, stride = {self.order[2]: Dimension("1", self.row_origin)}, "c->pitch"
        if buffer.slot is not None:
            before = f"{buffer.slot * 8 // itemsize(buffer.dtype)} * {self.slot_pitch}"
            return Location(
                c_type, f"c->{self.slot_bases[buffer.dtype]} + {before}", axes, (), levels
            )
        for axis, window in zip(self.order[1::-1], buffer.windows[1::-1], strict=True):
            origin = plus(f"c->tile.along[{axis}].start", -window.below)
            axes[axis] = Dimension(stride, origin, window.ring)
            stride = stride if window.ring == 1 else f"{stride} * {self.count(axis, window)}"
        data = tuple(
            Dimension(f"{math.prod(temporary.data_dims[n + 1 :])} * {stride}")
            for n in range(len(temporary.data_dims))
        )
        return Location(c_type, f"c->{self.name(temporary.name)}", axes, data, levels)
