"""From a recording's ops to the steps that a run is made of."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from stencil_backends.contract.arithmetic import Evaluate
from stencil_backends.contract.arrays import may_overlap
from stencil_backends.contract.kernel import Array
from stencil_backends.steps.ops import Op
from stencil_dsl._fields.refreshes import Refresh
from stencil_dsl._mpi.collectives import agree
from stencil_dsl._programs.entries import Entry
from stencil_dsl._programs.merging import merge_exchanges
from stencil_dsl._programs.narrowing import narrow
from stencil_dsl._programs.settling import invariants, settle
from stencil_indices import Indices


class Steps(NamedTuple):
    """A run is `single`, or else `first`, then `repeated` for each step, and then `final`."""

    single: tuple[Op, ...]
    first: tuple[Op, ...]
    repeated: tuple[Op, ...]
    final: tuple[Op, ...]
    mending: tuple[Op, ...]
    """It follows a step that has failed."""


def steps_of(entries: Sequence[Entry], ops: Sequence[Op], arrays: Sequence[Array]) -> Steps:
    """This is collective."""
    messages = describe_messages(entries)
    for indices, own in messages.items():
        agree(indices, f"the end of {own}")
    aliased, grids = may_overlap(arrays), [entry.indices for entry in entries]
    narrowed = narrow(ops, aliased)
    first = invariants(ops, aliased, messages)
    hoisted = set(map(id, first))
    repeated = [op for op in narrowed.repeated if id(op) not in hoisted]
    repeated_ops, single = (
        settle(merge_exchanges(step, grids, aliased), aliased)
        for step in (repeated, narrowed.single)
    )
    final, mending = (
        merge_exchanges(step, [op.layout.indices for op in step if isinstance(op, Refresh)], ())
        for step in (narrowed.final, narrowed.mending)
    )
    return Steps(single, settle(first, aliased), repeated_ops, final, mending)


def describe_messages(entries: Sequence[Entry]) -> dict[Indices, str]:
    """For each split grid, what its ranks must agree on. They need not share their other grids."""
    grids = dict.fromkeys(entry.indices for entry in entries)
    messages = {}
    for grid in (grid for grid in grids if grid is not None and grid.comm is not None):
        own = [entry.action for entry in entries if entry.indices in (grid, None)]
        checksum = zlib.crc32(repr(own).encode())
        messages[grid] = (
            f"a program of {len(own)} call(s) whose refreshes, scalars and host_calls have the "
            f"checksum {checksum:08x}"
        )
    return messages


def sources_of(slots: set[int], step: Sequence[Op]) -> list[int]:
    """These scalar slots, and all that they are computed from."""
    operands: dict[int, list[int]] = {}
    for op in (op for op in step if isinstance(op, Evaluate)):
        operands.setdefault(op.target, []).extend(op.operands)
    found, left = set(slots), list(slots)
    while left:
        new = set(operands.get(left.pop(), ())) - found
        found |= new
        left += new
    return sorted(found)
