"""The temporaries that one thread has to itself for a whole column, and that need no global memory.

FORWARD:   c = c[0, 0, -1] * a          c is read only a level later: two registers
           d = d[0, 0, -1] + c          d is read on the way back: a column of shared memory
BACKWARD:  out = d + out[0, 0, 1]
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.contract import ir
from stencil_backends.contract.dtypes import itemsize
from stencil_backends.gpu.codegen.schedule import ThreadWork


class Columns(NamedTuple):
    rings: frozenset[str]
    """Those that keep the present level and the one before in registers."""
    shared: dict[str, int]
    """Those in shared memory, each with the bytes that the earlier ones take of a level."""
    level_bytes: dict[ThreadWork, int]
    """For each kernel that has any there."""


def plan_columns(
    stencil: flat.Flat, stages: Sequence[ThreadWork], stored: Collection[str], level_bytes: int
) -> Columns:
    """`stored` are all that outlive a point. A thread may share `level_bytes` a level."""
    rings, shared, sizes = set[str](), dict[str, int](), dict[ThreadWork, int]()
    for stage, uses in _private(stencil, stages, stored):
        rings |= {name for name, own in uses.items() if _is_ring(own)}
        rest = [name for name, own in uses.items() if name not in rings and _stays_inside(own)]
        widths = {name: itemsize(stencil.variables[name].dtype) for name in rest}
        if 0 < sum(widths.values()) <= level_bytes:
            rest.sort(key=lambda name: -widths[name])  # so that each is aligned
            *starts, sizes[stage] = itertools.accumulate(map(widths.__getitem__, rest), initial=0)
            shared |= zip(rest, starts, strict=True)
    return Columns(frozenset(rings), shared, sizes)


_Uses = list[tuple[flat.Section, list[tuple[ir.Ref, bool]]]]
"""The sections that touch a temporary, in order, each with its accesses."""


def _private(
    stencil: flat.Flat, stages: Sequence[ThreadWork], stored: Collection[str]
) -> Iterator[tuple[ThreadWork, dict[str, _Uses]]]:
    every = [_uses(stage) for stage in stages]
    for stage, own in zip(stages, every, strict=True):
        yield (
            stage,
            {
                name: uses
                for name, uses in own.items()
                if stage.columns
                and name in stored
                and "K" in stencil.variables[name].axes
                and math.prod(stencil.variables[name].data_dims) == 1
                and not any(name in other for other in every if other is not own)
                and not any(ref.leaves_column for _, accesses in uses for ref, _ in accesses)
            },
        )


def _uses(stage: ThreadWork) -> dict[str, _Uses]:
    found: dict[str, _Uses] = defaultdict(list)
    for section in stage.sections:
        own = defaultdict(list)
        for ref, writes in (access for step in section.steps for access in flat.accesses(step)):
            own[ref.name].append((ref, writes))
        for name, accesses in own.items():
            found[name].append((section, accesses))
    return found


def _is_ring(uses: _Uses) -> bool:
    """Whether the sections make one pass, in which no level is read but the last two."""
    accesses = [access for _, own in uses for access in own]
    if any(ir.operands(ref) or (writes and ref.offset[2]) for ref, writes in accesses):
        return False
    return any(
        {ref.offset[2] for ref, _ in accesses} <= {0, -way} and _is_one_pass(uses, way)
        for way in (1, -1)
    )


def _is_one_pass(uses: _Uses, way: int) -> bool:
    ends = [section.interval[:2][::way] for section, _ in uses]
    if not all(section.interval.clipped and _goes(section, way) for section, _ in uses):
        return False
    if any(before[1] != after[0] for before, after in itertools.pairwise(ends)):
        return False
    # In a short column, the intervals at its two ends overlap. Only its first level may come twice.
    return all(
        start.from_end == stop.from_end or abs(start.offset) <= 1 for start, stop in ends[:-1]
    ) and all(start.from_end == (way < 0) or stop.from_end == (way > 0) for start, stop in ends)


def _goes(section: flat.Section, way: int) -> bool:
    start, stop, _ = section.interval
    return stop == start.following or (section.order is ir.Order.BACKWARD) == (way < 0)


def _stays_inside(uses: _Uses) -> bool:
    """Whether all that is written lies in the box's levels."""
    return all(
        section.interval.clipped and not (writes and ref.offset[2] and ref.level is None)
        for section, accesses in uses
        for ref, writes in accesses
    )
