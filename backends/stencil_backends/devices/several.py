"""An array that is spread over several devices, and looks like one."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stencil_backends.devices.device import Device, DeviceKind, Place, packed_strides
from stencil_backends.devices.remote import RemoteArray, first_address, new_address, on_host

Spans: TypeAlias = tuple[tuple[int, int], ...]
"""A box of indices into the whole array, along its leading dimensions."""


@dataclass(frozen=True)
class Several(Place):
    devices: tuple[Device, ...]

    def __str__(self) -> str:
        return " and ".join(map(str, self.devices))

    @property
    def kind(self) -> DeviceKind:
        return self.devices[0].kind

    def wait(self) -> None:
        for device in self.devices:
            device.wait()

    def receive(self, array: Any) -> Any:
        """They wait on the host until it is known which device needs which."""
        return on_host(array)


class Window(NamedTuple):
    """The points that one device holds."""

    stored: Spans
    owned: Spans
    """Those that it computes. The others are copies of its neighbours'."""


def index_in(box: Spans, outer: Spans) -> tuple[slice, ...]:
    return tuple(slice(a - at, b - at) for (a, b), (at, _) in zip(box, outer, strict=False))


def common(one: Spans, other: Spans) -> Spans | None:
    box = tuple((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(one, other, strict=False))
    return box if all(start < stop for start, stop in box) else None


class SpreadArray(RemoteArray):
    """Between any two ops, all copies of a point are equal. Its slices must be boxes."""

    device: Several

    def __init__(
        self,
        device: Several,
        shape: tuple[int, ...],
        parts: Sequence[Any],
        windows: Sequence[Window],
    ) -> None:
        dtype = parts[0].dtype
        super().__init__(new_address(), shape, dtype, packed_strides(shape, dtype.itemsize))
        self.device, self.parts, self.windows = device, tuple(parts), tuple(windows)

    def __deepcopy__(self, memo: dict[int, Any]) -> "SpreadArray":
        parts = []
        for device, part in zip(self.device.devices, self.parts, strict=True):
            with device.selected():
                parts.append(copy.deepcopy(part))
        return SpreadArray(self.device, self.shape, parts, self.windows)

    def pieces(self, *, copies_too: bool = False) -> Iterator[tuple[int, Any, tuple[slice, ...]]]:
        """A device's position, a view of its part, and where that lies in this array."""
        box, seen = self._box(), set()
        for number, (part, window) in enumerate(zip(self.parts, self.windows, strict=True)):
            own = common(box, window.stored if copies_too else window.owned)
            if self.size and own is not None and (copies_too or own not in seen):
                seen.add(own)  # a field is repeated along an axis that it lacks
                yield number, part[(*index_in(own, window.stored), ...)], index_in(own, box)

    def get(self) -> NDArray[Any]:
        values = np.empty(self.shape, self.dtype, "F")
        for number, piece, index in self.pieces():
            with self.device.devices[number].selected():
                values[index] = piece.get()
        return values

    def __setitem__(self, index: Any, values: Any) -> None:
        target = self[index]
        values = np.broadcast_to(on_host(values), target.shape)
        for number, piece, where in target.pieces(copies_too=True):
            with (device := self.device.devices[number]).selected():
                own = values[(*where, ...)]
                piece[...] = own if isinstance(piece, RemoteArray) else device.receive(own)

    def _box(self) -> Spans:
        rest, box = self.address - first_address(self.address), []
        for length, step in zip(self.shape[::-1], self.strides[::-1], strict=True):
            start, rest = divmod(rest, step)
            box.append((start, start + length))
        return tuple(box[::-1])
