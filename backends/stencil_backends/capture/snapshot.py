"""Reads the user's variables and attributes, each once, so that later changes do not show."""

import builtins
import inspect
import sys
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

from stencil_backends.capture.sources import source_of
from stencil_backends.contract.definition import UNDEFINED, Unusable


class Snapshot:
    """What a stencil has read so far. Where a value cannot be had, it gives an `Unusable`."""

    def __init__(self) -> None:
        # Each entry holds its owner, so that no other object can take its id.
        self._read: dict[tuple[int, str], tuple[object, Any]] = {}

    def variable(self, function: FunctionType, name: str) -> Any:
        """What `name` means in the function's body."""
        return self.once(function, name, lambda: _variable(function, name))

    def annotation_variable(self, function: FunctionType, name: str) -> Any:
        """What `name` means in an annotation, for which Python keeps no closure."""
        return self.once(function, f":{name}", lambda: _annotation_variable(function, name))

    def attribute(self, owner: object, name: str) -> Any:
        if isinstance(owner, Unusable):
            return owner
        return self.once(owner, f".{name}", lambda: _attribute(owner, name))

    def defaults(self, function: FunctionType) -> Mapping[str, Any]:
        defaults: Mapping[str, Any] = self.once(function, "=", lambda: _defaults(function))
        return defaults

    def once(self, owner: object, what: str, read: Callable[[], Any]) -> Any:
        key = (id(owner), what)
        return (self._read.get(key) or self._read.setdefault(key, (owner, read())))[1]


def _variable(function: FunctionType, name: str) -> Any:
    free = function.__code__.co_freevars
    if function.__closure__ and name in free:
        try:
            return function.__closure__[free.index(name)].cell_contents
        except ValueError:
            return Unusable("had no value yet when the stencil was decorated.")
    if name in function.__globals__:
        return function.__globals__[name]
    return vars(builtins).get(name, UNDEFINED)


def _annotation_variable(function: FunctionType, name: str) -> Any:
    if name not in function.__code__.co_freevars:
        for depth, scope in enumerate(source_of(function).scopes):
            is_class = not scope.co_flags & inspect.CO_OPTIMIZED
            if is_class and depth > 0:
                continue
            if name in (variables := _running(scope, function.__code__.co_filename)):
                return variables[name]
            if name in scope.co_varnames or name in scope.co_cellvars:
                return Unusable(
                    f"belongs to '{scope.co_name}', which has returned, and Python keeps no value "
                    f"for a postponed annotation. Apply @stencil inside '{scope.co_name}', or "
                    "pass the type in dtypes={...}."
                )
    return _variable(function, name)


def _running(scope: CodeType, file: str) -> Mapping[str, Any]:
    """The variables of the innermost call of `scope` that is under way."""
    frame = sys._getframe().f_back
    while frame is not None:
        if (frame.f_code.co_qualname, frame.f_code.co_filename) == (scope.co_qualname, file):
            return frame.f_locals
        frame = frame.f_back
    return {}


def _attribute(owner: object, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception as error:  # a property can raise anything
        return Unusable(f"cannot be read: {type(error).__name__}: {str(error).rstrip('.')}.")


def _defaults(function: FunctionType) -> dict[str, Any]:
    code, values = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
    return dict(zip(names, values, strict=True)) | (function.__kwdefaults__ or {})
