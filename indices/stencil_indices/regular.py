"""The index spaces of a regular grid, and their subdomains, which follow from its axes."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stencil_indices.axes import Axis, I, J, K
from stencil_indices.decomposition import cells_of, position_of
from stencil_indices.sets import PointSet, ProductSet, Span, integer
from stencil_indices.spaces import IndexSpace
from stencil_indices.topology import (
    SIDES,
    Bounded,
    Flat,
    Topology,
    cell_widths,
    end_layers,
    extent_of,
    face_positions,
    point_count,
    spacing_of,
)

Key: TypeAlias = tuple[Axis, ...]
Places: TypeAlias = Mapping[str, tuple[Topology, int, int]]
"""By axis: what it is, into how many parts it is split, and which of them a rank has."""

KEYS = tuple(
    key
    for choice in itertools.product(*((axis, axis - 1 / 2, None) for axis in (I, J, K)))
    if (key := tuple(axis for axis in choice if axis))
)
NAMES = ("definition", "covering", "periodic_layers", "interior", "boundary")


@dataclass(frozen=True)
class Line:
    """One axis of one space, as one rank sees it."""

    axis: Axis
    topology: Topology
    parts: int
    position: int

    @property
    def count(self) -> int:
        """How many points there are on all ranks together, without layers."""
        return point_count(self.topology, self.axis.on_faces)

    @property
    def walled(self) -> bool:
        return isinstance(self.topology, Bounded)

    @property
    def at_ends(self) -> tuple[bool, bool]:
        """Whether this rank has the lower and the upper end."""
        return self.position == 0, self.position == self.parts - 1

    @property
    def has_neighbours(self) -> tuple[bool, bool]:
        """Whether the layers below and above belong to other ranks."""
        below, above = (self.parts > 1 and not (self.walled and end) for end in self.at_ends)
        return below, above

    @property
    def owned(self) -> Span:
        start, stop = cells_of(self.topology.n, self.parts, self.position)
        return start, self.count if self.at_ends[1] else stop

    @property
    def end_layers(self) -> int:
        return end_layers(self.topology)

    @property
    def layers(self) -> tuple[int, int]:
        """How many layers this rank stores below and above its own points."""
        below, above = (
            end_layers(self.topology) if end else self.topology.halo for end in self.at_ends
        )
        return below, above

    @property
    def stored(self) -> Span:
        return self.owned[0] - self.layers[0], self.owned[1] + self.layers[1]

    @property
    def is_stretched(self) -> bool:
        return spacing_of(self.topology) is None

    def positions(self, numbers: NDArray[Any]) -> NDArray[Any]:
        if isinstance(self.topology, Flat):
            return np.zeros(len(numbers))
        if (spacing := spacing_of(self.topology)) is None:
            below = face_positions(self.topology, numbers)
            above = below if self.axis.on_faces else face_positions(self.topology, numbers + 1)
            return (below + above) / 2
        start, stop = extent_of(self.topology)
        cells = numbers + (0.0 if self.axis.on_faces else 0.5)
        return np.where(cells == self.topology.n, stop, start + cells * spacing)

    def distance(self, start: int, stop: int) -> float:
        """From one point to another, with a sign."""
        if (spacing := spacing_of(self.topology)) is None:
            return float(np.diff(self.positions(np.array([start, stop])))[0])
        return (stop - start) * spacing

    def widths(self, numbers: NDArray[Any]) -> NDArray[Any]:
        """Of cells or, on faces, from the centre below to the one above."""
        above = cell_widths(self.topology, numbers)
        below = cell_widths(self.topology, numbers - 1) if self.axis.on_faces else above
        return (below + above) / 2

    def widened(self, by: int) -> Span:
        """The points of all ranks, and `by` more at each end."""
        return -by, self.count + by

    def territory(self, wanted: Span, shifts: Sequence[int]) -> Span:
        """The part of `wanted` that falls to this rank.

        `shifts` are the conventions of the fields that are written: a point belongs to the rank
        that owns what it writes. Where `wanted` reaches into the layers at an end, each rank
        reaches as far into its halo on that side, so that those layers are filled on every rank.
        """
        start = self.owned[0] - max(shifts) - min(max(-wanted[0], 0), self.layers[0])
        stop = self.owned[1] - min(shifts) + min(max(wanted[1] - self.count, 0), self.layers[1])
        return wanted[0] if self.at_ends[0] else start, wanted[1] if self.at_ends[1] else stop


@dataclass(frozen=True, eq=False)
class _Subdomains(Mapping[Hashable, PointSet]):
    """Computed when asked for, since those that take a width or a depth are without number."""

    lines: tuple[Line, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (RegularSpace(self.lines), "subset")

    def __iter__(self) -> Iterator[Hashable]:
        return iter((*NAMES, *(("boundary", side) for side in SIDES)))

    def __len__(self) -> int:
        return len(NAMES) + len(SIDES)

    def __getitem__(self, name: Hashable) -> PointSet:
        match name:
            case "definition":
                return ProductSet.from_spans(line.widened(0) for line in self.lines)
            case "covering":
                return ProductSet.from_spans(
                    line.widened(end_layers(line.topology)) for line in self.lines
                )
            case "periodic_layers":
                return self["covering"] - ProductSet.from_spans(
                    line.widened(end_layers(line.topology) * line.walled) for line in self.lines
                )
            case "interior":
                return self._interior((1, 1, 1))
            case ("interior", [*widths]) if len(widths) in (3, len(self.lines)):
                return self._interior(widths)
            case "boundary":
                return self["definition"] - self["interior"]
            case ("boundary", str(side)) if side in SIDES:
                return self._wall(side, 0)
            case ("boundary", str(side), depth) if side in SIDES:
                return self._wall(side, integer(depth, "The depth of a boundary", 0))
        raise KeyError(name)

    def _interior(self, widths: Sequence[Any]) -> ProductSet:
        if len(widths) == 3:
            widths = [widths["IJK".index(line.axis.name)] for line in self.lines]
        return ProductSet.from_spans(
            line.widened(-integer(width, "The width around an interior", 0) * line.walled)
            for line, width in zip(self.lines, widths, strict=True)
        )

    def _wall(self, side: str, depth: int) -> ProductSet:
        axis, upper = SIDES[side]
        spans = [line.widened(0) for line in self.lines]
        for dimension, line in enumerate(self.lines):
            if line.axis.name == axis and line.walled:
                if depth >= line.count:
                    raise ValueError(
                        f"The subdomain ('boundary', {side!r}, {depth}) lies beyond the opposite "
                        f"wall: there are {line.count} points along {line.axis}."
                    )
                at = line.count - 1 - depth if upper else depth
                spans[dimension] = (at, at + 1)
                return ProductSet.from_spans(spans)
        return ProductSet.from_spans((0, 0) for _ in spans)


class RegularSpace(IndexSpace):
    lines: tuple[Line, ...]

    def __init__(self, lines: tuple[Line, ...]) -> None:
        vars(self).update(
            lines=lines,
            subset=_Subdomains(lines),
            stored=ProductSet.from_spans(line.stored for line in lines),
            owned=ProductSet.from_spans(line.owned for line in lines),
        )


class RegularSpaces(Mapping[Key, RegularSpace]):
    """Each made when first asked for, so that a gather can cheaply look at every rank's grid."""

    def __init__(self, topology: Sequence[Topology], ranks: Sequence[int], rank: int) -> None:
        places = zip(topology, ranks, position_of(rank, ranks), strict=True)
        self._places: Places = dict(zip("IJK", places, strict=True))
        self._made: dict[Key, RegularSpace | None] = dict.fromkeys(KEYS)

    def __iter__(self) -> Iterator[Key]:
        return iter(KEYS)

    def __len__(self) -> int:
        return len(KEYS)

    def __getitem__(self, key: Key) -> RegularSpace:
        space = self._made[key]
        if space is None:
            lines = tuple(Line(axis, *self._places[axis.name]) for axis in key)
            space = self._made[key] = RegularSpace(lines)
        return space
