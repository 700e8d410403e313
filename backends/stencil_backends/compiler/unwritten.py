"""Find temporaries that may be read before they are written, and write zeros to them first.

    if a > 0:              excess = 0
        excess = a   ->    if a > 0:
    out = excess               excess = a
                           out = excess

After this pass every read of a temporary finds a value, so storage needs no clearing.
"""

import itertools
from collections import defaultdict
from collections.abc import Container, Hashable
from dataclasses import dataclass, field, replace

from stencil_backends.compiler.coverage import covered_reads
from stencil_backends.compiler.gaps import Gaps, Read, Use, find_gaps
from stencil_backends.compiler.unassigned import unassigned_reads
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Notice, Site
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound, Region

Component = tuple[str, tuple[int, ...]]
"""A temporary's name and a data index."""
_OPTION = " With vertical_extents=True it is computed on the levels where it is read."


def fill_unwritten(stencil: ir.Stencil) -> tuple[ir.Stencil, list[Notice]]:
    temporaries = {t.name: t for t in stencil.temporaries}
    scans = [_Scan(block, temporaries) for block in stencil.blocks]
    users: dict[Component, list[int]] = defaultdict(list)
    touching: dict[str, list[int]] = defaultdict(list)
    for number, scan in enumerate(scans):
        for component in scan.exposed | scan.certain:
            users[component].append(number)
        for name in scan.names:
            touching[name].append(number)

    before: dict[int, list[ir.Block]] = defaultdict(list)
    first: dict[int, list[ir.Statement]] = defaultdict(list)
    suspects: dict[Component, list[int]] = {}
    for component, numbers in users.items():
        temporary = temporaries[component[0]]
        uses = tuple(scans[number].use(component) for number in numbers)
        gaps = find_gaps(uses, "K" in temporary.axes)
        if gaps.culprit is not None:
            suspects[component] = numbers
        home, *others = touching[temporary.name]
        if gaps.inside and not others and temporary.name not in scans[home].across_levels:
            first[home].append(_zero(temporary, component))
        elif gaps.inside or gaps.below or gaps.above:
            before[home] += _zero_blocks(temporary, component, gaps)

    blocks: list[ir.Block] = []
    for number, block in enumerate(stencil.blocks):
        blocks += [*before[number], replace(block, body=(*first[number], *block.body))]
    return replace(stencil, blocks=tuple(blocks)), _notices(stencil, suspects) if suspects else []


def _notices(stencil: ir.Stencil, suspects: dict[Component, list[int]]) -> list[Notice]:
    """`suspects` come with the blocks that use them. Reads that are proved covered do not count."""
    temporaries = {t.name: t for t in stencil.temporaries}
    covered = covered_reads(stencil, {name for name, _ in suspects})
    scans = [_Scan(block, temporaries, covered) for block in stencil.blocks]
    notices: dict[Hashable, Notice] = {}
    missed = () if stencil.extended else unassigned_reads(stencil)[0]
    extensible = {each.name for each in missed if each.is_extensible}
    for component, numbers in suspects.items():
        temporary = temporaries[component[0]]
        uses = tuple(scans[number].use(component) for number in numbers)
        if culprit := find_gaps(uses, "K" in temporary.axes).culprit:
            site = scans[numbers[culprit[0]]].exposed[component][culprit[1]]
            message = f"'{temporary.shown}' may be read where it was not written. It is 0 there."
            message += _OPTION * (temporary.name in extensible)
            # One for all calls of a helper, but not for the namesakes in other helpers.
            owner = site.chain[-1][0] if site.chain else None
            notices.setdefault((temporary.shown, owner), Notice(message, site))
    return list(notices.values())


def always_written_first(
    blocks: tuple[ir.Block, ...], variables: dict[str, ir.Variable]
) -> dict[str, ir.Variable]:
    """The variables whose old values are never read, and never survive a block that writes them."""
    if not variables:
        return {}
    uses: dict[str, list[Use]] = defaultdict(list)
    partly: set[str] = set()
    for block in blocks:
        scan = _Scan(block, variables)
        for name in scan.names:
            uses[name].append(scan.use((name, ())))
        partly.update(name for (name, _), _ in scan.bits if (name, ()) not in scan.certain)
    return {
        name: variables[name]
        for name, own in uses.items()
        if name not in partly and find_gaps(tuple(own), True) == Gaps()
    }


def _zero(temporary: ir.Variable, component: Component) -> ir.Assign:
    index = tuple(ir.Literal(at, "int64") for at in component[1])
    target = ir.Ref(temporary.name, index=index, dtype=temporary.dtype)
    return ir.Assign(target, ir.Literal(0, temporary.dtype), Site(f"{temporary.shown} = 0"))


def _zero_blocks(temporary: ir.Variable, component: Component, gaps: Gaps) -> list[ir.Block]:
    body = (_zero(temporary, component),)
    if "K" not in temporary.axes:
        return [ir.Block(ir.Order.FORWARD, BOTTOM, Bound(False, 1), body, Site())]
    low, high = Bound(False, -gaps.below), Bound(True, gaps.above)
    intervals = [(low, high)] if gaps.inside else [(low, BOTTOM), (TOP, high)]
    return [
        ir.Block(ir.Order.PARALLEL, start, stop, body, Site(), clipped=False)
        for start, stop in intervals
        if start != stop
    ]


@dataclass
class _Written:
    """Bit sets of what is certain to be written."""

    here: int = 0
    """At the point that is being computed."""
    everywhere: int = 0
    """At its horizontal neighbours too."""
    in_region: dict[Region, int] = field(default_factory=dict)


class _Scan:
    """Follows one block at one level."""

    def __init__(
        self,
        block: ir.Block,
        temporaries: dict[str, ir.Variable],
        covered: Container[tuple[int, ir.Ref]] | None = None,
    ) -> None:
        """Given the `covered` reads, it leaves those out, and heeds the guards of the others."""
        self.block, self.covered = block, covered
        self.temporaries = temporaries
        self.bits: dict[tuple[Component, int], int] = {}
        self.names: dict[str, None] = {}
        self.across_levels: set[str] = set()
        self.exposed: dict[Component, dict[Read, Site]] = {}
        written = self.body(block.body, _Written(), uniform=True)
        self.certain: dict[Component, dict[int, Site]] = {}
        for (component, k), bit in self.bits.items():
            if written.here >> bit & 1:
                self.certain.setdefault(component, {})[k] = block.site

    def use(self, component: Component) -> Use:
        block = self.block
        assert isinstance(block.start, Bound) and isinstance(block.stop, Bound)
        writes = tuple(self.certain.get(component, ()))
        reads = tuple(self.exposed.get(component, ()))
        return Use(block.order, block.start, block.stop, reads, writes)

    def body(self, body: tuple[ir.Statement, ...], start: _Written, *, uniform: bool) -> _Written:
        """`uniform` says that all points of a plane take the same way to `body`."""
        now = replace(start, in_region=dict(start.in_region))
        for statement in body:
            match statement:
                case ir.Assign(target, value):
                    self.read((value, *ir.operands(target)), now, statement)
                    bit = self.write(target)
                    now.here |= bit
                    now.everywhere |= bit if uniform else 0
                case ir.If(condition, then, otherwise):
                    self.read((condition,), now, statement)
                    alike = uniform and ir.is_uniform(condition)
                    one, other = [self.body(b, now, uniform=alike) for b in (then, otherwise)]
                    now.here = one.here & other.here
                    now.everywhere = now.here if uniform else now.everywhere
                case ir.While(condition, repeated):
                    self.read((condition,), now, statement)
                    self.body(repeated, now, uniform=False)
                case ir.Horizontal(region, inside):
                    entry = replace(now, here=now.here | now.in_region.get(region, 0))
                    now.in_region[region] = self.body(inside, entry, uniform=False).here
        return now

    def note(self, ref: ir.Ref) -> None:
        self.names[ref.name] = None
        if ref.offset[2] or ref.level is not None or "K" not in self.temporaries[ref.name].axes:
            self.across_levels.add(ref.name)

    def write(self, target: ir.Ref) -> int:
        if target.name not in self.temporaries:
            return 0
        self.note(target)
        if target.level is not None or (index := ir.constant_index(target)) is None:
            return 0
        return 1 << self.bits.setdefault(((target.name, index), target.offset[2]), len(self.bits))

    def read(self, exprs: tuple[ir.Expr, ...], now: _Written, statement: ir.Statement) -> None:
        for ref in ir.refs(*exprs):
            if (temporary := self.temporaries.get(ref.name)) is None:
                continue
            self.note(ref)
            if self.covered and (id(statement), ref) in self.covered:
                continue
            written = now.everywhere if ref.offset[0] or ref.offset[1] else now.here
            k = ref.offset[2] if ref.level is None else None
            read = Read(k, None if self.covered is None else ref.guard)
            index = ir.constant_index(ref)
            every = itertools.product(*map(range, temporary.data_dims))
            for at in every if index is None else [index]:
                bit = None if k is None else self.bits.get(((ref.name, at), k))
                if bit is None or not written >> bit & 1:
                    self.exposed.setdefault((ref.name, at), {}).setdefault(read, statement.site)
