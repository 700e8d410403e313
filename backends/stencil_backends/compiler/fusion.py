"""Let a stencil compute what it would read from the fields that an earlier one writes.

    flux = u * q[1, 0, 0]                     flux@1 = u@1 * q@1[1, 0, 0]
                                         ->   flux@2 = u@1[0, 0, 1] * q@1[1, 0, 1]
    out = flux[0, 0, 1] - flux[-1, 0, 0]      out = flux@2 - flux@1[-1, 0, 0]

The producer's statements are copied for each level that a block reads. Offsets in I and J stay, as
those of any temporary.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from stencil_backends.compiler.cost import cost
from stencil_backends.contract import ir
from stencil_backends.contract.geometry import BOTTOM, TOP, Bound, Triple

_Body = tuple[ir.Statement, ...]


class Link(NamedTuple):
    """A field of the producer is the field `name` of the fused stencil, at `offset`."""

    name: str
    offset: Triple = ir.CENTRE


def is_pure(stencil: ir.Stencil) -> bool:
    """Whether it sets every point of its outputs from its other fields, by one rule for all."""
    body = _body(stencil)
    fields = {field.name for field in stencil.fields}
    outputs = ir.written(body) & fields
    own = [*stencil.temporaries, *(field for field in stencil.fields if field.name in outputs)]
    return (
        all((b.order, b.start, b.stop) == (ir.Order.PARALLEL, BOTTOM, TOP) for b in stencil.blocks)
        and all(variable.axes == "IJK" and not variable.data_dims for variable in own)
        and all(_is_plain(each, fields, outputs) for each in ir.statements(body))
        and outputs <= _always_written(body)
    )


def may_change_powers(producer: ir.Stencil, consumer: ir.Stencil) -> bool:
    """A power with a literal exponent is computed in another way than one with a field's."""
    values = (each.value for each in ir.statements(_body(producer)) if isinstance(each, ir.Assign))
    exprs = (expr for each in ir.statements(_body(consumer)) for expr in ir.expressions(each))
    return any(isinstance(value, ir.Literal) for value in values) and any(
        isinstance(node, ir.Call) and node.op == "pow" and not isinstance(node.args[1], ir.Literal)
        for node in ir.walk(*exprs)
    )


def suffix(consumer: ir.Stencil) -> str:
    """No name of `consumer` ends with this."""
    return f"@{len(consumer.fields) + len(consumer.scalars) + len(consumer.temporaries)}"


def fuse(producer: ir.Stencil, consumer: ir.Stencil, links: Mapping[str, Link]) -> ir.Stencil:
    """`producer` is pure, and `links` has each field that it uses. Its outputs have no offsets.

    Its scalars follow the consumer's, with `suffix(consumer)`.
    """
    body, known = _body(producer), {field.name for field in consumer.fields}
    linked = [field for field in producer.fields if field.name in links]
    written, ending = ir.written(body), suffix(consumer)
    outputs = {links[field.name].name: field.name for field in linked if field.name in written}
    added = (replace(f, name=links[f.name].name, label=f.shown) for f in linked)
    fused = replace(
        consumer,
        fields=(*consumer.fields, *(field for field in added if field.name not in known)),
        scalars=(*consumer.scalars, *(replace(s, name=s.name + ending) for s in producer.scalars)),
        blocks=(),
        extended=producer.extended or consumer.extended,
        as_written=None,
    )
    own = [*producer.temporaries, *(field for field in linked if field.name in written)]
    for block in consumer.blocks:
        copies: list[ir.Statement] = []
        endings: dict[int, str] = {}
        for level in _levels(block, outputs):
            endings[level] = local = suffix(fused)
            copies += _copy(producer, links, level, local, ending)
            new = (replace(v, name=v.name + local, label=v.shown, like="") for v in own)
            fused = replace(fused, temporaries=(*fused.temporaries, *new))
        block = replace(block, body=(*copies, *_redirected(block.body, outputs, endings)))
        fused = replace(fused, blocks=(*fused.blocks, block))
    return fused


def cost_of(stencil: ir.Stencil) -> int:
    """Of one point, in additions. Blocks of a few levels do not count."""
    thick = (block for block in stencil.blocks if not _is_thin(block))
    return sum(cost(*ir.expressions(each)) for b in thick for each in ir.statements(b.body))


def _is_thin(block: ir.Block) -> bool:
    start, stop = block.start, block.stop
    return isinstance(start, Bound) and isinstance(stop, Bound) and start.from_end == stop.from_end


def _body(stencil: ir.Stencil) -> _Body:
    return tuple(statement for block in stencil.blocks for statement in block.body)


def _is_plain(statement: ir.Statement, fields: set[str], outputs: set[str]) -> bool:
    match statement:
        case ir.If(condition):
            read = condition
        case ir.Assign(target, read):
            if target.is_moved:
                return False
        case _:
            return False
    return not ir.has_level(read) and not any(
        ref.name in outputs or ref.level is not None or (ref.offset[2] and ref.name not in fields)
        for ref in ir.refs(read)
    )


def _always_written(body: _Body) -> set[str]:
    names = set()
    for statement in body:
        if isinstance(statement, ir.If):
            names |= _always_written(statement.body) & _always_written(statement.otherwise)
        elif isinstance(statement, ir.Assign):
            names.add(statement.target.name)
    return names


def _levels(block: ir.Block, outputs: Mapping[str, str]) -> list[int]:
    return sorted({ref.offset[2] for ref in ir.all_refs(block.body) if ref.name in outputs})


def _redirected(body: _Body, outputs: Mapping[str, str], endings: Mapping[int, str]) -> _Body:
    def change(ref: ir.Ref) -> ir.Ref:
        if ref.name not in outputs:
            return ref
        i, j, k = ref.offset
        return replace(ref, name=outputs[ref.name] + endings[k], offset=(i, j, 0))

    return ir.map_body(body, change)


def _copy(
    producer: ir.Stencil, links: Mapping[str, Link], level: int, local: str, of_scalars: str
) -> Iterator[ir.Statement]:
    """Its statements `level` further up. What they write has the ending `local`."""
    written = ir.written(_body(producer))
    inputs = {field.name: field.axes for field in producer.fields if field.name not in written}

    def renamed(expr: ir.Expr) -> ir.Expr:
        expr = ir.map_operands(expr, renamed)
        if isinstance(expr, ir.Scalar):
            return replace(expr, name=expr.name + of_scalars)
        if not isinstance(expr, ir.Ref):
            return expr
        if expr.name not in inputs:
            return replace(expr, name=expr.name + local)
        name, by = links[expr.name]
        i, j, k = (a + b for a, b in zip(expr.offset, by, strict=True))
        return replace(expr, name=name, offset=(i, j, k + level * ("K" in inputs[expr.name])))

    def visit(statement: ir.Statement) -> ir.Statement:
        if isinstance(statement, ir.Assign):
            target = replace(statement.target, name=statement.target.name + local)
            return ir.Assign(target, renamed(statement.value), statement.site)
        assert isinstance(statement, ir.If)
        statement = replace(statement, condition=renamed(statement.condition))
        return ir.map_bodies(statement, lambda body: tuple([visit(each) for each in body]))

    return map(visit, _body(producer))
