"""Reductions over a field's definition, on all ranks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from stencil_backends.contract.kernel import Array
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.collectives import allreduce, holds_first_copy


def reduce(name: str, layout: Layout, *arrays: Array) -> Any:
    """The "sum", "min" or "max" of one array, or the "sum" of the products of two."""
    reductions, comm = _reductions(), layout.indices.comm
    if name != "sum":
        return getattr(_joined(reductions.extremes, layout, arrays), name)
    if comm is not None and not holds_first_copy(layout.indices, layout.axes, comm.rank):
        arrays = tuple(array[:0] for array in arrays)
    total = _joined(reductions.total, layout, arrays, roughly=True)
    return (_joined(reductions.total, layout, arrays) if total.in_doubt else total).sum


@functools.cache
def _reductions() -> Any:
    from stencil_backends import reductions  # a program that never reduces starts sooner

    return reductions


def _joined(
    partial: Callable[..., Any], layout: Layout, arrays: Sequence[Array], **options: bool
) -> Any:
    result = None
    for index in layout.owned_indices:
        own = partial(*[array[index] for array in arrays], **options)
        result = own if result is None else result + own
    if layout.indices.comm is None or result is None:
        return result
    return result.across(functools.partial(allreduce, layout.indices))
