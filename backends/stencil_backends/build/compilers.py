"""What each kind of C compiler needs for exact arithmetic and for threads. This runs in workers."""

import ctypes
import dataclasses
import functools
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from stencil_backends.build.future import UnrunnableError
from stencil_backends.build.loading import private_copy, refuse_if_unrunnable
from stencil_backends.build.toolchain import KilledError, Toolchain
from stencil_backends.errors import CompilationError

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
_STRICT: dict[Family, tuple[str, ...]] = {"intel": ("-fp-model=precise",)}
"""For compilers that use fast math unasked."""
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


def strict_flags(toolchain: Toolchain) -> tuple[str, ...]:
    return _STRICT.get(family(toolchain), ())


@functools.cache
def arithmetic_flags(toolchain: Toolchain, fast_math: bool = False) -> tuple[str, ...]:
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
    # A sanitizer leaves arithmetic alone, and its code loads only in a program that is prepared.
    options = tuple(word for word in toolchain.options if not word.startswith("-fsanitize"))
    try:
        return _run_self_test(dataclasses.replace(toolchain, options=options), flags)
    except UnrunnableError:
        options = tuple(word for word in options if not word.startswith("-m"))
        return _run_self_test(dataclasses.replace(toolchain, target=None, options=options), flags)


def _run_self_test(toolchain: Toolchain, flags: Sequence[str]) -> int:
    with tempfile.TemporaryDirectory() as name:
        shutil.copy(Path(__file__).with_name("self_test.c"), name)
        flags = (*flags, "-O2", "-fopenmp-simd", "-lm")
        toolchain.compile(Path(name), ["self_test.c"], "self_test.so", flags)
        refuse_if_unrunnable(Path(name))
        code = Path(name, "self_test.so").read_bytes()
    # Loading code that was linked for fast math makes this thread flush to zero.
    system, environment = ctypes.CDLL(None), ctypes.create_string_buffer(256)
    system.fegetenv(environment)
    try:
        with private_copy(code) as copy:
            return int(ctypes.CDLL(copy).self_test())
    except OSError as error:
        raise CompilationError(f"The built code could not be loaded: {error}") from error
    finally:
        system.fesetenv(environment)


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
