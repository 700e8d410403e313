"""From a `Definition` to our IR. This runs in workers, and imports gt4py.

`flattening` inlines helpers and constants into one plain function, with the help of `inliner`
(statements) and `expressions`. `gtir` has gt4py's frontend parse that function, and converts the
result. `gtscript` writes the same function out for gt4py's own backends.
"""

from stencil_backends.capture.depth import deep_recursion
from stencil_backends.compiler.types import infer_types
from stencil_backends.contract import ir
from stencil_backends.contract.definition import Definition
from stencil_backends.frontend.flattening import flatten
from stencil_backends.frontend.gtir import to_blocks
from stencil_backends.frontend.gtscript import FlatFunction, write_function
from stencil_backends.frontend.rules import check_intervals

__all__ = ["FlatFunction", "gtscript_definition", "parse"]


def parse(definition: Definition) -> ir.Stencil:
    """Raises `SourceError` for anything that is not valid GTScript."""
    with deep_recursion():
        flat = flatten(definition)
        blocks = to_blocks(definition, flat)
    parameters = {parameter.name for parameter in definition.parameters}
    stencil = ir.Stencil(
        name=definition.name,
        fields=tuple(v for v in flat.variables.values() if v.name in parameters),
        scalars=tuple(
            ir.Scalar(p.name, p.dtype) for p in definition.parameters if p.kind == "scalar"
        ),
        temporaries=tuple(v for v in flat.variables.values() if v.name not in parameters),
        blocks=blocks,
        float_type=definition.float_type,
        int_type=definition.int_type,
    )
    check_intervals(stencil)
    return stencil


def gtscript_definition(definition: Definition) -> FlatFunction:
    """The definition as one GTScript function that needs none of the user's objects."""
    typed = infer_types(parse(definition))
    with deep_recursion():
        return write_function(definition, flatten(definition), typed)
