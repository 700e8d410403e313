"""The values of inputs and outputs: checked, and moved to and from their slots.

Under MPI, a number or a field that lacks a split axis is one value that each rank repeats. Between
the seed and the gradient, each copy holds a part of its cotangent.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stencil_backends.contract.arrays import beside, computable, current, device_of, on_device, put
from stencil_backends.contract.autograd import is_tensor
from stencil_backends.contract.scalars import real_number
from stencil_backends.devices.choice import kind_of
from stencil_dsl._autodiff.original import Original, Port
from stencil_dsl._autodiff.workspace import Form, Workspace
from stencil_dsl._fields.field import Field, within
from stencil_dsl._fields.filling import for_set
from stencil_dsl._interop.arrays import is_instance
from stencil_dsl._interop.values import as_array
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.collectives import Intent, failing_together, holds_first_copy
from stencil_dsl._mpi.partners import partners_along
from stencil_dsl._scalars.values import plain
from stencil_indices import Indices


def shape_of(port: Port) -> tuple[int, ...]:
    layout = port.layout
    return layout.index_space.owned.bounds.shape + layout.data_dims if layout else ()


def check_count(ports: Sequence[Port], given: Sequence[Any], role: str) -> None:
    if len(given) != len(ports):
        side = "output" if role == "cotangent" else "input"
        raise TypeError(
            f"This Differentiable takes {len(ports)} {role}(s), one for each {side}, but was given "
            f"{len(given)}."
        )


def check_shape(port: Port, shape: Sequence[int], role: str) -> None:
    if tuple(shape) != (wanted := shape_of(port)):
        is_split = port.layout is not None and port.layout.indices.comm is not None
        meaning = "that of this rank's part" if is_split else "the field's shape, without layers"
        needs = f"needs {wanted}, {meaning}" if port.layout else "must be a number"
        raise ValueError(f"{_subject(port, role)} has shape {tuple(shape)}, but {needs}.")


def checked(ports: Sequence[Port], given: Sequence[Any], role: str) -> list[Any]:
    """Arrays and floats. Unless it is a value, `None` stands for zero."""
    check_count(ports, given, role)
    return [_checked(port, value, role) for port, value in zip(ports, given, strict=True)]


def _checked(port: Port, value: Any, role: str) -> Any:
    what = _subject(port, role)
    if value is None and role != "value":
        return None
    if is_tensor(value) and value.requires_grad:
        raise ValueError(
            f"{what} is a tensor that requires grad, which vjp and jvp would lose. Call the "
            "Differentiable itself, and leave the rest to PyTorch, or pass tensor.detach()."
        )
    if port.layout is None:
        check_shape(port, getattr(value := plain(value), "shape", ()), role)
        number = float(real_number(value, "float64", what))
        for convert in port.converters if role == "value" else ():
            convert(number)
        return number
    array = _array_of(value, port.layout, what)
    check_shape(port, array.shape, role)
    return array


def _array_of(value: Any, layout: Layout, what: str) -> Any:
    """What knows where it lies is read as `field.set` reads it."""
    if isinstance(value, Field):
        if (value.indices, value.index_space) != (layout.indices, layout.space):
            raise ValueError(f"{what} must lie on {layout.space!r} of its grid, but is\n{value!r}")
        with value._reading() as array:
            return array[layout.index(layout.index_space.owned)]
    if is_instance(value, "xarray", "DataArray"):
        as_floats = layout if layout.dtype.kind == "f" else replace(layout, dtype=np.dtype(float))
        return on_device(for_set(as_floats, value, what).values, None)
    return as_array(value, what)


def _subject(port: Port, role: str) -> str:
    return f"The {role} for {port.title[0].lower()}{port.title[1:]}"


def write(space: Workspace, port: Port, value: Any) -> None:
    for slot, convert in zip(port.slots, port.converters, strict=False):
        space.scalars[slot] = convert(value)
    for own, theirs in _boxes(port.layout):
        put(space[port.slots[0]], value[theirs], own)


def add(space: Workspace, port: Port, slot: int, value: Any) -> None:
    if value is not None and port.layout is None:
        space.scalars[slot] += value
    elif value is not None:
        with current(device_of(array := space[slot])):
            for own, theirs in _boxes(port.layout):
                total = computable(array[own])
                total += beside(array, value[theirs])
                array[own] = total


def read(space: Workspace, port: Port, slot: int) -> Any:
    """A number, or an array that can be computed with."""
    if port.layout is None:
        return space.scalars[slot]
    values = zeros(port)
    for own, theirs in _boxes(port.layout):
        put(values, space[slot][own], theirs)
    return values


def zeros(port: Port) -> Any:
    if (layout := port.layout) is None:
        return 0.0
    if kind_of(layout.device) != "gpu":
        return np.zeros(shape_of(port), layout.dtype, order="F")
    return Form(shape_of(port), layout.dtype, layout.axes, layout.device).zeros()


def _boxes(layout: Layout | None) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
    """Those of the definition, in a field's array and in a value."""
    if layout is not None:
        owned = layout.index_space.owned
        yield from ((layout.index(box), within(box, owned)) for box in owned.boxes)


@contextlib.contextmanager
def on_all_ranks(original: Original, action: str) -> Iterator[Intent]:
    if not original.split:
        yield Intent()
        return
    with failing_together(original.split[0], action) as intent:
        yield intent


def counts_here(original: Original, port: Port) -> bool:
    grid, axes = _place(original, port)
    return grid is None or holds_first_copy(grid, axes, grid.comm.rank)


def joined(original: Original, port: Port, part: Any) -> Any:
    """The whole gradient, from each copy's part."""
    grid, axes = _place(original, port)
    lacking = "".join(axis for axis in "IJK" if axis not in axes)
    if not (partners := grid and partners_along(grid, lacking)):
        return part
    if port.layout is None:
        return partners.total(np.array([part])).item()
    return beside(part, partners.total(on_device(part, None)))


def _place(original: Original, port: Port) -> tuple[Indices | None, str]:
    """The split grid, and those of its axes along which the value varies."""
    if port.layout is not None and port.layout.indices.comm is not None:
        return port.layout.indices, port.layout.axes
    return next(iter(original.split), None), ""
