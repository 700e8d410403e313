"""What `field.set(value)`, `field[subdomain] = values` and `field += x` write on this rank.

Each function checks everything, writes nothing, and returns an array on the field's device.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from stencil_backends.contract.arrays import current
from stencil_backends.contract.kernel import Array
from stencil_dsl._interop.arrays import is_instance
from stencil_dsl._interop.values import (
    EXACT_IN_FLOATS,
    as_array,
    check_representable,
    on_device,
    own_part,
)
from stencil_dsl._interop.xarray import from_data_array
from stencil_dsl._layouts.layout import Layout
from stencil_indices import PointSet

_GROWING: dict[object, Callable[[Any, Any], Any]] = {
    **{
        operation: operation
        for operation in (operator.add, operator.sub, operator.mul, operator.pow)
    },
    operator.lshift: lambda value, bits: value * np.exp2(np.minimum(bits, 64), dtype=np.float64),
}
"""The operations that can leave int64, as they are on floats."""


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


def for_update(
    layout: Layout, own: Array, operation: Callable[[Any, Any], Any], operand: Any, field: str
) -> Array:
    """`own` and the result lie over the bounds of this rank's part of the definition.

    Floats are computed as by NumPy. Integers are computed wide, so that a result which the field
    cannot hold is an error.
    """
    if type(operand) not in (bool, int, float):
        as_floats = replace(layout, dtype=np.dtype(np.float64), walls=())
        operand = for_set(as_floats, operand, f"The operand for {field}")
    result = operation(own.astype(np.int64) if layout.dtype.kind == "i" else own, operand)
    if result.dtype.kind == "i" and operation in _GROWING:
        with np.errstate(all="ignore"):
            rough = _GROWING[operation](own.astype(np.float64), operand)
        if (abs(rough - result) > 2.0**62).any():
            raise ValueError(f"The result for {field} overflows: int64 cannot represent it.")
    in_floats = result.dtype.kind == "f" and layout.dtype == np.int64
    if in_floats and any((abs(each) >= EXACT_IN_FLOATS).any() for each in (own, result)):
        raise ValueError(
            f"The result for {field} is computed in floats, which round integers beyond 2**53. "
            "Use an operand of type int or int64, and // to divide."
        )
    check_representable(result, layout.dtype, f"The result for {field}")
    return result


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
