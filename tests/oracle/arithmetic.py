"""The operators and functions of the language, on NumPy arrays that carry their own types."""

import math
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from oracle import functions

_BY_WIDTH = [np.dtype(name) for name in ("bool", "i1", "i2", "i4", "i8", "f4", "f8")]


def promote(*dtypes):
    """A complex type stands for floats with their tangents, as in `duals.py`."""
    own = list(map(np.dtype, dtypes))
    widest = max((np.finfo(t).dtype if t.kind == "c" else t for t in own), key=_BY_WIDTH.index)
    return np.result_type(widest, "c8") if any(t.kind == "c" for t in own) else widest


def cast(value, dtype):
    """As an assignment converts: a float truncates to an integer, saturating, and NaN gives 0."""
    dtype = np.dtype(dtype)
    value = value if dtype.kind == "c" else value.real
    if value.dtype.kind != "f" or dtype.kind != "i":
        return value.astype(dtype)
    limits = np.iinfo(dtype)
    value = value.astype(np.float64)
    high, low = value >= float(limits.max), value <= float(limits.min)
    inside = np.where(high | low | np.isnan(value), 0, value).astype(dtype)
    return np.where(high, dtype.type(limits.max), np.where(low, dtype.type(limits.min), inside))


def select(condition, then, otherwise):
    dtype = promote(then.dtype, otherwise.dtype)
    return np.where(condition.real != 0, then.astype(dtype), otherwise.astype(dtype))


def _gamma(x):
    try:
        return math.gamma(x)
    except OverflowError:
        return math.copysign(math.inf, x)
    except ValueError:
        return math.copysign(math.inf, x) if x == 0 else math.nan


def _round_away_from_zero(x):
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _integer_power(base, exponent):
    of_a_fraction = np.where(np.abs(base) == 1, base ** (exponent & 1), 0)
    return np.where(exponent < 0, of_a_fraction, base ** np.maximum(exponent, 0))


def _shift(direction, value, count):
    """Two halves of the width shift all bits out."""
    half = value.dtype.type(4 * value.dtype.itemsize)
    fits = (count >= 0) & (count < 2 * half)
    return np.where(fits, direction(value, count * fits), direction(direction(value, half), half))


COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
PREDICATES = {"isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite}
BITWISE = {"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor, "~": np.invert}
KEEP_INTEGERS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "//": np.floor_divide,
    "<<": partial(_shift, np.left_shift),
    ">>": partial(_shift, np.right_shift),
    "%": np.remainder,
    "mod": np.remainder,
    "neg": np.negative,
    "abs": np.abs,
    "min": lambda a, b: np.where((b < a) | np.isnan(b), b, a),
    "max": lambda a, b: np.where((b > a) | np.isnan(b), b, a),
}
EXACT = {
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "round_away_from_zero": _round_away_from_zero,
}
INEXACT = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{"a" + name: getattr(np, "arc" + name) for name in ("sin", "cos", "tan")},
    **{"a" + name: getattr(np, "arc" + name) for name in ("sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("exp", "log", "log10", "cbrt")},
    "gamma": np.vectorize(_gamma, otypes=[float]),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "erfc": np.vectorize(math.erfc, otypes=[float]),
}
BEYOND_GT4PY = {
    "atan2": np.arctan2,
    **{name: getattr(np, name) for name in ("hypot", "log1p", "expm1", "log2")},
}
"""They are inexact too."""


@dataclass(frozen=True)
class Arithmetic:
    """The operations, for one choice of what `float` and `int` mean."""

    float_type: str = "float64"
    int_type: str = "int64"
    to_the_bit: bool = False
    """Whether inexact functions round as those of `native:cpu` do, and not as NumPy's."""

    def dtype(self, name):
        return np.dtype({"float": self.float_type, "int": self.int_type}.get(name, name))

    def stored(self, dtype):
        """The type of a temporary's array."""
        return dtype

    def literal(self, value):
        if isinstance(value, bool | np.generic):
            return np.asarray(value)
        return np.asarray(value, self.int_type if isinstance(value, int) else self.float_type)

    def apply(self, op, *args):
        if op in ("and", "or"):
            return reduce(lambda a, b: select(a, b, a) if op == "and" else select(a, a, b), args)
        if op == "not":
            return args[0] == 0
        if op in PREDICATES:
            return PREDICATES[op](*args)
        if op in ("int", "int32", "int64", "float", "float32", "float64"):
            return cast(args[0], self.dtype(op))
        dtype = promote(*(arg.dtype for arg in args))
        if op in COMPARISONS:
            return COMPARISONS[op](*(arg.astype(dtype) for arg in args))
        if op in BITWISE:
            return BITWISE[op](*(arg.astype(dtype) for arg in args))
        if dtype.kind == "b":
            dtype = np.dtype(self.int_type)
        if dtype.kind == "i" and op not in KEEP_INTEGERS and not op.startswith("**"):
            dtype = np.dtype(self.float_type)
        args = [arg.astype(dtype) for arg in args]
        if self.to_the_bit and dtype.kind == "f" and op in (*INEXACT, *BEYOND_GT4PY, "**"):
            return functions.evaluate(op.replace("**", "pow"), *args)
        return _compute(op, *args).astype(dtype)


def _compute(op, *args):
    if op == "** 2":
        return args[0] * args[0]
    if op == "**":
        base, exponent = args
        if base.dtype.kind == "i":
            return _integer_power(base, exponent)
        # For a lone exponent of 0.5 NumPy takes the square root, which differs at -inf.
        return np.power(*(np.array(a, np.float64) for a in np.broadcast_arrays(base, exponent)))
    if inexact := (INEXACT | BEYOND_GT4PY).get(op):
        return inexact(*(arg.astype(np.float64) for arg in args))
    return {"/": np.divide, **KEEP_INTEGERS, **EXACT}[op](*args)
