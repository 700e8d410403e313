"""What a reduction of a field takes together, and with which other ranks."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stencil_backends.contract.arrays import on_device
from stencil_backends.contract.kernel import Array
from stencil_backends.contract.reckoning import ReduceAlong, Terms
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.collectives import holds_first_copy
from stencil_dsl._mpi.partners import partners_along
from stencil_indices.regular import RegularSpace


def terms_of(name: str, layout: Layout) -> Terms:
    """For a whole field. A copy of it on another rank adds nothing to a sum."""
    if name in ("min", "max"):
        return Terms("min" if name == "min" else "max", layout.axes, layout.owned_indices)
    comm = layout.indices.comm
    counts = comm is None or holds_first_copy(layout.indices, layout.axes, comm.rank)
    weights = weights_of(layout, layout.axes) if name == "integral" else None
    return Terms("sum", layout.axes, layout.owned_indices if counts else (), weights)


def whole(name: str, layout: Layout, *arrays: Array) -> Any:
    reductions = _reductions()
    started = reductions.start(terms_of(name, layout), arrays, True)
    [value] = reductions.finish([started], partners_along(layout.indices, "IJK"))
    return value / count_of(layout) if name == "mean" else value


def count_of(layout: Layout) -> int:
    return layout.indices.points(layout.space, "definition").size * math.prod(layout.data_dims)


def along(call: int, name: str, layout: Layout, kept: str, slots: tuple[int, int]) -> ReduceAlong:
    reduced = "".join(axis for axis in layout.axes if axis not in kept)
    weights = weights_of(layout, reduced) if name == "integral" else None
    own: Any = name if name in ("min", "max") else "sum"
    count = math.prod(line.count for line in _lines(layout) if line.axis.name in reduced)
    terms = Terms(own, layout.axes, layout.owned_indices, weights)
    partners = partners_along(layout.indices, reduced)
    return ReduceAlong(call, terms, slots, kept, count * (name == "mean"), partners)


def run_along(op: ReduceAlong, array: Array, out: Array) -> None:
    _reductions().along(op, array, out)


def dtype_along(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "f" or name in ("min", "max"):
        return dtype
    return np.dtype(np.int64 if name == "sum" else np.float64)


@functools.cache
def _reductions() -> Any:
    from stencil_backends.steps import reducing  # a program that never reduces starts sooner

    return reducing


def _lines(layout: Layout) -> tuple[Any, ...]:
    assert isinstance(layout.index_space, RegularSpace)
    return layout.index_space.lines


def weights_of(layout: Layout, axes: str) -> Array:
    """Over the whole array. They are written out along I, so that its rows stay contiguous."""
    lines, product = _lines(layout), np.ones(())
    for line in lines:
        numbers = np.arange(*line.stored)
        own: NDArray[Any] = line.widths(numbers) if line.axis.name in axes else np.ones(1)
        if line.axis.name in axes and line.walled and line.axis.on_faces:
            own = own / (1 + np.isin(numbers, (0, line.count - 1)))
        product = product[..., None] * (own[:1] if (own == own[0]).all() else own)
    rows = np.broadcast_to(product, (layout.index_space.shape[0], *product.shape[1:]))
    own = np.asfortranarray(rows)[(..., *[None] * len(layout.data_dims))]
    return on_device(
        np.broadcast_to(own, layout.index_space.shape + layout.data_dims), layout.device
    )
