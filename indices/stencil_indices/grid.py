"""A grid: its index spaces, and the conventions that relate them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from stencil_indices.axes import Axis
from stencil_indices.sets import PointSet, integer
from stencil_indices.spaces import Convention, IndexSpace, RemovedDimension
from stencil_indices.topology import Flat, Topology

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
    ranks: tuple[int, ...] = (1, 1, 1)
    """Into how many parts I, J and K are split."""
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
        conventions = _checked_conventions(index_conventions, spaces)
        vars(self).update(
            index_spaces=MappingProxyType(spaces),
            index_conventions=MappingProxyType(
                {key: MappingProxyType(row) for key, row in conventions.items()}
            ),
            _value=(spaces, conventions),
            _hash=hash(frozenset(spaces.items())),
        )

    @staticmethod
    def regular(
        i: Topology,
        j: Topology = _FLAT,
        k: Topology = _FLAT,
        *,
        comm: Any = None,
        ranks: Sequence[int] | None = None,
    ) -> "Indices":
        """An evenly spaced grid with all staggerings, keyed like `(I - 1/2, J, K)` or `(K,)`.

        With an mpi4py `comm`, I and J are split over its ranks, into `ranks=(along I, along J)`
        parts if that is given.
        """
        from stencil_indices.regular import make_regular  # it builds on this module

        return make_regular((i, j, k), comm, ranks)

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
    def spacing(self) -> tuple[float, ...]:
        """The width of a cell along I, J and K."""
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
                "with three axes."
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

    def as_saved(self) -> "Indices":
        """Of a grid that was unpickled: as the rank that pickled it saw it."""
        return self

    def _keys(self) -> str:
        return f"It has {list(self.index_spaces)}."

    def _names(self, key: Any) -> str:
        return ", ".join(map(repr, self.index_spaces[key].subset))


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


def _checked_conventions(
    table: Mapping[Any, Mapping[Any, Sequence[Any]]], spaces: Mapping[Any, IndexSpace]
) -> dict[Any, dict[Any, Convention]]:
    if not isinstance(table, Mapping) or not all(isinstance(r, Mapping) for r in table.values()):
        raise TypeError(
            "The index_conventions must be a mapping {stencil_space: {field_space: offsets}}, not "
            f"{table!r}."
        )
    for key in (*table, *(key for row in table.values() for key in row)):
        if key not in spaces:
            raise ValueError(
                f"The index_conventions name {key!r}, but the index spaces are {list(spaces)}."
            )
    return {
        stencil: {field: _convention(stencil, field, row[field], spaces) for field in row}
        for stencil, row in table.items()
    }


def _convention(
    stencil: Any, field: Any, entries: Any, spaces: Mapping[Any, IndexSpace]
) -> Convention:
    what = f"index_conventions[{stencil!r}][{field!r}]"
    if not isinstance(entries, Iterable):
        raise TypeError(f"{what} must have an entry per axis, not be {entries!r}.")
    convention = tuple(
        entry if entry is RemovedDimension else integer(entry, f"An offset in {what}")
        for entry in entries
    )
    total, kept = spaces[stencil].stored.ndim, spaces[field].stored.ndim
    if len(convention) != total or convention.count(RemovedDimension) != total - kept:
        raise ValueError(
            f"{what} is {convention}. It needs {total} entries: an offset for each of the field's "
            f"{kept} axes, and RemovedDimension for the rest."
        )
    return convention
