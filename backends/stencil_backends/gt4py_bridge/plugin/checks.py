"""The checks of a gt4py call. As there, a wrong type is a `TypeError`, the rest `ValueError`."""

import operator
from collections.abc import Sequence
from typing import Any

from gt4py.storage.cartesian.utils import asarray, get_dims

from stencil_backends.contract.arrays import address, overlaps_itself
from stencil_backends.contract.autograd import refuse_lost_gradient
from stencil_backends.contract.future import warn
from stencil_backends.contract.geometry import Triple
from stencil_backends.contract.interface import FieldUse, Touched
from stencil_backends.contract.kernel import Array
from stencil_backends.devices.device import DeviceKind

_INTERFACES = {"cpu": ("__array_interface__", "__array__"), "gpu": ("__cuda_array_interface__",)}


def as_array(stencil: str, use: FieldUse, value: Any, device: DeviceKind) -> Array:
    """A view of `value`, transposed to the field's axes if it names its own in `__gt_dims__`."""
    if value is None:
        raise ValueError(f"Stencil '{stencil}' uses '{use.name}', but got None for it.")
    buffer = getattr(value, "ndarray", value)
    refuse_lost_gradient(buffer, f"Argument '{use.name}' of stencil '{stencil}'")
    on_gpu = hasattr(buffer, "__cuda_array_interface__")
    if on_gpu != (device == "gpu") or not any(hasattr(buffer, n) for n in _INTERFACES[device]):
        raise TypeError(
            f"Stencil '{stencil}' got a {type(value).__name__!r} for '{use.name}', but needs an "
            f"array on the {device.upper()}. Allocate it with gt4py.storage."
        )
    array, found = asarray(value, device=device), get_dims(value)
    if found is None:
        return array
    wanted = (*use.axes, *map(str, range(len(use.data_dims))))
    if sorted(found) != sorted(wanted) or len(found) != array.ndim:
        raise ValueError(
            f"Stencil '{stencil}' got an array with the dimensions {found} for '{use.name}', "
            f"which is annotated with {wanted}."
        )
    return array.transpose([found.index(name) for name in wanted])


def check_array(stencil: str, use: FieldUse, array: Array) -> None:
    got = f"Stencil '{stencil}' got for '{use.name}' an array"
    spatial = len(use.axes)
    if array.dtype != use.dtype:
        raise TypeError(
            f"{got} of dtype {array.dtype}, but the field's dtype is {use.dtype}. Convert the "
            "array, or change the annotation."
        )
    if array.ndim < spatial or array.shape[spatial:] != use.data_dims:
        wanted = ", ".join([*use.axes, *map(str, use.data_dims)])
        raise ValueError(
            f"{got} of shape {array.shape}, but the field's dimensions are ({wanted})."
        )
    steps = (stride for stride, n in zip(array.strides, array.shape, strict=True) if n > 1)
    if any(step % array.itemsize for step in (address(array), *steps)):
        raise ValueError(f"{got} that is not aligned to {array.itemsize} bytes. Pass a copy of it.")
    if use.written and not getattr(array.flags, "writeable", True):
        raise ValueError(f"{got} that is read-only, and writes it. Pass a writable array.")
    if use.written and overlaps_itself(array):
        raise ValueError(f"{got} whose points share memory, and writes it. Pass a copy of it.")


def check_domain(stencil: str, domain: Any, may_be_empty: bool) -> Triple:
    try:
        ni, nj, nk = map(operator.index, domain)
    except (TypeError, ValueError):
        raise ValueError(
            f"Stencil '{stencil}' got domain={domain!r}, but needs three integers."
        ) from None
    if min(ni, nj, nk) < (0 if may_be_empty else 1):
        raise ValueError(
            f"Stencil '{stencil}' has no points in its domain, {(ni, nj, nk)}. Give a domain of "
            "positive sizes, or arrays that have room for one beyond their origins and halos."
        )
    return ni, nj, nk


def check_bounds(
    stencil: str, use: FieldUse, array: Array, origin: Triple, domain: Triple, touched: Touched
) -> None:
    for verb, spans in (("reads", touched.read), ("writes", touched.written)):
        for axis, size in zip(use.axes, array.shape, strict=False) if spans else ():
            number = "IJK".index(axis)
            start, stop = (origin[number] + at for at in spans[number])  # type: ignore[index]
            if size == 0 or (start < stop and (start < 0 or stop > size)):
                raise ValueError(
                    f"Stencil '{stencil}' {verb} '{use.name}' at the indices {start} to {stop - 1} "
                    f"along {axis}, where the array has {size} points, with origin {origin} and "
                    f"domain {domain}. Use a {'larger origin' if start < 0 else 'smaller domain'}, "
                    "or an array with a wider halo."
                )


def has_fast_layout(array: Array, dimensions: Sequence[str]) -> bool:
    """Whether I, if the array extends along it, has the shortest stride."""
    steps = {
        name: abs(stride)
        for name, stride, size in zip(dimensions, array.strides, array.shape, strict=False)
        if size > 1
    }
    return "I" not in steps or steps["I"] == min(steps.values())


def advise_on_layout(use: FieldUse, array: Array) -> None:
    if not has_fast_layout(array, [*use.axes, *map(str, range(len(use.data_dims)))]):
        # gt4py's own warning to the letter, so that the filters which models have for it apply.
        message = (
            f"The layout of the field '{use.name}' is not recommended for this backend."
            "This may lead to performance degradation. Please consider using the"
            "provided allocators in `gt4py.storage`."
        )
        warn(UserWarning(message))
