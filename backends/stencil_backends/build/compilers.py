"""What each kind of C compiler needs for exact arithmetic and for threads."""

import dataclasses
import functools
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from stencil_backends.build.loading import private_copy, refuse_if_unrunnable
from stencil_backends.build.toolchain import KilledError, Toolchain
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import UnrunnableError

Family = Literal["gcc", "clang", "apple", "intel", "other"]

# Each of these also defines the macros of some below it, and any may be installed as `cc` or `gcc`.
_FAMILIES: dict[str, Family] = {
    "__INTEL_LLVM_COMPILER": "intel",
    "__INTEL_COMPILER": "intel",
    "__NVCOMPILER": "other",
    "__apple_build_version__": "apple",
    "__clang__": "clang",
    "__GNUC__": "gcc",
}
_EXACT = ("-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")
_FAST_MATH = ("-ffp-contract=fast", "-freciprocal-math", "-fno-signed-zeros")

_LIBOMP_PREFIXES = ("/opt/homebrew/opt/libomp", "/usr/local/opt/libomp", "/opt/local")
"""Of Homebrew on Arm and on Intel, and of MacPorts."""

# In the order of self_test.c's bits.
_ALWAYS_WRONG = (
    "reorders sums",
    "assumes that there is no NaN or infinity",
    "flushes tiny numbers to zero",
    "computes in another precision than that of the types",
)
_WRONG_UNLESS_FAST = (
    "fuses products with sums",
    "approximates quotients or roots",
    "loses the sign of zero",
)


@functools.cache
def family(toolchain: Toolchain) -> Family:
    macros = toolchain.run(["-dM", "-E", "-x", "c", os.devnull], Path(os.sep)).split()
    return next((name for macro, name in _FAMILIES.items() if macro in macros), "other")


@functools.cache
def strict_flags(toolchain: Toolchain) -> tuple[str, ...]:
    """Intel's compilers use fast math unasked, and link libraries that the loader may not find."""
    if family(toolchain) != "intel":
        return ()
    library = Path(toolchain.run(["-print-file-name=libimf.so"], Path(os.sep)).strip())
    search = [f"-Wl,-rpath,{library.resolve().parent}"] if library.is_absolute() else []
    return ("-fp-model=precise", *search)


@functools.cache
def arithmetic_flags(toolchain: Toolchain, fast_math: bool) -> tuple[str, ...]:
    """The flags for our arithmetic. Refuses a compiler, or options, that then compute wrongly."""
    flags = (*strict_flags(toolchain), *_EXACT, *(_FAST_MATH if fast_math else ()))
    wrong = _self_test(toolchain, flags)
    checks = _ALWAYS_WRONG + (() if fast_math else _WRONG_UNLESS_FAST)
    if found := [fault for bit, fault in enumerate(checks) if wrong >> bit & 1]:
        allowed = set(found) <= set(_WRONG_UNLESS_FAST)
        raise CompilationError(
            f"`{shlex.join(toolchain.command + toolchain.options)}` fails the self-test of its "
            f"arithmetic: it {', '.join(found)}. Results would be wrong. Take options such as "
            "-ffast-math and -Ofast out of CC, compiler_options and any wrapper, or use another "
            "compiler." + " The option fast_math=True allows this much." * allowed
        )
    return flags


def _self_test(toolchain: Toolchain, flags: Sequence[str]) -> int:
    """A bit for each check that fails. For another processor, this one's code has to stand in."""
    try:
        return _run_self_test(toolchain, flags)
    except UnrunnableError:
        command, options = (
            tuple(word for word in words if not word.startswith("-m"))
            for words in (toolchain.command, toolchain.options)
        )
        here = dataclasses.replace(toolchain, command=command, target=None, options=options)
        return _run_self_test(here, flags)


def _run_self_test(toolchain: Toolchain, flags: Sequence[str]) -> int:
    """In a process of its own, since loading code for fast math makes one flush to zero."""
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(Path(__file__).with_name("self_test.c"), name)
        flags = (*flags, "-O2", "-fopenmp-simd", "-lm")
        toolchain.compile(Path(name), ["self_test.c"], "self_test", flags, shared=False)
        refuse_if_unrunnable(Path(name))
        code = Path(name, "self_test").read_bytes()
    with private_copy(code) as program:
        done = subprocess.run([program], capture_output=True, errors="replace")
    if done.returncode or not done.stdout.isdigit():
        raise CompilationError(
            f"The self-test that `{shlex.join(toolchain.command + toolchain.options)}` built does "
            f"not run here (status {done.returncode}). {done.stderr}".rstrip()
        )
    return int(done.stdout)


def compile_with_threads(
    toolchain: Toolchain, folder: Path, sources: Sequence[str], library: str, flags: Sequence[str]
) -> None:
    """Compile sources that include team.h, with OpenMP if there is a way to."""
    shutil.copy(Path(__file__).with_name("team.h"), folder)
    for openmp in _openmp_flags(toolchain):
        try:
            return toolchain.compile(folder, sources, library, (*flags, *openmp, "-ldl"))
        except CompilationError as error:
            if isinstance(error, KilledError) or not _speaks_of_openmp(error):
                raise
    return toolchain.compile(folder, sources, library, flags)


def _speaks_of_openmp(error: CompilationError) -> bool:
    """A passing trouble, such as a full disk, must not leave a library for one thread cached."""
    output = [line for line in str(error).splitlines()[1:] if not line.startswith("$ ")]
    return any(word in "\n".join(output) for word in ("openmp", "omp.h", "lomp", "gomp", "iomp"))


def _openmp_flags(toolchain: Toolchain) -> Iterator[tuple[str, ...]]:
    yield ("-fopenmp",)
    if family(toolchain) != "apple":
        return
    # Apple's driver refuses -fopenmp, but its compiler takes it, given a libomp from elsewhere.
    through_driver = ("-Xpreprocessor", "-fopenmp", "-lomp")
    yield through_driver
    for prefix in (sys.prefix, *_LIBOMP_PREFIXES):
        for inner in ("", "libomp"):
            headers, libraries = Path(prefix, "include", inner), Path(prefix, "lib", inner)
            if (headers / "omp.h").exists():
                yield (*through_driver, f"-I{headers}", f"-L{libraries}", f"-Wl,-rpath,{libraries}")
