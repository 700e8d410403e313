"""The interpreter's arithmetic on floats that carry a tangent.

A complex array serves as their container: its real part is the value, and its imaginary part the
tangent. Nothing is ever computed in complex numbers. SymPy gives the slopes of smooth functions.
"""

import functools
from dataclasses import dataclass

import numpy as np
import sympy

from oracle.arithmetic import INEXACT, Arithmetic, cast

_A, _B = sympy.symbols("a b", positive=True)
_SMOOTH = {
    **{"+": _A + _B, "-": _A - _B, "*": _A * _B, "/": _A / _B, "neg": -_A, "** 2": _A**2},
    **{"hypot": sympy.sqrt(_A**2 + _B**2), "atan2": sympy.atan2(_A, _B)},
    **{"log10": sympy.log(_A, 10), "log2": sympy.log(_A, 2)},
    **{"log1p": sympy.log(1 + _A), "expm1": sympy.exp(_A) - 1},
}


def dual(values, tangents):
    result = np.array(np.broadcast_arrays(values, tangents)[0], np.result_type(values, "c8"))
    result.imag = tangents
    return result


def times(a, b):
    return np.where((a == 0) | (b == 0), 0, a * b)


@functools.cache
def _smooth_slopes(op):
    formula = _SMOOTH[op] if op in _SMOOTH else getattr(sympy, op)(_A)
    own = {"gamma": INEXACT["gamma"]}  # SciPy's is zero where the true one is subnormal
    return sympy.lambdify((_A, _B), [formula.diff(_A), formula.diff(_B)], [own, "scipy", "numpy"])


def slopes(op, a, b):
    match op:
        case "min" | "max":
            second = b < a if op == "min" else b > a
            return 1.0 * ~second, 1.0 * second
        case "abs":
            return 1.0 * (a > 0) - (a < 0), 0
        case "%" | "mod":
            return 1, -np.floor_divide(a, b)
        case "//" | "floor" | "ceil" | "trunc" | "round" | "round_away_from_zero":
            return 0, 0
        case "**":
            return times(b, a ** (b - 1)), times(a**b, np.log(a))
        case "cbrt":
            return np.abs(a) ** (-2 / 3) / 3, 0
        case "/" | "hypot" | "atan2":  # SymPy's squares would leave the range of float64
            wide = _smooth_slopes(op)(a.astype(np.longdouble), b.astype(np.longdouble))
            return [each.astype(float) for each in wide]
    return _smooth_slopes(op)(a, b)


@dataclass(frozen=True)
class Duals(Arithmetic):
    bounds: bool = False
    """Whether to add up the sizes of a tangent's terms, which is the scale of its rounding."""

    def stored(self, dtype):
        return np.result_type(dtype, "c8") if np.dtype(dtype).kind == "f" else dtype

    def apply(self, op, *args):
        if op in ("and", "or") or not any(map(np.iscomplexobj, args)):
            return super().apply(op, *args)
        if op.startswith("float"):
            return cast(args[0], self.stored(self.dtype(op)))
        value = super().apply(op, *(arg.real for arg in args))
        if value.dtype.kind != "f":
            return value
        a, b = (arg.real.astype(value.dtype).astype(float) for arg in (args[0], args[-1]))
        own = slopes(op, a, b)
        if self.bounds:
            own = [np.abs(slope) + (op == "tanh") for slope in own]  # `1 - r * r` cancels
        terms = (times(arg.imag, slope) for arg, slope in zip(args, own, strict=False))
        return dual(value, sum(terms))
