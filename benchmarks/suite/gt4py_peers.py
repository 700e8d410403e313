"""gt4py's compiled backends, called directly and built for this processor."""

import contextlib
import functools
import os
from pathlib import Path

import numpy as np

from .cases import HALO


def build(definition, backend: str, dtype: np.dtype, cache: Path, *, rebuild=False):
    """The `StencilObject`, from `cache` if it is there."""
    from gt4py.cartesian import gtscript

    best = (
        {"device_sync": False} if backend.endswith(":gpu") else {"extra_opt_flags": "-march=native"}
    )
    cache.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(cache):  # DaCe leaves files in the working directory
        return gtscript.stencil(
            backend=backend,
            definition=definition,
            name=f"{definition.__name__}_{dtype.name}",  # gt4py's fingerprint misses `dtypes`
            dtypes={"real": dtype.type},
            literal_float_precision=8 * dtype.itemsize,
            cache_settings={"root_path": os.fspath(cache)},
            rebuild=rebuild,
            **best,
        )


def bind(stencil_object, domain, arrays):
    """What a frozen stencil calls: it skips all of gt4py's checks. DaCe is slow to freeze one."""
    origins = dict.fromkeys(arrays, (HALO,) * 3)
    return functools.partial(stencil_object.run, domain, origins, None, **arrays)
