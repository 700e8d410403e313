"""What it costs to refresh the periodic layers, and to build a kernel."""

import functools
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from . import gt4py_peers
from .cases import HALO, Case, Kernel
from .contestants import OURS, our_stencil
from .report import table
from .timing import race


def layer_times(kernel: Kernel, case: Case, seconds: float) -> dict[str, float]:
    """A call's time on a doubly periodic grid, "with" and "without" refreshing the layers."""
    from stencil_dsl import Bounded, Field, I, Indices, J, K, Periodic

    ni, nj, nk = case.shape
    indices = Indices.regular(
        Periodic(ni, halo=HALO), Periodic(nj, halo=HALO), Bounded(nk, ghosts=HALO)
    )
    fields = [Field(indices, (I, J, K), dtype=case.dtype, backend=OURS) for _ in kernel.roles]
    for field, role in zip(fields, kernel.roles.values(), strict=True):
        field.data[...] = case.values(role)
    built = our_stencil(kernel, np.dtype(case.dtype), backend=OURS)
    call = functools.partial(built, indices, (I, J, K), *fields)
    call()
    for field in fields[-kernel.outputs :]:
        written = field.data[:, :, HALO:-HALO]
        widths = (HALO, HALO), (HALO, HALO), (0, 0)
        if not np.array_equal(written, np.pad(written[HALO:-HALO, HALO:-HALO], widths, "wrap")):
            raise RuntimeError(f"The periodic layers are wrong after {kernel.name}.")
    calls = {"with": call, "without": functools.partial(call, update_pbcs=False)}
    calls["without"]()
    return race(calls, seconds)


def build_table(kernels: Sequence[Kernel], ours: str, theirs: str) -> str:
    lines = []
    for kernel in kernels:
        own, other = _build_times(kernel, ours, theirs)
        lines.append([kernel.name, f"{own:.3f}", f"{other:.1f}", f"{other / own:.0f}×"])
    return table(["build, s", ours, theirs, "ratio"], lines)


def _build_times(kernel: Kernel, ours: str, theirs: str) -> tuple[float, float]:
    """Seconds from a definition to a callable stencil, with empty caches.

    Neither side is charged for importing gt4py, which each does once in a process.
    """
    from stencil_dsl import build_config

    dtype = np.dtype(np.float64)
    with tempfile.TemporaryDirectory() as folder, build_config.override(cache_dir=folder):
        our_stencil(kernel, np.dtype(np.float32), backend=ours)
        start = time.perf_counter()
        our_stencil(kernel, dtype, backend=ours, rebuild=True)
        middle = time.perf_counter()
        gt4py_peers.build(kernel.definition, theirs, dtype, Path(folder, "gt4py"), rebuild=True)
        return middle - start, time.perf_counter() - middle
