"""Prove that a temporary is written wherever it is read, from the conditions around the two.

    if a > 0 or wet:
        t = a
    if wet and b > 0:
        out = t          # covered, since this condition implies the one above

Each comparison counts as a truth of its own, until something that it reads is written. Only the
warning rests on this: such a temporary is filled with zeros all the same.
"""

import contextlib
import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from stencil_backends.compiler.logic import ALWAYS, NEVER, Formula, Logic, TooHard
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound

_EFFORT = 200_000
"""About half a second. Reads that come after so many steps count as not covered."""
_MOST_CASES = 64
"""Of earlier assignments, into which one comparison is split."""
_MIRRORED = {">": "<", ">=": "<="}


def covered_reads(stencil: ir.Stencil) -> set[tuple[int, ir.Ref]]:
    """Each as the `id` of its statement, and the reference. All are at the point itself."""
    prover = _Prover(stencil)
    with contextlib.suppress(TooHard, RecursionError):
        for block in stencil.blocks:
            prover.block(block)
    return {read for read, is_covered in prover.verdicts.items() if is_covered}


class _Assigned(NamedTuple):
    """How a version of a variable came about. Its expressions read versions too."""

    path: Formula
    then: ir.Expr
    otherwise: ir.Expr


class _Prover:
    """Follows one point through the stencil. A `path` says when a statement is reached."""

    def __init__(self, stencil: ir.Stencil) -> None:
        self.verdicts: dict[tuple[int, ir.Ref], bool] = {}
        self._logic, self._serials = Logic(_EFFORT), itertools.count(1)
        self._temporaries = {each.name for each in stencil.temporaries}
        self._planes = {
            v.name for v in (*stencil.fields, *stencil.temporaries) if "K" not in v.axes
        }
        self._written: dict[ir.Ref, Formula] = {}
        self._versions: dict[str, int] = {}
        """For reads at the point itself."""
        self._elsewhere: dict[str, int] = {}
        """For all other reads."""
        self._history: dict[str, _Assigned] = {}
        self._cases = 0
        self._from: dict[Bound | ir.Expr, Formula] = {BOTTOM: ALWAYS, TOP: NEVER}
        """Whether the level is at or above a bound, in a box of many levels."""
        bounds = {end for block in stencil.blocks for end in (block.start, block.stop)}
        above = ALWAYS
        for bound in sorted(b for b in bounds if isinstance(b, Bound) and BOTTOM < b < TOP):
            above = self._from[bound] = self._logic.both(above, self._logic.atom(bound))

    def block(self, block: ir.Block) -> None:
        targets = list(ir.targets(block.body))
        across = {t.name for t in targets if t.leaves_level or t.name in self._planes}
        start, stop = (self._at_or_above(bound) for bound in (block.start, block.stop))

        def forget_other_levels() -> None:
            self._forget(across)
            self._elsewhere |= {target.name: next(self._serials) for target in targets}

        forget_other_levels()
        self._body(block.body, self._logic.unless(start, stop))
        forget_other_levels()
        for target in targets:
            if target.name in self._planes:  # its conditions were those of another level
                self._written.pop(target, None)

    def _at_or_above(self, bound: Bound | ir.Expr) -> Formula:
        assert isinstance(bound, Bound)
        return self._from.get(bound, NEVER if bound.from_end else ALWAYS)

    def _body(self, body: tuple[ir.Statement, ...], path: Formula) -> None:
        logic = self._logic
        for statement in body:
            match statement:
                case ir.Assign(target, value):
                    self._read(statement, (value, *ir.operands(target)), path)
                    self._assign(target, value, path)
                case ir.If(condition, then, otherwise):
                    self._read(statement, (condition,), path)
                    holds = self._truth(condition)
                    self._body(then, logic.both(path, holds))
                    self._body(otherwise, logic.unless(path, holds))
                case ir.While(condition, repeated):
                    changed, before = ir.written(repeated), dict(self._written)
                    self._read(statement, (condition,), path)
                    entered = logic.both(path, self._truth(condition))
                    self._forget(changed)
                    self._body(repeated, logic.both(entered, self._truth(condition)))
                    self._forget(changed)
                    self._read(statement, (condition,), entered)
                    self._written = before
                case ir.Horizontal(region, inside):
                    self._body(inside, logic.both(path, logic.atom(region)))

    def _read(self, statement: ir.Statement, exprs: Iterable[ir.Expr], path: Formula) -> None:
        logic = self._logic
        for expr in exprs:
            match expr:
                case ir.Call("select" | "and" | "or" as op, (first, *others)):
                    self._read(statement, (first,), path)
                    holds = self._truth(first)
                    paths = logic.both(path, holds), logic.unless(path, holds)
                    for other, own in zip(others, paths[op == "or" :], strict=False):
                        self._read(statement, (other,), own)
                    continue
                case ir.Ref(name) if name in self._temporaries and not expr.is_moved:
                    is_covered = logic.unless(path, self._written.get(expr, NEVER)) == NEVER
                    key = id(statement), expr
                    self.verdicts[key] = is_covered and self.verdicts.get(key, True)
            self._read(statement, ir.operands(expr), path)

    def _assign(self, target: ir.Ref, value: ir.Expr, path: Formula) -> None:
        is_telling = isinstance(value, ir.Literal) or target.dtype == "bool"
        before, told = self._now(target), self._now(value) if is_telling else None
        self._forget([target.name])
        if target.is_moved or ir.is_computed(target):
            return
        self._written[target] = self._logic.either(path, self._written.get(target, NEVER))
        if not target.index and isinstance(after := self._now(target), ir.Ref):
            new = told or replace(after, name=f"{after.name} assigned")
            self._history[after.name] = _Assigned(path, new, before)

    def _forget(self, names: Iterable[str]) -> None:
        for name in names:
            self._versions[name] = self._elsewhere[name] = next(self._serials)

    def _now(self, expr: ir.Expr) -> ir.Expr:
        def version(ref: ir.Ref) -> ir.Ref:
            known, mark = (self._elsewhere, "~") if ref.is_moved else (self._versions, "@")
            return replace(ref, name=f"{ref.name}{mark}{known.get(ref.name, 0)}")

        return ir.map_refs(expr, version)

    def _truth(self, condition: ir.Expr) -> Formula:
        self._cases = _MOST_CASES
        return self._formula(self._now(condition))

    def _formula(self, expr: ir.Expr) -> Formula:
        logic = self._logic
        logic.spend()
        match expr:
            case ir.Call("and", (one, other)):
                return logic.both(self._formula(one), self._formula(other))
            case ir.Call("or", (one, other)):
                return logic.either(self._formula(one), self._formula(other))
            case ir.Call("not", (one,)):
                return logic.unless(ALWAYS, self._formula(one))
            case ir.Call("!="):
                return logic.unless(ALWAYS, self._formula(replace(expr, op="==")))
            case ir.Call(">" | ">=" as op, sides):
                return self._formula(replace(expr, op=_MIRRORED[op], args=sides[::-1]))
        if all(isinstance(node, ir.Literal | ir.Call) for node in ir.walk(expr)):
            from stencil_backends.compiler.constants import value_of  # and with it NumPy

            if (value := value_of(expr)) is not None:
                return ALWAYS if value else NEVER
        name = next((ref.name for ref in ir.refs(expr) if ref.name in self._history), None)
        self._cases -= 1
        if name is None or self._cases < 0:
            return logic.atom(expr)
        path, then, otherwise = self._history[name]
        one, other = (_with(expr, name, each) for each in (then, otherwise))
        if path == ALWAYS:
            return self._formula(one)
        return logic.choice(path, self._formula(one), self._formula(other))


def _with(expr: ir.Expr, name: str, value: ir.Expr) -> ir.Expr:
    return ir.map_refs(expr, lambda ref: value if ref.name == name else ref)
