"""The value of a typed expression of constants, as a kernel would compute it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from stencil_backends.compiler.types import BITWISE
from stencil_backends.contract import ir
from stencil_backends.contract.dtypes import is_float

_ROUNDED_FREELY = ("pow", "cube", "fourth")


def _power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind == "f":
        return np.power(base, exponent, dtype=np.float64)
    return base**exponent if exponent >= 0 else base ** (exponent & 1) * (abs(base) == 1)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "%": np.remainder},
    **{"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal},
    **{"==": np.equal, "!=": np.not_equal, "not": np.logical_not},
    **{"//": np.floor_divide, "<<": np.left_shift, ">>": np.right_shift},
    **{"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor, "~": np.invert},
    **{"neg": np.negative, "abs": np.abs, "square": np.square, "pow": _power},
    "cube": lambda a: _power(a, 3),
    "fourth": lambda a: _power(a, 4),
    "half_power": lambda a: np.sqrt(abs(a) if a in (0, -np.inf) else a),
    "and": lambda a, b: b if a else a,
    "or": lambda a, b: a if a else b,
    "select": lambda condition, a, b: a if condition else b,
    "min": lambda a, b: b if b < a or b != b else a,
    "max": lambda a, b: b if b > a or b != b else a,
}


def value_of(expr: ir.Expr, *, roughly: bool = False) -> bool | int | float | None:
    """`None` if it takes a call, or a math function, to know.

    A kernel may round a power of floats the other way, so that is known only `roughly`.
    """
    with np.errstate(all="ignore"):
        value = _evaluate(expr, roughly)
    return None if value is None else value.item()


def _evaluate(expr: ir.Expr, roughly: bool) -> Any:
    if isinstance(expr, ir.Literal):
        return np.array(expr.value).astype(expr.dtype)[()]
    if not isinstance(expr, ir.Call) or not (expr.op in _OPERATIONS or expr.op == "cast"):
        return None
    if expr.op in _ROUNDED_FREELY and is_float(expr.dtype) and not roughly:
        return None
    if expr.op in BITWISE and is_float(expr.dtype):  # a mistake, which typing reports
        return None
    args = [_evaluate(arg, roughly) for arg in expr.args]
    if any(arg is None for arg in args):
        return None
    value = _cast(args[0], expr.dtype) if expr.op == "cast" else _OPERATIONS[expr.op](*args)
    return np.array(value).astype(expr.dtype)[()]


def _cast(value: Any, dtype: str) -> Any:
    if value.dtype.kind != "f" or not dtype.startswith("int"):
        return value
    limits = np.iinfo(dtype)
    return 0 if np.isnan(value) else int(min(max(value.item(), limits.min), limits.max))
