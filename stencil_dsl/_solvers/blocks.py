"""Cuts an array into blocks that fit the cache, and shares them out among threads."""

import contextlib
import itertools
import math
import operator
import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from stencil_backends.config.configuration import settings_for
from stencil_backends.config.machine import allowed_cores, caches, usable_cores
from stencil_backends.contract.arrays import device_of
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.kernel import Array
from stencil_backends.cpu.backend import start_runtime
from stencil_indices.decomposition import cells_of

Block = tuple[slice, ...]

_CACHE_LINE = 64
_SHORTEST_RUN = 2 * _CACHE_LINE
"""Bytes of a block that follow one another in memory, so that no cache line is fetched in vain."""
_BLOCKS_PER_THREAD = 4
"""A thread holds up to two blocks of its own, so all together hold half an array at most."""


def cut(array: Array, whole: Collection[int]) -> list[Block]:
    """Blocks of half the near cache that span the dimensions `whole`. A GPU takes all at once."""
    shape = array.shape
    if not array.size:
        return []
    parts = [1] * len(shape)
    if device_of(array) is None:
        room = caches().near / 2 / array.itemsize / math.prod(shape[d] for d in whole)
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


class Worker:
    """What one thread has while it works through blocks."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        """So many it may use for a block."""
        self._scratch: Array = None

    def copy(self, values: Array) -> Array:
        """In C's order, and valid until the next.

        Its memory is reused, since malloc may return two blocks that are freed together to the
        system, and each page would then fault again.
        """
        if device_of(values) is not None:
            return values.copy()
        if self._scratch is None or any(map(operator.lt, self._scratch.shape, values.shape)):
            self._scratch = _padded(values.shape, values.dtype)
        scratch = self._scratch[tuple(map(slice, values.shape))]
        scratch[...] = values
        return scratch


def is_well_laid_out(values: Array) -> bool:
    """Whether a `Worker`'s copy would be no better to transform."""
    steps = zip(values.shape, values.strides, _strides(values.shape, values.dtype), strict=True)
    return device_of(values) is None and all(n == 1 or own == best for n, own, best in steps)


def _padded(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    strides = _strides(shape, dtype)
    return np.ndarray(shape, dtype, np.empty(shape[0] * strides[0], np.uint8), 0, strides)


def _strides(shape: Sequence[int], dtype: np.dtype[Any]) -> list[int]:
    """A transform across rows or planes of 2ⁿ bytes is three times as slow. Others stay packed,
    unlike a field's, so that NumPy runs over many rows in one loop."""
    strides = [dtype.itemsize]
    for n in shape[:0:-1]:
        size = strides[0] * n
        strides.insert(0, size + _CACHE_LINE * (size % (4 * _CACHE_LINE) == 0))
    return strides


def real_view(values: Array) -> Array:
    """Real and imaginary parts side by side, along a last dimension that must be contiguous."""
    return values.view(values.real.dtype) if values.dtype.kind == "c" else values


def thread_count() -> int:
    """That of stencils."""
    try:
        return start_runtime(settings_for("native:cpu")).result().team
    except CompilationError:
        return usable_cores()


def for_each(blocks: Sequence[Block], work: Callable[[Block, Worker], None], threads: int) -> None:
    """The threads end with the call, so a fork or a copy finds none."""
    team = max(min(threads, len(blocks) // _BLOCKS_PER_THREAD), 1)
    waiting = iter(blocks)

    def drain() -> None:
        worker = Worker(threads // team)
        # A NaN spreads silently, as in a stencil. A warning could raise, and on one rank only.
        with np.errstate(all="ignore"):
            try:
                for block in waiting:
                    work(block, worker)
            finally:
                list(waiting)  # after an error or Ctrl-C, the others stop too

    if team == 1:
        return drain()
    with ThreadPoolExecutor(team - 1, "stencil-dsl-solver", _unpin) as pool:
        helpers = [pool.submit(drain) for _ in range(team - 1)]
        drain()
    for helper in helpers:
        helper.result()


def _unpin() -> None:
    """A thread inherits its parent's mask, which OpenMP may have narrowed to one core."""
    with contextlib.suppress(AttributeError, OSError):
        os.sched_setaffinity(0, allowed_cores())
