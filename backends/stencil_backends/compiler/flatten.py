"""Turn branches into masks.

    if a > 0:            m = a > 0
        t = a * a        t = a * a          (no mask: nothing else reads t)
        out = t     ->   out = t            (no mask: the other branch overwrites it)
    else:                out = 0  where not m
        out = 0

A mask is kept only where points that are not on its branch still need the target's old value.
That is a question of liveness, so each block is walked backwards.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.compiler.cost import calls_library, cost
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import Bound, Region

# A branch that costs more is worth a test of whether any point of a row takes it.
_COSTLY_UNIFORM, _COSTLY = 12, 60
_MOST_TESTS = 12
"""Each stage repeats the tests around it, so a long `elif` chain would take quadratic code."""


class _Live(NamedTuple):
    """Bit sets of the variables whose present values will be read."""

    here: int
    """By the point itself."""
    nearby: int
    """By its horizontal neighbours, whichever branch those take."""

    def union(self, other: "_Live") -> "_Live":
        return _Live(self.here | other.here, self.nearby | other.nearby)


@dataclass(frozen=True)
class _Path:
    """The way to a statement."""

    mask: ir.Expr | None = None
    regions: tuple[Region, ...] = ()
    when: tuple[ir.Expr, ...] = ()
    kept: int = 0
    """The variables that points off this path still need."""
    uniform: bool = True
    in_loop: bool = False


def flatten(stencil: ir.Stencil) -> tuple[flat.Flat, frozenset[str]]:
    """The flat stencil, and the temporaries that carry values between sections or levels."""
    flattener = _Flattener(stencil)
    shared = {name for block in stencil.blocks for name in flattener.shared_by(block)}
    sections = tuple(flattener.section(block, shared) for block in stencil.blocks)
    temporaries = (*stencil.temporaries, *flattener.masks)
    result = flat.Flat(stencil.name, stencil.fields, stencil.scalars, temporaries, sections)
    return result, frozenset(shared)


def _both(path: _Path, condition: ir.Expr) -> ir.Expr:
    return condition if path.mask is None else ir.Call("and", (path.mask, condition), "bool")


def _branch_cost(body: tuple[ir.Statement, ...]) -> int:
    """The cost of `body`, counted only as far as it matters."""
    total = 0
    for statement in ir.statements(body):
        total += _COSTLY if isinstance(statement, ir.While) else cost(*ir.expressions(statement))
        if total > _COSTLY:
            break
    return total


class _Flattener:
    def __init__(self, stencil: ir.Stencil) -> None:
        self.fields = {field.name for field in stencil.fields}
        self.skips = stencil.skips
        self.masks: list[ir.Variable] = []
        self.bits: dict[str, int] = {}
        self.steps: list[flat.Step] | None = None
        """The steps so far, last first. `None` while only liveness is wanted."""

    def shared_by(self, block: ir.Block) -> set[str]:
        """The variables that `block` reads without having written them on the same level."""
        self.bits, self.steps = {}, None
        live = self.body(block.body, _Live(0, 0), _Path())
        exposed = live.here | live.nearby
        return {name for name, bit in self.bits.items() if exposed >> bit & 1} | {
            ref.name for ref in ir.all_refs(block.body) if ref.leaves_level or ref.index
        }

    def section(self, block: ir.Block, shared: set[str]) -> flat.Section:
        assert isinstance(block.start, Bound) and isinstance(block.stop, Bound)
        self.bits, self.steps = {}, []
        needed = 0
        for target in ir.targets(block.body):
            if target.name in shared or target.name in self.fields:
                needed |= self.bit(target.name)
        self.body(block.body, _Live(needed, 0), _Path())
        interval = flat.Interval(block.start, block.stop, block.clipped)
        return flat.Section(block.order, interval, tuple(reversed(self.steps)))

    def bit(self, name: str) -> int:
        return 1 << self.bits.setdefault(name, len(self.bits))

    def read(self, live: _Live, *exprs: ir.Expr) -> _Live:
        here, nearby = live
        for ref in ir.refs(*exprs):
            if ref.offset[2] and ref.level is None:
                continue
            if ref.leaves_column:
                nearby |= self.bit(ref.name)
            else:
                here |= self.bit(ref.name)
        return _Live(here, nearby)

    def body(self, body: tuple[ir.Statement, ...], live: _Live, path: _Path) -> _Live:
        for statement in reversed(body):
            match statement:
                case ir.Assign():
                    live = self.assign(statement, live, path)
                case ir.If():
                    live = self.branch(statement, live, path)
                case ir.While():
                    live = self.loop(statement, live, path)
                case ir.Horizontal(region, inside):
                    regions, kept = (*path.regions, region), path.kept | live.here
                    within = replace(path, regions=regions, kept=kept, uniform=False)
                    live = live.union(self.body(inside, live, within))
        return live

    def assign(self, statement: ir.Assign, live: _Live, path: _Path) -> _Live:
        target, value, mask = statement.target, statement.value, path.mask
        fresh = False
        if not target.leaves_level and not target.index:
            bit = self.bit(target.name)
            live = _Live(live.here & ~bit, live.nearby & ~bit if path.uniform else live.nearby)
            fresh = not bit & (path.kept | live.nearby)
        if self.steps is not None:
            if fresh and mask is not None:
                if calls_library(value):
                    unused = ir.Literal(0, value.dtype)
                    value = ir.Call("select", (mask, value, unused), value.dtype)
                mask = None
            op = flat.Op(target, value, statement.site, mask, path.regions, path.when, fresh)
            self.steps.append(op)
        return self.read(live, statement.value, *ir.operands(target))

    def branch(self, statement: ir.If, live: _Live, path: _Path) -> _Live:
        condition = statement.condition
        uniform = ir.is_uniform(condition)
        test = condition if uniform else self.new_mask()

        def side(body: tuple[ir.Statement, ...], taken: ir.Expr, kept: int) -> _Live:
            # A mask of its own keeps nested conditions from growing with their depth.
            needs_name = not uniform and path.mask is not None and bool(body)
            mask = self.new_mask() if needs_name else _both(path, taken)
            when = path.when
            may_test = self.skips and not path.in_loop and len(when) < _MOST_TESTS
            if may_test and _branch_cost(body) > (_COSTLY_UNIFORM if uniform else _COSTLY):
                when = (*when, taken if uniform else mask)
            alike = path.uniform and uniform
            inner = replace(path, mask=mask, when=when, kept=path.kept | kept, uniform=alike)
            needed = self.body(body, live, inner)
            if needs_name:
                self.set_mask(mask, _both(path, taken), path, statement.site)
            return needed

        negated = ir.Call("not", (test,), "bool")
        otherwise = side(statement.otherwise, negated, live.here | live.nearby)
        then = side(statement.body, test, otherwise.here | otherwise.nearby)
        if not uniform:
            self.set_mask(test, condition, path, statement.site)
        return self.read(then.union(otherwise), condition)

    def loop(self, statement: ir.While, live: _Live, path: _Path) -> _Live:
        outer, self.steps = self.steps, None
        inner = replace(path, when=(), kept=path.kept | live.here, uniform=False, in_loop=True)
        head = self.read(live, statement.condition)
        head = head.union(self.body(statement.body, head, inner))
        if outer is not None:
            self.steps = []
            active = self.new_mask()
            inner = replace(inner, mask=active)
            self.set_mask(active, _both(inner, statement.condition), inner, statement.site)
            self.body(statement.body, head, inner)
            body = tuple(reversed(self.steps))
            self.steps = outer
            outer.append(flat.Loop(active, body, statement.site, path.regions, path.when))
            self.set_mask(active, _both(path, statement.condition), path, statement.site)
        return head

    def new_mask(self) -> ir.Ref:
        mask = ir.Ref(f"#mask{len(self.masks)}", dtype="bool")
        if self.steps is not None:
            self.masks.append(ir.Variable(mask.name, "bool"))
        return mask

    def set_mask(self, mask: ir.Expr, value: ir.Expr, path: _Path, site: Site) -> None:
        assert isinstance(mask, ir.Ref)
        if self.steps is not None:
            self.steps.append(flat.Op(mask, value, site, None, path.regions, path.when, True))
