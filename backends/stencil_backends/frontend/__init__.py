"""From a `Definition` to our IR. This runs in workers.

`blocks` reads the stencil's computations and intervals, `inliner` their statements and helpers,
and `expressions` the rest. `shifting` settles helpers' locals, and `rules` refuses what GTScript
forbids. The passes below then leave nothing of half offsets or of vertical extents.
"""

import contextlib
from dataclasses import replace

from stencil_backends.compiler import analyse
from stencil_backends.compiler.types import infer_types
from stencil_backends.contract import ir
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.errors import SourceError
from stencil_backends.contract.syntax import deep_recursion
from stencil_backends.frontend.blocks import read_stencil
from stencil_backends.frontend.dropping import drop_branches
from stencil_backends.frontend.extending import extend
from stencil_backends.frontend.locating import locate
from stencil_backends.frontend.output import Output
from stencil_backends.frontend.planes import on_one_level
from stencil_backends.frontend.reuse import reused_by_intervals, split_by_interval, split_reused
from stencil_backends.frontend.rules import check_stencil
from stencil_backends.frontend.variation import hold_level


def parse(definition: Definition) -> ir.Stencil:
    """The typed IR. Raises `SourceError` for anything that is not valid GTScript."""
    with deep_recursion():
        return infer_types(parse_untyped(definition))


def parse_untyped(definition: Definition) -> ir.Stencil:
    """The IR with only the conversions that the source names. Temporaries may have types."""
    with deep_recursion():
        stencil, output = _read(definition)
        stencil = on_one_level(hold_level(stencil, output.recalled))
        if stencil.extended or reused_by_intervals(stencil):
            stencil = _with_types_of(stencil, infer_types(stencil))
            stencil = split_reused(stencil) if stencil.extended else stencil
            stencil = split_by_interval(stencil, reused_by_intervals(stencil))
        if stencil.located:
            stencil = locate(stencil)
        check_stencil(stencil)
        return extend(stencil) if stencil.extended else stencil


def _read(definition: Definition) -> tuple[ir.Stencil, Output]:
    """To gt4py a branch that constants rule out still counts, for types and for `field_info`.

    So it does here, where it is plain GTScript. Otherwise it is never read.
    """
    output = Output(definition, settles=False)
    try:
        stencil = read_stencil(definition, output)
        if not output.has_settled_branches:
            return stencil, output
        if not output.located:
            return _without_dropped_code(stencil, infer_types(stencil), output), output
    except SourceError:
        if not output.has_settled_branches:
            raise
    output = Output(definition, settles=True)
    return read_stencil(definition, output), output


def _without_dropped_code(stencil: ir.Stencil, typed: ir.Stencil, output: Output) -> ir.Stencil:
    as_written = None
    if not stencil.extended:
        with contextlib.suppress(SourceError):
            check_stencil(stencil)
            as_written = analyse(typed)
    stencil = replace(_with_types_of(stencil, typed), as_written=as_written)
    return drop_branches(stencil, output)


def _with_types_of(stencil: ir.Stencil, typed: ir.Stencil) -> ir.Stencil:
    return replace(stencil, temporaries=typed.temporaries)
