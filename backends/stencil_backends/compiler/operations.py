"""Every operator and function of the IR: its type rule, its spelling, its cost and its slopes."""

from enum import Enum, auto
from typing import NamedTuple

LIBRARY_CALL = 100
"""The cost of a function that is computed one point at a time."""


class Rule(Enum):
    """The operands are converted to the widest of their types. Then:"""

    FLOATS = auto()
    """Integers become floats."""
    NUMBERS = auto()
    """Truths become integers."""
    BITS = auto()
    """The same, but floats are refused."""
    CHOOSES = auto()
    """The result is one of them."""
    COMPARES = auto()
    """The result is a truth."""
    TESTS = auto()
    """Integers become floats, and the result is a truth."""
    OWN = auto()
    """None of this: `types` has a case for it."""


class Operation(NamedTuple):
    rule: Rule
    spelling: str
    """An operator of C, a function of ops.h, or one of <math.h>. Empty where the printer has a case
    of its own."""
    cost: int = 1
    """In additions."""
    slopes: str = ""
    """By each operand, as Python in the operands `a` and `b` and the result `r`. A truth counts as
    0 or 1. Empty if the result is constant piece by piece."""
    for_integers: str = ""
    """The spelling for those, if it is another."""


def _function(spelling: str, slopes: str, cost: int = LIBRARY_CALL) -> Operation:
    return Operation(Rule.FLOATS, spelling, cost, slopes)


_ERF = "1.1283791670955126 * exp(-(a * a))"
_ATAN2 = "times(times({}, 1 / hypot(a, b)), 1 / hypot(a, b))"
"""Squares would overflow."""

OPERATIONS = {
    "+": Operation(Rule.NUMBERS, "+", 1, "1, 1", "op_add"),
    "-": Operation(Rule.NUMBERS, "-", 1, "1, -1", "op_sub"),
    "*": Operation(Rule.NUMBERS, "*", 1, "b, a", "op_mul"),
    "/": Operation(Rule.FLOATS, "/", 8, "1 / b, -times(r, 1 / b)"),
    "//": Operation(Rule.NUMBERS, "op_floor_divide", LIBRARY_CALL),
    "%": Operation(Rule.NUMBERS, "op_mod", LIBRARY_CALL, "1, -(a // b)"),
    "neg": Operation(Rule.NUMBERS, "-", 1, "-1", "op_neg"),
    "abs": Operation(Rule.NUMBERS, "fabs", 1, "float(a > 0) - float(a < 0)", "op_abs"),
    "min": Operation(Rule.NUMBERS, "op_min", 1, "not b < a, b < a"),
    "max": Operation(Rule.NUMBERS, "op_max", 1, "not b > a, b > a"),
    # Typing turns this into one of the next five.
    "**": Operation(Rule.NUMBERS, "", LIBRARY_CALL),
    "pow": Operation(Rule.NUMBERS, "pow", 70, "times(b, a ** (b - 1)), times(r, log(a))", "op_pow"),
    "square": Operation(Rule.NUMBERS, "op_square", 1, "a + a"),
    "cube": Operation(Rule.NUMBERS, "op_cube", 5, "3 * a * a"),
    "fourth": Operation(Rule.NUMBERS, "op_fourth", 5, "4 * a * a * a"),
    "half_power": _function("op_half_power", "0.5 / r", 14),
    **{op: Operation(Rule.COMPARES, op) for op in ("<", "<=", ">", ">=", "==", "!=")},
    **{op: Operation(Rule.TESTS, f"op_{op}") for op in ("isfinite", "isinf", "isnan")},
    "and": Operation(Rule.CHOOSES, "", 1, "a == 0, a != 0"),
    "or": Operation(Rule.CHOOSES, "", 1, "a != 0, a == 0"),
    "not": Operation(Rule.OWN, "!"),
    "select": Operation(Rule.OWN, "op_select", 1, "0, a, not a"),
    "cast": Operation(Rule.OWN, "", 1, "1"),
    "&": Operation(Rule.BITS, "op_and"),
    "|": Operation(Rule.BITS, "op_or"),
    "^": Operation(Rule.BITS, "op_xor"),
    "~": Operation(Rule.BITS, "op_invert"),
    "<<": Operation(Rule.BITS, "op_left"),
    ">>": Operation(Rule.BITS, "op_right"),
    **{op: Operation(Rule.FLOATS, op) for op in ("floor", "ceil", "trunc")},
    "round": Operation(Rule.FLOATS, "rint"),
    "round_away_from_zero": Operation(Rule.FLOATS, "op_round_away_from_zero"),
    "sqrt": _function("sqrt", "0.5 / r", 12),
    "cbrt": _function("cbrt", "1 / (3 * r * r)"),
    "hypot": _function("hypot", "times(a, 1 / r), times(b, 1 / r)", 30),
    "exp": _function("exp", "r", 25),
    "expm1": _function("expm1", "exp(a)", 30),
    "log": _function("log", "1 / a", 30),
    "log2": _function("log2", "1.4426950408889634 / a", 35),
    "log10": _function("log10", "0.4342944819032518 / a", 35),
    "log1p": _function("log1p", "1 / (1 + a)", 35),
    "sin": _function("sin", "cos(a)"),
    "cos": _function("cos", "-sin(a)"),
    "tan": _function("tan", "1 + r * r"),
    "asin": _function("asin", "1 / sqrt((1 - a) * (1 + a))"),
    "acos": _function("acos", "-1 / sqrt((1 - a) * (1 + a))"),
    "atan": _function("atan", "1 / (1 + a * a)"),
    "atan2": _function("atan2", f"{_ATAN2.format('b')}, -{_ATAN2.format('a')}", 60),
    "sinh": _function("sinh", "cosh(a)"),
    "cosh": _function("cosh", "sinh(a)"),
    "tanh": _function("tanh", "(1 - r) * (1 + r)", 50),
    "asinh": _function("asinh", "1 / hypot(a, 1)"),
    "acosh": _function("acosh", "1 / (sqrt(a - 1) * sqrt(a + 1))"),
    "atanh": _function("atanh", "1 / ((1 - a) * (1 + a))"),
    "erf": _function("erf", _ERF),
    "erfc": _function("erfc", f"-{_ERF}"),
    "gamma": _function("tgamma", "times(r, digamma(a))"),
    # Only derivatives have these. `times` is a product that is zero if either factor is.
    "times": _function("op_times", "", 2),
    "digamma": _function("op_digamma", ""),
}
