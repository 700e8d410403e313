"""From points of an index space to indices into fields' arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, overload

from stencil_indices.grid import Indices
from stencil_indices.sets import PointSet, integer


class Located(Protocol):
    """A field, as far as index spaces are concerned."""

    @property
    def indices(self) -> Indices: ...

    @property
    def index_space(self) -> Any: ...


def stencil_args(
    indices: Indices,
    index_space: Any,
    fields: Mapping[str, Located],
    *,
    subdomain: Any = "definition",
) -> list[tuple[dict[str, tuple[int, ...]], tuple[int, ...]]]:
    """The `origin` and `domain` of a gt4py call, per box of this rank's part of `subdomain`."""
    if indices.devices is not None:
        raise ValueError(
            f"stencil_args is not possible on a grid with devices={indices.devices}, since gt4py "
            "takes one array for each field. Call a stencil of stencil_dsl, or use one device."
        )
    if not isinstance(fields, Mapping):
        raise TypeError(f"'fields' must map parameter names to fields, not be {fields!r}.")
    for name, field in fields.items():
        if not hasattr(field, "index_space"):
            raise TypeError(f"{name!r} must be a Field, not {type(field).__name__!r}.")
        if field.indices != indices:
            raise ValueError(f"The field {name!r} is on the grid {field.indices}, not {indices}.")
        indices.convention(index_space, field.index_space)
    return [
        (
            {
                name: indices.origin_of(index_space, field.index_space, box.start)
                for name, field in fields.items()
            },
            (*box.shape, 1)[:3],
        )
        for box in indices.share(index_space, subdomain).boxes
    ]


@overload
def translate_to_memory_index_convention(field: Located, points: PointSet) -> PointSet: ...
@overload
def translate_to_memory_index_convention(
    field: Located, points: Sequence[int]
) -> tuple[int, ...]: ...
def translate_to_memory_index_convention(
    field: Located, points: PointSet | Sequence[int]
) -> PointSet | tuple[int, ...]:
    """A set of points, or one point, as indices into `field.data`."""
    space = field.indices.space(field.index_space)
    if isinstance(points, PointSet):
        return space.to_memory(points)
    if not hasattr(points, "__len__") or len(points) != len(space.origin):
        raise ValueError(
            f"A point of the index space {field.index_space!r} is a tuple of {len(space.origin)} "
            f"integer(s), not {points!r}."
        )
    pairs = zip(points, space.origin, strict=True)
    return tuple(integer(at, "A point's index") - first for at, first in pairs)
