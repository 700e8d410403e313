"""Everything about a field but its values and their address."""

import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from stencil_backends.contract.geometry import Span
from stencil_backends.devices.device import Place
from stencil_dsl._interop.values import slices
from stencil_dsl._layouts.walls import Wall
from stencil_indices import IndexSpace, Indices, PointSet

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Layout:
    """Equal by value, so that what is cached for one field serves every field like it."""

    indices: Indices
    space: Hashable
    axes: str
    dtype: np.dtype[Any]
    data_dims: tuple[int, ...]
    device: Place | None
    """`None` for the host."""
    walls: tuple[Wall, ...]

    @property
    def index_space(self) -> IndexSpace:
        return self.indices.index_spaces[self.space]

    @property
    def is_heavy(self) -> bool:
        """Whether a wall holds an array. No cache may keep that for longer than its field lives."""
        return any(wall.shape != (1,) * len(wall.shape) for wall in self.walls)

    @functools.cached_property
    def live_walls(self) -> tuple[Wall, ...]:
        return tuple(wall for wall in self.walls if wall.live is not None)

    @property
    def wall_axes(self) -> tuple[str, ...]:
        """Those of each field that holds a wall's values."""
        return tuple(wall.live for wall in self.walls if wall.live)

    @functools.cached_property
    def owned_indices(self) -> tuple[tuple[slice, ...], ...]:
        """Where the boxes of this rank's part of the definition lie in its array."""
        return tuple(map(self.index, self.index_space.owned.boxes))

    @functools.cached_property
    def owned_spans(self) -> tuple[Span, ...]:
        """The bounds of this rank's part of the definition, as indices into its array."""
        return self.index_space.to_memory(self.index_space.owned).bounds.spans

    def index(self, box: PointSet) -> tuple[slice, ...]:
        """Where a box of the space's points lies in this rank's array."""
        return (
            slices(self.index_space.to_memory(box).bounds) if box else (slice(0),) * len(self.axes)
        )


def cached_unless_heavy(
    function: Callable[Concatenate[Layout, P], T],
) -> Callable[Concatenate[Layout, P], T]:
    cached: Callable[..., T] = functools.lru_cache(maxsize=512)(function)

    @functools.wraps(function)
    def choose(layout: Layout, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return (function if layout.is_heavy else cached)(layout, *args, **kwargs)

    return choose
