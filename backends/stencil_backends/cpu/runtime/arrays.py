"""Tells quickly whether a call has the same NumPy arrays as an earlier one. See `arrays.h`."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from stencil_backends.cpu.runtime.structs import sd_python

Describe: TypeAlias = Callable[[tuple[Any, ...], int], bytes]
"""Takes values and their count. Equal results that are not empty mean arrays that differ in
nothing, for as long as the earlier ones' `dtype`s live."""


@functools.cache
def describer(library: ctypes.CDLL) -> Describe:
    header, sample = object.__basicsize__, np.empty(1)
    is_as_known = ctypes.c_void_p.from_address(id(sample) + header).value == sample.ctypes.data
    new_bytes = ctypes.cast(ctypes.pythonapi.PyBytes_FromStringAndSize, ctypes.c_void_p)
    words = sd_python(
        header_bytes=header,
        items_at=tuple.__basicsize__,
        ndarray=id(np.ndarray) if is_as_known else 0,
        new_bytes=new_bytes.value or 0,
    )
    kind = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_int64)
    return functools.partial(kind(("sd_describe", library)), (ctypes.c_int64 * len(words))(*words))
