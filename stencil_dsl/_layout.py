"""Everything about a field but its values and their address."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from stencil_dsl._values import slices
from stencil_dsl._walls import Wall
from stencil_indices import IndexSpace, Indices, PointSet


@dataclass(frozen=True)
class Layout:
    """Equal by value, so that what is cached for one field serves every field like it."""

    indices: Indices
    space: Hashable
    axes: str
    dtype: np.dtype[Any]
    data_dims: tuple[int, ...]
    device: int | None
    """The number of the GPU, or `None` for the host."""
    walls: tuple[Wall, ...]

    @property
    def index_space(self) -> IndexSpace:
        return self.indices.index_spaces[self.space]

    @cached_property
    def owned_indices(self) -> tuple[tuple[slice, ...], ...]:
        """Where the boxes of this rank's part of the definition lie in its array."""
        return tuple(map(self.index, self.index_space.owned.boxes))

    def index(self, box: PointSet) -> tuple[slice, ...]:
        """Where a box of the space's points lies in this rank's array."""
        return (
            slices(self.index_space.to_memory(box).bounds) if box else (slice(0),) * len(self.axes)
        )
