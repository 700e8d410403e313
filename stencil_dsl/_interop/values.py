"""Numbers that a user hands to a field: found, checked, and cut to this rank's part.

Each function takes `what`, the subject of its error messages.
"""

from numbers import Number
from typing import Any

import numpy as np

from stencil_backends.contract.arrays import computable, refuse_masked
from stencil_backends.contract.kernel import Array
from stencil_dsl._interop.arrays import view
from stencil_indices import ProductSet

EXACT_IN_FLOATS = 2**53
"""float64 holds all integers below this."""


class ShapeError(ValueError):
    """An array does not fit the points that it is meant for."""


def as_array(values: Any, what: str) -> Array:
    """An array of real numbers, on any device."""
    if type(values) is np.ndarray or isinstance(values, Number | np.generic | list | tuple):
        refuse_masked(values, what)
        array = np.asarray(values)
    else:
        seen = view(values, what)
        seen.check_read(what)
        array = seen.array
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{what} must hold real numbers, not {array.dtype}.")
    return array


def own_part(
    array: Array, whole: ProductSet, part: ProductSet, what: str, given: tuple[int, ...]
) -> Array:
    """What falls in `part` of an array whose leading axes lie over `whole`, over `part` already,
    or have length 1. `given` is the shape that the user knows it by."""
    cuts = []
    for size, (first, last), (start, stop) in zip(
        array.shape, whole.spans, part.spans, strict=False
    ):
        if size == last - first:
            cuts.append(slice(start - first, stop - first) if part else slice(0))
        elif size in (1, stop - start):
            cuts.append(slice(None))
        else:
            local = "" if part == whole else f", or {part.shape} for this rank's part"
            raise ShapeError(f"{what} has shape {given}, but needs {whole.shape}{local}.")
    return array[(*cuts, ...)]


def check_representable(array: Array, dtype: np.dtype[Any], what: str) -> None:
    """A float may be rounded to a narrower float, but never silently to an integer."""
    if dtype.kind == "f" or np.can_cast(array.dtype, dtype):
        return
    array = computable(array)
    with np.errstate(invalid="ignore"):
        lost = array.astype(dtype) != array
    if lost.any():
        raise ValueError(
            f"{what} holds {array[lost].ravel()[0]}, which the field's dtype, {dtype}, cannot "
            "represent. Convert it first, or use a field of another dtype."
        )


def slices(box: ProductSet) -> tuple[slice, ...]:
    return tuple(slice(*span) for span in box.spans)
