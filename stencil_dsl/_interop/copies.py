"""Deep copies of bare arrays that stay views of whatever they were views of."""

import itertools
import weakref
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.contract.arrays import address, may_overlap, share_memory
from stencil_backends.contract.kernel import Array
from stencil_dsl._interop.arrays import root_of

_owners: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
"""The fields that allocated their memory, by the `id` of the array that holds it."""


def note_owner(field: Any, array: Array) -> None:
    _owners[id(root_of(array))] = field


def owner_of(source: Any) -> Any:
    """The field whose `data` this is, or `None`."""
    owner = _owners.get(id(root_of(source)))
    return owner if owner is not None and owner._data is source else None


def refuse_view(source: Any, what: str) -> None:
    """A pickle would cut it off from its base. Aligned storage views bytes of its own."""
    root = root_of(source)
    is_part = (
        isinstance(root, np.ndarray) and root.dtype == source.dtype and root.size > source.size
    )
    if is_part or (root is not source and id(root) in _owners):
        raise ValueError(
            f"{what} is a view of a larger array, from which a pickle would cut it off. Pass a "
            "Field, or an array of its own."
        )


def copy_argument(source: Any, memo: dict[int, Any]) -> Any:
    """`deepcopy(state[0])` alone would know nothing of the copy of `state`."""
    root = root_of(source)
    owner = _owners.get(id(root))
    base_is_copied = owner or id(root) in memo
    if not (owner or isinstance(source, np.ndarray)) or (id(source) in memo and not base_is_copied):
        return deepcopy(source, memo)
    old, new = (owner.data, deepcopy(owner, memo).data) if owner else (root, deepcopy(root, memo))
    if id(source) in memo:
        if source.size and not share_memory(memo[id(source)], new):
            raise ValueError(
                "A program cannot be copied after a view that it was given, since NumPy's copy of "
                "a view is cut off from the copy of its base. Let the program come first in the "
                "object that is copied, or do not keep the view there."
            )
        return memo[id(source)]
    if source is old:
        return new
    if not isinstance(source, np.ndarray) or new.strides != old.strides:
        raise ValueError(
            "A program cannot be copied if it was given a view that cannot be made again in the "
            "copy of its base. Pass a Field, or an array of its own."
        )
    memory = root_of(new).ravel("K")
    offset = address(new) - address(memory) + address(source) - address(old)
    memo[id(source)] = np.ndarray(source.shape, source.dtype, memory, offset, source.strides)
    return memo[id(source)]


class Copied(NamedTuple):
    label: str
    original: Array
    copy: Array
    written: bool


def check_still_shared(arrays: Iterable[Copied], memo: dict[int, Any]) -> None:
    """Refuse copies that miss a write which their originals see, in any program of this copy."""
    known: list[Copied] = memo.setdefault(id(Copied), [])
    known.extend(arrays)
    suspects = [known[n] for n in sorted(may_overlap([each.original for each in known]))]
    for one, other in itertools.combinations(suspects, 2):
        if (
            (one.written or other.written)
            and share_memory(one.original, other.original)
            and not share_memory(one.copy, other.copy)
        ):
            raise ValueError(
                f"The program cannot be copied: '{one.label}' and '{other.label}' share memory, "
                "which their copies would not. Copy the fields, and record it again."
            )
