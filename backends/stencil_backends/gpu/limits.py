"""What a device allows of a launch, and the blocks and grids that stay within it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stencil_backends.contract.geometry import Span, Triple

_REGISTER_GRAIN = 8
_THREADS = 256
_LONGEST_ROW = 64
"""Threads along x while y can take more, so that a block's rows share their neighbours in L1."""
_RESIDENT_COLUMNS = 128
"""With fewer at a time, a multiprocessor has too few loads under way to keep the memory busy."""
_SHARED_KIB = {"70": 96, "72": 96, "80": 160, "86": 96, "87": 160, "89": 96, "90": 224}
_SHARED_KIB |= {"100": 224, "103": 224, "110": 224, "120": 96, "121": 96}
"""Of a multiprocessor, by compute capability, less the 1 KiB that each of four blocks reserves."""


@dataclass(frozen=True)
class Limits:
    """The defaults are those in NVIDIA's CUDA C++ Programming Guide, "Compute Capabilities"."""

    threads: int = 1024
    block: Triple = (1024, 1024, 64)
    grid: Triple = (2**31 - 1, 65535, 65535)
    warp: int = 32
    registers: int = 65536
    """Per block."""
    shared_bytes: int = 48 << 10
    """Per block."""
    all_shared_bytes: int = 64 << 10
    """Per multiprocessor."""
    constant_bytes: int = 65536
    constant_arrays: int | None = None
    parameters: int | None = None
    """Of a kernel, where the compiler does not refuse too many itself."""
    run: int = 1
    """The points along x that one thread takes. On a CPU, that loop is what gets vectorised."""

    @property
    def usual_threads(self) -> int:
        return 1 if self.run > 1 else min(_THREADS, self.threads)

    def column_bytes(self, threads: int) -> int:
        """The shared memory that each thread of such a block can have."""
        resident = threads if self.run > 1 else max(threads, _RESIDENT_COLUMNS)
        return min(self.shared_bytes // threads, self.all_shared_bytes // resident)


def limits_of(architecture: str) -> Limits:
    """Known from the name alone, because a build may be for a GPU that is not here."""
    if architecture.startswith("gfx"):
        # A grid counts its threads in 32 bits. The compiler keeps a block's registers in bounds.
        warp = 64 if len(architecture) == len("gfx942") else 32
        return Limits(1024, (1024,) * 3, (2**22 - 1, 65535, 65535), warp, 2**20, 64 << 10)
    capability = architecture[3:].rstrip("af")
    return Limits(
        registers=32768 if capability in ("53", "62") else 65536,
        all_shared_bytes=_SHARED_KIB.get(capability, 64) << 10,
    )


def opencl_limits(device: Any) -> Limits:
    import pyopencl

    x, y, z = device.max_work_item_sizes[:3]
    kinds = pyopencl.device_type
    shared = device.local_mem_size - 256  # a driver may keep a few bytes there
    return Limits(
        threads=device.max_work_group_size,
        block=(x, y, z),
        grid=((2**31 - 1) // device.max_work_group_size, 65535, 65535),
        warp=64 if "Advanced Micro Devices" in device.vendor else 32,
        shared_bytes=shared,
        all_shared_bytes=shared,
        constant_bytes=min(device.max_constant_buffer_size, 65536),
        constant_arrays=device.max_constant_args,
        parameters=device.max_parameter_size // 8,
        run=1024 if device.type & (kinds.CPU | kinds.GPU) == kinds.CPU else 1,
    )


class Resources(NamedTuple):
    """What one thread of a compiled kernel needs. OpenCL tells only how many fit a block."""

    registers: int = 0
    spilled_bytes: int = 0
    threads: int | None = None


def shortage(threads: int, needs: Resources, limits: Limits) -> str | None:
    """What a block of this many threads runs out of, if anything."""
    if needs.threads is not None and threads > needs.threads:
        return f"a block of {threads} threads exceeds the kernel's {needs.threads}"
    registers = _rounded_up(threads, limits.warp) * _rounded_up(needs.registers, _REGISTER_GRAIN)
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
    block = (block[0] * limits.run, block[1], block[2])
    cuts = [
        [(at, min(at + size * most, stop)) for at in range(start, stop, size * most)]
        for (start, stop), size, most in zip(spans, block, limits.grid, strict=True)
    ]
    for part in itertools.product(*cuts):
        x, y, z = (-((start - stop) // n) for (start, stop), n in zip(part, block, strict=True))
        yield part, (x, y, z)


def _rounded_up(count: int, grain: int) -> int:
    return -(-count // grain) * grain
