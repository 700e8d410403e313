"""A stencil that has no name to be pickled by is pickled by its definition, as plain data."""

import dataclasses
import sys
from typing import Any

from stencil_backends.config.configuration import settings_for
from stencil_backends.config.settings import Settings
from stencil_backends.contract import definition as d

_CLASSES: dict[str, type] = {
    **{"constant": d.Constant, "word": d.Word, "edge": d.Edge, "helper": d.Helper},
    **{"record": d.Record, "partial": d.Partial, "unusable": d.Unusable, "field": d.FieldType},
    **{"function": d.Function, "origin": d.Origin, "formal": d.Formal, "stencil": d.Definition},
}
"""These names, and those of the classes' members, are part of the format."""
_NAMES = {kind: name for name, kind in _CLASSES.items()}
_OPTIONS = ("name", "fast_math", "compiler_options", "block_size")


def is_found_by_name(stencil: Any) -> bool:
    found = sys.modules.get(stencil.__module__)
    for name in getattr(stencil, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is stencil


def saved(definition: d.Definition, settings: Settings) -> dict[str, Any]:
    """Format 2. How and where to build is left to the process that loads it."""
    options = {name: getattr(settings, name) for name in _OPTIONS} | dict(settings.gt4py_options)
    own = {"definition": _plain(definition), "backend": settings.backend, "options": options}
    return {"format": 2, **own}


def loaded(form: dict[str, Any]) -> tuple[d.Definition, Settings]:
    return _typed(form["definition"]), settings_for(form["backend"], form["options"])


def _plain(value: Any) -> Any:
    if type(value) in _NAMES:
        members = ((each.name, getattr(value, each.name)) for each in dataclasses.fields(value))
        return [_NAMES[type(value)], {n: _plain(v) for n, v in members if v is not d.REQUIRED}]
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return _CLASSES[value[0]](**{name: _typed(each) for name, each in value[1].items()})
    return tuple(map(_typed, value)) if isinstance(value, tuple) else value
