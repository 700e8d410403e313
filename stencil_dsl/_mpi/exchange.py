"""The exchange of halos between ranks.

It follows the local layers, and only copies: every point of a halo, corners and ghosts included,
is a final value on the one rank that fills it. So all messages travel at once, one per
neighbour, and the result does not depend on the split.
"""

import ctypes
import functools
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stencil_backends.contract.arrays import computable, current, device_of, put
from stencil_backends.contract.geometry import Points
from stencil_backends.contract.kernel import Array
from stencil_backends.devices.device import Place
from stencil_backends.devices.gpu import Gpu, cupy
from stencil_dsl._layouts.layers import Widths, local_span
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.collectives import private_comm, wait
from stencil_dsl._watching import wait_for
from stencil_indices import ProductSet
from stencil_indices.decomposition import cells_of, position_of, rank_at
from stencil_indices.regular import Line, RegularSpace
from stencil_indices.topology import SIDES, end_layers

_ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_DIRECTIONS = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]

_idle_buffers: dict[Place | None, list["_Buffer"]] = defaultdict(list)
"""By device. All exchanges draw on these, so memory does not grow with the number of plans."""


class _Piece(NamedTuple):
    """A box of one field, and its place in a buffer.

    There I varies fastest, as in most backends' arrays, whatever layout either rank's array has.
    """

    field: int
    slices: tuple[slice, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int


class _Message(NamedTuple):
    rank: int
    pieces: tuple[_Piece, ...]
    span: slice
    """Its bytes in a buffer."""


class Exchange:
    """Fills the halos of some fields of one grid. All ranks start it in the same order.

    If `transposed`, it empties them, and adds what they held to the points that they mirror.
    """

    def __init__(
        self, layouts: Sequence[Layout], widths: Sequence[Widths], transposed: bool = False
    ) -> None:
        self.layouts, self.widths, self._transposed = layouts, widths, transposed
        self._indices = layouts[0].indices
        self._sends = _messages(layouts, widths, sending=not transposed, offset=0)
        sent = self._sends[-1].span.stop if self._sends else 0
        self._receives = _messages(layouts, widths, sending=transposed, offset=sent)
        self._size = self._receives[-1].span.stop if self._receives else sent

    def points(self, *, received: bool) -> Iterator[Points]:
        for message in self._receives if received else self._sends:
            for piece in message.pieces:
                spans = tuple((along.start, along.stop) for along in piece.slices)
                for writes in (False, True) if self._transposed else (received,):
                    yield Points(piece.field, writes, spans)

    def start(self, arrays: Sequence[Array]) -> "_Requests":
        """Send what the neighbours need. Until `finish`, leave the arrays' halos alone."""
        # Even a rank with nothing to send must take part in making the communicator.
        comm = private_comm(self._indices)
        if not self._size:
            return _Requests(arrays, None, (), [])
        buffer = _take_buffer(self._size, device_of(arrays[0]))
        requests = [comm.Irecv(buffer.wire[each.span], each.rank) for each in self._receives]
        for message in self._sends:
            buffer.pack(message, arrays)
            requests.append(comm.Isend(buffer.wire[message.span], message.rank))
            for piece in message.pieces if self._transposed else ():
                put(arrays[piece.field], 0, piece.slices)
        return _Requests(arrays, buffer, self._receives, requests, self._transposed)


@dataclass
class _Requests:
    """An exchange that is under way."""

    arrays: Sequence[Array]
    buffer: "_Buffer | None"
    receives: Sequence[_Message]
    requests: list[Any]
    adds: bool = False

    def poll(self) -> bool:
        return not self.requests or bool(self.requests[0].Testall(self.requests))

    def finish(self) -> None:
        """Wait for the neighbours, and fill the halos."""
        buffer, self.buffer = self.buffer, None
        if buffer is None:
            return
        wait(self.requests)
        for message in self.receives:
            buffer.unpack(message, self.arrays, self.adds)
        buffer.settle()
        _idle_buffers[buffer.device].append(buffer)


class _Buffer:
    """Room for all messages of one exchange between fields on the host, or on an OpenCL device."""

    device: Gpu | None = None

    def __init__(self, size: int) -> None:
        # MPI pins each page that it copies between processes. NumPy asks for huge pages from
        # 4 MiB on, and those that are never touched cost nothing.
        memory = np.empty(size + 2 * _HUGE_PAGE, np.uint8)
        self.wire: Array = memory[-memory.ctypes.data % _HUGE_PAGE :]
        """What MPI reads and writes."""

    def pack(self, message: _Message, arrays: Sequence[Array]) -> None:
        for piece in message.pieces:
            self._view(piece)[...] = computable(arrays[piece.field][piece.slices])

    def unpack(self, message: _Message, arrays: Sequence[Array], adds: bool) -> None:
        for piece in message.pieces:
            own = arrays[piece.field][piece.slices]
            own[...] = computable(own) + self._view(piece) if adds else self._view(piece)

    def settle(self) -> None:
        """Wait until the copies so far are done, since MPI knows nothing of streams."""

    def _view(self, piece: _Piece) -> Array:
        return np.ndarray(piece.shape, piece.dtype, self.wire, piece.offset, order="F")


class _GpuBuffer(_Buffer):
    """Packs on the GPU. Unless MPI can read that, messages go through pinned host memory."""

    def __init__(self, size: int, device: Gpu) -> None:
        import cupyx

        self.device = device
        with current(device):
            self._packed = cupy().zeros(size, np.uint8)
        self.settle()  # MPI may write a message there at once
        self._staged = not _mpi_is_cuda_aware()
        self.wire = cupyx.empty_pinned(size, np.uint8) if self._staged else self._packed

    def pack(self, message: _Message, arrays: Sequence[Array]) -> None:
        with current(self.device):
            super().pack(message, arrays)
            if self._staged:
                self._packed[message.span].get(out=self.wire[message.span])
        self.settle()

    def unpack(self, message: _Message, arrays: Sequence[Array], adds: bool) -> None:
        with current(self.device):
            if self._staged:
                self._packed[message.span].set(self.wire[message.span])
            super().unpack(message, arrays, adds)

    def settle(self) -> None:
        wait_for(self.device)

    def _view(self, piece: _Piece) -> Array:
        start = self._packed.data + piece.offset
        return cupy().ndarray(piece.shape, piece.dtype, start, order="F")


def _take_buffer(size: int, place: Place | None) -> _Buffer:
    idle = _idle_buffers[device := place if isinstance(place, Gpu) else None]
    if idle and (buffer := idle.pop()).wire.size >= size:
        return buffer
    return _Buffer(size) if device is None else _GpuBuffer(size, device)


@functools.cache
def _mpi_is_cuda_aware() -> bool:
    from mpi4py import MPI

    # Open MPI and MPICH 4 have this function. Cray's MPICH is told by the variable.
    vendor = "rocm" if cupy().cuda.runtime.is_hip else "cuda"
    query = getattr(ctypes.CDLL(MPI.__file__), f"MPIX_Query_{vendor}_support", None)
    return os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1" or bool(query and query())


def describe_refresh(layouts: Sequence[Layout]) -> str:
    """The same on ranks whose messages fit each other's."""
    rounds = rounds_for(layouts)
    fields = " and ".join(map(describe, layouts))
    return f"a refresh of {fields}" + f" in {rounds} rounds" * (rounds > 1)


def describe(layout: Layout) -> str:
    element = f"{layout.dtype}{list(layout.data_dims) or ''}"
    return f"{element} on {layout.space!r} of {layout.indices!r}"


def _lines(layout: Layout) -> tuple[Line, ...]:
    space = layout.index_space
    return space.lines if isinstance(space, RegularSpace) else ()


def rounds_for(layouts: Sequence[Layout]) -> int:
    return 1 + max(map(_mirrored_halos, layouts))


def _mirrored_halos(layout: Layout) -> int:
    """Along how many axes a ghost mirrors a point of a halo, which has to arrive first.

    Only the last ghost of a field on faces can, if the first rank has no more cells than ghosts.
    """
    lower_walls = [SIDES[wall.side][0] for wall in layout.walls if not SIDES[wall.side][1]]
    return sum(
        line.axis.name in lower_walls
        and line.axis.on_faces
        and line.parts > 1
        and cells_of(line.topology.n, line.parts, 0)[1] <= end_layers(line.topology)
        for line in _lines(layout)
    )


def _messages(
    layouts: Sequence[Layout], widths: Sequence[Widths], sending: bool, offset: int
) -> list[_Message]:
    """One message per neighbour. Sender and receiver list its pieces in the same order."""
    boxes = defaultdict(list)
    for field, (layout, width) in enumerate(zip(layouts, widths, strict=True)):
        for rank, box in _boxes(layout, width, sending):
            boxes[rank].append((field, box))
    messages = []
    for rank, parts in boxes.items():
        start, pieces = offset, []
        for field, box in parts:
            layout = layouts[field]
            shape = box.shape + layout.data_dims
            pieces.append(_Piece(field, layout.index(box), shape, layout.dtype, offset))
            offset += math.ceil(math.prod(shape) * layout.dtype.itemsize / _ALIGNMENT) * _ALIGNMENT
        messages.append(_Message(rank, tuple(pieces), slice(start, offset)))
    return messages


def _boxes(layout: Layout, widths: Widths, sending: bool) -> Iterator[tuple[int, ProductSet]]:
    """(neighbour, points), for each direction in which a receiver has a halo."""
    indices, lines = layout.indices, _lines(layout)
    i, j, _ = position_of(indices.comm.rank, indices.ranks)
    for di, dj in _DIRECTIONS:
        steps = {axis: step for axis, step in zip("IJ", (di, dj), strict=True) if step}
        if not steps.keys() <= set(layout.axes):
            continue
        box = ProductSet.from_spans(
            _span(line, steps.get(line.axis.name, 0), widths, sending) for line in lines
        )
        if box:
            towards = -1 if sending else 1
            neighbour = rank_at(i + towards * di, j + towards * dj, indices.ranks)
            yield neighbour, box


def _span(line: Line, step: int, widths: Widths, sending: bool) -> tuple[int, int]:
    """The points that fill a receiver's halo on the side `step`, in this rank's numbers."""
    if step == 0:
        return local_span(line, widths)
    above = step > 0
    if not line.has_neighbours[above != sending]:
        return 0, 0
    width = min(line.topology.halo, widths["IJK".index(line.axis.name)][above])
    start, stop = line.owned
    if sending:
        return (start, start + width) if above else (stop - width, stop)
    return (stop, stop + width) if above else (start - width, start)
