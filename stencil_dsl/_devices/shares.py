"""What each device computes of a call."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stencil_backends.contract.geometry import Box, Span, Triple
from stencil_backends.devices.several import Spans, common
from stencil_backends.steps.ops import Compute
from stencil_dsl._devices.windows import in_array, lines_of, owned_with_layers
from stencil_dsl._layouts.layout import Layout
from stencil_indices import Indices, ProductSet
from stencil_indices.regular import Line

_ALL = (-(2**62), 2**62)


@dataclass(frozen=True, kw_only=True)
class SplitCompute(Compute):
    """One whose arrays are spread over devices."""

    indices: Indices
    layouts: tuple[Layout | None, ...]
    """For each slot, or `None` for a table."""


class Share(NamedTuple):
    """One device's boxes, with origins in its own arrays."""

    rim: tuple[Box, ...]
    """What other devices wait for."""
    inside: tuple[Box, ...]


def share_of(op: SplitCompute, part: int) -> Share:
    """Raises if the device lacks some of the points that it needs."""
    cutter, whole, rim, inside = _Cutter(op, part), list[Box](), list[Box](), list[Box]()
    for box in op.boxes:
        if (own := cutter.own(box)) is None:
            continue
        whole.append(cutter.cut(box, own))
        cutter.check(whole[-1])
        rest = ProductSet.from_spans(own)
        if (inner := common(own, cutter.inner(box))) is not None:
            inside.append(cutter.cut(box, inner))
            rest -= ProductSet.from_spans(inner)  # type: ignore[assignment]
        rim += (cutter.cut(box, each.spans) for each in rest.boxes)
    if not inside or any(map(cutter.reads_results_beside, (*rim, *inside))):
        return Share(tuple(whole), ())
    return Share(tuple(rim), tuple(inside))


class _Cutter:
    def __init__(self, op: SplitCompute, part: int) -> None:
        self._op, self._interface = op, op.kernel.interface
        uses = self._interface.used_fields
        self._lines: dict[str, dict[int, Line]] = {
            use.name: {"IJK".index(line.axis.name): line for line in lines}
            for use, layout in zip(uses, op.layouts, strict=True)
            for lines in [lines_of(op.indices, layout and layout.space)[part]]
        }
        written = {slot for use, slot in zip(uses, op.slots, strict=True) if use.written}
        self._changing = [u.name for u, slot in zip(uses, op.slots, strict=True) if slot in written]

    def own(self, box: Box) -> Spans | None:
        """From the box's first point: all that writes a point which this device owns."""
        hulls = (
            (min(start for start, _ in spans), max(stop for _, stop in spans))
            for n in range(3)
            for spans in [[*self._along(box, n, owned_with_layers)] or [_ALL]]
        )
        return common(tuple(hulls), tuple((0, length) for length in box.domain))

    def inner(self, box: Box) -> Spans:
        """All that writes no point of which another device has a copy."""
        return tuple(
            (max(start for start, _ in spans), min(stop for _, stop in spans))
            for n in range(3)
            for spans in [[*self._along(box, n, _private), _ALL]]
        )

    def _along(self, box: Box, n: int, span_of: Callable[[Line], Span]) -> Iterator[Span]:
        origins = dict(box.origins)
        for use in self._interface.used_fields:
            if use.written and (line := self._lines[use.name].get(n)) and line.parts > 1:
                start, stop = in_array(line, span_of(line))
                yield start - origins[use.name][n], stop - origins[use.name][n]

    def cut(self, box: Box, spans: Sequence[Span]) -> Box:
        def origin(name: str, first: Triple) -> Triple:
            lines = self._lines[name]
            i, j, k = (
                first[n] + spans[n][0] - in_array(lines[n], lines[n].stored)[0] if n in lines else 0
                for n in range(3)
            )
            return i, j, k

        ni, nj, nk = (stop - start for start, stop in spans)
        frame = box.frame or ((0, box.domain[0]), (0, box.domain[1]))
        i, j = ((a - at, b - at) for (a, b), (at, _) in zip(frame, spans, strict=False))
        origins = tuple((name, origin(name, first)) for name, first in box.origins)
        return Box((ni, nj, nk), origins, (i, j) if self._interface.uses_regions else None)

    def check(self, box: Box) -> None:
        stencil, origins = self._interface.name, dict(box.origins)
        for name, (read, written, _) in self._interface.touched(box).items():
            for n, line in self._lines[name].items():
                for spans in filter(None, (read, written) if line.parts > 1 else ()):
                    start, stop = (origins[name][n] + end for end in spans[n])
                    if (by := max(-start, stop - (line.stored[1] - line.stored[0]))) > 0:
                        raise ValueError(
                            f"Stencil '{stencil}' uses '{name}' {line.topology.halo + by} point(s) "
                            f"beyond a device's part along {line.axis.name}, where the halo has "
                            f"only {line.topology.halo} layer(s). Give that axis "
                            f"halo={line.topology.halo + by}."
                        )
            if name in self._interface.reread and _leaves(read, box):
                raise ValueError(
                    f"Stencil '{stencil}' writes '{name}' and then reads it, in a region, at "
                    "points that another device computes. Split the stencil in two."
                )

    def reads_results_beside(self, box: Box) -> bool:
        """Whether the result would depend on which of a device's boxes comes first."""
        touched = self._interface.touched(box)
        return any(_leaves(touched[name].read, box) for name in self._changing)


def _private(line: Line) -> Span:
    (start, stop), (below, above) = owned_with_layers(line), line.has_neighbours
    halo = line.topology.halo
    return line.owned[0] + halo if below else start, line.owned[1] - halo if above else stop


def _leaves(spans: Spans | None, box: Box) -> bool:
    along = zip((spans or ())[:2], box.domain, strict=False)
    return any(start < 0 or stop > length for (start, stop), length in along)
