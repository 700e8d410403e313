"""Let a stencil whose fields all lack K write them in `PARALLEL`. Each of its levels is alike.

PARALLEL[:]:                 FORWARD[:1]:
    out = out + a      ->        out = out + a
"""

from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP


def on_one_level(stencil: ir.Stencil) -> ir.Stencil:
    variables = {each.name: each for each in (*stencil.fields, *stencil.temporaries)}
    if any("K" in field.axes for field in stencil.fields):
        return stencil
    parallel = [block for block in stencil.blocks if block.order is ir.Order.PARALLEL]
    if all("K" in variables[name].axes for block in parallel for name in ir.written(block.body)):
        return stencil
    if not all(map(_is_alike_on_all_levels, stencil.blocks)):
        return stencil  # for `rules` to refuse
    once = (replace(b, order=ir.Order.FORWARD, stop=BOTTOM.following) for b in stencil.blocks)
    return replace(stencil, blocks=tuple(once))


def _is_alike_on_all_levels(block: ir.Block) -> bool:
    """A sweep of the first level alone is how an IJ temporary is declared."""
    stop = TOP if block.order is ir.Order.PARALLEL else BOTTOM.following
    exprs = [expr for each in ir.statements(block.body) for expr in ir.expressions(each)]
    return (
        (block.start, block.stop) == (BOTTOM, stop)
        and not any(map(ir.has_level, exprs))
        and not any(ref.leaves_level for ref in ir.refs(*exprs))
    )
