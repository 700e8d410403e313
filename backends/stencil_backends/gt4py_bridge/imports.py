"""Importing gt4py: on a machine without a compiler, and in a worker only what a build uses.

Importing any part of `gt4py.cartesian` imports all its backends, with DaCe, SymPy, black and
setuptools, and runs the C++ compiler. That is three quarters of the time, and its frontend needs
none of it.
"""

import contextlib
import functools
import importlib
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_DEFERRED = (
    "black",
    *(f"gt4py.cartesian.{name}" for name in ("backend", "caching", "config", "loader")),
    "gt4py.cartesian.stencil_builder",
)
# gt4py's dependencies import these if they are installed, for features that no build uses.
# gt4py itself does without DaCe in the same way, until `import_dace_backends`.
_UNUSED = ("dace", "pandas", "polars", "torch", "jax", "mpi4py", "pydantic")


@functools.cache
def import_gt4py() -> None:
    """Import gt4py's backends. That runs the C++ compiler, and would fail if there is none."""
    import sysconfig

    named = os.environ.get("CXX")
    words = shlex.split(named or sysconfig.get_config_var("CXX") or "c++")
    with contextlib.ExitStack() as stack:
        if not shutil.which(words[0]):
            os.environ["CXX"] = shlex.quote(sys.executable)  # it only has to answer to `--version`
            stack.callback(os.environ.update, {} if named is None else {"CXX": named})
            stack.callback(os.environ.pop, "CXX", None)
        # A worker runs these modules only once a name of theirs is used. They must run in gt4py's
        # own order, or setuptools ends up with two copies of its settings.
        for name in ("config", "backend"):
            hasattr(importlib.import_module(f"gt4py.cartesian.{name}"), "any_name")


@functools.cache
def trim() -> None:
    """Make later imports of gt4py quicker. This is for workers, not for the user's program."""
    sys.modules.update(dict.fromkeys(_UNUSED))  # type: ignore[arg-type]
    sys.meta_path.insert(0, _Finder())


def import_dace_backends() -> None:
    """Register the backends that `trim` made gt4py leave out."""
    if sys.modules.get("dace") is None:
        sys.modules.pop("dace", None)
    importlib.import_module("gt4py.cartesian.backend.dace_backend")


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _DEFERRED or target is not None:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is not None and spec.loader is not None:
            spec.loader = _Deferring(spec.loader)
        return spec


class _Deferring(Loader):
    """Runs a module when one of its names is first used.

    `importlib.util.LazyLoader` would run it at the next `import` statement that mentions it.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def exec_module(self, module: ModuleType) -> None:
        def run(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            del module.__dict__["__getattr__"]
            self._loader.exec_module(module)
            return getattr(module, name)

        module.__dict__["__getattr__"] = run
