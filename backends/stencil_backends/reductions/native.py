"""Builds, loads and calls reductions.c."""

import ctypes
import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from stencil_backends.build.libraries import build_library
from stencil_backends.build.team import Team
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.config.configuration import settings_for
from stencil_backends.contract.future import Build
from stencil_backends.native import frames
from stencil_backends.native.structs import Struct, declared
from stencil_backends.reductions.partials import LIMBS, FloatTotal

_HERE = Path(__file__).parent
RECORDS = _HERE / "records.h"
_FILES = (
    *(_HERE / name for name in ("reductions.c", "folds.h", "along.h")),
    *(RECORDS, frames.HEADER, _HERE.parent / "native" / "tiles.h"),
)
_FLAGS = ("-O3", "-lm")
MAX_DIMS = 64
_MEMBERS = ("size_a", "size_b", "parts", "team", "may_drop")
_POINTS_PER_THREAD = 1 << 14
_Found = ctypes.c_char * (4 * LIMBS + 2)


class Library:
    """The loaded code. Its arrays lie on the host and are not empty, and the first holds floats."""

    def __init__(self, code: ctypes.CDLL) -> None:
        code.exact_sum.argtypes, code.exact_sum.restype = [ctypes.c_void_p] * 4, ctypes.c_double
        code.extremes.argtypes, code.extremes.restype = [ctypes.c_void_p] * 3, None
        code.along.argtypes, code.along.restype = [ctypes.c_int64] * 4, None
        self.code = code
        self.team = Team(code).size
        """As many threads as stencils have: a team of another size would restart OpenMP's."""

    def total(self, a: NDArray[Any], b: NDArray[Any] | None, roughly: bool) -> FloatTotal:
        found, layout = _Found(), self._layout(a, b, roughly)
        second = None if b is None else b.ctypes.data
        special = self.code.exact_sum(layout, a.ctypes.data, second, found)
        limbs, dropped = found.raw[:-2], int.from_bytes(found.raw[-2:], "little")
        doubt = a.size << dropped - 1 if dropped else 0
        return FloatTotal(int.from_bytes(limbs, "little", signed=True), special, doubt)

    def extreme(self, name: str, array: NDArray[Any]) -> float:
        result = (ctypes.c_double * 2)()
        self.code.extremes(self._layout(array, None), array.ctypes.data, result)
        return float(result[name == "max"])

    def parts(self, array: NDArray[Any]) -> int:
        return max(min(self.team, array.size // _POINTS_PER_THREAD), 1)

    def _layout(self, a: NDArray[Any], b: NDArray[Any] | None, roughly: bool = False) -> Any:
        size_b, strides_b = (0, (0,) * a.ndim) if b is None else (element_size(b), b.strides)
        members = a.itemsize, size_b, self.parts(a), self.team, roughly
        return _packed_layout(a.shape, a.strides, strides_b, members)


def start_builds() -> Build[ctypes.CDLL | Exception | None]:
    """Start to build the library. Since NumPy can stand in, a failure is a result like another."""
    settings = settings_for("native:cpu")
    if not (settings.cache_only or Toolchain.find().identity):
        return Build.done(None)
    build = build_library("reductions", _sources(), _FLAGS, settings, threads=True)
    return build.then(lambda code: code, lambda error: error)


@functools.cache
def library() -> Library | None:
    code = start_builds().result()
    if isinstance(code, Exception):
        message = "Reductions run in NumPy, with the same results but more slowly. %s"
        logging.getLogger("stencil_dsl").warning(message, code)
    return Library(code) if isinstance(code, ctypes.CDLL) else None


@functools.cache
def _sources() -> dict[str, str]:
    return {path.name: path.read_text(encoding="utf-8") for path in _FILES}


@functools.cache
def struct(name: str) -> Struct:
    return declared("".join(_sources().values()), name)


def element_size(array: Any) -> int:
    """As records.h has it."""
    return int(array.itemsize if array.dtype.kind == "f" else -array.itemsize)


def padded(column: Sequence[int]) -> list[int]:
    return [*column, *(0,) * (MAX_DIMS - len(column))]


def layout_words(dims: Sequence[tuple[int, int, int]], members: Sequence[int]) -> list[int]:
    """C's `Layout`, from each dimension's length and two strides."""
    shape, strides_a, strides_b = map(padded, zip(*dims, strict=True))
    named = dict(zip(_MEMBERS, members, strict=True))
    layout = struct("Layout")
    return layout(ndim=len(dims), shape=shape, strides_a=strides_a, strides_b=strides_b, **named)


@functools.lru_cache(maxsize=256)
def _packed_layout(
    shape: tuple[int, ...],
    strides_a: tuple[int, ...],
    strides_b: tuple[int, ...],
    members: tuple[int, ...],
) -> Any:
    """Dimensions that follow one another in memory are joined into longer rows."""
    dims: list[tuple[int, int, int]] = []
    each = zip(shape, strides_a, strides_b, strict=True)
    for n, step_a, step_b in sorted(each, key=lambda dim: (dim[0] == 1, abs(dim[1]))):
        if dims and (step_a, step_b) == (dims[-1][0] * dims[-1][1], dims[-1][0] * dims[-1][2]):
            dims[-1] = (dims[-1][0] * n, *dims[-1][1:])
        else:
            dims.append((n, step_a, step_b))
    words = layout_words(dims, members)
    return (ctypes.c_int64 * len(words))(*words)
