"""This machine's processor, this process's share of it, and its user's cache folder."""

import contextlib
import ctypes
import functools
import itertools
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from stencil_backends.contract.digests import digest

APPLICATION = "stencil-dsl"

# Launchers state the ranks on this node in these: Open MPI; MPICH and Intel MPI; MVAPICH; Cray's
# PALS; PMI; and Slurm, which lists every node's, as in "4(x2),3".
_LOCAL_RANKS = (
    *("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE"),
    *("PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"),
)

_PINNING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_OPENMP_LIBRARIES = (None, "libgomp.so.1", "libomp.so", "libomp.so.5", "libiomp5.so")
"""`None` finds one of any name that was loaded for all to use, as PyTorch's is."""

_CACHE_FILES = ("level", "size", "shared_cpu_map")
_LARGEST_SHARE = 16 << 20

_MODEL = ("vendor_id", "cpu family", "model", "CPU implementer", "CPU part", "cpu", "uarch")

# A macro by which compilers announce instructions that they may choose unasked, and Linux's name
# for those instructions.
_INSTRUCTIONS = {
    **{
        f"__{name.upper()}__": name
        for name in """
            ssse3 sse4_1 sse4_2 sse4a popcnt avx avx2 fma fma4 xop tbm f16c bmi2 movbe adx gfni
            avx512f avx512cd avx512dq avx512bw avx512vl avx512er avx512pf avx512ifma avx512vbmi
            """.split()  # noqa: SIM905
    },
    **{
        f"__AVX512{name.upper()}__": f"avx512_{name}"
        for name in ("vbmi2", "vnni", "bitalg", "vpopcntdq", "bf16", "fp16")
    },
    "__SSE3__": "pni",
    "__BMI__": "bmi1",
    "__LZCNT__": "abm",
    "__AVXVNNI__": "avx_vnni",
    "__APX_F__": "apx",
    "__ARM_FEATURE_ATOMICS": "atomics",
    "__ARM_FEATURE_DOTPROD": "asimddp",
    "__ARM_FEATURE_COMPLEX": "fcma",
    "__ARM_FEATURE_FRINT": "frint",
    "__ARM_FEATURE_SHA3": "sha3",
    "__ARM_FEATURE_SVE": "sve",
    "__ARM_FEATURE_SVE2": "sve2",
}


def usable_cores() -> int:
    """The cores that this process may use, shared fairly among the MPI ranks of its node."""
    on_node, allowed, ranks = _cores_on_node(), len(allowed_cores()), local_ranks()
    # Ranks are taken to be bound to equal, disjoint sets of cores if that many sets fit the node.
    sharing = -(-ranks // max(on_node // allowed, 1))
    return max(1, min(allowed // sharing, _quota() // ranks or on_node))


def allowed_cores() -> set[int]:
    """Where OpenMP pins its threads, the caller's own mask has shrunk to one of their places."""
    if not hasattr(os, "sched_getaffinity"):
        return set(range(_cores_on_node()))
    cores = os.sched_getaffinity(0)
    if any(name in os.environ for name in _PINNING):
        for name in _OPENMP_LIBRARIES:
            with contextlib.suppress(OSError, AttributeError):
                cores |= _places(ctypes.CDLL(name, os.RTLD_NOLOAD))
    return cores


def _places(openmp: ctypes.CDLL) -> set[int]:
    cores: set[int] = set()
    for place in range(openmp.omp_get_num_places()):
        numbers = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, numbers)
        cores.update(numbers)
    return cores


def local_ranks() -> int:
    """How many MPI ranks the launcher started on this node."""
    for name in _LOCAL_RANKS:
        if count := re.match(r"[1-9]\d*", os.environ.get(name, "")):
            return int(count[0])
    return 1


@functools.cache
def _cores_on_node() -> int:
    return os.cpu_count() or 1


@functools.cache
def _quota() -> int:
    """A container's limit in cores, or 0 if it has none."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return -(-int(quota) // int(period))
    except (OSError, ValueError):
        return 0


@functools.cache
def _processor() -> dict[str, str]:
    try:
        with open("/proc/cpuinfo") as file:
            pairs = [line.partition(":") for line in itertools.takewhile(str.strip, file)]
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in pairs}


class Caches(NamedTuple):
    """One thread's share of them, in bytes."""

    near: int = 1 << 20
    """The second level."""
    far: int = 2 << 20
    """That and as much of the last as tiles can count on."""
    most: int = 4 << 20
    """That and as much of the last as it may have."""
    far_price: float = 3 / 7
    """The time for a byte from the last, over one from memory. This is a cautious guess."""


@functools.cache
def caches() -> Caches:
    """Usual sizes stand in where Linux does not tell."""
    shares = {}
    for folder in Path(f"/sys/devices/system/cpu/cpu{min(allowed_cores())}/cache").glob("index*"):
        with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
            level, size, users = ((folder / name).read_text().strip() for name in _CACHE_FILES)
            count = int(users.replace(",", ""), 16).bit_count()
            shares[int(level)] = (int(size.removesuffix("K")) << 10) // count
    if not (near := shares.get(2)):
        return Caches()
    # A virtual machine is shown all of a cache that it shares with others.
    last = min(shares.get(3, 0), _LARGEST_SHARE)
    return Caches(near, near + min(last, _LARGEST_SHARE // 2), near + last)


def features() -> frozenset[str]:
    """The instruction sets of this processor, by Linux's names."""
    return frozenset(_processor().get("flags", _processor().get("Features", "")).split())


def instructions(macros: Iterable[str]) -> list[str]:
    """The instruction sets that code needs if its compiler predefined these macros."""
    return sorted({_INSTRUCTIONS[macro] for macro in macros if macro in _INSTRUCTIONS})


@functools.cache
def identity() -> str:
    """A name that only machines with this model of processor and these features share."""
    model = [_processor().get(name) for name in _MODEL] if _processor() else os.uname().nodename
    return f"native-{digest(model, sorted(features()))[:12]}"


def default_cache() -> Path:
    return _default_cache(os.environ.get("XDG_CACHE_HOME"), os.environ.get("HOME"))


@functools.lru_cache(maxsize=1)
def _default_cache(*environment: str | None) -> Path:
    import platformdirs

    return platformdirs.user_cache_path(APPLICATION)
