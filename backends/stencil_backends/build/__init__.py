"""Building in the background: jobs, the pool and its workers, the cache and the compilers."""

from stencil_backends.build.job import FRONT_END, Job, Key
from stencil_backends.build.libraries import build_library
from stencil_backends.build.loading import load_library
from stencil_backends.build.pool import submit
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.build.waiting import wait_for_compilation_completion

__all__ = [
    "FRONT_END",
    "Job",
    "Key",
    "Toolchain",
    "build_library",
    "load_library",
    "submit",
    "wait_for_compilation_completion",
]
