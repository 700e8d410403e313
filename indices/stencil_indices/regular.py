"""Evenly spaced grids, whose spaces, subdomains and conventions follow from three axes."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stencil_indices.abort import abort_job_on_uncaught_error
from stencil_indices.axes import Axis, I, J, K
from stencil_indices.decomposition import cells_of, choose_split, position_of
from stencil_indices.grid import Indices
from stencil_indices.sets import PointSet, ProductSet, Span, integer
from stencil_indices.spaces import Convention, IndexSpace, Removed, RemovedDimension
from stencil_indices.topology import (
    SIDES,
    Bounded,
    Flat,
    Topology,
    end_layers,
    extent_of,
    point_count,
    spacing_of,
)

Key: TypeAlias = tuple[Axis, ...]

_KEYS = tuple(
    key
    for choice in itertools.product(*((axis, axis - 1 / 2, None) for axis in (I, J, K)))
    if (key := tuple(axis for axis in choice if axis))
)
_NAMES = ("definition", "covering", "periodic_layers", "interior", "boundary")


def make_regular(topology: tuple[Topology, ...], comm: Any, ranks: Any) -> "RegularIndices":
    if comm is not None and not hasattr(comm, "Get_size"):
        raise TypeError(f"'comm' must be an mpi4py communicator, not {comm!r}.")
    size = 1 if comm is None else comm.Get_size()
    if size > 1:
        abort_job_on_uncaught_error()
    for axis, line in zip("IJK", topology, strict=True):
        if not isinstance(line, Topology):
            raise TypeError(
                f"The axis {axis} must be Periodic(n), Bounded(n) or Flat(), not {line!r}."
            )
    split = choose_split(topology, size, ranks)
    if size == 1:
        return RegularIndices(topology, None, split, 0)
    return RegularIndices(topology, comm, split, comm.Get_rank())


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
    def spacing(self) -> float:
        return spacing_of(self.topology)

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

    def __iter__(self) -> Iterator[Hashable]:
        return iter((*_NAMES, *(("boundary", side) for side in SIDES)))

    def __len__(self) -> int:
        return len(_NAMES) + len(SIDES)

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

    def __reduce__(self) -> tuple[Any, ...]:
        return RegularSpace, (self.lines,)


class _Spaces(Mapping[Key, RegularSpace]):
    """Each made when first asked for, so that a gather can cheaply look at every rank's grid."""

    def __init__(self, topology: Sequence[Topology], ranks: Sequence[int], rank: int) -> None:
        places = zip(topology, ranks, position_of(rank, ranks), strict=True)
        self._places = dict(zip("IJK", places, strict=True))
        self._made: dict[Key, RegularSpace | None] = dict.fromkeys(_KEYS)

    def __iter__(self) -> Iterator[Key]:
        return iter(_KEYS)

    def __len__(self) -> int:
        return len(_KEYS)

    def __getitem__(self, key: Key) -> RegularSpace:
        space = self._made[key]
        if space is None:
            lines = tuple(Line(axis, *self._places[axis.name]) for axis in key)
            space = self._made[key] = RegularSpace(lines)
        return space


class RegularIndices(Indices):
    """What `Indices.regular` returns."""

    index_spaces: Mapping[Any, RegularSpace]
    topology: tuple[Topology, ...]
    rank: int
    _saved_rank: int

    def __init__(
        self,
        topology: tuple[Topology, ...],
        comm: Any,
        ranks: tuple[int, ...],
        rank: int,
        stays: bool = False,
    ) -> None:
        """A pickle names the `rank` that made it. Unless it `stays`, it becomes this one's part."""
        fits = comm is None or comm.size == math.prod(ranks)
        saved_rank, here = rank, 0 if comm is None else comm.rank
        rank = here if fits and not stays else rank
        vars(self).update(
            is_foreign=not fits or rank != here,
            _saved_rank=saved_rank,
            index_spaces=_Spaces(topology, ranks, rank),
            index_conventions=_conventions(tuple(isinstance(line, Flat) for line in topology)),
            topology=topology,
            comm=comm,
            ranks=ranks,
            rank=rank,
            _value=(topology, comm, ranks, rank),
            _hash=hash((topology, ranks, rank)),
        )

    def __repr__(self) -> str:
        split = "" if self.comm is None else f", comm=..., ranks={self.ranks[:2]}"
        return f"Indices.regular({', '.join(map(repr, self.topology))}{split})"

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(line.n for line in self.topology)

    @cached_property
    def spacing(self) -> tuple[float, ...]:
        return tuple(map(spacing_of, self.topology))

    def positions(self, key: Any, dimension: int, numbers: NDArray[Any]) -> NDArray[Any]:
        line = self.index_spaces[key].lines[dimension]
        if isinstance(line.topology, Flat):
            return np.zeros(len(numbers))
        start, stop = extent_of(line.topology)
        cells = numbers + (0.0 if line.axis.on_faces else 0.5)
        return np.where(cells == line.topology.n, stop, start + cells * line.spacing)

    def axes(self, key: Any) -> str:
        self.space(key)
        return "".join(axis.name for axis in key)

    def share(self, key: Any, subdomain: Any, written: Iterable[Any] = ()) -> PointSet:
        points = self.points(key, subdomain)
        if self.comm is None or not points:
            return points
        space = self.index_spaces[key]
        if subdomain == "covering":
            return space.stored
        conventions = [self.convention(key, field) for field in written]
        territory = []
        for n, (line, wanted) in enumerate(zip(space.lines, points.bounds.spans, strict=True)):
            shifts = [shift for each in conventions if (shift := each[n]) is not RemovedDimension]
            territory.append(line.territory(wanted, shifts or [0]))
        return points & ProductSet.from_spans(territory)

    def on_rank(self, rank: int) -> "RegularIndices":
        return RegularIndices(self.topology, self.comm, self.ranks, rank, stays=True)

    def as_saved(self) -> "RegularIndices":
        return self if self._saved_rank == self.rank else self.on_rank(self._saved_rank)

    def _keys(self) -> str:
        return (
            "Its keys are tuples of stencil_dsl's axes in I, J, K order, such as (I, J, K), "
            "(I - 1/2, J, K), (I, J) and (K,)."
        )

    def _names(self, key: Any) -> str:
        return (
            f"{', '.join(map(repr, _NAMES))}, ('interior', (wi, wj, wk)) with widths from 0, "
            f"('boundary', side) or ('boundary', side, depth) with a side from {list(SIDES)}"
        )


@cache
def _conventions(flat: tuple[bool, ...]) -> Mapping[Key, Mapping[Key, Convention]]:
    """Offset 0 is the point half a cell below, so only centres seen from faces are shifted."""

    def shift(axis: Axis, is_flat: bool, field: Key) -> int | Removed:
        if Axis(axis.name) in field:
            return -1 if axis.on_faces and not is_flat else 0
        return 0 if Axis(axis.name, on_faces=True) in field else RemovedDimension

    def row(stencil: Key) -> Mapping[Key, Convention]:
        pairs = list(zip(stencil, flat, strict=True))
        return MappingProxyType({key: tuple(shift(*pair, key) for pair in pairs) for key in _KEYS})

    return MappingProxyType({stencil: row(stencil) for stencil in _KEYS if len(stencil) == 3})
