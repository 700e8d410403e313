"""The way from typed IR to flat ops with zones, as a list of named stages."""

from collections.abc import Iterable
from dataclasses import replace

from stencil_backends.compiler import flat
from stencil_backends.compiler.clamps import clamped_reads
from stencil_backends.compiler.desugar import fix_intervals, split_components
from stencil_backends.compiler.extents import checked_zones, find_zones
from stencil_backends.compiler.flatten import flatten
from stencil_backends.compiler.guards import guard_reads
from stencil_backends.compiler.hazards import merge_aliases, relax_sweeps, split_self_reads
from stencil_backends.compiler.inline import recompute
from stencil_backends.compiler.shadows import shadow_outputs
from stencil_backends.compiler.summary import refuse_reads_beyond_box, summarise
from stencil_backends.compiler.unassigned import refuse_unassigned
from stencil_backends.compiler.unwritten import fill_unwritten
from stencil_backends.compiler.versions import rename_versions
from stencil_backends.contract import ir
from stencil_backends.contract.errors import Notice, Site, SourceError, spelt_alike
from stencil_backends.contract.geometry import Alias
from stencil_backends.contract.interface import Interface


def analyse(stencil: ir.Stencil) -> Interface:
    """What `stencil` touches. Raises `SourceError` if it has no meaning."""
    return _prepare(stencil)[0]


def lower(
    stencil: ir.Stencil, aliases: tuple[Alias, ...], recompute_budget: int
) -> tuple[Interface, flat.Flat]:
    """The interface, and ops for a schedule to arrange. See `recompute` for the budget."""
    interface, complete, ops = _prepare(stencil)
    changed = merge_aliases(complete, aliases) if aliases else shadow_outputs(complete)
    if changed is not complete:
        ops = _to_ops(changed)
    try:
        return interface, find_zones(recompute(ops, recompute_budget))
    except SourceError:  # the least zones of a sweep do not settle, but those of the interface did
        return interface, checked_zones(ops, exactly=stencil.extended or stencil.complete)


def as_ops(stencil: ir.Stencil, aliases: tuple[Alias, ...]) -> flat.Flat:
    """Those that its results need, on no more points than a call's checks have covered."""
    ops = _to_ops(merge_aliases(_prepare(stencil)[1], aliases))
    return checked_zones(ops, exactly=True)


def _prepare(typed: ir.Stencil) -> tuple[Interface, ir.Stencil, flat.Flat]:
    """The interface is taken before anything is optimised, so that no optimisation shows in it."""
    if typed.complete:
        ops = _to_ops(typed)
        return summarise(checked_zones(ops, exactly=True), []), typed, ops
    typed = guard_reads(typed)
    fewest = refuse_unassigned(split_components(typed)) if typed.extended else 1
    stencil = split_components(fix_intervals(typed))
    unused = _unused_fields(stencil)
    complete, unwritten = fill_unwritten(stencil)
    ops = _to_ops(complete)
    notices = [*unused, *unwritten, *clamped_reads(typed)]
    checked = checked_zones(ops, exactly=typed.extended)
    refuse_reads_beyond_box(checked)
    interface = replace(
        summarise(checked, notices),
        min_levels=max(typed.min_levels, fewest),
        located=typed.located,
        as_written=typed.as_written,
    )
    return interface, complete, ops


def _to_ops(stencil: ir.Stencil) -> flat.Flat:
    return relax_sweeps(split_self_reads(rename_versions(*flatten(stencil))))


def _unused_fields(stencil: ir.Stencil) -> Iterable[Notice]:
    """A misspelt output is a new temporary, and leaves its field unused."""
    written: dict[str, Site] = {}
    read: set[str] = set()
    for block in stencil.blocks:
        for statement in ir.statements(block.body):
            if isinstance(statement, ir.Assign):
                written.setdefault(statement.target.name, statement.site)
            read.update(ref.name for ref in ir.refs(*ir.inputs(statement)))
    idle = {
        t.shown: t.name for t in stencil.temporaries if t.name in written and t.name not in read
    }
    for field in stencil.fields:
        if field.name in read or field.name in written or field.optional:
            continue
        message = f"The field '{field.name}' is never used."
        if (alike := spelt_alike(field.name, idle)) is None:
            yield Notice(message)
        else:
            hint = f"'{alike}' is assigned but never read: is it a misspelling?"
            yield Notice(f"{message} {hint}", written[idle[alike]])
