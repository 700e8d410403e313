"""Which points of an array each device holds, and new arrays that are spread in that way."""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from stencil_backends.contract import storage
from stencil_backends.contract.geometry import Span
from stencil_backends.devices.choice import fleet_for
from stencil_backends.devices.several import Several, SpreadArray, Window
from stencil_indices import Indices
from stencil_indices.regular import Line, RegularSpaces


@functools.lru_cache(maxsize=256)
def lines_of(indices: Indices, key: Hashable) -> tuple[tuple[Line, ...], ...]:
    """For each device, a space's axes as a rank in its place would see them. A table has no key."""
    assert indices.topology is not None and indices.devices is not None
    parts = (RegularSpaces(indices.topology, indices.ranks, n) for n in range(len(indices.devices)))
    return tuple(() if key is None else spaces[key].lines for spaces in parts)  # type: ignore[index]


def in_array(line: Line, span: Span) -> Span:
    """From the numbers of points to indices into the whole array."""
    return span[0] + line.end_layers, span[1] + line.end_layers


def owned_with_layers(line: Line) -> Span:
    """The layers at the ends of an axis belong to the devices there."""
    start, stop = (line.stored[n] if line.at_ends[n] else line.owned[n] for n in (0, 1))
    return start, stop


@functools.lru_cache(maxsize=256)
def windows_of(indices: Indices, key: Hashable) -> tuple[Window, ...]:
    return tuple(
        Window(
            tuple(in_array(line, line.stored) for line in lines),
            tuple(in_array(line, owned_with_layers(line)) for line in lines),
        )
        for lines in lines_of(indices, key)
    )


def spread_zeros(
    indices: Indices, key: Hashable, data_dims: tuple[int, ...], dtype: np.dtype[Any], backend: str
) -> SpreadArray:
    several, parts = _devices_of(indices, backend), []
    axes, shape = ("", ()) if key is None else (indices.axes(key), indices.space(key).shape)
    for device, lines in zip(several.devices, lines_of(indices, key), strict=True):
        own = tuple(line.stored[1] - line.stored[0] for line in lines) + data_dims
        with device.selected():
            parts.append(storage.zeros(backend, own, dtype, axes, [n.layers[0] for n in lines]))
    return SpreadArray(several, shape + data_dims, parts, windows_of(indices, key))


def _devices_of(indices: Indices, backend: str) -> Several:
    numbers, fleet = indices.devices or (), fleet_for(backend)
    if fleet is None or not backend.startswith("native:"):
        raise ValueError(
            f"A grid with devices={numbers} needs the backend 'native:gpu' or 'native:opencl', not "
            f"{backend!r}. Choose one of those, or leave out 'devices'."
        )
    if max(numbers) >= (count := fleet.count()):
        raise ValueError(
            f"The grid has devices={numbers}, but {backend!r} finds only {count} device(s), which "
            "are numbered from 0."
        )
    return Several(tuple(map(fleet.numbered, numbers)))
