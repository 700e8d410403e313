"""Finding the system's compilers, and telling them apart without running them."""

import functools
import os
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

from stencil_backends.contract.digests import digest

_DEFAULTS = {"CC": ("cc", "gcc", "clang"), "CXX": ("c++", "g++", "clang++")}
_ADVICE = {
    "CC": "Install gcc or clang (on Debian and Ubuntu, `apt install gcc`), or name one in CC.",
    "CXX": "Install g++ or clang++ (on Debian and Ubuntu, `apt install g++`), or name one in CXX.",
}
_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")
# These change what a compiler does; the last four, which one an MPI or Cray wrapper runs.
_ENVIRONMENT = (
    *("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"),
    *("OMPI_CC", "MPICH_CC", "I_MPI_CC", "PE_ENV"),
)


@dataclass(frozen=True)
class SystemCompiler:
    variable: str
    """The environment variable that names this kind of compiler."""
    command: tuple[str, ...]
    identity: str
    """Changes when the compiler does. Empty if there is no such compiler."""

    @property
    def absence(self) -> str:
        """What to tell a user who lacks this compiler."""
        language = "C" if self.variable == "CC" else "C++"
        return (
            f"The {language} compiler `{shlex.join(self.command)}` was not found. "
            f"{_ADVICE[self.variable]}"
        )


def find_compiler(variable: str = "CC") -> SystemCompiler:
    """The one that `CC` or `CXX` names, or else the system's. It need not exist."""
    named, path = os.environ.get(variable, "").strip(), os.environ.get("PATH", os.defpath)
    command, files = _locate(variable, named, path)
    if not files or not all(map(os.path.exists, files)):
        _locate.cache_clear()  # it may yet be installed
        return SystemCompiler(variable, command, "")
    return SystemCompiler(variable, command, _identity(command, files))


@functools.lru_cache(maxsize=16)
def _locate(variable: str, named: str, path: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The command, and the files that it runs: none if it cannot be found."""
    if not named:
        defaults = _DEFAULTS[variable]
        words = [next((name for name in defaults if shutil.which(name, path=path)), defaults[0])]
    elif os.path.isfile(named):  # a path with spaces, unquoted
        words = [named]
    else:
        try:
            words = shlex.split(named)
        except ValueError:
            words = [named]
    if not shutil.which(words[0], path=path):
        return tuple(words), ()
    command, files = [], list[str]()
    for word in words:
        found = None if word.startswith("-") else shutil.which(word, path=path)
        if found or os.path.isfile(word):  # a program, or the script that one interprets
            files.extend(_programs(word, path) if found else [os.path.abspath(word)])
            word = os.path.abspath(found or word)  # workers run in other folders
        command.append(word)
    return tuple(command), tuple(files)


def _programs(word: str, path: str) -> Iterator[str]:
    """The file for `word` and, where ccache poses as a compiler, the compiler behind it."""
    for name, folder in [(word, path), *((os.path.basename(word), f) for f in path.split(":"))]:
        if found := shutil.which(name, path=folder):
            yield os.path.abspath(found)
            if os.path.basename(os.path.realpath(found)) not in _LAUNCHERS:
                return


def _identity(command: tuple[str, ...], files: tuple[str, ...]) -> str:
    versions = [(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]
    return _describe(command, tuple(versions), tuple(map(os.environ.get, _ENVIRONMENT)))


@functools.lru_cache(maxsize=16)
def _describe(command: tuple[str, ...], *state: object) -> str:
    libc = os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in os.confstr_names else ""
    return f"{shlex.join(command)} ({digest(state, libc)[:12]})"
