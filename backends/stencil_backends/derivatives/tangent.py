"""A stencil that also computes the tangents of its results.

    if a > 0:                  if a > 0:
        out = exp(a)     ->        r = exp(a)
                                   ∂out = times(∂a, r)
                                   out = r

Each tangent is assigned just before its variable, so the rules of order hold for both alike.
"""

from collections.abc import Collection
from dataclasses import replace

from stencil_backends.compiler.guards import guard_reads
from stencil_backends.compiler.types import cast
from stencil_backends.contract import ir
from stencil_backends.derivatives import slopes
from stencil_backends.derivatives.sums import simplified

_Body = tuple[ir.Statement, ...]


def tangent_of(stencil: ir.Stencil, active: Collection[str]) -> ir.Stencil:
    """Each `active` parameter gains one for its tangent, which for a scalar is a float64."""
    stencil = guard_reads(stencil)  # a part that gets a name leaves the conditions around it
    every = (each for block in stencil.blocks for each in ir.statements(block.body))
    assignments = [(each.target.name, each.value) for each in every if isinstance(each, ir.Assign)]
    passive = {field.name for field in stencil.fields}.difference(active)
    varying = slopes.varied((pair for pair in assignments if pair[0] not in passive), active)
    parts: list[ir.Variable] = []

    def rewrite(body: _Body) -> _Body:
        result: list[ir.Statement] = []
        for statement in body:
            if isinstance(statement, ir.Assign) and statement.target.name in varying:
                result += _assignments(statement, varying, parts)
            else:
                result.append(ir.map_bodies(statement, rewrite))
        return tuple(result)

    def doubled(variables: tuple[ir.Variable, ...]) -> tuple[ir.Variable, ...]:
        own = (each for each in variables if each.name in varying)
        twins = (replace(v, name=slopes.of(v.name), label=f"d_{v.shown}", like="") for v in own)
        return (*variables, *twins)

    blocks = tuple([replace(block, body=rewrite(block.body)) for block in stencil.blocks])
    scalars = (ir.Scalar(slopes.of(s.name), "float64") for s in stencil.scalars if s.name in active)
    return replace(
        stencil,
        name=f"{stencil.name}_tangent",
        fields=doubled(stencil.fields),
        scalars=(*stencil.scalars, *scalars),
        temporaries=(*doubled(stencil.temporaries), *parts),
        blocks=blocks,
        as_written=None,
    )


def _assignments(
    statement: ir.Assign, varying: Collection[str], parts: list[ir.Variable]
) -> list[ir.Assign]:
    target, site = statement.target, statement.site
    result = []

    def name(value: ir.Expr) -> ir.Ref:
        parts.append(ir.Variable(f"#part{len(parts)}", value.dtype))
        result.append(ir.Assign(ir.Ref(parts[-1].name, dtype=value.dtype), value, site))
        return result[-1].target

    value, linear = slopes.linearised(statement.value, varying, name)
    change = (
        slopes.zero(target.dtype)
        if linear is None
        else simplified(slopes.forwards(linear, _tangent))
    )
    twin = replace(target, name=slopes.of(target.name))
    return [*result, ir.Assign(twin, change, site), ir.Assign(target, value, site)]


def _tangent(leaf: slopes.Leaf) -> ir.Expr:
    if isinstance(leaf, ir.Scalar):
        return cast(ir.Scalar(slopes.of(leaf.name), "float64"), leaf.dtype)
    return replace(leaf, name=slopes.of(leaf.name))
