"""Warn where a temporary is read past the box's levels at an offset that only looks computed.

    up = 1
    out = flux[0, 0, up]      on the top level, this is flux[0, 0, 0]

A computed level is clamped by design. Here the author meant a fixed offset, which would have drawn
a warning of its own.
"""

from itertools import islice

from stencil_backends.compiler.level_sets import at_level
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Notice, Site
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound

_MANY_LEVELS = 1 << 24
_LONGEST = 32
_Known = dict[str, ir.Expr]
"""The integers that follow from constants and `K`."""


def clamped_reads(stencil: ir.Stencil) -> list[Notice]:
    temporaries = {variable.name: variable for variable in stencil.temporaries}
    notices: dict[str, Notice] = {}
    known: _Known = {}
    for block in stencil.blocks:
        for ref, site, level in _fixed_reads(block.body, known):
            if ref.name in temporaries and _leaves_box(block, ref, level):
                shown = temporaries[ref.name].shown
                message = (
                    f"'{shown}' is read beyond the box's levels, where it is not computed. The "
                    "nearest level is read instead."
                )
                notices.setdefault(shown, Notice(message, site))
        if (block.start, block.stop) != (BOTTOM, TOP):
            _forget(block.body, known)
    return list(notices.values())


def _fixed_reads(
    body: tuple[ir.Statement, ...], known: _Known
) -> list[tuple[ir.Ref, Site, ir.Expr]]:
    """Each read at a computed level, with the constants in `known` put into that level."""

    def filled(expr: ir.Expr) -> ir.Expr:
        return ir.map_refs(expr, lambda ref: known.get(ref.name, ref))

    found = []
    for statement in body:
        if isinstance(statement, ir.While):
            _forget(statement.body, known)
        if not isinstance(statement, ir.Horizontal):
            read = statement.value if isinstance(statement, ir.Assign) else statement.condition
            for ref in ir.refs(read):
                if ref.level is not None:
                    found.append((ref, statement.site, filled(ref.level)))
        if not isinstance(statement, ir.Assign):
            for branch in (statement.body, getattr(statement, "otherwise", ())):
                found += _fixed_reads(branch, dict(known))
            _forget((statement,), known)
        elif statement.target.dtype.startswith("int"):
            target, value = statement.target, filled(statement.value)
            known.pop(target.name, None)
            is_short = next(islice(ir.walk(value), _LONGEST, None), None) is None
            if (
                is_short
                and ir.is_uniform(value)
                and target == ir.Ref(target.name, dtype=target.dtype)
            ):
                known[target.name] = value
    return found


def _forget(body: tuple[ir.Statement, ...], known: _Known) -> None:
    for target in ir.targets(body) if known else ():
        known.pop(target.name, None)


def _leaves_box(block: ir.Block, ref: ir.Ref, level: ir.Expr) -> bool:
    """Whether the interval's first or last level reads outside a box of many levels."""
    from stencil_backends.compiler.constants import value_of  # and with it NumPy

    if not (isinstance(block.start, Bound) and isinstance(block.stop, Bound)):
        return False
    box = (0, _MANY_LEVELS)
    low, high = ref.guard or box
    start, stop = max(block.start.within(box), low), min(block.stop.within(box), high)
    for k in (start, stop - 1) if start < stop else ():
        value = value_of(at_level(level, k))
        if value is not None and not 0 <= value + ref.offset[2] + k * (not ref.absolute) < box[1]:
            return True
    return False
