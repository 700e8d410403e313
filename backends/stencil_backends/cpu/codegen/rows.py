"""C text for the elements that a stage reaches along one row, each as `pointer[index]`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from stencil_backends.contract import ir
from stencil_backends.cpu.codegen.addressing import Dimension, Memory
from stencil_backends.native.text import plus


class ComputedIndex(NamedTuple):
    """Its position along `dimension` is `value`, kept within its limits, and then `shift`."""

    dimension: Dimension
    value: str
    least: str
    greatest: str
    shift: str = ""


class Row:
    """What is the same for all its points is declared in `setup`, which stands before the loop."""

    def __init__(self, memory: Memory, text_of: Callable[[ir.Expr], str]) -> None:
        self.memory, self.text_of, self.axis = memory, text_of, memory.order[2]
        self.setup: dict[str, str] = {}

    def constant(self, c_type: str, text: str, wish: str) -> str:
        name = self.memory.names((c_type, text), wish)
        self.setup.setdefault(name, f"{c_type} {name} = {text};")
        return name

    def element(self, ref: ir.Ref) -> str:
        terms = [
            self.term(dimension, f"op_clamp({value}, {least}, {greatest}){shift}")
            for dimension, value, least, greatest, shift in self.computed_indices(ref)
        ]
        if self.axis in (positions := self._known_positions(ref)):
            terms.append(self.term(*positions[self.axis]))
        return f"{self.pointer(ref)}[{' + '.join(terms) or 0}]"

    def pointer(self, ref: ir.Ref) -> str:
        place, shown = self.memory.place(ref.name), self.memory.stencil.variables[ref.name].shown
        positions = [p for axis, p in self._known_positions(ref).items() if axis != self.axis]
        components = zip(place.data, ir.constant_index(ref) or (), strict=False)
        positions += [(dimension, str(at)) for dimension, at in components if at]
        terms = filter(None, [place.base, *(dimension.term(at) for dimension, at in positions)])
        return self.constant(f"{place.c_type} *const", " + ".join(terms), f"{shown} row")

    def term(self, dimension: Dimension, position: str) -> str:
        """A part of an index, which reads nothing from the context inside the loop."""
        stride, origin, ring = dimension
        if not stride.lstrip("-").isdigit():
            stride = self.constant("const int64_t", stride, "stride")
        origin = origin and self.constant("const int64_t", origin, "origin")
        return Dimension(stride, origin, ring).term(position)

    def computed_indices(self, ref: ir.Ref) -> list[ComputedIndex]:
        levels = [] if ref.level is None else [self._level(ref, ref.level)]
        return levels if ir.constant_index(ref) is not None else [*levels, *self._components(ref)]

    def _level(self, ref: ir.Ref, level: ir.Expr) -> ComputedIndex:
        place, base = self.memory.place(ref.name), plus("0" if ref.absolute else "k", ref.offset[2])
        start, stop = (self.constant("const int64_t", end, "level") for end in place.levels)
        least, greatest = f"{start} - ({base})", f"{stop} - 1 - ({base})"
        shift = plus("" if ref.absolute else " + k", ref.offset[2])
        return ComputedIndex(place.axes["K"], self.text_of(level), least, greatest, shift)

    def _components(self, ref: ir.Ref) -> Iterator[ComputedIndex]:
        data, variable = self.memory.place(ref.name).data, self.memory.stencil.variables[ref.name]
        for dimension, at, length in zip(data, ref.index, variable.data_dims, strict=True):
            yield ComputedIndex(dimension, self.text_of(at), "0", str(length - 1))

    def _known_positions(self, ref: ir.Ref) -> dict[str, tuple[Dimension, str]]:
        return {
            axis: (dimension, plus(axis.lower(), ref.offset["IJK".index(axis)]))
            for axis, dimension in self.memory.place(ref.name).axes.items()
            if axis != "K" or ref.level is None
        }
