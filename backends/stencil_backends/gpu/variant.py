"""What a GPU kernel's code is specialised on, and which specialisation a call needs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from stencil_backends.contract import storage
from stencil_backends.contract.aliases import Alias
from stencil_backends.contract.geometry import Box
from stencil_backends.contract.interface import Interface
from stencil_backends.contract.kernel import Array
from stencil_backends.gpu.limits import Limits
from stencil_backends.native.variants import element_strides, layout_order

_DEFAULT_ORDER = storage.axis_order("native:gpu")


class Constant(NamedTuple):
    """An array that the kernels read from constant memory."""

    name: str
    elements: int
    """From its first to its last, with any padding between."""


@dataclass(frozen=True)
class Fixed:
    """The constants of a static stencil."""

    boxes: tuple[Box, ...]
    """Without origins, which are part of each field's address."""
    strides: tuple[tuple[str, tuple[int, ...]], ...]
    constants: tuple[Constant, ...]


@dataclass(frozen=True)
class Variant:
    architecture: str
    order: str = _DEFAULT_ORDER
    """The axes from the largest stride to the smallest."""
    contiguous: bool = True
    """Whether the last axis of `order` has stride 1 in every field. Only speed depends on `order`,
    so without this the code is right for any layout."""
    aliases: tuple[Alias, ...] = ()
    fixed: Fixed | None = None

    def more_general(self) -> "Variant | None":
        if self.fixed:
            return replace(self, fixed=None)
        general = Variant(self.architecture, contiguous=False, aliases=self.aliases)
        return None if general == self else general


def layout_variant(
    architecture: str, interface: Interface, arrays: Mapping[str, Array], aliases: tuple[Alias, ...]
) -> Variant:
    """The variant in which neighbouring threads take neighbouring addresses of most arrays."""
    order = layout_order(interface, arrays, _DEFAULT_ORDER)
    contiguous = all(
        length == 1 or stride == array.itemsize
        for field in interface.used_fields
        for array in [arrays[field.name]]
        for axis, length, stride in zip(field.axes, array.shape, array.strides, strict=False)
        if axis == order[2]
    )
    return Variant(architecture, order, contiguous, aliases)


def fixed_for(
    interface: Interface,
    arrays: Mapping[str, Array],
    boxes: Sequence[Box],
    constants: Collection[str],
    limits: Limits,
) -> Fixed:
    """The smallest of the `constants` go to constant memory, as many as fit."""
    strides = {f.name: element_strides(f, arrays[f.name]) for f in interface.used_fields}
    tables = {name: arrays[name] for name in strides if name in constants}
    sizes = {
        name: array.itemsize + sum((n - 1) * step for n, step in dimensions)
        for name, array in tables.items()
        for dimensions in [list(zip(array.shape, array.strides, strict=True))]
        if all(step >= 0 for _, step in dimensions)
    }
    chosen, room = [], limits.constant_bytes
    for name in sorted(sizes, key=sizes.__getitem__):
        room -= sizes[name] + -sizes[name] % 8
        if room >= 0:
            chosen.append(Constant(name, sizes[name] // tables[name].itemsize))
    shapes = tuple(replace(box, origins=()) for box in boxes)
    return Fixed(shapes, tuple(strides.items()), tuple(chosen))
