"""From a `Definition` to our IR. This runs in workers.

`blocks` reads the stencil's computations and intervals, `inliner` their statements and helpers,
and `expressions` the rest. `shifting` settles helpers' locals, and `rules` refuses what GTScript
forbids.
"""

from stencil_backends.compiler.types import infer_types
from stencil_backends.contract import ir
from stencil_backends.contract.definition import Definition
from stencil_backends.contract.syntax import deep_recursion
from stencil_backends.frontend.blocks import read_stencil
from stencil_backends.frontend.rules import check_stencil


def parse(definition: Definition) -> ir.Stencil:
    """The typed IR. Raises `SourceError` for anything that is not valid GTScript."""
    with deep_recursion():
        return infer_types(parse_untyped(definition))


def parse_untyped(definition: Definition) -> ir.Stencil:
    """The IR with only the types and conversions that the source names."""
    with deep_recursion():
        stencil = read_stencil(definition)
        check_stencil(stencil)
    return stencil
