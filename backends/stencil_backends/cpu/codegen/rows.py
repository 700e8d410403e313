"""C text for the elements that a stage reaches along one row, each as `pointer[index]`."""

from stencil_backends.contract import ir
from stencil_backends.cpu.codegen.addressing import Dimension, Memory
from stencil_backends.native.printer import Printer
from stencil_backends.native.text import plus


class Row:
    """What is the same for all its points is declared in `setup`, which stands before the loop."""

    def __init__(self, memory: Memory, printer: Printer) -> None:
        self.memory, self.printer, self.axis = memory, printer, memory.order[2]
        self.setup: dict[str, str] = {}

    def constant(self, c_type: str, text: str, wish: str) -> str:
        name = self.memory.names((c_type, text), wish)
        self.setup.setdefault(name, f"{c_type} {name} = {text};")
        return name

    def element(self, ref: ir.Ref) -> str:
        place = self.memory.place(ref.name)
        terms = [
            self.term(place.axes["K"] if n == 2 else place.data[n - 3], index.clamped)
            for index in self.printer.computed_indices(ref)
            for n in [index.dimension]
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

    def _known_positions(self, ref: ir.Ref) -> dict[str, tuple[Dimension, str]]:
        at = dict(zip("IJK", map(plus, "ijk", ref.offset), strict=True))
        at["K"] = self.printer.nearest_level(ref) or at["K"]
        return {
            axis: (dimension, at[axis])
            for axis, dimension in self.memory.place(ref.name).axes.items()
            if axis != "K" or ref.level is None
        }
