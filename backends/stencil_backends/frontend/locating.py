"""Work out where each variable of a located stencil lies, and make all offsets whole.

    flux = u * (h[-1/2, 0, 0] + h[1/2, 0, 0])            flux = u * (h[-1, 0, 0] + h)
    out = flux[1/2, 0, 0] - flux[-1/2, 0, 0]      ->     out = flux[1, 0, 0] - flux

A statement that writes a field is on the stencil's own points, and any other is where its target
is needed. Element `n` of a variable between those points lies at `n - 1/2`.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from stencil_backends.contract import ir
from stencil_backends.contract.errors import Site, SourceError
from stencil_backends.contract.geometry import Bound
from stencil_backends.frontend.output import HalfLevel
from stencil_backends.frontend.variation import variation

Body = tuple[ir.Statement, ...]


def locate(stencil: ir.Stencil) -> ir.Stencil:
    """Raises `SourceError` if a variable would have to lie in two places."""
    nodes = [node for block in stencil.blocks for node in _nodes(block)]
    varying = variation(stencil)
    axes = [_Axis(stencil, axis, nodes, varying) for axis in "IJK"]

    def whole(expr: ir.Expr, node: _Node) -> ir.Expr:
        expr = ir.map_operands(expr, lambda operand: whole(operand, node))
        if isinstance(expr, ir.Ref):
            i, j, k = (axis.index(expr, node) for axis in axes)
            return replace(expr, offset=(i, j, k))
        return ir.Level(expr.dtype) if isinstance(expr, ir.Level) else expr

    def rewritten(body: Body) -> Body:
        result: list[ir.Statement] = []
        for statement in body:
            node = next(in_order)
            statement = ir.map_bodies(statement, rewritten)
            if isinstance(statement, ir.Assign):
                target = whole(statement.target, node)
                assert isinstance(target, ir.Ref)
                statement = ir.Assign(target, whole(statement.value, node), statement.site)
            elif not isinstance(statement, ir.Horizontal):
                statement = replace(statement, condition=whole(statement.condition, node))
            result.append(statement)
        return tuple(result)

    in_order = iter(nodes)
    fields = (
        replace(field, staggered="".join(a.name for a in axes if a.is_between(field.name)))
        for field in stencil.fields
    )
    blocks = (replace(block, body=rewritten(block.body)) for block in stencil.blocks)
    return replace(stencil, fields=tuple(fields), blocks=tuple(blocks))


@dataclass(eq=False)
class _Node:
    statement: ir.Statement
    parent: "_Node | None"
    block: ir.Block

    @property
    def inputs(self) -> tuple[ir.Expr, ...]:
        own = ir.inputs(self.statement)
        bounds = () if self.parent else (self.block.start, self.block.stop)
        return (*own, *(bound for bound in bounds if not isinstance(bound, Bound)))


def _nodes(block: ir.Block) -> Iterator[_Node]:
    """In the order of the source."""
    pending = [_Node(statement, None, block) for statement in block.body[::-1]]
    while pending:
        yield (node := pending.pop())
        inner = (*getattr(node.statement, "body", ()), *getattr(node.statement, "otherwise", ()))
        pending += (_Node(statement, node, block) for statement in inner[::-1])


class _Need(NamedTuple):
    distance: float
    """From the point that the stencil computes."""
    site: Site
    verb: str = "read"

    @property
    def is_half(self) -> bool:
        return self.distance % 1 != 0


class _Axis:
    """Follows what is needed along one axis, from the fields that are written to those read."""

    def __init__(
        self, stencil: ir.Stencil, name: str, nodes: list[_Node], varying: dict[str, set[str]]
    ) -> None:
        self.name, self.number, self.varying = name, "IJK".index(name), varying
        self.variables = {each.name: each for each in (*stencil.fields, *stencil.temporaries)}
        self.fields = {field.name for field in stencil.fields}
        self.needs: dict[str, _Need] = {}
        self.halves: dict[_Node, set[bool]] = defaultdict(set)
        """Whether each statement is needed between the stencil's points, on them, or both."""
        self.writers: dict[str, list[_Node]] = defaultdict(list)
        self.pending: deque[tuple[_Node, float, str]] = deque()
        """Breadth first, so that a conflict is found where it starts, not in what follows."""
        for node in nodes:
            if isinstance(node.statement, ir.Assign):
                self.writers[node.statement.target.name].append(node)
                self.write(node, node.statement.target)
        while self.pending:
            self.visit(*self.pending.popleft())

    def is_between(self, name: str) -> bool:
        return name in self.needs and self.needs[name].is_half

    def index(self, ref: ir.Ref, node: _Node) -> int:
        """Any will do for a variable that does not vary, or in a statement that nothing needs."""
        offset: float = ref.offset[self.number]
        is_moved = offset % 1 != 0 or True in self.halves[node]
        if not self.has(ref.name) and is_moved:
            return 0
        return math.floor(offset + (self.is_between(ref.name) - (True in self.halves[node])) / 2)

    def has(self, name: str) -> bool:
        """Whether location applies to a variable."""
        return self.name in self.variables[name].axes and self.name in self.varying[name]

    def write(self, node: _Node, target: ir.Ref) -> None:
        site = node.statement.site
        if target.offset[self.number] % 1:
            message = "is assigned at a half offset. Assign it at the point, and read it there."
            raise SourceError(f"'{self.variables[target.name].shown}' {message}", site)
        if target.name in self.fields and self.has(target.name):
            self.needs[target.name] = _Need(0, site, "written")
        if target.name in self.fields or self.name not in self.variables[target.name].axes:
            self.pending.append((node, 0, target.name))

    def visit(self, node: _Node, distance: float, target: str) -> None:
        """`node` is needed at this distance, for the sake of `target`."""
        is_half, site = distance % 1 != 0, node.statement.site
        if is_half in self.halves[node]:
            return
        self.halves[node].add(is_half)
        if obstacle := self.obstacle(node, target, is_half):
            raise SourceError(
                f"'{self.variables[target].shown}' is needed at half offsets along {self.name}, "
                f"but {obstacle}",
                site,
            )
        if node.parent:
            self.pending.append((node.parent, distance, target))
        for ref in ir.refs(*node.inputs):
            if self.has(ref.name):
                start = 0 if ref.absolute and self.name == "K" else distance
                self.need(ref, _Need(start + ref.offset[self.number], site))

    def obstacle(self, node: _Node, target: str, is_half: bool) -> str | None:
        if self.name != "K":
            is_in_region = is_half and isinstance(node.statement, ir.Horizontal)
            advice = "Regions refer to the stencil's own points. Assign it outside them."
            return f"is assigned in a region. {advice}" if is_in_region else None
        parts = list(ir.walk(*node.inputs))
        if any(isinstance(p, HalfLevel) or (is_half and isinstance(p, ir.Level)) for p in parts):
            advice = "K counts the stencil's own levels. Pass a Field[K, float] of the half levels."
            if not is_half:
                raise SourceError(f"K is read at a half offset. {advice}", node.statement.site)
            return f"depends on K. {advice}"
        if not is_half:
            return None
        if any(isinstance(part, ir.Ref) and part.level is not None for part in parts):
            return "depends on a computed level, and those are the stencil's own levels."
        if node.block.order or node.block is not self.writers[target][0].block:
            return (
                "is assigned in a sweep or in several intervals, which run on the stencil's own "
                "levels. Assign it in one PARALLEL interval, under a name of its own, or make it a "
                "field."
            )
        return None

    def need(self, ref: ir.Ref, need: _Need) -> None:
        name, shown = ref.name, self.variables[ref.name].shown
        if self.name == "K" and need.is_half and ref.level is not None and name not in self.fields:
            raise SourceError(f"'{shown}' is read half a level from a computed one.", need.site)
        if name not in self.needs:
            self.needs[name] = need
            self.pending += ((node, need.distance, name) for node in self.writers[name])
        elif (other := self.needs[name]).is_half != need.is_half:
            is_reused = len(self.writers[name]) > 1 and name not in self.fields
            raise SourceError(
                f"'{shown}' is needed at both whole and half offsets along {self.name}: it is read "
                f"{_at(need)} in the first statement below, and {other.verb} {_at(other)} in the "
                f"second. It can lie in one place only: use average({shown}, {self.name}) for one."
                + " If these are two values, give each its own name."
                * is_reused,
                need.site,
                other.site,
            )


def _at(need: _Need) -> str:
    if need.is_half:
        return f"at a distance of {2 * need.distance:.0f}/2"
    return f"at a distance of {need.distance:.0f}" if need.distance else "at the point itself"
