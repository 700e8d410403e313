"""From a source to the backend that builds it, and from its failures to the user's lines."""

import contextlib
import importlib
from typing import TYPE_CHECKING, NoReturn

from stencil_backends.config.settings import Settings
from stencil_backends.contract.definition import compilation_error
from stencil_backends.contract.errors import CompilationError, SourceError
from stencil_backends.contract.future import Build, CacheMissError, UnrunnableError

if TYPE_CHECKING:
    from stencil_backends.contract.kernel import Kernel, Source

_PACKAGES = {
    "native:cpu": "cpu.backend",
    "native:gpu": "gpu.backend",
    "native:opencl": "gpu.backend",
}


def start_build(source: "Source", settings: Settings) -> "Build[Kernel]":
    """Start to build a stencil. Without `parallel_compilation`, also finish it, or raise."""
    package = _PACKAGES.get(settings.backend, "gt4py_bridge.backends")
    backend = importlib.import_module(f"stencil_backends.{package}")

    # Equal sources share a build, so the lines that it speaks of are looked up only here.
    def announce(kernel: "Kernel") -> "Build[Kernel]":
        notices = [
            f"Stencil '{source.name}': {notice.message}\n{source.locate(notice.site)}"
            for notice in kernel.interface.notices
        ]
        return Build.done(kernel, notices)

    def explain(error: Exception) -> NoReturn:
        if isinstance(error, SourceError):
            raise compilation_error(
                source.name, error.message, error.where(source.locate)
            ) from error
        kinds = (UnrunnableError, CacheMissError)
        kind = type(error) if isinstance(error, kinds) else CompilationError
        verb = "cannot run" if kind is UnrunnableError else "cannot be built"
        raise kind(f"Stencil '{source.name}' {verb}. {error}") from error

    build: Build[Kernel] = backend.start_build(source, settings).then(announce, explain)
    return finish_if_serial(build, settings)


def finish_if_serial(build: "Build[Kernel]", settings: Settings) -> "Build[Kernel]":
    """`build`, which is over, or has raised, if `parallel_compilation` is off."""
    if not settings.parallel_compilation:
        with contextlib.suppress(UnrunnableError):
            build.result()
    return build
