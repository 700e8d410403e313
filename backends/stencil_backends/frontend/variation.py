"""The axes along which a temporary may differ from point to point."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound


def variation(stencil: ir.Stencil) -> dict[str, set[str]]:
    """By variable. One without K counts as varying along it, since a sweep may change it."""
    found = {field.name: set(field.axes) for field in stencil.fields}
    found |= {t.name: {"K"} - set(t.axes) for t in stencil.temporaries}
    for name in _tied_to_levels(stencil):
        found[name].add("K")
    size = -1
    while size < (size := sum(map(len, found.values()))):
        for block in stencil.blocks:
            _Spread(stencil, block, found).run()
    return found


def hold_level(stencil: ir.Stencil, recalled: Container[str]) -> ir.Stencil:
    """Undo the K offsets that a temporary got as part of an argument, if it has one value along K.

        c = 2 * x                                    c = 2 * x
        out = c[0, 0, 1] * a[0, 0, 1]       ->       out = c * a[0, 0, 1]

    The `recalled` ones are given such an offset by name, and keep it.
    """
    own = {each.name for each in stencil.temporaries if each.name not in recalled}
    refs = (ref for block in stencil.blocks for ref in ir.all_refs(block.body))
    if not (moved := {ref.name for ref in refs if ref.offset[2] and ref.name in own}):
        return stencil
    axes = variation(stencil)

    def held(ref: ir.Ref) -> ir.Ref:
        if ref.name not in moved or "K" in axes[ref.name]:
            return ref
        return replace(ref, offset=(ref.offset[0], ref.offset[1], 0))

    blocks = (replace(block, body=ir.map_body(block.body, held)) for block in stencil.blocks)
    return replace(stencil, blocks=tuple(blocks))


def _tied_to_levels(stencil: ir.Stencil) -> set[str]:
    """The temporaries that some level lacks where they are read, or has from another interval."""
    writers: dict[str, list[ir.Block]] = defaultdict(list)
    users: dict[str, int] = defaultdict(int)
    tied = set()
    for block in stencil.blocks:
        for name in ir.written(block.body):
            writers[name].append(block)
        for name in {ref.name for ref in ir.all_refs(block.body)}:
            users[name] += 1
        tied |= {target.name for target in ir.targets(block.body) if target.leaves_level}
    for name, (first, *others) in writers.items():
        is_extended = stencil.extended and first.order is ir.Order.PARALLEL and not others
        is_whole = all((block.start, block.stop) == (BOTTOM, TOP) for block in (first, *others))
        if not (is_extended or is_whole or users[name] == 1):
            tied.add(name)
    return tied & {each.name for each in stencil.temporaries}


class _Spread:
    """Takes what is known through one block, once."""

    def __init__(self, stencil: ir.Stencil, block: ir.Block, found: dict[str, set[str]]) -> None:
        self.block, self.found = block, found
        self.variables = {each.name: each for each in (*stencil.fields, *stencil.temporaries)}
        self.fields = {field.name for field in stencil.fields}
        self.swept = ir.written(block.body) if block.order else set()

    def run(self) -> None:
        bounds = (b for b in (self.block.start, self.block.stop) if not isinstance(b, Bound))
        self.body(self.block.body, self.axes(*bounds))

    def axes(self, *exprs: ir.Expr) -> set[str]:
        axes = set()
        for node in ir.walk(*exprs):
            if isinstance(node, ir.Level):
                axes.add("K")
            elif isinstance(node, ir.Ref):
                has_levels = "K" in self.variables[node.name].axes
                axes |= self.found[node.name] - (set() if has_levels else {"K"})
                looks_along = node.level is not None or (node.offset[2] and node.offset[2] % 1 == 0)
                if node.name in self.swept and (looks_along or not has_levels):
                    axes.add("K")
        return axes

    def body(self, body: tuple[ir.Statement, ...], around: set[str]) -> None:
        for statement in body:
            match statement:
                case ir.Assign(target, value) if target.name not in self.fields:
                    self.found[target.name] |= around | self.axes(value, *ir.operands(target))
                case ir.If(condition, then, otherwise):
                    self.body((*then, *otherwise), around | self.axes(condition))
                case ir.While(condition, repeated):
                    self.body(repeated, around | self.axes(condition))
                case ir.Horizontal(region, inside):
                    bounded = {axis for axis, end in zip("IIJJ", region, strict=True) if end}
                    self.body(inside, around | bounded)
