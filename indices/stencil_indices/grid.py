"""A grid, a model's own or a regular one: its index spaces, and what relates them."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from stencil_indices.abort import abort_job_on_uncaught_error
from stencil_indices.axes import Axis
from stencil_indices.conventions import checked_conventions, regular_conventions
from stencil_indices.decomposition import checked_devices, choose_split
from stencil_indices.regular import NAMES, RegularSpace, RegularSpaces
from stencil_indices.sets import PointSet, ProductSet
from stencil_indices.spaces import Convention, IndexSpace, RemovedDimension
from stencil_indices.topology import SIDES, Flat, Topology, spacing_of

_FLAT = Flat()


class Indices:
    """Index spaces by key, and the conventions between them. Immutable, and equal by value.

    `index_conventions[stencil_space][field_space]` says, per axis of the stencil's space, what to
    add to the stencil's index to get the field's, or that the field has no such axis
    (`RemovedDimension`). Most models start from `Indices.regular`.
    """

    index_spaces: Mapping[Any, IndexSpace]
    index_conventions: Mapping[Any, Mapping[Any, Convention]]
    topology: tuple[Topology, ...] | None = None
    """What I, J and K are, on a regular grid."""
    comm: Any = None
    """The MPI communicator, if the grid is split over several ranks."""
    devices: tuple[int, ...] | None = None
    """The numbers of the backend's devices, if this process splits the grid over them."""
    ranks: tuple[int, ...] = (1, 1, 1)
    """Into how many parts I, J and K are split."""
    rank = 0
    """Whose part it describes."""
    is_foreign = False
    """Whether it describes the part of another process than this one."""
    _value: tuple[Any, ...]
    _hash: int

    def __init__(
        self,
        index_spaces: Mapping[Any, IndexSpace],
        index_conventions: Mapping[Any, Mapping[Any, Sequence[Any]]],
    ) -> None:
        spaces = _checked_spaces(index_spaces)
        conventions = checked_conventions(index_conventions, spaces)
        vars(self).update(
            index_spaces=MappingProxyType(spaces),
            index_conventions=MappingProxyType(
                {key: MappingProxyType(row) for key, row in conventions.items()}
            ),
            _value=(spaces, conventions),
            _hash=hash(frozenset(spaces.items())),
        )

    @classmethod  # a static method would be pickled with the name of this module
    def regular(
        cls,
        i: Topology,
        j: Topology = _FLAT,
        k: Topology = _FLAT,
        *,
        comm: Any = None,
        ranks: Sequence[int] | None = None,
        devices: Sequence[int] | None = None,
    ) -> "Indices":
        """A rectilinear grid with all staggerings, keyed like `(I - 1/2, J, K)` or `(K,)`.

        With an mpi4py `comm`, I and J are split over its ranks, into `ranks=(along I, along J)`
        parts if that is given. With `devices`, such as `(0, 1)`, this process splits them in the
        same way over those devices of the backend.
        """
        topology = i, j, k
        if comm is not None and not hasattr(comm, "Get_size"):
            raise TypeError(f"'comm' must be an mpi4py communicator, not {comm!r}.")
        if comm is not None and devices is not None:
            raise ValueError(
                "A grid is split over the ranks of 'comm' or over 'devices', not both. Under MPI, "
                "start a rank for each device."
            )
        size = 1 if comm is None else comm.Get_size()
        if size > 1:
            abort_job_on_uncaught_error()
        for axis, line in zip("IJK", topology, strict=True):
            if not isinstance(line, Topology):
                raise TypeError(
                    f"The axis {axis} must be Periodic(n), Bounded(n) or Flat(), not {line!r}."
                )
        if devices is not None:
            numbers = checked_devices(devices)
            split = choose_split(topology, len(numbers), ranks, "device")
            return RegularIndices(topology, None, split, 0, devices=numbers)
        split = choose_split(topology, size, ranks)
        if size == 1:
            return RegularIndices(topology, None, split, 0)
        return RegularIndices(topology, comm, split, comm.Get_rank())

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("Indices cannot be changed. Make new ones.")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._value

    def __deepcopy__(self, memo: object) -> "Indices":
        return self  # a communicator cannot be copied

    def __eq__(self, other: object) -> bool:
        return self._value == other._value if isinstance(other, Indices) else NotImplemented

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        shapes = ", ".join(f"{key!r}: {space.shape}" for key, space in self.index_spaces.items())
        return f"Indices({shapes})"

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along I, J and K, on all ranks together."""
        raise AttributeError("Only a regular grid has a 'shape'. See index_spaces[key].shape.")

    @property
    def spacing(self) -> tuple[float | None, ...]:
        """The width of a cell along I, J and K, or `None` along a stretched axis."""
        raise AttributeError("Only a regular grid has a 'spacing'.")

    def coordinates(self, space: Hashable) -> tuple[NDArray[np.float64], ...]:
        """Per axis, the positions of this rank's part of the definition, shaped to broadcast.

        On a grid that is not regular, a point's position is its number.
        """
        spans = self.space(space).owned.bounds.spans
        return np.ix_(*(self.positions(space, n, np.arange(*span)) for n, span in enumerate(spans)))

    def positions(self, key: Hashable, dimension: int, numbers: NDArray[Any]) -> NDArray[Any]:
        """The coordinates of the points with these numbers, along one of a space's axes."""
        return numbers.astype(np.float64)

    def space(self, key: Any) -> IndexSpace:
        """`index_spaces[key]`, or an error that says which keys there are."""
        try:
            return self.index_spaces[key]
        except (KeyError, TypeError):
            raise ValueError(f"The grid has no index space {key!r}. {self._keys()}") from None

    def axes(self, key: Any) -> str:
        """Which of I, J and K a space has, such as "IK"."""
        ndim = self.space(key).stored.ndim
        for row in self.index_conventions.values():
            if len(row.get(key, ())) == 3:
                pairs = zip("IJK", row[key], strict=True)
                return "".join(axis for axis, shift in pairs if shift is not RemovedDimension)
        parts = key if isinstance(key, tuple) else (key,)
        named = "".join(part.name for part in parts if isinstance(part, Axis))
        return named if len(named) == ndim and named in ("J", "K", "IK", "JK") else "IJK"[:ndim]

    def convention(self, stencil_space: Any, field_space: Any) -> Convention:
        """`index_conventions[stencil_space][field_space]`, or an error that says what is amiss."""
        self.space(field_space)
        if (
            self.space(stencil_space).stored.ndim < 3
            and stencil_space not in self.index_conventions
        ):
            raise ValueError(
                f"The index space {stencil_space!r} only holds fields. Stencils run on the spaces "
                "with I and J."
            )
        row = self.index_conventions.get(stencil_space, {})
        if field_space not in row:
            raise ValueError(
                f"The grid has no convention for a field on {field_space!r} in a stencil on "
                f"{stencil_space!r}, only for fields on {list(row)}. Add one to its "
                "index_conventions."
            )
        return row[field_space]

    def origin_of(
        self, stencil_space: Any, field_space: Any, point: Sequence[int]
    ) -> tuple[int, ...]:
        """The index into a field's array on this rank that a stencil at `point` calls offset 0."""
        pairs = zip(point, self.convention(stencil_space, field_space), strict=True)
        shifted = [at + shift for at, shift in pairs if shift is not RemovedDimension]
        origin = self.space(field_space).origin
        return tuple(at - first for at, first in zip(shifted, origin, strict=True))

    def points(self, key: Any, subdomain: Any) -> PointSet:
        """The points of a subdomain, on all ranks together."""
        subset = self.space(key).subset
        if isinstance(subdomain, PointSet):
            covering = subset["covering"]
            if subdomain and (subdomain.ndim != covering.ndim or subdomain - covering):
                raise ValueError(
                    f"The subdomain {subdomain} is not inside the index space {key!r}, whose "
                    f"points, with all layers, are {covering}."
                )
            return subdomain
        try:
            return subset[subdomain]
        except (KeyError, TypeError):
            raise ValueError(
                f"The index space {key!r} has no subdomain {subdomain!r}. Use {self._names(key)}, "
                "or a ProductSet or UnionCartesian."
            ) from None

    def share(self, key: Any, subdomain: Any, written: Iterable[Any] = ()) -> PointSet:
        """The points of a subdomain that this rank computes to fill fields on `written` spaces."""
        return self.points(key, subdomain)

    def on_rank(self, rank: int) -> "Indices":
        """The same grid as another rank sees it. Nothing is communicated."""
        return self

    def _keys(self) -> str:
        return f"It has {list(self.index_spaces)}."

    def _names(self, key: Any) -> str:
        return ", ".join(map(repr, self.index_spaces[key].subset))


class RegularIndices(Indices):
    """What `Indices.regular` returns."""

    index_spaces: Mapping[Any, RegularSpace]
    topology: tuple[Topology, ...]
    saved_rank: int
    """The rank that pickled it. A field of format 1 knows its own rank from nothing else."""

    def __init__(
        self,
        topology: tuple[Topology, ...],
        comm: Any,
        ranks: tuple[int, ...],
        rank: int,
        stays: bool = False,
        devices: tuple[int, ...] | None = None,
    ) -> None:
        """A pickle names the `rank` that made it. Unless it `stays`, it becomes this one's part."""
        apart = ranks if devices is None else (1, 1, 1)  # with devices, users see the whole
        fits = math.prod(apart) == (1 if comm is None else comm.size)
        saved_rank, here = rank, 0 if comm is None else comm.rank
        rank = here if fits and not stays else rank
        vars(self).update(
            is_foreign=not fits or rank != here,
            saved_rank=saved_rank,
            index_spaces=RegularSpaces(topology, apart, rank),
            index_conventions=regular_conventions(
                tuple(isinstance(line, Flat) for line in topology)
            ),
            topology=topology,
            comm=comm,
            devices=devices,
            ranks=ranks,
            rank=rank,
            _value=(topology, comm, ranks, rank, devices),
            _hash=hash((topology, ranks, rank)),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        split = {"comm": self.comm, "ranks": self.ranks, "rank": self.rank}
        if self.devices is not None:
            split["devices"] = self.devices
        return Indices.regular, self.topology, split

    def __setstate__(self, split: dict[str, Any]) -> None:
        """Unlike `Indices.regular`, this accepts the split of a job of another size."""
        RegularIndices.__init__(self, self.topology, **split)

    def __repr__(self) -> str:
        split = "" if self.comm is None else f", comm=..., ranks={self.ranks[:2]}"
        if self.devices is not None:
            split = f", ranks={self.ranks[:2]}, devices={self.devices}"
        return f"Indices.regular({', '.join(map(repr, self.topology))}{split})"

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(line.n for line in self.topology)

    @cached_property
    def spacing(self) -> tuple[float | None, ...]:
        return tuple(map(spacing_of, self.topology))

    def positions(self, key: Any, dimension: int, numbers: NDArray[Any]) -> NDArray[Any]:
        return self.index_spaces[key].lines[dimension].positions(numbers)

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
        if rank == self.rank:
            return self
        return RegularIndices(self.topology, self.comm, self.ranks, rank, stays=True)

    def _keys(self) -> str:
        return (
            "Its keys are tuples of stencil_dsl's axes in I, J, K order, such as (I, J, K), "
            "(I - 1/2, J, K), (I, J) and (K,)."
        )

    def _names(self, key: Any) -> str:
        return (
            f"{', '.join(map(repr, NAMES))}, ('interior', (wi, wj, wk)) with widths from 0, "
            f"('boundary', side) or ('boundary', side, depth) with a side from {list(SIDES)}"
        )


def _checked_spaces(spaces: Mapping[Any, IndexSpace]) -> dict[Any, IndexSpace]:
    if not isinstance(spaces, Mapping):
        raise TypeError(
            f"Indices takes a mapping from keys to IndexSpaces, not {spaces!r}. For a grid of "
            "Periodic, Bounded and Flat axes, use Indices.regular."
        )
    for key, space in spaces.items():
        if not isinstance(space, IndexSpace):
            raise TypeError(f"The index space {key!r} must be an IndexSpace, not {space!r}.")
        if space.owned != space.subset["definition"]:
            raise ValueError(
                f"The index space {key!r} is split over ranks, which only Indices.regular supports."
            )
    return dict(spaces)
