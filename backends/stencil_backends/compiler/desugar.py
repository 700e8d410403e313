"""Rewrite two conveniences of the language in terms of the rest."""

from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound


def fix_intervals(stencil: ir.Stencil) -> ir.Stencil:
    """Turn each run-time bound into a condition.

    with interval(n, None):        with interval(...):
        out = a[0, 0, -1]     ->       if K >= n:
                                           out = a[0, 0, <computed: -1>]

    No check before the call can tell whether such an offset stays inside `a`, so it is treated as
    a computed index. A bound that the block itself writes is saved first.
    """
    fields = {field.name for field in stencil.fields}
    temporaries = list(stencil.temporaries)
    blocks: list[ir.Block] = []

    def guarded(ref: ir.Ref) -> ir.Ref:
        if ref.name in fields and ref.offset[2] and ref.level is None:
            return replace(ref, level=ir.Literal(0, "int64"))
        return ref

    def saved(bound: ir.Expr, block: ir.Block) -> ir.Expr:
        if ir.written(block.body).isdisjoint(ref.name for ref in ir.refs(bound)):
            return bound
        copy = ir.Ref(f"#bound{len(temporaries)}", dtype="int64")
        temporaries.append(ir.Variable(copy.name, "int64", "IJ"))
        save = ir.Assign(copy, bound, block.site)
        blocks.append(ir.Block(ir.Order.FORWARD, BOTTOM, Bound(False, 1), (save,), block.site))
        return copy

    for block in stencil.blocks:
        tests = [
            ir.Call(comparison, (ir.Level("int64"), saved(bound, block)), "bool")
            for comparison, bound in ((">=", block.start), ("<", block.stop))
            if not isinstance(bound, Bound)
        ]
        if tests:
            inside = tests[0] if len(tests) == 1 else ir.Call("and", tuple(tests), "bool")
            block = replace(
                block,
                start=block.start if isinstance(block.start, Bound) else BOTTOM,
                stop=block.stop if isinstance(block.stop, Bound) else TOP,
                body=(ir.If(inside, ir.map_body(block.body, guarded), (), block.site),),
            )
        blocks.append(block)
    return replace(stencil, temporaries=tuple(temporaries), blocks=tuple(blocks))


def split_components(stencil: ir.Stencil) -> ir.Stencil:
    """Make each component of a temporary a temporary of its own, unless its index is computed.

    t[0, 0, 0][0] = a                  t#0 = a
    out = t[1, 0, 0][0]       ->       out = t#0[1, 0, 0]
    """
    vectors = {t.name: t for t in stencil.temporaries if t.data_dims}
    if not vectors:
        return stencil
    for block in stencil.blocks:
        for ref in ir.all_refs(block.body):
            if ir.constant_index(ref) is None:
                vectors.pop(ref.name, None)
    temporaries = {t.name: t for t in stencil.temporaries if t.name not in vectors}

    def component(ref: ir.Ref) -> ir.Ref:
        if (vector := vectors.get(ref.name)) is None:
            return ref
        name = f"{ref.name}#{ir.constant_index(ref)}"
        temporaries[name] = ir.Variable(name, vector.dtype, vector.axes, label=vector.shown)
        return replace(ref, name=name, index=())

    blocks = tuple(replace(b, body=ir.map_body(b.body, component)) for b in stencil.blocks)
    return replace(stencil, temporaries=tuple(temporaries.values()), blocks=blocks)
