"""Where a box lies in the arrays of a call, as every native kernel is told it."""

from collections.abc import Mapping
from typing import NamedTuple

from stencil_backends.contract.arrays import address
from stencil_backends.contract.geometry import Box, Span
from stencil_backends.contract.interface import FieldUse, Interface
from stencil_backends.contract.kernel import Array


class BoxAddress(NamedTuple):
    first: int
    """The address of the box's first point."""
    element: int
    """The same, in elements from the array's first."""
    levels: Span
    """Those that the array has, counted from the box's first."""
    strides: tuple[int, ...]


def box_addresses(
    interface: Interface, arrays: Mapping[str, Array], box: Box
) -> dict[str, BoxAddress]:
    origins, result = dict(box.origins), {}
    for field in interface.used_fields:
        array, origin = arrays[field.name], origins[field.name]
        strides = _strides(field, array)
        index = sum(at * stride for at, stride in zip(origin, strides, strict=False))
        levels = array.shape[field.axes.index("K")] if "K" in field.axes else 1
        first = address(array) + index * array.itemsize
        result[field.name] = BoxAddress(first, index, (-origin[2], levels - origin[2]), strides)
    return result


def all_strides(
    interface: Interface, arrays: Mapping[str, Array]
) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple((use.name, _strides(use, arrays[use.name])) for use in interface.used_fields)


def _strides(field: FieldUse, array: Array) -> tuple[int, ...]:
    """Along I, J, K, then the data dimensions; 0 along an axis that the field lacks.

    A kernel may take an axis of length 1 to be contiguous, and a box may start outside it.
    """
    pairs = zip(array.strides, array.shape, strict=True)
    strides = iter(stride // array.itemsize if length > 1 else 1 for stride, length in pairs)
    return (*(next(strides) if axis in field.axes else 0 for axis in "IJK"), *strides)
