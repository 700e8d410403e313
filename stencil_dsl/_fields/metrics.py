"""A grid's distances, as fields that stencils can divide by."""

import numpy as np
from numpy.typing import DTypeLike

from stencil_backends.contract.arrays import put
from stencil_dsl._fields.field import Field
from stencil_dsl._interop.values import check_representable
from stencil_indices import Axis, Indices
from stencil_indices.grid import RegularIndices


def widths(
    indices: Indices, location: Axis, *, dtype: DTypeLike | None = None, backend: str | None = None
) -> Field:
    """A new field on `(location,)`, with its layers.

    On centres, such as `K`, it holds each cell's thickness. On faces, such as `K - 1/2`, it holds
    the distance between the centres on either side; on a wall, that is the end cell's thickness.
    """
    if not isinstance(indices, RegularIndices):
        raise TypeError(f"widths needs a grid from Indices.regular, not {indices!r}.")
    if not isinstance(location, Axis):
        raise TypeError(f"widths takes one location, such as K or K - 1/2, not {location!r}.")
    field = Field(indices, (location,), dtype=dtype, backend=backend)
    [line] = indices.index_spaces[location,].lines
    values = line.widths(np.arange(*line.stored))
    check_representable(values, field.dtype, f"The widths along {location}")
    put(field._array, values)
    return field
