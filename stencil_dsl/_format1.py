"""Opens pickles of format 1, by standing in for the private modules that they name."""

import sys
from collections import UserDict
from importlib import import_module
from typing import Any

import numpy as np

from stencil_dsl._language.words import _Order as _Order
from stencil_dsl._language.words import _Region as _Region


class Wall:
    side: str
    kind: Any
    shape: tuple[int, ...]
    raw: bytes

    def condition(self) -> Any:
        values = np.frombuffer(self.raw).reshape(self.shape)
        return self.kind(values.item() if values.size == 1 else values)


class Layout(UserDict[str, Any]):
    """Becomes the mapping that a field of format 2 has in its place."""

    def __setstate__(self, old: dict[str, Any]) -> None:
        self.data = {
            "format": 2,
            "indices": old["indices"],
            "rank": getattr(old["indices"], "saved_rank", 0),
            "index_space": old["space"],
            "on_gpu": old["device"] is not None,
            "boundary": {wall.side: wall.condition() for wall in old["walls"]},
        }


def __getattr__(name: str) -> Any:
    """All else that those modules held of a user's objects is public."""
    package = import_module("stencil_dsl")
    if name not in package.__all__:
        raise AttributeError(f"Pickles of format 1 have no {name!r}.")
    return getattr(package, name)


for _name in ("_field", "_layout", "_parameter", "_static", "_stencil", "_walls", "_words"):
    sys.modules[f"stencil_dsl.{_name}"] = sys.modules[__name__]
