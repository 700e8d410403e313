"""Evaluates the annotations of parameters and temporaries."""

import collections.abc
import enum
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from types import CodeType, NoneType, SimpleNamespace, UnionType
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.capture.annotations import axis_names, dtype_name, field_type, table_type
from stencil_backends.contract.definition import UNDEFINED, FieldType, Unusable
from stencil_backends.contract.dtypes import DTYPES


class BadHint(Exception):
    """The message is a sentence that says what is wrong with an annotation."""


@dataclass(frozen=True)
class _Subscriptable:
    meaning: Callable[[object], FieldType]

    def __getitem__(self, spec: object) -> FieldType:
        return self.meaning(spec)


_AXES = {name: SimpleNamespace(__gt_axis_name__=name) for name in "IJK"}
_WITHOUT_IMPORT: dict[str, Any] = {
    "Field": _Subscriptable(field_type),
    "GlobalTable": _Subscriptable(table_type),
    "Callable": collections.abc.Callable,
    "np": np,
    **_AXES,
    **{axes: tuple(_AXES[name] for name in axes) for axes in ("IJ", "IK", "JK", "IJK")},
    **{name: np.dtype(name).type for name in DTYPES},
}


class Types(NamedTuple):
    """What `float`, `int` and the keys of `dtypes=` mean in one stencil."""

    float_type: str
    int_type: str
    dtypes: Mapping[Any, Any]

    def evaluate(self, hint: Any, lookup: Callable[[str], Any]) -> Any:
        """The object behind an annotation that may be text, less any `| None`."""
        seen = set()
        while isinstance(hint, str):
            if hint in seen:
                raise BadHint(f"'{hint}' stands for itself.")
            seen.add(hint)
            hint = self.dtypes[hint] if hint in self.dtypes else self._eval(hint, lookup)
        if typing.get_origin(hint) in (typing.Union, UnionType):
            first, *others = (arg for arg in typing.get_args(hint) if arg is not NoneType)
            return hint if others else first
        return hint

    def field(self, hint: Any) -> FieldType | None:
        """Our field annotation or gt4py's, with its dtype settled. `None` for anything else."""
        if type(hint).__name__ == "_FieldDescriptor":
            dtype = hint.dtype if isinstance(hint.dtype, str) else hint.dtype.name
            axes = axis_names(list(hint.axes)) or ""
            hint = FieldType(dtype, axes, tuple(map(int, hint.data_dims)))
        if not isinstance(hint, FieldType):
            return None
        if hint.dtype in self.dtypes:
            try:
                element = field_type(self.dtypes[hint.dtype])
            except TypeError as error:
                raise BadHint(str(error)) from error
            hint = replace(hint, dtype=element.dtype, data_dims=hint.data_dims or element.data_dims)
        return FieldType(self.scalar(hint.dtype), hint.axes, hint.data_dims, hint.faces)

    def scalar(self, hint: Any) -> str:
        if isinstance(hint, type) and issubclass(hint, enum.IntEnum):
            return self.int_type
        try:
            name = dtype_name(hint)
        except TypeError as error:
            raise BadHint(str(error)) from error
        name = {"float": self.float_type, "int": self.int_type}.get(name, name)
        if name not in DTYPES:
            raise BadHint(f"Missing '{name}' dtype definition. Pass dtypes={{'{name}': ...}}.")
        return name

    def _eval(self, text: str, lookup: Callable[[str], Any]) -> Any:
        try:
            return eval(_compiled(text), {"__builtins__": {}}, _Names(self.dtypes, lookup))  # type: ignore[arg-type]
        except BadHint:
            raise
        except Exception as error:  # an annotation is the user's code
            raise BadHint(f"{type(error).__name__}: {str(error).rstrip('.')}.") from error


@dataclass(frozen=True)
class _Names:
    dtypes: Mapping[Any, Any]
    lookup: Callable[[str], Any]

    def __getitem__(self, name: str) -> Any:
        value = self.lookup(name)
        if isinstance(value, Unusable) and name in self.dtypes:
            value = self.dtypes[name]
        if value is UNDEFINED:
            value = _WITHOUT_IMPORT.get(name, value)
        if isinstance(value, Unusable):
            raise BadHint(f"'{name}' {value.reason}")
        return value


@lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    return compile(text.strip(), "<annotation>", "eval")


def is_callable(hint: Any) -> bool:
    return (typing.get_origin(hint) or hint) is collections.abc.Callable
