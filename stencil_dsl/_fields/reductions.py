"""Reductions over a field's definition, on all ranks."""

import functools
from typing import Any

from stencil_backends.contract.kernel import Array
from stencil_dsl._layouts.layout import Layout
from stencil_dsl._mpi.collectives import allreduce, holds_first_copy


def reduce(name: str, layout: Layout, *arrays: Array) -> Any:
    """The "sum", "min" or "max" of one array, or the "sum" of the products of two."""
    from stencil_backends import reductions  # a program that never reduces starts sooner

    comm = layout.indices.comm
    partial = reductions.total if name == "sum" else reductions.extremes
    first, *others = (
        partial(*(array[index] for array in arrays)) for index in layout.owned_indices
    )
    result = sum(others, first)
    if comm is not None:
        if name == "sum" and not holds_first_copy(layout.indices, layout.axes, comm.rank):
            result = partial(*(array[:0] for array in arrays))
        result = result.across(functools.partial(allreduce, layout.indices))
    return getattr(result, name)
