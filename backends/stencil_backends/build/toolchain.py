"""The system's compilers: finding them, telling them apart without running them, running them."""

import functools
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stencil_backends.build import machine
from stencil_backends.build.job import Key, digest
from stencil_backends.build.settings import Settings
from stencil_backends.errors import CompilationError

NEEDS = "needs.txt"
"""The file in which an entry lists the instruction sets that its code uses."""

_COMPILING = ("build/toolchain.py", "build/compilers.py", "build/self_test.c", "build/team.h")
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


class KilledError(CompilationError):
    """A signal ended a build, so another try may well succeed."""


@dataclass(frozen=True)
class Toolchain:
    """A compiler, with the target and the options of one stencil."""

    variable: str
    """The environment variable that names this kind of compiler."""
    command: tuple[str, ...]
    identity: str
    """Changes when the compiler does. Empty if there is no such compiler."""
    target: str | None = None
    options: tuple[str, ...] = ()

    @staticmethod
    def find(settings: Settings | None = None, variable: str = "CC") -> "Toolchain":
        """The compiler that `CC` or `CXX` names, or else the system's. It need not exist."""
        named, path = os.environ.get(variable, "").strip(), os.environ.get("PATH", os.defpath)
        command, files = _locate(variable, named, path)
        if not files or not all(map(os.path.exists, files)):
            _locate.cache_clear()  # it may yet be installed
            files = ()
        identity = _identity(command, files) if files else ""
        if settings is None:
            return Toolchain(variable, command, identity)
        target, options = settings.cpu_target, settings.compiler_options
        return Toolchain(variable, command, identity, target, options)

    @property
    def absence(self) -> str:
        """What to tell a user who lacks this compiler."""
        language = "C" if self.variable == "CC" else "C++"
        return (
            f"The {language} compiler `{shlex.join(self.command)}` was not found. "
            f"{_ADVICE[self.variable]}"
        )

    @property
    def target_flag(self) -> str:
        name = self.target or "native"
        by_architecture = os.uname().machine in ("x86_64", "amd64") or name.startswith("armv")
        return f"-march={name}" if by_architecture else f"-mcpu={name}"

    def key(self, *parts: object, generator: tuple[str, ...] = ()) -> Key:
        """The key for what this toolchain makes of `parts`. See `Key.of`."""
        system = os.uname()
        return Key.of(
            *parts,
            self.options,
            generator=(*generator, *_COMPILING),
            target=f"{self.target or machine.identity()} ({system.sysname} {system.machine})",
            compiler=self.identity,
        )

    def compile(
        self,
        folder: Path,
        sources: Sequence[str],
        library: str,
        flags: Sequence[str] = (),
        *,
        shared: bool = True,
    ) -> None:
        """Compile files in `folder` to a library, or a program. The user's options come last."""
        arguments = [*["-shared"] * shared, "-fPIC", "-pipe", self.target_flag, *sources, *flags]
        arguments += [*self.options, "-o", library]
        script = shlex.join([*self.command, *arguments]) + "\n"
        (folder / f"{library}.sh").write_bytes(os.fsencode(script))
        output = self.run(arguments, folder)
        if not (folder / library).exists():
            raise CompilationError(f"The compiler wrote no library.\n$ {script}{output}")
        self.record_needs(folder)

    def record_needs(self, folder: Path) -> None:
        """Note what the target asks of a processor, for machines that have no compiler to ask."""
        machine_options = [option for option in self.options if option.startswith("-m")]
        if self.target or machine_options or len(self.command) > 1:
            query = [self.target_flag, *machine_options, "-dM", "-E", "-x", "c", os.devnull]
            macros = re.findall(r"^#define (\w+)", self.run(query, folder), re.MULTILINE)
            (folder / NEEDS).write_text(" ".join(machine.instructions(macros)))

    def run(self, arguments: Sequence[str], folder: Path) -> str:
        """The compiler's output. A failure gives its command and its output."""
        import subprocess

        if not self.identity:
            raise CompilationError(self.absence)
        command = [*self.command, *arguments]
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
        except OSError as error:
            message = f"The compiler did not start: {error.strerror}.\n$ {shlex.join(command)}"
            raise CompilationError(message) from error
        if done.returncode:
            raise failure(f"$ {shlex.join(command)}\n{done.stdout}", done.returncode)
        return done.stdout


def failure(transcript: str, status: int = 1) -> CompilationError:
    """The error for a compiler that ended with `status`, after this command and output."""
    # A driver or a wrapper outlives the compiler proper, and only tells of its death.
    if status < 0 or status > 128 or re.search(r"\b(Killed|Terminated)\b", transcript):
        return KilledError(
            f"The compiler was killed (status {status}), perhaps for lack of memory.\n{transcript}"
        )
    return CompilationError(f"The compiler failed with status {status}.\n{transcript}".rstrip())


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
