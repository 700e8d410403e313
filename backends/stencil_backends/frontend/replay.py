"""Statements that compute a helper's local variable again, at another point."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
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
from stencil_backends.frontend.output import Output

_UNWRITTEN = ir.Literal(False, "bool")
"""Zero, in the type that widens nothing."""


class Unrepeatable(Exception):
    """Its text completes "because"."""

    def __init__(self, reason: str, *, carried: bool = False) -> None:
        super().__init__(reason)
        self.carried = carried


class Replay:
    """Its `statements` go right before the one that reads. Branches become selects."""

    def __init__(
        self,
        output: Output,
        in_memory: Locals,
        versions: Mapping[str, int],
        open_guards: Sequence[tuple[Assigned, bool]],
        in_region: bool,
        counters: Container[str],
        is_ragged: bool,
    ) -> None:
        """The `counters` of the open loops are the same at every point.

        In an interval that `is_ragged`, other columns may not have run the statements.
        """
        self._counters, self._is_ragged = counters, is_ragged
        self._output, self._in_memory, self._versions = output, in_memory, versions
        self._open_guards, self._in_region = open_guards, in_region
        self._known: dict[tuple[History | Repetition, ir.Ref, Local | None], ir.Expr] = {}
        self.statements: list[ir.Statement] = []
        self.sources: set[ir.Ref] = set()
        """The stencil's own variables that they read, as the original statements did."""

    def attempt(self, history: History, ref: ir.Ref) -> ir.Expr:
        """What `ref` would be with this history at every point. A failure adds no statement."""
        saved = list(self.statements), dict(self._known), self._in_region
        try:
            return self._read(history, ref)
        except Unrepeatable:
            self.statements, self._known, self._in_region = saved
            raise

    def _read(self, history: History | None, ref: ir.Ref) -> ir.Expr:
        is_there = history and history.complete and self._in_memory.get(slot_of(ref)) is history
        if ref.name in self._counters and self._in_memory.get(slot_of(ref)) is history:
            return ir.Ref(ref.name)
        may_miss = ref.leaves_level or (self._is_ragged and ref.leaves_column)
        if is_there and not self._in_region and not may_miss:
            return ref
        return self._of(history, ref.name, replace(ref, name="", index=()))

    def _of(self, history: History | None, name: str, to: ir.Ref) -> ir.Expr:
        if history is None:
            return _UNWRITTEN
        if (history, to, None) not in self._known:
            self._known[history, to, None] = self._compute(history, name, to)
        return self._known[history, to, None]

    def _compute(self, history: History, name: str, to: ir.Ref) -> ir.Expr:
        match history:
            case Assigned():
                return self._store(name, self._expression(history, to), history.site)
            case Chosen(condition=test):
                sides = (self._of(side, name, to) for side in (history.then, history.otherwise))
                return self._store(
                    name, ir.Call("select", (self._test(test, to), *sides)), test.site
                )
            case Looped(loop=loop, slot=slot):
                if (loop, to, slot) not in self._known:
                    self._repeat(loop, to)
                return self._known[loop, to, slot]
            case Restricted() if not to.leaves_column and not self._in_region:
                site = history.region.site
                result = self._store(name, self._of(history.outside, name, to), site)
                outer, self.statements, known = self.statements, [], dict(self._known)
                self._in_region = True
                self._add(result, self._of(history.inside, name, to), site)
                outer.append(replace(history.region, body=tuple(self.statements)))
                self.statements, self._known, self._in_region = outer, known, False
                return result
            case Restricted():
                raise Unrepeatable(
                    "it is assigned in a region, and read in another or under an `if`"
                )
            case Carried():
                raise Unrepeatable("the helper carries a value from level to level", carried=True)
        raise Unrepeatable("it depends on an unfinished loop, or on an element at a computed index")

    def _expression(self, history: Assigned, to: ir.Ref) -> ir.Expr:
        for name, version in history.versions.items():
            if self._versions[name] != version:
                shown = self._output.variables[name].shown
                raise Unrepeatable(f"'{shown}' has been written since")
        self.sources.update(ref for ref in ir.refs(history.value) if ref.name in history.versions)

        def visit(expr: ir.Expr) -> ir.Expr:
            if isinstance(expr, ir.Call):
                return ir.map_operands(expr, visit)
            if not isinstance(expr, ir.Ref):
                return self._output.moved(expr, to)
            moved = self._output.moved_reference(ir.map_indices(expr, visit), to)
            return self._read(history.inputs[expr], moved) if expr in history.inputs else moved

        return visit(history.value)

    def _test(self, condition: Assigned, to: ir.Ref) -> ir.Expr:
        if (condition, to, None) not in self._known:
            holds = self._output.temporary("holds")
            self._add(holds, self._expression(condition, to), condition.site)
            self._known[condition, to, None] = holds
        return self._known[condition, to, None]

    def _repeat(self, loop: Repetition, to: ir.Ref) -> None:
        site, state = loop.condition.site, {}
        for slot, before in loop.before.items():
            state[slot] = self._store(slot[0], self._of(before, slot[0], to), site)
        guards = [
            self._test(test, to) if holds else ir.Call("not", (self._test(test, to),))
            for test, holds in loop.guards
            if (test, holds) not in self._open_guards
        ]
        known = self._known | {(loop.starts[slot], to, None): ref for slot, ref in state.items()}
        again = self._output.temporary("again")

        def ask() -> None:
            self._known = dict(known)
            condition = self._expression(loop.condition, to)
            for guard in guards:
                condition = ir.Call("and", (guard, condition))
            self._add(again, condition, site)
            self._known = dict(known)

        ask()
        outer, self.statements = self.statements, []
        ends = {slot: self._of(end, slot[0], to) for slot, end in loop.ends.items()}
        for slot, end in ends.items():
            self._add(state[slot], end, site)
        ask()
        outer.append(ir.While(again, tuple(self.statements), site))
        self.statements = outer
        self._known |= {(loop, to, slot): ref for slot, ref in state.items()}

    def _store(self, name: str, value: ir.Expr, site: Site) -> ir.Ref:
        target = self._output.twin(name)
        self._add(target, value, site)
        return target

    def _add(self, target: ir.Ref, value: ir.Expr, site: Site) -> None:
        self._output.count()
        self.statements.append(ir.Assign(target, value, site))
