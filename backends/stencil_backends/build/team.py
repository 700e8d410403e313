"""The threads of a library that includes team.h."""

import ctypes
import functools
import os
import sys

from stencil_backends.config.machine import usable_cores
from stencil_backends.contract.future import log

WITHOUT_OPENMP = (
    "The C compiler has no OpenMP, so stencils run on one thread. Install its library "
    f"(`{'brew install libomp' if sys.platform == 'darwin' else 'apt install libomp-dev'}` for "
    "clang), and then run `stencil-dsl cache clear`."
)


class Team:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        if library.sd_has_openmp():
            os.register_at_fork(before=library.sd_before_fork, after_in_child=library.sd_after_fork)
        else:
            _tell_of_one_thread()

    @property
    def size(self) -> int:
        """OpenMP's count of threads if the user set one, or else this process's share of cores."""
        most: int = self._library.sd_max_threads()
        return most if "OMP_NUM_THREADS" in os.environ else min(most, usable_cores())


@functools.cache
def _tell_of_one_thread() -> None:
    log.warning(WITHOUT_OPENMP)
