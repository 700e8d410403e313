"""The conventions between a grid's spaces: a model's own are checked, a regular grid's derived."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from types import MappingProxyType
from typing import Any

from stencil_indices.axes import Axis
from stencil_indices.regular import KEYS, Key
from stencil_indices.sets import integer
from stencil_indices.spaces import Convention, IndexSpace, Removed, RemovedDimension


@cache
def regular_conventions(flat: tuple[bool, ...]) -> Mapping[Key, Mapping[Key, Convention]]:
    """Offset 0 is the point half a cell below, so only centres seen from faces are shifted."""

    def shift(axis: Axis, is_flat: bool, field: Key) -> int | Removed:
        if Axis(axis.name) in field:
            return -1 if axis.on_faces and not is_flat else 0
        return 0 if Axis(axis.name, on_faces=True) in field else RemovedDimension

    def row(stencil: Key) -> Mapping[Key, Convention]:
        pairs = list(zip(stencil, flat, strict=False))
        keys = (key for key in KEYS if len(stencil) == 3 or key[-1].name != "K")
        return MappingProxyType({key: tuple(shift(*pair, key) for pair in pairs) for key in keys})

    wide = (key for key in KEYS if [axis.name for axis in key[:2]] == ["I", "J"])
    return MappingProxyType({stencil: row(stencil) for stencil in wide})


def checked_conventions(
    table: Mapping[Any, Mapping[Any, Sequence[Any]]], spaces: Mapping[Any, IndexSpace]
) -> dict[Any, dict[Any, Convention]]:
    if not isinstance(table, Mapping) or not all(isinstance(r, Mapping) for r in table.values()):
        raise TypeError(
            "The index_conventions must be a mapping {stencil_space: {field_space: offsets}}, not "
            f"{table!r}."
        )
    for key in (*table, *(key for row in table.values() for key in row)):
        if key not in spaces:
            raise ValueError(
                f"The index_conventions name {key!r}, but the index spaces are {list(spaces)}."
            )
    return {
        stencil: {field: _convention(stencil, field, row[field], spaces) for field in row}
        for stencil, row in table.items()
    }


def _convention(
    stencil: Any, field: Any, entries: Any, spaces: Mapping[Any, IndexSpace]
) -> Convention:
    what = f"index_conventions[{stencil!r}][{field!r}]"
    if not isinstance(entries, Iterable):
        raise TypeError(f"{what} must have an entry per axis, not be {entries!r}.")
    convention = tuple(
        entry if entry is RemovedDimension else integer(entry, f"An offset in {what}")
        for entry in entries
    )
    total, kept = spaces[stencil].stored.ndim, spaces[field].stored.ndim
    if len(convention) != total or convention.count(RemovedDimension) != total - kept:
        raise ValueError(
            f"{what} is {convention}. It needs {total} entries: an offset for each of the field's "
            f"{kept} axes, and RemovedDimension for the rest."
        )
    return convention
