"""Sum up what a stencil touches, and refuse one that reads beyond its box what it writes."""

from collections import defaultdict

from stencil_backends.compiler import flat
from stencil_backends.compiler.hazards import coupling
from stencil_backends.contract import ir, zones
from stencil_backends.contract.errors import Notice, SourceError
from stencil_backends.contract.geometry import BOTTOM, TOP
from stencil_backends.contract.interface import FieldUse, Interface, Reach, ScalarUse

_LARGE = (0, 1 << 24)
"""A span in which regions at opposite edges do not meet."""


def summarise(stencil: flat.Flat, notices: list[Notice]) -> Interface:
    """`stencil` has its `checked_zones`."""
    reaches: dict[str, dict[Reach, zones.Zone]] = defaultdict(dict)
    scalars: set[str] = set()
    uses_levels = coupling(stencil).k
    for section in stencil.sections:
        start, stop, clipped = section.interval
        uses_levels |= clipped and (start, stop) != (BOTTOM, TOP)
        for op in flat.ops(section.steps):
            for node in ir.walk(*flat.inputs(op)):
                uses_levels |= isinstance(node, ir.Level)
                if isinstance(node, ir.Scalar):
                    scalars.add(node.name)
            for ref, writes in flat.accesses(op):
                uses_levels |= ref.absolute
                if ref.name in stencil.field_names:
                    k = ref.offset[2] if ref.level is None else None
                    kind = Reach(writes, zones.NOWHERE, start, stop, k, ref.guard)
                    known = reaches[ref.name].get(kind, zones.NOWHERE)
                    zone = zones.shift(op.zone, *ref.offset[:2])
                    reaches[ref.name][kind] = zones.join(known, zone)
    fields = tuple(
        FieldUse(
            field.name,
            field.dtype,
            field.axes,
            field.data_dims,
            tuple(kind._replace(zone=zone) for kind, zone in reaches[field.name].items()),
            field.staggered,
        )
        for field in stencil.fields
    )
    return Interface(
        stencil.name,
        fields,
        tuple(ScalarUse(s.name, s.dtype, s.name in scalars) for s in stencil.scalars),
        stencil.clips,
        uses_regions=bool(stencil.clips),
        uses_levels=uses_levels,
        notices=tuple(notices),
        reread=_reread(stencil),
        may_drop_writes=any(
            ir.is_computed(op.target) for each in stencil.sections for op in flat.ops(each.steps)
        ),
    )


def _reread(stencil: flat.Flat) -> tuple[str, ...]:
    written: set[str] = set()
    found: dict[str, None] = {}
    for section in stencil.sections:
        for op in flat.ops(section.steps):
            for ref in ir.refs(*flat.inputs(op)):
                if ref.name in written and ref.leaves_column:
                    found[ref.name] = None
            written |= {op.target.name} & stencil.field_names
    return tuple(found)


def refuse_reads_beyond_box(stencil: flat.Flat) -> None:
    box = (_LARGE, _LARGE)
    areas = zones.evaluate_clips(stencil.clips, box, box)
    written = stencil.written & stencil.field_names
    for section in stencil.sections:
        for op in flat.ops(section.steps):
            for ref, writes in flat.accesses(op):
                if ref.name not in written:
                    continue
                area = zones.evaluate(zones.shift(op.zone, *ref.offset[:2]), areas)
                if area is None or all(zones.hull([span, _LARGE]) == _LARGE for span in area):
                    continue
                if writes:
                    problem = "is written in a loop whose temporaries are needed beyond the box"
                    fix = "Write it after the loop."
                else:
                    how = "here" if ref.leaves_column else "through this statement's result"
                    problem = f"is written by this stencil and read beyond the box {how}"
                    fix = "Write to another field, or split the stencil in two."
                raise SourceError(f"'{ref.name}' {problem}. {fix}", op.site)
