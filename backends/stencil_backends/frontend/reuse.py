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
from stencil_backends.frontend.webs import Webs, assigned_once, travelling

Body = tuple[ir.Statement, ...]


def split_reused(stencil: ir.Stencil) -> ir.Stencil:
    """Assignments keep one name just if some read may find either."""
    temporaries = {each.name: each for each in stencil.temporaries}
    targets = [target for block in stencil.blocks for target in ir.targets(block.body)]
    writes = Counter(target.name for target in targets)
    names = {name for name in _plain(stencil) if writes[name] > 1}
    if not (names := names - {target.name for target in targets if target.is_moved}):
        return stencil
    webs, numbers = Webs(stencil, names), itertools.count()
    called = {web: name for name, web in webs.heirs().items()}

    def named(ref: ir.Ref, web: int) -> ir.Ref:
        if web not in called:
            called[web] = add_copy(temporaries, ref.name)
        return replace(ref, name=called[web])

    def split(statement: ir.Statement) -> ir.Statement:
        number = next(numbers)

        def read(ref: ir.Ref) -> ir.Ref:
            return named(ref, webs.read_by(number, ref.name)) if ref.name in names else ref

        if isinstance(statement, ir.Assign):
            target = ir.map_indices(statement.target, lambda index: ir.map_refs(index, read))
            target = named(target, webs.of(number)) if target.name in names else target
            return ir.Assign(target, ir.map_refs(statement.value, read), statement.site)
        if not isinstance(statement, ir.Horizontal):
            statement = replace(statement, condition=ir.map_refs(statement.condition, read))
        return ir.map_bodies(statement, in_order)

    def in_order(body: Body) -> Body:
        return tuple([split(statement) for statement in body])

    blocks = tuple(replace(block, body=in_order(block.body)) for block in stencil.blocks)
    return replace(stencil, temporaries=tuple(temporaries.values()), blocks=blocks)


def _plain(stencil: ir.Stencil) -> set[str]:
    return {each.name for each in stencil.temporaries if each.axes == "IJK" and not each.data_dims}


def reused_by_intervals(stencil: ir.Stencil) -> set[str]:
    """The temporaries that several intervals each assign anew, and that some read sideways."""
    writers = Counter(name for block in stencil.blocks for name in ir.written(block.body))
    names, sideways = {name for name in _plain(stencil) if writers[name] > 1}, set()
    for block in stencil.blocks if names else ():
        assigned: set[str] = set()
        for statement in block.body:
            refs = list(ir.all_refs((statement,)))
            is_plain = isinstance(statement, ir.Assign) and not statement.target.is_moved
            early = ir.refs(*ir.inputs(statement)) if is_plain else refs
            names -= {ref.name for ref in early if ref.name not in assigned or ref.leaves_level}
            sideways |= {ref.name for ref in refs if ref.leaves_column}
            assigned |= ir.written((statement,))
    names &= sideways
    return names - _read_for_other_levels(stencil) if names and stencil.extended else names


def _read_for_other_levels(stencil: ir.Stencil) -> set[str]:
    """What statements read that may run beyond their interval, where they find another's values."""
    extended = travelling(stencil, assigned_once(stencil))
    every = (each for block in stencil.blocks for each in ir.statements(block.body))
    readers = (each for each in every if not extended.isdisjoint(ir.written((each,))))
    return {ref.name for each in readers for ref in ir.refs(*ir.inputs(each))}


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
