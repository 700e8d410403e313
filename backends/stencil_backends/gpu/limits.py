"""What a GPU allows of a launch, and the blocks and grids that stay within it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stencil_backends.contract.geometry import Span, Triple

_WARP = 32
_REGISTER_GRAIN = 8
_LONGEST_ROW = 64
"""Threads along x while y can take more, so that a block's rows share their neighbours in L1."""


@dataclass(frozen=True)
class Limits:
    """The defaults are those in NVIDIA's CUDA C++ Programming Guide, "Compute Capabilities"."""

    threads: int = 1024
    block: Triple = (1024, 1024, 64)
    grid: Triple = (2**31 - 1, 65535, 65535)
    registers: int = 65536
    """Per block."""
    constant_bytes: int = 65536


def limits_of(architecture: str) -> Limits:
    """Known from the name alone, because a build may be for a GPU that is not here."""
    return Limits(registers=32768) if architecture in ("sm_53", "sm_62") else Limits()


class Resources(NamedTuple):
    """What one thread of a compiled kernel needs."""

    registers: int
    spilled_bytes: int


def shortage(threads: int, needs: Resources, limits: Limits) -> str | None:
    """What a block of this many threads runs out of, if anything."""
    registers = _rounded_up(threads, _WARP) * _rounded_up(needs.registers, _REGISTER_GRAIN)
    if registers <= limits.registers:
        return None
    return (
        f"a block of {threads} threads needs {registers:,} registers ({needs.registers} for each "
        f"thread), and the GPU has {limits.registers:,}"
    )


def block_for(threads: int, lengths: Sequence[int], limits: Limits) -> Triple:
    """A block of at most `threads` threads that wastes few on these lengths along x, y and z."""
    sizes = [1, 1, 1]
    for axis, most in ((0, _LONGEST_ROW), (1, threads), (2, threads), (0, threads)):
        while (
            sizes[axis] < lengths[axis]
            and 2 * sizes[axis] <= min(most, limits.block[axis])
            and 2 * math.prod(sizes) <= threads
        ):
            sizes[axis] *= 2
    return sizes[0], sizes[1], sizes[2]


def fold(
    spans: Sequence[Span], block: Triple, limits: Limits
) -> Iterator[tuple[tuple[Span, ...], Triple]]:
    """Cut the points along x, y and z into parts that one grid can cover, and give that grid."""
    cuts = [
        [(at, min(at + size * most, stop)) for at in range(start, stop, size * most)]
        for (start, stop), size, most in zip(spans, block, limits.grid, strict=True)
    ]
    for part in itertools.product(*cuts):
        x, y, z = (-((start - stop) // n) for (start, stop), n in zip(part, block, strict=True))
        yield part, (x, y, z)


def _rounded_up(count: int, grain: int) -> int:
    return -(-count // grain) * grain
