"""The levels of a temporary that blocks read, but that none has written, for any box."""

from functools import lru_cache
from typing import NamedTuple

from stencil_backends.compiler.level_sets import OPEN
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound, Span


class Read(NamedTuple):
    offset: int | None
    """In K; `None` if it is computed."""
    guard: Span | None = None


class Use(NamedTuple):
    """What one block does with a temporary."""

    order: ir.Order
    start: Bound
    stop: Bound
    reads: tuple[Read, ...]
    """Those that may come before the block's own write."""
    writes: tuple[int, ...]
    """The K offsets that it writes."""


Culprit = tuple[int, Read]
"""The number of a use, and one of its reads."""


class Gaps(NamedTuple):
    """Where reads may find nothing written, for some count of levels."""

    inside: bool = False
    below: int = 0
    above: int = 0
    culprit: Culprit | None = None
    """A read that finds nothing even in a box of many levels."""
    most_levels: int = 0
    """Of a box that has a gap, if there is no culprit."""


@lru_cache(maxsize=1024)
def find_gaps(uses: tuple[Use, ...], has_levels: bool) -> Gaps:
    """Try each count of levels at which bounds from the bottom and from the top change places."""
    if not any(use.reads for use in uses):
        return Gaps()
    reads = [read for use in uses for read in use.reads]
    offsets = {0, *(read.offset or 0 for read in reads), *(k for use in uses for k in use.writes)}
    bounds = {BOTTOM, TOP} | {bound for use in uses for bound in (use.start, use.stop)}
    bounds |= {Bound(False, end) for read in reads for end in read.guard or () if end < OPEN}
    from_bottom = {b.offset + k for b in bounds if not b.from_end for k in offsets}
    from_top = {b.offset + k for b in bounds if b.from_end for k in offsets}
    counts = {max(1, s - e + near) for s in from_bottom for e in from_top for near in (-1, 0, 1)}
    margin = max(map(abs, offsets))
    inside, below, above, culprit, most = False, 0, 0, None, 0
    for count in sorted(counts):
        missing, culprit = _missing_levels(uses, has_levels, count, margin)
        if missing:
            most = count
            inside = inside or bool(missing >> margin & (1 << count) - 1)
            below = max(below, margin - (missing & -missing).bit_length() + 1)
            above = max(above, missing.bit_length() - margin - count)
    return Gaps(inside, below, above, culprit, most)


def _missing_levels(
    uses: tuple[Use, ...], has_levels: bool, count: int, margin: int
) -> tuple[int, Culprit | None]:
    """Levels that are read but not written, as bits from level `-margin`; and the first reader."""
    box = ((1 << count) - 1) << margin
    written, missing, culprit = 0, 0, None
    for number, use in enumerate(uses):
        start, stop = max(use.start.within((0, count)), 0), min(use.stop.within((0, count)), count)
        if start >= stop:
            continue
        levels = ((1 << stop - start) - 1) << start if has_levels else 1
        for read in use.reads:
            found, (k, guard), own = written, read, levels
            for write in use.writes:
                if k is not None and (write - k) * use.order > 0:  # on an earlier level
                    found |= levels << margin + write
            if guard:
                own &= (1 << min(guard[1], count)) - 1 & -1 << guard[0]
            if own and (gap := (box if k is None else own << margin + k) & ~found):
                missing |= gap
                culprit = culprit or (number, read)
        for write in use.writes:
            written |= levels << margin + write
    return missing, culprit
