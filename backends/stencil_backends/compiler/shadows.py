"""Let a field whose old values never matter be written once per point, and never read.

    out = d - c * out[0, 0, 1]   ->   out#own = d - c * out#own[0, 0, 1]
                                      out = out#own

The temporary stays in registers or a small buffer, and the field can be written past the caches.
"""

from dataclasses import replace

from stencil_backends.compiler.unwritten import always_written_first
from stencil_backends.contract import ir


def shadow_outputs(stencil: ir.Stencil) -> ir.Stencil:
    fields = {f.name: f for f in stencil.fields if f.axes == "IJK" and not f.data_dims}
    writers: dict[str, dict[int, ir.Assign]] = {}
    revisited: set[str] = set()
    for number, block in enumerate(stencil.blocks):
        for statement in ir.statements(block.body):
            if isinstance(statement, ir.Horizontal):
                return stencil  # a region may read a field beyond the points that are written
            target = statement.target if isinstance(statement, ir.Assign) else None
            for ref in ir.refs(*ir.expressions(statement)):
                if ref.level is not None or (ref is target and ref.leaves_level):
                    fields.pop(ref.name, None)
                elif ref is not target or number in writers.get(ref.name, ()):
                    revisited.add(ref.name)
            if isinstance(statement, ir.Assign):
                writers.setdefault(statement.target.name, {})[number] = statement
    candidates = {n: field for n, field in fields.items() if n in revisited and n in writers}
    chosen = always_written_first(stencil.blocks, candidates)
    if not chosen:
        return stencil

    def own(ref: ir.Ref) -> ir.Ref:
        return replace(ref, name=f"{ref.name}#own") if ref.name in chosen else ref

    copies: list[list[ir.Statement]] = [[] for _ in stencil.blocks]
    for name in chosen:
        for number, last in writers[name].items():
            copies[number].append(ir.Assign(last.target, own(last.target), last.site))
    return replace(
        stencil,
        temporaries=(
            *stencil.temporaries,
            *(ir.Variable(f"{name}#own", fields[name].dtype, label=name) for name in chosen),
        ),
        blocks=tuple(
            replace(block, body=(*ir.map_body(block.body, own), *more))
            for block, more in zip(stencil.blocks, copies, strict=True)
        ),
    )
