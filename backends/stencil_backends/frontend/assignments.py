"""Assignments: to temporaries and fields, of tuples and of vectors."""

import ast
from collections import defaultdict
from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.contract.definition import UNDEFINED, Unusable
from stencil_backends.frontend import loops, sequences, tensors, values
from stencil_backends.frontend.expressions import Evaluator
from stencil_backends.frontend.operands import (
    EXPRESSIONS,
    Mistake,
    Operand,
    Tensor,
    describe,
    is_number,
)
from stencil_backends.frontend.output import Output
from stencil_backends.frontend.scopes import Scope, assigned_in


def assign(
    evaluator: Evaluator, scope: Scope, target: ast.expr, value: Operand, *, from_helper: bool
) -> None:
    """All values are taken before any target is written, so that `a, b = b, a` swaps."""
    output = evaluator.output
    pairs: list[tuple[ir.Ref, ir.Expr]] = []
    names: dict[str, Operand] = {}
    for node, item in sequences.unpacked(target, value, output):
        if name := node.id if isinstance(node, ast.Name) else None:
            _free(scope, name)
        if name and not is_number(item) and not isinstance(scope.variables.get(name), EXPRESSIONS):
            names[name] = _for_name(scope, name, item, output)
        else:
            pairs += _elements(_target(evaluator, scope, node), item, output)
    # GTScript forbids `t = t[1, 0, 0]`, which is not what the user wrote if it comes from a helper.
    sideways = from_helper and any(_reads_itself_sideways(*pair) for pair in pairs)
    if sideways or (len(pairs) > 1 and _overtakes(pairs, output)):
        pairs = [(ref, kept(item, "value", output)) for ref, item in pairs]
    for ref, item in pairs:
        output.assign(ref, item)
    if scope.looped:
        loops.forget_items(assigned_in(ast.Assign([target], target)), scope)
    scope.variables.update(names)


def declare(scope: Scope, node: ast.AnnAssign, output: Output) -> None:
    if not isinstance(node.target, ast.Name):
        raise Mistake("Only a plain name can be annotated. Declare it first, and then index it.")
    name, text = node.target.id, ast.unparse(node.annotation)
    hint = scope.code.types[text]
    if isinstance(hint, Unusable):
        raise Mistake(f"'{text}' {hint.reason}")
    if hint.axes not in ("IJK", "IJ"):
        raise Mistake(f"Typed temporaries must be IJ, or IJK, but '{name}' is {hint}.")
    _free(scope, name)
    if name not in scope.variables:
        output.variable(scope, name, hint)
    elif isinstance(known := scope.variables[name], ir.Ref):
        variable = output.variables[known.name]
        if variable.dtype == ir.UNTYPED:  # as in gt4py, the first declaration holds
            output.declare(replace(variable, dtype=hint.dtype))


def kept(value: ir.Expr, label: str, output: Output) -> ir.Expr:
    """`value` as it is now, whatever is written afterwards."""
    return value if ir.is_uniform(value) else output.store(label, value)


def _free(scope: Scope, name: str) -> None:
    """Makes a name ready to be assigned, if a `for` has had it."""
    if name in scope.looping:
        raise Mistake(
            f"'{name}' is the variable of a `for`, and cannot be assigned. Use another name or, to "
            f"write the field that it stands for, `{name}[0, 0, 0] = ...`."
        )
    if name in scope.looped:
        scope.looped.remove(name)
        scope.variables.pop(name, None)


def _for_name(scope: Scope, name: str, value: Operand, output: Output) -> Operand:
    """A tuple, a function or an object, which a variable names only while helpers are inlined."""
    if output.depth > scope.depth and name in scope.variables:
        raise Mistake(f"Under a condition or in a loop, '{name}' can only be assigned numbers.")

    def keep(item: Operand) -> Operand:
        if isinstance(item, tuple):
            return tuple(map(keep, item))
        if isinstance(item, (*EXPRESSIONS, Tensor)):
            return kept(values.single(item, output), name, output)
        return item

    return keep(value)


def _target(evaluator: Evaluator, scope: Scope, node: ast.expr) -> ir.Ref:
    output, root = evaluator.output, node
    while isinstance(root, ast.Subscript):
        root = root.value
    if isinstance(root, ast.Attribute) and root.attr == "A":
        raise Mistake("Writing to a GlobalTable, or through .A[...], is forbidden.")
    if not isinstance(root, ast.Name):
        raise Mistake("Only a field or a temporary can be assigned to.")
    name = root.id
    if name not in scope.variables:
        if isinstance(node, ast.Subscript):
            _check_new(node, name, scope)
        output.variable(scope, name)
    elif name in scope.looping and scope.calls:
        raise Mistake(f"A helper cannot write through '{name}'. Return the values instead.")
    elif not is_number(scope.variables[name]) and output.depth == scope.depth and node is root:
        output.variable(scope, name)  # as in `if scale is None: scale = 1.0`
    if isinstance(scope.variables[name], ir.Scalar):
        raise Mistake(f"'{name}' is a scalar parameter, which is read-only. Use another name.")
    ref = evaluator.evaluate(node, scope)
    if not isinstance(ref, ir.Ref) or not isinstance(scope.variables[name], ir.Ref):
        raise Mistake(f"'{name}' is {describe(scope.variables[name])}, and cannot take a number.")
    if ref.name in output.frozen:
        shown = output.variables[ref.name].shown
        raise Mistake(
            f"'{name}' is the value that '{shown}' had when a `for` began, since that loop assigns "
            f"'{shown}' by name. Write it either by name or through the loop's variable."
        )
    if ref.name in output.locals and not scope.calls:
        raise Mistake(
            f"'{name}' stands for a computed value or a copy, so writing it would change no field. "
            "Name the fields in the `for` itself, as in `for x in (a, b):`."
        )
    _check_writable(ref, name, output)
    return ref


def _check_new(node: ast.Subscript, name: str, scope: Scope) -> None:
    if scope.code.names.get(name, UNDEFINED) != UNDEFINED:
        raise Mistake(f"'{name}' is not a parameter. Pass what a stencil writes as a Field.")
    if isinstance(node.value, ast.Subscript):
        raise Mistake(
            "Temporaries with data dimensions need to be declared explicitly, as in "
            f"`{name}: Field[IJK, (float, (3,))] = 0`."
        )


def _check_writable(ref: ir.Ref, name: str, output: Output) -> None:
    axes = output.variables[ref.name].axes
    if "IJ" not in axes:
        kind = f"has only the axes ({', '.join(axes)})" if axes else "is a GlobalTable"
        raise Mistake(f"Cannot assign to field '{name}': it {kind}, and so is read-only.")


def _elements(target: ir.Ref, value: Operand, output: Output) -> list[tuple[ir.Ref, ir.Expr]]:
    left, right = tensors.elements(target, output), values.numeric(value, output)
    if isinstance(left, ir.Ref):
        return [(left, values.single(right, output))]
    if isinstance(right, Tensor) and right.shape != left.shape:
        raise Mistake(
            f"Assignment dimension mismatch: '{output.variables[target.name].shown}' has the "
            f"data dimensions {left.shape}, and the value has {right.shape}."
        )
    items = right.items if isinstance(right, Tensor) else (right,) * len(left.items)
    return list(zip(left.items, items, strict=True))  # type: ignore[arg-type]


def _overtakes(pairs: list[tuple[ir.Ref, ir.Expr]], output: Output) -> bool:
    """Whether a value may read what an earlier target overwrites. Two fields may be one array."""
    written: defaultdict[str, set[tuple[int, ...] | None]] = defaultdict(set)

    def indices(ref: ir.Ref) -> set[tuple[int, ...] | None]:
        return written["" if ref.name in output.fields else ref.name]

    for target, value in pairs:
        for ref in ir.refs(value):
            index, earlier = ir.constant_index(ref), indices(ref)
            if earlier and (index is None or not earlier.isdisjoint((index, None))):
                return True
        indices(target).add(ir.constant_index(target))
    return False


def _reads_itself_sideways(target: ir.Ref, value: ir.Expr) -> bool:
    return any(ref.name == target.name and ref.leaves_column for ref in ir.refs(value))
