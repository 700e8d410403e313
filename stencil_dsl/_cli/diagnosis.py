"""`stencil-dsl doctor`: what works on this machine, and what to install for the rest."""

import functools
import importlib
import importlib.util
import os
import shlex
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from ctypes import CDLL
from pathlib import Path

from stencil_backends.build import compilers
from stencil_backends.build.job import installed_version
from stencil_backends.build.loading import load_library
from stencil_backends.build.team import WITHOUT_OPENMP
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.config import machine
from stencil_backends.config.configuration import build_config, settings_for
from stencil_backends.config.settings import BACKENDS
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.storage import on_gpu
from stencil_backends.devices import gpu, opencl
from stencil_backends.gpu.compilers import hiprtc
from stencil_dsl._cli.report import table

Check = Callable[[], str | None]
"""Says what is missing and how to get it, or returns `None`."""

_OPENMP = "#include <omp.h>\nint threads(void) { return omp_get_max_threads(); }\n"
_DACE_FOR_OLD_GT4PY = "2.0.0a4"


def report() -> None:
    versions = (f"{name} {installed_version(name)}" for name in ("gt4py", "dace", "numpy"))
    compiler = Toolchain.find()
    print(f"Python {sys.version.split()[0]}, {', '.join(versions)}")
    print(f"C compiler: {shlex.join(compiler.command) if compiler.identity else 'none'}")
    if compiler.identity:
        print(f"Self-test of its arithmetic: {'failed' if _c_compiler() else 'passed'}")
    print(f"Target: {build_config.target or machine.identity()}; {build_config.workers} workers")
    print(f"Cache: {build_config.cache_dir}{_cache_note(build_config.cache_dir)}\n")
    rows = [_row(backend, _checks(backend)) for backend in BACKENDS]
    rows.append(_row("threads", [_threads]))
    rows.append(_row("MPI", [lambda: _package("mpi4py", "Install stencil-dsl[mpi].")]))
    rows.append(_row("NetCDF", [lambda: _package("xarray", "Install stencil-dsl[xarray].")]))
    print(table(("", "works", ""), rows, text_columns=3))


def _row(name: str, checks: list[Check]) -> tuple[str, str, str]:
    problems = [problem for check in checks if (problem := check())]
    return name, "no" if problems else "yes", " ".join(problems)


def _checks(backend: str) -> list[Check]:
    family = backend.partition(":")[0]
    checks: list[Check] = []
    if family != "native":
        checks.append(lambda: _package("gt4py", "Install stencil-dsl again."))
    if backend == "native:cpu":
        checks.append(_c_compiler)
    if family in ("gt", "dace"):
        checks += [_cxx_compiler, _python_headers]
    if family == "dace":
        checks.append(_dace)
    if on_gpu(backend):
        checks += [_gpu, _nvrtc if family == "native" else _nvcc]
    if backend == "native:opencl":
        checks.append(lambda: (lacking := opencl.lack()) and f"It needs {lacking}.")
    return checks


def _cache_note(folder: Path) -> str:
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return "" if os.access(existing, os.W_OK) else " (read-only, so new builds are not kept)"


def _package(name: str, advice: str) -> str | None:
    return None if importlib.util.find_spec(name) else f"There is no {name}. {advice}"


@functools.cache
def _c_compiler() -> str | None:
    """Run the self-test, with the options that all stencils get."""
    settings = settings_for("native:cpu")
    toolchain = Toolchain.find(settings)
    try:
        compilers.arithmetic_flags(toolchain, settings.fast_math)
    except CompilationError as error:
        return " ".join(str(error).split())[:500]
    return None


def _probe(name: str, text: str, build: Callable[[Path, list[str], str], None]) -> CDLL | str:
    """A small library, built and loaded, or why that failed."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(text)
        try:
            build(Path(folder), [name], "probe.so")
            return load_library(Path(folder, "probe.so"))
        except (CompilationError, OSError) as error:
            return " ".join(str(error).split())[:300]


def _threads() -> str | None:
    if _c_compiler():
        return "They need native:cpu."
    build = functools.partial(compilers.compile_with_threads, Toolchain.find(), flags=[])
    if isinstance(library := _probe("probe.c", '#include "team.h"\n', build), str):
        return library
    return None if library.sd_has_openmp() else WITHOUT_OPENMP


@functools.cache
def _cxx_compiler() -> str | None:
    toolchain = Toolchain.find(None, "CXX")
    if not toolchain.identity:
        return toolchain.absence
    build = functools.partial(toolchain.compile, flags=["-fopenmp"])
    if isinstance(failure := _probe("probe.cpp", _OPENMP, build), str):
        command = shlex.join(toolchain.command)
        return f"`{command}` cannot build with OpenMP; for clang, install libomp-dev. {failure}"
    return None


def _python_headers() -> str | None:
    if Path(sysconfig.get_path("include"), "Python.h").exists():
        return None
    return "Python's headers are missing. Install them (on Debian and Ubuntu, python3-dev)."


def _dace() -> str | None:
    old = (installed_version("gt4py") or "").startswith("1.1.")
    if old and installed_version("dace") != _DACE_FOR_OLD_GT4PY:
        return f"This gt4py compiles with one DaCe only. Install dace=={_DACE_FOR_OLD_GT4PY}."
    return _package("dace", "Install stencil-dsl again.")


def _gpu() -> str | None:
    return (lacking := gpu.lack()) and f"It needs {lacking}."


def _nvrtc() -> str | None:
    if not gpu.lack() and gpu.cupy().cuda.runtime.is_hip:
        return None if hiprtc.library() else f"There is no hipRTC. {hiprtc.ABSENCE}"
    try:
        importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
    except (ImportError, RuntimeError):
        return f"There is no NVRTC. {gpu.EXTRAS}."
    return None


def _nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME", os.environ.get("CUDA_PATH", "/usr/local/cuda"))
    if Path(home, "bin", "nvcc").exists():
        return None
    return f"There is no nvcc in {home}. Install the CUDA toolkit, and set CUDA_HOME."
