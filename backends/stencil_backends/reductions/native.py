"""Builds, loads and calls reductions.c."""

import ctypes
import functools
import logging
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from stencil_backends.build.libraries import build_library
from stencil_backends.build.team import Team
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.config.configuration import settings_for
from stencil_backends.contract.future import Build
from stencil_backends.native.structs import declared
from stencil_backends.reductions.partials import LIMBS, Extremes, FloatTotal

_FLAGS = ("-O3",)
_MAX_DIMS = 64
_MEMBERS = ("size_a", "size_b", "parts", "team", "may_drop")
_POINTS_PER_THREAD = 1 << 14
_Found = ctypes.c_char * (4 * LIMBS + 2)


class Library:
    """The loaded code. Its arrays hold floats, lie on the host, and are not empty."""

    def __init__(self, code: ctypes.CDLL) -> None:
        code.exact_sum.argtypes, code.exact_sum.restype = [ctypes.c_void_p] * 4, ctypes.c_double
        code.extremes.argtypes, code.extremes.restype = [ctypes.c_void_p] * 3, None
        self._code = code
        self.team = Team(code).size
        """As many threads as stencils have: a team of another size would restart OpenMP's."""

    def total(self, a: NDArray[Any], b: NDArray[Any] | None, roughly: bool) -> FloatTotal:
        found, layout = _Found(), self._layout(a, b, roughly)
        second = None if b is None else b.ctypes.data
        special = self._code.exact_sum(layout, a.ctypes.data, second, found)
        limbs, dropped = found.raw[:-2], int.from_bytes(found.raw[-2:], "little")
        doubt = a.size << dropped - 1 if dropped else 0
        return FloatTotal(int.from_bytes(limbs, "little", signed=True), special, doubt)

    def extremes(self, array: NDArray[Any]) -> Extremes:
        result = (ctypes.c_double * 2)()
        self._code.extremes(self._layout(array, None), array.ctypes.data, result)
        return Extremes(*result)

    def _layout(self, a: NDArray[Any], b: NDArray[Any] | None, roughly: bool = False) -> Any:
        parts = max(min(self.team, a.size // _POINTS_PER_THREAD), 1)
        size_b, strides_b = (0, (0,) * a.ndim) if b is None else (b.itemsize, b.strides)
        members = a.itemsize, size_b, parts, self.team, roughly
        return _packed_layout(a.shape, a.strides, strides_b, members)


def start_builds() -> Build[ctypes.CDLL | Exception | None]:
    """Start to build the library. Since NumPy can stand in, a failure is a result like another."""
    settings = settings_for("native:cpu")
    if not (settings.cache_only or Toolchain.find().identity):
        return Build.done(None)
    build = build_library("reductions", {"reductions.c": _source()}, _FLAGS, settings, threads=True)
    return build.then(lambda code: code, lambda error: error)


@functools.cache
def library() -> Library | None:
    code = start_builds().result()
    if isinstance(code, Exception):
        message = "Reductions run in NumPy, with the same results but more slowly. %s"
        logging.getLogger("stencil_dsl").warning(message, code)
    return Library(code) if isinstance(code, ctypes.CDLL) else None


@functools.cache
def _source() -> str:
    return Path(__file__).with_name("reductions.c").read_text(encoding="utf-8")


@functools.lru_cache(maxsize=256)
def _packed_layout(
    shape: tuple[int, ...],
    strides_a: tuple[int, ...],
    strides_b: tuple[int, ...],
    members: tuple[int, ...],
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
    shape, strides_a, strides_b = (column + padding for column in zip(*dims, strict=True))
    layout, named = declared(_source(), "Layout"), dict(zip(_MEMBERS, members, strict=True))
    words = layout(ndim=len(dims), shape=shape, strides_a=strides_a, strides_b=strides_b, **named)
    return (ctypes.c_int64 * len(words))(*words)
