"""Let a helper's local variable, read at an offset, mean its expression at that offset.

A local is written only where its helper is called: on the interval's levels, in a sweep's order,
and under the caller's conditions. Where a read could miss, the value is computed again:

    if a > 0:                         if a > 0:
        doubled = 2 * a                   doubled = 2 * a
        out = doubled[1, 0, 0]   ->       doubled_1 = 2 * a[1, 0, 0]
                                          out = doubled_1

Conditions around both the assignment and the read do not count. All others move with the value.
"""

from collections import Counter
from dataclasses import dataclass, field, replace

from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.frontend.counters import Counters, find_counters, hold_counters
from stencil_backends.frontend.histories import (
    Assigned,
    Carried,
    Chosen,
    History,
    Local,
    Locals,
    Looped,
    Repetition,
    Restricted,
    slot_of,
)
from stencil_backends.frontend.operands import Mistake
from stencil_backends.frontend.output import InRegions, Output
from stencil_backends.frontend.replay import Replay, Unrepeatable

Body = tuple[ir.Statement, ...]


def shift_locals(body: Body, output: Output, constants: set[str], *, is_ragged: bool) -> Body:
    """For the statements of one interval, before which the `constants` hold one value.

    It `is_ragged` if its bounds differ from column to column.
    """
    counters: Counters = {}
    if any(isinstance(each, ir.While) for each in ir.statements(body)):
        planes = {name for name in ir.written(body) if "K" not in output.variables[name].axes}
        counters = find_counters(body, constants, output.fields | planes)
    body = hold_counters(body, counters, output.recalled)
    own = {name for name in ir.written(body) & output.locals if "K" in output.variables[name].axes}
    if not own or not any(ref.name in own and ref.is_moved for ref in ir.all_refs(body)):
        return body
    shifted = _Walk(output, own, body, counters, is_ragged).body(body)
    return hold_counters(shifted, counters, output.recalled)


def _selected_by_level(*exprs: ir.Expr) -> set[ir.Ref]:
    """The reads in `x if K > 0 else y`, and in `K > 0 and x`."""
    calls = (node for node in ir.walk(*exprs) if isinstance(node, ir.Call))
    choices = (n for n in calls if n.op in ("select", "and", "or") and ir.has_level(n.args[0]))
    return {ref for choice in choices for ref in ir.refs(*choice.args[1:])}


@dataclass(eq=False)
class _Block:
    """A branch, a region or a loop that is open."""

    found: Locals
    """The locals as they were when it began."""
    guard: tuple[Assigned, bool] | None = None
    region: InRegions | None = None
    updates: set[History] = field(default_factory=set)
    """What it has made of those."""


class _Walk:
    """Follows the statements in order, and knows the history of each local."""

    def __init__(
        self, output: Output, own: set[str], whole: Body, counters: Counters, is_ragged: bool
    ) -> None:
        self.output, self.own, self.counters = output, own, counters
        self.is_ragged = is_ragged
        self.counting: set[str] = set()
        """The counters of the loops that are open."""
        self.locals: Locals = {}
        self.versions: Counter[str] = Counter()
        self.writes = Counter(target.name for target in ir.targets(whole))
        self.writes_so_far: Counter[str] = Counter()
        self.scattered = {t.name for t in ir.targets(whole) if t.leaves_level}
        self.blocks: list[_Block] = []
        self.partial = False
        self.selected_by_level: set[ir.Ref] = set()
        """Of the statement at hand."""
        self.added: list[ir.Statement] = []

    def body(self, body: Body) -> Body:
        outer, self.added = self.added, []
        for statement in body:
            self.selected_by_level = _selected_by_level(*ir.expressions(statement))
            match statement:
                case ir.Assign():
                    statement = self.assign(statement)
                case ir.If():
                    statement = self.branch(statement)
                case ir.While():
                    statement = self.loop(statement)
                case InRegions():
                    statement = self.region(statement)
            self.added.append(statement)
        result, self.added = tuple(self.added), outer
        return result

    def nested(self, body: Body, block: _Block, *, partial: bool) -> tuple[Body, Locals]:
        """The new body, and the locals after it."""
        saved = self.locals, self.partial
        self.locals, self.partial = dict(block.found), self.partial or partial
        self.blocks.append(block)
        result = self.body(body), self.locals
        self.blocks.pop()
        self.locals, self.partial = saved
        return result

    @property
    def guards(self) -> tuple[tuple[Assigned, bool], ...]:
        return tuple(block.guard for block in self.blocks if block.guard)

    def assign(self, statement: ir.Assign) -> ir.Assign:
        target, site = statement.target, statement.site
        history = self.history(statement.value, site)
        value = self.resolved(statement.value, site)
        indexed = ir.map_indices(target, lambda index: self.resolved(index, site))
        self.versions[target.name] += 1
        self.writes_so_far[target.name] += 1
        if target.name in self.scattered:
            self.locals[slot_of(target)] = Carried(not self.partial)
        elif target.name in self.own and ir.constant_index(target) is None:
            for slot in [slot for slot in self.locals if slot[0] == target.name]:
                self.locals[slot] = History(self.locals[slot].complete)
        elif target.name in self.own:
            old = history.inputs.get(target)
            self.locals[slot_of(target)] = self.update(target, old, history) if old else history
        return ir.Assign(indexed, value, site)

    def update(self, target: ir.Ref, old: History, new: History) -> History:
        """`x = x + 1` in a block that `x` is older than leaves `x` as it was at other points."""
        blocks = [
            block
            for block in reversed(self.blocks)
            if old is block.found.get(slot_of(target)) or old in block.updates
        ]
        for block in blocks:
            if block.guard:
                test, holds = block.guard
                new = Chosen(old.complete, test, *((new, old) if holds else (old, new)))
            elif block.region:
                new = Restricted(old.complete, block.region, new, old)
        for block in blocks:
            block.updates.add(new)
        return new

    def branch(self, statement: ir.If) -> ir.If:
        test = self.history(statement.condition, statement.site)
        condition = self.resolved(statement.condition, statement.site)
        partial = not ir.is_uniform(condition)
        body, then = self.nested(statement.body, _Block(self.locals, (test, True)), partial=partial)
        other = _Block(self.locals, (test, False))
        other_body, otherwise = self.nested(statement.otherwise, other, partial=partial)
        for slot in self.slots((statement,), then | otherwise):
            self.locals[slot] = Chosen(not self.partial, test, then.get(slot), otherwise.get(slot))
        return ir.If(condition, body, other_body, statement.site)

    def region(self, statement: InRegions) -> InRegions:
        block = _Block(self.locals, region=statement)
        body, inside = self.nested(statement.body, block, partial=True)
        for slot in self.slots(statement.body, inside):
            before = self.locals.get(slot)
            self.locals[slot] = Restricted(not self.partial, statement, inside[slot], before)
        return replace(statement, body=body)

    def loop(self, statement: ir.While) -> ir.While:
        written = ir.written(statement.body)
        # The locals of a helper that is called in the loop start afresh on each pass.
        slots = [
            slot_of(inner.target)
            for inner in ir.statements(statement.body)
            if isinstance(inner, ir.Assign)
            and inner.target.name in self.own
            and len(inner.site.chain) <= len(statement.site.chain)
        ]
        slots = list(dict.fromkeys([*slots, *self.slots(statement.body, self.locals)]))
        before = {slot: self.locals.get(slot) for slot in slots}
        loop = Repetition(self.guards, before, {slot: History(False) for slot in slots})
        self.locals |= loop.starts
        self.versions.update(written)
        outer, self.counting = self.counting, self.counting | self.counters[statement.site]
        loop.condition = self.history(statement.condition, statement.site)
        condition = self.resolved(statement.condition, statement.site)
        body, after = self.nested(statement.body, _Block(self.locals), partial=True)
        self.counting = outer
        loop.ends = {slot: after[slot] for slot in slots}
        self.locals |= {slot: Looped(not self.partial, loop, slot) for slot in slots}
        return ir.While(condition, body, statement.site)

    def slots(self, body: Body, among: Locals) -> list[Local]:
        """Those that `body` may have changed."""
        written = ir.written(body)
        return [slot for slot in among if slot[0] in written]

    def history(self, value: ir.Expr, site: Site) -> Assigned:
        inputs: dict[ir.Ref, History | None] = {}
        versions = {}
        for ref in ir.refs(value):
            if ref.name not in self.own:
                versions[ref.name] = self.versions[ref.name]
            else:
                inputs[ref] = Carried(False) if self.is_carried(ref) else self.history_of(ref)
        return Assigned(not self.partial, value, site, inputs, versions)

    def history_of(self, ref: ir.Ref) -> History | None:
        if ir.constant_index(ref) is not None:
            return self.locals.get(slot_of(ref))
        return History(all(h.complete for slot, h in self.locals.items() if slot[0] == ref.name))

    def looks_back(self, ref: ir.Ref) -> bool:
        """Whether `ref` may lie on a level that the sweep has passed."""
        order = self.output.order
        if ref.offset[2] % 1:  # a sweep passes no half level
            return False
        return bool(order) and (ref.level is not None or ref.offset[2] * order < 0)

    def is_carried(self, ref: ir.Ref) -> bool:
        """Whether `ref` means what the sweep left in the variable on an earlier level."""
        if ref.name in self.scattered:
            return ref.leaves_level
        if not self.looks_back(ref):
            return False
        history = self.history_of(ref)
        if history is not None and history.complete and self.skips_levels(ref, history):
            return True
        if ref.name not in self.output.recalled:
            return False
        if history is None or self.writes[ref.name] > self.writes_so_far[ref.name]:
            return True
        replay = self.replay()
        try:
            replay.attempt(history, ref)
        except Unrepeatable:
            return True
        return any(map(self.has_changed, replay.sources))

    def skips_levels(self, ref: ir.Ref, history: History) -> bool:
        """Whether a condition on K stands between the assignment and the read.

        It keeps the read from the first level, where the fields may have nothing to compute from.
        """
        return ref in self.selected_by_level or any(
            block.guard
            and ir.has_level(block.guard[0].value)
            and block.found.get(slot_of(ref)) is history
            for block in self.blocks
        )

    def has_changed(self, source: ir.Ref) -> bool:
        """Whether the sweep may have written `source` since an earlier level read it."""
        name = source.name
        spans_levels = "K" not in self.output.variables[name].axes or name in self.scattered
        if spans_levels or source.leaves_level:
            return self.writes[name] > 0
        return self.writes[name] > self.writes_so_far[name]

    def replay(self) -> Replay:
        in_region = any(block.region for block in self.blocks)
        return Replay(
            self.output,
            self.locals,
            self.versions,
            self.guards,
            in_region,
            self.counting,
            self.is_ragged,
        )

    def resolved(self, expr: ir.Expr, site: Site) -> ir.Expr:
        replay = self.replay()
        try:
            result = ir.map_refs(expr, lambda ref: self.read(ref, replay, site))
        except Mistake as mistake:
            raise SourceError(str(mistake), site) from None
        self.added += replay.statements
        return result

    def read(self, ref: ir.Ref, replay: Replay, site: Site) -> ir.Expr:
        if ref.name not in self.own or not ref.is_moved or self.is_carried(ref):
            return ref
        history = self.history_of(ref)
        if history is None:
            return ref
        try:
            return replay.attempt(history, ref)
        except Unrepeatable as obstacle:
            is_there = not ref.leaves_level or (obstacle.carried and self.looks_back(ref))
            if history.complete and is_there:
                return ref
            raise SourceError(
                f"A helper's '{self.output.variables[ref.name].shown}' is read at an offset, but "
                f"cannot be computed there, because {obstacle}. Assign the helper's result to a "
                "temporary in a computation of its own, and read that at the offset.",
                site,
            ) from None
