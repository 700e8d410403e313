"""Compute each temporary on the levels that later reads need: `vertical_extents`.

    flux = q - q[0, 0, -1]                 flux:1 = q[0, 0, 1] - q
    out = flux[0, 0, 1] - flux      ->     flux = q - q[0, 0, -1]
                                           out = flux:1 - flux

A read that may leave the box gets a copy of the statements behind it, shifted in K, which runs on
the reader's levels at the time of the original. So every interval still lies inside the box, for
any backend. Other reads share one copy on all the levels that they need. What nothing needs goes.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from stencil_backends.contract import ir
from stencil_backends.contract.errors import SourceError, spelt_alike
from stencil_backends.contract.geometry import BOTTOM, TOP
from stencil_backends.frontend.levels import EVERY_LEVEL, Levels, into_blocks
from stencil_backends.frontend.reuse import add_copy
from stencil_backends.frontend.untangling import untangled
from stencil_backends.frontend.webs import assigned_once, writers

Body = tuple[ir.Statement, ...]


def extend(stencil: ir.Stencil) -> ir.Stencil:
    """Its temporaries have their types."""
    extender = _Extender(stencil)
    parts = [extender.run(number) for number in reversed(range(len(stencil.blocks)))]
    blocks = tuple(block for part in reversed(parts) for block in part)
    used = {ref.name for block in blocks for ref in ir.all_refs(block.body)}
    used |= {getattr(end, "name", "") for block in blocks for end in (block.start, block.stop)}
    temporaries = tuple(each for each in extender.temporaries.values() if each.name in used)
    return replace(stencil, temporaries=temporaries, blocks=blocks, min_levels=extender.min_levels)


def _free(stencil: ir.Stencil) -> set[str]:
    """The temporaries that can be computed on any level.

    A copy of a loop would not see what the passes do to a field, or to a temporary that other
    intervals assign too. So what the loop computes from those is not among them.
    """
    free, uses = assigned_once(stencil), []
    for loop in _loops(stencil):
        changed = ir.written(loop.body)
        for each in ir.statements((loop,)):
            read = {ref.name for ref in ir.refs(*ir.inputs(each))}
            uses.append((read & changed, ir.written((each,))))
    while tied := {name for read, written in uses if read - free for name in written & free}:
        free -= tied
    return free


def _perhaps_misspelt(stencil: ir.Stencil) -> set[str]:
    """The stencil's own temporaries that nothing reads.

    They have no location. Later passes drop them, but not from a loop, where their inputs would
    count as used. So there only the likely ones stay.
    """
    read = {ref.name for block in stencil.blocks for ref in _reads(block.body)}
    unread = {each.name for each in stencil.temporaries if not each.label} - read
    looped = {name for loop in _loops(stencil) for name in ir.written(loop.body)}
    unnamed = (field.name for field in stencil.fields if not field.optional)
    return (unread - looped) | {name for each in unnamed if (name := spelt_alike(each, unread))}


def _loops(stencil: ir.Stencil) -> Iterator[ir.While]:
    every = (each for block in stencil.blocks for each in ir.statements(block.body))
    return (each for each in every if isinstance(each, ir.While))


class _Copy(NamedTuple):
    """Statements that run on `levels`, and compute what belongs `by` levels further up."""

    levels: Levels
    by: int = 0


class _Extender:
    """Goes from the last statement to the first, and knows what those that follow need."""

    def __init__(self, stencil: ir.Stencil) -> None:
        self.blocks, self.int_type = stencil.blocks, stencil.int_type
        self.fields = {field.name: field for field in stencil.fields}
        self.temporaries = {each.name: each for each in stencil.temporaries}
        self.writers, self.free = writers(stencil), _free(stencil)
        self.copies: dict[str, dict[_Copy, str]] = defaultdict(dict)
        """For each temporary, the copies that are needed, and what each calls it."""
        self.shared: dict[str, Levels] = {}
        """The levels on which later blocks read a `free` temporary under its own name."""
        self.needed = {*self.fields, *_perhaps_misspelt(stencil)}
        """What the original statements must still assign. A misspelt output stays, for its hint."""
        self.min_levels = stencil.min_levels

    def run(self, number: int) -> list[ir.Block]:
        self.number, self.block = number, (block := self.blocks[number])
        self.own = _Copy(Levels(block.start, block.stop))
        self.needed |= {ref.name for ref in ir.refs(*self.own.levels.computed)}
        if block.order:
            size = -1
            while size < (size := len(self.needed)):
                parts = self.parts(block.body, self.own)
            return [
                replace(block, start=levels.start, stop=levels.stop, body=body)
                for levels, body in parts[:: block.order]
            ]
        self.name_shared()
        pending, found = list(block.body), list[tuple[Levels, Body]]()
        while pending:
            statement = pending.pop()
            written = sorted(ir.written((statement,)))
            copies = dict.fromkeys(
                c for name in written for c in self.copies[name] if c != self.own
            )
            if len(apart := self.taken_apart(statement, bool(copies))) > 1:
                pending += apart
                continue
            for copy in (self.own, *copies):
                found += reversed(self.parts((statement,), copy))
        return into_blocks(found[::-1], self.fields, block.site)

    def name_shared(self) -> None:
        """A temporary that this block needs for itself is computed once for all, if it can be."""
        at_home = {name for name in ir.written(self.block.body) if name not in self.free}
        for statement in reversed(self.block.body):
            if not at_home.isdisjoint(ir.written((statement,))):
                at_home |= {ref.name for ref in _reads((statement,)) if not ref.leaves_level}
        own = self.own.levels
        for name in self.free & ir.written(self.block.body):
            if levels := self.shared.get(name):
                is_inside = name in at_home and own.is_thick and own.hull(levels) == own
                self.copies[name][self.own if is_inside else _Copy(levels)] = name
            elif name in self.needed:
                self.copies[name][self.own] = name

    def taken_apart(self, statement: ir.Statement, is_copied: bool) -> list[ir.Statement]:
        """Unless its copies, and their pieces, can each run as a whole, one after another."""
        written = ir.written((statement,))
        across = [ref for ref in _reads((statement,)) if ref.leaves_level]
        cutting = {ref.name for ref in across if self.reaches_out(ref, self.own)}
        is_cut = cutting and not written.isdisjoint(self.fields)
        reads_itself = any(ref.name in written and ref.name not in self.fields for ref in across)
        if not (is_cut or reads_itself or (is_copied and not written <= self.free)):
            return [statement]
        known = set(self.temporaries)
        apart = untangled(statement, self.fields, self.temporaries, cutting)
        self.free |= self.temporaries.keys() - known
        return apart

    def parts(self, body: Body, copy: _Copy) -> list[tuple[Levels, Body]]:
        """What `copy` needs of `body`, from the bottom up.

        It is cut where a read leaves the box, and so changes from a temporary to a copy of it.
        """
        steps = {copy.by + ref.offset[2] for ref in _reads(body) if self.reaches_out(ref, copy)}
        pieces, fewest = copy.levels.cut(steps)
        parts = [(piece, _Slicer(self, copy, piece).body(body)) for piece in pieces]
        if any(sliced for _, sliced in parts):
            self.min_levels = max(self.min_levels, fewest)
        if copy != self.own:
            self.check_loops(body, [each for _, sliced in parts for each in sliced])
        return [part for part in parts if part[1]]

    def check_loops(self, original: Body, copy: list[ir.Statement]) -> None:
        loops = [each for each in ir.statements(original) if isinstance(each, ir.While)]
        changed = ir.written(tuple(loops)) if loops else set()
        for ref in _reads(tuple(copy)):
            if ref.name in changed and ref.name in self.fields:
                raise SourceError(
                    f"'{ref.name}' is written in a loop whose temporaries are needed on other "
                    "levels. Write it after the loop.",
                    loops[0].site,
                )

    def reaches_out(self, ref: ir.Ref, copy: _Copy) -> bool:
        """Whether `ref` may find, beyond the box, a temporary that several intervals assign."""
        by = copy.by + ref.offset[2]
        if ref.name in self.free or ref.level is not None or not by:
            return False
        so_far = (n for n in self.writers.get(ref.name, ()) if n <= self.number)
        return any(_reaches_end(self.blocks[number], by) for number in so_far)

    def name_in(self, name: str, copy: _Copy) -> str:
        if copy not in (copies := self.copies[name]):
            is_own = copy == self.own and name in self.free and name not in copies.values()
            is_own &= self.writers.get(name, [self.number])[0] == self.number
            copies[copy] = name if is_own else add_copy(self.temporaries, name)
        return copies[copy]


class _Slicer:
    """Makes one piece of one copy, and notes what that needs in turn."""

    def __init__(self, extender: _Extender, copy: _Copy, piece: Levels) -> None:
        self.all, self.copy, self.piece = extender, copy, piece

    def body(self, body: Body) -> Body:
        kept: list[ir.Statement] = []
        for statement in reversed(body):
            if isinstance(statement, ir.Assign):
                kept += self.assignment(statement)
                continue
            sliced = self.compound(statement)
            while isinstance(statement, ir.While) and sliced != (
                sliced := self.compound(statement)
            ):
                pass  # a pass needs more of the one before
            kept += sliced
        return tuple(reversed(kept))

    def compound(self, statement: ir.Statement) -> list[ir.Statement]:
        if isinstance(statement, ir.If):  # its second branch may need what the first assigns
            otherwise = self.body(statement.otherwise)
            statement = replace(statement, body=self.body(statement.body), otherwise=otherwise)
        else:
            statement = ir.map_bodies(statement, self.body)
        match ir.unless_empty(statement):
            case [ir.If() | ir.While() as left]:
                return [replace(left, condition=self.expr(left.condition))]
            case rest:
                return rest

    def assignment(self, statement: ir.Assign) -> list[ir.Statement]:
        extender, copy, name = self.all, self.copy, statement.target.name
        if name not in extender.free and copy == extender.own:
            is_needed = name in extender.needed or ir.is_computed(statement.target)
            new = name if is_needed else None
        elif name in extender.free or _reaches_end(extender.block, copy.by):
            new = extender.copies[name].get(copy)
        else:
            new = None
        if new is None:
            return []
        target = replace(ir.map_indices(statement.target, self.expr), name=new)
        return [ir.Assign(target, self.expr(statement.value), statement.site)]

    def expr(self, expr: ir.Expr) -> ir.Expr:
        expr = ir.map_operands(expr, self.expr)
        if isinstance(expr, ir.Level) and self.copy.by:
            return ir.Call("+", (expr, ir.Literal(self.copy.by, self.all.int_type)))
        return self.read(expr) if isinstance(expr, ir.Ref) else expr

    def read(self, ref: ir.Ref) -> ir.Ref:
        extender, levels, name = self.all, self.copy.levels, ref.name
        variable = extender.fields.get(name) or extender.temporaries[name]
        i, j, by = ref.offset
        by += self.copy.by * ("K" in variable.axes and not ref.absolute)
        moved = replace(ref, offset=(i, j, by))
        if name not in extender.free:
            if extender.reaches_out(ref, self.copy) and self.piece.is_beyond(by):
                wanted = _Copy(levels.beyond(by), by)
                return replace(ref, name=extender.name_in(name, wanted), offset=(i, j, 0))
            extender.needed.add(name)
            return moved
        is_later = extender.writers.get(name, [extender.number])[0] < extender.number
        levels = levels.fixed if is_later else levels
        inside = EVERY_LEVEL if ref.level is not None else levels.shifted_inside(by)
        if is_later and inside:
            extender.shared[name] = inside.hull(extender.shared.get(name, inside))
            return moved
        if ref.level is not None:
            return replace(moved, name=extender.name_in(name, _Copy(EVERY_LEVEL)))
        return replace(ref, name=extender.name_in(name, _Copy(levels, by)), offset=(i, j, 0))


def _reaches_end(block: ir.Block, by: int) -> bool:
    """Whether it is extended beyond the end of the box toward which `by` points."""
    return bool(by) and not block.order and (block.stop == TOP if by > 0 else block.start == BOTTOM)


def _reads(body: Body) -> Iterator[ir.Ref]:
    for statement in ir.statements(body):
        yield from ir.refs(*ir.inputs(statement))
