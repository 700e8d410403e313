"""Give a name of its own to each value of a temporary that a later assignment replaces.

    flux = a[1/2, 0, 0] - a[-1/2, 0, 0]          flux:1 = a[1/2, 0, 0] - a[-1/2, 0, 0]
    out = flux[1/2, 0, 0]                   ->   out = flux:1[1/2, 0, 0]
    flux = b                                     flux = b

Each can then lie on points, and be needed on levels, of its own. Temporaries have their types.
"""

from collections import Counter
from dataclasses import replace

from stencil_backends.contract import ir

Body = tuple[ir.Statement, ...]


def split_reused(stencil: ir.Stencil) -> ir.Stencil:
    temporaries = {each.name: each for each in stencil.temporaries}
    writes = Counter(target.name for block in stencil.blocks for target in ir.targets(block.body))
    plain = {n for n, t in temporaries.items() if t.axes == "IJK" and not t.data_dims}

    def split(body: Body, candidates: set[str]) -> Body:
        """Only if all its assignments are in `body` can no read find another value."""
        direct = Counter(each.target.name for each in body if isinstance(each, ir.Assign))
        reused = {name for name, count in direct.items() if count > 1 and name in candidates}
        inside = Counter(target.name for target in ir.targets(body)) if reused else writes
        reused = {name for name in reused if inside[name] == writes[name]}
        current: dict[str, str] = {}

        def present(ref: ir.Ref) -> ir.Ref:
            return replace(ref, name=current[ref.name]) if ref.name in current else ref

        result = []
        for statement in body:
            name = statement.target.name if isinstance(statement, ir.Assign) else None
            if not isinstance(statement, ir.While):
                statement = ir.map_bodies(statement, lambda inner: split(inner, candidates))
            [statement] = ir.map_body((statement,), present) if current else [statement]
            if isinstance(statement, ir.Assign) and name in reused:
                direct[name] -= 1
                current[name] = add_copy(temporaries, name) if direct[name] else name
                statement = replace(statement, target=ir.Ref(current[name]))
            result.append(statement)
        return tuple(result)

    blocks = []
    for block in stencil.blocks:
        carried = {ref.name for ref in ir.all_refs(block.body) if block.order and ref.leaves_level}
        blocks.append(replace(block, body=split(block.body, plain - carried)))
    return replace(stencil, temporaries=tuple(temporaries.values()), blocks=tuple(blocks))


def add_copy(temporaries: dict[str, ir.Variable], name: str) -> str:
    """The name of a further temporary like this one."""
    original, new = temporaries[name], f"{name}:{len(temporaries)}"
    temporaries[new] = replace(original, name=new, label=original.shown, like="")
    return new
