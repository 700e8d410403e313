"""A field's way to the file: in slabs, which are contiguous there and small, through rank 0."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.arrays import on_device
from stencil_backends.contract.kernel import Array
from stencil_dsl._interop.values import slices
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.collectives import holds_first_copy, private_comm, wait
from stencil_dsl._output.variables import stored_type
from stencil_indices import ProductSet

FEWEST_BYTES, MOST_BYTES = 2**14, 2**22
"""Between these, a slab is a quarter of a rank's share of the field."""


class Slabs:
    """Iterating gives boxes that cover the bounds of the definition, in C order."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._type = layout, stored_type(layout.dtype)
        indices, key = layout.indices, layout.space
        self._whole = indices.points(key, "definition").bounds
        ranks = 1 if indices.comm is None else indices.comm.size
        self._point_bytes = math.prod(layout.data_dims) * self._type.itemsize
        share = self._whole.size * self._point_bytes // ranks
        self._points = max(min(max(share // 4, FEWEST_BYTES), MOST_BYTES) // self._point_bytes, 1)
        self._sends = holds_first_copy(indices, layout.axes, indices.rank)
        self._parts = np.zeros((ranks if indices.rank == 0 else 0, self._whole.ndim, 2), np.int64)
        """On rank 0, the spans of what each rank sends."""
        for rank, part in enumerate(self._parts):
            if holds_first_copy(indices, layout.axes, rank):
                part[...] = indices.on_rank(rank).space(key).owned.bounds.spans

    def __iter__(self) -> Iterator[ProductSet]:
        shape, cuts = self._whole.shape, []
        for n, (start, stop) in enumerate(self._whole.spans):
            step = max(self._points // math.prod(shape[n + 1 :]), 1)
            cuts.append([(at, min(at + step, stop)) for at in range(start, stop, step)])
        return map(ProductSet.from_spans, itertools.product(*cuts))

    def own_part(self, array: Array, slab: ProductSet) -> NDArray[Any]:
        """What this rank has of a slab, on the host and in the file's type."""
        layout = self._layout
        owned = layout.index_space.owned
        part = (owned.bounds & slab).bounds
        if not (part and self._sends):
            return np.empty(0, self._type)
        values = np.zeros(part.shape + layout.data_dims, self._type)
        for box in (owned & slab).boxes:
            within = slices(box.translate(*(-at for at in part.start)).bounds)
            values[within] = on_device(array[layout.index(box)], None)
        return values

    def join(self, own: NDArray[Any], slab: ProductSet) -> NDArray[Any] | None:
        """All ranks' parts of a slab, on rank 0."""
        indices, data_dims = self._layout.indices, self._layout.data_dims
        if indices.comm is None:
            return own
        comm, sent = private_comm(indices), own.reshape(-1).view(np.uint8)
        if comm.rank != 0:
            wait([comm.Igatherv(sent, None, 0)])
            return None
        spans = (self._parts - np.reshape(slab.start, (-1, 1))).clip(0, np.c_[list(slab.shape)])
        counts = (spans[..., 1] - spans[..., 0]).prod(axis=1) * self._point_bytes
        received, ends = np.empty(counts.sum(), np.uint8), np.cumsum(counts)
        wait([comm.Igatherv(sent, (received, counts.tolist()), 0)])
        values = np.empty(slab.shape + data_dims, self._type)
        for rank in np.flatnonzero(counts):
            place = values[tuple(itertools.starmap(slice, spans[rank]))]
            piece = received[ends[rank] - counts[rank] : ends[rank]]
            place[...] = piece.view(self._type).reshape(place.shape)
        return values
