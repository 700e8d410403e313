"""Deep copies of bare arrays that stay views of whatever they were views of."""

import weakref
from copy import deepcopy
from typing import Any

import numpy as np

from stencil_backends.contract.arrays import address
from stencil_backends.contract.kernel import Array

_owners: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
"""The fields that allocated their memory, by the `id` of the array that holds it."""


def note_owner(field: Any, array: Array) -> None:
    _owners[id(_root(array))] = field


def copy_argument(source: Any, memo: dict[int, Any]) -> Any:
    """`deepcopy(state[0])` alone would know nothing of the copy of `state`."""
    root = _root(source)
    owner = _owners.get(id(root))
    if id(source) in memo or not (owner or isinstance(source, np.ndarray)):
        return deepcopy(source, memo)
    old, new = (owner.data, deepcopy(owner, memo).data) if owner else (root, deepcopy(root, memo))
    if source is old:
        return new
    if not isinstance(source, np.ndarray) or new.strides != old.strides:
        raise ValueError(
            "A program cannot be copied if it was given a view that cannot be made again in the "
            "copy of its base. Pass a Field, or an array of its own."
        )
    memory = _root(new).ravel("K")
    offset = address(new) - address(memory) + address(source) - address(old)
    memo[id(source)] = np.ndarray(source.shape, source.dtype, memory, offset, source.strides)
    return memo[id(source)]


def _root(array: Any) -> Any:
    base = getattr(array, "base", None)
    return _root(base) if isinstance(base, type(array)) else array
