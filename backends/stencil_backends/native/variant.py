"""What a kernel's code is specialised on, and which specialisation a call needs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from stencil_backends.contract.geometry import NATIVE_ORDER, Alias, Box, Triple
from stencil_backends.contract.interface import FieldUse, Interface
from stencil_backends.contract.kernel import Array


class Copy(NamedTuple):
    """A plain move of a refresh, with its axes sorted from the largest stride to the smallest."""

    size: Triple
    strides: Triple
    itemsize: int


class ConstantArray(NamedTuple):
    """One that a GPU reads from its constant memory."""

    name: str
    elements: int
    """From its first to its last, with any padding between."""


@dataclass(frozen=True)
class Fixed:
    """The constants of a static stencil."""

    boxes: tuple[Box, ...]
    """Those whose sizes are compiled in. Origins are part of each field's address."""
    strides: tuple[tuple[str, tuple[int, ...]], ...]
    """Per field, in elements: along I, J, K, then the data dimensions."""
    refresh: tuple[Copy | None, ...] = ()
    """The moves of all phases, in order. `None` stands for one at a wall."""
    constants: tuple[ConstantArray, ...] = ()


@dataclass(frozen=True)
class Variant:
    order: str = NATIVE_ORDER
    """The axes from the largest stride to the smallest."""
    odd: tuple[tuple[str, str], ...] = ()
    """Fields that do not follow `order`, each with its axis of stride 1, or "" for none."""
    any_strides: bool = False
    """Whether it assumes nothing of strides, and so can stand in for any layout."""
    aliases: tuple[Alias, ...] = ()
    thin: bool = False
    """Whether its boxes have so few rows that those had better share no temporaries."""
    tall: bool = False
    """Whether its columns have too many levels for a device's shared memory."""
    fixed: Fixed | None = None

    def contiguous_axis(self, name: str, axes: str) -> str:
        return "" if self.any_strides else dict(self.odd).get(name, _innermost(self.order, axes))

    def more_general(self) -> "Variant | None":
        """A variant that gives the same results and is likelier to be in the cache."""
        if self.fixed:
            return replace(self, fixed=None)
        if self.thin:
            return replace(self, thin=False)
        return None if self.any_strides or self.aliases else ANY_STRIDES


ANY_STRIDES = Variant(any_strides=True)


def layout_variant(
    interface: Interface, arrays: Mapping[str, Array], aliases: tuple[Alias, ...]
) -> Variant:
    """The variant whose loops follow the layout of most arrays."""
    fields = [field for field in interface.used_fields if field.axes]
    order = _layout_order(interface, arrays)
    # A sweep cannot be vectorised along K, and takes the next axis.
    candidates = order[1:] if order[2] == "K" else order[2]
    odd = []
    for field in fields:
        array = arrays[field.name]
        contiguous = [
            axis
            for axis, length, stride in zip(field.axes, array.shape, array.strides, strict=False)
            if stride == array.itemsize or length == 1
        ]
        expected = _innermost(order, field.axes)
        if expected in candidates and expected not in contiguous:
            odd.append((field.name, next((axis for axis in contiguous if axis in candidates), "")))
    return Variant(order, tuple(odd), aliases=aliases)


def _innermost(order: str, axes: str) -> str:
    return next((axis for axis in reversed(order) if axis in axes), "")


def _layout_order(interface: Interface, arrays: Mapping[str, Array]) -> str:
    """The axes from the largest stride to the smallest, as most arrays have them."""
    fields = [field for field in interface.used_fields if field.axes]
    widest = max((len(field.axes) for field in fields), default=0)
    votes: Counter[str] = Counter()
    for field in fields:
        if len(field.axes) == widest:
            votes[_order_of(field, arrays[field.name])] += 1 + field.written
    return max(votes, key=votes.__getitem__, default=NATIVE_ORDER)


def _order_of(field: FieldUse, array: Array) -> str:
    """Axes of length 1 have no say, so that thin arrays need no variant of their own."""
    strides = {
        axis: abs(stride)
        for axis, length, stride in zip(field.axes, array.shape, array.strides, strict=False)
        if length > 1 and stride
    }
    long = "".join(sorted(strides, key=strides.__getitem__, reverse=True))
    if long == "".join(axis for axis in NATIVE_ORDER if axis in long) and long[-1:] in "I":
        return NATIVE_ORDER
    return "".join(axis for axis in "IJK" if axis not in long) + long
