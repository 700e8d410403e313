"""The parameters of a stencil."""

import functools
import inspect
import numbers
from collections.abc import Iterator
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from stencil_backends.capture.hints import BadHint, Types, is_callable
from stencil_backends.capture.snapshot import Snapshot
from stencil_backends.contract.definition import REQUIRED, Formal, Required


class BadSignature(Exception):
    """What is wrong with a stencil's parameters, and the name of the one at fault."""

    def __init__(self, message: str, name: str) -> None:
        super().__init__(message)
        self.name = name


def unwrap(definition: Any) -> tuple[FunctionType, dict[str, Any]]:
    """The function behind a method, a partial or a callable object, and what is bound in it."""
    args: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    while not isinstance(definition, FunctionType) or hasattr(definition, "__wrapped__"):
        if isinstance(definition, MethodType):
            definition, args = definition.__func__, (definition.__self__, *args)
        elif isinstance(definition, functools.partial):
            args, keywords = (*definition.args, *args), definition.keywords | keywords
            definition = definition.func
        elif hasattr(definition, "__wrapped__"):  # a definition never runs, nor does its wrapper
            definition = definition.__wrapped__
        elif hasattr(definition, "definition_func"):  # gt4py's `StencilObject`
            definition = definition.definition_func
        elif callable(definition) and isinstance(definition.__call__, MethodType):
            definition = definition.__call__
        else:
            raise TypeError(f"A stencil is made from a Python function, not from {definition!r}.")
    if not args and not keywords:
        return definition, {}
    signature = inspect.signature(definition, follow_wrapped=False)
    return definition, signature.bind_partial(*args, **keywords).arguments


def read_parameters(
    function: FunctionType, bound: dict[str, Any], snapshot: Snapshot, types: Types, plain: bool
) -> Iterator[Formal]:
    code = function.__code__
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise BadSignature("It takes *args or **kwargs. Name and annotate each parameter.", "def")
    lookup = functools.partial(snapshot.annotation_variable, function)
    for place, name in enumerate(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]):
        if name in bound:
            continue
        if name not in function.__annotations__:
            raise BadSignature(
                f"Parameter '{name}' has no annotation. "
                "Give it one, such as Field[float], float or Callable.",
                name,
            )
        default = snapshot.defaults(function).get(name, REQUIRED)
        try:
            hint = types.evaluate(function.__annotations__[name], lookup)
            if plain and (hint is float or hint is int):
                hint = np.dtype(hint)
            yield _parameter(name, hint, default, place >= code.co_argcount, types)
        except BadHint as error:
            raise BadSignature(f"Parameter '{name}' is not valid. {error}", name) from error


def _parameter(name: str, hint: Any, default: Any, keyword_only: bool, types: Types) -> Formal:
    if is_callable(hint):
        default = REQUIRED if default is REQUIRED else None
        return Formal(name, "callable", keyword_only=keyword_only, default=default)
    if field := types.field(hint):
        if default is not None and default is not REQUIRED:
            raise BadHint("A field's default can only be None.")
        shape = field.axes, field.data_dims
        return Formal(name, "field", field.dtype, *shape, keyword_only, default, field.faces)
    if hasattr(hint, "__class_getitem__") and getattr(hint, "__name__", "") == "Field":
        raise BadHint("Field needs an element type, as in Field[float].")
    dtype = types.scalar(hint)
    default = _scalar_default(default, dtype)
    return Formal(name, "scalar", dtype, keyword_only=keyword_only, default=default)


def _scalar_default(value: Any, dtype: str) -> bool | int | float | Required | None:
    if value is None or value is REQUIRED:
        return value
    if dtype == "bool" and isinstance(value, bool | np.bool_):
        return bool(value)
    if dtype.startswith("int") and isinstance(value, numbers.Integral):
        return int(value)
    if dtype.startswith("float") and isinstance(value, numbers.Real):
        return float(value)
    raise BadHint(f"Its default, {value!r}, is not of type {dtype}.")
