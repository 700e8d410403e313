"""GTScript's own words, so that a model need not import gt4py.

In a stencil they are compiled. The math functions also work in Python, on numbers and arrays, so
a helper can be tried out by calling it. `abs`, `min`, `max` and `round` are Python's own.
"""

import enum
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import EllipsisType
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy import float32, float64, int32, int64

from stencil_backends.capture.annotations import table_type
from stencil_indices import I, J, K

# fmt: off
__all__ = [
    "BACKWARD", "FORWARD", "IJ", "IJK", "IK", "JK", "PARALLEL", "__INLINED", "GlobalTable", "acos",
    "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "ceil", "compile_assert",
    "computation", "cos", "cosh", "erf", "erfc", "exp", "expm1", "float32", "float64", "floor",
    "function", "gamma", "horizontal", "hypot", "int32", "int64", "interval", "isfinite", "isinf",
    "isnan", "log", "log1p", "log2", "log10", "mod", "region", "round_away_from_zero", "sin",
    "sinh", "sqrt", "tan", "tanh", "trunc",
]
# fmt: on

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Order(enum.IntEnum):
    BACKWARD = -1
    PARALLEL = 0
    FORWARD = 1

    def __reduce_ex__(self, protocol: object) -> Any:
        return self.name


PARALLEL = _Order.PARALLEL
"""Each statement is finished on all levels of the interval before the next begins."""
FORWARD = _Order.FORWARD
"""A sweep upward: all statements are finished on one level before the level above."""
BACKWARD = _Order.BACKWARD
"""A sweep downward: all statements are finished on one level before the level below."""

IJ = (I, J)
"""The axes of a horizontal field, as in `Field[IJ, float]`."""
IK = (I, K)
"""The axes of a field that does not vary along J."""
JK = (J, K)
"""The axes of a field that does not vary along I."""
IJK = (I, J, K)
"""All three axes, as in `Field[IJK, (float, (3,))]`."""


class GlobalTable:
    """`GlobalTable[(float, (4, 2))]` annotates a read-only array without axes: `table.A[m, n]`."""

    def __class_getitem__(cls, spec: object) -> Any:
        return table_type(spec)


class _Region:
    __gtscript_word__ = "region"

    def __getitem__(self, bounds: tuple[Any, Any]) -> Any:
        _only_in_stencils("region[...]")


region = _Region()
"""`region[I[0] : I[0] + 2, :]` is the first two columns of the box; `J[-1]` is its last row."""


def function(helper: _Function) -> _Function:
    """Marks a helper as GTScript, like `gtscript.function`. Helpers work without it too.

    In a marked helper, `x += 1` on a parameter changes the caller's variable, unless the helper
    also assigns `x` with a plain `=`. In any other helper it changes a copy.
    """
    vars(helper)["__gtscript_function__"] = True
    return helper


def _word(implementation: _Function) -> _Function:
    vars(implementation)["__gtscript_word__"] = implementation.__name__
    return implementation


def _only_in_stencils(what: str) -> NoReturn:
    raise RuntimeError(
        f"{what} has a meaning only in a stencil. Decorate the function with @stencil."
    )


@_word
def computation(order: int) -> AbstractContextManager[None]:
    """Starts a computation, in the order `PARALLEL`, `FORWARD` or `BACKWARD`."""
    _only_in_stencils("computation(...)")


@_word
def interval(start: int | EllipsisType, end: int | None = None) -> AbstractContextManager[None]:
    """The levels from `start` up to but without `end`, as in a slice. `interval(...)` is all."""
    _only_in_stencils("interval(...)")


@_word
def horizontal(*regions: Any) -> AbstractContextManager[None]:
    """Restricts statements to some regions: `with horizontal(region[I[0], :]):`."""
    _only_in_stencils("horizontal(...)")


@_word
def __INLINED(condition: Any) -> bool:
    """`if __INLINED(condition):` keeps only the branch that constants and externals select."""
    return bool(condition)


@_word
def compile_assert(condition: Any) -> None:
    """Refuses to build the stencil unless this condition on constants and externals holds."""
    if not condition:
        raise AssertionError("The condition of compile_assert is false.")


@_word
def mod(x: Any, y: Any) -> Any:
    """`x % y`, which has the sign of `y`."""
    return x % y


@_word
def atan2(y: Any, x: Any) -> Any:
    """The angle of the point `(x, y)`, in radians from -π to π."""
    return np.atan2(y, x)


@_word
def hypot(x: Any, y: Any) -> Any:
    """`sqrt(x**2 + y**2)`, also where the squares would overflow or underflow."""
    return np.hypot(x, y)


@_word
def round_away_from_zero(x: Any) -> Any:
    """The nearest whole number, with halves going away from zero. `round` takes them to even."""
    whole = np.trunc(x)
    return whole + np.sign(x) * (np.abs(x - whole) >= 0.5)


def _math(name: str, compute: Callable[[Any], Any], meaning: str) -> Callable[[Any], Any]:
    def word(x: Any) -> Any:
        return compute(x)

    word.__name__, word.__qualname__, word.__doc__ = name, name, meaning
    return _word(word)


sin = _math("sin", np.sin, "The sine of `x` radians.")
cos = _math("cos", np.cos, "The cosine of `x` radians.")
tan = _math("tan", np.tan, "The tangent of `x` radians.")
asin = _math("asin", np.asin, "The arc sine of `x`, in radians.")
acos = _math("acos", np.acos, "The arc cosine of `x`, in radians.")
atan = _math("atan", np.atan, "The arc tangent of `x`, in radians.")
sinh = _math("sinh", np.sinh, "The hyperbolic sine of `x`.")
cosh = _math("cosh", np.cosh, "The hyperbolic cosine of `x`.")
tanh = _math("tanh", np.tanh, "The hyperbolic tangent of `x`.")
asinh = _math("asinh", np.asinh, "The inverse hyperbolic sine of `x`.")
acosh = _math("acosh", np.acosh, "The inverse hyperbolic cosine of `x`.")
atanh = _math("atanh", np.atanh, "The inverse hyperbolic tangent of `x`.")
sqrt = _math("sqrt", np.sqrt, "The square root of `x`.")
cbrt = _math("cbrt", np.cbrt, "The cube root of `x`, which may be negative.")
exp = _math("exp", np.exp, "e to the power `x`.")
log = _math("log", np.log, "The natural logarithm of `x`.")
expm1 = _math("expm1", np.expm1, "exp(x) - 1, also accurate for small `x`.")
log1p = _math("log1p", np.log1p, "log(1 + x), also accurate for small `x`.")
log2 = _math("log2", np.log2, "The logarithm of `x` to base 2.")
log10 = _math("log10", np.log10, "The logarithm of `x` to base 10.")
gamma = _math("gamma", np.vectorize(math.gamma, [float]), "The gamma function of `x`.")
erf = _math("erf", np.vectorize(math.erf, [float]), "The error function of `x`.")
erfc = _math("erfc", np.vectorize(math.erfc, [float]), "1 - erf(x), also accurate for large `x`.")
isfinite = _math("isfinite", np.isfinite, "Whether `x` is neither infinite nor NaN.")
isinf = _math("isinf", np.isinf, "Whether `x` is infinite.")
isnan = _math("isnan", np.isnan, "Whether `x` is NaN.")
floor = _math("floor", np.floor, "The largest whole number up to `x`, as a float.")
ceil = _math("ceil", np.ceil, "The smallest whole number from `x` up, as a float.")
trunc = _math("trunc", np.trunc, "`x` without its fraction, as a float.")
