"""Reductions over a field's definition, on all ranks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from stencil_backends.contract.kernel import Array
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.collectives import allreduce, holds_first_copy


def reduce(name: str, layout: Layout, *arrays: Array) -> Any:
    """The "sum", "min" or "max" of one array, or the "sum" of the products of two."""
    from stencil_backends import reductions  # a program that never reduces starts sooner

    if name != "sum":
        return getattr(_joined(reductions.extremes, layout, arrays), name)
    comm = layout.indices.comm
    if comm is not None and not holds_first_copy(layout.indices, layout.axes, comm.rank):
        arrays = tuple(array[:0] for array in arrays)
    total = _joined(functools.partial(reductions.total, roughly=True), layout, arrays)
    return (_joined(reductions.total, layout, arrays) if total.in_doubt else total).sum


def _joined(partial: Callable[..., Any], layout: Layout, arrays: Sequence[Array]) -> Any:
    first, *others = (
        partial(*[array[index] for array in arrays]) for index in layout.owned_indices
    )
    result = sum(others, first)
    if layout.indices.comm is None:
        return result
    return result.across(functools.partial(allreduce, layout.indices))
