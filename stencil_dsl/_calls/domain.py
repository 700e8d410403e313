"""Where a call runs: its grid, index space and subdomain."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from stencil_dsl._fields.field import Field
from stencil_indices import Indices, PointSet, ProductSet, RemovedDimension, UnionCartesian
from stencil_indices.spaces import Convention


@dataclass(frozen=True)
class Domain:
    indices: Indices
    space: Any
    subdomain: Any
    refreshes: bool
    """Whether the layers of the written fields are refreshed afterwards."""
    points: PointSet = field(compare=False)
    """Of all ranks together. On a space without K they have one level."""

    @property
    def has_levels(self) -> bool:
        return len(self.indices.space(self.space).shape) == 3

    def convention(self, field_space: Any) -> Convention:
        """Along I, J and K."""
        return (*self.indices.convention(self.space, field_space), RemovedDimension)[:3]

    def share(self, written: Iterable[Any]) -> PointSet:
        """What this rank computes to fill fields on these spaces."""
        return with_levels(self.indices.share(self.space, self.subdomain, written))

    def __str__(self) -> str:
        return repr(self.space) + ("" if self.subdomain == "definition" else f", {self.subdomain}")


def with_levels(points: PointSet) -> PointSet:
    if points.ndim == 3:
        return points
    boxes = [ProductSet.from_spans((*box.spans, (0, 1))) for box in points.boxes]
    return UnionCartesian(*boxes) if boxes else ProductSet.from_spans([(0, 0)] * 3)


def check_grid(stencil: str, indices: object, space: object) -> None:
    """Catch a call that starts with the stencil's own arguments."""
    if not isinstance(indices, Indices) or isinstance(space, Field):
        raise TypeError(
            f"Stencil '{stencil}' takes the grid and an index space before its own arguments, as "
            f"in {stencil}(indices, (I, J, K), ...), but the first two are of the types "
            f"{type(indices).__name__!r} and {type(space).__name__!r}."
        )


def domain_of(
    stencil: str, indices: Indices, space: Any, subdomain: Any, update_pbcs: Any
) -> Domain:
    if update_pbcs is not None and (hasattr(update_pbcs, "__len__") or update_pbcs not in (0, 1)):
        raise TypeError(
            f"Stencil '{stencil}' takes None, True or False as 'update_pbcs', not {update_pbcs!r}."
        )
    try:
        subdomain = _with_tuples(subdomain)
        try:
            hash((space, subdomain))
        except TypeError:
            indices.points(space, subdomain)  # says which of the two is not valid
            raise
        return _domain(indices, space, subdomain, update_pbcs)
    except (TypeError, ValueError) as error:
        raise type(error)(f"Stencil '{stencil}' cannot run there. {error}") from None


@functools.lru_cache(maxsize=64)
def _domain(indices: Indices, space: Any, subdomain: Any, update_pbcs: bool | None) -> Domain:
    is_plane = space in indices.index_conventions and indices.axes(space) == "IJ"
    if len(indices.space(space).shape) != 3 and not is_plane:
        raise ValueError(
            f"The index space {space!r} only holds fields. Stencils run on the spaces with I and J."
        )
    points = with_levels(indices.points(space, subdomain))
    if update_pbcs is None:
        update_pbcs = subdomain != "covering" and not points.empty
    return Domain(indices, space, subdomain, bool(update_pbcs), points)


def _with_tuples(subdomain: Any) -> Any:
    """`("interior", [1, 1, 0])` as a value that can be a key."""
    if type(subdomain) in (list, tuple):
        return tuple(map(_with_tuples, subdomain))
    return subdomain
