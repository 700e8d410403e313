"""The objects of Python, NumPy and gt4py that stand for GTScript's own names."""

import builtins
import functools
import math
import operator
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from stencil_backends.contract.definition import Constant, Word
from stencil_backends.contract.vocabulary import BINARY_MATH, BUILT_IN, CASTS, UNARY_MATH

_WORDS: dict[object, str] = {
    **{
        vars(module)[name]: name
        for module in (builtins, math, operator, np)
        for name in (*UNARY_MATH, *BINARY_MATH, *CASTS, "mod")
        if name in vars(module)
    },
    **{word: word.__name__ for word in (range, enumerate, zip, reversed, len, tuple, sum)},
    min: "min",
    max: "max",
    math.fabs: "abs",
    np.fabs: "abs",
    np.rint: "round",
    np.minimum: "min",
    np.maximum: "max",
    # These two take lists. SymPy prints Piecewise, Max and Min with them.
    np.select: "select",
    functools.reduce: "reduce",
}


def _clip(a: Any, a_min: Any, a_max: Any) -> Any:
    raised = a if a_min is None else max(a, a_min)
    return raised if a_max is None else min(raised, a_max)


_HELPERS: dict[tuple[object, ...], Callable[..., Any]] = {
    (operator.add, np.add): lambda a, b: a + b,
    (operator.sub, np.subtract): lambda a, b: a - b,
    (operator.mul, np.multiply): lambda a, b: a * b,
    (operator.truediv, np.divide): lambda a, b: a / b,
    (operator.floordiv, np.floor_divide): lambda a, b: a // b,
    (operator.and_, np.bitwise_and): lambda a, b: a & b,
    (operator.or_, np.bitwise_or): lambda a, b: a | b,
    (operator.xor, np.bitwise_xor): lambda a, b: a ^ b,
    (operator.invert, np.invert): lambda a: ~a,
    (operator.lshift, np.left_shift): lambda a, b: a << b,
    (operator.rshift, np.right_shift): lambda a, b: a >> b,
    (operator.pow, np.power, pow): lambda a, b: a**b,
    (math.pow,): lambda a, b: (1.0 * a) ** b,
    (operator.neg, np.negative): lambda a: -a,
    (operator.eq, np.equal): lambda a, b: a == b,
    (operator.ne, np.not_equal): lambda a, b: a != b,
    (operator.lt, np.less): lambda a, b: a < b,
    (operator.le, np.less_equal): lambda a, b: a <= b,
    (operator.gt, np.greater): lambda a, b: a > b,
    (operator.ge, np.greater_equal): lambda a, b: a >= b,
    (np.logical_and,): lambda a, b: not (not a or not b),
    (np.logical_or,): lambda a, b: not (not a and not b),
    (np.logical_xor,): lambda a, b: (not a) != (not b),
    (operator.not_, np.logical_not): lambda a: not a,
    (np.where,): lambda condition, x, y: x if condition else y,
    (np.clip,): _clip,
    (np.fmin,): lambda a, b: b if b < a or math.isnan(a) else a,
    (np.fmax,): lambda a, b: b if b > a or math.isnan(a) else a,
    (np.square,): lambda a: a * a,
    (np.sign,): lambda a: 1 if a > 0 else -1 if a < 0 else a,
    (np.heaviside,): lambda a, at_zero: 1 if a > 0 else 0 if a < 0 else at_zero if a == 0 else a,
    # The quotient is negative for -0.0 too.
    (math.copysign, np.copysign): lambda a, b: -abs(a) if b < 0 or 1 / b < 0 else abs(a),
    (math.exp2, np.exp2): lambda a: 2.0**a,
    (math.radians, np.radians, np.deg2rad): lambda a: a * (math.pi / 180),
    (math.degrees, np.degrees, np.rad2deg): lambda a: a * (180 / math.pi),
}

_EQUIVALENTS: dict[int, Word | Callable[..., Any]] = {
    **{id(value): Word(name) for value, name in _WORDS.items()},
    **{id(value): helper for values, helper in _HELPERS.items() for value in values},
}


def equivalent(value: Any) -> Word | Constant | Callable[..., Any] | None:
    """The word that `value` stands for, or a helper that does what it does."""
    if (known := _EQUIVALENTS.get(id(value))) is not None:
        return known
    if isinstance(value, np.dtype):
        return BUILT_IN.get(value.name)
    if isinstance(value, np.ufunc):
        return BUILT_IN.get(value.__name__)  # such as SciPy's erf
    if isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, np.ufunc):
        is_reduce = value.__name__ == "reduce"
        return functools.partial(functools.reduce, value.__self__) if is_reduce else None
    # Not the instance: an object of the user's may answer to any attribute, or raise.
    maker: Any = value if isinstance(value, FunctionType) else type(value)
    if hasattr(maker, "__gt_axis_name__"):
        return BUILT_IN.get(value.__gt_axis_name__)
    if maker.__module__ == "gt4py.cartesian.gtscript":
        return BUILT_IN.get("region" if maker.__name__ == "_Region" else maker.__name__)
    # A wrapper made by `functools.wraps` has the attributes of a word, but does something else.
    is_ours = hasattr(maker, "__gtscript_word__") and not hasattr(maker, "__wrapped__")
    return BUILT_IN.get(maker.__gtscript_word__) if is_ours else None
