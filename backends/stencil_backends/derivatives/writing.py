"""From equations back to statements, and from blocks on any levels to a stencil."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from stencil_backends.compiler.types import cast, typed_call
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site
from stencil_backends.contract.geometry import Bound, Box, Region, Span, Triple
from stencil_backends.contract.zones import Extent, hull
from stencil_backends.derivatives.equations import Equation, Iteration, Step, System
from stencil_backends.derivatives.history import integer
from stencil_backends.derivatives.slopes import zero

Body = list[ir.Statement]


class Block(NamedTuple):
    order: ir.Order
    levels: Span
    """Counted from the bottom of the original box."""
    body: Sequence[ir.Statement]


class Grown(NamedTuple):
    """A stencil that runs on more points than the one that it was made from."""

    stencil: ir.Stencil
    extent: Extent
    levels: Span

    def box(self, original: Box, origins: Iterable[tuple[str, str, Triple]]) -> Box:
        """Each field comes with its axes, and with its index of the original's first point."""
        (ni, nj, _), (i_low, i_high, j_low, j_high) = original.domain, self.extent
        first = i_low, j_low, self.levels[0]

        def moved(axes: str, origin: Triple) -> Triple:
            i, j, k = ((origin[n] + first[n]) * (axis in axes) for n, axis in enumerate("IJK"))
            return i, j, k

        domain = ni + i_high - i_low, nj + j_high - j_low, self.levels[1] - self.levels[0]
        frame = (-i_low, ni - i_low), (-j_low, nj - j_low)
        return Box(domain, tuple((name, moved(axes, at)) for name, axes, at in origins), frame)


def assigning(system: System, levels: Span, target: ir.Ref, value: ir.Expr) -> Block:
    """Only a sweep may write a variable without K."""
    order = ir.Order.PARALLEL if system.has_levels(target.name) else ir.Order.FORWARD
    return Block(order, levels, [ir.Assign(target, value, Site())])


def within(regions: Sequence[Region], body: Sequence[ir.Statement], site: Site) -> Body:
    for region in reversed(regions) if body else ():
        body = [ir.Horizontal(region, tuple(body), site)]
    return list(body)


def statements_of(steps: Iterable[Step]) -> Body:
    body: Body = []
    for step in steps:
        body += loop_of(step) if isinstance(step, Iteration) else assignments_of(step, [])
    return body


def assignments_of(equation: Equation, parts: Body) -> Body:
    """`parts` compute what its value has names for."""
    target, value, site, regions, otherwise = equation
    outside = [ir.Assign(target, otherwise or zero(target.dtype), site)] if regions else []
    return [*outside, *within(regions, [*parts, ir.Assign(target, value, site)], site)]


def loop_of(loop: Iteration, count: ir.Ref | None = None, limit: ir.Ref | None = None) -> Body:
    """It may `count` its passes, and may stop at a `limit` of that in place of its own test."""

    def assigned(values: Sequence[ir.Expr]) -> Body:
        pairs = zip(loop.states, values, strict=True)
        return [ir.Assign(state, value, loop.site) for state, value in pairs]

    before, body = assigned(loop.entering), [*statements_of(loop.body), *assigned(loop.leaving)]
    if count is not None:
        before.append(ir.Assign(count, integer(0), loop.site))
        body.append(ir.Assign(count, typed_call("+", count, integer(1)), loop.site))
    test = typed_call("<", count, limit) if count and limit else loop.states[0]
    return [*before, *within(loop.regions, [ir.While(test, tuple(body), loop.site)], loop.site)]


def grown(outline: ir.Stencil, blocks: Sequence[Block], extent: Extent) -> Grown:
    """Its box has the levels of all `blocks`. `K` still counts from the original's bottom."""
    levels = hull(block.levels for block in blocks)
    below = -levels[0]

    def change(expr: ir.Expr) -> ir.Expr:
        expr = ir.map_operands(expr, change)
        if isinstance(expr, ir.Level):
            return cast(typed_call("-", ir.Level("int64"), integer(below)), expr.dtype)
        if not isinstance(expr, ir.Ref):
            return expr
        i, j, k = expr.offset
        guard = expr.guard and (expr.guard[0] + below, expr.guard[1] + below)
        return replace(expr, offset=(i, j, k + below * expr.absolute), guard=guard)

    def bound(level: int) -> Bound:
        return Bound(True, 0) if level == levels[1] else Bound(False, level + below)

    def raised(body: tuple[ir.Statement, ...]) -> tuple[ir.Statement, ...]:
        return ir.map_expressions(body, change) if below else body

    own = (
        ir.Block(order, bound(start), bound(stop), raised(tuple(body)), Site())
        for order, (start, stop), body in blocks
    )
    return Grown(replace(outline, blocks=tuple(own), complete=True), extent, levels)
