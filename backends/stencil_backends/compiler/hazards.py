"""Settle how statements meet their own results: aliased arrays, shifted self-reads, sweeps."""

from dataclasses import replace
from typing import NamedTuple

from stencil_backends.compiler import flat
from stencil_backends.contract import ir
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.geometry import Alias
from stencil_backends.contract.zones import outer_extent, outer_extents, shift


def merge_aliases(stencil: ir.Stencil, aliases: tuple[Alias, ...]) -> ir.Stencil:
    """Make parameters that are given one array one variable, so that every pass sees it.

    With one array for both:  out = a[0, 0, -1]   ->   a = a[0, 0, -1]
    """
    by_name = {alias.name: alias for alias in aliases}

    def merged(ref: ir.Ref) -> ir.Ref:
        if (alias := by_name.get(ref.name)) is None:
            return ref
        i, j, k = (own + shift for own, shift in zip(ref.offset, alias.shift, strict=True))
        return replace(ref, name=alias.same_as, offset=(i, j, k))

    blocks = tuple(replace(b, body=ir.map_body(b.body, merged)) for b in stencil.blocks)
    return replace(stencil, blocks=blocks)


def split_self_reads(stencil: flat.Flat) -> flat.Flat:
    """Let no step read what it writes at another point that is computed at the same time.

    a = a[-1, 0, 0]   ->   held = a[-1, 0, 0]
                           a = held
    """
    temporaries = list(stencil.temporaries)

    def split(section: flat.Section) -> flat.Section:
        steps: list[flat.Step] = []
        start, stop, _ = section.interval
        many_levels = section.order is ir.Order.PARALLEL and stop != start.following
        for step in section.steps:
            written = {op.target.name for op in flat.ops([step])}

            def races(ref: ir.Ref, written: set[str] = written) -> bool:
                elsewhere = ref.leaves_column or (many_levels and ref.leaves_level)
                return elsewhere and ref.name in written

            def held(ref: ir.Ref, step: flat.Step = step) -> ir.Ref:
                if not races(ref):
                    return ref
                copy = ir.Ref(f"#held{len(temporaries)}", dtype=ref.dtype)
                temporaries.append(ir.Variable(copy.name, copy.dtype))
                steps.append(flat.Op(copy, ref, step.site, None, step.regions, step.when, True))
                return copy

            racing = next((r for r, writes in flat.accesses(step) if not writes and races(r)), None)
            if racing is None:
                steps.append(step)
            elif isinstance(step, flat.Op):
                steps.append(flat.map_reads(step, held))
            else:
                raise SourceError(
                    f"This loop writes '{stencil.variables[racing.name].shown}' and reads it at an "
                    "offset, but each point runs through a loop on its own. Read a copy that is "
                    "made before the loop.",
                    step.site,
                )
        return replace(section, steps=tuple(steps))

    sections = tuple(map(split, stencil.sections))
    return replace(stencil, temporaries=tuple(temporaries), sections=sections)


def relax_sweeps(stencil: flat.Flat) -> flat.Flat:
    """Make each sweep parallel whose levels do not depend on each other."""

    def relaxed(section: flat.Section) -> flat.Section:
        written = {op.target.name for op in flat.ops(section.steps)}
        carries = any("K" not in stencil.variables[name].axes for name in written) or any(
            ref.name in written and ref.leaves_level
            for step in section.steps
            for ref, _ in flat.accesses(step)
        )
        return section if carries else replace(section, order=ir.Order.PARALLEL)

    return replace(stencil, sections=tuple(map(relaxed, stencil.sections)))


class Coupling(NamedTuple):
    """Along which axes points depend on each other, so that a box cannot be cut into tiles."""

    i: bool
    j: bool
    k: bool


def coupling(stencil: flat.Flat) -> Coupling:
    """Needs zones. Temporaries couple nothing in I and J: each tile computes those it needs."""
    outer = outer_extents(stencil.clips)
    i = j = k = False
    for section in stencil.sections:
        k = k or section.order is not ir.Order.PARALLEL
        for op in flat.ops(section.steps):
            for ref, _ in flat.accesses(op):
                if ref.name not in stencil.written:
                    continue
                k = k or ref.leaves_level
                if ref.name in stencil.field_names:
                    extent = outer_extent(shift(op.zone, *ref.offset[:2]), outer)
                    i = i or extent[:2] != (0, 0)
                    j = j or extent[2:] != (0, 0)
    return Coupling(i, j, k)
