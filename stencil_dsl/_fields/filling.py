"""What `field.set(value)`, `field[subdomain] = values` and `field += x` write on this rank.

Each function checks everything, and writes nothing. The values stay where they were.
"""

import inspect
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.contract.arrays import beside, computable
from stencil_backends.contract.kernel import Array
from stencil_dsl._interop.arrays import is_instance
from stencil_dsl._interop.values import (
    EXACT_IN_FLOATS,
    ShapeError,
    as_array,
    check_representable,
    own_part,
)
from stencil_dsl._interop.xarray import Placed
from stencil_dsl._layouts.layout import Layout
from stencil_indices import Flat, PointSet

_GROWING: dict[object, Callable[[Any, Any], Any]] = {
    **{
        operation: operation
        for operation in (operator.add, operator.sub, operator.mul, operator.pow)
    },
    operator.lshift: lambda value, bits: value * np.exp2(np.minimum(bits, 64), dtype=np.float64),
}
"""The operations that can leave int64, as they are on floats."""


class Filling(NamedTuple):
    points: PointSet
    values: Array
    """Over their bounds."""


def for_set(layout: Layout, value: Any, what: str) -> Filling:
    indices, key = layout.indices, layout.space
    whole, part = indices.points(key, "definition"), layout.index_space.owned
    readings = [_with_all_axes, _without_flat_axes]
    if is_function := callable(value):
        coordinates = indices.coordinates(key)
        if (flat := _flat_axes(layout)) and not _takes(value, len(coordinates)):
            coordinates = np.ix_(*(c.ravel() for n, c in enumerate(coordinates) if n not in flat))
            readings.reverse()
        value = value(*coordinates)
    if _is_labelled(value):
        return _from_labelled(layout, value, part if is_function else whole, part, what)
    array, errors = as_array(value, what), []
    for reading in readings:
        try:
            if (shaped := reading(layout, array, is_function)) is not None:
                return _fitted(layout, shaped, whole, part, what, array.shape)
        except ShapeError as error:
            errors.append(error)
    raise next(iter(errors), None) or ValueError(
        f"{what} has shape {array.shape}, but needs {whole.bounds.shape + layout.data_dims}. Give "
        "it length 1 along the axes that it lacks."
    )


def _with_all_axes(layout: Layout, array: Array, broadcasts: bool) -> Array | None:
    spatial = len(layout.axes)
    # Broadcasting would have to guess which axes an array with fewer of them lies along.
    if 0 < array.ndim < spatial and array.shape != layout.data_dims and not broadcasts:
        return None
    if array.ndim == spatial:  # the same for every component
        return array[(..., *(None for _ in layout.data_dims))]
    return array


def _without_flat_axes(layout: Layout, array: Array, broadcasts: bool) -> Array | None:
    flat = _flat_axes(layout)
    spatial = len(layout.axes) - len(flat)
    if broadcasts and not layout.data_dims:
        array = array[(None,) * (spatial - array.ndim) + (...,)]
    if not flat or array.ndim - spatial not in (0, len(layout.data_dims)):
        return None
    index = (None if n in flat else slice(None) for n in range(len(layout.axes)))
    return _with_all_axes(layout, array[(*index, ...)], broadcasts)


def _flat_axes(layout: Layout) -> list[int]:
    along = dict(zip("IJK", layout.indices.topology or (), strict=False))
    return [n for n, axis in enumerate(layout.axes) if isinstance(along.get(axis), Flat)]


def _takes(function: Callable[..., Any], count: int) -> bool:
    if isinstance(function, np.ufunc):
        return function.nin == count
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # it does not tell
        pass
    return True


def for_update(
    layout: Layout, array: Array, operation: Callable[[Any, Any], Any], operand: Any, field: str
) -> Filling:
    """`array` is the field's.

    Floats are computed as by NumPy. Integers are computed wide, so that a result which the field
    cannot hold is an error.
    """
    points = layout.index_space.owned
    if type(operand) not in (bool, int, float):
        as_floats = replace(layout, dtype=np.dtype(np.float64), walls=())
        points, operand = for_set(as_floats, operand, f"The operand for {field}")
        operand = beside(array, operand)
    own = computable(array[layout.index(points)])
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
    return Filling(points, result)


def for_assignment(
    layout: Layout, values: Any, whole: PointSet, part: PointSet, what: str
) -> Filling:
    """`part` is this rank's share of the subdomain `whole`."""
    if whole and _is_labelled(values):
        return _from_labelled(layout, values, whole, part, what)
    array = as_array(values, what)
    return _fitted(layout, array, whole, part, what, array.shape)


def _is_labelled(values: Any) -> bool:
    return is_instance(values, "xarray", "DataArray") and values.ndim > 0


def _from_labelled(
    layout: Layout, given: Any, whole: PointSet, part: PointSet, what: str
) -> Filling:
    placed = Placed(given, layout.indices, layout.space, layout.data_dims, whole.bounds, what)
    part &= placed.box
    array = as_array(placed.read(part.bounds), what)
    return _fitted(layout, array, part, part, what, array.shape)


def _fitted(
    layout: Layout, array: Array, whole: PointSet, part: PointSet, what: str, given: tuple[int, ...]
) -> Filling:
    """`given` is the shape that the user knows it by."""
    if not whole:
        return Filling(part, array)
    shape = whole.bounds.shape + layout.data_dims
    array = array[(None,) * (len(shape) - array.ndim) + (...,)]
    components = zip(array.shape[len(layout.axes) :], layout.data_dims, strict=False)
    if array.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in components):
        raise ShapeError(f"{what} has shape {given}, but needs {shape}.")
    array = own_part(array, whole.bounds, part.bounds, what, given)
    check_representable(array, layout.dtype, what)
    shape = part.bounds.shape + layout.data_dims
    return Filling(
        part, array if array.shape == shape else np.broadcast_to(computable(array), shape)
    )
