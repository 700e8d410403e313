"""Prove that a temporary is written wherever it is read, from the conditions around the two.

    if a > 0 or wet:
        t = a
    if wet and b > 0:
        out = t          # covered, since this condition implies the one above

For a read at another point, only the conditions count that are the same there: those on scalars
and, within a column, on fields without K. Only the warning rests on this: such a temporary is
filled with zeros all the same.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from stencil_backends.compiler.level_sets import OPEN
from stencil_backends.compiler.logic import ALWAYS, NEVER, Formula, Logic, TooHard
from stencil_backends.compiler.truths import Truths
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound

_EFFORT = 200_000
"""About half a second. Reads that come after so many steps count as not covered."""

Read = tuple[int, ir.Ref]
"""The `id` of a statement, and a reference in it."""


def covered_reads(stencil: ir.Stencil, suspects: set[str]) -> set[Read]:
    """Of these temporaries."""
    first = _Prover(stencil, suspects)
    covered = first.covered(stencil.blocks)
    if first.doubted and first.truths.lacking:
        covered |= _Prover(stencil, suspects, first.truths.lacking).covered(stencil.blocks)
    return covered


class _Path(NamedTuple):
    """When a statement is reached."""

    formula: Formula
    conditions: tuple[tuple[ir.Expr, bool], ...] = ()


class _Prover:
    """Follows one point through the stencil.

    Its level may be any in each block. So what holds for its column tells about other levels too.
    """

    def __init__(
        self, stencil: ir.Stencil, suspects: set[str], bounds: Iterable[Bound] = ()
    ) -> None:
        """It tells levels apart at the ends of intervals and reads, and at these `bounds`."""
        self.proved: set[Read] = set()
        self.doubted: set[Read] = set()
        self.deferred: list[tuple[Read, list[Formula]]] = []
        """Reads of what the sweep has left behind, and the cases of which it must write in one."""
        self.logic, self.suspects = Logic(_EFFORT), suspects
        self.axes = {v.name: v.axes for v in (*stencil.fields, *stencil.temporaries)}
        ends = (end for block in stencil.blocks for end in self.ends(block))
        self.truths = Truths(self.logic, (*ends, *bounds))
        self.written: dict[ir.Ref, Formula] = {}
        """For a variable without K, by the block at hand on this level."""
        self.earlier: dict[ir.Ref, Formula] = {}
        """By earlier blocks."""

    def covered(self, blocks: tuple[ir.Block, ...]) -> set[Read]:
        with contextlib.suppress(TooHard, RecursionError):
            for block in blocks:
                self.run(block)
        return self.proved - self.doubted - {read for read, _ in self.deferred}

    def ends(self, block: ir.Block) -> Iterator[Bound]:
        yield from _levels(block, ir.Ref(""))
        for ref in ir.all_refs(block.body):
            if ref.name in self.suspects and ref.is_moved:
                yield from _levels(block, ref)

    def run(self, block: ir.Block) -> None:
        truths, logic, assignments = self.truths, self.logic, _assignments(block.body)
        self.block, self.first = block, dict(truths.versions)
        self.across = [
            each
            for each in assignments
            if each.target.leaves_level or "K" not in self.axes[each.target.name]
        ]

        def other_levels_run() -> None:
            truths.may_have_run(self.across)
            truths.forget_elsewhere(ir.written(block.body))

        other_levels_run()
        self.body(block.body, _Path(truths.between(*_levels(block, ir.Ref("")))))
        other_levels_run()
        for ref in {each.target for each in assignments} & self.written.keys():
            self.earlier[ref] = logic.either(self.written[ref], self.earlier.get(ref, NEVER))
            if "K" not in self.axes[ref.name]:  # its conditions were those of another level
                del self.written[ref]
        for read, cases in self.deferred:
            self.judge(read, any(self.implies(case, self.earlier, read[1]) for case in cases))
        self.deferred = []

    def body(self, body: tuple[ir.Statement, ...], path: _Path) -> None:
        for statement in body:
            self.read(statement, ir.inputs(statement), path)
            match statement:
                case ir.Assign(target):
                    self.truths.assign(statement, path.formula)
                    if target.name in self.suspects and not target.is_moved:
                        known = self.written.get(target, NEVER)
                        self.written[target] = self.logic.either(path.formula, known)
                case ir.If(condition, then, otherwise):
                    taken, other = self.branches(path, condition)
                    self.body(then, taken)
                    self.body(otherwise, other)
                case ir.While():
                    self.loop(statement, path)
                case ir.Horizontal(region, inside):
                    within = self.logic.both(path.formula, self.logic.atom(region))
                    self.body(inside, path._replace(formula=within))

    def loop(self, loop: ir.While, path: _Path) -> None:
        """Its body stands for any pass, and there is one if it is entered."""
        logic, assignments, before = self.logic, _assignments(loop.body), dict(self.written)
        entered, _ = self.branches(path, loop.condition)
        self.truths.may_have_run(assignments)
        repeated, ended = self.branches(entered, loop.condition)
        self.body(loop.body, repeated)
        self.truths.may_have_run(assignments)
        for ref, formula in self.written.items():
            if formula != before.get(ref):
                self.written[ref] = logic.either(formula, ended.formula)
        self.read(loop, (loop.condition,), entered)

    def branches(self, path: _Path, condition: ir.Expr) -> tuple[_Path, _Path]:
        holds = self.truths.of(condition)
        return (
            _Path(self.logic.both(path.formula, holds), (*path.conditions, (condition, True))),
            _Path(self.logic.unless(path.formula, holds), (*path.conditions, (condition, False))),
        )

    def read(self, statement: ir.Statement, exprs: Iterable[ir.Expr], path: _Path) -> None:
        for expr in exprs:
            match expr:
                case ir.Call("select" | "and" | "or" as op, (first, *others)):
                    self.read(statement, (first,), path)
                    if any(ref.name in self.suspects for ref in ir.refs(*others)):
                        paths = self.branches(path, first)[op == "or" :]
                        for other, own in zip(others, paths, strict=False):
                            self.read(statement, (other,), own)
                    continue
                case ir.Ref(name) if name in self.suspects:
                    self.prove((id(statement), expr), path)
            self.read(statement, ir.operands(expr), path)

    def prove(self, read: Read, path: _Path) -> None:
        ref, logic, truths = read[1], self.logic, self.truths
        has_levels, (start, stop) = "K" in self.axes[ref.name], _levels(self.block, ref)
        here = path.formula
        if not ref.leaves_level:
            if ref.leaves_column:
                here = logic.both(truths.between(start, stop), self.shared(path, "IJ"))
            if (is_covered := self.implies(here, self.written, ref)) or has_levels:
                return self.judge(read, is_covered)
        column = self.shared(path, "IJK" if ref.leaves_column else "K")
        if not has_levels:
            return self.prove_plane(read, here, column)
        if ref.level is not None:
            column = logic.both(column, truths.between(*(_fixed_level(ref) or (BOTTOM, TOP))))
            return self.judge(read, self.implies(column, self.earlier, ref))
        if start < BOTTOM or stop > TOP:
            return self.judge(read, False)
        needed = logic.both(column, truths.between(start, stop))
        if ref.offset[2] * self.block.order < 0:
            return self.deferred.append((read, [needed]))
        return self.judge(read, self.implies(needed, self.earlier, ref))

    def prove_plane(self, read: Read, here: Formula, column: Formula) -> None:
        """Any level of an earlier block will do, or one that the sweep has passed."""
        ref, logic, truths = read[1], self.logic, self.truths
        segments = [truths.between(*each) for each in truths.segments]
        if any(self.implies(logic.both(column, each), self.earlier, ref) for each in segments):
            return self.judge(read, True)
        in_order = segments[:: self.block.order] if self.block.order else ()
        passed = itertools.takewhile(
            lambda each: self.implies(logic.both(here, each), self.written, ref), in_order
        )
        return self.deferred.append((read, [logic.both(column, each) for each in passed]))

    def shared(self, path: _Path, axes: str) -> Formula:
        """What `path` says of the points that lie along these axes."""

        def part(expr: ir.Expr) -> Formula | None:
            if "K" in axes and ir.has_level(expr):
                return None
            if not all(set(axes).isdisjoint(self.axes[ref.name]) for ref in ir.refs(expr)):
                return None
            names = {ref.name for ref in ir.refs(expr)}
            changes = (each for each in self.across if each.target.name in names)
            return self.truths.of(expr, self.first | self.truths.later(self.first, changes))

        formulas = (self.truths.implied(*condition, part) for condition in path.conditions)
        return functools.reduce(self.logic.both, formulas, ALWAYS)

    def implies(self, needed: Formula, written: dict[ir.Ref, Formula], ref: ir.Ref) -> bool:
        if ir.constant_index(ref) is None:
            return False
        element = ir.Ref(ref.name, index=ref.index, dtype=ref.dtype)
        return self.logic.unless(needed, written.get(element, NEVER)) == NEVER

    def judge(self, read: Read, is_covered: bool) -> None:
        (self.proved if is_covered else self.doubted).add(read)


def _assignments(body: tuple[ir.Statement, ...]) -> list[ir.Assign]:
    return [each for each in ir.statements(body) if isinstance(each, ir.Assign)]


def _fixed_level(ref: ir.Ref) -> tuple[Bound, Bound] | None:
    """The one that `t.at(K=2)` reads."""
    if not ref.absolute or not isinstance(ref.level, ir.Literal):
        return None
    start = Bound(False, max(int(ref.level.value) + ref.offset[2], 0))
    return start, start.following


def _levels(block: ir.Block, ref: ir.Ref) -> tuple[Bound, Bound]:
    """Those that `ref` reaches from `block`, in a box of many levels."""
    if level := _fixed_level(ref):
        return level
    start, stop = block.start, block.stop
    assert isinstance(start, Bound) and isinstance(stop, Bound)
    if ref.guard and ref.is_moved:
        start = max(start, Bound(False, ref.guard[0]))
        stop = min(stop, Bound(False, ref.guard[1])) if ref.guard[1] < OPEN else stop
    low, high = (Bound(end.from_end, end.offset + ref.offset[2]) for end in (start, stop))
    return low, high
