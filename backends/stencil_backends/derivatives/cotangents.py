"""The sections of a system, run backwards, and what each variable receives from them.

FORWARD[1:8]:                      PARALLEL[8:9]:  c = 0
    s = s[0, 0, -1] * a      ->    BACKWARD[1:8]:  ∂s = c[0, 0, 1] + (what later sections gave)
                                                   c = times(∂s, a)
"""

from collections import defaultdict
from collections.abc import Iterable

from stencil_backends.compiler.types import cast, typed_call
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import Span
from stencil_backends.contract.zones import hull
from stencil_backends.derivatives import slopes
from stencil_backends.derivatives.equations import (
    Component,
    Piece,
    Section,
    System,
    component_of,
    definitions,
    holds,
    meet,
    runs,
    shifted,
    without,
)
from stencil_backends.derivatives.reversal import Reversal, Setting
from stencil_backends.derivatives.slopes import Leaf
from stencil_backends.derivatives.writing import Block, assigning


class Cotangents:
    def __init__(self, system: System, active: set[str]) -> None:
        self._system, self._active = system, active
        self.blocks: list[Block] = []
        self.terms: dict[Component, list[Piece]] = defaultdict(list)
        """They add up to a cotangent. For a variable without K, each lies on a single level."""
        self._scattered: dict[tuple[Component, int, int], ir.Ref] = {}

    def assign(self, levels: Span, target: ir.Ref, value: ir.Expr) -> None:
        self.blocks.append(assigning(self._system, levels, target, value))

    def give(self, leaf: ir.Expr, levels: Span, value: ir.Expr) -> None:
        """`leaf` was read on these levels, and receives `value` from each."""
        if not isinstance(leaf, Leaf) or leaf.name not in self._active:
            return
        i, j, k = leaf.offset if isinstance(leaf, ir.Ref) else ir.CENTRE
        terms = self.terms[component_of(leaf) if isinstance(leaf, ir.Ref) else (leaf.name, ())]
        if self._system.has_levels(leaf.name):
            if own := meet(shifted(levels, k), self._system.levels[leaf.name]):
                terms.append(Piece(own, self._system.moved(value, (-i, -j, -k))))
            return
        if levels[1] - levels[0] > 1:
            value, levels = self._summed(value, levels), (levels[1] - 1, levels[1])
        terms.append(Piece(levels, self._system.moved(value, (-i, -j, 0))))

    def on(self, component: Component, levels: Span) -> list[ir.Expr]:
        """The terms that span these levels."""
        terms = self.terms[component]
        if self._system.has_levels(component[0]):
            return [value for own, value in terms if holds(own, levels)]
        return [self._system.moved(value, (0, 0, own[0] - levels[0])) for own, value in terms]

    def undo(self, section: Section) -> None:
        order, levels, steps = section
        targets = {target.name: target for target, _ in definitions(steps)}
        if not any(self.terms.get((name, ())) for name in targets):
            return
        values = (value for _, value in definitions(steps))
        leaves = (leaf for value in values for leaf in slopes.sloped_leaves(value))
        reads = [
            n for n in dict.fromkeys(leaves) if isinstance(n, ir.Ref) and n.name in self._active
        ]
        computed = [self._collector(ref) for ref in reads if ref.level is not None]
        behind = (r for r in reads if r.name in targets and r.offset[2] and r.level is None)
        carries: dict[Leaf, ir.Ref] = {ref: self._carry(ref, levels) for ref in behind}
        reversal = Reversal(Setting(self._system, self._active, self._collector))
        replayed, copies = reversal.copy(steps)
        for name, target in targets.items():
            for term in self._gathered(target, levels):
                reversal.give(copies[name], term)
        reversal.run(replayed)
        received = dict(reversal.left_over())
        for ref, carry in carries.items():
            value = received.pop(ref, slopes.zero(carry.dtype))
            reversal.body.append(ir.Assign(carry, value, Site()))
        keep = reversal.name if order or computed else reversal.movable
        named = [(leaf, keep(value)) for leaf, value in received.items()]
        self.blocks.append(Block(ir.Order(-order or bool(computed)), levels, reversal.body))
        for leaf, value in named:
            self.give(leaf, levels, value)

    def _gathered(self, target: ir.Ref, levels: Span) -> Iterable[ir.Expr]:
        """Terms that span only some of these levels are joined in a temporary."""
        component = target.name, ()
        terms = self.terms.get(component, ())
        partial = [t for t in terms if meet(t.levels, levels) and not holds(t.levels, levels)]
        if not partial or not self._system.has_levels(target.name):
            return self.on(component, levels)
        joined = self._system.new(target.dtype)
        for run in runs(levels, (term.levels for term in partial)):
            own = (value for span, value in partial if holds(span, run))
            self.assign(run, joined, slopes.total(own, target.dtype))
        return [*self.on(component, levels), joined]

    def _carry(self, ref: ir.Ref, levels: Span) -> ir.Ref:
        """For a sweep's read of its own earlier result."""
        carry = self._system.new(ref.dtype, "carry")
        whole = hull([levels, shifted(levels, -ref.offset[2])])
        for outside in without(whole, levels):
            self.assign(outside, carry, slopes.zero(ref.dtype))
        self.give(ref, whole, carry)
        return carry

    def _collector(self, ref: ir.Ref) -> ir.Ref:
        """A column adds to it in turn. It is gathered like a read at a fixed level."""
        key = component_of(ref), *ref.offset[:2]
        if key not in self._scattered:
            own = self._scattered[key] = self._system.new(ref.dtype, "scattered")
            self.assign(levels := self._system.levels[ref.name], own, slopes.zero(ref.dtype))
            self.give(ref, levels, own)
        return self._scattered[key]

    def _summed(self, value: ir.Expr, levels: Span) -> ir.Ref:
        """Over these levels, in the direction of the block before, whose pass it can then share."""
        order = self.blocks[-1].order or ir.Order.FORWARD
        first = levels[0] if order > 0 else levels[1] - 1
        total = self._system.new("float64", "column", "IJ")
        add = ir.Assign(total, typed_call("+", total, cast(value, "float64")), Site())
        self.assign((first, first + 1), total, slopes.zero("float64"))
        self.blocks.append(Block(order, levels, [add]))
        return total
