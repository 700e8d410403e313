"""Sums and extremes of arrays, with the same bits however the work is divided.

Floats on the host go to a small C library. Everything else, and everything where that cannot be
built, goes through array operations. Both are exact, so they agree.
"""

import numpy as np

from stencil_backends.contract.kernel import Array
from stencil_backends.reductions import native, portable
from stencil_backends.reductions.native import start_builds
from stencil_backends.reductions.partials import Extremes, FloatTotal, IntegerTotal

__all__ = ["extremes", "start_builds", "total"]


def total(a: Array, b: Array | None = None, *, roughly: bool = False) -> FloatTotal | IntegerTotal:
    """The sum of `a`, or of `a * b`. Products of floats are rounded to double precision.

    `roughly` is faster where terms span many orders of magnitude, but may leave it `in_doubt`.
    """
    arrays = (a,) if b is None else (a, b)
    if library := _library_for(*arrays):
        return library.total(a, b, roughly)
    if any(array.dtype.kind == "f" for array in arrays):
        return portable.float_total(a, b)
    return portable.integer_total(a, b)


def extremes(array: Array) -> Extremes:
    """The least and the greatest value of an array that is not empty."""
    library = _library_for(array)
    return library.extremes(array) if library else portable.extremes(array)


def _library_for(*arrays: Array) -> native.Library | None:
    for array in arrays:
        if not (isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.size):
            return None
    return native.library()
