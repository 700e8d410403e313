"""Conditions as formulas, at a place in a stencil.

Each comparison counts as a truth of its own, until something that it reads is written. Flags, and
variables that are only ever set to constants, are seen through. Those on `K` are sets of levels.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from stencil_backends.compiler.level_sets import ALL, edges, outcomes
from stencil_backends.compiler.logic import ALWAYS, NEVER, Formula, Logic
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound

_MOST_CASES = 256
"""Of earlier assignments, into which one comparison is split."""
_MIRRORED = {">": "<", ">=": "<="}


class _Assigned(NamedTuple):
    """How a version of a variable came about. Its expressions read versions too."""

    path: Formula
    then: ir.Expr
    otherwise: ir.Expr


class _Perhaps(NamedTuple):
    """A version in which each element is as it was `before`, or is one of some constants."""

    before: str
    constants: tuple[ir.Expr, ...]


class Truths:
    def __init__(self, logic: Logic, bounds: Iterable[Bound]) -> None:
        """The level is told apart at these `bounds`, as in a box of many levels."""
        self._logic, self._serials = logic, itertools.count(1)
        self.versions: dict[str, str] = {}
        """For reads at the point itself."""
        self._elsewhere: dict[str, int] = {}
        """For all other reads."""
        self._history: dict[str, _Assigned | _Perhaps] = {}
        self._cases = 0
        self._from = {BOTTOM: (above := ALWAYS)}
        """Whether the level is at or above a bound."""
        for bound in sorted(b for b in set(bounds) if BOTTOM < b < TOP):
            above = self._from[bound] = logic.both(above, logic.atom(bound))
        self._from[TOP] = NEVER
        self.segments = list(itertools.pairwise(self._from))
        self.lacking: set[Bound] = set()
        """Further bounds, at which conditions on `K` have turned out to change."""

    def between(self, start: Bound, stop: Bound) -> Formula:
        low, high = (self._from.get(b, NEVER if b.from_end else ALWAYS) for b in (start, stop))
        return self._logic.unless(low, high)

    def assign(self, statement: ir.Assign, path: Formula) -> None:
        target, value = statement.target, statement.value
        if target.is_moved or target.index:
            self.may_have_run([statement])
            return
        is_telling = isinstance(value, ir.Literal) or target.dtype == "bool"
        is_telling |= ir.is_uniform(value) and ir.has_level(value)
        before, told = self.now(target), self.now(value) if is_telling else None
        self.forget_elsewhere([target.name])
        after = self.versions[target.name] = f"{target.name}@{next(self._serials)}"
        self._history[after] = _Assigned(path, told or replace(target, name=f"{after}!"), before)

    def may_have_run(self, statements: Iterable[ir.Assign]) -> None:
        """Any number of times."""
        later = self.later(self.versions, statements)
        self.forget_elsewhere(later)
        self.versions = self.versions | later

    def later(self, versions: dict[str, str], statements: Iterable[ir.Assign]) -> dict[str, str]:
        """New versions of what the statements assign."""
        values: dict[str, dict[ir.Expr, None]] = {}
        for statement in statements:
            values.setdefault(statement.target.name, {})[statement.value] = None
        later = {name: f"{name}@{next(self._serials)}" for name in values}
        for name, own in values.items():
            if all(isinstance(value, ir.Literal) for value in own):
                self._history[later[name]] = _Perhaps(versions.get(name, name), tuple(own))
        return later

    def forget_elsewhere(self, names: Iterable[str]) -> None:
        self._elsewhere |= {name: next(self._serials) for name in names}

    def now(self, expr: ir.Expr, versions: dict[str, str] | None = None) -> ir.Expr:
        known = self.versions if versions is None else versions

        def version(ref: ir.Ref) -> ir.Ref:
            if ref.is_moved:
                return replace(ref, name=f"{ref.name}~{self._elsewhere.get(ref.name, 0)}")
            return replace(ref, name=known.get(ref.name, ref.name))

        return ir.map_refs(expr, version)

    def of(self, condition: ir.Expr, versions: dict[str, str] | None = None) -> Formula:
        self._cases = _MOST_CASES
        return self._formula(self.now(condition, versions))

    def implied(
        self, condition: ir.Expr, holds: bool, part: Callable[[ir.Expr], Formula | None]
    ) -> Formula:
        """What follows from `condition`, or its negation, for the parts that `part` knows."""
        logic = self._logic
        match condition:
            case ir.Call("not", (one,)):
                return self.implied(one, not holds, part)
            case ir.Call("and" | "or" as op, sides):
                join = logic.both if holds == (op == "and") else logic.either
                return join(*[self.implied(side, holds, part) for side in sides])
        if (formula := part(condition)) is None:
            return ALWAYS
        return formula if holds else logic.unless(ALWAYS, formula)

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
        if ir.is_uniform(expr):
            return self._uniform(expr)
        ref = next((ref for ref in ir.refs(expr) if ref.name in self._history), None)
        self._cases -= 1
        if ref is None or self._cases < 0:
            return self._atom(expr)
        history = self._history[ref.name]
        if isinstance(history, _Perhaps):
            result = self._formula(_with(expr, ref, replace(ref, name=history.before)))
            for constant in history.constants:
                case = self._formula(_with(expr, ref, constant))
                result = logic.choice(logic.atom((ref, constant)), case, result)
            return result
        then = self._formula(_with(expr, ref, history.then))
        if history.path == ALWAYS:
            return then
        return logic.choice(history.path, then, self._formula(_with(expr, ref, history.otherwise)))

    def _uniform(self, expr: ir.Expr) -> Formula:
        logic = self._logic
        if all(isinstance(node, ir.Literal | ir.Call) for node in ir.walk(expr)):
            from stencil_backends.compiler.constants import value_of  # and with it NumPy

            if (value := value_of(expr)) is not None:
                return ALWAYS if value else NEVER
        result, (true, false) = self._atom(expr), outcomes(expr, {})
        self.lacking |= {Bound(False, k) for k in (*edges(true), *edges(false))} - self._from.keys()
        high = max(true.bit_length(), false.bit_length())
        for start, stop in self.segments if (true, false) != (ALL, ALL) else ():
            levels = ALL << (high if start.from_end else start.offset)
            levels &= ALL if stop.from_end else (1 << stop.offset) - 1
            if not (true & levels and false & levels):
                known = ALWAYS if true & levels else NEVER
                result = logic.choice(self.between(start, stop), known, result)
        return result

    def _atom(self, expr: ir.Expr) -> Formula:
        """Of two integers, one is less, or the other is, or they are equal. Floats may be NaN."""
        logic = self._logic
        match expr:
            case ir.Call("<" | "<=" | "==" as op, (a, b)) if a.dtype.startswith("int"):
                low, high = sorted((a, b), key=repr)
                less = logic.atom(("<", low, high))
                more = logic.unless(logic.atom(("<", high, low)), less)
                less, more = (less, more) if low is a else (more, less)
                if op == "<":
                    return less
                return logic.unless(ALWAYS, more if op == "<=" else logic.either(less, more))
        return logic.atom(expr)


def _with(expr: ir.Expr, old: ir.Ref, new: ir.Expr) -> ir.Expr:
    return ir.map_refs(expr, lambda ref: new if ref == old else ref)
