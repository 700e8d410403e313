"""The reductions in array operations, which NumPy and CuPy arrays both have."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from stencil_backends.contract.kernel import Array
from stencil_backends.reductions.partials import UNIT_BITS, FloatTotal, IntegerTotal

_DIGIT_BITS = 40
_HOST_CHUNK = 1 << 15  # stays in cache
_GPU_CHUNK = 1 << 22  # the most digits whose sum surely fits in 64 bits


def in_floats(*arrays: Array | None) -> bool:
    return any(array is not None and array.dtype.kind == "f" for array in arrays)


def widened(array: Array, dtype: Any) -> Array:
    """A new array. CuPy's kernels take a denormal `float32` for zero, so its bits are converted."""
    if isinstance(array, np.ndarray) or array.dtype != np.float32:
        return array.astype(dtype)
    bits = array.view(np.int32)
    tiny = (bits & 0x7FFFFF).astype(dtype) * np.where(bits < 0, -(2.0**-149), 2.0**-149)
    return np.where(bits & 0x7F800000 == 0, tiny, array.astype(dtype))


def extreme(name: str, array: Array, dimensions: tuple[int, ...] | None = None) -> Array:
    """The "min" or "max". On a GPU, that of `float32` is a `float64`."""
    is_flushed = array.dtype == np.float32 and not isinstance(array, np.ndarray)
    return getattr(widened(array, np.float64) if is_flushed else array, name)(dimensions)


def integer_total(a: Array, b: Array | None) -> IntegerTotal:
    return IntegerTotal(sum(int(terms.sum()) for terms in _terms(a, b, np.int64)))


def float_total(a: Array, b: Array | None) -> FloatTotal:
    with np.errstate(all="ignore"):
        return sum(map(_exact_sum, _terms(a, b, np.float64)), FloatTotal())


def _exact_sum(terms: Array) -> FloatTotal:
    """Take the leading digits off all terms, as integers of one unit, until nothing is left."""
    units = 0
    while largest := float(abs(terms).max()):
        if not math.isfinite(largest):
            return FloatTotal(0, float(terms[~np.isfinite(terms)].sum()))
        exponent = max(math.frexp(largest)[1] - _DIGIT_BITS, -UNIT_BITS)
        unit = math.ldexp(1, exponent)
        digits = np.trunc(terms / unit)
        units += int(digits.astype(np.int64).sum()) << (exponent + UNIT_BITS)
        terms -= digits * unit
    return FloatTotal(units)


def _terms(a: Array, b: Array | None, dtype: Any) -> Iterator[Array]:
    """New arrays of bounded size that hold all of `a`, or of `a * b`."""
    if a.size > (_HOST_CHUNK if isinstance(a, np.ndarray) else _GPU_CHUNK):
        outermost = max(range(a.ndim), key=lambda n: (a.shape[n] > 1, abs(a.strides[n])))
        middle = a.shape[outermost] // 2
        for half in (slice(middle), slice(middle, None)):
            index = (slice(None),) * outermost + (half,)
            yield from _terms(a[index], None if b is None else b[index], dtype)
    elif a.size:
        yield widened(a, dtype) if b is None else widened(a, dtype) * widened(b, dtype)
