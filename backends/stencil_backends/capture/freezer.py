"""Turns the user's functions and values into the plain data of a `Definition`."""

import enum
import functools
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.capture.equivalents import equivalent
from stencil_backends.capture.hints import BadHint, Types
from stencil_backends.capture.snapshot import Snapshot
from stencil_backends.capture.sources import FunctionText, NoSource, source_of
from stencil_backends.contract.definition import (
    UNDEFINED,
    Constant,
    Edge,
    FieldType,
    Function,
    Helper,
    Names,
    Origin,
    Partial,
    Record,
    Unusable,
    Value,
)
from stencil_backends.contract.dtypes import DTYPES
from stencil_backends.contract.errors import spelt_alike
from stencil_backends.contract.vocabulary import BUILT_IN, OURS_ALONE

MAX_OBJECTS = 10_000
"""How many helpers, and how many objects with attributes, one stencil may refer to."""

_LIBRARIES = frozenset(
    {"cupy", "gt4py", "mpmath", "numpy", "scipy", "stencil_dsl", "sympy", "torch"}
)
_ARRAY_PROTOCOLS = ("__array__", "__dlpack__", "__array_interface__", "__cuda_array_interface__")
_MARKS = frozenset({"_gtscript_", "__gtscript_function__"})  # of gt4py's `function`, and of ours
_BUILTINS = ("enumerate", "len", "pow", "range", "reversed", "sum", "tuple", "zip")
_NO_COUNTERPART = Unusable("has no counterpart in GTScript.")
_TOO_MANY = Unusable(f"is past the limit of {MAX_OBJECTS:,} helpers or objects in one stencil.")


class Held(NamedTuple):
    """An object of the user's, and what has been read through it."""

    value: Any
    snapshot: Snapshot


class Freezer:
    """Gathers the functions and records that some values lead to. They may refer to each other."""

    def __init__(
        self,
        types: Types,
        externals: Mapping[str, Held],
        plain_gtscript: bool,
        attributes: Iterable[str] = (),
    ) -> None:
        self._types = types
        self._externals = externals
        self._plain_gtscript = plain_gtscript
        self._known: dict[tuple[int, int], Helper | Record] = {}
        self._helpers: list[tuple[FunctionType, Snapshot, FunctionText]] = []
        self._objects: list[tuple[Held, dict[str, Value]]] = []
        self.attributes = {"__call__", *attributes}
        """Those that some function takes of an argument. A record holds no others."""
        self.imported: set[str] = set()

    def freeze(self, value: Any, snapshot: Snapshot) -> Value:
        if value is None or type(value) in (bool, int, float, str):
            return Constant(value)
        if isinstance(value, Unusable):
            return value
        if (constant := _constant(value)) is not None:
            return constant
        if type(value) in (list, dict, set):
            return Unusable(
                f"is a {type(value).__name__}, which GTScript cannot express. "
                "Use a tuple, an object's attributes or a GlobalTable parameter."
            )
        if not isinstance(value, type) and any(hasattr(type(value), p) for p in _ARRAY_PROTOCOLS):
            return Unusable(
                "is an array, which a stencil cannot capture. "
                "Pass it as a Field or a GlobalTable parameter."
            )
        if type(value) is range and value[MAX_OBJECTS:]:
            return Unusable(f"is a range of more than {MAX_OBJECTS:,} numbers, which is the limit.")
        if type(value) in (tuple, range):
            return tuple(self.freeze(item, snapshot) for item in value)
        if (meaning := equivalent(value)) is not None:
            return self.freeze(meaning, snapshot) if callable(meaning) else meaning
        return self._freeze_object(value, snapshot)

    def finish(self) -> tuple[tuple[Function, ...], tuple[Names, ...]]:
        functions: list[Function] = []
        while len(functions) < len(self._helpers) or self._fill_records():
            functions += (self._function(*entry) for entry in self._helpers[len(functions) :])
        records = (
            tuple((name, item) for name, item in sorted(items.items()) if item is not UNDEFINED)
            for _, items in self._objects
        )
        return tuple(functions), tuple(records)

    def origins(self, functions: Iterable[Function]) -> tuple[Origin, ...]:
        """For the functions that `finish` gave."""
        pairs = zip(self._helpers, functions, strict=True)
        return tuple(_origin(original, source, each) for (original, _, source), each in pairs)

    def _freeze_object(self, value: Any, snapshot: Snapshot) -> Value:
        if isinstance(value, FunctionType):
            return self._freeze_function(value, snapshot)
        if isinstance(value, MethodType):
            function = self.freeze(value.__func__, snapshot)
            return Partial(function, (self.freeze(value.__self__, snapshot),))
        if isinstance(value, functools.partial):
            return Partial(
                self.freeze(value.func, snapshot),
                tuple(self.freeze(item, snapshot) for item in value.args),
                self._freeze_all(value.keywords, snapshot),
            )
        if type(value).__name__ == "AxisIndex":
            return Edge(value.axis, value.index < 0, int(value.index + value.offset))
        if hasattr(type(value), "stencil_object") or hasattr(type(value), "field_info"):
            return Unusable(
                "is a stencil, which no other can call. Move what they share to a helper."
            )
        if callable(value) and not isinstance(value, type):
            call = snapshot.attribute(value, "__call__")
            if not isinstance(call, MethodType | FunctionType) or _is_from_library(value):
                return _NO_COUNTERPART
        if isinstance(value, numbers.Number | np.generic):
            return Unusable(f"is a {type(value).__name__}, which stencils do not compute with.")
        key = (id(value), id(snapshot))
        if key not in self._known:
            if len(self._objects) >= MAX_OBJECTS:
                return _TOO_MANY
            self._known[key] = Record(len(self._objects))
            self._objects.append((Held(value, snapshot), {}))
        return self._known[key]

    def _freeze_function(self, function: FunctionType, snapshot: Snapshot) -> Value:
        key = (id(function), id(snapshot))
        if key in self._known:
            return self._known[key]
        if _is_from_library(function):
            if function.__qualname__.startswith("lazy_function."):
                return self.freeze(snapshot.once(function, "()", function), snapshot)
            return _NO_COUNTERPART
        if len(self._helpers) >= MAX_OBJECTS:
            return _TOO_MANY
        try:
            source = source_of(function)
        except NoSource as error:
            return Unusable(str(error))
        self._known[key] = Helper(len(self._helpers))
        self._helpers.append((function, snapshot, source))
        self.attributes |= source.uses.attributes
        self.imported.update(source.uses.externals.values())
        return self._known[key]

    def _freeze_all(self, values: Mapping[str, Any], snapshot: Snapshot) -> Names:
        return tuple((name, self.freeze(values[name], snapshot)) for name in sorted(values))

    def _fill_records(self) -> bool:
        """Reads the attributes that records lack, and says whether there were any."""
        progress = False
        for (owner, snapshot), items in self._objects:
            for name in sorted(self.attributes - items.keys()):
                value = snapshot.attribute(owner, name)
                absent = _is_absent(value) or (name == "__call__" and isinstance(owner, type))
                items[name] = UNDEFINED if absent else self.freeze(value, snapshot)
                progress = True
        return progress

    def _function(
        self, function: FunctionType, snapshot: Snapshot, source: FunctionText
    ) -> Function:
        def annotation_variable(name: str) -> Any:
            if name in source.uses.externals:
                return self._external(source.uses.externals[name]).value
            return snapshot.annotation_variable(function, name)

        def meaning(text: str) -> FieldType | Unusable:
            try:
                hint = self._types.evaluate(text, annotation_variable)
                return self._types.field(hint) or FieldType(self._types.scalar(hint))
            except BadHint as error:
                return Unusable(f"is not a type of a temporary. {error}")

        is_marked = not _MARKS.isdisjoint(vars(function)) and "computation" not in source.uses.paths
        return Function(
            source.text,
            tuple((p, self._path(function, snapshot, source, p)) for p in source.uses.paths),
            self._freeze_all(snapshot.defaults(function), snapshot),
            tuple((text, meaning(text)) for text in source.uses.annotations),
            source.uses.updated if is_marked else (),
        )

    def _path(
        self, function: FunctionType, snapshot: Snapshot, source: FunctionText, path: str
    ) -> Value:
        name, *attributes = path.split(".")
        is_external = name in source.uses.externals
        if is_external:
            value, snapshot = self._external(source.uses.externals[name])
        else:
            value = UNDEFINED if name in source.uses.words else snapshot.variable(function, name)
        if path in BUILT_IN and not is_external and self._means_word(path, value):
            return BUILT_IN[path]
        for attribute in attributes:
            owner, value = value, snapshot.attribute(value, attribute)
            if _is_absent(value) and not isinstance(owner, Unusable):
                alike = spelt_alike(attribute, set(dir(owner)) - {attribute})
                value = Unusable(value.reason + f" Did you mean '{alike}'?" * bool(alike))
        return self.freeze(value, snapshot)

    def _means_word(self, name: str, value: Any) -> bool:
        """Whether `gamma` or `K` is GTScript's, given the user's value. To gt4py it always is."""
        is_reserved = self._plain_gtscript and name not in OURS_ALONE
        if is_reserved or value is UNDEFINED or isinstance(value, ModuleType):
            return True
        is_foreign = isinstance(value, BuiltinFunctionType) or _is_from_library(value)
        return is_foreign and callable(value) and getattr(value, "__name__", "") == name

    def _external(self, name: str) -> Held:
        missing = Unusable(f"is an external that was not given. Pass externals={{'{name}': ...}}.")
        return self._externals.get(name) or Held(missing, Snapshot())


def _is_absent(attribute: Any) -> bool:
    return isinstance(attribute, Unusable) and "AttributeError" in attribute.reason


def _origin(function: FunctionType, source: FunctionText, frozen: Function) -> Origin:
    """A misspelt name leaves the right one uncaptured, so the frontend could not suggest it."""
    undefined = [path.partition(".")[0] for path, value in frozen.names if value is UNDEFINED]
    if not undefined:
        return source.origin
    around = [name for scope in source.scopes for name in (*scope.co_varnames, *scope.co_cellvars)]
    known = [*_BUILTINS, *function.__globals__, *around, *source.uses.externals]
    alike = (spelt_alike(name, (each for each in known if each != name)) for name in undefined)
    return replace(source.origin, alike=tuple(filter(None, alike)))


def _constant(value: Any) -> Constant | None:
    if isinstance(value, np.generic):
        return Constant(value.item(), value.dtype.name) if value.dtype.name in DTYPES else None
    if isinstance(value, numbers.Integral):
        return Constant(int(value))
    if isinstance(value, numbers.Real):
        return Constant(float(value))
    if isinstance(value, str):
        return Constant(str.__str__(value))
    if isinstance(value, enum.Enum):
        return Constant(f"{type(value).__name__}.{value.name}")
    return None


def _is_from_library(value: Any) -> bool:
    """By its globals, for a function: `functools.wraps` copies `__module__`."""
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")
    else:
        module = (value if isinstance(value, type) else type(value)).__module__
    return str(module).partition(".")[0] in _LIBRARIES and module != "stencil_dsl.operators"
