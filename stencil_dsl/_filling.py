"""What `field.set(value)` and `field[subdomain] = values` write on this rank.

Both functions check everything, write nothing, and return an array on the field's device.
"""

from typing import Any

import numpy as np

from stencil_backends.kernel import Array
from stencil_dsl._arrays import is_instance
from stencil_dsl._layout import Layout
from stencil_dsl._values import as_array, check_representable, current, on_device, own_part
from stencil_dsl._xarray import from_data_array
from stencil_indices import PointSet


def for_set(layout: Layout, value: Any, what: str) -> Array:
    """Values over the bounds of this rank's part of the definition."""
    indices, key, spatial = layout.indices, layout.space, len(layout.axes)
    whole, part = indices.points(key, "definition"), layout.index_space.owned
    if callable(value):
        array = _array_of(layout, value(*indices.coordinates(key)), part, part, what)
    else:
        array = _array_of(layout, value, whole, part, what)
        # Broadcasting would have to guess which axes an array with fewer of them lies along.
        if 0 < array.ndim < spatial and array.shape != layout.data_dims:
            raise ValueError(
                f"{what} has shape {array.shape}, but needs {whole.bounds.shape + layout.data_dims}"
                ". Give it length 1 along the axes that it lacks."
            )
    if array.ndim == spatial:
        array = array[(..., *(None for _ in layout.data_dims))]  # the same for every component
    return _fitted(layout, array, whole, part, what)


def for_assignment(
    layout: Layout, values: Any, whole: PointSet, part: PointSet, what: str
) -> Array:
    """Values over the bounds of `part`, this rank's share of the subdomain `whole`."""
    return _fitted(layout, _array_of(layout, values, whole, part, what), whole, part, what)


def _array_of(layout: Layout, values: Any, whole: PointSet, part: PointSet, what: str) -> Array:
    if whole and is_instance(values, "xarray", "DataArray") and values.ndim:
        place = layout.indices, layout.space, layout.data_dims, whole.bounds, part.bounds
        values = from_data_array(values, *place, what)
    return as_array(values, what)


def _fitted(layout: Layout, array: Array, whole: PointSet, part: PointSet, what: str) -> Array:
    if not whole:
        return array
    shape, given = whole.bounds.shape + layout.data_dims, array.shape
    array = array[(None,) * (len(shape) - array.ndim) + (...,)]
    components = zip(array.shape[len(layout.axes) :], layout.data_dims, strict=False)
    if array.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in components):
        raise ValueError(f"{what} has shape {given}, but needs {shape}.")
    array = own_part(array, whole.bounds, part.bounds, what)
    check_representable(array, layout.dtype, what)
    with current(layout.device):
        return np.broadcast_to(
            on_device(array, layout.device), part.bounds.shape + layout.data_dims
        )
