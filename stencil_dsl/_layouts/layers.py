"""The moves that refresh the layers which a rank can fill from its own points.

On a regular grid they go axis by axis, I, J, then K. Each axis's moves span the other axes'
layers, so an edge or a corner gets the later axis's rule, applied to the earlier axis's result.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.arrays import on_device
from stencil_backends.contract.geometry import Span, Triple
from stencil_backends.contract.layers import Layers, Live, Move, Pivot, spatial_view
from stencil_dsl._interop.values import EXACT_IN_FLOATS, check_representable
from stencil_dsl._layouts.layout import Layout, cached_unless_heavy
from stencil_dsl._layouts.walls import Robin, Wall, mirror_of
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
                _box_move(
                    layout,
                    [*spans[:n], run, *spans[n + 1 :]],
                    [shift * (own is line) for own in lines],
                )
                for run, shift in _periods(spans[n], line.owned)
                if shift
            ]
        walls = [
            wall
            for wall in layout.walls
            if SIDES[wall.side][0] == line.axis.name
            and (spans[n][1] >= line.count if SIDES[wall.side][1] else spans[n][0] <= 0)
        ]
        # A phase of its own, since the last ghost may mirror the opposite wall.
        yield [
            move
            for wall in walls
            if line.axis.on_faces and not wall.factors[1]
            for at in [line.count - 1 if SIDES[wall.side][1] else 0]
            for move in _wall_moves(layout, wall, _with(spans, n, at), n, 0, 1 / wall.factors[0], 0)
        ]
        yield [move for wall in walls for move in _mirror_moves(layout, spans, n, line, wall)]


def _mirror_moves(
    layout: Layout, spans: Sequence[Span], n: int, line: Line, wall: Wall
) -> Iterator[Move]:
    """Each solves `a * q + b * (ghost - mirror) / distance = value` for the ghost."""
    (a, b), upper = wall.factors, SIDES[wall.side][1]
    for ghost in range(line.count, spans[n][1]) if upper else range(spans[n][0], 0):
        mirror = mirror_of(line, wall.side, ghost)
        distance, target = line.distance(mirror, ghost), _with(spans, n, ghost)
        if not b:
            yield from _wall_moves(layout, wall, target, n, mirror - ghost, 2 / a, -1)
        elif a and not line.axis.on_faces:
            whole = b + a * distance / 2
            factors = distance / whole, (b - a * distance / 2) / whole
            yield from _wall_moves(layout, wall, target, n, mirror - ghost, *factors)
        else:
            for move in _wall_moves(layout, wall, target, n, mirror - ghost, distance / b, 1):
                i, j, k = ((p + q) // 2 for p, q in zip(move.target, move.source, strict=True))
                yield replace(move, pivot=Pivot((i, j, k), -a * distance / b)) if a else move


def _with(spans: Sequence[Span], n: int, at: int) -> list[Span]:
    return [(at, at + 1) if m == n else span for m, span in enumerate(spans)]


def _wall_moves(
    layout: Layout, wall: Wall, target: list[Span], n: int, shift: int, scale: float, weight: float
) -> Iterator[Move]:
    """`target` becomes `scale` times the wall's value, plus `weight` times the mirror point."""
    space = layout.index_space
    assert isinstance(space, RegularSpace)
    shifts = [shift * (m == n) for m in range(len(target))]
    if layout.dtype.kind != "f":
        _check_whole(layout, wall, scale)
    if wall.live is None:
        addend = _addend(layout, wall, _extended(wall, space.lines, target) * scale)
        yield _box_move(layout, target, shifts, weight, addend)
        return
    alike = [own for own in layout.live_walls if bool(own.live) == bool(wall.live)]
    live = Live(scale, alike.index(wall))
    if not wall.live:
        yield _box_move(layout, target, shifts, weight, live)
        return
    runs = (
        _runs(line, span) if line.axis.name in wall.live else [(span, line.stored[0])]
        for line, span in zip(space.lines, target, strict=True)
    )
    for piece in itertools.product(*runs):
        along = list(zip(space.lines, piece, strict=True))
        start = _triple(layout, [first - line.stored[0] for line, (_, first) in along], 0)
        moved = (line.axis.name for line, (run, first) in along if run[0] != first)
        own = live._replace(start=start, beyond="".join(a for a in moved if a in wall.live))
        yield _box_move(layout, [run for run, _ in piece], shifts, weight, own)


def _runs(line: Line, span: Span) -> Iterator[tuple[Span, int]]:
    """`span` in runs, each with the own point at which its values start, as in `_extended`."""
    start, stop = line.owned
    if not line.walled:
        yield from ((run, run[0] + shift) for run, shift in _periods(span, line.owned))
        return
    yield from (((at, at + 1), start) for at in range(span[0], start))
    yield line.owned, start
    yield from (((at, at + 1), stop - 1) for at in range(stop, span[1]))


def _check_whole(layout: Layout, wall: Wall, scale: float) -> None:
    what = f"The {wall.side!r} condition of a field of {layout.dtype}"
    if wall.kind is Robin or (wall.live is not None and layout.dtype.kind == "b"):
        manner = "Robin" if wall.kind is Robin else "live"
        raise TypeError(f"{what} cannot be {manner}. Use a field of floats.")
    if wall.live is not None and scale % 1:
        raise ValueError(
            f"{what} cannot be live, since it adds {scale} times its value. Use a field of floats."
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
        if wall.factors[0] or values.any():
            raise TypeError(
                f"A field of booleans cannot have a condition but Neumann(0), as on {wall.side!r}."
            )
        return None  # a plain copy
    check_representable(values, layout.dtype, what)
    if layout.dtype.kind != "f" and (abs(values) >= EXACT_IN_FLOATS).any():
        raise ValueError(f"{what} is computed in floats, which round integers beyond 2**53.")
    return on_device(spatial_view(values.astype(layout.dtype), layout.axes).copy(), layout.device)


def _box_move(
    layout: Layout,
    target: Sequence[Span],
    shifts: Sequence[int],
    weight: float = 1,
    addend: Any = None,
) -> Move:
    origin = layout.index_space.origin
    start = [span[0] - first for span, first in zip(target, origin, strict=True)]
    source = [at + shift for at, shift in zip(start, shifts, strict=True)]
    size = _triple(layout, [stop - first for first, stop in target], 1)
    return Move(_triple(layout, start, 0), _triple(layout, source, 0), size, weight, addend)


def _triple(layout: Layout, values: Sequence[int], absent: int) -> Triple:
    by_axis = dict(zip(layout.axes, values, strict=True))
    return by_axis.get("I", absent), by_axis.get("J", absent), by_axis.get("K", absent)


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
