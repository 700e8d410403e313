"""The variables of a `for` statement, during its passes and after them."""

import ast
from collections.abc import Iterator, Sequence

from stencil_backends.contract.definition import Unusable
from stencil_backends.frontend.operands import Mistake, Operand
from stencil_backends.frontend.output import Output
from stencil_backends.frontend.scopes import Scope, assigned_in
from stencil_backends.frontend.sequences import loop_variables

_UNSURE = Unusable("has no value after its `for`, which stands under a condition or in a loop.")


def passes(node: ast.For, items: Sequence[Operand], scope: Scope, output: Output) -> Iterator[None]:
    """As in Python, the variables keep their last values."""
    if node.orelse:
        raise Mistake("A `for` has no `else` in GTScript. Put those statements after it.")
    names, outer = assigned_in(ast.Assign([node.target], node.iter)), scope.looping
    is_conditional = output.depth > scope.depth
    for name in sorted(names):
        is_parameter = not scope.calls and name in scope.code.signature.parameters
        is_in_use = is_conditional and name in scope.variables and name not in scope.looped
        if is_parameter or is_in_use or name in outer:
            raise Mistake(f"'{name}' is in use, and cannot be the variable of this `for`.")
    scope.looping |= names
    with output.unrolled(len(items)):
        for item in items:
            scope.variables |= loop_variables(node.target, item, output)
            yield
    scope.looping = outer
    if items:
        scope.looped |= names
        scope.variables |= dict.fromkeys(names if is_conditional else (), _UNSURE)
