"""Cuts an array into blocks that fit the cache, and shares them out among threads."""

import collections
import contextlib
import itertools
import math
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from stencil_backends.config.configuration import settings_for
from stencil_backends.config.machine import allowed_cores, caches, usable_cores
from stencil_backends.contract import storage
from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.kernel import Array
from stencil_backends.cpu.backend import start_runtime
from stencil_indices.decomposition import cells_of

Block = tuple[slice, ...]

_SHORTEST_RUN = 128
"""Bytes of a block that follow one another in memory, so that no cache line is fetched in vain."""
_BLOCKS_PER_THREAD = 4
"""A thread holds up to two blocks of its own, so all together hold half an array at most."""


def cut(array: Array, whole: Collection[int], size: int | None = None) -> list[Block]:
    """Blocks of about `size` bytes, or of half the near cache, that span the dimensions `whole`.

    A GPU takes all at once.
    """
    shape = array.shape
    if not array.size:
        return []
    parts = [1] * len(shape)
    if device_of(array) is None:
        room = (size or caches().near // 2) / array.itemsize / math.prod(shape[d] for d in whole)
        for d in sorted(set(range(len(shape))) - set(whole), key=lambda d: abs(array.strides[d])):
            length = max(room, 1, _SHORTEST_RUN / max(abs(array.strides[d]), array.itemsize))
            parts[d] = min(max(round(shape[d] / length), 1), shape[d])
            room /= shape[d] / parts[d]
    runs = (
        # An open end also fits the array after a transform has changed that length.
        [slice(*cells_of(n, count, at)) for at in range(count)] if count > 1 else [slice(0, None)]
        for n, count in zip(shape, parts, strict=True)
    )
    return list(itertools.product(*runs))


def scratch_copy(values: Array) -> Array:
    """In C's order. A transform across rows of 2ⁿ bytes is three times as slow without padding."""
    if device_of(values) is not None:
        return values.copy()
    scratch = storage.zeros("numpy", values.shape, values.dtype, "IJK", (0, 0, 0))
    scratch[...] = values
    return scratch


def real_view(values: Array) -> Array:
    """Real and imaginary parts side by side, along a last dimension that must be contiguous."""
    return values.view(values.real.dtype) if values.dtype.kind == "c" else values


def thread_count() -> int:
    """That of stencils."""
    try:
        return start_runtime(settings_for("native:cpu")).result().team
    except CompilationError:
        return usable_cores()


def for_each(blocks: Sequence[Block], work: Callable[[Block, int], None], threads: int) -> None:
    """Call `work(block, workers)`, which may use that many threads itself.

    The threads end with the call, so a fork or a copy finds none.
    """
    team = max(min(threads, len(blocks) // _BLOCKS_PER_THREAD), 1)
    workers = threads // team
    waiting = collections.deque(blocks)

    def drain() -> None:
        # A NaN spreads silently, as in a stencil. A warning could raise, and on one rank only.
        with np.errstate(all="ignore"):
            try:
                while (block := _next(waiting)) is not None:
                    work(block, workers)
            finally:
                waiting.clear()  # after an error or Ctrl-C, the others stop too

    if team == 1:
        return drain()
    with ThreadPoolExecutor(team - 1, "stencil-dsl-solver", _unpin) as pool:
        helpers = [pool.submit(drain) for _ in range(team - 1)]
        drain()
    for helper in helpers:
        helper.result()


def _next(waiting: collections.deque[Block]) -> Block | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _unpin() -> None:
    """A thread inherits its parent's mask, which OpenMP may have narrowed to one core."""
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setaffinity(0, allowed_cores())
