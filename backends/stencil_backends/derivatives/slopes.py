"""The chain rule on one expression, in both directions.

    sin(a) * b     ->     s = sin(a)     tangent:  times(times(∂a, cos(a)), b) + times(∂b, s)
                          s * b          adjoint:  times(times(t, b), cos(a)) to a, times(t, s) to b

Both directions use the same slopes, so each is the other's transpose, at kinks too.
"""

import ast
import functools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from stencil_backends.compiler.constants import value_of
from stencil_backends.compiler.operations import OPERATIONS
from stencil_backends.compiler.types import cast, typed_call
from stencil_backends.contract import ir
from stencil_backends.contract.dtypes import is_float

Leaf: TypeAlias = ir.Ref | ir.Scalar
Namer: TypeAlias = Callable[[ir.Expr], ir.Expr]
"""Assigns a value to a new temporary, and returns that."""

_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Pow: "**"},
    **{ast.Lt: "<", ast.Gt: ">", ast.Eq: "==", ast.NotEq: "!=", ast.USub: "neg", ast.Not: "not"},
}


class Chain(NamedTuple):
    """How a value follows those of its operands that vary."""

    dtype: str
    links: "tuple[tuple[ir.Expr, Linear], ...]"
    """Each slope, with its operand."""


Linear: TypeAlias = Leaf | Chain


def of(name: str) -> str:
    """The name of a variable's tangent or cotangent. No user can write it."""
    return f"∂{name}"


def varied(assignments: Iterable[tuple[str, ir.Expr]], sources: Collection[str]) -> set[str]:
    """`sources`, and the targets whose values have a slope by them, in any order of assignment."""
    readers: dict[str, list[str]] = {}
    for target, value in assignments:
        for leaf in sloped_leaves(value):
            readers.setdefault(leaf.name, []).append(target)
    found, left = set(sources), list(sources)
    while left:
        new = set(readers.get(left.pop(), ())) - found
        found |= new
        left += new
    return found


def sloped_leaves(expr: ir.Expr) -> Iterator[Leaf]:
    """Those by which `expr` can have a slope."""
    stack = [expr]
    while stack:
        if not is_float((node := stack.pop()).dtype):
            continue
        if isinstance(node, ir.Ref | ir.Scalar):
            yield node
        elif isinstance(node, ir.Call) and OPERATIONS[node.op].slopes:
            stack += node.args


def linearised(
    expr: ir.Expr, active: Collection[str], name: Namer
) -> tuple[ir.Expr, Linear | None]:
    """`expr` with a name for each part that a slope needs, and how it follows `active` leaves."""
    if not is_float(expr.dtype):
        return expr, None
    if isinstance(expr, ir.Ref | ir.Scalar):
        return expr, expr if expr.name in active else None
    if not isinstance(expr, ir.Call) or not OPERATIONS[expr.op].slopes:
        return expr, None
    pairs = [linearised(arg, active, name) for arg in expr.args]
    varying = {n: inner for n, (_, inner) in enumerate(pairs) if inner is not None}
    if not varying:
        return expr, None
    needed = {word for n in varying for word in _words(expr.op)[n]}
    args = [
        name(arg) if word in needed and not _is_plain(arg, inner) else arg
        for word, (arg, inner) in zip("abc", pairs, strict=False)
    ]
    value: ir.Expr = ir.Call(expr.op, tuple(args), expr.dtype)
    value = name(value) if "r" in needed else value
    links = tuple((slope(expr.op, n, args, value), inner) for n, inner in varying.items())
    return value, Chain(expr.dtype, links)


def slope(op: str, operand: int, args: Sequence[ir.Expr], result: ir.Expr) -> ir.Expr:
    """That of `result`, which is `op` of `args`, by one of them."""
    words = {"r": result, **dict(zip("ab", args, strict=False))}

    def build(node: ast.AST) -> ir.Expr:
        match node:
            case ast.Constant(int() | float() as number):
                return cast(ir.Literal(float(number), "float64"), result.dtype)
            case ast.Name(word):
                return words[word]
            case ast.Call(ast.Name("float"), [truth]):
                return cast(build(truth), result.dtype)
            case ast.Call(ast.Name("times"), [first, second]):
                return times(build(second), build(first))
            case ast.Call(ast.Name(function), operands):
                return typed_call(function, *map(build, operands))
            case ast.UnaryOp(sign, first):
                return typed_call(_OPERATORS[type(sign)], build(first))
            case ast.BinOp(first, sign, second) | ast.Compare(first, [sign], [second]):
                call = typed_call(_OPERATORS[type(sign)], build(first), build(second))
                return call if (known := value_of(call)) is None else ir.Literal(known, call.dtype)
        raise AssertionError(ast.dump(node))

    return build(_formulas(op)[operand])


def times(change: ir.Expr, factor: ir.Expr) -> ir.Expr:
    """Their product, which is zero if either is, whatever the other may be."""
    if isinstance(factor, ir.Call) and (known := value_of(factor)) is not None:
        factor = ir.Literal(known, factor.dtype)
    match factor:
        case ir.Literal(0):
            return zero(change.dtype)
        case ir.Literal(1):
            return change
        case ir.Literal(-1):
            return typed_call("neg", change)
        case ir.Literal(number) if math.isfinite(number):
            return typed_call("*", change, factor)
        case ir.Call("-", (ir.Call("cast", (up,)), ir.Call("cast", (down,)))) if (
            up.dtype == down.dtype == "bool" and isinstance(change, ir.Ref)
        ):
            return typed_call("-", times(change, up), times(change, down))
        case _ if factor.dtype == "bool":
            return typed_call("select", factor, change, zero(change.dtype))
    return typed_call("times", change, factor)


def zero(dtype: str) -> ir.Literal:
    return ir.Literal(0.0 if is_float(dtype) else 0, dtype)


def total(terms: Iterable[ir.Expr], dtype: str) -> ir.Expr:
    kept = [cast(term, dtype) for term in terms if term != zero(term.dtype)]
    return functools.reduce(_plus, kept) if kept else zero(dtype)


def _plus(first: ir.Expr, second: ir.Expr) -> ir.Expr:
    if isinstance(second, ir.Call) and second.op == "neg":
        return typed_call("-", first, *second.args)
    return typed_call("+", first, second)


def forwards(linear: Linear, tangent: Callable[[Leaf], ir.Expr]) -> ir.Expr:
    if not isinstance(linear, Chain):
        return tangent(linear)
    terms = (times(cast(forwards(inner, tangent), linear.dtype), by) for by, inner in linear.links)
    return total(terms, linear.dtype)


def backwards(linear: Linear, cotangent: ir.Expr, name: Namer) -> Iterator[tuple[Leaf, ir.Expr]]:
    """What each leaf receives. `name` is given what several operands take a share of."""
    stack = [(linear, cotangent)]
    while stack:
        linear, cotangent = stack.pop()
        if not isinstance(linear, Chain):
            yield linear, cotangent
            continue
        if len(linear.links) > 1 and isinstance(cotangent, ir.Call):
            cotangent = name(cotangent)
        stack += [(inner, cast(times(cotangent, by), inner.dtype)) for by, inner in linear.links]


def _is_plain(expr: ir.Expr, linear: Linear | None) -> bool:
    """Whether it costs a loop nothing to repeat."""
    if isinstance(expr, ir.Call):
        return linear is None and ir.is_uniform(expr)
    return not (isinstance(expr, ir.Ref) and ir.is_computed(expr))


@functools.cache
def _formulas(op: str) -> list[ast.expr]:
    formulas = ast.parse(f"[{OPERATIONS[op].slopes}]", mode="eval").body
    assert isinstance(formulas, ast.List)
    return formulas.elts


@functools.cache
def _words(op: str) -> list[set[str]]:
    return [{n.id for n in ast.walk(each) if isinstance(n, ast.Name)} for each in _formulas(op)]
