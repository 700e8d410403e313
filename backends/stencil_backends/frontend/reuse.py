"""Give a name of its own to each value of a temporary that a later assignment replaces.

    flux = a[1/2, 0, 0] - a[-1/2, 0, 0]          flux:1 = a[1/2, 0, 0] - a[-1/2, 0, 0]
    out = flux[1/2, 0, 0]                   ->   out = flux:1[1/2, 0, 0]
    flux = b                                     flux = b

Each can then lie on points, and be needed on levels, of its own. Temporaries have their types.
"""

import itertools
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

        result = []
        for statement in body:
            name = statement.target.name if isinstance(statement, ir.Assign) else None
            if not isinstance(statement, ir.While):
                statement = ir.map_bodies(statement, lambda inner: split(inner, candidates))
            [statement] = _renamed((statement,), current)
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


def reused_by_intervals(stencil: ir.Stencil) -> set[str]:
    """The temporaries that several intervals each assign anew, and that some read sideways."""
    plain = {t.name for t in stencil.temporaries if t.axes == "IJK" and not t.data_dims}
    writers = Counter(name for block in stencil.blocks for name in ir.written(block.body))
    names, sideways = {name for name in plain if writers[name] > 1}, set()
    for block in stencil.blocks if names else ():
        assigned: set[str] = set()
        for statement in block.body:
            refs = list(ir.all_refs((statement,)))
            is_plain = isinstance(statement, ir.Assign) and not statement.target.is_moved
            early = ir.refs(*ir.inputs(statement)) if is_plain else refs
            names -= {ref.name for ref in early if ref.name not in assigned or ref.leaves_level}
            sideways |= {ref.name for ref in refs if ref.leaves_column}
            assigned |= ir.written((statement,))
    return names & sideways


def split_by_interval(stencil: ir.Stencil, names: set[str]) -> ir.Stencil:
    temporaries, blocks = {each.name: each for each in stencil.temporaries}, []
    for block in stencil.blocks:
        own = {name: add_copy(temporaries, name) for name in sorted(names & ir.written(block.body))}
        blocks.append(replace(block, body=_renamed(block.body, own)))
    kept = tuple(each for each in temporaries.values() if each.name not in names)
    return replace(stencil, temporaries=kept, blocks=tuple(blocks))


def _renamed(body: Body, names: dict[str, str]) -> Body:
    if not names:
        return body
    return ir.map_body(body, lambda ref: replace(ref, name=names.get(ref.name, ref.name)))


def add_copy(temporaries: dict[str, ir.Variable], name: str) -> str:
    """The name of a further temporary like this one."""
    original, serials = temporaries[name], itertools.count(len(temporaries))
    new = next(each for n in serials if (each := f"{name}:{n}") not in temporaries)
    temporaries[new] = replace(original, name=new, label=original.shown, like="")
    return new
