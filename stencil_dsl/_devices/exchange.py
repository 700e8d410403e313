"""The `Transport` of halos between devices. Each pair has one message each way."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from stencil_backends.contract.geometry import Points, Span
from stencil_backends.devices.device import Device, Link, packed_strides
from stencil_backends.devices.several import Spans, SpreadArray, index_in
from stencil_dsl._devices.windows import in_array, lines_of, owned_with_layers, windows_of
from stencil_dsl._layouts.layout import Layout
from stencil_indices.decomposition import position_of, rank_at
from stencil_indices.regular import Line


class _Route(NamedTuple):
    source: Device
    target: Device
    lanes: tuple[int, int]
    """A link is free again once its work is queued, but only for those who queue behind that."""
    room: int
    """A power of two."""


_idle_links: dict[_Route, list[Link]] = defaultdict(list)
"""All exchanges draw on these, so memory does not grow with the number of plans."""


class _Piece(NamedTuple):
    """A box of one field, in indices into its whole array, and its place in a message."""

    field: int
    source: Spans
    target: Spans
    offset: int


class DeviceExchange:
    """It makes all copies of a point equal. With `wraps`, a field's periodic layers along the
    split axes are among those."""

    def __init__(self, layouts: Sequence[Layout], wraps: Sequence[bool]) -> None:
        self._layouts = layouts
        self._messages: dict[tuple[int, int], list[_Piece]] = defaultdict(list)
        self._sizes: dict[tuple[int, int], int] = defaultdict(int)
        for field, (layout, own) in enumerate(zip(layouts, wraps, strict=True)):
            for ends, source, target in _copies(layout, own):
                points = math.prod(b - a for a, b in source) * math.prod(layout.data_dims)
                # So aligned, a piece starts a row and a slice of its own shape, as OpenCL likes.
                size = points * layout.dtype.itemsize
                offset = -(-self._sizes[ends] // size) * size
                self._messages[ends].append(_Piece(field, source, target, offset))
                self._sizes[ends] = offset + size

    def __bool__(self) -> bool:
        return bool(self._messages)

    def points(self, *, received: bool) -> Iterator[Points]:
        for piece in itertools.chain(*self._messages.values()):
            yield Points(piece.field, received, piece.target if received else piece.source)

    def start(self, arrays: Sequence[SpreadArray]) -> "_Copies":
        devices, under_way = arrays[0].device.devices, []
        for (sender, receiver), pieces in self._messages.items():
            source, target, size = devices[sender], devices[receiver], self._sizes[sender, receiver]
            route = _Route(source, target, (source.lane, target.lane), 1 << size.bit_length())
            try:
                link = _idle_links[route].pop()
            except IndexError:
                link = source.link_to(target, route.room)
            with source.selected():
                for piece in pieces:
                    own = self._view(arrays, piece.field, sender, piece.source)
                    _packed(source, link.outbox, piece, own)[...] = own
            link.start(size)
            views = [(n, self._view(arrays, n.field, receiver, n.target)) for n in pieces]
            under_way.append((route, link, views))
        return _Copies(under_way)

    def _view(self, arrays: Sequence[SpreadArray], field: int, part: int, box: Spans) -> Any:
        layout = self._layouts[field]
        stored = windows_of(layout.indices, layout.space)[part].stored
        return arrays[field].parts[part][index_in(box, stored)]


@dataclass
class _Copies:
    """An exchange that is under way."""

    messages: list[tuple[_Route, Link, list[tuple[_Piece, Any]]]]

    def poll(self) -> bool:
        """The devices need no help."""
        return True

    def finish(self) -> None:
        for route, link, views in self.messages:
            link.finish()
            with route.target.selected():
                for piece, own in views:
                    own[...] = _packed(route.target, link.inbox, piece, own)
            _idle_links[route].append(link)


def _packed(device: Device, memory: Any, piece: _Piece, like: Any) -> Any:
    strides = packed_strides(like.shape, like.itemsize)
    return device.array_in(memory, piece.offset, like.shape, like.dtype, strides)


def _copies(layout: Layout, wraps: bool) -> Iterator[tuple[tuple[int, int], Spans, Spans]]:
    """Each has its sender and its receiver, and its box on either."""
    ranks = layout.indices.ranks
    for receiver, lines in enumerate(lines_of(layout.indices, layout.space)):
        i, j, _ = position_of(receiver, ranks)
        for runs in itertools.product(*(_runs(line, wraps) for line in lines)):
            steps = {line.axis.name: step for line, (step, _, _) in zip(lines, runs, strict=True)}
            _, source, target = zip(*runs, strict=True)
            if any(steps.values()) and all(start < stop for start, stop in target):
                sender = rank_at(i + steps.get("I", 0), j + steps.get("J", 0), ranks)
                yield (sender, receiver), source, target


def _runs(line: Line, wraps: bool) -> Iterator[tuple[int, Span, Span]]:
    """Along one axis: the step to a sender, and the points there and here."""
    wraps = wraps and line.parts > 1 and not line.walled
    start, stop = own = line.owned if wraps else owned_with_layers(line)
    yield 0, in_array(line, own), in_array(line, own)
    halos = (line.stored[0], start), (stop, line.stored[1])
    for step, halo, at_end in zip((-1, 1), halos, line.at_ends, strict=True):
        shift = -step * line.count * at_end
        yield step, in_array(line, (halo[0] + shift, halo[1] + shift)), in_array(line, halo)
