"""Find reads of a temporary on levels where no statement assigns it, whatever the data."""

from collections import defaultdict
from typing import NamedTuple

from stencil_backends.compiler.gaps import Read, Use, find_gaps
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound


class Unassigned(NamedTuple):
    name: str
    read: Read
    site: Site
    is_extensible: bool
    """Whether `vertical_extents` might help."""


def refuse_unassigned(stencil: ir.Stencil) -> int:
    """Returns the fewest levels of a box in which every read finds an assignment."""
    found, fewest = unassigned_reads(stencil)
    for name, read, site, _ in found:
        shown = next(each.shown for each in stencil.temporaries if each.name == name)
        raise SourceError(
            f"'{shown}' is read{' at a K offset' * bool(read.offset)} on a level where nothing has "
            "assigned it. Vertical extents do not extend a sweep, and a temporary that several "
            "intervals assign only beyond the box, as they do what a loop computes from such a one "
            "or from a field that it writes. Assign it there, or read it on fewer levels.",
            site,
        )
    return fewest


def unassigned_reads(stencil: ir.Stencil) -> tuple[list[Unassigned], int]:
    """Those in a box of many levels; and the fewest levels at which there are no others."""
    names = {t.name for t in stencil.temporaries if "K" in t.axes and not t.data_dims}
    uses: dict[str, list[tuple[Use, dict[Read, Site]]]] = defaultdict(list)
    for block in stencil.blocks:
        names -= {target.name for target in ir.targets(block.body) if target.level is not None}
        for name, use in _uses(block).items():
            uses[name].append(use)
    found, fewest = [], 1
    for name in (name for name in uses if name in names):
        gaps = find_gaps(tuple(use for use, _ in uses[name]), True)
        if gaps.culprit is None:
            fewest = max(fewest, gaps.most_levels + 1)
            continue
        number, read = gaps.culprit
        is_extensible = any(use.writes and not use.order for use, _ in uses[name][:number])
        found.append(Unassigned(name, read, uses[name][number][1][read], is_extensible))
    return found, fewest


def _uses(block: ir.Block) -> dict[str, tuple[Use, dict[Read, Site]]]:
    """Where a call gives a bound, it may be any that suits."""
    reads: dict[str, dict[Read, Site]] = defaultdict(dict)
    writes: dict[str, dict[int, None]] = defaultdict(dict)
    start = block.start if isinstance(block.start, Bound) else BOTTOM
    stop = block.stop if isinstance(block.stop, Bound) else TOP
    is_fixed = (start, stop) == (block.start, block.stop)
    for statement in ir.statements(block.body):
        for ref in ir.refs(*ir.inputs(statement)) if is_fixed else ():
            if ref.level is None and ref.offset[2] not in writes[ref.name]:
                reads[ref.name].setdefault(Read(ref.offset[2], ref.guard), statement.site)
        if isinstance(statement, ir.Assign | ir.While):  # a pass finds what the last has assigned
            for target in ir.targets((statement,)):
                writes[target.name][target.offset[2]] = None
    return {
        name: (Use(block.order, start, stop, tuple(reads[name]), tuple(writes[name])), reads[name])
        for name in [*writes]
    }
