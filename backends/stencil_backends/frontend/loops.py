"""The variables of a `for` statement, during its passes and after them."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.contract.definition import Unusable
from stencil_backends.contract.syntax import statements
from stencil_backends.frontend import tensors
from stencil_backends.frontend.operands import Mistake, Operand, Tensor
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
            use = "a parameter" if is_parameter else "a temporary"
            raise Mistake(
                f"'{name}' is in use as {'the variable of an outer loop' if name in outer else use}"
                ", and cannot be the variable of this `for`. Choose another name."
            )
    scope.looping |= names
    with output.unrolled(len(items)):
        for item in items:
            scope.variables |= loop_variables(node.target, item, output)
            yield
    scope.looping = outer
    if items:
        scope.looped |= names
        scope.variables |= dict.fromkeys(names if is_conditional else (), _UNSURE)


def as_at_the_start(
    node: ast.For, items: Sequence[Operand], scope: Scope, output: Output
) -> tuple[Operand, ...]:
    """The items, with a copy for each that reads what the loop assigns by name.

    Any other name stays a name, so that `x[0, 0, 0] = ...` can write the field behind it.
    """
    loops = (each for each in statements(node) if isinstance(each, ast.For))
    variables = scope.looping.union(*(assigned_in(ast.Assign([n.target], n.iter)) for n in loops))
    changed = _behind(assigned_in(node) - variables, scope)

    def keep(item: Operand) -> Operand:
        if isinstance(item, tuple):
            return tuple(map(keep, item))
        if isinstance(item, Tensor):
            return Tensor(item.shape, keep(item.items))  # type: ignore[arg-type]
        return _copy(item, output) if isinstance(item, ir.Ref) and _reads(item, changed) else item

    return tuple(map(keep, items))


def forget_items(assigned: Iterable[str], scope: Scope) -> None:
    """The variable of a loop that has ended must not follow a name that is assigned later."""
    for name in sorted(set(assigned) - scope.looped) if scope.looped else ():
        for variable in scope.looped - scope.looping:
            if _reads(scope.variables.get(variable, ()), _behind([name], scope)):
                scope.variables[variable] = Unusable(
                    f"stood for '{name}' in its `for`, and has no value once that is assigned. "
                    "Copy it to a temporary first."
                )


def _behind(names: Iterable[str], scope: Scope) -> set[str]:
    """The fields and temporaries that these names stand for."""
    return {each.name for name in names if isinstance(each := scope.variables.get(name), ir.Ref)}


def _reads(item: Operand, names: set[str]) -> bool:
    if isinstance(parts := item.items if isinstance(item, Tensor) else item, tuple):
        return any(_reads(each, names) for each in parts)
    return isinstance(item, ir.Ref) and any(ref.name in names for ref in ir.refs(item))


def _copy(item: ir.Ref, output: Output) -> ir.Ref:
    copy = output.temporary(output.variables[item.name].shown)
    if isinstance(elements := tensors.elements(item, output), Tensor):
        output.declare(replace(output.variables[copy.name], data_dims=elements.shape))
        for element in elements.items:
            assert isinstance(element, ir.Ref)
            output.assign(replace(copy, index=element.index), element)
    else:
        output.assign(copy, item)
    output.frozen.add(copy.name)
    return copy
