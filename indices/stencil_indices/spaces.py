"""An index space: named sets of points."""

from collections.abc import Hashable, Mapping
from enum import Enum
from types import MappingProxyType
from typing import Any, Final, NoReturn, TypeAlias

from stencil_indices.sets import PointSet, ProductSet


class Removed(Enum):
    DIMENSION = "RemovedDimension"

    def __repr__(self) -> str:
        return self.value

    __str__ = __repr__

    def __reduce_ex__(self, protocol: object) -> Any:
        return repr(self)


RemovedDimension: Final = Removed.DIMENSION
"""In a convention: the field has no such axis."""

Convention: TypeAlias = tuple[int | Removed, ...]
"""Per axis of a stencil's space, what to add to the stencil's index to get the field's."""


class IndexSpace:
    """The points at which a field has values, or a stencil runs.

    `subset` maps names to sets. It needs "definition", the space's own points, and "covering",
    those and all layers. With "periodic_layers", the definition is a box, and each layer point
    mirrors the point that is congruent to it modulo the size of that box.
    """

    subset: Mapping[Hashable, PointSet]
    stored: ProductSet
    """The points that a field's array holds on this rank."""
    owned: PointSet
    """This rank's part of the definition."""

    def __init__(self, subset: Mapping[Any, PointSet]) -> None:
        _check(subset)
        vars(self).update(
            subset=MappingProxyType(dict(subset)),
            stored=subset["covering"].bounds,
            owned=subset["definition"],
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of a field's array on this rank."""
        return self.stored.shape

    @property
    def origin(self) -> tuple[int, ...]:
        """The point at index 0 of a field's array on this rank."""
        return self.stored.start

    def to_memory(self, points: PointSet) -> PointSet:
        """`points` as indices into a field's array on this rank."""
        return points.translate(*(-at for at in self.origin)) if points else points

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("An IndexSpace cannot be changed.")

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexSpace, (dict(self.subset),)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, IndexSpace):
            return NotImplemented
        return self.stored == other.stored and dict(self.subset) == dict(other.subset)

    def __hash__(self) -> int:
        return hash((self.stored, self.owned))

    def __repr__(self) -> str:
        return f"IndexSpace(definition={self.subset['definition']}, shape={self.shape})"


def _check(subset: Mapping[Any, PointSet]) -> None:
    if not isinstance(subset, Mapping):
        raise TypeError(f"An IndexSpace takes a mapping from names to sets, not {subset!r}.")
    for name, points in subset.items():
        if not isinstance(points, PointSet):
            raise TypeError(
                f"The subset {name!r} must be a UnitRange, ProductSet or UnionCartesian, not "
                f"{points!r}."
            )
    for name in ("definition", "covering"):
        if not subset.get(name):
            raise ValueError(
                f"An IndexSpace needs a subset {name!r} that is not empty. It was given "
                f"{list(subset)}."
            )
    definition, covering = subset["definition"], subset["covering"]
    if covering.ndim > 3:
        raise ValueError(f"An IndexSpace has at most three axes, not {covering.ndim}.")
    for name, points in subset.items():
        if points and (points.ndim != covering.ndim or points - covering):
            raise ValueError(
                f"The subset {name!r}, {points}, is not inside the 'covering', {covering}."
            )
    if layers := subset.get("periodic_layers"):
        if definition != definition.bounds:
            raise ValueError(
                f"With 'periodic_layers', the 'definition' must be a box, not {definition}."
            )
        if shared := layers & definition:
            raise ValueError(
                f"The 'periodic_layers' must lie outside the 'definition', but both hold {shared}."
            )
