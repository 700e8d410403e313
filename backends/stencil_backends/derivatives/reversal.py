"""The steps of one level, computed again and then run backwards.

    t = a * a                    t = a * a
    out = t[1, 0, 0] * b    ->   c = times(∂out, b)       b receives times(∂out, t[1, 0, 0])
                                 ∂t = c[-1, 0, 0]         a receives times(∂t, a), twice

What a neighbour receives is computed where it was read, and is *gathered* from there.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencil_backends.compiler.types import typed_call
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
from stencil_backends.derivatives import slopes
from stencil_backends.derivatives.equations import (
    Equation,
    Iteration,
    Step,
    System,
    definitions,
    map_step,
)
from stencil_backends.derivatives.history import integer
from stencil_backends.derivatives.slopes import Leaf
from stencil_backends.derivatives.sums import simplified, terms_of
from stencil_backends.derivatives.writing import Body, assignments_of, loop_of, within

_MOST_TERMS = 8
"""A longer sum gets a name, so that a stage can end there."""
_MOST_KEPT, _MOST_REPEATED = 2, 2


class Setting(NamedTuple):
    system: System
    active: set[str]
    """It gains the names of copies."""
    scattered: Callable[[ir.Ref], ir.Ref]
    """For a read at a computed level, the temporary that collects what it receives."""


class Reversal:
    def __init__(self, setting: Setting) -> None:
        self._setting, self._system = setting, setting.system
        self.body: Body = []
        self._received: dict[str, dict[Leaf, list[ir.Expr]]] = {}
        self._site = Site()

    def copy(self, steps: Sequence[Step]) -> tuple[list[Step], dict[str, ir.Ref]]:
        """The same steps under new names, and these by the old. Other levels keep the old."""
        copies: dict[str, ir.Ref] = {}
        for target, _ in definitions(steps):
            if target.name not in copies:
                copies[target.name] = self._system.like(target)
        self._setting.active.update(copies[name].name for name in self._setting.active & {*copies})

        def renamed(ref: ir.Ref) -> ir.Ref:
            is_own = ref.name in copies and not ref.leaves_level
            return replace(ref, name=copies[ref.name].name) if is_own else ref

        return [map_step(step, renamed) for step in steps], copies

    def run(self, steps: Sequence[Step]) -> None:
        """Their targets have been given what they receive from elsewhere."""
        for undo in reversed([self._replay(step) for step in steps]):
            undo()

    def give(self, leaf: ir.Expr, value: ir.Expr) -> None:
        if not self._is_active(leaf) or value == slopes.zero(value.dtype):
            return
        assert isinstance(leaf, Leaf)
        terms = self._received.setdefault(leaf.name, {}).setdefault(leaf, [])
        terms.append(value)
        if len(terms) == _MOST_TERMS:
            terms[:] = [self.name(slopes.total(terms, leaf.dtype))]

    def left_over(self) -> list[tuple[Leaf, ir.Expr]]:
        """What the leaves that these steps do not define have received."""
        received = [pair for own in self._received.values() for pair in own.items()]
        return [(leaf, simplified(slopes.total(terms, leaf.dtype))) for leaf, terms in received]

    def name(self, value: ir.Expr) -> ir.Expr:
        return self._assign(self.body, simplified(value)) if isinstance(value, ir.Call) else value

    def movable(self, value: ir.Expr) -> ir.Expr:
        """To be gathered. It gets a name unless few temporaries would have to be kept for it."""
        kept = {ref.name for ref in ir.refs(value)} - self._system.fields
        return value if len(kept) <= _MOST_KEPT else self.name(value)

    def _shared(self, body: Body, value: ir.Expr) -> ir.Expr:
        """To be used several times."""
        terms = terms_of(value := simplified(value))
        is_short = len(terms) <= _MOST_REPEATED and all(isinstance(t, ir.Ref) for t, _ in terms)
        return value if is_short else self._assign(body, value)

    def _assign(self, body: Body, value: ir.Expr) -> ir.Ref:
        target = self._system.new(value.dtype)
        body.append(ir.Assign(target, value, self._site))
        return target

    def _is_active(self, leaf: ir.Expr) -> bool:
        return isinstance(leaf, Leaf) and leaf.name in self._setting.active

    def _cotangent(self, target: ir.Ref) -> ir.Expr:
        terms = []
        for leaf, own in self._received.pop(target.name, {}).items():
            assert isinstance(leaf, ir.Ref)
            i, j, _ = leaf.offset
            value = slopes.total(own, leaf.dtype)
            terms.append(self._system.moved(self.movable(value), (-i, -j, 0)) if i or j else value)
        return self._shared(self.body, slopes.total(terms, target.dtype))

    def _replay(self, step: Step) -> Callable[[], None]:
        """Returns what undoes it."""
        self._site = step.site
        if isinstance(step, Iteration):
            passes = self._system.new("int64", "passes")
            self.body += loop_of(step, passes)
            return lambda: self._undo_loop(step, passes)
        parts: Body = []
        active = self._setting.active
        value, linear = slopes.linearised(step.value, active, lambda v: self._assign(parts, v))
        self.body += assignments_of(step._replace(value=value), parts)
        return lambda: self._undo(step, linear)

    def _undo(self, equation: Equation, linear: slopes.Linear | None) -> None:
        target, _, self._site, regions, otherwise = equation
        if isinstance(cotangent := self._cotangent(target), ir.Literal):
            return
        inside: Body = []
        given: list[tuple[ir.Expr, ir.Expr]] = []
        shares = (
            slopes.backwards(linear, cotangent, lambda v: self._shared(inside, v)) if linear else ()
        )
        for leaf, share in shares:
            if isinstance(leaf, ir.Ref) and leaf.level is not None:
                into = replace(self._setting.scattered(leaf), level=leaf.level, absolute=True)
                inside.append(ir.Assign(into, typed_call("+", into, share), self._site))
            elif regions:
                given.append((leaf, own := self._assign(self.body, slopes.zero(share.dtype))))
                inside.append(ir.Assign(own, share, self._site))
            else:
                given.append((leaf, share))
        if otherwise is not None and self._is_active(otherwise):
            given.append((otherwise, own := self._assign(self.body, cotangent)))
            inside.append(ir.Assign(own, slopes.zero(own.dtype), self._site))
        self.body += within(regions, inside, self._site)
        for pair in given:
            self.give(*pair)

    def _undo_loop(self, loop: Iteration, left: ir.Ref) -> None:
        """Before each pass is undone, those before it are made again."""
        site = self._site = loop.site
        varying = [n for n, state in enumerate(loop.states) if self._is_active(state)]
        at_end = [self._cotangent(loop.states[n]) for n in varying]
        if all(isinstance(each, ir.Literal) for each in at_end):
            return
        carried = [self._assign(self.body, each) for each in at_end]
        inner = Reversal(self._setting)
        [earlier], _ = inner.copy([loop])
        assert isinstance(earlier, Iteration)
        inner.body.append(ir.Assign(left, typed_call("-", left, integer(1)), site))
        count = self._system.new("int64", "passes")
        inner.body += loop_of(earlier._replace(regions=()), count, left)
        last, copies = inner.copy(earlier.body)
        for n, cotangent in zip(varying, carried, strict=True):
            if isinstance(leaving := earlier.leaving[n], ir.Ref):
                inner.give(copies.get(leaving.name, leaving), cotangent)
        inner.run(last)
        # All are computed before any of `carried` changes.
        new = [inner._assign(inner.body, inner._cotangent(earlier.states[n])) for n in varying]
        sums = []
        for leaf, share in inner.left_over():
            sums.append((leaf, own := self._assign(self.body, slopes.zero(leaf.dtype))))
            inner.body.append(ir.Assign(own, typed_call("+", own, share), site))
        inner.body += map(ir.Assign, carried, new, [site] * len(new))
        undoing = ir.While(typed_call(">", left, integer(0)), tuple(inner.body), site)
        self.body += within(loop.regions, [undoing], site)
        for pair in [*sums, *zip((loop.entering[n] for n in varying), carried, strict=True)]:
            self.give(*pair)
