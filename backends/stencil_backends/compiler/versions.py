"""Give each value of a temporary a name of its own, so that reusing a name costs nothing.

    t = a                 t#1 = a
    t = 2 where m    ->   t#2 = 2 if m else t#1
    out = t[1, 0, 0]      out = t#2[1, 0, 0]

The last value in a section keeps the old name if another section or level reads it.
"""

from dataclasses import replace

from stencil_backends.compiler import flat
from stencil_backends.contract import ir


def rename_versions(stencil: flat.Flat, shared: frozenset[str]) -> flat.Flat:
    versions: list[ir.Variable] = []
    sections = tuple(_rename(section, stencil, shared, versions) for section in stencil.sections)
    return replace(stencil, temporaries=(*stencil.temporaries, *versions), sections=sections)


def _rename(
    section: flat.Section, stencil: flat.Flat, shared: frozenset[str], versions: list[ir.Variable]
) -> flat.Section:
    pinned = set(stencil.field_names)
    for step in section.steps:
        for ref, writes in flat.accesses(step):
            if ref.level is not None or ref.index or (writes and ref.offset[2]):
                pinned.add(ref.name)
    # Names that the passes made up are already unique, and loops and `when` refer to them.
    pinned |= {op.target.name for op in flat.ops(section.steps) if op.target.name[0] == "#"}
    last = {
        step.target.name: number
        for number, step in enumerate(section.steps)
        if isinstance(step, flat.Op) and _replaces_all(step)
    }
    current: dict[str, str] = {}

    def new_version(name: str) -> str:
        old = stencil.variables[name]
        versions.append(ir.Variable(f"{name}#{len(versions)}", old.dtype, label=old.shown))
        return versions[-1].name

    def present(ref: ir.Ref) -> ir.Ref:
        name = ref.name
        if name in pinned or ref.offset[2]:
            return ref
        if name not in current:
            current[name] = name if name in shared else new_version(name)
        return ir.Ref(current[name], ref.offset, dtype=ref.dtype)

    def in_place(op: flat.Op) -> flat.Op:
        op = flat.map_reads(op, present)
        return replace(op, target=present(op.target))

    steps: list[flat.Step] = []
    for number, step in enumerate(section.steps):
        if isinstance(step, flat.Loop) or step.target.name in pinned or not _replaces_all(step):
            steps.append(flat.map_ops(step, in_place))
            continue
        name, dtype = step.target.name, step.target.dtype
        op = flat.map_reads(step, present)
        value = op.value
        if op.mask is not None:
            value = ir.Call("select", (op.mask, value, present(op.target)), dtype)
        current[name] = name if name in shared and last[name] == number else new_version(name)
        target = ir.Ref(current[name], dtype=dtype)
        steps.append(flat.Op(target, value, op.site, None, op.regions, op.when, fresh=True))
    return replace(section, steps=tuple(steps))


def _replaces_all(op: flat.Op) -> bool:
    return op.fresh or not (op.regions or op.when)
