"""`stencil-dsl build` and `stencil-dsl show`: import the user's modules, and wait for builds."""

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from stencil_backends.build import upkeep
from stencil_backends.build.pool import jobs_submitted
from stencil_backends.build.toolchain import Toolchain
from stencil_backends.build.waiting import wait_for_compilation_completion
from stencil_backends.config import configuration
from stencil_backends.config.configuration import build_config
from stencil_backends.contract.errors import CompilationError
from stencil_backends.contract.future import UnrunnableError
from stencil_backends.reductions.native import start_builds
from stencil_dsl._cli.caching import summary
from stencil_dsl._stencils.static import StaticStencil
from stencil_dsl._stencils.stencil import Stencil


class CommandError(Exception):
    """A mistake on the command line, or in the module that it names."""


def build(modules: Sequence[str]) -> None:
    configuration.build_ahead_of_time()
    for name in modules:
        try:
            _import(name)
        except UnrunnableError as error:
            wait_for_compilation_completion()
            raise CommandError(
                f"{error}\nImporting {name} stopped there, so only the stencils before that point "
                "were built. Move its calls under `if __name__ == '__main__'`."
            ) from None
    if not jobs_submitted():
        wait_for_compilation_completion()
        raise CommandError(
            f"Importing {', '.join(modules)} started no build. A stencil that a function makes, or "
            "that waits for an external or a Callable, is built only if the import completes it."
        )
    if Toolchain.find().identity:
        start_builds()
    wait_for_compilation_completion()
    entries = upkeep.entries(build_config.cache_dir)
    print(f"All is built. The cache {build_config.cache_dir} now has {summary(entries)}.")


def show(reference: str) -> None:
    module, _, path = reference.rpartition(":")
    if not module or not path:
        raise CommandError(f"{reference!r} is not of the form MODULE:STENCIL.")
    imported = _import(module)
    stencil: object = imported
    for name in path.split("."):
        stencil = getattr(stencil, name, None)
    if not isinstance(stencil, Stencil | StaticStencil):
        names = ", ".join(name for name, at in vars(imported).items() if isinstance(at, Stencil))
        raise CommandError(f"{module} has no stencil {path!r}. It has {names or 'none'}.")
    try:
        sources = stencil.sources
    except TypeError as error:  # it has Callable parameters
        raise CommandError(str(error)) from None
    if not sources and isinstance(stencil, Stencil):
        kernel: Any = stencil._concrete()._kernel()
        sources = kernel.generated
    for name, text in sources.items():
        print(f"{'#' if name.endswith('.py') else '//'} ===== {name} =====\n{text}")


def _import(name: str) -> ModuleType:
    """Import a module or a file as Python would from here, but not as `__main__`."""
    is_file = name.endswith(".py") or "/" in name
    folder = str(Path(name).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    if is_file and not Path(name).is_file():
        raise CommandError(f"There is no file {name!r}.")
    sys.argv = [name]  # the module may parse its own command line
    try:
        return _import_file(Path(name).resolve()) if is_file else importlib.import_module(name)
    except CompilationError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise CommandError(f"There is no module {name!r} here or on Python's path.") from None
        raise CommandError(f"Importing {name} failed.\n{traceback.format_exc()}") from None


def _import_file(path: Path) -> ModuleType:
    loader = SourceFileLoader(path.stem, str(path))
    spec = ModuleSpec(path.stem, loader, origin=str(path))
    spec.has_location = True
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    loader.exec_module(module)
    return module
