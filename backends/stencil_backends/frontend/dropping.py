"""Drop the code that constants and externals rule out.

    if ENABLED:
        t = a[1, 0, 0]
    else:                                ->      t = a
        t = a if FIRST else b

The temporaries have their types already, and a conditional expression keeps its own.
"""

from dataclasses import replace

from stencil_backends.compiler.types import typing
from stencil_backends.contract import ir
from stencil_backends.frontend.operands import DefaultTypes, known_truth

Body = tuple[ir.Statement, ...]


def drop_branches(stencil: ir.Stencil, types: DefaultTypes) -> ir.Stencil:
    typed = typing(stencil)

    def truth(condition: ir.Expr) -> bool | None:
        return known_truth(condition, types, roughly=False)

    def chosen(expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Call("**", (base, exponent)):  # a literal exponent would round otherwise
                return replace(expr, args=(chosen(base), exponent))
            case ir.Call("select", (condition, *sides)) if (holds := truth(condition)) is not None:
                side, dtype = chosen(sides[not holds]), typed(expr).dtype
                return side if typed(side).dtype == dtype else ir.Call("cast", (side,), dtype)
        return ir.map_operands(expr, chosen)

    def live(body: Body) -> Body:
        kept: list[ir.Statement] = []
        for statement in body:
            if isinstance(statement, ir.If) and (holds := truth(statement.condition)) is not None:
                kept += live(statement.body if holds else statement.otherwise)
            else:
                kept += ir.unless_empty(ir.map_bodies(statement, live))
        return tuple(kept)

    blocks = (replace(b, body=ir.map_expressions(live(b.body), chosen)) for b in stencil.blocks)
    return replace(stencil, blocks=tuple(block for block in blocks if block.body))
