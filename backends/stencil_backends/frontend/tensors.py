"""Vectors and matrices over data dimensions, written out element by element."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from stencil_backends.contract import ir
from stencil_backends.frontend.operands import Mistake, Tensor
from stencil_backends.frontend.output import Output


def elements(ref: ir.Ref, output: Output) -> ir.Ref | Tensor:
    """A reference that leaves its data dimensions open, as the tensor of its elements."""
    shape = output.variables[ref.name].data_dims
    if ref.index or not shape:
        return ref
    output.count(math.prod(shape))
    indices = itertools.product(*(map(output.literal, range(size)) for size in shape))
    return Tensor(shape, tuple(replace(ref, index=index) for index in indices))


def apply(op: str, *args: ir.Expr | Tensor, dtype: str = ir.UNTYPED) -> ir.Expr | Tensor:
    """An operation on each element. Single values go with every element."""
    shapes = {arg.shape for arg in args if isinstance(arg, Tensor)}
    if not shapes:
        return ir.Call(op, args, dtype)  # type: ignore[arg-type]
    if len(shapes) > 1:
        raise Mistake(f"Data dimensions do not match: {' and '.join(map(str, sorted(shapes)))}.")
    rows = zip(*map(_spread, args), strict=False)
    return Tensor(shapes.pop(), tuple(ir.Call(op, row, dtype) for row in rows))


def transposed(matrix: ir.Expr | Tensor) -> Tensor:
    if not isinstance(matrix, Tensor) or len(matrix.shape) != 2:
        raise Mistake("Only a field with two data dimensions can be transposed with .T.")
    rows, columns = matrix.shape
    items = (item for column in range(columns) for item in matrix.items[column::columns])
    return Tensor((columns, rows), tuple(items))


def product(left: ir.Expr | Tensor, right: ir.Expr | Tensor) -> ir.Expr | Tensor:
    """`left @ right`, each sum taken from left to right."""
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        raise Mistake("Both sides of @ need data dimensions. To multiply numbers, use *.")
    if left.shape[-1] != right.shape[0] or max(len(left.shape), len(right.shape)) > 2:
        raise Mistake(f"Data dimensions do not match for @: {left.shape} and {right.shape}.")
    inner = right.shape[0]
    width = len(right.items) // inner
    sums = [
        functools.reduce(
            lambda total, term: ir.Call("+", (total, term)),
            (
                ir.Call("*", (left.items[row + n], right.items[n * width + column]))
                for n in range(inner)
            ),
        )
        for row in range(0, len(left.items), inner)
        for column in range(width)
    ]
    shape = left.shape[:-1] + right.shape[1:]
    return Tensor(shape, tuple(sums)) if shape else sums[0]


def _spread(arg: ir.Expr | Tensor) -> Iterator[ir.Expr]:
    return iter(arg.items) if isinstance(arg, Tensor) else itertools.repeat(arg)
