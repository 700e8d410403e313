"""Builds, loads and calls reductions.c."""

import ctypes
import functools
import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.build import Build, Toolchain, build_library, usable_cores
from stencil_backends.config import settings_for
from stencil_backends.errors import CompilationError
from stencil_backends.reductions.partials import Extremes, FloatTotal

_FLAGS = ("-std=gnu11", "-O3", "-fopenmp", "-ffp-contract=off")
_LIMBS = 68
_MAX_DIMS = 64
_POINTS_PER_THREAD = 1 << 14


def start_builds() -> Build[ctypes.CDLL | None]:
    """Start to build the library. The result is `None` where that cannot be done."""
    settings = settings_for("native:cpu")
    if not (settings.cache_only or Toolchain.find().identity):
        return Build.done(None)
    source = Path(__file__).with_name("reductions.c").read_text(encoding="utf-8")
    build = build_library("reductions", {"reductions.c": source}, _FLAGS, settings)
    return build.then(_declare, _do_without)


@functools.cache
def library() -> ctypes.CDLL | None:
    return start_builds().result()


def total(code: ctypes.CDLL, a: NDArray[Any], b: NDArray[Any] | None) -> FloatTotal:
    words = (ctypes.c_uint32 * _LIMBS)()
    second = a if b is None else b
    special = code.exact_sum(_layout(a, b), a.ctypes.data, second.ctypes.data, words)
    return FloatTotal(int.from_bytes(np.asarray(words, "<u4"), "little", signed=True), special)


def extremes(code: ctypes.CDLL, array: NDArray[Any]) -> Extremes:
    result = (ctypes.c_double * 2)()
    code.extremes(_layout(array, None), array.ctypes.data, result)
    return Extremes(*result)


def _declare(code: ctypes.CDLL) -> ctypes.CDLL | None:
    code.exact_sum.argtypes, code.exact_sum.restype = [ctypes.c_void_p] * 4, ctypes.c_double
    code.extremes.argtypes, code.extremes.restype = [ctypes.c_void_p] * 3, None
    return code


def _do_without(error: Exception) -> ctypes.CDLL | None:
    if not isinstance(error, CompilationError):
        raise error
    logging.getLogger("stencil_dsl").warning(
        "Reductions run in NumPy, with the same results but more slowly. %s", error
    )
    return None


def _layout(a: NDArray[Any], b: NDArray[Any] | None) -> Any:
    threads = max(min(usable_cores(), a.size // _POINTS_PER_THREAD), 1)
    second = (0, (0,) * a.ndim) if b is None else (b.itemsize, b.strides)
    return _packed_layout(a.shape, a.itemsize, a.strides, *second, threads)


@functools.lru_cache(maxsize=256)
def _packed_layout(
    shape: tuple[int, ...],
    size_a: int,
    strides_a: tuple[int, ...],
    size_b: int,
    strides_b: tuple[int, ...],
    threads: int,
) -> Any:
    """C's `Layout`. Dimensions that follow one another in memory are joined into longer rows."""
    dims: list[tuple[int, int, int]] = []
    each = zip(shape, strides_a, strides_b, strict=True)
    for n, step_a, step_b in sorted(each, key=lambda dim: (dim[0] == 1, abs(dim[1]))):
        if dims and (step_a, step_b) == (dims[-1][0] * dims[-1][1], dims[-1][0] * dims[-1][2]):
            dims[-1] = (dims[-1][0] * n, *dims[-1][1:])
        else:
            dims.append((n, step_a, step_b))
    padding = (0,) * (_MAX_DIMS - len(dims))
    words = [len(dims), size_a, size_b, threads]
    words += [word for column in zip(*dims, strict=True) for word in column + padding]
    return (ctypes.c_int64 * len(words))(*words)
