"""Forms of the IR in which two frontends' results can be compared. None changes a meaning."""

import functools
from dataclasses import replace

import numpy as np

from oracle.arithmetic import cast
from stencil_backends.contract import ir


def outline(stencil, simplify):
    """Lines that tell all about `stencil` but its sites and the names of its temporaries.

    Each expression goes through `simplify(expr, is_condition)`.
    """
    temporaries = {each.name: each for each in stencil.temporaries}
    numbers = {}

    def text(expr):
        match expr:
            case ir.Literal(value, dtype):
                return f"{dtype}({value!r})"
            case ir.Scalar(name):
                return f"scalar {name}"
            case ir.Level(dtype):
                return f"{dtype}(K)"
            case ir.Call(op, args, dtype):
                return f"{op}{dtype and ' to ' + dtype}({', '.join(map(text, args))})"
        name = expr.name
        if name in temporaries:
            name = f"#{numbers.setdefault(name, len(numbers))}"
        level = "" if expr.level is None else f" {'+@'[expr.absolute]} {text(expr.level)}"
        # No conversion applies to a constant data index, and gt4py makes most of them int32.
        index = (str(i.value) if isinstance(i, ir.Literal) else text(i) for i in expr.index)
        return f"{name}[{expr.offset}{level}][{', '.join(index)}]"

    def body(statements, depth):
        for each in statements:
            if isinstance(each, ir.Assign):
                target, value = (text(simplify(e, False)) for e in ir.expressions(each))
                yield f"{'  ' * depth}{target} = {value}"
                continue
            if isinstance(each, ir.Horizontal):
                head = _sides(each.region)
            else:
                head = text(simplify(each.condition, True))
            yield f"{'  ' * depth}{type(each).__name__} {head}"
            yield from body(each.body, depth + 1)
            if isinstance(each, ir.If) and each.otherwise:
                yield f"{'  ' * depth}Else"
                yield from body(each.otherwise, depth + 1)

    lines = [_declaration(each.name, each) for each in stencil.fields]
    lines += [f"{each.name}: {each.dtype}" for each in stencil.scalars]
    for block in stencil.blocks:
        ends = (text(e) if isinstance(e, ir.Expr) else e for e in (block.start, block.stop))
        lines += ["{} from {} to {}".format(block.order.name, *ends), *body(block.body, 1)]
    return lines + [_declaration(f"#{n}", temporaries[name]) for name, n in numbers.items()]


def _declaration(name, variable):
    return f"{name}: {variable.dtype or 'untyped'} {variable.axes} {variable.data_dims}"


def _sides(region):
    return [bound and tuple(bound) for bound in region]


def as_spelt(int_type, expr, is_condition=False):
    """Python has no negative literals, and GTScript no constant offset beside a computed one."""
    match expr := ir.map_operands(expr, functools.partial(as_spelt, int_type)):
        case ir.Literal(value, "float32"):
            return ir.Literal(np.float32(value).item(), "float32")
        case ir.Call("neg", [ir.Literal(value, dtype)]) if dtype != "bool":
            return ir.Literal(-value, dtype)
        case ir.Ref(offset=(i, j, k), level=level) if k and level is not None:
            step = ir.Literal(k, int_type)
            return replace(expr, offset=(i, j, 0), level=ir.Call("+", (level, step)))
    return expr


def folded(arithmetic, expr, is_condition=False):
    """`expr` with its constant parts computed, and typed, as the interpreter does it."""
    fold = functools.partial(folded, arithmetic)
    match expr:
        case ir.Literal(value, dtype):
            expr = ir.Literal(np.asarray(value, dtype).item(), dtype)
        case ir.Call("and" | "or" as op, [first, second]):
            first, second = fold(first, is_condition), fold(second, is_condition)
            if isinstance(first, ir.Literal):
                return first if bool(first.value) == (op == "or") else second
            return ir.Call(op, (first, second))
        case ir.Call("select" | "not" as op, [condition, *others]):
            expr = ir.Call(op, (fold(condition, True), *map(fold, others)))
        case _:
            expr = ir.map_operands(expr, fold)
    match expr:
        case ir.Call("select", [ir.Literal(holds), then, otherwise]):
            return fold(then if holds else otherwise, is_condition)
        case ir.Call(args=args) if all(isinstance(arg, ir.Literal) for arg in args):
            expr = _computed(expr, arithmetic)
        case ir.Ref(offset=(i, j, k), level=ir.Literal(by), absolute=False):
            return replace(expr, offset=(i, j, k + by), level=None)
        case ir.Call("+" | "-"):
            return _level_plus_constant(expr) or expr
    if is_condition and isinstance(expr, ir.Literal):
        return ir.Literal(bool(expr.value), "bool")
    return expr


def _computed(call, arithmetic):
    args = [np.asarray(arg.value, arg.dtype) for arg in call.args]
    with np.errstate(all="ignore"):
        value = cast(*args, call.dtype) if call.op == "cast" else arithmetic.apply(call.op, *args)
    return ir.Literal(value.item(), value.dtype.name)


def _level_plus_constant(call):
    """Sums such as `1 + K - 2` as `K + -1`, which is how an axis with an offset is kept."""
    left, right = call.args
    if call.op == "+" and isinstance(left, ir.Literal):
        left, right = right, left
    match left, right:
        case ir.Level() as level, ir.Literal(int(step)):
            start = 0
        case ir.Call("+", [ir.Level() as level, ir.Literal(int(start))]), ir.Literal(int(step)):
            pass
        case _:
            return None
    by = start + step if call.op == "+" else start - step
    return ir.Call("+", (level, ir.Literal(by, level.dtype))) if by else level


def with_parts_in_place(stencil):
    """Our frontend computes an index that has `K` in it beforehand, in a temporary of its own."""
    names = {each.name for each in stencil.temporaries if each.label == "part"}
    parts = {}

    def put(expr):
        return ir.map_refs(expr, lambda ref: parts.get(ref.name, ref))

    def body(statements):
        result = []
        for each in statements:
            if isinstance(each, ir.Assign) and each.target.name in names:
                parts[each.target.name] = put(each.value)
            elif isinstance(each, ir.Assign):
                result.append(replace(each, target=put(each.target), value=put(each.value)))
            elif isinstance(each, ir.Horizontal):
                result.append(ir.map_bodies(each, body))
            else:
                result.append(ir.map_bodies(replace(each, condition=put(each.condition)), body))
        return tuple(result)

    return replace(stencil, blocks=tuple(replace(b, body=body(b.body)) for b in stencil.blocks))


def with_names_reused(stencil):
    """Our frontend gives a temporary a name for each interval that assigns it anew.

    That this changes no meaning is for the interpreter to say.
    """
    names = {t.name: t.label for t in stencil.temporaries if t.name.startswith(f"{t.label}:")}
    names = {name: label for name, label in names.items() if label != "part"}

    def renamed(named):
        return replace(named, name=names.get(named.name, named.name))

    blocks = tuple(replace(b, body=ir.map_body(b.body, renamed)) for b in stencil.blocks)
    return replace(stencil, temporaries=tuple(map(renamed, stencil.temporaries)), blocks=blocks)
