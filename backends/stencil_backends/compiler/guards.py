"""Mark each read with the levels on which conditions on `K` let it matter.

    d = a - a[0, 0, -1]                  d = a - a[0, 0, -1]         both from level 1
    out = d if K > 0 else b      ->      out = d if K > 0 else b     b on level 0

Calls are checked on those levels alone. A kernel may still evaluate the read on others.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from stencil_backends.compiler.level_sets import ALL, Flag, flag, outcomes, shifted, span_of, within
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound

Body = tuple[ir.Statement, ...]
Ends = tuple[Bound | ir.Expr, Bound | ir.Expr]


def guard_reads(stencil: ir.Stencil) -> ir.Stencil:
    """For typed IR. Each statement keeps its place."""
    every = (each for block in stencil.blocks for each in ir.statements(block.body))
    if not any(ir.has_level(expr) for each in every for expr in ir.inputs(each)):
        return stencil
    guarder = _Guarder(stencil)
    blocks = [guarder.block(block) for block in reversed(stencil.blocks)]
    return replace(stencil, blocks=tuple(reversed(blocks)))


class _Guarder:
    """Goes from the last statement to the first."""

    def __init__(self, stencil: ir.Stencil) -> None:
        self.flags = _flags(stencil)
        self.with_levels = {
            v.name for v in (*stencil.fields, *stencil.temporaries) if "K" in v.axes
        }
        targets = (target for block in stencil.blocks for target in ir.targets(block.body))
        self.plain = {t.name for t in stencil.temporaries} & self.with_levels
        self.plain -= {ref.name for ref in targets if ref.leaves_level or ir.is_computed(ref)}
        self.needs: dict[str, int] = defaultdict(int)
        self.narrowed: set[str] = set()
        """What is read under a condition on K. Intervals alone narrow nothing."""
        self.loops = 0

    def block(self, block: ir.Block) -> ir.Block:
        across = {ref.name for ref in ir.all_refs(block.body) if ref.leaves_level}
        self.followed = self.plain - across
        """The temporaries whose readers all come after the statement that assigns them."""
        self.levels = within(block)
        return replace(block, body=self.body(block.body, ALL)[0])

    def body(self, body: Body, reached: int) -> tuple[Body, int]:
        """The new body, and the levels on which any of it matters."""
        result, matters = [], 0
        for statement in reversed(body):
            statement, own = self.statement(statement, reached)
            result.append(statement)
            matters |= own
        return tuple(reversed(result)), matters

    def statement(self, statement: ir.Statement, reached: int) -> tuple[ir.Statement, int]:
        match statement:
            case ir.Assign(target, value, site):
                name = target.name
                if name in self.followed and name in self.narrowed and not self.loops:
                    reached &= self.needs[name] if self.levels & ~self.needs[name] else ALL
                target = ir.map_indices(target, lambda index: self.expr(index, reached))
                return ir.Assign(target, self.expr(value, reached), site), reached
            case ir.If(condition, then, otherwise, site):
                true, false = outcomes(condition, self.flags)
                otherwise, one = self.body(otherwise, reached & false)
                then, other = self.body(then, reached & true)
                matters = one | other
                return ir.If(self.expr(condition, matters), then, otherwise, site), matters
            case ir.While(condition, repeated, site):
                self.loops += 1
                repeated, _ = self.body(repeated, reached & outcomes(condition, self.flags).true)
                self.loops -= 1
                return ir.While(self.expr(condition, reached), repeated, site), reached
        inside, matters = self.body(statement.body, reached)
        return replace(statement, body=inside), matters

    def expr(self, expr: ir.Expr, matters: int) -> ir.Expr:
        match expr:
            case ir.Call("select", (test, then, otherwise)):
                true, false = outcomes(test, self.flags)
                levels = [matters, matters & true, matters & false]
                return replace(expr, args=tuple(map(self.expr, (test, then, otherwise), levels)))
            case ir.Call("and" | "or" as op, (one, other), dtype):
                levels = [matters, matters & outcomes(one, self.flags)[op == "or"]]
                if dtype == "bool" and levels[1] == matters:  # as in `a[0, 0, -1] > 0 and K > 0`
                    levels[0] &= outcomes(other, self.flags)[op == "or"]
                return replace(expr, args=tuple(map(self.expr, (one, other), levels)))
        expr = ir.map_operands(expr, lambda operand: self.expr(operand, matters))
        if not isinstance(expr, ir.Ref):
            return expr
        if own := matters & self.levels:
            self.needs[expr.name] |= shifted(own, expr.offset[2]) if expr.level is None else ALL
        self.narrowed.update([expr.name] * (matters != ALL))
        is_guarded = expr.name in self.with_levels and matters != ALL
        return replace(expr, guard=span_of(matters)) if is_guarded else expr


def _flags(stencil: ir.Stencil) -> dict[str, Flag]:
    """The temporaries that are assigned once, before all their reads and wherever those are."""
    writes = Counter(target.name for block in stencil.blocks for target in ir.targets(block.body))
    plain = (t.name for t in stencil.temporaries if "K" in t.axes and not t.data_dims)
    once = {name for name in plain if writes[name] == 1}
    values: dict[str, ir.Expr] = {}
    unsure: set[str] = set()

    def visit(body: Body, assigned: set[str]) -> list[str]:
        own = []
        for statement in body:
            refs = ir.refs(*ir.inputs(statement))
            unsure.update(ref.name for ref in refs if ref.name not in assigned or ref.is_moved)
            if not isinstance(statement, ir.Assign):
                for inner in (statement.body, getattr(statement, "otherwise", ())):
                    assigned.difference_update(visit(inner, assigned))
            elif (name := statement.target.name) in once and not statement.target.is_moved:
                values[name] = statement.value
                assigned.add(name)
                own.append(name)
        return own

    earlier: dict[Ends, list[str]] = defaultdict(list)
    for block in stencil.blocks:
        around = (ends for ends in earlier if _holds(ends, block, stencil.min_levels))
        assigned = {name for ends in around for name in earlier[ends]}
        earlier[block.start, block.stop] += visit(block.body, assigned)
    flags: dict[str, Flag] = {}
    for name, value in values.items():
        if name not in unsure:
            flags[name] = flag(value, flags)
    return flags


def _holds(ends: Ends, block: ir.Block, min_levels: int) -> bool:
    """Whether an interval has all the levels of `block`, in any box."""

    def in_order(low: Bound | ir.Expr, high: Bound | ir.Expr) -> bool:
        if low == BOTTOM or high == TOP:
            return True
        if not isinstance(low, Bound) or not isinstance(high, Bound):
            return False
        return low <= high and low.within((0, min_levels)) <= high.within((0, min_levels))

    return in_order(ends[0], block.start) and in_order(block.stop, ends[1])
