"""The moves that refresh the layers which a rank can fill from its own points.

On a regular grid they go axis by axis, I, J, then K. Each axis's moves span the other axes'
layers, so an edge or a corner gets the later axis's rule, applied to the earlier axis's result.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.geometry import Span, Triple
from stencil_backends.contract.layers import Layers, Move, spatial_view
from stencil_dsl._interop.values import EXACT_IN_FLOATS, check_representable, on_device
from stencil_dsl._layouts.layout import Layout, cached_unless_heavy
from stencil_dsl._layouts.walls import Dirichlet, Wall
from stencil_indices import Periodic, ProductSet
from stencil_indices.regular import Line, RegularSpace
from stencil_indices.topology import SIDES

Widths: TypeAlias = tuple[tuple[int, int], ...]
"""For I, J and K, how many layers below and above the definition are wanted."""

NO_LAYERS: Widths = ((0, 0),) * 3
ALL_LAYERS: Widths = ((2**62, 2**62),) * 3


@cached_unless_heavy
def layers_of(layout: Layout, widths: Widths = ALL_LAYERS) -> Layers:
    """All of a field's layers, or those within `widths`. Dirichlet sets a wall's faces anyway."""
    space = layout.index_space
    if isinstance(space, RegularSpace):
        phases = _regular_phases(layout, space.lines, [local_span(n, widths) for n in space.lines])
    else:
        phases = iter([_congruent_moves(layout, widths)])
    return tuple(tuple(phase) for phase in phases if phase)


def first_layers(layout: Layout) -> Layers:
    """What makes the conditions hold in a new field of zeros, halos included.

    A rank can tell that by itself only if each wall has a single value.
    """
    space = layout.index_space
    if not (layout.walls and all(wall.is_scalar for wall in layout.walls)):
        return ()
    assert isinstance(space, RegularSpace)
    return tuple(map(tuple, _regular_phases(layout, space.lines, space.stored.spans)))


def _wanted_layers(line: Line, widths: Widths) -> tuple[int, int]:
    below, above = widths["IJK".index(line.axis.name)]
    return min(max(below, 0), line.layers[0]), min(max(above, 0), line.layers[1])


def local_span(line: Line, widths: Widths) -> Span:
    """This rank's own points, and the wanted layers that do not come from other ranks."""
    below, above = (
        0 if remote else width
        for width, remote in zip(_wanted_layers(line, widths), line.has_neighbours, strict=True)
    )
    return line.owned[0] - below, line.owned[1] + above


def _regular_phases(
    layout: Layout, lines: tuple[Line, ...], spans: Sequence[Span]
) -> Iterator[list[Move]]:
    for n, line in enumerate(lines):
        if isinstance(line.topology, Periodic) and line.parts == 1:
            yield [
                _move(layout, spans, n, run, shift)
                for run, shift in _periods(spans[n], line.owned)
                if shift
            ]
        walls = [
            (wall, _extended(wall, lines, spans))
            for wall in layout.walls
            if SIDES[wall.side][0] == line.axis.name
            and (spans[n][1] >= line.count if SIDES[wall.side][1] else spans[n][0] <= 0)
        ]
        # A phase of its own, since the last ghost may mirror the opposite wall.
        yield [
            _move(layout, spans, n, (at, at + 1), 0, 0, _addend(layout, wall, values))
            for wall, values in walls
            if line.axis.on_faces and wall.kind is Dirichlet
            for at in [line.count - 1 if SIDES[wall.side][1] else 0]
        ]
        yield [move for wall in walls for move in _mirror_moves(layout, spans, n, line, *wall)]


def _mirror_moves(
    layout: Layout, spans: Sequence[Span], n: int, line: Line, wall: Wall, values: NDArray[Any]
) -> Iterator[Move]:
    upper = SIDES[wall.side][1]
    # Point numbers are half a cell apart from positions, except on faces.
    twice_the_wall = 2 * line.topology.n * upper - (not line.axis.on_faces)
    for ghost in range(line.count, spans[n][1]) if upper else range(spans[n][0], 0):
        shift = twice_the_wall - 2 * ghost
        if wall.kind is Dirichlet:
            sign, addend = -1, 2 * values
        else:
            sign, addend = 1, values * line.distance(ghost + shift, ghost)
        yield _move(
            layout, spans, n, (ghost, ghost + 1), shift, sign, _addend(layout, wall, addend)
        )


def _extended(wall: Wall, lines: Sequence[Line], spans: Sequence[Span]) -> NDArray[Any]:
    """A wall's values over `spans`: they wrap around, and beyond other walls repeat the last."""
    values = wall.values
    for n, (line, span) in enumerate(zip(lines, spans, strict=True)):
        if values.shape[n] > 1:
            wanted = np.arange(*span) - line.owned[0]
            values = values.take(wanted, n, mode="clip" if line.walled else "wrap")
    return values


def _addend(layout: Layout, wall: Wall, values: NDArray[Any]) -> Any:
    what = f"What the {wall.side!r} condition adds to a mirrored point"
    if layout.dtype.kind == "b":
        if wall.kind is Dirichlet or values.any():
            raise TypeError(
                f"A field of booleans cannot have a condition but Neumann(0), as on {wall.side!r}."
            )
        return None  # a plain copy
    check_representable(values, layout.dtype, what)
    if layout.dtype.kind != "f" and (abs(values) >= EXACT_IN_FLOATS).any():
        raise ValueError(f"{what} is computed in floats, which round integers beyond 2**53.")
    return on_device(spatial_view(values.astype(layout.dtype), layout.axes).copy(), layout.device)


def _move(
    layout: Layout,
    spans: Sequence[Span],
    n: int,
    run: Span,
    shift: int,
    sign: int = 1,
    addend: Any = None,
) -> Move:
    """Fill `run` along dimension `n`, and `spans` along the rest, from `shift` points further."""
    target = [run if m == n else span for m, span in enumerate(spans)]
    return _box_move(layout, target, [shift * (m == n) for m in range(len(spans))], sign, addend)


def _box_move(
    layout: Layout, target: Sequence[Span], shifts: Sequence[int], sign: int = 1, addend: Any = None
) -> Move:
    def triple(values: Sequence[int], absent: int) -> Triple:
        by_axis = dict(zip(layout.axes, values, strict=True))
        return by_axis.get("I", absent), by_axis.get("J", absent), by_axis.get("K", absent)

    origin = layout.index_space.origin
    start = [span[0] - first for span, first in zip(target, origin, strict=True)]
    source = [at + shift for at, shift in zip(start, shifts, strict=True)]
    size = [stop - first for first, stop in target]
    return Move(triple(start, 0), triple(source, 0), triple(size, 1), sign, addend)


def _congruent_moves(layout: Layout, widths: Widths) -> list[Move]:
    """On a general grid, each layer point comes straight from its image in the definition."""
    subset = layout.index_space.subset
    if not (layers := subset.get("periodic_layers")):
        return []
    definition = subset["definition"].bounds.spans
    if widths != ALL_LAYERS:
        sides = [widths["IJK".index(axis)] for axis in layout.axes]
        layers &= ProductSet.from_spans(
            (start - below, stop + above)
            for (start, stop), (below, above) in zip(definition, sides, strict=True)
        )
    return [
        _box_move(layout, [run for run, _ in piece], [shift for _, shift in piece])
        for box in layers.boxes
        for piece in itertools.product(*map(_periods, box.spans, definition))
    ]


def _periods(span: Span, home: Span) -> Iterator[tuple[Span, int]]:
    """`span`, cut where a period ends, with the shift that takes each run into `home`."""
    period = home[1] - home[0]
    for first in range(span[0] - (span[0] - home[0]) % period, span[1], period):
        yield (max(first, span[0]), min(first + period, span[1])), home[0] - first
