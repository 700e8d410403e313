"""The value of an expanded expression at many points at once, and the arrays that it reads.

Points are true positions, in cells from the first point of the box, and may lie between cells.
"""

import ast
import copy
from dataclasses import dataclass, field, replace

import numpy as np

from oracle.arithmetic import select
from oracle.syntax import elements, literal, offsets, python

_OPERATORS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Mod: "%", ast.Pow: "**",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.And: "and", ast.Or: "or", ast.Not: "not", ast.USub: "neg", ast.FloorDiv: "//",
    ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.Invert: "~", ast.LShift: "<<",
    ast.RShift: ">>",
}  # fmt: skip


@dataclass(frozen=True)
class Storage:
    """An array, and how many cells lie before the box's first point along each of its `axes`."""

    array: np.ndarray
    axes: str
    origin: tuple[int, ...]
    temporary: bool = False
    halved: str = ""
    """The axes along which it has an element for every half step."""


@dataclass(frozen=True)
class Access:
    name: str
    offsets: dict = field(default_factory=dict)
    """Per axis, a number for a constant offset and an array for a computed one."""
    index: tuple = ()


class Evaluator:
    def __init__(self, arithmetic, constants, fields=(), scalars=(), domain=(1, 1, 1)):
        self.arithmetic = arithmetic
        self.constants = constants
        self.fields = dict(fields)
        self.scalars = {name: np.asarray(value) for name, value in dict(scalars).items()}
        self.domain = domain
        self.i = self.j = self.k = np.zeros((1, 1, 1), int)
        self.looping = frozenset()
        """What the running `while` loops write. Of that, an argument may only name counters."""
        self.uniform = frozenset()
        """The temporaries that have one value on all levels. An argument takes none to another."""
        self.unmoved = None
        """In a moved expression, the evaluator of its statement."""

    # Memory

    def access(self, node):
        """What `a`, `a[0, 0, n]`, `a[1, 0, 0][m]`, `a.A[m]` or `a.at(K=n, ddim=[m])` refers to."""
        if isinstance(node, ast.Name):
            return Access(node.id)
        if isinstance(node, ast.Call):
            level, *ddim = (keyword.value for keyword in node.keywords)
            index = tuple(map(self.value, ddim[0].elts)) if ddim else ()
            return Access(node.func.value.id, {"K": _wide(self.value(level)) - self.k}, index)
        if not offsets(node):
            spatial = node.value.value if isinstance(node.value, ast.Attribute) else node.value
            return replace(self.access(spatial), index=tuple(map(self.value, elements(node.slice))))
        by = [_wide(self.value(p)) if literal(p) is None else literal(p) for p in offsets(node)]
        return Access(node.value.id, dict(zip("IJK", by, strict=True)))

    def locate(self, access):
        """Per dimension of the array: the index at each point, and the least and greatest valid."""
        storage = self.fields[access.name]
        result = []
        for axis, origin, size in zip(
            storage.axes, storage.origin, storage.array.shape, strict=False
        ):
            offset, steps = access.offsets.get(axis, 0), 1 + (axis in storage.halved)
            position = origin + {"I": self.i, "J": self.j, "K": self.k}[axis] + offset
            at = np.ceil(position * steps).astype(int)  # a parameter's half offset d is d + 1/2
            if storage.temporary and not isinstance(offset, int | float):
                result.append((at, origin * steps, (origin + self.domain[2] - 1) * steps))
            else:
                result.append((at, 0, size - 1))
        dims = storage.array.shape[len(storage.axes) :]
        return result + [(_wide(at), 0, n - 1) for at, n in zip(access.index, dims, strict=True)]

    def load(self, access):
        index = [np.minimum(np.maximum(at, low), high) for at, low, high in self.locate(access)]
        return self.fields[access.name].array[tuple(index)]

    # Expressions

    def results(self, node):
        return [self.value(element) for element in elements(node)]

    def value(self, node):
        apply = self.arithmetic.apply
        match node:
            case ast.Constant(value):
                return self.arithmetic.literal(value)
            case ast.Name("K"):
                return self.k.astype(self.arithmetic.int_type)
            case ast.Name(name) if name in self.scalars:
                return self.scalars[name]
            case ast.Name(name) if name in self.looping and self.unmoved:
                return self.unmoved.value(node)
            case ast.Name(name) if name in self.uniform and self.unmoved:
                return self.moved((0, 0, self.unmoved.k - self.k)).load(Access(name))
            case ast.Name(name) if name in self.fields:
                return self.load(self.access(node))
            case ast.Name() | ast.Attribute():
                return self.arithmetic.literal(python(node, self.constants))
            case ast.Subscript() | ast.Call(ast.Attribute()):
                return self.load(self.access(node))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand)
            case ast.UnaryOp(op, operand):
                return apply(_OPERATORS[type(op)], self.value(operand))
            case ast.BinOp(left, ast.Pow(), right) if (literal(right) or 0) < 0:
                base = self.value(left)
                base = base if base.dtype.kind in "fc" else apply("float", base)
                return apply("**", base, self.value(right))
            case ast.BinOp(left, ast.Pow(), ast.Constant(2) as right):
                return apply("** 2", self.value(left), self.value(right))
            case ast.BinOp(left, op, right):
                return apply(_OPERATORS[type(op)], self.value(left), self.value(right))
            case ast.BoolOp(op, operands):
                return apply(_OPERATORS[type(op)], *map(self.value, operands))
            case ast.Compare(left, ops, others):
                sides = [self.value(side) for side in (left, *others)]
                links = zip(ops, sides, sides[1:], strict=False)
                return apply("and", *(apply(_OPERATORS[type(op)], a, b) for op, a, b in links))
            case ast.IfExp(ast.Constant(holds), then, otherwise):
                return self.value(then if holds else otherwise)
            case ast.IfExp(test, then, otherwise):
                return select(self.value(test), self.value(then), self.value(otherwise))
            case ast.Call(ast.Name("moved"), [expression, *by]):
                return self.moved(map(literal, by)).value(expression)
            case ast.Call(ast.Name(name), args):
                return apply(name, *map(self.value, args))
        raise NotImplementedError(f"The interpreter does not know {ast.unparse(node)!r}.")

    def moved(self, by):
        moved = copy.copy(self)
        moved.i, moved.j, moved.k = map(np.add, (self.i, self.j, self.k), by)
        moved.unmoved = self.unmoved or self
        return moved


def _wide(index):
    """An index that can be added to without wrapping, and is as far outside any array as before."""
    return np.minimum(np.maximum(np.asarray(index, np.int64), -(2**40)), 2**40)
