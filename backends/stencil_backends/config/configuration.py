"""`build_config`: the settings that stencils are built and called with."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from stencil_backends.config.discovery import find_compiler
from stencil_backends.config.machine import default_cache, usable_cores
from stencil_backends.config.settings import (
    BACKENDS,
    Settings,
    check_options,
    checked,
    flag,
    is_count,
    suggestion,
)
from stencil_backends.contract.errors import StencilWarning
from stencil_backends.contract.future import warn

T = TypeVar("T")

_PREFIX = "STENCIL_DSL_"

_assigned: dict[str, Any] = {}
_overridden: ContextVar[dict[str, Any] | None] = ContextVar("build_config", default=None)
_ahead_of_time = False

_CALL_SETTINGS = ("validate_stencil_args", "exec_info", "debug_stencil_calls")
calls_may_be_watched = False
"""False until a setting that applies to calls has been switched on, so that calls need not ask."""


def _backend(value: Any) -> str:
    for name in BACKENDS:
        if isinstance(value, str) and value.lower() == name.lower():
            return name
    raise ValueError(f"one of {', '.join(BACKENDS)}")


def _options(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError("a dict of a stencil's options")
    try:
        check_options(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"a dict of a stencil's options. {str(error).rstrip('.')}") from None
    return dict(value)


def _one_of_types(*names: str) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        with contextlib.suppress(TypeError, ValueError):
            if value is not None and (dtype := np.dtype(value)).name in names and dtype.isnative:
                return np.dtype(dtype.name).type
        raise ValueError(" or ".join(names))

    return convert


def _count(value: Any) -> int:
    if not is_count(value):
        raise ValueError("a positive integer")
    return int(value)


def _folder(value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("the path of a folder")
    path = Path(os.path.abspath(os.path.expanduser(value)))
    if os.path.exists(path) and not os.path.isdir(path):
        raise ValueError("a folder, not a file")
    return path


def _target(value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w.+-]*", value, re.ASCII):
        raise ValueError("the name of an architecture, such as 'x86-64-v3' or 'sm_90'")
    return None if value.lower() == "native" else value.lower()


def _record(value: Any) -> Any:
    if value is not None and not isinstance(value, MutableMapping):
        raise ValueError("a dict or None")
    return value


def _parse_flag(text: str) -> Any:
    words = dict.fromkeys(("1", "true", "yes", "on"), True)
    words |= dict.fromkeys(("0", "false", "no", "off"), False)
    return words.get(text.lower(), text)


def _parse_literal(text: str) -> Any:
    import ast

    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError):
            return parse(text)
    return text


def _parse_record(text: str) -> Any:
    wanted = _parse_flag(text)
    return {} if wanted is True else None if wanted is False else _parse_literal(text)


def _default_backend() -> str:
    if _ahead_of_time or build_config.cache_only or (compiler := find_compiler()).identity:
        return "native:cpu"
    _warn_once(f"{compiler.absence} Until then, stencils run on the much slower 'numpy' backend.")
    return "numpy"


@functools.cache
def _warn_once(message: str) -> None:
    warn(StencilWarning(message))


class _Setting(Generic[T]):
    """One setting: how to check a value, how to read one from text, and its default."""

    def __init__(
        self, convert: Callable[[Any], T], parse: Callable[[str], Any], default: Callable[[], T]
    ) -> None:
        self.convert, self.parse, self.default = convert, parse, default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        _SETTINGS[name] = self

    def __get__(self, config: object, owner: type | None = None) -> T:
        name, overridden = self.name, _overridden.get()
        value: T
        if overridden is not None and name in overridden:
            value = overridden[name]
        else:
            value = _assigned[name] if name in _assigned else self.default()
        return value

    def __set__(self, config: object, value: Any) -> None:
        value = self.check(value)
        overridden = _overridden.get()
        if overridden is not None and self.name in overridden:
            _overridden.set({**overridden, self.name: value})
        else:
            _assigned[self.name] = value

    def check(self, value: Any, subject: str = "") -> T:
        global calls_may_be_watched
        result: T = checked(subject or f"build_config.{self.name}", self.convert, value)
        if self.name in _CALL_SETTINGS and result not in (None, False):
            calls_may_be_watched = True
        return result


_SETTINGS: dict[str, _Setting[Any]] = {}


class BuildConfig:
    """The settings. A stencil keeps those that held when it was decorated.

    Assign one, give it as `STENCIL_DSL_<NAME>` in the environment, or change it for a block with
    `override`. The last three apply to calls, and are read at each call.
    """

    backend = _Setting(_backend, str, _default_backend)
    """`"native:cpu"`, `"native:gpu"`, `"native:opencl"`, or any of gt4py's."""
    backend_opts = _Setting[dict[str, Any]](_options, _parse_literal, dict)
    """Options for every stencil."""
    float_type = _Setting(_one_of_types("float32", "float64"), str.lower, lambda: np.float64)
    """What `float` means."""
    int_type = _Setting(_one_of_types("int32", "int64"), str.lower, lambda: np.int64)
    """What `int` means."""
    parallel_compilation = _Setting(flag, _parse_flag, lambda: True)
    """`False` builds, and raises, inside the decorator."""
    workers = _Setting(_count, _parse_literal, usable_cores)
    """Builds at a time."""
    cache_dir = _Setting(_folder, str, default_cache)
    """Where built stencils are kept."""
    cache_only = _Setting(flag, _parse_flag, lambda: False)
    """Serve any compiler's entries, and build nothing."""
    target = _Setting(_target, str, lambda: None)
    """The architecture to build for, or `None` for this machine."""
    validate_stencil_args = _Setting(flag, _parse_flag, lambda: False)
    """Add gt4py's own checks to calls on its backends."""
    exec_info = _Setting(_record, _parse_record, lambda: None)
    """A dict that receives each stencil's calls and times."""
    debug_stencil_calls = _Setting(flag, _parse_flag, lambda: False)
    """Log each call, with a checksum of each argument."""

    def __setattr__(self, name: str, value: Any) -> None:
        _setting(name).__set__(self, value)

    def __repr__(self) -> str:
        values = "".join(f"    {name}={getattr(self, name)!r},\n" for name in _SETTINGS)
        return f"BuildConfig(\n{values})"

    @contextlib.contextmanager
    def override(self, **settings: Any) -> Iterator["BuildConfig"]:
        """Change settings for a block, in this thread alone."""
        values = {name: _setting(name).check(value) for name, value in settings.items()}
        token = _overridden.set({**(_overridden.get() or {}), **values})
        try:
            yield self
        finally:
            _overridden.reset(token)


def _setting(name: str) -> _Setting[Any]:
    if name not in _SETTINGS:
        raise AttributeError(f"build_config has no setting {name!r}. {suggestion(name, _SETTINGS)}")
    return _SETTINGS[name]


def _read_environment() -> None:
    variables = {_PREFIX + name.upper(): setting for name, setting in _SETTINGS.items()}
    for variable, text in os.environ.items():
        if not variable.upper().startswith(_PREFIX):
            continue
        if variable.upper() not in variables:
            raise ValueError(
                f"The environment variable {variable} names no setting. "
                + suggestion(variable.upper(), variables)
            )
        if text.strip():
            setting = variables[variable.upper()]
            subject = f"The environment variable {variable}"
            _assigned[setting.name] = setting.check(setting.parse(text.strip()), subject)


def check_backend(name: Any) -> str:
    """A backend's name in its usual spelling, or the configured backend for `None`."""
    return build_config.backend if name is None else str(checked("'backend'", _backend, name))


def settings_for(backend: str | None = None, options: Mapping[str, Any] | None = None) -> Settings:
    """`build_config` as it is now, with one stencil's backend and options."""
    settings = Settings(
        backend=check_backend(backend),
        float_type=build_config.float_type.__name__,
        int_type=build_config.int_type.__name__,
        parallel_compilation=build_config.parallel_compilation,
        workers=build_config.workers,
        cache_dir=build_config.cache_dir,
        cache_only=build_config.cache_only,
        target=build_config.target,
        ahead_of_time=_ahead_of_time,
    )
    return settings.with_options(build_config.backend_opts).with_options(options or {})


def build_ahead_of_time() -> None:
    """From now on, build for a later run that may have no compiler."""
    global _ahead_of_time
    _ahead_of_time = True
    build_config.cache_only = False  # it may be set for that run already


build_config = BuildConfig()
_assigned["backend_opts"] = {}  # one dict, so that changing it in place has an effect
_read_environment()
