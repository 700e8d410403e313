"""Running one of the system's compilers."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stencil_backends.build.job import Key
from stencil_backends.config import machine
from stencil_backends.config.discovery import SystemCompiler, find_compiler
from stencil_backends.config.settings import Settings
from stencil_backends.contract.errors import CompilationError

NEEDS = "needs.txt"
"""The file in which an entry lists the instruction sets that its code uses."""

_COMPILING = ("build/toolchain.py", "build/compilers.py", "build/self_test.c", "build/team.h")


class KilledError(CompilationError):
    """A signal ended a build, so another try may well succeed."""


@dataclass(frozen=True)
class Toolchain(SystemCompiler):
    """A compiler, with the target and the options of one stencil."""

    target: str | None = None
    options: tuple[str, ...] = ()

    @staticmethod
    def find(settings: Settings | None = None, variable: str = "CC") -> "Toolchain":
        """The compiler that `CC` or `CXX` names, or else the system's. It need not exist."""
        found = find_compiler(variable)
        if settings is None:
            return Toolchain(variable, found.command, found.identity)
        target, options = settings.cpu_target, settings.compiler_options
        return Toolchain(variable, found.command, found.identity, target, options)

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
