"""Building a shared library from fixed sources."""

import ctypes
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stencil_backends.build.job import Key, write_sources
from stencil_backends.build.loading import load_library
from stencil_backends.build.pool import submit
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.config.settings import Settings
from stencil_backends.contract.future import Build

_key = functools.lru_cache(Toolchain.key)  # every stencil asks for its backend's runtime again


def build_library(
    name: str,
    sources: Mapping[str, str],
    flags: Sequence[str],
    settings: Settings,
    *,
    threads: bool = False,
) -> Build[ctypes.CDLL]:
    """Build C files and headers, by name, that serve all stencils and so ignore their options.

    With `threads`, they start by including team.h, and have OpenMP if the compiler does.
    """
    settings = dataclasses.replace(settings, compiler_options=(), rebuild=False, keep=False)
    job = _Library(name, tuple(sources.items()), tuple(flags), threads, Toolchain.find(settings))
    return submit(job, settings)


@dataclass(frozen=True)
class _Library:
    name: str
    sources: tuple[tuple[str, str], ...]
    flags: tuple[str, ...]
    threads: bool
    toolchain: Toolchain

    @property
    def key(self) -> Key:
        return _key(self.toolchain, self.sources, self.flags, self.threads)

    def build(self, folder: Path) -> None:
        from stencil_backends.build import compilers

        write_sources(folder, dict(self.sources))
        units = [name for name, _ in self.sources if name.endswith(".c")]
        flags = (*compilers.arithmetic_flags(self.toolchain, False), *self.flags)
        if self.threads:
            compilers.compile_with_threads(self.toolchain, folder, units, "library.so", flags)
        else:
            self.toolchain.compile(folder, units, "library.so", flags)

    def load(self, folder: Path) -> ctypes.CDLL:
        return load_library(folder / "library.so")
