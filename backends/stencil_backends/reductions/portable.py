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
        yield a.astype(dtype) if b is None else a.astype(dtype) * b.astype(dtype)
