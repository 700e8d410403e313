"""From the arguments of a call to a value for each of a stencil's parameters."""

from collections.abc import Mapping, Sequence
from typing import Any

from stencil_backends.config.settings import suggestion
from stencil_backends.contract.definition import REQUIRED, Formal

_GT4PY_KEYWORDS = ("origin", "domain")
_CALL_KEYWORDS = ("subdomain", "update_pbcs")


def refuse_reserved_names(stencil: str, names: Sequence[str]) -> None:
    for name in names:
        if name in _GT4PY_KEYWORDS + _CALL_KEYWORDS:
            raise ValueError(
                f"Stencil '{stencil}' has a parameter named '{name}', which is a reserved keyword "
                f"of calls. Rename it, for example to '{name}_'."
            )


def refuse_gt4py_keywords(stencil: str, kwargs: Mapping[str, Any]) -> None:
    for name in _GT4PY_KEYWORDS:
        if name in kwargs:
            raise TypeError(
                f"Stencil '{stencil}' takes no '{name}': origins and domain follow from the index "
                "space. Choose the points with subdomain=, or call its stencil_object as in gt4py."
            )


def given_arguments(
    stencil: str, parameters: Sequence[Formal], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments by name, without the defaults. Every required one is there."""
    refuse_gt4py_keywords(stencil, kwargs)
    positional = [parameter.name for parameter in parameters if not parameter.keyword_only]
    if len(args) > len(positional):
        raise TypeError(
            f"Stencil '{stencil}' takes {len(positional)} argument(s) by position "
            f"({', '.join(positional)}), but was given {len(args)}."
        )
    given = dict(zip(positional, args, strict=False))
    for name, value in kwargs.items():
        if name in given:
            raise TypeError(f"Stencil '{stencil}' was given '{name}' twice, by position and name.")
        given[name] = value
    names = [parameter.name for parameter in parameters]
    if kwargs and (unknown := sorted(kwargs.keys() - set(names))):
        raise TypeError(
            f"Stencil '{stencil}' takes no argument '{unknown[0]}'. {suggestion(unknown[0], names)}"
        )
    if missing := [p.name for p in parameters if p.name not in given and p.default is REQUIRED]:
        raise TypeError(
            f"Stencil '{stencil}' is missing the argument(s) {', '.join(map(repr, missing))}. "
            f"It takes {', '.join(names)}."
        )
    return given
