"""The settings that one stencil is built with, and the options that change them."""

import dataclasses
import numbers
import os
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stencil_backends.contract.errors import spelt_alike

NATIVE_BACKENDS = ("native:cpu", "native:gpu", "native:opencl")

_PYTHON = ("oir_pipeline", "ignore_np_errstate")
_CXX = (
    *("oir_pipeline", "add_profile_info", "clean", "debug_mode"),
    *("opt_level", "extra_opt_flags", "verbose"),
)
GT4PY_BACKENDS = {
    "numpy": _PYTHON,
    "debug": _PYTHON,
    "gt:cpu_ifirst": _CXX,
    "gt:cpu_kfirst": _CXX,
    "gt:gpu": (*_CXX, "device_sync"),
    "dace:cpu": _CXX,
    "dace:cpu_kfirst": _CXX,
    "dace:cpu_KJI": _CXX,
    "dace:gpu": (*_CXX, "device_sync"),
    "dace:gpu_IJK": (*_CXX, "device_sync"),
}
"""gt4py's backends with their options, repeated here so that decorating does not import it."""

BACKENDS = (*NATIVE_BACKENDS, *GT4PY_BACKENDS)

# A model keeps its options when it changes backend, so every backend accepts all of these.
_GT4PY_OPTIONS = frozenset({"format_source", "build_info", "cache_settings"}).union(
    *GT4PY_BACKENDS.values()
)


@dataclass(frozen=True)
class Settings:
    """`build_config` as it was when a stencil was decorated, and that stencil's options.

    It may hold any object of the user's, so a job takes from it only what it needs.
    """

    backend: str
    float_type: str
    int_type: str
    parallel_compilation: bool
    workers: int
    cache_dir: Path
    cache_only: bool
    target: str | None
    """`None` for this machine."""
    ahead_of_time: bool = False
    """Whether the build is for a later run, which may have no compiler for further variants."""
    name: str | None = None
    externals: Mapping[str, Any] = field(default_factory=dict)
    dtypes: Mapping[Any, Any] = field(default_factory=dict)
    vertical_extents: bool = False
    rebuild: bool = False
    fast_math: bool = False
    compiler_options: tuple[str, ...] = ()
    keep: bool = False
    block_size: tuple[int, ...] | None = None
    gt4py_options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def gpu_target(self) -> str | None:
        """`target` if it names a GPU. A program may have stencils of both kinds."""
        return self.target if self.target and self.target.startswith(("sm_", "gfx")) else None

    @property
    def cpu_target(self) -> str | None:
        return None if self.gpu_target else self.target

    def with_options(self, options: Mapping[str, Any]) -> "Settings":
        """These settings, changed by a stencil's options.

        Raises `TypeError` for an unknown option, and `ValueError` for a bad value.
        """
        if not options:
            return self
        checked = check_options(options)
        changes = {name: value for name, value in checked.items() if name in _OWN_OPTIONS}
        changes["gt4py_options"] = {n: v for n, v in checked.items() if n in _GT4PY_OPTIONS}
        if changes.pop("raise_if_not_cached", False):
            changes["cache_only"] = True
        for name in ("externals", "dtypes", "gt4py_options"):
            changes[name] = {**getattr(self, name), **changes.get(name, {})}
        return dataclasses.replace(self, **changes)


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options in their usual form, with those under `backend_opts` among the others."""
    flat = dict(options)
    flat = {**checked("The option 'backend_opts'", _mapping, flat.pop("backend_opts", {})), **flat}
    for name, value in flat.items():
        if name in _OWN_OPTIONS:
            flat[name] = checked(f"The option {name!r}", _OWN_OPTIONS[name], value)
        elif name not in _GT4PY_OPTIONS:
            known = [*_OWN_OPTIONS, *sorted(_GT4PY_OPTIONS), "backend_opts"]
            raise TypeError(f"A stencil has no option {name!r}. {suggestion(name, known)}")
    return flat


def checked(subject: str, convert: Callable[[Any], Any], value: Any) -> Any:
    """`convert(value)`, which refuses by a `ValueError` that says what it wants instead."""
    try:
        return convert(value)
    except ValueError as wanted:
        raise ValueError(f"{subject} is {value!r}, but must be {wanted}.") from None


def suggestion(name: object, known: Collection[str]) -> str:
    close = spelt_alike(str(name), known)
    return f"Did you mean {close!r}?" if close else f"The choices are {', '.join(known)}."


def flag(value: Any) -> bool:
    if isinstance(value, Collection) or value not in (True, False):
        raise ValueError("True or False")
    return bool(value)


def is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


def _name(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value or None
    raise ValueError("a string")


def _mapping(value: Any) -> dict[Any, Any]:
    if value is None or isinstance(value, Mapping):
        return dict(value or {})
    raise ValueError("a dict")


def _words(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, list | tuple) and all(isinstance(w, str | os.PathLike) for w in value):
        return tuple(map(os.fspath, value))
    if not isinstance(value, str):
        raise ValueError("a list of strings, or one string")
    try:
        return tuple(shlex.split(value))
    except ValueError:
        raise ValueError("quoted as for a shell") from None


def _block_size(value: Any) -> tuple[int, ...] | None:
    if value is None:
        return None
    sizes = value if isinstance(value, list | tuple) else (value,)
    if not 1 <= len(sizes) <= 3 or not all(map(is_count, sizes)):
        raise ValueError("one to three positive integers")
    return tuple(map(int, sizes))


_OWN_OPTIONS: dict[str, Callable[[Any], Any]] = {
    "name": _name,
    "externals": _mapping,
    "dtypes": _mapping,
    "vertical_extents": flag,
    "rebuild": flag,
    "raise_if_not_cached": flag,
    "fast_math": flag,
    "compiler_options": _words,
    "keep": flag,
    "block_size": _block_size,
}
